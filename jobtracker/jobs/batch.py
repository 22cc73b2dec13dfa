"""From `Draft.batch` to job keys and `Spec.batch`. The keys are then resolved and authorized like any others."""

import posixpath
import re
import socket
from dataclasses import replace
from math import ceil

from jobtracker.config.model import Config
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.dependencies import SINGLETON, parse_dependencies
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, plural, quote
from jobtracker.domain.hostlists import expand_hosts
from jobtracker.domain.json import Json
from jobtracker.domain.slurm.allocation import MAX_NODES, Allocation, Share, allocate, gpu_type_of
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.slurm.ids import from_raw_id
from jobtracker.domain.slurm.options import Options, read_options
from jobtracker.domain.slurm.refusals import BAD_DEPENDENCY, NO_SUCH_NODES, RefusedError, refused_as
from jobtracker.domain.slurm.states import DEFAULT_QOS
from jobtracker.domain.slurm.variables import prefixed, slots_of, variables_of
from jobtracker.domain.spec import LOCAL, TERMINAL
from jobtracker.domain.units import Millis, format_size
from jobtracker.formats import values as v
from jobtracker.formats.keys import JobKeys, TypedGpus
from jobtracker.jobs import batch_site
from jobtracker.jobs.batch_request import BatchRequest, checked_request
from jobtracker.jobs.gpu_types import with_type_resolved
from jobtracker.jobs.local_gpus import TO_OFFER_GPUS, notes_on_replaced
from jobtracker.jobs.resolve import ParsedDraft, Resolved, backend_of, overlay, resolve, resolve_parsed, site_keys

_BAD_NODE = "Invalid node name specified"
_ON_THE_CLUSTER = "Name a partition that runs on the cluster, or add --image"


def resolve_any(draft: Draft, config: Config, now: Millis) -> Resolved:
    """As `resolve`, for a draft that may be from `sbatch` or `srun`."""
    if draft.batch is None:
        if draft.inherited:
            raise UserError("inherited: only a job from sbatch or srun has it. Use the key `env`.")
        return resolve(draft, config, now)
    request = checked_request(draft)
    options = read_options(request.options)
    batch_site.check_cluster(options, config)
    partition, notes = batch_site.partition_of(options, config)
    profile = config.profile.get(partition)
    site = site_keys(partition, config)
    features = batch_site.keys_of_features(options, site, config)
    mail = batch_site.keys_of_mail(options, request.login or "", site, config)
    chosen = overlay(batch_site.keys_of_qos(options, config), features.keys, {"profile": partition} if profile else {})
    own = overlay(chosen, _checked(_plain_keys(request, options, overlay(site, chosen), draft) | mail.keys))
    flags = _checked(draft.flags)
    so_far = overlay(site, own, flags)

    required, excluded = _node_names(options.nodelist), _node_names(options.exclude)
    if backend_of(so_far) == LOCAL:
        # `[defaults] gpus` is for the cluster.
        gpus = overlay(profile.given() if profile else {}, own, flags).get("gpus") if config.local.gpus else None
        allocation, resources = _on_this_machine(options, so_far | {"gpus": gpus}, required, excluded, config)
        required = excluded = ()
    else:
        allocation, resources = _on_the_cluster(options, so_far, required, excluded, config)
        if len(allocation.tasks) > 1:
            # Any program that it runs may call mpirun, and a hostfile costs nothing.
            resources |= {"launcher": "mpi", "procs_per_node": max(slots_of(options, allocation))}
    batch = Batch(
        tasks=allocation.tasks,
        cpus_on_node=ceil(allocation.cpus),
        variables=variables_of(options, allocation) | _naming_variables(request, options, own, partition, config),
        **({} if request.is_step else _files(options, own["workdir"], "array" in so_far)),
        append=options.open_mode == "a",
        umask=request.umask,
        prologue=profile.prologue if profile else None,
        inherits=bool(draft.inherited),
        may_requeue=not (options.no_requeue or request.is_step),
        required_nodes=required,
        excluded_nodes=excluded,
        partition=partition,
        script_path=request.script_path,
        comment=options.comment or None,
        qos=options.qos or None,
        features=options.constraint or None,
        wckey=options.wckey or None,
    )
    # Its objects hold the submitter's variables, and its files are on a shared volume already.
    own = overlay(
        own,
        _checked(resources),
        {"batch": batch, "keep": 0, "collect": ()},
        {"signal": options.signal} if options.signal else {},
    )
    # The submitter's PATH and locale are among the inherited variables, which are never stored.
    resolved = resolve_parsed(ParsedDraft(own, flags, None), Draft(attached=draft.attached), config, now)
    notes += [*features.notes, *mail.notes, *allocation.notes, *resolved.notes]
    notes += notes_on_replaced(draft.inherited or {}, "your", resolved.spec, config)
    if options.test_only:
        nodes = len(allocation.tasks)
        size = f"{batch.cpus_on_node * nodes} processors on {plural(nodes, 'node')}"
        notes.append(f"the job would be accepted, using {size} in partition {partition}")
    return resolved._replace(notes=notes)


