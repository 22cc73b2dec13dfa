"""The lanes' queues, and which of them have changed, so that `admit` need not be given the others."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from jobtracker.domain.admit import Admission, Lane, Occupancy, Queued, admit
from jobtracker.domain.facts import Wait
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import JobId
from jobtracker.domain.units import SECOND, Millis
from jobtracker.reconcile.held_lanes import HeldLanes
from jobtracker.store import worklist
from jobtracker.store.recent_usage import RecentUsage
from jobtracker.store.standings import Standing
from jobtracker.store.writer import Store

# How long the users' recent usage is cached.
_USAGE_LIFETIME = 2 * SECOND
# Most often one task is admitted, and the next is stopped.
_TASKS_READ_FIRST, _TASKS_READ_LATER = 2, 50
# Only this many jobs at the head of a lane get their reason for waiting recorded, since each record is an event.
_WAITS_RECORDED_PER_LANE = 20


class Conditions(NamedTuple):
    """What admission depends on besides the event log. A backend that is still being opened is in neither map."""

    policy: Policy
    # The backends that can be used now, each with its cluster if it has one.
    targets: Mapping[str, str | None]
    # Why each of the others cannot.
    outages: Mapping[str, Wait]


class Choice(NamedTuple):
    """The jobs to start, in order, and why each of the lanes that were looked at waits (None for plain queueing)."""

    admitted: list[JobId]
    waits: dict[Lane, Wait | None]
    # The lanes that were looked at.
    lanes: set[Lane]


class _Queue:
    """A lane's submissions, as far as they have been read, less those that are known to have nothing to start."""

    def __init__(self, store: Store, lane: Lane) -> None:
        self._store, self._name = store, worklist.lane_name(lane)
        self._places: list[worklist.Place] = []
        self._read_to = worklist.BEFORE_EVERY_PLACE
        self._entries: dict[int, Queued] = {}
        self._recorded_wait: tuple[Wait | None] | None = None

    @property
    def is_empty(self) -> bool:
        return not self._places and worklist.next_in_lane(self._store, self._name) is None

    def follow(self, standing: Standing) -> None:
        self._entries, self._recorded_wait = {}, None
        place = standing.rank, standing.number
        if place <= self._read_to:
            index = bisect_left(self._places, place)
            is_listed = self._places[index : index + 1] == [place]
            self._places[index : index + is_listed] = [place] if standing.queued else []

    def entries(self, live: Occupancy) -> Iterator[Queued]:
        index = 0
        while index < len(self._places) or self._read_on():
            entry = self._entry(self._places[index][1])
            if live.room_in(entry) == 0:
                # `follow` puts it back when one of its tasks ends.
                del self._places[index], self._entries[entry.number]
            else:
                yield entry
                index += 1

    def to_update(self, wait: Wait | None) -> worklist.Versions:
        """The jobs that may lack this wait. The caller is to record it."""
        if self._recorded_wait == (wait,):
            return {}
        self._recorded_wait = (wait,)
        return worklist.head_to_update(self._store, self._name, _WAITS_RECORDED_PER_LANE, wait)

    def _read_on(self) -> bool:
        if place := worklist.next_in_lane(self._store, self._name, self._read_to):
            self._places.append(place)
            self._read_to = place
        return place is not None

    def _entry(self, number: int) -> Queued:
        if number not in self._entries:
            spec = self._store.submission(number).submitted.spec
            first = worklist.queued_tasks(self._store, number, _TASKS_READ_FIRST) if spec.array else [JobId(number)]
            self._entries[number] = Queued(number, spec, partial(_tasks, self._store, first))
        return self._entries[number]


def _tasks(store: Store, first: list[JobId]) -> Iterator[JobId]:
    tasks = first
    yield from tasks
    while len(tasks) >= _TASKS_READ_FIRST:
        tasks = worklist.queued_tasks(store, tasks[-1].number, _TASKS_READ_LATER, after=tasks[-1].task)
        yield from tasks


