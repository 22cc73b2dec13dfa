"""What the reconciler asks of the store. No query here reads every job, or the whole of a queue."""

import json
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import Select, exists, func, or_
from sqlmodel import col, select

from jobtracker.domain import events as ev
from jobtracker.domain.facts import Wait
from jobtracker.domain.queue.needs import Lane
from jobtracker.domain.states import NO_TASK, JobId, Phase, Reason, State
from jobtracker.domain.units import HOUR, Millis
from jobtracker.store import replay, streams
from jobtracker.store.projections import to_json
from jobtracker.store.replay import Recorded
from jobtracker.store.statements import Param, Query, Statement, unindexed
from jobtracker.store.tables import JOBS, AttemptRow, JobRow, SubmissionRow
from jobtracker.store.writer import Store

STORE_STREAM, QUEUE_STREAM, CAPACITY_STREAM = replay.STORE_STREAM, "queue", "capacity"

# A submission's place in its lane: its rank and its number.
Place = tuple[int, int]
BEFORE_EVERY_PLACE: Place = (-(2**62), 0)

# Jobs, each with the version of its newest event, which saves `Store.load` a query.
Versions = dict[JobId, int]


class QueuedTask(NamedTuple):
    task: int
    time_limit: Millis | None
    attempt_count: int
    version: int
    # For each pod. They differ between an array's tasks where `retry_mem` has raised some.
    mem: int | None


def _select_versions() -> Query:
    return select(JobRow.number, JobRow.task, JobRow.version)


def _versions(rows: Iterable[tuple[int, int, int]]) -> Versions:
    return {JobId(number, task): version for number, task, version in rows}


def pinned_cluster(store: Store) -> str | None:
    """The cluster that the store is tied to, if it is to any."""
    return replay.pinned_cluster(store.db)


def pause(store: Store) -> ev.QueuePaused | None:
    """The pause that is in force or planned."""
    last = streams.read_last(store.db, QUEUE_STREAM)
    return last.event if last and isinstance(last.event, ev.QueuePaused) else None


def capacity_on_record(store: Store) -> ev.CapacityChanged:
    last = streams.read_last(store.db, CAPACITY_STREAM)
    recorded: ev.CapacityChanged = last.event if last else ev.CapacityChanged()
    return recorded


def failed_checks(store: Store) -> dict[str, Recorded]:
    """The nodes that have failed a check, and have neither passed that check since nor been cleared, with the check."""
    found = {}
    for name in streams.stream_names(store.db, "node"):
        latest: dict[str, Recorded] = {}
        for recorded in replay.read_stream(store.db, f"node/{name}"):
            if isinstance(recorded.event, ev.NodeChecked):
                latest[recorded.event.check] = recorded
            else:
                latest.clear()
        if failures := [recorded for recorded in latest.values() if not recorded.event.passed]:
            found[name] = max(failures, key=lambda recorded: recorded.version)
    return found


@Statement
def _in_phase(phase: Param) -> Query:
    return _select_versions().where(JobRow.phase == phase)


def in_phase(store: Store, phase: Phase) -> Versions:
    return _versions(_in_phase.run(store.db, phase.value))


def _select_due(after: Param, now: Param) -> Query:
    by_time = _select_versions().with_hint(JobRow, "INDEXED BY jobs_due").order_by(col(JobRow.due_at))
    return by_time.where(JobRow.due_at > after, JobRow.due_at <= now)


@Statement
def _due(after: Param, now: Param) -> Query:
    return _select_due(after, now).add_columns(col(JobRow.due_at), col(JobRow.phase))


def due(store: Store, now: Millis) -> Versions:
    """The jobs whose objects are to be reaped.

    Whole arrays share the end of a delay, so such a time is skipped. A job that is kept until that very millisecond
    is listed once admission has ended those delays.
    """
    found, after = {}, -1
    while True:
        with closing(_due.run(store.db, after, now)) as rows:
            for number, task, version, due_at, phase in rows:
                # An unfinished job that has objects to be reaped is due at 0.
                if due_at and phase:
                    after = due_at
                    break
                found[JobId(number, task)] = version
            else:
                return found


