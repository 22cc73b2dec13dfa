"""Pod security on a shared head node: compare a user's pods with those that the site's settings alone would give.

The comparisons yield the names of offending fields, as `access.pod_fields` would list them to allow them. A field that
the site does not set is allowed only if it is known to be harmless, so one that Kubernetes adds later is refused.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge, present
from jobtracker.domain.podspec import container_named, pod_from_keys
from jobtracker.domain.spec import MAIN, Role, Spec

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
# These values grant a privilege rather than restrict one, so a job may drop them where the site sets them.
_GRANTS: Json = {key: not value for key, value in _HARMLESS_VALUES.items() if isinstance(value, bool)} | {
    "appArmorProfile": {"type": "Unconfined"},
    "procMount": "Unmasked",
    "runAsUser": 0,
    "seccompProfile": {"type": "Unconfined"},
}
# A job may change the site's values for these fields, unless a more specific rule below forbids it.
_OPEN_POD = frozenset(
    "affinity containers imagePullSecrets initContainers securityContext terminationGracePeriodSeconds tolerations "
    "volumes".split()
)
_OPEN_CONTAINER = frozenset("args command env envFrom image resources securityContext volumeMounts workingDir".split())
_SANDBOX = ("automountServiceAccountToken", "hostUsers", "runtimeClassName")
_IDENTITY = frozenset({"runAsUser", "runAsGroup", "fsGroup", "supplementalGroups"})
_ON_THE_HOST = ("hostPort", "hostIP", "host", "mountPropagation")
_SECRET_REFERENCES = {"secretKeyRef": "name", "secretRef": "name", "secret": "secretName"}
# The taints by which Kubernetes and its autoscalers take a node out of service.
_OUT_OF_SERVICE = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_KUEUE = "kueue.x-k8s.io/"


class Template(NamedTuple):
    """A role's pods before the tracker adds its own parts. `main` is the name of the job's own container."""

    pod: Json
    metadata: Json
    main: str

    @property
    def containers(self) -> list[Json]:
        return containers_of(self.pod)

    @property
    def sidecars(self) -> list[Json]:
        """In the site's template, the containers that run the site's own programs: all with an image but the job's."""
        return [item for item in self.containers if item["name"] != self.main and "image" in item]

    @property
    def hardening(self) -> Json:
        """The restrictions in the security context of the job's own container, without the privileges."""
        context = self.container(self.main).get("securityContext", {})
        limits = {key: value for key, value in context.items() if not _is_grant(key, value)}
        return present(**limits | {"capabilities": present(drop=_capabilities(context.get("capabilities"), "drop"))})

    def container(self, name: str) -> Json:
        """Empty if there is none of that name."""
        return next((item for item in self.containers if item["name"] == name), {})


def containers_of(pod: Json) -> list[Json]:
    """Init containers included."""
    return [*(pod.get("containers") or ()), *(pod.get("initContainers") or ())]


def template_of(spec: Spec, role: Role) -> Template:
    if spec.manifest:
        template = _without_nulls(role.template)
        return Template(template["spec"], template.get("metadata", {}), role.container)
    keys = {"pod": spec.pod, "metadata": spec.metadata, "node_selector": spec.node_selector}
    return site_template(keys | {"secret_env": spec.secret_env}, MAIN)


def site_template(keys: Json, main: str) -> Template:
    """What job keys alone give, for a role whose own container is called `main`."""
    placement = {key: keys[key] for key in keys.keys() & {"node_selector", "secret_env"}}
    pod = _without_nulls(merge(keys.get("pod", {}), pod_from_keys(placement, MAIN)))
    if main != MAIN:
        others = [item for item in pod["containers"] if item["name"] not in (MAIN, main)]
        pod["containers"] = [merge(container_named(pod, MAIN), container_named(pod, main)) | {"name": main}, *others]
    return Template(pod, keys.get("metadata", {}), main)


def hardened(spec: Spec, site: Json) -> Spec:
    """Applies the site's restrictions on `main` to the user's other containers, and its metadata to manifests."""

    def with_context(pod: Json, main: str) -> Json:
        given = site_template(site, main)
        limits, exempt = given.hardening, {main, *(item["name"] for item in given.sidecars)}
        return pod | {
            kind: [item if item["name"] in exempt else merge({"securityContext": limits}, item) for item in pod[kind]]
            for kind in ("containers", "initContainers")
            if limits and pod.get(kind)
        }

    if spec.manifest is None:
        return replace(spec, pod=with_context(spec.pod, MAIN))
    metadata = _without_kueue(site.get("metadata", {}))
    roles = tuple(
        replace(
            role,
            template=role.template
            | {
                "metadata": merge(metadata, role.template.get("metadata", {})),
                "spec": with_context(role.template["spec"], role.container),
            },
        )
        for role in spec.manifest.roles
    )
    return replace(spec, manifest=replace(spec.manifest, roles=roles))


