"""The waiting jobs: settle their dependencies, then record the intent to launch those that have room."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.admit import Lane, admit, plan_attempt
from jobtracker.domain.dependencies import SINGLETON, decide_dependencies
from jobtracker.domain.facts import Wait
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Policy
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import Phase, State
from jobtracker.domain.units import SECOND, Millis
from jobtracker.store import worklist
from jobtracker.store.writer import Store, Transaction

log = logging.getLogger(__name__)

# The most jobs admitted in one round. With more, creating them all would delay the checks of time limits.
PER_ROUND = 100
# Only this many jobs at the head of a lane get their reason for waiting recorded, since each record is an event.
_WAITS_RECORDED_PER_LANE = 20
# How long the users' recent usage is cached.
_USAGE_LIFETIME = 2 * SECOND

# Says why the site's rules, as they stand now, do not let a job start. None if they do.
Objection = Callable[[Job], str | None]


class Conditions(NamedTuple):
    """What admission depends on besides the event log. A backend that is still being opened is in neither map."""

    policy: Policy
    # The backends that can be used now, each with its cluster if it has one.
    targets: Mapping[str, str | None]
    # Why each of the others cannot.
    outages: Mapping[str, Wait]


def settle_dependencies(transaction: Transaction) -> bool:
    """Unblock the jobs whose dependencies are met, and cancel those whose never can be. Returns whether any were."""
    store, settled = transaction.store, False
    # For `singleton`: by user and job name, the oldest unfinished job.
    namesakes: dict[tuple[str, str], int] = {}
    known: dict[Dependency, frozenset[str]] = {}
    for number in worklist.possibly_unblocked(store):
        submitted = store.submission(number).submitted
        states: dict[Dependency, frozenset[str]] = {}
        for dependency in submitted.spec.dependency:
            if dependency.kind == SINGLETON:
                namesakes = namesakes or worklist.oldest_namesakes(store)
                is_first = namesakes[submitted.user, submitted.spec.name] == number
                states[dependency] = frozenset(() if is_first else {State.PENDING})
            else:
                if not known.get(dependency):
                    known[dependency] = worklist.states_of_dependency(store, dependency)
                states[dependency] = known[dependency]
        if event := decide_dependencies(states, transaction.now):
            settled = True
            for job_id, version in worklist.blocked_tasks(store, number).items():
                transaction.append(store.load(job_id, version), [event])
    transaction.flush()
    return settled


class Admitter:
    """Feeds the store's queues to the pure `admit`, and records what it decides."""

    def __init__(self, store: Store, objection: Objection) -> None:
        self._store, self._objection = store, objection
        self._usage: dict[str, float] = {}
        self._usage_at = 0
        self._settled: tuple[int, Conditions] | None = None

    def backends_wanted(self) -> set[str]:
        """Those for which jobs are queued."""
        return {lane.backend for lane in worklist.lanes(self._store)}

    def is_due(self, conditions: Conditions, now: Millis) -> bool:
        """Whether `run` may have something to record. This takes no lock."""
        return self._settled != (self._store.last_seq(), conditions)

    def run(self, transaction: Transaction, conditions: Conditions) -> bool:
        """Called in each of the reconciler's transactions, after its events. Returns whether work is left over."""
        if not self.is_due(conditions, transaction.now):
            return False
        again = settle_dependencies(transaction) | self._admit(transaction, *conditions)
        transaction.flush()
        self._settled = None if again else (self._store.last_seq(), conditions)
        return again

    def forget(self) -> None:
        """The transaction was rolled back."""
        self._settled = None

    def _admit(
        self, transaction: Transaction, policy: Policy, targets: Mapping[str, str | None], outages: Mapping[str, Wait]
    ) -> bool:
        """`targets` has the backends that can be used now, `outages` the others. Returns whether more may fit."""
        store, more_may_fit = self._store, False
        lanes = worklist.lanes(store)
        open_lanes = [lane for lane in lanes if lane.backend in targets]
        waits: dict[Lane, Wait | None] = {lane: outages[lane.backend] for lane in lanes if lane.backend in outages}
        if open_lanes:
            live = [store.load(job_id, version) for job_id, version in worklist.in_phase(store, Phase.LIVE).items()]
            usage = self._recent_usage(transaction.now, policy) if len({lane.user for lane in lanes}) > 1 else {}
            admission = admit(
                {lane: worklist.queue(store, lane) for lane in open_lanes}, live, usage, policy, PER_ROUND
            )
            waits |= admission.held_back
            jobs = [store.load(job_id) for job_id in admission.admitted]
            any_held = self._plan_attempts(transaction, jobs, policy, targets)
            # A job that was held instead leaves its room to the next.
            more_may_fit = len(jobs) == PER_ROUND or any_held
        for lane, wait in waits.items():
            for job_id, version in worklist.head_of(store, lane, _WAITS_RECORDED_PER_LANE).items():
                if (job := store.load(job_id, version)).wait != wait:
                    transaction.append(job, [ev.Waiting(wait)])
        return more_may_fit

    def _plan_attempts(
        self, transaction: Transaction, jobs: list[Job], policy: Policy, targets: Mapping[str, str | None]
    ) -> bool:
        """Plan an attempt for each job, or hold it if the site's rules object. Returns whether any was held."""
        target = next(filter(None, (targets[job.spec.backend] for job in jobs)), None)
        if target and worklist.pinned_cluster(self._store) is None:
            transaction.append_to(worklist.STORE_STREAM, ev.ClusterPinned(target))
        unhealthy = worklist.failed_checks(self._store) if target else {}
        # The tasks of an array are checked once for all.
        objections: dict[int, str | None] = {}
        for job in jobs:
            if job.id.number not in objections:
                objections[job.id.number] = self._objection_to(job)
            if objection := objections[job.id.number]:
                transaction.append(job, [ev.SuspendRequested(f"held because it may no longer start. {objection}")])
            else:
                transaction.append(job, [plan_attempt(job, target, unhealthy, policy)])
        transaction.flush()
        return any(objections.values())

    def _objection_to(self, job: Job) -> str | None:
        try:
            return self._objection(job)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            # One stored request that cannot be read must not stop every other job from starting.
            log.exception("job %s could not be checked against the site's rules", job.id)
            return f"It could not be checked against the site's rules ({type(error).__name__}). Submit it again."

    def _recent_usage(self, now: Millis, policy: Policy) -> dict[str, float]:
        if not self._usage_at <= now < self._usage_at + _USAGE_LIFETIME:
            shares = policy.shares
            self._usage = worklist.recent_usage(self._store, now - shares.usage_window, now, shares.cpus_per_gpu)
            self._usage_at = now
        return self._usage
