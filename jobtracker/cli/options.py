"""Options that several commands share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import click

from jobtracker.cli.output import note
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import FilterTexts, refuse_empty
from jobtracker.domain.times import format_utc, parse_time
from jobtracker.files.home import clock

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
T = TypeVar("T")

FILTER_OPTIONS = (
    ("id", ("-j", "--jobs"), "IDS", "These jobs."),
    ("user", ("-u", "--user"), "USERS", "Submitted by these users, by name or uid."),
    ("state", ("-s", "--state"), "STATES", "In these states; Slurm's names work too."),
    ("reason", ("--reason",), "REASONS", "With these reasons, such as OutOfMemory."),
    ("account", ("-A", "--account"), "ACCOUNTS", "Charged to these accounts."),
    ("name", ("--name",), "PATTERN", "With this name; * and ? are wildcards."),
    ("label", ("--label",), "K[=V]", "With this label."),
    ("node", ("-N", "--node"), "NODES", "That ran on these nodes, such as gpu[01-04] or gpu*."),
    ("image", ("--image",), "PATTERN", "With this image, with or without its tag."),
    ("exit_code", ("--exit-code",), "CODES", "With these exit codes."),
    ("since", ("-S", "--since"), "TIME", "Not ended before: 2026-03-01, yesterday, 2h…"),
    ("until", ("-E", "--until"), "TIME", "Submitted by this time."),
)


def together(*decorators: Decorator) -> Decorator:
    """One decorator that applies these, as if they were written one below the other."""
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def connected(command: Command) -> Command:
    """Passes a Connection first. `--home` and `--config` are taken after the command's name as well as before it."""

    @click.option("--home", hidden=True)
    @click.option("--config", hidden=True)
    @functools.wraps(command)
    def with_connection(home: str | None, config: str | None, **options: Any) -> None:
        given = click.get_current_context().obj
        connection = Connection(
            given["home"] if home is None else home, given["config"] if config is None else config, on_note=note
        )
        with connection.for_one_command():
            command(connection, **options)

    return with_connection


def filtered(command: Command) -> Command:
    """Adds the filters of `history`, and passes those that are given as `filters`, a FilterTexts."""

    @functools.wraps(command)
    def with_filters(*arguments: Any, **options: Any) -> None:
        filters = filters_from({name: options.pop(name) for name, *_ in FILTER_OPTIONS})
        command(*arguments, filters=filters, **options)

    options = (
        click.option(*flags, name, metavar=metavar, multiple=True, help=text)
        for name, flags, metavar, text in FILTER_OPTIONS
    )
    return together(*options)(with_filters)


def filters_from(given: Mapping[str, Sequence[str]]) -> FilterTexts:
    """`given` has the values of each filter's option."""
    filters = {name: list(values) for name, values in given.items() if values}
    for name, flags, *_ in FILTER_OPTIONS:
        refuse_empty(flags[-1], filters.get(name, ()))
    filters |= {name: [absolute(f"--{name}", filters[name][-1])] for name in filters.keys() & {"since", "until"}}
    return cast(FilterTexts, filters)


def parsed(flag: str, parse: Callable[[str], T], text: str) -> T:
    """`parse(text)`, with the flag named in its error."""
    try:
        return parse(text)
    except UserError as error:
        raise UserError(f"{flag}: {error}") from None


def absolute(flag: str, time: str) -> str:
    """A time as typed, in UTC. A daemon may be in another time zone, and would read it differently."""
    return format_utc(parsed(flag, lambda text: parse_time(text, clock()), time))


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def formatted(command: Command) -> Command:
    """Adds `--json` and `--format`, and passes the choice as `form`."""

    @click.option(
        "--format",
        "form",
        type=click.Choice(["table", "json", "jsonl", "csv"], case_sensitive=False),
        help="Default: table.",
    )
    @click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
    @functools.wraps(command)
    def with_format(*arguments: Any, form: str | None, as_json: bool, **options: Any) -> None:
        if as_json and form not in (None, "json"):
            raise UserError(f"--json and --format {form} ask for different things. Give one of them.")
        command(*arguments, form="json" if as_json else form or "table", **options)

    return with_format
