"""What `squeue`, `sacct` and `scontrol` share: reading ids, asking for jobs, and Slurm's figures for one."""

from __future__ import annotations

import json
import pwd
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.client.connection import Connection
from jobtracker.domain.arrays import format_array
from jobtracker.domain.errors import UserError
from jobtracker.domain.hostlists import split_list
from jobtracker.domain.slurm import states
from jobtracker.domain.slurm.ids import NO_ARRAY_TASK, from_raw_id
from jobtracker.domain.slurm.selection import MOST_IDS, expand_ids
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import SECOND, Millis
from jobtracker.files.home import clock
from jobtracker.slurm.notation import format_memory

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmQuery, SlurmRole

# Slurm's MinJobAge: for this long after it has ended, a job can still be seen with `squeue` and `scontrol`.
MIN_JOB_AGE: Millis = 300 * SECOND
DEFAULT_CLUSTER = "jobtracker"
# Slurm's priorities have 32 bits and no sign, and 0 means held. The tracker's are around 0.
_USUAL_PRIORITY = 2**31
_SIGNALS = range(129, 193)
# Of the ids in one request, which travel in its URL.
_MOST_CHARACTERS = 4000
_ID = re.compile(r"([0-9]{1,18})(_(?:[0-9]+|\[[^\[\]]*\]))?(?:\.(\w+))?")


class Named(NamedTuple):
    """A job, an array or a task that an id names, with the step after its dot if it has one."""

    id: JobId
    step: str | None = None


class BadIdError(UserError):
    """Each command has words of its own for it."""

    def __init__(self, text: str) -> None:
        super().__init__("An id looks like 12, 12_3, 12_[1-4] or 12.batch.")
        self.text = text


def parse_ids(text: str) -> list[Named]:
    """A list with commas, of `12`, `12_3`, `12_[1-4]` and tasks' own numbers, each with or without `.STEP`."""
    named: list[Named] = []
    for item in split_list(text):
        if not (match := _ID.fullmatch(item)) or not int(match[1]):
            raise BadIdError(item)
        try:
            ids = expand_ids([match[1] + match[2]]) if match[2] else [from_raw_id(int(match[1]))]
        except UserError:
            raise BadIdError(item) from None
        named += (Named(job_id, match[3]) for job_id in ids)
        if len(named) > MOST_IDS:
            raise UserError(f"The list has more than {MOST_IDS:,} ids. Name whole arrays, or ask in several parts.")
    return named


def names_step(named: Container[Named], job: SlurmJob, step: str | None) -> bool:
    """Whether this step of the job is among them. With None for the step, whether the job itself is."""
    tasks = (NO_TASK,) if job["task"] is None else (NO_TASK, job["task"])
    return any(Named(JobId(job["number"], task), step) in named for task in tasks)


def list_jobs(connection: Connection, query: SlurmQuery, ids: Iterable[JobId] = ()) -> Iterator[SlurmJob]:
    """In order of id. With no `ids`, any job may match."""
    service = connection.slurm
    for part in _in_parts(ids) or [[]]:
        yield from map(json.loads, service.list_slurm_jobs({**query, "id": part} if part else query))


def jobs_in_queue(connection: Connection, ids: Iterable[JobId] = ()) -> list[SlurmJob]:
    """Those that Slurm's controller would still know, with all that is known of them."""
    return list(list_jobs(connection, {"since": clock() - MIN_JOB_AGE, "with_spec": True, "with_waits": True}, ids))


def _in_parts(ids: Iterable[JobId]) -> list[list[str]]:
    """For each request, its one text of ids."""
    tasks_of: dict[int, set[int]] = {}
    for job_id in ids:
        tasks_of.setdefault(job_id.number, set()).add(job_id.task)
    parts: list[list[str]] = []
    for number, tasks in sorted(tasks_of.items()):
        # Even a piece of an array's list that has only the longest indexes fits.
        pieces = re.findall(r"(.{1,3000})(?:,|$)", format_array(tasks))
        for item in [str(number)] if NO_TASK in tasks else (f"{number}_[{piece}]" for piece in pieces):
            if parts and len(parts[-1][0]) + len(item) < _MOST_CHARACTERS:
                parts[-1][0] += f",{item}"
            else:
                parts.append([item])
    return parts


def cluster_name(connection: Connection) -> str:
    return str(connection.config_file.section("slurm").get("cluster_name", DEFAULT_CLUSTER))


def tasks_text(job: SlurmJob) -> str | None:
    """`3`, or for tasks that share a record, `3-9%2`. None unless it is of an array."""
    if job["tasks"] is None:
        return None if job["task"] is None else str(job["task"])
    return f"{job['tasks']}%{job['throttle']}" if job["throttle"] else job["tasks"]


def id_text(job: SlurmJob) -> str:
    """`12`, `12_3` or `12_[3-9%2]`."""
    if (tasks := tasks_text(job)) is None:
        return str(job["number"])
    return f"{job['number']}_{tasks}" if job["tasks"] is None else f"{job['number']}_[{tasks}]"


