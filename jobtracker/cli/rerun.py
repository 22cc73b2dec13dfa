"""`rerun`."""

from contextlib import nullcontext
from typing import Any

import click

from jobtracker.cli.job_options import drafts_from, job_parameters
from jobtracker.cli.options import FILTER_OPTIONS, connected, filters_from
from jobtracker.cli.submit import owning_up_if_interrupted, print_receipt
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.requests.jobs import Rerun
from jobtracker.domain.states import JobId

# These are both job options and filters, by the name of each.
_EITHER = {"name": "name", "account": "account", "labels": "label", "image": "image"}


class _WithCommandAfterDashes(click.Command):
    """Ids and options come in any order, so only `--` can show where a command begins."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own, command = (args[: args.index("--")], args[args.index("--") + 1 :]) if "--" in args else (args, [])
        rest = super().parse_args(ctx, own)
        ctx.params["command"] = tuple(command)
        return rest


def _parameters() -> list[click.Parameter]:
    options = [one for one in job_parameters() if isinstance(one, click.Option)]
    taken = {flag for option in options for flag in option.opts}
    filters = [
        click.Option([*(flag for flag in flags if flag not in taken), name], metavar=metavar, multiple=True, help=text)
        for name, flags, metavar, text in FILTER_OPTIONS
        if name not in _EITHER.values()
    ]
    return [
        click.Argument(["ids"], metavar="[ID]... [-- COMMAND...]", nargs=-1),
        click.Option(["--failed"], is_flag=True, help="Only the tasks that failed, timed out or were cancelled."),
        click.Option(["--with-dependents"], is_flag=True, help="Also the jobs that were cancelled for their failure."),
        *filters,
        *options,
    ]


@click.command(cls=_WithCommandAfterDashes, params=_parameters())
@connected
def rerun(
    connection: Connection, ids: tuple[str, ...], failed: bool, with_dependents: bool, dry_run: bool, **options: Any
) -> None:
    """Submit jobs again, with any options changed, and print the new ids.

    With no ID, filters choose among your jobs that have ended. Then --name, --account, --label and --image are filters.

    \b
    jobtracker rerun 12 --mem 32G --code .
    jobtracker rerun 12 --with-dependents -- python fit.py --lr 0.01
    jobtracker rerun --name 'sweep*' --reason OutOfMemory --since today --mem 32G
    """
    named = [text for given in ids for text in given.split(",")]
    for text in named[1:]:
        if not text[:1].isdigit():
            raise UserError(f"{quote(text)} is not a job id. Put a new command after --.")
    for key, name in _EITHER.items():
        given = () if named else options.pop(key) or ()
        options[f"filter_{name}"] = [given] if isinstance(given, str) else given
    filters = filters_from(
        {name: options.pop(f"filter_{name}" if name in _EITHER.values() else name) for name, *_ in FILTER_OPTIONS}
    )
    draft, *others = drafts_from(connection, options, dry_run=dry_run)
    if others:
        raise UserError(f"`rerun` takes one job's keys, and there are {len(others) + 1}. Use `submit`.")
    body: Rerun = {"failed": failed}
    # An earlier daemon refuses keys that it does not know.
    if with_dependents or dry_run or draft.request:
        body = {**body, "with_dependents": with_dependents, "dry_run": dry_run, "options": draft}
    with nullcontext() if dry_run else owning_up_if_interrupted():
        if len(named) == 1 and not filters:
            print_receipt(connection.jobs.rerun_job(JobId.parse(named[0]), body))
        else:
            print_receipt(connection.jobs.rerun_jobs({"ids": named, "filters": filters, **body}))
