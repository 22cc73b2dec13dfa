"""What the command lines of `squeue` and `sacct` have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import split_commas
from jobtracker.domain.hostlists import expand_hosts
from jobtracker.domain.slurm import VERSION
from jobtracker.slurm.errors import error, say
from jobtracker.slurm.getopt import NONE, OPTIONAL, Grammar
from jobtracker.slurm.jobs import cluster_name, identity_of, list_jobs, user_names
from jobtracker.slurm.notation import time_format_problem

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmQuery

WIDEST_FIELD = 10_000
_MOST_NODES = 10_000


def words_of(text: str) -> list[str]:
    """The items of a list with commas."""
    return split_commas([text])


def nodes_of(texts: Iterable[str]) -> list[str]:
    names = expand_hosts(texts, _MOST_NODES)
    if "localhost" in names:
        import socket

        names.append(socket.gethostname())
    return names


def width_of(digits: str) -> int:
    if len(digits) > len(str(WIDEST_FIELD)) + 1 or abs(int(digits)) > WIDEST_FIELD:
        raise UserError(f"A field is wider than the limit of {WIDEST_FIELD:,} characters. Give a smaller width.")
    return int(digits)


def is_this_cluster(connection: Connection, name: str) -> bool:
    return name.lower() in ("all", "-1", cluster_name(connection).lower())


def unknown_users(connection: Connection, words: Iterable[str]) -> list[str]:
    """Those that have no account on this machine, and have never had a job."""
    strangers = [word for word in words if identity_of(word).uid is None]
    queries: dict[str, SlurmQuery] = {word: {"user": user_names([word])} for word in strangers}
    return [word for word, query in queries.items() if not any(list_jobs(connection, query))]


def warn_of_time_format(command: str) -> None:
    if problem := time_format_problem():
        say(f"{command}: error: {problem}")


def refuse(grammar: Grammar, given: Iterable[str], refusals: Mapping[str, str]) -> None:
    """`refusals` has the cause and the remedy for each option that is not supported."""
    for name in given:
        if name in refusals:
            raise error(grammar.command, f"--{name} is not supported: {refusals[name]}")


def answer_about_itself(grammar: Grammar, given: Iterable[str], refusals: Mapping[str, str], more: str) -> bool:
    """Print what --help, --usage or --version asks for, if one of them is given. `more` ends the help."""
    asked = next((name for name in given if name in ("help", "usage", "version")), None)
    if asked == "version":
        print(f"slurm {VERSION} (jobtracker)")
    elif asked:
        print(f"Usage: {grammar.command} [OPTIONS]")
        for option in grammar.options if asked == "help" else ():
            value = {NONE: "", OPTIONAL: "[=VALUE]"}.get(option.value, "=VALUE")
            short = f"-{option.short}," if option.short else ""
            print(f"  {short:3} --{option.name}{value}{'  (not supported)' if option.name in refusals else ''}")
        print(more if asked == "help" else f"`{grammar.command} --help` lists the options.")
    return asked is not None
