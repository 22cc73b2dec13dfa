"""One lane's queued jobs, read from the store only as far as admission asks."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from jobtracker.domain.admit import LaneWaits
from jobtracker.domain.arrays import throttle_of
from jobtracker.domain.queue.needs import Lane, needs_of
from jobtracker.domain.queue.occupancy import Candidate, Occupancy
from jobtracker.domain.states import JobId
from jobtracker.store import worklist
from jobtracker.store.standings import Standing
from jobtracker.store.writer import Store

# Most often one task is admitted, and the next is stopped.
_TASKS_READ_FIRST, _TASKS_READ_LATER = 2, 50
# Only this many jobs at the head of a lane get their reason for waiting recorded, since each record is an event.
WAITS_RECORDED = 20


class _Entry(NamedTuple):
    """A submission's first queued tasks, and how many of its tasks may be live at once."""

    first: list[Candidate]
    throttle: int | None


class LaneQueue:
    """Its submissions, as far as they have been read, less those that are known to have nothing to start."""

    def __init__(self, store: Store, lane: Lane) -> None:
        self._store, self._lane, self.name = store, lane, worklist.lane_name(lane)
        self._places: list[worklist.Place] = []
        self._read_to = worklist.BEFORE_EVERY_PLACE
        self._entries: dict[int, _Entry] = {}
        self._recorded: LaneWaits | None = None

    @property
    def is_empty(self) -> bool:
        return not self._places and worklist.next_in_lane(self._store, self.name) is None

    def follow(self, standing: Standing) -> bool:
        """Returns whether that may have changed this lane."""
        place, is_here = (standing.rank, standing.number), standing.queued == self.name
        index = bisect_left(self._places, place)
        is_listed = self._places[index : index + 1] == [place]
        if place <= self._read_to:
            self._places[index : index + is_listed] = [place] if is_here else []
        self._entries.pop(standing.number, None)
        self._recorded = None
        return is_here or is_listed or place > self._read_to

    def submissions(self, live: Occupancy) -> Iterator[Iterator[Candidate]]:
        """Each as its tasks, leaving out those that an array's throttle holds back."""
        index = 0
        while index < len(self._places) or self._read_on():
            entry = self._entry(number := self._places[index][1])
            room = None if entry.throttle is None else max(entry.throttle - live.live_in(number), 0)
            if room == 0:
                # `follow` puts it back when one of its tasks ends.
                del self._places[index], self._entries[number]
            else:
                yield islice(self._tasks(entry.first), room)
                index += 1

    def to_update(self, waits: LaneWaits) -> worklist.Versions:
        """The jobs at its head that may lack their wait. The caller is to record it."""
        if self._recorded == waits:
            return {}
        self._recorded = waits
        return worklist.head_to_update(self._store, self.name, WAITS_RECORDED, waits.of)

    def _read_on(self) -> bool:
        if place := worklist.next_in_lane(self._store, self.name, self._read_to):
            self._places.append(place)
            self._read_to = place
        return place is not None

    def _entry(self, number: int) -> _Entry:
        if number not in self._entries:
            submission = self._store.submission(number)
            spec = submission.submitted.spec
            like = Candidate(JobId(number), self._lane, needs_of(spec), spec.priority, None, spec.grace, submission.at)
            tasks = worklist.queued_tasks(self._store, number, _TASKS_READ_FIRST)
            self._entries[number] = _Entry([_candidate(like, task) for task in tasks], throttle_of(spec.array))
        return self._entries[number]

    def _tasks(self, first: list[Candidate]) -> Iterator[Candidate]:
        tasks = first
        yield from tasks
        while len(tasks) >= _TASKS_READ_FIRST:
            last = tasks[-1]
            more = worklist.queued_tasks(self._store, last.id.number, _TASKS_READ_LATER, after=last.id.task)
            yield from (tasks := [_candidate(last, task) for task in more])


def _candidate(like: Candidate, task: worklist.QueuedTask) -> Candidate:
    job_id = JobId(like.id.number, task.task)
    return like._replace(id=job_id, time_limit=task.time_limit, has_had_attempt=task.attempt_count > 0)
