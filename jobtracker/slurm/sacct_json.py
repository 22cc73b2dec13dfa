"""`sacct --json`, in the shape of Slurm 22.05. What the tracker does not know is null."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jobtracker.domain.json import Json
from jobtracker.domain.slurm import VERSION
from jobtracker.domain.units import SECOND, Millis
from jobtracker.slurm import jobs
from jobtracker.slurm import sacct_fields as fields
from jobtracker.slurm.notation import whole_mib

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob

_UNMEASURED = {name: {"seconds": None, "microseconds": None} for name in ("system", "total", "user")}


def print_json(found: Iterable[SlurmJob], cluster: str, *, with_steps: bool) -> None:
    """Each job is on a line of its own, and is printed as it arrives."""
    major, minor, micro = map(int, VERSION.split("."))
    meta = {
        "plugin": {"type": "openapi/dbv0.0.38", "name": "Slurm OpenAPI DB v0.0.38"},
        "Slurm": {"version": {"major": major, "micro": micro, "minor": minor}, "release": VERSION},
    }
    sys.stdout.write(json.dumps({"meta": meta}, indent=2).removesuffix("\n}") + ',\n  "errors": [\n  ],\n  "jobs": [')
    for place, job in enumerate(found):
        steps = [_step(fields.batch_step(job))] if with_steps and fields.has_batch_step(job) else []
        sys.stdout.write(f"{',' if place else ''}\n    {json.dumps(_job(job, cluster) | {'steps': steps})}")
    print("\n  ]\n}")


def _job(job: SlurmJob, cluster: str) -> Json:
    spec, has_started = job["spec"], job["started_at"] is not None
    return {
        "account": job["account"],
        "comment": {"administrator": None, "job": spec.get("comment"), "system": None},
        "allocation_nodes": job["nodes"] if has_started else 0,
        "array": {
            "job_id": 0 if job["task"] is None else job["number"],
            "limits": {"max": {"running": {"tasks": job["throttle"] or 0}}},
            "task": job["tasks"],
            "task_id": None if job["tasks"] else job["task"],
        },
        "association": {"account": job["account"], "cluster": cluster, "partition": None, "user": job["user"]},
        "cluster": cluster,
        "constraints": spec.get("features", ""),
        "container": None,
        "derived_exit_code": _exit(None),
        "time": {
            **_times(job, jobs.cpu_time(job)),
            "eligible": _seconds(job["eligible_at"]),
            "submission": _seconds(job["submitted_at"]),
            "limit": fields.limit_minutes(job),
        },
        "exit_code": _exit(jobs.job_exit_status(job)),
        "flags": [],
        "group": jobs.identity_of(job["user"]).group,
        "het": {"job_id": 0, "job_offset": None},
        "job_id": job["raw_id"],
        "name": job["name"],
        "mcs": {"label": ""},
        "nodes": fields.node_list(job),
        "partition": spec.get("partition"),
        "priority": jobs.priority_of(job),
        "qos": jobs.qos_of(job),
        "required": {"CPUs": jobs.total_cpus(job), "memory": job["mem"] and whole_mib(job["mem"])},
        "kill_request_user": job["cancelled_by"],
        "reservation": {"id": 0, "name": 0},
        "state": {"current": fields.state_of(job), "reason": fields.reason_of(job)},
        "tres": {"allocated": _tres(job) if has_started else [], "requested": _tres(job)},
        "user": job["user"],
        "wckey": {"wckey": spec.get("wckey", ""), "flags": []},
        "working_directory": spec.get("workdir"),
    }


def _step(step: SlurmJob) -> Json:
    return {
        "nodes": {"list": step["node_names"], "count": 1, "range": fields.node_list(step)},
        "tres": {"allocated": [one for one in _tres(step) if one["type"] != "billing"]},
        "time": _times(step, fields.step_cpu_time(step)),
        "exit_code": _exit(jobs.exit_status(step)),
        "tasks": {"count": 1},
        "state": step["state"],
        "step": {"job_id": step["raw_id"], "id": fields.BATCH, "name": fields.BATCH},
    }


def _seconds(at: Millis | None) -> int:
    return (at or 0) // SECOND


def _times(job: SlurmJob, cpu_time: Millis | None) -> Json:
    known = {"elapsed": job["elapsed"], "end": job["ended_at"], "start": job["started_at"]}
    times: Json = {name: _seconds(at) for name, at in known.items()} | _UNMEASURED
    if cpu_time is not None:
        times["total"] = {"seconds": cpu_time // SECOND, "microseconds": cpu_time % SECOND * 1000}
    return times


def _exit(status: tuple[int, int] | None) -> Json:
    if status is None:
        return {"status": "UNKNOWN", "return_code": None}
    if status[1]:
        name = signal.strsignal(status[1])
        return {"status": "SIGNALED", "return_code": None, "signal": {"signal_id": status[1], "name": name}}
    return {"status": "ERROR" if status[0] else "SUCCESS", "return_code": status[0]}


def _tres(job: SlurmJob) -> list[Json]:
    cpus, memory = jobs.total_cpus(job), jobs.total_memory(job)
    rows = (
        ("cpu", None, 1, cpus),
        ("mem", None, 2, memory and whole_mib(memory)),
        ("node", None, 4, job["nodes"]),
        ("billing", None, 5, cpus),
        ("gres", "gpu", 1001, job["total_gpus"]),
    )
    return [dict(zip(("type", "name", "id", "count"), row, strict=True)) for row in rows if row[-1]]
