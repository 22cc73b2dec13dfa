"""Answers that come from totals and indexes must equal those worked out in Python from every job and attempt."""

import json
import math
import random
import statistics
import time
from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from itertools import groupby

import pytest

from jobtracker.domain.filters import JobFilter
from jobtracker.domain.hostlists import expand_hosts
from jobtracker.domain.states import JobId, State
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import DAY, GIB, HOUR
from jobtracker.files.home import Home
from jobtracker.queries.history import History
from jobtracker.queries.past_job import job_json
from jobtracker.queries.report import Site, report
from jobtracker.queries.top import usage_now
from jobtracker.queries.view import StoreView
from jobtracker.store import replay
from jobtracker.store.writer import Store
from tests.support.busy_site import MEASURED_KEYS, START, BusySite

PRECEDENCE = "RUNNING PENDING SUSPENDED FAILED TIMEOUT CANCELLED SUCCEEDED".split()
TABLES = ("jobs", "attempts")


@pytest.fixture(params=range(3))
def moments(request, tmp_path):
    """A view, the time and dice, at several points in the life of a site."""

    def each(count):
        site = BusySite(request.param)
        with closing(Store(Home(tmp_path))) as store, closing(StoreView(store.home)) as view:
            store.db.execute("PRAGMA synchronous = OFF")
            for _ in range(count):
                site.work(store, 480 // count)
                yield view, site.now, random.Random(site.dice.random())

    return each


def table(view, name):
    cursor = view.db.execute(f"SELECT * FROM {name}")
    return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]


def some_time(dice, now):
    return dice.randrange(START - DAY, max(now, START) + DAY, HOUR)


def summed_up(number, tasks):
    if tasks[0]["id"] == number:
        return tasks[0]
    tasks = sorted(tasks, key=lambda task: (PRECEDENCE.index(task["state"]), JobId.parse(task["id"])))
    ends = [task["ended_at"] for task in tasks]
    return tasks[0] | {
        "id": number,
        "result": None,
        "node_names": [],
        "started_at": min(filter(None, (task["started_at"] for task in tasks)), default=None),
        "ended_at": None if None in ends else max(ends),
        "elapsed_seconds": sum(task["elapsed_seconds"] for task in tasks),
        "attempt_count": sum(task["attempt_count"] for task in tasks),
        "task_counts": Counter(task["state"] for task in tasks),
    }


def assert_lists(history, jobs, dice):
    """`jobs` are those that should match, newest first."""
    limit = dice.choice([0, 1, 3, 50])
    assert list(map(json.loads, history.lines(limit=limit))) == jobs[: limit or None]
    arrays = groupby(jobs, lambda job: job["id"].partition("_")[0])
    assert history.summaries(limit=limit) == [summed_up(key, list(tasks)) for key, tasks in arrays][: limit or None]
    assert history.counts() == Counter(job["state"] for job in jobs)


def some_filter(view, dice, now, jobs):
    """A filter, and the jobs that match it."""
    states, since, node = dice.sample(list(State), 2), some_time(dice, now), dice.choice(["n2", "n[2-3]", "*3", "no"])
    on_node = {
        (JobId(attempt["number"], attempt["task"]), attempt["attempt"])
        for attempt in table(view, "attempts")
        if any(fnmatchcase(pod.get("node", ""), node) for pod in json.loads(attempt["detail"])["pods"])
    }
    ids = [dice.choice([job_id, JobId(job_id.number)]) for job in jobs[::3] for job_id in [JobId.parse(job["id"])]]
    tests = {
        "users": (["ann"], lambda job, _: job["user"] == "ann"),
        "accounts": (["x"], lambda job, _: job["account"] == "x"),
        "states": ([(state, None) for state in states], lambda job, _: job["state"] in states),
        "reasons": (["Queued", "ExitCode"], lambda job, _: job["reason"] in ("Queued", "ExitCode")),
        "since": (since, lambda job, _: (job["ended_at"] or "now") >= format_utc(since)),
        "ids": (ids, lambda _, job_id: job_id in ids or JobId(job_id.number) in ids),
        "node_patterns": (
            expand_hosts([node], 10),
            lambda job, job_id: any((job_id, place + 1) in on_node for place in range(job["attempt_count"])),
        ),
    }
    chosen = dice.sample(list(tests), dice.choice([0, 1, 1, 1, 2]))
    if {"states", "since"} <= set(chosen):
        # Together they ask what the jobs were in earlier, which their rows do not say.
        chosen.remove("since")
    matching = [job for job in jobs if all(tests[key][1](job, JobId.parse(job["id"])) for key in chosen)]
    return JobFilter(**{key: tests[key][0] for key in chosen}), matching


