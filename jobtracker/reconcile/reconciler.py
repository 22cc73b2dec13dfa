"""One pass, in rounds: look at each job that needs it, commit all that follows at once, then act."""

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
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import JobId, Phase, Reason, State
from jobtracker.domain.units import SECOND, Millis
from jobtracker.reconcile.admission import Admitter, Objection, settle_dependencies
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.pacing import Answer, Pace
from jobtracker.store import worklist
from jobtracker.store.restore import note_high_water
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

ACTOR = "reconciler"
_ROUNDS = 10
_LOOKS_PER_ROUND = 1000
_SWEEP_INTERVAL = _FAULT_PAUSE = 5 * SECOND
_QUEUE_CHANGES = (ev.Finished, ev.Requeued, ev.Reaped, ev.StraysGone, ev.DelayOver)


class Move(NamedTuple):
    job: Job
    events: list[ev.JobEvent]
    action: Action | None


class Reconciler:
    def __init__(
        self,
        store: Store,
        links: Mapping[str, BackendHandle],
        policy: Policy,
        clock: Callable[[], Millis],
        pool: Executor | None,
        objection: Objection = lambda _: None,
    ) -> None:
        self.store, self.links, self.policy = store, links, policy
        self._clock, self._pool = clock, pool
        self._admitter = Admitter(store, objection)
        self._paces: dict[JobId, Pace] = {}
        self._keys: dict[str, JobId] = {}
        self._admitted_as_of: object = None
        self._looked_at: dict[JobId, Job] = {}
        self._swept_at = 0
        self._faults: dict[JobId, str] = {}

    def run_pass(self) -> bool:
        """Returns whether it stopped with more to do at once."""
        for link in self.links.values():
            link.fresh = False
        self._looked_at = {}
        busy = all(self._round() for _ in range(_ROUNDS))
        self._tend()
        self._sweep()
        return busy

    def preview(self) -> list[Move]:
        """What the next round would do to the jobs that are under way."""
        now = self._clock()
        return [move for move in self._look(now) if move.events or move.action]

    def under_way(self, backend: str) -> int:
        return sum(pace.backend == backend for pace in self._paces.values())

    def next_look_at(self) -> Millis | None:
        times = [pace.look_at for pace in self._paces.values()] + [worklist.next_due(self.store, self._clock())]
        return min(filter(None, times), default=None)

    def _round(self) -> bool:
        now = self._clock()
        moves = self._look(now)
        recorded, moves = self._record(moves, now)
        acting = []
        for job, _, action in moves:
            pace = self._paces[job.id]
            allowed = action is not None and pace.may_take(action, now)
            pace.looked(job, now, waiting_to_act=action is not None and not allowed, among=len(self._paces))
            if action is None and not job.live:
                pace.action = None
            self._looked_at[job.id] = job
            if action and allowed:
                acting.append((job, action))
        if acting:
            note_high_water(self.store)
            self._act(acting)
        return recorded or bool(acting) or len(moves) == _LOOKS_PER_ROUND

    def _backend(self, name: str, now: Millis) -> Backend | None:
        return self.links[name].ready(lambda: worklist.pinned_cluster(self.store), now)

    def _look(self, now: Millis) -> list[Move]:
        versions = worklist.in_phase(self.store, Phase.LIVE) | worklist.due(self.store, now)
        self._paces = {job_id: self._paces.get(job_id) or Pace() for job_id in versions}
        if len(self._keys) > 2 * len(versions) + 100:
            self._keys = {key: job_id for key, job_id in self._keys.items() if job_id in versions}
        self._note_changes(now)
        moves = []
        for job_id, version in versions.items():
            if self._paces[job_id].is_due(version, now) and (move := self._consider(job_id, version, now)):
                moves.append(move)
                if len(moves) == _LOOKS_PER_ROUND:
                    break
        return moves

    def _note_changes(self, now: Millis) -> None:
        for name in self.links:
            paces = [pace for pace in self._paces.values() if pace.backend == name]
            if not paces or not (backend := self._backend(name, now)):
                continue
            changed = backend.changed()
            for pace in paces if changed is None else ():
                pace.look_at = 0
            for key in changed or ():
                if pace_of_key := self._paces.get(self._keys.get(key, JobId(0))):
                    pace_of_key.hasten()

    def _consider(self, job_id: JobId, version: int, now: Millis) -> Move | None:
        pace, job = self._paces[job_id], None
        answer, pace.answer = pace.answer or Answer(), None
        try:
            job = self.store.load(job_id, version)
            pace.backend, self._keys[job.key] = job.spec.backend, job_id
            if pace.attempt != len(job.attempts):
                answer, pace.action = Answer(), None
            if answer.reaped and isinstance(pace.action, Reap) and job.reap_at is not None:
                reaped = ev.StraysGone() if pace.action.strays else ev.Reaped(pace.action.volumes)
                # A cancellation may have waited for it.
                return Move(job, [reaped, *plan(apply(job, reaped, now), None, now, self.policy)[0]], None)
            seen = self._observe(job, answer, now)
            if seen and seen.now is not None:
                pace.clock_offset = seen.now - self._clock()
            events, action = plan(job, seen, now, self.policy)
            move = Move(job, events, action if action is None or self._backend(job.spec.backend, now) else None)
            return self._with_local_logs(move, now)
        except Exception as error:
            wait = self._fault(job_id, error)
            pace.version, pace.look_at = version, now + _FAULT_PAUSE
            return Move(job, [] if job.wait == wait or job.outcome else [ev.Waiting(wait)], None) if job else None

    def _with_local_logs(self, move: Move, now: Millis) -> Move:
        """A local job's logs are safe once it has ended, so its slot is freed in the same commit as its end."""
        job, events, action = move
        if job.spec.backend != LOCAL or action != ReadLogs() or not (events and isinstance(events[-1], ev.WorkEnded)):
            return move
        ended = reduce(partial(apply, at=now), events, job)
        answer = self._take(ended, ReadLogs())
        more, action = plan(ended, Observed(logs=answer.logs, blocked=answer.blocked), now, self.policy)
        return Move(job, events + more, action)

    def _observe(self, job: Job, answer: Answer, now: Millis) -> Observed | None:
        if answer.blocked:
            return Observed(blocked=answer.blocked)
        if answer.handles and job.attempt.handles is None:
            return Observed(handles=answer.handles, needs_release=True)
        if not job.live:
            return None
        link = self.links[job.spec.backend]
        if backend := self._backend(job.spec.backend, now):
            if job.attempt.handles is None or job.attempt.outcome:
                return Observed(logs=answer.logs)
            try:
                return _checked_for_place(job, replace(backend.observe(job), logs=answer.logs), backend)
            except BlockedError as error:
                if not error.outage:
                    return Observed(blocked=error.wait)
                link.trip(error.wait, now)
        # Work that runs goes on running, so an outage is no news about it.
        return None if job.state is State.RUNNING else Observed(blocked=link.problem)

    def _record(self, moves: list[Move], now: Millis) -> tuple[bool, list[Move]]:
        """Returns whether anything was recorded, and the moves that still stand, each with its job up to date."""
        store = self.store
        # Connecting can be slow, so it happens before the write lock is taken.
        waiting = {name: self._backend(name, now) for name in {lane.backend for lane in worklist.lanes(store)}}
        targets = {name: backend.target() for name, backend in waiting.items() if backend}
        problems = {name: problem for name in waiting if (problem := self.links[name].problem)}
        if self._admitted_as_of == (store.last_seq(), targets, problems, self.policy) and not any(
            m.events for m in moves
        ):
            return False, moves
        standing = []
        with store.transaction(ACTOR, now) as transaction:
            before = store.last_seq()
            for move in moves:
                if store.version_of(move.job.id) == move.job.version:
                    standing.append(
                        move._replace(job=transaction.append(move.job, move.events)) if move.events else move
                    )
            transaction.flush()
            frees_room = any(isinstance(event, _QUEUE_CHANGES) for move in moves for event in move.events)
            more = False
            if frees_room or self._admitted_as_of != (before, targets, problems, self.policy):
                more = settle_dependencies(transaction)
                more |= self._admitter.admit(transaction, self.policy, targets, problems)
                transaction.flush()
            after = store.last_seq()
        self._admitted_as_of = None if more else (after, targets, problems, self.policy)
        return after > before or len(standing) < len(moves), standing

    def _act(self, acting: list[tuple[Job, Action]]) -> None:
        answers = self._each(lambda pair: self._take(*pair), acting, [job for job, _ in acting])
        now = self._clock()
        for (job, action), answer in zip(acting, answers, strict=True):
            pace = self._paces[job.id]
            pace.took(action, now)
            pace.answer, pace.attempt = answer, len(job.attempts)

    def _each(self, work: Callable[[T], R], items: list[T], jobs: list[Job]) -> list[R]:
        """Calls to a cluster mostly wait, so several are made at once."""
        remote = sum(job.spec.backend != LOCAL for job in jobs)
        if not self._pool or remote < 2:
            return list(map(work, items))
        futures = [self._pool.submit(work, item) for item in items]
        # Waiting for each in turn would wake this thread once for every call.
        wait_for_all(futures)
        return [future.result() for future in futures]

    def _take(self, job: Job, action: Action) -> Answer:
        link = self.links[job.spec.backend]
        # Once one call has met an outage, the rest of the round does not wait for the same timeout.
        if not link.fresh or link.backend is None:
            return Answer()
        try:
            return _perform(link.backend, job, action)
        except BlockedError as error:
            if error.outage:
                link.trip(error.wait, self._clock())
                return Answer()
            if not job.live:
                self._fault(job.id, error)
            return Answer(blocked=error.wait)
        except Exception as error:
            return Answer(blocked=self._fault(job.id, error))

    def _tend(self) -> None:
        def tend(job: Job) -> None:
            link = self.links[job.spec.backend]
            try:
                if link.fresh and link.backend:
                    link.backend.tend(job)
            except Exception as error:
                self._fault(job.id, error)

        jobs = [job for job in self._looked_at.values() if job.live and job.attempt.pods and not job.attempt.outcome]
        self._each(tend, jobs, jobs)

    def _sweep(self) -> None:
        now = self._clock()
        if self._swept_at <= now < self._swept_at + _SWEEP_INTERVAL:
            return
        self._swept_at = now
        for name, link in self.links.items():
            wanted = (
                link.backend or link.problem or (name != LOCAL and worklist.ended_uncreated_lately(self.store, now))
            )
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

    def _fault(self, job_id: JobId, error: Exception) -> Wait:
        """Trouble with one job is reported once, and holds up no other."""
        expected = isinstance(error, BlockedError | OSError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        if self._faults.get(job_id) != message:
            self._faults = {key: text for key, text in self._faults.items() if key in self._paces} | {job_id: message}
            log.error("job %s is set aside for now: %s", job_id, message, exc_info=None if expected else error)
        return Wait(Reason.INTERNAL_ERROR, message[:1000])


def _perform(backend: Backend, job: Job, action: Action) -> Answer:
    match action:
        case Create():
            return Answer(handles=backend.create(job))
        case Release():
            backend.release(job)
        case Stop():
            backend.stop(job)
        case ReadLogs():
            return Answer(logs=backend.read_logs(job))
        case Reap(strays=True):
            return Answer(reaped=backend.stop_strays(job))
        case Reap(volumes):
            return Answer(reaped=backend.reap(job, volumes))
        case _:
            assert_never(action)
    return Answer()


def _checked_for_place(job: Job, seen: Observed, backend: Backend) -> Observed:
    """After `store retarget`, work that is not found here may well be running where it was launched."""
    if seen.outcome and seen.outcome.reason == Reason.LOST and job.attempt.target != backend.target():
        message = f"it was launched on {job.attempt.target}; `jobtracker cancel --force {job.id}` gives it up"
        return Observed(blocked=Wait(Reason.CLUSTER_UNREACHABLE, message))
    return seen
