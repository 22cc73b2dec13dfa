"""`sacct`: jobs from the history, each as of its latest attempt, and with the step that is its script."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.domain.units import Millis
from jobtracker.files.home import clock
from jobtracker.slurm import jobs, listing, sacct_fields
from jobtracker.slurm import sacct_filters as filters
from jobtracker.slurm import sacct_format as formats
from jobtracker.slurm.errors import SlurmError, error, note, say
from jobtracker.slurm.getopt import OPTIONAL, REQUIRED, Grammar, Option
from jobtracker.slurm.listing import words_of
from jobtracker.slurm.notation import UNITS, format_time
from jobtracker.slurm.sacct_filters import Options

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob

GRAMMAR = Grammar(
    "sacct",
    [
        Option("allusers", "a"),
        Option("accounts", "A", REQUIRED),
        Option("allocations", "X"),
        Option("brief", "b"),
        Option("batch-script", "B"),
        Option("completion", "c"),
        Option("constraints", "C", REQUIRED),
        Option("delimiter", value=REQUIRED),
        Option("duplicates", "D"),
        Option("federation"),
        Option("helpformat", "e", aliases=("help-fields",)),
        Option("endtime", "E", REQUIRED),
        Option("env-vars"),
        Option("file", "f", REQUIRED),
        Option("flags", "F", REQUIRED),
        Option("group", "g", REQUIRED, ("gid",)),
        Option("help", "h"),
        Option("local"),
        Option("name", value=REQUIRED),
        Option("nnodes", "i", REQUIRED),
        Option("ncpus", "I", REQUIRED),
        Option("jobs", "j", REQUIRED),
        Option("timelimit-min", "k", REQUIRED),
        Option("timelimit-max", "K", REQUIRED),
        Option("long", "l"),
        Option("allclusters", "L"),
        Option("cluster", "M", REQUIRED, ("clusters",)),
        Option("nodelist", "N", REQUIRED),
        Option("noconvert"),
        Option("units", value=REQUIRED),
        Option("noheader", "n"),
        Option("format", "o", REQUIRED, ("fields",)),
        Option("parsable", "p"),
        Option("parsable2", "P"),
        Option("qos", "q", REQUIRED),
        Option("partition", "r", REQUIRED),
        Option("reason", "R", REQUIRED),
        Option("state", "s", REQUIRED),
        Option("starttime", "S", REQUIRED),
        Option("truncate", "T"),
        Option("user", "u", REQUIRED, ("uid",)),
        Option("use-local-uid"),
        Option("usage"),
        Option("verbose", "v"),
        Option("version", "V"),
        Option("wckeys", "W", REQUIRED),
        Option("whole-hetjob", value=OPTIONAL),
        Option("associations", "x", REQUIRED),
        Option("json"),
        Option("yaml"),
    ],
    hint="",
)
# There is one cluster, uids are this machine's, and no job has parts. So --allclusters, --federation, --local,
# --use-local-uid and --whole-hetjob each get what they ask for as it is.
_REFUSED = {
    "associations": "there are none. Use --user and --accounts.",
    "batch-script": "`jobtracker show ID` has the script.",
    "completion": "there is no log of completions. Leave it out.",
    "env-vars": "a job's variables can hold secrets, and are never shown.",
    "file": "jobs are read from the store. JOBTRACKER_HOME names another.",
    "flags": "how a job was scheduled is not recorded. Leave it out.",
    "yaml": "use --json.",
}
_LISTS = "accounts cluster constraints format group jobs name partition qos reason state user wckeys".split()
_HELP = "`sacct --helpformat` lists the fields. Those that are not measured, such as AveRSS, are blank."


def main(connection: Connection, words: list[str]) -> int:
    options, now = _read(words), clock()
    if listing.answer_about_itself(GRAMMAR, options, _REFUSED, _HELP):
        return 0
    if "helpformat" in options:
        print(*formats.field_names(), sep="\n")
        return 0
    listing.refuse(GRAMMAR, options, _REFUSED)
    if "timelimit-max" in options and "timelimit-min" not in options:
        note("sacct", "--timelimit-max counts only with --timelimit-min")
    listing.warn_of_time_format("sacct")
    columns = formats.columns_of(options.get("format") or os.environ.get("SACCT_FORMAT") or sacct_fields.DEFAULT)
    in_bytes = "noconvert" in options and "units" not in options
    fields = sacct_fields.fields(jobs.cluster_name(connection), now, _unit(options), in_bytes=in_bytes)
    named = filters.named_jobs(options)
    found = _find(connection, options, named, {column.name for column in columns}, now)
    if "json" in options:
        from jobtracker.slurm.sacct_json import print_json

        print_json(found, jobs.cluster_name(connection), with_steps="allocations" not in options)
        return 0
    delimiter = options.get("delimiter", "|") if options.keys() & {"parsable", "parsable2"} else None
    table = formats.Table(columns, fields, delimiter, (delimiter or "") if "parsable" in options else "")
    if "noheader" not in options:
        sys.stdout.write(table.header())
    sys.stdout.writelines(map(table.line, found) if "allocations" in options else _with_steps(table, found, named))
    return 0


def _read(words: list[str]) -> Options:
    given, arguments = GRAMMAR.parse(words)
    if arguments:
        raise error("sacct", "Unknown arguments:", *(f" {word}" for word in arguments), "Name jobs as in --jobs=12,13.")
    if {"long", "format"} <= {name for name, _ in given}:
        raise SlurmError(
            "sacct: fatal: Options -o(--format) and -l(--long) are mutually exclusive. Please remove one and retry."
        )
    values: dict[str, list[str]] = {}
    for name, value in given:
        if name in ("parsable", "parsable2"):
            values.pop("parsable", None)
        values.setdefault(name, []).append(value or "")
    for name, text in (("brief", sacct_fields.BRIEF), ("long", sacct_fields.LONG)):
        if name in values:
            values.setdefault("format", []).append(text)
    return {name: ",".join(filter(None, texts)) if name in _LISTS else texts[-1] for name, texts in values.items()}


def _unit(options: Options) -> str | None:
    if "units" not in options:
        return "M" if "noconvert" in options else None
    if (unit := options["units"][:1].upper()) not in list(UNITS):
        cause = f"sacct: error: Invalid unit type '{options['units'][:1]}'. Possible options are '{UNITS}'"
        raise SlurmError(cause, "sacct: fatal: Invalid unit type")
    return unit


def _find(
    connection: Connection, options: Options, named: list[jobs.Named], shown: set[str], now: Millis
) -> Iterable[SlurmJob]:
    """The first is fetched at once, so that a failure comes before any header."""
    window = filters.window_of(options, now)
    query, tests = filters.query_of(options, window), list(filters.tests_of(options, window))
    needs_spec = "allocations" not in options or options.keys() & {"json", "constraints"}
    query["with_spec"] = bool(needs_spec or shown & sacct_fields.NEED_SPEC)
    query["with_waits"] = bool("json" in options or shown & sacct_fields.NEED_WAITS)
    if "json" in options or shown & sacct_fields.NEED_USAGE:
        query["with_usage"] = True
    if "verbose" in options:
        say(f"sacct: Jobs in the time window from {format_time(window.since)} to {format_time(window.until or now)}")
    clusters = [] if "allclusters" in options else words_of(options.get("cluster", ""))
    if clusters and not any(listing.is_this_cluster(connection, name) for name in clusters):
        note("sacct", f"the only cluster is '{jobs.cluster_name(connection)}'")
        return ()
    found = jobs.list_jobs(connection, query, (one.id for one in named))
    if (first := next(found, None)) is None:
        for user in listing.unknown_users(connection, query["user"]):
            raise error("sacct", f"Invalid user id: {user}", "No account here has that name, and no job's owner.")
        return ()
    matching = (job for job in chain([first], found) if all(test(job) for test in tests))
    return (filters.truncated(job, window, now) for job in matching) if "truncate" in options else matching


def _with_steps(table: formats.Table, found: Iterable[SlurmJob], named: list[jobs.Named]) -> Iterator[str]:
    """A job that is named only with a step has no line of its own."""
    chosen = set(named)
    for job in found:
        is_whole = not chosen or jobs.names_step(chosen, job, None)
        if is_whole:
            yield table.line(job)
        if sacct_fields.has_batch_step(job) and (is_whole or jobs.names_step(chosen, job, sacct_fields.BATCH)):
            yield table.line(sacct_fields.batch_step(job), is_step=True)
