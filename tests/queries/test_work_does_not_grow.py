"""The work of a query, counted in steps of SQLite's virtual machine, follows its answer and not the store."""

from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.facts import CANCELLATION
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import JobId
from jobtracker.files.home import clock
from jobtracker.service.history import HistoryService
from jobtracker.store import replay
from jobtracker.store.writer import Store
from tests.support.lab import Lab
from tests.support.past import record


def steps(lab, ask):
    taken = []
    with lab.context() as context:
        context.view.db.set_progress_handler(lambda: taken.append(1), 1)
        ask(HistoryService(context))
    return len(taken)


def add_array(lab, tasks, ended):
    """Of the tasks that have not ended, two are live and the rest are queued or held."""
    with closing(Store(lab.home)) as store, store.transaction("ann", clock()) as transaction:
        array = transaction.submit(ev.Submitted("uid", "ann", Spec("array", KUBERNETES, array=f"1-{tasks}")))
        over, left = array.tasks[: round(tasks * ended)], array.tasks[round(tasks * ended) :]
        for some, event in ((over, ev.Finished(clock(), CANCELLATION)), (left[2::2], ev.SuspendRequested())):
            if some:
                transaction.append_alike(array.job(some[0]), some, [event])
        for task in left[:2]:
            transaction.append(array.job(task), [ev.AttemptPlanned(), ev.Started(clock())])


@pytest.mark.parametrize("ended", [0, 0.5, 1], ids=["waiting", "part finished", "finished"])
def test_history_show_and_top_do_not_read_an_arrays_tasks(tmp_path, monkeypatch, ended):
    def ask(service):
        for filters in ({}, {"user": ["ann"]}, {"since": ["2026-01-01"]}):
            assert [job["id"] for job in service.summarize_jobs({"limit": 51, **filters})["jobs"]] == ["3", "2", "1"]
        for state in ("RUNNING", "PENDING"):
            assert len(service.summarize_jobs({"limit": 51, "state": [state]})["jobs"]) == (ended < 1)
        assert sum(service.show_job(JobId(2))["task_counts"].values()) == tasks
        assert sum(job["tasks"] for job in service.usage_now({})["jobs"]) == tasks * (1 - ended)

    # With `since`, up to this many entries of an index are counted.
    monkeypatch.setattr("jobtracker.queries.history._FEW", 100)
    counts = []
    for tasks in (400, 4000):
        record(lab := Lab(tmp_path / str(tasks)), {})
        add_array(lab, tasks, ended)
        record(lab, {})
        counts.append(steps(lab, ask))
    assert counts[0] == counts[1]


def test_history_of_a_node_does_not_read_the_jobs_of_others(lab):
    def ask(service):
        assert service.summarize_jobs({"limit": 51, "node": ["gone", "old-*"]})["jobs"] == []
        assert len(service.summarize_jobs({"limit": 51, "node": ["rare"]})["jobs"]) == 1

    record(lab, {"node": "rare"}, {})
    few = steps(lab, ask)
    record(lab, *[{}] * 100)
    assert steps(lab, ask) == few


def test_history_as_of_reads_neither_later_jobs_nor_much_earlier_ones(tmp_path):
    def ask(service):
        query = {"limit": 2, "as_of": "2026-03-01T00:30:00Z"}
        assert [job["state"] for job in service.summarize_jobs(query)["jobs"]] == ["RUNNING", "RUNNING"]
        assert len(list(service.export_jobs(query))) == 2

    counts = []
    for count in (2, 50):
        lab = Lab(tmp_path / str(count))
        record(lab, *[{"start": "2026-01-01"}] * count, {"start": "2026-02-20", "hours": 400})
        record(lab, {"start": "2026-02-28T12:00:00Z", "hours": 20}, *[{"start": "2026-04-01"}] * count)
        counts.append(steps(lab, ask))
    assert counts[0] == counts[1]


def test_history_as_of_replays_only_one_of_the_tasks_that_had_not_begun(lab, monkeypatch):
    replayed, catch_up = [], replay.catch_up
    record(lab, {"array": "1-20"})
    monkeypatch.setattr(replay, "catch_up", lambda db, job, at: replayed.append(job) or catch_up(db, job, at))
    with lab.context() as context:
        (array,) = HistoryService(context).summarize_jobs({"as_of": "2026-02-28T23:59:30"})["jobs"]
    assert (array["task_counts"], len(replayed)) == ({"PENDING": 20}, 1)


@pytest.mark.parametrize("by", ["account", "day", "node"])
def test_a_report_reads_little_of_each_job_in_its_period_and_nothing_of_others(lab, by):
    def ask(service):
        (row,) = service.report_usage({"by": by, "since": ["2026-03-01"], "until": ["2026-03-02"]})["rows"]
        assert (row["jobs"], row["cpu_efficiency"]) == (jobs, 0.5)

    used = {"usage": {"cpus_requested": 1, "cpu_time": 1, "cpu_span": 2}}
    inside = {"account": "x", "start": "2026-03-01T12:00"} | used
    outside = [{"start": "2026-02-01"} | used, {"start": "2026-04-01"} | used]
    record(lab, inside, *outside)
    jobs = 1
    few = steps(lab, ask)
    record(lab, *outside * 50)
    assert steps(lab, ask) == few
    record(lab, inside | {"array": "1-100"})
    jobs += 100
    # Looking up each attempt's job and sorting would take over 100 steps.
    assert steps(lab, ask) < few + 100 * 60
