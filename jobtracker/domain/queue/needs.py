"""What a job needs in order to start, and the lane in which it waits for that."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jobtracker.domain.json import Json
from jobtracker.domain.podspec import KUEUE_LABEL, amounts, is_gpu
from jobtracker.domain.slurm.placement import on_chosen_nodes
from jobtracker.domain.spec import LOCAL, Role, Spec

# The `kind` of the lanes of node checks, which wait for nothing.
CHECKS = "check"
_PLACEMENT = ("nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulerName")

# Pairs of a resource and an amount. Unlike a dict, they can be part of a key.
Amounts = tuple[tuple[str, float], ...]


class Lane(NamedTuple):
    """Jobs that are under the same limits, and use the same resources of the same nodes."""

    backend: str
    user: str
    account: str | None
    # Those resources and nodes. It is empty for jobs that ask for nothing.
    kind: str = ""

    @property
    def name(self) -> tuple[str | None, ...]:
        """What is stored, as JSON, for a queued job."""
        return self if self.kind else self[:3]


class PodNeeds(NamedTuple):
    """The pods of one role. `requests` are each one's, and `placement` is the JSON of the fields that choose a node."""

    replicas: int
    requests: Amounts
    gpu_resources: tuple[str, ...]
    placement: str


class Needs(NamedTuple):
    """`totals` are for all the pods, by the names that the site's limits and a ResourceQuota use."""

    totals: Amounts
    pods: tuple[PodNeeds, ...] = ()
    is_gang: bool = False
    under_kueue: bool = False

    def total(self, resource: str) -> float:
        return next((amount for name, amount in self.totals if name == resource), 0)

    def is_no_easier_than(self, other: "Needs") -> bool:
        """Whether the nodes that cannot take the other's pods cannot take these either."""
        return len(self.pods) == len(other.pods) and all(
            own.placement == theirs.placement
            and (not other.is_gang or (self.is_gang and own.replicas >= theirs.replicas))
            and all(dict(own.requests).get(name, 0) >= amount for name, amount in theirs.requests)
            for own, theirs in zip(self.pods, other.pods, strict=True)
        )


def needs_of(spec: Spec, replicas: Sequence[int] | None = None) -> Needs:
    """`replicas` has, for each role, the pods that have yet to end. By default that is all."""
    if spec.backend == LOCAL:
        return Needs((("jobs", 1), ("cpus", spec.cpus or 1), ("mem", spec.mem or 0), ("gpus", spec.gpus)))
    totals: dict[str, float] = Counter(jobs=1)  # type: ignore[assignment]
    pods = []
    for role, count in zip(spec.roles, replicas or [role.count for role in spec.roles], strict=True):
        pod = on_chosen_nodes(spec.pod_of(role), spec.batch)
        requests = amounts(pod)
        pods.append(_pod_needs(spec, pod, requests, count))
        for name, amount in _each_pod(role, requests, pod).items():
            totals[name] += count * amount
    # A pod that asks for no CPUs still uses some.
    totals["cpus"] = totals["cpus"] or 1
    return Needs(tuple(totals.items()), tuple(pods), spec.is_gang, KUEUE_LABEL in spec.metadata.get("labels", {}))


def lane_for(spec: Spec, user: str) -> Lane:
    """Jobs that use different resources are in different lanes, so that none waits behind another for long."""
    if spec.pinned_nodes:
        kind = CHECKS
    elif spec.backend == LOCAL:
        kind = " ".join(name for name, amount in (("gpus", spec.gpus), ("memory", spec.mem)) if amount)
    else:
        pods = [on_chosen_nodes(spec.pod_of(role), spec.batch) for role in spec.roles]
        words = sorted({name for pod in pods for name in amounts(pod)})
        placement = "".join(map(_placement, pods))
        kind = " ".join([*words, f"{zlib.crc32(placement.encode()):x}"] if placement else words)
    return Lane(spec.backend, user, spec.account, kind)


def quota_amounts(pod: Json) -> dict[str, float]:
    """What a pod counts as in a ResourceQuota."""
    containers = {kind: list(map(_limits_only, pod.get(kind) or ())) for kind in ("containers", "initContainers")}
    limits = amounts(_limits_only(pod) | containers)
    return (
        {"pods": 1.0}
        | {f"requests.{name}": amount for name, amount in amounts(pod).items()}
        | {f"limits.{name}": amount for name, amount in limits.items()}
    )


def _limits_only(owner: Json) -> Json:
    resources = owner.get("resources")
    return owner | {"resources": {"limits": resources.get("limits")}} if isinstance(resources, dict) else owner


def _each_pod(role: Role, requests: dict[str, float], pod: Json) -> dict[str, float]:
    own = {"cpus": role.cpus or 0, "gpus": role.gpus, "mem": role.mem or 0}
    return own | (quota_amounts(pod) if requests else {"pods": 1})


def _pod_needs(spec: Spec, pod: Json, requests: dict[str, float], count: int) -> PodNeeds:
    gpus = tuple(name for name in requests if is_gpu(name, spec.named_gpus))
    return PodNeeds(count, tuple(sorted(requests.items())), gpus, _placement(pod))


def _placement(pod: Json) -> str:
    fields = {name: pod[name] for name in _PLACEMENT if pod.get(name)}
    return json.dumps(fields, sort_keys=True) if fields else ""
