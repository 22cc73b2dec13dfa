"""Advice as flags to paste: those of `submit` and `rerun`, or of `sbatch` for a job that came from it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from math import ceil
from typing import TYPE_CHECKING

from jobtracker.domain.units import MIB, format_clock, parse_duration, parse_size
from jobtracker.domain.usage.advice import Asked

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import Advice


def submit_flags(advice: Sequence[Advice]) -> str:
    return " ".join(f"--{one['key']} {one['value']}" for one in advice if one["value"])


def sbatch_flags(advice: Sequence[Advice], asked: Asked, variables: Container[str] = ()) -> str:
    """Memory is asked for in the way that the job's `variables` show it was, since `sbatch` refuses two ways at once.

    GPUs are left out: a script can ask for them in four ways, of which one does not replace another.
    """
    values, flags = {one["key"]: one["value"] for one in advice if one["value"]}, []
    mem = parse_size(values["mem"]) if "mem" in values else None
    cpus = asked.cpus or 1
    if "cpus" in values:
        per_task = ceil(int(values["cpus"]) / asked.tasks)
        flags.append(f"--cpus-per-task={per_task}")
        # Where memory goes by the CPU, fewer CPUs would mean less of it.
        cpus, mem = per_task * asked.tasks, mem or asked.mem
    if mem:
        flag, parts = ("--mem-per-cpu", cpus) if "SLURM_MEM_PER_CPU" in variables else ("--mem", 1)
        if "SLURM_MEM_PER_GPU" in variables:
            flag, parts = "--mem-per-gpu", asked.gpus or 1
        mib = ceil(mem / parts / MIB)
        flags.append(f"{flag}={mib}M" if mib % 1024 else f"{flag}={mib // 1024}G")
    if "time" in values:
        flags.append(f"--time={format_clock(parse_duration(values['time']))}")
    return " ".join(flags)
