"""Requests that only read jobs: lists, one job, its log, events and usage."""

from collections.abc import Iterator
from typing import Annotated, NotRequired, Protocol, TypedDict

from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.json import Json
from jobtracker.domain.limits import DEFAULT_PAGE, LARGEST_NUMBER, LARGEST_PAGE
from jobtracker.domain.requests import Schema, Switch, Time, route
from jobtracker.domain.requests.events import EventJson
from jobtracker.domain.requests.job_json import JobJson, StateName
from jobtracker.domain.requests.queue import PauseJson
from jobtracker.domain.requests.report import Report, ReportQuery
from jobtracker.domain.requests.usage_figures import FiguresAndRequests
from jobtracker.domain.states import JobId

PageSize = Annotated[int, Schema(ge=1, le=LARGEST_PAGE, json_schema_extra={"default": DEFAULT_PAGE})]
WholeNumber = Annotated[int, Schema(ge=0, le=LARGEST_NUMBER)]


class JobSummary(JobJson):
    """A job, or with `task_counts`, an array as a whole."""

    task_counts: NotRequired[dict[str, int]]


class ContainerJson(TypedDict):
    name: str
    run: int
    started_at: Time | None
    ended_at: Time | None
    exit_code: int | None
    out_of_memory: bool
    image_digest: str | None
    init: bool


class PodJson(TypedDict):
    name: str
    role: str
    rank: int
    chief: bool
    state: str
    node: str | None
    host_ip: str | None
    gpus: int
    containers: list[ContainerJson]
    main_container: str


class CollectedJson(TypedDict):
    """What `collect` kept. `gaps` says what it could not."""

    count: int
    bytes: int
    gaps: list[str]


class AttemptJson(TypedDict):
    attempt: int
    state: StateName
    reason: str | None
    message: str | None
    exit_code: int | None
    started_at: Time | None
    ended_at: Time | None
    elapsed_seconds: float
    node_names: list[str]
    gpus_requested: int
    gpus_allocated: int
    log_gaps: list[str]
    mem_bytes: Annotated[int | None, Schema(description="For each pod.")]
    files: CollectedJson | None
    pods: list[PodJson]
    deciding_pod: Annotated[str | None, Schema(description="The one that decided the outcome, where that is known.")]
    deciding_container: Annotated[str | None, Schema(description="Likewise. Null may also mean the main one.")]


class JobDetail(JobSummary):
    spec: Json
    attempts: list[AttemptJson]
    expected_start_at: Time | None
    rerun_of: str | None
    usage: Annotated[FiguresAndRequests | None, Schema(description="Null for an array, and until it has started.")]
    links: NotRequired[dict[str, str]]


class PageQuery(FilterTexts, total=False):
    as_of: str
    after: str
    limit: PageSize


class Listing(FilterTexts, total=False):
    as_of: str
    after: str
    sort: list[str]
    state_now: Annotated[Switch, Schema(description="Internal. With a period, `state` must also hold now.")]
    columns: Annotated[list[str], Schema(description="Keys to add, such as params.lr, result.loss or cpu_seconds.")]
    limit: Annotated[WholeNumber, Schema(description="Default: 0, which is all.")]


class JobPage(TypedDict):
    jobs: list[JobJson]
    next: str | None


class Summaries(TypedDict):
    jobs: list[JobSummary]


class Why(TypedDict):
    id: str
    state: StateName
    reason: str | None
    summary: str
    evidence: list[str]
    log: list[str]
    remedy: str


class LogQuery(TypedDict, total=False):
    """By default: the latest attempt, the chief, and its main container."""

    attempt: WholeNumber
    rank: WholeNumber
    container: str
    every_rank: Switch
    cursor: str


class LogChunk(TypedDict):
    attempt: int
    rank: int
    base64: str


class LogPage(TypedDict):
    """`more`: another page is ready. `ended`: the job or the chosen attempt is over, and its log is complete."""

    chunks: list[LogChunk]
    cursor: str
    more: bool
    ended: bool
    note: str | None


