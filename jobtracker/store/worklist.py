"""What the reconciler asks of the store. No query here reads finished jobs, or the whole of a queue."""

import json
from collections.abc import Iterator
from functools import partial

from jobtracker.domain import events as ev
from jobtracker.domain.admit import Lane, Queued
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import NO_TASK, JobId, Phase
from jobtracker.domain.units import HOUR, Millis
from jobtracker.store import replay
from jobtracker.store.projections import to_json
from jobtracker.store.replay import Recorded
from jobtracker.store.writer import Store

STORE_STREAM = replay.STORE_STREAM


def pinned_cluster(store: Store) -> str | None:
    return replay.pinned_cluster(store.db)


def pinned_elsewhere(pinned: str | None, target: str) -> str:
    return (
        f"this store belongs to {pinned}, but the kubeconfig points at {target}. "
        "Point it back, or run `jobtracker store retarget`"
    )


def failed_checks(store: Store) -> dict[str, Recorded]:
    """The nodes whose latest check failed and that have not been cleared, with that check."""
    latest = {name: replay.read_last(store.db, f"node/{name}") for name in replay.stream_names(store.db, "node")}
    return {
        name: last
        for name, last in latest.items()
        if last and isinstance(last.event, ev.NodeChecked) and not last.event.passed
    }


def in_phase(store: Store, phase: Phase) -> dict[JobId, int]:
    """With their versions."""
    rows = store.db.execute("SELECT number, task, version FROM jobs WHERE phase = ?", [phase])
    return {JobId(number, task): version for number, task, version in rows}


def due(store: Store, now: Millis) -> dict[JobId, int]:
    """The jobs whose delay is over or whose objects are to be reaped, with their versions."""
    rows = store.db.execute("SELECT number, task, version FROM jobs INDEXED BY jobs_due WHERE due_at <= ?", [now])
    return {JobId(number, task): version for number, task, version in rows}


def next_due(store: Store, now: Millis) -> Millis | None:
    at: Millis | None = store.db.execute("SELECT min(due_at) FROM jobs WHERE due_at > ?", [now]).fetchone()[0]
    return at


def awaits_retry(store: Store) -> bool:
    query = "SELECT 1 FROM jobs WHERE phase = 'delayed' AND attempt_count > 0 LIMIT 1"
    return bool(store.db.execute(query).fetchall())


def ended_uncreated_lately(store: Store, now: Millis) -> bool:
    """Whether a request to create a Job may still be on its way, for an attempt that is over."""
    query = "SELECT 1 FROM attempts WHERE ended_at > ? AND started_at IS NULL AND detail LIKE '%\"pods\":[]%' LIMIT 1"
    return pinned_cluster(store) is not None and bool(store.db.execute(query, [now - HOUR]).fetchall())


def lanes(store: Store) -> list[Lane]:
    found, last = [], ""
    while last := store.db.execute("SELECT min(lane) FROM jobs WHERE lane > ?", [last]).fetchone()[0]:
        found.append(Lane(*json.loads(last)))
    return found


def queue(store: Store, lane: Lane) -> Iterator[Queued]:
    """A lane's submissions in order, read only as far as they are wanted."""
    name, rank, number = to_json(lane), -(2**62), 0
    # Two seeks, because SQLite would walk every task of an array to get past it with one.
    same_rank = "SELECT rank, number FROM jobs WHERE lane = ? AND rank = ? AND number > ? ORDER BY number LIMIT 1"
    next_rank = "SELECT rank, number FROM jobs WHERE lane = ? AND rank > ? ORDER BY rank, number LIMIT 1"
    while rows := (
        store.db.execute(same_rank, [name, rank, number]).fetchall()
        or store.db.execute(next_rank, [name, rank]).fetchall()
    ):
        rank, number = rows[0]
        yield Queued(number, store.submission(number).submitted.spec, partial(_tasks, store, name, rank, number))


def _tasks(store: Store, lane: str, rank: int, number: int, most: int) -> list[JobId]:
    query = (
        "SELECT task FROM jobs INDEXED BY jobs_queue WHERE lane = ? AND rank = ? AND number = ? ORDER BY task LIMIT ?"
    )
    return [JobId(number, task) for (task,) in store.db.execute(query, [lane, rank, number, most])]


def head_of(store: Store, lane: Lane, most: int) -> dict[JobId, int]:
    query = "SELECT number, task, version FROM jobs WHERE lane = ? ORDER BY rank, number, task LIMIT ?"
    return {JobId(number, task): version for number, task, version in store.db.execute(query, [to_json(lane), most])}


def recent_usage(store: Store, since: Millis, now: Millis, cpus_per_gpu: float) -> dict[str, float]:
    # Kubernetes gives whole seconds, so a flood of short jobs, or of ones that never start, would otherwise be free.
    span = "max(coalesce(coalesce(ended_at, :now) - max(started_at, :since), 0), 1000)"
    query = f"""
        SELECT user, total({span} * (coalesce(nullif(cpus, 0), 1) + gpus * :gpu))
        FROM attempts WHERE ended_at > :since OR ended_at IS NULL GROUP BY user
    """
    return dict(store.db.execute(query, {"since": since, "now": now, "gpu": cpus_per_gpu}))


def worth_judging(store: Store) -> list[int]:
    """The blocked submissions that depend on something that has ended, or on being the only one of their name."""
    query = """
        SELECT number FROM submissions
        WHERE number IN (SELECT number FROM jobs WHERE phase = 'blocked') AND EXISTS (
            SELECT 1 FROM json_each(depends_on) AS target
            WHERE target.value = 0 OR EXISTS (SELECT 1 FROM jobs WHERE number = target.value AND +phase IS NULL)
        )
    """
    return [number for (number,) in store.db.execute(query)]


def states_behind(store: Store, dependency: Dependency) -> frozenset[str]:
    target = JobId.parse(dependency.on or "")
    query = "SELECT DISTINCT state FROM jobs WHERE number = ?" + ("" if target.task == NO_TASK else " AND task = ?")
    return frozenset(state for (state,) in store.db.execute(query, [part for part in target if part != NO_TASK]))


def oldest_namesakes(store: Store) -> dict[tuple[str, str], int]:
    """For each user and name, the oldest submission that has not ended."""
    query = "SELECT user, name, min(number) FROM jobs INDEXED BY jobs_by_phase WHERE phase IS NOT NULL GROUP BY 1, 2"
    return {(user, name): number for user, name, number in store.db.execute(query)}


def blocked_tasks(store: Store, number: int) -> dict[JobId, int]:
    rows = store.db.execute("SELECT task, version FROM jobs WHERE phase = 'blocked' AND number = ?", [number])
    return {JobId(number, task): version for task, version in rows}
