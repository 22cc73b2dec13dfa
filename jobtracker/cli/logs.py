"""`logs`."""

import sys

import click

from jobtracker.cli.options import connected
from jobtracker.cli.output import note
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError
from jobtracker.formats.terminal import tame
from jobtracker.queries.conditions import whole_number
from jobtracker.queries.logs import Chunk, LogChoice, LogPage


class LogPrinter:
    def __init__(
        self, connection: Connection, job_id: str, choice: LogChoice, *, from_first_attempt: bool = False
    ) -> None:
        self._connection, self._job_id, self._choice = connection, job_id, choice
        self._cursor = {"attempt": 1} if from_first_attempt else {}
        self._last: Chunk | None = None

    def print_new(self) -> LogPage:
        while True:
            page = self._connection.reader.logs(self._job_id, self._choice, self._cursor)
            self._cursor = page.cursor
            for chunk in page.chunks:
                self._print(chunk)
            if not page.more:
                return page

    def _print(self, chunk: Chunk) -> None:
        last, data, self._last = self._last, chunk.data, chunk
        if last and last.attempt != chunk.attempt:
            note(f"attempt {chunk.attempt}")
        if self._choice.every_rank:
            prefix = b"[%d] " % chunk.rank
            start = (
                prefix if not last or last.data.endswith(b"\n") else b"" if last[:2] == chunk[:2] else b"\n" + prefix
            )
            data = start + data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
        sys.stdout.buffer.write(tame(data) if sys.stdout.isatty() else data)
        sys.stdout.buffer.flush()


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--attempt", type=int, metavar="N", help="Default: the latest.")
@click.option("--rank", metavar="N|all", help="Default: the chief.")
@click.option("--all", "every_rank", is_flag=True, help="Every rank, with a prefix on each line.")
@click.option("--container", metavar="NAME", help="Default: the job's own, and an init container that failed.")
@connected
def logs(
    connection: Connection,
    job_id: str,
    follow: bool,
    attempt: int | None,
    rank: str | None,
    every_rank: bool,
    container: str | None,
) -> None:
    """Print a job's log, also after its pods are gone."""
    if every_rank and rank not in (None, "all"):
        raise UserError("--all and --rank ask for different things. Give one of them.")
    number = None if rank is None or rank == "all" else whole_number(rank, "a rank")
    printer = LogPrinter(connection, job_id, LogChoice(attempt, number, container, every_rank or rank == "all"))
    while not (page := printer.print_new()).ended and follow:
        connection.wait_or_reconcile()
    connection.done_waiting()
    if page.note:
        note(page.note)
