"""Whether the queue is paused, or is going to be."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.states import JobId
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import Millis
from jobtracker.domain.upcasts import upcast
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.domain.requests.queue import PauseJson


class PauseOnRecord(NamedTuple):
    at: Millis
    reason: str | None
    by: str

    def as_json(self) -> PauseJson:
        return {"at": format_utc(self.at), "reason": self.reason, "by": self.by}

    def describe(self, now: Millis) -> str:
        reason = f": {self.reason}" if self.reason else ""
        if self.at <= now:
            return f"{self.by} has paused the queue{reason}"
        return f"only jobs that end by {format_utc(self.at)} start, since {self.by} pauses the queue then{reason}"


def pause_of(view: StoreView) -> PauseOnRecord | None:
    query = "SELECT type, format, data, actor FROM events WHERE stream = 'queue' ORDER BY version DESC LIMIT 1"
    for kind, data_format, text, actor in view.rows(query):
        if kind == "QueuePaused":
            data = upcast(kind, data_format, json.loads(text))
            return PauseOnRecord(data["at"], data.get("reason"), actor)
    return None


def jobs_running_past(view: StoreView, at: Millis) -> list[str]:
    """The running jobs whose time limits do not end them by then."""
    query = (
        "SELECT number, task FROM jobs INDEXED BY jobs_by_phase "
        "WHERE phase = 'live' AND state = 'RUNNING' AND NOT coalesce(running_since + time_limit <= ?, 0)"
    )
    return [str(JobId(*row)) for row in view.rows(query, [at])]
