"""The way into a local attempt: programs that run as its own do, its ports, and signals to its processes."""

import os
import pwd
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from jobtracker.backends.local import batch, processes
from jobtracker.backends.local.ledger import Ledger
from jobtracker.channels.process import ProcessChannel
from jobtracker.channels.tcp import TcpChannel, tcp_sockets
from jobtracker.domain.channel import Channel, Terminal
from jobtracker.domain.decide import session_variables
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.job import Job
from jobtracker.domain.local_gpus import gpu_variables
from jobtracker.domain.podspec import CODE
from jobtracker.domain.slurm.batch import ALL
from jobtracker.domain.spec import script_command
from jobtracker.files.home import Home
from jobtracker.steps import runtime
from jobtracker.transfers.attachment import HOLDER

_CONNECT_SECONDS = 10
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class LocalEntrance:
    """See `Entrance`. `folder` and `env` are those of the job's latest attempt."""

    def __init__(self, home: Home, job: Job) -> None:
        spec, ledger = job.spec, Ledger(home, job.key, job.attempt.number)
        self._ledger, self.work = ledger, ledger.work
        command = spec.command if spec.script is None else script_command(spec.script, str(ledger.script))
        self._place = batch.place_of(home, job) if spec.batch else None
        command = runtime.start_command(self._place) if self._place else command
        self.within: Sequence[str] = runtime.within_command(self._place) if self._place else ()
        self.program: Sequence[str] = [*command, *spec.args]
        self.folder = os.path.normpath(f"{self.work}/{CODE}/{spec.workdir or ''}") if spec.code else spec.workdir
        own = job.variables | gpu_variables(job) | {"JOBTRACKER_RESULT": str(ledger.result)}
        self.env = _account_variables() | {"PYTHONUNBUFFERED": "1", "PWD": self.folder or "/"} | spec.env | own
        self._job = job

    def start(self, command: Sequence[str], terminal: Terminal | None = None) -> Channel:
        env = self.env | session_variables(self._job)
        try:
            return ProcessChannel(command, self.folder, env, terminal, goes_on=lambda: bool(self._supervisor()))
        except OSError as error:
            raise TrackerError(
                f"Cannot start a program in {self.folder}: {error.strerror}", "Check that folder."
            ) from None

    def start_script(self, script: str, arguments: Sequence[str], terminal: Terminal | None = None) -> Channel:
        return self.start(["/bin/sh", "-c", script, "sh", *arguments], terminal)

    def transfer(self, script: str, arguments: Sequence[str], *, in_folder: bool = True) -> Channel:
        """A `Shell` that needs no running work, and has none of the job's variables."""
        command = ["/bin/sh", "-c", script, "sh", *arguments]
        return ProcessChannel(command, self.folder if in_folder else "/", {"PATH": os.environ.get("PATH", "")})

    def connect(self, port: int) -> Channel:
        """Only to the job's own socket: any other on this machine would be reached with the daemon's rights."""
        own = self._sockets()
        for found in tcp_sockets():
            if found.is_listening and found.address[1] == port and found.inode in own:
                host = _LOOPBACK.get(found.address[0], found.address[0])
                with suppress(OSError):
                    return TcpChannel(socket.create_connection((host, port), _CONNECT_SECONDS))
        raise TrackerError(f"Nothing in the job listens on port {port}", "Check the number, or wait until it does.")

    def signal_command(self, name: str, to: str | None) -> list[str] | None:
        """For a job from `sbatch`, whose own files know its shell from its tasks."""
        return runtime.signal_command(self._place, name, to or ALL) if self._place else None

    def signal(self, name: str, to: str | None = None) -> bool:
        """Returns whether there was any process to send it to."""
        if command := self.signal_command(name, to):
            quiet = subprocess.DEVNULL
            return bool(self._processes()) and not subprocess.call(command, stdin=quiet, env={"PATH": os.defpath})
        holder = None
        with suppress(OSError, ValueError), open(f"{self.work}/{HOLDER}") as file:
            holder = int(file.read())
        pids = [pid for pid in self._processes() if pid != holder]
        processes.notify(pids, signal.Signals[f"SIG{name}"])
        return bool(pids)

    def in_sessions(self) -> list[int]:
        """The processes that have the attempt's variables. Those of a session are not under its supervisor."""
        return processes.with_variable(f"JOBTRACKER_RESULT={self._ledger.result}")

    def _processes(self) -> list[int]:
        if not (supervisor := self._supervisor()):
            return []
        return processes.descendants(supervisor)

    def _supervisor(self) -> int | None:
        with suppress(FileNotFoundError):
            entries, supervised = self._ledger.read()
            return entries.get("supervisor") if supervised and "ended_at" not in entries else None
        return None

    def _sockets(self) -> set[int]:
        """Also those of programs that were started in a session, such as a notebook server."""
        return processes.sockets_of({*self._processes(), *self.in_sessions()})


def _account_variables() -> dict[str, str]:
    try:
        account = pwd.getpwuid(os.geteuid())
    except KeyError:
        return {"PATH": os.defpath}
    return {"PATH": os.defpath, "HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
