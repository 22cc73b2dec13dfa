"""The request and the answer of `usage`. A figure that was not measured is null, and `unmeasured` says why."""

from typing import Annotated, Protocol, TypedDict

from jobtracker.domain.requests import Schema, Switch, Time, route
from jobtracker.domain.requests.history import WholeNumber
from jobtracker.domain.requests.job_json import StateName
from jobtracker.domain.requests.usage_figures import Figures
from jobtracker.domain.states import JobId


class UsageQuery(TypedDict, total=False):
    attempt: Annotated[WholeNumber, Schema(description="Default: all of them, with the series of the last that ran.")]
    series: Switch


class Requested(TypedDict):
    """For each pod's main container. Where they differ, the most."""

    cpus: float | None
    mem_bytes: int | None
    gpus: int
    time_limit_seconds: float | None


class RoleUsage(Figures):
    """The pods that asked for the same."""

    name: Annotated[str, Schema(description='Such as "ranks 1-3".')]
    ranks: list[int]
    requested: Requested


class GpuUsage(TypedDict):
    rank: int
    index: int
    percent: float | None
    idle_seconds: float | None
    mem_peak_bytes: int | None


class Series(TypedDict):
    """One run of one pod. Each list has a value for each of `seconds`, which count from `started_at`.

    A value is of the stretch that ends at its second, and is null for a stretch with no sample.
    """

    attempt: int
    rank: int
    started_at: Time | None
    seconds: list[float]
    cpus: list[float | None]
    mem_bytes: list[int | None]
    gpu_percent: Annotated[list[list[float | None]], Schema(description="A list for each GPU.")]
    gpu_mem_bytes: list[list[int | None]]


class Spread(TypedDict):
    """Over the `count` tasks for which it was measured."""

    count: int
    min: float
    median: float
    p95: float
    max: float
    max_id: str


class Advice(TypedDict):
    """What to ask for next time. `key` is a job key, and `value` is as one would type it."""

    key: str
    value: str | None
    why: str


class MeasuredUsage(Figures):
    id: str
    state: StateName
    elapsed_seconds: float
    requested: Requested
    roles: Annotated[list[RoleUsage] | None, Schema(description="For a manifest whose pods ask for different amounts.")]
    gpus: list[GpuUsage]
    sources: list[str]
    unmeasured: Annotated[dict[str, str], Schema(description="Why, by null or incomplete key; and `containers`.")]
    advice: list[Advice]
    tasks: Annotated[int | None, Schema(description="For an array.")]
    spread: Annotated[dict[str, Spread] | None, Schema(description="For an array, by the key of a figure.")]
    series: Annotated[list[Series] | None, Schema(description="On request, and for as long as its logs are kept.")]
    name: str
    reason: str | None
    pods: int
    attempts: Annotated[list[int], Schema(description="Those that the figures are of. Empty for an array.")]
    flags: Annotated[str | None, Schema(description="The advice, for `submit` or `rerun`; for a batch job, `sbatch`.")]
    doubt: Annotated[str | None, Schema(description="Why the advice lowers nothing, if the runs do not allow it.")]


class UsageRequests(Protocol):
    @route("GET /v1/jobs/{id}/usage")
    def measured_usage(self, id: JobId, query: UsageQuery) -> MeasuredUsage:
        """What a job or an array has used, against what it asked for."""