def replayed(view, at, now):
    submissions = [replay.read_submission(view.db, row["number"]) for row in table(view, "submissions")]
    jobs = [replay.catch_up(view.db, one.job(task), at) for one in submissions if one.at <= at for task in one.tasks]
    return [job_json(view.db, job, now) for job in reversed(jobs)]


def test_history(moments):
    for view, now, dice in moments(8):
        jobs = replayed(view, replay.END_OF_TIME, now)
        for _ in range(12):
            wanted, matching = some_filter(view, dice, now, jobs)
            assert_lists(History(view, wanted, now), matching, dice)
            unfinished = [JobId.parse(job["id"]) for job in reversed(matching) if not job["ended_at"]]
            assert History(view, wanted, now).unfinished_ids() == unfinished
        after = JobId.parse(dice.choice(jobs)["id"])
        older = [job for job in jobs if JobId.parse(job["id"]) < after]
        assert_lists(History(view, JobFilter(), now, after=after), older, dice)


def test_history_as_of(moments):
    for view, now, dice in moments(3):
        for at in (some_time(dice, now) for _ in range(8)):
            # Once the clock has been set back, a job's last change says nothing of those before it.
            settled = {str(JobId(row["number"], row["task"])) for row in table(view, "jobs") if row["changed_at"] <= at}
            latest = {job["id"]: job for job in replayed(view, replay.END_OF_TIME, min(at, now))}
            jobs = [latest[job["id"]] if job["id"] in settled else job for job in replayed(view, at, min(at, now))]
            wanted, matching = some_filter(view, dice, now, jobs)
            assert_lists(History(view, wanted, now, as_of=at), matching, dice)


def test_top(moments):
    def part_of_queue(job):
        """Those that are starting, those that wait for their turn, and those that wait for something else."""
        if job["state"] != "PENDING":
            return 0
        return 2 if job["reason"] == "Unschedulable" else {"live": 0, "queued": 1}.get(job["phase"], 2)

    for view, now, _ in moments(48):
        groups = defaultdict(list)
        for job in (job for job in table(view, "jobs") if job["phase"]):
            groups[job["number"], job["state"], job["task"] if job["phase"] == "live" else None].append(job)
        expected = [
            (str(JobId(number, first["task"]) if not rest else number), state, first["reason"], len(rest) + 1)
            for (number, state, _), (first, *rest) in sorted(
                groups.items(), key=lambda item: (PRECEDENCE.index(item[0][1]), part_of_queue(item[1][0]), item[0][0])
            )
        ]
        shown = usage_now(view, now)["jobs"]
        assert [(job["id"], job["state"], job["reason"], job["tasks"]) for job in shown] == expected


