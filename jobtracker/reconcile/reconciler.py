"""The jobs' part of a pass, in rounds: check each job that is due, commit all that follows at once, then act."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from concurrent.futures import wait as wait_for_all
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar, assert_never

from jobtracker.backends.contract import Backend, BlockedError
from jobtracker.domain import events as ev
from jobtracker.domain.decide import Action, Create, ReadLogs, Reap, Release, Stop, plan
from jobtracker.domain.errors import NotFoundError
from jobtracker.domain.facts import Observed, Wait
from jobtracker.domain.job import Job, apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import JobId, Phase, Reason, State
from jobtracker.domain.units import SECOND, Millis
from jobtracker.reconcile.admission import Admitter, Conditions, Objection
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.pacing import Pace, Reply
from jobtracker.store import worklist
from jobtracker.store.restore import record_high_water
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

ACTOR = "reconciler"
_ROUNDS_PER_PASS = 10
_CHECKS_PER_ROUND = 1000
_SWEEP_INTERVAL = _PAUSE_AFTER_ERROR = 5 * SECOND


class Decision(NamedTuple):
    """The events to record for a job, and the action to take once they are committed."""

    job: Job
    events: list[ev.JobEvent]
    action: Action | None


class Reconciler:
    """With a `pool`, calls to remote backends are made several at a time."""

    def __init__(
        self,
        store: Store,
        backends: Mapping[str, BackendHandle],
        policy: Policy,
        clock: Callable[[], Millis],
        pool: Executor | None,
        objection: Objection = lambda _: None,
    ) -> None:
        self.store, self.policy = store, policy
        # Why no job may start on any backend.
        self.hold: Wait | None = None
        self._backends, self._clock, self._pool = backends, clock, pool
        self._admitter = Admitter(store, objection)
        # One for each job that is under way: live, or due for reaping or for the end of a delay.
        self._paces: dict[JobId, Pace] = {}
        self._ids_by_key: dict[str, JobId] = {}
        self._checked_this_pass: dict[JobId, Job] = {}
        self._swept_at = 0
        self._logged_errors: dict[JobId, str] = {}

    def run_rounds(self) -> bool:
        """Make rounds until one has nothing to do. Returns whether it gave up first, with work left over."""
        for handle in self._backends.values():
            handle.begin_pass()
        self._checked_this_pass = {}
        work_is_left = all(self._round() for _ in range(_ROUNDS_PER_PASS))
        self._sync_running_jobs()
        self._sweep()
        return work_is_left

    def preview(self) -> list[Decision]:
        """What the next round would do to the jobs that are under way."""
        return [decision for decision in self._check_due_jobs(self._clock()) if decision.events or decision.action]

    def jobs_under_way(self, backend: str) -> int:
        return sum(pace.backend == backend for pace in self._paces.values())

    def next_check_at(self) -> Millis | None:
        """When some job will next need a check even if there is no news of it."""
        times = [pace.check_at for pace in self._paces.values()] + [worklist.next_due(self.store, self._clock())]
        return min(filter(None, times), default=None)

    def _round(self) -> bool:
        """Returns whether another round may have something to do."""
        now = self._clock()
        log_changed, decisions = self._record(self._check_due_jobs(now), now)
        to_take = []
        for job, _, action in decisions:
            pace = self._paces[job.id]
            allowed = action is not None and pace.may_take(action, now)
            waiting_to_act = action is not None and not allowed
            pace.record_check(job, now, waiting_to_act=waiting_to_act, jobs_under_way=len(self._paces))
            if action is None and not job.live:
                pace.action = None
            self._checked_this_pass[job.id] = job
            if action and allowed:
                to_take.append((job, action))
        if to_take:
            record_high_water(self.store)
            self._act(to_take)
        return log_changed or bool(to_take) or len(decisions) == _CHECKS_PER_ROUND

    def _backend(self, name: str, now: Millis) -> Backend | None:
        return self._backends[name].get(lambda: worklist.pinned_cluster(self.store), now)

    def _check_due_jobs(self, now: Millis) -> list[Decision]:
        versions = worklist.in_phase(self.store, Phase.LIVE) | worklist.due(self.store, now)
        self._paces = {job_id: self._paces.get(job_id) or Pace() for job_id in versions}
        # The keys of finished jobs are dropped in batches, which saves rebuilding the map in every round.
        if len(self._ids_by_key) > 2 * len(versions) + 100:
            self._ids_by_key = {key: job_id for key, job_id in self._ids_by_key.items() if job_id in versions}
        self._collect_news(now)
        decisions = []
        for job_id, version in versions.items():
            if self._paces[job_id].is_due(version, now) and (decision := self._check(job_id, version, now)):
                decisions.append(decision)
                if len(decisions) == _CHECKS_PER_ROUND:
                    break
        return decisions

    def _collect_news(self, now: Millis) -> None:
        """Make every job due that its backend says may have changed."""
        for name in self._backends:
            paces = [pace for pace in self._paces.values() if pace.backend == name]
            if not paces or not (backend := self._backend(name, now)):
                continue
            keys = backend.changed()
            if keys is None:
                for pace in paces:
                    pace.check_at = 0
            else:
                for key in keys:
                    if (job_id := self._ids_by_key.get(key)) and job_id in self._paces:
                        self._paces[job_id].record_news()

    def _check(self, job_id: JobId, version: int, now: Millis) -> Decision | None:
        """An error sets only this job aside. None if the job cannot even be loaded."""
        pace, job = self._paces[job_id], None
        reply, pace.reply = pace.reply or Reply(), None
        try:
            job = self.store.load(job_id, version)
            pace.backend, self._ids_by_key[job.key] = job.spec.backend, job_id
            if pace.attempt != len(job.attempts):
                reply, pace.action = Reply(), None
            return self._decide(job, pace, reply, now)
        except Exception as error:
            wait = self._report_error(job_id, error)
            pace.version, pace.check_at = version, now + _PAUSE_AFTER_ERROR
            if job is None:
                return None
            return Decision(job, [] if job.wait == wait or job.outcome else [ev.Waiting(wait)], None)

    def _decide(self, job: Job, pace: Pace, reply: Reply, now: Millis) -> Decision:
        if reply.reaped and isinstance(pace.action, Reap) and job.reap_at is not None:
            reaped = ev.StraysGone() if pace.action.strays else ev.Reaped(pace.action.volumes)
            # A cancellation may have been waiting for these objects to go.
            following, _ = plan(apply(job, reaped, now), None, now, self.policy)
            return Decision(job, [reaped, *following], None)
        seen = self._observe(job, reply, now)
        if seen and seen.now is not None:
            pace.clock_offset = seen.now - self._clock()
        events, action = plan(job, seen, now, self.policy)
        if action is None or self._backend(job.spec.backend, now) is None:
            return Decision(job, events, None)
        has_just_ended = isinstance(action, ReadLogs) and bool(events) and isinstance(events[-1], ev.WorkEnded)
        if has_just_ended and self._backends[job.spec.backend].traits.logs_ready_at_end:
            return self._with_logs_read(job, events, now)
        return Decision(job, events, action)

    def _with_logs_read(self, job: Job, events: list[ev.JobEvent], now: Millis) -> Decision:
        """Read the logs before the end of the work is committed, so that the same commit frees the job's slot."""
        ended = reduce(partial(apply, at=now), events, job)
        reply = self._take(ended, ReadLogs())
        following, action = plan(ended, Observed(logs=reply.logs, blocked=reply.blocked), now, self.policy)
        return Decision(job, events + following, action)

    def _observe(self, job: Job, reply: Reply, now: Millis) -> Observed | None:
        """What is known of the job, from the reply to its last action and from its backend. None if nothing is."""
        if reply.blocked:
            return Observed(blocked=reply.blocked)
        if reply.handles and job.attempt.handles is None:
            return Observed(handles=reply.handles, needs_release=True)
        if not job.live:
            return None
        handle = self._backends[job.spec.backend]
        if backend := self._backend(job.spec.backend, now):
            if job.attempt.handles is None or job.attempt.outcome:
                return Observed(logs=reply.logs)
            try:
                return _unless_launched_elsewhere(job, replace(backend.observe(job), logs=reply.logs), backend)
            except BlockedError as error:
                if not error.outage:
                    return Observed(blocked=error.wait)
                handle.record_outage(error.wait, now)
        # Work that runs goes on running, so an outage is no news about it.
        return None if job.state is State.RUNNING else Observed(blocked=handle.outage)

    def _record(self, decisions: list[Decision], now: Millis) -> tuple[bool, list[Decision]]:
        """Commit the decisions' events and admit waiting jobs, in one transaction.

        A decision is dropped if a request has changed its job since the check. Returns whether the event log has
        changed, and the decisions that stand, each with its job up to date.
        """
        store = self.store
        # Opening a backend can be slow, so it happens before the write lock is taken.
        conditions = self._conditions(now)
        if not any(decision.events for decision in decisions) and not self._admitter.is_due(conditions, now):
            return False, decisions
        standing = []
        try:
            with store.transaction(ACTOR, now) as transaction:
                seq_before = store.last_seq()
                for decision in decisions:
                    job, events, action = decision
                    if store.version_of(job.id) == job.version:
                        standing.append(
                            Decision(transaction.append(job, events), events, action) if events else decision
                        )
                transaction.flush()
                more_to_admit = self._admitter.run(transaction, conditions)
                log_changed = store.last_seq() > seq_before
        except BaseException:
            self._admitter.forget()
            raise
        return log_changed or more_to_admit or len(standing) < len(decisions), standing

    def _conditions(self, now: Millis) -> Conditions:
        """Only the backends for which jobs are queued are opened."""
        names = self._admitter.backends_wanted()
        if self.hold:
            return Conditions(self.policy, {}, dict.fromkeys(names, self.hold))
        targets = {name: backend.target() for name in names if (backend := self._backend(name, now))}
        outages = {name: outage for name in names if (outage := self._backends[name].outage)}
        return Conditions(self.policy, targets, outages)

    def _act(self, to_take: list[tuple[Job, Action]]) -> None:
        replies = self._call_all([(job, partial(self._take, job, action)) for job, action in to_take])
        now = self._clock()
        for (job, action), reply in zip(to_take, replies, strict=True):
            self._paces[job.id].record_action(job, action, reply, now)

    def _call_all(self, calls: list[tuple[Job, Callable[[], T]]]) -> list[T]:
        """Make a call for each job. Those to a remote backend mostly wait, so several are made at once."""
        remote = sum(self._backends[job.spec.backend].traits.remote for job, _ in calls)
        if not self._pool or remote < 2:
            return [call() for _, call in calls]
        futures = [self._pool.submit(call) for _, call in calls]
        # Waiting for each in turn would wake this thread once for every call.
        wait_for_all(futures)
        return [future.result() for future in futures]

    def _take(self, job: Job, action: Action) -> Reply:
        handle = self._backends[job.spec.backend]
        # Once one call has met an outage, the rest of the round does not wait for the same timeout.
        if (backend := handle.current) is None:
            return Reply()
        try:
            return _perform(backend, job, action)
        except BlockedError as error:
            if error.outage:
                handle.record_outage(error.wait, self._clock())
                return Reply()
            if not job.live:
                self._report_error(job.id, error)
            return Reply(blocked=error.wait)
        except Exception as error:
            return Reply(blocked=self._report_error(job.id, error))

    def _sync_running_jobs(self) -> None:
        checked = self._checked_this_pass.values()
        running = [job for job in checked if job.live and job.attempt.pods and not job.attempt.outcome]
        self._call_all([(job, partial(self._sync, job)) for job in running])

    def _sync(self, job: Job) -> None:
        try:
            if backend := self._backends[job.spec.backend].current:
                backend.sync_running(job)
        except Exception as error:
            self._report_error(job.id, error)

    def _sweep(self) -> None:
        """Now and then, delete objects whose creation arrived after their attempt was over."""
        now = self._clock()
        if self._swept_at <= now < self._swept_at + _SWEEP_INTERVAL:
            return
        self._swept_at = now
        for name, handle in self._backends.items():
            # A backend is not opened just for this, unless a creation may still be on its way to it.
            in_use = handle.is_open or handle.outage
            wanted = in_use or (handle.traits.remote and worklist.creation_may_be_in_flight(self.store, now))
            if wanted and (backend := self._backend(name, now)):
                try:
                    backend.sweep(self._is_over)
                except BlockedError as error:
                    log.warning("could not delete a Job that was created late: %s", error)

    def _is_over(self, job_id: JobId, uid: str, number: int) -> bool:
        try:
            job = self.store.load(job_id)
        except NotFoundError:
            return False
        return job.uid == uid and 0 < number <= len(job.attempts) and job.attempts[number - 1].reaped

    def _report_error(self, job_id: JobId, error: Exception) -> Wait:
        """Log an error with one job, unless that would repeat its last line. Returns it as the reason to wait."""
        expected = isinstance(error, BlockedError | OSError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        if self._logged_errors.get(job_id) != message:
            still_under_way = {other: text for other, text in self._logged_errors.items() if other in self._paces}
            self._logged_errors = still_under_way | {job_id: message}
            log.error("job %s is set aside for now: %s", job_id, message, exc_info=None if expected else error)
        return Wait(Reason.INTERNAL_ERROR, message[:1000])


def _perform(backend: Backend, job: Job, action: Action) -> Reply:
    match action:
        case Create():
            return Reply(handles=backend.create(job))
        case Release():
            backend.release(job)
        case Stop():
            backend.stop(job)
        case ReadLogs():
            return Reply(logs=backend.read_logs(job))
        case Reap(strays=True):
            return Reply(reaped=backend.stop_strays(job))
        case Reap(volumes):
            return Reply(reaped=backend.reap(job, volumes))
        case _:
            assert_never(action)
    return Reply()


def _unless_launched_elsewhere(job: Job, seen: Observed, backend: Backend) -> Observed:
    """After `store retarget`, work that is not found here may well be running where it was launched."""
    if seen.outcome and seen.outcome.reason == Reason.LOST and job.attempt.target != backend.target():
        message = f"it was launched on {job.attempt.target}; `jobtracker cancel --force {job.id}` gives it up"
        return Observed(blocked=Wait(Reason.CLUSTER_UNREACHABLE, message))
    return seen
