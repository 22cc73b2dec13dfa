"""What runs and waits now."""

import json
from collections import Counter

from jobtracker.domain.json import Json
from jobtracker.domain.states import JobId, State
from jobtracker.domain.units import Millis
from jobtracker.queries.view import StoreView

_USER_TOTALS = ("running", "pending", "suspended", "gpus_requested", "gpus_allocated")


def usage_now(view: StoreView, now: Millis) -> Json:
    """Tasks of an array that wait in the store share one entry."""
    query = """
        SELECT j.number, min(j.task), count(*), name, j.user, state, reason, j.nodes * j.gpus, a.gpus,
            submitted_at, running_since + time_limit, detail
        FROM jobs j INDEXED BY jobs_by_phase
        LEFT JOIN attempts a ON phase = 'live' AND a.number = j.number AND a.task = j.task AND attempt = attempt_count
        WHERE phase IS NOT NULL GROUP BY j.number, state, CASE phase WHEN 'live' THEN j.task END
        ORDER BY state != 'RUNNING', state, rank, j.number, 2
    """
    jobs = []
    users: dict[str, Counter[str]] = {}
    for number, task, count, name, user, state, reason, gpus, live_gpus, since, expiry, detail in view.rows(query):
        pods = json.loads(detail)["pods"] if detail else []
        job = {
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
        totals = users.setdefault(user, Counter(dict.fromkeys(_USER_TOTALS, 0)))
        totals[state.lower()] += count
        totals.update(
            {key: 0 if state == State.SUSPENDED else job[key] for key in ("gpus_requested", "gpus_allocated")}
        )
    by_use = sorted(users.items(), key=lambda item: (-item[1]["gpus_allocated"], -item[1]["running"], item[0]))
    return {"jobs": jobs, "users": [{"user": user, **totals} for user, totals in by_use], "nodes": None}
