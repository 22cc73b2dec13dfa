"""`cancel`, `suspend`, `resume` and `update`."""

import click

from jobtracker.cli.options import Params, connected, filtered, parsed
from jobtracker.cli.output import note, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import plural
from jobtracker.domain.json import Json
from jobtracker.domain.units import parse_time_limit

_ids = click.argument("ids", metavar="[ID]...", nargs=-1)


def _report(receipt: Json, label: str) -> None:
    ids = receipt["ids"]
    if ids:
        note(" ".join(ids) if len(ids) <= 10 else plural(len(ids), "job"), label)
    for text in receipt["notes"]:
        note(text)
    warn(receipt.get("warning"))


def _change(connection: Connection, verb: str, ids: tuple[str, ...], filters: Params, force: bool = False) -> None:
    listed = [text for given in ids for text in given.split(",")]
    _report(connection.writer.change(verb, listed, filters, force=force), f"Asked to {verb}")


@click.command()
@_ids
@click.option("--force", is_flag=True, help="End it without seeing its work stop: for a node or cluster that is gone.")
@filtered
@connected
def cancel(connection: Connection, ids: tuple[str, ...], filters: Params, force: bool) -> None:
    """Cancel jobs, by id or by filter."""
    _change(connection, "cancel", ids, filters, force)


@click.command()
@_ids
@filtered
@connected
def suspend(connection: Connection, ids: tuple[str, ...], filters: Params) -> None:
    """Stop jobs' work and hold them, keeping their volumes."""
    _change(connection, "suspend", ids, filters)


@click.command()
@_ids
@filtered
@connected
def resume(connection: Connection, ids: tuple[str, ...], filters: Params) -> None:
    """Let suspended or held jobs start a new attempt."""
    _change(connection, "resume", ids, filters)


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("-t", "--time", metavar="D", required=True, help="The new limit, counted from the attempt's start.")
@connected
def update(connection: Connection, job_id: str, time: str) -> None:
    """Change a job's time limit, also while it runs."""
    parsed("--time", parse_time_limit, time)
    _report(connection.writer.update(job_id, time), "Time limit changed")