def exit_status(job: SlurmJob) -> tuple[int, int] | None:
    """Its script's exit code, and the signal that ended it. None if it has ended and how is not known."""
    if (code := job["exit_code"]) is None:
        return (0, 0) if job["state"] in states.UNFINISHED else None
    return (0, code - 128) if code in _SIGNALS else (code, 0)


def job_exit_status(job: SlurmJob) -> tuple[int, int] | None:
    """As `exit_status`, but Slurm gives none to a job that it has itself stopped."""
    is_stopped = job["state"] in (states.CANCELLED, states.TIMEOUT, states.REQUEUED, states.PREEMPTED)
    return (0, 0) if is_stopped else exit_status(job)


def format_exit(status: tuple[int, int] | None) -> str:
    return "{}:{}".format(*status) if status else ""


def cpus_on_node(job: SlurmJob) -> int | None:
    """A fraction of one counts as one. None for a pod that asks for none."""
    return None if job["cpus"] is None else ceil(job["cpus"])


def total_cpus(job: SlurmJob) -> int | None:
    known = [role["count"] * ceil(role["cpus"]) for role in _roles(job) if role["cpus"] is not None]
    return sum(known) if known else None


def total_memory(job: SlurmJob) -> int | None:
    known = [role["count"] * role["mem"] for role in _roles(job) if role["mem"] is not None]
    return sum(known) if known else None


def _roles(job: SlurmJob) -> list[SlurmRole]:
    return job.get("roles") or [{"count": job["nodes"], "cpus": job["cpus"], "mem": job["mem"]}]


def cpu_time(job: SlurmJob) -> Millis | None:
    """None unless that of every pod was measured, since a part would pass for the whole."""
    times = [pod["cpu_time"] for pod in job.get("usage", ())]
    return None if not times or None in times else sum(filter(None, times))


def tres_of(job: SlurmJob, unit: str | None = None) -> dict[str, str]:
    """What it asks for, in the order that `scontrol` and `squeue` use. `sacct` sorts them by name."""
    cpus, memory = total_cpus(job), total_memory(job)
    amounts = {"cpu": cpus, "mem": memory and format_memory(memory, unit), "node": job["nodes"], "billing": cpus}
    return {name: str(amount) for name, amount in (amounts | {"gres/gpu": job["total_gpus"]}).items() if amount}


def format_tres(tres: Iterable[tuple[str, str]]) -> str:
    return ",".join(map("=".join, tres))


def priority_of(job: SlurmJob) -> int:
    return 0 if job["held"] else _USUAL_PRIORITY + job["priority"]


def qos_of(job: SlurmJob) -> str:
    return job["spec"].get("qos", states.DEFAULT_QOS)


def start_of(job: SlurmJob) -> Millis | None:
    """When it started, or is expected to."""
    return job["started_at"] or job["expected_start_at"]


def end_of(job: SlurmJob) -> Millis | None:
    """When it ended, or will reach its time limit."""
    start, limit = start_of(job), job["time_limit"]
    return job["ended_at"] or (None if start is None or limit is None else start + limit)


def dependency_text(job: SlurmJob) -> str | None:
    return ",".join(f"{one}(unfulfilled)" for one in job["dependency"]) or None


def path_of(job: SlurmJob, pattern: str) -> str:
    """An output file's name, with those of Slurm's % patterns filled in that are known by now."""
    if "\\" in pattern:
        return re.sub(r"\\(.?)", r"\1", pattern)
    known = {"%": "%", "A": job["number"], "u": job["user"], "x": job["name"], "n": 0, "t": 0, "s": "batch"}
    if job["tasks"] is None or job["tasks"].isdecimal():
        known |= {"j": job["raw_id"], "J": job["raw_id"], "a": NO_ARRAY_TASK if job["task"] is None else job["task"]}
    if job["node_names"]:
        known["N"] = job["node_names"][0]

    def fill(match: re.Match[str]) -> str:
        value = known.get(match[2], match[0])
        return f"{value:0{min(int(match[1] or 0), 10)}}" if isinstance(value, int) else str(value)

    return re.sub(r"%([0-9]{0,9})(.)", fill, pattern)


class Identity(NamedTuple):
    """Each is None for a user who has no account on this machine, such as the holder of a token."""

    uid: int | None = None
    gid: int | None = None
    group: str | None = None


@cache
def identity_of(user: str) -> Identity:
    import grp

    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        return Identity(int(user) if user.isascii() and user.isdecimal() else None)
    with suppress(KeyError):
        return Identity(account.pw_uid, account.pw_gid, grp.getgrgid(account.pw_gid).gr_name)
    return Identity(account.pw_uid, account.pw_gid, str(account.pw_gid))


def user_names(words: Iterable[str]) -> list[str]:
    """A number is a uid, or the name under which one with no account has submitted."""
    names = list(words)
    for word in [word for word in names if word.isascii() and word.isdecimal()]:
        with suppress(KeyError, OverflowError):
            names.append(pwd.getpwuid(int(word)).pw_name)
    return names
