"""The request and the answer of `report`."""

from typing import Annotated, NotRequired, TypedDict

from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.requests import Schema


class ReportQuery(FilterTexts, total=False):
    by: Annotated[str, Schema(description="One way to group, or two joined by a comma.")]
    sort: Annotated[list[str], Schema(description="Keys of the rows. A leading - reverses the order.")]


class ReportRow(TypedDict):
    """One group's usage. It starts with one more key for each name in `by`, which holds the group's name."""

    jobs: int
    succeeded: int
    failed: int
    success_rate: float | None
    cpu_hours: float
    memory_gib_hours: float
    gpu_hours: float
    run_hours: float
    failed_hours: float
    median_wait_seconds: float | None
    p95_wait_seconds: float | None
    cost: float | None
    suspect: NotRequired[Annotated[bool, Schema(description="By node: jobs fail there unusually often.")]]
    capacity_share: Annotated[float | None, Schema(description="Its part of the cluster's GPU-hours, from 0 to 1.")]
    # Each of the rest is over what was measured alone, and is None if nothing was.
    cpu_efficiency: Annotated[float | None, Schema(description="CPU time used over that requested. It may exceed 1.")]
    mem_efficiency: Annotated[float | None, Schema(description="Peak memory over that requested. It may exceed 1.")]
    gpu_percent: Annotated[float | None, Schema(description="The GPUs' mean use, from 0 to 100.")]
    idle_gpu_hours: Annotated[float | None, Schema(description="GPU-hours in which a GPU was read and was idle.")]
    measured_gpu_hours: Annotated[float | None, Schema(description="GPU-hours in which a GPU was read.")]


class Report(TypedDict):
    rows: list[ReportRow]
    total: ReportRow
