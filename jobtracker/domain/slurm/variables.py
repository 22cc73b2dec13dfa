"""The SLURM_* variables of a batch shell that follow from its options. Each is set only where Slurm would set it."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from math import ceil

from jobtracker.domain.slurm.allocation import Allocation
from jobtracker.domain.slurm.options import Options
from jobtracker.domain.units import MIB

# The variable of each has the option's own name and value.
_AS_GIVEN = (
    "cpus_per_task cpus_per_gpu ntasks_per_node ntasks_per_gpu ntasks_per_core ntasks_per_socket threads_per_core "
    "gpus gpus_per_node gpus_per_task gpu_bind distribution open_mode"
).split()


def prefixed(values: Mapping[str, object]) -> dict[str, str]:
    """Those that have a value, with SLURM_ before their names."""
    return {f"SLURM_{name}": str(value) for name, value in values.items() if value not in (None, "")}


def slots_of(options: Options, allocation: Allocation) -> tuple[int, ...]:
    """By node, the tasks that it has room for. MPI starts as many ranks."""
    nodes = len(allocation.tasks)
    if options.ntasks_per_node:
        return (options.ntasks_per_node,) * nodes
    if allocation.has_task_count:
        return allocation.tasks
    return (max(ceil(allocation.cpus) // (options.cpus_per_task or 1), 1),) * nodes


def variables_of(options: Options, allocation: Allocation) -> dict[str, str]:
    nodes, cpus = len(allocation.tasks), ceil(allocation.cpus)
    tasks = sum(allocation.tasks) if allocation.has_task_count else None
    is_per_node = options.mem or (options.mem, options.mem_per_cpu, options.mem_per_gpu) == (None, None, None)
    sizes = {
        "MEM_PER_NODE": allocation.mem if is_per_node and (options.mem or not options.exclusive) else None,
        "MEM_PER_CPU": options.mem_per_cpu,
        "MEM_PER_GPU": options.mem_per_gpu,
    }
    return prefixed(
        {name.upper(): getattr(options, name) for name in _AS_GIVEN}
        | {name: ceil(size / MIB) for name, size in sizes.items() if size}
        | {
            "JOB_NUM_NODES": nodes,
            "NNODES": nodes,
            "NTASKS": tasks,
            "NPROCS": tasks,
            "TASKS_PER_NODE": _compressed(slots_of(options, allocation)),
            "JOB_CPUS_PER_NODE": _compressed((cpus,) * nodes),
            "CPUS_ON_NODE": cpus,
            "GPUS_ON_NODE": allocation.gpus or None,
            "OVERCOMMIT": 1 if options.overcommit else None,
            "JOB_DEPENDENCY": options.dependency,
            "GET_USER_ENV": 1 if options.get_user_env else None,
        }
    )


def _compressed(counts: Iterable[int]) -> str:
    """As in `4(x2),3`."""
    runs = ((count, len(list(run))) for count, run in groupby(counts))
    return ",".join(f"{count}(x{length})" if length > 1 else str(count) for count, length in runs)
