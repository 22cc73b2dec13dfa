"""The rows of `report`: each group's usage with its cost and its share of the cluster, in order, and their total."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple, cast

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.filters import JobFilter, split_commas
from jobtracker.domain.json import Json
from jobtracker.domain.units import GIB, HOUR, Millis
from jobtracker.domain.usage.totals import Used
from jobtracker.queries.capacity import Capacity
from jobtracker.queries.reporting.allocation import PERIODS, Allocation
from jobtracker.queries.reporting.groups import Group, added_up
from jobtracker.queries.reporting.measurements import Measurements
from jobtracker.queries.view import StoreView
from jobtracker.store import measured

if TYPE_CHECKING:
    from jobtracker.domain.requests.report import Report

DIMENSIONS = ("user", "account", "name", "node", "image", *PERIODS)
_SUSPECT_BELOW = 0.01
# The table's headings.
_ALIASES = {
    "success": "success_rate",
    "cpu-h": "cpu_hours",
    "gib-h": "memory_gib_hours",
    "gpu-h": "gpu_hours",
    "failed-h": "failed_hours",
    "wait": "median_wait_seconds",
    "wait-95": "p95_wait_seconds",
    "share": "capacity_share",
    "cpu-eff": "cpu_efficiency",
    "mem-eff": "mem_efficiency",
    "gpu-use": "gpu_percent",
    "idle-h": "idle_gpu_hours",
    "read-h": "measured_gpu_hours",
}


class Site(NamedTuple):
    """From the config: `[rates]`, the rate of each GPU type that has one, and the cluster's and this machine's GPUs."""

    rates: Mapping[str, float] = {}
    gpu_rates: Mapping[str, float] = {}
    gpus: float | None = None
    local_gpus: int = 0


def report(view: StoreView, by: str, wanted: JobFilter, site: Site, now: Millis, sort: Sequence[str] = ()) -> Report:
    """A row for each group. The filter's `since` and `until` are the period, and its other fields choose the jobs."""
    dimensions = _dimensions(by)
    order = [_sort_key(text, dimensions) for text in split_commas(sort)]
    period = next((name for name in dimensions if name in PERIODS), None)
    others = [name for name in dimensions if name != period]
    priced = [name for name, rate in site.gpu_rates.items() if rate != site.rates.get("gpu_hour", 0)]
    rows: list[Json] = []
    groups = []
    with view.snapshot():
        allocation = Allocation(view, wanted, now, priced)
        capacity = Capacity(view, site.gpus, wanted.since, now, site.local_gpus)
        measurements = Measurements(view, wanted, others, now)
        for title, since, until in allocation.periods(period):
            available, found = capacity.gpu_time(since, until), allocation.groups(others, since, until)
            measurements.add_to(found, since, until)
            for key, group in found.items():
                names = dict(zip(others, key, strict=True))
                rows.append({name: names.get(name, title) for name in dimensions} | _figures(group, site, available))
                groups.append(group)
    if dimensions == ["node"]:
        _mark_suspects(rows)
    _put_in_usual_order(rows, dimensions)
    for column, descending in reversed(order):
        known = sorted((row for row in rows if row[column] is not None), key=itemgetter(column), reverse=descending)
        rows = known + [row for row in rows if row[column] is None]
    total = _figures(added_up(groups), site, capacity.gpu_time(allocation.since, allocation.until))
    return cast("Report", {"rows": rows, "total": total})


def _dimensions(by: str) -> list[str]:
    names = [name.strip() for name in by.split(",")]
    for name in names:
        if name not in DIMENSIONS and not (name.startswith("label:") and name != "label:"):
            raise UserError(f"{quote(name)} is not a way to group. {suggest(name, [*DIMENSIONS, 'label:KEY'])}")
    if len(names) > 2 or len(set(names)) < len(names) or set(names) == set(PERIODS):
        raise UserError(f"Cannot group by {quote(by)}. Give one way or two different ones, such as user,month.")
    return names


def _sort_key(text: str, dimensions: list[str]) -> tuple[str, bool]:
    """A key of the rows, and whether the order is descending."""
    known, name = [*dimensions, *_figures(Group(), Site(), None)], text.lstrip("-+")
    name = name if name in known else _ALIASES.get(name.lower(), name.lower())
    if name not in known:
        raise UserError(f"{quote(text)} is not a column of this report. {suggest(name, known)}")
    return name, text.startswith("-")


