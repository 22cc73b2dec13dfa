"""Put a Job's status and its pods together into what is known about an attempt. This does no I/O of its own."""

from collections.abc import Iterator
from dataclasses import replace

from jobtracker.backends.kubernetes.observing import blame, native
from jobtracker.backends.kubernetes.observing.observation import JOB_DELETED, Lookups, Observation
from jobtracker.backends.kubernetes.observing.pods import DEADLINE_PASSED, DELETED, PodView, millis, read_pod
from jobtracker.backends.kubernetes.observing.waits import wait_of
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.decide import timeout
from jobtracker.domain.facts import SUCCESS, Observed, Outcome, Outlook, Pod, PodState, failure
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import Millis

_SUSPENDED_BY_OTHERS = failure(Reason.EVICTED, "its Job was suspended, by Kueue or by hand")


def index_of(raw: Json) -> int | None:
    index = raw["metadata"].get("annotations", {}).get(names.INDEX, "")
    return int(index) if index.isdecimal() else None


def lacks_something(job: Job, observation: Observation) -> bool:
    """Whether judging would rest on an object's absence, which a direct read must first confirm."""
    present = {raw["metadata"]["name"] for raw in observation.pods}
    recorded = [pod for pod in job.attempt.pods if pod.role == observation.role.name]
    if observation.job is None or any(pod.name not in present and pod.state is not PodState.ENDED for pod in recorded):
        return True
    if job.spec.is_native_job:
        # The pods' last status may still be on its way.
        return bool(observation.holds("Complete") or observation.holds("Failed"))
    counted = observation.indexes("completedIndexes") | observation.indexes("failedIndexes")
    return len(present | {pod.name for pod in recorded}) < observation.role.count and bool(
        counted - set(map(index_of, observation.pods))
    )


def observe(
    job: Job, observations: list[Observation], lookups: Lookups, now: Millis, start_patience: Millis
) -> Observed:
    by_role, first_rank, is_native = [], 0, job.spec.is_native_job
    for observation in observations:
        by_role.append([_with_node_checked(view, lookups) for view in _views(job, observation, first_rank)])
        first_rank += observation.role.count
    views = [view for role_views in by_role for view in role_views]
    gated = {raw["metadata"]["name"] for observation in observations for raw in observation.pods if names.is_gated(raw)}
    unended = [view for view in views if view.pod.state is not PodState.ENDED and view.pod.name not in gated]
    closed = all(
        observation.is_closed or observation.is_gated or (not is_native and len(role_views) >= observation.role.count)
        for observation, role_views in zip(observations, by_role, strict=True)
    )
    suspended_at = resumed_at = None
    if is_native:
        outcome = native.outcome_of_job(observations[0], views)
        interrupted = not (observations[0].holds("Complete") or observations[0].holds("Failed"))
        suspended_at, resumed_at = native.suspension(job.attempt, observations[0], views, now)
    else:
        outcome = _outcome_of_pods(job, observations, by_role)
        interrupted = any(view.interrupted for view in views) or len(views) < job.spec.pod_count
    stop_marked = all(s.job is None or names.stage_of(s.job) == names.STOPPED for s in observations)
    return Observed(
        needs_release=bool(gated)
        or any(observation.is_held and not observation.is_queued for observation in observations),
        pods=tuple(view.pod for view in views if view.pod.name),
        wait=None if outcome else wait_of(job, observations, views, lookups, now, start_patience),
        started_at=_started_at(job, views, ended=outcome is not None and job.attempt.stop is None),
        ended_at=_ended_at(job, observations[0], views),
        suspended_at=suspended_at,
        resumed_at=resumed_at,
        outcome=_with_kills_noted(outcome, views),
        earlier_failure=None if is_native else blame.earlier_failure(job.attempt.stop, views),
        stopped=closed and not unended and bool(outcome or job.attempt.stop),
        stop_sent=all(view.told_to_stop for view in unended) and (bool(unended) or stop_marked),
        interrupted=interrupted,
    )


def _views(job: Job, observation: Observation, first_rank: int) -> Iterator[PodView]:
    role, is_native = observation.role, job.spec.is_native_job
    recorded = {pod.name: pod for pod in job.attempt.pods if pod.role == role.name}
    completed = set() if is_native else observation.indexes("completedIndexes")
    ranks, next_rank = set(), max((pod.rank + 1 for pod in recorded.values()), default=0)
    for raw in sorted(
        observation.pods, key=lambda raw: (raw["metadata"]["creationTimestamp"], raw["metadata"]["name"])
    ):
        known, index = recorded.pop(raw["metadata"]["name"], None), index_of(raw)
        if index is None:
            index, next_rank = (known.rank, next_rank) if known else (next_rank, next_rank + 1)
        ranks.add(first_rank + index)
        view = read_pod(raw, role, first_rank + index, known, by_main=not is_native)
        yield (
            _counted_complete(view)
            if index in completed and view.outcome and view.outcome.reason == Reason.LOST
            else view
        )
    for pod in recorded.values():
        ranks.add(pod.rank)
        view = PodView(replace(pod, state=PodState.ENDED), replace(DELETED, pod=pod.name), interrupted=True)
        yield _counted_complete(view) if pod.rank - first_rank in completed else view
    # Pods that came and went between two looks.
    for index in set() if is_native else completed | observation.indexes("failedIndexes"):
        if first_rank + index not in ranks:
            view = PodView(Pod("", PodState.ENDED, role.name, first_rank + index), DELETED, interrupted=True)
            yield _counted_complete(view) if index in completed else view


