"""Adds up the pods of a manifest that asked for the same, where its roles differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jobtracker.domain.arrays import format_array
from jobtracker.domain.units import SECOND, Millis
from jobtracker.domain.usage.advice import Alike, Asked
from jobtracker.domain.usage.evidence import Evidence, evidence_of
from jobtracker.domain.usage.meter import Point
from jobtracker.domain.usage.totals import Request
from jobtracker.queries.attempt_usage import MeasuredJob
from jobtracker.queries.usage_tally import Tally

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import RoleUsage


class RoleTally:
    """The figures are of `attempt` if that is given, and the evidence is of all."""

    def __init__(self, request: Request, attempt: int | None) -> None:
        self.request = request
        self.ranks = set[int]()
        self.jobs = list[Evidence]()
        self._attempt, self._tally = attempt, Tally()

    def add(self, job: MeasuredJob) -> None:
        attempts = [attempt.only(self.request) for attempt in job.attempts]
        self.ranks.update(run.get("rank", 0) for attempt in attempts for run in attempt.runs or ())
        self.jobs.append(evidence_of(job.task, job.state, job.reason, attempts))
        self._tally.add([attempt for attempt in attempts if self._attempt in (None, attempt.number)])

    @property
    def _name(self) -> str:
        return f"{'ranks' if len(self.ranks) > 1 else 'rank'} {format_array(self.ranks)}"

    def alike(self, asked: Asked, points: Sequence[Point]) -> Alike:
        return Alike(self._name, asked._replace(**self.request._asdict()), self.jobs, points)

    def usage(self, time_limit: Millis | None) -> RoleUsage:
        cpus, mem, gpus = self.request
        limit = time_limit and time_limit / SECOND
        return {
            "name": self._name,
            "ranks": sorted(self.ranks),
            "requested": {"cpus": cpus, "mem_bytes": mem, "gpus": gpus, "time_limit_seconds": limit},
            **self._tally.figures(),
        }
