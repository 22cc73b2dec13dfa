"""Read one pod: its state, why it waits, and how it ended.

Exit code 0 alone proves nothing: a program that handles SIGTERM exits with 0 after a timeout or an eviction too.
Throughout this folder, `raw` is a pod as the API server gives it.
"""

import re
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from jobtracker.backends.kubernetes.observing import rules
from jobtracker.backends.kubernetes.observing.cache import GONE, is_finished, lacks_an_exit, statuses
from jobtracker.backends.kubernetes.rendering import wrapper
from jobtracker.domain.explanations import describe_exit
from jobtracker.domain.facts import SUCCESS, ContainerRun, Outcome, Pod, PodState, Wait, failure
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import CODE_CONTAINER, requested
from jobtracker.domain.spec import Role
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import MINUTE, SECOND, Millis

# The tracker stops a pod by setting its `activeDeadlineSeconds` to this, which keeps its log.
STOP_DEADLINE = 1
DELETED = failure(Reason.LOST, "its pod was deleted")
_DEADLINE_PASSED = Outcome(State.TIMEOUT, Reason.TIME_LIMIT, "reached the pod's own deadline")
_NO_SHELL = Outcome(State.PENDING, Reason.STARTING, "its image has no shell", no_shell=True)
# How long after a pod's grace period its node may still say how its containers ended.
_EXIT_PATIENCE = MINUTE
# The scheduler goes on to list what else it tried, which does not help the user.
_SCHEDULER_DETAILS = re.compile(" no new claims to deallocate| preemption: ")


class PodView(NamedTuple):
    """A pod as it is recorded, with what else its status shows."""

    pod: Pod
    outcome: Outcome | None = None
    wait: Wait | None = None
    # A deadline, a deletion or an eviction cut it short.
    interrupted: bool = False
    told_to_stop: bool = False
    # The outcome by its containers' exits alone. It differs from `outcome` only if the pod was interrupted.
    container_outcome: Outcome | None = None
    # When the job's own containers ran, init containers included.
    started_at: Millis | None = None
    ended_at: Millis | None = None


@lru_cache(maxsize=4096)
def millis(stamp: str | None) -> Millis | None:
    """Parse a timestamp. The epoch counts as none: it is the start time of a container that could not start."""
    if not stamp:
        return None
    return round(datetime.fromisoformat(stamp).timestamp() * SECOND) or None


def condition(item: Json, kind: str) -> Json:
    """The condition of this type on a pod, Job or node, whether true or not. Empty if it has none."""
    return next((one for one in item.get("status", {}).get("conditions") or () if one["type"] == kind), {})


def has_started(raw: Json) -> bool:
    """Whether any of its containers has ever left the waiting state."""
    return any("waiting" not in status.get("state", {}) or status.get("restartCount") for status in statuses(raw))


def is_over(raw: Json) -> bool:
    """Whether it has reached a final phase, or no longer exists."""
    return GONE in raw or is_finished(raw)


def is_told_to_stop(raw: Json) -> bool:
    return "deletionTimestamp" in raw["metadata"] or raw["spec"].get("activeDeadlineSeconds") == STOP_DEADLINE


def sidecars(raw: Json) -> set[str]:
    """The init containers that run beside the others, and that Kubernetes itself stops."""
    return {one["name"] for one in raw["spec"].get("initContainers", ()) if one.get("restartPolicy") == "Always"}


def read_pod(
    raw: Json,
    role: Role,
    rank: int,
    recorded: Pod | None,
    now: Millis,
    *,
    main_decides: bool,
    named_gpus: tuple[str, ...] = (),
) -> PodView:
    """`recorded` is the pod as the store last had it.

    If `main_decides`, the work is over when the main container ends. If not, it is over when they all have.
    """
    raw = wrapper.with_commands_exit(raw, role.container)
    # The kubelet forgets earlier runs, and all of them when it has lost the container.
    runs = {(run.name, run.run): run for run in (*(recorded.containers if recorded else ()), *_container_runs(raw))}
    node, sidecar_names = raw["spec"].get("nodeName"), sidecars(raw)
    work = [run for run in runs.values() if run.name not in sidecar_names and not wrapper.is_trackers(run.name)]
    awaits_an_exit = _awaits_an_exit(raw, recorded, now)
    pod = Pod(
        name=raw["metadata"]["name"],
        state=PodState.ENDED if is_over(raw) and not awaits_an_exit else PodState.RUNNING if work else PodState.WAITING,
        role=role.name,
        rank=rank,
        main=role.container,
        node=node,
        host_ip=raw.get("status", {}).get("hostIP"),
        gpus=requested(raw["spec"], named_gpus)[2] if node else 0,
        containers=tuple(runs.values()),
        skew=_skew(raw, work),
    )
    deciding_run = pod.main_run if main_decides else None
    started_at, ended_at = _running_time(work, deciding_run, pod.skew)
    container_outcome, interruption = _container_outcome(raw, pod, main_decides), _interruption(raw, pod)
    may_wait = not interruption and not is_over(raw) and not deciding_run
    return PodView(
        pod,
        outcome=pod.cut_short(replace(interruption, pod=pod.name)) if interruption else container_outcome,
        wait=_wait(raw) if may_wait else None,
        interrupted=interruption is not None,
        told_to_stop=is_told_to_stop(raw) or awaits_an_exit,
        container_outcome=container_outcome,
        started_at=started_at,
        ended_at=ended_at,
    )


