"""The files through which a local attempt's supervisor and the reconciler talk.

The ledger is created empty. Whoever first writes to it, under its lock, has claimed the attempt, so the work starts at
most once. The supervisor holds that lock for as long as it lives, and appends one JSON line for each step:

    claimed    supervisor (its pid), since (its start, as `processes.start_of` gives it), tag
    started    started_at, uptime, leader (the command's pid), leader_since, output (the inode of the output's pipe)
    ended      ended_at, exit_code, stopped_by ("request", "limit", "memory", "signal" or null), start_error, gap,
               end_cut, result_cut, log_size

If the supervisor is killed, the process that stops the work in its place adds `orphaned`, and then `stopped_at`.

An attempt's times are its start by the wall clock, plus the machine's uptime since. So they never jump.
"""

import fcntl
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from jobtracker.backends.local import processes
from jobtracker.files.home import Home, replace_file, uptime

# The names under which a local attempt's log is archived.
POD, CONTAINER = "local", "main"
# Tells a supervisor to read its stop and limit files now. The signal itself does not mean "stop", because the
# supervisor may have gone on to another attempt by the time it arrives.
CHECK_FILES = signal.SIGUSR1
# What the dispatcher prints once it has started.
READY = b"ready\n"
# A ledger's lines, merged.
Entries = dict[str, Any]
_LOCK_POLL_SECONDS = 0.005


class Instructions(TypedDict):
    """All that a supervisor is told about an attempt. Durations are in milliseconds."""

    home: str
    key: str
    attempt: int
    argv: list[str]
    folder: str | None
    env: dict[str, str]
    limit: int | None
    grace: int
    log_cap: int
    may_stall: NotRequired[bool]
    takes_input: NotRequired[bool]
    # A signal's name, and how long before the limit it is sent.
    warning: NotRequired[tuple[str, int] | None]
    # For a job from `sbatch`: the program that sends it.
    warn_with: NotRequired[list[str] | None]
    # In bytes, if it is to be enforced.
    mem: NotRequired[int | None]
    # Without it, nothing is measured.
    usage_interval: NotRequired[int]
    # The work is a session's, and `argv` only waits for its end.
    in_session: NotRequired[bool]
    # The attempt's GPUs, and the path of the program that reads them, if there is one.
    gpus: NotRequired[list[str]]
    nvidia_smi: NotRequired[str | None]
    # Start nothing, but stop what a killed supervisor has left running.
    orphaned: NotRequired[bool]


class Ledger:
    """One attempt's ledger, and the small files beside it. `key` is the job's."""

    def __init__(self, home: Home, key: str, attempt: int) -> None:
        stem = self._stem = f"{home.attempts}/{key}.{attempt}"
        self.path = Path(f"{stem}.ledger")
        # The scratch folder, for a job that has code or is attached to `run`.
        self.work = f"{stem}.work"
        self.output_time = f"{stem}.output-time"

    # A pass makes a Ledger for every call about a job, and a Path is slow to build, so these are built on use.
    @property
    def script(self) -> Path:
        return Path(f"{self._stem}.script")

    @property
    def result(self) -> Path:
        """The file that the job knows as $JOBTRACKER_RESULT."""
        return Path(f"{self._stem}.result")

    @property
    def limit(self) -> Path:
        return Path(f"{self._stem}.limit")

    @property
    def gpus(self) -> Path:
        """See `gpu_claims.py`."""
        return Path(f"{self._stem}.gpus")

    @property
    def stop_sent(self) -> Path:
        """It exists once the supervisor has been asked to stop the work."""
        return Path(f"{self._stem}.stop")

    def read(self) -> tuple[Entries, bool]:
        """The entries, empty if the attempt is unclaimed, and whether a supervisor holds the lock."""
        with open(self.path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                held = False
            except BlockingIOError:
                held = True
            entries: Entries = {}
            for line in file:
                entries["claimed"] = True
                # A line can be torn by a full disk or a power cut.
                with suppress(ValueError):
                    entries |= json.loads(line)
            return entries, held

    def claim(self, *, wait: bool, **entries: object) -> int | None:
        """Write the first `entries`, and return the locked ledger's descriptor. None if it is claimed or removed.

        With `wait`, it waits for a reader of the ledger, but never for the end of someone else's claim.
        """
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            return None
        # On a full disk it stays unclaimed, so the reconciler tries again.
        with suppress(OSError):
            # A blocking lock would keep the supervisor of a repeated release for as long as the work runs.
            while not (is_locked := _try_lock(descriptor)) and wait and not os.fstat(descriptor).st_size:
                time.sleep(_LOCK_POLL_SECONDS)
            if is_locked and not os.fstat(descriptor).st_size:
                append(descriptor, **entries)
                os.fdatasync(descriptor)
                return descriptor
        os.close(descriptor)
        return None

    def set_limit(self, limit: int | None, version: int) -> None:
        """Tell the supervisor a new time limit, which the job had at `version`.

        Commands and the reconciler both call this, in any order, so the limit of the highest version is kept.
        """
        if not self.path.exists():
            return
        with open(f"{self._stem}.limit-version", "a+") as versions:
            fcntl.flock(versions, fcntl.LOCK_EX)
            versions.seek(0)
            if version >= max(map(int, versions), default=0):
                # Reaping may remove the temporary file before it is renamed.
                with suppress(FileNotFoundError):
                    replace_file(self.limit, json.dumps(limit).encode())
                print(version, file=versions)
        # The attempt may have been reaped meanwhile.
        if not self.path.exists():
            self.remove()

    def changed_limit(self, otherwise: int | None) -> int | None:
        """The limit that `set_limit` wrote, if it wrote one."""
        try:
            limit: int | None = json.loads(self.limit.read_bytes())
        except (OSError, ValueError):
            return otherwise
        return limit

    def last_output_at(self) -> int | None:
        """By the attempt's own clock."""
        with suppress(FileNotFoundError), open(self.output_time, "rb") as file:
            return int.from_bytes(file.read()) or None
        return None

    def remove(self) -> None:
        for suffix in ("ledger", "script", "result", "limit", "limit-version", "stop", "output-time", "gpus"):
            with suppress(FileNotFoundError):
                os.unlink(f"{self._stem}.{suffix}")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def attempt_time(entries: Entries) -> int | None:
    """The time now, by the attempt's own clock. None before its start, and after a restart of the machine."""
    if not processes.is_of_this_boot(entries.get("leader_since")):
        return None
    # Older supervisors did not note the uptime.
    began = entries.get("uptime") or processes.uptime_at(entries["leader_since"])
    return int(entries["started_at"] + uptime() - began)


def append(descriptor: int, **entries: object) -> None:
    """Add a line to a ledger. It begins with a newline, so that a torn line before it does not spoil it."""
    line = b"\n" + json.dumps(entries).encode()
    if os.write(descriptor, line) < len(line):
        raise OSError("the disk is full")
