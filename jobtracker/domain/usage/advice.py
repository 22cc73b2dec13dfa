"""What to ask for next time. Too much only waits longer and too little fails, so every doubt is settled for more."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.errors import plural, some_of
from jobtracker.domain.states import FINAL_STATES, NO_TASK, Reason, State
from jobtracker.domain.units import (
    GIB,
    HOUR,
    MIB,
    MINUTE,
    SECOND,
    Millis,
    approximate_size,
    format_duration,
    format_size,
)
from jobtracker.domain.usage.evidence import ENOUGH_COVERAGE, Evidence
from jobtracker.domain.usage.meter import GpuTotals, Point

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import Advice

_MEM_HEADROOM, _TIME_HEADROOM = 1.3, 1.5
# For CPUs: over the busiest sample, or over the mean where that is all there is.
_BURST_HEADROOM, _MEAN_HEADROOM = 1.2, 1.5
# What is used beyond this share of a limit was a near miss. A request is lowered only to this share of it, or less.
_NEAR_MISS, _WORTH_LOWERING = 0.9, 0.75
# Helper threads put a program a little over its whole CPUs.
_CPU_SLACK = 0.1
_FEWEST_SAMPLES = 8
# For a run whose samples are gone, and so cannot be counted.
_LONG_ENOUGH = 10 * MINUTE
_SHORTEST_IDLENESS, _LOW_GPU_PERCENT = MINUTE, 15
_ENOUGH_TASKS = 0.9
_RESOURCES = {"cpus": "cpu", "mem": "memory"}
_SIZES = [size * MIB for size in (256, 384, 512, 768, 1024, 1536, 2048, 3072)]
_LIMITS = [span * MINUTE for span in (10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 360, 480, 720, 1080)]


class Asked(NamedTuple):
    """For each pod."""

    cpus: float | None
    mem: int | None
    gpus: int
    time_limit: Millis | None
    # The processes that share a pod's CPUs, if the job says.
    tasks: int = 1
    # The size of /dev/shm, if the job says.
    shm: int = 0


class Alike(NamedTuple):
    """Those of a job's pods that asked for the same, as in "ranks 1-3". The rest is as for `advise`."""

    name: str
    asked: Asked
    jobs: Sequence[Evidence]
    points: Sequence[Point]


class Advised(NamedTuple):
    advice: list[Advice]
    # Why nothing is lowered, if the runs do not allow it.
    doubt: str | None


def advise(
    asked: Asked,
    jobs: Sequence[Evidence],
    gpus: Mapping[tuple[int, int], GpuTotals],
    points: Sequence[Point] = (),
    *,
    unstarted: int = 0,
    roles: Sequence[Alike] = (),
) -> Advised:
    """For a job, or for the tasks of an array that have started, of which `unstarted` more may yet.

    `gpus` are by rank and index. `points` are the series of the pod that used most CPUs, if it is still kept.
    `roles` are for a manifest whose pods ask for different amounts.
    """
    if not jobs:
        return Advised([], "it has not run")
    doubt = _doubt(jobs, points, unstarted)
    found, longest = list["Advice | None"](), _longest(jobs, None)
    for pods in roles or [Alike("", asked, jobs, points)]:
        cpus = _cpus(pods.asked, pods.jobs, pods.points, may_lower=not doubt)
        if cpus and (fewer := int(cpus["value"] or 0)) < (pods.asked.cpus or 0):
            longest = max(longest, _longest(pods.jobs, fewer))
        own = cpus, _mem(pods.asked, pods.jobs, may_lower=not doubt)
        found += [_for_role(advice, pods.name) for advice in own if advice] if roles else own
    if (of_gpus := _gpus(asked, jobs, gpus, may_lower=not doubt)) and len({pods.asked.gpus for pods in roles}) > 1:
        of_gpus["value"] = None
    found += of_gpus, _time(asked, jobs, longest, may_lower=not doubt)
    return Advised([advice for advice in found if advice], doubt)


def _for_role(advice: Advice, name: str) -> Advice:
    """With no value, since a flag would change every role."""
    remedy = f"; in the manifest, set its {_RESOURCES[advice['key']]} to {advice['value']}" if advice["value"] else ""
    return {"key": advice["key"], "value": None, "why": f"in {name}, {advice['why']}{remedy}"}


