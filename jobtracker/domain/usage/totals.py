"""What the runs of an attempt, or of several, have used together."""

from collections.abc import Sequence
from typing import NamedTuple

from jobtracker.domain.units import Millis
from jobtracker.domain.usage.meter import Totals, most

NO_SAMPLE = "no sample was taken: it was too short or was killed, or `usage.interval` was 0"


class RunUsage(Totals, total=False):
    """One run of a pod's main container, with what that container asked for. As in `Totals`, no key may change."""

    rank: int
    node: str
    cpus_requested: float
    mem_requested: int
    gpus_requested: int


class Request(NamedTuple):
    """What a main container has asked for."""

    cpus: float | None
    mem: int | None
    gpus: int


class Used(NamedTuple):
    """Sums over what was measured. Times are in milliseconds of a CPU or a GPU, and None is not measured."""

    cpu_time: Millis | None = None
    # Of one pod, and of one GPU.
    mem_peak: int | None = None
    gpu_mem_peak: int | None = None
    # The part of `cpu_time` that is of runs with a request, and what those asked for over the same time.
    cpu_used: float = 0
    cpu_requested: float = 0
    # Likewise their peaks and their requests, each times the time for which the run was measured.
    mem_used: float = 0
    mem_requested: float = 0
    gpu_measured: Millis = 0
    gpu_busy: Millis = 0
    gpu_idle: Millis = 0

    @property
    def cpu_efficiency(self) -> float | None:
        return self.cpu_used / self.cpu_requested if self.cpu_requested else None

    @property
    def mem_efficiency(self) -> float | None:
        return self.mem_used / self.mem_requested if self.mem_requested else None

    @property
    def gpu_percent(self) -> float | None:
        return round(100 * self.gpu_busy / self.gpu_measured, 1) if self.gpu_measured else None


def added_up(runs: Sequence[RunUsage]) -> Used:
    timed = [run for run in runs if "cpu_time" in run]
    with_cpus = [run for run in timed if run.get("cpus_requested")]
    with_mem = [(run, run.get("cpu_span") or 1) for run in runs if "mem_peak" in run and run.get("mem_requested")]
    gpus = [gpu for run in runs for gpu in run.get("gpus", ())]
    return Used(
        sum(run["cpu_time"] for run in timed) if timed else None,
        most(*(run.get("mem_peak") for run in runs)),
        most(*(gpu["mem_peak"] for gpu in gpus)),
        sum(run["cpu_time"] for run in with_cpus),
        sum(run["cpus_requested"] * run["cpu_span"] for run in with_cpus),
        sum(float(run["mem_peak"]) * span for run, span in with_mem),
        sum(float(run["mem_requested"]) * span for run, span in with_mem),
        sum(gpu["measured"] for gpu in gpus),
        sum(gpu["busy"] for gpu in gpus),
        sum(gpu["idle"] for gpu in gpus),
    )


def request_of(run: RunUsage) -> Request:
    return Request(run.get("cpus_requested"), run.get("mem_requested"), run.get("gpus_requested", 0))


def requested(cpus: float | None, mem: int | None, gpus: int) -> RunUsage:
    requests = RunUsage()
    if cpus:
        requests["cpus_requested"] = cpus
    if mem:
        requests["mem_requested"] = mem
    if gpus:
        requests["gpus_requested"] = gpus
    return requests
