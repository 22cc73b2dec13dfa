"""Turn a run's series, which each have times of their own, into the samples of its meter.

A sample is made at a time at which the CPU counter was read, of what the other series have had since the one before.
No value is ever used twice, so an exporter that has died reads as unread, and never as idle.
"""

import math
from bisect import bisect_right
from statistics import fmean

from jobtracker.backends.kubernetes.usage.series import Gpu, Picked, Samples
from jobtracker.backends.kubernetes.usage.targets import Progress, Run
from jobtracker.domain.units import MIB, MINUTE, Millis
from jobtracker.domain.usage.meter import IDLE_BELOW_PERCENT, LONGEST_GAP, Meter
from jobtracker.domain.usage.samples import CPU, GPU, MEM, PROMETHEUS, GpuSample, Sample

_NO_SERIES = "Prometheus has no sample of it from {}: it ran between two scrapes, or is not scraped"
NO_CADVISOR, NO_DCGM = _NO_SERIES.format("cAdvisor"), _NO_SERIES.format("dcgm-exporter")
NO_FIGURE = "dcgm-exporter gives no figure for its use, as for a MIG slice"
# A series that has had no sample for this many of its steps has stopped. The step is Prometheus's default at first.
_STEPS_LATE, _DEFAULT_STEP = 2.5, MINUTE


def add_samples(meter: Meter, run: Run, picked: Picked, progress: Progress, interval: Millis, *, is_last: bool) -> None:
    """Add what is new, about an interval apart. With `is_last`, nothing is kept back for a later call."""
    cadence = max(interval, progress.get("cadvisor_step", 0), progress.get("dcgm_step", 0))
    of_gpus = sorted({at: 0.0 for gpu in picked.gpus for samples in gpu for at, _ in samples}.items())
    gpu_patience = _STEPS_LATE * progress.get("dcgm_step", _DEFAULT_STEP)
    previous = run.started_at + meter.offset
    times = [at for at in _times(picked, of_gpus, cadence, is_last=is_last) if at > previous]
    for at in times:
        if at != times[-1] and meter.offset >= 0 and at - previous < 0.9 * interval:
            continue
        gpus_at = progress.get("gpus_at", run.started_at - 1)
        alive = [samples for gpu in picked.gpus for samples in gpu if _between(samples, at - gpu_patience, at)]
        is_awaited = not all(_between(samples, gpus_at, at) for samples in alive)
        if is_awaited and not (is_last and at == times[-1]):
            # The next scrape of the GPUs is yet to come, so a later sample covers this time.
            continue
        sample = Sample(at - run.started_at, cadence, _cpu_time(_between(picked.cpu, previous, at), progress))
        if held := [round(value) for _, value in _between(picked.mem, previous, at)]:
            sample = sample._replace(mem=max(held))
        if run.gpus and not is_awaited:
            sample = _with_gpus(sample, picked.gpus, gpus_at, at, at - gpu_patience)
            if news := _between(of_gpus, gpus_at, at):
                progress["gpus_at"] = news[-1][0]
        meter.add(PROMETHEUS, sample)
        previous = at
    _explain_what_lacks(meter, run)


def _times(picked: Picked, of_gpus: Samples, cadence: Millis, *, is_last: bool) -> list[Millis]:
    """Those of the counter's samples, and where it has none, the other series's."""
    others = [at for at, _ in (*picked.mem, *of_gpus)]
    alone = (at for at in others if not _between(picked.cpu, at - LONGEST_GAP * cadence, at + cadence))
    return sorted({*(at for at, _ in picked.cpu), *alone, *([max(others)] if is_last and others else ())})


def _between(samples: Samples, after: float, until: float) -> Samples:
    first, last = (bisect_right(samples, at, key=lambda sample: sample[0]) for at in (after, until))
    return samples[first:last]


def _cpu_time(samples: Samples, progress: Progress) -> Millis | None:
    for _, value in samples:
        last = progress.get("counter", 0)
        # A small fall is no reset: it comes of changing to a duplicate that was read a moment earlier.
        is_reset = value < last / 2
        if is_reset:
            progress["before_reset"] = progress.get("before_reset", 0) + last
        progress["counter"] = value if is_reset else max(value, last)
    return round((progress.get("before_reset", 0) + progress["counter"]) * 1000) if samples else None


def _with_gpus(sample: Sample, gpus: list[Gpu], after: Millis, until: Millis, alive_since: float) -> Sample:
    read, problems = [], {}
    for gpu in gpus:
        uses, mibs = (_between(samples, after, until) for samples in gpu)
        percent = _mean_use([value for _, value in uses]) if uses and uses[-1][0] >= alive_since else None
        read.append(GpuSample(percent, round(max(value for _, value in mibs) * MIB) if mibs else None))
        if percent is None:
            is_reported = any(samples and samples[-1][0] >= alive_since for samples in (uses, mibs))
            problems[GPU] = NO_FIGURE if is_reported else NO_DCGM
    return sample._replace(gpus=read, problems=problems)


def _mean_use(percents: list[float]) -> float | None:
    """A GPU that was busy even once was not idle. One that was once unreadable is not known to have been."""
    known = [percent for percent in percents if not math.isnan(percent)]
    if known and max(known) >= IDLE_BELOW_PERCENT:
        return round(max(fmean(known), IDLE_BELOW_PERCENT), 1)
    return fmean(known) if len(known) == len(percents) else None


def _explain_what_lacks(meter: Meter, run: Run) -> None:
    """Prometheus has answered, so an earlier failure to reach it is no longer the cause."""
    totals = meter.reading["totals"]
    totals.pop("problems", None)
    meter.note_problems(
        {name: NO_CADVISOR for name, key in ((CPU, "cpu_time"), (MEM, "mem_peak")) if key not in totals}
    )
    if sum(1 for gpu in totals.get("gpus", ()) if gpu["measured"]) < run.gpus:
        has_memory = any(gpu["mem_peak"] is not None and not gpu["measured"] for gpu in totals.get("gpus", ()))
        meter.note_problems({GPU: NO_FIGURE if has_memory else NO_DCGM})
