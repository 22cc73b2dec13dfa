"""The next step for one job, given what its backend shows and the time.

Decisions are level-triggered: they depend on how things stand, never on what changed. A step is either an
event to record or an action, and an action is only taken once the events before it are durable.
"""

from dataclasses import dataclass, replace

from jobtracker.domain import events as ev
from jobtracker.domain.facts import CANCELLATION, SUSPENSION, Observed, Outcome, Outlook, PodState, Wait, failure
from jobtracker.domain.job import Attempt, Job, apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.results import read_result
from jobtracker.domain.retries import retry_delay
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import MINUTE, SECOND, Millis, format_duration

# Kubernetes rounds start times down to the second; without this a job could lose up to a second of its limit.
START_ROUNDING = SECOND
# The scheduler and the kubelet reword the same cause all the time, and the log is for ever.
REWORDING_INTERVAL = 5 * MINUTE


@dataclass(frozen=True, slots=True)
class Create:
    pass


@dataclass(frozen=True, slots=True)
class Release:
    pass


@dataclass(frozen=True, slots=True)
class Stop:
    pass


@dataclass(frozen=True, slots=True)
class ReadLogs:
    pass


@dataclass(frozen=True, slots=True)
class Reap:
    volumes: bool


Action = Create | Release | Stop | ReadLogs | Reap
Step = ev.JobEvent | Action | None


def plan(job: Job, seen: Observed | None, now: Millis, policy: Policy) -> tuple[list[ev.JobEvent], Action | None]:
    """Every event that follows from `seen`, and the action that they lead up to."""
    events: list[ev.JobEvent] = []
    while (step := decide(job, seen, now, policy)) is not None:
        if isinstance(step, Action):
            return events, step
        events.append(step)
        job = apply(job, step, now)
    return events, None


def decide(job: Job, seen: Observed | None, now: Millis, policy: Policy) -> Step:
    """`seen` is None when the backend was not asked."""
    if not job.live:
        return _between_attempts(job, seen, now)
    attempt = job.attempt
    if attempt.outcome is not None:
        return _after_work(job, attempt.outcome, seen, now, policy)
    if attempt.handles is None:
        return _before_creation(job, seen, now)
    if job.cancel and job.cancel.force:
        return ev.WorkEnded(now, replace(CANCELLATION, message="forced: the work was not seen to stop"), True)
    if seen is None:
        return None
    if seen.blocked:
        return _note_wait(job, seen.blocked, now)
    return _note_progress(attempt, seen) or _steer(job, seen, now, policy)


def limit_expires_at(job: Job) -> Millis | None:
    if not job.live or job.time_limit is None or job.attempt.started_at is None or job.attempt.stop:
        return None
    # A node whose clock is behind can report a start from before the launch.
    return max(job.attempt.started_at + START_ROUNDING, job.attempt.planned_at) + job.time_limit


def _between_attempts(job: Job, seen: Observed | None, now: Millis) -> Step:
    if job.outcome is None:
        if job.cancel:
            return ev.Finished(now, CANCELLATION)
        if job.not_before is not None and now >= job.not_before:
            return ev.DelayOver()
    if job.reap_at is None or now < job.reap_at:
        return None
    if seen and seen.blocked:
        return None if job.outcome else _note_wait(job, seen.blocked, now)
    return Reap(volumes=job.outcome is not None)


def _before_creation(job: Job, seen: Observed | None, now: Millis) -> Step:
    # Nothing is released before its creation is on record, so whatever may exist is inert.
    if cause := _requested_stop(job):
        return ev.WorkEnded(now, cause)
    if seen is None:
        return None
    if seen.handles:
        return ev.AttemptCreated(seen.handles)
    if seen.blocked is None:
        return Create()
    if seen.blocked.outlook is Outlook.HOPELESS:
        return ev.WorkEnded(now, failure(seen.blocked.reason, seen.blocked.message))
    return _note_wait(job, seen.blocked, now)


def _note_progress(attempt: Attempt, seen: Observed) -> Step:
    recorded = {pod.name: pod for pod in attempt.pods}
    if changed := tuple(pod for pod in seen.pods if recorded.get(pod.name) != pod):
        return ev.PodsChanged(changed)
    if attempt.started_at is None and seen.started_at is not None:
        return ev.Started(seen.started_at)
    return None


def _steer(job: Job, seen: Observed, now: Millis, policy: Policy) -> Step:
    attempt = job.attempt
    if seen.stopped and (outcome := _final_outcome(attempt, seen)):
        return ev.WorkEnded(now if seen.ended_at is None else seen.ended_at, outcome)
    if not job.spec.managed:
        return _note_wait(job, seen.wait, now)
    if attempt.stop:
        return _await_stop(job, attempt.stop.cause, seen, now, policy)
    if seen.verdict:
        return ev.StopRequested(seen.verdict, imposed=False)
    if cause := _requested_stop(job) or _overrun(job, seen, now) or _given_up(job, seen, now, policy):
        return ev.StopRequested(cause)
    if seen.needs_release:
        return Release()
    return _check_stall(job, seen, now) or _note_wait(job, seen.wait, now)


