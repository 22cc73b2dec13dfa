"""The lanes' queues, and which of them a change can affect, so that `admit` need not be given the others.

A backend's lanes share its room, so they are looked at together. Left out are those that a user's or an account's limit
has stopped, until that limit has room; and the other backend's, unless a limit that both are under runs short.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from jobtracker.domain.admit import Admission, LaneWaits, admit
from jobtracker.domain.facts import Wait
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.queue.forecast import forecast
from jobtracker.domain.queue.limits import SLACK, Level, Limit
from jobtracker.domain.queue.needs import Lane
from jobtracker.domain.queue.occupancy import Occupancy
from jobtracker.domain.queue.order import Pause, Queue, Situation
from jobtracker.domain.states import JobId
from jobtracker.domain.units import SECOND, Millis
from jobtracker.files.queue_files import QueueState, read_queue
from jobtracker.reconcile.lane_queue import LaneQueue
from jobtracker.reconcile.live_jobs import LiveJobs
from jobtracker.store import lookups, worklist
from jobtracker.store.recent_usage import RecentUsage
from jobtracker.store.standings import News, Standing
from jobtracker.store.writer import Store

# How long the users' recent usage is cached. The waiting jobs are looked at again that often, since time alone changes
# their order and what ends before a pause.
_USAGE_LIFETIME = 2 * SECOND


class Conditions(NamedTuple):
    """What admission depends on besides the event log. A backend that is still being opened is in neither map."""

    policy: Policy
    # The backends that can be used now, each with its cluster if it has one.
    targets: Mapping[str, str | None]
    # Why each of the others cannot.
    outages: Mapping[str, Wait]
    # The cluster's, if there is a reading of it.
    capacity: Capacity | None = None


class Queues:
    """A cache, which `follow` must be given every later change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues: dict[Lane, LaneQueue] = {}
        self._by_owner: dict[Lane, set[Lane]] = defaultdict(set)
        self._counts: Counter[tuple[str, bool]] = Counter()
        # Each lane is either awake, under its backend, or stopped, under a limit.
        self._awake: dict[str, set[Lane]] = defaultdict(set)
        self._stopped: dict[Limit, set[Lane]] = defaultdict(set)
        self._stopped_by: dict[Lane, Limit] = {}
        # By backend, what its awake lanes asked of users' and accounts' limits when they were last looked at.
        self._wanted: dict[str, Mapping[Limit, float]] = {}
        self._changed: set[str] = set()
        # None for a backend that can be used, or else why it cannot.
        self._outages: dict[str, Wait | None] = {}
        self._passed = list(map(JobId.parse, read_queue(store.home).get("passed", ())))
        self._usage: dict[str, float] | None = None
        self._usage_at: Millis = 0
        # Whether `state` may give something new.
        self.has_news = True
        self._jobs = LiveJobs(store, Occupancy(Policy(), Capacity()))
        self._use(Policy(), Capacity())
        for lane in worklist.lanes(store):
            self._add(lane)

    @property
    def live(self) -> Occupancy:
        return self._jobs.occupancy

    @property
    def backends(self) -> dict[str, bool]:
        """Those for which jobs wait, each with whether it matters to any of them what the nodes have."""
        offers = {job.lane.backend: True for job in self.live.offers.values()}
        return {backend: self._counts[backend, True] > 0 for backend, _ in +self._counts} | offers

    @property
    def any_changed(self) -> bool:
        return bool(self._changed)

    def follow(self, moved: Iterable[Standing], news: News) -> None:
        self._jobs.follow(news)
        if news.of_site:
            self._use(self.live.policy, self.live.capacity)
        in_doubt = set()
        for standing in moved:
            if standing.queued and (lane := worklist.lane_named(standing.queued)) not in self._queues:
                self._add(lane)
            for lane in self._by_owner.get(standing.lane, ()):
                if self._queues[lane].follow(standing):
                    self._wake(lane)
                    in_doubt.add(lane)
        for lane in in_doubt:
            if self._queues[lane].is_empty:
                self._remove(lane)

    def follow_conditions(self, conditions: Conditions) -> None:
        policy, capacity = conditions.policy, conditions.capacity or self.live.capacity
        # Comparing tuples tries identity first, which nearly always settles it.
        if (policy, capacity) != (self.live.policy, self.live.capacity):
            self._use(policy, capacity)
        outages: dict[str, Wait | None] = {**dict.fromkeys(conditions.targets), **conditions.outages}
        if outages != self._outages:
            changed = {name for name in outages if outages[name] != self._outages.get(name, ())}
            for lane in [lane for lane in self._stopped_by if lane.backend in changed]:
                self._wake(lane)
            # The other backend's jobs may have been kept back for this one's.
            self._changed |= changed | self._waiting_backends()
            self._outages = outages

    def follow_clock(self, now: Millis) -> None:
        """Take in what has happened to the live jobs, and the time that has gone by."""
        for lane, matters in self._jobs.catch_up(now):
            self.has_news = True
            if matters:
                self._note_change_in(lane)
        if not self._usage_at <= now < self._usage_at + _USAGE_LIFETIME:
            self._usage, self._usage_at = None, now
            self._changed |= self._waiting_backends()

    def choose(self, now: Millis, most: int) -> Admission:
        """What `admit` makes of the lanes that the changes can affect. Record it, `follow` that, and call `settle`."""
        backends = self._changed
        while True:
            admission = self._admit(backends, now, most)
            if not (others := self._affected_by(admission) - backends):
                break
            backends = backends | others
        self._passed = admission.passed_after(self._passed)
        for backend in backends:
            self._wanted[backend] = admission.wanted.get(backend, {})
            if outage := self._outages.get(backend):
                admission.waits.update({lane: LaneWaits(rest=outage) for lane in self._awake[backend]})
        # Some of the starts may yet be refused, so no lane is known to be stopped until there are none.
        for lane, limit in () if admission.starts else admission.stopped.items():
            self._awake[lane.backend].remove(lane)
            self._stopped[limit].add(lane)
            self._stopped_by[lane] = limit
        self._changed = set(backends) if admission.starts else set()
        self.has_news = True
        return admission

    def settle(self, now: Millis) -> None:
        """All that was chosen has started, and there was no more.

        A lane that is alone would only be held back again. Several must be looked at once more, since users are
        charged in advance only within one call of `admit`, and a later one may take them in another order.
        """
        self.follow_clock(now)
        if sum(len(self._awake[backend]) for backend in self._changed) <= 1 and not self.live.offers:
            self._changed.clear()

    def to_update(self, lane: Lane, waits: LaneWaits) -> worklist.Versions:
        """The jobs at the head of the lane that may lack their wait. The caller is to record it."""
        return self._queues[lane].to_update(waits) if lane in self._queues else {}

    def state(self, now: Millis) -> QueueState:
        """The order of the queue and the forecast for its front."""
        self.has_news = False
        self._passed = [job for job in self._passed if "PENDING" in lookups.states(self._store.db, job)]
        lanes = [lane for lane in self._queues if not self._outages.get(lane.backend)]
        given = self._situation(lanes, now)
        found = forecast(self._as_queues(lanes), self.live, given)
        users = {lane.user for lane in lanes} | {job.lane.user for job in self.live.offers.values()}
        return {
            "usage": {user: given.usage.get(user, 0) for user in sorted(users)},
            "first": list(map(str, sorted(found.first))),
            "passed": list(map(str, self._passed)),
            "offers": [str(job.id) for job in self.live.offers.values() if self.live.is_in_line(job)],
            "starts": {str(job_id): at for job_id, at in found.starts.items()},
        }

    def _use(self, policy: Policy, capacity: Capacity) -> None:
        store = self._store
        if policy is not self.live.policy:
            self._recent_usage, self._usage = RecentUsage(store.db, policy.shares), None
        self._jobs.move_to(Occupancy(policy, capacity, frozenset(worklist.failed_checks(store))))
        self._pause = Pause(paused.at, paused.reason) if (paused := worklist.pause(store)) else None
        for lane in list(self._stopped_by):
            self._wake(lane)
        self._changed |= self._waiting_backends()

    def _waiting_backends(self) -> set[str]:
        offered = {job.lane.backend for job in self.live.offers.values()}
        return offered | {backend for backend, lanes in self._awake.items() if lanes}

    def _note_change_in(self, lane: Lane) -> None:
        """A live job of this lane is about to take or give up some room, or has just done so."""
        if self._awake[lane.backend] or self.live.offers:
            self._changed.add(lane.backend)
        for limit in self.live.limits(lane):
            if limit.level < Level.EVERYONE:
                for stopped in list(self._stopped.get(limit, ())):
                    self._wake(stopped)
                self._changed |= self._short_of(limit, self.live.in_use(limit))

    def _affected_by(self, admission: Admission) -> set[str]:
        """The backends whose waiting jobs may be in the way of these, or these in theirs."""
        return {
            backend
            for limit, in_use in admission.in_use.items()
            if limit.level < Level.EVERYONE
            for backend in self._short_of(limit, in_use + sum(wanted[limit] for wanted in admission.wanted.values()))
        }

    def _short_of(self, limit: Limit, in_use: float) -> set[str]:
        wants = self._wanted.items()
        return {backend for backend, wanted in wants if limit in wanted and in_use + wanted[limit] > limit.most + SLACK}

    def _admit(self, backends: Set[str], now: Millis, most: int) -> Admission:
        usable = {backend for backend in backends if self._outages.get(backend, ()) is None}
        lanes = [lane for backend in usable for lane in self._awake[backend]]
        offers = [job for job in self.live.offers.values() if job.lane.backend in usable]
        return admit(self._as_queues(lanes), offers, self.live, self._situation(lanes, now), most)

    def _as_queues(self, lanes: Iterable[Lane]) -> dict[Lane, Queue]:
        return {lane: self._queues[lane].submissions(self.live) for lane in lanes}

    def _situation(self, lanes: list[Lane], now: Millis) -> Situation:
        lanes = [*lanes, *(job.lane for job in self.live.offers.values())]
        if self._usage is None and len({lane.user for lane in lanes}) > 1:
            self._usage = self._recent_usage.at(now)
        is_budgeted = self.live.policy.shares.has_budgets and any(lane.kind for lane in lanes)
        spent = self._jobs.spent(now) if is_budgeted else {}
        return Situation(now, self._usage or {}, self._passed, self._pause, spent)

    def _wake(self, lane: Lane) -> None:
        if limit := self._stopped_by.pop(lane, None):
            self._stopped[limit].remove(lane)
        self._awake[lane.backend].add(lane)
        self._changed.add(lane.backend)

    def _add(self, lane: Lane) -> None:
        self._queues[lane] = LaneQueue(self._store, lane)
        self._by_owner[lane._replace(kind="")].add(lane)
        self._counts[lane.backend, bool(lane.kind)] += 1
        self._wake(lane)

    def _remove(self, lane: Lane) -> None:
        """It is awake."""
        del self._queues[lane]
        self._by_owner[lane._replace(kind="")].remove(lane)
        self._counts[lane.backend, bool(lane.kind)] -= 1
        self._awake[lane.backend].remove(lane)
