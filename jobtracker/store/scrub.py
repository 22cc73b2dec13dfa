"""Leave no trace of overwritten text in the database's files.

Old text lives on in free pages, in the unused parts of pages, and in the WAL. `secure_delete` covers only what is
deleted while it is on, so the whole file is written afresh. The SQL is plain text, since it is PRAGMAs and VACUUM.
"""

import sqlite3
import time
from contextlib import closing

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import MIB
from jobtracker.files import disk
from jobtracker.files.home import Home
from jobtracker.store.connection import connect, explain

PATIENCE_SECONDS = 60
# Writers wait while a checkpoint waits for readers, so it waits briefly and then lets them in.
_WAIT_MILLIS, _PAUSE_SECONDS = 200, 0.3


def require_room(home: Home) -> None:
    """Filling the disk would also stop a daemon that is at work."""
    space, needed = disk.space_at(home.root), _room(home)
    if space.size and space.free < needed:
        raise TrackerError(
            f"Redacting writes the database afresh, which takes {needed / MIB:,.1f} MiB, and its disk has "
            f"{space.free / MIB:,.1f} MiB free",
            "Make room, as with `jobtracker store prune`, and run this again.",
        )


def scrub(home: Home) -> None:
    """Other writers wait meanwhile, and readers do not."""
    try:
        with closing(connect(home.database)) as db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("VACUUM")
            _empty_wal(db, home)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "") != "SQLITE_FULL":
            raise explain(error, home.database) from None
        raise TrackerError(
            f"Cannot write {home.database} afresh: {error}",
            f"See that its disk and $SQLITE_TMPDIR (by default /var/tmp) each have {_room(home) / MIB:,.1f} MiB free.",
        ) from None


def _room(home: Home) -> int:
    """The new pages go to the WAL, and first to a temporary file that may be on the same disk."""
    return 2 * home.database.stat().st_size


def _empty_wal(db: sqlite3.Connection, home: Home) -> None:
    """The old pages stay in the database for as long as anyone reads a snapshot that has them."""
    db.execute(f"PRAGMA busy_timeout = {_WAIT_MILLIS}")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        # This one does the copying, and holds up no writer.
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        ((is_busy, *_),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if not is_busy:
            return
        if time.monotonic() > deadline:
            raise TrackerError(
                f"Another program has been reading {home.database} for {PATIENCE_SECONDS} s",
                "End it; it may be a backup, or a `history` whose output waits in a pager.",
            )
        time.sleep(_PAUSE_SECONDS)
