"""What is particular to a manifest's own Job: Kubernetes decides its outcome, and others may suspend it."""

from jobtracker.backends.kubernetes.observing.observation import JOB_DELETED, Observation
from jobtracker.backends.kubernetes.observing.pods import PodView, condition, millis
from jobtracker.domain.facts import SUCCESS, Outcome, failure
from jobtracker.domain.job import Attempt
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import SECOND, Millis

# The controller notes a resumption a moment after it has made the pods, which may have started by then.
_NOTING_DELAY = 5 * SECOND


def outcome_of_job(observation: Observation, views: list[PodView]) -> Outcome | None:
    if observation.holds("Complete"):
        return SUCCESS
    if not (failed := observation.holds("Failed")):
        return JOB_DELETED if observation.is_deleted else None
    words = failed.get("message") or failed.get("reason")
    if failed.get("reason") == "DeadlineExceeded":
        return Outcome(State.TIMEOUT, Reason.TIME_LIMIT, words)
    # Kubernetes deletes the other pods when it gives up, and a pod that restarts in place too.
    outcomes = [view.outcome for view in views if view.outcome and view.outcome != SUCCESS]
    if explained := [outcome for outcome in outcomes if outcome.reason != Reason.LOST]:
        return explained[-1]
    crashes = [
        (view.pod, run) for view in views for run in view.pod.containers if run.exit_code not in (None, 0, 137, 143)
    ]
    if crashes:
        pod, run = crashes[-1]
        return Outcome(State.FAILED, Reason.EXIT_CODE, words, run.exit_code, pod.name, run.name)
    restarts_in_place = (
        observation.job and observation.job["spec"]["template"]["spec"].get("restartPolicy") == "OnFailure"
    )
    if outcomes and not restarts_in_place:
        return outcomes[-1]
    return failure(Reason.EXIT_CODE if restarts_in_place else Reason.LOST, words or "its Job failed")


def suspension(
    attempt: Attempt, observation: Observation, views: list[PodView], now: Millis
) -> tuple[Millis | None, ...]:
    """When the Job was suspended and when its work went on, as far as that is not on record."""
    if observation.job is None or attempt.started_at is None or attempt.stop:
        return None, None
    changed = condition(observation.job, "Suspended")
    changed_at = millis(changed.get("lastTransitionTime"))
    if changed.get("status") == "True":
        return changed_at, None
    if observation.job["spec"].get("suspend"):
        return now, None
    if changed_at is None or (attempt.running_since or 0) + _NOTING_DELAY >= changed_at:
        return None, None
    starts = [view.started_at for view in views if view.started_at and not view.told_to_stop]
    resumed_at = min((at for at in starts if at + _NOTING_DELAY >= changed_at), default=None)
    # Both came between two looks. Kubernetes keeps only the later time, so the last sign of life stands for the other.
    times = [at for view in views for run in view.pod.containers for at in (run.started_at, run.ended_at) if at]
    return max((at for at in times if at < (resumed_at or changed_at)), default=changed_at), resumed_at
