"""A job's state: a pure fold over its events."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, TypeVar, assert_never

from jobtracker.domain import events as ev
from jobtracker.domain.arrays import throttle_of
from jobtracker.domain.facts import REQUEUE, Collected, Outcome, Outlook, Pod, Result, Wait
from jobtracker.domain.grids import spec_of_task
from jobtracker.domain.json import Json
from jobtracker.domain.results import amend_outcome
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import NO_TASK, JobId, Phase, Reason, State
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.idle import warning_message
from jobtracker.domain.usage.totals import RunUsage

_RESTORED = "held because the store was restored: it may have run since the backup, or be running"
_RANK = attrgetter("rank")


@dataclass(frozen=True)
class Attempt:
    """One try at running a job, from its admission until its objects are deleted."""

    number: int
    queued_at: Millis
    planned_at: Millis
    # The cluster and namespace, the most that the time limit can be raised to, and the nodes to keep off.
    target: str | None = None
    ceiling: Millis | None = None
    avoid: tuple[str, ...] = ()
    # As in `AttemptPlanned`. While it is an offer, `admitted_at` is None.
    nodes: tuple[str, ...] = ()
    borrowed: bool = False
    misfit: str | None = None
    fence: tuple[str, ...] = ()
    admitted_at: Millis | None = None
    withdrawing: bool = False
    # By role, what identifies its objects in the backend. None until they are created.
    handles: dict[str, str] | None = None
    pods: tuple[Pod, ...] = ()
    # When its first pod got a node.
    placed_at: Millis | None = None
    # The reason of a wait that fails the attempt if it lasts too long, and since when it has had that reason.
    # After a stop or the end, only if it was waiting still.
    stuck_on: str | None = None
    stuck_since: Millis = 0
    started_at: Millis | None = None
    # While its Job is suspended in the cluster, `running_since` is None. `ran_before` adds up the earlier stretches.
    running_since: Millis | None = None
    ran_before: Millis = 0
    # Its image has turned out to have no shell for the wrapper.
    no_shell: bool = False
    # In a restored store, until its work is found: the time of the backup.
    in_doubt_since: Millis | None = None
    idle_warning: ev.IdleWarned | None = None
    stop: ev.StopRequested | None = None
    stop_at: Millis = 0
    ended_at: Millis | None = None
    end_noticed_at: Millis = 0
    outcome: Outcome | None = None
    # The work was given up for dead without being seen to stop.
    unconfirmed: bool = False
    archived: bool = False
    log_gaps: tuple[str, ...] = ()
    log_bytes: int = 0
    result: Result | None = None
    files: Collected | None = None
    # None until it has ended, and if an earlier release ran it.
    usage: tuple[RunUsage, ...] | None = None
    # The signals that were asked for, how many of them have been dealt with, and why the last one did not arrive.
    signals: tuple[ev.SignalRequested, ...] = ()
    signals_sent: int = 0
    signal_problem: str | None = None
    # It is to be stopped, since the job was changed before it could start.
    outdated: bool = False
    # While the job is held: as `spares_work` in `SuspendRequested`.
    spared: bool = False
    # The job is to have another attempt, as `scontrol requeue` has asked.
    requeue: bool = False
    # The spec that it ran with, once the job's resources have changed.
    spec: Spec | None = None
    # The job has finished, or been requeued, on this attempt's outcome.
    concluded: bool = False
    reaped: bool = False

    @property
    def elapsed(self) -> Millis:
        """Its running time, leaving out a stretch that is still going on."""
        return self.ran_until(self.ended_at)

    def ran_until(self, at: Millis | None) -> Millis:
        """Its running time, counting the latest stretch up to `at`, or not at all if that is None."""
        return self.ran_before + (0 if self.running_since is None or at is None else max(at - self.running_since, 0))

    @property
    def is_suspended(self) -> bool:
        return self.started_at is not None and self.running_since is None

    @property
    def ends_as(self) -> State | None:
        """The state of its outcome, or of the stop that is under way. Losing a pod to a withdrawal is no failure."""
        if self.outcome or not self.stop:
            return self.outcome.state if self.outcome else None
        is_withdrawn = self.withdrawing and self.stop.cause.reason == Reason.LOST
        return State.PENDING if is_withdrawn and not all(pod.node for pod in self.pods) else self.stop.cause.state

    @property
    def node_names(self) -> list[str]:
        return list(dict.fromkeys(pod.node for pod in self.pods if pod.node))


@dataclass(frozen=True)
class Job:
    """A job, or one task of an array, as of the event numbered `version` in its stream."""

    id: JobId
    version: int
    uid: str
    user: str
    spec: Spec
    submitted_at: Millis
    changed_at: Millis
    # When it last became free to run; waiting time counts from here.
    queued_at: Millis
    time_limit: Millis | None
    # Its begin time, or the end of a retry's delay, until that has passed.
    not_before: Millis | None
    # It waits for its dependencies.
    blocked: bool
    # It was submitted with --hold or suspended, and has not been resumed.
    held: bool
    hold_note: str | None = None
    cancel: ev.CancelRequested | None = None
    wait: Wait | None = None
    wait_at: Millis = 0
    attempts: tuple[Attempt, ...] = ()
    outcome: Outcome | None = None
    ended_at: Millis | None = None
    volumes_reaped: bool = False
    reap_again_at: Millis | None = None
    # In a restored store: attempts that are not on record may be running.
    may_have_strays: bool = False
    redacted: bool = False
    # The fields of the spec that change once the attempt under way is over.
    next_resources: Json | None = None

    @property
    def key(self) -> str:
        """Names this job's objects and logs. Unlike the id, no other store or restored copy can give it out again."""
        return self.id.key(self.uid)

    @property
    def attempt(self) -> Attempt:
        """The latest. There must be one."""
        return self.attempts[-1]

    @property
    def chief(self) -> Pod | None:
        """The pod whose log and result stand for the latest attempt: the one of the lowest rank.

        A manifest's Job replaces pods that fail, so there it is the one that decided the outcome, or that succeeded.
        """
        pods, outcome = self.attempt.pods, self.attempt.outcome
        if self.spec.is_native_job and outcome:
            succeeded = (pod for pod in pods if pod.main_run and pod.main_run.exit_code == 0)
            pods = (*(pod for pod in pods if pod.name == outcome.pod), *succeeded, *pods)
        return pods[0] if pods else None

    @property
    def deciding_pods(self) -> list[Pod]:
        """Those of the latest attempt whose exit codes make its outcome."""
        roles = {role.name for role in self.spec.roles if role.decides}
        return [pod for pod in self.attempt.pods if pod.role in roles]

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tell the latest attempt about itself."""
        own = self.spec.param_variables
        own |= {"JOBTRACKER_JOB_ID": str(self.id), "JOBTRACKER_ATTEMPT": str(len(self.attempts))}
        return own if self.id.task == NO_TASK else own | {"JOBTRACKER_ARRAY_INDEX": str(self.id.task)}

    @property
    def live(self) -> bool:
        """It has an attempt under way: admitted, and not yet followed by `Finished` or `Requeued`."""
        return bool(self.attempts) and not self.attempts[-1].concluded

    @property
    def is_launched(self) -> bool:
        """Its attempt's objects are on record, and the end of its work is not."""
        return self.live and self.attempt.handles is not None and self.attempt.outcome is None

    @property
    def strays_are_due(self) -> bool:
        """Whether to stop any strays now. They are left alone until the held job is resumed or cancelled."""
        return self.may_have_strays and not self.live and bool(self.cancel or self.outcome or not self.held)

    def is_stray(self, attempt: int) -> bool:
        """Whether objects with this attempt's number were made after the backup that the store was restored from.

        Those of the very next attempt are not strays if the job is to have one, since it takes them over.
        """
        return attempt > len(self.attempts) + (0 if self.cancel or self.outcome else 1)

    @property
    def state(self) -> State:
        if self.outcome:
            return self.outcome.state
        if self.live and self.attempt.is_suspended:
            return State.SUSPENDED
        if self.live:
            return State.PENDING if self.attempt.started_at is None else State.RUNNING
        return State.SUSPENDED if self.held else State.PENDING

    @property
    def phase(self) -> Phase | None:
        if self.outcome:
            return None
        if self.live:
            return Phase.LIVE
        if self.held:
            return Phase.HELD
        if self.blocked:
            return Phase.BLOCKED
        if self.not_before is not None:
            return Phase.DELAYED
        # A retry waits for the objects of the attempt before it to be gone.
        return Phase.QUEUED if self.reap_at is None else Phase.CLEARING

    @property
    def reap_at(self) -> Millis | None:
        """When its objects are due to be deleted, if it has any that may be."""
        if self.strays_are_due:
            return 0
        if not self.attempts or self.live or not self.spec.managed:
            return None
        attempt = self.attempt
        if self.ended_at is None:
            return None if attempt.reaped else 0
        if attempt.reaped and (self.volumes_reaped or not self.spec.makes_volumes):
            return self.reap_again_at
        return self.ended_at + self.spec.keep if self.spec.keep and not attempt.unconfirmed else 0

    @property
    def status(self) -> tuple[str | None, str | None]:
        """The reason and the message that go with the state."""
        if self.outcome:
            return self.outcome.reason, self.outcome.message
        if self.state is State.SUSPENDED and self.cancel and not self.live:
            return None, self.wait.message if self.wait else "cancel requested"
        if self.state is State.SUSPENDED:
            note = self.hold_note or (_RESTORED if self.may_have_strays else None)
            return None, self.wait.message if self.live and self.wait else note
        if self.state is State.RUNNING:
            return None, self.wait.message if self.wait else self._stopping_note() or self._idle_note()
        if misfit := self._misfit_note():
            return Reason.UNSCHEDULABLE, misfit
        if self.wait:
            return self.wait.reason, self.wait.message
        if self.live:
            return Reason.STARTING, self._stopping_note()
        if self.blocked:
            return Reason.DEPENDENCY, ",".join(map(str, self.spec.dependency))
        if self.not_before is not None:
            return Reason.RETRY_DELAY if self.attempts else Reason.BEGIN_TIME, f"until {format_utc(self.not_before)}"
        if throttle := throttle_of(self.spec.array):
            return Reason.LIMIT, f"the array runs at most {throttle} at once"
        return Reason.QUEUED, None

    def _misfit_note(self) -> str | None:
        if not self.live or not (self.attempt.misfit or self.attempt.fence):
            return None
        if self.attempt.placed_at or self._stopping_note():
            return None
        is_unplaced = self.wait is None or self.wait.reason == Reason.UNSCHEDULABLE
        # The scheduler would only tell of the fence.
        if is_unplaced and (self.attempt.fence or self.wait is None):
            return self.attempt.misfit or "its pods must start together, and too few nodes in service have room"
        return f"{self.attempt.misfit}. The scheduler says: {self.wait.message}" if self.wait and is_unplaced else None

    def _idle_note(self) -> str | None:
        if not (warning := self.attempt.idle_warning) or self.attempt.outcome:
            return None
        return warning_message(warning.since, warning.ends_at)

    def _stopping_note(self) -> str | None:
        if stop := self.attempt.stop:
            return f"stopping ({stop.cause.reason or stop.cause.state})"
        if self.cancel:
            return "cancel requested"
        if self.attempt.requeue:
            return "requeue requested"
        if self.attempt.outdated:
            return "going back to the queue, as it was changed"
        if self.held and self.attempt.spared and self.attempt.started_at is not None:
            return "it had started when it was held, so only a later attempt is kept back"
        return "suspend requested" if self.held else None


