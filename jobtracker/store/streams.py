"""Questions about the log's streams that need no replay of a job."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Integer, Select, case, cast, func
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.store.replay import RECORDED_COLUMNS, Recorded, decode_rows
from jobtracker.store.statements import Param, Query, Statement, current_data
from jobtracker.store.tables import EVENTS, EventRow


def _events_of_stream(stream: Param) -> Query:
    columns = (getattr(EventRow, name) for name in RECORDED_COLUMNS)
    return Select(*columns).where(EventRow.stream == stream)


def _bounds(kind: str) -> tuple[str, str]:
    """The two names between which every stream `kind/NAME` sorts, since "0" is the character after "/"."""
    return f"{kind}/", f"{kind}0"


@Statement
def _last_seq() -> Query:
    return select(func.max(EVENTS.c.seq))


def last_seq(db: sqlite3.Connection) -> int:
    """The number of the log's newest event, or 0 if there is none."""
    return int(_last_seq.value(db) or 0)


@Statement
def _last_version(stream: Param) -> Query:
    return select(func.max(EVENTS.c.version)).where(EVENTS.c.stream == stream)


def last_version(db: sqlite3.Connection, stream: str) -> int:
    """The version of the stream's newest event, or 0 if there is no such stream."""
    return int(_last_version.value(db, stream) or 0)


@Statement
def _last_event(stream: Param) -> Query:
    other = aliased(EventRow)
    newest = select(func.max(other.version)).where(other.stream == stream).scalar_subquery()
    return _events_of_stream(stream).where(col(EventRow.version) == newest)


def read_last(db: sqlite3.Connection, stream: str) -> Recorded | None:
    return next(iter(decode_rows(_last_event.run(db, stream))), None)


@Statement
def _last_actor(stream: Param, event_type: Param) -> Query:
    of_type = select(EventRow.actor).where(EventRow.stream == stream, EventRow.type == event_type)
    return of_type.order_by(col(EventRow.version).desc()).limit(1)


def last_actor(db: sqlite3.Connection, stream: str, kind: type[ev.Event]) -> str | None:
    """Who caused the stream's newest event of this kind."""
    actor: str | None = _last_actor.value(db, stream, kind.__name__)
    return actor


@Statement
def _next_stream(after: Param, before: Param) -> Query:
    return select(func.min(EventRow.stream)).where(EventRow.stream > after, EventRow.stream < before)


def stream_names(db: sqlite3.Connection, kind: str) -> list[str]:
    """The NAME of each stream `kind/NAME`, found without reading their events."""
    names = []
    stream, before = _bounds(kind)
    while stream := _next_stream.value(db, stream, before):
        names.append(stream.partition("/")[2])
    return names


@Statement
def _event_count(after: Param, before: Param) -> Query:
    return select(func.count()).where(EventRow.stream > after, EventRow.stream < before)


def count_events(db: sqlite3.Connection, kind: str) -> int:
    """How many events the streams `kind/NAME` hold together."""
    return int(_event_count.value(db, *_bounds(kind)))


def _number_of(stream: Any) -> ColumnElement[int]:
    """The submission's number in the name of a job's stream. The cast stops at a task's underscore."""
    return cast(func.substr(stream, len("job/") + 1), Integer)


@Statement
def _submissions() -> Query:
    number = _number_of(EventRow.stream)
    array = case((func.json_valid(EventRow.data) == 1, func.json_extract(current_data(ev.Submitted), "$.spec.array")))
    return select(number, array).where(EventRow.type == ev.Submitted.__name__).order_by(number)


def all_submissions(db: sqlite3.Connection) -> Iterator[tuple[int, str | None]]:
    """The number and the array expression of every submission, in order, from the log alone."""
    return _submissions.run(db)


@Statement
def _event_of_jobs(after: Param, first: Param, last: Param) -> Query:
    is_of_them = col(EventRow.stream).like("job/%") & _number_of(EventRow.stream).between(first, last)
    return select(EventRow.seq).where(EventRow.seq > after, is_of_them).limit(1)


def have_changed(db: sqlite3.Connection, first: int, last: int, after: int) -> bool:
    """Whether a job of the submissions from `first` to `last` has an event after the one numbered `after`."""
    return _event_of_jobs.value(db, after, first, last) is not None
