"""What Slurm's commands show of a job that no table has. It is read from single events, and none is replayed."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from jobtracker.domain.json import Json
from jobtracker.domain.slurm.states import NO_PROFILE
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.units import MIB
from jobtracker.queries.view import CURRENT_DATA, StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmRole, SlurmSpec

_PUBLIC = frozenset("partition is_batch tasks cpus_per_task tasks_per_node mem_per_cpu may_requeue qos".split())
_AS_STORED = ("qos", "wckey", "features", "required_nodes", "excluded_nodes", "comment", "output", "error", "input")
# Each key, with the variable that has it and that variable's unit.
_FROM_VARIABLES = {
    "cpus_per_task": ("SLURM_CPUS_PER_TASK", 1),
    "tasks_per_node": ("SLURM_NTASKS_PER_NODE", 1),
    "mem_per_cpu": ("SLURM_MEM_PER_CPU", MIB),
}


def submitted(view: StoreView, numbers: Iterable[int], *keys: str) -> dict[int, Json]:
    """By number, these keys of each submission's spec."""
    # With one path, SQLite would give the value and not a list.
    paths = ", ".join(f"'$.spec.{key}'" for key in (*keys, "name"))
    select = f"""SELECT n.value, json_extract({CURRENT_DATA}, {paths}) FROM json_each(?) n CROSS JOIN events e
        WHERE stream = 'job/' || n.value AND version = 1"""
    rows = view.rows(select, [json.dumps(list(numbers))])
    return {number: dict(zip(keys, json.loads(values), strict=False)) for number, values in rows}


def specs_of(view: StoreView, owners: dict[int, str]) -> dict[int, SlurmSpec]:
    """`owners` has the user of each submission."""
    stored = submitted(view, owners, "profile", "batch", "command", "args", "workdir", "attached")
    return {number: _spec(spec, view.may_see(owners[number])) for number, spec in stored.items()}


def roles_of(view: StoreView, numbers: Iterable[int]) -> dict[int, list[SlurmRole]]:
    """For those submissions that are manifests of several roles. What a role asks for never changes."""
    return {
        number: [{"count": role.get("count", 1), "cpus": role.get("cpus"), "mem": role.get("mem")} for role in roles]
        for number, stored in submitted(view, numbers, "manifest.roles").items()
        if len(roles := stored["manifest.roles"] or ()) > 1
    }


def _spec(stored: Json, is_visible: bool) -> SlurmSpec:
    spec: Json = {"partition": stored["profile"] or NO_PROFILE, "workdir": stored["workdir"]}
    words = stored["command"] or []
    if (batch := stored["batch"]) is not None:
        variables = batch.get("variables", {})
        spec |= {key: batch.get(key) for key in _AS_STORED}
        spec |= {key: int(variables[name]) * unit for key, (name, unit) in _FROM_VARIABLES.items() if name in variables}
        spec |= {
            "partition": batch.get("partition", spec["partition"]),
            "is_batch": "output" in batch and not stored["attached"],
            "tasks": sum(batch.get("tasks", [1])),
            "may_requeue": batch.get("may_requeue", True),
        }
        words = [batch["script_path"]] if "script_path" in batch else words
    spec["command"] = " ".join([*words, *(stored["args"] or ())]) if words else None
    shown = {key: value for key, value in spec.items() if value is not None and (is_visible or key in _PUBLIC)}
    return cast("SlurmSpec", shown)


def unmet_dependencies(view: StoreView, job_id: JobId) -> list[str]:
    """For a job that is blocked. As in Slurm, one on a whole array ends in `_*`."""
    updated = f"""SELECT json_extract({CURRENT_DATA}, '$.dependency') AS found FROM events e
        WHERE stream = ? AND type = 'Updated' AND found NOT NULL ORDER BY version DESC LIMIT 1"""
    latest = view.value(updated, [job_id.stream])
    stated = (
        json.loads(latest) if latest else submitted(view, [job_id.number], "dependency")[job_id.number]["dependency"]
    )
    unmet = []
    for kind, on in ((one["kind"], one.get("on")) for one in stated or ()):
        if on is None:
            unmet.append(kind)
        elif (task := _unfinished_task(view, JobId.parse(on))) is not None:
            unmet.append(f"{kind}:{on}_*" if task != NO_TASK and "_" not in on else f"{kind}:{on}")
    return unmet


def _unfinished_task(view: StoreView, job_id: JobId) -> int | None:
    exact = "" if job_id.task == NO_TASK else " AND task = :task"
    select = f"SELECT task FROM jobs WHERE number = :number{exact} AND +phase NOT NULL ORDER BY task DESC LIMIT 1"
    task: int | None = view.value(select, job_id._asdict())
    return task
