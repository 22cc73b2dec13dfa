"""Notice a database that has been emptied, cut short, deleted or replaced.

SQLite takes an empty file for a new database, and goes on writing to one that has been deleted. The files are only
ever looked at with `stat`, since closing a descriptor would drop SQLite's locks.

The SQL is plain text, because commands that only read cannot afford to import SQLModel.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from jobtracker.domain.errors import TrackerError
from jobtracker.files import disk
from jobtracker.files.home import Home, replace_file
from jobtracker.store import ownership
from jobtracker.store.connection import connect, explain, format_of

_RESTORE = "Restore it from a backup, with `jobtracker store restore`, or move the whole folder away to start afresh."
# What follows the database's path in the name of each of its three files.
_MAIN, _WAL, _SHM = _SUFFIXES = ("", "-wal", "-shm")
_SMALLEST_PAGE_SIZE, _SMALLEST_SHM = 512, 32 * 1024
_NEWEST = "SELECT seq, stream, at FROM events ORDER BY seq DESC LIMIT 1"
_NUMBERED = "SELECT seq, stream, at FROM events WHERE seq = ?"


def refuse_if_damaged(home: Home, *, for_writing: bool = False) -> None:
    """Call before connecting: SQLite would make a missing file, and delete the WAL of an empty one.

    Even reading takes a little room, for SQLite's shared memory, so on a full disk this also makes that room.
    """
    ownership.check_owners(home, for_writing=for_writing)
    ownership.make_locks(home)
    if _size(home, _SHM) < _SMALLEST_SHM and _stat(home.ballast):
        disk.make_room(home, to_open=True)
    # The size is read again because another process may have made the store, and its first job, meanwhile.
    if _is_empty(home) and _has_held_jobs(home) and _is_empty(home):
        raise _lost(home, "is empty" if _stat(home.database) else "is missing")
    if _ends_inside_a_page(home, _SMALLEST_PAGE_SIZE) and _has_held_jobs(home):
        raise _lost(home, "has been cut short")
    if not (changed := _changed_since_opened(home)):
        return
    # Both are checked twice, because a daemon that starts or stops between the two checks changes the files too.
    if home.daemon_is_listening() and (changed := _changed_since_opened(home)) and home.daemon_is_listening():
        raise _replaced(home, changed[0], "the daemon")
    if _MAIN in changed and _WAL not in changed and _size(home, _WAL) and _has_held_jobs(home):
        name = home.database.name
        raise TrackerError(
            f"The store {home.database} was replaced while it was in use, and {name}-wal belongs to the old file",
            f"Put the old file back, or delete {name}-wal and {name}-shm to use this one.",
        )


def checked_format(db: sqlite3.Connection, home: Home) -> int:
    """The store's format, as `format_of` gives it. Also raises for the damage that shows only once the file is open."""
    found = format_of(db, home.database)
    # The format is read again because another process may have made the store, and its first job, meanwhile.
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
        """Write down the files' inodes, so that other processes can tell when the files are replaced."""
        home = self._home
        if _published(home) != self._inodes:
            try:
                with home.lock("format"):
                    replace_file(home.inodes, " ".join(map(str, (_folder_stamp(home), *self._inodes))).encode())
            except OSError:
                with suppress(OSError):
                    home.inodes.unlink()

    def check(self) -> None:
        """Raises if a file has been deleted, replaced, cut short or overwritten since it was opened."""
        home = self._home
        if changed := _differences(self._inodes, _inodes(home)):
            raise _replaced(home, changed[0], "this program")
        if not self._damage and (seen := _size_and_time(home)) != self._last_seen:
            self._damage = self._damage_in_place(shrank=seen[0] < self._last_seen[0])
            self._last_seen = seen
        if self._damage:
            raise TrackerError(
                f"The store {home.database} was {self._damage} while this program had it open",
                "Stop the daemon, and restore the store from a backup.",
            )

    def record_commit(self, db: sqlite3.Connection) -> None:
        """Check that a commit went to the store's own files. Call this before the commit is acknowledged."""
        self.check()
        is_first = self._newest_event is None
        self._newest_event = db.execute(_NEWEST).fetchone()
        if is_first and self._newest_event:
            # That this file exists shows that the store has held events, should the database be lost.
            with suppress(OSError):
                os.close(os.open(self._home.high_water, os.O_WRONLY | os.O_CREAT, 0o600))

    def _damage_in_place(self, *, shrank: bool) -> str | None:
        """What was done to a database whose size or time has changed, or None if it is whole, as after a checkpoint.

        It uses a new connection, because the open one would answer from the pages that it has cached.
        """
        if _is_empty(self._home):
            return "emptied"
        try:
            with closing(connect(self._home.database)) as db:
                if shrank and db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                    return "cut short or overwritten"
                newest = self._newest_event
                return "overwritten" if newest and db.execute(_NUMBERED, [newest[0]]).fetchall() != [newest] else None
        except sqlite3.OperationalError as error:
            raise explain(error, self._home.database) from None
        except sqlite3.DatabaseError:
            return "cut short or overwritten"


def _stat(path: Path | str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _size(home: Home, suffix: str = _MAIN) -> int:
    found = _stat(f"{home.database}{suffix}")
    return found.st_size if found else 0


def _size_and_time(home: Home) -> tuple[int, int]:
    found = _stat(home.database)
    return (found.st_size, found.st_mtime_ns) if found else (0, 0)


def _is_empty(home: Home) -> bool:
    # SQLite reads a file of one byte as empty.
    return _size(home) <= 1


def _ends_inside_a_page(home: Home, page_size: int) -> bool:
    """Whether the file was cut short inside a page, which SQLite does not notice.

    A checkpoint on a full disk can leave such a file too. That is harmless, as the WAL then still has the page.
    """
    return bool(_size(home) % page_size) and not _size(home, _WAL)


def _has_held_jobs(home: Home) -> bool:
    return home.expects_store or any(map(_stat, (home.high_water, home.logs / "0")))


def _inodes(home: Home) -> list[int]:
    return [found.st_ino if (found := _stat(f"{home.database}{suffix}")) else 0 for suffix in _SUFFIXES]


def _differences(then: list[int], now: list[int]) -> list[str]:
    """The suffixes of the files that existed then, and now have another inode or none."""
    return [suffix for suffix, old, new in zip(_SUFFIXES, then, now, strict=False) if old and old != new]


def _folder_stamp(home: Home) -> int:
    """A number that differs in any copy of the store's folder, where the inodes that were written down do not apply."""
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
    return TrackerError(f"The store {home.database} {state}, and its folder shows that it held jobs", _RESTORE)


def _replaced(home: Home, suffix: str, holder: str) -> TrackerError:
    path = f"{home.database}{suffix}"
    return TrackerError(
        f"The store's file {path} was {'replaced' if _stat(path) else 'deleted'} while {holder} had it open",
        "Stop the daemon, restore the store from a backup if need be, and start it again.",
    )
