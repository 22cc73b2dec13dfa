"""The series of an attempt's runs, from the meters beside its logs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jobtracker.domain.json import Json
from jobtracker.domain.states import JobId
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import SECOND, Millis
from jobtracker.domain.usage.meter import LONGEST_GAP, Meter, Point
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.queries.logs import key_of
from jobtracker.queries.measured import logs_of_runs
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import Series

MOST_SERIES = 32


def runs_of_attempt(view: StoreView, job_id: JobId, attempt: int) -> list[tuple[Json, Json, Log]]:
    """As `logs_of_runs`, and in the order of the attempt's `usage`."""
    select = "SELECT detail FROM attempts WHERE number = ? AND task = ? AND attempt = ?"
    detail = json.loads(view.value(select, [*job_id, attempt]))
    return list(logs_of_runs(view.home, key_of(view, job_id), attempt, detail))


def series_of(attempt: int, runs: list[tuple[Json, Json, Log]], now: Millis | None) -> Iterator[Series]:
    """For those of the runs that have one. `now` is None for an attempt that has ended."""
    for pod, run, log in runs:
        if not (meter := meters.load(log)).points:
            continue
        started_at = run["started_at"] + pod.get("skew", 0)
        ran = run["ended_at"] - run["started_at"] if run.get("ended_at") else (now or started_at) - started_at
        points = list(_with_gaps(meter, ran))
        gpus = range(max(len(point.gpu_percent) for point in points))
        yield {
            "attempt": attempt,
            "rank": pod.get("rank", 0),
            "started_at": format_utc(started_at),
            "seconds": [point.offset / SECOND for point in points],
            "cpus": [point.cpus for point in points],
            "mem_bytes": [point.mem for point in points],
            "gpu_percent": [[_item(point.gpu_percent, gpu) for point in points] for gpu in gpus],
            "gpu_mem_bytes": [[_item(point.gpu_mem, gpu) for point in points] for gpu in gpus],
        }


def _with_gaps(meter: Meter, ran: Millis) -> Iterator[Point]:
    """With an empty point for each stretch that no sample stands for."""
    reached = 0
    for point in meter.points:
        if (start := point.offset - point.span) > reached:
            yield Point(start, start - reached, None, None, (), ())
        yield point
        reached = point.offset
    if ran - reached > LONGEST_GAP * meter.reading.get("interval", ran):
        yield Point(ran, ran - reached, None, None, (), ())


def _item(values: Any, index: int) -> Any:
    return values[index] if index < len(values) else None
