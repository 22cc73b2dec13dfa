"""`deliveries`, `token` and `completion`."""

import click

from jobtracker.cli.options import as_json, connected, formatted, parsed
from jobtracker.cli.output import Column, local_time, note, print_json, print_rows
from jobtracker.client.connection import Connection
from jobtracker.domain.units import parse_duration

_DELIVERIES = (
    Column("receiver", "RECEIVER"),
    Column("job", "JOB", right=True),
    Column("status", "STATUS"),
    Column("set_aside_at", "SINCE", local_time),
    Column("cause", "CAUSE", may_cut=True),
)
_TOKENS = (
    Column("id", "ID"),
    Column("user", "USER"),
    Column("created_at", "CREATED", local_time),
    Column("expires_at", "EXPIRES", local_time),
    Column("note", "NOTE", may_cut=True),
)


@click.group()
def deliveries() -> None:
    """List, send again or drop what receivers have not had."""


@deliveries.command("list")
@formatted
@connected
def list_deliveries(connection: Connection, form: str) -> None:
    """List the messages that wait, and those that were refused and set aside."""
    print_rows(connection.deliveries.list_deliveries()["deliveries"], _DELIVERIES, form)


@deliveries.command()
@click.argument("receiver")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@connected
def resend(connection: Connection, receiver: str, ids: tuple[str, ...]) -> None:
    """Queue again what was set aside for a receiver: for these jobs, or for all."""
    resent = connection.deliveries.resend_deliveries({"receiver": receiver, "jobs": list(ids)})
    note(str(resent["count"]), "Queued again")


@deliveries.command()
@click.argument("receiver")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@connected
def drop(connection: Connection, receiver: str, ids: tuple[str, ...]) -> None:
    """Give up what was set aside for a receiver: for these jobs, or for all."""
    note(str(connection.deliveries.drop_deliveries({"receiver": receiver, "jobs": list(ids)})["count"]), "Dropped")


@click.group()
def token() -> None:
    """Create, list or revoke tokens for the HTTP API and the web page."""


@token.command()
@click.argument("label", metavar="[NOTE]", required=False)
@click.option("--user", metavar="NAME", help="For admins: whom it acts as. Default: you.")
@click.option("--expires", metavar="D", help="Such as 90d. Default: never.")
@as_json
@connected
def create(connection: Connection, label: str | None, user: str | None, expires: str | None, as_json: bool) -> None:
    """Print a new token. It is shown only this once; NOTE reminds you what it is for."""
    if expires is not None:
        parsed("--expires", parse_duration, expires)
    created = connection.tokens.create_token({"user": user, "note": label, "expires": expires})
    print_json(created) if as_json else print(created["token"])


@token.command("list")
@formatted
@connected
def list_tokens(connection: Connection, form: str) -> None:
    """List your tokens, or as an admin everyone's."""
    print_rows(connection.tokens.list_tokens()["tokens"], _TOKENS, form)


@token.command()
@click.argument("token_id", metavar="ID")
@connected
def revoke(connection: Connection, token_id: str) -> None:
    """Revoke a token, by its id or by the token itself."""
    connection.tokens.revoke_token(token_id.split("_")[1] if token_id.startswith("jt_") else token_id)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script for shell completion.

    \b
    eval "$(jobtracker completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(
        click.get_current_context().find_root().command, {}, "jobtracker", "_JOBTRACKER_COMPLETE", f"{shell}_source"
    )
