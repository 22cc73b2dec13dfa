"""What a user other than the store's owner may ask for.

Only what the user wrote is judged, so a profile can grant what a request cannot. Pod fields are judged against a list
of harmless ones, so a field that Kubernetes adds later is refused until a site allows it.
"""

import grp
import os
import pwd
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from jobtracker.config.model import Config
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.merge import merge
from jobtracker.domain.spec import LOCAL, Json, Spec
from jobtracker.home import user_name
from jobtracker.tracker.resolve import Asked

_HARMLESS_POD = frozenset(
    "activeDeadlineSeconds affinity containers dnsConfig dnsPolicy enableServiceLinks hostAliases hostname "
    "imagePullSecrets initContainers nodeSelector restartPolicy securityContext shareProcessNamespace "
    "terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes".split()
)
_HARMLESS_CONTAINER = frozenset(
    "args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe resources "
    "restartPolicy securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty "
    "volumeMounts workingDir".split()
)
_HARMLESS_VOLUME = frozenset({"name", "emptyDir", "downwardAPI", "configMap", "secret"})
_HARMLESS_VALUES: Json = {
    "allowPrivilegeEscalation": False,
    "automountServiceAccountToken": False,
    "hostIPC": False,
    "hostNetwork": False,
    "hostPID": False,
    "privileged": False,
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "schedulerName": "default-scheduler",
    "seccompProfile": {"type": "RuntimeDefault"},
}
_IDENTITY = frozenset({"runAsUser", "runAsGroup", "fsGroup", "supplementalGroups"})
_SECRET_REFERENCES = {"secretKeyRef": "name", "secretRef": "name", "secret": "secretName"}


class Caller(NamedTuple):
    """The store's owner can do anything with its files anyway, so nothing is refused to the owner."""

    name: str
    is_owner: bool = False

    @classmethod
    def named(cls, name: str) -> "Caller":
        return cls(name, name == user_name())

    def is_among(self, names: Iterable[str]) -> bool:
        names = set(names)
        if self.name in names or "*" in names:
            return True
        groups = (name[1:] for name in names if name.startswith("@"))
        return any(_group_id(group) in self.group_ids() for group in groups)

    def is_admin(self, config: Config) -> bool:
        return self.is_owner or self.is_among(config.access.admins)

    def group_ids(self) -> list[int]:
        """The primary one first."""
        with suppress(KeyError, ValueError):
            return os.getgrouplist(self.name, pwd.getpwnam(self.name).pw_gid)
        return []


def _group_id(name: str) -> int | None:
    with suppress(KeyError):
        return grp.getgrnam(name).gr_gid
    return None


def authorize(caller: Caller, asked: Asked, spec: Spec, config: Config) -> Spec:
    """Returns the spec as it is to run for this caller."""
    if caller.is_owner:
        return spec
    if spec.backend == LOCAL:
        raise DeniedError("A local job would run as the daemon's own account. Add --image to run it on the cluster.")
    access, most = config.access, config.limits.max_priority
    if most is not None and asked.keys.get("priority", 0) > most and not caller.is_admin(config):
        raise DeniedError(f"priority: the most that you may ask for is {most}.")
    for kind, names, rules in (
        ("profile", [spec.profile], access.profiles),
        ("account", [spec.account], access.accounts),
        ("volume", [volume.name for volume in spec.volumes], access.volumes),
    ):
        for name in names:
            if name in rules and not caller.is_among(rules[name]):
                raise DeniedError(
                    f"The {kind} {name} is limited to {', '.join(rules[name]) or 'nobody'}. Ask an admin."
                )
    for secret in _secrets(asked):
        if not caller.is_among(access.secrets.get(secret, ())):
            raise DeniedError(f"You may not use the Secret {secret}. Use a profile that has it, or ask an admin.")
    for field in _risky_fields(asked, spec, may_choose_uid=not access.run_as_submitter):
        if field not in access.pod_fields:
            raise DeniedError(
                f"{field} is allowed only through a profile or the site's access.pod_fields. Ask an admin."
            )
    return _as_submitter(caller, spec) if access.run_as_submitter else spec


