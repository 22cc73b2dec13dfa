"""One reading of a running container, or of a local attempt's processes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jobtracker.domain.units import MIB, SECOND, Millis

# The keys of `problems`.
CPU, MEM, GPU = "cpu", "mem", "gpu"
# Where samples come from.
CGROUP, PROCESSES, PROMETHEUS = "cgroup", "processes", "prometheus"
NVIDIA_SMI = ("nvidia-smi", "--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits")
NO_NVIDIA_SMI = "nvidia-smi was not found"
NVIDIA_SMI_FAILED = "nvidia-smi failed"
_NO_FIGURE = "nvidia-smi gives no figure for its use, as for a MIG slice"


class GpuSample(NamedTuple):
    percent: float | None
    mem: int | None


class Sample(NamedTuple):
    """None is not measured. `problems` may say why, in the tracker's own words, since every user may read them."""

    # Since the container started.
    offset: Millis
    # How long after this one the next is due at most.
    interval: Millis
    # All that it has used since it started.
    cpu_time: Millis | None = None
    # What it holds now, and the most that it is known to have held, which may have been between two samples.
    mem: int | None = None
    mem_peak: int | None = None
    # Always in the same order. Empty, with no problem, if they were not looked at.
    gpus: Sequence[GpuSample] = ()
    problems: Mapping[str, str] = {}
    # The page cache that it has now, where `mem_peak` counts that too.
    cache: int = 0


def pauses(interval: Millis) -> list[Millis]:
    """Those before the first samples. They are shorter than the interval, so that a short job is measured too."""
    return [pause for pause in (SECOND, 2 * SECOND, 4 * SECOND, 8 * SECOND, 15 * SECOND) if pause < interval]


def read_gpus(lines: Sequence[str], asked_for: int) -> tuple[list[GpuSample], dict[str, str]]:
    """The `gpus` and `problems` of a sample, from what `NVIDIA_SMI` printed."""
    rows = [line.split(",") for line in lines if line.count(",") == 1]
    if len(rows) != asked_for:
        return [], {GPU: f"nvidia-smi shows {len(rows)} GPUs, and the job has {asked_for}"}
    gpus = []
    for percent, mem in ((_whole(percent), _whole(mem)) for percent, mem in rows):
        gpus.append(GpuSample(percent if percent is None or percent <= 100 else None, mem and mem * MIB))
    return gpus, {GPU: _NO_FIGURE} if any(gpu.percent is None for gpu in gpus) else {}


def _whole(text: str) -> int | None:
    text = text.strip()
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
