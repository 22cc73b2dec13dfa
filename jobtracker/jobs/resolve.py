"""From a draft to a spec: defaults, then the profile, then the file, then the flags."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from jobtracker.config.model import Config
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.grids import spec_of_task
from jobtracker.domain.json import Json
from jobtracker.domain.limits import DEFAULT_GRACE, MAX_DEPTH, MAX_JOB_BYTES, depth_of
from jobtracker.domain.merge import merge
from jobtracker.domain.options import CLUSTER_ONLY, FLAGS
from jobtracker.domain.podspec import SCRIPT_PATH, container_named
from jobtracker.domain.spec import KUBERNETES, LOCAL, MAIN, Spec, Volume, param_variable, script_command
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import Millis
from jobtracker.formats import manifests
from jobtracker.formats import values as v
from jobtracker.formats.keys import JobKeys
from jobtracker.formats.masking import masked
from jobtracker.jobs.from_manifest import for_manifest
from jobtracker.jobs.gpu_types import selector_of, with_gpus_identified, with_type_resolved
from jobtracker.jobs.key_rules import code_fields, with_grid_as_array, with_rules_applied
from jobtracker.jobs.local_gpus import TO_OFFER_GPUS, local_count, notes_on_replaced, replaced_variables
from jobtracker.jobs.placeholders import with_params

_INTERPRETERS = {".py": "python3", ".r": "Rscript", ".jl": "julia", ".pl": "perl", ".rb": "ruby", ".js": "node"}
_SECRET_ENDINGS = ("TOKEN", "SECRET", "PASSWORD", "API_KEY", "ACCESS_KEY")


class ParsedDraft(NamedTuple):
    """The submitter's own keys, checked and parsed, before the site's defaults or any profile are added."""

    file: Json
    flags: Json
    # Set if the file is a manifest.
    imported: manifests.Import | None

    @property
    def keys(self) -> Json:
        """The file's, with the flags over them."""
        return overlay(self.file, self.flags)


class Resolved(NamedTuple):
    """A spec, the part of it that the submitter asked for, and what to tell the submitter."""

    spec: Spec
    asked: ParsedDraft
    notes: list[str]


def parse(draft: Draft, config: Config) -> ParsedDraft:
    """An error names the file and line, or the flag, that is at fault."""

    def in_file(location: v.Location) -> str:
        line = draft.lines.get(v.dotted(location[:2])) or draft.lines.get(v.dotted(location[:1]))
        return f"{draft.origin}{f', line {line}' if line else ''}: {v.dotted(location)}"

    def as_flag(location: v.Location) -> str:
        key = str(location[0]) if location else ""
        key = f"{key}_" if f"{key}_" in FLAGS else key
        flag = FLAGS[key].name if key in FLAGS else f"--{key.replace('_', '-')}"
        return f"{flag} {v.dotted(location[1:2])}".strip()

    check_size(draft)
    imported = None
    if draft.manifests:
        try:
            imported = manifests.convert(draft.manifests, {name: keys.given() for name, keys in config.profile.items()})
        except UserError as error:
            raise UserError(f"{draft.origin}: {error}") from None
    file = v.validate(JobKeys, imported.keys if imported else draft.keys, in_file).given()
    return ParsedDraft(file, v.validate(JobKeys, draft.flags, as_flag).given(), imported)


def resolve(draft: Draft, config: Config, now: Millis) -> Resolved:
    """`access.authorize` says whether the submitter may have the resulting job, and fills in who that is."""
    return resolve_parsed(parse(draft, config), draft, config, now)


