"""Checks of the queue: whether it is paused, and whether it knows what the cluster has."""

from collections.abc import Iterator

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.survey import read_capacity
from jobtracker.config.model import Config
from jobtracker.domain.errors import plural, some_of
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.units import Millis
from jobtracker.queries.pause import pause_of
from jobtracker.queries.view import StoreView
from jobtracker.service.doctor.finding import OK, WARN, Finding

_CHECK = "queue"
_GIVE_SIGHT = "Have systemd/rbac/nodes.yaml applied, or state the cluster's `gpus` and `cpus` under [limits.cluster]."


def examine_pause(view: StoreView, now: Millis) -> Iterator[Finding]:
    if pause := pause_of(view):
        yield Finding(_CHECK, WARN, pause.describe(now), "`jobtracker queue resume` ends that.")


def examine_capacity(api: Api, config: Config) -> Finding:
    try:
        capacity = read_capacity(api, with_nodes=True)
    except (BlockedError, ApiError) as error:
        return Finding(_CHECK, WARN, f"it is blind, as the nodes and quotas could not be read: {error}", _GIVE_SIGHT)
    if config.cluster.kueue:
        return Finding(_CHECK, OK, "Kueue decides which jobs get the nodes")
    if capacity.grows:
        return Finding(_CHECK, OK, "Karpenter adds nodes, so jobs wait only for the limits and the quotas")
    if capacity.nodes is not None:
        detail = f"plans on {plural(len(capacity.nodes), 'node')}, for {_size(capacity, config)}"
        out = [node.name for node in capacity.nodes if not node.usable]
        return Finding(_CHECK, OK, f"{detail}; cordoned or not ready: {some_of(out)}" if out else detail)
    if size := _size(capacity, config):
        detail = f"it is blind to the nodes, and counts on {size}; a job that fits no node is known only by its wait"
        return Finding(_CHECK, WARN, detail, "Have systemd/rbac/nodes.yaml applied.")
    detail = "it is blind to the nodes and finds no quota, so priority, fair shares and backfill do nothing"
    return Finding(_CHECK, WARN, detail, _GIVE_SIGHT)


def _size(capacity: Capacity, config: Config) -> str:
    sizes = {noun: capacity.size(limit, config.policy) for limit, noun in (("gpus", "GPUs"), ("cpus", "CPUs"))}
    return " and ".join(f"{size} {noun}" for noun, size in sizes.items() if size is not None)
