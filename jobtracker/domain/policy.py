"""The site's settings that decisions depend on."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jobtracker.domain.units import DAY, HOUR, MINUTE, SECOND, Millis


class Allowance(NamedTuple):
    """The most that may be in use at once. None is no limit."""

    jobs: float | None = None
    cpus: float | None = None
    gpus: float | None = None


@dataclass(frozen=True, slots=True)
class Shares:
    """The limits on what runs at once, and how past use is weighed. `users` and `accounts` override `per_*`."""

    cluster: Allowance = field(default_factory=Allowance)
    per_user: Allowance = field(default_factory=Allowance)
    per_account: Allowance = field(default_factory=Allowance)
    users: dict[str, Allowance] = field(default_factory=dict)
    accounts: dict[str, Allowance] = field(default_factory=dict)
    usage_window: Millis = DAY
    cpus_per_gpu: float = 8


@dataclass(frozen=True, slots=True)
class Policy:
    """A *patience* is how long to wait before giving up: for a start, a gang's nodes, a log, or a silent node."""

    max_active: int = 500
    local_cpus: float = 1
    start_patience: Millis = 10 * MINUTE
    gang_patience: Millis = 5 * MINUTE
    log_patience: Millis = 2 * MINUTE
    node_patience: Millis | None = None
    max_extension: Millis = 12 * HOUR
    retry_delay: Millis = 5 * SECOND
    max_retry_delay: Millis = 10 * MINUTE
    max_requeues: int = 3
    failed_statuses: frozenset[str] = frozenset({"failed", "error", "unsuccessful"})
    shares: Shares = field(default_factory=Shares)


@dataclass(frozen=True, slots=True)
class PodSettings:
    """The site's settings that shape every pod, and what the backend has learnt of the cluster."""

    start_patience: Millis = Policy().start_patience
    domain: str = "cluster.local"
    tools_image: str | None = None
    # Kueue manages every Job in the namespace, with or without a queue's label.
    kueue: bool = False
    # Pods wait behind a scheduling gate, as Kueue may take their Job.
    gated: bool = False
    # The nodes to avoid carry a label that names them.
    nodes_labelled: bool = True
    # The job's image is known to have no shell for the wrapper.
    no_shell: bool = False
