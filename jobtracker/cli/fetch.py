"""`fetch`."""

from pathlib import Path
from typing import cast

import click

from jobtracker.cli.options import connected
from jobtracker.cli.output import note, warn
from jobtracker.cli.transfer import showing_transfer
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError, plural
from jobtracker.domain.requests.files import FileQuery
from jobtracker.domain.states import JobId
from jobtracker.domain.units import approximate_size
from jobtracker.formats.terminal import printable

_MOST_WARNINGS = 20


@click.command()
@click.argument("job_id", metavar="ID")
@click.argument("folder", metavar="[DIR]", default=".")
@click.option("--attempt", type=click.IntRange(1, 10**9), metavar="N", help="Default: the latest that has ended.")
@click.option("--rank", type=click.IntRange(0, 10**9), metavar="N", help="Default: all of them.")
@connected
def fetch(connection: Connection, job_id: str, folder: str, attempt: int | None, rank: int | None) -> None:
    """Write the files that --collect kept into DIR, and print their paths.

    DIR is this folder by default. Files of the same name are replaced. Each task of an array gets a subfolder.
    """
    from jobtracker.client.fetch import fetch, raise_if_incomplete

    if not folder:
        raise UserError("DIR is empty. Name a folder, or leave it out.")
    query = cast(FileQuery, {name: n for name, n in (("attempt", attempt), ("rank", rank)) if n is not None})
    with showing_transfer() as watcher:
        fetched = fetch(connection, JobId.parse(job_id), Path(folder), query, watcher)
    print("".join(f"{printable(str(path))}\n" for path in fetched.paths), end="", flush=True)
    for gap in fetched.gaps[:_MOST_WARNINGS]:
        warn(f"not kept: {gap}")
    if (more := len(fetched.gaps) - _MOST_WARNINGS) > 0:
        warn(f"and {more:,} more; `jobtracker show` has each task's")
    raise_if_incomplete(fetched)
    note(f"{plural(len(fetched.paths), 'file')}, {approximate_size(fetched.size)}", "Fetched")
