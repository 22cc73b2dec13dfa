"""The cluster's nodes, and the GPUs that are in use on them."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.observing.pods import condition
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import gpus_among, requested
from jobtracker.domain.units import parse_quantity

MACHINE_TYPE = "node.kubernetes.io/instance-type"


class Node(NamedTuple):
    name: str
    ready: bool
    cordoned: bool
    gpus: int
    gpus_in_use: int
    labels: dict[str, str]
    allocatable: dict[str, float]


def list_nodes(api: Api, selector: str = "", named_gpus: Collection[str] = ()) -> list[Node]:
    """Without the permission to list all pods, only the GPUs that this namespace uses are counted.

    `named_gpus` are the resources that the config's GPU types name.
    """
    nodes, _ = api.list_all("nodes", labelSelector=selector)
    in_use = _gpus_in_use(api, named_gpus)
    return [
        Node(
            name=node["metadata"]["name"],
            ready=condition(node, "Ready").get("status") == "True",
            cordoned=bool(node.get("spec", {}).get("unschedulable")),
            gpus=gpus_among(_allocatable(node), named_gpus),
            gpus_in_use=in_use[node["metadata"]["name"]],
            labels=node["metadata"].get("labels", {}),
            allocatable=_allocatable(node),
        )
        for node in nodes
    ]


def label_node(api: Api, name: str, labels: dict[str, str]) -> None:
    """Add these labels or change their values. The node keeps its others."""
    api.patch("nodes", name, {"metadata": {"labels": labels}})


def _allocatable(node: Json) -> dict[str, float]:
    return {name: parse_quantity(amount) for name, amount in node["status"].get("allocatable", {}).items()}


def _gpus_in_use(api: Api, named_gpus: Collection[str]) -> Counter[str]:
    placed = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
    try:
        pods, _ = api.list_all("pods", everywhere=True, fieldSelector=placed)
    except ApiError as error:
        if error.status != 403:
            raise
        pods, _ = api.list_all("pods", fieldSelector=placed)
    in_use: Counter[str] = Counter()
    for pod in pods:
        in_use[pod["spec"]["nodeName"]] += requested(pod["spec"], named_gpus)[2]
    return in_use
