"""What `sinfo`, `scontrol`, `scancel` and `sacctmgr` share about the site: its name, and the states of its nodes."""

from __future__ import annotations

from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.client.connection import Connection
from jobtracker.domain.units import MIB
from jobtracker.slurm.errors import error
from jobtracker.slurm.jobs import cluster_name
from jobtracker.slurm.listing import is_this_cluster, words_of

if TYPE_CHECKING:
    from jobtracker.domain.requests.partitions import Partition, Site, SiteNode

UNKNOWN = "N/A"
NODES_UNKNOWN = (
    "the cluster's nodes have not been read in the last hour, which happens while jobs ask for them; "
    "`jobtracker top` asks the cluster"
)


class NodeState(NamedTuple):
    """`order` is Slurm's number for it, by which `sinfo` sorts."""

    order: int
    short: str
    long: str
    with_flags: str


UNSEEN = NodeState(0, "unk", "unknown", "unknown")
IDLE = NodeState(2, "idle", "idle", "idle")
ALLOCATED = NodeState(3, "alloc", "allocated", "allocated")
MIXED = NodeState(5, "mix", "mixed", "mixed")
DRAINED = NodeState(514, "drain", "drained", "idle+drain")
DRAINING = NodeState(517, "drng", "draining", "mixed+drain")


def check_clusters(connection: Connection, command: str, text: str) -> None:
    """For --clusters."""
    for name in words_of(text):
        if not is_this_cluster(connection, name):
            raise error(
                command,
                f"No cluster '{name}' known by database.",
                f"'{text}' can't be reached now, or it is an invalid entry for --cluster.  "
                "Use 'sacctmgr list clusters' to see available clusters.",
                f"The only cluster is '{cluster_name(connection)}'.",
            )


def shown_partitions(site: Site, *, hidden_too: bool) -> list[Partition]:
    return [one for one in site["partitions"] if hidden_too or one["may_use"]]


def state_of(node: SiteNode) -> NodeState:
    """Every node has pods of the cluster's own, so others' pods make it busy only if they hold its GPUs."""
    is_busy = node["busy"] or node["used"]["gpus"] > 0
    if reason_of(node):
        return DRAINING if is_busy else DRAINED
    if is_busy:
        return ALLOCATED if cpus_in_use(node) >= cpus_of(node) else MIXED
    return IDLE if node["usable"] else UNSEEN


def reason_of(node: SiteNode) -> str | None:
    """Why it takes no new jobs."""
    if node["failed_check"]:
        return f"failed {node['failed_check']}"
    return "cordoned or not ready" if node["usable"] is False else None


def cpus_of(node: SiteNode) -> int:
    """A job asks for whole ones."""
    return int(node["total"]["cpus"])


def cpus_in_use(node: SiteNode) -> int:
    return min(ceil(round(node["used"]["cpus"], 3)), cpus_of(node))


def megabytes(size: int) -> int:
    return size // MIB


def gres_of(node: SiteNode, count: int) -> str | None:
    return ":".join(filter(None, ("gpu", node["gpu_type"], str(count)))) if node["total"]["gpus"] else None


def groups_of(partition: Partition) -> str | None:
    """Who may use it: groups by their names, and single users. None for everyone."""
    if (allowed := partition["allowed"]) is None:
        return None
    return ",".join(name.removeprefix("@") for name in allowed) or "nobody"
