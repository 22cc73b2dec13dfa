"""Changing alike tasks together gives just what changing them one by one gives."""

import random
from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.decide import plan
from jobtracker.domain.facts import CANCELLATION, Wait
from jobtracker.domain.job import apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.spec import LOCAL, Dependency, Spec
from jobtracker.domain.states import JobId, Phase
from jobtracker.files.home import Home
from jobtracker.store import bulk, changes, lookups
from jobtracker.store.tables import PROJECTIONS
from jobtracker.store.writer import Store
from tests.support.jobs import T0

SPECS = [
    Spec("plain", LOCAL, array="0-11"),
    Spec("sparse", LOCAL, array="3,7,10-40:5%2", hold=True),
    Spec("later", LOCAL, array="1-9", begin=T0 + 5, dependency=(Dependency("afterok", "1"),)),
    Spec("single", LOCAL),
]
EVENTS = [
    ev.SuspendRequested(),
    ev.SuspendRequested('it\'s "noted"'),
    ev.Resumed(),
    ev.TimeLimitChanged(5000),
    ev.TimeLimitChanged(None),
    ev.DependenciesMet(),
    ev.Waiting(Wait("Limit", "no room")),
    ev.BackedUp(),
    ev.CancelRequested(),
    ev.Finished(T0, CANCELLATION),
]


def contents(store):
    events = "SELECT stream, version, at, type, format, actor, data FROM events ORDER BY stream, version"
    return [store.db.execute(query).fetchall() for query in (events, *(f"SELECT * FROM {t}" for t in PROJECTIONS))]


def together(transaction, number, tasks, events_for):
    for group in bulk.among(transaction.store, number, tasks):
        bulk.append(transaction, group, events_for)


def one_by_one(transaction, number, tasks, events_for):
    for job in (transaction.store.load(JobId(number, task)) for task in tasks):
        if not job.outcome:
            transaction.append(job, events_for(job))


def play(folder, seed, change):
    chance = random.Random(seed)
    with closing(Store(Home(folder))) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        with store.transaction("ann", T0) as transaction:
            submissions = [transaction.submit(ev.Submitted("uid", "ann", spec)) for spec in SPECS]
        for step in range(30):
            submission, event = chance.choice(submissions), chance.choice(EVENTS)
            tasks = [task for task in submission.tasks if chance.random() < 0.6]
            # Steps share a time, so that histories can differ in one field alone.
            now, actor = T0 + step // 4, chance.choice(["ann", "bob"])

            def events_for(job, event=event, now=now):
                return [event, *plan(apply(job, event, now), None, now, Policy())[0]]

            with store.transaction(actor, now) as transaction:
                if chance.random() < 0.2:
                    one_by_one(transaction, submission.number, tasks[:3], lambda job: [ev.AttemptPlanned()])
                else:
                    change(transaction, submission.number, tasks, events_for)
        return contents(store)


@pytest.mark.parametrize("seed", range(12))
def test_events_and_rows_are_those_of_changing_each_job_alone(tmp_path, seed):
    assert play(tmp_path / "together", seed, together) == play(tmp_path / "alone", seed, one_by_one)


@pytest.fixture
def store(tmp_path):
    with closing(Store(Home(tmp_path))) as store:
        with store.transaction("ann", T0) as transaction:
            transaction.submit(ev.Submitted("uid", "ann", Spec("job", LOCAL, array="0-9")))
        yield store


def test_tasks_are_alike_only_if_the_same_user_did_the_same_at_the_same_time(store):
    for tasks, actor, now in ([0, 1], "ann", T0), ([2], "ann", T0), ([3], "bob", T0), ([4, 5], "ann", T0 + 1):
        with store.transaction(actor, now) as transaction:
            together(transaction, 1, tasks, lambda job: [ev.SuspendRequested()])
    assert [group.tasks for group in bulk.unfinished(store, JobId(1))] == [[0, 1, 2], [3], [4, 5], [6, 7, 8, 9]]
    assert [group.tasks for group in bulk.in_phase(store, 1, Phase.HELD, 5)] == [[0, 1, 2], [3], [4]]


@pytest.mark.parametrize(("from_the_end", "first"), [(False, [0, 1, 2, 3]), (True, [6, 7, 8, 9])])
def test_batches_take_each_task_once(store, monkeypatch, from_the_end, first):
    monkeypatch.setattr(bulk, "BATCH", 4)
    batches = bulk.batches(bulk.unfinished(store, JobId(1)), from_the_end=from_the_end)
    lots = [[task for group in batch for task in group.tasks] for batch in batches]
    assert lots[0] == first and list(map(len, lots)) == [4, 4, 2]
    assert sorted(JobId(1, task) for lot in lots for task in lot) == lookups.tasks(store.db, JobId(1))


def test_a_submission_is_read_once_to_find_its_tasks_receivers(store):
    with store.transaction("ann", T0) as transaction:
        transaction.submit(ev.Submitted("uid", "ann", Spec("job", LOCAL, array="0-9", notify=("portal",))))
        for number in (1, 2):
            together(transaction, number, list(range(10)), lambda job: [ev.Finished(T0, CANCELLATION)])
    queries = []
    store.db.set_trace_callback(queries.append)
    found = changes.to_notify(store.db, "portal", ["CANCELLED"], 0, store.last_seq())
    assert [job for _, job in found] == [f"2_{task}" for task in range(10)]
    assert len([query for query in queries if "spec.notify" in query]) == 2
