"""`adopt`, `scan` and `nodes`."""

import sys
from typing import Unpack

import click

from jobtracker.cli.following import INTERRUPTED, Cancelling, progress_of
from jobtracker.cli.options import connected, formatted
from jobtracker.cli.output import Column, Row, local_time, note, print_rows, warn
from jobtracker.cli.progress import deferred_interrupt
from jobtracker.client.connection import Connection
from jobtracker.client.waiting import Waiter
from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import refuse_empty
from jobtracker.domain.requests.nodes import FAIL, UNCHECKED, NewScan, ScanPlan

_RESULTS = (
    Column("node", "NODE"),
    Column("result", "RESULT", coloured=True),
    Column("job", "JOB", right=True),
    Column("message", "MESSAGE", may_cut=True),
)
_PLAN = (Column("node", "NODE"), Column("plan", "PLAN", may_cut=True))
_AVOIDED = (
    Column("node", "NODE"),
    Column("check", "CHECK"),
    Column("job", "JOB", right=True),
    Column("failed_at", "FAILED", local_time),
)
_selector = click.option("-l", "--selector", metavar="SELECTOR", help="Only those with these Kubernetes labels.")


@click.command()
@_selector
@connected
def adopt(connection: Connection, selector: str | None) -> None:
    """Follow Jobs that others made, changing nothing in them, and print their new ids."""
    refuse_empty("--selector", [] if selector is None else [selector])
    if ids := connection.cluster.adopt_jobs({"selector": selector or ""})["ids"]:
        print("\n".join(ids))
    else:
        note("no Job matches that is not already tracked")


@click.command()
@click.argument("check")
@click.argument("more_nodes", metavar="", nargs=-1)
@click.option("--machine-type", metavar="T", help="Only nodes of this instance type.")
@click.option("--node", "nodes", metavar="NAME...", multiple=True, help="Only these nodes.")
@_selector
@click.option("--timeout", metavar="D", help="After this long, what has not ended counts as not checked.")
@click.option("--skip-busy", is_flag=True, help="Leave out nodes whose GPUs are in use.")
@click.option("--label-nodes", is_flag=True, help="Also write the results on the nodes.")
@click.option("--dry-run", is_flag=True, help="Only say what would be checked.")
@formatted
@connected
def scan(
    connection: Connection, more_nodes: tuple[str, ...], label_nodes: bool, form: str, **options: Unpack[NewScan]
) -> None:
    """Run a check from the config on each node, or on pairs of nodes.

    Exits 1 if a node failed or could not be checked. New jobs avoid one that failed. Ctrl-C cancels the scan.
    """
    if more_nodes and not options["nodes"]:
        raise UserError(f"`scan` takes one check. To name nodes, write --node {' '.join(more_nodes)}.")
    service = connection.nodes
    with deferred_interrupt() as interrupted, Waiter(connection) as waiter:
        plan = service.start_scan({**options, "nodes": [*options["nodes"], *more_nodes]})
        for text in plan.get("notes", ()):
            note(text)
        if plan["id"] is None:
            print_rows(_planned(plan), _PLAN, form)
            return
        number = int(plan["id"])
        note(
            f"checking {len(plan['nodes'])} nodes; `jobtracker history --label scan={number}` lists its jobs",
            f"Scan {number}",
        )
        remedy = f"`jobtracker history --label scan={number}` says how its jobs stand."
        cancelling = Cancelling(waiter, interrupted, f"scan {number}", lambda: service.cancel_scan(number), remedy)
        with cancelling, progress_of(waiter) as progress:
            for status in waiter.scan_statuses(number):
                progress.show(status["jobs_ended"], status["jobs"], "checks have ended")
                if status["results"] is None:
                    cancelling.cancel_if_interrupted()
        waiter.finish()
    results = status["results"] or []
    for found in results:
        found.pop("suspect", None)
    print_rows(results, _RESULTS, form)
    sys.stdout.flush()
    if unchecked := [found["node"] for found in results if found["result"] == UNCHECKED]:
        warn(f"not checked: {', '.join(unchecked)}")
    if label_nodes:
        with Waiter(connection) as waiter:
            waiter.insist(lambda: service.label_nodes(number))
    sys.exit(INTERRUPTED if cancelling.is_done else int(any(found["result"] in (FAIL, UNCHECKED) for found in results)))


def _planned(plan: ScanPlan) -> list[Row]:
    steps = dict.fromkeys(plan["nodes"], "check with a node that has passed")
    for nodes in plan["first_jobs"]:
        steps |= {node: " with ".join(["check", *(other for other in nodes if other != node)]) for node in nodes}
    steps |= {found["node"]: f"leave out: {found['message']}" for found in plan["left_out"]}
    return [{"node": node, "plan": step} for node, step in sorted(steps.items())]


@click.group()
def nodes() -> None:
    """List or clear the nodes that jobs avoid."""


@nodes.command("list")
@formatted
@connected
def list_nodes(connection: Connection, form: str) -> None:
    """List the nodes whose latest check failed."""
    print_rows(connection.nodes.list_avoided_nodes()["nodes"], _AVOIDED, form)


@nodes.command()
@click.argument("names", metavar="NODE...", nargs=-1, required=True)
@connected
def clear(connection: Connection, names: tuple[str, ...]) -> None:
    """Let new jobs run on these nodes again."""
    connection.nodes.clear_nodes({"nodes": list(names)})
