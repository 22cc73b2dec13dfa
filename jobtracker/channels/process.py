"""A channel to a program on this machine, through pipes or a pseudo-terminal."""

import json
import os
import select
import signal
import subprocess
import termios
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from jobtracker.domain.channel import (
    END_OF_INPUT,
    RESIZE,
    STDERR,
    STDIN,
    STDOUT,
    ChannelError,
    Frame,
    Terminal,
    status_frame,
)

_POLL_SECONDS, _HANG_UP_SECONDS = 0.1, 2
_READ_BYTES = 2**20
# sh reports a program that is missing. The leader of a new session makes the first terminal that it opens its own.
_START, _START_ON_TERMINAL = 'exec "$@"', 'exec <>"$1" >&0 2>&0; shift; exec "$@"'


class ProcessChannel:
    """The program has a session of its own, whose foreground is ended once `goes_on` says no."""

    def __init__(
        self,
        command: Sequence[str],
        folder: str | None,
        env: Mapping[str, str],
        terminal: Terminal | None = None,
        goes_on: Callable[[], bool] = lambda: True,
    ) -> None:
        self._goes_on, self._terminal, self._is_closed = goes_on, terminal, False
        self._sending, self._receiving, self._checked_at = threading.Lock(), threading.Lock(), time.monotonic()
        if terminal:
            master, slave = os.openpty()
            termios.tcsetwinsize(master, terminal[1:])
            # While the slave is open here, the master does not report an end before the program has opened it.
            self._input: int | None = master
            self._outputs, self._own, theirs = {master: STDOUT}, {master, slave}, [slave] * 3
            script, env = [_START_ON_TERMINAL, "sh", os.ttyname(slave)], {**env, "TERM": terminal.name}
        else:
            (stdin, self._input), (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe(), os.pipe()
            self._outputs, self._own = {stdout: STDOUT, stderr: STDERR}, {self._input, stdout, stderr}
            theirs, script = [stdin, their_stdout, their_stderr], [_START, "sh"]
        for descriptor in (self._input, *self._outputs):
            os.set_blocking(descriptor, False)
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", *script, *command],
                **dict(zip(("stdin", "stdout", "stderr"), theirs, strict=True)),  # type: ignore[call-overload]
                cwd=folder,
                env=env,
                start_new_session=True,
            )
        except BaseException:
            self._close_descriptors()
            raise
        finally:
            for descriptor in () if terminal else theirs:
                os.close(descriptor)

    def send(self, kind: int, data: bytes = b"") -> None:
        with self._sending:
            if self._is_closed:
                raise ChannelError("the connection to the program was closed")
            if self._input is None:
                return
            if kind == STDIN:
                self._write(self._input, memoryview(data))
            elif kind == RESIZE and self._terminal:
                with suppress(ValueError, TypeError, LookupError, OverflowError):
                    size = json.loads(data)
                    termios.tcsetwinsize(self._input, (size["Height"], size["Width"]))
            elif kind == END_OF_INPUT and not self._terminal:
                self._own.remove(self._input)
                os.close(self._input)
                self._input = None

    def receive(self, seconds: float) -> Frame | None:
        deadline = time.monotonic() + seconds
        with self._receiving:
            while not self._is_closed:
                # What it wrote before it ended comes first. A child that it has left behind is not waited for.
                code = self._process.poll()
                if time.monotonic() > self._checked_at + 1:
                    self._checked_at = time.monotonic()
                    if not self._goes_on():
                        self._end_foreground()
                if frame := self._read(0 if code is not None else _POLL_SECONDS):
                    return frame
                if code is not None:
                    return status_frame({"exit_code": code if code >= 0 else 128 - code})
                if time.monotonic() >= deadline:
                    return None
        raise ChannelError("the connection to the program was closed")

    def close(self) -> None:
        self._is_closed = True
        self._hang_up()
        with self._sending, self._receiving:
            self._close_descriptors()

    def _write(self, descriptor: int, rest: memoryview) -> None:
        poller = select.poll()
        poller.register(descriptor, select.POLLOUT)
        with suppress(OSError):
            while rest and not self._is_closed and self._process.returncode is None:
                poller.poll(_POLL_SECONDS * 1000)
                with suppress(BlockingIOError):
                    rest = rest[os.write(descriptor, rest) :]

    def _read(self, seconds: float) -> Frame | None:
        if not self._outputs:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
            return None
        poller = select.poll()
        for descriptor in self._outputs:
            poller.register(descriptor, select.POLLIN)
        poller.poll(seconds * 1000)
        # A terminal passes output on with a delay, which only a read waits for. So each is read, ready or not.
        for descriptor, kind in sorted(self._outputs.items(), key=lambda output: -output[1]):
            with suppress(BlockingIOError):
                if data := os.read(descriptor, _READ_BYTES):
                    return Frame(kind, data)
                del self._outputs[descriptor]
        return None

    def _hang_up(self) -> None:
        for number in (signal.SIGHUP, signal.SIGKILL):
            if self._process.poll() is None:
                with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                    os.killpg(self._process.pid, number)
                    self._process.wait(_HANG_UP_SECONDS)

    def _end_foreground(self) -> None:
        """A program that ignores the hang-up would outlive its shell, and keep the job's GPUs."""
        groups = {self._process.pid}
        if self._terminal and self._input is not None:
            with suppress(OSError):
                # It is 0 for a terminal that has no session.
                groups.add(os.tcgetpgrp(self._input) or self._process.pid)
        give_up = time.monotonic() + _HANG_UP_SECONDS
        self._hang_up()
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):
                while time.monotonic() < give_up:
                    os.killpg(group, 0)
                    time.sleep(_POLL_SECONDS)
                os.killpg(group, signal.SIGKILL)

    def _close_descriptors(self) -> None:
        while self._own:
            os.close(self._own.pop())
