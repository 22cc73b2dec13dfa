"""The files through which a local attempt's supervisor and the reconciler talk.

The ledger is created empty. Whoever first writes to it, under its lock, has claimed the attempt, so the work starts at
most once. The supervisor holds that lock for as long as it lives, and appends one JSON line for each step.

An attempt's times are its start by the wall clock, plus the machine's uptime since. So they never jump.
"""

import fcntl
import json
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobtracker.backends.local import processes
from jobtracker.files.home import Home, replace_file, uptime

POD = "local"
# Tells a supervisor to read its files. It may have gone on to another attempt, so the signal alone means nothing.
LOOK_AGAIN = signal.SIGUSR1
# What the dispatcher prints once it has started.
READY = b"ready\n"
Entries = dict[str, Any]


class Ledger:
    def __init__(self, home: Home, key: str, attempt: int) -> None:
        stem = self._stem = f"{home.attempts}/{key}.{attempt}"
        self.path, self.script, self.result, self.limit, self.stop_sent = (
            Path(f"{stem}.{suffix}") for suffix in ("ledger", "script", "result", "limit", "stop")
        )
        self.output_time = f"{stem}.output-time"

    def read(self) -> tuple[Entries, bool]:
        """What it says, and whether a supervisor holds it."""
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
        """The locked ledger's descriptor, or None if the attempt was claimed before."""
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            return None
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if not os.fstat(descriptor).st_size:
                append(descriptor, **entries)
                os.fdatasync(descriptor)
                return descriptor
        os.close(descriptor)
        return None

    def set_limit(self, limit: int | None, version: int) -> None:
        """`version` is the job's with this limit. Requests and the reconciler both write, and the newest must stay."""
        if not self.path.exists():
            return
        with open(f"{self._stem}.limit-version", "a+") as versions:
            fcntl.flock(versions, fcntl.LOCK_EX)
            versions.seek(0)
            if version >= max(map(int, versions), default=0):
                # Reaping can take the draft away.
                with suppress(FileNotFoundError):
                    replace_file(self.limit, json.dumps(limit).encode())
                print(version, file=versions)
        # The attempt may have been reaped meanwhile.
        if not self.path.exists():
            self.remove()

    def changed_limit(self, otherwise: int | None) -> int | None:
        try:
            limit: int | None = json.loads(self.limit.read_bytes())
        except (OSError, ValueError):
            return otherwise
        return limit

    def last_output_at(self) -> int | None:
        with suppress(FileNotFoundError), open(self.output_time, "rb") as file:
            return int.from_bytes(file.read()) or None
        return None

    def remove(self) -> None:
        for suffix in ("ledger", "script", "result", "limit", "limit-version", "stop", "output-time"):
            with suppress(FileNotFoundError):
                os.unlink(f"{self._stem}.{suffix}")


def attempt_time(entries: Entries) -> int | None:
    """The time now, by the attempt's own clock. None before its start, and after a restart of the machine."""
    if not processes.is_of_this_boot(entries.get("leader_since")):
        return None
    # Older supervisors did not note the uptime.
    began = entries.get("uptime") or processes.uptime_at(entries["leader_since"])
    return int(entries["started_at"] + uptime() - began)


def append(descriptor: int, **entries: object) -> None:
    line = b"\n" + json.dumps(entries).encode()
    if os.write(descriptor, line) < len(line):
        raise OSError("the disk is full")
