"""What one job's attempts show of its needs, boiled down so that an array can keep this for every task."""

from collections.abc import Sequence
from typing import NamedTuple

from jobtracker.domain.states import Reason
from jobtracker.domain.units import MIB, SECOND, Millis
from jobtracker.domain.usage.samples import CGROUP
from jobtracker.domain.usage.totals import Request, RunUsage, request_of

# The share of a run for which it must have been measured, to stand for the whole.
ENOUGH_COVERAGE = 0.8
# A program that has so much as opened a GPU holds more of its memory than this.
_UNOPENED_GPU_MEM = 128 * MIB
# Any program keeps a CPU busy while it starts.
_LONGER_THAN_A_START = 10 * SECOND
_TIME_LIMIT = str(Reason.TIME_LIMIT)


class Course(NamedTuple):
    """How one run of a main container went."""

    length: Millis
    out_of_memory: bool
    container: str
    # The containers that ran at the same time, which are not measured.
    beside: tuple[str, ...]


class MeasuredAttempt(NamedTuple):
    """One that has started. `runs` is None if it ended with no record of its use."""

    number: int
    reason: str | None
    elapsed: Millis
    # The memory that each pod had, and whether a process was killed for want of more.
    mem: int | None
    out_of_memory: bool
    runs: Sequence[RunUsage] | None
    # One for each run, if the job has containers of its own. Otherwise every run goes as the attempt does.
    courses: Sequence[Course] = ()

    def only(self, request: Request) -> "MeasuredAttempt":
        """The runs that asked for that, as an attempt of their own."""
        own = [one for one in zip(self.runs or (), self.courses, strict=False) if request_of(one[0]) == request]
        runs, courses = [run for run, _ in own], [course for _, course in own]
        was_killed = any(course.out_of_memory for course in courses)
        return self._replace(mem=request.mem, out_of_memory=was_killed, runs=runs, courses=courses)


class Evidence(NamedTuple):
    """None is not measured."""

    task: int
    state: str
    reason: str | None
    attempts: int
    elapsed: Millis
    # Of all its pods together.
    cpu_time: Millis | None
    gpu_percent: float | None
    # Of the pod that used most: the mean of its busy CPUs, its memory, and its GPUs up to the last that it may need.
    cpus: float | None
    mem_peak: int | None
    gpus_needed: int
    # Every run has its CPU time and memory, and each attempt has them up to near its end.
    is_covered: bool
    # The memory of its last attempt, and the most that was too little, which is 0 if no limit of its own was hit.
    mem: int | None
    out_of_memory_at: int | None
    hit_time_limit: bool
    # Only a cgroup sees every peak, and the files in /dev/shm.
    by_cgroup: bool
    # As `cpus`, but of the runs that did more than start. 0 if none did.
    lasting_cpus: float


def evidence_of(task: int, state: str, reason: str | None, attempts: Sequence[MeasuredAttempt]) -> Evidence:
    """In one plain loop, since it runs for each of 100,000 tasks."""
    elapsed = cpu_time = mem_peak = gpus_needed = busy = measured = 0
    cpus, lasting_cpus, is_covered, hit_time_limit, by_cgroup = -1.0, 0.0, True, False, True
    mem = out_of_memory_at = None
    for _, ended_as, ran, mem, out_of_memory, runs, courses in attempts:
        elapsed, sampled = elapsed + ran, 0
        hit_time_limit = hit_time_limit or ended_as == _TIME_LIMIT
        if out_of_memory:
            out_of_memory_at = max(out_of_memory_at or 0, mem or 0)
        for run in runs or ():
            span, peak = run.get("cpu_span", 0), run.get("mem_peak", 0)
            if "cpu_time" in run:
                cpu_time += run["cpu_time"]
                cpus = max(cpus, run["cpu_time"] / span if span else 0)
                if span >= _LONGER_THAN_A_START:
                    lasting_cpus = max(lasting_cpus, run["cpu_time"] / span)
            mem_peak, sampled = max(mem_peak, peak), sampled + span if courses else max(sampled, span)
            is_covered = is_covered and span > 0 and peak > 0
            by_cgroup = by_cgroup and run.get("source", CGROUP) == CGROUP
            if "gpus_requested" in run:
                gpus_needed = max(gpus_needed, _gpus_needed(run))
                for gpu in run.get("gpus", ()):
                    busy, measured = busy + gpu["busy"], measured + gpu["measured"]
        due = sum([course.length for course in courses]) if courses else ran
        is_covered = is_covered and sampled > 0 and sampled >= ENOUGH_COVERAGE * due
    return Evidence(
        task,
        state,
        reason,
        len(attempts),
        elapsed,
        None if cpus < 0 else cpu_time,
        100 * busy / measured if measured else None,
        None if cpus < 0 else cpus,
        mem_peak or None,
        gpus_needed,
        is_covered,
        mem,
        out_of_memory_at,
        hit_time_limit,
        by_cgroup,
        lasting_cpus,
    )


def _gpus_needed(run: RunUsage) -> int:
    """A program may name its GPUs by number, so only the last ones can go. One that was not read is not idle."""
    gpus, needed = run.get("gpus", ()), run["gpus_requested"]
    while 0 < needed <= len(gpus):
        gpu = gpus[needed - 1]
        is_read = gpu["measured"] > ENOUGH_COVERAGE * run.get("cpu_span", 0) and gpu["mem_peak"] is not None
        if not is_read or gpu["idle"] < gpu["measured"] or (gpu["mem_peak"] or 0) > _UNOPENED_GPU_MEM:
            break
        needed -= 1
    return needed
