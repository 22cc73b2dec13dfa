"""`report` and `history --as-of` use indexes and daily totals. They must agree with reading every event in turn."""

import json
import math
import statistics
import tempfile
from collections import defaultdict
from contextlib import closing

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobtracker.domain import events as ev
from jobtracker.domain.facts import CANCELLATION, SUCCESS, failure
from jobtracker.domain.filters import JobFilter
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import JobId
from jobtracker.domain.units import DAY, GIB, HOUR
from jobtracker.files.home import Home, clock
from jobtracker.queries.history import History
from jobtracker.queries.report import Site, report
from jobtracker.queries.view import StoreView
from jobtracker.store.writer import Store

START = 20_000 * DAY
NOW = START + 40 * DAY
# Whole hours, so that things often fall exactly on the edge of a day or a period.
SPANS = st.sampled_from([0, 1, 5, 12, 24, 31, 72]).map(lambda hours: hours * HOUR)
MOMENTS = st.integers(0, 82).map(lambda half_days: START + half_days * 12 * HOUR) | st.integers(START, NOW)
JOBS = st.fixed_dictionaries(
    {
        "user": st.sampled_from(["ann", "bob"]),
        "account": st.sampled_from([None, "x"]),
        "nodes": st.integers(1, 2),
        "gpus": st.integers(0, 2),
        "at": st.integers(0, 30).map(lambda half_days: START + half_days * 12 * HOUR),
        "attempts": st.lists(st.tuples(SPANS, SPANS), max_size=3),
        "ending": st.sampled_from([SUCCESS, failure("ExitCode", "no"), CANCELLATION, None]),
    }
)
# Its first attempt ends as the period begins, and its second starts after the period.
ONLY_A_WAIT = {"user": "ann", "account": None, "nodes": 1, "gpus": 0, "at": START, "ending": SUCCESS}
ONLY_A_WAIT["attempts"] = [(HOUR, 0), (DAY, HOUR)]


def life_of(job):
    at = job["at"]
    for place, (wait, span) in enumerate(job["attempts"], 1):
        yield (at := at + wait), [ev.AttemptPlanned(), ev.Started(at)]
        if place < len(job["attempts"]):
            yield (at := at + span), [ev.WorkEnded(at, failure("ExitCode", "no")), ev.Requeued()]
        elif job["ending"]:
            yield (at := at + span), [ev.WorkEnded(at, job["ending"])]
    if job["ending"]:
        yield at, [ev.Finished(at, job["ending"])]


def write(home, jobs):
    with closing(Store(home)) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        for number, job in enumerate(jobs, 1):
            spec = Spec("job", KUBERNETES, cpus=0.5, mem=GIB, **{key: job[key] for key in ("account", "nodes", "gpus")})
            with store.transaction("test", job["at"]) as transaction:
                transaction.submit(ev.Submitted("uid", job["user"], spec))
            for at, events in life_of(job):
                with store.transaction("test", at) as transaction:
                    transaction.append(store.load(JobId(number)), events)


def naive_replay(source, until):
    jobs = {}
    for stream, at, kind, text in source.rows("SELECT stream, at, type, data FROM events WHERE at <= ?", [until]):
        data, job = json.loads(text), jobs.get(stream)
        if kind == "Submitted":
            jobs[stream] = data["spec"] | {"user": data["user"], "state": "PENDING", "free": at, "runs": []}
        elif kind == "Started":
            job["runs"].append({"wait": at - job["free"], "start": at, "end": until, "failed": False})
            job["state"] = "RUNNING"
        elif kind == "WorkEnded":
            job["runs"][-1] |= {"end": at, "failed": data["outcome"]["state"] == "FAILED"}
        elif kind == "Requeued":
            job |= {"state": "PENDING", "free": at}
        elif kind == "Finished":
            job |= {"state": data["outcome"]["state"], "end": at}
    return jobs


