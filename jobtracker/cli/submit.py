"""`submit`, `run` and `rerun`."""

import sys
from typing import Any

import click

from jobtracker.cli.job_options import SETTINGS, drafts_from, job_options, print_objects
from jobtracker.cli.options import connected
from jobtracker.cli.output import note, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError
from jobtracker.domain.requests.jobs import Receipt
from jobtracker.domain.states import JobId


def _print_receipt(receipt: Receipt) -> None:
    for text in receipt["notes"]:
        note(text)
    if "objects" in receipt:
        print_objects(receipt["objects"])
        return
    print("\n".join(receipt["ids"]), flush=True)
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
    _print_receipt(connection.jobs.rerun_job(JobId.parse(job_id), {"failed": failed}))
