"""The states that a job has been in, and when."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jobtracker.domain import events as ev
from jobtracker.domain.job import apply, begin
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import JobId, State
from jobtracker.domain.units import Millis


class Stretch(NamedTuple):
    """`until` is None for the state that the job is still in."""

    state: State
    since: Millis
    until: Millis | None

    def overlaps(self, since: Millis, until: Millis, now: Millis) -> bool:
        """A job has left a wait at the instant when it ends. Like sacct, this counts both ends of a run."""
        if self.until is None or self.state is State.RUNNING:
            return self.since <= until and (now if self.until is None else self.until) >= since
        return self.since <= until and self.until > since


def stretches(submitted_at: Millis, held: object, events: Iterable[tuple[ev.JobEvent, Millis]]) -> Iterator[Stretch]:
    """In order. Of the spec, only `hold` bears on them. Work counts from when it began, not from when that was seen."""
    job = begin(JobId(0), ev.Submitted("", "", Spec("", "", hold=bool(held))), submitted_at)
    state, since = job.state, submitted_at
    for event, at in events:
        job = apply(job, event, at)
        if job.state is not state:
            work_ended_at = job.attempt.ended_at if state is State.RUNNING else None
            until = max(work_ended_at or getattr(event, "at", at), since)
            yield Stretch(state, since, until)
            state, since = job.state, until
    yield Stretch(state, since, None)
