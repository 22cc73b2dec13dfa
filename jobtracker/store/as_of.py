"""The jobs as they stood at a past time. Only those that have changed since are replayed.

The SQL is plain text, because `history` cannot afford to import SQLModel.
"""

import json
import sqlite3
from functools import lru_cache, partial

from jobtracker.domain.units import DAY, Millis
from jobtracker.store import replay
from jobtracker.store.projections import job_row

_CHANGED = "submitted_at <= :at AND changed_at > :at"
# A job has an entry in that index, or else it was submitted at most a day before its last change.
_CHANGED_SINCE = f"""
    SELECT number, task FROM jobs INDEXED BY jobs_long_lived WHERE changed_at - submitted_at > {DAY} AND {_CHANGED}
    UNION SELECT number, task FROM daily_submissions CROSS JOIN jobs ON number BETWEEN first_number AND last_number
    WHERE day IN (:at / {DAY} - 1, :at / {DAY}) AND {_CHANGED}
"""
# An array's task whose first event came later stood as it was submitted, like all the others of which that is true.
_TO_REPLAY = f"""
    SELECT number, json_group_array(task) FROM ({_CHANGED_SINCE}) GROUP BY number,
        CASE WHEN (SELECT at FROM events WHERE stream = 'job/' || number || '_' || task AND version = 1) > :at
        THEN NULL ELSE task END
"""


def next_number_as_of(connection: sqlite3.Connection, at: Millis) -> int:
    """A number that is higher than that of any job submitted by then."""
    query = f"SELECT coalesce(max(last_number), 0) + 1 FROM daily_submissions WHERE day <= ? / {DAY}"
    return int(connection.execute(query, [at]).fetchall()[0][0])


def view_as_of(connection: sqlite3.Connection, at: Millis) -> str:
    """Make a temporary view that is shaped like `jobs` and holds them as they stood then. Returns its name."""
    connection.execute("DROP VIEW IF EXISTS temp.jobs_then")
    connection.execute("DROP TABLE IF EXISTS temp.replayed")
    connection.execute("CREATE TEMP TABLE replayed AS SELECT * FROM jobs WHERE 0")
    connection.execute("CREATE UNIQUE INDEX temp.replayed_by_id ON replayed (number, task)")
    columns = [column[0] for column in connection.execute("SELECT * FROM replayed").description]
    submission = lru_cache(maxsize=1)(partial(replay.read_submission, connection))
    values = ", ".join("value" if name == "task" else f":{name}" for name in columns)
    rows = [
        job_row(replay.catch_up(connection, submission(number).job(json.loads(tasks)[0]), at)) | {"tasks": tasks}
        for number, tasks in connection.execute(_TO_REPLAY, {"at": at}).fetchall()
    ]
    with connection:
        connection.execute("BEGIN")
        connection.executemany(f"INSERT INTO replayed SELECT {values} FROM json_each(:tasks)", rows)
    connection.execute(
        "CREATE TEMP VIEW jobs_then AS SELECT * FROM replayed "
        f"UNION ALL SELECT * FROM jobs WHERE submitted_at <= {at:d} AND changed_at <= {at:d}"
    )
    return "jobs_then"
