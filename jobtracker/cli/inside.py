"""`exec`, `shell` and `port`."""

import os
import sys
from contextlib import nullcontext, suppress
from typing import NoReturn

import click

from jobtracker.cli.idle_warnings import IdleWarnings, warning_on_terminal
from jobtracker.cli.options import connected
from jobtracker.cli.output import note, with_local_times
from jobtracker.cli.relay import Relay, has_terminal, leaving_on_signals, own_terminal
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.requests.job_json import JobJson
from jobtracker.domain.requests.sessions import EXEC, SHELL, Session
from jobtracker.domain.states import JobId, State

_BY_SIGNAL = 128
_job_id = click.argument("job_id", metavar="ID")
_rank = click.option("--rank", type=click.IntRange(0), metavar="N", help="Default: the chief.")


@click.command()
@_job_id
@click.argument("command", metavar="-- COMMAND...", nargs=-1)
@_rank
@click.option("--pty", is_flag=True, help="Give it a terminal, as for `top`.")
@click.option("-n", "--no-input", is_flag=True, help="Leave standard input unread.")
@connected
def exec(
    connection: Connection, job_id: str, command: tuple[str, ...], rank: int | None, pty: bool, no_input: bool
) -> None:
    """Run a command inside a running job, and exit with its code.

    \b
    jobtracker exec 12 -- nvidia-smi
    jobtracker exec 12 --rank 3 -- cat out/metrics.csv > metrics.csv
    """
    if pty and (no_input or not has_terminal()):
        raise UserError("--pty needs a terminal as its input. Leave it out.")
    with_input = not no_input and (has_terminal() or not os.isatty(0))
    _attend(connection, job_id, {"kind": EXEC, "command": list(command)}, rank, on_terminal=pty, with_input=with_input)


@click.command()
@_job_id
@_rank
@connected
def shell(connection: Connection, job_id: str, rank: int | None) -> None:
    """Open a terminal inside a running job: bash, or else sh. Leaving it does not end the job."""
    _attend(connection, job_id, {"kind": SHELL}, rank, on_terminal=has_terminal(), with_input=True)


def _attend(
    connection: Connection, job_id: str, session: Session, rank: int | None, *, on_terminal: bool, with_input: bool
) -> NoReturn:
    if rank is not None:
        session["rank"] = rank
    if on_terminal:
        session["terminal"] = own_terminal()
    with leaving_on_signals():
        channel = connection.sessions.open_session(job := JobId.parse(job_id), session)
        # With no terminal, standard error is the command's alone.
        warning = warning_on_terminal(connection, job) if on_terminal else nullcontext()
        with Relay(channel, on_terminal=on_terminal, with_input=with_input) as relay, warning:
            relay.has_ended(None)
    if "exit_code" not in relay.status:
        cause = relay.status.get("error", "").rstrip(".")
        raise TrackerError(f"The session ended without an exit code: {cause}", f"See `jobtracker why {job_id}`.")
    if relay.status["exit_code"] > _BY_SIGNAL:
        _tell_if_job_ends(connection, job)
    sys.exit(relay.status["exit_code"])


def _tell_if_job_ends(connection: Connection, job_id: JobId) -> None:
    """A job's end takes its sessions with it, which would otherwise go without a word."""
    with suppress(TrackerError):
        for job in connection.history.summarize_jobs({"id": [str(job_id)]})["jobs"]:
            if job["ended_at"]:
                _tell_end(job)
            elif job["state"] != State.RUNNING or job["message"]:
                note(f"job {job_id}: {with_local_times(job['message'] or job['state'])}")


def _tell_end(job: JobJson) -> None:
    note(f"job {job['id']} has ended as {job['state']}" + (f" ({job['reason']})" if job["reason"] else ""))


@click.command()
@_job_id
@click.argument("port", type=click.IntRange(1, 65535), metavar="PORT")
@_rank
@click.option(
    "--local", type=click.IntRange(0, 65535), default=0, metavar="N", help="The port here. Default: a free one."
)
@connected
def port(connection: Connection, job_id: str, port: int, rank: int | None, local: int) -> None:
    """Forward a running job's port to this machine, for you alone.

    It prints the address, and goes on until Ctrl-C or the job's end, also through retries.
    """
    from jobtracker.client.forwarding import Forwarder

    with leaving_on_signals(), Forwarder(connection, JobId.parse(job_id), port, rank, local, note) as forwarder:
        print(f"http://127.0.0.1:{forwarder.local_port}", flush=True)
        _tell_end(forwarder.until_job_ends(IdleWarnings().tell))
