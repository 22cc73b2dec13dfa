"""Open a store with `sqlite3` alone, and say what is wrong when that fails.

The SQL is plain text: it is mostly PRAGMAs, and commands that only read cannot afford to import SQLModel.
"""

import json
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.upcasts import current_format, upcast

FORMAT_VERSION = 4
APPLICATION_ID = 0x4A4F4254  # "JOBT"
_BUSY_SECONDS = 120
# RHEL 8 has this one, so queries use nothing newer: no iif, FILTER or RETURNING, and at most 999 bound values.
_OLDEST_SQLITE = (3, 26)


@cache
def require_usable_sqlite() -> None:
    needed = f"jobtracker needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or newer, with JSON1"
    remedy = "Upgrade the system's SQLite, or install jobtracker with a Python that brings its own, such as conda's."
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise TrackerError(f"{needed}, and this Python has {sqlite3.sqlite_version}", remedy)
    with closing(sqlite3.connect(":memory:")) as probe:
        try:
            probe.execute("SELECT json('1')")
        except sqlite3.OperationalError:
            raise TrackerError(f"{needed}, and this Python's {sqlite3.sqlite_version} lacks JSON1", remedy) from None


def connect(path: Path) -> sqlite3.Connection:
    """A connection that begins no transaction by itself, and whose SQL can call the functions below."""
    require_usable_sqlite()
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA synchronous = FULL")
    connection.create_function("current_format", 1, current_format, deterministic=True)
    connection.create_function("upcast", 3, _upcast_text, deterministic=True)
    connection.create_function("was_in_state", 7, _was_in_state, deterministic=True)
    return connection


def _was_in_state(state: str, since: int, until: int, now: int, submitted_at: int, held: int, events: str) -> bool:
    """`events` is a JSON list of the version, time, type, format and data of each one after the submission."""
    from jobtracker.domain.events import decode_event
    from jobtracker.domain.timeline import stretches

    stored = sorted(json.loads(events))
    decoded = [(decode_event(kind, data_format, json.loads(data)), at) for _, at, kind, data_format, data in stored]
    return any(one.state == state and one.overlaps(since, until, now) for one in stretches(submitted_at, held, decoded))


def _upcast_text(event_type: str, data_format: int, data: str) -> str:
    return json.dumps(upcast(event_type, data_format, json.loads(data)))


def format_of(connection: sqlite3.Connection, path: Path) -> int:
    """The store's format, or 0 for an empty file. Raises if this version cannot use it."""
    found, application, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if application != APPLICATION_ID and tables:
        raise TrackerError(f"{path} is not a jobtracker store", "Move it away, or name another folder with --home.")
    if found > FORMAT_VERSION:
        raise TrackerError(
            f"Cannot open {path}: a newer jobtracker wrote it (format {found}; this version reads up to "
            f"{FORMAT_VERSION})",
            "Upgrade jobtracker and run the command again.",
        )
    return int(found)


def explain(error: sqlite3.Error, path: Path) -> TrackerError:
    """The error to show for one of SQLite's, with its remedy."""
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith("SQLITE_IOERR_SHM"):
        # No command can open the store, so `store prune` is no help.
        remedy = "Check that its disk has room, and if not, remove some other file: opening it takes about 1 MB."
    elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        remedy = "Check that its disk has room; `jobtracker store prune` removes old logs."
    elif name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        remedy = "Restore it from a backup, since it is damaged or was cut short."
    elif name.startswith("SQLITE_BUSY"):
        remedy = f"Another process has been writing to it for {_BUSY_SECONDS} s. Try again when that has finished."
    elif name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
        remedy = "Check that you may write to it and to its folder, or name another with --home."
    else:
        remedy = "Run `jobtracker store verify`."
    return TrackerError(f"Cannot use the store {path}: {error}", remedy)
