"""A job's attempts with what they have used: as on record, or for one that is under way, as its meters stand."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.json import Json
from jobtracker.domain.states import NO_TASK, JobId, Reason
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.evidence import MeasuredAttempt
from jobtracker.domain.usage.meter import most
from jobtracker.domain.usage.totals import RunUsage, added_up, request_of, requested
from jobtracker.queries.courses import courses_of
from jobtracker.queries.main_containers import MainContainers
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmPodUsage

NOT_RECORDED = "nothing is on record: it ran before jobtracker measured jobs, or its program never started"
_OUT_OF_MEMORY = str(Reason.OUT_OF_MEMORY)
# SQLite picks the few keys out of an ended attempt's `detail` much faster than Python could read all of it.
_ATTEMPTS = """
    SELECT j.task, state, reason, j.mem, attempt, max(coalesce(a.ended_at, :now) - a.started_at, 0),
        json_extract(detail, '$.usage', '$.reason', '$.mem', '$.suspended.ran'), instr(detail, '"out_of_memory":true'),
        phase = 'live' AND attempt = attempt_count,
        CASE WHEN :may_differ OR (phase = 'live' AND attempt = attempt_count) THEN detail END,
        coalesce(a.ended_at, :now), j.cpus, j.gpus
    FROM jobs j CROSS JOIN attempts a ON a.number = j.number AND a.task = j.task
    WHERE j.number = :number {} ORDER BY j.task, attempt
"""
_decode = json.JSONDecoder().raw_decode


class MeasuredJob(NamedTuple):
    task: int
    state: str
    reason: str | None
    attempts: list[MeasuredAttempt]


def measured_jobs(view: StoreView, job_id: JobId, now: Millis) -> Iterator[MeasuredJob]:
    """The job, or each task of the array, if an attempt of it has started."""
    uid, containers = _uid_of(view, job_id), MainContainers(view)
    may_differ = containers.may_differ_from_row(job_id.number)
    select = _ATTEMPTS.format("" if job_id.task == NO_TASK else "AND j.task = :task")
    values = job_id._asdict() | {"now": now, "may_differ": may_differ}
    for task, rows in groupby(view.stream(select, values), itemgetter(0)):
        attempts = []
        for _, state, reason, job_mem, number, elapsed, picked, was_killed, is_live, text, end, cpus, gpus in rows:  # noqa: B007
            runs, ended_as, mem, ran = _decode(picked)[0]
            if elapsed is None and (elapsed := ran) is None:
                continue
            mem, detail = mem or job_mem, text and json.loads(text)
            if runs is None and is_live:
                of_row = requested(cpus, mem, gpus)
                runs = containers.runs_so_far(JobId(job_id.number, task), uid, number, detail, of_row)
            if may_differ:
                courses = courses_of(detail, end)
                was_killed = any(course.out_of_memory for course in courses)
                requests = runs or containers.by_role(JobId(job_id.number, task)).values()
                mem = most(*(one.get("mem_requested") for one in requests))
            else:
                courses, was_killed = [], bool(was_killed) or ended_as == _OUT_OF_MEMORY
            attempts.append(MeasuredAttempt(number, ended_as, elapsed, mem, was_killed, runs, courses))
        if attempts:
            yield MeasuredJob(task, state, reason, attempts)


class UsageByPod:
    """For a listing, in which the tasks of an array share what is read of their submission."""

    def __init__(self, view: StoreView) -> None:
        self._view, self._containers = view, MainContainers(view)

    def of(self, job_id: JobId, attempt: int, detail: Json, ended_at: Millis) -> list[SlurmPodUsage]:
        """In order of rank, each with all its runs."""
        runs = detail.get("usage")
        if runs is None and "state" not in detail:
            runs = self._containers.runs_so_far(job_id, _uid_of(self._view, job_id), attempt, detail, RunUsage())
        courses = courses_of(detail, ended_at) if runs and self._containers.may_differ_from_row(job_id.number) else []
        pods: list[SlurmPodUsage] = []
        for _, group in groupby(enumerate(runs or ()), lambda run: run[1].get("rank", 0)):
            places, own = zip(*group, strict=True)
            used, request = added_up(own), request_of(own[0])
            pods.append({"node": own[0].get("node") or None, "cpu_time": used.cpu_time, "mem_peak": used.mem_peak})
            if courses:
                elapsed = sum(course.length for course in courses[places[0] : places[-1] + 1])
                pods[-1]["main"] = {"cpus": request.cpus, "mem": request.mem, "elapsed": elapsed}
        return pods


def _uid_of(view: StoreView, job_id: JobId) -> str:
    return str(view.value("SELECT uid FROM submissions WHERE number = ?", [job_id.number]))
