"""The limits and the nodes over time, with the starts and reservations that one round of admission has made."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobtracker.domain.queue.capacity import Node
from jobtracker.domain.queue.limits import SLACK, Level, Limit
from jobtracker.domain.queue.misfit import pods_that_fit
from jobtracker.domain.queue.nodes import Room
from jobtracker.domain.queue.occupancy import Candidate, Occupancy
from jobtracker.domain.queue.timeline import NEVER, UNKNOWN, Timeline
from jobtracker.domain.units import Millis


class Slot(NamedTuple):
    """When a job can start at the latest, and the node of each of its pods if those are planned."""

    at: Millis
    nodes: Sequence[str] = ()


class Plan:
    """It changes nothing of the `Occupancy` that it starts from."""

    def __init__(self, live: Occupancy, now: Millis) -> None:
        self._live, self.now = live, now
        self.limits: dict[Limit, Timeline] = {}
        self._nodes: dict[tuple[str, str], Timeline] = {}

    def of_limit(self, limit: Limit) -> Timeline:
        if (timeline := self.limits.get(limit)) is None:
            live = self._live

            def holdings() -> Iterator[tuple[Millis, float]]:
                return ((live.holdings[job].end(self.now), amount) for job, amount in live.by_limit[limit].items())

            timeline = self.limits[limit] = Timeline(limit.most, live.in_use(limit), self.now, holdings)
        return timeline

    def lacking(self, job: Candidate, at: Millis) -> list[Limit]:
        """The limits that have no room for it from then until its end, in the order of their levels."""
        end, charges = _end(job, at), self._live.charges(job.lane, job.needs)
        return [limit for limit, amount in charges.items() if self.of_limit(limit).room(at, end) + SLACK < amount]

    def nodes_for(self, job: Candidate, at: Millis) -> Sequence[str] | None:
        """None if they have no room for it from then until its end."""
        finder = self._live.finder
        if not (prospects := finder.prospects(job.needs)).nodes:
            return ()
        chosen = finder.choose(job.needs, prospects.nodes, self._room(at, _end(job, at)))
        return () if chosen is None and prospects.may_overflow else chosen

    def has_node_for_any_pod(self, job: Candidate) -> bool:
        """Whether the cluster, which knows of no reservation, would start a part of it now."""
        room = self._room(self.now, self.now + 1)
        return any(
            pods_that_fit(pod, {name: room(node, name) for name, _ in pod.requests}) > 0
            for pod, nodes in zip(job.needs.pods, self._live.finder.prospects(job.needs).nodes, strict=True)
            for node in nodes
        )

    def earliest(self, job: Candidate, level: Level = Level.EVERYONE, not_before: Millis = 0) -> Slot:
        """The slot of a job that cannot start now, by the limits up to this level."""

        def slot(at: Millis) -> Slot | None:
            if any(limit.level <= level for limit in self.lacking(job, at)):
                return None
            nodes = self.nodes_for(job, at) if level is Level.EVERYONE else ()
            return None if nodes is None else Slot(at, nodes)

        prospects = self._live.finder.prospects(job.needs)
        timelines = [self.of_limit(limit) for limit in self._live.charges(job.lane, job.needs)]
        for pod, nodes in zip(job.needs.pods, prospects.nodes if level is Level.EVERYONE else (), strict=False):
            timelines += (self._of_node(node, name) for node in nodes for name, _ in pod.requests)
        after = max(self.now, not_before - 1)
        times = sorted({at for timeline in timelines for at in timeline.times if after < at < UNKNOWN})
        # Room only grows with time, but for reservations. Where those make gaps, this finds a later slot that is free.
        index = bisect_left(times, True, key=lambda at: slot(at) is not None)
        if index < len(times) and (found := slot(times[index])):
            return found
        if level is not Level.EVERYONE or not prospects.nodes:
            return Slot(UNKNOWN)
        return Slot(UNKNOWN, self._live.finder.nearest(job.needs, prospects.nodes, self._room(UNKNOWN, NEVER)))

    def take(self, job: Candidate, slot: Slot, level: Level = Level.EVERYONE) -> list[Timeline]:
        """Returns what it has taken some of."""
        charges = self._live.charges(job.lane, job.needs)
        taken = [(self.of_limit(limit), amount) for limit, amount in charges.items() if limit.level <= level]
        pods = (pod for pod in job.needs.pods for _ in range(pod.replicas))
        for node, pod in zip(slot.nodes, pods, strict=False):
            taken += ((self._nodes[node, name], amount) for name, amount in pod.requests)
        for timeline, amount in taken:
            timeline.take(slot.at, _end(job, slot.at), amount)
        return [timeline for timeline, _ in taken]

    def _room(self, start: Millis, end: Millis) -> Room:
        return lambda node, resource: self._of_node(node, resource).room(start, end)

    def _of_node(self, node: Node, resource: str) -> Timeline:
        if (timeline := self._nodes.get((node.name, resource))) is None:
            live = self._live
            held = {job: amounts[resource] for job, amounts in live.by_node[node.name].items() if resource in amounts}
            timeline = self._nodes[node.name, resource] = Timeline(
                node.left(resource),
                sum(held.values()),
                self.now,
                lambda: ((live.holdings[job].end(self.now), amount) for job, amount in held.items()),
            )
        return timeline


def _end(job: Candidate, start: Millis) -> Millis:
    return min(start + job.span, NEVER)
