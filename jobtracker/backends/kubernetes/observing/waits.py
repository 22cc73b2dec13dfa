"""Why an attempt's pods have not started."""

from collections.abc import Iterator
from dataclasses import replace

from jobtracker.backends.kubernetes.observing import rules
from jobtracker.backends.kubernetes.observing.observation import Lookups, Observation
from jobtracker.backends.kubernetes.observing.pods import PodView, condition, has_started, is_over, millis, statuses
from jobtracker.domain.facts import Outlook, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.states import Reason
from jobtracker.domain.units import SECOND, Millis

_URGENCY = {Outlook.HOPELESS: 0, Outlook.MENDABLE: 1, Outlook.OPEN: 2}
_TO_TAKE_UP = 30 * SECOND
# A pull that goes well looks just like one that hangs, so it gets this many times `start_patience` more.
_PATIENCES_TO_SET_UP = 5


def wait_of(
    job: Job, observations: list[Observation], views: list[PodView], lookups: Lookups, now: Millis, patience: Millis
) -> Wait | None:
    waits = [_with_exclusions(job, view.wait) for view in views]
    for observation in () if job.attempt.stop else observations:
        waits += _waits_of_job(observation, lookups)
        waits += (_neglect(raw, observation.role.container, now, patience) for raw in observation.pods)
    return min(filter(None, waits), key=lambda wait: _URGENCY[wait.outlook], default=None)


def _with_exclusions(job: Job, wait: Wait | None) -> Wait | None:
    if wait is None or wait.reason != Reason.UNSCHEDULABLE or not job.attempt.avoid:
        return wait
    nodes = ", ".join(job.attempt.avoid[:10]) + ", ..." * (len(job.attempt.avoid) > 10)
    return replace(
        wait, message=f"{wait.message} It keeps off {nodes} for a failed check; see `jobtracker nodes list`."
    )


def _waits_of_job(observation: Observation, lookups: Lookups) -> Iterator[Wait | None]:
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


def _neglect(raw: Json, main: str, now: Millis, patience: Millis) -> Wait | None:
    """A pod that has a node, which neither starts it nor says why."""
    node, states = raw["spec"].get("nodeName"), {status["name"]: status for status in statuses(raw)}
    if not node or is_over(raw) or "waiting" not in states.get(main, {}).get("state", {"waiting": {}}):
        return None
    if states.get(main, {}).get("restartCount") or _runs_an_init_container(raw, states):
        return None
    stamps = [raw["metadata"]["creationTimestamp"], condition(raw, "PodScheduled").get("lastTransitionTime")]
    stamps += (status.get("state", {}).get("terminated", {}).get("finishedAt") for status in states.values())
    idle = now - max(filter(None, map(millis, stamps)))
    if not states and idle >= min(patience, _TO_TAKE_UP):
        return Wait(Reason.NOT_STARTED, f"the node {node} has not taken its pod up", Outlook.MENDABLE)
    if idle >= _PATIENCES_TO_SET_UP * patience:
        return Wait(Reason.NOT_STARTED, f"the node {node} is still setting its pod up", Outlook.MENDABLE)
    return None


def _runs_an_init_container(raw: Json, states: dict[str, Json]) -> bool:
    names = (one["name"] for one in raw["spec"].get("initContainers", ()) if not one.get("restartPolicy"))
    return any("running" in states.get(name, {}).get("state", {}) for name in names)
