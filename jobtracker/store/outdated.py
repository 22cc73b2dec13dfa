"""Write again, from their events, the rows that an earlier release wrote. They are those with no `total_gpus`.

An earlier daemon goes on writing such rows until it is restarted, so this is done whenever a store is opened to write.
The triggers move the totals along. The SQL is plain text, as in the migrations.
"""

import sqlite3
from functools import lru_cache, partial

from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.store import replay, rows
from jobtracker.store.projections import attempt_row, job_row
from jobtracker.store.tables import ATTEMPTS, JOBS

# What decoding or folding raises for an event that has been tampered with.
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, AssertionError, UserError, TrackerError)
_BATCH = 500
_OUTDATED = "FROM jobs INDEXED BY jobs_outdated WHERE total_gpus IS NULL"
_NOT_WAITING = "AND coalesce(phase, 'live') = 'live'"


def count(db: sqlite3.Connection, *, waiting_too: bool = True) -> int:
    """0 if the index of them is missing or damaged, so that `store rebuild` can open the store."""
    try:
        return int(db.execute(f"SELECT count(*) {_OUTDATED} {'' if waiting_too else _NOT_WAITING}").fetchall()[0][0])
    except sqlite3.DatabaseError as error:
        if not rows.is_about_a_value(error) and not rows.is_corruption(error):
            raise
        return 0


def renew_some(db: sqlite3.Connection, *, waiting_too: bool) -> int:
    """Renew a batch of jobs, inside the caller's transaction. Returns how many."""
    select = f"SELECT number, task {_OUTDATED} {'' if waiting_too else _NOT_WAITING} LIMIT {_BATCH}"
    found = db.execute(select).fetchall()
    submission = lru_cache(maxsize=1)(partial(replay.read_submission, db))
    for number, task in found:
        try:
            job = replay.catch_up(db, submission(number).job(task))
            rows.put(db, ATTEMPTS, [rows.values_in(ATTEMPTS)(attempt_row(job, one)) for one in job.attempts])
            rows.put(db, JOBS, [rows.values_in(JOBS)(job_row(job))])
        except (*UNREADABLE, sqlite3.OperationalError) as error:
            if isinstance(error, sqlite3.Error) and not rows.is_about_a_value(error):
                raise
            # Its events or rows are damaged, which is for `store verify` to say.
            db.execute("UPDATE jobs SET total_gpus = nodes * gpus WHERE number = ? AND task = ?", [number, task])
    return len(found)
