"""Slurm's words for where a job stands."""

from jobtracker.domain.states import Reason, State

PENDING, RUNNING, SUSPENDED, COMPLETING = "PENDING", "RUNNING", "SUSPENDED", "COMPLETING"
COMPLETED, CANCELLED, FAILED, TIMEOUT = "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT"
NODE_FAIL, OUT_OF_MEMORY, PREEMPTED, REQUEUED = "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REQUEUED"
UNFINISHED = (PENDING, RUNNING, SUSPENDED, COMPLETING)
# Every state that Slurm has, in its order, with its short name. No job here is ever in those not named above.
CODES = {
    PENDING: "PD",
    RUNNING: "R",
    SUSPENDED: "S",
    COMPLETED: "CD",
    CANCELLED: "CA",
    FAILED: "F",
    TIMEOUT: "TO",
    NODE_FAIL: "NF",
    PREEMPTED: "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    OUT_OF_MEMORY: "OOM",
    COMPLETING: "CG",
    "CONFIGURING": "CF",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    REQUEUED: "RQ",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
NO_REASON, HELD, ARRAY_LIMIT, RESOURCES = "None", "JobHeldUser", "JobArrayTaskLimit", "Resources"
# The QOS of a job that names none, and the partition of one that has no profile.
DEFAULT_QOS, NO_PROFILE = "normal", "default"

_ENDINGS: dict[str, str] = {State.SUCCEEDED: COMPLETED, State.CANCELLED: CANCELLED, State.TIMEOUT: TIMEOUT}
_FAILURES: dict[str | None, str] = {Reason.OUT_OF_MEMORY: OUT_OF_MEMORY, Reason.NODE_LOST: NODE_FAIL}
# A reason that Slurm has no word for keeps the tracker's.
_REASONS: dict[str | None, str] = {
    None: NO_REASON,
    Reason.REQUESTED: NO_REASON,
    Reason.REQUEUED: NO_REASON,
    Reason.QUEUED: "Priority",
    Reason.LIMIT: "AssociationResourceLimit",
    Reason.BUDGET: "AssocGrpBillingMinutes",
    Reason.PAUSED: "PartitionDown",
    Reason.RETRY_DELAY: "BeginTime",
    Reason.QUOTA: RESOURCES,
    Reason.UNSCHEDULABLE: RESOURCES,
    Reason.EXIT_CODE: "NonZeroExitCode",
    Reason.START_ERROR: "JobLaunchFailure",
    Reason.NODE_LOST: "NodeDown",
    Reason.DEPENDENCY_FAILED: "DependencyNeverSatisfied",
}


def final_state(state: str, reason: str | None) -> str:
    """For a job that has ended for good. It is never PREEMPTED, after which tools wait for the job to run again."""
    return _ENDINGS.get(state) or _FAILURES.get(reason, FAILED)


def earlier_state(state: str, reason: str | None) -> str:
    """For an attempt after which the job went back to the queue."""
    if state in (State.PENDING, State.SUSPENDED):
        return REQUEUED
    return PREEMPTED if reason == Reason.EVICTED else final_state(state, reason)


def reason_of(reason: str | None) -> str:
    return _REASONS.get(reason) or str(reason)


def state_named(text: str) -> str | None:
    """The long name for a long or short one, in any case."""
    return next((name for name, code in CODES.items() if text.upper() in (name, code)), None)
