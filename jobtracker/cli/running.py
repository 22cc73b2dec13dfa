"""The part of `run` that stays with a job until it ends."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from jobtracker.cli.attached import InputLostError, PipedInput, attend_terminal
from jobtracker.cli.following import INTERRUPTED, Cancelling, progress_of
from jobtracker.cli.idle_warnings import IdleWarnings
from jobtracker.cli.logs import LogPrinter
from jobtracker.cli.output import note, warn
from jobtracker.cli.progress import deferred_interrupt
from jobtracker.cli.relay import leaving_on_signals
from jobtracker.cli.submit import owning_up_if_interrupted
from jobtracker.cli.waiting import SILENT_SECONDS, show_counts
from jobtracker.client.connection import Connection
from jobtracker.client.unattended import keep_going
from jobtracker.client.waiting import LogReader, Waiter
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.requests.history import JobSummary
from jobtracker.domain.requests.jobs import Receipt
from jobtracker.domain.spec import TERMINAL
from jobtracker.domain.states import JobId, Reason, State
from jobtracker.queries.logs import cursor_at_first_attempt

TIMED_OUT, PIPE_CLOSED = 124, 141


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
            is_bound = draft.attached == TERMINAL or draft.batch is not None
            see_to_the_stop = partial(keep_going, connection, receipt)
            with cancelling, _ending_with_this_command(cancelling, see_to_the_stop) if is_bound else nullcontext():
                job, lost = _follow(connection, waiter, job_id, cancelling, draft.attached)
        except BrokenPipeError:
            fate = "is cancelled, unless it has ended" if cancelling.is_done else "goes on"
            note(f"job {job_id} {fate}; its output is no longer read")
            raise SystemExit(PIPE_CLOSED) from None
        waiter.finish()
    _tell_what_is_left(connection, draft, job)
    if lost:
        raise TrackerError(f"Job {job_id} ended as {job['state']}. {lost}")
    if job["state"] == State.SUCCEEDED:
        return 0
    note(" ".join(filter(None, (job["state"], f"({job['reason']})", job["message"]))), f"Job {job_id}")
    if job["state"] == State.CANCELLED:
        return INTERRUPTED if interrupted() else 1
    return TIMED_OUT if job["state"] == State.TIMEOUT else (job["exit_code"] or 0) % 256 or 1


def _tell_what_is_left(connection: Connection, draft: Draft, job: JobSummary) -> None:
    if "task_counts" in job:
        note(f"an array's output is not printed; `jobtracker logs {job['id']}_N` has each task's")
    elif "collect" in draft.keys | draft.flags:
        for attempt in connection.history.show_job(JobId.parse(job["id"]))["attempts"][-1:]:
            for gap in files["gaps"] if (files := attempt.get("files")) else ():
                warn(f"not kept: {gap}")


@contextmanager
def _ending_with_this_command(cancelling: Cancelling, see_to_the_stop: Callable[[], object]) -> Iterator[None]:
    """An interactive job is of no use once its terminal has been closed. In Slurm, any job ends with its `srun`."""
    try:
        with leaving_on_signals():
            yield
    except (SystemExit, BrokenPipeError):
        with suppress(TrackerError):
            cancelling.cancel_once()
            see_to_the_stop()
        raise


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


def _follow(
    connection: Connection, waiter: Waiter, job_id: JobId, cancelling: Cancelling, attached: str | None
) -> tuple[JobSummary, InputLostError | None]:
    """Print the job's log, or an array's progress, and why it waits.

    Returns the job once it has ended, and what became of its input or terminal if that was lost.
    """
    piped = PipedInput(connection, job_id) if attached not in (None, TERMINAL) else None
    awaits_terminal, lost = attached == TERMINAL, None
    log, printer = LogReader(connection.history, job_id, {"cursor": cursor_at_first_attempt()}), LogPrinter()

    def tell(message: str, label: str) -> None:
        printer.end_line()
        note(message, label)

    began, last_told, idle_warnings = time.monotonic(), None, IdleWarnings(tell)
    with progress_of(waiter) as progress:
        for job in waiter.job_summaries(job_id):
            if "task_counts" in job:
                show_counts(progress, job["task_counts"])
            else:
                printer.print(log.new_chunks())
            try:
                if piped and not lost:
                    piped.follow(job)
                if awaits_terminal and job["state"] == State.RUNNING and not (lost or cancelling.is_done):
                    awaits_terminal = not attend_terminal(connection, waiter, job_id)
            except InputLostError as error:
                lost = error
                note(f"cancelling job {job_id}, as its {'input' if piped else 'terminal'} is lost")
                cancelling.cancel()
            if job["ended_at"]:
                break
            cancelling.cancel_if_interrupted()
            why = job["reason"] or job["state"]
            if why not in (last_told, State.RUNNING, Reason.STARTING) and time.monotonic() > began + SILENT_SECONDS:
                last_told = why
                progress.close()
                tell(": ".join(filter(None, (why, job["message"]))), f"Job {job_id} waits")
            idle_warnings.tell(job)
    if job["state"] != State.SUCCEEDED:
        printer.end_line()
    return job, lost
