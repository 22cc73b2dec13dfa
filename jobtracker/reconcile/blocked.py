"""The submissions that wait for others, filed under what they wait for, so that an ending wakes only its waiters."""

import sqlite3
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jobtracker.domain import events as ev
from jobtracker.domain.dependencies import AFTERCORR, decide_dependencies
from jobtracker.domain.queue.needs import Lane
from jobtracker.domain.spec import Dependency
from jobtracker.domain.states import FINAL_STATES, NO_TASK, JobId, State
from jobtracker.domain.units import Millis
from jobtracker.reconcile.counterparts import Counterparts
from jobtracker.store import lookups, standings
from jobtracker.store.standings import Blocked, Name, Standing
from jobtracker.store.worklist import Place

_UNFINISHED = frozenset[str]({State.PENDING})


class _Waiter:
    """A blocked submission. Its dependencies are listed by the id that they name, and `singleton` under None.

    Those of the kind `aftercorr` are left to `counterparts`, once all the others are met.
    """

    __slots__ = ("blocked", "counterparts", "has_failed", "is_ready", "unmet")

    def __init__(self, db: sqlite3.Connection, blocked: Blocked) -> None:
        by_task = [one for one in blocked.dependencies if one.kind == AFTERCORR]
        self.counterparts = Counterparts(db, blocked.number, by_task) if by_task else None
        blocked = blocked._replace(dependencies=tuple(one for one in blocked.dependencies if one.kind != AFTERCORR))
        self.blocked, self.is_ready, self.has_failed = blocked, False, False
        self.unmet: dict[JobId | None, list[Dependency]] = {}
        for dependency in blocked.dependencies:
            self.unmet.setdefault(_target_of(dependency), []).append(dependency)


class _Target:
    """A job or an array that is waited for. All the states of its unfinished jobs count as PENDING."""

    __slots__ = ("states", "waiters")

    def __init__(self, states: frozenset[str]) -> None:
        self.states = states
        self.waiters: set[int] = set()


