"""Which nodes can take a job's pods, and the choice among them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobtracker.domain.podspec import is_gpu
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.capacity import Capacity, Node, is_selected, is_tolerated, placement_of
from jobtracker.domain.queue.misfit import misfit, pods_that_fit
from jobtracker.domain.queue.needs import Needs, PodNeeds

# How much of a resource a node has free.
Room = Callable[[Node, str], float]


class Prospects(NamedTuple):
    """What the nodes hold in store for a job, whatever the tracker's other jobs are doing."""

    # For each role, the nodes that can take one of its pods. It is empty if the job's pods are not planned.
    nodes: tuple[tuple[Node, ...], ...] = ()
    names: frozenset[str] = frozenset()
    # No end of the tracker's jobs would make room. If the job itself is at fault, `misfit` says how.
    hopeless: bool = False
    misfit: str | None = None
    # More nodes are expected to come, so it need not wait for these.
    may_overflow: bool = False
    # For a gang: the nodes that its pods are to keep off while it is an offer.
    fence: tuple[str, ...] = ()


class NodeFinder:
    def __init__(self, capacity: Capacity, policy: Policy, unhealthy: frozenset[str]) -> None:
        self._capacity, self._policy, self._unhealthy = capacity, policy, unhealthy
        self._prospects: dict[Needs, Prospects] = {}
        self._allowed: dict[tuple[str, tuple[str, ...]], list[Node]] = {}
        self._gpu_resources = {
            node.name: [name for name, amount in node.allocatable.items() if amount and is_gpu(name, policy.named_gpus)]
            for node in capacity.nodes or ()
        }
        stated = policy.shares.cluster.at_once
        self._overridden = {name for name, most in stated.items() if most > capacity.on_nodes(name, policy.named_gpus)}

    def prospects(self, needs: Needs) -> Prospects:
        if needs not in self._prospects:
            self._prospects[needs] = self._assess(needs)
        return self._prospects[needs]

    def choose(self, needs: Needs, nodes: Sequence[Sequence[Node]], room: Room) -> list[str] | None:
        """A node for each pod, in rank order, or None if they do not all fit.

        The fullest nodes are taken first, which keeps whole ones free for large jobs, and CPU jobs off idle GPUs.
        """
        chosen: list[list[str]] = [[] for _ in needs.pods]
        taken: Counter[tuple[str, str]] = Counter()
        for index in _largest_first(needs):
            pod, fitting = needs.pods[index], []
            for node in nodes[index]:
                free = {name: room(node, name) - taken[node.name, name] for name, _ in pod.requests}
                if (count := pods_that_fit(pod, free)) > 0:
                    gpus = sum(room(node, name) for name in self._gpu_resources[node.name])
                    fitting.append((gpus, count, node.name))
            for _, count, name in sorted(fitting):
                count = min(count, pod.replicas - len(chosen[index]))
                chosen[index] += [name] * count
                taken.update({(name, resource): count * amount for resource, amount in pod.requests})
            if len(chosen[index]) < pod.replicas:
                return None
        return [name for names in chosen for name in names]

    def nearest(self, needs: Needs, nodes: Sequence[Sequence[Node]], room: Room) -> list[str]:
        """As `choose`, for a job that will fit at an unknown time: the nodes that lack least for its pods."""
        chosen: list[list[str]] = [[] for _ in needs.pods]
        taken: Counter[tuple[str, str]] = Counter()
        for index in _largest_first(needs):
            pod, places = needs.pods[index], []
            for node in nodes[index]:
                left = {name: node.left(name) - taken[node.name, name] for name, _ in pod.requests}
                for count in range(1, min(pods_that_fit(pod, left), pod.replicas) + 1):
                    lacks = (
                        count - (room(node, name) - taken[node.name, name]) / amount for name, amount in pod.requests
                    )
                    places.append((max(lacks, default=0), node.name))
            chosen[index] = [name for _, name in sorted(places)[: pod.replicas]]
            for name in chosen[index]:
                taken.update({(name, resource): amount for resource, amount in pod.requests})
        return [name for names in chosen for name in names]

    def _assess(self, needs: Needs) -> Prospects:
        capacity = self._capacity
        if capacity.nodes is None or not needs.pods:
            return Prospects()
        is_left_to_cluster = needs.under_kueue or capacity.kueue or self._policy.kueue or capacity.grows
        wanted = {"gpus"} if any(pod.gpu_resources for pod in needs.pods) else {"cpus", "mem"}
        may_overflow = is_left_to_cluster or bool(self._overridden & wanted)
        fence = self._could_take_a_pod(needs) if needs.is_gang and not may_overflow else ()
        if problem := misfit(needs, capacity.nodes):
            return Prospects(hopeless=True, misfit=problem, fence=fence)
        if is_left_to_cluster:
            return Prospects(may_overflow=True)
        if not any(pod.requests for pod in needs.pods):
            return Prospects()
        allowed = list(map(self._allowed_for, needs.pods))
        nodes = tuple(
            tuple(node for node in of if _has_room(node, pod)) for pod, of in zip(needs.pods, allowed, strict=True)
        )
        names = frozenset(node.name for role in nodes for node in role)
        if self.choose(needs, nodes, Node.left) is not None:
            return Prospects(nodes, names, may_overflow=may_overflow, fence=fence)
        # A parallel Job gets on with as many pods as fit.
        if may_overflow or (names and not needs.is_gang):
            return Prospects(may_overflow=may_overflow)
        # Where only others' pods are in its way, it must take nodes as they come free, or those would always win.
        is_crowded_out = fence and self.choose(needs, allowed, lambda node, name: node.allocatable.get(name, 0))
        return Prospects(hopeless=True, fence=() if is_crowded_out else fence)

    def _could_take_a_pod(self, needs: Needs) -> tuple[str, ...]:
        """Even those that are out of service now."""
        pods = [(pod, placement_of(pod)) for pod in needs.pods]
        return tuple(
            node.name
            for node in self._capacity.nodes or ()
            if any(is_selected(node, placement) and pods_that_fit(pod, node.allocatable) for pod, placement in pods)
        )

    def _allowed_for(self, pod: PodNeeds) -> list[Node]:
        if (key := (pod.placement, tuple(name for name, _ in pod.requests))) not in self._allowed:
            placement = placement_of(pod)
            usable = (node for node in self._capacity.nodes or () if node.usable and node.name not in self._unhealthy)
            self._allowed[key] = [
                node for node in usable if is_selected(node, placement) and is_tolerated(node, placement, pod)
            ]
        return self._allowed[key]


def _has_room(node: Node, pod: PodNeeds) -> bool:
    return pods_that_fit(pod, {name: node.left(name) for name, _ in pod.requests}) > 0


def _largest_first(needs: Needs) -> list[int]:
    def size(index: int) -> tuple[float, ...]:
        pod, requests = needs.pods[index], dict(needs.pods[index].requests)
        return sum(requests[name] for name in pod.gpu_resources), requests.get("cpu", 0), requests.get("memory", 0)

    return sorted(range(len(needs.pods)), key=size, reverse=True) if len(needs.pods) > 1 else [0]
