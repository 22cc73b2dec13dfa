"""Adds up the attempts of a job or an array into the figures of `usage`, and the reasons for its nulls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from jobtracker.domain.errors import plural, some_of
from jobtracker.domain.units import MINUTE, SECOND, Millis
from jobtracker.domain.usage.evidence import ENOUGH_COVERAGE, Course, MeasuredAttempt
from jobtracker.domain.usage.meter import GpuTotals, most
from jobtracker.domain.usage.samples import CPU, GPU, MEM
from jobtracker.domain.usage.totals import NO_SAMPLE, RunUsage, Used, added_up
from jobtracker.queries.attempt_usage import NOT_RECORDED

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import GpuUsage
    from jobtracker.domain.requests.usage_figures import Figures

_RUNS_AT_ONCE = 1000
# So much of an attempt goes unread in the ordinary way.
_STARTING_AND_ENDING, _AFTER_THE_LAST_SAMPLE = 10 * SECOND, 2 * MINUTE
_PEAKS = ("mem_peak", "gpu_mem_peak")
_NO_SAMPLE_YET = "no sample has been taken so far"
# The keys that are null where each kind of reading is missing.
_KEYS = {
    CPU: ("cpu_seconds", "cpus_mean", "cpu_efficiency"),
    MEM: ("mem_peak_bytes", "mem_efficiency"),
    GPU: ("gpu_percent", "gpu_mem_peak_bytes", "idle_gpu_seconds"),
}


class Tally:
    """Runs are summed a batch at a time, which is quicker than one by one and takes less memory than all at once."""

    def __init__(self) -> None:
        self.elapsed = 0
        self._attempts = self._unrecorded = self._runs = self._cpu_span = 0
        # By CPU, MEM and GPU: the time for which they should have been read, and the part for which they were not.
        self._due, self._unread = dict.fromkeys(_KEYS, 0), dict.fromkeys(_KEYS, 0)
        # The names of the containers that are measured, and of those beside them.
        self._main, self._beside = set[str](), set[str]()
        self._batch: list[RunUsage] = []
        self._used, self._sources = Used(), set[str]()
        self._gpus: dict[tuple[int, int], GpuTotals] = {}
        # By CPU, MEM and GPU: how many runs lack it, and the first of them.
        self._lacking: dict[str, tuple[int, RunUsage]] = {}

    def add(self, attempts: Sequence[MeasuredAttempt]) -> Self:
        """Those of one job."""
        self._attempts += len(attempts)
        for attempt in attempts:
            self.elapsed += attempt.elapsed
            if attempt.runs is None:
                self._unrecorded += 1
            else:
                self._batch += attempt.runs
                self._add_unread(attempt.elapsed, attempt.runs, attempt.courses)
            for course in attempt.courses:
                self._main.add(course.container)
                self._beside.update(course.beside)
        if len(self._batch) >= _RUNS_AT_ONCE:
            self._sum_batch()
        return self

    def figures(self) -> Figures:
        self._sum_batch()
        used = self._used
        return {
            "cpu_seconds": None if used.cpu_time is None else used.cpu_time / SECOND,
            "mem_peak_bytes": used.mem_peak,
            "gpu_percent": used.gpu_percent,
            "gpu_mem_peak_bytes": used.gpu_mem_peak,
            "idle_gpu_seconds": used.gpu_idle / SECOND if used.gpu_measured else None,
            "cpu_efficiency": _rounded(used.cpu_efficiency),
            "mem_efficiency": _rounded(used.mem_efficiency),
            "cpus_mean": _rounded((used.cpu_time or 0) / self._cpu_span) if self._cpu_span else None,
        }

    def gpus(self) -> dict[tuple[int, int], GpuTotals]:
        """By rank and index."""
        self._sum_batch()
        return self._gpus

    def gpu_figures(self) -> list[GpuUsage]:
        return [
            {
                "rank": rank,
                "index": index,
                "percent": round(100 * gpu["busy"] / gpu["measured"], 1) if gpu["measured"] else None,
                "idle_seconds": gpu["idle"] / SECOND if gpu["measured"] else None,
                "mem_peak_bytes": gpu["mem_peak"],
            }
            for (rank, index), gpu in sorted(self.gpus().items())
        ]

    def sources(self) -> list[str]:
        self._sum_batch()
        return sorted(self._sources)

    def unmeasured(self, gpus: int, *, has_ended: bool) -> dict[str, str]:
        """For each of the `figures` that is null or incomplete. `gpus` is how many a pod asks for."""
        figures, found = self.figures(), dict[str, str]()
        for kind, keys in _KEYS.items():
            if why := "it has no GPUs" if kind == GPU and not gpus and not self._gpus else self._lack(kind, has_ended):
                found |= dict.fromkeys(keys, why)
        # A MIG slice gives its memory, but not its use.
        if figures["gpu_percent"] is None and figures["gpu_mem_peak_bytes"] is not None:
            found.pop("gpu_mem_peak_bytes", None)
        otherwise = {"cpu_efficiency": "it asked for no CPUs", "mem_efficiency": "it asked for no amount of memory"}
        for key in (key for key, value in figures.items() if value is None):
            found.setdefault(key, otherwise.get(key, "its samples had no such figure"))
        if self._beside:
            main, others = (some_of([f"`{name}`" for name in sorted(names)], 8) for names in (self._main, self._beside))
            found["containers"] = f"only {main} is measured, as the main container, and not {others}"
        return found

    def _lack(self, kind: str, has_ended: bool) -> str | None:
        if not self._attempts:
            return "it never started" if has_ended else "it has not started"
        if kind in self._lacking:
            count, run = self._lacking[kind]
            why = run.get("problems", {}).get(kind, NO_SAMPLE if has_ended else _NO_SAMPLE_YET)
            return why if count == self._runs else f"in {count:,} of {plural(self._runs, 'run')}, {why}"
        if self._unrecorded == self._attempts:
            return NOT_RECORDED
        if self._unrecorded:
            return f"for {self._unrecorded:,} of {plural(self._attempts, 'attempt')}, {NOT_RECORDED}"
        if has_ended and self._unread[kind] > (1 - ENOUGH_COVERAGE) * self._due[kind]:
            return f"its samples cover only {1 - self._unread[kind] / self._due[kind]:.0%} of its running time"
        return None if self._runs else _NO_SAMPLE_YET

    def _add_unread(self, elapsed: Millis, runs: Sequence[RunUsage], courses: Sequence[Course]) -> None:
        due, ends = (sum([course.length for course in courses]), len(courses)) if courses else (elapsed, 1)
        self._due[CPU] = self._due[MEM] = self._due[CPU] + due
        if (unread := due - sum([run.get("cpu_span", 0) for run in runs])) > ends * _STARTING_AND_ENDING:
            self._unread[CPU] = self._unread[MEM] = self._unread[CPU] + unread
        if read := [gpu["measured"] for run in runs for gpu in run.get("gpus", ())[:1]]:
            if courses:
                due = sum([course.length for run, course in zip(runs, courses, strict=False) if run.get("gpus")])
            self._due[GPU] += due
            has_failed = any(GPU in run.get("problems", ()) for run in runs)
            if (unread := due - sum(read)) > (0 if has_failed else ends * _AFTER_THE_LAST_SAMPLE):
                self._unread[GPU] += unread

    def _sum_batch(self) -> None:
        runs, self._batch = self._batch, []
        self._runs += len(runs)
        self._used = _together(self._used, added_up(runs))
        self._cpu_span += sum([run.get("cpu_span", 0) for run in runs])
        self._sources |= {run["source"] for run in runs if "source" in run}
        lacking = {
            CPU: [run for run in runs if "cpu_time" not in run],
            MEM: [run for run in runs if "mem_peak" not in run],
            GPU: [run for run in runs if ("gpus" in run or "gpus_requested" in run) and not self._add_gpus(run)],
        }
        for kind, found in lacking.items():
            if found:
                count, first = self._lacking.get(kind, (0, found[0]))
                self._lacking[kind] = count + len(found), first

    def _add_gpus(self, run: RunUsage) -> bool:
        """Returns whether all that it asked for were read."""
        rank, read = run.get("rank", 0), 0
        for index, gpu in enumerate(run.get("gpus", ())):
            read += gpu["measured"] > 0
            if (total := self._gpus.setdefault((rank, index), gpu)) is not gpu:
                self._gpus[rank, index] = {
                    "measured": total["measured"] + gpu["measured"],
                    "busy": total["busy"] + gpu["busy"],
                    "idle": total["idle"] + gpu["idle"],
                    "mem_peak": most(total["mem_peak"], gpu["mem_peak"]),
                }
        return read >= run.get("gpus_requested", 0)


def _together(first: Used, second: Used) -> Used:
    return Used._make(
        other if one is None else one if other is None else max(one, other) if name in _PEAKS else one + other
        for name, one, other in zip(Used._fields, first, second, strict=True)
    )


def _rounded(share: float | None) -> float | None:
    return None if share is None else round(share, 4)
