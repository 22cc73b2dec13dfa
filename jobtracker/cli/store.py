"""`store`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobtracker.cli.options import as_json, connected, parsed
from jobtracker.cli.output import print_json
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError, plural
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import MIB
from jobtracker.files.home import clock, user_name
from jobtracker.formats.terminal import printable

if TYPE_CHECKING:
    from jobtracker.store.writer import Store

_MOST_PROBLEMS = 100


def _existing(connection: Connection) -> "Store":
    from jobtracker.store.damage import refuse_if_damaged

    refuse_if_damaged(connection.home)
    connection.require_own_store()
    if not os.path.exists(connection.home.database):
        raise UserError(f"There is no store in {connection.home.root}. Name its folder with --home.")
    return connection.context.own_store()


@click.group()
def store() -> None:
    """Verify, rebuild, back up, prune or retarget the store."""


@store.command()
@as_json
@connected
def verify(connection: Connection, as_json: bool) -> None:
    """Check the database, its tables against a replay of the log, and the log files.

    Exits 1 if something is wrong.
    """
    from contextlib import closing
    from itertools import islice

    from jobtracker.store import maintenance

    with closing(maintenance.verify(_existing(connection))) as found:
        problems = list(islice(found, _MOST_PROBLEMS))
    if as_json:
        print_json({"ok": not problems, "problems": problems})
    else:
        print("\n".join(map(printable, problems)) or "ok")
    sys.exit(int(bool(problems)))


@store.command()
@connected
def rebuild(connection: Connection) -> None:
    """Make every table again from the event log."""
    from jobtracker.store import maintenance

    print(f"rebuilt {plural(maintenance.rebuild(_existing(connection), user_name(), clock()), 'job')}")


@store.command()
@click.argument("file", type=click.Path(path_type=Path))
@connected
def backup(connection: Connection, file: Path) -> None:
    """Copy the store to a new file, safely, while it is in use. Logs are plain files, to be copied apart."""
    source = _existing(connection)
    from jobtracker.store import restore

    restore.backup(source, file.absolute(), clock())


@store.command()
@click.option(
    "--older-than", metavar="TIME", default="90d", show_default=True, help="Jobs that ended before: an age or a date."
)
@click.option("--dry-run", is_flag=True, help="Only say how much would go.")
@connected
def prune(connection: Connection, older_than: str, dry_run: bool) -> None:
    """Remove the logs of old jobs. Their history stays."""
    from jobtracker.store.prune import prune as prune_logs

    before = parsed("--older-than", lambda text: parse_time(text, clock()), older_than)
    jobs, size = prune_logs(_existing(connection), before, user_name(), clock(), dry_run=dry_run)
    print(f"{'would remove' if dry_run else 'removed'} the logs of {plural(jobs, 'job')}, {size / MIB:,.1f} MiB")


@store.command()
@click.option("--force", is_flag=True, help="Even though jobs are under way where it points now.")
@connected
def retarget(connection: Connection, force: bool) -> None:
    """Tie the store to the cluster and namespace that are now configured."""
    from jobtracker.service.cluster import ClusterService

    _existing(connection)
    print(f"the store belongs to {printable(ClusterService(connection.context).retarget(force=force))}")
