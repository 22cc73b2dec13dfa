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

    def true_condition(self, kind: str) -> Json:
        """The Job's condition of this type. Empty unless it is true."""
        found = condition(self.job or {}, kind)
        return found if found.get("status") == "True" else {}

    @property
    def final_condition(self) -> Json:
        """The Job's `Complete` or `Failed` condition. Empty until it has one."""
        return self.true_condition("Complete") or self.true_condition("Failed")

    @property
    def completed_indexes(self) -> set[int]:
        return self._indexes("completedIndexes")

    @property
    def ended_indexes(self) -> set[int]:
        """Those that the Job counts as completed or as failed."""
        return self.completed_indexes | self._indexes("failedIndexes")

    @property
    def is_deleted(self) -> bool:
        return self.job is None or "deletionTimestamp" in self.job["metadata"]

    @property
    def is_held(self) -> bool:
        """The tracker has created the Job, suspended, and has neither released nor stopped it."""
        return self.job is not None and names.stage_of(self.job) == names.HELD

    @property
    def is_queued(self) -> bool:
        """Kueue suspends and resumes the Job, so the tracker does not."""
        return self.job is not None and names.is_queued(self.job)

    @property
    def is_gated(self) -> bool:
        """The Job's new pods cannot be scheduled until the tracker removes their scheduling gate."""
        return self.job is not None and names.is_gated(self.job["spec"]["template"])

    @property
    def makes_no_more_pods(self) -> bool:
        stopped = self.job is not None and names.stage_of(self.job) == names.STOPPED
        return bool(self.is_deleted or (stopped and self.true_condition("Suspended")) or self.final_condition)

    def _indexes(self, field: str) -> set[int]:
        """Parse a field of the Job's status that reads like `0-2,5`."""
        if self.job is None or not (text := self.job.get("status", {}).get(field)):
            return set()
        spans = [span.split("-") for span in text.split(",")]
        return {index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)}


class Lookups(Protocol):
    """Evidence that costs a request, and is asked for only when needed."""

    def warning(self, uid: str) -> Json | None:
        """The latest warning event about the object with this UID."""

    def node_is_gone(self, name: str, *, urgent: bool) -> bool:
        """Whether the node is known to have been deleted. If `urgent`, the answer must be very recent."""
