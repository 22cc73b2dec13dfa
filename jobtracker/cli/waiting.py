"""`wait`."""

import sys
import time
from collections.abc import Mapping

import click

from jobtracker.cli.following import progress_of
from jobtracker.cli.options import connected, filtered, parsed
from jobtracker.cli.output import note, warn
from jobtracker.cli.progress import Progress
from jobtracker.client.connection import Connection
from jobtracker.client.waiting import Waiter, chosen_jobs
from jobtracker.domain.errors import DaemonAwayError
from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.states import FINAL_STATES, State
from jobtracker.domain.units import SECOND, parse_duration

NOT_ALL_SUCCEEDED, GAVE_UP = 3, 4
# A wait that is shorter than this needs no explaining.
SILENT_SECONDS = 3


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--timeout", metavar="D", help="Give up after this long. The jobs go on.")
@filtered
@connected
def wait(connection: Connection, ids: tuple[str, ...], filters: FilterTexts, timeout: str | None) -> None:
    """Wait until jobs have ended: these, or those of yours that match the filters now.

    Exits 0 if all succeeded, 3 if one did not, and 4 if it gave up.
    """
    began, warned = time.monotonic(), False
    seconds = None if timeout is None else parsed("--timeout", parse_duration, timeout) / SECOND
    job_ids = chosen_jobs(connection.history, [text for given in ids for text in given.split(",")], filters)
    if not job_ids:
        note("no job that has not ended matches")
        return
    with Waiter(connection) as waiter:
        counts: dict[str, int] = {}
        try:
            with progress_of(waiter) as progress:
                for counts in waiter.state_counts(job_ids, seconds):
                    if not warned and not counts.keys() <= FINAL_STATES and time.monotonic() - began > SILENT_SECONDS:
                        warned = True
                        if warning := connection.history.status()["warning"]:
                            progress.close()
                            warn(warning)
                    show_counts(progress, counts)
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


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]} {state}" for state in State if state in counts)


def show_counts(progress: Progress, counts: Mapping[str, int]) -> None:
    ended = sum(count for state, count in counts.items() if state in FINAL_STATES)
    progress.show(ended, sum(counts.values()), _tally(counts))
