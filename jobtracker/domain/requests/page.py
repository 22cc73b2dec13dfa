"""What only the web page asks. None of this is a public interface."""

from typing import Annotated, Protocol, TypedDict

from jobtracker.domain.json import Json
from jobtracker.domain.requests import Schema, ShortText, Time, route
from jobtracker.domain.requests.history import PageSize, WholeNumber
from jobtracker.domain.requests.job_json import JobJson
from jobtracker.domain.requests.report import ReportQuery
from jobtracker.domain.states import JobId


class PeriodQuery(TypedDict, total=False):
    since: ShortText
    until: Annotated[ShortText, Schema(description="A day or a month with no time of day stands for its end.")]


class Period(TypedDict):
    since: Time | None
    until: Time | None
    now: Time
    time_zone: Annotated[str, Schema(description="The server's: its IANA name, or failing that one like +01:00.")]


class TaskStates(TypedDict):
    """`states` has a character for each task, in order: the place of its state in `names`."""

    ranges: Annotated[list[list[int]], Schema(description="The first and last of each run of tasks' numbers.")]
    states: str
    names: list[str]


class TaskQuery(TypedDict, total=False):
    state: ShortText
    sort: ShortText
    offset: WholeNumber
    limit: PageSize


class TaskRow(TypedDict):
    job: JobJson
    values: Annotated[Json, Schema(description="By the names in `columns`.")]


class TaskTable(TypedDict):
    """`columns` are the params that differ between tasks, and the keys of their results, as `history` names them."""

    columns: list[str]
    columns_left_out: int
    tasks: list[TaskRow]


class PageRequests(Protocol):
    @route("GET /v1/page/period")
    def resolve_period(self, query: PeriodQuery) -> Period:
        """Internal, for the web page: the moments that two typed times stand for."""

    @route("GET /v1/page/report")
    def report_as_csv(self, query: ReportQuery) -> bytes:
        """Internal, for the web page: what `report --format csv` prints, or nothing if there are no rows."""

    @route("GET /v1/page/arrays/{id}/states")
    def task_states(self, id: JobId) -> TaskStates:
        """Internal, for the web page: the state of every task of an array."""

    @route("GET /v1/page/arrays/{id}/tasks")
    def list_tasks(self, id: JobId, query: TaskQuery) -> TaskTable:
        """Internal, for the web page: some of an array's tasks, with their params and results."""
