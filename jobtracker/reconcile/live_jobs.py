"""The live jobs as admission sees them, kept up with the event log."""

from collections.abc import Iterator
from typing import NamedTuple

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.job import Job
from jobtracker.domain.queue.budgets import by_scope, committed
from jobtracker.domain.queue.claims import claim_of, has_claim, share_ends_at
from jobtracker.domain.queue.needs import Lane, Needs, lane_for, needs_of
from jobtracker.domain.queue.occupancy import Candidate, Occupancy, Share
from jobtracker.domain.states import JobId, Phase
from jobtracker.domain.units import Millis
from jobtracker.store import worklist
from jobtracker.store.monthly_usage import MonthlyUsage, month_of
from jobtracker.store.standings import News
from jobtracker.store.writer import Store


class _Live(NamedTuple):
    job: Job
    lane: Lane
    needs: Needs


class LiveJobs:
    """A cache, which `follow` must be given every later change. `catch_up` then brings `occupancy` up to date."""

    def __init__(self, store: Store, occupancy: Occupancy) -> None:
        self._store, self.occupancy = store, occupancy
        self._monthly = MonthlyUsage(store.db)
        self._jobs: dict[str, _Live] = {}
        # By stream, the jobs to read again, each with its version if that is known.
        self._stale: dict[str, tuple[JobId, int | None]] = {
            job_id.stream: (job_id, version)
            for phase in (Phase.LIVE, Phase.CLEARING)
            for job_id, version in worklist.in_phase(store, phase).items()
        }
        # The jobs that lose their share at that time, unless they get a node.
        self._shares_end: dict[JobId, Millis] = {}

    def follow(self, news: News) -> None:
        for stream in news.admitted | (news.changed & (self._jobs.keys() | self._stale.keys())):
            self._stale[stream] = JobId.parse(stream.partition("/")[2]), None

    def move_to(self, occupancy: Occupancy) -> None:
        """Count the same jobs under other rules."""
        for job_id, job in (self.occupancy.offers | self.occupancy.holdings).items():
            occupancy.add(job_id, job)
        self.occupancy = occupancy

    def catch_up(self, now: Millis) -> Iterator[tuple[Lane, bool]]:
        """Yields each job's lane just before and just after a change, with whether more than a time has changed."""
        self._stale |= {job_id.stream: (job_id, None) for job_id, at in self._shares_end.items() if at <= now}
        occupancy = self.occupancy
        while self._stale:
            _, (job_id, version) = self._stale.popitem()
            before = occupancy.holdings.get(job_id) or occupancy.offers.get(job_id)
            after = self._read(job_id, version, now)
            if (either := before or after) and before != after:
                matters = not isinstance(before, Share) or not isinstance(after, Share)
                matters = matters or before._replace(since=after.since) != after  # type: ignore[union-attr,call-arg]
                yield either.lane, matters
                occupancy.add(job_id, after) if after else occupancy.remove(job_id)
                yield either.lane, matters

    def spent(self, now: Millis) -> dict[str, float]:
        """By scope, the GPU-milliseconds of this month that are used, or that the running jobs' limits allow them."""
        shares = self.occupancy.holdings
        jobs = (live.job for live in self._jobs.values() if live.job.id in shares)
        holders = ((job, shares[job.id].needs.total("gpus")) for job in jobs)
        return by_scope(self._monthly.at(now) + committed(holders, month_of(now), now), self.occupancy.policy.shares)

    def _read(self, job_id: JobId, version: int | None, now: Millis) -> Share | Candidate | None:
        known = self._jobs.pop(job_id.stream, None)
        self._shares_end.pop(job_id, None)
        try:
            job = self._store.load(job_id, version)
        except (TrackerError, TypeError, ValueError, LookupError):
            # The reconciler reports a job whose events cannot be read. It must not stop all others from starting.
            return None
        if not has_claim(job):
            return None
        lane, needs = (
            known[1:] if known and known.job.spec is job.spec else (lane_for(job.spec, job.user), needs_of(job.spec))
        )
        self._jobs[job_id.stream] = _Live(job, lane, needs)
        if (at := share_ends_at(job)) is not None and at > now:
            self._shares_end[job_id] = at
        return claim_of(job, lane, needs, now)
