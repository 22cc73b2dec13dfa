"""The site as Slurm's commands show it. A partition is a profile. None of this is a public interface."""

from typing import Annotated, Protocol, TypedDict

from jobtracker.domain.requests import Schema, Switch, route
from jobtracker.domain.units import Millis


class Resources(TypedDict):
    cpus: float
    mem: int
    gpus: int


class SiteNode(TypedDict):
    name: str
    total: Resources
    used: Annotated[Resources, Schema(description="By the tracker's jobs, and by the other pods that it knows of.")]
    usable: Annotated[bool | None, Schema(description="Whether it is ready and not cordoned. Null if not known.")]
    busy: Annotated[bool, Schema(description="Whether one of the tracker's jobs is on it.")]
    failed_check: str | None
    failed_at: Millis | None
    features: list[str]
    gpu_type: str | None
    disk: int | None


class Partition(TypedDict):
    name: str
    is_default: bool
    may_use: bool
    allowed: Annotated[list[str] | None, Schema(description="Users and @groups. Null for everyone.")]
    is_local: bool
    max_time: Millis | None
    default_time: Millis | None
    default_mem: int | None
    nodes: Annotated[list[str] | None, Schema(description="Null if the cluster's nodes are not known.")]


class Allowance(TypedDict, total=False):
    jobs: int
    cpus: float
    gpus: int
    mem: int
    monthly_gpu_hours: float
    queued: int


class SiteUser(TypedDict):
    name: str
    is_admin: bool
    accounts: list[str]
    limits: Allowance


class SiteAccount(TypedDict):
    name: str
    limits: Allowance


class SiteQos(TypedDict):
    name: str
    priority: int | None


class SiteQuery(TypedDict, total=False):
    accounts: Annotated[Switch, Schema(description="Also list the users and accounts.")]


class Site(TypedDict):
    cluster: str
    user: Annotated[str, Schema(description="The caller.")]
    partitions: list[Partition]
    nodes: list[SiteNode]
    features: list[str]
    qos: list[SiteQos]
    is_paused: bool
    max_time: Millis | None
    grace: Millis
    default_account: str | None
    any_account: Annotated[bool, Schema(description="Whether a job may name an account that is not listed.")]
    users: list[SiteUser]
    accounts: list[SiteAccount]


class PartitionRequests(Protocol):
    @route("GET /v1/slurm/site")
    def describe_site(self, query: SiteQuery) -> Site:
        """Internal, for Slurm's `sinfo`, `scontrol` and `sacctmgr`: the partitions, nodes, QOS and accounts."""
