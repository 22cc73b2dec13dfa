"""`submit` and `run`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import click

from jobtracker.cli.job_options import SETTINGS, drafts_from, job_options, print_objects
from jobtracker.cli.options import connected
from jobtracker.cli.output import note, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError
from jobtracker.domain.requests.jobs import Receipt


@contextmanager
def owning_up_if_interrupted() -> Iterator[None]:
    """Around a submission. Whoever presses Ctrl-C would otherwise take it that there is no job."""
    try:
        yield
    except KeyboardInterrupt:
        warn("Interrupted, and the job may have been stored. See `jobtracker history` before you submit it again.")
        raise


def print_receipt(receipt: Receipt) -> None:
    for text in receipt["notes"]:
        note(text)
    if "objects" in receipt:
        print_objects(receipt["objects"])
        return
    try:
        print("\n".join(receipt["ids"]), flush=True)
    except BrokenPipeError:
        raise
    except OSError:
        note(f"{' '.join(receipt['ids'])}, although that could not be printed", "Stored")
        raise
    warn(receipt.get("warning"))


@click.command(context_settings=SETTINGS)
@job_options
@connected
def submit(connection: Connection, dry_run: bool, **options: Any) -> None:
    """Store a job and print its id.

    \b
    jobtracker submit --image python:3.12 --gpus 1 --time 2h -- python fit.py
    jobtracker submit --script analyse.sh --array 0-99%10
    jobtracker submit -f job.yaml
    """
    drafts = drafts_from(connection, options, dry_run=dry_run)
    with nullcontext() if dry_run else owning_up_if_interrupted():
        print_receipt(connection.jobs.submit_drafts({"drafts": drafts, "dry_run": dry_run}))


@click.command(context_settings=SETTINGS)
@job_options
@click.option("--pty", is_flag=True, help="Give the job this terminal. It ends when you leave.")
@click.option("-n", "--no-input", is_flag=True, help="Leave standard input unread.")
@connected
def run(connection: Connection, dry_run: bool, pty: bool, no_input: bool, **options: Any) -> None:
    """Submit a job, stream its log, and exit with its code.

    The code is 124 if it timed out, and never 0 unless it succeeded. Ctrl-C cancels the job. Input that is piped in
    reaches the job.
    """
    from jobtracker.cli.attached import piped_input
    from jobtracker.cli.relay import has_terminal
    from jobtracker.cli.running import submit_and_follow
    from jobtracker.domain.spec import TERMINAL

    if pty and not dry_run and (no_input or not has_terminal()):
        raise UserError("--pty needs a terminal as its input. Leave it out.")
    drafts = drafts_from(connection, options, dry_run=dry_run)
    if len(drafts) > 1:
        raise UserError(f"`run` takes one job, and there are {len(drafts)}. Use `submit`, then `wait`.")
    draft = drafts[0]._replace(attached=TERMINAL if pty else None if no_input or dry_run else piped_input())
    if dry_run:
        print_receipt(connection.jobs.submit_drafts({"drafts": [draft], "dry_run": True}))
    else:
        sys.exit(submit_and_follow(connection, draft))
