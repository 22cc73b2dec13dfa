"""Put Jobs' statuses and their pods together into what is known about an attempt. This does no I/O of its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jobtracker.backends.kubernetes.observing import blame, native
from jobtracker.backends.kubernetes.observing.cache import GONE
from jobtracker.backends.kubernetes.observing.observation import JOB_DELETED, Lookups, Observation
from jobtracker.backends.kubernetes.observing.pods import DELETED, PodView, millis, read_pod
from jobtracker.backends.kubernetes.observing.waits import wait_of
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.decide import timeout
from jobtracker.domain.facts import SUCCESS, Observed, Outcome, Outlook, Pod, PodState, failure
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.spec import Role
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import Millis

_SUSPENDED_BY_OTHERS = failure(Reason.EVICTED, "its Job was suspended, by Kueue or by hand")
_WORKER_LEFT = failure(
    Reason.START_ERROR, "a worker ended before the launcher could reach it; its command must keep running"
)


class _RolePods(NamedTuple):
    role: Role
    views: list[PodView]


def needs_fresh_read(job: Job, observation: Observation) -> bool:
    """Whether a conclusion would rest on something that the cache lacks, which the server must first confirm."""
    present = {raw["metadata"]["name"] for raw in observation.pods}
    recorded = [pod for pod in job.attempt.pods if pod.role == observation.role.name]
    if observation.job is None or any(pod.name not in present and pod.state is not PodState.ENDED for pod in recorded):
        return True
    if job.spec.is_native_job:
        # The pods' last status may still be on its way.
        return bool(observation.final_condition)
    if not (job.attempt.stop or job.attempt.outcome) and _has_newly_deleted_pod(observation, recorded):
        # Its Job may have been suspended or deleted first, and the two have watches of their own.
        return True
    if len(present | {pod.name for pod in recorded}) >= observation.role.count:
        return False
    return bool(observation.ended_indexes - set(map(_index_of, observation.pods)))


def observe(
    job: Job, observations: list[Observation], lookups: Lookups, now: Millis, start_patience: Millis
) -> Observed:
    """What is known about the job's latest attempt, from one observation for each of its roles, in their order."""
    roles, is_native = _read_roles(job, observations, lookups, now), job.spec.is_native_job
    views = [view for one in roles for view in one.views]
    gated = {raw["metadata"]["name"] for one in observations for raw in one.pods if names.is_gated(raw)}
    unended = [view for view in views if view.pod.state is not PodState.ENDED and view.pod.name not in gated]
    nothing_can_start = all(
        one.makes_no_more_pods or one.is_gated or (not is_native and len(role.views) >= one.role.count)
        for one, role in zip(observations, roles, strict=True)
    )
    suspension = native.NO_SUSPENSION
    if is_native:
        outcome = native.outcome_of_job(observations[0], views)
        interrupted = not observations[0].final_condition
        suspension = native.suspension(job.attempt, observations[0], views, now)
    else:
        outcome = _outcome_of_pods(job, observations, roles)
        interrupted = any(view.interrupted for view in views) or len(views) < job.spec.pod_count
    if unended:
        stop_sent = all(view.told_to_stop for view in unended)
    else:
        stop_sent = all(one.job is None or names.stage_of(one.job) == names.STOPPED for one in observations)
    gone_at = native.vanished_by(job, observations[0], now) if is_native else now
    pods = _with_ends_noted(job, [view.pod for view in views if view.pod.name], gone_at)
    return Observed(
        needs_release=bool(gated) or any(one.is_held and not one.is_queued for one in observations),
        pods=pods,
        wait=None if outcome else wait_of(job, observations, views, lookups, now, start_patience),
        started_at=_started_at(job, views, ended_by_itself=outcome is not None and job.attempt.stop is None),
        ended_at=_ended_at(job, observations[0], views, pods),
        suspended_at=suspension.suspended_at,
        resumed_at=suspension.resumed_at,
        outcome=_with_memory_kills_noted(outcome, views),
        earlier_failure=None if is_native else blame.earlier_failure(job.attempt.stop, views),
        stopped=nothing_can_start and not unended and bool(outcome or job.attempt.stop),
        stop_sent=stop_sent,
        interrupted=interrupted,
    )