def _counted_complete(view: PodView) -> PodView:
    """Kubernetes counts a pod as complete only if it succeeded before it was deleted."""
    return PodView(replace(view.pod, state=PodState.ENDED), SUCCESS)


def _with_node_checked(view: PodView, lookups: Lookups) -> PodView:
    pod, unexplained = view.pod, view.outcome is not None and view.outcome.reason == Reason.LOST
    if not pod.node or not (unexplained or pod.state is not PodState.ENDED):
        return view
    if not lookups.node_is_gone(pod.node, urgent=view.interrupted):
        return view
    outcome = Outcome(State.FAILED, Reason.NODE_LOST, f"the node {pod.node} is gone", pod=pod.name)
    return PodView(replace(pod, state=PodState.ENDED), outcome, interrupted=True)


def _outcome_of_pods(job: Job, observations: list[Observation], by_role: list[list[PodView]]) -> Outcome | None:
    deciding = [(s.role, views) for s, views in zip(observations, by_role, strict=True) if s.role.decides]
    if all(sum(view.outcome == SUCCESS for view in views) >= role.count for role, views in deciding):
        return SUCCESS
    if idle := _worker_that_left(observations, by_role):
        message = "a worker ended before the launcher could reach it; its command must keep running"
        return replace(failure(Reason.START_ERROR, message), pod=idle.pod.name)
    failed = [view for views in by_role for view in views if view.outcome not in (None, SUCCESS)]
    first = blame.first_failure(failed)
    if first is None or (first.outcome and first.outcome.reason == Reason.LOST):
        if any(observation.is_deleted for observation in observations):
            return JOB_DELETED
        if any(_is_suspended_by_others(job, observation) for observation in observations):
            return _SUSPENDED_BY_OTHERS
    if first and first.outcome and first.outcome.message == DEADLINE_PASSED.message:
        if first.pod.main_run is None and job.wait and job.wait.outlook is Outlook.MENDABLE:
            return failure(job.wait.reason, job.wait.message)
        return replace(first.outcome, message=timeout(job).message)
    return first.outcome if first else None


def _worker_that_left(observations: list[Observation], by_role: list[list[PodView]]) -> PodView | None:
    if any(view.pod.main_run for view in by_role[0]) or not any(view.pod.containers for view in by_role[0]):
        return None
    workers = (view for s, views in zip(observations, by_role, strict=True) if not s.role.decides for view in views)
    return next((view for view in workers if view.outcome == SUCCESS), None)


def _is_suspended_by_others(job: Job, observation: Observation) -> bool:
    if observation.job is None or not observation.job["spec"].get("suspend"):
        return False
    if observation.is_queued:
        return any(pod.node for pod in job.attempt.pods if pod.role == observation.role.name)
    return names.stage_of(observation.job) == names.RELEASED


def _with_kills_noted(outcome: Outcome | None, views: list[PodView]) -> Outcome | None:
    """A script can go on, and exit with 0, after the kernel has killed one of its steps."""
    if outcome != SUCCESS or not any(run.out_of_memory for view in views for run in view.pod.containers):
        return outcome
    return replace(SUCCESS, message="one of its processes was killed for using more memory than it may")


def _started_at(job: Job, views: list[PodView], ended: bool) -> Millis | None:
    """A gang runs once all of it does."""
    starts = [view.started_at for view in views if view.started_at]
    if job.spec.is_gang and len(starts) >= job.spec.pod_count:
        return max(starts)
    return min(starts, default=None) if ended or not job.spec.is_gang else None


def _ended_at(job: Job, first: Observation, views: list[PodView]) -> Millis | None:
    if job.spec.is_gang and first.role.name == "launcher" and job.attempt.stop and not job.attempt.stop.imposed:
        # Stopping the idle workers is no part of the work, and under cron it comes a pass later.
        views = views[:1]
    ends = [view.ended_at for view in views]
    if ends and None not in ends:
        return max(end for end in ends if end)
    final = first.holds("Complete") or first.holds("Failed")
    return millis(final.get("lastTransitionTime")) if len(job.spec.roles) == 1 else None
