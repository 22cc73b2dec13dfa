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
    with_dependents: Switch
    dry_run: Switch
    options: Annotated[Draft, Schema(description="Its `keys` are the job keys to change.")]


class RerunSelection(Rerun, total=False):
    """Filters choose among jobs that have ended: without ids or a user, the caller's own."""

    ids: ShortTexts
    filters: FilterTexts


class Update(TypedDict, total=False):
    """Each is written as in a job file. `time` can also be like `+30m`, and an empty `dependency` removes all."""

    time: ShortText
    priority: ShortText | int
    account: ShortText
    begin: ShortText
    dependency: ShortText | ShortTexts
    cpus: ShortText | float
    mem: ShortText | int
    gpus: ShortText | int
    shm: ShortText | int
    nodes: ShortText | int


class Selection(TypedDict, total=False):
    """Where both ids and filters are given, both must hold."""

    ids: ShortTexts
    filters: FilterTexts
    force: Annotated[Switch, Schema(description="For cancel: do not wait to see the work stop.")]
    signal: Annotated[ShortText, Schema(description="For cancel: only send this signal to the jobs that run.")]
    signal_to: Annotated[ShortText, Schema(description="For jobs from sbatch: `shell`, `steps` or `all`.")]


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

    @route("POST /v1/rerun")
    def rerun_jobs(self, body: RerunSelection) -> Receipt:
        """Submit several jobs again, by id or by filter. Dependencies between them move to the new jobs."""

    @route("POST /v1/jobs/{id}/update")
    def update_job(self, id: JobId, body: Update) -> Receipt:
        """Change a job's time limit, or a waiting job's priority, account, start or resources."""

    @route("POST /v1/cancel")
    def cancel_jobs(self, body: Selection) -> Receipt:
        """Cancel jobs, by id or by filter."""

    @route("POST /v1/suspend")
    def suspend_jobs(self, body: Selection) -> Receipt:
        """Stop jobs' work and hold them, keeping their volumes."""

    @route("POST /v1/requeue")
    def requeue_jobs(self, body: Selection) -> Receipt:
        """Internal, for Slurm's `scontrol requeue`: stop running jobs, and queue each for a new attempt."""

    @route("POST /v1/resume")
    def resume_jobs(self, body: Selection) -> Receipt:
        """Let suspended jobs start a new attempt."""
