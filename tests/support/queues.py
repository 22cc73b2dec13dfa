"""Waiting and running jobs as `admit` is given them."""

from collections import defaultdict

from jobtracker.domain.admit import admit
from jobtracker.domain.policy import Policy, Shares
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.queue.forecast import forecast
from jobtracker.domain.queue.needs import lane_for, needs_of
from jobtracker.domain.queue.occupancy import Candidate, Occupancy, Share
from jobtracker.domain.queue.order import Situation
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import JobId
from tests.support.jobs import T0


def candidate(number, user="ann", backend=KUBERNETES, **keys):
    spec = Spec("job", backend, grace=0, **keys)
    return Candidate(JobId(number), lane_for(spec, user), needs_of(spec), spec.priority, spec.time, 0, T0)


class Scene:
    """Jobs are given as a Spec's fields, with `user`. Waiting ones are numbered from 1, and running ones from 100."""

    def __init__(self, capacity=None, *, room=100, kueue=False, **shares):
        self.live = Occupancy(Policy(max_active=room, shares=Shares(**shares), kueue=kueue), capacity or Capacity())
        self._waiting, self.given = [], Situation(T0)

    def run(self, *jobs):
        """`on` has a node for each pod, and `placed=False` says that the pods are not there yet."""
        for keys in map(dict, jobs):
            nodes, is_placed = keys.pop("on", ()), keys.pop("placed", True)
            job, awaited = candidate(100 + len(self.live.holdings), **keys), frozenset(() if is_placed else nodes)
            on_nodes = tuple((node, job.needs.pods[0]) for node in nodes)
            self.live.add(job.id, Share(job.lane, job.needs, job.span, T0, on_nodes, awaited=awaited))
        return self

    def wait(self, *jobs):
        """`tasks` makes an array, and `offer` has the fields of a job that waits in the cluster."""
        for keys in map(dict, jobs):
            tasks, offer = keys.pop("tasks", None), keys.pop("offer", None)
            job = candidate(len(self._waiting) + len(self.live.offers) + 1, **keys)
            if offer is not None:
                self.live.add(job.id, job._replace(**{"offered_at": T0} | offer))
            else:
                self._waiting.append(
                    [job._replace(id=JobId(job.id.number, task)) for task in range(tasks or 0)] or [job]
                )
        return self

    def when(self, **situation):
        self.given = self.given._replace(**situation)
        return self

    def admit(self):
        return admit(self._queues(), list(self.live.offers.values()), self.live, self.given, 100)

    def forecast(self):
        return {str(job): at - T0 for job, at in forecast(self._queues(), self.live, self.given).starts.items()}

    @property
    def starts(self):
        """An offer is followed by a question mark."""
        return " ".join(f"{start.id}{'?' * start.is_offer}" for start in self.admit().starts)

    @property
    def waits(self):
        waits = (item for lane in self.admit().waits.values() for item in lane.by_number.items())
        return {number: wait and wait.message for number, wait in waits}

    def _queues(self):
        queues = defaultdict(list)
        for tasks in sorted(self._waiting, key=lambda tasks: -tasks[0].priority):
            queues[tasks[0].lane].append(tasks)
        return queues