class BlockedJobs:
    """A cache, which `follow` must be given every later change.

    A dependency that is met, or that never can be, stays so. So it does no harm to see a change early, or twice.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._waiters: dict[int, _Waiter] = {}
        # By number and then by task.
        self._targets: dict[int, dict[int, _Target]] = {}
        # By the number of an array, those whose tasks wait for its tasks.
        self._paired: dict[int, set[int]] = {}
        # The unfinished submissions of each name, oldest first. They are read when the first `singleton` is seen.
        self._namesakes: dict[Name, dict[int, None]] | None = None
        self._ready: dict[Lane, list[Place]] = {}
        self._taken: set[int] = set()
        for blocked in standings.all_blocked(db):
            self._add(blocked)

    @property
    def any_ready(self) -> bool:
        return bool(self._ready)

    def ready(self) -> list[Iterator[int]]:
        """For each lane, the submissions to unblock or cancel, in its order. Valid until the next `follow`."""
        return [(number for _, number in places) for places in self._ready.values()]

    def settlements(self, number: int, most: int, now: Millis) -> Sequence[tuple[ev.JobEvent, list[int] | None]]:
        """What to record for a submission that is `ready`, and for which of its blocked tasks. None is all of them."""
        waiter = self._waiters[number]
        blocked = waiter.blocked
        if waiter.counterparts and not waiter.has_failed:
            self._taken.add(number)
            return waiter.counterparts.take_settled(most, now)
        event = decide_dependencies({one: self._states(blocked, _target_of(one)) for one in blocked.dependencies}, now)
        assert event
        return [(event, None)]

    def after_settling(self) -> bool:
        """Call it once `ready` is no longer in use. Returns whether any tasks have been looked at one by one."""
        taken, self._taken = self._taken, set()
        for number in taken:
            self._update_readiness(self._waiters[number])
        return bool(taken)

    def follow(self, moved: Sequence[Standing], after: int, through: int) -> None:
        """Take in the submissions that the events numbered from `after` to `through` have moved."""
        for standing in moved:
            if not standing.blocked and standing.number in self._waiters:
                self._remove(standing.number)
            if self._namesakes is not None:
                self._follow_name(standing, self._namesakes)
            if standing.blocked and standing.number not in self._waiters:
                self._add(standings.as_blocked(self._db, standing))
        if any(standing.number in self._targets or standing.number in self._paired for standing in moved):
            endings = standings.endings(self._db, after, through)
            self._follow_endings(endings)
            for job_id, _ in endings:
                for waiter in (self._waiters[number] for number in self._paired.get(job_id.number, ())):
                    assert waiter.counterparts
                    waiter.counterparts.in_doubt.add(job_id.task)
                    self._update_readiness(waiter)

    def _add(self, blocked: Blocked) -> None:
        waiter = self._waiters[blocked.number] = _Waiter(self._db, blocked)
        for target in waiter.counterparts.targets.values() if waiter.counterparts else ():
            self._paired.setdefault(target, set()).add(blocked.number)
        self._update_readiness(waiter)
        for job_id in list(waiter.unmet):
            if job_id:
                tasks = self._targets.setdefault(job_id.number, {})
                if job_id.task not in tasks:
                    tasks[job_id.task] = _Target(self._read_states(job_id))
                tasks[job_id.task].waiters.add(blocked.number)
            self._check(waiter, job_id)

    def _remove(self, number: int) -> None:
        waiter = self._waiters.pop(number)
        blocked = waiter.blocked
        self._set_ready(waiter, False)
        for target in set(waiter.counterparts.targets.values()) if waiter.counterparts else ():
            self._paired[target].remove(number)
            if not self._paired[target]:
                del self._paired[target]
        for job_id in filter(None, set(map(_target_of, blocked.dependencies))):
            tasks = self._targets[job_id.number]
            tasks[job_id.task].waiters.remove(number)
            if not tasks[job_id.task].waiters:
                del tasks[job_id.task]
            if not tasks:
                del self._targets[job_id.number]

    def _check(self, waiter: _Waiter, job_id: JobId | None) -> None:
        """Look at the dependencies on this id alone, since a job may have thousands of others."""
        if not waiter.is_ready and (dependencies := waiter.unmet.get(job_id)):
            event = decide_dependencies(dict.fromkeys(dependencies, self._states(waiter.blocked, job_id)), 0)
            if isinstance(event, ev.DependenciesMet):
                del waiter.unmet[job_id]
            waiter.has_failed = isinstance(event, ev.Finished)
            self._update_readiness(waiter)

    def _update_readiness(self, waiter: _Waiter) -> None:
        has_tasks = waiter.counterparts is None or bool(waiter.counterparts.in_doubt)
        self._set_ready(waiter, waiter.has_failed or (not waiter.unmet and has_tasks))

    def _set_ready(self, waiter: _Waiter, is_ready: bool) -> None:
        lane, place = waiter.blocked.lane, (waiter.blocked.rank, waiter.blocked.number)
        if is_ready and not waiter.is_ready:
            insort(self._ready.setdefault(lane, []), place)
        elif waiter.is_ready and not is_ready:
            del self._ready[lane][bisect_left(self._ready[lane], place)]
            if not self._ready[lane]:
                del self._ready[lane]
        waiter.is_ready = is_ready

    def _states(self, blocked: Blocked, job_id: JobId | None) -> frozenset[str]:
        if job_id:
            return self._targets[job_id.number][job_id.task].states
        if self._namesakes is None:
            self._namesakes = {}
            for number, name in standings.unfinished_names(self._db):
                self._namesakes.setdefault(name, {})[number] = None
        oldest = next(iter(self._namesakes.get(blocked.name, ())), blocked.number)
        return _UNFINISHED if oldest < blocked.number else frozenset()

    def _read_states(self, job_id: JobId) -> frozenset[str]:
        states = lookups.states(self._db, job_id)
        # Only a damaged store has no row for it, and that is no ending.
        return states if states and states <= FINAL_STATES else _UNFINISHED | (states & FINAL_STATES)

    def _follow_endings(self, endings: Iterable[tuple[JobId, str]]) -> None:
        new_states: dict[JobId, set[str]] = defaultdict(set)
        for job_id, state in endings:
            for task in (job_id.task, NO_TASK):
                if task in self._targets.get(job_id.number, ()):
                    new_states[JobId(job_id.number, task)].add(state)
        for job_id, states in new_states.items():
            target = self._targets[job_id.number][job_id.task]
            goes_on = job_id.task == NO_TASK and standings.is_unfinished(self._db, job_id.number)
            # An array is read once more at its end, since its last tasks may have ended after these events.
            before, target.states = target.states, target.states | states if goes_on else self._read_states(job_id)
            for number in target.waiters if target.states != before else ():
                self._check(self._waiters[number], job_id)

    def _follow_name(self, standing: Standing, namesakes: dict[Name, dict[int, None]]) -> None:
        numbers = namesakes.setdefault(standing.name, {})
        if standing.live or standing.queued or standing.blocked or standings.is_unfinished(self._db, standing.number):
            numbers[standing.number] = None
            return
        numbers.pop(standing.number, None)
        if not numbers:
            del namesakes[standing.name]
        elif oldest := self._waiters.get(next(iter(numbers))):
            self._check(oldest, None)


def _target_of(dependency: Dependency) -> JobId | None:
    return JobId.parse(dependency.on) if dependency.on else None