def _checked(keys: Json) -> Json:
    return v.validate(JobKeys, keys, v.dotted).given()


def _plain_keys(request: BatchRequest, options: Options, site: Json, draft: Draft) -> Json:
    """Those that do not depend on the job's size."""
    if options.array is not None:
        with refused_as("Invalid job array specification"):
            parse_array(options.array.strip("[]"))
    priority = site.get("priority", 0) if options.priority is None else options.priority
    keys: Json = {
        "script": request.script,
        "args": request.args,
        "name": options.job_name or "sbatch",
        "workdir": posixpath.normpath(posixpath.join(request.folder, options.chdir)),
        "account": options.account or None,
        "image": options.image or None,
        "time": None if options.time is None else f"{options.time}ms",
        "begin": options.begin or None,
        "hold": options.hold or None,
        "array": options.array and options.array.strip("[]"),
        "dependency": _dependencies(options.dependency) or None,
        "priority": priority - options.nice if options.nice or options.priority is not None else None,
    }
    # A job with a terminal has one attempt anyway.
    if (options.no_requeue or request.is_step) and draft.attached != TERMINAL:
        keys |= {"retry_on": "none", "continue": 0}
    return keys


def _dependencies(text: str) -> list[str]:
    """With the tracker's ids. A bare id stands for afterany, and 0 for none."""
    found = []
    with refused_as(BAD_DEPENDENCY):
        for part in text.lower().split(",") if text not in ("", "0") else ():
            part = f"afterany:{part}" if part[:1].isdigit() else part
            if part.partition(":")[0] in ("after", "afterburstbuffer", "expand"):
                kind = part.partition(":")[0]
                raise UserError(f"--dependency: {kind} is not supported. Use afterany, afterok or afternotok.")
            for one in parse_dependencies(part.replace("_*", "")):
                if one.kind != SINGLETON and not re.fullmatch("[0-9]+(_[0-9]+)?", one.on or ""):
                    raise UserError(f"--dependency: {quote(one.on)} is not a job's id. Write it like 12 or 12_3.")
                found.append(
                    str(replace(one, on=str(from_raw_id(int(one.on)))) if one.on and "_" not in one.on else one)
                )
    return found


def _node_names(text: str) -> tuple[str, ...]:
    with refused_as(_BAD_NODE):
        names = tuple(expand_hosts(text.split(), MAX_NODES))
        for name in names:
            if not re.fullmatch("[A-Za-z0-9][-A-Za-z0-9_.]{0,252}", name):
                raise UserError(f"{quote(name)} is not a node's name. `sinfo -N` lists them.")
    return names


def _default_share(keys: Json) -> Share:
    gpus = keys.get("gpus")
    return Share(keys.get("cpus"), keys.get("mem"), gpus.number if isinstance(gpus, TypedGpus) else gpus)


def _sizes(allocation: Allocation) -> Json:
    return {"cpus": allocation.cpus, "mem": allocation.mem and format_size(allocation.mem)}


