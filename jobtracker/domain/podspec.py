"""Job keys as PodSpec fields, and the resources that a PodSpec asks for."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from jobtracker.domain.json import Json
from jobtracker.domain.merge import present
from jobtracker.domain.units import SECOND, format_size, parse_quantity, plain_number

GPU = "nvidia.com/gpu"
KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
SCRIPT_PATH = "/jobtracker/script/script"
# A pod's scratch folder, where its code is put and the tracker leaves marks; and the container that waits for the code.
WORK_PATH, CODE_CONTAINER = "/jobtracker/work", "jobtracker-code"
# The folder within a scratch folder that holds the code.
CODE = "code"

_ANY_VENDORS_GPU = re.compile(r"gpu(\.shared)?|v?gpu-(count|number)")
# A vendor's prefix is also used for network cards, under names that a site makes up. So a name counts only if one of
# its words is a GPU's: a model, a partition or a driver.
_GPU_MODELS = {
    "nvidia.com": re.compile(
        r"[pv]?gpu|mig|tesla|geforce|quadro|titan|grid|[gr]tx\w*|g?[abhklmpv]\d{2,4}[a-z]{0,3}|a2|l4|p4|t4g?"
    ),
    "amd.com": re.compile(r"v?gpu|radeon|instinct|mi\d{2,3}[a-z]?|[cdqst]px"),
    "gpu.intel.com": re.compile("i915|xe"),
}
# These count a GPU's memory or cores, or something beside it.
_NO_GPU = re.compile(r"mem(ory)?|cores?|percentage|monitoring|nvswitch|rdma|roce|sriov|nics?|net|ib\d*")
_PLACEMENT = ("resources", "overhead", "nodeName", "nodeSelector", "affinity", "tolerations")


def literal(text: str) -> str:
    """Escape text for a command or a variable, where Kubernetes would expand $(NAME) and turn $$ into $."""
    return text.replace("$", "$$")


def variables(values: Mapping[str, object]) -> list[Json]:
    """A container's `env` list."""
    return [{"name": name, "value": literal(str(value))} for name, value in values.items()]