def resolve_parsed(asked: ParsedDraft, draft: Draft, config: Config, now: Millis) -> Resolved:
    """As `resolve`, for keys that are already parsed."""
    defaults, own = config.defaults.given(), asked.keys
    profile_name = own.get("profile") or defaults.get("profile")
    if profile_name is not None and profile_name not in config.profile:
        raise UserError(f"profile: {quote(profile_name)} is not in the config. {suggest(profile_name, config.profile)}")
    profile = config.profile[profile_name].given() if profile_name else {}
    site = site_keys(profile_name, config)
    if "batch" in own:
        # Its script runs once, and starts its own tasks.
        site = {key: value for key, value in site.items() if key not in ("launcher", "procs_per_node")}
    params = site.get("params", {}) | own.get("params", {})
    site = with_params(site, {name: text for name, text in params.items() if name not in own.get("grid", ())})
    keys = with_grid_as_array(overlay(site, own), own)
    code = code_fields(own, draft) if "code" in own else {}
    keys |= {"workdir": "/"} if code else {}
    _refuse_reserved_names(asked)
    backend = backend_of(keys, has_manifest=asked.imported is not None)
    _check_interpreter(keys.get("script", "#!"), draft.default_name or "")
    if backend != LOCAL and not posixpath.isabs(keys.get("workdir", "/")):
        raise UserError(
            f"workdir: {quote(keys['workdir'])} is relative, and a cluster job does not see this machine's folders. "
            "Give an absolute path in its image or on a volume."
        )
    if backend == LOCAL:
        # A job that names the local backend is not refused for the cluster keys of the site's default profile.
        chosen = own if "backend" in own and "profile" not in own else overlay(profile, own)
        keys = _for_local(keys, chosen, asked, draft, config)
        if config.local.gpus:
            keys = _with_local_gpus(
                keys, overlay(profile, own) if profile.get("backend") == LOCAL else chosen, own, config
            )
    elif asked.imported:
        keys = for_manifest(keys, site, asked.imported, _with_script_as_command(asked.flags), config)
    else:
        keys = _for_cluster(keys, config)
    keys |= code | {"backend": backend, "name": keys.get("name") or v.line(draft.default_name or _default_name(keys))}
    # 0 stands for no limit.
    keys |= {key: keys.get(key) or None for key in ("time", "stall")}
    if "begin" in keys:
        in_submitters_zone = draft.begin_at if "begin" in own else None
        keys["begin"] = in_submitters_zone or parse_time(keys["begin"], now, ahead=True)
    for key, known in (("volumes", config.volume), ("notify", config.notify)):
        for name in keys.get(key, ()):
            if name not in known:
                raise UserError(f"{key}: {quote(name)} is not in the config. {suggest(name, known)}")
    keys["volumes"] = resolve_volumes(keys.get("volumes", ()), keys.get("params", {}), config)
    spec = with_gpus_identified(Spec(**keys), config)
    spec, on_keys = with_rules_applied(spec, own, draft.attached, config.limits.max_time)
    notes = (asked.imported.notes if asked.imported else []) + _notes(own) + _notes_on_params(spec) + on_keys
    notes += notes_on_replaced(site.get("env", {}), "the config's", spec, config)
    if keys.get("gpu_type") not in (None, spec.gpu_type) and spec.gpu_type:
        notes.append(f"its pods ask for GPUs of the type {spec.gpu_type}, so it is charged at that type's rate")
    return Resolved(spec, asked, notes)


def backend_of(keys: Json, *, has_manifest: bool = False) -> str:
    return keys.get("backend") or (KUBERNETES if keys.get("image") or has_manifest else LOCAL)


def resolve_volumes(
    names: Iterable[str], params: Mapping[str, str], config: Config, identity: Callable[[str], str] | None = None
) -> tuple[Volume, ...]:
    """`identity` is as for `VolumeSection.resolve`."""
    volumes = tuple(config.volume[name].resolve(name, params, identity) for name in names)
    if len({volume.mount.rstrip("/") for volume in volumes}) < len(volumes):
        raise UserError("volumes: two of them have the same mount. Use one of the two.")
    return volumes


def site_keys(profile: str | None, config: Config) -> Json:
    """The keys of a job that asks for nothing but this profile, with no param filled in."""
    most = config.limits.max_grace
    shorter = {"grace": most} if most is not None and most < DEFAULT_GRACE else {}
    return overlay(
        shorter, config.defaults.given(), config.profile[profile].given() if profile in config.profile else {}
    )


