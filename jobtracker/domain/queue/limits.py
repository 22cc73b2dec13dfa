"""The limits that a lane's jobs count against: the site's, and the namespace's quotas."""

from enum import IntEnum
from typing import NamedTuple

from jobtracker.domain.facts import Wait
from jobtracker.domain.policy import Allowance, Policy, Shares
from jobtracker.domain.queue.capacity import Capacity, counts_as
from jobtracker.domain.queue.needs import CHECKS, Lane
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import Reason
from jobtracker.domain.units import format_size, plain_number

CLUSTER = "the cluster"
# Sums of fractions of a CPU are not exact.
SLACK = 1e-6
_NOUNS = {"jobs": "running job", "cpus": "CPU", "gpus": "GPU", "pods": "pod"}


class Level(IntEnum):
    """Who shares a limit. A job that one level holds back keeps nothing from others at the levels above."""

    USER = 0
    ACCOUNT = 1
    EVERYONE = 2


class Limit(NamedTuple):
    """The `most` of a resource that a `scope`, such as "user ann", may have in use."""

    scope: str
    resource: str
    most: float
    level: Level = Level.EVERYONE
    # The reason of a job that it holds back. Waiting for the size of the backend itself is plain queueing.
    reason: Reason = Reason.LIMIT

    @property
    def wait(self) -> Wait | None:
        return None if self.reason is Reason.QUEUED else Wait(self.reason, str(self))

    def is_full(self, in_use: float) -> bool:
        """Whether even the smallest job that uses it has no room."""
        return in_use + SLACK >= self.most

    def __str__(self) -> str:
        if self.reason is Reason.QUOTA:
            return f"exceeded quota: {self.scope} leaves {self.amount(self.most)} for all the tracker's jobs together"
        return f"{self.scope} is limited to {self.amount(self.most)}"

    def amount(self, count: float) -> str:
        """So much of its resource, in words."""
        if noun := _NOUNS.get(self.resource):
            return f"{plain_number(count)} {noun}{'' if count == 1 else 's'}"
        is_size = self.resource.endswith(("mem", "memory", "storage")) and count >= 1
        amount = format_size(int(count)) if is_size else plain_number(round(count, 3))
        return f"{amount} of {'memory' if self.resource == 'mem' else self.resource}"


def allowances_of(lane: Lane, shares: Shares) -> list[tuple[str, Level, Allowance]]:
    """The site's allowances that the lane is under, each with its scope."""
    found = [(f"user {lane.user}", Level.USER, shares.users.get(lane.user, shares.per_user))]
    if lane.account is not None:
        found.append((f"account {lane.account}", Level.ACCOUNT, shares.accounts.get(lane.account, shares.per_account)))
    if lane.backend != LOCAL:
        found.append((CLUSTER, Level.EVERYONE, shares.cluster))
    return [] if lane.kind == CHECKS else found


def limits_of(lane: Lane, policy: Policy, capacity: Capacity) -> list[Limit]:
    """In the order of their levels."""
    if lane.kind == CHECKS:
        return []
    limits = [
        Limit(scope, resource, most, level)
        for scope, level, allowance in allowances_of(lane, policy.shares)
        for resource, most in allowance.at_once.items()
    ]
    if lane.backend == LOCAL:
        # With no GPUs there is no limit to wait for: a job that still asks for some is held as it is admitted.
        sizes = {"cpus": policy.local_cpus} | ({"gpus": policy.local_gpus} if policy.local_gpus else {})
        return [*limits, *(Limit("this machine", name, most, reason=Reason.QUEUED) for name, most in sizes.items())]
    stated = policy.shares.cluster.at_once
    limits += [
        Limit(quota.name, quota.resource, max(quota.hard - quota.taken, 0), reason=Reason.QUOTA)
        for quota in capacity.quotas
        # The site's own figure goes over the quota's, where it is higher.
        if stated.get(counts_as(quota.resource.partition(".")[2], policy.named_gpus) or "", 0) <= quota.hard
    ]
    return [*limits, Limit(CLUSTER, "jobs", policy.max_active, reason=Reason.QUEUED)]
