"""The fields of `squeue`, by their letters for --format and their names for --Format."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.slurm import states
from jobtracker.domain.units import SECOND, Millis
from jobtracker.slurm import jobs
from jobtracker.slurm.notation import format_memory, format_nodes, format_short_span, format_time

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob

    Getter = Callable[[SlurmJob], object]

NULL, NOT_APPLICABLE = "(null)", "N/A"
_NEVER = 2**62
_SHOW_THEIR_REASON = (states.PENDING, states.FAILED, states.TIMEOUT, states.OUT_OF_MEMORY)


class Field(NamedTuple):
    header: str
    # None is printed as (null).
    value: Getter
    # What it is sorted by, if not by its text.
    key: Callable[[SlurmJob], int] | None = None
    # It needs `with_waits`.
    waits: bool = False
    # Whether a value that is justified to the right is printed whole, even if it is too wide. None is the header.
    overflows: Callable[[SlurmJob | None], bool] = lambda _: False


class Settings(NamedTuple):
    cluster: str
    now: Millis
    # The unit of memory, if it is not to be converted.
    unit: str | None


def _fixed(header: str, text: str | None) -> Field:
    """For what no job here has."""
    return Field(header, lambda _: text)


def _number(header: str, get: Callable[[SlurmJob], int | None]) -> Field:
    return Field(header, lambda job: _or(get(job), NOT_APPLICABLE), lambda job: get(job) or 0)


def _time(header: str, get: Callable[[SlurmJob], Millis | None], *, waits: bool = True) -> Field:
    return Field(header, lambda job: format_time(get(job), NOT_APPLICABLE), lambda job: get(job) or _NEVER, waits)


def _span(header: str, get: Callable[[SlurmJob], Millis | None]) -> Field:
    return Field(
        header,
        lambda job: format_short_span(get(job)),
        lambda job: _NEVER if (span := get(job)) is None else span,
        overflows=lambda job: job is not None and get(job) is not None,
    )


def _of_spec(header: str, key: str) -> Field:
    return Field(header, lambda job: job["spec"].get(key))


def _or(value: object, otherwise: str) -> object:
    return otherwise if value is None else value


def _tasks(job: SlurmJob) -> str | None:
    """Unlike in Slurm, a list is whole unless SLURM_BITSTR_LEN is set, since a tool would miss what was cut off."""
    text, most = jobs.tasks_text(job), os.environ.get("SLURM_BITSTR_LEN", "")
    if text and job["tasks"] and most.isascii() and most.isdecimal() and 4 < int(most[:9]) <= len(text):
        return f"{text[: int(most) - 4]}..."
    return text


def _id(job: SlurmJob) -> str:
    return f"{job['number']}_[{_tasks(job)}]" if job["tasks"] else jobs.id_text(job)


def _id_order(job: SlurmJob) -> int:
    return job["number"] * _NEVER + (job["task"] or 0)


def _nodes(job: SlurmJob) -> str:
    return format_nodes(job["node_names"])


def _memory(job: SlurmJob) -> int:
    return job["spec"].get("mem_per_cpu") or job["mem"] or 0


def _time_left(job: SlurmJob) -> Millis | None:
    return job["time_limit"] and max(job["time_limit"] - job["elapsed"] // SECOND * SECOND, 0)


def _wait_status(job: SlurmJob) -> int | None:
    status = jobs.exit_status(job)
    return status and status[0] << 8 | status[1]


def _path(job: SlurmJob, *patterns: str | None) -> str | None:
    return next((jobs.path_of(job, pattern) for pattern in patterns if pattern), None)


def _input(job: SlurmJob) -> str | None:
    return _path(job, job["spec"].get("input"), job["spec"].get("output") and "/dev/null")


def job_fields(settings: Settings) -> dict[str, Field]:
    """A letter is its field's key as it is, and a name in lower case."""
    rows: dict[str, Field] = {
        "a account": Field("ACCOUNT", lambda job: job["account"]),
        "b tres-per-node gres": Field(
            "TRES_PER_NODE", lambda job: f"gres:gpu:{job['gpus']}" if job["gpus"] else NOT_APPLICABLE
        ),
        "c mincpus": _number("MIN_CPUS", jobs.cpus_on_node),
        "d mintmpdisk": _fixed("MIN_TMP_DISK", "0"),
        "e endtime": _time("END_TIME", jobs.end_of),
        "f feature": _of_spec("FEATURES", "features"),
        "g groupname": Field("GROUP", lambda job: jobs.identity_of(job["user"]).group),
        "h oversubscribe": _fixed("OVER_SUBSCRIBE", "OK"),
        "i jobarrayid": Field("JOBID", _id, _id_order),
        "j name": Field("NAME", lambda job: job["name"]),
        "k comment": _of_spec("COMMENT", "comment"),
        "l timelimit": _span("TIME_LIMIT", lambda job: job["time_limit"]),
        "m minmemory": Field("MIN_MEMORY", lambda job: format_memory(_memory(job), settings.unit), _memory),
        "n reqnodes": Field("REQ_NODES", lambda job: format_nodes(job["spec"].get("required_nodes", ()))),
        "o command": _of_spec("COMMAND", "command"),
        "p priority": Field("PRIORITY", lambda job: f"{jobs.priority_of(job) / (2**32 - 1):.14f}", jobs.priority_of),
        "q qos": Field("QOS", jobs.qos_of),
        "r reason": Field("REASON", lambda job: job["reason"]),
        "s selectjobinfo": _fixed("", ""),
        "t statecompact": Field("ST", lambda job: states.CODES[job["state"]]),
        "u username": Field("USER", lambda job: job["user"]),
        "v reservation": _fixed("RESERVATION", None),
        "w wckey": _of_spec("WCKEY", "wckey"),
        "x excnodes": Field("EXC_NODES", lambda job: format_nodes(job["spec"].get("excluded_nodes", ()))),
        "y nice": _number("NICE", lambda job: -job["priority"]),
        "z sct": _fixed("S:C:T", "*:*:*"),
        "A jobid": _number("JOBID", lambda job: job["raw_id"]),
        "B batchhost": Field("EXEC_HOST", lambda job: next(iter(job["node_names"]), "n/a")),
        "C numcpus": _number("CPUS", jobs.total_cpus),
        "D numnodes": _number("NODES", lambda job: job["nodes"]),
        "E dependency": Field("DEPENDENCY", jobs.dependency_text, waits=True),
        "F arrayjobid": _number("ARRAY_JOB_ID", lambda job: job["number"]),
        "G groupid": _number("GROUP", lambda job: jobs.identity_of(job["user"]).gid),
        "H sockets": _fixed("SOCKETS_PER_NODE", "*"),
        "I cores": _fixed("CORES_PER_SOCKET", "*"),
        "J threads": _fixed("THREADS_PER_CORE", "*"),
        "K arraytaskid": Field(
            "ARRAY_TASK_ID", lambda job: _tasks(job) or NOT_APPLICABLE, lambda job: job["task"] or 0
        ),
        "L timeleft": _span("TIME_LEFT", _time_left),
        "M timeused": _span("TIME", lambda job: job["elapsed"]),
        "N nodelist": Field("NODELIST", _nodes, overflows=lambda _: True),
        "O contiguous": _fixed("CONTIGUOUS", "0"),
        "P partition": _of_spec("PARTITION", "partition"),
        "Q prioritylong": _number("PRIORITY", jobs.priority_of),
        "R reasonlist": Field(
            "NODELIST(REASON)",
            lambda job: f"({job['reason']})" if job["state"] in _SHOW_THEIR_REASON else _nodes(job),
            overflows=lambda job: job is None or job["state"] not in _SHOW_THEIR_REASON,
        ),
        "S starttime": _time("START_TIME", jobs.start_of),
        "T state": Field("STATE", lambda job: job["state"]),
        "U userid": _number("UID", lambda job: jobs.identity_of(job["user"]).uid),
        "V submittime": _time("SUBMIT_TIME", lambda job: job["submitted_at"], waits=False),
        "W licenses": _fixed("LICENSES", None),
        "X corespec": _fixed("CORE_SPEC", NOT_APPLICABLE),
        "Y schednodes": _fixed("SCHEDNODES", None),
        "Z workdir": _of_spec("WORK_DIR", "workdir"),
        "accruetime": _time("ACCRUE_TIME", lambda job: job["eligible_at"]),
        "batchflag": _number("BATCH_FLAG", lambda job: int(job["spec"].get("is_batch", False))),
        "cluster": _fixed("CLUSTER", settings.cluster),
        "cpus-per-task": _number("CPUS_PER_TASK", lambda job: job["spec"].get("cpus_per_task", 1)),
        "eligibletime": _time("ELIGIBLE_TIME", lambda job: job["eligible_at"]),
        "exit_code": _number("EXIT_CODE", _wait_status),
        "maxcpus": _number("MAX_CPUS", jobs.total_cpus),
        "maxnodes": _number("MAX_NODES", lambda job: job["nodes"]),
        "ntpernode": _number("NTASKS_PER_NODE", lambda job: job["spec"].get("tasks_per_node", 0)),
        "numtasks": _number("TASKS", lambda job: job["spec"].get("tasks", job["nodes"])),
        "pendingtime": _number(
            "PENDING_TIME",
            lambda job: ((job["started_at"] or job["ended_at"] or settings.now) - job["submitted_at"]) // SECOND,
        ),
        "requeue": _number("REQUEUE", lambda job: int(job["spec"].get("may_requeue", True))),
        "restartcnt": _number("RESTART_COUNT", lambda job: job["restarts"]),
        "stderr": Field("STDERR", lambda job: _path(job, job["spec"].get("error"), job["spec"].get("output"))),
        "stdin": Field("STDIN", _input),
        "stdout": Field("STDOUT", lambda job: _path(job, job["spec"].get("output"))),
        "tres-alloc tres": Field("TRES_ALLOC", lambda job: jobs.format_tres(jobs.tres_of(job).items())),
    }
    for text, headers in _UNUSED.items():
        rows |= {name: _fixed(header, text) for name, header in (pair.split(":") for pair in headers.split())}
    return {name: field for names, field in rows.items() for name in names.split()}


