"""Requests that submit and change jobs."""

from typing import Annotated, NotRequired, Protocol, TypedDict

from jobtracker.domain.draft import Draft
from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.json import Json
from jobtracker.domain.requests import Schema, ShortText, ShortTexts, Switch, route
from jobtracker.domain.states import JobId


class Drafts(TypedDict):
    drafts: list[Draft]
    dry_run: NotRequired[Switch]


class Rerun(TypedDict, total=False):
    failed: Switch


class Update(TypedDict):
    time: ShortText


class Selection(TypedDict, total=False):
    """Where both ids and filters are given, both must hold."""

    ids: ShortTexts
    filters: FilterTexts
    force: Annotated[Switch, Schema(description="For cancel: do not wait to see the work stop.")]


class Receipt(TypedDict):
    """The jobs that were stored or changed. A dry run has none, and gives the `objects` that it would create."""

    ids: list[str]
    notes: list[str]
    warning: NotRequired[str | None]
    objects: NotRequired[list[Json]]


class JobRequests(Protocol):
    @route("POST /v1/drafts")
    def submit_drafts(self, body: Drafts) -> Receipt:
        """Submit as the command line does, with flags apart from the file's keys. Other programs want POST /v1/jobs."""

    @route("POST /v1/jobs/{id}/rerun")
    def rerun_job(self, id: JobId, body: Rerun) -> Receipt:
        """Submit a job again, or with `failed` those of an array's tasks that did not succeed."""

    @route("POST /v1/jobs/{id}/update")
    def update_job(self, id: JobId, body: Update) -> Receipt:
        """Change a job's time limit."""

    @route("POST /v1/cancel")
    def cancel_jobs(self, body: Selection) -> Receipt:
        """Cancel jobs, by id or by filter."""

    @route("POST /v1/suspend")
    def suspend_jobs(self, body: Selection) -> Receipt:
        """Stop jobs' work and hold them, keeping their volumes."""

    @route("POST /v1/resume")
    def resume_jobs(self, body: Selection) -> Receipt:
        """Let suspended jobs start a new attempt."""