class Queues:
    """A cache, which `follow` must be given every later change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues: dict[Lane, _Queue] = {}
        self._lanes_by_backend: dict[str, set[Lane]] = {}
        self._changed: set[Lane] = set()
        # None for a backend that can be used, or else why it cannot.
        self._outages: dict[str, Wait | None] = {}
        self._live_counts = worklist.live_counts(store)
        self._usage: dict[str, float] | None = None
        self._usage_at: Millis = 0
        self._use(Policy())
        for lane in worklist.lanes(store):
            self._add(lane)

    @property
    def backends(self) -> set[str]:
        """Those for which jobs are queued."""
        return set(self._lanes_by_backend)

    @property
    def any_changed(self) -> bool:
        return bool(self._changed)

    def follow(self, moved: Iterable[Standing]) -> None:
        may_be_empty: dict[Lane, bool] = {}
        for standing in moved:
            lane = standing.lane
            if standing.live != self._live_counts.get(standing.number, 0):
                self._recount(standing)
            if standing.queued and lane not in self._queues:
                self._add(lane)
            if queue := self._queues.get(lane):
                queue.follow(standing)
                self._changed.add(lane)
                may_be_empty[lane] = may_be_empty.get(lane, True) and not standing.queued
        for lane, in_doubt in may_be_empty.items():
            if in_doubt and self._queues[lane].is_empty:
                self._remove(lane)

    def follow_conditions(self, conditions: Conditions) -> None:
        if conditions.policy is not self._live.policy and conditions.policy != self._live.policy:
            self._use(conditions.policy)
        outages: dict[str, Wait | None] = {**dict.fromkeys(conditions.targets), **conditions.outages}
        if outages != self._outages:
            for backend, lanes in self._lanes_by_backend.items():
                if outages.get(backend, ()) != self._outages.get(backend, ()):
                    self._changed |= lanes
            self._outages = outages

    def follow_clock(self, now: Millis) -> None:
        """Usage changes with time, and with it the order of users who wait for the same limit."""
        if not self._usage_at <= now < self._usage_at + _USAGE_LIFETIME:
            self._usage, self._usage_at = None, now
            self._changed |= self._held.contesting()

    def choose(self, now: Millis, most: int) -> Choice:
        """What `admit` makes of the lanes that the changes can affect. Record it, `follow` that, and call `settle`."""
        for number in self._uncounted:
            submitted = self._store.submission(number).submitted
            self._live.count(number, submitted.user, submitted.spec, self._live_counts[number])
        self._uncounted.clear()
        woken, more = set[Lane](), self._changed
        while True:
            woken = self._held.with_those_stopped_beside(woken | more)
            lanes = {lane for lane in woken if lane in self._queues}
            admission = self._admit(lanes, now, most)
            if not (more := self._held.affected_by(woken, admission, self._usage or {})):
                break
        waits: dict[Lane, Wait | None] = {}
        for lane in lanes:
            self._held.record(lane, held := admission.held_back.get(lane))
            if held or self._outages.get(lane.backend):
                waits[lane] = held.limit.wait if held else self._outages[lane.backend]
        self._changed = set(lanes) if admission.admitted else set()
        return Choice(admission.admitted, waits, lanes)

    def settle(self, choice: Choice) -> None:
        """All that was chosen has started, and there was no more.

        A lane that was alone would only be stopped again by the same limit. Several must be looked at once more, since
        users are charged in advance only within one call of `admit`, and a later one may take them in another order.
        """
        if len(choice.lanes) == 1:
            self._changed.clear()

    def to_update(self, lane: Lane, wait: Wait | None) -> worklist.Versions:
        """The jobs at the head of the lane that may lack this wait. The caller is to record it."""
        return self._queues[lane].to_update(wait) if lane in self._queues else {}

    def _use(self, policy: Policy) -> None:
        self._live, self._uncounted = Occupancy(policy), set(self._live_counts)
        self._recent_usage = RecentUsage(self._store.db, policy.shares)
        self._usage = None
        self._held = HeldLanes(self._live)
        self._changed.update(self._queues)

    def _admit(self, lanes: Iterable[Lane], now: Millis, most: int) -> Admission:
        usable = [lane for lane in lanes if self._outages.get(lane.backend, ()) is None]
        if self._usage is None and len({lane.user for lane in usable}) > 1:
            self._usage = self._recent_usage.at(now)
        queues = {lane: self._queues[lane].entries(self._live) for lane in usable}
        return admit(queues, self._live, self._usage or {}, most)

    def _recount(self, standing: Standing) -> None:
        if standing.live:
            self._live_counts[standing.number] = standing.live
            self._uncounted.add(standing.number)
        else:
            del self._live_counts[standing.number]
            self._uncounted.discard(standing.number)
            self._live.remove(standing.number, standing.lane)
        if self._queues:
            self._changed.add(standing.lane)

    def _add(self, lane: Lane) -> None:
        self._queues[lane] = _Queue(self._store, lane)
        self._lanes_by_backend.setdefault(lane.backend, set()).add(lane)
        self._changed.add(lane)

    def _remove(self, lane: Lane) -> None:
        self._held.record(lane, None)
        del self._queues[lane]
        self._lanes_by_backend[lane.backend].remove(lane)
        if not self._lanes_by_backend[lane.backend]:
            del self._lanes_by_backend[lane.backend]
