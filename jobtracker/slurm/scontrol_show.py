"""`scontrol show`, `ping` and `write batch_script`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

from jobtracker.client.connection import Connection
from jobtracker.domain.arrays import MAX_TASKS
from jobtracker.domain.errors import DeniedError, NotFoundError
from jobtracker.domain.slurm import VERSION
from jobtracker.domain.states import JobId
from jobtracker.domain.units import SECOND
from jobtracker.files.home import clock
from jobtracker.formats.terminal import printable
from jobtracker.slurm import jobs, listing
from jobtracker.slurm import scontrol_records as records
from jobtracker.slurm.changes import NO_SUCH_JOB
from jobtracker.slurm.errors import SlurmError, error, note
from jobtracker.slurm.keywords import keyword_among
from jobtracker.slurm.notation import format_time
from jobtracker.slurm.scontrol_hosts import show_hosts
from jobtracker.slurm.site import NODES_UNKNOWN, shown_partitions

_ENTITIES = (
    "Jobs JOBID Nodes NODENAME PARtitions PARTITIONNAME Config HOSTNames HOSTList HOSTLISTSorted Reservations Licenses"
)
_NOT_KEPT = "Aliases ASsoc_mgr BBstat BURSTbuffer Daemons DWstat Federation FRontend SLurmd STeps Topology"
_SHOW_ONE = "Show a job, node, partition, config, hostnames, hostlist or hostlistsorted."


def show(connection: Connection, words: list[str], options: set[str]) -> int:
    typed, equals, text = words[0].partition("=")
    values = [text, *words[1:]] if equals else words[1:]
    if (entity := keyword_among(typed, _ENTITIES)) is None:
        if entity := keyword_among(typed, _NOT_KEPT):
            raise error("scontrol", f"show {entity} is not supported. {_SHOW_ONE}")
        raise SlurmError(f"invalid entity:{typed} for keyword:show ", f"scontrol: error: {_SHOW_ONE}")
    if len(values) > 1:
        raise SlurmError("too many arguments for keyword:show", "scontrol: error: Give one name, or a quoted list.")
    value = values[0] if values else None
    if entity.startswith("host"):
        return show_hosts(entity, value)
    listing.warn_of_time_format("scontrol")
    if entity.startswith("job"):
        _show_jobs(connection, value, options)
    elif entity.startswith("node"):
        return _show_nodes(connection, value, options)
    elif entity.startswith("partition"):
        return _show_partitions(connection, value, options)
    elif entity == "config":
        _show_config(connection)
    else:
        print("No reservations in the system" if entity == "reservations" else "No licenses configured in Slurm.")
    return 0


def _print(found: Iterable[list[str]], options: set[str]) -> None:
    for lines in found:
        shown = map(printable, lines)
        print(" ".join(shown) if "oneliner" in options else "\n   ".join(shown) + "\n")


def _one_id(text: str, failed: str) -> JobId:
    try:
        named = jobs.parse_ids(text)
    except jobs.BadIdError:
        named = []
    if len(named) != 1 or named[0].step:
        raise SlurmError(f"{failed}: {NO_SUCH_JOB}", "scontrol: error: Give one id, such as 12 or 12_3.")
    return named[0].id


def _show_jobs(connection: Connection, text: str | None, options: set[str]) -> None:
    job_id = None if text is None else _one_id(text, "scontrol_print_job error")
    found = jobs.jobs_in_queue(connection, [job_id] if job_id else [])
    if job_id and not found:
        remedy = f"scontrol: error: A job that ended over {jobs.MIN_JOB_AGE // SECOND} s ago is shown by `sacct -j`."
        raise SlurmError(f"slurm_load_jobs error: {NO_SUCH_JOB}", remedy)
    if not found and "quiet" not in options:
        print("No jobs in the system")
    _print((records.of_job(job, with_details="details" in options) for job in found), options)


def _show_partitions(connection: Connection, name: str | None, options: set[str]) -> int:
    site = connection.partitions.describe_site({})
    every = shown_partitions(site, hidden_too="all" in options or name is not None)
    if not (found := [one for one in every if name in (None, one["name"])]):
        print(printable(f"Partition {name} not found") if name is not None else "No partitions in the system")
        return int(name is not None)
    if any(one["nodes"] is None for one in found):
        note("scontrol", NODES_UNKNOWN)
    _print((records.of_partition(site, one) for one in found), options)
    return 0


def _show_nodes(connection: Connection, text: str | None, options: set[str]) -> int:
    site, code = connection.partitions.describe_site({}), 0
    nodes = {node["name"]: node for node in site["nodes"]}
    if any(one["nodes"] is None for one in site["partitions"]):
        note("scontrol", NODES_UNKNOWN)
    for name in nodes if text is None else listing.nodes_of([text]):
        if name in nodes:
            _print([records.of_node(site, nodes[name])], options)
        else:
            print(printable(f"Node {name} not found"))
            code = 1
    return code


def _show_config(connection: Connection) -> None:
    """Only the settings that have a meaning here."""
    site = connection.partitions.describe_site({})
    settings = {
        "ClusterName": site["cluster"],
        "FirstJobId": 1,
        "GresTypes": "gpu",
        "JobFileAppend": 0,
        "JobRequeue": 1,
        "KillWait": f"{site['grace'] // SECOND} sec",
        "MaxArraySize": MAX_TASKS,
        "MinJobAge": f"{jobs.MIN_JOB_AGE // SECOND} sec",
        "MpiDefault": "none",
        "PreemptMode": "OFF",
        "SchedulerType": "sched/backfill",
        "SLURM_VERSION": VERSION,
    }
    print(f"Configuration data as of {format_time(clock())}")
    for name, value in settings.items():
        print(f"{name:23} = {value}")


def ping(connection: Connection) -> int:
    """With no daemon, each command is its own controller."""
    status = connection.history.status()
    print(f"Slurmctld(primary) at {os.uname().nodename} is UP")
    if status["warning"]:
        note("scontrol", status["warning"])
    return 0


def write(connection: Connection, words: list[str]) -> int:
    if keyword_among(words[0], "Batch_script") is None or not 2 <= len(words) <= 3:
        remedy = "scontrol: error: Write it like `scontrol write batch_script ID [FILE]`, with - for standard output."
        raise SlurmError(f"invalid write argument:{words[0]}", remedy)
    failed = "job script retrieval failed"
    job_id = _one_id(words[1], failed)
    try:
        job = connection.history.show_job(job_id)
    except (NotFoundError, DeniedError) as refusal:
        raise SlurmError(f"{failed}: {NO_SUCH_JOB}", f"scontrol: error: {refusal}") from None
    if not (script := job["spec"].get("script")):
        cause = f"Job {job_id} has no script that you may see. `jobtracker show {job_id}` has what there is."
        raise SlurmError(f"{failed}: Job script not specified", f"scontrol: error: {cause}")
    path = words[2] if len(words) == 3 else f"slurm-{job_id.number}.sh"
    if path == "-":
        lines = script.split("\n")
        sys.stdout.write("\n".join(map(printable, lines)) if sys.stdout.isatty() else script)
        return 0
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write(script)
    print(f"batch script for job {job_id.number} written to {printable(path)}")
    return 0
