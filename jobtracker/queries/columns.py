"""A job's JSON as SQL, and the names by which users choose and sort its columns."""

from collections.abc import Sequence

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.requests.job_json import JobJson

COLUMNS = list(JobJson.__annotations__)
ELAPSED = "(elapsed + coalesce(max(:now - running_since, 0), 0))"
# The column is null in a row that an earlier release has just written.
TOTAL_GPUS = "coalesce(total_gpus, nodes * gpus)"
IF_VISIBLE = "CASE WHEN :viewer IS NULL OR user = :viewer THEN {} END"
# Every other key is the column of that name in the table `jobs`.
_EXPRESSIONS = {
    "id": "CASE WHEN task < 0 THEN number || '' ELSE number || '_' || task END",
    "labels": "json(labels)",
    "message": IF_VISIBLE.format("message"),
    "result": f"json({IF_VISIBLE.format('result')})",
    "elapsed_seconds": f"{ELAPSED} / 1000.0",
    "node_names": "json(node_names)",
    "total_gpus": TOTAL_GPUS,
    **{key: f"strftime('%Y-%m-%dT%H:%M:%fZ', {key} / 1000.0, 'unixepoch')" for key in COLUMNS if key.endswith("_at")},
}
# SQLite writes JSON four times as fast as Python. It needs values for :now and :viewer.
JOB_JSON = "json_object({})".format(", ".join(f"'{key}', {_EXPRESSIONS.get(key, key)}" for key in COLUMNS))

SORTS = {
    "id": "number",
    **{name: name for name in ("name", "user", "account", "backend", "state", "reason", "exit_code")},
    **{name: name for name in ("submitted_at", "started_at", "ended_at", "attempt_count", "nodes", "cpus", "gpus")},
    "elapsed_seconds": ELAPSED,
    "total_gpus": TOTAL_GPUS,
}
# These are no keys of a job's JSON, and are added where they are asked for. See `job_values.py`.
_LIMITS, _MAPS = ("time_limit_seconds", "mem_bytes"), ("params", "labels", "result")
# Nor are these. See `usage_columns.py`.
MEASURED = ("cpu_seconds", "mem_peak_bytes", "gpu_percent")
# The short names of the table's headings, and sacct's.
_ALIASES = {
    **dict.fromkeys(("jobid", "job"), "id"),
    "jobname": "name",
    **dict.fromkeys(("exit", "exitcode"), "exit_code"),
    **dict.fromkeys(("submit", "submitted"), "submitted_at"),
    **dict.fromkeys(("start", "started"), "started_at"),
    **dict.fromkeys(("end", "ended"), "ended_at"),
    "elapsed": "elapsed_seconds",
    "attempts": "attempt_count",
    "nnodes": "nodes",
    **dict.fromkeys(("time", "timelimit", "time_limit"), "time_limit_seconds"),
    **dict.fromkeys(("mem", "memory", "reqmem"), "mem_bytes"),
    **dict.fromkeys(("ncpus", "reqcpus", "alloccpus"), "cpus"),
    **dict.fromkeys(("node", "nodelist"), "node_names"),
    "totalcpu": "cpu_seconds",
    **dict.fromkeys(("maxrss", "mem_peak"), "mem_peak_bytes"),
    "gpu_use": "gpu_percent",
}


def job_column(text: str, usual: Sequence[str]) -> str:
    """As `column_named`, among `usual` and those that are added on request, such as `params.lr`."""
    field, _, key = text.strip().partition(".")
    field = {"param": "params", "label": "labels"}.get(field.lower(), field.lower())
    if field in _MAPS and key:
        return f"{field}.{key}"
    if field in _MAPS and field not in usual:
        raise UserError(f"{quote(text)} is not a column here. Name one of its keys, as in {field}.KEY.")
    return column_named(text, [*usual, *_LIMITS, *MEASURED])


def column_named(text: str, known: Sequence[str]) -> str:
    """The one of `known` that a user means, in any case, by any alias, and with or without sacct's `%WIDTH`."""
    name = text.strip().lower().partition("%")[0]
    name = name if name in known else _ALIASES.get(name, name)
    if name not in known:
        raise UserError(f"{quote(text)} is not a column here. {suggest(name, known)}")
    return name
