"""Requests about schedules."""

from typing import Annotated, NotRequired, Protocol, TypedDict

from jobtracker.domain.draft import Draft
from jobtracker.domain.json import Json
from jobtracker.domain.requests import Schema, ShortText, Switch, Time, route

_Zone = Annotated[
    ShortText, Schema(description="Unless the options or a CronJob name one.", json_schema_extra={"default": "UTC"})
]


class NewSchedule(TypedDict):
    name: ShortText
    draft: Draft
    options: NotRequired[Annotated[Json, Schema(description="cron, tz, overlap, missed, missed_within and paused.")]]
    zone: NotRequired[_Zone]
    dry_run: NotRequired[Switch]


class ScheduleReceipt(TypedDict):
    """A dry run gives the `objects` that each tick would create."""

    notes: list[str]
    objects: NotRequired[list[Json]]


class ScheduleJson(TypedDict):
    """`skipped` says why the last tick submitted no job, if it did not."""

    name: str
    user: str
    cron: str
    tz: str
    overlap: str
    missed: str
    paused: bool
    next_at: Time | None
    last_tick_at: Time | None
    last_job: str | None
    skipped: str | None


class Schedules(TypedDict):
    schedules: list[ScheduleJson]


class ScheduleRequests(Protocol):
    @route("GET /v1/schedules")
    def list_schedules(self) -> Schedules:
        """Every schedule, with its next tick."""

    @route("POST /v1/schedules")
    def add_schedule(self, body: NewSchedule) -> ScheduleReceipt:
        """Add a schedule."""

    @route("POST /v1/schedules/{name}/{verb}")
    def change_schedule(self, name: str, verb: str) -> None:
        """Pause, resume or remove a schedule."""