def naive_report(jobs, by, since, until):
    rows, waits = defaultdict(lambda: defaultdict(float)), defaultdict(list)
    for job in jobs.values():
        row, pods = rows[job.get(by)], job.get("nodes", 1)
        if since <= job.get("end", NOW) < until:
            row["jobs"] += 1
            row[job["state"].lower()] += 1
        for run in job["runs"]:
            hours = max(min(run["end"], until) - max(run["start"], since), 0) / HOUR
            rates = {
                "run": 1,
                "cpu": pods / 2,
                "memory_gib": pods,
                "gpu": pods * job.get("gpus", 0),
                "failed": run["failed"],
            }
            for name, rate in rates.items():
                row[f"{name}_hours"] += hours * rate
            waits[job.get(by)] += [run["wait"] / 1000] * (since <= run["end"] < until)
    for key, found in waits.items():
        if found:
            p95 = sorted(found)[math.ceil(0.95 * len(found)) - 1]
            rows[key] |= {"median_wait_seconds": statistics.median(found), "p95_wait_seconds": p95}
    return rows


def figures(rows):
    names = "jobs succeeded failed median_wait_seconds p95_wait_seconds".split()
    names += [f"{name}_hours" for name in ("run", "cpu", "memory_gib", "gpu", "failed")]
    return {(key, name): row[name] for key, row in rows.items() for name in names if (row.get(name) or 0) > 1e-6}


@pytest.mark.parametrize("few", [0, 1000], ids=["waits by index", "waits by sorting"])
@settings(max_examples=80)
@example(jobs=[ONLY_A_WAIT], period=[START + HOUR, START + 2 * HOUR])
@given(st.lists(JOBS, min_size=1, max_size=8), st.tuples(MOMENTS, MOMENTS).map(sorted))
@pytest.mark.slow
def test_report_and_as_of(monkeypatch, few, jobs, period):
    monkeypatch.setattr("jobtracker.queries.reporting.by_user._FEW_ATTEMPTS", few)
    since, until = period
    with tempfile.TemporaryDirectory() as folder, closing(StoreView(Home(folder))) as source:
        write(source.home, jobs)

        def reported(by, since=since, until=until):
            rows = report(source, by, JobFilter(since=since, until=until), Site(), NOW)["rows"]
            return {row[by]: row for row in rows}

        for by in ("user", "account"):
            expected = naive_report(naive_replay(source, NOW), by, since, until)
            assert figures(reported(by)) == pytest.approx(figures(expected), abs=1e-6)
        whole, parts = (
            reported("name", START, NOW + DAY),
            [reported("day", START, since), reported("day", since, NOW + DAY)],
        )
        for name in ("jobs", "gpu_hours"):
            assert sum(row[name] for part in parts for row in part.values()) == pytest.approx(whole["job"][name])

        at = min(since, NOW)
        then = map(json.loads, History(source, JobFilter(), NOW, as_of=at).lines())
        assert {f"job/{job['id']}": (job["state"], job["attempt_count"], job["elapsed_seconds"]) for job in then} == {
            stream: (job["state"], len(job["runs"]), sum(run["end"] - run["start"] for run in job["runs"]) / 1000)
            for stream, job in naive_replay(source, at).items()
        }


def test_a_long_report_by_user_reads_attempts_from_indexes_alone(lab, monkeypatch):
    monkeypatch.setattr("jobtracker.queries.reporting.by_user._FEW_ATTEMPTS", 0)
    lab.run("run", "true")
    statements = []
    with closing(StoreView(lab.home)) as view:
        view.db.set_trace_callback(statements.append)
        report(view, "user", JobFilter(), Site(), clock())
        view.db.set_trace_callback(None)
        steps = [row[3] for statement in statements for row in view.rows(f"EXPLAIN QUERY PLAN {statement}")]
    assert any("attempts_by_wait" in step for step in steps)
    assert [step for step in steps if "attempts_by" in step and "COVERING" not in step] == []
