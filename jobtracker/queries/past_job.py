"""The public JSON of a job that was replayed to some past event, and so is not a row of `jobs`.

The SQL is plain text, because it shares the job's fields with `history`, which cannot afford to import SQLModel.
"""

import json
import sqlite3

from jobtracker.domain.job import Job
from jobtracker.domain.requests.job_json import JobJson
from jobtracker.domain.units import Millis
from jobtracker.queries.columns import JOB_JSON
from jobtracker.store.projections import job_row


def job_json(db: sqlite3.Connection, job: Job, now: Millis) -> JobJson:
    """What `history` would have shown to the job's owner at `now`."""
    row = job_row(job)
    query = f"SELECT {JOB_JSON} FROM (SELECT {', '.join(f':{name} AS {name}' for name in row)})"
    public: JobJson = json.loads(db.execute(query, row | {"viewer": None, "now": now}).fetchone()[0])
    return public
