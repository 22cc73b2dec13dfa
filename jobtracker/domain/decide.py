"""The next step for one job, given what its backend shows and the time.

Decisions are level-triggered: they depend on how things stand, never on what changed. A step is either an
event to record or an action, and an action is only taken once the events before it are durable.
"""

from dataclasses import dataclass, replace

from jobtracker.domain import events as ev
from jobtracker.domain.explanations import describe_exit
from jobtracker.domain.facts import (
    CANCELLATION,
    REQUEUE,
    SUCCESS,
    SUSPENSION,
    Collected,
    LogReport,
    Observed,
    Outcome,
    Outlook,
    PodState,
    Result,
    Wait,
    failure,
)
from jobtracker.domain.job import Attempt, Job, apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.results import read_result
from jobtracker.domain.retries import raised_mem, retry_delay
from jobtracker.domain.spec import TERMINAL
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import MINUTE, SECOND, Millis, format_duration

# Kubernetes rounds start times down to the second; without this a job could lose up to a second of its limit.
START_ROUNDING = SECOND
# The scheduler and the kubelet keep rewording why a pod waits. Each wording would be one more event, kept for ever,
# so a change of the message alone is recorded at most this often.
REWORDING_INTERVAL = 5 * MINUTE
# The API server gives up on a call after this long.
LONGEST_CALL = MINUTE
_WITHDRAWN = "it had no node yet, and went back to the queue"
_TAKEN_BACK = replace(SUSPENSION, message="it was changed before it had started, and went back to the queue")
# A stop waits for its job's transfers, so a large gang's are made a few at a time.
_TRANSFERS_AT_ONCE = 4
_HUNG_UP = 129
_UNKNOWN = "the store was restored, and its attempt has gone since the backup: its outcome is unknown"


@dataclass(frozen=True, slots=True)
class Create:
    """Make the attempt's objects, in such a way that nothing runs yet."""


@dataclass(frozen=True, slots=True)
class Release:
    """Let the work start."""


@dataclass(frozen=True, slots=True)
class SendCode:
    """Put the job's snapshot in place in these pods, whole or not at all."""

    pods: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Collect:
    """Keep the files of these pods, whose work is over, and let them end."""

    pods: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Signal:
    """Pass on the attempt's request of this number."""

    number: int


@dataclass(frozen=True, slots=True)
class Stop:
    """Tell the work to stop."""


@dataclass(frozen=True, slots=True)
class Withdraw:
    """Delete the attempt's pods, each only if it still has no node."""


@dataclass(frozen=True, slots=True)
class ReadLogs:
    """Bring the log archive up to date."""


@dataclass(frozen=True, slots=True)
class Reap:
    """Delete the attempt's objects, and with `volumes`, the volumes that were made for the job."""

    volumes: bool
    # Not the latest attempt's objects, but those of attempts that a restored store does not know of.
    strays: bool = False


Action = Create | Release | SendCode | Collect | Signal | Stop | Withdraw | ReadLogs | Reap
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
    """The one next step, or None if there is nothing to do now. `seen` is None when the backend was not asked."""
    if not job.live:
        return _between_attempts(job, seen, now)
    attempt = job.attempt
    if attempt.outcome is not None:
        return _after_work(job, attempt.outcome, seen, now, policy)
    if attempt.handles is None:
        return _before_creation(job, seen, now, policy)
    if job.cancel and job.cancel.force:
        return ev.WorkEnded(now, replace(CANCELLATION, message="forced: the work was not seen to stop"), True)
    if seen is None:
        return None
    if seen.blocked:
        return _note_wait(job, seen.blocked, now)
    return _check_after_restore(job, seen) or _note_progress(attempt, seen) or _while_launched(job, seen, now, policy)


