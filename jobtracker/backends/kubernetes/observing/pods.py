"""Read one pod: where it stands, why it waits, and how it ended. Exit code 0 alone proves nothing."""

import re
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from jobtracker.backends.kubernetes.observing import rules
from jobtracker.backends.kubernetes.observing.cache import GONE, is_finished
from jobtracker.backends.kubernetes.rendering import inside
from jobtracker.domain.explanations import describe_exit
from jobtracker.domain.facts import SUCCESS, ContainerRun, Outcome, Pod, PodState, Wait, failure
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import requested
from jobtracker.domain.spec import Role
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import SECOND, Millis

STOP_DEADLINE = 1
DEADLINE_PASSED = Outcome(State.TIMEOUT, Reason.TIME_LIMIT, "reached the pod's own deadline")
DELETED = failure(Reason.LOST, "its pod was deleted")

NO_SHELL = Outcome(State.PENDING, Reason.STARTING, "its image has no shell", no_shell=True)


class PodView(NamedTuple):
    pod: Pod
    outcome: Outcome | None = None
    wait: Wait | None = None
    # It was cut short, and did not end by itself.
    interrupted: bool = False
    told_to_stop: bool = False
    # What its containers alone say. A pod that is stopped just after it died is still marked as cut short.
    own_outcome: Outcome | None = None
    # Of the job's own work, which begins with its first init container.
    started_at: Millis | None = None
    ended_at: Millis | None = None


@lru_cache(maxsize=4096)
def millis(stamp: str | None) -> Millis | None:
    """A container that could not start is said to have started in 1970."""
    return round(datetime.fromisoformat(stamp).timestamp() * SECOND) or None if stamp else None


def statuses(raw: Json) -> list[Json]:
    status = raw.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def condition(raw: Json, kind: str) -> Json:
    return next((item for item in raw.get("status", {}).get("conditions") or () if item["type"] == kind), {})


def has_started(raw: Json) -> bool:
    return any("waiting" not in status.get("state", {}) or status.get("restartCount") for status in statuses(raw))


def is_over(raw: Json) -> bool:
    return GONE in raw or is_finished(raw)


def is_told_to_stop(raw: Json) -> bool:
    return "deletionTimestamp" in raw["metadata"] or raw["spec"].get("activeDeadlineSeconds") == STOP_DEADLINE


def sidecars(raw: Json) -> set[str]:
    """The init containers that run beside the others, and that Kubernetes itself stops."""
    return {one["name"] for one in raw["spec"].get("initContainers", ()) if one.get("restartPolicy") == "Always"}


def container_runs(raw: Json) -> tuple[ContainerRun, ...]:
    runs, inits = [], len(raw.get("status", {}).get("initContainerStatuses", ()))
    for position, status in enumerate(statuses(raw)):
        now, before, count = status.get("state", {}), status.get("lastState", {}), status.get("restartCount", 0)
        # Between two runs, the count is still that of the last one.
        states = [(count, before)] if "waiting" in now else [(count - 1, before), (count, now)]
        for number, state in states:
            times = state.get("terminated") or state.get("running")
            if number >= 0 and times and (times.get("startedAt") or times.get("finishedAt")):
                started_at, ended_at = millis(times.get("startedAt")), millis(times.get("finishedAt"))
                digest = status.get("imageID", "").rpartition("@")[2] or None
                code = times.get("exitCode")
                killed = times.get("reason") == "OOMKilled"
                runs.append(
                    ContainerRun(status["name"], number, position < inits, started_at, ended_at, code, digest, killed)
                )
    return tuple(runs)


def read_pod(raw: Json, role: Role, rank: int, recorded: Pod | None, *, by_main: bool) -> PodView:
    """With `by_main`, the work is over when the main container ends. Without, it is when they all have."""
    # The kubelet forgets earlier runs, and all of them when it has lost the container.
    runs = {(run.name, run.run): run for run in (*(recorded.containers if recorded else ()), *container_runs(raw))}
    node, beside = raw["spec"].get("nodeName"), sidecars(raw)
    work = [run for run in runs.values() if run.name not in beside and not inside.is_own(run.name)]
    pod = Pod(
        name=raw["metadata"]["name"],
        state=PodState.ENDED if is_over(raw) else PodState.RUNNING if work else PodState.WAITING,
        role=role.name,
        rank=rank,
        main=role.container,
        node=node,
        host_ip=raw.get("status", {}).get("hostIP"),
        gpus=requested(raw["spec"])[2] if node else 0,
        containers=tuple(runs.values()),
    )
    own_outcome, (started_at, ended_at) = _own_outcome(raw, pod, by_main), _span(raw, pod, work, by_main)
    view = PodView(pod, own_outcome, None, False, is_told_to_stop(raw), own_outcome, started_at, ended_at)
    if cause := _interruption(raw, pod):
        return view._replace(outcome=pod.cut_short(replace(cause, pod=pod.name)), interrupted=True)
    waiting = pod.state is not PodState.ENDED and not (by_main and pod.main_run)
    return view._replace(wait=_wait(raw)) if waiting else view


