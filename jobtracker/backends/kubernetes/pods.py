"""Read one pod: where it stands, why it waits, and how it ended. Exit code 0 alone proves nothing."""

import re
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from jobtracker.backends.kubernetes import rules
from jobtracker.backends.kubernetes.mirror import GONE, is_finished
from jobtracker.domain.causes import describe_exit
from jobtracker.domain.facts import ContainerRun, Outcome, Pod, PodState, Wait, failure
from jobtracker.domain.podspec import requested
from jobtracker.domain.spec import Json, Role
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import SECOND, Millis

STOP_DEADLINE = 1
DEADLINE_PASSED = Outcome(State.TIMEOUT, Reason.TIME_LIMIT, "reached the pod's own deadline")
DELETED = failure(Reason.LOST, "its pod was deleted")


class PodView(NamedTuple):
    pod: Pod
    verdict: Outcome | None = None
    wait: Wait | None = None
    # It was cut short, and did not end by itself.
    interrupted: bool = False
    told_to_stop: bool = False
    # What its containers alone say. A pod that is stopped just after it died is still marked as cut short.
    ending: Outcome | None = None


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
                runs.append(ContainerRun(status["name"], number, position < inits, started_at, ended_at, code, digest))
    return tuple(runs)


def read_pod(raw: Json, role: Role, rank: int, recorded: Pod | None) -> PodView:
    # The kubelet forgets earlier runs, and all of them when it has lost the container.
    runs = {(run.name, run.run): run for run in (*(recorded.containers if recorded else ()), *container_runs(raw))}
    node = raw["spec"].get("nodeName")
    running = any(name == role.container for name, _ in runs)
    pod = Pod(
        name=raw["metadata"]["name"],
        state=PodState.ENDED if is_over(raw) else PodState.RUNNING if running else PodState.WAITING,
        role=role.name,
        rank=rank,
        main=role.container,
        node=node,
        host_ip=raw.get("status", {}).get("hostIP"),
        gpus=requested(raw["spec"])[2] if node else 0,
        containers=tuple(runs.values()),
    )
    ending = _own_ending(raw, pod)
    if cause := _interruption(raw, pod):
        run = pod.main_run
        verdict = replace(cause, pod=pod.name, exit_code=run.exit_code if run else None)
        return PodView(pod, verdict, interrupted=True, told_to_stop=is_told_to_stop(raw), ending=ending)
    wait = _wait(raw) if pod.state is PodState.WAITING else None
    return PodView(pod, ending, wait, told_to_stop=is_told_to_stop(raw), ending=ending)


def _interruption(raw: Json, pod: Pod) -> Outcome | None:
    status, disruption = raw.get("status", {}), condition(raw, "DisruptionTarget")
    deleted = "deletionTimestamp" in raw["metadata"] or (GONE in raw and not is_finished(raw))
    # The condition can be set for an eviction that is then called off.
    cause = (
        disruption if disruption.get("status") == "True" and (deleted or status.get("phase") == "Failed") else status
    )
    if cause.get("reason") not in (None, "", "DeadlineExceeded") and (deleted or is_finished(raw)):
        reason = Reason.NODE_LOST if cause["reason"] in rules.NODE_LOSSES else Reason.EVICTED
        return failure(reason, cause.get("message") or cause["reason"])
    run, deadline, began = pod.main_run, raw["spec"].get("activeDeadlineSeconds"), millis(status.get("startTime"))
    overran = status.get("reason") == "DeadlineExceeded"
    if run and run.ended_at and began and deadline and len(raw["spec"]["containers"]) > 1 and not deleted:
        # A sidecar keeps the pod alive, so the deadline may or may not have been what ended the main container.
        overran = run.ended_at >= began + deadline * SECOND and (overran or not is_finished(raw))
    return DEADLINE_PASSED if overran else DELETED if deleted else None


def _own_ending(raw: Json, pod: Pod) -> Outcome | None:
    # Until the phase is final, the kubelet may not have said why the container ended.
    if not is_finished(raw) and (len(raw["spec"]["containers"]) == 1 or raw["spec"].get("restartPolicy") != "Never"):
        return None
    ended = {status["name"]: status.get("state", {}).get("terminated") for status in statuses(raw)}
    culprit = pod.main
    if not ended.get(culprit) or not pod.main_run:
        if not is_finished(raw):
            return None
        culprit = next((name for name, state in ended.items() if state and state["exitCode"]), "")
    if not (state := ended.get(culprit)):
        return replace(failure(Reason.LOST, "its pod ended without a word on its container"), pod=pod.name)
    code, reason = state["exitCode"], rules.TERMINATIONS.get(state.get("reason", ""), Reason.EXIT_CODE)
    if not code:
        return Outcome(State.SUCCEEDED, exit_code=0)
    message = {
        Reason.EXIT_CODE: describe_exit(code),
        Reason.OUT_OF_MEMORY: "killed for using more memory than it may",
    }.get(reason) or str(state.get("message") or "the node lost track of its container")[:1000]
    if culprit != pod.main:
        return Outcome(State.FAILED, reason, f"container {culprit}: {message}", code, pod.name, culprit)
    return Outcome(State.FAILED, reason, message, code, pod.name)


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
