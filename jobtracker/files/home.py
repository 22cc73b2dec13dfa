"""The folder that holds a store, and the small files by which its processes find each other."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict, cast

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import SECOND, Millis


def clock() -> Millis:
    """The wall clock, which can jump."""
    return time.time_ns() // 1_000_000


def uptime() -> Millis:
    """A clock that never jumps and that all processes share, in steps of 10 ms.

    It is read from the kernel's file, because libfaketime shifts `time.monotonic` for one process alone.
    """
    with open("/proc/uptime", "rb", buffering=0) as file:
        return round(float(file.read(64).split()[0]) * 1000)


def user_name(uid: int | None = None) -> str:
    """The name of `uid`, or of this process's user, by the account database: anyone can set $USER."""
    import pwd

    uid = os.geteuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def start_writing_out(descriptor: int, offset: int, size: int) -> None:
    """Have a part of a large file go to the disk while the rest arrives, so that the `fsync` at its end is short."""
    # Linux starts to write dirty pages for this advice, and drops only those that are clean already.
    with suppress(OSError):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def replace_file(path: Path, data: bytes, *, durable: bool = False, mode: int = 0o666) -> None:
    """Readers see the old content or the new, never a part, however many threads and processes write.

    With `durable`, it is on disk when this returns. A writer that is killed leaves a file `.NAME.*` behind.
    """
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise
    if durable:
        sync_folder(path.parent)


class Fault(TypedDict):
    """Why the cluster or the intake cannot be used. It is `refused` if the credentials are at fault."""

    message: str
    refused: bool


# By "cluster" or "intake": None for a part that works. One that is not in use, or not yet tried, is left out.
Parts = dict[str, Fault | None]


class Heartbeat(TypedDict, total=False):
    """When a pass last ran, by the wall clock and by `uptime`, and why it could not work on cluster jobs."""

    at: Millis
    uptime: Millis
    problem: str | None
    parts: Parts
    by_daemon: bool


class Home:
    """The paths in a store's folder. Making one touches no file."""

    def __init__(self, root: str | Path | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        self.root = Path(root or os.environ.get("JOBTRACKER_HOME") or f"{state}/jobtracker").expanduser().absolute()
        self.database = self.root / "jobtracker.db"
        self.logs = self.root / "logs"
        # Snapshots of code. See `snapshots.py`.
        self.code = self.root / "code"
        # See `environments.py`.
        self.environments = self.root / "environments"
        # The files of local attempts that have not been reaped.
        self.attempts = self.root / "local"
        self.wake_pipe = self.root / "doorbell"
        # The number of the last event that was acted on, by which a restored store is noticed. The file is made with
        # the first event, so it also shows that the folder has held a store.
        self.high_water = self.root / "high-water"
        # Which files the store's last writer had open.
        self.inodes = self.root / "inodes"
        # Set by a program that has opened the store, so that it makes no new one if the whole folder is deleted.
        self.expects_store = False
        self.private_socket = self.root / "api.sock"
        # The fingerprint of the version and config of the daemon behind that socket.
        self.daemon_fingerprint = self.root / "serving"
        self.metrics_cache = self.root / "metrics.json"
        # Room that is held for a full disk, and the reserve that is in force. See `disk.py`.
        self.ballast = self.root / "reserve/ballast"
        self._heartbeat = self.root / "heartbeat.json"

    def create(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise TrackerError(
                f"Cannot make the folder {self.root}: {error.strerror}. Name another with --home or JOBTRACKER_HOME."
            ) from None

    def make_private(self) -> None:
        """Close the database and the subfolders to other users. The folder itself may be open to all."""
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
        """Have the daemon make a pass now."""
        # This fails if there is no daemon, or if the pipe is full of earlier wake-ups. Neither matters.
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

    def write_heartbeat(
        self, at: Millis, problem: str | None, parts: Parts | None = None, *, by_daemon: bool = False
    ) -> None:
        """Record that a pass ran `at` this time, and why it could not work on cluster jobs, if it could not."""
        heartbeat = Heartbeat(at=at, problem=problem, uptime=uptime() - (clock() - at))
        if parts:
            heartbeat["parts"] = parts
        if by_daemon:
            heartbeat["by_daemon"] = True
        data = json.dumps(heartbeat).encode()
        try:
            replace_file(self._heartbeat, data)
        except OSError:
            # Writing in place takes no room on a full disk.
            with open(self._heartbeat, "r+b") as file:
                file.write(data.ljust(os.fstat(file.fileno()).st_size))

    def last_heartbeat(self) -> Heartbeat:
        """With `at` corrected for a jump of the clock. Empty if none."""
        try:
            heartbeat = cast(Heartbeat, dict(json.loads(self._heartbeat.read_bytes())))
        except (OSError, ValueError, TypeError):
            return {}
        # The writer's wall clock or ours may have jumped. A daemon that still runs has the same uptime as we do.
        if "uptime" in heartbeat and self.daemon_is_listening():
            age = uptime() - heartbeat["uptime"]
            if age > -SECOND and abs(clock() - age - heartbeat["at"]) > SECOND:
                heartbeat["at"] = clock() - age
        return heartbeat
