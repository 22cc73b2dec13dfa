"""The facts in the log. Only `store redact` rewrites a stored event.

To change an event's shape, add a function to `UPCASTS` in `upcasts.py` that turns the old data into the new.
Fields that have their default are not stored, so a default must never change.
"""

from dataclasses import dataclass, field
from typing import Any, get_args

from jobtracker.domain import codec
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.facts import Collected, Outcome, Pod, Result, Wait
from jobtracker.domain.json import Json
from jobtracker.domain.requests.nodes import NodeResult
from jobtracker.domain.spec import Dependency, Spec
from jobtracker.domain.units import Millis
from jobtracker.domain.upcasts import current_format, upcast
from jobtracker.domain.usage.totals import RunUsage


@dataclass(frozen=True, slots=True)
class Submitted:
    """Opens `job/N`. The tasks of an array all start from this one event."""

    uid: str
    user: str
    spec: Spec
    request: Json = field(default_factory=dict)
    rerun_of: str | None = None
    schedule: str | None = None
    # `store redact` has removed what the job ran, so it cannot run again.
    redacted: bool = False


@dataclass(frozen=True, slots=True)
class CancelRequested:
    force: bool = False


@dataclass(frozen=True, slots=True)
class SuspendRequested:
    """With `spares_work`, the attempt under way is stopped only if it is seen to wait: it may have started unseen."""

    note: str | None = None
    spares_work: bool = False


@dataclass(frozen=True, slots=True)
class Resumed:
    pass


@dataclass(frozen=True, slots=True)
class RequeueRequested:
    """However the attempt under way ends, another is to follow, unless the job is cancelled."""


@dataclass(frozen=True, slots=True)
class TimeLimitChanged:
    limit: Millis | None


@dataclass(frozen=True, slots=True)
class Updated:
    """A change of the spec. None, and a field that `resources` lacks, stay as they are.

    An attempt that is under way keeps its resources. With `takes_back` it is stopped, so that the next one has them.
    """

    # As they were typed, for `rerun`.
    flags: Json
    priority: int | None = None
    account: str | None = None
    begin: Millis | None = None
    dependency: tuple[Dependency, ...] | None = None
    resources: Json = field(default_factory=dict)
    takes_back: bool = False


@dataclass(frozen=True, slots=True)
class SignalRequested:
    """For the attempt that runs. A warning has the time limit that it `warns_of`."""

    name: str
    warns_of: Millis | None = None
    # For a job from `sbatch`: SHELL, STEPS or ALL.
    to: str | None = None


@dataclass(frozen=True, slots=True)
class SignalSent:
    """The oldest request is dealt with. `problem` says why it did not reach every pod."""

    problem: str | None = None


@dataclass(frozen=True, slots=True)
class SessionOpened:
    """Someone has reached into the job. `kind` is exec, shell, port, input or terminal. Nothing that passed is kept."""

    kind: str
    attempt: int
    rank: int
    port: int | None = None


@dataclass(frozen=True, slots=True)
class DependenciesMet:
    pass


@dataclass(frozen=True, slots=True)
class DelayOver:
    pass


@dataclass(frozen=True, slots=True)
class Waiting:
    wait: Wait | None = None


@dataclass(frozen=True, slots=True)
class AttemptPlanned:
    """The intent to launch. The time limit can be raised up to `ceiling`; `avoid` names unhealthy nodes."""

    target: str | None = None
    ceiling: Millis | None = None
    avoid: tuple[str, ...] = ()
    # The node that is meant for each pod.
    nodes: tuple[str, ...] = ()
    # It takes a part of its user's or account's limit that is kept for a job ahead of it.
    borrowed: bool = False
    # There is no room for it, and it is made so that an autoscaler sees it. `misfit` says why no node could take it.
    is_offer: bool = False
    misfit: str | None = None
    # The nodes that an offered gang keeps off, so that no part of it starts alone. It can start only on added ones.
    fence: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RoomFound:
    """An offer is admitted. The fields are those of `AttemptPlanned`."""

    nodes: tuple[str, ...] = ()
    borrowed: bool = False


@dataclass(frozen=True, slots=True)
class WithdrawalRequested:
    """The attempt is to be taken back, unless one of its pods gets a node first."""


@dataclass(frozen=True, slots=True)
class AttemptCreated:
    """The attempt's objects exist, still inert. From here on they are never created again."""

    handles: dict[str, str]


