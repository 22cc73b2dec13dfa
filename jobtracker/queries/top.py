"""What runs and waits now."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from jobtracker.domain.states import JobId, Phase, State
from jobtracker.domain.units import Millis
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobUsage, UsageNow, UserUsage

_WAITING = json.dumps([phase for phase in Phase if phase is not Phase.LIVE])
_IN_PHASE = "jobs INDEXED BY jobs_by_phase WHERE phase = w.phase AND number"
# `waiting` steps along the index from one submission to the next, so it reads only the first task of each in a phase.
_UNFINISHED = f"""
    WITH RECURSIVE waiting(phase, number) AS (
        SELECT value, 0 FROM json_each('{_WAITING}')
        UNION ALL SELECT phase, (SELECT min(number) FROM {_IN_PHASE} > w.number) FROM waiting w WHERE number NOT NULL
    ), firsts(number, task, tasks) AS (
        SELECT number, (SELECT min(task) FROM {_IN_PHASE} = w.number),
            coalesce((SELECT tasks FROM task_totals WHERE number = w.number AND stage = w.phase), 1)
        FROM waiting w
        UNION ALL SELECT number, task, 1 FROM jobs INDEXED BY jobs_by_phase WHERE phase = 'live'
    )
    SELECT j.number, min(j.task), sum(tasks), name, j.user, state, reason, j.nodes * j.gpus, a.gpus,
        submitted_at, running_since + time_limit, detail
    FROM firsts CROSS JOIN jobs j USING (number, task)
    LEFT JOIN attempts a ON phase = 'live' AND a.number = j.number AND a.task = j.task AND attempt = attempt_count
    GROUP BY j.number, state, CASE phase WHEN 'live' THEN j.task END
    ORDER BY state != 'RUNNING', state, rank, j.number, 2
"""


def usage_now(view: StoreView, now: Millis) -> UsageNow:
    """Tasks of an array that wait in the store share one entry."""
    jobs, rows = [], view.rows(_UNFINISHED)
    for number, task, count, name, user, state, reason, gpus, live_gpus, since, expiry, detail in rows:
        pods = json.loads(detail)["pods"] if detail else []
        job: JobUsage = {
            "id": str(JobId(number, task)) if count == 1 else str(number),
            "name": name,
            "user": user,
            "state": state,
            "reason": reason,
            "tasks": count,
            "gpus_requested": count * (gpus if live_gpus is None else live_gpus),
            "gpus_allocated": sum(pod.get("gpus", 0) for pod in pods if pod["state"] != "ended"),
            "age_seconds": max(now - since, 0) / 1000,
            "time_left_seconds": None if expiry is None else max(expiry - now, 0) / 1000,
            "chief_node": pods[0].get("node") if pods else None,
            "chief_host_ip": pods[0].get("host_ip") if pods else None,
            "pods": [{"node": pod.get("node"), "gpus": pod.get("gpus", 0)} for pod in pods if pod["state"] != "ended"],
        }
        jobs.append(job)
    return {"jobs": jobs, "users": _by_user(jobs), "nodes": None}


def _by_user(jobs: list[JobUsage]) -> list[UserUsage]:
    jobs_of: dict[str, list[JobUsage]] = {}
    for job in jobs:
        jobs_of.setdefault(job["user"], []).append(job)
    users: list[UserUsage] = [
        {
            "user": user,
            "running": sum(job["tasks"] for job in own if job["state"] == State.RUNNING),
            "pending": sum(job["tasks"] for job in own if job["state"] == State.PENDING),
            "suspended": sum(job["tasks"] for job in own if job["state"] == State.SUSPENDED),
            "gpus_requested": sum(job["gpus_requested"] for job in own if job["state"] != State.SUSPENDED),
            "gpus_allocated": sum(job["gpus_allocated"] for job in own if job["state"] != State.SUSPENDED),
        }
        for user, own in jobs_of.items()
    ]
    return sorted(users, key=lambda user: (-user["gpus_allocated"], -user["running"], user["user"]))
