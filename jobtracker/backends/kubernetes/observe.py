"""Put a Job's status and its pods together into what is known about an attempt. This does no I/O of its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

from jobtracker.backends.kubernetes import blame, names, rules
from jobtracker.backends.kubernetes.pods import (
    DEADLINE_PASSED,
    DELETED,
    PodView,
    condition,
    has_started,
    millis,
    read_pod,
)
from jobtracker.domain.decide import timeout
from jobtracker.domain.facts import SUCCESS, Observed, Outcome, Outlook, Pod, PodState, Wait, failure
from jobtracker.domain.job import Job
from jobtracker.domain.spec import Json, Role
from jobtracker.domain.states import Reason, State

_JOB_DELETED = failure(Reason.LOST, "its Job was deleted")
_SUSPENDED_BY_OTHERS = failure(Reason.EVICTED, "its Job was suspended, by Kueue or by hand")
_URGENCY = {Outlook.HOPELESS: 0, Outlook.MENDABLE: 1, Outlook.OPEN: 2}


class Sighting(NamedTuple):
    """One role's Job, or None if it is gone, and that Job's pods."""

    role: Role
    job: Json | None
    pods: list[Json]

    def holds(self, kind: str) -> Json:
        found = condition(self.job or {}, kind)
        return found if found.get("status") == "True" else {}

    def indexes(self, field: str) -> set[int]:
        spans = [span.split("-") for span in ((self.job or {}).get("status", {}).get(field) or "").split(",") if span]
        return {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}

    @property
    def is_deleted(self) -> bool:
        return self.job is None or "deletionTimestamp" in self.job["metadata"]

    @property
    def is_closed(self) -> bool:
        """Whether Kubernetes will make no more pods for it."""
        stopped = self.job is not None and names.stage_of(self.job) == names.STOPPED and self.holds("Suspended")
        return bool(self.is_deleted or stopped or self.holds("Complete") or self.holds("Failed"))


class Lookups(Protocol):
    """Evidence that costs a request, and is asked for only when needed."""

    def warning(self, uid: str) -> Json | None: ...

    def node_is_gone(self, name: str, *, urgent: bool) -> bool: ...


def index_of(raw: Json) -> int | None:
    index = raw["metadata"].get("annotations", {}).get(names.INDEX, "")
    return int(index) if index.isdecimal() else None


def lacks_something(job: Job, sighting: Sighting) -> bool:
    """Whether judging would rest on an object's absence, which a direct read must first confirm."""
    present = {raw["metadata"]["name"] for raw in sighting.pods}
    recorded = [pod for pod in job.attempt.pods if pod.role == sighting.role.name]
    if sighting.job is None or any(pod.name not in present and pod.state is not PodState.ENDED for pod in recorded):
        return True
    if job.spec.is_native_job:
        # The pods' last status may still be on its way.
        return bool(sighting.holds("Complete") or sighting.holds("Failed"))
    counted = sighting.indexes("completedIndexes") | sighting.indexes("failedIndexes")
    return len(present | {pod.name for pod in recorded}) < sighting.role.count and bool(
        counted - set(map(index_of, sighting.pods))
    )


def observe(job: Job, sightings: list[Sighting], lookups: Lookups) -> Observed:
    by_role, first_rank = [], 0
    for sighting in sightings:
        by_role.append([_with_node_checked(view, lookups) for view in _views(job, sighting, first_rank)])
        first_rank += sighting.role.count
    views = [view for role_views in by_role for view in role_views]
    gated = {raw["metadata"]["name"] for sighting in sightings for raw in sighting.pods if names.is_gated(raw)}
    unended = [view for view in views if view.pod.state is not PodState.ENDED and view.pod.name not in gated]
    # Under Kueue a new pod is gated, and so inert.
    closed = names.is_queued_by_kueue(job) or all(
        sighting.is_closed or (not job.spec.is_native_job and len(role_views) >= sighting.role.count)
        for sighting, role_views in zip(sightings, by_role, strict=True)
    )
    if job.spec.is_native_job:
        verdict = _verdict_of_job(sightings[0], views)
        interrupted = not (sightings[0].holds("Complete") or sightings[0].holds("Failed"))
    else:
        verdict = _verdict_of_pods(job, sightings, by_role)
        interrupted = any(view.interrupted for view in views) or len(views) < job.spec.pod_count
    stopped = closed and not unended and bool(verdict or job.attempt.stop)
    stop_marked = all(s.job is None or names.stage_of(s.job) == names.STOPPED for s in sightings)
    ends = [view.pod.main_run.ended_at if view.pod.main_run else None for view in views]
    return Observed(
        needs_release=bool(gated) if names.is_queued_by_kueue(job) else any(map(_is_held, sightings)),
        pods=tuple(view.pod for view in views if view.pod.name),
        wait=None if verdict else _wait(job, sightings, views, lookups),
        started_at=_started_at(job, views, ended=verdict is not None and job.attempt.stop is None),
        ended_at=_ended_at(job, sightings[0], ends),
        verdict=verdict,
        earlier_failure=None if job.spec.is_native_job else blame.earlier_failure(job.attempt.stop, views),
        stopped=stopped,
        stop_sent=all(view.told_to_stop for view in unended) and (bool(unended) or stop_marked),
        interrupted=interrupted,
    )