@dataclass(frozen=True, slots=True)
class PodsChanged:
    pods: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class Started:
    at: Millis


@dataclass(frozen=True, slots=True)
class SuspendedInCluster:
    """By Kueue or by hand. The attempt goes on, since its Job keeps what it has completed."""

    at: Millis


@dataclass(frozen=True, slots=True)
class ResumedInCluster:
    at: Millis


@dataclass(frozen=True, slots=True)
class BackedUp:
    """This is an older copy of the store. The job's attempt may since have been reaped, and later ones begun."""


@dataclass(frozen=True, slots=True)
class FoundAfterRestore:
    pass


@dataclass(frozen=True, slots=True)
class StraysGone:
    """Nothing is left of any attempt that was begun after the backup, unless the next attempt is to take it over."""


@dataclass(frozen=True, slots=True)
class IdleWarned:
    """All its GPUs have been idle `since` that time. If they still are at `ends_at`, it is stopped."""

    since: Millis
    ends_at: Millis


@dataclass(frozen=True, slots=True)
class IdleOver:
    """One of them is at work again, or can no longer be read."""


@dataclass(frozen=True, slots=True)
class StopRequested:
    """`imposed` is false when the outcome is already settled and only the remaining pods are being stopped."""

    cause: Outcome
    imposed: bool = True


@dataclass(frozen=True, slots=True)
class WorkEnded:
    """`unconfirmed` means that the work was given up for dead without being seen to stop."""

    at: Millis
    outcome: Outcome
    unconfirmed: bool = False


@dataclass(frozen=True, slots=True)
class UsageMeasured:
    """What the attempt has used. Its series are in files beside its logs."""

    runs: tuple[RunUsage, ...]


@dataclass(frozen=True, slots=True)
class LogsArchived:
    gaps: tuple[str, ...] = ()
    last_words: str | None = None
    result: Result | None = None
    size: int = 0
    # Takes the place of the attempt's outcome, where the log shows that the work had ended before it was stopped.
    own_outcome: Outcome | None = None
    files: Collected | None = None


@dataclass(frozen=True, slots=True)
class Requeued:
    not_before: Millis | None = None
    # For each pod from now on, where `retry_mem` has raised it.
    mem: int | None = None


@dataclass(frozen=True, slots=True)
class Finished:
    at: Millis
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Reaped:
    volumes: bool = False
    # When to look once more, for a volume whose creation may still be on its way.
    again_at: Millis | None = None


@dataclass(frozen=True, slots=True)
class Redacted:
    """The job's program, messages, result and logs were removed, also from its earlier events."""


@dataclass(frozen=True, slots=True)
class CapacityChanged:
    """What the site has for its cluster jobs from now on, by its limits, nodes and quota. None is unknown."""

    gpus: float | None = None
    cpus: float | None = None


@dataclass(frozen=True, slots=True)
class QueuePaused:
    """No job starts from `at` on, nor before then unless it ends in time. It replaces any earlier pause."""

    at: Millis
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class QueueResumed:
    pass


@dataclass(frozen=True, slots=True)
class ClusterPinned:
    target: str


@dataclass(frozen=True, slots=True)
class LogsPruned:
    """The logs of the jobs that ended before this time were removed: of all, or only of `jobs`."""

    ended_before: Millis
    jobs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ScheduleAdded:
    user: str
    cron: str
    zone: str
    overlap: str
    missed: str
    spec: Spec
    request: Json = field(default_factory=dict)
    missed_within: Millis | None = None


@dataclass(frozen=True, slots=True)
class ScheduleTicked:
    """Every tick up to `tick` is dealt with. `job` is the schedule's latest: a new one, unless it was `skipped`."""

    tick: Millis
    job: int | None = None
    skipped: str | None = None


@dataclass(frozen=True, slots=True)
class SchedulePaused:
    pass


@dataclass(frozen=True, slots=True)
class ScheduleResumed:
    pass


@dataclass(frozen=True, slots=True)
class ScheduleRemoved:
    pass


@dataclass(frozen=True, slots=True)
class ScanStarted:
    """`left_out` has the results that were settled at the start, such as those of busy nodes."""

    check: str
    user: str
    spec: Spec
    in_pairs: bool
    nodes: tuple[str, ...]
    left_out: tuple[NodeResult, ...]
    patience: Millis
    deadline: Millis | None = None
    # For a check that varies by machine type: `nodes` by type, and the job for each type in place of `spec`.
    groups: tuple[tuple[str, ...], ...] = ()
    group_specs: tuple[Spec, ...] = ()