def session_variables(job: Job) -> dict[str, str]:
    """What a session lacks of the job's own variables, since they are set as its command starts."""
    if job.time_limit is None or job.attempt.running_since is None:
        return {}
    return {"JOBTRACKER_DEADLINE": str((job.attempt.running_since + job.time_limit) // 1000)}


def limit_expires_at(job: Job) -> Millis | None:
    """When a running job reaches its time limit, by the backend's clock.

    As in Kubernetes, the limit starts afresh when a suspended Job goes on.
    """
    if not job.live or job.time_limit is None or job.attempt.running_since is None or job.attempt.stop:
        return None
    return job.attempt.running_since + START_ROUNDING + job.time_limit


def warning_due_at(job: Job) -> Millis | None:
    """When a running job is to be warned of its time limit, by the backend's clock. A new limit gets a new warning."""
    if job.spec.signal is None or (expiry := limit_expires_at(job)) is None:
        return None
    warned_of = [one.warns_of for one in job.attempt.signals if one.warns_of]
    return None if warned_of[-1:] == [job.time_limit] else expiry - START_ROUNDING - job.spec.signal.before


def idle_limit(job: Job, policy: Policy) -> Millis | None:
    """For how long all its GPUs may be idle: by its own limit or the site's, whichever is shorter."""
    return min(filter(None, (job.spec.idle_gpu, policy.idle_gpu)), default=None)


def is_due_to_stop(job: Job, now: Millis) -> bool:
    """Whether a request or its time limit calls for a stop that is not on record yet. `now` is the backend's."""
    expiry, requested = limit_expires_at(job), _requested_stop(job, may_be_at_work=job.state is State.RUNNING)
    return not job.attempt.stop and (requested is not None or (expiry is not None and now >= expiry))


def after_reaping(job: Job, action: Reap, now: Millis) -> ev.Reaped | ev.StraysGone:
    """The event for an action that is done.

    If the job ended before it started, a reconciler that was killed may have a volume's creation on its way. The
    tracker may not list volumes, so no sweep would find it.
    """
    if action.strays:
        return ev.StraysGone()
    is_in_doubt = action.volumes and job.spec.makes_volumes and job.attempt.started_at is None
    return ev.Reaped(action.volumes, now + LONGEST_CALL if is_in_doubt and not job.volumes_reaped else None)


def _between_attempts(job: Job, seen: Observed | None, now: Millis) -> Step:
    if job.outcome is None:
        if job.cancel and (job.cancel.force or not job.may_have_strays):
            return ev.Finished(now, CANCELLATION)
        if job.not_before is not None and now >= job.not_before:
            return ev.DelayOver()
    if job.reap_at is None or now < job.reap_at:
        return None
    if seen and seen.blocked:
        return None if job.outcome else _note_wait(job, seen.blocked, now)
    return Reap(volumes=job.outcome is not None, strays=job.strays_are_due)


def _before_creation(job: Job, seen: Observed | None, now: Millis, policy: Policy) -> Step:
    # Nothing is released before its creation is on record, so whatever may exist is inert.
    if outcome := _requested_stop(job):
        return ev.WorkEnded(now, outcome)
    if seen is None:
        return None
    if seen.handles:
        return ev.AttemptCreated(seen.handles)
    if seen.blocked is None:
        return Create()
    if outcome := _out_of_patience(job.attempt, seen.blocked, now, policy):
        return ev.WorkEnded(now, outcome)
    return _note_wait(job, seen.blocked, now)


def _check_after_restore(job: Job, seen: Observed) -> Step:
    """In a restored store: hold the job if its work has gone since the backup, and otherwise go on with it."""
    if job.attempt.in_doubt_since is None:
        return None
    if seen.outcome and seen.outcome.reason == Reason.LOST:
        return None if job.held else ev.SuspendRequested(f"held for review: {_UNKNOWN}")
    return ev.FoundAfterRestore()


def _note_progress(attempt: Attempt, seen: Observed) -> Step:
    """Record what the backend shows and the event log does not yet have."""
    recorded = {pod.name: pod for pod in attempt.pods}
    if changed := tuple(pod for pod in seen.pods if recorded.get(pod.name) != pod):
        return ev.PodsChanged(changed)
    if attempt.started_at is None and seen.started_at is not None:
        return ev.Started(seen.started_at)
    if attempt.is_suspended:
        return None if seen.resumed_at is None else ev.ResumedInCluster(seen.resumed_at)
    if attempt.running_since is not None and seen.suspended_at is not None and attempt.running_since != seen.resumed_at:
        return ev.SuspendedInCluster(seen.suspended_at)
    return None


def _while_launched(job: Job, seen: Observed, now: Millis, policy: Policy) -> Step:
    """End, stop or release a launched attempt, whose progress is all on record."""
    attempt = job.attempt
    if seen.wants_requeue and not attempt.requeue:
        return ev.RequeueRequested()
    if seen.stopped and (outcome := _final_outcome(attempt, seen)):
        return _end_work(attempt, outcome, _time_of_end(job, seen, now))
    if not job.spec.managed:
        return _note_wait(job, seen.wait, now)
    collect = Collect(seen.awaiting_collection[:_TRANSFERS_AT_ONCE]) if seen.awaiting_collection else None
    if attempt.stop:
        return collect if collect and seen.stop_sent else _await_stop(job, attempt.stop.cause, seen, now, policy)
    if seen.outcome:
        return ev.StopRequested(seen.outcome, imposed=False)
    requested = _requested_stop(job, may_be_at_work=_may_be_at_work(attempt, seen))
    if cause := requested or _over_time_limit(job, seen, now) or _failure_to_start(job, seen, now, policy):
        return ev.StopRequested(cause)
    if step := collect or _send_code(job, seen, now, policy):
        return step
    if seen.needs_release:
        return Release()
    if attempt.withdrawing and attempt.placed_at is None and len(seen.pods) >= job.spec.pod_count:
        return Withdraw()
    step = _send_signals(job, seen, now) or _check_stall(job, seen, now) or _check_idle(job, seen, now, policy)
    return step or _note_wait(job, seen.wait, now)


def _send_code(job: Job, seen: Observed, now: Millis, policy: Policy) -> Step:
    if not seen.awaiting_code:
        return None
    failed = job.wait if job.wait and job.wait.reason == Reason.CODE_NOT_SENT else None
    if failed and (outcome := _out_of_patience(job.attempt, failed, now, policy)):
        return ev.StopRequested(outcome)
    return SendCode(seen.awaiting_code[:_TRANSFERS_AT_ONCE])


def _send_signals(job: Job, seen: Observed, now: Millis) -> Step:
    """A signal waits until the job's own program runs."""
    attempt, due_at = job.attempt, warning_due_at(job)
    if attempt.signals_sent < len(attempt.signals):
        if seen.signalled and seen.signalled.number > attempt.signals_sent:
            return ev.SignalSent(seen.signalled.problem)
        return Signal(attempt.signals_sent + 1) if any(pod.is_at_work for pod in seen.pods) else None
    if job.spec.signal and due_at is not None and (seen.now or now) >= due_at:
        return ev.SignalRequested(job.spec.signal.name, warns_of=job.time_limit, to=job.spec.signal.to)
    return None


def _time_of_end(job: Job, seen: Observed, now: Millis) -> Millis:
    """By the backend's clock. A manifest's Job that is stopped between its pods was at work until the stop."""
    if seen.ended_at is None:
        return seen.now or now
    if job.spec.is_native_job and seen.interrupted and job.attempt.stop and job.attempt.stop.imposed:
        return max(seen.ended_at, (job.attempt.stop_at + (seen.now or now) - now) // SECOND * SECOND)
    return seen.ended_at


def _end_work(attempt: Attempt, outcome: Outcome, at: Millis) -> ev.WorkEnded:
    if attempt.in_doubt_since is not None and outcome.reason == Reason.LOST:
        return ev.WorkEnded(attempt.in_doubt_since, replace(SUSPENSION, message=_UNKNOWN))
    if attempt.withdrawing and outcome.reason == Reason.LOST and any(not pod.node for pod in attempt.pods):
        # If another of its pods got a node at that very moment, the attempt counts, as for any gang that is put back.
        outcome = Outcome(State.PENDING, Reason.QUEUED, _WITHDRAWN, withdrawn=attempt.placed_at is None)
    if outcome.no_shell and any(pod.main_run and pod.main_run.started_at for pod in attempt.pods):
        # Some rank had a shell after all, and has run.
        outcome = replace(outcome, state=State.FAILED, reason=Reason.START_ERROR, no_shell=False)
    return ev.WorkEnded(at, outcome)


def _final_outcome(attempt: Attempt, seen: Observed) -> Outcome | None:
    """Work that was stopped ends with the stop's cause, unless it had ended by itself before the stop reached it."""
    stop = attempt.stop
    if stop is None or (stop.imposed and seen.outcome and not seen.interrupted):
        return seen.outcome
    if stop.cause.exit_code is not None:
        return seen.earlier_failure or stop.cause
    deciding_pod = next((pod for pod in attempt.pods if stop.cause.pod in (None, pod.name)), None)
    return deciding_pod.cut_short(stop.cause) if deciding_pod else stop.cause


def _await_stop(job: Job, cause: Outcome, seen: Observed, now: Millis, policy: Policy) -> Step:
    """Send the stop, then wait until the work is seen to have stopped, or until the policy gives up on its node."""
    if not seen.stop_sent:
        return Stop()
    overdue = now - job.attempt.stop_at - job.spec.grace
    if policy.node_patience is not None and overdue >= policy.node_patience:
        return ev.WorkEnded(now, cause, unconfirmed=True)
    never_ran = cause.reason == Reason.NOT_STARTED and all(pod.state is not PodState.RUNNING for pod in seen.pods)
    if never_ran and now >= job.attempt.stop_at + min(policy.start_patience, MINUTE):
        # A node that ignored the pod may ignore its deletion too.
        return ev.WorkEnded(now, cause, unconfirmed=True)
    if cause.reason != Reason.NODE_LOST and overdue < MINUTE:
        return None
    nodes = sorted({pod.node for pod in seen.pods if pod.node and pod.state is not PodState.ENDED})
    message = f"waiting until {', '.join(nodes) or 'the cluster'} confirms that the work has stopped"
    return _note_wait(job, Wait(Reason.STARTING, message, for_node=True), now)


def _may_be_at_work(attempt: Attempt, seen: Observed) -> bool:
    """A pod's status shows a start only some time after it, so this is so unless something is seen to hold it up."""
    is_held_up = seen.needs_release or seen.awaiting_code or (seen.wait and seen.wait.reason != Reason.STARTING)
    return attempt.started_at is not None or not is_held_up


def _requested_stop(job: Job, *, may_be_at_work: bool = False) -> Outcome | None:
    if job.cancel:
        return CANCELLATION
    if job.attempt.requeue:
        return REQUEUE
    if job.held and not (job.attempt.spared and may_be_at_work):
        return SUSPENSION
    return _TAKEN_BACK if job.attempt.outdated else None


def _over_time_limit(job: Job, seen: Observed, now: Millis) -> Outcome | None:
    expiry = limit_expires_at(job)
    if expiry is None or (seen.now or now) < expiry:
        return None
    # A Job from a manifest is still at work between its pods.
    at_work = (pod for pod in seen.pods if pod.state is PodState.RUNNING and pod.name not in seen.awaiting_collection)
    if not job.spec.is_native_job and not any(at_work):
        return None
    return timeout(job)


def timeout(job: Job) -> Outcome:
    """The outcome of a job that has reached its time limit."""
    limit = f" of {format_duration(job.time_limit)}" if job.time_limit else ""
    return Outcome(State.TIMEOUT, Reason.TIME_LIMIT, f"reached its time limit{limit}")


def _out_of_patience(attempt: Attempt, wait: Wait, now: Millis, policy: Policy) -> Outcome | None:
    too_long = wait.reason == attempt.stuck_on and now >= attempt.stuck_since + policy.start_patience
    given_up = wait.outlook is Outlook.HOPELESS or (wait.outlook is Outlook.MENDABLE and too_long)
    return failure(wait.reason, wait.message) if given_up else None


def _failure_to_start(job: Job, seen: Observed, now: Millis, policy: Policy) -> Outcome | None:
    """The outcome of an attempt that has waited too long to start, or for nodes for all of its pods."""
    attempt, wait = job.attempt, seen.wait
    if wait and wait.outlook is not Outlook.OPEN:
        return _out_of_patience(attempt, wait, now, policy)
    if job.spec.is_gang and attempt.placed_at is not None and now >= attempt.placed_at + policy.gang_patience:
        placed, wanted = sum(1 for pod in attempt.pods if pod.node), job.spec.pod_count
        if placed < wanted:
            return Outcome(State.PENDING, Reason.UNSCHEDULABLE, f"only {placed} of {wanted} pods got a node")
    return None


def _check_stall(job: Job, seen: Observed, now: Millis) -> Step:
    stall, started_at = job.spec.stall, job.attempt.running_since
    if stall is None or started_at is None or not any(pod.state is PodState.RUNNING for pod in seen.pods):
        return None
    if (seen.now or now) < max(started_at + START_ROUNDING, seen.last_output_at or 0) + stall:
        return None
    # A stream that hangs is silent too, so only a read that has just succeeded counts.
    if seen.logs is None:
        return ReadLogs()
    if seen.logs.unreadable or seen.logs.flushing:
        return None
    message = f"printed nothing for {format_duration(stall)}"
    if seen.logs.unflushed:
        message = f"printed no whole line for {format_duration(stall)}; {seen.logs.unflushed}"
    return ev.StopRequested(failure(Reason.STALLED, message))


def _check_idle(job: Job, seen: Observed, now: Millis, policy: Policy) -> Step:
    """Warn at half of `idle_gpu`. However late that is, at least a quarter of it is left to heed the warning."""
    limit, warning, idle = idle_limit(job, policy), job.attempt.idle_warning, seen.idle
    if warning and not (limit and idle and idle.since == warning.since and idle.since + limit <= warning.ends_at):
        return ev.IdleOver()
    if not limit or idle is None or (idle.until < warning.ends_at if warning else idle.lasted < limit // 2):
        return None
    # The samples may lag behind, so only those of a read that has just succeeded count.
    if seen.logs is None:
        return ReadLogs()
    if seen.logs.unreadable or (seen.now or now) > idle.good_until:
        return None
    if warning is None:
        return ev.IdleWarned(idle.since, max(idle.since + limit, idle.until + limit // 4))
    return ev.StopRequested(failure(Reason.IDLE, f"all its GPUs were idle for {format_duration(limit)}"))


def _after_work(job: Job, outcome: Outcome, seen: Observed | None, now: Millis, policy: Policy) -> Step:
    attempt = job.attempt
    if not attempt.archived:
        return _archive(job, seen, now, policy)
    delay = retry_delay(job, outcome, policy)
    # A `run --pty` that is leaving both cancels its job and hangs up on it, and either may arrive first.
    was_hung_up_on = job.spec.attached == TERMINAL and outcome.state is State.FAILED and outcome.exit_code == _HUNG_UP
    if job.cancel and (delay is not None or was_hung_up_on):
        return ev.Finished(now, replace(CANCELLATION, exit_code=outcome.exit_code))
    if delay is None:
        return ev.Finished(now if attempt.ended_at is None else attempt.ended_at, outcome)
    return ev.Requeued(now + delay if delay else None, raised_mem(job, outcome, policy))


def _archive(job: Job, seen: Observed | None, now: Millis, policy: Policy) -> Step:
    attempt = job.attempt
    if attempt.handles is None:
        return ev.LogsArchived()
    if attempt.unconfirmed or (job.cancel and job.cancel.force):
        gaps = ("the end of the log was not waited for",) if any(pod.containers for pod in attempt.pods) else ()
        files = Collected(gaps=("its files were not waited for",)) if gaps and job.spec.collect else None
        return ev.LogsArchived(gaps, result=_unread_result(job, policy), files=files)
    if seen is None:
        return None
    if seen.blocked:
        return _note_wait(job, seen.blocked, now)
    if seen.logs is None:
        return ReadLogs()
    if seen.logs.unreadable and now < attempt.end_noticed_at + policy.log_patience:
        return _note_wait(job, Wait(Reason.STARTING, f"ended; waiting for its log: {seen.logs.unreadable[0]}"), now)
    if seen.logs.wants_requeue and not attempt.requeue:
        return ev.RequeueRequested()
    result = read_result(job.spec, seen.logs, policy.failed_statuses)
    own = _own_outcome(job) if seen.logs.ended_first else None
    logs = seen.logs
    return ev.LogsArchived(logs.lost + logs.unreadable, logs.last_words, result, logs.size, own, logs.files)


def _own_outcome(job: Job) -> Outcome | None:
    """The outcome by the command's own exit code, where the log shows that it ended before it was told to stop."""
    attempt = job.attempt
    code = attempt.outcome.exit_code if attempt.outcome and attempt.stop and attempt.stop.imposed else None
    if code == 0 and job.spec.is_gang:
        ranks = (pod.main_run.exit_code if pod.main_run else None for pod in job.deciding_pods)
        code = next((other for other in ranks if other != 0), 0)
    # A higher code is the wrapper's own, from being killed.
    if code is None or code > 128:
        return None
    return Outcome(State.FAILED, Reason.EXIT_CODE, describe_exit(code), code) if code else SUCCESS


def _unread_result(job: Job, policy: Policy) -> Result | None:
    return read_result(job.spec, LogReport(end_cut=True), policy.failed_statuses)


def _note_wait(job: Job, wait: Wait | None, now: Millis) -> Step:
    if wait == job.wait:
        return None
    reworded = wait and job.wait and (wait.reason, wait.outlook) == (job.wait.reason, job.wait.outlook)
    if reworded and now < job.wait_at + REWORDING_INTERVAL:
        return None
    return ev.Waiting(wait)
