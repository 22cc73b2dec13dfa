"""What the live jobs hold of the limits and the nodes, and until when."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jobtracker.domain.decide import START_ROUNDING
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.queue.limits import Level, Limit, limits_of
from jobtracker.domain.queue.needs import Lane, Needs, PodNeeds
from jobtracker.domain.queue.nodes import NodeFinder
from jobtracker.domain.queue.timeline import NEVER
from jobtracker.domain.states import JobId, Reason
from jobtracker.domain.units import Millis


class Candidate(NamedTuple):
    """A job that waits for room."""

    id: JobId
    lane: Lane
    needs: Needs
    priority: int = 0
    time_limit: Millis | None = None
    grace: Millis = 0
    submitted_at: Millis = 0
    has_had_attempt: bool = False
    # Set if it waits in the cluster, and not in the store: when it was handed over.
    offered_at: Millis | None = None
    # It was handed over with room in sight, and yet the cluster does not start it.
    stranded: bool = False
    withdrawable: bool = True
    # It only keeps a turn: for the rest of a job that has some of its nodes, or for one on its way back to the store.
    is_stand_in: bool = False
    # The nodes that its pods were told to keep off, if it has pods.
    avoids: frozenset[str] | None = None
    # Its pods also keep off the nodes that there were, so it must be withdrawn to start on those.
    is_fenced: bool = False

    @property
    def span(self) -> Millis:
        """For how long it can hold what it gets."""
        return NEVER if self.time_limit is None else START_ROUNDING + self.time_limit + self.grace

    def stand_in(self, needs: Needs | None = None) -> "Candidate":
        return self._replace(needs=needs or self.needs, withdrawable=False, is_stand_in=True)

    def rest(self, placed: Sequence[int]) -> "Candidate | None":
        """A stand-in for its pods that have no node, given how many of each role's have one."""
        pods = zip(self.needs.pods, placed, strict=True)
        left = tuple(pod._replace(replicas=pod.replicas - has) for pod, has in pods if pod.replicas > has)
        return self.stand_in(self.needs._replace(totals=(), pods=left)) if left else None


class Share(NamedTuple):
    """What a live job holds. Its `span` counts from `since`, or until it has started, from now."""

    lane: Lane
    needs: Needs
    span: Millis = NEVER
    since: Millis | None = None
    on_nodes: tuple[tuple[str, PodNeeds], ...] = ()
    # It has room that a job ahead of it needs, and will have given it back in time.
    borrowed: bool = False
    stand_in: Candidate | None = None
    # The nodes that are meant for those of its pods that the cluster has yet to place.
    awaited: frozenset[str] = frozenset()

    def end(self, now: Millis) -> Millis:
        if self.stand_in and self.span and self.since is None:
            # Its time begins when the rest of its pods have nodes.
            return NEVER
        return min(max((now if self.since is None else self.since) + self.span, now + 1), NEVER)


class Occupancy:
    """The live jobs under one policy and capacity. Each holds a share, or is an offer and only keeps its turn."""

    def __init__(self, policy: Policy, capacity: Capacity, unhealthy: frozenset[str] = frozenset()) -> None:
        self.policy, self.capacity, self.unhealthy = policy, capacity, unhealthy
        self.finder = NodeFinder(capacity, policy, unhealthy)
        self.holdings: dict[JobId, Share] = {}
        self.offers: dict[JobId, Candidate] = {}
        self.by_node: dict[str, dict[JobId, dict[str, float]]] = defaultdict(dict)
        # By job, and added up when asked for: a running total of fractions would not come back to exactly 0.
        self.by_limit: dict[Limit, dict[JobId, float]] = defaultdict(dict)
        self.awaited: dict[JobId, frozenset[str]] = {}
        self._borrowers: set[JobId] = set()
        self._live: Counter[int] = Counter()
        self._charges: dict[tuple[Lane, Needs], dict[Limit, float]] = {}
        self._limits: dict[Lane, list[Limit]] = {}

    def limits(self, lane: Lane) -> list[Limit]:
        if lane not in self._limits:
            self._limits[lane] = limits_of(lane, self.policy, self.capacity)
        return self._limits[lane]

    def charges(self, lane: Lane, needs: Needs) -> dict[Limit, float]:
        """How much such a job takes of each limit that it uses. One that is larger than a limit runs alone."""
        if (found := self._charges.get((lane, needs))) is None:
            found = self._charges[lane, needs] = {
                limit: amount if limit.reason is Reason.QUOTA else min(amount, limit.most or amount)
                for limit in self.limits(lane)
                if (amount := needs.total(limit.resource))
            }
        return found

    def add(self, job_id: JobId, job: Share | Candidate) -> None:
        self.remove(job_id)
        self._live[job_id.number] += 1
        if isinstance(job, Candidate):
            self.offers[job_id] = job
            return
        self.holdings[job_id] = job
        if job.stand_in:
            self.offers[job_id] = job.stand_in
        for limit, amount in self.charges(job.lane, job.needs).items():
            self.by_limit[limit][job_id] = amount
        for node, pod in job.on_nodes:
            held = self.by_node[node].setdefault(job_id, {})
            held.update({name: held.get(name, 0) + amount for name, amount in pod.requests})
        if job.borrowed:
            self._borrowers.add(job_id)
        if job.awaited:
            self.awaited[job_id] = job.awaited

    def remove(self, job_id: JobId) -> None:
        if holding := self.holdings.pop(job_id, None):
            for limit in self.charges(holding.lane, holding.needs):
                del self.by_limit[limit][job_id]
            for node, _ in holding.on_nodes:
                self.by_node[node].pop(job_id, None)
            self._borrowers.discard(job_id)
            self.awaited.pop(job_id, None)
        if self.offers.pop(job_id, None) or holding:
            self._live[job_id.number] -= 1
            if not self._live[job_id.number]:
                del self._live[job_id.number]

    def in_use(self, limit: Limit) -> float:
        return sum(self.by_limit[limit].values())

    def borrowed(self, limit: Limit) -> float:
        """How much of a user's or an account's limit will be given back before the job that it is kept for starts."""
        taken = self.by_limit[limit]
        return sum(taken.get(job_id, 0) for job_id in self._borrowers) if limit.level < Level.EVERYONE else 0

    def is_in_line(self, job: Candidate) -> bool:
        """Whether the end of other jobs would let it start."""
        return not job.stranded and not self.finder.prospects(job.needs).hopeless

    def live_in(self, number: int) -> int:
        """How many jobs of a submission are live."""
        return self._live.get(number, 0)

    def has_older(self, job: Candidate) -> bool:
        """Whether its user has a share for a job that was submitted no later."""
        return any(
            other.number <= job.id.number and held.lane[:2] == job.lane[:2] for other, held in self.holdings.items()
        )
