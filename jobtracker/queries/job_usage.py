"""What a job or an array has used, against what it asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import ceil
from typing import TYPE_CHECKING

from jobtracker.domain.errors import NotFoundError, UserError, plural
from jobtracker.domain.states import FINAL_STATES, JobId
from jobtracker.domain.units import SECOND, Millis, plain_number
from jobtracker.domain.usage.advice import Asked, advise
from jobtracker.domain.usage.advice_flags import sbatch_flags, submit_flags
from jobtracker.domain.usage.evidence import Evidence, MeasuredAttempt, evidence_of
from jobtracker.domain.usage.meter import Point, most
from jobtracker.domain.usage.totals import Request, request_of
from jobtracker.files import meters
from jobtracker.queries.attempt_usage import measured_jobs
from jobtracker.queries.detail import summary_of
from jobtracker.queries.events import current_spec, redaction_of
from jobtracker.queries.main_containers import MainContainers
from jobtracker.queries.usage_series import MOST_SERIES, runs_of_attempt, series_of
from jobtracker.queries.usage_tally import Tally
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.json import Json
    from jobtracker.domain.requests.usage import MeasuredUsage, Series, Spread, UsageQuery
    from jobtracker.queries.role_tally import RoleTally

_FIGURES: dict[str, Callable[[Evidence], float | None]] = {
    "elapsed_seconds": lambda job: job.elapsed / SECOND,
    "cpu_seconds": lambda job: job.cpu_time and job.cpu_time / SECOND,
    "cpus_mean": lambda job: job.cpus,
    "mem_peak_bytes": lambda job: job.mem_peak,
    "gpu_percent": lambda job: job.gpu_percent,
}


def usage_of(view: StoreView, job_id: JobId, query: UsageQuery, now: Millis) -> MeasuredUsage:
    """The advice is from all the attempts, whichever one is asked about: one alone could give too little."""
    job, wanted = summary_of(view, job_id, now), query.get("attempt")
    tasks = sum(job.get("task_counts", {}).values()) or None
    if wanted is not None and tasks:
        raise UserError(f"Job {job_id} is an array, whose tasks each have their attempts. Name a task: {job_id}_TASK.")
    if wanted is not None and not 1 <= wanted <= job["attempt_count"]:
        has = plural(job["attempt_count"], "attempt")
        raise NotFoundError(f"Job {job_id} has no attempt {wanted}; it has had {has}. Leave out --attempt.")
    whole, evidence, attempts = Tally(), [], list[MeasuredAttempt]()
    spec = current_spec(view, job_id)
    asked, requests = _asked(view, job_id, spec, is_array=bool(tasks))
    roles = _tallies(requests, wanted) if len(requests) > 1 else []
    for measured in measured_jobs(view, job_id, now):
        whole.add(attempts := measured.attempts)
        evidence.append(evidence_of(*measured))
        for role in roles:
            role.add(measured)
    roles = sorted((role for role in roles if role.ranks), key=lambda role: min(role.ranks))
    chosen = [] if tasks else [attempt for attempt in attempts if wanted in (None, attempt.number)]
    tally = whole if wanted is None else Tally().add(chosen)
    points = _busiest_series(view, job_id.number, evidence, now)
    alike = [role.alike(asked, _busiest_series(view, job_id.number, role.jobs, now, role.request)) for role in roles]
    advice, doubt = advise(asked, evidence, whole.gpus(), points, unstarted=(tasks or 1) - len(evidence), roles=alike)
    for one in advice:
        if one["key"] == "gpus" and one["value"] not in (None, "0") and spec.get("gpu_type"):
            one["value"] = f"{spec['gpu_type']}:{one['value']}"
    batch = spec.get("batch")
    flags = submit_flags(advice) if batch is None else sbatch_flags(advice, asked, batch.get("variables", ()))
    has_ended = job["state"] in FINAL_STATES
    unmeasured = tally.unmeasured(asked.gpus, has_ended=has_ended)
    series = None
    if query.get("series"):
        series, lack = _series(view, job_id, chosen[-1], None if has_ended else now) if chosen else (None, None)
        if tasks:
            lack = f"each task of an array has its own; name one, as in {job_id}_TASK"
        if lack or not series:
            unmeasured["series"] = lack or unmeasured["cpu_seconds"]
    return {
        "id": job["id"],
        "state": job["state"],
        "elapsed_seconds": tally.elapsed / SECOND,
        "requested": {
            "cpus": asked.cpus,
            "mem_bytes": chosen[-1].mem if chosen else asked.mem,
            "gpus": asked.gpus,
            "time_limit_seconds": asked.time_limit and asked.time_limit / SECOND,
        },
        **tally.figures(),
        "roles": [role.usage(asked.time_limit) for role in roles] or None,
        "gpus": tally.gpu_figures(),
        "sources": tally.sources(),
        "unmeasured": unmeasured,
        "advice": advice,
        "tasks": tasks,
        "spread": _spreads(job_id.number, evidence) if tasks else None,
        "series": series,
        "name": job["name"],
        "reason": job["reason"],
        "pods": job["nodes"],
        "attempts": [attempt.number for attempt in chosen],
        "flags": flags or None,
        "doubt": doubt,
    }


def _asked(view: StoreView, job_id: JobId, spec: Json, *, is_array: bool) -> tuple[Asked, set[Request]]:
    """Of an array, the least memory, since a retry may have raised that of some tasks.

    With the requests of its roles, if it has containers of its own.
    """
    requests = set[Request]()
    rows, values = "FROM jobs WHERE number = :number" + ("" if is_array else " AND task = :task"), job_id._asdict()
    cpus, mem, gpus, limit = view.rows(f"SELECT max(cpus), min(mem), max(gpus), max(time_limit) {rows}", values)[0]
    if (containers := MainContainers(view)).may_differ_from_row(job_id.number):
        task = view.value(f"SELECT task {rows} ORDER BY mem, cpus DESC LIMIT 1", values)
        requests = set(map(request_of, containers.by_role(JobId(job_id.number, task)).values()))
        cpus = max((request.cpus for request in requests if request.cpus), default=None)
        mem = most(*(request.mem for request in requests))
    processes = max(spec.get("batch", {}).get("tasks") or [spec.get("procs_per_node") or 1])
    return Asked(cpus, mem, gpus, limit, processes, spec.get("shm") or 0), requests


def _tallies(requests: set[Request], attempt: int | None) -> list[RoleTally]:
    from jobtracker.queries.role_tally import RoleTally

    return [RoleTally(request, attempt) for request in requests]


def _busiest_series(
    view: StoreView, number: int, evidence: Sequence[Evidence], now: Millis, request: Request | None = None
) -> list[Point]:
    """Of the run that used most CPU time, in the task that kept most CPUs busy; with `request`, among its runs."""
    if not evidence:
        return []
    job_id = JobId(number, max(evidence, key=lambda job: job.cpus or 0).task)
    runs = [
        (run.get("cpu_time", 0), attempt.number, place)
        for job in measured_jobs(view, job_id, now)
        for attempt in job.attempts
        for place, run in enumerate(attempt.runs or ())
        if request in (None, request_of(run))
    ]
    if not runs:
        return []
    _, attempt, place = max(runs)
    return [
        point
        for *_, log in runs_of_attempt(view, job_id, attempt)[place : place + 1]
        for point in meters.load(log).points
    ]


def _series(
    view: StoreView, job_id: JobId, attempt: MeasuredAttempt, now: Millis | None
) -> tuple[list[Series] | None, str | None]:
    """With what is missing from them, if the totals do not lack it too."""
    runs = runs_of_attempt(view, job_id, attempt.number)
    if series := list(series_of(attempt.number, runs[:MOST_SERIES], now)):
        is_cut = len(runs) > MOST_SERIES
        return series, f"only the first {MOST_SERIES} of {len(runs):,} runs of its pods are given" if is_cut else None
    if not any("source" in run for run in attempt.runs or ()):
        return None, f"attempt {attempt.number} has no samples"
    return (
        None,
        f"it was removed with the job's logs, which were {'redacted' if redaction_of(view, job_id) else 'pruned'}",
    )


def _spreads(number: int, evidence: Sequence[Evidence]) -> dict[str, Spread]:
    spreads: dict[str, Spread] = {}
    for key, figure in _FIGURES.items():
        values = list(map(figure, evidence))
        if not (known := sorted([value for value in values if value is not None])):
            continue
        median = (known[len(known) // 2] + known[(len(known) - 1) // 2]) / 2
        least, median, p95, most = (
            plain_number(round(value, 3)) for value in (known[0], median, known[ceil(0.95 * len(known)) - 1], known[-1])
        )
        max_id = str(JobId(number, evidence[values.index(known[-1])].task))
        spreads[key] = {"count": len(known), "min": least, "median": median, "p95": p95, "max": most, "max_id": max_id}
    return spreads
