"""A report's measured figures must equal a plain sum over every attempt's events, or its meters while it runs."""

import random
import time
from collections import defaultdict
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUCCESS, ContainerRun, Pod, PodState
from jobtracker.domain.filters import JobFilter
from jobtracker.domain.job import apply_all
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.units import DAY, GIB, HOUR
from jobtracker.domain.usage.meter import Meter
from jobtracker.domain.usage.runs import requests_by_role
from jobtracker.domain.usage.totals import Used, added_up
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home
from jobtracker.queries.report import Site, report
from jobtracker.queries.view import StoreView
from jobtracker.store.writer import Store
from tests.support.busy_site import MEASURED_KEYS, START, some_usage

NOW = START + 12 * DAY
SIDECAR = {"containers": [{"name": "helper", "image": "x", "resources": {"requests": {"cpu": "3", "memory": "1Gi"}}}]}
GROUPINGS = (
    "user account node name image label:team day month user,day month,node node,account label:team,user node,name"
).split()
FILTERS = {
    "users": (["ann"], lambda job: job.user == "ann"),
    "accounts": (["x"], lambda job: job.spec.account == "x"),
    "labels": ([("team", "a")], lambda job: job.spec.labels.get("team") == "a"),
}


def some_moment(dice):
    """Often on the edge of an hour or a day, or a millisecond from it."""
    return START + dice.randrange(0, 12 * DAY, dice.choice([1, HOUR // 2, HOUR, DAY])) + dice.choice([0, 0, 0, 1, -1])


def fill(home, dice):
    """Returns each attempt's job, start, end and runs."""
    attempts, choose = [], dice.choice
    with closing(Store(home)) as store, store.transaction("test", START) as transaction:
        for _ in range(40):
            spec = Spec(
                *(choose(["fit", "train"]), KUBERNETES),
                account=choose([None, "x", "y"]),
                labels=choose([{}, {"team": "a"}, {"team": "b"}]),
                cpus=choose([None, 0.5, 4]),
                mem=choose([None, GIB]),
                gpus=2,
                nodes=choose([1, 1, 3]),
                image=choose([None, "x"]),
                pod=choose([{}, {}, SIDECAR]),
                array=choose([None, None, "0-1"]),
            )
            submission = transaction.submit(ev.Submitted("uid", choose(["ann", "bob", "cy"]), spec))
            for job in map(submission.job, submission.tasks):
                while job.phase and not job.live:
                    events, start, end, runs = some_attempt(home, job, dice)
                    job = transaction.append(job, events)
                    attempts.append((job, start, end, runs))
    return attempts


def some_attempt(home, job, dice):
    """It runs, has ended but is not archived, or is over: measured or not, and retried or not."""
    start, stage = some_moment(dice), dice.choice(["running", "ending", "over", "over", "over", "over", "retried"])
    end = min(dice.choice([start, start + dice.randrange(3 * HOUR), max(start, some_moment(dice))]), NOW)
    pods = tuple(
        Pod(f"p{rank}", PodState.RUNNING, rank=rank, node=node, containers=(ContainerRun(started_at=start),))
        for rank, node in enumerate(dice.choices(["n1", "n2", "n3", None], k=job.spec.nodes))
    )
    runs = [some_usage(dice, pod.node) for pod in pods]
    events = [ev.AttemptPlanned(), ev.PodsChanged(pods), ev.Started(start)]
    events += [] if stage == "running" else [ev.WorkEnded(end, SUCCESS)]
    if stage in ("running", "ending"):
        number = apply_all(job, [(event, start) for event in events]).attempt.number
        for pod, run in zip(pods, runs, strict=True):
            for key in ("cpus_requested", "mem_requested", "node"):
                run.pop(key, None)
            meters.save(Log(home, job.key, number, pod.name, "main", 0), Meter({"totals": run}))
            run |= requests_by_role(job)[pod.role] | {"node": pod.node}
        return events, start, NOW if stage == "running" else end, runs
    runs = dice.choice([runs, runs, runs, []])
    events += [*([ev.UsageMeasured(tuple(runs))] if runs else []), ev.LogsArchived()]
    return [*events, ev.Requeued() if stage == "retried" else ev.Finished(end, SUCCESS), ev.Reaped()], start, end, runs


def local_days(start, end):
    day = datetime.fromtimestamp(start // 1000).replace(hour=0, minute=0, second=0)
    while (since := round(day.timestamp() * 1000)) < end:
        title, day = day.date().isoformat(), day + timedelta(1)
        yield title, max(since, start), min(round(day.timestamp() * 1000), end)


def naive_sums(attempts, by, since, until):
    """By each row's names, and under None for the total."""
    sums = defaultdict(lambda: [0.0] * len(Used._fields))
    for job, start, end, runs in attempts:
        # One that took no time counts in the millisecond in which it started.
        end = max(end, start + 1)
        for day, first, last in local_days(max(start, since), min(end, until)):
            for run in runs:
                names = {"user": job.user, "node": run.get("node"), "day": day, "month": day[:7]}
                names |= {"label:team": job.spec.labels.get("team")}
                if first < last and ("node" not in by or names["node"]):
                    for key in (tuple(names[one] if one in names else getattr(job.spec, one) for one in by), None):
                        for place, amount in enumerate(added_up([run])):
                            sums[key][place] += (amount or 0) * (last - first) / (end - start)
    return {key: Used(*amounts) for key, amounts in sums.items()}


def figures(used):
    hours = [amount / HOUR if used.gpu_measured else None for amount in (used.gpu_idle, used.gpu_measured)]
    values = [used.cpu_efficiency, used.mem_efficiency, used.gpu_percent, *hours]
    # Each may be rounded either way.
    errors = [2e-6, 2e-6, 0.11, 2e-9, 2e-9]
    return [None if one is None else pytest.approx(one, 1e-6, error) for one, error in zip(values, errors, strict=True)]


@pytest.fixture(params=["UTC0", "IST-5:30", "CET-1"])
def zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield request.param
    time.tzset()


def test_every_grouping_filter_and_period(tmp_path, zone):
    dice, compared = random.Random(zone), 0
    attempts = fill(Home(tmp_path), dice)
    with closing(StoreView(Home(tmp_path))) as view:
        for by in GROUPINGS:
            for chosen in ([], [], [], dice.sample(list(FILTERS), 1)):
                since, until = sorted([some_moment(dice), some_moment(dice)])
                since, until = dice.choice([since, since, None]), dice.choice([until, until, None])
                wanted = JobFilter(since=since, until=until, **{key: FILTERS[key][0] for key in chosen})
                matching = [one for one in attempts if all(FILTERS[key][1](one[0]) for key in chosen)]
                expected = naive_sums(matching, names := by.split(","), since or 0, until or NOW + DAY)
                answer = report(view, by, wanted, Site(), NOW)
                rows = {tuple(row[name] for name in names): row for row in answer["rows"]} | {None: answer["total"]}
                for key in rows.keys() | expected.keys():
                    right = figures(expected.get(key, Used()))
                    assert [rows.get(key, {}).get(name) for name in MEASURED_KEYS] == right, (by, wanted, key)
                    compared += None not in right
    assert compared > 100
