"""What the next pass would start with, worked out without recording or doing any of it."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from jobtracker.config.model import Config
from jobtracker.domain.admit import admit
from jobtracker.domain.decide import Create, ReadLogs, Reap, Release, Stop
from jobtracker.domain.states import Phase
from jobtracker.files.home import Home, clock
from jobtracker.jobs.preparation import objection_to_start
from jobtracker.reconcile.admission import PER_ROUND
from jobtracker.reconcile.passes import Passes
from jobtracker.schedules import registry
from jobtracker.store import worklist

_ACTIONS = {Create: "create", Release: "start", Stop: "stop", ReadLogs: "archive its logs", Reap: "reap"}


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
    for job, events, action in passes.reconciler.preview():
        steps = [f"record {type(event).__name__}" for event in events]
        if action:
            steps.append(_ACTIONS[type(action)])
        yield f"job {job.id}: {', '.join(steps)}"
    for number in worklist.possibly_unblocked(store):
        yield f"job {number}: check its dependencies"
    live = [store.load(job_id, version) for job_id, version in worklist.in_phase(store, Phase.LIVE).items()]
    usage = worklist.recent_usage(store, now - policy.shares.usage_window, now, policy.shares.cpus_per_gpu)
    queues = {lane: worklist.queue(store, lane) for lane in worklist.lanes(store)}
    for job_id in admit(queues, live, usage, policy, PER_ROUND).admitted:
        objection = objection_to_start(store, store.load(job_id), passes.config)
        yield f"job {job_id}: hold ({objection})" if objection else f"job {job_id}: launch"
