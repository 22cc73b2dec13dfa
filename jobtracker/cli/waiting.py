"""`wait`, and the part of `run` that stays with a job until it ends."""

import sys
import time
from collections.abc import Callable, Mapping

import click

from jobtracker.cli.following import INTERRUPTED, Cancelling, progress_of
from jobtracker.cli.logs import LogPrinter
from jobtracker.cli.options import connected, parsed
from jobtracker.cli.output import note, warn
from jobtracker.cli.progress import Progress, deferred_interrupt
from jobtracker.cli.submit import owning_up_if_interrupted
from jobtracker.client.connection import Connection
from jobtracker.client.waiting import LogReader, Waiter
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DaemonAwayError, TrackerError
from jobtracker.domain.requests.history import JobSummary
from jobtracker.domain.requests.jobs import Receipt
from jobtracker.domain.states import FINAL_STATES, JobId, Reason, State
from jobtracker.domain.units import SECOND, parse_duration
from jobtracker.queries.logs import cursor_at_first_attempt

NOT_ALL_SUCCEEDED, GAVE_UP, TIMED_OUT, PIPE_CLOSED = 3, 4, 124, 141
# A wait that is shorter than this needs no explaining.
_SILENT_SECONDS = 3


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--timeout", metavar="D", help="Give up after this long. The jobs go on.")
@connected
def wait(connection: Connection, ids: tuple[str, ...], timeout: str | None) -> None:
    """Wait until jobs have ended.

    Exits 0 if all succeeded, 3 if one did not, and 4 if it gave up.
    """
    began, warned = time.monotonic(), False
    seconds = None if timeout is None else parsed("--timeout", parse_duration, timeout) / SECOND
    job_ids = [JobId.parse(text) for given in ids for text in given.split(",")]
    with Waiter(connection) as waiter:
        counts: dict[str, int] = {}
        try:
            with progress_of(waiter) as progress:
                for counts in waiter.state_counts(job_ids, seconds):
                    if not warned and not counts.keys() <= FINAL_STATES and time.monotonic() - began > _SILENT_SECONDS:
                        warned = True
                        if warning := connection.history.status()["warning"]:
                            progress.close()
                            warn(warning)
                    _show(progress, counts)
        except DaemonAwayError:
            if not counts:
                raise
            last_seen = f"{_tally(counts)} when the daemon last answered. Its absence stops no job."
            if not waiter.is_out_of_time:
                note(last_seen)
                raise
            note(f"the daemon is still away after {timeout}. {last_seen}", "Gave up")
            sys.exit(GAVE_UP)
        if not counts.keys() <= FINAL_STATES:
            note(f"{_tally(counts)} after {timeout}. The jobs go on.", "Gave up")
            sys.exit(GAVE_UP)
        waiter.finish()
    if counts.keys() != {State.SUCCEEDED}:
        note(f"{_tally(counts)}. `jobtracker why ID` says what happened.", "Not all succeeded")
        sys.exit(NOT_ALL_SUCCEEDED)


def submit_and_follow(connection: Connection, draft: Draft) -> int:
    """Returns the code to exit with."""
    with deferred_interrupt() as interrupted, Waiter(connection) as waiter:
        receipt = _submit(connection, waiter, draft, interrupted)
        job_id = JobId.parse(receipt["ids"][0])
        for text in receipt["notes"]:
            note(text)
        cancelling = Cancelling(
            waiter,
            interrupted,
            f"job {job_id}",
            lambda: connection.jobs.cancel_jobs({"ids": [str(job_id)]}),
            f"`jobtracker why {job_id}` says how it stands, and `jobtracker cancel {job_id}` cancels it.",
        )
        try:
            with cancelling:
                job = _follow(connection, waiter, job_id, cancelling)
        except BrokenPipeError:
            note(f"job {job_id} goes on; its output is no longer read")
            raise SystemExit(PIPE_CLOSED) from None
        waiter.finish()
    if job["state"] == State.SUCCEEDED:
        return 0
    note(" ".join(filter(None, (job["state"], f"({job['reason']})", job["message"]))), f"Job {job_id}")
    if job["state"] == State.CANCELLED:
        return INTERRUPTED if interrupted() else 1
    return TIMED_OUT if job["state"] == State.TIMEOUT else (job["exit_code"] or 0) % 256 or 1


def _submit(connection: Connection, waiter: Waiter, draft: Draft, interrupted: Callable[[], bool]) -> Receipt:
    """Only a submission with a key can be repeated when its reply is lost. Any other might then run twice."""

    def submit() -> Receipt:
        return connection.jobs.submit_drafts({"drafts": [draft]})

    def leave_if_interrupted() -> None:
        if interrupted():
            raise KeyboardInterrupt

    if not (draft.flags.get("key") or draft.keys.get("key")):
        with owning_up_if_interrupted():
            return submit()
    # This fails at once if the daemon was never there.
    connection.history.status()
    waiter.patience.meanwhile = leave_if_interrupted
    try:
        return waiter.insist(submit)
    except (TrackerError, KeyboardInterrupt) as error:
        if waiter.patience.was_needed or isinstance(error, KeyboardInterrupt):
            note("the job may have been stored, and was not cancelled. The same command, with its key, picks it up.")
        raise


def _follow(connection: Connection, waiter: Waiter, job_id: JobId, cancelling: Cancelling) -> JobSummary:
    """Print the job's log, or an array's progress, and why it waits. Returns the job once it has ended."""
    log, printer = LogReader(connection.history, job_id, {"cursor": cursor_at_first_attempt()}), LogPrinter()
    began, last_told = time.monotonic(), None
    with progress_of(waiter) as progress:
        for job in waiter.job_summaries(job_id):
            if "task_counts" in job:
                _show(progress, job["task_counts"])
            else:
                printer.print(log.new_chunks())
            if job["ended_at"]:
                break
            cancelling.cancel_if_interrupted()
            why = job["reason"] or job["state"]
            if why not in (last_told, State.RUNNING, Reason.STARTING) and time.monotonic() > began + _SILENT_SECONDS:
                last_told = why
                progress.close()
                note(": ".join(filter(None, (why, job["message"]))), f"Job {job_id} waits")
    return job


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]} {state}" for state in State if state in counts)


def _show(progress: Progress, counts: Mapping[str, int]) -> None:
    ended = sum(count for state, count in counts.items() if state in FINAL_STATES)
    progress.show(ended, sum(counts.values()), _tally(counts))