def _pods(asked: Asked) -> list[Json]:
    roles = asked.imported.roles if asked.imported else []
    return [asked.keys.get("pod", {}), *(role.template["spec"] for role in roles)]


def _secrets(asked: Asked) -> Iterator[str]:
    yield from (source.partition("/")[0] for source in asked.keys.get("secret_env", {}).values())
    for pod in _pods(asked):
        for key, value in _walk(pod):
            if key in _SECRET_REFERENCES:
                yield str(value.get(_SECRET_REFERENCES[key]) if isinstance(value, dict) else value)
            if key == "imagePullSecrets":
                yield from (str(name) for _, name in _walk(value))


def _risky_fields(asked: Asked, spec: Spec, may_choose_uid: bool) -> Iterator[str]:
    templates = [role.template for role in asked.imported.roles] if asked.imported else []
    # Annotations drive admission webhooks and AppArmor, which can inject credentials or lift confinement.
    for metadata in (asked.keys.get("metadata", {}), *(template.get("metadata", {}) for template in templates)):
        if any(not key.startswith("kueue.x-k8s.io/") for key in metadata.get("annotations", {})):
            yield "annotations"
    # They are applied by name, and so could replace someone else's.
    yield from (companion["kind"] for companion in (asked.imported.companions if asked.imported else ()))
    for pod in _pods(asked):
        yield from _beyond(pod, _HARMLESS_POD)
        # A site's volume replaces a user's of the same name, and must only be mounted as the site says.
        own_volumes = {volume["name"] for volume in pod.get("volumes") or ()} - {volume.name for volume in spec.volumes}
        own_volumes = {name for name in own_volumes if not name.startswith("jobtracker-")}
        for volume in pod.get("volumes") or ():
            yield from _beyond(volume, _HARMLESS_VOLUME)
        containers = [*(pod.get("containers") or ()), *(pod.get("initContainers") or ())]
        for holder in (pod, *containers):
            context = dict(holder.get("securityContext") or {})
            if isinstance(context.get("capabilities"), dict) and set(context["capabilities"]) <= {"drop"}:
                del context["capabilities"]
            yield from _beyond(context, _IDENTITY if may_choose_uid else frozenset())
            if "securityContext" in holder and holder["securityContext"] is None:
                yield "securityContext"
        for container in containers:
            yield from _beyond(container, _HARMLESS_CONTAINER)
            yield from (key for key, _ in _walk(container) if key in ("hostPort", "hostIP", "host", "mountPropagation"))
            if any(mount.get("name") not in own_volumes for mount in container.get("volumeMounts") or ()):
                yield "volumeMounts"
            # Limits count a job file's `cpus` and `gpus`, which these would get round.
            if container.get("resources") and not asked.imported:
                yield "resources"


def _beyond(fields: Json, harmless: frozenset[str]) -> Iterator[str]:
    for key, value in fields.items():
        if key not in harmless and (key not in _HARMLESS_VALUES or value != _HARMLESS_VALUES[key]):
            yield key


def _walk(value: Any) -> Iterator[tuple[str, Any]]:
    for key, item in value.items() if isinstance(value, dict) else ():
        yield key, item
        yield from _walk(item)
    for item in value if isinstance(value, list) else ():
        yield from _walk(item)


def _as_submitter(caller: Caller, spec: Spec) -> Spec:
    try:
        account = pwd.getpwnam(caller.name)
    except KeyError:
        raise UserError(
            f"Pods here run as their submitter, and {caller.name} has no Unix account. Ask an admin."
        ) from None
    identity = {"runAsUser": account.pw_uid, "runAsGroup": account.pw_gid, "supplementalGroups": caller.group_ids()}
    if spec.manifest is None:
        return replace(spec, pod=merge(spec.pod, {"securityContext": identity}))
    patch = {"spec": {"securityContext": identity}}
    roles = tuple(replace(role, template=merge(role.template, patch)) for role in spec.manifest.roles)
    return replace(spec, manifest=replace(spec.manifest, roles=roles))
