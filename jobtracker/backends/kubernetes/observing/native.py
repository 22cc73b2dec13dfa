"""A *native* Job is a batch/v1 Job from a manifest. Kubernetes decides its outcome, and others may suspend it."""

from typing import NamedTuple

from jobtracker.backends.kubernetes.observing.observation import JOB_DELETED, Observation
from jobtracker.backends.kubernetes.observing.pods import PodView, condition, millis
from jobtracker.domain.facts import SUCCESS, Outcome, failure
from jobtracker.domain.job import Attempt, Job
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import SECOND, Millis

# The controller sets `Suspended` to false a moment after it has made the new pods, which may have started by then.
_CONDITION_LAG = 5 * SECOND
# Still running, succeeded, or ended by the SIGKILL or SIGTERM of a deletion.
_NOT_A_CRASH = (None, 0, 137, 143)


class Suspension(NamedTuple):
    suspended_at: Millis | None = None
    resumed_at: Millis | None = None


NO_SUSPENSION = Suspension()


def outcome_of_job(observation: Observation, views: list[PodView]) -> Outcome | None:
    """The Job's condition says whether it failed, and its pods say why."""
    if observation.true_condition("Complete"):
        return SUCCESS
    if not (failed := observation.true_condition("Failed")):
        return JOB_DELETED if observation.is_deleted else None
    message = failed.get("message") or failed.get("reason")
    if failed.get("reason") == "DeadlineExceeded":
        return Outcome(State.TIMEOUT, Reason.TIME_LIMIT, message)
    # A Job that fails deletes its unfinished pods, so a pod's deletion is the last explanation to be used.
    failures = [view.outcome for view in views if view.outcome and view.outcome != SUCCESS]
    if explained := [outcome for outcome in failures if outcome.reason != Reason.LOST]:
        return explained[-1]
    restarts = observation.job and observation.job["spec"]["template"]["spec"].get("restartPolicy") == "OnFailure"
    # Where containers do not restart, the exit code of a pod that is being deleted is only its answer to SIGTERM.
    suspects = [view.pod for view in views if restarts or not view.told_to_stop]
    crashes = [(pod, run) for pod in suspects for run in pod.containers if run.exit_code not in _NOT_A_CRASH]
    if crashes:
        pod, run = crashes[-1]
        return Outcome(State.FAILED, Reason.EXIT_CODE, message, run.exit_code, pod.name, run.name)
    if restarts:
        return failure(Reason.EXIT_CODE, message or "its Job failed")
    return failures[-1] if failures else failure(Reason.LOST, message or "its Job failed")


def vanished_by(job: Job, observation: Observation, now: Millis) -> Millis:
    """The latest time at which a pod that is now gone can have ended. Under cron, `now` may be long after that."""
    suspended_at = millis(observation.true_condition("Suspended").get("lastTransitionTime"))
    if observation.job is None or suspended_at is None or (job.wait and job.wait.for_node):
        return now
    # Suspending a Job deletes its pods.
    last_start = max((pod.started_at or 0 for pod in job.attempt.pods), default=0)
    grace: Millis = observation.job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] * SECOND
    return min(now, max(suspended_at, last_start) + grace)


def suspension(attempt: Attempt, observation: Observation, views: list[PodView], now: Millis) -> Suspension:
    """When someone else suspended the Job and when its work resumed, as far as that is not on record."""
    if observation.job is None or attempt.started_at is None or attempt.stop:
        return NO_SUSPENSION
    suspended = condition(observation.job, "Suspended")
    changed_at = millis(suspended.get("lastTransitionTime"))
    if suspended.get("status") == "True":
        return Suspension(changed_at)
    if observation.job["spec"].get("suspend"):
        return Suspension(now)
    if changed_at is None or (attempt.running_since or 0) + _CONDITION_LAG >= changed_at:
        return NO_SUSPENSION
    starts = [view.started_at for view in views if view.started_at and not view.told_to_stop]
    resumed_at = min((at for at in starts if at + _CONDITION_LAG >= changed_at), default=None)
    # The condition now holds only the time of the resumption. If no pass saw the suspension, the last start or end
    # of a container before then stands in for its time.
    times = [at for view in views for run in view.pod.containers for at in (run.started_at, run.ended_at) if at]
    suspended_at = max((at for at in times if at < (resumed_at or changed_at)), default=changed_at)
    return Suspension(suspended_at, resumed_at)