def begin(job_id: JobId, submitted: ev.Submitted, at: Millis) -> Job:
    """The job as it is submitted. An array's tasks share that event, so their own streams start empty."""
    spec = spec_of_task(submitted.spec, job_id.task) if submitted.spec.grid else submitted.spec
    return Job(
        id=job_id,
        version=1 if job_id.task == NO_TASK else 0,
        uid=submitted.uid,
        user=submitted.user,
        spec=spec,
        submitted_at=at,
        changed_at=at,
        queued_at=at,
        time_limit=spec.time,
        not_before=spec.begin if spec.begin is not None and spec.begin > at else None,
        blocked=bool(spec.dependency),
        held=spec.hold,
    )


def apply(job: Job, event: ev.JobEvent, at: Millis) -> Job:
    """The job after one more event, which was recorded `at` that time."""
    return apply_all(job, ((event, at),))


def apply_all(job: Job, events: Iterable[tuple[ev.JobEvent, Millis]]) -> Job:
    """The job after these events, each with the time at which it was recorded.

    The job and its latest attempt are copied once, and the copies are changed in place before anyone sees them.
    """
    job = _copy(job)
    fields = vars(job)
    if job.attempts:
        fields["attempts"] = (*job.attempts[:-1], _copy(job.attempt))
    for event, at in events:
        _change(job, event, at)
        fields["version"] += 1
        fields["changed_at"] = at
    return job


