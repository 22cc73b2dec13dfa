"""The migration from format 2, which adds `jobs.total_gpus` and `attempts.gpu_type`.

Earlier releases name the columns that they write, so a job's row from one of them has no `total_gpus`. That marks it as
outdated. This fills the column in for the ended jobs whose figures stay as they are, which is nearly all. The others
are left to `outdated.py`, which works only once the format has changed, since an earlier release would undo that.
"""

import json
import sqlite3

from jobtracker.store import replay, rows
from jobtracker.store.outdated import UNREADABLE
from jobtracker.store.projections import job_row
from jobtracker.store.tables import ADDED_COLUMNS, ATTEMPTS, JOBS, table_statements
from jobtracker.store.triggers import ENDED_ATTEMPTS

INDEXES = {"jobs_outdated": JOBS, "attempts_by_gpu_type": ATTEMPTS}
_BATCH = 5000
# The rest of the time goes on the indexes.
_SHARE_OF_FILLING = 0.85
_ONE_POD = "number BETWEEN :first AND :last AND nodes = 1 AND phase IS NULL"
# Searching the text is much quicker than parsing it, and a false match is only looked at more closely.
_WITH_OWN_POD = f"""
    SELECT number, cpus, mem, gpus FROM (
        SELECT number, cpus, mem, gpus FROM jobs WHERE {_ONE_POD} AND backend != 'local' GROUP BY number
    ) CROSS JOIN events ON stream = 'job/' || number AND version = 1
    WHERE instr(data, '"pod"') OR instr(data, '"manifest"')
"""
_FILL = f"""
    UPDATE jobs SET total_gpus = gpus WHERE {_ONE_POD} AND number NOT IN (SELECT value FROM json_each(:changing))
"""


def advance(db: sqlite3.Connection) -> float:
    """Do the next part, inside the caller's transaction. Returns the share that is done."""
    present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if "migration" not in present:
        for name, column in ADDED_COLUMNS:
            db.execute(f"ALTER TABLE {name} ADD COLUMN {column}")
        db.execute("CREATE TABLE migration AS SELECT 0 AS next_number")
        return 0
    (first,) = db.execute("SELECT next_number FROM migration").fetchone()
    (newest,) = db.execute("SELECT coalesce(max(number), -1) FROM jobs").fetchone()
    if first <= newest:
        return _SHARE_OF_FILLING * _fill(db, first, newest) / int(newest + 1)
    for name, table in INDEXES.items():
        if name not in present:
            db.execute(next(statement for statement in table_statements(table) if f" {name} " in statement))
            return _SHARE_OF_FILLING
    db.execute("DROP TRIGGER IF EXISTS attempts_copy")
    db.execute(ENDED_ATTEMPTS)
    db.execute("DROP TABLE migration")
    return 1


def _fill(db: sqlite3.Connection, first: int, newest: int) -> int:
    """Fill in a batch of whole submissions, and return the number that follows them."""
    found = db.execute(f"SELECT number FROM jobs WHERE number >= ? ORDER BY number LIMIT 1 OFFSET {_BATCH}", [first])
    last = int(next(iter(found.fetchall()), [newest])[0])
    batch = {"first": first, "last": last}
    changing = [row[0] for row in db.execute(_WITH_OWN_POD, batch).fetchall() if _may_change(db, *row)]
    with rows.without_triggers(db):
        db.execute(_FILL, {**batch, "changing": json.dumps(changing)})
    # Jobs that follow the newest are simply outdated. Chasing those could go on for ever.
    db.execute("UPDATE migration SET next_number = ?", [2**62 if last == newest else last + 1])
    return last + 1


def _may_change(db: sqlite3.Connection, number: int, *stored: object) -> bool:
    try:
        job = replay.read_submission(db, number).job(0)
        row = job_row(job)
    except UNREADABLE:
        return False
    return job.spec.is_native_job or stored != (row["cpus"], row["mem"], row["gpus"])
