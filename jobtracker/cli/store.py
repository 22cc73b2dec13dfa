"""`store`."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobtracker.cli.options import as_json, connected, parsed
from jobtracker.cli.output import note, print_json, warn
from jobtracker.cli.progress import LoggedProgress
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError, plural, some_of
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import MIB
from jobtracker.files.home import clock, user_name
from jobtracker.formats.terminal import printable

if TYPE_CHECKING:
    from jobtracker.store.writer import Store

_MOST_NAMED = 100
_NO_LOGIN = 2**32 - 1


def _existing(connection: Connection) -> "Store":
    from jobtracker.store.damage import refuse_if_damaged

    refuse_if_damaged(connection.home)
    connection.require_own_store()
    if not os.path.exists(connection.home.database):
        raise UserError(f"There is no store in {connection.home.root}. Name its folder with --home.")
    return connection.context.own_store()


def _warn_of_unknown_files(existing: "Store") -> None:
    from jobtracker.store.unknown_files import unknown_files

    if paths := unknown_files(existing.db, existing.home):
        named = some_of([str(path.relative_to(existing.home.root)) for path in paths], _MOST_NAMED, " ")
        warn(
            f"{existing.home.root} has files of jobs that the store does not know, as after a restore. No command "
            f"shows, prunes or redacts them, so delete them once they are not needed: {named}"
        )


@click.group()
def store() -> None:
    """Verify, rebuild, back up, restore, prune, redact or retarget the store."""


@store.command()
@as_json
@connected
def verify(connection: Connection, as_json: bool) -> None:
    """Check the database, its tables against a replay of the log, and the log files.

    Exits 1 if something is wrong.
    """
    from jobtracker.store.verify import verify

    with closing(LoggedProgress()) as progress:
        problems = verify(existing := _existing(connection), progress.show)
    # A wrong table could make any job's files look unknown.
    if not problems:
        _warn_of_unknown_files(existing)
    if as_json:
        print_json({"ok": not problems, "problems": problems})
    else:
        print("\n".join(map(printable, problems)) or "ok")
    sys.exit(int(bool(problems)))


@store.command()
@connected
def rebuild(connection: Connection) -> None:
    """Make every table agree with the event log, while the store stays in use."""
    from jobtracker.store.rebuild import rebuild

    existing = _existing(connection)
    try:
        with closing(LoggedProgress()) as progress:
            jobs, mended = rebuild(existing, user_name(), clock(), progress.show)
    except KeyboardInterrupt:
        print("The rebuild is not complete. What it has mended stays mended: run it again.", file=sys.stderr)
        raise
    print(f"rebuilt {plural(jobs, 'job')}")
    note(f"Mended: {', '.join(mended)}." if mended else "Nothing differed from the events.")


@store.command()
@click.argument("file", type=click.Path(path_type=Path))
@connected
def backup(connection: Connection, file: Path) -> None:
    """Copy the store to a file, safely, while it is in use. logs/ and code/ are to be copied apart.

    FILE may be an earlier backup of this store, which is then replaced.
    """
    source = _existing(connection)
    from jobtracker.store import restore as backups

    # `timeout` and systemd send this, and the unfinished copy should not stay.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    backups.backup(source, file.absolute(), clock())


@store.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Replace the database that is there, and lose what only it has.")
@connected
def restore(connection: Connection, file: Path, force: bool) -> None:
    """Put a backup in the place of the store's database. Stop the daemon first."""
    if not connection.home.root.exists():
        connection.require_own_store()
    from jobtracker.store.restore import put_back
    from jobtracker.store.writer import Store

    try:
        put_back(connection.home, file.absolute(), clock(), force=force)
    except KeyboardInterrupt:
        print(
            "The restore is not complete, though the database may be replaced already: run it again.", file=sys.stderr
        )
        raise
    print(f"restored {printable(str(connection.home.database))}")
    note("Jobs that were waiting are held, and schedules are paused. See `jobtracker history -s SUSPENDED`.")
    note("Tokens that were revoked and jobs that were redacted after the backup are back: do that again.")
    with closing(Store(connection.home)) as restored:
        _warn_of_unknown_files(restored)


