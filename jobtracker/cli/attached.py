"""The parts of `run` that give its job this process's piped input, or its terminal."""

import fcntl
import json
import os
import select
import stat
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from jobtracker.cli.idle_warnings import warning_on_terminal
from jobtracker.cli.output import note, warn
from jobtracker.cli.relay import READ_BYTES, Relay, own_terminal
from jobtracker.client.connection import Connection
from jobtracker.client.waiting import Waiter
from jobtracker.domain.channel import END_OF_INPUT, STATUS, STDIN, Channel, ChannelError
from jobtracker.domain.draft import INPUT_IF_POSSIBLE
from jobtracker.domain.errors import DaemonAwayError, NotRunningError, TrackerError
from jobtracker.domain.requests.history import JobSummary
from jobtracker.domain.spec import INPUT, TERMINAL
from jobtracker.domain.states import JobId, State
from jobtracker.domain.units import MIB

# So much is kept, to be sent again to a retry.
_MOST_KEPT = 64 * MIB
# A session also breaks when its job ends, which takes a moment to show.
_SECONDS_TO_SHOW_END = 10


def piped_input() -> str | None:
    """What a draft is to ask for: INPUT if some waits to be read, and INPUT_IF_POSSIBLE if some may yet come."""
    with suppress(OSError):
        found = os.fstat(0)
        if stat.S_ISREG(found.st_mode):
            return INPUT if found.st_size > os.lseek(0, 0, os.SEEK_CUR) else None
        if stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode):
            happened = _poll_input(0)
            return INPUT if happened & select.POLLIN and _waiting_bytes() else None if happened else INPUT_IF_POSSIBLE
    return None


def _poll_input(milliseconds: int | None) -> int:
    poller = select.poll()
    poller.register(0, select.POLLIN)
    return sum(happened for _, happened in poller.poll(milliseconds))


def _waiting_bytes() -> int:
    return int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder)


class InputLostError(TrackerError):
    """The job would wait for ever for input that can no longer reach it whole."""


class PipedInput:
    """Call `follow` with the job at each poll. No session is opened until there is input, or its end, to pass on."""

    def __init__(self, connection: Connection, job_id: JobId) -> None:
        self._connection, self._job_id = connection, job_id
        self._is_taken = connection.history.show_job(job_id)["spec"].get("attached") == INPUT
        self._kept, self._read = tempfile.SpooledTemporaryFile(MIB), 0  # noqa: SIM115
        self._reading, self._has_warned = threading.Lock(), False
        # The attempt that has been given a session, and why and when that broke.
        self._attempt = 0
        self._broken: tuple[str, float] | None = None

    def follow(self, job: JobSummary) -> None:
        if not self._is_taken:
            if not self._has_warned and piped_input() == INPUT:
                self._has_warned = True
                warn(f"the piped input is refused, and job {self._job_id} runs without: see `run` in the guide")
        elif job["attempt_count"] != self._attempt:
            if (job["state"] == State.RUNNING or job["ended_at"]) and (self._read or _poll_input(0)):
                self._open(job)
        elif (
            self._broken and job["state"] == State.RUNNING and time.monotonic() > self._broken[1] + _SECONDS_TO_SHOW_END
        ):
            raise InputLostError(f"Its input was cut off: {self._broken[0]}", "Run it again.")

    def _open(self, job: JobSummary) -> None:
        if self._read > _MOST_KEPT and not job["ended_at"]:
            raise InputLostError(f"A retry cannot have over {_MOST_KEPT // MIB} MiB of input again", "Use a volume.")
        try:
            session = self._connection.sessions.open_session(
                self._job_id, {"kind": INPUT, "attempt": job["attempt_count"]}
            )
        except (NotRunningError, DaemonAwayError):
            return
        except TrackerError as error:
            # A job that has ended has lost nothing if there was nothing to give it.
            if job["ended_at"] and not (self._read or piped_input()):
                return
            raise InputLostError(f"Its input could not be passed on. {error}") from None
        self._attempt, self._broken = job["attempt_count"], None
        for direction in (self._send, self._watch):
            threading.Thread(target=direction, args=(session, self._attempt), daemon=True).start()

    def _send(self, session: Channel, attempt: int) -> None:
        with suppress(ChannelError):
            for piece in self._pieces(attempt):
                session.send(STDIN, piece)
            session.send(END_OF_INPUT)

    def _pieces(self, attempt: int) -> Iterator[bytes]:
        """All the input from its start. A sender for an earlier attempt may still be waiting to read some."""
        offset = 0
        while attempt == self._attempt:
            if offset == self._read and not _poll_input(200):
                continue
            with self._reading:
                if offset < self._read:
                    self._kept.seek(offset)
                    if not (piece := self._kept.read(READ_BYTES)):
                        break
                elif not (piece := os.read(0, READ_BYTES)):
                    return
                else:
                    if self._read <= _MOST_KEPT:
                        self._kept.seek(self._read)
                        self._kept.write(piece)
                    self._read += len(piece)
            offset += len(piece)
            yield piece
        raise ChannelError("the input is now another attempt's")

    def _watch(self, session: Channel, attempt: int) -> None:
        with closing(session):
            try:
                while (frame := session.receive(1)) is None or frame.kind != STATUS:
                    pass
                # With an exit code, it has delivered all, or has been ended along with the job.
                problem = json.loads(frame.data).get("error")
            except TrackerError as error:
                problem = str(error)
        if problem and attempt == self._attempt:
            self._broken = problem.rstrip("."), time.monotonic()


def attend_terminal(connection: Connection, waiter: Waiter, job_id: JobId) -> bool:
    """Give a job that runs this terminal, until its command ends. Returns False if it is not ready for that."""
    try:
        channel = connection.sessions.open_session(job_id, {"kind": TERMINAL, "terminal": own_terminal()})
    except (NotRunningError, DaemonAwayError):
        return False
    except TrackerError as error:
        raise InputLostError(f"It could not be given the terminal. {error}") from None
    note(f"job {job_id} has your terminal, and ends when you leave")
    with Relay(channel, on_terminal=True) as relay, warning_on_terminal(connection, job_id):
        # With no daemon, this command is what keeps the job's time limit.
        while not relay.has_ended(0.05):
            waiter.wait_or_reconcile()
    if "error" in relay.status:
        raise InputLostError(f"Its terminal was cut off: {relay.status['error'].rstrip('.')}", "Run it again.")
    return True
