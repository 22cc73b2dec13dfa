"""The keys of a spec whose pods come from a manifest."""

from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import amounts, container_named, is_gpu, pod_from_keys, requested
from jobtracker.domain.spec import MAIN, Manifest, Role
from jobtracker.domain.units import SECOND
from jobtracker.formats.manifests import Import
from jobtracker.jobs.gpu_types import selector_of, with_type_resolved

_RESOURCES = {"cpus": "cpu", "mem": "memory"}
_RETRY_KEYS = {"retries", "retry_on"}


def for_manifest(keys: Json, site: Json, imported: Import, flags: Json, config: Config) -> Json:
    """The spec's fields. `keys` are the config's, the manifest's and the flags' together, and `site` the config's."""
    for key in ("nodes", "launcher"):
        if key in flags:
            raise UserError(f"--{key}: the manifest decides that. Change it there.")
    keys, site, flags = (with_type_resolved(layer, config) for layer in (keys, site, flags))
    roles = tuple(_complete_role(role, site, flags, config) for role in imported.roles)
    chief = container_named(roles[0].template["spec"], roles[0].container)
    largest = max(roles, key=lambda role: (role.gpus, role.count))
    manifest = Manifest(
        kind=imported.kind,
        roles=roles,
        job_name=imported.job_name if imported.job_spec is not None else None,
        job_spec=imported.job_spec,
        ssh_folder=imported.ssh_folder,
        mpi_flavour=imported.mpi_flavour,
        companions=tuple(imported.companions),
        adds_sshd=imported.adds_sshd,
        peer_names=imported.peer_names,
    )
    # These keys are now part of the roles' pod templates, and are not stored a second time.
    dropped = ("command", "args", "script", "env", "secret_env", "workdir", "node_selector", "pod", "launcher")
    kept = {key: value for key, value in keys.items() if key not in (*dropped, *_RETRY_KEYS, "gpu_resource")}
    kept |= _retry_keys(keys, site, imported, flags)
    kept |= {key: layer[key] for key, layer in (("launcher", imported.keys), ("script", flags)) if key in layer}
    kept |= {"image": chief["image"], "cpus": largest.cpus, "mem": largest.mem, "gpus": largest.gpus}
    grace = roles[0].template["spec"].get("terminationGracePeriodSeconds", 30) * SECOND
    return kept | {"manifest": manifest, "nodes": sum(role.count for role in roles), "grace": grace}


def _retry_keys(keys: Json, site: Json, imported: Import, flags: Json) -> Json:
    """A flag overrides a manifest's retry policy, and the config does not. A Job has Kubernetes's by default."""
    used = _RETRY_KEYS & keys.keys()
    if imported.job_spec is not None or _RETRY_KEYS & imported.keys.keys():
        used &= flags.keys() if "retries" in flags else flags.keys() | imported.keys.keys()
        if unused := sorted(_RETRY_KEYS & site.keys() - flags.keys()):
            imported.notes.append(f"not used: the config's {' and '.join(unused)}; the manifest's own policy decides")
    return {key: keys[key] for key in used}


def _complete_role(role: Role, site: Json, flags: Json, config: Config) -> Role:
    """The site's keys fill in what the template leaves open, and flags override it."""
    template = role.template["spec"]
    main = container_named(template, role.container)
    stated = {name for part in (main.get("resources") or {}).values() if isinstance(part, dict) for name in part}
    not_from_site = {key for key, name in _RESOURCES.items() if name in stated} | {"command", "args", "gpus"}
    site_pod, gpus = site.get("pod", {}), _gpu_keys(role, site, flags, config)
    renamed = [
        item | {"name": role.container} if item["name"] == MAIN else item for item in site_pod.get("containers") or ()
    ]
    if not role.hosts_ranks or "gpus" in flags or _has_gpus(template, config):
        renamed = _without_gpus(renamed, role.container, config)
    if role.hosts_ranks and "gpus" in flags:
        template = template | {"containers": _without_gpus(template["containers"], role.container, config)}
    under = pod_from_keys({key: value for key, value in site.items() if key not in not_from_site}, role.container)
    given = {key: value for key, value in flags.items() if role.decides or key not in ("command", "args")}
    over = pod_from_keys(given | gpus, role.container)
    if "command" in over["containers"][0]:
        over["containers"][0].setdefault("args", None)
    pod = merge(merge(merge(site_pod | {"containers": renamed}, under), template), over)
    if selector := selector_of(gpus.get("gpu_type"), pod, config):
        pod = merge(pod, {"nodeSelector": selector})
    # The template's order of containers stays, since the first is the default one.
    order = [container["name"] for container in template["containers"]]
    pod["containers"].sort(
        key=lambda container: order.index(container["name"]) if container["name"] in order else len(order)
    )
    for container in pod["containers"]:
        if not container.get("image"):
            raise UserError(f"The container {quote(container['name'])} has no image. Add one there, or to the profile.")
    cpus, mem, count = requested(pod, config.named_gpus)
    return replace(role, template=role.template | {"spec": pod}, cpus=cpus, mem=mem, gpus=count)


def _gpu_keys(role: Role, site: Json, flags: Json, config: Config) -> Json:
    """The GPUs to give the role's main container: the flag's, or the site's where the template has none."""
    template = role.template["spec"]
    if not role.hosts_ranks or ("gpus" not in flags and _has_gpus(template, config)):
        return {"gpus": 0}
    layer = flags if "gpus" in flags else site
    # A plain number says how many, and leaves the kind to the template.
    own = amounts({"containers": [container_named(template, role.container)]})
    kinds = [name for name in own if is_gpu(name, config.named_gpus)]
    keys: Json = {"gpu_resource": kinds[0]} if len(kinds) == 1 else {}
    return keys | {key: layer[key] for key in layer.keys() & {"gpus", "gpu_type", "gpu_resource"}}


def _has_gpus(pod: Json, config: Config) -> bool:
    """Whether a container has some while the job's own runs."""
    sidecars = [one for one in pod.get("initContainers") or () if one.get("restartPolicy") == "Always"]
    return bool(requested({"containers": [*pod["containers"], *sidecars]}, config.named_gpus)[2])


def _without_gpus(containers: list[Json], name: str, config: Config) -> list[Json]:
    def stripped(container: Json) -> Json:
        resources = container.get("resources") or {}
        removed = {
            part: {key: None for key in resources[part] if is_gpu(key, config.named_gpus)}
            for part in ("requests", "limits")
            if resources.get(part)
        }
        return merge(container, {"resources": removed}) if removed else container

    return [stripped(one) if one["name"] == name else one for one in containers]
