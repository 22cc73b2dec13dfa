"""What the reconciler asks of the store. No query here reads every job, or the whole of a queue."""

import json
from collections.abc import Iterable, Iterator
from functools import partial

from sqlalchemy import exists, func, or_
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.admit import Lane, Queued
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import JobId, Phase
from jobtracker.domain.units import HOUR, SECOND, Millis
from jobtracker.store import lookups, replay, streams
from jobtracker.store.projections import to_json
from jobtracker.store.replay import Recorded
from jobtracker.store.statements import Param, Query, Statement, unindexed
from jobtracker.store.tables import AttemptRow, JobRow, SubmissionRow
from jobtracker.store.writer import Store

STORE_STREAM = replay.STORE_STREAM
_BEFORE_EVERY_RANK = -(2**62)

# Jobs, each with the version of its newest event, which saves `Store.load` a query.
Versions = dict[JobId, int]


def _select_versions() -> Query:
    return select(JobRow.number, JobRow.task, JobRow.version)


def _versions(rows: Iterable[tuple[int, int, int]]) -> Versions:
    return {JobId(number, task): version for number, task, version in rows}


def pinned_cluster(store: Store) -> str | None:
    """The cluster that the store is tied to, if it is to any."""
    return replay.pinned_cluster(store.db)


def failed_checks(store: Store) -> dict[str, Recorded]:
    """The nodes whose latest check failed and that have not been cleared, with that check."""
    latest = {name: streams.read_last(store.db, f"node/{name}") for name in streams.stream_names(store.db, "node")}
    return {
        name: last
        for name, last in latest.items()
        if last and isinstance(last.event, ev.NodeChecked) and not last.event.passed
    }


@Statement
def _in_phase(phase: Param) -> Query:
    return _select_versions().where(JobRow.phase == phase)


def in_phase(store: Store, phase: Phase) -> Versions:
    return _versions(_in_phase.run(store.db, phase.value))


@Statement
def _due(now: Param) -> Query:
    return _select_versions().with_hint(JobRow, "INDEXED BY jobs_due").where(JobRow.due_at <= now)


def due(store: Store, now: Millis) -> Versions:
    """The jobs whose delay is over or whose objects are to be reaped."""
    return _versions(_due.run(store.db, now))


@Statement
def _next_due(now: Param) -> Query:
    return select(func.min(JobRow.due_at)).where(JobRow.due_at > now)


def next_due(store: Store, now: Millis) -> Millis | None:
    """When the next job becomes `due`."""
    at: Millis | None = _next_due.value(store.db, now)
    return at


@Statement
def _awaiting_retry() -> Query:
    return select(JobRow.number).where(JobRow.phase == Phase.DELAYED, JobRow.attempt_count > 0).limit(1)


def awaits_retry(store: Store) -> bool:
    """Whether any job is waiting out the delay before its next attempt."""
    return _awaiting_retry.value(store.db) is not None


@Statement
def _ended_without_pods(since: Param) -> Query:
    never_started = col(AttemptRow.started_at).is_(None), col(AttemptRow.detail).like('%"pods":[]%')
    return select(AttemptRow.number).where(AttemptRow.ended_at > since, *never_started).limit(1)


def creation_may_be_in_flight(store: Store, now: Millis) -> bool:
    """Whether a request to create a Job may still be on its way, for an attempt that is over."""
    return pinned_cluster(store) is not None and _ended_without_pods.value(store.db, now - HOUR) is not None


@Statement
def _next_lane(after: Param) -> Query:
    return select(func.min(JobRow.lane)).where(JobRow.lane > after)


def lanes(store: Store) -> list[Lane]:
    """The lanes in which jobs are queued."""
    found, last = [], ""
    while last := _next_lane.value(store.db, last):
        found.append(Lane(*json.loads(last)))
    return found


def _first_in_lane(lane: Param) -> Query:
    return select(JobRow.rank, JobRow.number).where(JobRow.lane == lane).limit(1)


@Statement
def _next_of_same_rank(lane: Param, rank: Param, number: Param) -> Query:
    later = JobRow.rank == rank, JobRow.number > number
    return _first_in_lane(lane).where(*later).order_by(col(JobRow.number))


@Statement
def _first_of_next_rank(lane: Param, rank: Param) -> Query:
    return _first_in_lane(lane).where(JobRow.rank > rank).order_by(col(JobRow.rank), col(JobRow.number))


