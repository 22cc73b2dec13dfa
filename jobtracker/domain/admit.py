"""Which waiting jobs may start: by priority, then to whoever has used least lately, within the limits.

A job that does not fit under a limit closes that limit to the jobs behind it, so small jobs cannot starve a large one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.arrays import throttle_of
from jobtracker.domain.facts import Wait
from jobtracker.domain.job import Job
from jobtracker.domain.policy import Allowance, Policy
from jobtracker.domain.spec import LOCAL, Demand, Spec
from jobtracker.domain.states import JobId, Reason
from jobtracker.domain.units import MINUTE, plain_number

_NOUNS = {"jobs": "running jobs", "cpus": "CPUs", "gpus": "GPUs"}


class Lane(NamedTuple):
    """Jobs that are under the same limits, and so start in a fixed order."""

    backend: str
    user: str
    account: str | None


class Queued(NamedTuple):
    """A submission with tasks that only lack room. `tasks()` gives them in order, and is read only as far as needed."""

    number: int
    spec: Spec
    tasks: Callable[[], Iterable[JobId]]


class _Task(NamedTuple):
    id: JobId
    priority: int
    demand: Demand


class Limit(NamedTuple):
    """The `most` of a resource (jobs, cpus or gpus) that a `scope`, such as "user ann", may have in use."""

    scope: str
    resource: str
    most: float
    # It is the size of the backend itself. A job that waits for it is just queued, with no other reason given.
    is_capacity: bool = False

    def taken_by(self, demand: Demand) -> float:
        # A pod that asks for no CPUs still uses some.
        return {"jobs": 1, "cpus": demand.cpus or 1, "gpus": demand.gpus}[self.resource]

    def has_room(self, in_use: float, amount: float) -> bool:
        # A job that is larger than the limit runs alone rather than never.
        return in_use + amount <= self.most + 1e-6 or (not in_use and self.most > 0)

    @property
    def wait(self) -> Wait | None:
        """The reason to give for a job that it holds back."""
        return None if self.is_capacity else Wait(Reason.LIMIT, str(self))

    def __str__(self) -> str:
        return f"{self.scope} is limited to {plain_number(self.most)} {_NOUNS[self.resource]}"


class HeldBack(NamedTuple):
    """The limit that stopped a lane's next job, and how much the job needs of each limit that it passed before."""

    limit: Limit
    passed: dict[Limit, float]


class Admission(NamedTuple):
    """The jobs to start, in order, and the lanes that met a limit."""

    admitted: list[JobId]
    held_back: dict[Lane, HeldBack]
    # With the admitted jobs counted in: the use of the lanes' limits, and the usage of those jobs' users.
    in_use: dict[Limit, float]
    charged_to: dict[str, float]


def limits_of(lane: Lane, policy: Policy) -> list[Limit]:
    """Every limit that the lane's jobs count against, with the backend's capacity last."""
    shares = policy.shares
    allowances: dict[str, Allowance] = {f"user {lane.user}": shares.users.get(lane.user, shares.per_user)}
    if lane.account is not None:
        allowances[f"account {lane.account}"] = shares.accounts.get(lane.account, shares.per_account)
    if lane.backend == LOCAL:
        capacity = Limit("this machine", "cpus", policy.local_cpus, is_capacity=True)
    else:
        capacity = Limit("the cluster", "jobs", policy.max_active, is_capacity=True)
        allowances["the cluster"] = shares.cluster
    return [
        Limit(scope, resource, most)
        for scope, allowance in allowances.items()
        for resource, most in zip(Allowance._fields, allowance, strict=True)
        if most is not None
    ] + [capacity]


def lane_of(job: Job) -> Lane:
    return Lane(job.spec.backend, job.user, job.spec.account)