def plain_report(jobs, attempts, by, since, until, now):
    rows, waits = defaultdict(Counter), defaultdict(list)
    accounts = {job["number"]: job["account"] for job in jobs}
    for job in jobs if by != "node" else ():
        if since <= (job["ended_at"] or now) < until:
            failed = job["state"] in ("FAILED", "TIMEOUT")
            rows[job.get(by)].update(jobs=1, succeeded=job["state"] == "SUCCEEDED", failed=failed)
    for attempt in (attempt for attempt in attempts if attempt["started_at"] and attempt["started_at"] < until):
        end, detail = attempt["ended_at"] or now, json.loads(attempt["detail"])
        shares = {(attempt | {"account": accounts[attempt["number"]]}).get(by): 1}
        if by == "node":
            nodes = Counter(pod["node"] for pod in detail["pods"] if "node" in pod)
            shares = {node: count / len(detail["pods"]) for node, count in nodes.items()}
        for name, share in shares.items():
            hours = share * max(min(end, until) - max(attempt["started_at"], since), 0) / HOUR
            rates = {"run": 1, "cpu": attempt["cpus"], "memory_gib": attempt["mem"] / GIB, "gpu": attempt["gpus"]}
            rows[name].update({f"{key}_hours": hours * rate for key, rate in rates.items()})
            rows[name].update(failed_hours=hours * attempt["failed"])
            if since <= end < until:
                waits[name].append(attempt["waited"] / 1000)
            if since <= end < until and by == "node":
                here = detail.get("pod") in (None, *(pod["name"] for pod in detail["pods"] if pod.get("node") == name))
                rows[name].update(
                    jobs=1, succeeded=detail.get("state") == "SUCCEEDED", failed=attempt["failed"] and here
                )
    for name, found in waits.items():
        p95 = sorted(found)[math.ceil(0.95 * len(found)) - 1]
        rows[name].update(median_wait_seconds=statistics.median(found), p95_wait_seconds=p95)
    return {(name, key): +value for name, row in rows.items() for key, value in row.items() if value}


@pytest.fixture
def half_hour_zone(monkeypatch):
    """Its days are not those of the daily totals."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("by", ["user", "account", "node", "day"])
def test_report(moments, half_hour_zone, by):
    for view, now, dice in moments(4):
        for users in ([], [], [], ["ann"]):
            since, until = sorted((some_time(dice, now), dice.choice([some_time(dice, now), now + DAY])))
            rows = [[row for row in table(view, name) if not users or row["user"] in users] for name in TABLES]
            expected = {} if by == "day" else plain_report(*rows, by, since, until, now)
            day = datetime.fromtimestamp(since / 1000).replace(hour=0, minute=0)
            while by == "day" and (start := day.timestamp() * 1000) < until:
                found = plain_report(*rows, by, max(since, start), min(until, start + DAY), now)
                expected |= {(day.date().isoformat(), key): value for (_, key), value in found.items()}
                day += timedelta(1)
            shown = report(view, by, JobFilter(users=users, since=since, until=until), Site(), now)["rows"]
            left_out = (by, "success_rate", "suspect", *MEASURED_KEYS)
            figures = {(row[by], key): row[key] for row in shown for key in row if row[key] and key not in left_out}
            assert figures == pytest.approx(expected)


@pytest.mark.parametrize("by", ["user,month", "day,account", "node,user", "name,account", "month,node"])
def test_two_groupings_add_up_to_each_of_them_alone(moments, half_hour_zone, by):
    for view, now, dice in moments(2):
        wanted = JobFilter(since=some_time(dice, now) - 2 * DAY)
        both = report(view, by, wanted, Site(), now)["rows"]
        for name in by.split(","):
            # Only a report by node leaves out the pods that had none, and counts attempts as jobs.
            if "node" in by and name != "node":
                continue
            alone = report(view, name, wanted, Site(), now)
            for key in ("jobs", "failed", "gpu_hours", "failed_hours"):
                added = Counter()
                for row in both:
                    added[row[name]] += row[key]
                assert added == pytest.approx({row[name]: row[key] for row in alone["rows"]})
                assert alone["total"][key] == pytest.approx(added.total())


def test_the_totals_waits_are_those_of_all_attempts_together(moments):
    for view, now, _ in moments(4):
        whole = plain_report(*(table(view, name) for name in TABLES), None, START - 9 * DAY, now + 9 * DAY, now)
        for by in ("user", "name,account"):
            total = report(view, by, JobFilter(until=now + 9 * DAY), Site(), now)["total"]
            for key in ("median_wait_seconds", "p95_wait_seconds"):
                assert total[key] == whole.get((None, key), 0)
