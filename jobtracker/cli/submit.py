"""`submit`, `run` and `rerun`."""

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
from jobtracker.domain.states import JobId


@contextmanager
def owning_up_if_interrupted() -> Iterator[None]:
    """Around a submission. Whoever presses Ctrl-C would otherwise take it that there is no job."""
    try:
        yield
    except KeyboardInterrupt:
        warn("Interrupted, and the job may have been stored. See `jobtracker history` before you submit it again.")
        raise


def _print_receipt(receipt: Receipt) -> None:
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
    drafts = drafts_from(options)
    with nullcontext() if dry_run else owning_up_if_interrupted():
        _print_receipt(connection.jobs.submit_drafts({"drafts": drafts, "dry_run": dry_run}))


@click.command(context_settings=SETTINGS)
@job_options
@connected
def run(connection: Connection, dry_run: bool, **options: Any) -> None:
    """Submit a job, stream its log, and exit with its code.

    The code is 124 if it timed out, and never 0 unless it succeeded. Ctrl-C cancels the job.
    """
    from jobtracker.cli.waiting import submit_and_follow

    drafts = drafts_from(options)
    if len(drafts) > 1:
        raise UserError(f"`run` takes one job, and there are {len(drafts)}. Use `submit`, then `wait`.")
    if dry_run:
        _print_receipt(connection.jobs.submit_drafts({"drafts": drafts, "dry_run": True}))
    else:
        sys.exit(submit_and_follow(connection, drafts[0]))


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--failed", is_flag=True, help="Only the tasks that failed, timed out or were cancelled.")
@connected
def rerun(connection: Connection, job_id: str, failed: bool) -> None:
    """Submit a job again as it was, and print the new id."""
    with owning_up_if_interrupted():
        _print_receipt(connection.jobs.rerun_job(JobId.parse(job_id), {"failed": failed}))
