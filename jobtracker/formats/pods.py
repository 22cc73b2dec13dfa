"""Checks on a PodSpec that can be made without a cluster."""

from jobtracker.domain.errors import UserError, nearest, quote
from jobtracker.domain.json import Json

_POD_FIELDS = (
    "activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy enableServiceLinks "
    "hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride imagePullSecrets initContainers "
    "nodeName nodeSelector os overhead preemptionPolicy priority priorityClassName readinessGates resourceClaims "
    "resources restartPolicy runtimeClassName schedulerName schedulingGates securityContext serviceAccount "
    "serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds tolerations "
    "topologySpreadConstraints volumes"
).split()
_CONTAINER_FIELDS = (
    "args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe resizePolicy "
    "resources restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath "
    "terminationMessagePolicy tty volumeDevices volumeMounts workingDir"
).split()

# The shape of what the tracker itself reads or adds to. A list's one item stands for all of them.
_TERMS: Json = {"nodeSelectorTerms": [{"matchFields": [{}]}]}
_CONTAINER = {
    "name": str,
    "image": str,
    "command": [str],
    "args": [str],
    "env": [{"name": str}],
    "volumeMounts": [{"mountPath": str}],
    "resources": {"requests": {}, "limits": {}},
    "securityContext": {},
    "ports": [{}],
    "readinessProbe": {"tcpSocket": {}},
}
_POD = {
    "containers": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "volumes": [{"name": str}],
    "schedulingGates": [{}],
    "nodeSelector": {},
    "securityContext": {},
    "dnsConfig": {"searches": [str]},
    "terminationGracePeriodSeconds": int,
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _TERMS}},
}
_KIND_NAMES = {dict: "a map", list: "a list", str: "text, in quotes", int: "a whole number"}


def check_pod(pod: Json) -> Json:
    """Returns the pod unchanged, unless a field is misspelt or one that the tracker uses has the wrong type."""
    _check_shape(pod, _POD, "")
    refuse_near_misses(pod, _POD_FIELDS)
    for container in (*(pod.get("containers") or ()), *(pod.get("initContainers") or ())):
        refuse_near_misses(container, _CONTAINER_FIELDS)
        if not container.get("name"):
            raise UserError("a container has no name. Give it one; the job's own container is called `main`.")
    return pod


def refuse_near_misses(fields: Json, known: list[str]) -> None:
    """Refuses a likely misspelling of a known field. Any other may be newer than jobtracker, so it is let through."""
    for key in fields:
        if key not in known and (match := nearest(key, known, cutoff=0.8)):
            raise UserError(f"{quote(key)} is not a Kubernetes field. Did you mean '{match}'?")


def _check_shape(value: object, shape: object, path: str) -> None:
    kind = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, kind):
        raise UserError(f"{path.lstrip('.')} is {quote(value)}. Write it as {_KIND_NAMES[kind]}.")
    if isinstance(value, dict) and isinstance(shape, dict):
        for key, inner in shape.items():
            if value.get(key) is not None:
                _check_shape(value[key], inner, f"{path}.{key}")
    if isinstance(value, list) and isinstance(shape, list):
        for index, item in enumerate(value):
            _check_shape(item, shape[0], f"{path}[{index}]")
