"""The jobs as they stood at a past time. Only those that have changed since are replayed.

The SQL is plain text, because `history` cannot afford to import SQLModel.
"""

import sqlite3
from functools import lru_cache, partial

from jobtracker.domain.units import Millis
from jobtracker.store import replay
from jobtracker.store.projections import job_row


def view_as_of(connection: sqlite3.Connection, at: Millis) -> str:
    """Make a temporary view that is shaped like `jobs` and holds them as they stood then. Returns its name."""
    connection.execute("DROP VIEW IF EXISTS temp.jobs_then")
    connection.execute("DROP TABLE IF EXISTS temp.replayed")
    connection.execute("CREATE TEMP TABLE replayed AS SELECT * FROM jobs WHERE 0")
    connection.execute("CREATE UNIQUE INDEX temp.replayed_by_id ON replayed (number, task)")
    columns = [column[0] for column in connection.execute("SELECT * FROM replayed").description]
    submission = lru_cache(maxsize=1)(partial(replay.read_submission, connection))
    changed = connection.execute("SELECT number, task FROM jobs WHERE submitted_at <= ?1 AND changed_at > ?1", [at])
    rows = [
        job_row(replay.catch_up(connection, submission(number).job(task), at)) for number, task in changed.fetchall()
    ]
    with connection:
        connection.execute("BEGIN")
        connection.executemany(f"INSERT INTO replayed VALUES ({', '.join(f':{name}' for name in columns)})", rows)
    connection.execute(
        "CREATE TEMP VIEW jobs_then AS SELECT * FROM replayed "
        f"UNION ALL SELECT * FROM jobs WHERE submitted_at <= {at:d} AND changed_at <= {at:d}"
    )
    return "jobs_then"
