"""The site's settings that decisions depend on."""

from dataclasses import dataclass

from jobtracker.domain.units import HOUR, MINUTE, SECOND, Millis


@dataclass(frozen=True, slots=True)
class Policy:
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
