"""Read what the cluster has for the tracker's jobs: the nodes and the quotas, less what others' pods hold of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.observing.pods import condition
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import amounts
from jobtracker.domain.queue.capacity import Capacity, Node, Quota
from jobtracker.domain.queue.needs import quota_amounts
from jobtracker.domain.units import parse_quantity

_UNENDED = "status.phase!=Succeeded,status.phase!=Failed"
# A quota's short names for these mean their requests.
_SHORT_NAMES = ("cpu", "memory", "ephemeral-storage")


def read_capacity(api: Api, *, with_nodes: bool) -> Capacity:
    """What may not be read is left out."""
    quotas = _if_allowed(api, "resourcequotas") or []
    nodes = _if_allowed(api, "nodes") if with_nodes else None
    neighbours: list[Json] = []
    if quotas or nodes:
        neighbours = api.list_all("pods", labelSelector=f"!{names.UID}", fieldSelector=_UNENDED)[0]
    if nodes is None:
        return Capacity(None, tuple(_quotas(quotas, neighbours)))
    elsewhere = f"{_UNENDED},spec.nodeName!=,metadata.namespace!={api.namespace}"
    taken: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in (*neighbours, *(_if_allowed(api, "pods", everywhere=True, fieldSelector=elsewhere) or ())):
        taken[pod["spec"].get("nodeName")].update(amounts(pod["spec"]))
    found = tuple(_node(node, dict(taken[node["metadata"]["name"]])) for node in nodes)
    return Capacity(found, tuple(_quotas(quotas, neighbours)))


def _if_allowed(api: Api, resource: str, *, everywhere: bool = False, **query: str) -> list[Json] | None:
    try:
        return api.list_all(resource, everywhere=everywhere, **query)[0]
    except ApiError as error:
        if error.status != 403:
            raise
        # Going without is a choice that a site may make, and no trouble to count.
        api.errors -= 1
        return None


def _node(raw: Json, taken: dict[str, float]) -> Node:
    spec, allocatable = raw.get("spec", {}), raw.get("status", {}).get("allocatable", {})
    return Node(
        raw["metadata"]["name"],
        {name: parse_quantity(amount) for name, amount in allocatable.items()},
        raw["metadata"].get("labels", {}),
        tuple(spec.get("taints") or ()),
        condition(raw, "Ready").get("status") == "True" and not spec.get("unschedulable"),
        taken,
    )


def _quotas(raws: list[Json], neighbours: list[Json]) -> Iterator[Quota]:
    """A quota with a scope holds for only some pods, and is left to the API server."""
    taken: Counter[str] = Counter()
    for pod in neighbours if raws else ():
        taken.update(quota_amounts(pod["spec"]))
    for raw in raws:
        if not (raw["spec"].get("scopes") or raw["spec"].get("scopeSelector")):
            for name, hard in raw["spec"].get("hard", {}).items():
                resource = f"requests.{name}" if name in _SHORT_NAMES or name.startswith("hugepages-") else name
                if resource == "pods" or resource.startswith(("requests.", "limits.")):
                    yield Quota(raw["metadata"]["name"], resource, parse_quantity(hard), taken[resource])
