"""One job in full, and the events behind it."""

import json

from jobtracker.domain.json import Json
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis, format_duration, format_size
from jobtracker.queries.conditions import JobQuery
from jobtracker.queries.history import History
from jobtracker.queries.view import StoreView

_DURATIONS = ("time", "grace", "stall", "keep")
_PUBLIC_KEYS = frozenset(
    "name backend account profile labels image cpus mem gpus nodes launcher "
    "time priority array dependency begin".split()
)
_SECRET_STREAMS = "stream NOT LIKE 'token/%'"


def summary_of(view: StoreView, job_id: JobId, now: Millis) -> Json:
    view.owner_of(job_id)
    history = History(view, JobQuery({"id": [str(job_id.number)]}, now))
    return history.summaries()[0] if job_id.task == NO_TASK else history.one(job_id)


def job_in_full(view: StoreView, job_id: JobId, now: Millis) -> Json:
    job = summary_of(view, job_id, now)
    spec = stored_spec(view, job_id.number)
    for (limit,) in view.rows("SELECT time_limit FROM jobs WHERE number = ? AND task = ?", job_id):
        spec["time"] = limit
    visible = view.may_see(job["user"])
    shown = {key: value for key, value in present_spec(spec).items() if visible or key in _PUBLIC_KEYS}
    attempts = [_attempt(attempt, now, visible) for attempt in attempts_of(view, job_id)]
    return job | {"spec": shown, "attempts": attempts}


def stored_spec(view: StoreView, number: int) -> Json:
    data = view.value("SELECT data FROM events WHERE stream = ? AND version = 1", [JobId(number).stream])
    spec: Json = json.loads(data)["spec"]
    return spec


def present_spec(spec: Json) -> Json:
    """With the names and the forms of value that a job file has."""
    shown = {key: value for key, value in spec.items() if value is not None}
    for key in shown.keys() & set(_DURATIONS):
        shown[key] = format_duration(shown[key])
    for key in shown.keys() & {"mem", "shm"}:
        shown[key] = format_size(shown[key])
    if "begin" in shown:
        shown["begin"] = format_utc(shown["begin"])
    if "dependency" in shown:
        shown["dependency"] = [":".join(item.values()) for item in shown["dependency"]]
    return shown


def attempts_of(view: StoreView, job_id: JobId) -> list[Json]:
    """As they are stored, with the fields that have their default left out."""
    query = "SELECT attempt, started_at, ended_at, gpus, detail FROM attempts WHERE number = ? AND task = ?"
    return [
        json.loads(detail) | {"attempt": number, "started_at": started_at, "ended_at": ended_at, "gpus": gpus}
        for number, started_at, ended_at, gpus, detail in view.rows(query, job_id)
    ]


def _time(at: Millis | None) -> str | None:
    return None if at is None else format_utc(at)


def _attempt(stored: Json, now: Millis, visible: bool) -> Json:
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
        "gpus_requested": stored["gpus"],
        "gpus_allocated": sum(pod["gpus"] for pod in pods),
        "log_gaps": stored.get("log_gaps", []),
        "pods": pods,
    }


def _pod(stored: Json, is_chief: bool) -> Json:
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
            }
            for run in stored.get("containers", ())
        ],
    }


def last_seq(view: StoreView) -> int:
    return int(view.value("SELECT max(seq) FROM events") or 0)


def events_after(view: StoreView, job_id: JobId | None, after: int, limit: int) -> list[Json]:
    """Oldest first. A negative `after` counts from the end, as `tail` does."""
    where, values = _SECRET_STREAMS, {"after": after, "limit": limit}
    if job_id is not None:
        view.owner_of(job_id)
        whole, own = JobId(job_id.number).stream, job_id.stream
        tasks = f"stream = '{own}'" if job_id.task != NO_TASK else f"(stream > '{whole}_' AND stream < '{whole}`')"
        where = f"(stream = '{whole}' OR {tasks})"
    # For one job, the plus makes SQLite go by the stream and not by the whole log.
    seq = "seq" if job_id is None else "+seq"
    order = f"{seq} > :after ORDER BY {seq} LIMIT :limit" if after >= 0 else f"1 ORDER BY {seq} DESC LIMIT -:after"
    query = f"SELECT seq, stream, version, at, type, actor, data FROM events WHERE {where} AND {order}"
    return [
        {
            "seq": seq,
            "stream": stream,
            "version": version,
            "at": format_utc(at),
            "type": kind,
            "actor": actor,
            "data": json.loads(data) if _may_read(view, stream) else {},
        }
        for seq, stream, version, at, kind, actor, data in sorted(view.rows(query, values))
    ]


def _may_read(view: StoreView, stream: str) -> bool:
    if view.viewer is None:
        return True
    kind, _, name = stream.partition("/")
    return kind == "job" and view.may_see(view.owner_of(JobId.parse(name)))
