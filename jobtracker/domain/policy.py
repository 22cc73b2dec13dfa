"""The site's settings that decisions depend on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jobtracker.domain.units import DAY, HOUR, MINUTE, SECOND, Millis


class Allowance(NamedTuple):
    """The most that may be in use at once, be used in a month, and wait. None is no limit."""

    jobs: float | None = None
    cpus: float | None = None
    gpus: float | None = None
    mem: float | None = None
    monthly_gpu_hours: float | None = None
    queued: int | None = None

    @property
    def at_once(self) -> dict[str, float]:
        limits = {"jobs": self.jobs, "cpus": self.cpus, "gpus": self.gpus, "mem": self.mem}
        return {resource: most for resource, most in limits.items() if most is not None}


@dataclass(frozen=True)
class Shares:
    """The limits on what runs at once, and how past use is weighed. `users` and `accounts` override `per_*`."""

    cluster: Allowance = field(default_factory=Allowance)
    per_user: Allowance = field(default_factory=Allowance)
    per_account: Allowance = field(default_factory=Allowance)
    users: dict[str, Allowance] = field(default_factory=dict)
    accounts: dict[str, Allowance] = field(default_factory=dict)
    usage_window: Millis = DAY
    cpus_per_gpu: float = 8

    @cached_property
    def has_budgets(self) -> bool:
        everyones = (self.cluster, self.per_user, self.per_account, *self.users.values(), *self.accounts.values())
        return any(allowance.monthly_gpu_hours is not None for allowance in everyones)


@dataclass(frozen=True, slots=True)
class Policy:
    """A *patience* is how long to wait before giving up: for a start, a gang's nodes, a log, or a silent node."""

    max_active: int = 500
    local_cpus: float = 1
    local_gpus: int = 0
    start_patience: Millis = 10 * MINUTE
    gang_patience: Millis = 5 * MINUTE
    log_patience: Millis = 2 * MINUTE
    node_patience: Millis | None = None
    max_extension: Millis = 12 * HOUR
    idle_gpu: Millis | None = None
    retry_delay: Millis = 5 * SECOND
    max_retry_delay: Millis = 10 * MINUTE
    max_requeues: int = 3
    failed_statuses: frozenset[str] = frozenset({"failed", "error", "unsuccessful"})
    shares: Shares = field(default_factory=Shares)
    # Kueue manages every Job, so it is the one to wait for room on the nodes.
    kueue: bool = False
    # The resources that are GPUs because the site says so.
    named_gpus: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class PodSettings:
    """The site's settings that shape every pod, and what the backend has learnt of the cluster."""

    start_patience: Millis = Policy().start_patience
    domain: str = "cluster.local"
    tools_image: str | None = None
    # Kueue manages every Job in the namespace, with or without a queue's label.
    kueue: bool = False
    # How long a pod whose work is over waits for its files to be collected.
    files_patience: Millis = 10 * MINUTE
    # The time between two samples of what a job uses, or 0 for none; and whether its wrapper is the one to take them.
    usage_interval: Millis = 30 * SECOND
    samples_in_pod: bool = True
    # Pods wait behind a scheduling gate, as Kueue may take their Job.
    gated: bool = False
    # The nodes to avoid carry a label that names them.
    nodes_labelled: bool = True
    # The job's image is known to have no shell for the wrapper.
    no_shell: bool = False
