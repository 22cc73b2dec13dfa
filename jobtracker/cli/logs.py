"""`logs`."""

import sys
from collections.abc import Iterable

import click

from jobtracker.cli.options import connected
from jobtracker.cli.output import note
from jobtracker.client.connection import Connection
from jobtracker.client.waiting import Chunk, LogReader, Waiter
from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import whole_number
from jobtracker.domain.requests.history import LogQuery
from jobtracker.domain.states import JobId
from jobtracker.formats.terminal import escape_for_terminal
from jobtracker.queries.logs import cursor_at_first_attempt


class LogPrinter:
    """With `with_ranks`, each line starts with its rank. With `every_attempt`, the first is announced too."""

    def __init__(self, *, with_ranks: bool = False, every_attempt: bool = False) -> None:
        self._with_ranks, self._every_attempt = with_ranks, every_attempt
        self._last: Chunk | None = None
        self._is_within_line = False

    def print(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._print(chunk)

    def end_line(self) -> None:
        """So that a message does not join a progress bar. The log's own bytes stay as they are."""
        if self._is_within_line and sys.stdout.isatty() and sys.stderr.isatty():
            print(file=sys.stderr)
        self._is_within_line = False

    def _print(self, chunk: Chunk) -> None:
        last, data, self._last = self._last, chunk.data, chunk
        if last.attempt != chunk.attempt if last else self._every_attempt:
            note(f"attempt {chunk.attempt}")
        if self._with_ranks:
            prefix = b"[%d] " % chunk.rank
            if last is None or last.data.endswith(b"\n"):
                start = prefix
            elif (last.attempt, last.rank) == (chunk.attempt, chunk.rank):
                start = b""
            else:
                start = b"\n" + prefix
            data = start + data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
        sys.stdout.buffer.write(escape_for_terminal(data) if sys.stdout.isatty() else data)
        sys.stdout.buffer.flush()
        self._is_within_line = not data.endswith(b"\n") if data else self._is_within_line


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--attempt", type=int, metavar="N", help="Default: the latest.")
@click.option("--all-attempts", is_flag=True, help="Every attempt, from the first.")
@click.option("--rank", metavar="N|all", help="Default: the chief.")
@click.option("--all", "every_rank", is_flag=True, help="Every rank, with a prefix on each line.")
@click.option("--container", metavar="NAME", help="Default: the job's own, and an init container that failed.")
@connected
def logs(
    connection: Connection,
    job_id: str,
    follow: bool,
    attempt: int | None,
    all_attempts: bool,
    rank: str | None,
    every_rank: bool,
    container: str | None,
) -> None:
    """Print a job's log, also after its pods are gone."""
    if every_rank and rank not in (None, "all"):
        raise UserError("--all and --rank ask for different things. Give one of them.")
    query: LogQuery = {"every_rank": every_rank or rank == "all"}
    if all_attempts and attempt is not None:
        raise UserError("--all-attempts and --attempt ask for different things. Give one of them.")
    if all_attempts:
        query["cursor"] = cursor_at_first_attempt()
    if attempt is not None:
        query["attempt"] = attempt
    if rank is not None and rank != "all":
        query["rank"] = whole_number(rank, "a rank")
    if container is not None:
        query["container"] = container
    reader = LogReader(connection.history, JobId.parse(job_id), query)
    with Waiter(connection) as waiter:
        printer = LogPrinter(with_ranks=query["every_rank"], every_attempt=all_attempts)
        printer.print(waiter.log_chunks(reader) if follow else reader.new_chunks())
        waiter.finish()
    if reader.note:
        note(reader.note)
