"""Runs nvidia-smi for a supervisor, in a process that is not its descendant.

All that is below a supervisor is the job's work: it is measured, signalled and waited for. nvidia-smi must be none of
these, since a faulty driver can leave it beyond even SIGKILL.
"""

import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from jobtracker.backends.local import processes
from jobtracker.domain.usage.samples import GPU, NVIDIA_SMI, NVIDIA_SMI_FAILED, GpuSample, read_gpus

NO_ANSWER = "nvidia-smi did not answer in time"
_PATIENCE_SECONDS = 20
_MOST_OUTPUT = 2**14
# The first byte of an answer. What nvidia-smi printed follows the first of these.
_PRINTED, _FAILED, _HUNG = b"+", b"-", b"?"


class GpuReader:
    """Make it before the work starts, as an orphan of that moment would not be adopted. It may raise OSError."""

    def __init__(self, program: str, gpus: Sequence[str]) -> None:
        self._count = len(gpus)
        self.is_awaited = False
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            processes.adopt_orphans(False)
            try:
                if not (child := os.fork()):
                    try:
                        if not os.fork():
                            _serve(theirs, [program, *NVIDIA_SMI[1:], "-i", ",".join(gpus)])
                    finally:
                        os._exit(0)
                os.waitpid(child, 0)
            finally:
                processes.adopt_orphans(True)

    def read(self, seconds: float) -> tuple[list[GpuSample], dict[str, str]]:
        """The `gpus` and `problems` of a sample. An answer that takes more than `seconds` is left for the next call."""
        try:
            if not self.is_awaited:
                self.is_awaited = True
                self._channel.send(b".")
            self._channel.settimeout(min(seconds, _PATIENCE_SECONDS + 1))
            answer = self._channel.recv(1 + _MOST_OUTPUT)
        except TimeoutError:
            return [], {GPU: NO_ANSWER}
        except OSError:
            answer = _FAILED
        self.is_awaited = False
        if answer.startswith(_PRINTED):
            return read_gpus(answer[1:].decode(errors="replace").splitlines(), self._count)
        return [], {GPU: NO_ANSWER if answer == _HUNG else NVIDIA_SMI_FAILED}

    def close(self) -> None:
        """This ends the process, and a `read` in another thread."""
        with self._channel, suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)


def _serve(channel: socket.socket, command: list[str]) -> None:
    # It must not have the attempt's tag, nor hold the ledger's lock.
    os.setsid()
    processes.tag_children()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.closerange(3, channel.fileno())
    os.closerange(channel.fileno() + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    last = None
    while channel.recv(1):
        # Those that cannot be killed must not pile up.
        if last and last.poll() is None:
            channel.send(_HUNG)
            continue
        try:
            env = {"PATH": os.defpath, **os.environ}
            last = subprocess.Popen(command, stdout=subprocess.PIPE, env=env, start_new_session=True)
        except OSError:
            channel.send(_FAILED)
        else:
            channel.send(_answer_of(last, channel))


def _answer_of(process: "subprocess.Popen[bytes]", channel: socket.socket) -> bytes:
    """It gives up as soon as the supervisor closes the channel."""
    assert process.stdout
    deadline, printed = time.monotonic() + _PATIENCE_SECONDS, b""
    with process.stdout as output, suppress(subprocess.TimeoutExpired):
        while len(printed) < _MOST_OUTPUT:
            left = max(deadline - time.monotonic(), 0)
            if select.select([output.fileno(), channel.fileno()], [], [], left)[0] != [output.fileno()]:
                break
            if not (data := os.read(output.fileno(), _MOST_OUTPUT - len(printed))):
                return _FAILED if process.wait(left) else _PRINTED + printed
            printed += data
    with suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(1)
    return _HUNG if len(printed) < _MOST_OUTPUT else _FAILED
