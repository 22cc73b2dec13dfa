"""`squeue`: the jobs that wait or run, and those that have just ended."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.domain.hostlists import split_list
from jobtracker.domain.slurm import states
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.files.home import clock
from jobtracker.slurm import jobs, listing
from jobtracker.slurm import squeue_format as formats
from jobtracker.slurm.errors import SlurmError, error, note, say
from jobtracker.slurm.getopt import OPTIONAL, REQUIRED, Grammar, Option
from jobtracker.slurm.listing import words_of
from jobtracker.slurm.squeue_fields import Field, Settings, job_fields, step_fields

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmQuery

GRAMMAR = Grammar(
    "squeue",
    [
        Option("accounts", "A", REQUIRED),
        Option("all", "a"),
        Option("array", "r"),
        Option("array-unique"),
        Option("Format", "O", REQUIRED),
        Option("format", "o", REQUIRED),
        Option("federation"),
        Option("help"),
        Option("hide"),
        Option("iterate", "i", REQUIRED),
        Option("jobs", "j", OPTIONAL),
        Option("local"),
        Option("long", "l"),
        Option("licenses", "L", REQUIRED),
        Option("cluster", "M", REQUIRED, ("clusters",)),
        Option("me"),
        Option("name", "n", REQUIRED),
        Option("noconvert"),
        Option("nodelist", "w", REQUIRED, ("node", "nodes")),
        Option("noheader", "h"),
        # From a later Slurm, for Nextflow.
        Option("only-job-state"),
        Option("partitions", "p", REQUIRED),
        Option("priority", "P"),
        Option("qos", "q", REQUIRED),
        Option("reservation", "R", REQUIRED),
        Option("sibling", aliases=("sib",)),
        Option("sort", "S", REQUIRED),
        Option("start"),
        Option("steps", "s", OPTIONAL),
        Option("states", "t", REQUIRED),
        Option("usage"),
        Option("user", "u", REQUIRED, ("users",)),
        Option("verbose", "v"),
        Option("version", "V"),
        Option("json"),
        Option("yaml"),
    ],
)
# There is one cluster, no partition is hidden, and a job has one partition. So --all, --hide, --local, --federation,
# --sibling and --priority each get what they ask for as it is.
_NOTED = ("array-unique", "verbose")
_REFUSED = dict.fromkeys(("json", "yaml"), "use `sacct --json`, or `jobtracker history --json`.")
_VARIABLES = {
    "SQUEUE_ACCOUNT": "accounts",
    "SQUEUE_ARRAY": "array",
    "SQUEUE_LICENSES": "licenses",
    "SQUEUE_NAMES": "name",
    "SQUEUE_PARTITION": "partitions",
    "SQUEUE_QOS": "qos",
    "SQUEUE_SORT": "sort",
    "SQUEUE_STATES": "states",
    "SQUEUE_USERS": "user",
    "SLURM_CLUSTERS": "cluster",
}
_LISTS = ("accounts", "name", "nodelist", "partitions", "qos", "states", "user")
_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
# By the option that asks for it. The first that is given counts.
_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "only-job-state": "%.18i %.2t",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
}
_ORDERS = {"steps": "P,i", "start": "S", "only-job-state": "i"}
_HELP = "The fields and the states are Slurm's. `-t all` also shows what has ended in the last five minutes."

Options = Mapping[str, str]


def main(connection: Connection, words: list[str]) -> int:
    options = _read(words)
    if listing.answer_about_itself(GRAMMAR, options, _REFUSED, _HELP):
        return 0
    listing.refuse(GRAMMAR, options, _REFUSED)
    for name in options.keys() & _NOTED:
        note("squeue", f"--{name} changes nothing here")
    listing.warn_of_time_format("squeue")
    _check_clusters(connection, options)
    interval = _interval(options)
    _show(connection, options)
    # Some tools take anything on standard error for a failure.
    if sys.stderr.isatty() and (warning := connection.history.status()["warning"]):
        note("squeue", warning)
    while interval:
        print(flush=True)
        time.sleep(interval)
        _show(connection, options)
    return 0


def _read(words: list[str]) -> Options:
    """The last value of each option, or else that of its variable."""
    given, arguments = GRAMMAR.parse(words)
    options = {name: os.environ[variable] for variable, name in _VARIABLES.items() if variable in os.environ}
    for name, value in given:
        if name in ("me", "user"):
            options.pop("me" if name == "user" else "user", None)
        options[name] = value or ""
    # Their values are optional, so one that is a word of its own arrives as an argument.
    for name in ("jobs", "steps"):
        if arguments and options.get(name) == "":
            options[name] = arguments.pop(0)
    if arguments:
        raise error("squeue", f"Unrecognized option: {arguments[0]}", "Name jobs as in --jobs=12,13.")
    return options


def _check_clusters(connection: Connection, options: Options) -> None:
    for name in words_of(options.get("cluster", "")):
        if not listing.is_this_cluster(connection, name):
            remedy = f"The only cluster is '{jobs.cluster_name(connection)}'."
            raise error("squeue", f"No cluster '{name}' known by database.", remedy)


def _interval(options: Options) -> int | None:
    if (text := options.get("iterate")) is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and int(text)):
        raise error("squeue", f"--iterate={text}", "Give a number of seconds, of at least 1.")
    return int(text)


def _show(connection: Connection, options: Options) -> None:
    settings = Settings(jobs.cluster_name(connection), clock(), "M" if "noconvert" in options else None)
    fields = step_fields(settings) if "steps" in options else job_fields(settings)
    columns = _columns(options, fields)
    order = options.get("sort") or next((text for name, text in _ORDERS.items() if name in options), "P,t,-p")
    keys = formats.sort_keys(order, fields)
    used = [*(column.field for column in columns), *(field for field, _ in keys)]
    query = _query(options) | {"since": settings.now - jobs.MIN_JOB_AGE, "with_spec": True}
    query["with_waits"] = any(field.waits for field in used)
    found = _find(connection, options, query)
    formats.sort(found, keys)
    if "noheader" not in options:
        if "long" in options or "iterate" in options:
            print(time.strftime("%a %b %d %H:%M:%S %Y"))
        if options.get("cluster"):
            print(f"CLUSTER: {settings.cluster}")
        print(formats.header(columns))
    sys.stdout.writelines(f"{formats.line(columns, job)}\n" for job in found)


def _columns(options: Options, fields: Mapping[str, Field]) -> list[formats.Column]:
    noun = "job step" if "steps" in options else "job"
    if "format" in options and "Format" in options:
        raise error("squeue", "-O (--Format) is incompatible with -o (--format)")
    if "long" in options and options.keys() & {"format", "Format"}:
        other = "-o(--format)" if "format" in options else "-O(--Format)"
        raise SlurmError(
            f"squeue: fatal: Options {other} and -l(--long) are mutually exclusive. Please remove one and retry."
        )
    by_letter, by_name = options.get("format"), options.get("Format")
    if by_letter is None and by_name is None:
        by_letter = next((text for name, text in _FORMATS.items() if name in options), None)
    if by_letter is None and by_name is None:
        by_letter, by_name = os.environ.get("SQUEUE_FORMAT"), os.environ.get("SQUEUE_FORMAT2")
    if by_letter is None and by_name is not None:
        return formats.columns_by_name(by_name, fields, noun)
    return formats.columns_by_letter(_DEFAULT if by_letter is None else by_letter, fields, noun)


def _query(options: Options) -> SlurmQuery:
    return {
        "user": jobs.user_names(words_of(options.get("user", ""))),
        "mine": "me" in options,
        "account": words_of(options.get("accounts", "")),
        "name": words_of(options.get("name", "")),
        "partition": words_of(options.get("partitions", "")),
        "qos": words_of(options.get("qos", "")),
        "node": listing.nodes_of([options["nodelist"]]) if "nodelist" in options else [],
        "state": _states(options),
        "every_task": "array" in options,
    }


def _states(options: Options) -> list[str]:
    if "steps" in options:
        return [states.RUNNING, states.COMPLETING]
    if "states" not in options:
        return [states.PENDING] if "start" in options else list(states.UNFINISHED)
    if "all" in (words := words_of(options["states"].lower())):
        return []
    for word in words_of(options["states"]):
        if not states.state_named(word):
            known = f"Valid job states include: {','.join(states.CODES)}"
            raise SlurmError(*error("squeue", f"Invalid job state specified: {word}", known).lines, "")
    return [name for word in words if (name := states.state_named(word))]


def _find(connection: Connection, options: Options, query: SlurmQuery) -> list[SlurmJob]:
    named, steps = _named(options.get("jobs", "")), _named(options.get("steps", ""))
    ids = [one.id for one in named or steps]
    # An empty list, as from a variable that is not set, matches nothing. No job has a reservation or a licence.
    is_empty = any(name in options and not words_of(options[name]) for name in _LISTS)
    matches_nothing = is_empty or options.keys() & {"reservation", "licenses"}
    found = [] if matches_nothing else list(jobs.list_jobs(connection, query, ids))
    if not found:
        _explain_absence(connection, options, query["since"], ids)
    whole = {job_id.number for job_id in ids if job_id.task == NO_TASK}
    for job in found:
        if ids and job["number"] not in whole:
            job["throttle"] = None
    if "steps" in options:
        batches = [job for job in found if job["spec"].get("is_batch") and job["started_at"]]
        chosen = {one._replace(step=one.step or "batch") for one in steps}
        return [job for job in batches if not chosen or jobs.names_step(chosen, job, "batch")]
    return found


def _named(text: str) -> list[jobs.Named]:
    try:
        return jobs.parse_ids(text)
    except jobs.BadIdError as mistake:
        raise error("squeue", f"Invalid job id: {mistake.text}", str(mistake)) from None


def _explain_absence(connection: Connection, options: Options, since: int, ids: list[JobId]) -> None:
    """As in Slurm, an id that is unknown is an error only if it is the only one."""
    for user in listing.unknown_users(connection, words_of(options.get("user", ""))):
        say(f"squeue: error: Invalid user: {user}", "")
    is_alone = len(split_list(options.get("jobs", ""))) == 1
    if is_alone and not any(jobs.list_jobs(connection, {"since": since}, [JobId(ids[0].number)])):
        raise SlurmError("slurm_load_jobs error: Invalid job id specified")