@Statement
def _delays_over(now: Param, most: Param) -> Query:
    return _select_due(0, now).where(unindexed(JobRow.phase).is_not(None)).limit(most)


def delays_over(store: Store, now: Millis, most: int) -> list[JobId]:
    """The first jobs whose begin time has come, or whose delay before a retry is over, less those that are `due`."""
    return [JobId(number, task) for number, task, _ in _delays_over.run(store.db, now, most)]


@Statement
def _next_due(now: Param) -> Query:
    return select(func.min(JobRow.due_at)).where(JobRow.due_at > now)


def next_due(store: Store, now: Millis) -> Millis | None:
    """When the next delay is over, or the next objects are to be reaped."""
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
        found.append(lane_named(last))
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


def lane_name(lane: Lane) -> str:
    """How the queries below name a lane."""
    return to_json(lane.name)


def lane_named(name: str) -> Lane:
    return Lane(*json.loads(name))


def next_in_lane(store: Store, lane: str, after: Place = BEFORE_EVERY_PLACE) -> Place | None:
    """The place of the lane's next submission with queued tasks."""
    # With one comparison of (rank, number), SQLite would walk every task of an array to get past it.
    rows = (
        _next_of_same_rank.run(store.db, lane, *after).fetchall()
        or _first_of_next_rank.run(store.db, lane, after[0]).fetchall()
    )
    return rows[0] if rows else None


@Statement
def _queued_tasks(number: Param, after: Param, most: Param) -> Query:
    return (
        Select(*(JOBS.c[name] for name in QueuedTask._fields))
        .with_hint(JobRow, "INDEXED BY jobs_by_phase")
        .where(JOBS.c.phase == Phase.QUEUED, JOBS.c.number == number, JOBS.c.task > after)
        .order_by(col(JobRow.task))
        .limit(most)
    )


def queued_tasks(store: Store, number: int, most: int, after: int = NO_TASK - 1) -> list[QueuedTask]:
    return list(map(QueuedTask._make, _queued_tasks.run(store.db, number, after, most)))


@Statement
def _head(lane: Param, most: Param) -> Query:
    in_lane = _select_versions().add_columns(col(JobRow.reason), col(JobRow.message)).where(JobRow.lane == lane)
    return in_lane.order_by(col(JobRow.rank), col(JobRow.number), col(JobRow.task)).limit(most)


def head_to_update(store: Store, lane: str, most: int, wait_of: Callable[[int], Wait | None]) -> Versions:
    """Among the first jobs of a lane, those that may have another wait on record than their number's."""

    def differs(wait: Wait | None, version: int, reason: str, message: str | None) -> bool:
        # The task of a throttled array has a reason without having a wait, or any event of its own.
        return (reason, message) != (wait.reason, wait.message) if wait else reason != Reason.QUEUED and version > 0

    rows = _head.run(store.db, lane, most).fetchall()
    return _versions(row[:3] for row in rows if differs(wait_of(row[0]), *row[2:]))


@Statement
def _count_waiting(user: Param, account: Param, backend: Param) -> Query:
    is_among = or_(unindexed(JobRow.user) == user, unindexed(JobRow.account) == account, JobRow.backend == backend)
    jobs = select(func.count()).select_from(JobRow).with_hint(JobRow, "INDEXED BY jobs_by_phase")
    return jobs.where(col(JobRow.phase).is_not(None), JobRow.state != State.RUNNING, is_among)


def count_waiting(store: Store, user: str | None, account: str | None, backend: str | None) -> int:
    """The pending and suspended jobs of this user, or of this account, or for this backend."""
    return int(_count_waiting.value(store.db, user, account, backend))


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