class EventQuery(TypedDict, total=False):
    after: Annotated[int, Schema(ge=-LARGEST_PAGE, le=LARGEST_NUMBER)]
    job: str
    limit: PageSize


class Events(TypedDict):
    events: list[EventJson]


class PodUsage(TypedDict):
    node: str | None
    gpus: int
    gpu_percents: Annotated[list[float | None], Schema(description="Now, for each GPU. Null if it was not read.")]


class UseNow(TypedDict):
    """Of the attempt under way. CPUs are of all its pods together, and memory is of the pod that holds most."""

    cpu_seconds: float | None
    mem_peak_bytes: int | None
    gpu_percent: float | None
    cpus_now: float | None
    mem_now_bytes: int | None
    gpu_percent_now: float | None
    gpu_idle_seconds: Annotated[float | None, Schema(description="For how long all have been idle; 0 if one is busy.")]


class JobUsage(UseNow):
    """A job that has not ended, or all the tasks of an array that wait in the store."""

    id: str
    name: str
    user: str
    state: StateName
    reason: str | None
    tasks: int
    gpus_requested: int
    gpus_allocated: int
    age_seconds: float
    time_left_seconds: float | None
    expected_start_at: str | None
    chief_node: str | None
    chief_host_ip: str | None
    pods: list[PodUsage]
    message: str | None


class UserUsage(TypedDict):
    user: str
    running: int
    pending: int
    suspended: int
    gpus_requested: int
    gpus_allocated: int


class UsageNow(TypedDict):
    jobs: list[JobUsage]
    users: list[UserUsage]
    nodes: Annotated[None, Schema(description="GET /v1/nodes has them.")]
    pause: PauseJson | None


class Status(TypedDict):
    user: str
    admin: bool
    version: str
    warning: str | None
    uses_cluster: bool
    read_only: Annotated[bool, Schema(description="Whether this server refuses all changes, as `jobtracker web` does.")]


class HistoryRequests(Protocol):
    @route("GET /v1/jobs")
    def list_jobs(self, query: PageQuery) -> JobPage:
        """A page of jobs, newest first, with the filters of `history`. Pass `next` as `after` for the next page."""

    @route("GET /v1/export", streams=True)
    def export_jobs(self, query: Listing) -> Iterator[str]:
        """Every job that matches, one JSON object to a line, streamed."""

    @route("GET /v1/summaries")
    def summarize_jobs(self, query: Listing) -> Summaries:
        """The rows of the `history` table, in which an array is one entry with `task_counts`."""

    @route("GET /v1/counts")
    def count_jobs(self, query: FilterTexts) -> dict[str, int]:
        """How many of the jobs that match are in each state."""

    @route("GET /v1/jobs/{id}")
    def show_job(self, id: JobId) -> JobDetail:
        """One job with its spec and attempts, or the summary of an array."""

    @route("GET /v1/jobs/{id}/why")
    def explain_job(self, id: JobId) -> Why:
        """What happened, the evidence, and what to do next."""

    @route("GET /v1/jobs/{id}/logs")
    def read_log(self, id: JobId, query: LogQuery) -> LogPage:
        """About 4 MiB of a job's log at most. Pass `cursor` back for what follows, until `ended`."""

    @route("GET /v1/events")
    def list_events(self, query: EventQuery) -> Events:
        """The events whose `seq` is above `after`, oldest first. A negative `after` gives that many of the newest."""

    @route("GET /v1/report")
    def report_usage(self, query: ReportQuery) -> Report:
        """Usage between `since` and `until`, for each group."""

    @route("GET /v1/top")
    def usage_now(self, query: FilterTexts) -> UsageNow:
        """What runs and waits now, by job and by user, with the filters of `history`. The queue is in order."""

    @route("GET /v1/status")
    def status(self) -> Status:
        """Who the caller is, and what keeps waiting jobs from moving, if anything."""
