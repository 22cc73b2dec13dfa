"""`cancel`, `suspend`, `resume` and `update`."""

from collections.abc import Callable

import click

from jobtracker.cli.options import connected, filtered, parsed
from jobtracker.cli.output import note, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import plural
from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.requests.jobs import Receipt, Selection
from jobtracker.domain.states import JobId
from jobtracker.domain.units import parse_time_limit

_ids = click.argument("ids", metavar="[ID]...", nargs=-1)


def _change(request: Callable[[], Receipt], label: str) -> None:
    try:
        receipt = request()
    except KeyboardInterrupt:
        warn("Interrupted, and some of the jobs may have been changed. The same command goes on with the rest.")
        raise
    ids = receipt["ids"]
    if ids:
        note(" ".join(ids) if len(ids) <= 10 else plural(len(ids), "job"), label)
    for text in receipt["notes"]:
        note(text)
    warn(receipt.get("warning"))


def _selection(ids: tuple[str, ...], filters: FilterTexts) -> Selection:
    return {"ids": [text for given in ids for text in given.split(",")], "filters": filters}


@click.command()
@_ids
@click.option("--force", is_flag=True, help="End it without seeing its work stop: for a node or cluster that is gone.")
@filtered
@connected
def cancel(connection: Connection, ids: tuple[str, ...], filters: FilterTexts, force: bool) -> None:
    """Cancel jobs, by id or by filter."""
    _change(lambda: connection.jobs.cancel_jobs({**_selection(ids, filters), "force": force}), "Asked to cancel")


@click.command()
@_ids
@filtered
@connected
def suspend(connection: Connection, ids: tuple[str, ...], filters: FilterTexts) -> None:
    """Stop jobs' work and hold them, keeping their volumes."""
    _change(lambda: connection.jobs.suspend_jobs(_selection(ids, filters)), "Asked to suspend")


@click.command()
@_ids
@filtered
@connected
def resume(connection: Connection, ids: tuple[str, ...], filters: FilterTexts) -> None:
    """Let suspended or held jobs start a new attempt."""
    _change(lambda: connection.jobs.resume_jobs(_selection(ids, filters)), "Asked to resume")


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("-t", "--time", metavar="D", required=True, help="The new limit, counted from the attempt's start.")
@connected
def update(connection: Connection, job_id: str, time: str) -> None:
    """Change a job's time limit, also while it runs."""
    parsed("--time", parse_time_limit, time)
    _change(lambda: connection.jobs.update_job(JobId.parse(job_id), {"time": time}), "Time limit changed")
