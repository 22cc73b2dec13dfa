"""Whether a job goes on after an attempt has ended, and how soon."""

import zlib

from jobtracker.domain.facts import Outcome
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import Millis

WORK_FAILURES = frozenset({Reason.EXIT_CODE, Reason.OUT_OF_MEMORY, Reason.STALLED, Reason.REPORTED, Reason.START_ERROR})
CLUSTER_FAILURES = frozenset({Reason.EVICTED, Reason.NODE_LOST})
RETRYABLE = (
    WORK_FAILURES
    | CLUSTER_FAILURES
    | {Reason.LOST, Reason.TIME_LIMIT, Reason.IMAGE_PULL, Reason.VOLUME, Reason.CONTAINER_CONFIG, Reason.REJECTED}
    | {Reason.NOT_STARTED, Reason.RESULT_UNREADABLE}
)


def retry_delay(job: Job, outcome: Outcome, policy: Policy) -> Millis | None:
    """How long to wait before the next attempt, or None if `outcome` is the job's last."""
    if outcome.state is State.SUSPENDED or outcome.no_shell or outcome.withdrawn:
        return 0
    if outcome.state is State.PENDING and job.attempt.admitted_at is None:
        # It was only an offer, and now waits its turn in the store.
        return 0
    if outcome.state is State.PENDING:
        # Two gangs that each got half of the nodes must not come back at the same moment.
        spread = zlib.crc32(f"{job.key}/{len(job.attempts)}".encode()) / 2**32
        return round(_doubled_delay(job, policy) * (1 + 2 * spread))
    if outcome.state in (State.FAILED, State.TIMEOUT) and job.spec.managed and _may_retry(job, outcome.reason, policy):
        return _doubled_delay(job, policy)
    return None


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
    elif listed is None and job.spec.is_native_job:
        # Kubernetes has already tried again as often as the manifest allows.
        reasons, allowed = WORK_FAILURES | CLUSTER_FAILURES, retries or 0
    elif reason in CLUSTER_FAILURES:
        reasons, allowed = CLUSTER_FAILURES, policy.max_requeues
    elif listed is not None:
        reasons, allowed = frozenset(listed) - CLUSTER_FAILURES, 1
    else:
        reasons, allowed = WORK_FAILURES, retries or 0
    failures = sum(1 for attempt in job.attempts if attempt.outcome and attempt.outcome.reason in reasons)
    return reason in reasons and failures <= allowed


def _doubled_delay(job: Job, policy: Policy) -> Millis:
    """It doubles with each attempt that has ended, not counting those that were suspended."""
    ended = sum(1 for attempt in job.attempts if attempt.outcome and attempt.outcome.state is not State.SUSPENDED)
    return min(policy.retry_delay << min(ended - 1, 32), policy.max_retry_delay)
