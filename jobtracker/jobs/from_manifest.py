"""The keys of a spec whose pods come from a manifest."""

from dataclasses import replace

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import container_named, pod_from_keys, requested
from jobtracker.domain.spec import MAIN, Manifest, Role
from jobtracker.domain.units import SECOND
from jobtracker.formats.manifests import Import

_RESOURCES = {"cpus": "cpu", "mem": "memory"}
_RETRY_KEYS = {"retries", "retry_on"}


def for_manifest(keys: Json, site: Json, imported: Import, flags: Json) -> Json:
    """The spec's fields. `keys` are the config's, the manifest's and the flags' together, and `site` the config's."""
    for key in ("nodes", "launcher"):
        if key in flags:
            raise UserError(f"--{key}: the manifest decides that. Change it there.")
    roles = tuple(_complete_role(role, site, flags) for role in imported.roles)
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
    kept = {key: value for key, value in keys.items() if key not in (*dropped, *_RETRY_KEYS)}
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


def _complete_role(role: Role, site: Json, flags: Json) -> Role:
    """The site's keys fill in what the template leaves open, and flags override it."""
    template = role.template["spec"]
    main = container_named(template, role.container)
    stated = {name for part in (main.get("resources") or {}).values() if isinstance(part, dict) for name in part}
    not_from_site = {key for key, name in _RESOURCES.items() if name in stated} | {"command", "args", "script"}
    _, _, stated_gpus = requested(template)
    if stated_gpus or not role.hosts_ranks:
        not_from_site.add("gpus")
    site_pod = site.get("pod", {})
    renamed = [
        item | {"name": role.container} if item["name"] == MAIN else item for item in site_pod.get("containers") or ()
    ]
    under = pod_from_keys({key: value for key, value in site.items() if key not in not_from_site}, role.container)
    not_from_flags = (() if role.decides else ("command", "args")) + (() if role.hosts_ranks else ("gpus",))
    over = pod_from_keys({key: value for key, value in flags.items() if key not in not_from_flags}, role.container)
    if "command" in over["containers"][0]:
        over["containers"][0].setdefault("args", None)
    pod = merge(merge(merge(site_pod | {"containers": renamed}, under), template), over)
    # The template's order of containers stays, since the first is the default one.
    order = [container["name"] for container in template["containers"]]
    pod["containers"].sort(
        key=lambda container: order.index(container["name"]) if container["name"] in order else len(order)
    )
    for container in pod["containers"]:
        if not container.get("image"):
            raise UserError(f"The container {quote(container['name'])} has no image. Add one there, or to the profile.")
    cpus, mem, gpus = requested(pod)
    return replace(role, template=role.template | {"spec": pod}, cpus=cpus, mem=mem, gpus=gpus)