@dataclass(frozen=True, slots=True)
class ScanJobSubmitted:
    """With `judges`, the job's other node has passed, so that the outcome is that node's alone."""

    job: int
    nodes: tuple[str, ...]
    judges: str | None = None


@dataclass(frozen=True, slots=True)
class ScanCancelled:
    pass


@dataclass(frozen=True, slots=True)
class ScanEnded:
    results: tuple[NodeResult, ...]


@dataclass(frozen=True, slots=True)
class NodeChecked:
    check: str
    passed: bool
    job: str | None = None


@dataclass(frozen=True, slots=True)
class NodeCleared:
    pass


@dataclass(frozen=True, slots=True)
class ReceiverAdded:
    """The receiver gets what happens after the event numbered `after`."""

    after: int


@dataclass(frozen=True, slots=True)
class DeliveryDeferred:
    """It is to be tried again by itself, and no longer holds up those of other jobs."""

    seq: int
    job: str


@dataclass(frozen=True, slots=True)
class DeliveriesMade:
    """Every delivery up to the event numbered `through` has been made, deferred or set aside."""

    through: int


@dataclass(frozen=True, slots=True)
class DeliveryMade:
    """It was made while an earlier one had not been tried."""

    seq: int


@dataclass(frozen=True, slots=True)
class DeliverySetAside:
    seq: int
    job: str
    cause: str


@dataclass(frozen=True, slots=True)
class DeferredDeliveryMade:
    seq: int


@dataclass(frozen=True, slots=True)
class DeliveryDropped:
    """An admin has given up one that was set aside."""

    seq: int


@dataclass(frozen=True, slots=True)
class TokenCreated:
    user: str
    digest: str
    note: str | None = None
    expires_at: Millis | None = None


@dataclass(frozen=True, slots=True)
class TokenRevoked:
    pass


JobEvent = (
    CancelRequested
    | SuspendRequested
    | Resumed
    | RequeueRequested
    | TimeLimitChanged
    | Updated
    | SignalRequested
    | SignalSent
    | SessionOpened
    | DependenciesMet
    | DelayOver
    | Waiting
    | AttemptPlanned
    | RoomFound
    | WithdrawalRequested
    | AttemptCreated
    | PodsChanged
    | Started
    | SuspendedInCluster
    | ResumedInCluster
    | BackedUp
    | StraysGone
    | FoundAfterRestore
    | IdleWarned
    | IdleOver
    | StopRequested
    | WorkEnded
    | UsageMeasured
    | LogsArchived
    | Requeued
    | Finished
    | Reaped
    | Redacted
)
StoreEvent = ClusterPinned | LogsPruned | CapacityChanged | QueuePaused | QueueResumed
ScheduleEvent = ScheduleAdded | ScheduleTicked | SchedulePaused | ScheduleResumed | ScheduleRemoved
ScanEvent = ScanStarted | ScanJobSubmitted | ScanCancelled | ScanEnded | NodeChecked | NodeCleared
DeliveryOutcome = DeliveryMade | DeliverySetAside | DeliveryDeferred | DeferredDeliveryMade
ReceiverEvent = ReceiverAdded | DeliveriesMade | DeliveryOutcome | DeliveryDropped
TokenEvent = TokenCreated | TokenRevoked
Event = Submitted | JobEvent | StoreEvent | ScheduleEvent | ScanEvent | ReceiverEvent | TokenEvent

_TYPES: dict[str, type] = {kind.__name__: kind for kind in get_args(Event)}


def encode_event(event: Event) -> tuple[str, int, Json]:
    """The type, format and data to store."""
    name = type(event).__name__
    assert name in _TYPES, f"{name} is not in the union `Event`, so it could be stored but never read"
    return name, current_format(name), codec.encode(event)


def decode_event(name: str, data_format: int, data: Json) -> Any:
    """The event that a stored type, format and data stand for. Raises if a newer release stored it."""
    if name not in _TYPES or data_format > current_format(name):
        raise TrackerError(f"The store holds a {name} event (format {data_format}) from a newer jobtracker. Upgrade.")
    return codec.decode(_TYPES[name], upcast(name, data_format, data))
