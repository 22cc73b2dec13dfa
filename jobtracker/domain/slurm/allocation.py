"""From Slurm's options to nodes, and the tasks, CPUs, memory and GPUs of each.

A job's pods are alike, so its tasks are spread evenly over as few nodes as will do, and each pod has what the fullest
one needs.
"""

from math import ceil
from typing import NamedTuple

from jobtracker.domain.errors import plural
from jobtracker.domain.slurm.options import Gpus, Options
from jobtracker.domain.slurm.refusals import BAD_GRES, NO_SUCH_NODES, RefusedError
from jobtracker.domain.units import format_size

MAX_NODES, MAX_TASKS_PER_NODE = 4096, 512


class Share(NamedTuple):
    """So much of one node. None is not known, or not stated."""

    cpus: float | None = None
    mem: int | None = None
    gpus: int | None = None


class Allocation(NamedTuple):
    # By node.
    tasks: tuple[int, ...]
    # Whether the options gave a number of tasks, in so many words or not.
    has_task_count: bool
    cpus: float
    mem: int | None
    gpus: int
    notes: list[str]


class _Counts(NamedTuple):
    """What the options say or imply of the whole job, and of each node."""

    tasks: int | None
    tasks_per_node: int | None
    gpus: int | None
    gpus_per_node: int | None


def gpu_type_of(options: Options) -> str | None:
    types = {one.type for one in _gpu_options(options) if one.type}
    if len(types) > 1:
        raise RefusedError(f"A job's GPUs are all of one type. Choose among {', '.join(sorted(types))}.", BAD_GRES)
    return types.pop() if types else None


def allocate(options: Options, whole: Share, default: Share, named_nodes: int = 0) -> Allocation:
    """`whole` is what a node has, and `default` what the site gives a pod that does not say."""
    counts = _counts(options)
    least, most, notes = _node_range(options, counts, named_nodes)
    for nodes in range(least, most + 1):
        busiest = ceil(counts.tasks / nodes) if counts.tasks else counts.tasks_per_node or 1
        share = _share(options, counts, nodes, options.ntasks_per_node or busiest, default)
        if not (misfit := _misfit(busiest, share, whole)):
            break
        if nodes == most:
            raise misfit
    if options.exclusive and whole.cpus:
        share = _whole_node(options, share, whole)
    if 0 in (options.mem, options.mem_per_cpu, options.mem_per_gpu):
        share = share._replace(mem=whole.mem or default.mem)
    if options.mem_per_gpu and not share.gpus:
        raise RefusedError("--mem-per-gpu needs GPUs. Add --gpus, or use --mem.", BAD_GRES)
    each, more = divmod(counts.tasks or busiest * nodes, nodes)
    tasks = (each + 1,) * more + (each,) * (nodes - more)
    is_counted = bool(counts.tasks or counts.tasks_per_node)
    return Allocation(tasks, is_counted, share.cpus or 1, share.mem, share.gpus or 0, notes)


def _gpu_options(options: Options) -> list[Gpus]:
    return [one for one in (options.gres, options.gpus, options.gpus_per_node, options.gpus_per_task) if one]


def _number(gpus: Gpus | None) -> int | None:
    return (gpus.number or None) if gpus else None