def _is_held(sighting: Sighting) -> bool:
    return sighting.job is not None and names.stage_of(sighting.job) == names.HELD


def _views(job: Job, sighting: Sighting, first_rank: int) -> Iterator[PodView]:
    role, native = sighting.role, job.spec.is_native_job
    recorded = {pod.name: pod for pod in job.attempt.pods if pod.role == role.name}
    completed = set() if native else sighting.indexes("completedIndexes")
    ranks, next_rank = set(), max((pod.rank + 1 for pod in recorded.values()), default=0)
    for raw in sorted(sighting.pods, key=lambda raw: (raw["metadata"]["creationTimestamp"], raw["metadata"]["name"])):
        known, index = recorded.pop(raw["metadata"]["name"], None), index_of(raw)
        if index is None:
            index, next_rank = (known.rank, next_rank) if known else (next_rank, next_rank + 1)
        ranks.add(first_rank + index)
        view = read_pod(raw, role, first_rank + index, known)
        yield (
            _counted_complete(view)
            if index in completed and view.verdict and view.verdict.reason == Reason.LOST
            else view
        )
    for pod in recorded.values():
        ranks.add(pod.rank)
        view = PodView(replace(pod, state=PodState.ENDED), replace(DELETED, pod=pod.name), interrupted=True)
        yield _counted_complete(view) if pod.rank - first_rank in completed else view
    # Pods that came and went between two looks.
    for index in set() if native else completed | sighting.indexes("failedIndexes"):
        if first_rank + index not in ranks:
            view = PodView(Pod("", PodState.ENDED, role.name, first_rank + index), DELETED, interrupted=True)
            yield _counted_complete(view) if index in completed else view


def _counted_complete(view: PodView) -> PodView:
    """Kubernetes counts a pod as complete only if it succeeded before it was deleted."""
    return PodView(replace(view.pod, state=PodState.ENDED), SUCCESS)


def _with_node_checked(view: PodView, lookups: Lookups) -> PodView:
    pod, unexplained = view.pod, view.verdict is not None and view.verdict.reason == Reason.LOST
    if not pod.node or not (unexplained or pod.state is not PodState.ENDED):
        return view
    if not lookups.node_is_gone(pod.node, urgent=view.interrupted):
        return view
    verdict = Outcome(State.FAILED, Reason.NODE_LOST, f"the node {pod.node} is gone", pod=pod.name)
    return PodView(replace(pod, state=PodState.ENDED), verdict, interrupted=True)


def _verdict_of_pods(job: Job, sightings: list[Sighting], by_role: list[list[PodView]]) -> Outcome | None:
    deciding = [(s.role, views) for s, views in zip(sightings, by_role, strict=True) if s.role.decides]
    if all(sum(view.verdict == SUCCESS for view in views) >= role.count for role, views in deciding):
        return SUCCESS
    failed = [view for views in by_role for view in views if view.verdict not in (None, SUCCESS)]
    first = blame.first_failure(failed)
    if first is None or (first.verdict and first.verdict.reason == Reason.LOST):
        if any(sighting.is_deleted for sighting in sightings):
            return _JOB_DELETED
        if any(_is_suspended_by_others(job, sighting) for sighting in sightings):
            return _SUSPENDED_BY_OTHERS
    if first and first.verdict and first.verdict.message == DEADLINE_PASSED.message:
        if first.pod.main_run is None and job.wait and job.wait.outlook is Outlook.MENDABLE:
            return failure(job.wait.reason, job.wait.message)
        return replace(first.verdict, message=timeout(job).message)
    return first.verdict if first else None