def _awaits_an_exit(raw: Json, recorded: Pod | None, now: Millis) -> bool:
    """Whether its phase is final, but its node may yet say how a container ended."""
    if GONE in raw or not lacks_an_exit(raw) or (recorded and recorded.state is PodState.ENDED):
        return False
    if (disruption := _disruption(raw, deleted=False)) and disruption.reason == Reason.NODE_LOST:
        return False
    # The kubelet changes the pod's conditions when it begins to stop it.
    stamps = [one.get("lastTransitionTime") for one in raw["status"].get("conditions") or ()]
    began = max(filter(None, map(millis, [raw["metadata"]["creationTimestamp"], *stamps])))
    grace: Millis = raw["spec"].get("terminationGracePeriodSeconds", 0) * SECOND
    return now < began + grace + _EXIT_PATIENCE


def _container_runs(raw: Json) -> list[ContainerRun]:
    """The current and the previous run of each container, which is all that the kubelet reports."""
    runs, init_count = [], len(raw.get("status", {}).get("initContainerStatuses", ()))
    for position, status in enumerate(statuses(raw)):
        current, last, restarts = status.get("state", {}), status.get("lastState", {}), status.get("restartCount", 0)
        # While it waits to restart, the count is still that of the last run.
        states = {restarts: last} if "waiting" in current else {restarts - 1: last, restarts: current}
        for number, state in states.items():
            details = state.get("terminated") or state.get("running")
            if number >= 0 and details and (details.get("startedAt") or details.get("finishedAt")):
                run = ContainerRun(
                    name=status["name"],
                    run=number,
                    init=position < init_count,
                    started_at=millis(details.get("startedAt")),
                    ended_at=millis(details.get("finishedAt")),
                    exit_code=details.get("exitCode"),
                    image_digest=status.get("imageID", "").rpartition("@")[2] or None,
                    out_of_memory=details.get("reason") == "OOMKilled",
                )
                runs.append(run)
    return runs


def _skew(raw: Json, work: list[ContainerRun]) -> Millis:
    """A node whose clock is behind can report a start from before the pod was made."""
    started_at = min((run.started_at for run in work if run.started_at), default=None)
    return max((millis(raw["metadata"]["creationTimestamp"]) or 0) - started_at, 0) if started_at else 0


def _running_time(
    work: list[ContainerRun], deciding_run: ContainerRun | None, skew: Millis
) -> tuple[Millis | None, Millis | None]:
    """When the work started and ended. It ends with `deciding_run` if there is one, or else with the last run."""
    started_at = min((run.started_at for run in work if run.started_at), default=None)
    ends = [run.ended_at for run in ([deciding_run] if deciding_run else work)]
    ended_at = max(filter(None, ends)) if ends and all(ends) else None
    if started_at is None:
        return None, ended_at
    return started_at + skew, ended_at + skew if ended_at else None


def _interruption(raw: Json, pod: Pod) -> Outcome | None:
    """What cut the pod short, if anything did."""
    deleted = "deletionTimestamp" in raw["metadata"] or (GONE in raw and not is_finished(raw))
    if disruption := _disruption(raw, deleted):
        return disruption
    if _passed_its_deadline(raw, pod, deleted):
        return _DEADLINE_PASSED
    return DELETED if deleted else None