def round_size(size: float) -> int:
    """Up, to a size that a person would type."""
    step = max(GIB, 2 ** (int(size).bit_length() - 3))
    return next((one for one in _SIZES if one >= size), ceil(size / step) * step)


def round_limit(span: float) -> Millis:
    return next((one for one in _LIMITS if one >= span), ceil(span / (12 * HOUR)) * 12 * HOUR)


def _doubt(jobs: Sequence[Evidence], points: Sequence[Point], unstarted: int) -> str | None:
    is_array = jobs[0].task != NO_TASK and len(jobs) + unstarted > 1
    if unstarted or any(job.state not in FINAL_STATES for job in jobs):
        return "some of its tasks have not run to their end" if is_array else "it has not ended, and may yet need more"
    succeeded = [job for job in jobs if job.state == State.SUCCEEDED]
    if len(succeeded) < _ENOUGH_TASKS * len(jobs):
        whose = f"{len(jobs) - len(succeeded):,} of its tasks" if is_array else "it"
        return f"{whose} did not succeed, and a whole run may need more"
    if all(job.cpus is None and job.mem_peak is None for job in jobs):
        return "its use was not measured"
    if sum(job.is_covered for job in succeeded) < _ENOUGH_TASKS * len(jobs):
        return "too little of it was measured"
    if not points:
        is_long = max(job.elapsed for job in succeeded) >= _LONG_ENOUGH
        return None if is_long else "its samples are gone, and it was too short to tell without them"
    sampled = [point.span for point in points if point.mem is not None]
    if len(sampled) < _FEWEST_SAMPLES:
        return f"it was too short to tell, with {plural(len(sampled), 'sample')}"
    return "its samples have long gaps" if sum(sampled) < ENOUGH_COVERAGE * points[-1].offset else None


def _cpus(asked: Asked, jobs: Sequence[Evidence], points: Sequence[Point], *, may_lower: bool) -> Advice | None:
    most = max(jobs, key=lambda job: job.lasting_cpus)
    if asked.cpus and (busy := most.lasting_cpus) > 1.25 * asked.cpus + _CPU_SLACK:
        why = f"{_subject(most, jobs)} kept {busy:.2f} CPUs busy on average, more than it asked for"
        return {"key": "cpus", "value": str(ceil(busy - _CPU_SLACK)), "why": why}
    most = max(jobs, key=lambda job: job.cpus or 0)
    if most.cpus is None:
        return None
    why = f"{_subject(most, jobs)} kept {most.cpus:.2f} CPUs busy on average"
    # A mean hides bursts, which only the series shows.
    bursts = [point.cpus for point in points if point.cpus is not None and point.span >= SECOND / 2]
    busiest = max([most.cpus, *bursts])
    is_serial = bool(bursts) and busiest <= 1 + _CPU_SLACK
    needed = 1 if is_serial else busiest * (_BURST_HEADROOM if bursts else _MEAN_HEADROOM)
    cpus = asked.tasks * ceil(max(needed, asked.gpus, 1) / asked.tasks)
    if not may_lower or (asked.cpus and cpus > _WORTH_LOWERING * asked.cpus):
        return None
    # A pod with no request can use what its node has spare, and a request would also be its limit.
    if not asked.cpus or (asked.time_limit and _longest(jobs, cpus) > asked.time_limit):
        return None
    return {"key": "cpus", "value": str(cpus), "why": why + (f", and {busiest:.2f} at most" if bursts else "")}


def _mem(asked: Asked, jobs: Sequence[Evidence], *, may_lower: bool) -> Advice | None:
    most = max(jobs, key=lambda job: job.mem_peak or 0)
    size = round_size(_MEM_HEADROOM * (most.mem_peak or 0))
    if killed := [job for job in jobs if job.out_of_memory_at is not None]:
        worst = max(killed, key=_mem_after_kill)
        limit = f" with {format_size(worst.out_of_memory_at)}" if worst.out_of_memory_at else ""
        why = f"{_subject(worst, jobs)} ran out of memory{limit}"
        if not (wanted := _mem_after_kill(worst)):
            return {"key": "mem", "value": None, "why": f"{why}; ask for what it needs, so that its node has room"}
        why += f", and {format_size(wanted)} was enough" if wanted == worst.mem else ", so its real peak is unknown"
        return {"key": "mem", "value": format_size(max(wanted, size, asked.mem or 0)), "why": why}
    if most.mem_peak is None:
        return None
    why = f"{_subject(most, jobs)} peaked at {approximate_size(most.mem_peak)}"
    if asked.mem and most.mem_peak > _NEAR_MISS * asked.mem:
        return {"key": "mem", "value": format_size(size), "why": f"{why}, which leaves no room to spare"}
    if not all(job.by_cgroup for job in jobs):
        size = round_size(_MEM_HEADROOM * most.mem_peak + asked.shm)
        why += "; a short spike, or files in /dev/shm, would not show"
    if may_lower and (not asked.mem or size <= _WORTH_LOWERING * asked.mem):
        return {"key": "mem", "value": format_size(size), "why": why}
    return None