def _with_ends_noted(job: Job, pods: list[Pod], at: Millis) -> tuple[Pod, ...]:
    """A pod that has just been found gone stops being billed `at` this time, though others may go on."""
    if job.spec.pod_count == 1 and not job.spec.is_native_job:
        return tuple(pods)
    seen_at = {pod.name: pod.gone_at for pod in job.attempt.pods if pod.state is PodState.ENDED}
    return tuple(
        replace(pod, gone_at=seen_at.get(pod.name, at)) if pod.state is PodState.ENDED and not pod.ended_at else pod
        for pod in pods
    )


def _has_newly_deleted_pod(observation: Observation, recorded: list[Pod]) -> bool:
    deleted = (raw for raw in observation.pods if GONE in raw or "deletionTimestamp" in raw["metadata"])
    ended = (pod.name for pod in recorded if pod.state is PodState.ENDED)
    return bool({raw["metadata"]["name"] for raw in deleted}.difference(ended))


def _index_of(raw: Json) -> int | None:
    index = raw["metadata"].get("annotations", {}).get(names.INDEX, "")
    return int(index) if index.isdecimal() else None


def _creation_order(raw: Json) -> tuple[str, str]:
    return raw["metadata"]["creationTimestamp"], raw["metadata"]["name"]


def _read_roles(job: Job, observations: list[Observation], lookups: Lookups, now: Millis) -> list[_RolePods]:
    """Ranks are numbered through all the roles."""
    roles, first_rank = [], 0
    for observation in observations:
        views = [_with_node_checked(view, lookups) for view in _read_pods(job, observation, first_rank, now)]
        roles.append(_RolePods(observation.role, views))
        first_rank += observation.role.count
    return roles


def _read_pods(job: Job, observation: Observation, first_rank: int, now: Millis) -> Iterator[PodView]:
    """Every pod that a role is known to have had, whether or not it still exists."""
    role, is_native = observation.role, job.spec.is_native_job
    recorded = {pod.name: pod for pod in job.attempt.pods if pod.role == role.name}
    completed = set() if is_native else observation.completed_indexes
    # The pods of a Job that is not Indexed are numbered in the order in which they appear.
    next_index = max((pod.rank + 1 for pod in recorded.values()), default=0)
    seen_indexes = set()

    for raw in sorted(observation.pods, key=_creation_order):
        known, index = recorded.pop(raw["metadata"]["name"], None), _index_of(raw)
        if index is None and known:
            index = known.rank
        elif index is None:
            index, next_index = next_index, next_index + 1
        seen_indexes.add(index)
        view = read_pod(
            raw, role, first_rank + index, known, now, main_decides=not is_native, named_gpus=job.spec.named_gpus
        )
        yield _completed(view.pod) if index in completed and _is_lost(view) else view

    # On record, but no longer in the cluster.
    for pod in recorded.values():
        seen_indexes.add(pod.rank - first_rank)
        if pod.rank - first_rank in completed:
            yield _completed(pod)
        else:
            yield PodView(replace(pod, state=PodState.ENDED), replace(DELETED, pod=pod.name), interrupted=True)

    # Created and deleted between two passes, so that only the Job's status tells of them. They have no name.
    for index in () if is_native else observation.ended_indexes:
        if index not in seen_indexes:
            pod = Pod("", PodState.ENDED, role.name, first_rank + index)
            yield _completed(pod) if index in completed else PodView(pod, DELETED, interrupted=True)


def _is_lost(view: PodView) -> bool:
    return view.outcome is not None and view.outcome.reason == Reason.LOST


def _completed(pod: Pod) -> PodView:
    """A deleted pod that its Job counts as complete, which it does only if the pod succeeded before the deletion."""
    ended = replace(pod, state=PodState.ENDED)
    return PodView(ended, SUCCESS, ended_at=ended.ended_at)


