"""The migration from format 1, which adds tables of totals and indexes.

The triggers come first, so whatever is written meanwhile is counted. The tables are then filled in order of job number,
and the table `migration` says how far that has got. The SQL is plain text, which it shares with the triggers.
"""

import sqlite3

from jobtracker.store.tables import DAILY_SUBMISSIONS, JOBS, TASK_TOTALS, table_statements
from jobtracker.store.totals import ROWS_BY_NUMBER
from jobtracker.store.triggers import SINCE_FORMAT_2

_INDEXES = ("jobs_by_account", "jobs_long_lived", "jobs_requeued")
_BATCH = 5000
# The rest of the time goes on the indexes.
_SHARE_OF_FILLING = 0.85
_MERGE_DAYS = """ON CONFLICT (day) DO UPDATE SET
    first_number = min(first_number, excluded.first_number), last_number = max(last_number, excluded.last_number)"""
# Format 1's `store rebuild` empties the tables that it knows of and fills them again, which would count tasks twice.
_START_OVER = f"""CREATE TRIGGER migration_start_over AFTER DELETE ON submissions
WHEN (SELECT next_number FROM migration) > 0
BEGIN
    UPDATE migration SET next_number = 0; {" ".join(f"DELETE FROM {table.name};" for table in ROWS_BY_NUMBER)}
END"""


def advance(db: sqlite3.Connection) -> float:
    """Do the next part, inside the caller's transaction. Returns the share that is done."""
    present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    if "migration" not in present:
        _begin(db)
        return 0
    (first,) = db.execute("SELECT next_number FROM migration").fetchone()
    (last,) = db.execute("SELECT coalesce(max(number), -1) FROM jobs").fetchone()
    if first <= last:
        return _SHARE_OF_FILLING * _fill(db, first, last) / int(last + 1)
    return _SHARE_OF_FILLING if _add_an_index(db, present) else _finish(db)


def _begin(db: sqlite3.Connection) -> None:
    tables = [statement for table in ROWS_BY_NUMBER for statement in table_statements(table)]
    for statement in (*tables, *SINCE_FORMAT_2, "CREATE TABLE migration AS SELECT 0 AS next_number", _START_OVER):
        db.execute(statement)


def _fill(db: sqlite3.Connection, first: int, last: int) -> int:
    """Fill in a batch of whole submissions, and return the number that follows them."""
    found = db.execute(f"SELECT number FROM jobs WHERE number >= ? ORDER BY number LIMIT 1 OFFSET {_BATCH}", [first])
    end = int(next(iter(found.fetchall()), [last])[0])
    batch = f"number BETWEEN {first:d} AND {end:d}"
    # The triggers may have taken tasks off totals that did not hold them yet.
    db.execute(f"DELETE FROM {TASK_TOTALS.name} WHERE {batch}")
    for table, rows in ROWS_BY_NUMBER.items():
        merge = _MERGE_DAYS if table is DAILY_SUBMISSIONS else ""
        db.execute(f"INSERT OR REPLACE INTO {table.name} {rows.format(batch)} {merge}")
    # Once the newest is reached, the triggers see to all that follow. Chasing those could go on for ever.
    db.execute("UPDATE migration SET next_number = ?", [2**62 if end == last else end + 1])
    return end + 1


def _add_an_index(db: sqlite3.Connection, present: set[str]) -> bool:
    """Returns whether one was missing."""
    names = sorted(str(index.name) for index in JOBS.indexes)
    for name, statement in zip(names, table_statements(JOBS)[1:], strict=True):
        if name in _INDEXES and name not in present:
            db.execute(statement)
            return True
    return False


def _finish(db: sqlite3.Connection) -> float:
    # Format 1 went on counting an attempt as failed after its log had shown a success.
    failures = db.execute(
        "SELECT sum(ended_at - started_at), user, ended_at / 86400000 FROM attempts "
        "WHERE failed AND ended_at > started_at GROUP BY 2, 3"
    ).fetchall()
    db.execute("UPDATE daily_usage SET failed_time = 0")
    db.executemany("UPDATE daily_usage SET failed_time = ? WHERE user = ? AND day = ?", failures)
    db.execute("DROP TRIGGER migration_start_over")
    db.execute("DROP TABLE migration")
    return 1
