"""`wait`, and the part of `run` that stays with a job until it ends."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import click

from jobtracker.cli.logs import LogPrinter
from jobtracker.cli.options import connected, parsed
from jobtracker.cli.output import note, warn
from jobtracker.client.connection import Connection
from jobtracker.domain.json import Json
from jobtracker.domain.states import FINAL_STATES, JobId, Reason, State
from jobtracker.domain.units import SECOND, parse_duration
from jobtracker.queries.logs import LogChoice

NOT_ALL_SUCCEEDED, GAVE_UP, TIMED_OUT, INTERRUPTED, PIPE_CLOSED = 3, 4, 124, 130, 141
_BAR = 30
_SILENT_SECONDS = 3


class Progress:
    """A bar on stderr, if that is a terminal."""

    def __init__(self) -> None:
        self._shown = ""

    def show(self, done: int, total: int, detail: str = "") -> None:
        filled = _BAR * done // max(total, 1)
        line = f"[{'#' * filled}{'-' * (_BAR - filled)}] {done}/{total} {detail}"[:79]
        if line != self._shown and sys.stderr.isatty():
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
            self._shown = line

    def close(self) -> None:
        if self._shown:
            print(file=sys.stderr)
        self._shown = ""


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Yields a test of whether Ctrl-C was pressed. A second press interrupts as usual."""
    pressed = []

    def on_press(*_: object) -> None:
        pressed.append(True)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, on_press)
    try:
        yield lambda: bool(pressed)
    finally:
        signal.signal(signal.SIGINT, before)


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]} {state}" for state in State if state in counts)


def _show(progress: Progress, counts: Mapping[str, int]) -> None:
    progress.show(
        sum(count for state, count in counts.items() if state in FINAL_STATES), sum(counts.values()), _tally(counts)
    )


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--timeout", metavar="D", help="Give up after this long. The jobs go on.")
@connected
def wait(connection: Connection, ids: tuple[str, ...], timeout: str | None) -> None:
    """Wait until jobs have ended.

    Exits 0 if all succeeded, 3 if one did not, and 4 if it gave up.
    """
    began, reader, progress = time.monotonic(), connection.reader, Progress()
    patience = None if timeout is None else parsed("--timeout", parse_duration, timeout) / SECOND
    wanted = [str(JobId.parse(text)) for given in ids for text in given.split(",")]
    reader.require(wanted)
    warned = has_moved = False
    try:
        while not (counts := reader.counts({"id": wanted})).keys() <= FINAL_STATES:
            _show(progress, counts)
            waited = time.monotonic() - began
            if patience is not None and waited >= patience and has_moved:
                break
            if not warned and waited > _SILENT_SECONDS:
                warned = True
                progress.close()
                warn(reader.status()["warning"])
            connection.wait_or_reconcile()
            has_moved = True
        _show(progress, counts)
    finally:
        progress.close()
    if not counts.keys() <= FINAL_STATES:
        note(f"{_tally(counts)} after {timeout}. The jobs go on.", "Gave up")
        sys.exit(GAVE_UP)
    connection.done_waiting()
    if counts.keys() != {State.SUCCEEDED}:
        note(f"{_tally(counts)}. `jobtracker why ID` says what happened.", "Not all succeeded")
        sys.exit(NOT_ALL_SUCCEEDED)


def attend(connection: Connection, submit: Callable[[], Json]) -> int:
    """Submit a job and stay with it. Returns the code to exit with."""
    with deferred_interrupt() as interrupted:
        receipt = submit()
        job_id = receipt["ids"][0]
        for text in receipt["notes"]:
            note(text)
        try:
            job = _follow(connection, job_id, interrupted)
        except BrokenPipeError:
            note(f"job {job_id} goes on; its output is no longer read")
            raise SystemExit(PIPE_CLOSED) from None
        connection.done_waiting()
    if job["state"] == State.SUCCEEDED:
        return 0
    note(" ".join(filter(None, (job["state"], f"({job['reason']})", job["message"]))), f"Job {job_id}")
    if job["state"] == State.CANCELLED:
        return INTERRUPTED if interrupted() else 1
    return TIMED_OUT if job["state"] == State.TIMEOUT else (job["exit_code"] or 0) % 256 or 1


def _follow(connection: Connection, job_id: str, interrupted: Callable[[], bool]) -> Json:
    reader, progress, began = connection.reader, Progress(), time.monotonic()
    printer = LogPrinter(connection, job_id, LogChoice(), from_first_attempt=True)
    cancelled, told = False, None
    while True:
        job = reader.summaries({"id": [job_id]})[0]
        if "task_counts" in job:
            _show(progress, job["task_counts"])
        else:
            printer.print_new()
        if job["ended_at"]:
            progress.close()
            return job
        if interrupted() and not cancelled:
            cancelled = True
            note(f"cancelling job {job_id}; press Ctrl-C again to leave without waiting")
            connection.writer.change("cancel", [job_id], {})
        standing = job["reason"] or job["state"]
        if standing not in (told, State.RUNNING, Reason.STARTING) and time.monotonic() > began + _SILENT_SECONDS:
            told = standing
            progress.close()
            note(": ".join(filter(None, (standing, job["message"]))), f"Job {job_id} waits")
        connection.wait_or_reconcile()
