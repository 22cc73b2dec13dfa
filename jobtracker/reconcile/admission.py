"""The waiting jobs: end their delays, settle their dependencies, and record the intent to launch those that have room.

What it costs follows what has changed, not what waits. The caches that allow this follow the event log, whoever writes
it, and can be dropped at any time.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from jobtracker.domain import events as ev
from jobtracker.domain.admit import Admission, Start, plan_attempt
from jobtracker.domain.job import Job
from jobtracker.domain.queue.limits import Level
from jobtracker.domain.states import Phase
from jobtracker.domain.units import MINUTE, SECOND, Millis
from jobtracker.reconcile.blocked import BlockedJobs
from jobtracker.reconcile.publisher import Publisher
from jobtracker.reconcile.queues import Conditions as Conditions
from jobtracker.reconcile.queues import Queues
from jobtracker.store import bulk, standings, worklist
from jobtracker.store.writer import Store, Transaction

log = logging.getLogger(__name__)

# The most jobs admitted in one round. With more, creating them all would delay the checks of time limits.
PER_ROUND = 100
# The cost of the delays, and of the dependencies, that one round ends. Every job under way waits for each round.
_BATCH = bulk.BATCH // 4
# How often to ask whether the tables have been rebuilt.
_REBUILD_CHECK_INTERVAL = SECOND
# Starting afresh now and then drops what is known of lanes that are long gone.
_CACHE_LIFETIME = 10 * MINUTE

# Says why the site's rules, as they stand now, do not let a job start. None if they do.
Objection = Callable[[Job], str | None]


class _Waiting:
    """The caches, which have taken in every event up to the one numbered `seq`."""

    def __init__(self, store: Store) -> None:
        self.seq, self.generation = store.last_seq(), standings.generation(store.db)
        self.queues, self.blocked = Queues(store), BlockedJobs(store.db)
        self.first_used_at: Millis | None = None
        # No delay is over before this time. None if no job has one.
        self.next_delay_end: Millis | None = 0


class Admitter:
    """Feeds the store's waiting jobs to the pure rules, and records what they decide."""

    def __init__(self, store: Store, objection: Objection) -> None:
        self._store, self._objection = store, objection
        self._waiting: _Waiting | None = None
        self._publisher = Publisher(store)
        self._checked_at: Millis = 0

    def backends_wanted(self) -> dict[str, bool]:
        """Those for which jobs wait, each with whether it matters to any of them what the nodes have."""
        return self._follow_log().queues.backends

    def is_due(self, conditions: Conditions, now: Millis) -> bool:
        """Whether `run` may have something to record. This takes no lock."""
        waiting = self._follow(conditions, now)
        return waiting.queues.any_changed or waiting.blocked.any_ready or self._any_delay_is_over(waiting, now)

    def run(self, transaction: Transaction, conditions: Conditions) -> bool:
        """Called in each of the reconciler's transactions, after its events. Returns whether work is left over."""
        transaction.flush()
        waiting = self._follow(conditions, transaction.now)
        # The jobs that these free may be for a backend that is not open yet.
        again = self._settle_dependencies(transaction, waiting.blocked) | self._end_delays(transaction, waiting)
        waiting.queues.follow_clock(transaction.now)
        self._publisher.record_capacity(transaction, conditions)
        return (waiting.queues.any_changed and self._admit(transaction, waiting, conditions)) or again

    def publish(self, now: Millis, *, at_once: bool) -> Millis | None:
        """Leave the queue's order and forecast for commands to read. Returns when to call again, if it put that off."""
        # An error must not leave the caches half changed.
        waiting, self._waiting = self._waiting, None
        again_at = self._publisher.publish(waiting.queues, now, at_once=at_once) if waiting else None
        self._waiting = waiting
        return again_at

    def forget(self) -> None:
        """The transaction was rolled back."""
        self._waiting, self._publisher = None, Publisher(self._store)

    def _follow(self, conditions: Conditions, now: Millis) -> _Waiting:
        if self._waiting and abs(now - self._checked_at) >= _REBUILD_CHECK_INTERVAL:
            self._checked_at, age = now, abs(now - (self._waiting.first_used_at or now))
            if age > _CACHE_LIFETIME or standings.generation(self._store.db) != self._waiting.generation:
                self.forget()
        waiting = self._follow_log()
        waiting.first_used_at = waiting.first_used_at or now
        waiting.queues.follow_conditions(conditions)
        waiting.queues.follow_clock(now)
        return waiting

    def _follow_log(self) -> _Waiting:
        """Outside a transaction, the rows may be ahead of the events that are read. A later call reads those too."""
        # An error must not leave the caches half changed.
        waiting, self._waiting = self._waiting or _Waiting(self._store), None
        if (seq := self._store.last_seq()) > waiting.seq:
            if (news := standings.news(self._store.db, waiting.seq, seq)).of_update:
                # The caches file a submission under what an update changes, and updates are rare.
                self._waiting = _Waiting(self._store)
                return self._waiting
            moved = list(standings.moved(self._store.db, waiting.seq, seq))
            waiting.queues.follow(moved, news)
            if moved:
                waiting.blocked.follow(moved, waiting.seq, seq)
                if any(standing.delayed for standing in moved):
                    waiting.next_delay_end = 0
            waiting.seq = seq
        self._waiting = waiting
        return waiting

    def _settle_dependencies(self, transaction: Transaction, blocked: BlockedJobs) -> bool:
        """Unblock a batch of the jobs whose dependencies are met, or cancel those whose never can be.

        The lanes share the batch, and each starts from its head, so that the jobs left over would not have started yet.
        Returns whether there were any.
        """
        room = _BATCH
        # A cancellation may settle the next job of a chain.
        while room > 0 and blocked.any_ready:
            lanes, before = blocked.ready(), room
            for index, numbers in enumerate(lanes):
                if room > 0:
                    room -= self._settle_lane(transaction, blocked, numbers, max(room // (len(lanes) - index), 1))
            if not blocked.after_settling() and room == before:
                # Their rows have been mended since they were read.
                self.forget()
                return True
            transaction.flush()
            self._follow_log()
        return room < _BATCH

    def _settle_lane(self, transaction: Transaction, blocked: BlockedJobs, numbers: Iterable[int], share: int) -> int:
        """Returns the cost, as `Alike.cost` counts it."""
        cost = 0
        for number in numbers:
            for event, tasks in blocked.settlements(number, share - cost, transaction.now):
                if tasks is None:
                    groups = bulk.in_phase(self._store, number, Phase.BLOCKED, share - cost)
                else:
                    groups = [one for one in bulk.among(self._store, number, tasks) if one.phase == Phase.BLOCKED]
                for group in groups:
                    transaction.append_alike(group.load(self._store), group.tasks, [event])
                    # Tasks that are named would not be named again.
                    if (cost := cost + group.cost) >= share and tasks is None:
                        return cost
            if cost >= share:
                break
        return cost

    def _any_delay_is_over(self, waiting: _Waiting, now: Millis) -> bool:
        if waiting.next_delay_end is None or now < waiting.next_delay_end:
            return False
        if worklist.delays_over(self._store, now, 1):
            return True
        waiting.next_delay_end = worklist.next_due(self._store, now)
        return False

    def _end_delays(self, transaction: Transaction, waiting: _Waiting) -> bool:
        """End a batch of the delays that are over, the earliest first. Returns whether there were any."""
        if not self._any_delay_is_over(waiting, transaction.now):
            return False
        room = _BATCH
        for group in self._delayed(transaction.now):
            transaction.append_alike(group.load(self._store), group.tasks, [ev.DelayOver()])
            if (room := room - group.cost) <= 0:
                break
        transaction.flush()
        self._follow_log()
        return True

    def _delayed(self, now: Millis) -> Iterator[bulk.Alike]:
        tasks = defaultdict(list)
        for job_id in worklist.delays_over(self._store, now, _BATCH):
            tasks[job_id.number].append(job_id.task)
        for number in tasks:
            yield from bulk.among(self._store, number, tasks[number])

    def _admit(self, transaction: Transaction, waiting: _Waiting, conditions: Conditions) -> bool:
        """Returns whether more may fit."""
        store, queues, more_may_fit = self._store, waiting.queues, False
        admission = queues.choose(transaction.now, PER_ROUND)
        for found in admission.confirmed:
            transaction.append(store.load(found.id), [ev.RoomFound(tuple(found.nodes), found.borrowed)])
        for job_id in admission.withdrawn:
            transaction.append(store.load(job_id), [ev.WithdrawalRequested()])
        # Should a row be wrong, its job must not run twice.
        starts = {start.id: start for start in admission.starts if store.load(start.id).phase is Phase.QUEUED}
        if starts or admission.confirmed or admission.withdrawn:
            any_held = self._plan_attempts(transaction, list(starts.values()), conditions)
            self._follow_log()
            # A job that was held instead leaves its room to the next.
            more_may_fit = len(starts) == PER_ROUND or any_held
            if not more_may_fit:
                queues.settle(transaction.now)
        if self._record_waits(transaction, queues, admission):
            transaction.flush()
            # These events are no news.
            waiting.seq = store.last_seq()
        return more_may_fit

    def _record_waits(self, transaction: Transaction, queues: Queues, admission: Admission) -> bool:
        """Returns whether there were any."""
        any_recorded = False
        for lane, waits in admission.waits.items():
            for job_id, version in queues.to_update(lane, waits).items():
                job, wait = self._store.load(job_id, version), waits.of(job_id.number)
                # On a busy cluster it is the nodes and the limits by turns that lack room. Each turn would be an event.
                shared = (limit.wait for limit in queues.live.limits(lane) if limit.level is Level.EVERYONE)
                if job.wait != wait and (wait or job.wait not in shared):
                    transaction.append(job, [ev.Waiting(wait)])
                    any_recorded = True
        return any_recorded

    def _plan_attempts(self, transaction: Transaction, starts: list[Start], conditions: Conditions) -> bool:
        """Plan an attempt for each job, or hold it if the site's rules object. Returns whether any was held."""
        jobs = [self._store.load(start.id) for start in starts]
        target = next(filter(None, (conditions.targets[job.spec.backend] for job in jobs)), None)
        if target and worklist.pinned_cluster(self._store) is None:
            transaction.append_to(worklist.STORE_STREAM, ev.ClusterPinned(target))
        unhealthy = list(worklist.failed_checks(self._store)) if target else []
        # The tasks of an array are checked once for all.
        objections: dict[int, str | None] = {}
        for job, start in zip(jobs, starts, strict=True):
            if job.id.number not in objections:
                objections[job.id.number] = self._objection_to(job)
            if objection := objections[job.id.number]:
                transaction.append(job, [ev.SuspendRequested(f"held because it may no longer start. {objection}")])
            else:
                transaction.append(job, [plan_attempt(job, target, unhealthy, conditions.policy, start)])
        transaction.flush()
        return any(objections.values())

    def _objection_to(self, job: Job) -> str | None:
        try:
            return self._objection(job)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            # One stored request that cannot be read must not stop every other job from starting.
            log.exception("job %s could not be checked against the site's rules", job.id)
            return f"It could not be checked against the site's rules ({type(error).__name__}). Submit it again."
