"""The order of the queue and the forecast for its front, from the store and from what the reconciler last left."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from jobtracker.domain.states import NO_TASK, JobId, Reason
from jobtracker.domain.units import MINUTE, Millis
from jobtracker.files.queue_files import read_queue
from jobtracker.queries.view import StoreView

# A job that waits for one of these is in nobody's way.
NOT_IN_LINE = (Reason.BUDGET, Reason.UNSCHEDULABLE)
_LANES = """
    WITH RECURSIVE lanes(found) AS (
        SELECT '' UNION ALL SELECT (SELECT min(lane) FROM jobs WHERE lane > found) FROM lanes WHERE found NOT NULL
    ) SELECT found FROM lanes WHERE found > ''
"""
_READ_PER_LANE = 20


class Turn(NamedTuple):
    """The least goes first."""

    rank: int
    usage: float
    id: JobId


class Ahead(NamedTuple):
    """The first submissions that go before a job, each with how many of its jobs do, and the count of all such jobs."""

    first: list[tuple[JobId, int]]
    jobs: int


class QueueOrder:
    def __init__(self, view: StoreView, now: Millis) -> None:
        self._view, state = view, read_queue(view.home)
        self._usage, passed = state.get("usage", {}), state.get("passed", [])
        self._preferred = dict.fromkeys(state.get("first", ()), -1) | {
            name: place - len(passed) - 1 for place, name in enumerate(passed)
        }
        # The jobs that keep their turn while they wait in the cluster.
        self.offers = set(map(JobId.parse, state.get("offers", ())))
        # A time that has gone by was worked out by a reconciler that has stopped since.
        starts = state.get("starts", {}).items()
        self._starts: dict[int, list[tuple[Millis, JobId]]] = {}
        for at, job_id in sorted((at, JobId.parse(name)) for name, at in starts if at > now - MINUTE):
            self._starts.setdefault(job_id.number, []).append((at, job_id))

    def turn(self, job_id: JobId, rank: int, user: str) -> Turn:
        return Turn(rank, self._preferred.get(str(job_id), self._usage.get(user, 0)), job_id)

    def start_of(self, job_id: JobId) -> Millis | None:
        """When it starts at the latest, or for an array, when its next task does."""
        tasks = [(at, one) for at, one in self._starts.get(job_id.number, ()) if job_id.task in (one.task, NO_TASK)]
        query = "SELECT 1 FROM jobs WHERE number = ? AND task = ? AND state = 'PENDING' AND phase IN ('queued', 'live')"
        return next((at for at, one in tasks if self._view.value(query, one)), None)

    def ahead_of(self, job_id: JobId) -> Ahead:
        """Among the jobs for its backend."""
        rank, user, backend, _ = self._row(job_id)
        own, found, count = self.turn(job_id, rank, user), {}, 0
        for other, tasks, is_counted in self._candidates(own, backend):
            other_rank, other_user, other_backend, reason = self._row(other)
            turn = self.turn(other, other_rank, other_user)
            if turn < own and other_backend == backend and (other in self.offers or reason not in NOT_IN_LINE):
                found[turn] = tasks
            count += tasks * ((turn in found) - is_counted)
        count += sum(
            self._view.value(f"SELECT count(*) {where}", values) for where, values in self._lanes(own, backend)
        )
        return Ahead([(turn.id, tasks) for turn, tasks in sorted(found.items())], count)

    def _row(self, job_id: JobId) -> tuple[int, str, str | None, str | None]:
        """With no backend once it has stopped waiting."""
        query = """SELECT rank, user, CASE WHEN state = 'PENDING' THEN backend END, reason
            FROM jobs WHERE number = ? AND task = ?"""
        return next(iter(self._view.rows(query, job_id)), (0, "", None, None))

    def _candidates(self, own: Turn, backend: str | None) -> Iterator[tuple[JobId, int, bool]]:
        """Jobs that may be ahead, each with how many it stands for, and whether `_lanes` covers them."""
        listed = set()
        for where, values in self._lanes(own, backend):
            query = f"SELECT number, min(task), count(*) {where} GROUP BY rank, number LIMIT {_READ_PER_LANE}"
            for number, task, tasks in self._view.rows(query, values):
                listed.add(JobId(number, task))
                yield JobId(number, task), tasks, True
        for other in (self.offers | set(map(JobId.parse, self._preferred))) - listed:
            yield other, 1, False

    def _lanes(self, own: Turn, backend: str | None) -> Iterator[tuple[str, list[object]]]:
        """For each lane, the SQL of the jobs that go first by their priority, their user's usage and their id."""
        for (lane,) in self._view.rows(_LANES):
            lane_backend, user, *_ = json.loads(lane)
            if lane_backend == backend:
                usage = self._usage.get(user, 0)
                bound = own.id if usage == own.usage else (2**62 if usage < own.usage else 0, NO_TASK)
                yield "FROM jobs WHERE lane = ? AND (rank, number, task) < (?, ?, ?)", [lane, own.rank, *bound]
