"""A cluster in simulated time, whose jobs are chosen by the real `admit` or by a simpler policy."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush

from jobtracker.domain.admit import Admission, admit
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.capacity import Capacity, Node
from jobtracker.domain.queue.needs import Lane, lane_for, needs_of
from jobtracker.domain.queue.occupancy import Candidate, Occupancy, Share
from jobtracker.domain.queue.order import Situation
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import JobId
from jobtracker.domain.units import MINUTE, Millis

GPU = "nvidia.com/gpu"


def gpu_nodes(count: int, gpus: int = 8, cpus: int = 64) -> Capacity:
    return Capacity(tuple(Node(f"node-{index}", {GPU: gpus, "cpu": cpus}) for index in range(count)))


@dataclass(eq=False)
class SimulatedJob:
    number: int
    user: str
    spec: Spec
    submitted_at: Millis
    runs_for: Millis
    started_at: Millis | None = None
    # The nodes of those of its pods that have one.
    nodes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        spec, lane = self.spec, lane_for(self.spec, self.user)
        self.id, self.needs = JobId(self.number), needs_of(spec)
        self.candidate = Candidate(self.id, lane, self.needs, spec.priority, spec.time, spec.grace, self.submitted_at)
        self.gpus, self.cpus, self.pod = self.needs.total("gpus"), self.needs.total("cpus"), self.needs.pods[0]

    @property
    def wait(self) -> Millis:
        assert self.started_at is not None
        return self.started_at - self.submitted_at


class Simulation:
    """Plays the nodes and the clock. A subclass says which jobs start."""

    def __init__(self, capacity: Capacity, policy: Policy) -> None:
        self.capacity, self.policy, self.now = capacity, policy, 0
        self.free = {node.name: Counter(node.allocatable) for node in capacity.nodes or ()}
        self.waiting: dict[JobId, SimulatedJob] = {}
        self.running: dict[JobId, SimulatedJob] = {}
        # For how long a job that wants GPUs has waited, and the GPU time that was used meanwhile.
        self._wanted_for = self._used_meanwhile = 0.0
        self._ended: deque[SimulatedJob] = deque()
        self._timers: list[Millis] = []

    def choose(self) -> None:
        raise NotImplementedError

    def run(self, jobs: Iterable[SimulatedJob], until: Millis | None = None) -> None:
        """The jobs are in order of submission."""
        coming = deque(jobs)
        while coming or self._timers:
            if coming and (not self._timers or coming[0].submitted_at < self._timers[0]):
                self._move_to(coming[0].submitted_at)
            else:
                self._move_to(heappop(self._timers))
            if until is not None and self.now > until:
                return
            for job in [job for job in self.running.values() if _end_of(job) <= self.now]:
                self.release(job)
                self._ended.append(self.running.pop(job.id))
            while coming and coming[0].submitted_at <= self.now:
                self.waiting[coming[0].id] = coming[0]
                coming.popleft()
            self.choose()

    @property
    def use_while_work_waits(self) -> float:
        return self._used_meanwhile / self._wanted_for / self.capacity.on_nodes("gpus", ())

    def usage(self) -> dict[str, float]:
        """As `store/recent_usage.py` has it."""
        since, used = self.now - self.policy.shares.usage_window, defaultdict(float)
        while self._ended and _end_of(self._ended[0]) <= since:
            self._ended.popleft()
        for job in (*self._ended, *self.running.values()):
            used[job.user] += (min(_end_of(job), self.now) - max(job.started_at or 0, since)) * self.weight(job)
        return used

    def weight(self, job: SimulatedJob) -> float:
        return job.cpus + job.gpus * self.policy.shares.cpus_per_gpu

    def place(self, job: SimulatedJob, preferred: Sequence[str] = ()) -> bool:
        """Give nodes to as many of its pods as fit, the fullest nodes first. Returns whether all have one."""
        requests = dict(job.pod.requests)
        while len(job.nodes) < job.pod.replicas:
            fitting = [name for name, free in self.free.items() if all(free[key] >= requests[key] for key in requests)]
            if not fitting:
                return False
            meant = Counter(preferred) - Counter(job.nodes)
            job.nodes.append(min(fitting, key=lambda name: (name not in meant, self.free[name][GPU])))
            self.free[job.nodes[-1]].subtract(requests)
        return True

    def place_whole(self, job: SimulatedJob) -> bool:
        if not (is_placed := self.place(job)):
            self.release(job)
        return is_placed

    def release(self, job: SimulatedJob) -> None:
        while job.nodes:
            self.free[job.nodes.pop()].update(dict(job.pod.requests))

    def start(self, job: SimulatedJob) -> None:
        job.started_at = self.now
        self.running[job.id] = self.waiting.pop(job.id)
        self.wake_at(_end_of(job))

    def wake_at(self, at: Millis) -> None:
        heappush(self._timers, at)

    def _move_to(self, at: Millis) -> None:
        if any(job.gpus for job in self.waiting.values()):
            self._wanted_for += at - self.now
            self._used_meanwhile += (at - self.now) * sum(job.gpus for job in self.running.values())
        self.now = at


def _end_of(job: SimulatedJob) -> Millis:
    return (job.started_at or 0) + job.runs_for


class FirstCome(Simulation):
    """In order of submission. A job without GPUs does not wait behind one that lacks them."""

    def choose(self) -> None:
        stopped = set()
        for job in list(self.waiting.values()):
            if bool(job.gpus) not in stopped and self.place_whole(job):
                self.start(job)
            else:
                stopped.add(bool(job.gpus))


class FirstRelease(Simulation):
    """The first release's rule, with `limits.cluster.gpus` set to what the nodes have.

    Users take turns, and the first job that does not fit under the limit closes it to all behind. An admitted job
    holds its share while it waits for nodes.
    """

    def __init__(self, capacity: Capacity, policy: Policy) -> None:
        super().__init__(capacity, policy)
        self._admitted: dict[JobId, SimulatedJob] = {}

    def choose(self) -> None:
        used, lanes, is_closed = self.usage(), defaultdict(deque), False
        left = self.capacity.on_nodes("gpus", ()) - sum(job.gpus for job in (self.running | self._admitted).values())
        for job in self.waiting.values():
            if job.id not in self._admitted:
                lanes[job.user].append(job)
        while heads := [lane[0] for lane in lanes.values() if lane]:
            job = min(heads, key=lambda job: (used[job.user], job.number))
            if job.gpus and (is_closed or job.gpus > left):
                is_closed = True
                del lanes[job.user]
            else:
                self._admitted[job.id] = lanes[job.user].popleft()
                left, used[job.user] = left - job.gpus, used[job.user] + self.weight(job) * MINUTE
        for job in list(self._admitted.values()):
            if self.place_whole(job):
                self.start(self._admitted.pop(job.id))


class Admitting(Simulation):
    """The real `admit`. Like Kubernetes, the cluster gives room to any pod that waits and is not fenced."""

    def __init__(self, capacity: Capacity, policy: Policy) -> None:
        super().__init__(capacity, policy)
        self.live, self.passed = Occupancy(policy, capacity), []
        # The jobs that the cluster has and does not run yet, and when each gang among them got its first node.
        self._handed_over: dict[JobId, SimulatedJob] = {}
        self._placed_at: dict[JobId, Millis] = {}

    def choose(self) -> None:
        for job in list(self._handed_over.values()):
            self._schedule(job)
        usage, changed = self.usage(), True
        while changed:
            given = Situation(self.now, usage, self.passed)
            changed = self.record(admit(self.queues(), list(self.live.offers.values()), self.live, given, 100))

    def queues(self) -> dict[Lane, list[list[Candidate]]]:
        queues = defaultdict(list)
        for job in sorted(self.waiting.values(), key=lambda job: (-job.spec.priority, job.number)):
            if job.id not in self._handed_over:
                queues[job.candidate.lane].append([job.candidate])
        return queues

    def record(self, admission: Admission) -> bool:
        """Returns whether anything has changed."""
        self.passed = [job_id for job_id in admission.passed_after(self.passed) if job_id in self.waiting]
        for job_id in admission.withdrawn:
            self._put_back(self.waiting[job_id])
        for start in (*admission.confirmed, *admission.starts):
            job = self._handed_over[start.id] = self.waiting[start.id]
            if start.is_offer:
                self.live.add(job.id, job.candidate._replace(offered_at=self.now, is_fenced=bool(start.fence)))
                self.wake_at(self.now + self.policy.gang_patience) if job.needs.is_gang else None
            self._schedule(job, start.nodes, start.borrowed)
        return bool(admission.starts or admission.withdrawn)

    def release(self, job: SimulatedJob) -> None:
        super().release(job)
        self.live.remove(job.id)

    def _schedule(self, job: SimulatedJob, meant: Sequence[str] = (), borrowed: bool = False) -> None:
        if job.id in self.live.offers and self.live.offers[job.id].is_fenced:
            return
        if self.place(job, meant):
            self.start(self._handed_over.pop(job.id))
        elif not job.nodes:
            return
        elif job.id not in self._placed_at:
            self._placed_at[job.id] = self.now
            self.wake_at(self.now + self.policy.gang_patience)
        elif self.now >= self._placed_at[job.id] + self.policy.gang_patience:
            self._put_back(job)
            return
        lane, span, on_nodes = job.candidate.lane, job.candidate.span, tuple((node, job.pod) for node in job.nodes)
        rest = job.candidate._replace(offered_at=self.now).rest([len(job.nodes)])
        self.live.add(job.id, Share(lane, job.needs, span, job.started_at, on_nodes, borrowed, rest))

    def _put_back(self, job: SimulatedJob) -> None:
        self.release(self._handed_over.pop(job.id))
        self._placed_at.pop(job.id, None)
        job.candidate = job.candidate._replace(has_had_attempt=True)


def unstarted(jobs: Iterable[SimulatedJob]) -> list[SimulatedJob]:
    return [replace(job, started_at=None, nodes=[]) for job in jobs]
