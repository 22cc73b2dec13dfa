"""One job in full."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, cast

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.json import Json
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis, format_duration, format_size
from jobtracker.queries.events import current_spec
from jobtracker.queries.history import History
from jobtracker.queries.queue_order import QueueOrder
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import AttemptJson, CollectedJson, JobDetail, JobSummary, PodJson
    from jobtracker.domain.requests.usage_figures import FiguresAndRequests

# Listed here, and checked by a test, because loading `domain/options.py` would slow `show`.
DURATION_KEYS, SIZE_KEYS = ("time", "grace", "stall", "idle_gpu", "keep"), ("mem", "shm")
# What everyone may see of another user's spec.
_PUBLIC_KEYS = frozenset(
    "name backend account profile labels image cpus mem gpus nodes launcher "
    "time priority array dependency begin".split()
)


def summary_of(view: StoreView, job_id: JobId, now: Millis) -> JobSummary:
    """A job, a task, or an array as a whole."""
    view.require_job(job_id)
    history = History(view, JobFilter(ids=[JobId(job_id.number)]), now)
    return history.summaries()[0] if job_id.task == NO_TASK else history.one(job_id)


def job_in_full(view: StoreView, job_id: JobId, now: Millis) -> JobDetail:
    """A job with its spec and attempts, without what the viewer may not see."""
    job = summary_of(view, job_id, now)
    spec, mem = current_spec(view, job_id), None
    rerun_of = spec.pop("rerun_of")
    for row in view.rows("SELECT time_limit, mem FROM jobs WHERE number = ? AND task = ?", job_id):
        spec["time"], mem = row
    visible = view.may_see(job["user"])
    shown = {key: value for key, value in present_spec(spec).items() if visible or key in _PUBLIC_KEYS}
    attempts = [_attempt({"mem": mem} | attempt, now, visible) for attempt in attempts_of(view, job_id)]
    starts_at = _time(QueueOrder(view, now).start_of(job_id)) if not job["ended_at"] else None
    more = {"spec": shown, "attempts": attempts, "expected_start_at": starts_at, "rerun_of": rerun_of}
    return cast("JobDetail", {**job, **more, "usage": figures_of(view, job_id, now) if attempts else None})


def figures_of(view: StoreView, job_id: JobId, now: Millis, *, last_only: bool = False) -> FiguresAndRequests | None:
    """What a job or a task has used, in all its attempts or the last that started. None if none has."""
    from jobtracker.queries.attempt_usage import measured_jobs
    from jobtracker.queries.usage_tally import Tally

    found = [job.attempts[-1:] if last_only else job.attempts for job in measured_jobs(view, job_id, now)]
    if not found:
        return None
    runs = found[0][-1].runs or ()
    cpus, mem = {run.get("cpus_requested") for run in runs}, {run.get("mem_requested") for run in runs}
    return {
        **Tally().add(found[0]).figures(),
        "cpus_requested": cpus.pop() if len(cpus) == 1 else None,
        "mem_requested_bytes": mem.pop() if len(mem) == 1 else None,
    }


def present_spec(spec: Json) -> Json:
    """A stored spec, with its values written as in a job file."""
    shown = {key: value for key, value in spec.items() if value is not None}
    for key in shown.keys() & DURATION_KEYS:
        shown[key] = format_duration(shown[key])
    for key in shown.keys() & SIZE_KEYS:
        shown[key] = format_size(shown[key])
    if "begin" in shown:
        shown["begin"] = format_utc(shown["begin"])
    if "continue_" in shown:
        shown["continue"] = shown.pop("continue_")
    if "retry_mem" in shown:
        shown["retry_mem"] = f"{shown['retry_mem']:g}x"
    if "signal" in shown:
        shown["signal"] = f"{shown['signal']['name']}@{format_duration(shown['signal']['before'])}"
    if "code" in shown:
        shown["code"] = {"digest": None, "size": 0, "commit": None, "dirty": None} | shown["code"]
    if "dependency" in shown:
        shown["dependency"] = [":".join(item.values()) for item in shown["dependency"]]
    return shown


def attempts_of(view: StoreView, job_id: JobId) -> list[Json]:
    """A job's attempts as they are stored, without the fields that have their default."""
    query = "SELECT attempt, started_at, ended_at, gpus, detail FROM attempts WHERE number = ? AND task = ?"
    return [
        json.loads(detail) | {"attempt": number, "started_at": started_at, "ended_at": ended_at, "gpus": gpus}
        for number, started_at, ended_at, gpus, detail in view.rows(query, job_id)
    ]


def _time(at: Millis | None) -> str | None:
    return None if at is None else format_utc(at)


def _attempt(stored: Json, now: Millis, visible: bool) -> AttemptJson:
    started_at, ended_at, state = stored["started_at"], stored["ended_at"], stored.get("state")
    elapsed = 0 if started_at is None else max((ended_at or now) - started_at, 0)
    if suspended := stored.get("suspended"):
        if started_at is None:
            elapsed, state = suspended["ran"], "SUSPENDED"
        started_at, ended_at = suspended["started_at"], suspended["ended_at"]
    pods = [_pod(pod, is_chief=not position) for position, pod in enumerate(stored["pods"])]
    return {
        "attempt": stored["attempt"],
        "state": state or ("PENDING" if started_at is None else "RUNNING"),
        "reason": stored.get("reason"),
        "message": stored.get("message") if visible else None,
        "exit_code": stored.get("exit_code"),
        "started_at": _time(started_at),
        "ended_at": _time(ended_at),
        "elapsed_seconds": elapsed / 1000,
        "node_names": list(dict.fromkeys(pod["node"] for pod in pods if pod["node"])),
        "gpus_requested": round(stored.get("gpus_requested") or stored["gpus"]),
        "gpus_allocated": stored.get("gpus_allocated", sum(pod["gpus"] for pod in pods)),
        "log_gaps": stored.get("log_gaps", []),
        "mem_bytes": stored["mem"],
        "files": _files(stored["files"], visible) if "files" in stored else None,
        "pods": pods,
        "deciding_pod": stored.get("pod"),
        "deciding_container": stored.get("container"),
    }


def _files(stored: Json, visible: bool) -> CollectedJson:
    gaps = stored.get("gaps", [])
    return {"count": stored.get("count", 0), "bytes": stored.get("size", 0), "gaps": gaps if visible else []}


def _pod(stored: Json, is_chief: bool) -> PodJson:
    return {
        "name": stored["name"],
        "role": stored.get("role", "main"),
        "rank": stored.get("rank", 0),
        "chief": is_chief,
        "state": stored["state"],
        "node": stored.get("node"),
        "host_ip": stored.get("host_ip"),
        "gpus": stored.get("gpus", 0),
        "containers": [
            {
                "name": run.get("name", "main"),
                "run": run.get("run", 0),
                "started_at": _time(run.get("started_at")),
                "ended_at": _time(run.get("ended_at")),
                "exit_code": run.get("exit_code"),
                "out_of_memory": run.get("out_of_memory", False),
                "image_digest": run.get("image_digest"),
                "init": run.get("init", False),
            }
            for run in stored.get("containers", ())
        ],
        "main_container": stored.get("main", "main"),
    }