def _is_suspended_by_others(job: Job, sighting: Sighting) -> bool:
    if sighting.job is None or not sighting.job["spec"].get("suspend"):
        return False
    if names.is_queued_by_kueue(job):
        return any(pod.node for pod in job.attempt.pods if pod.role == sighting.role.name)
    return names.stage_of(sighting.job) == names.RELEASED


def _verdict_of_job(sighting: Sighting, views: list[PodView]) -> Outcome | None:
    if sighting.holds("Complete"):
        return SUCCESS
    if not (failed := sighting.holds("Failed")):
        return _JOB_DELETED if sighting.is_deleted else None
    words = failed.get("message") or failed.get("reason")
    if failed.get("reason") == "DeadlineExceeded":
        return Outcome(State.TIMEOUT, Reason.TIME_LIMIT, words)
    # Kubernetes deletes the other pods when it gives up, and a pod that restarts in place too.
    verdicts = [view.verdict for view in views if view.verdict and view.verdict != SUCCESS]
    if explained := [verdict for verdict in verdicts if verdict.reason != Reason.LOST]:
        return explained[-1]
    crashes = [
        (view.pod, run) for view in views for run in view.pod.containers if run.exit_code not in (None, 0, 137, 143)
    ]
    if crashes:
        pod, run = crashes[-1]
        return Outcome(State.FAILED, Reason.EXIT_CODE, words, run.exit_code, pod.name, run.name)
    restarts_in_place = sighting.job and sighting.job["spec"]["template"]["spec"].get("restartPolicy") == "OnFailure"
    return failure(Reason.EXIT_CODE if restarts_in_place else Reason.LOST, words or "its Job failed")


def _started_at(job: Job, views: list[PodView], ended: bool) -> int | None:
    """A gang runs once all of it does."""
    firsts = (next((run for run in view.pod.containers if run.name == view.pod.main), None) for view in views)
    starts = [run.started_at for run in firsts if run and run.started_at]
    if job.spec.is_gang and len(starts) >= job.spec.pod_count:
        return max(starts)
    return min(starts, default=None) if ended or not job.spec.is_gang else None


def _ended_at(job: Job, first: Sighting, ends: list[int | None]) -> int | None:
    if (
        job.spec.is_gang
        and first.role.name == "launcher"
        and ends
        and job.attempt.stop
        and not job.attempt.stop.imposed
    ):
        # Stopping the idle workers is no part of the work, and under cron it comes a pass later.
        ends = ends[:1]
    if ends and None not in ends:
        return max(end for end in ends if end)
    final = first.holds("Complete") or first.holds("Failed")
    return millis(final.get("lastTransitionTime")) if len(job.spec.roles) == 1 else None


def _wait(job: Job, sightings: list[Sighting], views: list[PodView], lookups: Lookups) -> Wait | None:
    waits = [view.wait for view in views]
    for sighting in sightings:
        if sighting.job is None or job.attempt.stop:
            continue
        if sighting.job["spec"].get("suspend"):
            if names.is_queued_by_kueue(job):
                waits.append(Wait(Reason.QUOTA, "Kueue has not admitted it"))
        elif len(sighting.pods) < sighting.role.count and (event := lookups.warning(sighting.job["metadata"]["uid"])):
            waits.append(rules.wait_by(rules.POD_REFUSED, event["message"], event["message"]))
        for raw in filter(_is_being_set_up, sighting.pods):
            if event := lookups.warning(raw["metadata"]["uid"]):
                waits.append(rules.wait_by(rules.POD_WARNINGS, event["reason"], event["message"]))
    return min(filter(None, waits), key=lambda wait: _URGENCY[wait.outlook], default=None)


def _is_being_set_up(raw: Json) -> bool:
    """Once its sandbox is ready, a warning about its volumes is out of date."""
    ready = condition(raw, "PodReadyToStartContainers").get("status") == "True"
    return bool(raw.get("status", {}).get("startTime")) and not ready and not has_started(raw)