@store.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@connected
def redact(connection: Connection, ids: tuple[str, ...]) -> None:
    """Remove ended jobs' commands, variables, scripts, code, messages, results, logs and files, for good.

    Their accounting stays, and so do their names, labels, keys and images. The whole database is written afresh while
    other writers wait, so name all the jobs at once.
    """
    existing = _existing(connection)
    from jobtracker.domain.states import JobId
    from jobtracker.store.redact import redact as redact_jobs

    chosen = list(dict.fromkeys(map(JobId.parse, ids)))
    try:
        done = redact_jobs(existing, chosen, _who(), clock())
    except KeyboardInterrupt:
        print("The redaction is not complete: run it again.", file=sys.stderr)
        raise
    print(f"redacted {_jobs(chosen)}")
    if done.renamed:
        note(f"The name of {_jobs(done.renamed)} came from the command, and is now `redacted`.")
    if done.jobs:
        again = f"`jobtracker store redact {' '.join(map(str, done.jobs[:_MOST_NAMED]))}`"
        warn(f"The same program is still in {_jobs(done.jobs)}, through a rerun, schedule or scan. Run {again}.")
    for name in done.schedules:
        warn(f"The schedule {name} still holds it. Run `jobtracker schedule remove {name}`, and then this again.")
    for name in done.scans:
        warn(f"Scan {name} still holds it. Run this again when that has ended.")
    if sharing := [stream.replace("/", " ") for stream in done.sharing_code]:
        warn(f"Its snapshot of code stays for {some_of(sharing, _MOST_NAMED)}. Redact or remove those too.")
    if done.unreaped:
        warn(f"The cluster holds the pods of {_jobs(done.unreaped)} until the reconciler's next pass deletes them.")
    if done.adopted:
        warn(f"The cluster may still hold the adopted {_jobs(done.adopted)}. Use `kubectl delete job`.")
    _warn_of_unknown_files(existing)
    note("Backups, the daemon's own log and receivers keep what they were given. If a secret got out, replace it.")


def _jobs(ids: Sequence[object]) -> str:
    return f"job{'s' if len(ids) > 1 else ''} {some_of(list(map(str, ids)), _MOST_NAMED)}"


def _who() -> str:
    """The account, and under sudo also who logged in. That is the kernel's record: anyone can set $SUDO_USER."""
    with suppress(OSError, ValueError):
        if (login := int(Path("/proc/self/loginuid").read_text())) not in (_NO_LOGIN, os.geteuid()):
            return f"{user_name(login)} as {user_name()}"
    return user_name()


@store.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--older-than", metavar="TIME", help="Jobs that ended before: an age or a date. Without ids, 90d.")
@click.option("--dry-run", is_flag=True, help="Only say how much would go.")
@connected
def prune(connection: Connection, ids: tuple[str, ...], older_than: str | None, dry_run: bool) -> None:
    """Remove the logs, collected files and code of old jobs, or of these. Their history stays."""
    from jobtracker.domain.states import JobId
    from jobtracker.queries.health import disk_warning, pruning_advice
    from jobtracker.store.prune import prune as prune_logs

    chosen = list(map(JobId.parse, ids))
    if older_than is None:
        older_than = "now" if chosen else "90d"
    before = parsed("--older-than", lambda text: parse_time(text, clock()), older_than)
    jobs, size, code = prune_logs(_existing(connection), before, user_name(), clock(), dry_run=dry_run, jobs=chosen)
    what = f"the logs of {plural(jobs, 'job')}" + (f" and {plural(code, 'snapshot')} of code" if code else "")
    print(f"{'would remove' if dry_run else 'removed'} {what}, {size / MIB:,.1f} MiB")
    if not dry_run and disk_warning(connection.home):
        advice = pruning_advice(connection.home) or "No recent log is large, so look for other files."
        note(f"The disk is still short of room. {advice}")


@store.command()
@click.option("--force", is_flag=True, help="Even though jobs are under way where it points now.")
@connected
def retarget(connection: Connection, force: bool) -> None:
    """Tie the store to the cluster and namespace that are now configured."""
    from jobtracker.service.cluster import ClusterService

    _existing(connection)
    print(f"the store belongs to {printable(ClusterService(connection.context).retarget(force=force))}")
