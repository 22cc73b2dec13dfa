"""What the next pass would start with, worked out without recording or doing any of it."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from jobtracker.config.model import Config
from jobtracker.domain.decide import Create, ReadLogs, Reap, Release, Stop, Withdraw
from jobtracker.files.home import Home, clock
from jobtracker.jobs.preparation import objection_to_start
from jobtracker.reconcile.admission import PER_ROUND
from jobtracker.reconcile.passes import Passes
from jobtracker.reconcile.queues import Conditions, Queues
from jobtracker.schedules import registry
from jobtracker.store import worklist

_ACTIONS: dict[type, str] = {
    Create: "create",
    Release: "start",
    Stop: "stop",
    Withdraw: "take it back from the cluster",
    ReadLogs: "archive its logs",
    Reap: "reap",
}
_DELAYS_SHOWN = 1000


class DryRun(NamedTuple):
    """A line for each step, and why cluster jobs cannot be worked on, if they cannot."""

    steps: list[str]
    problem: str | None


def dry_run(home: Home, config: Config) -> DryRun:
    with closing(Passes(home, config)) as passes:
        steps = list(_steps(passes))
        return DryRun(steps, passes.problem)


def _steps(passes: Passes) -> Iterator[str]:
    store, policy, now = passes.store, passes.config.policy, clock()
    for schedule in registry.load_all(store.db):
        if not schedule.paused and schedule.cron.latest_between(schedule.settled_until, now, 1):
            yield f"schedule {schedule.name}: a tick is due"
    for job, events, action in passes.preview():
        steps = [f"record {type(event).__name__}" for event in events]
        if action:
            steps.append(_ACTIONS[type(action)])
        yield f"job {job.id}: {', '.join(steps)}"
    for job_id in worklist.delays_over(store, now, _DELAYS_SHOWN):
        yield f"job {job_id}: record DelayOver"
    for number in worklist.possibly_unblocked(store):
        yield f"job {number}: check its dependencies"
    conditions = passes.reconciler.conditions(now)
    while passes.awaits_answers:
        passes.wait_for_answer(1)
        passes.reconciler.preview()
        conditions = passes.reconciler.conditions(now)
    queues = Queues(store)
    queues.follow_conditions(Conditions(policy, dict.fromkeys(queues.backends), {}, conditions.capacity))
    queues.follow_clock(now)
    for job_id, *_ in queues.choose(now, PER_ROUND).starts:
        objection = objection_to_start(store, store.load(job_id), passes.config)
        yield f"job {job_id}: hold ({objection})" if objection else f"job {job_id}: launch"
