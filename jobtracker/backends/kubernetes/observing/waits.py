"""Why an attempt's pods have not started."""

from collections.abc import Iterator
from dataclasses import replace

from jobtracker.backends.kubernetes.observing import rules
from jobtracker.backends.kubernetes.observing.cache import statuses
from jobtracker.backends.kubernetes.observing.observation import Lookups, Observation
from jobtracker.backends.kubernetes.observing.pods import PodView, condition, has_started, is_over, millis
from jobtracker.domain.facts import Outlook, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.states import Reason
from jobtracker.domain.units import SECOND, Millis

_SERIOUS_FIRST = {Outlook.HOPELESS: 0, Outlook.MENDABLE: 1, Outlook.OPEN: 2}
# A healthy kubelet reports on a new pod well within this time.
_KUBELET_PATIENCE = 30 * SECOND
# A slow image pull looks just like one that hangs, so setting a pod up may take this many times `start_patience`.
_SET_UP_FACTOR = 5
_MOST_NODES_NAMED = 10


def wait_of(
    job: Job, observations: list[Observation], views: list[PodView], lookups: Lookups, now: Millis, patience: Millis
) -> Wait | None:
    """The most serious of the reasons for which the attempt's Jobs and pods wait."""
    waits = [_with_avoided_nodes(job, view.wait) for view in views]
    for observation in () if job.attempt.stop else observations:
        waits += _waits_of_job(observation, lookups)
        waits += (_stuck_on_node(raw, observation.role.container, now, patience) for raw in observation.pods)
    return min(filter(None, waits), key=lambda wait: _SERIOUS_FIRST[wait.outlook], default=None)


def _with_avoided_nodes(job: Job, wait: Wait | None) -> Wait | None:
    if wait is None or wait.reason != Reason.UNSCHEDULABLE or not job.attempt.avoid:
        return wait
    nodes = ", ".join(job.attempt.avoid[:_MOST_NODES_NAMED])
    if len(job.attempt.avoid) > _MOST_NODES_NAMED:
        nodes += ", ..."
    # Other jobs are planned afresh by themselves.
    again = " Once that is cleared, suspend and resume the job." if job.spec.is_native_job else ""
    avoided = f"It keeps off {nodes} for a failed check; see `jobtracker nodes list`.{again}"
    return replace(wait, message=f"{wait.message} {avoided}")


def _waits_of_job(observation: Observation, lookups: Lookups) -> Iterator[Wait | None]:
    """Those that no pod's status shows: a suspension, and what only warning events tell."""
    if observation.job is None:
        return
    if observation.job["spec"].get("suspend"):
        if observation.is_queued:
            yield Wait(Reason.QUOTA, "Kueue has not admitted it")
        elif not observation.is_held:
            yield Wait(Reason.QUOTA, f"someone has suspended its Job, {observation.job['metadata']['name']}")
    elif len(observation.pods) < observation.role.count and (
        event := lookups.warning(observation.job["metadata"]["uid"])
    ):
        yield rules.wait_by(rules.POD_REFUSED, event["message"], event["message"])
    for raw in filter(_is_being_set_up, observation.pods):
        if event := lookups.warning(raw["metadata"]["uid"]):
            yield rules.wait_by(rules.POD_WARNINGS, event["reason"], event["message"])


def _is_being_set_up(raw: Json) -> bool:
    """Once its sandbox is ready, a warning about its volumes is out of date."""
    ready = condition(raw, "PodReadyToStartContainers").get("status") == "True"
    return bool(raw.get("status", {}).get("startTime")) and not ready and not has_started(raw)


def _stuck_on_node(raw: Json, main: str, now: Millis, patience: Millis) -> Wait | None:
    """The wait of a pod whose node neither starts it nor says why."""
    if not (node := raw["spec"].get("nodeName")) or is_over(raw):
        return None
    by_container = {status["name"]: status for status in statuses(raw)}
    if _has_run(by_container.get(main, {})) or _runs_an_init_container(raw, by_container):
        return None
    stamps = [raw["metadata"]["creationTimestamp"], condition(raw, "PodScheduled").get("lastTransitionTime")]
    stamps += (status.get("state", {}).get("terminated", {}).get("finishedAt") for status in by_container.values())
    idle = now - max(filter(None, map(millis, stamps)))
    if not by_container and idle >= min(patience, _KUBELET_PATIENCE):
        return Wait(Reason.NOT_STARTED, f"the node {node} has not taken its pod up", Outlook.MENDABLE)
    if idle >= _SET_UP_FACTOR * patience:
        return Wait(Reason.NOT_STARTED, f"the node {node} is still setting its pod up", Outlook.MENDABLE)
    return None


def _has_run(status: Json) -> bool:
    return bool(status.get("restartCount")) or ("state" in status and "waiting" not in status["state"])


def _runs_an_init_container(raw: Json, by_container: dict[str, Json]) -> bool:
    names = (one["name"] for one in raw["spec"].get("initContainers", ()) if not one.get("restartPolicy"))
    return any("running" in by_container.get(name, {}).get("state", {}) for name in names)