def _put_in_usual_order(rows: list[Json], dimensions: list[str]) -> None:
    """Days and months go by date, and all else by use, the largest first."""
    first, last = dimensions[0], dimensions[-1]
    whole: dict[str | None, Counter[str]] = defaultdict(Counter)
    for row in rows:
        whole[row[first]].update(gpu_hours=row["gpu_hours"], cpu_hours=row["cpu_hours"])

    def rank(dimension: str, name: str | None, used: Mapping[str, float]) -> tuple[object, ...]:
        size = () if dimension in PERIODS else (-used["gpu_hours"], -used["cpu_hours"])
        return *size, name or "", name is None

    rows.sort(key=lambda row: (rank(first, row[first], whole[row[first]]), rank(last, row[last], row)))


def _figures(group: Group, site: Site, available: float | None) -> Json:
    sums = group.sums
    judged = sums["succeeded"] + sums["failed"]
    hours = {
        "cpu_hours": sums["cpu_time"] / HOUR,
        "memory_gib_hours": sums["mem_time"] / GIB / HOUR,
        "gpu_hours": sums["gpu_time"] / HOUR,
        "run_hours": sums["run_time"] / HOUR,
        "failed_hours": sums["failed_time"] / HOUR,
    }
    cost = sum(hours[f"{name}s"] * rate for name, rate in site.rates.items())
    for gpu_type, time in group.gpu_time_by_type.items():
        cost += time / HOUR * (site.gpu_rates[gpu_type] - site.rates.get("gpu_hour", 0))
    median, p95 = (None if wait is None else wait / 1000 for wait in group.wait_percentiles())
    return {
        "jobs": round(sums["jobs"]),
        "succeeded": round(sums["succeeded"]),
        "failed": round(sums["failed"]),
        "success_rate": round(sums["succeeded"] / judged, 6) if judged else None,
        **{name: _rounded(amount, 9) for name, amount in hours.items()},
        "median_wait_seconds": median,
        "p95_wait_seconds": p95,
        "cost": _rounded(cost, 6) if site.rates or site.gpu_rates else None,
        "capacity_share": _rounded(sums["gpu_time"] / available, 12) if available else None,
        **_measured_figures(Used(**dict(zip(measured.SUMS, group.measured, strict=True)))),  # type: ignore[arg-type]
    }


def _measured_figures(used: Used) -> Json:
    gpu_hours = {"idle_gpu_hours": used.gpu_idle / HOUR, "measured_gpu_hours": used.gpu_measured / HOUR}
    ratios = {"cpu_efficiency": used.cpu_efficiency, "mem_efficiency": used.mem_efficiency}
    return {
        **{name: None if ratio is None else _rounded(ratio, 6) for name, ratio in ratios.items()},
        "gpu_percent": used.gpu_percent,
        **{name: _rounded(hours, 9) if used.gpu_measured else None for name, hours in gpu_hours.items()},
    }


def _rounded(amount: float, places: int) -> float:
    return round(max(0.0, amount), places)


def _mark_suspects(rows: list[Json]) -> None:
    """A node is suspect if it fails at least twice as often as the others, and chance hardly explains that."""
    all_failed, all_judged = sum(row["failed"] for row in rows), sum(row["failed"] + row["succeeded"] for row in rows)
    for row in rows:
        failed, judged = row["failed"], row["failed"] + row["succeeded"]
        usual = (all_failed - failed + 0.5) / (all_judged - judged + 1)
        often = judged < all_judged and failed >= max(3, 2 * usual * judged)
        row["suspect"] = often and _chance_of_at_least(failed, judged, usual) < _SUSPECT_BELOW
        # A program may read the CSV by position, and these are the newer columns.
        for key in ("capacity_share", *_measured_figures(Used())):
            row[key] = row.pop(key)


def _chance_of_at_least(count: int, trials: int, rate: float) -> float:
    def chance(hits: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(hits + 1) - math.lgamma(trials - hits + 1)
        return math.exp(ways + hits * math.log(rate) + (trials - hits) * math.log1p(-rate))

    return sum(map(chance, range(count, trials + 1)))