def added_privileges(own: Template, site: Template, site_volumes: set[str], *, may_choose_uid: bool) -> Iterator[str]:
    """The fields that give `own` more access than `site` has. `site_volumes` names the job's `[volume.NAME]`s."""
    pod = own.pod
    yield from added_annotations(own.metadata, site.metadata)
    yield from _unsafe_fields(pod, site.pod, _HARMLESS_POD)
    yield from _changed(pod, {key: site.pod[key] for key in _SANDBOX if key in site.pod})
    granted = _listed(site.pod.get("tolerations"))
    if any(item not in granted and _tolerates_outage(item) for item in _listed(pod.get("tolerations"))):
        yield "tolerations"
    volumes = [volume for volume in pod.get("volumes", ()) if volume not in site.pod.get("volumes", ())]
    for volume in volumes:
        yield from _unsafe_fields(volume, {}, _HARMLESS_VOLUME)
    # The job may add mounts of its own volumes, and of those of the site's that it can already write in full.
    site_mounts = site.container(site.main).get("volumeMounts", ())
    whole = [mount.get("name") for mount in site_mounts if mount.keys() == {"name", "mountPath"}]
    mountable = [name for name in (*(volume.get("name") for volume in volumes), *whole) if name not in site_volumes]

    pod_context = site.pod.get("securityContext", {})
    fixed_uid = (pod_context | site.container(site.main).get("securityContext", {})).get("runAsUser")
    free = _IDENTITY if may_choose_uid and not fixed_uid else frozenset()
    yield from _loosened(pod.get("securityContext", {}), pod_context, {}, free)
    # Under run_as_submitter the pod gets the user's ids, and a container must not override them with the site's.
    inherited = {key: value for key, value in pod_context.items() if may_choose_uid or key not in _IDENTITY}
    for container in own.containers:
        given = site.container(container["name"])
        yield from _unsafe_fields(container, given, _HARMLESS_CONTAINER)
        context = given.get("securityContext", {})
        context = context if given in site.sidecars else site.hardening | context
        yield from _loosened(container.get("securityContext", {}), context, inherited, free)
        for field, value in container.items():
            if value != given.get(field):
                yield from (key for key, _ in walk(_added(value, given.get(field))) if key in _ON_THE_HOST)
        mounts = _added(container.get("volumeMounts", []), given.get("volumeMounts"))
        if any(mount.get("name") not in mountable for mount in mounts):
            yield "volumeMounts"


def added_annotations(metadata: Json, site: Json) -> Iterator[str]:
    """Annotations count as a privilege: through admission webhooks or AppArmor, they can add credentials or access."""
    if not _keeps(site.get("annotations"), _without_kueue(metadata).get("annotations", {})):
        yield "annotations"


def removed_settings(own: Template, site: Template, *, from_manifest: bool) -> Iterator[str]:
    """The fields that the site set and `own` lacks or has changed. Security contexts are `added_privileges`'s."""
    pod, given, main = own.pod, site.container(site.main), own.container(own.main)
    yield from _changed(own.metadata, _without_kueue(site.metadata))
    yield from _changed(pod, {key: value for key, value in site.pod.items() if key not in _OPEN_POD})
    if not _keeps_affinity(pod.get("affinity", {}), site.pod.get("affinity", {})):
        yield "affinity"
    if any([one for one in own.containers if one["name"] == item["name"]] != [item] for item in site.sidecars):
        yield "containers"
    # The site's init containers must run before the user's, since one may set up a firewall.
    first = [item for item in site.pod.get("initContainers", ()) if item in site.sidecars]
    if pod.get("initContainers", [])[: len(first)] != first:
        yield "initContainers"
    yield from _changed(main, {key: value for key, value in given.items() if key not in _OPEN_CONTAINER})
    read_only = [mount for mount in given.get("volumeMounts", ()) if mount.get("readOnly")]
    if any(mount not in main.get("volumeMounts", ()) for mount in read_only):
        yield "volumeMounts"
    used = [mount.get("name") for item in site.sidecars for mount in item.get("volumeMounts", ())]
    used += [mount.get("name") for mount in read_only]
    if any(item.get("name") in used and item not in pod.get("volumes", ()) for item in site.pod.get("volumes", ())):
        yield "volumes"
    for container in own.containers:
        resources, set_by_site = container.get("resources", {}), site.container(container["name"]).get("resources", {})
        disk = "ephemeral-storage"
        # A job file has `cpus`, `mem` and `gpus`, so it has no need of `resources`. A manifest has no other way to ask.
        if not from_manifest and resources != set_by_site:
            yield "resources"
        if set_by_site.get("limits", {}).get(disk) not in (None, resources.get("limits", {}).get(disk)):
            yield "resources"


