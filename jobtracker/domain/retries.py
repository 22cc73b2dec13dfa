"""Whether a job goes on after an attempt has ended, and how soon."""

import zlib
from collections.abc import Set
from math import ceil

from jobtracker.domain.facts import Outcome
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.limits import allowances_of
from jobtracker.domain.queue.needs import lane_for
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import MIB, Millis

WORK_FAILURES = frozenset({Reason.EXIT_CODE, Reason.OUT_OF_MEMORY, Reason.STALLED, Reason.REPORTED, Reason.START_ERROR})
CLUSTER_FAILURES = frozenset({Reason.EVICTED, Reason.NODE_LOST})
# How often `retry_mem` tries again, unless `retries` says.
MEMORY_RETRIES = 3
_MOST_MEM = 2**50
RETRYABLE = (
    WORK_FAILURES
    | CLUSTER_FAILURES
    | {Reason.LOST, Reason.TIME_LIMIT, Reason.IMAGE_PULL, Reason.VOLUME, Reason.CONTAINER_CONFIG, Reason.REJECTED}
    | {Reason.NOT_STARTED, Reason.RESULT_UNREADABLE, Reason.CODE_NOT_SENT, Reason.IDLE}
)


def retry_delay(job: Job, outcome: Outcome, policy: Policy) -> Millis | None:
    """How long to wait before the next attempt, or None if `outcome` is the job's last."""
    if outcome.reason == Reason.REQUEUED:
        # A job that requeues itself at once must not take all the reconciler's time.
        return policy.retry_delay
    if outcome.state is State.SUSPENDED or outcome.no_shell or outcome.withdrawn:
        return 0
    if outcome.state is State.PENDING and job.attempt.admitted_at is None:
        # It was only an offer, and now waits its turn in the store.
        return 0
    if outcome.state is State.PENDING:
        # Two gangs that each got half of the nodes must not come back at the same moment.
        spread = zlib.crc32(f"{job.key}/{len(job.attempts)}".encode()) / 2**32
        return round(_doubled_delay(job, policy) * (1 + 2 * spread))
    if outcome.state is State.TIMEOUT and _count(job, {Reason.TIME_LIMIT}) <= job.spec.continue_:
        return 0
    if outcome.reason == Reason.OUT_OF_MEMORY and job.spec.retry_mem and not raised_mem(job, outcome, policy):
        # The same memory would only end the same way.
        return None
    if outcome.state in (State.FAILED, State.TIMEOUT) and job.spec.managed and _may_retry(job, outcome.reason, policy):
        return _doubled_delay(job, policy)
    return None


def raised_mem(job: Job, outcome: Outcome, policy: Policy) -> int | None:
    """Each pod's memory for the next attempt, if `retry_mem` calls for more and the site's limits leave any."""
    spec = job.spec
    if outcome.reason != Reason.OUT_OF_MEMORY or not spec.retry_mem or not spec.mem:
        return None
    limits = (allowance.mem for _, _, allowance in allowances_of(lane_for(spec, job.user), policy.shares))
    beside = spec.demand.mem // spec.pod_count - spec.mem
    most = min((int(limit) // spec.pod_count - beside for limit in limits if limit is not None), default=_MOST_MEM)
    raised = min(ceil(spec.mem * spec.retry_mem / MIB), most // MIB) * MIB
    return raised if raised > spec.mem else None


def lost_nodes(job: Job) -> list[str]:
    """The nodes that were lost under one of the job's attempts, or that never started its pod."""
    return sorted(
        {
            pod.node
            for attempt in job.attempts
            if attempt.outcome and attempt.outcome.reason in (Reason.NODE_LOST, Reason.NOT_STARTED)
            for pod in attempt.pods
            if pod.node and attempt.outcome.pod in (None, pod.name)
        }
    )


def _may_retry(job: Job, reason: str | None, policy: Policy) -> bool:
    """Failures are counted in groups of reasons, and each group has its own number of retries."""
    retries, listed = job.spec.retries, job.spec.retry_on
    reasons: frozenset[str]
    if listed is not None and reason not in listed:
        return False
    if listed is not None and retries is not None:
        reasons, allowed = frozenset(listed), retries
    elif retries is None and reason == Reason.OUT_OF_MEMORY and job.spec.retry_mem:
        reasons, allowed = frozenset({Reason.OUT_OF_MEMORY}), MEMORY_RETRIES
    elif listed is None and job.spec.is_native_job:
        # Kubernetes has already tried again as often as the manifest allows.
        reasons, allowed = WORK_FAILURES | CLUSTER_FAILURES, retries or 0
    elif reason in CLUSTER_FAILURES:
        reasons, allowed = CLUSTER_FAILURES, policy.max_requeues
    elif listed is not None:
        reasons, allowed = frozenset(listed) - CLUSTER_FAILURES, 1
    else:
        reasons, allowed = WORK_FAILURES, retries or 0
    failures = _count(job, reasons) - (_continued(job) if Reason.TIME_LIMIT in reasons else 0)
    return reason in reasons and failures <= allowed


def _count(job: Job, reasons: Set[str]) -> int:
    return sum(1 for attempt in job.attempts if attempt.outcome and attempt.outcome.reason in reasons)


def _continued(job: Job) -> int:
    """The attempts that `continue` has followed with another. They count as no failure."""
    return min(_count(job, {Reason.TIME_LIMIT}), job.spec.continue_)


def _doubled_delay(job: Job, policy: Policy) -> Millis:
    """It doubles with each attempt that has ended, not counting those that were suspended or continued."""
    ended = sum(1 for attempt in job.attempts if attempt.outcome and attempt.outcome.state is not State.SUSPENDED)
    return min(policy.retry_delay << min(ended - _continued(job) - 1, 32), policy.max_retry_delay)
