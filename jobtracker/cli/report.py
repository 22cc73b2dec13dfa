"""`report`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, cast

import click

from jobtracker.cli.options import connected, filtered, formatted
from jobtracker.cli.output import Column, Row, print_rows, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.filters import FilterTexts, refuse_empty

if TYPE_CHECKING:
    from jobtracker.domain.requests.report import ReportQuery

Show = Callable[[float | None], str]

_FRACTIONS = ("success_rate", "capacity_share")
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


def _columns(rows: Sequence[Row]) -> list[Column]:
    def number(key: str, title: str, fewest: int = 1, drop_order: int = 0) -> Column:
        values = [row.get(key) for row in rows]
        show = _with_even_decimals(values, fewest, *((100, "%") if key in _FRACTIONS else (1, "")))
        return Column(key, title, show, right=True, drop_order=drop_order)

    if_known = [number("cost", "COST", 2), number("capacity_share", "SHARE")]
    return [
        Column("jobs", "JOBS", "{:,}".format, right=True),
        number("success_rate", "SUCCESS", 0),
        number("cpu_hours", "CPU-H"),
        number("memory_gib_hours", "GIB-H", drop_order=3),
        number("gpu_hours", "GPU-H"),
        number("failed_hours", "FAILED-H", drop_order=1),
        Column("median_wait_seconds", "WAIT", _wait, right=True),
        Column("p95_wait_seconds", "WAIT-95", _wait, right=True, drop_order=2),
        *(column for column in if_known if any(row.get(column.key) is not None for row in rows)),
    ]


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
    """Add up usage over a period: jobs, hours, failures, waiting, cost and share of the cluster.

    Every attempt counts, running ones too, cut to the period from --since to --until.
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
    columns = [*(Column(name, name.upper(), may_cut=True) for name in names), *_columns([*rows, *footer])]
    if form == "table" and sys.stdout.isatty() and not only_total:
        measure = next((key for key in ("gpu_hours", "cpu_hours") if any(row[key] for row in rows)), "jobs")
        most = max((row[measure] for row in rows), default=0) or 1
        title = next(column.title for column in columns if column.key == measure)
        rows = [{**row, "bar": row[measure] / most} for row in rows]
        columns.append(Column("bar", title, lambda share: _bar(share or 0), may_cut=True))
    print_rows([*rows, *footer], columns, form, header=not no_header)
    sys.stdout.flush()
    for row in (row for row in rows if row.get("suspect")):
        warn(f"jobs fail unusually often on {row['node']}: {row['failed']} of {row['failed'] + row['succeeded']}")