def secrets_in(pod: Json) -> Iterator[str]:
    """The names of the Secrets that a pod refers to in any way."""
    for key, value in walk(pod):
        if key in _SECRET_REFERENCES and value is not None:
            yield str(value.get(_SECRET_REFERENCES[key]) if isinstance(value, dict) else value)
        if key == "imagePullSecrets":
            yield from (str(name) for _, name in walk(value))


def walk(value: Any) -> Iterator[tuple[str, Any]]:
    """Every key and its value, at any depth."""
    for key, item in value.items() if isinstance(value, dict) else ():
        yield key, item
        yield from walk(item)
    for item in value if isinstance(value, list) else ():
        yield from walk(item)


def _unsafe_fields(fields: Json, site: Json, harmless: frozenset[str]) -> Iterator[str]:
    """The fields that are not harmless, and have neither the site's value nor a harmless one."""
    for key, value in fields.items():
        if key not in harmless and value not in (site.get(key), _HARMLESS_VALUES.get(key)):
            yield key


def _changed(fields: Json, site: Json) -> Iterator[str]:
    """The site's restrictions that `fields` does not keep."""
    for key, value in site.items():
        if not _keeps(fields.get(key), value) and not _is_grant(key, value):
            yield key


def _loosened(context: Json, site: Json, inherited: Json, free: frozenset[str]) -> list[str]:
    """The keys in which a security context is less strict than the site's.

    `site` is the site's context at the same level, `inherited` the pod's that a container's overrides, and `free` the
    keys that the user may set where the site has not.
    """
    faults = []
    for key in sorted(context.keys() | site.keys()):
        value, given = context.get(key), site.get(key, inherited.get(key))
        if value == given:
            allowed = True
        elif key == "capabilities":
            added, dropped = (_capabilities(value, part) for part in ("add", "drop"))
            allowed = _keeps(_capabilities(given, "add"), added)
            allowed &= "ALL" in dropped or _keeps(dropped, _capabilities(given, "drop"))
        elif key == "supplementalGroups" and given is not None:
            allowed = _keeps(given, value or [])
        else:
            is_open = given is None or _is_grant(key, given)
            allowed = is_open and (key in free or value in (None, _HARMLESS_VALUES.get(key)))
        if not allowed:
            faults.append(key)
    return ["securityContext"] if faults and not context else faults


def _is_grant(key: str, value: Any) -> bool:
    return key in _GRANTS and value == _GRANTS[key]


def _capabilities(capabilities: Any, part: str) -> list[Any]:
    return _listed(capabilities.get(part) if isinstance(capabilities, dict) else capabilities)


def _tolerates_outage(toleration: Any) -> bool:
    """Whether it could place a pod on a node that is out of service."""
    if not isinstance(toleration, dict) or not toleration.get("key"):
        return True
    # Kubernetes gives every pod NoExecute tolerations for these taints. They only delay an eviction.
    return toleration.get("effect") != "NoExecute" and str(toleration["key"]).startswith(_OUT_OF_SERVICE)


def _keeps_affinity(affinity: Json, site: Json) -> bool:
    def required(source: Json, kind: str) -> Any:
        return source[kind].get(_REQUIRED) if isinstance(source.get(kind), dict) else None

    terms, site_terms = ((required(one, "nodeAffinity") or {}).get("nodeSelectorTerms") for one in (affinity, site))
    # Terms are alternatives, so each must be at least as narrow as one of the site's.
    if site_terms and not (terms and all(any(_keeps(term, narrow) for narrow in site_terms) for term in terms)):
        return False
    return all(
        _keeps(required(affinity, kind), required(site, kind) or []) for kind in ("podAffinity", "podAntiAffinity")
    )


def _keeps(value: Any, part: Any) -> bool:
    """Whether `value` has all that `part` has. Items of lists count only whole."""
    if isinstance(part, dict):
        return isinstance(value := value or {}, dict) and all(_keeps(value.get(key), part[key]) for key in part)
    return all(item in _listed(value) for item in part) if isinstance(part, list) else bool(value == part)


def _added(value: Any, site: Any) -> Any:
    return [item for item in value if item not in _listed(site)] if isinstance(value, list) else value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _without_kueue(metadata: Json) -> Json:
    """Kueue's labels and annotations are exempt from the rules, so that a job can choose its queue."""
    return {
        part: {key: value for key, value in entries.items() if not key.startswith(_KUEUE)}
        for part, entries in metadata.items()
    }


def _without_nulls(value: Any) -> Any:
    """To Kubernetes, a field that is null is absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
