"""Answers from the event log itself, with each event's data upcast to its current format.

The SQL is plain text, because commands that only read cannot afford to import SQLModel.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.json import Json
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.domain.upcasts import upcast
from jobtracker.queries.view import StoreView, Values

if TYPE_CHECKING:
    from jobtracker.domain.requests.events import EventJson

_NOT_A_TOKEN = "stream NOT LIKE 'token/%'"


class _StoredEvent(NamedTuple):
    seq: int
    stream: str
    version: int
    at: Millis
    type: str
    actor: str
    format: int
    stored_data: str

    def data(self) -> Json:
        return upcast(self.type, self.format, json.loads(self.stored_data))


def _select(view: StoreView, where: str, values: Values = ()) -> list[_StoredEvent]:
    query = f"SELECT seq, stream, version, at, type, actor, format, data FROM events WHERE {where}"
    return list(map(_StoredEvent._make, view.rows(query, values)))


def stored_spec(view: StoreView, number: int) -> Json:
    """The spec of a submission that exists, without the fields that have their default.

    What is left of a redacted one has the key `redacted`, which says by whom and when.
    """
    (submitted,) = _select(view, "stream = ? AND version = 1", [JobId(number).stream])
    data = submitted.data()
    spec: Json = data["spec"]
    return spec | {"redacted": redaction_of(view, JobId(number))} if data.get("redacted") else spec


def current_spec(view: StoreView, job_id: JobId) -> Json:
    """As `stored_spec`, with what has been updated since, a task's own params, and `rerun_of` if it is a rerun."""
    (submitted,) = _select(view, "stream = ? AND version = 1", [JobId(job_id.number).stream])
    spec: Json = stored_spec(view, job_id.number) | {"rerun_of": submitted.data().get("rerun_of")}
    task = job_id.task
    if task == NO_TASK and "array" in spec:
        # The last to start, which has had the most updates.
        task = view.value("SELECT max(task) FROM jobs WHERE number = ?", [job_id.number])
    elif "grid" in spec:
        from jobtracker.domain.grid_axes import params_of

        spec["params"] = spec.get("params", {}) | params_of(spec["grid"], task)
    changes = "stream = ? AND type IN ('Updated', 'Requeued') ORDER BY version"
    for data in (event.data() for event in _select(view, changes, [JobId(job_id.number, task).stream])):
        spec |= {key: data[key] for key in data.keys() & {"priority", "account", "begin", "dependency"}}
        spec |= data.get("resources", {}) | ({"mem": data["mem"]} if "mem" in data and task == job_id.task else {})
    return spec


def redaction_of(view: StoreView, job_id: JobId) -> Json | None:
    """`by` whom and `at` what time the job was redacted, if it was. An array's tasks are redacted together."""
    task = view.value("SELECT min(task) FROM jobs WHERE number = ?", [job_id.number])
    found = _select(view, "stream = ? AND type = 'Redacted'", [JobId(job_id.number, task).stream])
    return {"by": found[0].actor, "at": format_utc(found[0].at)} if found else None


def cancelled_by(view: StoreView, job_id: JobId) -> str | None:
    """Who first asked for the job to be cancelled."""
    requests = _select(view, "stream = ? AND type = 'CancelRequested' ORDER BY version LIMIT 1", [job_id.stream])
    return requests[0].actor if requests else None


def suspended_by(view: StoreView, job_id: JobId) -> str | None:
    """Who last asked for the job to be suspended."""
    found = _select(view, "stream = ? AND type = 'SuspendRequested' ORDER BY version DESC LIMIT 1", [job_id.stream])
    return found[0].actor if found else None


def uses_cluster(view: StoreView) -> bool:
    """Whether the store is tied to a cluster, as it is from its first cluster job on."""
    return bool(_select(view, "stream = 'store' AND type = 'ClusterPinned' LIMIT 1"))


def events_after(view: StoreView, job_id: JobId | None, after: int, limit: int) -> list[EventJson]:
    """One job's events, or all, oldest first. A negative `after` counts from the end, as `tail` does."""
    if job_id is None:
        where, seq = _NOT_A_TOKEN, "seq"
    else:
        view.require_job(job_id)
        # The plus keeps SQLite from reading the whole log in order of `seq`, so that it uses the index of streams.
        where, seq = _streams_of(job_id), "+seq"
    page = f"AND {seq} > :after ORDER BY {seq} LIMIT :limit" if after >= 0 else f"ORDER BY {seq} DESC LIMIT -:after"
    return [
        {
            "seq": event.seq,
            "stream": event.stream,
            "version": event.version,
            "at": format_utc(event.at),
            "type": event.type,
            "actor": event.actor,
            "data": event.data() if _may_read(view, event.stream) else {},
        }
        for event in sorted(_select(view, f"{where} {page}", {"after": after, "limit": limit}))
    ]


def _streams_of(job_id: JobId) -> str:
    """A condition for the submission's stream, and that of the task or of every task."""
    submission = JobId(job_id.number).stream
    if job_id.task != NO_TASK:
        return f"(stream = '{submission}' OR stream = '{job_id.stream}')"
    # A task's stream is `job/N_TASK`, and "`" is the character after "_".
    return f"(stream = '{submission}' OR (stream > '{submission}_' AND stream < '{submission}`'))"


def _may_read(view: StoreView, stream: str) -> bool:
    if view.viewer is None:
        return True
    kind, _, name = stream.partition("/")
    return kind == "job" and view.may_see(view.owner_of(JobId.parse(name)))