# By what Slurm prints for a job that does not use them, or where it does not know: names, each with its header.
_UNUSED = {
    None: """admin_comment:ADMIN_COMMENT allocnodes:ALLOC_NODES burstbuffer:BURST_BUFFER container:CONTAINER
        burstbufferstate:BURST_BUFFER_STATE clusterfeature:CLUSTER_FEATURES mcslabel:MCSLABEL network:NETWORK
        prefer:PREFER system_comment:SYSTEM_COMMENT""",
    NOT_APPLICABLE: """allocsid:ALLOC_SID associd:ASSOC_ID cpus-per-tres:CPUS_PER_TRES deadline:DEADLINE
        derivedec:DERIVED_EC hetjobid:HET_JOB_ID hetjobidset:HET_JOB_ID_SET hetjoboffset:HET_JOB_OFFSET
        packjobid:HET_JOB_ID packjobidset:HET_JOB_ID_SET packjoboffset:HET_JOB_OFFSET lastschedeval:LAST_SCHED_EVAL
        mem-per-tres:MEM_PER_TRES ntpercore:NTASKS_PER_CORE ntpersocket:NTASKS_PER_SOCKET preempttime:PREEMPT_TIME
        resizetime:RESIZE_TIME tres-bind:TRES_BIND tres-freq:TRES_FREQ tres-per-job:TRES_PER_JOB
        tres-per-socket:TRES_PER_SOCKET tres-per-task:TRES_PER_TASK""",
    "NA": """origin:ORIGIN originraw:ORIGIN_RAW siblingsactive:ACTIVE_SIBLINGS siblingsactiveraw:ACTIVE_SIBLINGS_RAW
        siblingsviable:VIABLE_SIBLINGS siblingsviableraw:VIALBLE_SIBLINGS_RAW""",
    "0": """boardspernode:BOARDS_PER_NODE ntperboard:NTASKS_PER_BOARD reboot:REBOOT reqswitch:REQ_SWITCH
        sperboard:SOCKETS_PER_BOARD""",
    "0:00": "delayboot:DELAY_BOOT mintime:TIME_MIN wait4switch:WAIT4SWITCH",
    "NotSet": "profile:PROFILE",
}


def step_fields(settings: Settings) -> dict[str, Field]:
    """Of the batch step, which is the only one that is recorded."""
    of_job = job_fields(settings)
    rows = {
        "b tres-per-job": _fixed("TRES_PER_JOB", None),
        "i stepid": Field("STEPID", lambda job: f"{jobs.id_text(job)}.batch", _id_order),
        "j name stepname": _fixed("NAME", "batch"),
        "l timelimit": _fixed("TIME_LIMIT", format_short_span(None)),
        "u username": of_job["u"],
        "A numtasks": _fixed("TASKS", "1"),
        "M timeused": of_job["M"],
        "N nodes": Field("NODELIST", lambda job: format_nodes(job["node_names"][:1])),
        "P partition": of_job["P"],
        "S starttime": of_job["S"],
        "U userid": of_job["U"],
        "jobid": _number("JOB_ID", lambda job: job["raw_id"]),
        "numcpus": _number("NUM_CPUS", jobs.cpus_on_node),
        "stepstate": of_job["T"],
        **{name: of_job[name] for name in ("arrayjobid", "arraytaskid", "cluster", "container", "network")},
    }
    return {name: field for names, field in rows.items() for name in names.split()}
