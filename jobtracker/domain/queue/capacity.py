"""What the cluster has: its nodes and the namespace's quotas, and which nodes a pod may go to."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from jobtracker.domain.json import Json
from jobtracker.domain.podspec import is_gpu
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.needs import PodNeeds
from jobtracker.domain.units import plain_number

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_KARPENTER = "karpenter.sh/nodepool"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: dict[str, float]
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Json, ...] = ()
    # It is ready, and not cordoned.
    usable: bool = True
    # What pods that the tracker did not make hold of it.
    taken: dict[str, float] = field(default_factory=dict)

    def left(self, resource: str) -> float:
        """What there is for the tracker's jobs."""
        return max(self.allocatable.get(resource, 0) - self.taken.get(resource, 0), 0)


@dataclass(frozen=True, slots=True)
class Quota:
    """One line of a ResourceQuota. `taken` is what pods that the tracker did not make count as."""

    name: str
    resource: str
    hard: float
    taken: float = 0


@dataclass(frozen=True, slots=True)
class Capacity:
    """The nodes are None where they are not known."""

    nodes: tuple[Node, ...] | None = None
    quotas: tuple[Quota, ...] = ()
    # Kueue has been seen to take every Job.
    kueue: bool = False

    @property
    def grows(self) -> bool:
        """Whether an autoscaler is known to add nodes for pods that wait."""
        return any(_KARPENTER in node.labels for node in self.nodes or ())

    def size(self, limit: str, policy: Policy) -> float | None:
        """How many `cpus` or `gpus` the site has: as its config says, or the least that nodes and quotas allow."""
        on_nodes = None if self.nodes is None else self.on_nodes(limit, policy.named_gpus)
        known = [size for size in (on_nodes, self.in_quota(limit, policy.named_gpus)) if size is not None]
        size = policy.shares.cluster.at_once.get(limit, min(known, default=None))
        return None if size is None else plain_number(round(size, 3))

    def on_nodes(self, limit: str, named_gpus: Collection[str]) -> float:
        """How many `cpus` or `gpus`, or how much `mem`, all the nodes have."""
        items = (item for node in self.nodes or () for item in node.allocatable.items())
        return sum(amount for name, amount in items if counts_as(name, named_gpus) == limit)

    def in_quota(self, limit: str, named_gpus: Collection[str]) -> float | None:
        """The same for the quotas. None if they do not limit it."""
        least: dict[str, float] = {}
        for quota in self.quotas:
            if counts_as(name := quota.resource.partition(".")[2], named_gpus) == limit:
                least[name] = min(quota.hard, least.get(name, quota.hard))
        return sum(least.values()) if least else None


def counts_as(resource: str, named_gpus: Collection[str]) -> str | None:
    """The site's limit under which one of Kubernetes's resources falls."""
    return "gpus" if is_gpu(resource, named_gpus) else {"cpu": "cpus", "memory": "mem"}.get(resource)


def placement_of(pod: PodNeeds) -> Json:
    return dict(json.loads(pod.placement or "{}"))


def is_selected(node: Node, placement: Json) -> bool:
    """Whether it meets a pod's node name, node selector and required node affinity."""
    if placement.get("nodeName", node.name) != node.name:
        return False
    if any(node.labels.get(key) != value for key, value in _map(placement.get("nodeSelector")).items()):
        return False
    required = _map(_map(_map(placement.get("affinity")).get("nodeAffinity")).get(_REQUIRED))
    terms = _maps(required.get("nodeSelectorTerms"))
    return not terms or any(
        all(_holds(test, node.labels) for test in _maps(term.get("matchExpressions")))
        and all(_holds(test, {"metadata.name": node.name}) for test in _maps(term.get("matchFields")))
        for term in terms
    )


def is_tolerated(node: Node, placement: Json, pod: PodNeeds) -> bool:
    # Cloud clusters add a toleration for each extended resource that a pod asks for.
    implied = [{"key": name, "operator": "Exists"} for name, _ in pod.requests if "/" in name]
    tolerations = _maps(placement.get("tolerations")) + implied
    return all(
        taint.get("effect") == "PreferNoSchedule" or any(_tolerates(one, taint) for one in tolerations)
        for taint in node.taints
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(part) not in (None, "", taint.get(part)) for part in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or (toleration.get("value") or "") == (taint.get("value") or "")


def _holds(test: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(str(test.get("key"))), test.get("values")
    values = list(map(str, values)) if isinstance(values, list) else []
    match test.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator:
            try:
                return int(value or "") > int(values[0]) if operator == "Gt" else int(value or "") < int(values[0])
            except (ValueError, IndexError):
                return False
    # The API server refuses the pod, and says why.
    return True


def _map(value: Any) -> Json:
    """A stored pod may hold anything, if the API server was left to refuse it."""
    return value if isinstance(value, dict) else {}


def _maps(value: Any) -> list[Json]:
    return list(map(_map, value)) if isinstance(value, list) else []
