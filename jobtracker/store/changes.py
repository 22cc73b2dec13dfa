"""What happened to jobs in a stretch of the log, for those who follow it: the daemon's log, receivers and metrics.

A stretch is the events with `after < seq <= until`.
"""

import json
import sqlite3
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Select, and_, case, cast, exists, func
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.facts import Outcome
from jobtracker.domain.job import Job, apply
from jobtracker.domain.states import IDLE, NO_TASK, JobId, State
from jobtracker.domain.units import Millis
from jobtracker.store import replay
from jobtracker.store.statements import CrossJoin, Param, Query, Statement, current_data
from jobtracker.store.tables import ATTEMPTS, EVENTS, JOBS, AttemptRow, EventRow, JobRow

_STATE_CHANGING: dict[str, type[ev.Event]] = {
    kind.__name__: kind
    for kind in (ev.Submitted, ev.Started, ev.Finished, ev.Requeued, ev.SuspendRequested, ev.Resumed)
}


class StateChange(NamedTuple):
    """An event that may have changed a job's state. Only `Finished` has an `outcome`."""

    seq: int
    job: str
    version: int
    kind: type[ev.Event]
    outcome: Outcome | None


class Totals(NamedTuple):
    # Each task of an array counts as one.
    created: int
    # By state and reason. The reason is empty where there is none.
    finished: dict[tuple[str, str], int]
    # For each attempt that started, how long it had been free to run.
    waits: list[Millis]


def _in_stretch(after: Param, until: Param, *kinds: type[ev.Event]) -> ColumnElement[bool]:
    names = [kind.__name__ for kind in kinds]
    return and_(EventRow.seq > after, EventRow.seq <= until, col(EventRow.type).in_(names))


def _job_id() -> ColumnElement[str]:
    """The `12` or `12_3` of an event's stream."""
    return func.substr(EventRow.stream, len("job/") + 1)


def _job_number() -> ColumnElement[int]:
    # A cast stops at the first character that is not a digit.
    return cast(_job_id(), Integer)


def _job_task() -> ColumnElement[int]:
    underscore = func.instr(EventRow.stream, "_")
    return case((underscore > 0, cast(func.substr(EventRow.stream, underscore + 1), Integer)), else_=NO_TASK)


def _of_outcome(field: str) -> ColumnElement[Any]:
    return func.json_extract(current_data(ev.Finished), f"$.outcome.{field}")


@Statement
def _state_changes(after: Param, until: Param) -> Query:
    # The data of the others is not needed, and that of `Submitted` can be large.
    data = case((col(EventRow.type) == ev.Finished.__name__, EventRow.data))
    columns = col(EventRow.seq), _job_id(), col(EventRow.version), col(EventRow.type), col(EventRow.format), data
    return Select(*columns).where(_in_stretch(after, until, *_STATE_CHANGING.values()))


def state_changes(db: sqlite3.Connection, after: int, until: int) -> list[StateChange]:
    """Oldest first."""

    # The tasks of an array that were ended together have the same data.
    @cache
    def outcome_in(data_format: int, data: str) -> Outcome:
        finished: ev.Finished = ev.decode_event(ev.Finished.__name__, data_format, json.loads(data))
        return finished.outcome

    return [
        StateChange(seq, job, version, _STATE_CHANGING[name], outcome_in(data_format, data) if data else None)
        for seq, job, version, name, data_format, data in _state_changes.run(db, after, until).fetchall()
    ]


@Statement
def _entered(states: Param, after: Param, until: Param) -> Query:
    named = {ev.Started.__name__: State.RUNNING.value, ev.IdleWarned.__name__: IDLE}
    state = case(named, value=col(EventRow.type), else_=_of_outcome("state"))
    wanted_states = func.json_each(states).table_valued("value")
    return (
        select(EventRow.seq, _job_id(), _job_number())
        .where(_in_stretch(after, until, ev.Started, ev.IdleWarned, ev.Finished))
        .where(state.in_(select(wanted_states.c.value)))
        .order_by(col(EventRow.seq))
    )


