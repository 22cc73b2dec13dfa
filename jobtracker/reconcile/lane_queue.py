"""One lane's queued jobs, read from the store only as far as admission asks."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from jobtracker.domain.admit import LaneWaits
from jobtracker.domain.arrays import throttle_of
from jobtracker.domain.queue.needs import Lane, Needs, needs_of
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
    # What a task needs at first, if `retry_mem` can make some need more.
    usual_needs: Needs | None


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
                tasks = islice(self._tasks(entry.first), room)
                yield from _past_raised_tasks(tasks, entry.usual_needs) if entry.usual_needs else [tasks]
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
            spec = self._store.submission(number).submitted.spec
            first = self._candidates(number, worklist.queued_tasks(self._store, number, _TASKS_READ_FIRST))
            usual_needs = needs_of(spec) if spec.retry_mem and spec.array else None
            self._entries[number] = _Entry(first, throttle_of(spec.array), usual_needs)
        return self._entries[number]

    def _tasks(self, first: list[Candidate]) -> Iterator[Candidate]:
        tasks = first
        yield from tasks
        while len(tasks) >= _TASKS_READ_FIRST:
            number, last = tasks[-1].id
            more = worklist.queued_tasks(self._store, number, _TASKS_READ_LATER, after=last)
            yield from (tasks := self._candidates(number, more))

    def _candidates(self, number: int, tasks: list[worklist.QueuedTask]) -> list[Candidate]:
        """Tasks with the same memory are alike but for their time limits, so only one of them is loaded."""
        like: dict[int | None, Candidate] = {}
        for task in tasks:
            if task.mem not in like:
                job = self._store.load(JobId(number, task.task), task.version)
                spec = job.spec
                like[task.mem] = Candidate(
                    job.id, self._lane, needs_of(spec), spec.priority, None, spec.grace, job.submitted_at
                )
        return [
            like[task.mem]._replace(
                id=JobId(number, task.task), time_limit=task.time_limit, has_had_attempt=task.attempt_count > 0
            )
            for task in tasks
        ]


def _past_raised_tasks(tasks: Iterator[Candidate], usual: Needs) -> Iterator[Iterator[Candidate]]:
    """Admission leaves an array at its first task that has no room. If that needs more than usual, the rest follow."""
    left_at: list[Candidate] = []

    def until_left() -> Iterator[Candidate]:
        for task in tasks:
            left_at[:] = [task]
            yield task
        left_at.clear()

    yield until_left()
    while left_at and left_at.pop().needs != usual:
        yield until_left()
