"""`top`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from jobtracker.cli import figures
from jobtracker.cli.history import watch
from jobtracker.cli.options import connected, filtered, formatted
from jobtracker.cli.output import (
    Column,
    Row,
    clock_time,
    local_time,
    note,
    print_json,
    print_rows,
    print_table,
    warn,
    with_local_times,
)
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.units import MINUTE, SECOND, format_duration
from jobtracker.domain.usage.idle import is_warning

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobUsage, UsageNow
    from jobtracker.domain.requests.nodes import NodeUsage

_SCREENFUL = 50
_JOBS = (
    Column("id", "ID", right=True),
    Column("name", "NAME", may_cut=True),
    Column("user", "USER"),
    Column("state", "STATE", coloured=True),
    Column("reason", "REASON", drop_order=3),
    Column("tasks", "TASKS", right=True, drop_order=4),
    Column("gpus", "GPUS", right=True),
    Column("gpu_use", "GPU USE", right=True),
    Column("cpus_now", "CPU USE", figures.cpus, right=True, drop_order=1),
    Column("mem_now_bytes", "MEM USE", figures.size, right=True, drop_order=1),
    Column("age_seconds", "AGE", clock_time, right=True),
    Column("time_left_seconds", "LEFT", clock_time, right=True),
    Column("expected_start_at", "STARTS BY", local_time, drop_order=2),
    Column("chief_node", "CHIEF", may_cut=True, drop_order=2),
    Column("chief_host_ip", "HOST IP", drop_order=5),
)
# A table has one of these only if some job has a figure for it.
_USE = ("gpu_use", "cpus_now", "mem_now_bytes")
_USERS = (
    Column("user", "USER"),
    *(
        Column(key, key.upper().replace("_", " "), right=True)
        for key in ("running", "pending", "suspended", "gpus_requested", "gpus_allocated")
    ),
)
_NODES = (
    Column("node", "NODE"),
    Column("status", "STATUS"),
    Column("gpus", "GPUS", right=True),
    Column("gpus_allocated", "GPUS ALLOCATED", right=True),
)
_VIEWS = {"job": _JOBS, "user": _USERS, "node": _NODES}


@click.command()
@click.option("--by", type=click.Choice(list(_VIEWS)), help="Only this table. Default: all of them.")
@click.option("--watch", "watching", is_flag=True, help="Draw it again every 2 s.")
@filtered
@formatted
@connected
def top(connection: Connection, filters: FilterTexts, by: str | None, watching: bool, form: str) -> None:
    """Show what runs and waits now, by job, by user and by node. The queue is in order."""

    def draw() -> None:
        usage, status = connection.history.usage_now(filters), connection.history.status()
        wants_nodes = by == "node" or (
            by is None and not filters and status["uses_cluster"] and form in ("table", "json")
        )
        nodes = connection.nodes.list_nodes()["nodes"] if wants_nodes else None
        if by == "node" and nodes is None:
            note("the nodes cannot be listed; `jobtracker doctor` says why")
        if form == "table":
            _print_tables(usage, nodes or [], by)
        elif form == "json" and by is None:
            print_json({**usage, "nodes": nodes})
        else:
            rows: dict[str, Sequence[Row]] = {"job": usage["jobs"], "user": usage["users"], "node": nodes or []}
            print_rows(rows[by or "job"], _VIEWS[by or "job"], form)
        sys.stdout.flush()
        for job in usage["jobs"] if form == "table" and by in (None, "job") else ():
            if is_warning(message := job.get("message") or ""):
                warn(f"job {job['id']}: {with_local_times(message)}")
        if pause := usage["pause"]:
            reason = f": {pause['reason']}" if pause["reason"] else ""
            note(f"{pause['by']} has paused the queue from {local_time(pause['at'])}{reason}")
        warn(status["warning"])

    if watching and form != "table":
        raise UserError("--watch draws tables. Leave out --json and --format.")
    if filters and by == "node":
        raise UserError("The filters choose jobs, and --by node counts every pod. Leave out one or the other.")
    watch(connection, draw) if watching else draw()


def _print_tables(usage: UsageNow, nodes: list[NodeUsage], by: str | None) -> None:
    jobs = usage["jobs"] if by else usage["jobs"][:_SCREENFUL]
    tables: dict[str, Sequence[Row]] = {
        "job": [
            {**job, "gpus": f"{job['gpus_allocated']}/{job['gpus_requested']}", "gpu_use": _gpu_use(job)}
            for job in jobs
        ],
        "user": usage["users"],
        "node": [{**node, "status": _node_status(node)} for node in nodes],
    }
    for position, view in enumerate([by] if by else [view for view, rows in tables.items() if rows or view == "job"]):
        if position:
            print()
        rows = tables[view]
        unused = {key for key in _USE if all(row.get(key) is None for row in rows)}
        print_table(rows, [column for column in _VIEWS[view] if column.key not in unused])
    if len(jobs) < len(usage["jobs"]):
        sys.stdout.flush()
        note(f"there are more than these {len(jobs)} jobs; --by job shows all")


def _gpu_use(job: JobUsage) -> str | None:
    """An older daemon sends none."""
    if (idle := round((job.get("gpu_idle_seconds") or 0) * SECOND)) >= MINUTE:
        return f"idle {format_duration(idle // MINUTE * MINUTE)}"
    return None if job.get("gpu_percent_now") is None else figures.percent(job["gpu_percent_now"])


def _node_status(node: NodeUsage) -> str:
    if not node["ready"]:
        return "not ready"
    return "cordoned" if node["cordoned"] else "avoided" if node["avoided"] else "ready"
