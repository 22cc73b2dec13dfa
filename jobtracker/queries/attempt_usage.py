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
from jobtracker.domain.usage.totals import added_up, requested
from jobtracker.queries.main_containers import MainContainers
from jobtracker.queries.measured import runs_so_far
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmPodUsage

NOT_RECORDED = "nothing is on record: it ran before jobtracker measured jobs, or its program never started"
_OUT_OF_MEMORY = str(Reason.OUT_OF_MEMORY)
# SQLite picks the few keys out of an ended attempt's `detail` much faster than Python could read all of it.
_ATTEMPTS = """
    SELECT j.task, state, reason, j.mem, attempt, max(coalesce(a.ended_at, :now) - a.started_at, 0),
        json_extract(detail, '$.usage', '$.reason', '$.mem', '$.suspended.ran'), instr(detail, '"out_of_memory":true'),
        CASE WHEN phase = 'live' AND attempt = attempt_count THEN detail END, j.cpus, j.gpus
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
    for task, rows in groupby(view.stream(select, job_id._asdict() | {"now": now}), itemgetter(0)):
        attempts = []
        for _, state, reason, job_mem, number, elapsed, picked, was_killed, live, cpus, gpus in rows:  # noqa: B007
            runs, ended_as, mem, ran = _decode(picked)[0]
            if elapsed is None and (elapsed := ran) is None:
                continue
            mem = mem or job_mem
            if runs is None and live:
                of_row = requested(cpus, mem, gpus)
                runs = containers.runs_so_far(JobId(job_id.number, task), uid, number, json.loads(live), of_row)
            if runs and may_differ:
                mem = most(*(run.get("mem_requested") for run in runs))
            was_killed = bool(was_killed) or ended_as == _OUT_OF_MEMORY
            attempts.append(MeasuredAttempt(number, ended_as, elapsed, mem, was_killed, runs))
        if attempts:
            yield MeasuredJob(task, state, reason, attempts)


def usage_by_pod(view: StoreView, job_id: JobId, attempt: int, detail: Json) -> list[SlurmPodUsage]:
    """In order of rank, each with all its runs."""
    runs = detail.get("usage")
    if runs is None and "state" not in detail:
        runs = runs_so_far(view.home, job_id.key(_uid_of(view, job_id)), attempt, detail)
    pods = [list(own) for _, own in groupby(runs or (), lambda run: run.get("rank", 0))]
    return [
        {"node": own[0].get("node") or None, "cpu_time": used.cpu_time, "mem_peak": used.mem_peak}
        for own, used in zip(pods, map(added_up, pods), strict=True)
    ]


def _uid_of(view: StoreView, job_id: JobId) -> str:
    return str(view.value("SELECT uid FROM submissions WHERE number = ?", [job_id.number]))