def overlay(*layers: Json) -> Json:
    """Later layers go over earlier ones: maps are merged, volumes and receivers add up, and the rest is replaced."""
    keys: Json = {}
    for layer in layers:
        # `command` and `script` both give the program, and `env` and `secret_env` both give a variable, so a later
        # layer's use of one removes an earlier layer's use of the other.
        if "command" in layer or "script" in layer:
            keys = {key: value for key, value in keys.items() if key not in ("command", "script")}
        for own, other in (("env", "secret_env"), ("secret_env", "env")):
            if other in keys:
                keys[other] = {name: value for name, value in keys[other].items() if name not in layer.get(own, ())}
        added = {
            key: tuple(dict.fromkeys((*keys.get(key, ()), *layer[key]))) for key in layer.keys() & {"volumes", "notify"}
        }
        keys = merge(keys, layer | added)
    return keys


def check_size(draft: Draft) -> None:
    if depth_of(draft.request) > MAX_DEPTH + 2:
        raise UserError(f"{draft.origin} is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    try:
        size = len(json.dumps(draft.request, ensure_ascii=False, allow_nan=False).encode())
    except UnicodeEncodeError as error:
        before, after = error.object[: error.start], error.object[error.start :]
        text = before.rpartition('"')[2][-20:] + after.partition('"')[0][:20]
        raise UserError(f"{draft.origin} holds bytes that are not UTF-8, in {quote(text)}. Change that text.") from None
    except (ValueError, TypeError):
        raise UserError(f"{draft.origin} holds a value that JSON lacks. Remove it.") from None
    if size > MAX_JOB_BYTES:
        raise UserError(f"{draft.origin}: one job may take {MAX_JOB_BYTES // 1024} KiB. Keep its data on a volume.")


def _refuse_reserved_names(asked: ParsedDraft) -> None:
    roles = asked.imported.roles if asked.imported else []
    for pod in (asked.keys.get("pod", {}), *(role.template["spec"] for role in roles)):
        for item in (item for kind in ("containers", "initContainers", "volumes") for item in pod.get(kind) or ()):
            if (item.get("name") or "").startswith("jobtracker-"):
                raise UserError(
                    f"{quote(item['name'])}: names that start with jobtracker- are the tracker's. Rename it."
                )


def _check_interpreter(script: str, file_name: str) -> None:
    interpreter = _INTERPRETERS.get(posixpath.splitext(file_name)[1].lower())
    if interpreter and not script.startswith("#!"):
        raise UserError(
            f"script: {quote(file_name)} has no #! line, so sh would run it. "
            f"Make its first line `#!/usr/bin/env {interpreter}`."
        )


def _with_one_program(keys: Json) -> Json:
    if keys.get("command") and "script" in keys:
        raise UserError("command and script cannot be used together. Give a script its arguments with `args`.")
    if keys.get("command") and not keys["command"][0].strip():
        raise UserError("command: its first word is empty. Name a program.")
    if "script" in keys and not keys["script"].strip():
        raise UserError("script: it is empty. Give the text of a script.")
    return keys


def cluster_keys(keys: Json, config: Config) -> list[str]:
    """Those of them that ask for what only a cluster has."""
    found = [key for key in CLUSTER_ONLY if keys.get(key) and (key, keys[key]) != ("nodes", 1)]
    return [key for key in found if not (key == "gpus" and config.local.gpus and isinstance(keys[key], int))]


def _for_local(keys: Json, chosen: Json, asked: ParsedDraft, draft: Draft, config: Config) -> Json:
    """A cluster key is an error if it is among `chosen`. One that comes from `[defaults]` is dropped."""
    if asked.imported:
        raise UserError("backend: a manifest needs the cluster. Remove `backend = local`.")
    if config.local.gpus:
        local_count(chosen.get("gpus", 0))
    if found := cluster_keys(chosen, config):
        remedy = "Remove it, or the local backend" if "backend" in keys else "Add --image, or remove it"
        if found == ["gpus"]:
            remedy = f"{'Remove the local backend' if 'backend' in keys else 'Add --image'}, or {TO_OFFER_GPUS}"
        raise UserError(f"{found[0]}: only a cluster job can have it, and this job is local. {remedy}.")
    if not _with_one_program(keys).get("command") and "script" not in keys:
        raise UserError("There is nothing to run. Give a command after --, or --script FILE, or -f FILE.")
    if draft.folder == "" and not posixpath.isabs(keys.get("workdir", "")):
        raise UserError("The current folder has been deleted. Change to another, or give an absolute --workdir.")
    folder = posixpath.join(draft.folder or "/", keys.get("workdir", ""))
    local = {
        "workdir": v.text(posixpath.normpath(folder)),
        "env": v.map_of(v.line, v.text)(draft.environment) | keys.get("env", {}),
    }
    return {key: value for key, value in keys.items() if key not in CLUSTER_ONLY} | local


def _with_local_gpus(keys: Json, chosen: Json, own: Json, config: Config) -> Json:
    """`[defaults] gpus` is for the cluster. The site's variables that clash are dropped; the job's are refused."""
    gpus = local_count(chosen.get("gpus", 0))
    dropped = set(replaced_variables(keys["env"], gpus, config)).difference(own.get("env", ()))
    return keys | {"gpus": gpus, "env": {name: text for name, text in keys["env"].items() if name not in dropped}}


def _for_cluster(keys: Json, config: Config) -> Json:
    main = container_named(keys.get("pod", {}), MAIN)
    if not (image := keys.get("image") or main.get("image")):
        raise UserError("image: a cluster job needs one. Add --image, or --backend local to run it on this machine.")
    if "procs_per_node" in keys and "launcher" not in keys:
        raise UserError("procs_per_node: it needs a launcher. Add --launcher torch or --launcher mpi.")
    for container in keys.get("pod", {}).get("containers") or ():
        if container["name"] != MAIN and not container.get("image"):
            raise UserError(
                f"pod: the container {quote(container['name'])} has no image. The job's own is called `main`."
            )
    keys, selector = with_type_resolved(keys, config), keys.get("node_selector", {})
    of_type = selector_of(keys.get("gpu_type"), merge(keys.get("pod", {}), {"nodeSelector": selector}), config)
    return _with_script_as_command(_with_one_program(keys)) | {"image": image, "node_selector": selector | of_type}


def _with_script_as_command(keys: Json) -> Json:
    return keys | {"command": tuple(script_command(keys["script"], SCRIPT_PATH))} if "script" in keys else keys


def _default_name(keys: Json) -> str:
    if "script" in keys:
        return "script"
    source = keys["command"][0] if keys.get("command") else keys.get("image", "").partition("@")[0]
    # Other users see a job's name but not its arguments, so none is kept even if the command line is one word.
    program = re.split(r"[\s=;|&<>()]", source.strip(), maxsplit=1)[0]
    return str(program.rpartition("/")[2][:100] or "job")


def _notes_on_params(spec: Spec) -> list[str]:
    spec = spec_of_task(spec, 0) if spec.grid else spec
    unset = set(map(param_variable, spec.params)) - spec.param_variables.keys()
    notes = [f"{name} is not set, since several params would have that variable; rename one" for name in sorted(unset)]
    replaced = (name for name, text in spec.param_variables.items() if spec.env.get(name, text) != text)
    return notes + [f"{name} gets its param's value, not the one in env" for name in replaced]


def _notes(keys: Json) -> list[str]:
    notes = []
    if "\n#SBATCH" in keys.get("script", "") and "batch" not in keys:
        notes.append("#SBATCH lines are not read; `jobtracker slurm sbatch` reads them")
    if len(command := keys.get("command", ())) == 1 and " " in command[0].strip():
        notes.append("the command is one word with spaces, taken as a program's name; for a shell, write sh -c '...'")
    if keys.get("dependency") == ():
        notes.append("the dependency is empty, so the job waits for no other")
    for name, value in keys.get("env", {}).items():
        if name.upper().endswith(_SECRET_ENDINGS) or masked({name: value}) != {name: value}:
            notes.append(f"the value of {name} is stored for ever; if it is a secret, use --secret-env instead")
    if masked(words := [*command, *keys.get("args", ())]) != words:
        how = "in a variable" if "batch" in keys else "with --secret-env"
        notes.append(f"the command seems to hold a secret, and is stored for ever; pass a secret {how}")
    return notes
