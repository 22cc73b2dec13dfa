"""`events`."""

import json
import sys
from collections.abc import Iterator
from itertools import chain, islice

import click

from jobtracker.cli.options import connected, formatted
from jobtracker.cli.output import Column, local_time, note, print_csv, print_table
from jobtracker.client.connection import Connection
from jobtracker.client.waiting import event_pages
from jobtracker.domain.errors import UserError
from jobtracker.domain.requests.events import EventJson
from jobtracker.formats.masking import masked

_SCREENFUL = 50
# Wide enough that the batches of a followed log line up.
_COLUMNS = (
    Column("seq", "SEQ", "{:>7}".format, right=True),
    Column("at", "AT", local_time),
    Column("stream", "STREAM", "{:12}".format),
    Column("type", "TYPE", "{:16}".format),
    Column("actor", "ACTOR", "{:10}".format, drop_order=1),
    Column("data", "DATA", lambda data: json.dumps(masked(data), ensure_ascii=False) if data else "", may_cut=True),
)


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they are appended.")
@click.option("--after", type=click.IntRange(0, 10**14), metavar="SEQ", help="Only events with a higher seq.")
@click.option(
    "--limit", type=click.IntRange(0, 10_000), metavar="N", help="The newest N, or the first N with --after; 0 is all."
)
@formatted
@connected
def events(
    connection: Connection, job_id: str | None, follow: bool, after: int | None, limit: int | None, form: str
) -> None:
    """Print the event log, oldest first: all of it, or one job's. The table hides what looks like a secret."""
    if follow and form == "json":
        form = "jsonl"
    if follow and limit and after is not None:
        raise UserError("--follow has no end, so --after with --limit means nothing. Leave one out.")
    is_cut = limit is None and form == "table" and after is None and job_id is None
    most = _SCREENFUL if is_cut else limit
    start = -most if most and after is None else after or 0
    pages = _flushing(event_pages(connection.history, job_id, start, follow=follow))
    rows: Iterator[EventJson] = islice(chain.from_iterable(pages), most if most and not follow else None)
    with connection.outlasting_restarts():
        _print(rows, pages if follow else None, form, is_cut=is_cut)


def _print(rows: Iterator[EventJson], pages: Iterator[list[EventJson]] | None, form: str, *, is_cut: bool) -> None:
    """With `pages`, a table is printed a page at a time."""
    if form == "table":
        shown: list[EventJson] = []
        for position, shown in enumerate(pages or [list(rows)]):
            print_table(shown, _COLUMNS, header=not position)
        if is_cut and len(shown) == _SCREENFUL and shown[0]["seq"] > 1:
            sys.stdout.flush()
            note(f"there are more than these {_SCREENFUL}; --limit 0 shows all")
    elif form == "csv":
        print_csv(rows, list(EventJson.__annotations__))
    elif form == "jsonl":
        sys.stdout.writelines(f"{json.dumps(row)}\n" for row in rows)
    else:
        opening = "["
        for row in rows:
            sys.stdout.write(f"{opening}\n{json.dumps(row)}")
            opening = ","
        print("[]" if opening == "[" else "\n]")


def _flushing(pages: Iterator[list[EventJson]]) -> Iterator[list[EventJson]]:
    """What was printed of one page is written out before the wait for the next."""
    while True:
        sys.stdout.flush()
        if (page := next(pages, None)) is None:
            return
        yield page