def _with_node_checked(view: PodView, lookups: Lookups) -> PodView:
    """A node that has been deleted will never report the end of its pod, and explains one that has vanished."""
    pod = view.pod
    if not pod.node or (pod.state is PodState.ENDED and not _is_lost(view)):
        return view
    if not lookups.node_is_gone(pod.node, urgent=view.interrupted):
        return view
    outcome = Outcome(State.FAILED, Reason.NODE_LOST, f"the node {pod.node} is gone", pod=pod.name)
    return PodView(replace(pod, state=PodState.ENDED), outcome, interrupted=True)


def _outcome_of_pods(job: Job, observations: list[Observation], roles: list[_RolePods]) -> Outcome | None:
    """Success once all the deciding pods have succeeded; failure as soon as any pod has failed."""
    if all(sum(view.outcome == SUCCESS for view in views) >= role.count for role, views in roles if role.decides):
        return SUCCESS
    if worker := _worker_that_ended_early(roles):
        return replace(_WORKER_LEFT, pod=worker.pod.name)
    first = blame.first_failure(view for one in roles for view in one.views if view.outcome not in (None, SUCCESS))
    if first is None or _is_lost(first):
        if any(observation.is_deleted for observation in observations):
            return JOB_DELETED
        if any(_is_suspended_by_others(job, observation) for observation in observations):
            return _SUSPENDED_BY_OTHERS
    if first is None or first.outcome is None:
        return None
    if first.outcome.reason != Reason.TIME_LIMIT:
        return first.outcome
    # A pod's deadline also runs while it waits for its image or a volume, and then that wait is the reason.
    if first.pod.main_run is None and job.wait and job.wait.outlook is Outlook.MENDABLE:
        return failure(job.wait.reason, job.wait.message)
    return replace(first.outcome, message=timeout(job).message)


def _worker_that_ended_early(roles: list[_RolePods]) -> PodView | None:
    """An MPI worker that exited with 0 while the launcher's init container was still waiting for it."""
    launchers = [view.pod for view in roles[0].views]
    if any(pod.main_run for pod in launchers) or not any(pod.containers for pod in launchers):
        return None
    workers = (view for role, views in roles if not role.decides for view in views)
    return next((view for view in workers if view.outcome == SUCCESS), None)


def _is_suspended_by_others(job: Job, observation: Observation) -> bool:
    if observation.job is None or not observation.job["spec"].get("suspend"):
        return False
    if observation.is_queued:
        # Kueue also keeps a Job suspended until it first admits it.
        return any(pod.node for pod in job.attempt.pods if pod.role == observation.role.name)
    return names.stage_of(observation.job) == names.RELEASED


def _with_memory_kills_noted(outcome: Outcome | None, views: list[PodView]) -> Outcome | None:
    """A script can go on, and exit with 0, after the kernel has killed one of its steps."""
    if outcome != SUCCESS or not any(run.out_of_memory for view in views for run in view.pod.containers):
        return outcome
    return replace(SUCCESS, message="one of its processes was killed for using more memory than it may")


def _started_at(job: Job, views: list[PodView], ended_by_itself: bool) -> Millis | None:
    """A gang starts with its last pod. One that ends before all have started counts from its first."""
    starts = [view.started_at for view in views if view.started_at]
    if job.spec.is_gang and len(starts) >= job.spec.pod_count:
        return max(starts)
    return min(starts, default=None) if ended_by_itself or not job.spec.is_gang else None


def _ended_at(job: Job, first: Observation, views: list[PodView], pods: tuple[Pod, ...]) -> Millis | None:
    """When the last pod ended. If a pod's time is unknown: when the Job ended, or else a native Job's pods went."""
    if job.spec.is_gang and first.role.name == "launcher" and job.attempt.stop and not job.attempt.stop.imposed:
        # Stopping the idle workers is no part of the work, and under cron it comes a pass later.
        views = views[:1]
    ends = [view.ended_at for view in views]
    if ends and all(ends):
        return max(filter(None, ends))
    if job.spec.is_native_job and not first.final_condition:
        return max(filter(None, (pod.ended_at or pod.gone_at for pod in pods)), default=None)
    return millis(first.final_condition.get("lastTransitionTime")) if len(job.spec.roles) == 1 else None
