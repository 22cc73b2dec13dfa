"""`cancel`, `suspend`, `resume` and `update`."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import click

from jobtracker.cli.options import Decorator, connected, filtered, parsed, together
from jobtracker.cli.output import note, warn
from jobtracker.client.connection import Connection
from jobtracker.client.submitter import begin_in_utc
from jobtracker.domain.errors import plural
from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.json import Json
from jobtracker.domain.options import FLAGS, UPDATABLE
from jobtracker.domain.requests.jobs import Receipt, Selection, Update
from jobtracker.domain.states import JobId
from jobtracker.domain.units import parse_limit_change

_ids = click.argument("ids", metavar="[ID]...", nargs=-1)


def _change(request: Callable[[], Receipt], label: str, *, repeatable: bool = True) -> None:
    try:
        receipt = request()
    except KeyboardInterrupt:
        advice = "The same command goes on with the rest." if repeatable else "See `jobtracker events` first."
        warn(f"Interrupted, and some of the jobs may have been changed. {advice}")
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
@click.option("--signal", metavar="NAME", help="Only send this signal, such as USR1, to the jobs that run.")
@filtered
@connected
def cancel(connection: Connection, ids: tuple[str, ...], filters: FilterTexts, force: bool, signal: str | None) -> None:
    """Cancel jobs, by id or by filter."""
    selection: Selection = {**_selection(ids, filters), "force": force}
    if signal is None:
        _change(lambda: connection.jobs.cancel_jobs(selection), "Asked to cancel")
    else:
        _change(
            lambda: connection.jobs.cancel_jobs({**selection, "signal": signal}), "Asked to signal", repeatable=False
        )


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


def _update_option(key: str) -> Decorator:
    flag = FLAGS[key]
    text = {
        "time": "The new limit, counted from the attempt's start; or +D or -D.",
        "dependency": "In place of all that it has; '' for none.",
    }.get(key, flag.help.partition(" Default")[0])
    return click.option(*flag.names.split(), key, metavar=flag.metavar, multiple=flag.repeatable, help=text)


@click.command()
@click.argument("job_id", metavar="ID")
@together(*map(_update_option, UPDATABLE))
@connected
def update(connection: Connection, job_id: str, **options: Any) -> None:
    """Change a waiting job, or the time limit of one that runs."""
    changes: Json = {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}
    changes = {key: value for key, value in changes.items() if value not in (None, [])}
    if "time" in changes:
        parsed("--time", parse_limit_change, changes["time"])
    if "begin" in changes:
        changes["begin"] = parsed("--begin", begin_in_utc, changes["begin"])
    label = "Time limit changed" if changes.keys() == {"time"} else "Updated"
    request = partial(connection.jobs.update_job, JobId.parse(job_id), cast(Update, changes))
    _change(request, label, repeatable=changes.get("time", "0")[:1] not in "+-")
