"""`report`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, cast

import click

from jobtracker.cli.options import connected, filtered, formatted
from jobtracker.cli.output import Column, Row, note, print_rows, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.filters import FilterTexts, refuse_empty, split_commas

if TYPE_CHECKING:
    from jobtracker.domain.requests.report import ReportQuery

Show = Callable[[float | None], str]

_PERCENT_SCALES = {"gpu_percent": 1} | dict.fromkeys(
    ("success_rate", "capacity_share", "cpu_efficiency", "mem_efficiency"), 100
)
_OF_GPUS = ("gpu_percent", "idle_gpu_hours")
# The time after a job's last sample is never measured, so a little is always missing.
_NEARLY_ALL = 0.95
# What a narrow terminal leaves out, first to last. The second part goes only to make room for what was measured.
_LEFT_OUT = ("memory_gib_hours", "p95_wait_seconds", "failed_hours")
_LEFT_OUT_NEXT = (
    *("bar", "median_wait_seconds", "mem_efficiency", "capacity_share", "success_rate", "measured_gpu_hours"),
    *("cpu_efficiency", "cpu_hours"),
)
_BAR = 16
_EIGHTHS = " ▏▎▍▌▋▊▉"


def _with_even_decimals(values: Iterable[float | None], fewest: int, scale: int = 1, unit: str = "") -> Show:
    """Enough decimals for two digits of the smallest value, as far as five digits of the largest allow."""
    powers = [math.floor(math.log10(value * scale)) for value in values if value] or [1]
    places = max(fewest, min(1 - min(powers), 4 - max(*powers, 0)))

    def show(value: float | None) -> str:
        if value is None:
            return "-"
        if value and not round(value * scale, places):
            return f"<{10**-places:.{places}f}{unit}"
        return f"{value * scale:,.{places}f}{unit}"

    return show


def _wait(seconds: float | None) -> str:
    for unit, size in (("h", 3600), ("m", 60)):
        if seconds and seconds >= 1.5 * size:
            return f"{seconds / size:.1f}{unit}"
    return "-" if seconds is None else f"{seconds:.0f}s"


def _bar(share: float) -> str:
    whole, eighths = divmod(round(share * _BAR * 8), 8)
    return "█" * whole + _EIGHTHS[eighths].strip() if sys.stdout.encoding.lower().startswith("utf") else "#" * whole


def _columns(rows: Sequence[Row], sorted_by: Collection[str]) -> list[Column]:
    def number(key: str, title: str, fewest: int = 1) -> Column:
        values = [row.get(key) for row in rows]
        show = _with_even_decimals(values, fewest, _PERCENT_SCALES.get(key, 1), "%" if key in _PERCENT_SCALES else "")
        return Column(key, title, show, right=True)

    def percent(key: str, title: str) -> Column:
        return Column(key, title, lambda value: "-" if value is None else f"{value * _PERCENT_SCALES[key]:,.0f}%", True)

    if_known = [
        number("cost", "COST", 2),
        number("capacity_share", "SHARE"),
        percent("cpu_efficiency", "CPU-EFF"),
        percent("mem_efficiency", "MEM-EFF"),
        percent("gpu_percent", "GPU-USE"),
        number("idle_gpu_hours", "IDLE-H"),
        number("measured_gpu_hours", "READ-H"),
    ]
    known = {column.key for column in if_known if any(row.get(column.key) is not None for row in rows)}
    if not any(map(_is_partly_measured, rows)):
        known.discard("measured_gpu_hours")
    return [
        Column("jobs", "JOBS", "{:,}".format, right=True),
        number("success_rate", "SUCCESS", 0),
        number("cpu_hours", "CPU-H"),
        number("memory_gib_hours", "GIB-H"),
        number("gpu_hours", "GPU-H"),
        number("failed_hours", "FAILED-H"),
        Column("median_wait_seconds", "WAIT", _wait, right=True),
        Column("p95_wait_seconds", "WAIT-95", _wait, right=True),
        *(column for column in if_known if column.key in known or _is_among(column, sorted_by)),
    ]


def _is_among(column: Column, names: Collection[str]) -> bool:
    return column.key in names or column.title.lower() in names


def _with_drop_orders(columns: Sequence[Column], sorted_by: Collection[str]) -> list[Column]:
    is_measured = any(column.key in ("cpu_efficiency", "mem_efficiency", "gpu_percent") for column in columns)
    keys = [*_LEFT_OUT, *(_LEFT_OUT_NEXT if is_measured else ())]
    orders = {key: order for order, key in enumerate(reversed(keys), 1)}
    orders |= {column.key: 0 for column in columns if _is_among(column, sorted_by)}
    return [column._replace(drop_order=orders.get(column.key, 0)) for column in columns]


def _is_partly_measured(row: Row) -> bool:
    return bool((row.get("measured_gpu_hours") or 0) < _NEARLY_ALL * row["gpu_hours"])


def _note_what_was_measured(total: Row) -> None:
    measured, hours = total.get("measured_gpu_hours"), total["gpu_hours"]
    if measured is None:
        note("no GPU was measured in these jobs. `jobtracker usage ID` says why.")
    elif _is_partly_measured(total):
        share = _with_even_decimals([measured / hours], 0, 100, "%")(measured / hours)
        note(f"GPUs were read for only {share} of the GPU-hours (READ-H). GPU-USE and IDLE-H are of that part.")


@click.command()
@click.option(
    "--by",
    "groupings",
    multiple=True,
    metavar="GROUPS",
    help="user (default), account, name, node, image, day, month or label:KEY; or two, such as user,month.",
)
@filtered
@click.option("--sort", multiple=True, metavar="COLUMNS", help="Order by these; a leading - reverses.")
@click.option("--total", "only_total", is_flag=True, help="Only the total of the rows.")
@click.option("-n", "--no-header", is_flag=True, help="Leave out the heading, and the line with the total.")
@formatted
@connected
def report(
    connection: Connection,
    groupings: tuple[str, ...],
    filters: FilterTexts,
    sort: tuple[str, ...],
    only_total: bool,
    no_header: bool,
    form: str,
) -> None:
    """Add up usage over a period: jobs, hours, failures, waiting, cost, share of the cluster and efficiency.

    Every attempt counts, running ones too, cut to the period from --since to --until. To see who leaves GPUs idle, give
    --sort -idle_gpu_hours.
    """
    refuse_empty("--sort", sort)
    if only_total and sort:
        raise UserError("--total gives one row, so there is nothing to sort. Leave out --sort or --total.")
    # A long report by user gives no waits for its total.
    by = ",".join(groupings or ["account" if only_total else "user"])
    query = cast("ReportQuery", {**filters, "by": by})
    if sort:
        query["sort"] = list(sort)
    answer = connection.history.report_usage(query)
    # An earlier daemon gives no total.
    total: Row | None = answer.get("total")
    if only_total and total is None:
        raise TrackerError("The daemon is of an earlier release, which gives no total", "Restart it.")
    rows: Sequence[Row] = [total] if only_total and total else answer["rows"]
    names = [] if only_total else [name.strip() for name in by.split(",")]
    footer = []
    if form == "table" and total and len(rows) > 1 and not no_header:
        footer = [{**total, **dict.fromkeys(names, ""), names[0]: "TOTAL"}]
    sorted_by = {text.lstrip("-+").lower() for text in split_commas(sort)}
    columns = [*(Column(name, name.upper(), may_cut=True) for name in names), *_columns([*rows, *footer], sorted_by)]
    if form == "table" and sys.stdout.isatty() and not only_total:
        measure = next((key for key in ("gpu_hours", "cpu_hours") if any(row[key] for row in rows)), "jobs")
        most = max((row[measure] for row in rows), default=0) or 1
        title = next(column.title for column in columns if column.key == measure)
        rows = [{**row, "bar": row[measure] / most} for row in rows]
        columns.append(Column("bar", title, lambda share: _bar(share or 0), may_cut=True))
    print_rows([*rows, *footer], _with_drop_orders(columns, sorted_by), form, header=not no_header)
    sys.stdout.flush()
    if form == "table" and total and total["gpu_hours"] and any(column.key in _OF_GPUS for column in columns):
        _note_what_was_measured(total)
    for row in (row for row in rows if row.get("suspect")):
        warn(f"jobs fail unusually often on {row['node']}: {row['failed']} of {row['failed'] + row['succeeded']}")
