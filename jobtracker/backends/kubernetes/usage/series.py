"""Pick one run's own series from all that cAdvisor and dcgm-exporter have under its pod's name."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from jobtracker.backends.kubernetes.usage.prometheus_api import Series
from jobtracker.backends.kubernetes.usage.targets import Progress, Run
from jobtracker.domain.units import MINUTE, SECOND, Millis

CPU_SECONDS = "container_cpu_usage_seconds_total"
# The working set counts the page cache that is in use, so it serves only where a site has dropped the first.
RSS, WORKING_SET = "container_memory_rss", "container_memory_working_set_bytes"
GPU_UTIL, GPU_MIB = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"
CADVISOR, DCGM = (CPU_SECONDS, RSS, WORKING_SET), (GPU_UTIL, GPU_MIB)
# The kubelet rounds a container's times down to whole seconds.
END_ROUNDING = SECOND
LONGEST_STEP = 5 * MINUTE
# DCGM gives huge numbers for what it cannot read.
_MOST = {CPU_SECONDS: 1e12, RSS: 2.0**56, WORKING_SET: 2.0**56, GPU_UTIL: 100, GPU_MIB: 2**24}
# A counter that was below this before the run's start may be its own, stamped by a clock that is behind.
_JUST_STARTED_SECONDS = 1

Samples = list[tuple[Millis, float]]


class Gpu(NamedTuple):
    percent: Samples
    mib: Samples


class Picked(NamedTuple):
    """Samples from within the run. Only a GPU's use may be NaN."""

    cpu: Samples
    mem: Samples
    gpus: list[Gpu]


def label(series: Series, name: str) -> str:
    """Prometheus renames an exporter's label where it has one of that name for the exporter itself."""
    return series.labels.get(f"exported_{name}") or series.labels.get(name, "")


def pick(run: Run, found: Sequence[Series], since: Millis, progress: Progress) -> Picked:
    """`found` are its pod's series, of which what follows `since` is new. `progress` learns from them."""
    named = [one for one in found if one.labels.get("__name__") in CADVISOR]
    # The pause container and the pod as a whole have series too.
    own = _of_this_run(run, [one for one in named if label(one, "container") == run.container], progress)
    cpu, rss, working_set = (_readable(_fullest(run, own, name, since)) for name in CADVISOR)
    mem = rss if any(value for _, value in rss) else working_set
    gpus = _gpus(run, found, since, progress)
    if step := _step(cpu or mem, progress.get("cadvisor_step")):
        progress["cadvisor_step"] = step
    if step := _step(max((one for gpu in gpus for one in gpu), key=len, default=[]), progress.get("dcgm_step")):
        progress["dcgm_step"] = step
    return Picked(cpu, mem, gpus)


def _of_this_run(run: Run, found: list[Series], progress: Progress) -> list[Series]:
    """cAdvisor can go on showing a container for minutes, after a restart or when a pod's name is used again."""

    def has_id(series: Series, container_id: str | None) -> bool:
        return bool(container_id and container_id in series.labels.get("id", "") + series.labels.get("name", ""))

    if certain := [one for one in found if has_id(one, run.container_id)]:
        return certain
    found = [one for one in found if not any(has_id(one, other) for other in run.other_ids)]
    earlier = progress.get("earlier", {})
    for one in (one for one in found if one.labels["__name__"] == CPU_SECONDS):
        before = [value for at, value in one.samples if at < run.started_at and math.isfinite(value)]
        if before and before[-1] >= _JUST_STARTED_SECONDS:
            progress["earlier"] = earlier = earlier | {one.labels.get("id", ""): before[-1]}
    found = [one for one in found if not one.labels.get("id") or one.labels["id"] not in earlier]
    # With no `id`, one series serves both containers. It shows the earlier one for as long as its counter stands still.
    counters = (one for one in found if one.labels["__name__"] == CPU_SECONDS and "id" not in one.labels)
    stale = {at for one in counters for at, value in one.samples if value == earlier.get("")}
    return [Series(labels, [sample for sample in samples if sample[0] not in stale]) for labels, samples in found]


def _fullest(run: Run, found: Sequence[Series], name: str, since: Millis) -> Samples:
    """Two scrape jobs, or two replicas of Prometheus, give the same figures twice. One of them is used."""
    end, most = math.inf if run.ended_at is None else run.ended_at + END_ROUNDING, _MOST[name]
    choices = (
        [(at, value if 0 <= value <= most else math.nan) for at, value in one.samples if run.started_at <= at <= end]
        for one in found
        if one.labels["__name__"] == name
    )
    return max(choices, key=lambda one: (sum(at > since for at, _ in _readable(one)), len(one)), default=[])


def _readable(samples: Samples) -> Samples:
    return [sample for sample in samples if not math.isnan(sample[1])]


def _gpus(run: Run, found: Sequence[Series], since: Millis, progress: Progress) -> list[Gpu]:
    """As many as it asked for, each always in the same place. One that has no series has no samples."""
    by_device: dict[str, list[Series]] = {}
    for one in found:
        # Where only `pod` was renamed, `container` is still the exporter's own.
        container = one.labels.get("exported_container" if "exported_pod" in one.labels else "container")
        if run.gpus and one.labels.get("__name__") in DCGM and container in (None, run.container):
            device = one.labels.get("UUID") or one.labels.get("gpu", "")
            by_device.setdefault(f"{device}/{one.labels.get('GPU_I_ID', '')}", []).append(one)
    gpus = {
        device: Gpu(_fullest(run, own, GPU_UTIL, since), _readable(_fullest(run, own, GPU_MIB, since)))
        for device, own in by_device.items()
    }
    seen_at = {device: max(gpu.percent[-1:] + gpu.mib[-1:])[0] for device, gpu in gpus.items() if any(gpu)}
    # One that an earlier pod of this name held stops being reported.
    current = sorted(seen_at, key=lambda device: -seen_at[device])[: run.gpus]
    places = list(progress.get("gpus", ()))
    for device in sorted(set(current) - set(places)):
        if len(places) < run.gpus:
            places.append(device)
        else:
            places[next(place for place, other in enumerate(places) if other not in current)] = device
    if places:
        progress["gpus"] = places
    return [gpus.get(device, Gpu([], [])) for device in places] + [Gpu([], [])] * (run.gpus - len(places))


def _step(samples: Samples, known: Millis | None) -> Millis | None:
    """The usual time between two samples. A single gap may be an outage, so it does not lengthen what is known."""
    gaps = [later - at for (at, _), (later, _) in pairwise(samples) if later > at]
    if not gaps:
        return known
    return min(median_low(gaps), known if known and len(gaps) == 1 else LONGEST_STEP)