def _change(job: Job, event: ev.JobEvent, at: Millis) -> None:
    # A job that has had no attempt can finish too, and what that says of an attempt is dropped.
    set_job, set_attempt = job.__dict__.update, (job.attempts[-1].__dict__ if job.attempts else {}).update
    # The commonest events come first. Patterns that capture fields would double the time that this takes.
    match event:
        case ev.PodsChanged():
            attempt = job.attempt
            merged = {pod.name: pod for pod in (*attempt.pods, *event.pods)}
            placed_at = attempt.placed_at or (at if any(pod.node for pod in event.pods) else None)
            set_attempt(pods=tuple(sorted(merged.values(), key=_RANK)), placed_at=placed_at)
        case ev.AttemptPlanned():
            set_job(attempts=_with_new_attempt(job, event, at), wait=None)
        case ev.AttemptCreated():
            set_attempt(handles=event.handles)
            set_job(wait=None)
        case ev.Started():
            set_attempt(started_at=event.at, running_since=event.at)
            set_job(wait=None)
        case ev.WorkEnded():
            outcome = _requeued(event.outcome) if job.attempt.requeue else event.outcome
            set_attempt(ended_at=event.at, outcome=outcome, unconfirmed=event.unconfirmed, end_noticed_at=at)
            if not (job.wait or job.attempt.stop):
                set_attempt(stuck_on=None)
            set_job(wait=None)
        case ev.LogsArchived():
            before = job.attempt.outcome if job.attempt.requeue else event.own_outcome or job.attempt.outcome
            amended = amend_outcome(before, event.last_words, event.result) if before else None
            set_attempt(archived=True, log_gaps=event.gaps, log_bytes=event.size, result=event.result, outcome=amended)
            set_attempt(files=event.files)
        case ev.UsageMeasured():
            set_attempt(usage=event.runs)
        case ev.Finished():
            set_attempt(concluded=True)
            set_job(outcome=event.outcome, ended_at=event.at, wait=None)
        case ev.Reaped():
            set_attempt(reaped=True)
            set_job(volumes_reaped=event.volumes, reap_again_at=event.again_at, wait=None)
        case ev.Waiting():
            if job.live:
                set_attempt(_stuck(job.attempt, event.wait, at))
            set_job(wait=event.wait, wait_at=at)
        case ev.RoomFound():
            set_attempt(admitted_at=at, nodes=event.nodes, borrowed=event.borrowed, misfit=None)
        case ev.WithdrawalRequested():
            set_attempt(withdrawing=True)
        case ev.CancelRequested():
            set_job(cancel=event)
        case ev.StopRequested():
            if not job.attempt.stop:
                set_attempt(stop=event, stop_at=at, stuck_on=job.attempt.stuck_on if job.wait else None)
                set_job(wait=None)
        case ev.Requeued():
            set_attempt(concluded=True)
            # An update can have given it a begin time while it was being taken back.
            set_job(not_before=event.not_before or job.not_before, queued_at=at, wait=None)
            if resources := ({"mem": event.mem} if event.mem else {}) | (job.next_resources or {}):
                set_job(_with_resources(job, resources))
        case ev.DependenciesMet():
            set_job(blocked=False, queued_at=at)
        case ev.DelayOver():
            set_job(not_before=None, queued_at=max(job.queued_at, job.not_before or 0))
        case ev.SuspendRequested():
            if job.live:
                set_attempt(spared=event.spares_work and (job.attempt.spared or not job.held))
            set_job(held=True, hold_note=event.note)
        case ev.Resumed():
            set_job(held=False, hold_note=None, queued_at=at)
        case ev.RequeueRequested():
            set_attempt(requeue=True, outcome=job.attempt.outcome and _requeued(job.attempt.outcome))
        case ev.TimeLimitChanged():
            set_job(time_limit=event.limit)
        case ev.Updated():
            if job.live and event.takes_back:
                set_attempt(outdated=True)
            set_job(_updated(job, event, at))
        case ev.SignalRequested():
            set_attempt(signals=(*job.attempt.signals, event))
        case ev.SignalSent():
            set_attempt(signals_sent=job.attempt.signals_sent + 1, signal_problem=event.problem)
        case ev.IdleWarned():
            set_attempt(idle_warning=event)
        case ev.IdleOver():
            set_attempt(idle_warning=None)
        case ev.SessionOpened():
            pass
        case ev.SuspendedInCluster():
            set_attempt(running_since=None, ran_before=job.attempt.ran_until(event.at))
        case ev.ResumedInCluster():
            set_attempt(running_since=event.at)
            set_job(wait=None)
        case ev.BackedUp():
            if job.is_launched:
                set_attempt(in_doubt_since=job.attempt.in_doubt_since or at)
            set_job(may_have_strays=True)
        case ev.FoundAfterRestore():
            set_attempt(in_doubt_since=None)
            set_job(may_have_strays=False)
        case ev.StraysGone():
            set_job(may_have_strays=False, wait=None)
        case ev.Redacted():
            set_job(redacted=True)
        case _:
            assert_never(event)


