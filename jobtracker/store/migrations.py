"""Create a store, or bring an older one up to the current format.

A migration is a series of short transactions, and the last one changes the format's number. Until then the release that
wrote the store can go on using it, and a migration that was cut off carries on from where it stopped.

The SQL is plain text, because SQLModel has no statements for PRAGMAs or triggers.
"""

import shutil
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from jobtracker.domain.errors import TrackerError
from jobtracker.files.home import Home, sync_folder
from jobtracker.store import connection as formats
from jobtracker.store import format_2, format_3, format_4, outdated
from jobtracker.store.damage import OpenFiles, checked_format
from jobtracker.store.tables import schema_statements

# By the format that each starts from. Each call does one transaction's work, and returns the share that is now done,
# which is 1 only at the end. Events are never rewritten (see `UPCASTS`), so a migration changes projections.
MIGRATIONS: dict[int, Callable[[sqlite3.Connection], float]] = {
    1: format_2.advance,
    2: format_3.advance,
    3: format_4.advance,
}
# A writer that waits for SQLite's lock tries again every 0.1 s, so it needs a pause that long.
_WORK_SECONDS, _PAUSE_SECONDS = 1, 0.11
# Migrating a store of this size, or renewing so many jobs, takes about a second.
_LARGE_BYTES, _MANY_JOBS = 50_000_000, 5000
# The room that a migration needs, as a share of the store's size.
_GROWTH = 0.1
_NEEDS_WRITING = "Run `jobtracker doctor` once as the store's owner, or use a copy that you may write to."


def prepare(connection: sqlite3.Connection, home: Home) -> None:
    """Leave the store in the current format, creating it if it is empty."""
    found = checked_format(connection, home)
    if found:
        # Before any write: a new WAL may have got a deleted one's inode, and would pass for an earlier database's.
        OpenFiles(home).publish()
    if not found:
        _create(connection, home)
    elif found < formats.FORMAT_VERSION:
        try:
            _migrate(connection, home)
        except sqlite3.Error as error:
            raise _refusal(home, str(error), _remedy(error, home)) from error
        except OSError as error:
            raise _refusal(home, str(error.strerror), _NEEDS_WRITING) from error
    if found and outdated.count(connection):
        try:
            _renew(connection, home)
        except (sqlite3.Error, OSError) as error:
            # The store must still open, or nobody could cancel a job or prune logs.
            _tell(f"Warning: some jobs are still counted as an earlier release did: {error}. The next command goes on.")


def _create(connection: sqlite3.Connection, home: Home) -> None:
    # Switching to WAL fails at once, whatever the timeout, if another process is doing the same.
    with home.lock("format", wait=True):
        home.make_private()
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            if not formats.format_of(connection, home.database):
                for statement in schema_statements():
                    connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {formats.APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {formats.FORMAT_VERSION}")
        sync_folder(home.root)
    # An older release may have made it first.
    prepare(connection, home)


def _migrate(connection: sqlite3.Connection, home: Home) -> None:
    progress = _Progress(home)
    with home.lock("format") as taken:
        if not taken:
            progress.say("waiting for another process that is doing so")
    with home.lock("format", wait=True):
        if formats.format_of(connection, home.database) == formats.FORMAT_VERSION:
            return
        # Filling the disk would also stop a daemon that is still at work.
        if shutil.disk_usage(home.root).free < _GROWTH * home.database.stat().st_size:
            raise _refusal(home, "its disk is too full", _make_room(home))
        connection.execute("PRAGMA journal_mode = WAL")
        pace, first = _Pace(), formats.format_of(connection, home.database)
        progress.show(0)
        while (found := formats.format_of(connection, home.database)) < formats.FORMAT_VERSION:
            pace.let_others_write()
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                if (done := MIGRATIONS[found](connection)) == 1:
                    connection.execute(f"PRAGMA user_version = {found + 1}")
            progress.show((found - first + done) / (formats.FORMAT_VERSION - first))
    # A daemon listens only once it has the store open, so this one is older.
    if home.daemon_is_listening():
        _tell("Warning: the store was upgraded. Restart the daemon: its jobs go on, but it may refuse requests.")


def _renew(connection: sqlite3.Connection, home: Home) -> None:
    # A daemon renews every row before it listens, so one that listens now is older, and needs the queue as it wrote it.
    waiting_too = not home.daemon_is_listening()
    with home.lock("format", wait=True):
        left, pace = outdated.count(connection, waiting_too=waiting_too), _Pace()
        if left >= _MANY_JOBS:
            _tell(f"Upgrading {home.database}: counting {left:,} jobs again")
        while left > 0:
            pace.let_others_write()
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                left -= outdated.renew_some(connection, waiting_too=waiting_too) or left


class _Pace:
    def __init__(self) -> None:
        self._paused_at = time.monotonic()

    def let_others_write(self) -> None:
        if time.monotonic() - self._paused_at > _WORK_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            self._paused_at = time.monotonic()


class _Progress:
    """A line on stderr for each tenth, if the store is large. Any command may be the one to migrate, or a daemon."""

    def __init__(self, home: Home) -> None:
        self._path = home.database
        self._is_large = home.database.stat().st_size >= _LARGE_BYTES
        self._tenths = -1

    def show(self, done: float) -> None:
        if int(done * 10) != self._tenths:
            self._tenths = int(done * 10)
            self.say(f"{self._tenths * 10}%")

    def say(self, text: str) -> None:
        if self._is_large:
            _tell(f"Upgrading {self._path} to format {formats.FORMAT_VERSION}: {text}")


def _tell(line: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


def _make_room(home: Home) -> str:
    megabytes = max(round(_GROWTH * home.database.stat().st_size / 1e6), 1)
    return f"See that its disk has {megabytes} MB free, and run the command again."


def _remedy(error: sqlite3.Error, home: Home) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return _make_room(home)
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
        return _NEEDS_WRITING
    if name.startswith("SQLITE_BUSY"):
        return "Run the command again when the process that is writing to it has finished."
    return "Run `jobtracker store rebuild` with the earlier release, or restore a backup."


def _refusal(home: Home, cause: str, remedy: str) -> TrackerError:
    return TrackerError(
        f"Cannot upgrade the store {home.database} to format {formats.FORMAT_VERSION}: {cause}",
        f"{remedy} Until then, the release that wrote it can still use it, also to cancel jobs and prune logs.",
    )