def queue(store: Store, lane: Lane) -> Iterator[Queued]:
    """A lane's submissions in order, read only as far as they are wanted."""
    name, rank, number = to_json(lane), _BEFORE_EVERY_RANK, 0
    # With one comparison of (rank, number), SQLite would walk every task of an array to get past it.
    while rows := (
        _next_of_same_rank.run(store.db, name, rank, number).fetchall()
        or _first_of_next_rank.run(store.db, name, rank).fetchall()
    ):
        rank, number = rows[0]
        yield Queued(number, store.submission(number).submitted.spec, partial(_tasks, store, name, rank, number))


@Statement
def _queued_tasks(lane: Param, rank: Param, number: Param, most: Param) -> Query:
    return (
        select(JobRow.task)
        .with_hint(JobRow, "INDEXED BY jobs_queue")
        .where(JobRow.lane == lane, JobRow.rank == rank, JobRow.number == number)
        .order_by(col(JobRow.task))
        .limit(most)
    )


def _tasks(store: Store, lane: str, rank: int, number: int, most: int) -> list[JobId]:
    return [JobId(number, task) for (task,) in _queued_tasks.run(store.db, lane, rank, number, most)]


@Statement
def _head(lane: Param, most: Param) -> Query:
    in_lane = _select_versions().where(JobRow.lane == lane)
    return in_lane.order_by(col(JobRow.rank), col(JobRow.number), col(JobRow.task)).limit(most)


def head_of(store: Store, lane: Lane, most: int) -> Versions:
    """The first jobs of a lane's queue."""
    return _versions(_head.run(store.db, to_json(lane), most))


@Statement
def _usage(since: Param, now: Param, cpus_per_gpu: Param) -> Query:
    ran = func.coalesce(AttemptRow.ended_at, now) - func.max(AttemptRow.started_at, since)
    # Kubernetes gives whole seconds, so a flood of short jobs, or of ones that never start, would otherwise be free.
    charged = func.max(func.coalesce(ran, 0), SECOND)
    cpus = func.coalesce(func.nullif(AttemptRow.cpus, 0), 1) + AttemptRow.gpus * cpus_per_gpu
    is_recent = or_(AttemptRow.ended_at > since, col(AttemptRow.ended_at).is_(None))
    return select(AttemptRow.user, func.total(charged * cpus)).where(is_recent).group_by(AttemptRow.user)


def recent_usage(store: Store, since: Millis, now: Millis, cpus_per_gpu: float) -> dict[str, float]:
    """Each user's CPU-milliseconds in the period, for fair share. A GPU counts as `cpus_per_gpu` CPUs."""
    return dict(_usage.run(store.db, since, now, cpus_per_gpu))


@Statement
def _possibly_unblocked() -> Query:
    blocked = select(JobRow.number).where(JobRow.phase == Phase.BLOCKED)
    target = func.json_each(SubmissionRow.depends_on).table_valued("value")
    has_ended = exists().where(col(JobRow.number) == target.c.value, unindexed(JobRow.phase).is_(None))
    is_singleton = target.c.value == 0
    return select(SubmissionRow.number).where(
        col(SubmissionRow.number).in_(blocked), exists().select_from(target).where(or_(is_singleton, has_ended))
    )


def possibly_unblocked(store: Store) -> list[int]:
    """The blocked submissions that depend on something that has ended, or on being the only one of their name."""
    return [number for (number,) in _possibly_unblocked.run(store.db)]


def states_of_dependency(store: Store, dependency: Dependency) -> frozenset[str]:
    """The states of the jobs that a dependency names."""
    return lookups.states(store.db, JobId.parse(dependency.on or ""))


@Statement
def _oldest_of_each_name() -> Query:
    return (
        select(JobRow.user, JobRow.name, func.min(JobRow.number))
        .with_hint(JobRow, "INDEXED BY jobs_by_phase")
        .where(col(JobRow.phase).is_not(None))
        .group_by(JobRow.user, JobRow.name)
    )


def oldest_namesakes(store: Store) -> dict[tuple[str, str], int]:
    """For each user and name, the oldest submission that has not ended."""
    return {(user, name): number for user, name, number in _oldest_of_each_name.run(store.db)}


@Statement
def _blocked_tasks(number: Param) -> Query:
    return select(JobRow.task, JobRow.version).where(JobRow.phase == Phase.BLOCKED, JobRow.number == number)


def blocked_tasks(store: Store, number: int) -> Versions:
    """The tasks of a submission that wait for its dependencies."""
    return {JobId(number, task): version for task, version in _blocked_tasks.run(store.db, number)}
