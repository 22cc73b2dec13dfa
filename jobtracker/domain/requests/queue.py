"""Requests that pause and resume the queue."""

from typing import Protocol, TypedDict

from jobtracker.domain.requests import ShortText, Time, route


class NewPause(TypedDict, total=False):
    at: ShortText
    reason: ShortText


class PauseJson(TypedDict):
    """No job starts from `at` on, nor before then unless it ends in time."""

    at: Time
    reason: str | None
    by: str


class QueueChange(TypedDict):
    pause: PauseJson | None
    notes: list[str]


class QueueRequests(Protocol):
    @route("POST /v1/queue/pause")
    def pause_queue(self, body: NewPause) -> QueueChange:
        """Start no more jobs, from now or from `at`. Running jobs and scans go on. For admins."""

    @route("POST /v1/queue/resume")
    def resume_queue(self) -> QueueChange:
        """End a pause, or call off a planned one. For admins."""
