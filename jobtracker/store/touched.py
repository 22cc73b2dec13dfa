"""Which jobs a stretch of the log is about. A stretch is the events with `after < seq <= until`."""

import sqlite3
from typing import NamedTuple

from sqlmodel import select

from jobtracker.domain import events as ev
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.store.statements import Param, Query, Statement
from jobtracker.store.tables import EventRow


class Touched(NamedTuple):
    """A job, the version of its newest event in the stretch, and whether an attempt of it was planned there."""

    id: JobId
    version: int
    was_admitted: bool


@Statement
def _events(after: Param, until: Param) -> Query:
    is_admission = EventRow.type == ev.AttemptPlanned.__name__
    return select(EventRow.stream, EventRow.version, is_admission).where(EventRow.seq > after, EventRow.seq <= until)


def jobs(db: sqlite3.Connection, after: int, until: int) -> list[Touched]:
    """The `Submitted` event of an array counts as that of a job with the array's id."""
    rows = _events.run(db, after, until).fetchall()
    admitted = {stream for stream, _, is_admission in rows if is_admission}
    found = []
    for stream, version in {stream: version for stream, version, _ in rows}.items():
        if stream.startswith("job/"):
            number, _, task = stream.removeprefix("job/").partition("_")
            found.append(Touched(JobId(int(number), int(task or NO_TASK)), version, stream in admitted))
    return found
