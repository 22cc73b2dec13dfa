"""Read events back and fold them into jobs.

The SQL is plain text, because `history --as-of` replays jobs and cannot afford to import SQLModel.
"""

import json
import sqlite3
from itertools import groupby, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.errors import no_such_job
from jobtracker.domain.job import Job, apply_all, begin
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import Millis

END_OF_TIME = 2**62
# The stream of the events that concern the store as a whole.
STORE_STREAM = "store"
RECORDED_COLUMNS = ("stream", "version", "at", "actor", "type", "format", "data")
_OF_STREAM = f"SELECT {', '.join(RECORDED_COLUMNS)} FROM events WHERE stream = ?"
_AFTER_VERSION = f"{_OF_STREAM} AND version > ? ORDER BY version"
_FIRST_VERSION = f"{_OF_STREAM} AND version = 1"
_OF_STREAMS = """
    SELECT stream, version, at, type, format, data FROM events
    WHERE stream IN (SELECT value FROM json_each(?)) ORDER BY stream, version
"""
# An event that has not been decoded, with the columns of that query.
Stored = tuple[str, int, Millis, str, int, str]

_raw_decode = json.JSONDecoder().raw_decode


class Recorded(NamedTuple):
    """An event, with its place in its stream, its time and who caused it."""

    stream: str
    version: int
    at: Millis
    event: Any
    actor: str


class Submission(NamedTuple):
    """One job, or all the tasks of an array."""

    number: int
    at: Millis
    submitted: ev.Submitted

    @property
    def tasks(self) -> list[int]:
        array = self.submitted.spec.array
        return parse_array(array).indexes if array else [NO_TASK]

    def job(self, task: int) -> Job:
        """One of its jobs, as it stood when it was submitted."""
        return begin(JobId(self.number, task), self.submitted, self.at)


def decode_rows(rows: sqlite3.Cursor) -> list[Recorded]:
    """The events in rows that have the `RECORDED_COLUMNS`, upcast."""
    return [
        Recorded(stream, version, at, ev.decode_event(kind, data_format, _parse(data)), actor)
        for stream, version, at, actor, kind, data_format, data in rows.fetchall()
    ]


def read_stream(connection: sqlite3.Connection, stream: str, after: int = 0) -> list[Recorded]:
    """The stream's events after this version, oldest first."""
    return decode_rows(connection.execute(_AFTER_VERSION, (stream, after)))


def pinned_cluster(connection: sqlite3.Connection) -> str | None:
    """The cluster that the store is tied to, if it is to any."""
    events = (recorded.event for recorded in reversed(read_stream(connection, STORE_STREAM)))
    return next((event.target for event in events if isinstance(event, ev.ClusterPinned)), None)


def read_submission(connection: sqlite3.Connection, number: int) -> Submission:
    found = decode_rows(connection.execute(_FIRST_VERSION, (JobId(number).stream,)))
    if not found:
        raise no_such_job(number)
    return Submission(number, found[0].at, found[0].event)


def catch_up(connection: sqlite3.Connection, job: Job, until: Millis = END_OF_TIME) -> Job:
    """The job after the events that it has not seen yet, up to the time `until`."""
    stream = read_stream(connection, job.id.stream, job.version)
    if any(type(recorded.event) is ev.Redacted for recorded in stream):
        # It may have been folded from the events as they were, and their text must not be written back.
        job = read_submission(connection, job.id.number).job(job.id.task)
        stream = read_stream(connection, job.id.stream, job.version)
    unseen = takewhile(lambda recorded: recorded.at <= until, stream)
    events = [(recorded.event, recorded.at) for recorded in unseen]
    return apply_all(job, events) if events else job


def read_streams(connection: sqlite3.Connection, streams: list[str]) -> dict[str, list[Stored]]:
    """The events of many streams, oldest first, in one sweep of the index. A stream that has none is left out."""
    rows = connection.execute(_OF_STREAMS, (json.dumps(streams),))
    return {stream: list(events) for stream, events in groupby(rows, itemgetter(0))}


def submission_in(number: int, stream: list[Stored]) -> Submission:
    """The submission with which a stream opens."""
    _, version, at, kind, data_format, data = stream[0]
    if version != 1 or kind != ev.Submitted.__name__:
        raise ValueError(f"job/{number} does not open with its submission")
    return Submission(number, at, ev.decode_event(kind, data_format, _parse(data)))


def fold(job: Job, stream: list[Stored]) -> Job:
    """The job after those events of its stream that it has not seen yet."""
    events = [
        (ev.decode_event(kind, data_format, _parse(data)), at)
        for _, version, at, kind, data_format, data in stream
        if version > job.version
    ]
    return apply_all(job, events) if events else job


def _parse(data: str) -> Any:
    # `json.loads` spends half of its time on looking for white space at both ends, which no event is written with.
    try:
        value, end = _raw_decode(data)
    except (ValueError, TypeError):
        return json.loads(data)
    return value if end == len(data) else json.loads(data)
