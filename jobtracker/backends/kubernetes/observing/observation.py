"""What the cluster shows of one role of an attempt."""

from typing import NamedTuple, Protocol

from jobtracker.backends.kubernetes.observing.pods import condition
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.facts import failure
from jobtracker.domain.json import Json
from jobtracker.domain.spec import Role
from jobtracker.domain.states import Reason

JOB_DELETED = failure(Reason.LOST, "its Job was deleted")


class Observation(NamedTuple):
    """One role's Job, or None if it is gone, and that Job's pods."""

    role: Role
    job: Json | None
    pods: list[Json]

    def holds(self, kind: str) -> Json:
        found = condition(self.job or {}, kind)
        return found if found.get("status") == "True" else {}

    def indexes(self, field: str) -> set[int]:
        spans = [span.split("-") for span in ((self.job or {}).get("status", {}).get(field) or "").split(",") if span]
        return {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}

    @property
    def is_deleted(self) -> bool:
        return self.job is None or "deletionTimestamp" in self.job["metadata"]

    @property
    def is_held(self) -> bool:
        """It is still as the tracker made it."""
        return self.job is not None and names.stage_of(self.job) == names.HELD

    @property
    def is_queued(self) -> bool:
        """Kueue suspends and resumes it, so the tracker does not."""
        return self.job is not None and names.is_queued(self.job)

    @property
    def is_gated(self) -> bool:
        """Its new pods are inert until the tracker lets each through."""
        return self.job is not None and names.is_gated(self.job["spec"]["template"])

    @property
    def is_closed(self) -> bool:
        """Whether Kubernetes will make no more pods for it."""
        stopped = self.job is not None and names.stage_of(self.job) == names.STOPPED and self.holds("Suspended")
        return bool(self.is_deleted or stopped or self.holds("Complete") or self.holds("Failed"))


class Lookups(Protocol):
    """Evidence that costs a request, and is asked for only when needed."""

    def warning(self, uid: str) -> Json | None: ...

    def node_is_gone(self, name: str, *, urgent: bool) -> bool: ...