def _span(raw: Json, pod: Pod, work: list[ContainerRun], by_main: bool) -> tuple[Millis | None, Millis | None]:
    started_at = min((run.started_at for run in work if run.started_at), default=None)
    ends = [run.ended_at for run in ([pod.main_run] if by_main and pod.main_run else work)]
    # A node whose clock is behind can report a start from before the pod was made.
    behind = max((millis(raw["metadata"]["creationTimestamp"]) or 0) - (started_at or 2**62), 0)
    ended_at = None if not ends or None in ends else max(filter(None, ends)) + behind
    return started_at and started_at + behind, ended_at


def _interruption(raw: Json, pod: Pod) -> Outcome | None:
    status, disruption = raw.get("status", {}), condition(raw, "DisruptionTarget")
    deleted = "deletionTimestamp" in raw["metadata"] or (GONE in raw and not is_finished(raw))
    # The condition can be set for an eviction that is then called off.
    cause = (
        disruption if disruption.get("status") == "True" and (deleted or status.get("phase") == "Failed") else status
    )
    if cause.get("reason") not in (None, "", "DeadlineExceeded") and (deleted or is_finished(raw)):
        # For a node that shuts down, the condition only says that the kubelet did it.
        lost = {cause["reason"], status.get("reason")} & rules.NODE_LOSSES
        reason = Reason.NODE_LOST if lost else Reason.EVICTED
        return failure(reason, cause.get("message") or cause["reason"])
    run, deadline, began = pod.main_run, raw["spec"].get("activeDeadlineSeconds"), millis(status.get("startTime"))
    overran = status.get("reason") == "DeadlineExceeded"
    if run and run.ended_at and began and deadline and len(raw["spec"]["containers"]) > 1 and not deleted:
        # A sidecar keeps the pod alive, so the deadline may or may not have been what ended the main container.
        overran = run.ended_at >= began + deadline * SECOND and (overran or not is_finished(raw))
    return DEADLINE_PASSED if overran else DELETED if deleted else None


def _own_outcome(raw: Json, pod: Pod, by_main: bool) -> Outcome | None:
    if inside.lacks_shell(raw, pod.main, statuses(raw)):
        return replace(NO_SHELL, pod=pod.name)
    # Until the phase is final, the kubelet may not have said why the container ended.
    if not is_finished(raw) and (not by_main or len(raw["spec"]["containers"]) == 1):
        return None
    ended = {status["name"]: status.get("state", {}).get("terminated") for status in statuses(raw)}
    main_ended = bool(ended.get(pod.main) and pod.main_run)
    if not main_ended and not is_finished(raw):
        return None
    culprit = pod.main
    if not main_ended or not (by_main or ended[pod.main]["exitCode"]):
        beside = sidecars(raw)
        failed = (name for name, state in ended.items() if state and state["exitCode"] and name not in beside)
        culprit = next(failed, pod.main if main_ended else "")
    if not (state := ended.get(culprit)):
        return replace(failure(Reason.LOST, "its pod ended without a word on its container"), pod=pod.name)
    if not state["exitCode"]:
        return SUCCESS
    reason, message = _failure_of(state)
    if culprit != pod.main:
        return Outcome(State.FAILED, reason, f"container {culprit}: {message}", state["exitCode"], pod.name, culprit)
    return Outcome(State.FAILED, reason, message, state["exitCode"], pod.name)


def _failure_of(terminated: Json) -> tuple[Reason, str]:
    reason, words = (
        rules.TERMINATIONS.get(terminated.get("reason", ""), Reason.EXIT_CODE),
        terminated.get("message", ""),
    )
    if words.startswith(inside.NOT_FOUND):
        return Reason.START_ERROR, f"{words.removeprefix(inside.NOT_FOUND).strip()[:900]}: no such executable file"
    return reason, {
        Reason.EXIT_CODE: describe_exit(terminated["exitCode"]),
        Reason.OUT_OF_MEMORY: "killed for using more memory than it may",
    }.get(reason) or str(words or "the node lost track of its container")[:1000]


def _wait(raw: Json) -> Wait | None:
    scheduled = condition(raw, "PodScheduled")
    if scheduled.get("status") == "False" and scheduled.get("reason") != "SchedulingGated":
        message = re.split(" no new claims to deallocate| preemption: ", scheduled.get("message", ""))[0]
        return rules.wait_by(rules.UNSCHEDULED, message, message)
    for status in statuses(raw):
        waiting = status.get("state", {}).get("waiting") or {}
        reason = waiting.get("reason", "")
        if wait := rules.wait_by(rules.WAITING, reason, waiting.get("message") or reason):
            return wait
    return None
