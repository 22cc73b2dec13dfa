"""Which waiting jobs may start: by priority, then to whoever has used least lately, within the limits.

A job that does not fit under a limit closes that limit to the jobs behind it, so small jobs cannot starve a large one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    """A submission with tasks that only lack room. `tasks(n)` fetches the first n of them."""

    number: int
    spec: Spec
    tasks: Callable[[int], list[JobId]]


class _Task(NamedTuple):
    id: JobId
    spec: Spec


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

    def __str__(self) -> str:
        return f"{self.scope} is limited to {plain_number(self.most)} {_NOUNS[self.resource]}"


class Admission(NamedTuple):
    """The jobs to start, in order, and for each lane that met a limit, why it waits (None for plain queueing)."""

    admitted: list[JobId]
    held_back: dict[Lane, Wait | None]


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


def admit(
    queues: Mapping[Lane, Iterable[Queued]], live: Sequence[Job], usage: Mapping[str, float], policy: Policy, most: int
) -> Admission:
    """Take up to `most` jobs. `usage` is each user's recent running time, in CPU-milliseconds."""
    running = {job.id.number: job for job in live if job.spec.managed}
    per_array = Counter(job.id.number for job in live)
    in_use: dict[Limit, float] = defaultdict(float)
    limits = {lane: limits_of(lane, policy) for lane in {*queues, *map(lane_of, running.values())}}
    for number, job in running.items():
        demand = job.spec.demand
        for limit in limits[lane_of(job)]:
            in_use[limit] += per_array[number] * limit.taken_by(demand)

    used = defaultdict(float, usage)
    lanes = {lane: _tasks(queue, per_array, most) for lane, queue in queues.items()}
    heads = {lane: head for lane, tasks in lanes.items() if (head := next(tasks, None))}
    closed: set[Limit] = set()
    admission = Admission([], {})
    while heads and len(admission.admitted) < most:
        lane = min(heads, key=lambda lane: (-heads[lane].spec.priority, used[lane.user], heads[lane].id))
        job_id, spec = heads.pop(lane)
        demand = spec.demand
        needs = {limit: amount for limit in limits[lane] if (amount := limit.taken_by(demand))}
        full = next(
            (limit for limit in needs if limit in closed or not _fits(limit, in_use[limit], needs[limit])), None
        )
        if full:
            closed.add(full)
            admission.held_back[lane] = None if full.is_capacity else Wait(Reason.LIMIT, str(full))
            continue
        for limit, amount in needs.items():
            in_use[limit] += amount
        # Charged in advance, so that users take turns within one round.
        used[lane.user] += ((demand.cpus or 1) + demand.gpus * policy.shares.cpus_per_gpu) * MINUTE
        admission.admitted.append(job_id)
        if head := next(lanes[lane], None):
            heads[lane] = head
    return admission


def _fits(limit: Limit, in_use: float, amount: float) -> bool:
    # A job that is larger than the limit runs alone rather than never.
    return in_use + amount <= limit.most + 1e-6 or (not in_use and limit.most > 0)


def _tasks(queue: Iterable[Queued], running: Mapping[int, int], most: int) -> Iterator[_Task]:
    """A lane's tasks in order, leaving out those that an array's throttle holds back."""
    for entry in queue:
        throttle = throttle_of(entry.spec.array)
        allowed = most if throttle is None else min(most, throttle - running[entry.number])
        for job_id in entry.tasks(allowed) if allowed > 0 else ():
            yield _Task(job_id, entry.spec)


def plan_attempt(job: Job, target: str | None, unhealthy: Iterable[str], policy: Policy) -> ev.AttemptPlanned:
    """The event that admits a job. `target` is the cluster, and `unhealthy` has the nodes that failed a check."""
    if job.spec.backend == LOCAL:
        return ev.AttemptPlanned()
    # A pod's deadline cannot be raised once it is created.
    ceiling = None if job.time_limit is None else job.time_limit + policy.max_extension
    avoid = () if job.spec.pinned_nodes else tuple(sorted(unhealthy))
    return ev.AttemptPlanned(target, ceiling, avoid)
