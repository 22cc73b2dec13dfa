"""Advice as flags to paste: those of `submit` and `rerun`, or of `sbatch` for a job that came from it."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING

from jobtracker.domain.units import MIB, format_clock, parse_duration, parse_size
from jobtracker.domain.usage.advice import Asked

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import Advice


def submit_flags(advice: Sequence[Advice]) -> str:
    return " ".join(f"--{one['key']} {one['value']}" for one in advice if one["value"])


def sbatch_flags(advice: Sequence[Advice], asked: Asked) -> str:
    """GPUs are left out: a script can ask for them in four ways, of which one does not replace another."""
    values, flags = {one["key"]: one["value"] for one in advice if one["value"]}, []
    mem = parse_size(values["mem"]) if "mem" in values else None
    if "cpus" in values:
        flags.append(f"--cpus-per-task={ceil(int(values['cpus']) / asked.tasks)}")
        # With --mem-per-cpu in the script, fewer CPUs would mean less memory.
        mem = mem or asked.mem
    if mem:
        mib = ceil(mem / MIB)
        flags.append(f"--mem={mib}M" if mib % 1024 else f"--mem={mib // 1024}G")
    if "time" in values:
        flags.append(f"--time={format_clock(parse_duration(values['time']))}")
    return " ".join(flags)
