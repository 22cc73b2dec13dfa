"""What a job was measured to use, as both `usage` and `show` give it. Null is not measured."""

from typing import Annotated, TypedDict

from jobtracker.domain.requests import Schema

Share = Annotated[float | None, Schema(description="Used over requested. It can be above 1.")]


class Figures(TypedDict):
    cpu_seconds: float | None
    mem_peak_bytes: Annotated[int | None, Schema(description="Of the pod that held most.")]
    gpu_percent: Annotated[float | None, Schema(description="The mean over its GPUs and its time.")]
    gpu_mem_peak_bytes: int | None
    idle_gpu_seconds: float | None
    cpu_efficiency: Share
    mem_efficiency: Share
    cpus_mean: Annotated[float | None, Schema(description="How many CPUs a pod kept busy, on average.")]


class FiguresAndRequests(Figures):
    """The requests are those of a main container in the last attempt. They are also null if its pods' differ."""

    cpus_requested: float | None
    mem_requested_bytes: int | None
