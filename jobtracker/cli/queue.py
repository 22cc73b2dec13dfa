"""`queue pause` and `queue resume`."""

import click

from jobtracker.cli.options import connected, parsed
from jobtracker.cli.output import local_time, note
from jobtracker.client.connection import Connection
from jobtracker.domain.requests.queue import NewPause
from jobtracker.domain.times import format_utc, parse_time
from jobtracker.files.home import clock


@click.group()
def queue() -> None:
    """Pause or resume the starting of jobs. `top` lists the queue."""


@queue.command()
@click.option("--at", metavar="TIME", help="Pause later: 22:00, tomorrow, now+2h. Until then, jobs must end in time.")
@click.option("--reason", metavar="TEXT", help="What `why` and `top` tell users.")
@connected
def pause(connection: Connection, at: str | None, reason: str | None) -> None:
    """Start no more jobs. Running jobs and scans go on, and jobs can still be submitted."""
    request: NewPause = {} if reason is None else {"reason": reason}
    if at is not None:
        # A daemon may be in another time zone.
        request["at"] = format_utc(parsed("--at", lambda text: parse_time(text, clock(), ahead=True), at))
    change = connection.queue.pause_queue(request)
    if change["pause"]:
        note(f"from {local_time(change['pause']['at'])}, until `jobtracker queue resume`", "Paused")
    for text in change["notes"]:
        note(text)


@queue.command()
@connected
def resume(connection: Connection) -> None:
    """End a pause, or call off a planned one."""
    for text in (notes := connection.queue.resume_queue()["notes"]):
        note(text)
    if not notes:
        note("jobs start again", "Resumed")
