"""Where submissions stand, and which of them the log has moved: what admission builds its caches from."""

import json
import sqlite3
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Select, case, cast, exists, func, or_
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from jobtracker.domain import codec
from jobtracker.domain import events as ev
from jobtracker.domain.queue.needs import Lane
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import NO_TASK, JobId, Phase
from jobtracker.store.statements import CrossJoin, Param, Query, Statement, current_data, unindexed
from jobtracker.store.tables import EVENTS, JOBS, SUBMISSIONS, EventRow, JobRow, SubmissionRow

_JOB_STREAMS = "job/"
# Only a live job has these, and it is still live afterwards.
_WITHIN_AN_ATTEMPT = (
    *(ev.AttemptCreated, ev.PodsChanged, ev.Started, ev.StopRequested, ev.WorkEnded, ev.LogsArchived),
    *(ev.SignalRequested, ev.SignalSent, ev.SessionOpened, ev.RequeueRequested),
    *(ev.IdleWarned, ev.IdleOver, ev.UsageMeasured),
)

_CHANGE_A_HOLDING = (
    *(ev.AttemptPlanned, ev.AttemptCreated, ev.RoomFound, ev.WithdrawalRequested, ev.PodsChanged, ev.Started),
    *(ev.Waiting, ev.StopRequested, ev.WorkEnded, ev.TimeLimitChanged, ev.SuspendedInCluster, ev.ResumedInCluster),
    *(ev.Requeued, ev.Finished, ev.Reaped, ev.SuspendRequested),
)
_CHANGE_THE_RULES = (ev.QueuePaused, ev.QueueResumed, ev.NodeChecked, ev.NodeCleared)

# A user and a job's name, which is what `singleton` goes by.
Name = tuple[str, str]


class Standing(NamedTuple):
    """A submission, with whether any of its jobs is live, blocked or delayed.

    `lane` has no `kind`. `queued` is the whole lane, as it is stored, if any of its jobs is queued.
    """

    number: int
    lane: Lane
    name: Name
    rank: int
    queued: str | None
    live: bool
    blocked: bool
    delayed: bool


class Blocked(NamedTuple):
    """A submission with jobs that wait for its dependencies."""

    number: int
    lane: Lane
    name: Name
    rank: int
    dependencies: tuple[Dependency, ...]


def generation(db: sqlite3.Connection) -> int:
    """It changes when `store rebuild` mends rows, which adds no event but drops the triggers for the time being."""
    return int(db.execute("PRAGMA schema_version").fetchone()[0])


def _number_in_stream() -> ColumnElement[int]:
    # The cast stops at the underscore before a task.
    return cast(func.substr(EventRow.stream, len(_JOB_STREAMS) + 1), Integer)


def _is_job_of_event() -> list[Any]:
    underscore = func.instr(EventRow.stream, "_")
    task = case((underscore == 0, NO_TASK), else_=cast(func.substr(EventRow.stream, underscore + 1), Integer))
    return [JobRow.number == _number_in_stream(), JobRow.task == task]


@Statement
def _moved(after: Param, through: Param) -> Query:
    of_a_job = func.substr(EventRow.stream, 1, len(_JOB_STREAMS)) == _JOB_STREAMS
    # SQLite would build a table for NOT IN on each run.
    may_move = [col(EventRow.type) != kind.__name__ for kind in _WITHIN_AN_ATTEMPT]
    is_unfinished = exists().where(*_is_job_of_event(), unindexed(JobRow.phase).is_not(None))
    return (
        select(_number_in_stream())
        .where(EventRow.seq > after, EventRow.seq <= through, *may_move, of_a_job)
        .where(or_(col(EventRow.type) != ev.Reaped.__name__, is_unfinished))
        .distinct()
    )


def _in_phase(number: Any, phase: Phase, column: str = "task") -> Query:
    other = aliased(JobRow)
    jobs: Query = Select(getattr(other, column)).with_hint(other, "INDEXED BY jobs_by_phase")
    return jobs.where(col(other.phase) == phase, col(other.number) == number)


@Statement
def _standing(number: Param) -> Query:
    other = aliased(JobRow)
    lane = select(other.lane).where(col(other.phase) == Phase.QUEUED, col(other.number) == number).limit(1)
    queued = lane.with_hint(other, "INDEXED BY jobs_by_phase").scalar_subquery()
    flags = (_in_phase(number, phase).exists() for phase in (Phase.LIVE, Phase.BLOCKED, Phase.DELAYED))
    shared = (JOBS.c[name] for name in ("backend", "user", "account", "name"))
    # An update leaves out the tasks that have ended.
    ranks = (_in_phase(number, phase, "rank").limit(1).scalar_subquery() for phase in (Phase.QUEUED, Phase.BLOCKED))
    return Select(*shared, func.coalesce(*ranks, JOBS.c.rank), queued, *flags).where(JOBS.c.number == number).limit(1)


def moved(db: sqlite3.Connection, after: int, through: int) -> Iterator[Standing]:
    """The submissions, oldest first, in which these events may have changed a job's phase or its wait.

    Each is as it stands now, which later events may have changed too.
    """
    for (number,) in sorted(_moved.run(db, after, through)):
        for backend, user, account, name, *rest in _standing.run(db, number).fetchall():
            yield Standing(number, Lane(backend, user, account), (user, name), *rest)


class News(NamedTuple):
    """The jobs that were admitted, those whose hold on the cluster may have changed, and whether the rules have."""

    admitted: set[str]
    changed: set[str]
    of_site: bool
    # A job's place in the queue, or what it waits for, was changed.
    of_update: bool = False


