"""Why no node could take a job even if all were empty, and what would fit."""

from collections.abc import Mapping, Sequence
from math import ceil

from jobtracker.domain.errors import plural, some_of
from jobtracker.domain.podspec import is_gpu
from jobtracker.domain.queue.capacity import Node, is_selected, placement_of
from jobtracker.domain.queue.needs import Needs, PodNeeds
from jobtracker.domain.units import GIB, MIB, plain_number

_ANY_NUMBER = 10**9


def pods_that_fit(pod: PodNeeds, room: Mapping[str, float]) -> int:
    return min((int(room.get(name, 0) / amount + 1e-9) for name, amount in pod.requests), default=_ANY_NUMBER)


def misfit(needs: Needs, nodes: Sequence[Node]) -> str | None:
    """None if the nodes are of the right kinds and sizes, whatever is on them now."""
    if not nodes:
        return "the cluster has no nodes"
    for pod in needs.pods:
        placement = placement_of(pod)
        if not (selected := [node for node in nodes if is_selected(node, placement)]):
            return _no_match(placement.get("nodeSelector"), nodes)
        where = "node" if len(selected) == len(nodes) else "node that it may use"
        fitting = sum(pods_that_fit(pod, node.allocatable) for node in selected)
        if not fitting:
            return _too_large(pod, selected, where)
        if needs.is_gang and fitting < pod.replicas:
            return (
                f"it needs {pod.replicas} pods of {_size(dict(pod.requests), pod)} at once, and the nodes hold "
                f"{fitting}; ask for fewer with --nodes"
            )
    return None


def _no_match(selector: object, nodes: Sequence[Node]) -> str:
    labels = selector if isinstance(selector, dict) else {}
    for key, value in labels.items():
        if all(node.labels.get(key) != value for node in nodes):
            found = sorted({node.labels[key] for node in nodes if key in node.labels})
            others = f"nodes have {some_of(found)}" if found else "none has that key"
            return f"no node matches its selector {key}={value}; {others}"
    return "no node matches all of its node selector and affinity"


def _too_large(pod: PodNeeds, nodes: Sequence[Node], where: str) -> str:
    requests = dict(pod.requests)
    for name in requests:
        if not any(node.allocatable.get(name) for node in nodes):
            kinds = sorted({kind for node in nodes for kind, has in node.allocatable.items() if has and is_gpu(kind)})
            others = f"; they have {some_of(kinds)}" if kinds and name in pod.gpu_resources else ""
            return f"no {where} has any {name}{others}"

    def parts(node: Node) -> float:
        """Into how many pods one would have to be split."""
        return max(amount / max(node.allocatable.get(name, 0), 1e-9) for name, amount in requests.items())

    best = min(nodes, key=parts)
    fits = {name: min(amount, best.allocatable.get(name, 0)) for name, amount in requests.items()}
    spread = f"--nodes {pod.replicas * ceil(parts(best))}" if all(fits.values()) else "--nodes"
    return (
        f"no {where} has {_size(requests, pod)}; the largest pod that would fit has {_size(fits, pod)}. "
        f"Sizes are for each pod: ask for less, or spread the job with {spread}"
    )


def _size(amounts: Mapping[str, float], pod: PodNeeds) -> str:
    def words(name: str, amount: float) -> str:
        if name in pod.gpu_resources:
            return plural(int(amount), "GPU")
        if name == "cpu":
            return f"{plain_number(round(amount, 3))} CPU{'' if amount == 1 else 's'}"
        if "/" in name:
            return f"{plain_number(amount)} of {name}"
        return f"{int(amount // GIB)}Gi of {name}" if amount >= 10 * GIB else f"{int(amount // MIB)}Mi of {name}"

    return " and ".join(words(*item) for item in sorted(amounts.items(), key=lambda item: "/" not in item[0]))