class Occupancy:
    """What the live jobs take of each of a policy's limits."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._limits: dict[Lane, list[Limit]] = {}
        self._live: dict[int, int] = {}
        # By submission, and added up when asked for: a running total of fractions would not come back to exactly 0.
        self._taken: dict[Limit, dict[int, float]] = defaultdict(dict)

    def limits(self, lane: Lane) -> list[Limit]:
        if lane not in self._limits:
            self._limits[lane] = limits_of(lane, self.policy)
        return self._limits[lane]

    def count(self, number: int, user: str, spec: Spec, live: int) -> None:
        """Set how many jobs of a submission are live."""
        lane = Lane(spec.backend, user, spec.account)
        self.remove(number, lane)
        self._live[number], demand = live, spec.demand
        for limit in self.limits(lane) if spec.managed else ():
            self._taken[limit][number] = live * limit.taken_by(demand)

    def remove(self, number: int, lane: Lane) -> None:
        """No job of the submission is live any more."""
        if self._live.pop(number, None):
            for limit in self.limits(lane):
                self._taken[limit].pop(number, None)

    def in_use(self, limit: Limit) -> float:
        return sum(self._taken[limit].values())

    def room_in(self, entry: Queued) -> int | None:
        """How many more tasks an array's throttle allows. None if there is no throttle."""
        throttle = throttle_of(entry.spec.array)
        return None if throttle is None else max(throttle - self._live.get(entry.number, 0), 0)


def admit(queues: Mapping[Lane, Iterable[Queued]], live: Occupancy, usage: Mapping[str, float], most: int) -> Admission:
    """Take up to `most` jobs. `usage` is each user's recent running time, in CPU-milliseconds."""
    lanes = {lane: _tasks(queue, live) for lane, queue in queues.items()}
    heads = {lane: head for lane, tasks in lanes.items() if (head := next(tasks, None))}
    in_use = {limit: live.in_use(limit) for limit in {limit for lane in heads for limit in live.limits(lane)}}
    used = {lane.user: usage.get(lane.user, 0) for lane in heads}
    closed: set[Limit] = set()
    admission = Admission([], {}, in_use, {})
    while heads and len(admission.admitted) < most:
        for lane in sorted(heads, key=lambda lane: (-heads[lane].priority, used[lane.user], heads[lane].id)):
            job_id, _, demand = heads.pop(lane)
            needs = {limit: amount for limit in live.limits(lane) if (amount := limit.taken_by(demand))}
            if held := _held_back(needs, in_use, closed):
                closed.add(held.limit)
                admission.held_back[lane] = held
                continue
            for limit, amount in needs.items():
                in_use[limit] += amount
            # Charged in advance, so that users take turns within one round.
            used[lane.user] += ((demand.cpus or 1) + demand.gpus * live.policy.shares.cpus_per_gpu) * MINUTE
            admission.charged_to[lane.user] = used[lane.user]
            admission.admitted.append(job_id)
            if head := next(lanes[lane], None):
                heads[lane] = head
            # The order has changed.
            break
    return admission


def _held_back(needs: Mapping[Limit, float], in_use: Mapping[Limit, float], closed: set[Limit]) -> HeldBack | None:
    passed: dict[Limit, float] = {}
    for limit, amount in needs.items():
        if limit in closed or not limit.has_room(in_use[limit], amount):
            return HeldBack(limit, passed)
        passed[limit] = amount
    return None


def _tasks(queue: Iterable[Queued], live: Occupancy) -> Iterator[_Task]:
    """A lane's tasks in order, leaving out those that an array's throttle holds back."""
    for entry in queue:
        priority, demand = entry.spec.priority, entry.spec.demand
        for job_id in islice(entry.tasks(), live.room_in(entry)):
            yield _Task(job_id, priority, demand)


def plan_attempt(job: Job, target: str | None, unhealthy: Iterable[str], policy: Policy) -> ev.AttemptPlanned:
    """The event that admits a job. `target` is the cluster, and `unhealthy` has the nodes that failed a check."""
    if job.spec.backend == LOCAL:
        return ev.AttemptPlanned()
    # A pod's deadline cannot be raised once it is created.
    ceiling = None if job.time_limit is None else job.time_limit + policy.max_extension
    avoid = () if job.spec.pinned_nodes else tuple(sorted(unhealthy))
    return ev.AttemptPlanned(target, ceiling, avoid)