def _disruption(raw: Json, deleted: bool) -> Outcome | None:
    """An eviction, or the loss of its node."""
    if not deleted and not is_finished(raw):
        return None
    status, target = raw.get("status", {}), condition(raw, "DisruptionTarget")
    # The condition can be set for an eviction that is then called off.
    was_carried_out = target.get("status") == "True" and (deleted or status.get("phase") == "Failed")
    source = target if was_carried_out else status
    if source.get("reason") in (None, "", "DeadlineExceeded"):
        return None
    # For a node that shuts down, the condition only says that the kubelet did it.
    lost_its_node = source["reason"] in rules.NODE_LOSSES or status.get("reason") in rules.NODE_LOSSES
    return failure(Reason.NODE_LOST if lost_its_node else Reason.EVICTED, source.get("message") or source["reason"])


def _passed_its_deadline(raw: Json, pod: Pod, deleted: bool) -> bool:
    status = raw.get("status", {})
    kubelet_says_so: bool = status.get("reason") == "DeadlineExceeded"
    if deleted or len(raw["spec"]["containers"]) == 1:
        return kubelet_says_so
    run, seconds, began = pod.main_run, raw["spec"].get("activeDeadlineSeconds"), millis(status.get("startTime"))
    if not (run and run.ended_at and began and seconds):
        return kubelet_says_so
    # Another container keeps the pod alive, so the deadline may or may not have been what ended the main one.
    return run.ended_at >= began + seconds * SECOND and (kubelet_says_so or not is_finished(raw))


def _container_outcome(raw: Json, pod: Pod, main_decides: bool) -> Outcome | None:
    if wrapper.lacks_shell(raw, pod.main, statuses(raw)):
        return replace(_NO_SHELL, pod=pod.name)
    finished = is_finished(raw)
    # Until the phase is final, the kubelet may not have said why a container ended. But other containers can keep
    # the phase from ever becoming final.
    if not finished and not (main_decides and len(raw["spec"]["containers"]) > 1):
        return None
    exits = {one["name"]: ended for one in statuses(raw) if (ended := one.get("state", {}).get("terminated"))}
    main_ended = pod.main in exits and pod.main_run is not None
    if not main_ended and not finished:
        return None
    if main_ended and (main_decides or exits[pod.main]["exitCode"]):
        return _outcome_of_exit(pod, pod.main, exits[pod.main])
    for name, terminated in exits.items():
        if terminated["exitCode"] and name not in sidecars(raw):
            return _outcome_of_exit(pod, name, terminated)
    if main_ended:
        return SUCCESS
    if pod.state is not PodState.ENDED:
        return None
    return replace(failure(Reason.LOST, "its pod ended without a word on its container"), pod=pod.name)


def _outcome_of_exit(pod: Pod, container: str, terminated: Json) -> Outcome:
    if not (code := terminated["exitCode"]):
        return SUCCESS
    reason, message = _explain_failure(terminated)
    if container == CODE_CONTAINER:
        cause = (
            "its image has no shell; cluster.tools_image can lend it one" if reason is Reason.START_ERROR else message
        )
        return Outcome(State.FAILED, Reason.CODE_NOT_SENT, cause, pod=pod.name)
    if container == pod.main:
        return Outcome(State.FAILED, reason, message, code, pod.name)
    return Outcome(State.FAILED, reason, f"container {container}: {message}", code, pod.name, container)


def _explain_failure(terminated: Json) -> tuple[Reason, str]:
    message = terminated.get("message", "")
    if message.startswith(wrapper.NOT_FOUND):
        return Reason.START_ERROR, f"{message.removeprefix(wrapper.NOT_FOUND).strip()[:900]}: no such executable file"
    reason = rules.TERMINATIONS.get(terminated.get("reason", ""), Reason.EXIT_CODE)
    if reason is Reason.EXIT_CODE:
        return reason, describe_exit(terminated["exitCode"])
    if reason is Reason.OUT_OF_MEMORY:
        return reason, "killed for using more memory than it may"
    return reason, message[:1000] or "the node lost track of its container"


def _wait(raw: Json) -> Wait | None:
    scheduled = condition(raw, "PodScheduled")
    if scheduled.get("status") == "False" and scheduled.get("reason") != "SchedulingGated":
        message = _SCHEDULER_DETAILS.split(scheduled.get("message", ""))[0]
        return rules.wait_by(rules.UNSCHEDULED, message, message)
    for status in statuses(raw):
        waiting = status.get("state", {}).get("waiting") or {}
        reason = waiting.get("reason", "")
        if wait := rules.wait_by(rules.WAITING, reason, waiting.get("message") or reason):
            return wait
    return None
