"""`history`."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, cast

import click

from jobtracker.cli import figures
from jobtracker.cli.options import absolute, connected, filtered, formatted
from jobtracker.cli.output import Column, clock_time, local_time, note, print_csv, print_table, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import FilterTexts, with_ids
from jobtracker.domain.units import format_size
from jobtracker.queries.columns import COLUMNS, job_column

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import HistoryRequests, JobSummary, Listing

_SCREENFUL = 50
_WATCH_SECONDS = 2
_SPECIAL = (
    Column("id", "ID", right=True),
    Column("name", "NAME", may_cut=True),
    Column("user", "USER", may_cut=True),
    Column("state", "STATE", coloured=True),
    Column("reason", "REASON", may_cut=True),
    Column("message", "MESSAGE", may_cut=True),
    Column("labels", "LABELS", may_cut=True),
    Column("result", "RESULT", may_cut=True),
    Column("exit_code", "EXIT", right=True),
    Column("submitted_at", "SUBMITTED", local_time),
    Column("started_at", "STARTED", local_time),
    Column("ended_at", "ENDED", local_time),
    Column("elapsed_seconds", "ELAPSED", clock_time, right=True),
    Column("time_limit_seconds", "TIMELIMIT", clock_time, right=True),
    Column("mem_bytes", "MEM", lambda size: format_size(size) if size else "-", right=True),
    Column("cpu_seconds", "TOTALCPU", clock_time, right=True),
    Column("mem_peak_bytes", "MEM_PEAK", figures.size, right=True),
    Column("gpu_percent", "GPU_USE", figures.percent, right=True),
    Column("attempt_count", "ATTEMPTS", right=True),
    Column("node_names", "NODELIST", may_cut=True),
    *(Column(key, key.upper(), right=True) for key in ("nodes", "cpus", "gpus", "total_gpus")),
)
_BY_KEY = {key: Column(key, key.upper()) for key in COLUMNS} | {column.key: column for column in _SPECIAL}
# The default columns, each with its `drop_order`: on a narrow terminal, the highest is left out first.
_USUAL = {
    "id": 0,
    "name": 0,
    "user": 0,
    "state": 0,
    "reason": 0,
    "exit_code": 2,
    "submitted_at": 1,
    "elapsed_seconds": 0,
    "gpus": 3,
    "node_names": 4,
}


def watch(connection: Connection, draw: Callable[[], None]) -> None:
    """Clear the screen and draw it again, until Ctrl-C."""
    try:
        with connection.outlasting_restarts():
            while True:
                print("\x1b[H\x1b[2J" if sys.stdout.isatty() else "", end="")
                draw()
                sys.stdout.flush()
                time.sleep(_WATCH_SECONDS)
    except KeyboardInterrupt:
        return


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@filtered
@click.option("--as-of", metavar="TIME", help="The jobs as they stood then.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**12),
    metavar="N",
    help="At most N; 0 is all. Default: 50 in a table, else all.",
)
@click.option("--sort", metavar="COLUMNS", help="Order by these; a leading - reverses. Default: newest first.")
@click.option(
    "-o",
    "--columns",
    metavar="COLUMNS",
    help="JSON keys, sacct's names, time, mem, cpu_seconds, mem_peak_bytes, gpu_percent, params.K, labels.K or "
    "result.K.",
)
@click.option("-n", "--no-header", "--noheader", is_flag=True, help="Leave out the heading.")
@click.option("--tasks", is_flag=True, help="In a table, a row for each task of an array.")
@click.option("--watch", "watching", is_flag=True, help="Draw the table again every 2 s.")
@formatted
@connected
def history(
    connection: Connection,
    ids: tuple[str, ...],
    filters: FilterTexts,
    as_of: str | None,
    limit: int | None,
    sort: str | None,
    columns: str | None,
    no_header: bool,
    tasks: bool,
    watching: bool,
    form: str,
) -> None:
    """List jobs, newest first, long after the cluster has forgotten them.

    With --since or --until, --state means in that state at some time in the period, as in sacct.
    """
    query = cast("Listing", {**with_ids(filters, ids), "sort": [sort] if sort else []})
    if as_of is not None:
        query["as_of"] = absolute("--as-of", as_of)
    keys = list(dict.fromkeys(job_column(name, COLUMNS) for name in columns.split(","))) if columns else None
    if added := [key for key in keys or () if key not in COLUMNS]:
        query["columns"] = added
    # The tasks of an array differ in these.
    tasks |= any(field in f"{sort},{columns}".lower() for field in ("param.", "params.", "result."))

    def draw() -> None:
        if form == "table":
            _print_table(connection.history, query, _SCREENFUL if limit is None else limit, keys, tasks, not no_header)
        else:
            _export(connection.history.export_jobs({**query, "limit": limit or 0}), form, keys, not no_header)
        sys.stdout.flush()
        warn(connection.history.status()["warning"])

    if watching and form != "table":
        raise UserError(
            "--watch draws a table. For a stream of changes, use `jobtracker events --follow --format jsonl`."
        )
    watch(connection, draw) if watching else draw()


def _print_table(
    service: HistoryRequests, query: Listing, most: int, keys: list[str] | None, tasks: bool, header: bool
) -> None:
    # One more than is shown tells whether there are more.
    query = {**query, "limit": most + 1 if most else 0}
    by_task = tasks or any("_" in text for text in query.get("id", ()))
    jobs = list(map(json.loads, service.export_jobs(query))) if by_task else service.summarize_jobs(query)["jobs"]
    columns = (
        [_BY_KEY.get(key) or Column(key, key, may_cut=True) for key in keys]
        if keys
        else [_BY_KEY[key]._replace(drop_order=drop_order) for key, drop_order in _USUAL.items()]
    )
    print_table([job if keys else _at_a_glance(job) for job in jobs[: most or None]], columns, header=header)
    if most and len(jobs) > most:
        sys.stdout.flush()
        note(f"there are more than these {most}; narrow the filters, or raise --limit")


def _at_a_glance(job: JobSummary) -> JobSummary:
    """With the GPUs of all its pods, and an array's tally."""
    # An earlier daemon does not give the total.
    job = {**job, "gpus": job.get("total_gpus", job["gpus"] * job["nodes"])}
    if not (counts := job.get("task_counts")):
        return job
    tally = ", ".join(f"{count} {state.lower()}" for state, count in counts.items())
    return {**job, "id": f"{job['id']}_[{sum(counts.values())}]", "reason": tally}


def _export(lines: Iterator[str], form: str, keys: list[str] | None, header: bool) -> None:
    if form == "csv":
        print_csv(map(json.loads, lines), keys or COLUMNS, header=header)
        return
    if keys or sys.stdout.isatty():
        lines = (json.dumps({key: job[key] for key in keys or job}) for job in map(json.loads, lines))
    opening, joint, closing, if_empty = ("[\n", ",\n", "\n]\n", "[]\n") if form == "json" else ("", "\n", "\n", "")
    write, is_first = sys.stdout.buffer.write, True
    while batch := list(islice(lines, 2000)):
        write(((opening if is_first else joint) + joint.join(batch)).encode())
        is_first = False
    write((if_empty if is_first else closing).encode())
