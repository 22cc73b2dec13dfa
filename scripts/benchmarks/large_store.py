"""A year of a busy site, written through the product's own append path."""

import random
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUCCESS, ContainerRun, Outcome, Pod, PodState
from jobtracker.domain.job import Job
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import DAY, GIB, HOUR, MIB, MINUTE, Millis
from jobtracker.domain.usage.meter import GpuTotals
from jobtracker.domain.usage.runs import requests_by_role
from jobtracker.domain.usage.totals import RunUsage
from jobtracker.files.home import Home, clock
from jobtracker.store.writer import Store, Transaction

USERS = 200
_PROGRAMS = ("train", "reduce", "fit", "simulate", "evaluate", "preprocess")
_FAILURES = (
    *[Outcome(State.FAILED, Reason.EXIT_CODE, "ValueError: empty input", 1)] * 3,
    Outcome(State.FAILED, Reason.OUT_OF_MEMORY, "killed for using more memory than it may", 137),
    Outcome(State.TIMEOUT, Reason.TIME_LIMIT, "reached its time limit of 1d", 143),
)


def build(home: Home, jobs: int) -> None:
    dice, start, made = random.Random(1), clock() - 367 * DAY, 0
    with closing(Store(home)) as store:
        store.db.execute("PRAGMA cache_size = -500000")
        while made < jobs:
            with store.transaction("reconciler", start) as transaction:
                while made + transaction.jobs_added < min(jobs, made + 20_000):
                    done = made + transaction.jobs_added
                    _add_submission(transaction, dice, start + 365 * DAY * done // jobs, jobs - done)
            made += transaction.jobs_added


def _add_submission(transaction: Transaction, dice: random.Random, at: Millis, most: int) -> None:
    # A few users submit most of the jobs.
    user, program = int(USERS * dice.random() ** 2), dice.choice(_PROGRAMS)
    spec = Spec(
        f"{program}-{dice.randrange(50)}",
        KUBERNETES,
        account=f"group{user % 20}",
        labels={"project": f"p{user % 30}"},
        command=("python", f"{program}.py"),
        image=f"registry.example/{program}:3",
        cpus=dice.choice((1, 2, 4, 8)),
        mem=dice.choice((2, 8, 32)) * GIB,
        gpus=dice.choice((0, 0, 1, 1, 4)),
        time=DAY,
        array=f"1-{min(20, most)}" if dice.random() < 0.01 else None,
    )
    transaction.now = at
    submission = transaction.submit(ev.Submitted(f"{dice.getrandbits(40):010x}", f"user{user}", spec))
    for task in submission.tasks:
        job = submission.job(task)
        for transaction.now, events in life(job, dice, at):
            job = transaction.append(job, events)


def life(job: Job, dice: random.Random, at: Millis) -> Iterator[tuple[Millis, list[ev.JobEvent]]]:
    for is_last in (False, True)[dice.random() > 0.05 :]:
        outcome = SUCCESS if is_last and dice.random() < 0.88 else dice.choice(_FAILURES)
        yield at, [ev.AttemptPlanned("https://cluster.example namespace lab"), ev.AttemptCreated({"main": job.uid * 3})]
        run = ContainerRun(started_at=(at := at + round(dice.expovariate(1 / MINUTE))))
        pod = Pod(f"jt-{job.key}-0", PodState.RUNNING, node=f"gpu-{dice.randrange(40)}", containers=(run,))
        yield at, [ev.PodsChanged((pod,)), ev.Started(at)]
        at += min(round(dice.expovariate(1 / HOUR)), 20 * HOUR)
        pod = replace(pod, state=PodState.ENDED, containers=(replace(run, ended_at=at, exit_code=outcome.exit_code),))
        ending = ev.Finished(at, outcome) if is_last else ev.Requeued()
        ended = ev.PodsChanged((pod,)), ev.WorkEnded(at, outcome), ev.UsageMeasured((_usage(job, pod),))
        yield at, [*ended, ev.LogsArchived(), ending, ev.Reaped(is_last)]


def _usage(job: Job, pod: Pod) -> RunUsage:
    """Most jobs use a part of what they ask for, and one in ten leaves its GPUs idle."""
    # Dice of its own, so that the jobs are the same whatever is measured of them.
    dice, span = random.Random(pod.started_at), max(pod.ended_at - pod.started_at, 1)
    requests, *_ = requests_by_role(job).values()
    usage = RunUsage(rank=0, node=pod.node, **requests, source="cgroup", cpu_span=span)
    usage["cpu_time"] = round(span * usage.get("cpus_requested", 1) * dice.uniform(0.1, 1))
    usage["mem_peak"] = round(usage.get("mem_requested", GIB) * dice.uniform(0.05, 0.95))
    idle = span if dice.random() < 0.1 else round(span * dice.uniform(0, 0.2))
    for _ in range(job.spec.gpus):
        busy, mem_peak = round((span - idle) * dice.uniform(0.3, 1)), dice.randrange(80_000) * MIB
        usage.setdefault("gpus", []).append(GpuTotals(measured=span, busy=busy, idle=idle, mem_peak=mem_peak))
    return usage
