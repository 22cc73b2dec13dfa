"""`schedule`."""

from typing import Any

import click

from jobtracker.cli.job_options import drafts_from, job_options, print_objects
from jobtracker.cli.options import connected, formatted
from jobtracker.cli.output import Column, local_time, note, print_rows
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError

_COLUMNS = (
    Column("name", "NAME"),
    Column("user", "USER", drop_order=3),
    Column("cron", "CRON"),
    Column("tz", "ZONE"),
    Column("overlap", "OVERLAP", drop_order=4),
    Column("missed", "MISSED", drop_order=5),
    Column("next_at", "NEXT", lambda at: local_time(at) if at else "paused"),
    Column("last_job", "LAST JOB", right=True),
    Column("skipped", "LAST TICK SKIPPED", may_cut=True, drop_order=1),
)
_name = click.argument("name")


@click.group()
def schedule() -> None:
    """Submit jobs by a cron line."""


@schedule.command()
@click.argument("schedule_name", metavar="NAME", required=False)
@click.option("--cron", metavar="LINE", help="Five fields as in crontab, @daily and the like, or '@every 90m'.")
@click.option("--tz", metavar="ZONE", help="Such as Europe/Berlin. Default: this machine's; for a CronJob, UTC.")
@click.option("--overlap", metavar="skip|allow|replace", help="If its last job has not ended. Default: skip.")
@click.option("--missed", metavar="latest|all|skip", help="Ticks that passed with no reconciler. Default: latest.")
@click.option("--missed-within", metavar="D", help="Skip a tick that is later than this.")
@job_options
@connected
def add(connection: Connection, schedule_name: str | None, dry_run: bool, **options: Any) -> None:
    """Add a schedule, with the options of `submit`, or from a CronJob with -f.

    \b
    jobtracker schedule add nightly --cron '30 2 * * *' --image tools:3 -- ./backup.sh
    """
    from tzlocal import get_localzone_name

    timing = {
        key: value
        for key in ("cron", "tz", "overlap", "missed", "missed_within")
        if (value := options.pop(key)) is not None
    }
    draft, *others = drafts_from(connection, options, ("CronJob",), dry_run=dry_run)
    if others:
        raise UserError(f"A schedule has one job, and there are {len(others) + 1}. Put each in a file of its own.")
    metadata = draft.manifests[0].get("metadata") if draft.manifests else None
    if not (name := schedule_name or (metadata.get("name") if isinstance(metadata, dict) else None)):
        raise UserError("The schedule has no name. Write `jobtracker schedule add NAME --cron LINE …`.")
    try:
        zone = get_localzone_name() or "UTC"
    except (KeyError, ValueError):
        zone = "UTC"
    receipt = connection.schedules.add_schedule(
        {"name": str(name), "options": timing, "zone": zone, "draft": draft, "dry_run": dry_run}
    )
    for text in receipt["notes"]:
        note(text)
    if dry_run:
        print_objects(receipt["objects"])
    else:
        added = next(one for one in connection.schedules.list_schedules()["schedules"] if one["name"] == name)
        note(
            f"{name}; "
            + (f"its first tick is at {local_time(added['next_at'])}" if added["next_at"] else "it is paused"),
            "Added",
        )


@schedule.command("list")
@formatted
@connected
def list_schedules(connection: Connection, form: str) -> None:
    """List the schedules, with their next ticks."""
    print_rows(connection.schedules.list_schedules()["schedules"], _COLUMNS, form)


@schedule.command()
@_name
@connected
def pause(connection: Connection, name: str) -> None:
    """Submit nothing until it is resumed."""
    connection.schedules.change_schedule(name, "pause")


@schedule.command()
@_name
@connected
def resume(connection: Connection, name: str) -> None:
    """Go on from the next tick. Those that came meanwhile are not made up for."""
    connection.schedules.change_schedule(name, "resume")


@schedule.command()
@_name
@connected
def remove(connection: Connection, name: str) -> None:
    """Remove a schedule. Its jobs go on, and stay in the history."""
    connection.schedules.change_schedule(name, "remove")
