"""What the cluster's words mean. A new case is a new row."""

import re
from typing import NamedTuple

from jobtracker.domain.facts import Outlook, Wait
from jobtracker.domain.states import Reason


class Rule(NamedTuple):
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

# By the message with which a pod's creation was refused.
POD_REFUSED = (
    Rule(_LASTING, Reason.REJECTED, Outlook.HOPELESS),
    Rule("(exceeded|failed|insufficient|status unknown for) quota|resourcequotas", Reason.QUOTA, Outlook.OPEN),
    Rule("not found|no PriorityClass", Reason.CONTAINER_CONFIG, Outlook.MENDABLE),
    Rule("not yet ready", Reason.STARTING, Outlook.OPEN),
    Rule("is forbidden", Reason.REJECTED, Outlook.MENDABLE),
    Rule("", Reason.STARTING, Outlook.OPEN),
)

# By "STATUS message" of the reply to a call of the tracker's own.
CALL_REFUSED = (
    Rule(f"^4.*({_LASTING})", Reason.REJECTED, Outlook.HOPELESS),
    Rule("^4.*((exceeded|failed|insufficient|status unknown for) quota|on resourcequotas)", Reason.QUOTA, Outlook.OPEN),
    Rule("^403 .* cannot [a-z]+ resource ", Reason.FORBIDDEN, Outlook.OPEN),
    Rule("denied the request|denied request", Reason.REJECTED, Outlook.HOPELESS),
    Rule("^404 |^403 .*(being terminated|not yet ready)|^429 |^5", Reason.CLUSTER_UNREACHABLE, Outlook.OPEN),
    Rule("^(400|413|422) ", Reason.REJECTED, Outlook.HOPELESS),
    Rule("^403 .* is forbidden: ", Reason.REJECTED, Outlook.MENDABLE),
    Rule("^403 ", Reason.FORBIDDEN, Outlook.OPEN),
    Rule("", Reason.STARTING, Outlook.OPEN),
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


def wait_by(rules: tuple[Rule, ...], words: str, message: str) -> Wait | None:
    rule = next((rule for rule in rules if re.search(rule.pattern, words, re.DOTALL)), None)
    return Wait(rule.reason, message[:1000], rule.outlook) if rule else None
