"""When the jobs at the front of the queue start at the latest, if every job runs to its limit and none is added."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from jobtracker.domain.queue.needs import Lane, Needs
from jobtracker.domain.queue.occupancy import Occupancy
from jobtracker.domain.queue.order import Queue, Situation, Turns
from jobtracker.domain.queue.plan import Plan, Slot
from jobtracker.domain.queue.timeline import UNKNOWN
from jobtracker.domain.states import JobId
from jobtracker.domain.units import Millis

JOBS_FORECAST = 100


class Forecast(NamedTuple):
    """`first` has the jobs that go before all others of their priority."""

    starts: dict[JobId, Millis]
    first: set[JobId]


def forecast(queues: Mapping[Lane, Queue], live: Occupancy, given: Situation) -> Forecast:
    turns, plan, starts = Turns(queues, live.offers.values(), live, given), Plan(live, given.now), {}
    latest: dict[tuple[Lane, Needs], Millis] = {}
    for job in islice(turns, JOBS_FORECAST):
        if turns.objection(job, given.now) or not live.is_in_line(job):
            turns.next_submission(job)
            continue
        nodes = None if plan.lacking(job, given.now) else plan.nodes_for(job, given.now)
        if nodes is None:
            slot = plan.earliest(job, not_before=latest.get((job.lane, job.needs), 0))
        else:
            slot = Slot(given.now, nodes)
        if turns.objection(job, slot.at):
            turns.next_submission(job)
            continue
        plan.take(job, slot)
        if slot.at < UNKNOWN:
            starts[job.id] = latest[job.lane, job.needs] = slot.at
            turns.next_task(job)
    return Forecast(starts, turns.first)