def _final_outcome(attempt: Attempt, seen: Observed) -> Outcome | None:
    stop = attempt.stop
    if stop is None or (stop.imposed and seen.verdict and not seen.interrupted):
        return seen.verdict
    if stop.cause.exit_code is not None:
        return seen.earlier_failure or stop.cause
    culprit = next((pod for pod in attempt.pods if stop.cause.pod in (None, pod.name)), None)
    run = culprit.main_run if culprit else None
    return replace(stop.cause, exit_code=run.exit_code if run else None)


def _await_stop(job: Job, cause: Outcome, seen: Observed, now: Millis, policy: Policy) -> Step:
    if not seen.stop_sent:
        return Stop()
    overdue = now - job.attempt.stop_at - job.spec.grace
    if policy.node_patience is not None and overdue >= policy.node_patience:
        return ev.WorkEnded(now, cause, unconfirmed=True)
    if cause.reason != Reason.NODE_LOST and overdue < MINUTE:
        return None
    nodes = sorted({pod.node for pod in seen.pods if pod.node and pod.state is not PodState.ENDED})
    message = f"waiting until {', '.join(nodes) or 'the cluster'} confirms that the work has stopped"
    return _note_wait(job, Wait(Reason.STARTING, message), now)


def _requested_stop(job: Job) -> Outcome | None:
    return CANCELLATION if job.cancel else SUSPENSION if job.held else None


def _overrun(job: Job, seen: Observed, now: Millis) -> Outcome | None:
    expiry = limit_expires_at(job)
    if expiry is None or (seen.now or now) < expiry:
        return None
    # A Job from a manifest is still at work between its pods.
    if not job.spec.is_native_job and not any(pod.state is PodState.RUNNING for pod in seen.pods):
        return None
    return timeout(job)


def timeout(job: Job) -> Outcome:
    limit = f" of {format_duration(job.time_limit)}" if job.time_limit else ""
    return Outcome(State.TIMEOUT, Reason.TIME_LIMIT, f"reached its time limit{limit}")


def _given_up(job: Job, seen: Observed, now: Millis, policy: Policy) -> Outcome | None:
    attempt, wait = job.attempt, seen.wait
    if wait and wait.outlook is Outlook.HOPELESS:
        return failure(wait.reason, wait.message)
    if wait and wait.outlook is Outlook.MENDABLE:
        out_of_patience = wait.reason == attempt.stuck_on and now >= attempt.stuck_since + policy.start_patience
        return failure(wait.reason, wait.message) if out_of_patience else None
    if job.spec.is_gang and attempt.placed_at is not None and now >= attempt.placed_at + policy.gang_patience:
        placed, wanted = sum(1 for pod in attempt.pods if pod.node), job.spec.pod_count
        if placed < wanted:
            return Outcome(State.PENDING, Reason.UNSCHEDULABLE, f"only {placed} of {wanted} pods got a node")
    return None


def _check_stall(job: Job, seen: Observed, now: Millis) -> Step:
    stall, started_at = job.spec.stall, job.attempt.started_at
    if stall is None or started_at is None or not any(pod.state is PodState.RUNNING for pod in seen.pods):
        return None
    if (seen.now or now) < max(started_at + START_ROUNDING, job.attempt.planned_at, seen.last_output_at or 0) + stall:
        return None
    # A stream that hangs is silent too, so only a read that has just succeeded counts.
    if seen.logs is None:
        return ReadLogs()
    if seen.logs.unreadable:
        return None
    return ev.StopRequested(failure(Reason.STALLED, f"printed nothing for {format_duration(stall)}"))


def _after_work(job: Job, outcome: Outcome, seen: Observed | None, now: Millis, policy: Policy) -> Step:
    attempt = job.attempt
    if not attempt.archived:
        return _archive(job, seen, now, policy)
    delay = retry_delay(job, outcome, policy)
    if delay is None:
        return ev.Finished(now if attempt.ended_at is None else attempt.ended_at, outcome)
    if job.cancel:
        return ev.Finished(now, replace(CANCELLATION, exit_code=outcome.exit_code))
    return ev.Requeued(now + delay if delay else None)


def _archive(job: Job, seen: Observed | None, now: Millis, policy: Policy) -> Step:
    attempt = job.attempt
    if attempt.handles is None:
        return ev.LogsArchived()
    if attempt.unconfirmed or (job.cancel and job.cancel.force):
        return ev.LogsArchived(gaps=("the end of the log was not waited for",))
    if seen is None:
        return None
    if seen.blocked:
        return _note_wait(job, seen.blocked, now)
    if seen.logs is None:
        return ReadLogs()
    if seen.logs.unreadable and now < attempt.end_noticed_at + policy.log_patience:
        return _note_wait(job, Wait(Reason.STARTING, f"ended; waiting for its log: {seen.logs.unreadable[0]}"), now)
    result = read_result(job.spec, seen.logs, policy.failed_statuses)
    return ev.LogsArchived(seen.logs.lost + seen.logs.unreadable, seen.logs.last_words, result, seen.logs.size)


def _note_wait(job: Job, wait: Wait | None, now: Millis) -> Step:
    if wait == job.wait:
        return None
    reworded = wait and job.wait and (wait.reason, wait.outlook) == (job.wait.reason, job.wait.outlook)
    if reworded and now < job.wait_at + REWORDING_INTERVAL:
        return None
    return ev.Waiting(wait)
