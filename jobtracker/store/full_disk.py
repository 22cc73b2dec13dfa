"""Go on committing on a disk that is full, out of the ballast that `files/disk.py` holds.

The SQL is plain text, since it is all PRAGMAs.
"""

import os
import sqlite3
from contextlib import suppress

from jobtracker.domain.units import MIB
from jobtracker.files import disk
from jobtracker.files.home import Home

# How far the WAL is made longer ahead of need. An ordinary commit adds less than half of this to it.
_WAL_STEP = MIB // 2
# It is moved a piece at a time, so that little is lost when another program gets in between.
_PIECE, _TRIES = MIB // 32, 2


def before_commit(home: Home) -> bool:
    """Returns whether the disk is full, and if so moves room into the WAL. The caller holds the write lock.

    Room that was merely set free would be taken by whatever has filled the disk.
    """
    space = disk.space_at(home.root)
    if not space.reserve or space.free >= _WAL_STEP:
        return False
    # SQLite holds no lock on the WAL itself, so closing it here drops none.
    with suppress(OSError), open(f"{home.database}-wal", "r+b", buffering=0) as wal:
        size = wal.seek(0, os.SEEK_END)
        # SQLite ignores the zeros after the last frame, and writes over them.
        if os.pread(wal.fileno(), _WAL_STEP // 2, max(size - _WAL_STEP // 2, 0)).count(0) < _WAL_STEP // 2:
            for _ in range(_TRIES * _WAL_STEP // _PIECE):
                disk.cut_ballast(home, _PIECE, is_vital=True)
                with suppress(OSError):
                    wal.write(bytes(_PIECE))
                if wal.tell() >= size + _WAL_STEP:
                    break
    return True


def after_commit(db: sqlite3.Connection, home: Home) -> None:
    """Checkpoint, so that the next commit uses the same room in the WAL. The database grows far more slowly."""
    with suppress(sqlite3.Error, OSError):
        size = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
        if (lacking := size - home.database.stat().st_size - disk.space_at(home.root).free) > 0:
            disk.cut_ballast(home, lacking)
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
