"""Notice a database that has been emptied, cut short, deleted or replaced.

SQLite takes an empty file for a new database, and goes on writing to one that has been deleted. The files are only
ever looked at with `stat`, since closing a descriptor would drop SQLite's locks.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from jobtracker.domain.errors import TrackerError
from jobtracker.files.home import Home, replace_file
from jobtracker.store.connection import connect, explain, format_of

_RESTORE = "Restore it from a backup, or move the whole folder away to start afresh."
_SUFFIXES = ("", "-wal", "-shm")
_SMALLEST_PAGE_SIZE = 512
_NEWEST = "SELECT seq, stream, at FROM events ORDER BY seq DESC LIMIT 1"


def refuse_if_damaged(home: Home) -> None:
    """Call before connecting: SQLite would make a missing file, and delete the WAL of an empty one."""
    # The size is read again because another process may have made the store, and its first job, meanwhile.
    if _is_empty(home) and _has_held_jobs(home) and _is_empty(home):
        raise _lost(home, "is empty" if _stat(home.database) else "is missing")
    if _ends_inside_a_page(home, _SMALLEST_PAGE_SIZE) and _has_held_jobs(home):
        raise _lost(home, "has been cut short")
    if not (changed := _changed_since_opened(home)):
        return
    # Likewise a daemon may have started, or stopped, between two looks.
    if home.daemon_is_listening() and (changed := _changed_since_opened(home)) and home.daemon_is_listening():
        raise _replaced(home, changed[0], "the daemon")
    if changed[:1] == [""] and "-wal" not in changed and _size(home, "-wal") and _has_held_jobs(home):
        name = home.database.name
        raise TrackerError(
            f"The store {home.database} was replaced while it was in use, and {name}-wal belongs to the old file. "
            f"Put the old file back, or delete {name}-wal and {name}-shm to use this one."
        )


def checked_format(db: sqlite3.Connection, home: Home) -> int:
    """As `format_of`, for the damage that shows only once the file is open."""
    found = format_of(db, home.database)
    if not found and _has_held_jobs(home) and not (found := format_of(db, home.database)):
        raise _lost(home, "is empty")
    if found and _ends_inside_a_page(home, db.execute("PRAGMA page_size").fetchone()[0]):
        raise _lost(home, "has been cut short")
    return found


class OpenFiles:
    """The files that a connection has open, for checking that they are still the store's."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._inodes = _inodes(home)
        self._last_seen = _size_and_time(home)
        self._newest_event: tuple[int, str, int] | None = None
        self._damage: str | None = None

    def publish(self) -> None:
        """Let other processes tell when these files are replaced."""
        home = self._home
        if _published(home) != self._inodes:
            try:
                with home.lock("format"):
                    replace_file(home.inodes, " ".join(map(str, (_folder_stamp(home), *self._inodes))).encode())
            except OSError:
                with suppress(OSError):
                    home.inodes.unlink()

    def check(self) -> None:
        home = self._home
        if changed := _differences(self._inodes, _inodes(home)):
            raise _replaced(home, changed[0], "this program")
        if not self._damage and (seen := _size_and_time(home)) != self._last_seen:
            self._damage = self._damage_in_place(shrank=seen[0] < self._last_seen[0])
            self._last_seen = seen
        if self._damage:
            raise TrackerError(
                f"The store {home.database} was {self._damage} while this program had it open. "
                "Stop the daemon, and restore the store from a backup."
            )

    def note_commit(self, db: sqlite3.Connection) -> None:
        """Call before anything is acknowledged."""
        self.check()
        is_first, self._newest_event = not self._newest_event, db.execute(_NEWEST).fetchone()
        if is_first and self._newest_event:
            with suppress(OSError):
                os.close(os.open(self._home.high_water, os.O_WRONLY | os.O_CREAT, 0o600))

    def _damage_in_place(self, *, shrank: bool) -> str | None:
        """Nearly always the change is a checkpoint. A new connection has no cached pages to hide anything else."""
        if _is_empty(self._home):
            return "emptied"
        try:
            with closing(connect(self._home.database)) as db:
                if shrank and db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                    return "cut short or overwritten"
                newest, query = self._newest_event, "SELECT seq, stream, at FROM events WHERE seq = ?"
                return "overwritten" if newest and db.execute(query, newest[:1]).fetchall() != [newest] else None
        except sqlite3.OperationalError as error:
            raise explain(error, self._home.database) from None
        except sqlite3.DatabaseError:
            return "cut short or overwritten"


def _stat(path: Path | str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _size(home: Home, suffix: str = "") -> int:
    found = _stat(f"{home.database}{suffix}")
    return found.st_size if found else 0


def _size_and_time(home: Home) -> tuple[int, int]:
    found = _stat(home.database)
    return (found.st_size, found.st_mtime_ns) if found else (0, 0)


def _is_empty(home: Home) -> bool:
    # SQLite reads a file of one byte as empty.
    return _size(home) <= 1


def _ends_inside_a_page(home: Home, page_size: int) -> bool:
    """SQLite misses such a cut. A checkpoint on a full disk can leave one too, but then the WAL has that page."""
    return bool(_size(home) % page_size) and not _size(home, "-wal")


def _has_held_jobs(home: Home) -> bool:
    return home.expects_store or any(map(_stat, (home.high_water, home.logs / "0")))


def _inodes(home: Home) -> list[int]:
    return [found.st_ino if (found := _stat(f"{home.database}{suffix}")) else 0 for suffix in _SUFFIXES]


def _differences(then: list[int], now: list[int]) -> list[str]:
    return [suffix for suffix, old, new in zip(_SUFFIXES, then, now, strict=False) if old and old != new]


def _folder_stamp(home: Home) -> int:
    """Differs in any copy of the folder, where the published inodes mean nothing."""
    found = _stat(home.root / "format.lock")
    return found.st_ctime_ns if found else 0


def _published(home: Home) -> list[int]:
    with suppress(OSError, ValueError):
        stamp, *inodes = map(int, home.inodes.read_bytes().split())
        return inodes if stamp == _folder_stamp(home) else []
    return []


def _changed_since_opened(home: Home) -> list[str]:
    return _differences(_published(home), _inodes(home))


def _lost(home: Home, state: str) -> TrackerError:
    return TrackerError(f"The store {home.database} {state}, and its folder shows that it held jobs. {_RESTORE}")


def _replaced(home: Home, suffix: str, holder: str) -> TrackerError:
    path = f"{home.database}{suffix}"
    return TrackerError(
        f"The store's file {path} was {'replaced' if _stat(path) else 'deleted'} while {holder} had it open. "
        "Stop the daemon, restore the store from a backup if need be, and start it again."
    )
