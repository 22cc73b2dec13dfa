"""Adds up the samples of one run of one container: into totals, and into a series of bounded size."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, NotRequired, TypedDict

from jobtracker.domain.units import DAY, MINUTE, Millis
from jobtracker.domain.usage.samples import CPU, GPU, MEM, Sample

MOST_POINTS = 240
# A GPU that is used less than this is idle.
IDLE_BELOW_PERCENT = 1
# What happened between two samples that are more intervals apart than this is unknown.
LONGEST_GAP = 3
_LONGEST_RUN, _MOST_CPUS, _MOST_BYTES = 3650 * DAY, 4096, 2**46


class GpuTotals(TypedDict):
    """For how long it was read; and of that, its use added up, and the time for which it was idle."""

    measured: Millis
    busy: Millis
    idle: Millis
    mem_peak: int | None


class Totals(TypedDict, total=False):
    """What one run has used. A key that was not measured is left out. Events hold these, so no key may change."""

    # processes, cgroup or prometheus.
    source: str
    cpu_time: Millis
    # The part of the run, from its start, that `cpu_time` is for.
    cpu_span: Millis
    mem_peak: int
    gpus: list[GpuTotals]
    # Why something was not measured, the last time that it was not.
    problems: dict[str, str]


class Point(NamedTuple):
    """The `span` that ends at `offset`: the mean of the CPUs and of each GPU's use, and the most memory."""

    offset: Millis
    span: Millis
    cpus: float | None
    mem: int | None
    gpu_percent: Sequence[float | None]
    gpu_mem: Sequence[int | None]


class Reading(TypedDict):
    """How a run stands after its latest sample."""

    totals: Totals
    # That sample as a `Point`, and its interval.
    latest: NotRequired[Sequence[Any]]
    interval: NotRequired[Millis]
    # The offsets of the latest look at the GPUs, and of the first since which all of them have been read and idle.
    gpus_at: NotRequired[Millis]
    idle_since: NotRequired[Millis]
    # The cache may have shrunk since the peak that counts it, so the largest that was seen is taken off.
    most_cache: NotRequired[int]
    # The least span of a point of the series. It doubles as the series fills up.
    stride: NotRequired[Millis]


class Meter:
    def __init__(self, reading: Reading | None = None, points: Sequence[Point] = ()) -> None:
        self.reading: Reading = reading or {"totals": {}}
        self.points = list(points)

    @property
    def offset(self) -> Millis:
        """Of the latest sample, or -1."""
        return int(self.reading["latest"][0]) if "latest" in self.reading else -1

    def add(self, source: str, sample: Sample) -> bool:
        """Returns False for a sample that is no later than the last, as when a log is read again; or impossible."""
        if sample.offset <= self.offset or not _is_possible(sample):
            return False
        totals, span = self.reading["totals"], sample.offset - max(self.offset, 0)
        totals["source"] = source
        if sample.cache > self.reading.get("most_cache", 0):
            self.reading["most_cache"] = sample.cache
        if peak := max(sample.mem or 0, (sample.mem_peak or 0) - self.reading.get("most_cache", 0)):
            totals["mem_peak"] = max(peak, totals.get("mem_peak", 0))
        cpus = self._add_cpu(sample)
        self._add_gpus(sample)
        self.note_problems(dict(sample.problems))
        percents, mems = [gpu.percent for gpu in sample.gpus], [gpu.mem for gpu in sample.gpus]
        point = Point(sample.offset, min(span, LONGEST_GAP * sample.interval), cpus, sample.mem, percents, mems)
        self.reading["latest"], self.reading["interval"] = point, sample.interval
        self._append(point)
        while len(self.points) > MOST_POINTS:
            self._thin()
        return True

    def note_problems(self, problems: dict[str, str]) -> None:
        if problems:
            self.reading["totals"]["problems"] = self.reading["totals"].get("problems", {}) | problems

    def note_problem(self, problem: str) -> None:
        """For something that keeps everything from being measured."""
        self.note_problems(dict.fromkeys((CPU, MEM, GPU), problem))

    def _add_cpu(self, sample: Sample) -> float | None:
        """Returns the CPUs that were busy since the sample before."""
        if sample.cpu_time is None:
            return None
        totals = self.reading["totals"]
        before, span = totals.get("cpu_time", 0), sample.offset - totals.get("cpu_span", 0)
        # A sum over processes falls when one ends that no other waits for.
        totals["cpu_time"], totals["cpu_span"] = max(sample.cpu_time, before), sample.offset
        return round((totals["cpu_time"] - before) / span, 3) if span else None

    def _add_gpus(self, sample: Sample) -> None:
        if not sample.gpus and GPU not in sample.problems:
            return
        reading, span = self.reading, sample.offset - self.reading.get("gpus_at", 0)
        is_after_gap = span > LONGEST_GAP * sample.interval
        span, reading["gpus_at"] = sample.interval if is_after_gap else span, sample.offset
        gpus = reading["totals"].setdefault("gpus", []) if sample.gpus else []
        gpus += [GpuTotals(measured=0, busy=0, idle=0, mem_peak=None) for _ in sample.gpus[len(gpus) :]]
        for totals, (percent, mem) in zip(gpus, sample.gpus, strict=False):
            totals["mem_peak"] = most(totals["mem_peak"], mem)
            if percent is not None:
                totals["measured"] += span
                totals["busy"] += round(span * percent / 100)
                totals["idle"] += span if percent < IDLE_BELOW_PERCENT else 0
        are_idle = GPU not in sample.problems and len(sample.gpus) == len(gpus)
        if not are_idle or any(gpu.percent is None or gpu.percent >= IDLE_BELOW_PERCENT for gpu in sample.gpus):
            reading.pop("idle_since", None)
        elif is_after_gap or "idle_since" not in reading:
            reading["idle_since"] = sample.offset

    def _append(self, point: Point) -> None:
        stride, points = self.reading.get("stride"), self.points
        if stride and points and points[-1].offset // stride == point.offset // stride:
            point = _merged(points.pop(), point)
        points.append(point)

    def _thin(self) -> None:
        points, self.points = self.points, []
        self.reading["stride"] = max(2 * self.reading.get("stride", 0), 2 * points[-1].offset // MOST_POINTS, 2)
        for point in points:
            self._append(point)


def _is_possible(sample: Sample) -> bool:
    """A job can print samples of its own making. They must not overflow a time, or swamp the site's totals."""
    sizes = (sample.mem, sample.mem_peak, sample.cache, *(gpu.mem for gpu in sample.gpus))
    return (
        sample.offset <= _LONGEST_RUN
        and sample.interval <= DAY
        and (sample.cpu_time or 0) <= _MOST_CPUS * (sample.offset + MINUTE)
        and all((size or 0) <= _MOST_BYTES for size in sizes)
    )


def _merged(first: Point, second: Point) -> Point:
    def mean(one: float | None, other: float | None) -> float | None:
        if one is None or other is None:
            return other if one is None else one
        return round((one * first.span + other * second.span) / (first.span + second.span), 3)

    def each(join: Callable[[Any, Any], Any], ones: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        return [join(*pair) for pair in zip_longest(ones, others)]

    return Point(
        *(second.offset, first.span + second.span, mean(first.cpus, second.cpus), most(first.mem, second.mem)),
        *(each(mean, first.gpu_percent, second.gpu_percent), each(most, first.gpu_mem, second.gpu_mem)),
    )


def most(*peaks: int | None) -> int | None:
    """Of those that were measured."""
    return max((peak for peak in peaks if peak is not None), default=None)
