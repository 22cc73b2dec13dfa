"""The Kubernetes Event that tells people with kubectl why the tracker stopped a Job."""

from contextlib import suppress

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.explanations import EXPLANATIONS
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.states import Reason, State
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import MINUTE, SECOND
from jobtracker.files.home import clock

_ASK_AGAIN_AFTER = 10 * MINUTE
# The tracker wrote these messages. Any other may quote what the job printed, which not all who read Events may see.
_OWN_MESSAGES = (Reason.TIME_LIMIT, Reason.STALLED, Reason.UNSCHEDULABLE)


class StopEvents:
    def __init__(self, api: Api) -> None:
        self._api, self._forbidden_at = api, 0

    def leave(self, job: Job, cluster_job: Json) -> None:
        """No stop depends on this, so a failure is passed over. A repeat finds its name taken."""
        stop, now = job.attempt.stop, clock()
        if stop is None or stop.cause.state is State.SUCCEEDED or abs(now - self._forbidden_at) < _ASK_AGAIN_AFTER:
            return
        if job.attempt.withdrawing and not stop.imposed and job.attempt.placed_at is None:
            return
        cause, metadata = stop.cause, cluster_job["metadata"]
        reason = {State.CANCELLED: "Cancelled", State.SUSPENDED: "Suspended"}.get(cause.state, cause.reason)
        why = EXPLANATIONS[cause.reason].meaning if cause.reason in EXPLANATIONS else "it was suspended"
        detail = f" ({cause.message})" if cause.reason in _OWN_MESSAGES else ""
        stamp = format_utc(now // SECOND * SECOND)
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{metadata['name']}.stop-{metadata['uid']}", "labels": names.attempt_labels(job)},
            "involvedObject": {"apiVersion": "batch/v1", "kind": "Job"}
            | {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata},
            "type": "Normal" if cause.state in (State.CANCELLED, State.SUSPENDED) else "Warning",
            "reason": reason,
            "message": f"jobtracker stopped job {job.id}, as {why}{detail}",
            "source": {"component": "jobtracker"},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        with suppress(BlockedError):
            try:
                self._api.create("events", event)
            except ApiError as error:
                self._forbidden_at = now if error.status == 403 else self._forbidden_at