@Statement
def _names_receiver(stream: Param, receiver: Param) -> Query:
    receivers = func.json_each(current_data(ev.Submitted), "$.spec.notify").table_valued("value")
    submitted = col(EventRow.stream) == stream, col(EventRow.version) == 1
    return select(exists().where(*submitted, receivers.c.value == receiver))


def to_notify(
    db: sqlite3.Connection, receiver: str, states: Iterable[str], after: int, until: int
) -> list[tuple[int, str]]:
    """The number and job id of each event by which a job that names the receiver entered one of the states."""

    # A submission can be large, so it is read once for all its tasks.
    @cache
    def names_receiver(number: int) -> bool:
        return bool(_names_receiver.value(db, JobId(number).stream, receiver))

    rows = _entered.run(db, json.dumps(list(states)), after, until)
    return [(seq, job) for seq, job, number in rows if names_receiver(number)]


@Statement
def _of_receiver(stream: Param, after: Param) -> Query:
    other = aliased(EventRow)
    moves = select(func.json_extract(current_data(ev.DeliveriesMade, other), "$.through")).where(
        other.stream == stream, other.version > after, other.type == ev.DeliveriesMade.__name__
    )
    cursor = func.coalesce(moves.order_by(col(other.version).desc()).limit(1).scalar_subquery(), 0)
    is_routine = col(EventRow.type).in_([ev.DeliveriesMade.__name__, ev.DeliveryMade.__name__])
    return (
        Select(*(getattr(EventRow, name) for name in replay.RECORDED_COLUMNS))
        .where(EventRow.stream == stream, EventRow.version > after, ~is_routine | (col(EventRow.seq) > cursor))
        .order_by(col(EventRow.version))
    )


def of_receiver(db: sqlite3.Connection, stream: str, after: int) -> list[replay.Recorded]:
    """A receiver's events after this version, without the successes that its cursor has passed: nearly all of them."""
    return replay.decode_rows(_of_receiver.run(db, stream, after))


@Statement
def _place_in_stream(seq: Param) -> Query:
    return select(EventRow.version, EventRow.at).where(EventRow.seq == seq)


def job_after(db: sqlite3.Connection, job_id: JobId, seq: int) -> tuple[Job, Millis]:
    """The job as it stood just after its event with this number, and the time of that event."""
    version, at = _place_in_stream.run(db, seq).fetchone()
    return fold_to(db, replay.read_submission(db, job_id.number).job(job_id.task), version), at


def fold_to(db: sqlite3.Connection, job: Job, version: int) -> Job:
    """The job as it stood at this later version."""
    for recorded in replay.read_stream(db, job.id.stream, job.version):
        if recorded.version <= version:
            job = apply(job, recorded.event, recorded.at)
    return job


@Statement
def _created(after: Param, until: Param) -> Query:
    tasks = CrossJoin(EVENTS, JOBS, col(JobRow.number) == _job_number())
    return select(func.count()).select_from(tasks).where(_in_stretch(after, until, ev.Submitted))


@Statement
def _finished(after: Param, until: Param) -> Query:
    state, reason = _of_outcome("state").label("state"), func.coalesce(_of_outcome("reason"), "").label("reason")
    return select(state, reason, func.count()).where(_in_stretch(after, until, ev.Finished)).group_by(state, reason)


@Statement
def _waits(after: Param, until: Param) -> Query:
    of_job = and_(col(AttemptRow.number) == _job_number(), col(AttemptRow.task) == _job_task())
    started_then = col(AttemptRow.started_at) == func.json_extract(current_data(ev.Started), "$.at")
    return (
        select(func.min(AttemptRow.waited))
        .select_from(CrossJoin(EVENTS, ATTEMPTS, of_job))
        .where(_in_stretch(after, until, ev.Started), started_then)
        .group_by(col(EventRow.seq))
    )


def totals(db: sqlite3.Connection, after: int, until: int) -> Totals:
    return Totals(
        created=_created.value(db, after, until),
        finished={(state, reason): count for state, reason, count in _finished.run(db, after, until)},
        waits=[waited for (waited,) in _waits.run(db, after, until)],
    )