def pod_from_keys(keys: Mapping[str, Any], container: str) -> Json:
    """`keys` are parsed job keys; those that are absent or empty set nothing."""
    secrets = [
        {"name": name, "valueFrom": {"secretKeyRef": dict(zip(("name", "key"), source.split("/"), strict=True))}}
        for name, source in keys.get("secret_env", {}).items()
    ]
    resources = present(
        cpu=str(keys.get("cpus") or ""),
        memory=format_size(keys["mem"]) if keys.get("mem") else None,
        **{keys.get("gpu_resource", GPU): str(keys.get("gpus") or "")},
    )
    main = present(
        name=container,
        image=keys.get("image"),
        command=list(map(literal, keys.get("command", ()))),
        args=list(map(literal, keys.get("args", ()))),
        workingDir=keys.get("workdir"),
        env=variables(keys.get("env", {})) + secrets,
        resources=present(requests=resources, limits=dict(resources)),
    )
    grace = keys.get("grace")
    return present(
        containers=[main],
        nodeSelector=keys.get("node_selector"),
        terminationGracePeriodSeconds=None if grace is None else -(-grace // SECOND),
    )


def container_named(pod: Json, name: str) -> Json:
    """Empty if the PodSpec has no such container."""
    return next((container for container in pod.get("containers") or () if container.get("name") == name), {})


def is_gpu(resource: str, named: Collection[str] = ()) -> bool:
    """Whether one unit of the resource is a GPU, or a slice of one. `named` are those that the site says are."""
    return resource in named or _is_named_like_a_gpu(resource)


@lru_cache(maxsize=1024)
def _is_named_like_a_gpu(resource: str) -> bool:
    vendor, _, name = resource.lower().rpartition("/")
    if vendor and _ANY_VENDORS_GPU.fullmatch(name):
        return True
    words, models = re.split("[-_.]", name), _GPU_MODELS.get(vendor)
    return models is not None and any(map(models.fullmatch, words)) and not any(map(_NO_GPU.fullmatch, words))


def amounts(pod: Json) -> dict[str, float]:
    """What a pod holds of each resource, by the scheduler's rule. It holds that much from its start to its end."""
    sidecars: dict[str, float] = {}
    while_starting: dict[str, float] = {}
    for container in pod.get("initContainers") or ():
        # Init containers take turns, each beside the sidecars that are listed before it.
        together = _added(sidecars, _asked_by(container))
        while_starting = _larger(while_starting, together)
        if container.get("restartPolicy") == "Always":
            sidecars = together
    held = _larger(while_starting, _added(sidecars, *map(_asked_by, pod.get("containers") or ())))
    for name, amount in _asked_by(pod).items():
        # The pod's own limit stands in for its request only where no container asks.
        if name.startswith("hugepages-") or (name in ("cpu", "memory") and (name not in held or _states(pod, name))):
            held[name] = amount
    return {name: amount for name, amount in _added(held, _quantities(pod.get("overhead"))).items() if amount}


def _asked_by(owner: Json) -> dict[str, float]:
    """The `resources` of a container or a pod. A limit stands in for a missing request."""
    resources = owner.get("resources")
    if not isinstance(resources, dict):
        return {}
    return _quantities(resources.get("limits")) | _quantities(resources.get("requests"))


def _states(pod: Json, resource: str) -> bool:
    return resource in _quantities(pod["resources"].get("requests"))


def _quantities(given: object) -> dict[str, float]:
    # A stored pod may hold anything here, if the API server was left to refuse it.
    items = given.items() if isinstance(given, dict) else ()
    return {name: parse_quantity(amount) for name, amount in items if amount is not None}


def _added(*parts: dict[str, float]) -> dict[str, float]:
    total: dict[str, float] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def _larger(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    return one | {name: max(amount, one.get(name, 0)) for name, amount in other.items()}


def gpus_among(held: Mapping[str, float], named: Collection[str] = ()) -> int:
    """The GPUs of all kinds among these amounts. `named` is as for `is_gpu`."""
    return min(int(sum(amount for name, amount in held.items() if is_gpu(name, named))), 10**6)


def requested(pod: Json, named: Collection[str] = ()) -> tuple[float | None, int | None, int]:
    """The CPUs, memory and GPUs that a pod holds. `named` is as for `is_gpu`."""
    held = amounts(pod)
    cpus, mem = min(held.get("cpu", 0), 10**6), held.get("memory", 0)
    return plain_number(round(cpus, 3)) or None, min(int(mem), 2**50) or None, gpus_among(held, named)


def required_labels(pod: Json) -> dict[str, str]:
    """The labels that the pod's node is sure to have, by its `nodeSelector` and its affinity."""
    affinity = (pod.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or [{}]
    # Terms are alternatives, so a label is sure only if each of them requires it.
    by_affinity = set.intersection(*map(_required_by, terms))
    selected = (pod.get("nodeSelector") or {}).items()
    return dict(sorted(by_affinity)) | {label: str(value) for label, value in selected if value is not None}


def _required_by(term: Json) -> set[tuple[str, str]]:
    tests, labels = term.get("matchExpressions"), set()
    for test in tests if isinstance(tests, list) else ():
        match test:
            case {"key": str(label), "operator": "In", "values": [str(value)]}:
                labels.add((label, value))
    return labels


def resources_only(pod: Json) -> Json:
    """The fields that say what a pod holds and where it may run. None of them can hold a secret."""
    containers = {
        kind: [present(**{key: one.get(key) for key in ("name", "resources", "restartPolicy")}) for one in pod[kind]]
        for kind in ("containers", "initContainers")
        if pod.get(kind)
    }
    return containers | present(**{key: pod.get(key) for key in _PLACEMENT})


def node_name_test(operator: str, node: str) -> Json:
    """For the `matchFields` of a node affinity."""
    return {"key": "metadata.name", "operator": operator, "values": [node]}