def _requeued(outcome: Outcome) -> Outcome:
    """A job that has asked for a requeue may exit with any code before the stop reaches it."""
    return outcome if outcome.state is State.CANCELLED else replace(REQUEUE, exit_code=outcome.exit_code)


def _with_new_attempt(job: Job, planned: ev.AttemptPlanned, at: Millis) -> tuple[Attempt, ...]:
    """An attempt that found no shell, or was withdrawn, ran nothing. The new one takes its place and its number."""
    earlier, queued_at = job.attempts, job.queued_at
    no_shell = bool(earlier) and job.attempt.no_shell
    if earlier and (outcome := job.attempt.outcome) and (outcome.no_shell or outcome.withdrawn):
        earlier, queued_at, no_shell = earlier[:-1], job.attempt.queued_at, no_shell or outcome.no_shell
    new = Attempt(
        *(len(earlier) + 1, queued_at, at, planned.target, planned.ceiling, planned.avoid),
        *(planned.nodes, planned.borrowed, planned.misfit, planned.fence),
        admitted_at=None if planned.is_offer else at,
        no_shell=no_shell,
    )
    return *earlier, new


def _updated(job: Job, event: ev.Updated, at: Millis) -> dict[str, Any]:
    named = {name: getattr(event, name) for name in ("priority", "account", "begin", "dependency")}
    job = replace(job, spec=replace(job.spec, **{name: value for name, value in named.items() if value is not None}))
    changes: dict[str, Any] = {"spec": job.spec}
    if event.resources and job.live:
        changes["next_resources"] = (job.next_resources or {}) | event.resources
    elif event.resources:
        changes |= _with_resources(job, event.resources)
    if job.live and not event.takes_back:
        return changes
    if event.begin is not None:
        changes |= {"not_before": event.begin if event.begin > at else None, "queued_at": at}
    if event.dependency is not None:
        changes |= {"blocked": bool(event.dependency), "queued_at": at}
    return changes | {"wait": None}


def _with_resources(job: Job, resources: Json) -> dict[str, Any]:
    """Past attempts are billed for what they had."""
    attempts = tuple(one if one.spec else replace(one, spec=job.spec) for one in job.attempts)
    fields: Json = {name: tuple(value) if isinstance(value, list) else value for name, value in resources.items()}
    return {"spec": replace(job.spec, **fields), "attempts": attempts, "next_resources": None}


def _stuck(attempt: Attempt, wait: Wait | None, at: Millis) -> dict[str, Any]:
    """`stuck_since` is kept while the reason stays, and through the gaps in which the kubelet tries again."""
    if wait is None or wait.reason == attempt.stuck_on:
        return {}
    return {"stuck_on": wait.reason if wait.outlook is Outlook.MENDABLE else None, "stuck_since": at}


_Folded = TypeVar("_Folded", Job, Attempt)


def _copy(value: _Folded) -> _Folded:
    # copy.copy is several times slower, and this runs for every event that is recorded.
    copy = object.__new__(type(value))
    copy.__dict__.update(value.__dict__)
    return copy
