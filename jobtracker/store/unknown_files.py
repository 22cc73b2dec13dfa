"""Find the files of jobs that the store does not know: those submitted after the backup from which it was restored."""

import re
import sqlite3
from pathlib import Path

from sqlmodel import col, select

from jobtracker.files import archive
from jobtracker.files.home import Home
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import SubmissionRow

# A job's key: its number, its task if it has one, and its uid.
_KEY = re.compile(r"([0-9]{1,18})(?:-[0-9]+)?-(\w+)(?=\.|$)")


@Statement
def _uids(first: Param, last: Param) -> Query:
    return select(SubmissionRow.number, SubmissionRow.uid).where(col(SubmissionRow.number).between(first, last))


def unknown_files(db: sqlite3.Connection, home: Home) -> list[Path]:
    """Folders of logs, and files of local attempts."""
    found = []
    for folder in (*sorted(filter(Path.is_dir, home.logs.glob("[0-9]*"))), home.attempts):
        # Listed first, since a job is on record before it has a file.
        owners = {name: (int(key[1]), key[2]) for name in archive.names_in(folder) if (key := _KEY.match(name))}
        if owners:
            known = set(_uids.run(db, min(owners.values())[0], max(owners.values())[0]).fetchall())
            found += [folder / name for name in sorted(owners) if owners[name] not in known]
    return found