def _on_this_machine(
    options: Options, keys: Json, required: tuple[str, ...], excluded: tuple[str, ...], config: Config
) -> tuple[Allocation, Json]:
    host = socket.gethostname()
    if host in excluded or set(required) - {host}:
        raise RefusedError(f"The job would run on this machine, {host}, and on no other. {_ON_THE_CLUSTER}.", _BAD_NODE)
    cpus, gpus = config.policy.local_cpus, config.policy.local_gpus
    allocation = allocate(options, Share(), _default_share(keys))
    lack = None
    if allocation.gpus and not gpus:
        lack = f"gives jobs no GPUs. {_ON_THE_CLUSTER}, or {TO_OFFER_GPUS}"
    elif len(allocation.tasks) > 1:
        lack = f"is one node. {_ON_THE_CLUSTER}"
    elif allocation.gpus > gpus:
        lack = f"gives jobs {plural(gpus, 'GPU')}. Ask for fewer, or name a partition that runs on the cluster"
    elif allocation.gpus and (gpu_type_of(options) or isinstance(keys["gpus"], TypedGpus)):
        lack = "has no types of GPU. Give only a number, or name a partition that runs on the cluster"
    if lack:
        raise RefusedError(f"The job would run on this machine, which {lack}.", NO_SUCH_NODES)
    if options.exclusive and (cpus > allocation.cpus or gpus > allocation.gpus):
        allocation = allocate(options, Share(max(cpus, allocation.cpus), None, gpus or None), _default_share(keys))
    return allocation, _sizes(allocation) | ({"gpus": allocation.gpus} if gpus else {})


def _on_the_cluster(
    options: Options, keys: Json, required: tuple[str, ...], excluded: tuple[str, ...], config: Config
) -> tuple[Allocation, Json]:
    node = config.profile[keys["profile"]].whole_node if "profile" in keys else None
    whole = Share(node.cpus, node.mem, node.gpus) if node else Share()
    allocation = allocate(options, whole, _default_share(keys), len(required))
    nodes = len(allocation.tasks)
    if both := sorted(set(required) & set(excluded)):
        raise RefusedError(f"{both[0]} is in both --nodelist and --exclude. Take it out of one.", NO_SUCH_NODES)
    if 0 < len(required) < nodes:
        raise RefusedError(f"--nodelist must name all of the job's {nodes:,} nodes. Name more, or none.", NO_SUCH_NODES)
    site_gpus = keys.get("gpus")
    kind = gpu_type_of(options) or (site_gpus.type if isinstance(site_gpus, TypedGpus) else None)
    if kind:
        kind = next((name for name in config.gpu if kind not in config.gpu and name.lower() == kind.lower()), kind)
        with refused_as(NO_SUCH_NODES):
            with_type_resolved({"gpus": TypedGpus(kind, allocation.gpus)}, config)
    gpus = f"{kind}:{allocation.gpus}" if kind else allocation.gpus
    notes = [*allocation.notes, *_notes_on_unknown_size(options, allocation, whole)]
    return allocation._replace(notes=notes), _sizes(allocation) | {"gpus": gpus, "nodes": nodes}


def _notes_on_unknown_size(options: Options, allocation: Allocation, whole: Share) -> list[str]:
    notes = []
    if options.exclusive and not whole.cpus:
        notes.append(
            "--exclusive is ignored, since the partition has no whole_node; the job gets what else it asks for"
        )
    if 0 in (options.mem, options.mem_per_cpu, options.mem_per_gpu) and not whole.mem:
        notes.append("a size of 0 gives the partition's default memory, since it has no whole_node.mem")
    may_spread = not (options.nodes or options.ntasks_per_node or options.nodelist) and len(allocation.tasks) == 1
    has_several = (options.ntasks or 0) > 1 or (options.gpus is not None and options.gpus.number > 1)
    if may_spread and has_several and not whole.cpus:
        notes.append("it all goes on one node, since the partition has no whole_node; --nodes spreads it")
    return notes


def _naming_variables(
    request: BatchRequest, options: Options, keys: Json, partition: str, config: Config
) -> dict[str, str]:
    return prefixed(
        {
            "JOB_NAME": keys["name"],
            "JOB_PARTITION": partition,
            "JOB_QOS": options.qos or DEFAULT_QOS,
            "CLUSTER_NAME": config.slurm.cluster_name,
            "SUBMIT_DIR": request.folder,
            "SUBMIT_HOST": request.host,
        }
    )


def _files(options: Options, folder: str, is_array: bool) -> Json:
    def absolute(pattern: str) -> str | None:
        if pattern.lower() == "none":
            return "/dev/null"
        # A backslash turns a name's patterns off.
        return posixpath.join(folder if "\\" in pattern else folder.replace("%", "%%"), pattern) if pattern else None

    output = absolute(options.output or ("slurm-%A_%a.out" if is_array else "slurm-%j.out"))
    error = absolute(options.error)
    return {"output": output, "error": None if error == output else error, "input": absolute(options.input)}
