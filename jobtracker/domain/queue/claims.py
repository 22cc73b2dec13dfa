"""What a job that the backend has been given holds, or waits for."""

from collections import Counter
from collections.abc import Iterator

from jobtracker.domain.facts import PodState
from jobtracker.domain.job import Job
from jobtracker.domain.queue.needs import Lane, Needs, PodNeeds, needs_of
from jobtracker.domain.queue.occupancy import Candidate, Share
from jobtracker.domain.spec import Role
from jobtracker.domain.states import Phase, Reason, State
from jobtracker.domain.units import SECOND, Millis

# For how long a job that was admitted keeps its share while the cluster finds no node for it.
SHARE_KEPT = 8 * SECOND
_NOT_PLACED = (Reason.UNSCHEDULABLE, Reason.NAME_IN_USE, Reason.VOLUME, Reason.CONTAINER_CONFIG, Reason.QUOTA)


def has_claim(job: Job) -> bool:
    # After a restore, one with no attempt may be clearing away strays.
    is_clearing = job.phase is Phase.CLEARING and bool(job.attempts)
    return job.spec.managed and (job.live or (is_clearing and _is_returning(job)))


def claim_of(job: Job, lane: Lane, needs: Needs, now: Millis) -> Share | Candidate:
    """`needs` are those of the whole job, of which a part may have ended."""
    attempt, spec = job.attempt, job.spec
    offer = Candidate(
        *(job.id, lane, needs, spec.priority, job.time_limit, spec.grace, job.submitted_at),
        offered_at=attempt.planned_at,
        stranded=attempt.admitted_at is not None,
        # Kubernetes would count a manifest's deleted pod as a failure.
        withdrawable=not spec.is_native_job and attempt.handles is not None,
        avoids=frozenset(attempt.avoid),
        is_fenced=bool(attempt.fence),
    )
    if _is_returning(job):
        on_nodes = tuple(_on_nodes(job, needs)) if job.live and attempt.node_names else ()
        return Share(lane, Needs(()), 0, None, on_nodes, False, offer.stand_in()) if on_nodes else offer.stand_in()
    if (at := share_ends_at(job)) is not None and at <= now:
        return offer
    if attempt.admitted_at is None and not attempt.node_names:
        # It is an offer that has been told to stop.
        return Share(lane, Needs(()))
    if len(attempt.pods) > 1:
        offer = offer._replace(needs=needs_of(spec, [_pods_left(job, role) for role in spec.roles]))
    share = Share(lane, offer.needs, offer.span, attempt.running_since, tuple(_on_nodes(job, offer.needs)))
    if attempt.stop or attempt.outcome:
        return share._replace(span=spec.grace, since=attempt.stop_at)
    if attempt.admitted_at is None:
        placed = Counter(pod.role for pod in attempt.pods if pod.node and pod.state is not PodState.ENDED)
        is_whole = attempt.started_at is not None and not spec.is_native_job
        return share._replace(stand_in=None if is_whole else offer.rest([placed[role.name] for role in spec.roles]))
    is_placed = attempt.is_suspended or sum(1 for pod in attempt.pods if pod.node) >= len(attempt.nodes)
    return share._replace(borrowed=attempt.borrowed, awaited=frozenset(() if is_placed else attempt.nodes))


def share_ends_at(job: Job) -> Millis | None:
    """When a live job that the cluster does not start gives up its share. None if it is not such a job."""
    attempt = job.attempt
    if attempt.outcome or attempt.stop or job.spec.pinned_nodes or attempt.node_names:
        return None
    if attempt.admitted_at is None:
        return 0
    is_stuck = job.wait is not None and job.wait.reason in _NOT_PLACED
    return attempt.admitted_at + SHARE_KEPT if is_stuck else None


def _is_returning(job: Job) -> bool:
    """It is on its way back to the store, without having had its turn."""
    attempt = job.attempt
    if state := attempt.ends_as:
        return state is State.PENDING and (attempt.admitted_at is None or attempt.withdrawing)
    return attempt.withdrawing and not attempt.node_names


def _pods_left(job: Job, role: Role) -> int:
    """How many of the role's pods may yet run at once."""
    ended = [pod for pod in job.attempt.pods if pod.role == role.name and pod.state is PodState.ENDED]
    if not (policy := job.spec.manifest and job.spec.manifest.job_spec):
        return role.count if job.spec.is_native_job else max(role.count - len(ended), 0)
    succeeded = sum(1 for pod in ended if pod.main_run and pod.main_run.exit_code == 0)
    return max(min(role.count, (policy.get("completions") or role.count) - succeeded), 0)


def _on_nodes(job: Job, needs: Needs) -> Iterator[tuple[str, PodNeeds]]:
    """A pod that has no node yet is taken to go where it was meant to."""
    attempt, meant = job.attempt, iter(job.attempt.nodes or job.spec.pinned_nodes)
    if not needs.pods or attempt.is_suspended:
        return
    for role, pod_needs in zip(job.spec.roles, needs.pods, strict=True):
        expected = [node for _, node in zip(range(role.count), meant, strict=False)]
        pods = [pod for pod in attempt.pods if pod.role == role.name]
        actual = [pod.node for pod in pods if pod.node and (pod.state is not PodState.ENDED or len(attempt.pods) == 1)]
        nodes = [*actual, *(Counter(expected) - Counter(actual)).elements()][: max(pod_needs.replicas, len(actual))]
        yield from ((node, pod_needs) for node in nodes if pod_needs.requests)
