"""The folder that holds a store, and the small files by which its processes find each other."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import SECOND, Millis


def clock() -> Millis:
    return time.time_ns() // 1_000_000


def uptime() -> Millis:
    """A clock that never jumps and that all processes share, in steps of 10 ms.

    It is read from the kernel's file, because libfaketime shifts `time.monotonic` for one process alone.
    """
    with open("/proc/uptime", "rb", buffering=0) as file:
        return round(float(file.read(64).split()[0]) * 1000)


def user_name(uid: int | None = None) -> str:
    """By the account database, since anyone can set $USER."""
    import pwd

    uid = os.geteuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Readers see the old content or the new, never a part, however many threads and processes write."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(draft, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync_folder(path.parent)


class Home:
    def __init__(self, root: str | Path | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        self.root = Path(root or os.environ.get("JOBTRACKER_HOME") or f"{state}/jobtracker").expanduser().absolute()
        self.database = self.root / "jobtracker.db"
        self.logs = self.root / "logs"
        self.attempts = self.root / "local"
        self.wake_pipe = self.root / "doorbell"
        # Made with the first event, so it also shows that the folder has held a store.
        self.high_water = self.root / "high-water"
        # Which files the store's last writer had open.
        self.inodes = self.root / "inodes"
        # Set by a program that has opened the store, so that it makes no new one if the whole folder is deleted.
        self.expects_store = False
        self.private_socket = self.root / "api.sock"
        # Says which version and config the daemon behind that socket has.
        self.serving = self.root / "serving"
        self.tallies = self.root / "metrics.json"
        self._heartbeat = self.root / "heartbeat.json"

    def create(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise TrackerError(
                f"Cannot make the folder {self.root}: {error.strerror}. Name another with --home or JOBTRACKER_HOME."
            ) from None

    def make_private(self) -> None:
        """The folder itself may have been made by someone else, and be open to all."""
        self.database.chmod(0o600)
        for folder in (self.logs, self.attempts):
            folder.mkdir(mode=0o700, exist_ok=True)

    @contextmanager
    def lock(self, name: str = "reconciler", *, wait: bool = False) -> Iterator[bool]:
        """Yields whether the lock was taken. Programs started meanwhile do not inherit it."""
        self.create()
        with open(self.root / f"{name}.lock", "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                taken = True
            except BlockingIOError:
                taken = False
            yield taken

    def wake_daemon(self) -> None:
        # With no daemon listening, or one that has already been rung, there is nothing to do.
        with suppress(OSError):
            descriptor = os.open(self.wake_pipe, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, b".")
            finally:
                os.close(descriptor)

    def daemon_is_listening(self) -> bool:
        try:
            os.close(os.open(self.wake_pipe, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def write_heartbeat(self, at: Millis, problem: str | None) -> None:
        beat = {"at": at, "problem": problem, "uptime": uptime() - (clock() - at)}
        replace_file(self._heartbeat, json.dumps(beat).encode())

    def last_beat(self) -> dict[str, Any]:
        """When a pass last ran, and what was wrong then. Empty if none has."""
        try:
            beat = dict(json.loads(self._heartbeat.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
        # Either clock may have jumped, but a running daemon shares this machine's uptime.
        if "uptime" in beat and self.daemon_is_listening():
            age = uptime() - beat["uptime"]
            if age > -SECOND and abs(clock() - age - beat["at"]) > SECOND:
                beat["at"] = clock() - age
        return beat
