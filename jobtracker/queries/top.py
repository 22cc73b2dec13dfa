"""What runs and waits now."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from jobtracker.domain.errors import UserError
from jobtracker.domain.filters import JobFilter
from jobtracker.domain.states import FINAL_STATES, JobId, Phase, State
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.queries.conditions import Conditions
from jobtracker.queries.live_usage import use_now
from jobtracker.queries.pause import pause_of
from jobtracker.queries.queue_order import NOT_IN_LINE, QueueOrder, Turn
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobUsage, UsageNow, UserUsage

_WAITING = json.dumps([phase for phase in Phase if phase is not Phase.LIVE])
_IN_PHASE = "jobs INDEXED BY jobs_by_phase WHERE phase = w.phase AND number"
# `waiting` steps along the index from one submission to the next, so it reads only the first task of each in a phase.
_ALL = f"""
    RECURSIVE waiting(phase, number) AS (
        SELECT value, 0 FROM json_each('{_WAITING}')
        UNION ALL SELECT phase, (SELECT min(number) FROM {_IN_PHASE} > w.number) FROM waiting w WHERE number NOT NULL
    ), firsts(number, task, tasks) AS (
        SELECT number, (SELECT min(task) FROM {_IN_PHASE} = w.number),
            coalesce((SELECT tasks FROM task_totals WHERE number = w.number AND stage = w.phase), 1)
        FROM waiting w
        UNION ALL SELECT number, task, 1 FROM jobs INDEXED BY jobs_by_phase WHERE phase = 'live'
    )
"""
_MATCHING = """
    firsts(number, task, tasks) AS (
        SELECT number, min(task), count(*) FROM jobs j INDEXED BY jobs_by_phase WHERE phase IS NOT NULL AND {}
        GROUP BY phase, number, CASE phase WHEN 'live' THEN task END
    )
"""
_ENTRIES = """
    SELECT j.number, min(j.task), sum(tasks), phase, rank, name, j.user, state, reason,
        coalesce(j.total_gpus, j.nodes * j.gpus), submitted_at, running_since + time_limit, detail,
        message, attempt, (SELECT uid FROM submissions WHERE number = j.number)
    FROM firsts CROSS JOIN jobs j USING (number, task)
    LEFT JOIN attempts a ON phase = 'live' AND a.number = j.number AND a.task = j.task AND attempt = attempt_count
    GROUP BY j.number, state, CASE phase WHEN 'live' THEN j.task END
"""
_RUNNING, _STARTING, _IN_LINE, _ASIDE, _SUSPENDED = range(5)


def usage_now(view: StoreView, now: Millis, wanted: JobFilter = JobFilter()) -> UsageNow:  # noqa: B008
    """The running jobs, then the queue in order, then the rest. Tasks that wait in the store share one entry."""
    if wanted.states and all(state in FINAL_STATES for state, _ in wanted.states):
        raise UserError("state: `top` shows only the jobs that have not ended. Use `jobtracker history`.")
    conditions, order, entries = Conditions(wanted, now), QueueOrder(view, now), []
    rows = view.rows(
        f"WITH {_ALL if conditions.match_all else _MATCHING.format(conditions.where)} {_ENTRIES}", conditions.values
    )
    for number, task, count, phase, rank, name, user, state, reason, gpus, since, expiry, detail, *more in rows:
        (message, attempt, uid), job_id = more, JobId(number, task)
        detail = json.loads(detail) if detail else {"pods": []}
        pods, (use, live_pods) = detail["pods"], use_now(view.home, job_id.key(uid), attempt, detail, now)
        part = _part_of_list(state, phase, reason, is_offer=job_id in order.offers)
        starts_at = order.start_of(job_id) if part == _IN_LINE else None
        job: JobUsage = {
            "id": str(job_id) if count == 1 else str(number),
            "name": name,
            "user": user,
            "state": state,
            "reason": reason,
            "tasks": count,
            "gpus_requested": count * gpus,
            "gpus_allocated": sum(pod.get("gpus", 0) for pod in pods if pod["state"] != "ended"),
            "age_seconds": max(now - since, 0) / 1000,
            "time_left_seconds": None if expiry is None else max(expiry - now, 0) / 1000,
            "expected_start_at": None if starts_at is None else format_utc(starts_at),
            "chief_node": pods[0].get("node") if pods else None,
            "chief_host_ip": pods[0].get("host_ip") if pods else None,
            "pods": live_pods,
            **use,
            "message": message if view.may_see(user) else None,
        }
        entries.append((part, order.turn(job_id, rank, user) if part == _IN_LINE else Turn(rank, 0, job_id), job))
    jobs, pause = [job for *_, job in sorted(entries, key=lambda entry: entry[:2])], pause_of(view)
    return {"jobs": jobs, "users": _by_user(jobs), "nodes": None, "pause": pause.as_json() if pause else None}


def _part_of_list(state: str, phase: str, reason: str | None, *, is_offer: bool) -> int:
    if state != State.PENDING:
        return _RUNNING if state == State.RUNNING else _SUSPENDED
    if is_offer or (phase == Phase.QUEUED and reason not in NOT_IN_LINE):
        return _IN_LINE
    return _STARTING if phase == Phase.LIVE and reason not in NOT_IN_LINE else _ASIDE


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
