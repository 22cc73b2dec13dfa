"""Read events back and fold them into jobs."""

import json
import sqlite3
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.errors import no_such_job
from jobtracker.domain.job import Job, apply, begin
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis

END_OF_TIME = 2**62
STORE_STREAM = "store"


class Recorded(NamedTuple):
    stream: str
    version: int
    at: Millis
    event: Any
    actor: str


class Submission(NamedTuple):
    number: int
    at: Millis
    submitted: ev.Submitted

    @property
    def tasks(self) -> list[int]:
        array = self.submitted.spec.array
        return parse_array(array).indexes if array else [NO_TASK]

    def job(self, task: int) -> Job:
        return begin(JobId(self.number, task), self.submitted, self.at)


def _select(connection: sqlite3.Connection, where: str, *values: object) -> list[Recorded]:
    query = f"SELECT stream, version, at, actor, type, format, data FROM events WHERE {where} ORDER BY stream, version"
    return [
        Recorded(stream, version, at, ev.decode_event(kind, data_format, json.loads(data)), actor)
        for stream, version, at, actor, kind, data_format, data in connection.execute(query, values).fetchall()
    ]


def read_stream(connection: sqlite3.Connection, stream: str, after: int = 0) -> list[Recorded]:
    return _select(connection, "stream = ? AND version > ?", stream, after)


def read_last(connection: sqlite3.Connection, stream: str) -> Recorded | None:
    latest = "stream = ?1 AND version = (SELECT max(version) FROM events WHERE stream = ?1)"
    return next(iter(_select(connection, latest, stream)), None)


def stream_names(connection: sqlite3.Connection, kind: str) -> list[str]:
    """The NAME of each stream `kind/NAME`, found without reading their events."""
    query, names = "SELECT min(stream) FROM events WHERE stream > ? AND stream < ?", []
    last = f"{kind}/"
    while last := connection.execute(query, [last, f"{kind}0"]).fetchone()[0]:
        names.append(last.partition("/")[2])
    return names


def pinned_cluster(connection: sqlite3.Connection) -> str | None:
    """The cluster that the store is tied to, if it is to any."""
    events = (recorded.event for recorded in reversed(read_stream(connection, STORE_STREAM)))
    return next((event.target for event in events if isinstance(event, ev.ClusterPinned)), None)


def read_submission(connection: sqlite3.Connection, number: int) -> Submission:
    for recorded in _select(connection, "stream = ? AND version = 1", JobId(number).stream):
        return Submission(number, recorded.at, recorded.event)
    raise no_such_job(number)


def catch_up(connection: sqlite3.Connection, job: Job, until: Millis = END_OF_TIME) -> Job:
    for recorded in read_stream(connection, job.id.stream, job.version):
        if recorded.at > until:
            break
        job = apply(job, recorded.event, recorded.at)
    return job


def replay_jobs(connection: sqlite3.Connection, submission: Submission) -> Iterator[Job]:
    """Each job of a submission, from the log alone."""
    return (catch_up(connection, submission.job(task)) for task in submission.tasks)


def all_submissions(connection: sqlite3.Connection) -> Generator[Submission, None, None]:
    streams = connection.execute("SELECT stream FROM events WHERE type = 'Submitted' ORDER BY seq")
    for (stream,) in streams:
        yield read_submission(connection, int(stream.removeprefix("job/")))