def _mem_after_kill(job: Evidence) -> int:
    """The samples miss the spike that was fatal, so the peak is only a floor. 0 if nothing is known."""
    if job.state == State.SUCCEEDED and job.mem and job.mem > (job.out_of_memory_at or 0):
        return job.mem
    floor = max(job.out_of_memory_at or 0, job.mem_peak or 0)
    return floor and max(round_size(2 * floor), job.mem or 0)


def _gpus(
    asked: Asked, jobs: Sequence[Evidence], gpus: Mapping[tuple[int, int], GpuTotals], *, may_lower: bool
) -> Advice | None:
    longest = max(job.elapsed for job in jobs)
    if not may_lower and longest < _SHORTEST_IDLENESS:
        return None
    read = {place: gpu for place, gpu in sorted(gpus.items()) if gpu["measured"]}
    if unused := [place for place, gpu in read.items() if gpu["idle"] >= gpu["measured"]]:
        has_ranks = any(rank for rank, _ in gpus)
        names = some_of([f"{index} of rank {rank}" if has_ranks else str(index) for rank, index in unused], 8)
        why = f"GPU {names} was never seen busy" if len(unused) == 1 else f"GPUs {names} were never seen busy"
        needed = max(job.gpus_needed for job in jobs)
        is_sure = may_lower and needed < asked.gpus and all(job.is_covered for job in jobs)
        return {"key": "gpus", "value": str(needed) if is_sure else None, "why": why}
    measured = sum(gpu["measured"] for gpu in read.values())
    if (
        may_lower
        and measured
        and (percent := 100 * sum(gpu["busy"] for gpu in read.values()) / measured) < _LOW_GPU_PERCENT
    ):
        why = f"its GPUs were {percent:.0f}% busy; see whether they wait for data, or try a larger batch"
        return {"key": "gpus", "value": None, "why": why}
    return None


def _time(asked: Asked, jobs: Sequence[Evidence], longest: float, *, may_lower: bool) -> Advice | None:
    """Attempts add up, since each may have gone on from the last one's checkpoint."""
    limit, most = asked.time_limit, max(jobs, key=lambda job: job.elapsed)
    if stopped := [job for job in jobs if job.state == State.TIMEOUT and job.reason == Reason.TIME_LIMIT]:
        why = f"{_subject(stopped[0], jobs)} ran out of time, so how long it needs is unknown"
        return {"key": "time", "value": format_duration(round_limit(2 * (limit or most.elapsed))), "why": why}
    # A job that goes on from a checkpoint at each limit has the limit that it means to have.
    if any(job.hit_time_limit for job in jobs):
        return None
    span = round_limit(_TIME_HEADROOM * longest)
    why = f"{_subject(most, jobs)} ran for {format_duration(max(most.elapsed // SECOND, 1) * SECOND)}"
    why += f" in its {most.attempts} attempts together" if most.attempts > 1 else ""
    if limit and _NEAR_MISS * limit < most.elapsed <= limit:
        return {"key": "time", "value": format_duration(span), "why": f"{why}, close to its limit"}
    if may_lower and (not limit or span <= _WORTH_LOWERING * limit):
        return {"key": "time", "value": format_duration(span), "why": why}
    return None


def _longest(jobs: Sequence[Evidence], fewer_cpus: int | None) -> float:
    """With fewer CPUs, a run at worst takes as long as it did, and then as long as they need for all its work."""
    if not fewer_cpus:
        return max(job.elapsed for job in jobs)
    return max(job.elapsed * (1 + (job.cpus or 0) / fewer_cpus) for job in jobs)


def _subject(job: Evidence, jobs: Sequence[Evidence]) -> str:
    return f"task {job.task}" if len(jobs) > 1 else "it"
