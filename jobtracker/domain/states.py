"""A job's id, and the words for where it stands."""

import re
from enum import StrEnum
from typing import NamedTuple

from jobtracker.domain.errors import UserError, quote, suggest

NO_TASK = -1


class JobId(NamedTuple):
    """`12`, or `12_3` for a task of an array. In a request, `12` means every task."""

    number: int
    task: int = NO_TASK

    def __str__(self) -> str:
        return str(self.number) if self.task == NO_TASK else f"{self.number}_{self.task}"

    @classmethod
    def parse(cls, text: str) -> "JobId":
        match = re.fullmatch(r"([0-9]{1,15})(?:_([0-9]{1,15}))?", text.strip())
        if not match:
            raise UserError(
                f"{quote(text)} is not a job id. Ids look like 12 or 12_3; `jobtracker history` lists them."
            )
        return cls(int(match[1]), int(match[2] or NO_TASK))

    @property
    def stream(self) -> str:
        """The name of its stream in the event log."""
        return f"job/{self}"

    def key(self, uid: str) -> str:
        """See `Job.key`."""
        return f"{str(self).replace('_', '-')}-{uid}"


class State(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    TIMEOUT = "TIMEOUT"
    CANCELLED = "CANCELLED"


FINAL_STATES = frozenset({State.SUCCEEDED, State.FAILED, State.TIMEOUT, State.CANCELLED})
# Beside the states, a receiver can ask for this: the warning that a running job's GPUs are idle.
IDLE = "IDLE"


class Reason(StrEnum):
    """The reasons that this version gives. Stored reasons are plain text, since the set is open."""

    QUEUED = "Queued"
    DEPENDENCY = "Dependency"
    BEGIN_TIME = "BeginTime"
    LIMIT = "Limit"
    BUDGET = "Budget"
    PAUSED = "Paused"
    RETRY_DELAY = "RetryDelay"
    DISK_FULL = "DiskFull"
    QUOTA = "Quota"
    UNSCHEDULABLE = "Unschedulable"
    IMAGE_PULL = "ImagePull"
    VOLUME = "Volume"
    CONTAINER_CONFIG = "ContainerConfig"
    NAME_IN_USE = "NameInUse"
    CLUSTER_UNREACHABLE = "ClusterUnreachable"
    FORBIDDEN = "Forbidden"
    INTERNAL_ERROR = "InternalError"
    STARTING = "Starting"
    EXIT_CODE = "ExitCode"
    OUT_OF_MEMORY = "OutOfMemory"
    STALLED = "Stalled"
    IDLE = "Idle"
    REPORTED = "Reported"
    START_ERROR = "StartError"
    REJECTED = "Rejected"
    EVICTED = "Evicted"
    NODE_LOST = "NodeLost"
    LOST = "Lost"
    NOT_STARTED = "NotStarted"
    RESULT_UNREADABLE = "ResultUnreadable"
    CODE_NOT_SENT = "CodeNotSent"
    TIME_LIMIT = "TimeLimit"
    REQUESTED = "Requested"
    REQUEUED = "Requeued"
    DEPENDENCY_FAILED = "DependencyFailed"


class Phase(StrEnum):
    """What an unfinished job needs next from the reconciler."""

    HELD = "held"  # nothing, until it is resumed
    BLOCKED = "blocked"  # a check of its dependencies
    DELAYED = "delayed"  # nothing, until its begin time or the end of a retry's delay
    QUEUED = "queued"  # admission
    LIVE = "live"  # observing, as it has an attempt under way
    CLEARING = "clearing"  # the reaping of its last attempt, before the next


# Slurm's names and codes. Some are a state here together with a reason.
_SLURM_STATES: dict[str, tuple[State, Reason | None]] = {
    "PD": (State.PENDING, None),
    "R": (State.RUNNING, None),
    "S": (State.SUSPENDED, None),
    "F": (State.FAILED, None),
    "TO": (State.TIMEOUT, None),
    **dict.fromkeys(("CD", "COMPLETED"), (State.SUCCEEDED, None)),
    **dict.fromkeys(("CA", "CANCELED"), (State.CANCELLED, None)),
    **dict.fromkeys(("OOM", "OUT_OF_MEMORY"), (State.FAILED, Reason.OUT_OF_MEMORY)),
    **dict.fromkeys(("NF", "NODE_FAIL"), (State.FAILED, Reason.NODE_LOST)),
    **dict.fromkeys(("PR", "PREEMPTED"), (State.FAILED, Reason.EVICTED)),
}


def parse_state(text: str) -> tuple[State, Reason | None]:
    """Read a state, or Slurm's name for one. Some of those, such as OOM, also mean a reason."""
    known = {state.value: (state, None) for state in State} | _SLURM_STATES
    if found := known.get(text.strip().upper()):
        return found
    raise UserError(f"{quote(text)} is not a state. {suggest(text, State)}")


def parse_reason(text: str, among: frozenset[Reason] = frozenset(Reason)) -> Reason:
    for reason in among:
        if reason.lower() == text.strip().lower():
            return reason
    raise UserError(f"{quote(text)} is not a reason that fits here. {suggest(text, among)}")
