"""What an attempt under way has used, and uses now, from the first lines of its meters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from jobtracker.domain.json import Json
from jobtracker.domain.units import SECOND, Millis
from jobtracker.domain.usage.idle import idle_for
from jobtracker.domain.usage.meter import LONGEST_GAP, Point, Reading
from jobtracker.domain.usage.totals import RunUsage, added_up
from jobtracker.files import meters
from jobtracker.files.home import Home
from jobtracker.queries.measured import logs_of_runs

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import PodUsage, UseNow

# For a start that is known only to the second, and a sample that is on its way.
_SLACK = 5 * SECOND


class _Current(NamedTuple):
    reading: Reading
    point: Point


def use_now(home: Home, key: str, attempt: int, detail: Json, now: Millis) -> tuple[UseNow, list[PodUsage]]:
    """With the pods that have not ended. A figure for now is null unless each of those has a sample that is recent."""
    runs, current = [], {}
    for pod, run, log in logs_of_runs(home, key, attempt, detail):
        if (reading := meters.read(log)) is None:
            continue
        runs.append(cast(RunUsage, reading["totals"]))
        if "latest" in reading and not run.get("ended_at"):
            point = Point._make(reading["latest"])
            age = now - (run["started_at"] + pod.get("skew", 0) + point.offset)
            if age <= LONGEST_GAP * reading.get("interval", 0) + _SLACK:
                current[pod["name"]] = _Current(reading, point)
    pods = [(pod, current.get(pod["name"])) for pod in detail["pods"] if pod["state"] != "ended"]
    running = [found and found.point for pod, found in pods if pod["state"] == "running"]
    cpus, mems = _all([point and point.cpus for point in running]), _all([point and point.mem for point in running])
    shown = [_pod(pod, found) for pod, found in pods]
    percents = _all([percent for pod in shown for percent in pod["gpu_percents"]])
    idle = idle_for([found.reading for pod, found in pods if found and pod.get("gpus")]) if percents else None
    used = added_up(detail.get("usage", runs))
    return {
        "cpu_seconds": None if used.cpu_time is None else used.cpu_time / SECOND,
        "mem_peak_bytes": used.mem_peak,
        "gpu_percent": used.gpu_percent,
        "cpus_now": round(sum(cpus), 3) if cpus else None,
        "mem_now_bytes": int(max(mems)) if mems else None,
        "gpu_percent_now": round(sum(percents) / len(percents), 1) if percents else None,
        "gpu_idle_seconds": (idle or 0) / SECOND if percents else None,
    }, shown


def _pod(pod: Json, current: _Current | None) -> PodUsage:
    gpus, read = pod.get("gpus", 0), current.point.gpu_percent if current else ()
    return {"node": pod.get("node"), "gpus": gpus, "gpu_percents": [*read[:gpus], *[None] * (gpus - len(read))]}


def _all(values: Sequence[float | None]) -> list[float]:
    """Empty unless all of them are known."""
    known = [value for value in values if value is not None]
    return known if len(known) == len(values) else []
