"""`report`."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from jobtracker.cli.options import connected, filtered, formatted
from jobtracker.cli.output import Column, Row, print_rows, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.filters import FilterTexts

_BAR = 16
_EIGHTHS = " ▏▎▍▌▋▊▉"


def _amount(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}" if 0 < value < 1 else f"{value:,.1f}"


def _wait(seconds: float | None) -> str:
    for unit, size in (("h", 3600), ("m", 60)):
        if seconds and seconds >= 1.5 * size:
            return f"{seconds / size:.1f}{unit}"
    return "-" if seconds is None else f"{seconds:.0f}s"


def _bar(share: float) -> str:
    whole, eighths = divmod(round(share * _BAR * 8), 8)
    return "█" * whole + _EIGHTHS[eighths].strip() if sys.stdout.encoding.lower().startswith("utf") else "#" * whole


_REPORT = (
    Column("jobs", "JOBS", "{:,}".format, right=True),
    Column("success_rate", "SUCCESS", lambda rate: "-" if rate is None else f"{rate:.0%}", right=True),
    Column("cpu_hours", "CPU-H", _amount, right=True),
    Column("memory_gib_hours", "GIB-H", _amount, right=True, drop_order=3),
    Column("gpu_hours", "GPU-H", _amount, right=True),
    Column("failed_hours", "FAILED-H", _amount, right=True, drop_order=1),
    Column("median_wait_seconds", "WAIT", _wait, right=True),
    Column("p95_wait_seconds", "WAIT-95", _wait, right=True, drop_order=2),
)


@click.command()
@click.option(
    "--by", default="user", metavar="GROUP", help="user (default), account, name, node, image, day or label:KEY."
)
@filtered
@click.option("-n", "--no-header", is_flag=True, help="Leave out the heading.")
@formatted
@connected
def report(connection: Connection, by: str, filters: FilterTexts, no_header: bool, form: str) -> None:
    """Add up usage over a period: jobs, hours, failures, waiting and cost.

    Every attempt counts, running ones too, cut to the period from --since to --until.
    """
    rows: Sequence[Row] = connection.history.report_usage({**filters, "by": by})["rows"]
    columns = [Column(by, by.upper(), may_cut=True), *_REPORT]
    if any(row["cost"] is not None for row in rows):
        columns.append(Column("cost", "COST", "{:,.2f}".format, right=True))
    if form == "table" and sys.stdout.isatty():
        measure = next((key for key in ("gpu_hours", "cpu_hours") if any(row[key] for row in rows)), "jobs")
        most = max((row[measure] for row in rows), default=0) or 1
        title = next(column.title for column in columns if column.key == measure)
        rows = [{**row, "bar": row[measure] / most} for row in rows]
        columns.append(Column("bar", title, _bar, may_cut=True))
    print_rows(rows, columns, form, header=not no_header)
    sys.stdout.flush()
    for row in (row for row in rows if row.get("suspect")):
        warn(f"jobs fail unusually often on {row['node']}: {row['failed']} of {row['failed'] + row['succeeded']}")