@Statement
def _news(after: Param, through: Param) -> Query:
    matters = or_(
        *(col(EventRow.type) == kind.__name__ for kind in (*_CHANGE_A_HOLDING, *_CHANGE_THE_RULES, ev.Updated))
    )
    return select(EventRow.stream, EventRow.type).where(EventRow.seq > after, EventRow.seq <= through, matters)


def news(db: sqlite3.Connection, after: int, through: int) -> News:
    """What these events mean for the live jobs, which are given by their streams."""
    rows = _news.run(db, after, through).fetchall()
    admitted = {stream for stream, kind in rows if kind == ev.AttemptPlanned.__name__}
    streams = {stream for stream, _ in rows}
    of_site = any(not stream.startswith(_JOB_STREAMS) for stream in streams)
    return News(admitted, streams, of_site, any(kind == ev.Updated.__name__ for _, kind in rows))


@Statement
def _endings(after: Param, through: Param) -> Query:
    number, task = _is_job_of_event()
    return (
        select(JobRow.number, JobRow.task, JobRow.state)
        .select_from(CrossJoin(EVENTS, JOBS, number & task))
        .where(EventRow.seq > after, EventRow.seq <= through, EventRow.type == ev.Finished.__name__)
    )


def endings(db: sqlite3.Connection, after: int, through: int) -> list[tuple[JobId, str]]:
    """The jobs that these events finished, each with its state."""
    return [(JobId(number, task), state) for number, task, state in _endings.run(db, after, through)]


@Statement
def _is_unfinished(number: Param) -> Query:
    return select(or_(*(_in_phase(number, phase).exists() for phase in Phase)))


def is_unfinished(db: sqlite3.Connection, number: int) -> bool:
    """Whether any job of the submission has yet to end. No task is read."""
    return bool(_is_unfinished.value(db, number))


def _first_jobs(*columns: Any, among: Any) -> Query:
    """Columns of one job of each submission in which a job meets the condition."""
    numbers = select(JobRow.number).with_hint(JobRow, "INDEXED BY jobs_by_phase").where(among).correlate(None)
    other = aliased(JobRow)
    first_task = select(func.min(other.task)).where(other.number == SubmissionRow.number).scalar_subquery()
    is_first = (JOBS.c.number == SubmissionRow.number) & (JOBS.c.task == first_task)
    return (
        Select(col(SubmissionRow.number), *columns)
        .select_from(CrossJoin(SUBMISSIONS, JOBS, is_first))
        .where(col(SubmissionRow.number).in_(numbers))
        .order_by(col(SubmissionRow.number))
    )


@Statement
def _unfinished_names() -> Query:
    return _first_jobs(JobRow.user, JobRow.name, among=col(JobRow.phase).is_not(None))


def unfinished_names(db: sqlite3.Connection) -> list[tuple[int, Name]]:
    """Every submission that has not ended, oldest first."""
    return [(number, (user, name)) for number, user, name in _unfinished_names.run(db)]


def _dependencies_of(number: Any) -> ColumnElement[str]:
    # Decoding a whole submission takes ten times as long.
    stored = func.json_extract(current_data(ev.Submitted), "$.spec.dependency")
    stream = func.printf(f"{_JOB_STREAMS}%d", number)
    submitted = select(stored).where(EventRow.stream == stream, EventRow.version == 1).scalar_subquery()
    other = aliased(JobRow)
    own_stream = stream.concat(case((col(other.task) == NO_TASK, ""), else_=func.printf("_%d", other.task)))
    blocked = select(own_stream).with_hint(other, "INDEXED BY jobs_by_phase").correlate_except(other)
    first = blocked.where(col(other.phase) == Phase.BLOCKED, col(other.number) == number).limit(1).scalar_subquery()
    given = func.json_extract(current_data(ev.Updated), "$.dependency")
    updates = select(given).where(EventRow.stream == first, EventRow.type == ev.Updated.__name__, given.is_not(None))
    return func.coalesce(updates.order_by(col(EventRow.version).desc()).limit(1).scalar_subquery(), submitted)


@lru_cache(maxsize=100)
def _decoded(dependencies: str) -> tuple[Dependency, ...]:
    return tuple(codec.decode(Dependency, item) for item in json.loads(dependencies))


@Statement
def _all_blocked() -> Query:
    rank = _in_phase(SubmissionRow.number, Phase.BLOCKED, "rank").limit(1).scalar_subquery()
    columns = JobRow.backend, JobRow.user, JobRow.account, JobRow.name, rank
    return _first_jobs(*columns, _dependencies_of(SubmissionRow.number), among=JobRow.phase == Phase.BLOCKED)


def all_blocked(db: sqlite3.Connection) -> list[Blocked]:
    return [
        Blocked(number, Lane(backend, user, account), (user, name), rank, _decoded(stored))
        for number, backend, user, account, name, rank, stored in _all_blocked.run(db)
    ]


@Statement
def _dependencies(number: Param) -> Query:
    return select(_dependencies_of(number))


def as_blocked(db: sqlite3.Connection, standing: Standing) -> Blocked:
    # An update may have unblocked it since it was read.
    dependencies = _decoded(_dependencies.value(db, standing.number) or "[]")
    return Blocked(standing.number, standing.lane, standing.name, standing.rank, dependencies)


@Statement
def _without_unfinished_counterpart(number: Param, target: Param) -> Query:
    theirs = JOBS.c.number == target, unindexed(JobRow.phase).is_not(None)
    blocked = _in_phase(number, Phase.BLOCKED).subquery()
    return select(blocked.c.task).where(~exists().where(*theirs, JOBS.c.task == blocked.c.task))


def blocked_without_unfinished_counterpart(db: sqlite3.Connection, number: int, target: int) -> list[int]:
    """The array's blocked tasks for which the other array has no task of that index that has yet to end."""
    return [task for (task,) in _without_unfinished_counterpart.run(db, number, target)]
