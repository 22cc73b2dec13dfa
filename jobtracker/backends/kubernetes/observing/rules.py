"""What Kubernetes's reasons and messages mean. In each table the first rule that matches applies."""

import re
from collections.abc import Container
from typing import NamedTuple

from jobtracker.domain.facts import Outlook, Wait
from jobtracker.domain.states import Reason


class Rule(NamedTuple):
    pattern: str
    reason: Reason
    outlook: Outlook


class CallRule(NamedTuple):
    statuses: Container[int]
    pattern: str
    reason: Reason
    outlook: Outlook


# By a container's `waiting.reason`.
WAITING = (
    Rule("InvalidImageName", Reason.IMAGE_PULL, Outlook.HOPELESS),
    Rule(
        "ErrImage|ImagePullBackOff|ImageInspectError|RegistryUnavailable|SignatureValid",
        Reason.IMAGE_PULL,
        Outlook.MENDABLE,
    ),
    Rule(
        "CreateContainer(Config)?Error|RunContainerError|PreCreateHookError", Reason.CONTAINER_CONFIG, Outlook.MENDABLE
    ),
)

# By the scheduler's message.
UNSCHEDULED = (
    Rule(
        "persistentvolumeclaim .* (not found|is being deleted)|unbound immediate Persistent",
        Reason.VOLUME,
        Outlook.MENDABLE,
    ),
    Rule("", Reason.UNSCHEDULABLE, Outlook.OPEN),
)

# By the reason of a pod's warning event.
POD_WARNINGS = (
    Rule("FailedMount|FailedAttachVolume|FailedMapVolume", Reason.VOLUME, Outlook.MENDABLE),
    Rule("FailedCreatePodSandBox", Reason.CONTAINER_CONFIG, Outlook.MENDABLE),
)

# The refusals that will be the same next time. Any other may be a server that is starting, so it is tried again.
_LASTING = (
    "denied the request|denied request|violates PodSecurity|failed quota: .*must specify|is invalid"
    "|(maximum|minimum) .* usage per|max limit to request ratio"
)

_QUOTA = "(exceeded|failed|insufficient|status unknown for) quota"
_CLIENT_ERRORS, _SERVER_ERRORS = range(400, 500), range(500, 600)

# By the message with which a pod's creation was refused.
POD_REFUSED = (
    Rule(_LASTING, Reason.REJECTED, Outlook.HOPELESS),
    Rule(f"{_QUOTA}|resourcequotas", Reason.QUOTA, Outlook.OPEN),
    Rule("not found|no PriorityClass", Reason.CONTAINER_CONFIG, Outlook.MENDABLE),
    Rule("not yet ready", Reason.STARTING, Outlook.OPEN),
    Rule("is forbidden", Reason.REJECTED, Outlook.MENDABLE),
    Rule("", Reason.STARTING, Outlook.OPEN),
)

# By the HTTP status and the message with which a call of the tracker's own was refused.
_CALL_REFUSED = (
    CallRule(_CLIENT_ERRORS, _LASTING, Reason.REJECTED, Outlook.HOPELESS),
    CallRule(_CLIENT_ERRORS, f"{_QUOTA}|on resourcequotas", Reason.QUOTA, Outlook.OPEN),
    CallRule({403}, " cannot [a-z]+ resource ", Reason.FORBIDDEN, Outlook.OPEN),
    CallRule(range(600), "denied the request|denied request", Reason.REJECTED, Outlook.HOPELESS),
    CallRule({404, 429, *_SERVER_ERRORS}, "", Reason.CLUSTER_UNREACHABLE, Outlook.OPEN),
    CallRule({403}, "being terminated|not yet ready", Reason.CLUSTER_UNREACHABLE, Outlook.OPEN),
    CallRule({400, 413, 422}, "", Reason.REJECTED, Outlook.HOPELESS),
    CallRule({403}, " is forbidden: ", Reason.REJECTED, Outlook.MENDABLE),
    CallRule({403}, "", Reason.FORBIDDEN, Outlook.OPEN),
)

# A pod's `status.reason`, or that of its DisruptionTarget condition. Any other that ends a pod means eviction.
NODE_LOSSES = frozenset(
    "DeletionByPodGC DeletionByTaintManager NodeLost NodeShutdown Shutdown Terminated UnexpectedAdmissionError".split()
)

# By a container's `terminated.reason`. Any other failure is its exit code.
TERMINATIONS = {
    "OOMKilled": Reason.OUT_OF_MEMORY,
    "StartError": Reason.START_ERROR,
    "ContainerCannotRun": Reason.START_ERROR,
    "ContainerStatusUnknown": Reason.NODE_LOST,
    "Unknown": Reason.NODE_LOST,
}


def wait_by(rules: tuple[Rule, ...], text: str, message: str) -> Wait | None:
    """The wait, with this `message`, of the first rule whose pattern is found in `text`."""
    rule = next((rule for rule in rules if re.search(rule.pattern, text, re.DOTALL)), None)
    return Wait(rule.reason, message[:1000], rule.outlook) if rule else None


def wait_after_refusal(status: int, message: str) -> Wait:
    """What the API server's refusal of a call means for the job. One that no rule knows is simply tried again."""
    for rule in _CALL_REFUSED:
        if status in rule.statuses and re.search(rule.pattern, message, re.DOTALL):
            return Wait(rule.reason, message[:1000], rule.outlook)
    return Wait(Reason.STARTING, message[:1000])
