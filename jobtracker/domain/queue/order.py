"""The order in which waiting jobs get their turn, and what keeps a job from having one at all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from jobtracker.domain.facts import Wait
from jobtracker.domain.queue.limits import allowances_of
from jobtracker.domain.queue.needs import CHECKS, Lane
from jobtracker.domain.queue.occupancy import Candidate, Occupancy
from jobtracker.domain.states import JobId, Reason
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import HOUR, MINUTE, Millis, plain_number

# A lane's submissions in order, each as the tasks that only lack room. Both are read only as far as needed.
Queue = Iterable[Iterable[Candidate]]


class Pause(NamedTuple):
    at: Millis
    reason: str | None = None


class Situation(NamedTuple):
    """What the order depends on, besides the jobs."""

    now: Millis
    # Each user's recent running time, in CPU-milliseconds.
    usage: Mapping[str, float] = {}
    # The jobs that others have been let past, in that order. They keep their turn, whatever their users run meanwhile.
    passed: Sequence[JobId] = ()
    pause: Pause | None = None
    # By the scope of each budget, the GPU-milliseconds of this month that are used or promised to running jobs.
    spent: Mapping[str, float] = {}


class Turns:
    """Yields the jobs by priority, and then to whoever has used least. Say what became of each before the next."""

    def __init__(self, queues: Mapping[Lane, Queue], offers: Iterable[Candidate], live: Occupancy, given: Situation):
        self._live, self._given = live, given
        # In place of a usage, and below any.
        self._passed = {job_id: place - len(given.passed) - 1 for place, job_id in enumerate(given.passed)}
        self._charged: dict[tuple[str, str], float] = defaultdict(float)
        self._spent = defaultdict(float, given.spent)
        self._submissions = {lane: iter(queue) for lane, queue in queues.items()}
        self._tasks: dict[Lane, Iterator[Candidate]] = {}
        self._heap: list[tuple[tuple[int, float, JobId], bool, Candidate]] = []
        # The jobs that go before all others of their priority.
        self.first: set[JobId] = set()
        for job in offers:
            self._push(job, is_head=True)
        for lane in queues:
            self._next_submission(lane, is_head=True)

    def __iter__(self) -> Iterator[Candidate]:
        while self._heap:
            key, is_first, job = heappop(self._heap)
            # Its user may have been charged since.
            if key == (now := self._key(job, is_first)):
                yield job
            else:
                heappush(self._heap, (now, is_first, job))

    @property
    def is_paused(self) -> bool:
        return self._given.pause is not None and self._given.pause.at <= self._given.now

    def charge(self, job: Candidate) -> None:
        """It starts. Its user is charged in advance, so that users take turns within one round."""
        gpus, policy = job.needs.total("gpus"), self._live.policy
        self._charged[job.lane[:2]] += (job.needs.total("cpus") + gpus * policy.shares.cpus_per_gpu) * MINUTE
        for scope, _, _ in allowances_of(job.lane, policy.shares) if gpus else ():
            self._spent[scope] += gpus * (job.time_limit or 0)

    def next_task(self, job: Candidate) -> None:
        """Go on in its lane, with the next task of its array if there is one."""
        if job.offered_at is None:
            if following := next(self._tasks[job.lane], None):
                self._push(following, is_head=False)
            else:
                self._next_submission(job.lane, is_head=False)

    def next_submission(self, job: Candidate) -> None:
        """Go on in its lane, past the rest of its array."""
        if job.offered_at is None:
            self._next_submission(job.lane, is_head=False)

    def objection(self, job: Candidate, start: Millis) -> Wait | None:
        """Why it may not start then, whatever room there is."""
        pause = self._given.pause
        if pause and job.lane.kind != CHECKS and start + job.span > pause.at:
            reason = f": {pause.reason}" if pause.reason else ""
            if self.is_paused:
                return Wait(Reason.PAUSED, f"the queue is paused{reason}")
            lack = "it has no time limit, so it" if job.time_limit is None else "it"
            return Wait(Reason.PAUSED, f"{lack} might not end before the pause at {format_utc(pause.at)}{reason}")
        if not self._live.policy.shares.has_budgets or not (gpus := job.needs.total("gpus")):
            return None
        for scope, _, allowance in allowances_of(job.lane, self._live.policy.shares):
            if (hours := allowance.monthly_gpu_hours) is not None:
                left, budget = hours * HOUR - self._spent[scope], f"{plain_number(hours)} GPU-hours"
                if left <= 0:
                    return Wait(Reason.BUDGET, f"{scope} has used or committed its {budget} for this month")
                if gpus * (job.time_limit or 0) > left:
                    return Wait(Reason.BUDGET, f"its time limit could take {scope} over its {budget} for this month")
        return None

    def _next_submission(self, lane: Lane, *, is_head: bool) -> None:
        for tasks in map(iter, self._submissions[lane]):
            if job := next(tasks, None):
                self._tasks[lane] = tasks
                self._push(job, is_head=is_head)
                return

    def _push(self, job: Candidate, *, is_head: bool) -> None:
        given = self._given
        # A user whose small jobs keep running could otherwise never get a turn for a large one.
        is_overdue = is_head and given.now - job.submitted_at >= self._live.policy.shares.usage_window
        if is_first := job.id in self._passed or (is_overdue and not self._live.has_older(job)):
            self.first.add(job.id)
        heappush(self._heap, (self._key(job, is_first), is_first, job))

    def _key(self, job: Candidate, is_first: bool) -> tuple[int, float, JobId]:
        if is_first:
            return -job.priority, self._passed.get(job.id, -1), job.id
        return -job.priority, self._given.usage.get(job.lane.user, 0) + self._charged.get(job.lane[:2], 0), job.id
