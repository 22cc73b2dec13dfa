"""The jobs' part of a pass, in rounds: check each job that is due, commit all that follows at once, then act.

No round waits for the cluster. An errand that may be slow becomes a call, whose answer makes its job due again. A job
has one errand at a time, and is not checked while that is under way, so it sees its backend just as if it had waited.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from jobtracker.backends.contract import Backend, BlockedError, NeedsCallError
from jobtracker.domain import events as ev
from jobtracker.domain.decide import Action, Create, ReadLogs, Reap, Release, SendCode, after_reaping, idle_limit, plan
from jobtracker.domain.errors import NotFoundError
from jobtracker.domain.facts import Observed, Wait
from jobtracker.domain.job import Job, apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import JobId, Reason, State
from jobtracker.domain.units import SECOND, Millis
from jobtracker.reconcile import measuring
from jobtracker.reconcile.admission import Admitter, Conditions, Objection
from jobtracker.reconcile.agenda import Agenda
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.errands import Errand, Observe, Reply, Sync, internal_error, perform
from jobtracker.reconcile.pacing import LONGEST_INTERVAL, Pace
from jobtracker.store import worklist
from jobtracker.store.restore import record_high_water
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

ACTOR = "reconciler"
_ROUNDS_PER_PASS = 10
_CHECKS_PER_ROUND = 500
_SWEEP_INTERVAL = _PAUSE_AFTER_ERROR = 5 * SECOND


class Decision(NamedTuple):
    """The events to record for a job, and the errand to do once they are committed."""

    job: Job
    events: list[ev.JobEvent]
    errand: Errand | None


class Reconciler:
    def __init__(
        self,
        store: Store,
        backends: Mapping[str, BackendHandle],
        policy: Policy,
        clock: Callable[[], Millis],
        objection: Objection = lambda _: None,
    ) -> None:
        self.store, self.policy = store, policy
        # Why no job may start on any backend.
        self.hold: Wait | None = None
        self.agenda = Agenda(store)
        self._backends, self._clock = backends, clock
        self._admitter = Admitter(store, objection)
        # Where there is no daemon, the running jobs that have been synced since `begin_turn`.
        self._synced: set[JobId] | None = None
        self._swept_at = 0
        self._sweep_is_due: set[str] = set()

    def begin_turn(self) -> None:
        """For a command that has taken the lock. Syncing polls a log there, so it is done once in each turn."""
        self._synced = set()

    def run_rounds(self) -> bool:
        """Make rounds until one has nothing to do. Returns whether it gave up first, with work left over."""
        for handle in self._backends.values():
            handle.begin_pass()
        try:
            work_is_left = all(self._round(is_first=not index) for index in range(_ROUNDS_PER_PASS))
        except BaseException:
            self._admitter.forget()
            self.agenda.check_all()
            raise
        self._sweep()
        # A command may make no further pass.
        if again_at := self._admitter.publish(self._clock(), at_once=self._synced is not None):
            self.agenda.wake_at(again_at)
        return work_is_left

    def preview(self) -> list[Decision]:
        """What the next round would do to the jobs that are due. It makes only the calls that observe them."""
        now = self._clock()
        decisions = self._check_due_jobs(now, with_news=True)
        for job, _, errand in decisions:
            pace = self.agenda.paces[job.id]
            pace.job, pace.check_at = job, now + LONGEST_INTERVAL
            if isinstance(errand, Observe):
                self._send(job, pace, errand, now)
                self._backends[job.spec.backend].errands.start()
        return [decision for decision in decisions if decision.events or isinstance(decision.errand, Action)]

    def _round(self, *, is_first: bool) -> bool:
        """Returns whether another round may have something to do. News that comes meanwhile brings another pass."""
        now = self._clock()
        decisions = self._after_local_creations(self._check_due_jobs(now, with_news=is_first), now)
        log_changed, decisions = self._record(decisions, now)
        self._act(decisions, now)
        return log_changed or bool(self.agenda)

    def _after_local_creations(self, decisions: list[Decision], now: Millis) -> list[Decision]:
        """These are on record already, and are answered at once, so what follows can share this round's commit."""
        creations: list[Decision] = []
        rest: list[Decision] = []
        for decision in decisions:
            is_creation = isinstance(decision.errand, Create) and not decision.events
            is_local = not self._backends[decision.job.spec.backend].traits.remote
            (creations if is_creation and is_local else rest).append(decision)
        if creations:
            self._act(creations, now)
        answered = (job.id for job, _, _ in creations if self.agenda.take(job.id))
        return rest + list(filter(None, (self._check(job_id, self.agenda.paces[job_id], now) for job_id in answered)))

    def _backend(self, name: str, now: Millis) -> Backend | None:
        return self._backends[name].get(lambda: worklist.pinned_cluster(self.store), now)

    def _check_due_jobs(self, now: Millis, *, with_news: bool) -> list[Decision]:
        self.agenda.catch_up(now)
        for name in self._backends:
            self._collect_answers(name, now)
            if with_news and self.agenda.count(name) and (backend := self._backend(name, now)):
                self.agenda.record_news(name, backend.changed())
        decisions = []
        for job_id, pace, has_changed in self.agenda.take_due(_CHECKS_PER_ROUND):
            if not self._awaits_answer(pace, has_changed, now) and (decision := self._check(job_id, pace, now)):
                decisions.append(decision)
        return decisions

    def _collect_answers(self, name: str, now: Millis) -> None:
        handle = self._backends[name]
        for job_id, reply in handle.errands.answers():
            self._record_reply(job_id, reply, now)
        if handle.collect(now):
            self.agenda.record_news(name, None)

    def _awaits_answer(self, pace: Pace, has_changed: bool, now: Millis) -> bool:
        """Whether a job's check must wait for its call. One that has not begun gives way to a request or a limit.

        A sync gives way to anything, since the check queues it again.
        """
        if pace.job is None or pace.job.id not in (errands := self._backends[pace.job.spec.backend].errands):
            return False
        over_limit = pace.limit_at is not None and pace.limit_at <= now and not isinstance(pace.errand, Observe)
        if (has_changed or over_limit or isinstance(pace.errand, Sync)) and errands.withdraw(pace.job.id):
            return False
        pace.overdue = True
        self.agenda.schedule(pace, min(at for at in (pace.limit_at, now + LONGEST_INTERVAL) if at and at > now))
        return True

    def _check(self, job_id: JobId, pace: Pace, now: Millis) -> Decision | None:
        """An error sets only this job aside. None if the job cannot even be loaded."""
        if pace.overdue and pace.reply and pace.reply.seen:
            # The news may be later than what the call saw.
            self.agenda.make_due(job_id)
        job, pace.overdue = None, False
        try:
            job = self.store.load(job_id)
            self.agenda.follow(job)
            decision = self._decide(job, pace, pace.take_reply(job), now)
            if any(isinstance(event, ev.LogsArchived) for event in decision.events):
                self._backends[job.spec.backend].stop_measuring(job)
            return decision._replace(events=measuring.with_totals(self.store.home, job, decision.events, now))
        except Exception as error:
            wait = self._report_error(job_id, error)
            if job is None:
                self.agenda.schedule(pace, now + _PAUSE_AFTER_ERROR)
                return None
            return Decision(job, [] if job.wait == wait or job.outcome else [ev.Waiting(wait)], None)

    def _decide(self, job: Job, pace: Pace, reply: Reply, now: Millis) -> Decision:
        if reply.reaped and isinstance(pace.action, Reap) and job.reap_at is not None:
            reaped = after_reaping(job, pace.action, now)
            # A cancellation may have been waiting for these objects to go.
            following, action = plan(apply(job, reaped, now), None, now, self.policy)
            pace.action = None
            return Decision(job, [reaped, *following], action if self._backend(job.spec.backend, now) else None)
        try:
            seen = self._observe(job, reply, now)
        except NeedsCallError:
            return Decision(job, [], Observe(reply.logs))
        if seen and seen.now is not None and reply.seen is None:
            pace.clock_offset = seen.now - self._clock()
        pace.idle_limit = idle_limit(job, self.policy)
        events, action = plan(job, seen, now, self.policy)
        if action is None or (backend := self._backend(job.spec.backend, now)) is None:
            return Decision(job, events, None)
        if isinstance(action, Reap) and action == pace.action and not action.strays and backend.awaits_deletion(job):
            return Decision(job, events, None)
        has_just_ended = isinstance(action, ReadLogs) and bool(events) and isinstance(events[-1], ev.WorkEnded)
        if has_just_ended and backend.logs_are_ready(job):
            # Read before the end of the work is committed, so that the same commit frees the job's slot.
            ended = reduce(partial(apply, at=now), events, job)
            reply = perform(backend, ended, action)
            seen = Observed(logs=reply.logs, blocked=self._wait_after(ended, reply.error) if reply.error else None)
            following, action = plan(ended, seen, now, self.policy)
            events += following
        return Decision(job, events, action)

    def _observe(self, job: Job, reply: Reply, now: Millis) -> Observed | None:
        """What is known of the job, from the reply to its last errand and from its backend. None if nothing is."""
        if reply.error:
            return Observed(blocked=self._wait_after(job, reply.error))
        if reply.handles and job.attempt.handles is None:
            if job.spec.code:
                # Whether its code comes before its release is for the backend to show.
                self.agenda.make_due(job.id)
            return Observed(handles=reply.handles, needs_release=not job.spec.code)
        if not job.live:
            return None
        if reply.logs and job.attempt.outcome:
            return Observed(logs=reply.logs)
        if backend := self._backend(job.spec.backend, now):
            if job.attempt.handles is None or job.attempt.outcome:
                return Observed()
            seen = reply.seen or backend.observe(job, at_once=True)
            # A read that began before the work ended must not pass for the last one.
            if reply.logs and not seen.stopped:
                seen = replace(seen, logs=reply.logs)
            seen = measuring.with_idleness(self.store.home, job, seen, self.policy)
            return _unless_launched_elsewhere(job, seen, backend)
        outage = self._backends[job.spec.backend].outage
        # Work that runs goes on running, so an outage is no news about it.
        return Observed(blocked=outage) if outage and job.state is not State.RUNNING else None

    def _record(self, decisions: list[Decision], now: Millis) -> tuple[bool, list[Decision]]:
        """Commit the decisions' events and admit waiting jobs, in one transaction.

        A decision is dropped if a request has changed its job since the check. Returns whether the event log has
        changed, and the decisions that stand, each with its job up to date.
        """
        store, conditions = self.store, self.conditions(now)
        if not any(decision.events for decision in decisions) and not self._admitter.is_due(conditions, now):
            return False, decisions
        standing = []
        with store.transaction(ACTOR, now) as transaction:
            seq_before = store.last_seq()
            for decision in decisions:
                job, events, errand = decision
                if store.version_of(job.id) != job.version:
                    self.agenda.make_due(job.id)
                else:
                    standing.append(Decision(transaction.append(job, events), events, errand) if events else decision)
            transaction.flush()
            more_to_admit = self._admitter.run(transaction, conditions)
            log_changed = store.last_seq() > seq_before
        if more_to_admit:
            store.give_way()
        return more_to_admit or log_changed, standing

    def conditions(self, now: Millis) -> Conditions:
        """Only the backends for which jobs are queued are opened."""
        names = self._admitter.backends_wanted()
        if self.hold:
            return Conditions(self.policy, {}, dict.fromkeys(names, self.hold))
        targets, capacity = {}, None
        for name in names:
            handle = self._backends[name]
            if (backend := self._backend(name, now)) and (found := handle.capacity(now, with_nodes=names[name])):
                targets[name], capacity = backend.target(), found if handle.traits.remote else capacity
        outages = {name: outage for name in names if (outage := self._backends[name].outage)}
        return Conditions(self.policy, targets, outages, capacity)

    def _act(self, decisions: list[Decision], now: Millis) -> None:
        """Do or send each job's errand, and set its next check. `now` is from before the decisions were made."""
        agenda = self.agenda
        if any(isinstance(decision.errand, Action) for decision in decisions):
            record_high_water(self.store)
        for job, _, errand in decisions:
            if not job.live and (job.reap_at is None or now < job.reap_at):
                agenda.drop(job)
                continue
            pace = agenda.paces[job.id]
            waiting_to_act = isinstance(errand, Action) and not pace.may_take(errand, now)
            pace.record_check(job, now, waiting_to_act=waiting_to_act, jobs_under_way=len(agenda.paces))
            agenda.schedule(pace, pace.check_at)
            if errand and not waiting_to_act:
                self._send(job, pace, errand, now)
            elif _has_output_coming(job) and job.id not in (self._synced or ()):
                self._send(job, pace, Sync(), now)
        for handle in self._backends.values():
            handle.errands.start()

    def _send(self, job: Job, pace: Pace, errand: Errand, now: Millis) -> None:
        handle = self._backends[job.spec.backend]
        if backend := self._backend(job.spec.backend, now):
            pace.errand, pace.errand_job = errand, job
            # A long log takes a while to check, even here, and a snapshot to unpack.
            if handle.traits.remote or isinstance(errand, ReadLogs | SendCode):
                handle.send(job, errand)
            else:
                self._record_reply(job.id, perform(backend, job, errand), now)

    def _record_reply(self, job_id: JobId, reply: Reply, now: Millis) -> None:
        pace = self.agenda.paces[job_id]
        assert pace.errand_job
        name, error = pace.errand_job.spec.backend, reply.error
        if isinstance(error, BlockedError) and error.outage:
            self._backends[name].record_outage(error.wait, now)
            self.agenda.record_news(name, None)
            reply = Reply()
        if not isinstance(pace.errand, Sync):
            pace.record_reply(reply, now)
            # What a release brings about comes as news.
            if error or pace.overdue or not isinstance(pace.errand, Release):
                self.agenda.make_due(job_id)
            return
        if self._synced is not None:
            self._synced.add(job_id)
        if reply.error:
            self._report_error(job_id, reply.error)
        if pace.overdue:
            self.agenda.make_due(job_id)

    def _sweep(self) -> None:
        """Now and then, delete objects whose creation arrived after their attempt was over."""
        now = self._clock()
        if not self._swept_at <= now < self._swept_at + _SWEEP_INTERVAL:
            # A backend is not opened just for this, unless a creation may still be on its way to it.
            self._swept_at, self._sweep_is_due = (
                now,
                {
                    name
                    for name, handle in self._backends.items()
                    if handle.traits.remote
                    and (
                        handle.is_open
                        or handle.is_busy
                        or handle.outage
                        or worklist.creation_may_be_in_flight(self.store, now)
                    )
                },
            )
        for name in list(self._sweep_is_due):
            if backend := self._backend(name, now):
                self._backends[name].sweep(backend, self._is_over)
                self._sweep_is_due.remove(name)

    def _is_over(self, job_id: JobId, uid: str, number: int) -> bool:
        try:
            job = self.store.load(job_id)
        except NotFoundError:
            return False
        return job.uid == uid and 0 < number <= len(job.attempts) and job.attempts[number - 1].reaped

    def _wait_after(self, job: Job, error: Exception) -> Wait:
        """Why the job waits, after an errand has raised this."""
        if not isinstance(error, BlockedError):
            return self._report_error(job.id, error)
        if not job.live:
            # Nothing more is recorded of a job that has ended.
            self._report_error(job.id, error)
        return error.wait

    def _report_error(self, job_id: JobId, error: Exception) -> Wait:
        """Log an error with one job, unless that would repeat its last line. Returns it as the reason to wait."""
        pace, wait = self.agenda.paces[job_id], internal_error(error)
        if pace.logged_error != wait.message:
            pace.logged_error = wait.message
            bug = None if isinstance(error, BlockedError | OSError) else error
            log.error("job %s is set aside for now: %s", job_id, wait.message, exc_info=bug)
        return wait


def _has_output_coming(job: Job) -> bool:
    if not job.live or job.attempt.outcome:
        return False
    return any(run.started_at for pod in job.attempt.pods for run in pod.containers)


def _unless_launched_elsewhere(job: Job, seen: Observed, backend: Backend) -> Observed:
    """After `store retarget`, work that is not found here may well be running where it was launched."""
    if seen.outcome and seen.outcome.reason == Reason.LOST and job.attempt.target != backend.target():
        message = f"it was launched on {job.attempt.target}; `jobtracker cancel --force {job.id}` gives it up"
        return Observed(blocked=Wait(Reason.CLUSTER_UNREACHABLE, message))
    return seen
