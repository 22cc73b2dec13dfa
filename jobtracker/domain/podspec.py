"""Job keys as PodSpec fields, and the resources that a PodSpec asks for."""

from collections.abc import Mapping
from typing import Any

from jobtracker.domain.json import Json
from jobtracker.domain.merge import present
from jobtracker.domain.units import SECOND, format_size, parse_quantity, plain_number

GPU = "nvidia.com/gpu"
KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
SCRIPT_PATH = "/jobtracker/script/script"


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
        **{GPU: str(keys.get("gpus") or "")},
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


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu")


def amounts(pod: Json) -> dict[str, float]:
    """What a pod holds of each resource. A limit stands in for a missing request."""
    total: dict[str, float] = {}
    sidecars = [container for container in pod.get("initContainers") or () if container.get("restartPolicy")]
    for container in (*(pod.get("containers") or ()), *sidecars):
        resources = container.get("resources") or {}
        for name, amount in ((resources.get("limits") or {}) | (resources.get("requests") or {})).items():
            total[name] = total.get(name, 0) + parse_quantity(amount)
    return {name: amount for name, amount in total.items() if amount}


def requested(pod: Json) -> tuple[float | None, int | None, int]:
    """The CPUs, memory and GPUs that a pod holds."""
    held = amounts(pod)
    cpus, mem = held.get("cpu", 0), held.get("memory", 0)
    gpus = sum(amount for name, amount in held.items() if is_gpu(name))
    return plain_number(round(cpus, 3)) or None, min(int(mem), 2**50) or None, min(int(gpus), 10**6)
