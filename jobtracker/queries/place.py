"""Where in the cluster a job's pod is, or last was."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from jobtracker.domain.json import Json
from jobtracker.domain.states import JobId
from jobtracker.domain.upcasts import upcast
from jobtracker.queries.detail import attempts_of
from jobtracker.queries.events import stored_spec
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobDetail

# As in `domain/spec.py`, which would slow `show` to load.
_LOCAL, _MAIN = "local", "main"


def place_of(view: StoreView, job: JobDetail, *, with_pod: bool) -> dict[str, str | None] | None:
    """The `pod` and `namespace` of the latest attempt; `with_pod`, of the latest that has had one.

    None for a local job, an array as a whole, and a job with no such attempt.
    """
    job_id = JobId.parse(job["id"])
    attempts = [attempt for attempt in attempts_of(view, job_id) if attempt["pods"] or not with_pod]
    if not attempts or job["backend"] == _LOCAL:
        return None
    attempt = max(attempts, key=lambda attempt: attempt["attempt"])
    replaces_pods = (stored_spec(view, job_id.number).get("manifest") or {}).get("job_spec") is not None
    pod = _chief(attempt, replaces_pods)
    return {"pod": pod, "namespace": _namespace(view, job_id, pod)}


def _chief(attempt: Json, replaces_pods: bool) -> str | None:
    """As `Job.chief`. While a manifest's Job goes on, a pod that has not failed comes before one that was replaced."""
    pods = attempt["pods"]
    if replaces_pods:
        pods = sorted(pods, key=lambda pod: (pod["name"] != attempt.get("pod"), _has_failed(pod)))
    return pods[0]["name"] if pods else None


def _has_failed(pod: Json) -> bool:
    main = pod.get("main", _MAIN)
    codes = [run.get("exit_code") for run in pod.get("containers", ()) if run.get("name", _MAIN) == main]
    return bool(pod["state"] == "ended" and codes[-1:] != [0])


def _namespace(view: StoreView, job_id: JobId, pod: str | None) -> str | None:
    """That in which the pod's attempt, or else the latest, was planned. The store may have been retargeted since."""
    values = {"stream": job_id.stream, "pod": json.dumps(pod)}
    seen_at = "SELECT max(version) FROM events WHERE stream = :stream AND type = 'PodsChanged' AND instr(data, :pod)"
    query = "SELECT format, data FROM events WHERE stream = :stream AND type = 'AttemptPlanned'"
    query += f" AND version < ({seen_at})" if pod else ""
    for data_format, data in view.rows(f"{query} ORDER BY version DESC LIMIT 1", values):
        target: str = upcast("AttemptPlanned", data_format, json.loads(data)).get("target") or ""
        return target.rpartition(" namespace ")[2] or None
    return None
