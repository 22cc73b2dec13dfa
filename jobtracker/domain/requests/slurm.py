"""The request behind Slurm's `squeue`, `sacct` and `scontrol show job`. Times are in milliseconds since 1970."""

from collections.abc import Iterator
from typing import Annotated, NotRequired, Protocol, TypedDict

from jobtracker.domain.limits import LARGEST_NUMBER
from jobtracker.domain.requests import Schema, ShortTexts, Switch, route

_Instant = Annotated[int, Schema(ge=0, le=LARGEST_NUMBER)]


class SlurmQuery(TypedDict, total=False):
    """A job must match one value of each list that is given. All are whole words, not patterns."""

    # Each is `12`, `12_3` or `12_[1-4,7]`, or several of those with commas between them.
    id: ShortTexts
    user: ShortTexts
    # Also the caller, whom only the service knows.
    mine: Switch
    # Accounts and names match in any case.
    account: ShortTexts
    name: ShortTexts
    partition: ShortTexts
    qos: ShortTexts
    wckey: ShortTexts
    node: ShortTexts
    # Slurm's long names, for the state that a record has now.
    state: ShortTexts
    # Leave out what ended before `since`, and what was submitted after `until`.
    since: _Instant
    until: _Instant
    # A record for each task of an array, even for those that have never started.
    every_task: Switch
    # Also a record for each earlier attempt that started.
    every_attempt: Switch
    # Fill in `spec`.
    with_spec: Switch
    # Fill in `eligible_at`, `expected_start_at` and `dependency`.
    with_waits: Switch
    # Add `usage`.
    with_usage: Switch


class SlurmSpec(TypedDict, total=False):
    """What only the submission says. A key is left out if the job has no such thing."""

    partition: str
    # It is a script from `sbatch`.
    is_batch: bool
    tasks: int
    cpus_per_task: int
    tasks_per_node: int
    # In bytes, if its memory was asked for in that way.
    mem_per_cpu: int
    may_requeue: bool
    qos: str
    # The rest is only for its owner and the admins.
    wckey: str
    features: str
    required_nodes: list[str]
    excluded_nodes: list[str]
    comment: str
    # The script's path and arguments, or the command.
    command: str
    workdir: str
    # With Slurm's % patterns.
    output: str
    error: str
    input: str


class SlurmRole(TypedDict):
    """So many pods, and what each asks for."""

    count: int
    cpus: float | None
    mem: int | None


class SlurmMainContainer(TypedDict):
    """What it asked for, and how long it ran."""

    cpus: float | None
    mem: int | None
    elapsed: int


class SlurmPodUsage(TypedDict):
    """What one pod has used, in milliseconds and bytes. None is not measured."""

    node: str | None
    cpu_time: int | None
    mem_peak: int | None
    # The part of the pod that is measured, if the job has containers of its own.
    main: NotRequired[SlurmMainContainer]


class SlurmJob(TypedDict):
    """A job, a task, or some tasks of an array that have never started, as of one attempt."""

    number: int
    # None unless it is of an array. For several tasks, the first, whose values the record has.
    task: int | None
    # For tasks that share a record: which they are, such as `2-5,9`.
    tasks: str | None
    throttle: int | None
    # Slurm's number for it: see `domain/slurm/ids.py`.
    raw_id: int
    name: str
    user: str
    account: str | None
    # Both in Slurm's words: see `domain/slurm/states.py`.
    state: str
    reason: str
    # As a shell gives it, with 128 added to the number of a signal.
    exit_code: int | None
    cancelled_by: str | None
    # The tracker's own, which is 0 by default.
    priority: int
    held: bool
    # How many attempts came before this one.
    restarts: int
    submitted_at: int
    started_at: int | None
    ended_at: int | None
    elapsed: int
    time_limit: int | None
    nodes: int
    node_names: list[str]
    # For each node. The memory is in bytes.
    cpus: float | None
    mem: int | None
    gpus: int
    total_gpus: int
    # For a manifest of several roles, where the figures for each node are those of the largest.
    roles: NotRequired[list[SlurmRole]]
    eligible_at: int | None
    expected_start_at: int | None
    # Those that it still waits for, such as `afterok:12`.
    dependency: list[str]
    spec: SlurmSpec
    # In order of rank. It is left out for a record that has not started.
    usage: NotRequired[list[SlurmPodUsage]]


class SlurmRequests(Protocol):
    @route("GET /v1/slurm/jobs", streams=True)
    def list_slurm_jobs(self, query: SlurmQuery) -> Iterator[str]:
        """Internal, for Slurm's commands: a line of JSON for each job that matches, in order of id."""
