"""The lanes that a limit has stopped, and which of them a change elsewhere can affect.

A stopped lane has *passed* its earlier limits, and never got as far as its later ones. What `admit` would say of it is
what it said last time, unless a lane that shares the limit that stopped it has changed, or one of the limits that it
passed has run short, or its user's turn has moved.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from jobtracker.domain.admit import Admission, HeldBack, Lane, Limit, Occupancy


class _AtLimit:
    """The lanes that one limit stopped, and those that passed it, each with how much of it they need."""

    def __init__(self) -> None:
        self.stopped: set[Lane] = set()
        self.passed: dict[Lane, float] = {}
        self.users: Counter[str] = Counter()


class HeldLanes:
    def __init__(self, live: Occupancy) -> None:
        self._live = live
        self._lanes: dict[Lane, HeldBack] = {}
        self._limits: dict[Limit, _AtLimit] = defaultdict(_AtLimit)
        # The limits at which it matters whose turn it is.
        self._contested: dict[Limit, _AtLimit] = {}

    def record(self, lane: Lane, held: HeldBack | None) -> None:
        if held == (before := self._lanes.get(lane)):
            return
        if before:
            self._limits[before.limit].stopped.remove(lane)
            for limit in before.passed:
                del self._limits[limit].passed[lane]
            self._count(lane.user, self._lanes.pop(lane), -1)
        if held:
            self._limits[held.limit].stopped.add(lane)
            for limit, amount in held.passed.items():
                self._limits[limit].passed[lane] = amount
            self._lanes[lane] = held
            self._count(lane.user, held, 1)

    def contesting(self) -> set[Lane]:
        """Those whose fate depends on their users' usage."""
        return {lane for at in self._contested.values() for lane in (*at.stopped, *at.passed)}

    def with_those_stopped_beside(self, changed: Iterable[Lane]) -> set[Lane]:
        """The lanes, with those that any of their limits has stopped, and so on from these."""
        lanes, seen = set(changed), set[Limit]()
        to_visit = list(lanes)
        while to_visit:
            for limit in self._live.limits(to_visit.pop()):
                if limit not in seen and (at := self._limits.get(limit)):
                    seen.add(limit)
                    to_visit += at.stopped - lanes
                    lanes |= at.stopped
        return lanes

    def affected_by(self, lanes: set[Lane], admission: Admission, usage: Mapping[str, float]) -> set[Lane]:
        """The other lanes that `admit` must be given too, seeing what it made of these."""
        affected: set[Lane] = set()
        closed = {held.limit for held in admission.held_back.values()}
        for limit in {limit for lane in lanes for limit in self._live.limits(lane)}:
            if (at := self._limits.get(limit)) and not at.passed.keys() <= lanes:
                in_use = admission.in_use.get(limit) or self._live.in_use(limit)
                if limit in closed or not limit.has_room(in_use, max(at.passed.values())):
                    affected.update(at.passed)
        for user, charged_to in admission.charged_to.items():
            for at in self._contested.values():
                others = (usage.get(other, 0) for other in at.users if other != user)
                if user in at.users and any(usage.get(user, 0) <= used <= charged_to for used in others):
                    affected.update(at.stopped, at.passed)
        return affected - lanes

    def _count(self, user: str, held: HeldBack, change: int) -> None:
        for limit in (*held.passed, held.limit):
            at = self._limits[limit]
            at.users[user] += change
            if not at.users[user]:
                del at.users[user]
            if at.stopped and len(at.users) > 1:
                self._contested[limit] = at
            else:
                self._contested.pop(limit, None)