def _counts(options: Options) -> _Counts:
    tasks, per_node, gpus = options.ntasks, options.ntasks_per_node, _number(options.gpus)
    gpus_per_node = _number(options.gres) or _number(options.gpus_per_node)
    if per_task := _number(options.gpus_per_task):
        is_short = gpus_per_node and gpus_per_node < per_task * (per_node or 1)
        if is_short or (gpus and gpus != (tasks or gpus // per_task) * per_task):
            raise RefusedError("--gpus-per-task does not agree with the other counts of GPUs. Give one.", BAD_GRES)
        if gpus:
            tasks = gpus // per_task
        elif not (tasks or per_node or options.nodes):
            raise RefusedError("--gpus-per-task needs a number of tasks. Add --ntasks or --gpus.", BAD_GRES)
        if not per_node and (gpus_per_node or not tasks):
            per_node = (gpus_per_node or per_task) // per_task
    if per_gpu := options.ntasks_per_gpu:
        if gpus:
            tasks = tasks or gpus * per_gpu
        elif gpus_per_node:
            per_node = per_node or gpus_per_node * per_gpu
        elif tasks:
            gpus = ceil(tasks / per_gpu)
        elif per_node:
            gpus_per_node = ceil(per_node / per_gpu)
        else:
            raise RefusedError("--ntasks-per-gpu needs a number of GPUs or of tasks. Add --gpus or --ntasks.", BAD_GRES)
    return _Counts(tasks, per_node, gpus, gpus_per_node)


def _node_range(options: Options, counts: _Counts, named: int) -> tuple[int, int, list[str]]:
    least, most = options.nodes or (1, MAX_NODES)
    notes = []
    if named > most:
        raise RefusedError(f"--nodelist names {named:,} nodes. Name fewer, or raise --nodes.", NO_SUCH_NODES)
    if counts.tasks and counts.tasks < least:
        notes.append(f"can't run {counts.tasks} processes on {least} nodes, setting nnodes to {counts.tasks}")
        least = counts.tasks
    if counts.gpus and counts.gpus < least:
        raise RefusedError(f"--gpus is for the whole job, which has {least:,} nodes. Use --gpus-per-node.", BAD_GRES)
    least, most = max(least, named), min(most, counts.tasks or most, counts.gpus or most)
    if counts.tasks and counts.tasks_per_node:
        least = max(least, ceil(counts.tasks / counts.tasks_per_node))
    if counts.gpus and counts.gpus_per_node:
        nodes, rest = divmod(counts.gpus, counts.gpus_per_node)
        if rest or not least <= nodes <= most:
            raise RefusedError("--gpus is not the GPUs of each node times the nodes. Give one of them.", BAD_GRES)
        least = most = nodes
    if least > MAX_NODES:
        raise RefusedError(f"A job can have {MAX_NODES:,} nodes. Ask for fewer.", NO_SUCH_NODES)
    if least > most:
        raise RefusedError(
            f"The options call for at least {plural(least, 'node')}, and allow at most {most:,}. "
            "Make the numbers of nodes, tasks and GPUs agree.",
            NO_SUCH_NODES,
        )
    return least, min(most, MAX_NODES), notes


def _share(options: Options, counts: _Counts, nodes: int, tasks: int, default: Share) -> Share:
    """What a node needs for so many tasks."""
    per_task = _number(options.gpus_per_task) or 0
    gpus = counts.gpus_per_node or per_task * tasks or ceil((counts.gpus or 0) / nodes)
    gpus = gpus if gpus or _gpu_options(options) else default.gpus or 0
    cpus: float = (1 if options.overcommit else tasks) * (options.cpus_per_task or 1)
    cpus = max(cpus, options.mincpus or 0, (options.cpus_per_gpu or 0) * gpus)
    says_cpus = options.cpus_per_task or options.cpus_per_gpu or options.mincpus
    tasks_claim_cpus = (counts.tasks or counts.tasks_per_node) and not options.overcommit
    if not (says_cpus or tasks_claim_cpus):
        cpus = default.cpus or 1
    return Share(cpus, _memory(options, cpus, gpus) or default.mem, gpus)


def _memory(options: Options, cpus: float, gpus: int) -> int:
    return options.mem or (options.mem_per_cpu or 0) * ceil(cpus) or (options.mem_per_gpu or 0) * gpus


def _whole_node(options: Options, share: Share, whole: Share) -> Share:
    gpus = share.gpus if whole.gpus is None else whole.gpus
    mem = _memory(options, whole.cpus or 1, gpus or 0) or whole.mem or share.mem
    return Share(whole.cpus, mem and min(mem, whole.mem or mem), gpus)


def _misfit(tasks: int, share: Share, whole: Share) -> RefusedError | None:
    remedy = "Ask for less, for more nodes or for another partition."
    if tasks > MAX_TASKS_PER_NODE:
        return RefusedError(f"A node can have {MAX_TASKS_PER_NODE} tasks. {remedy}", NO_SUCH_NODES)
    for noun, needed, there in (("CPU", share.cpus, whole.cpus), ("GPU", share.gpus, whole.gpus)):
        if there is not None and (needed or 0) > there:
            cause = f"The job needs {plural(ceil(needed or 0), noun)} on a node, and one has {there:,}"
            return RefusedError(f"{cause}. {remedy}", NO_SUCH_NODES)
    if whole.mem and share.mem and share.mem > whole.mem:
        cause = f"The job needs {format_size(share.mem)} on a node, and one has {format_size(whole.mem)}"
        return RefusedError(f"{cause}. {remedy}", "Memory specification can not be satisfied", NO_SUCH_NODES)
    return None
