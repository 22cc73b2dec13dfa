"""A change to many jobs: what it costs, who gets through meanwhile, and what is left if it is cut short."""

import random
import sqlite3
import threading
from contextlib import closing

import pytest

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.errors import DeniedError, NotFoundError, TrackerError, UserError
from jobtracker.domain.spec import LOCAL, Dependency, Spec
from jobtracker.domain.states import JobId
from jobtracker.files.home import Home
from jobtracker.jobs.access import Caller
from jobtracker.jobs.commands import Commands
from jobtracker.store import bulk, turns, writer
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.writer import Store
from tests.store.test_bulk import contents
from tests.store.test_turns import someone_waits, write
from tests.support.jobs import RUNNING, T0
from tests.support.lab import eventually

OWNER = Caller("ann", is_owner=True)
CHANGES = {
    "cancel": lambda commands, ids: commands.cancel(ids),
    "suspend": lambda commands, ids: commands.suspend(ids),
    "resume": lambda commands, ids: commands.resume(ids),
    "update": lambda commands, ids: commands.update(ids[0], "5m"),
}


def opened(folder):
    store = Store(Home(folder))
    store.db.execute("PRAGMA synchronous = OFF")
    return closing(store)


@pytest.fixture
def store(lab, monkeypatch):
    monkeypatch.setattr("jobtracker.jobs.commands.objection_to_start", lambda *_: None)
    with opened(lab.home.root) as store:
        yield store


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 100)


def commands(store, caller=OWNER):
    return Commands(store, Config(), caller, lambda: T0)


def submit(store, user="ann", **keys):
    with store.transaction(user, T0) as transaction:
        return JobId(transaction.submit(ev.Submitted("uid", user, Spec("job", LOCAL, **keys))).number)


def append(store, job_id, *events):
    with store.transaction("reconciler", T0) as transaction:
        transaction.append(store.load(job_id), events)


def states(store):
    return dict(store.db.execute("SELECT state, count(*) FROM jobs GROUP BY 1"))


def after_first_batch(monkeypatch, store, act):
    acts = [act]
    monkeypatch.setattr(store, "give_way", lambda: acts and acts.pop()())


@pytest.mark.parametrize("verb", CHANGES)
def test_an_array_is_folded_once_however_many_tasks_it_has(store, monkeypatch, verb):
    def folds(tasks):
        job_id = submit(store, array=f"1-{tasks}", hold=verb == "resume")
        commands(store).update(job_id, "1m")
        calls = []
        with monkeypatch.context() as patch:
            patch.setattr(writer, "job_row", lambda job, row=writer.job_row: calls.append(job) or row(job))
            assert len(CHANGES[verb](commands(store), [job_id])["ids"]) == tasks
        return len(calls)

    assert folds(2000) == folds(2) <= 2


@pytest.mark.parametrize("separate", [False, True], ids=["array", "separate jobs"])
@pytest.mark.parametrize("verb", ["cancel", "suspend", "resume"])
def test_a_waiting_request_gets_in_after_one_batch(store, small_batches, monkeypatch, verb, separate):
    hold = verb == "resume"
    ids = [submit(store, hold=hold) for _ in range(12)] if separate else [submit(store, array="1-300", hold=hold)]
    other, real_append = threading.Thread(target=write, args=(store.home, "other")), bulk.append

    def append_with_a_waiter(*arguments):
        if other.ident is None:
            other.start()
            eventually(lambda: someone_waits(store.home))
        return real_append(*arguments)

    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(bulk, "append", append_with_a_waiter)
    before = store.last_seq()
    changed = CHANGES[verb](commands(store), ids)["ids"]
    other.join()
    earlier = "SELECT count(DISTINCT stream) FROM events WHERE seq > ? AND seq < ?"
    (place,) = store.db.execute("SELECT seq FROM events WHERE actor = 'other'").fetchone()
    assert store.db.execute(earlier, [before, place]).fetchone()[0] == len(changed) / 3


def test_waiting_jobs_are_stopped_before_those_that_they_wait_for(store, small_batches):
    held, first = submit(store, hold=True), submit(store, array="1-300")
    dependent = submit(store, dependency=(Dependency("afterany", "2"),))
    append(store, JobId(2, 1), *RUNNING)
    commands(store).cancel([held, first, dependent])
    rows = store.db.execute("SELECT stream, seq FROM events WHERE type = 'CancelRequested'")
    at = {stream.removeprefix("job/"): seq for stream, seq in rows}
    assert max(at["3"], at["2_300"]) < at["2_200"] < at["2_100"] < at["2_1"]


def test_a_task_that_starts_or_ends_between_batches_is_changed_as_it_then_stands(
    lab, store, small_batches, monkeypatch
):
    job_id = submit(store, array="1-300")

    def meanwhile():
        with opened(lab.home.root) as other:
            append(other, JobId(1, 1), *RUNNING)
            commands(other).cancel([JobId(1, 2)])

    after_first_batch(monkeypatch, store, meanwhile)
    assert commands(store).cancel([job_id])["ids"] == [f"1_{task}" for task in range(1, 301) if task != 2]
    assert states(store) == {"CANCELLED": 299, "RUNNING": 1} and store.load(JobId(1, 1)).cancel
    lab.run("store", "verify")


@pytest.mark.parametrize(
    ("last", "refusal"),
    [({"user": "bob"}, DeniedError), ({"managed": False}, UserError), (None, NotFoundError)],
    ids=["another's job", "an adopted job", "no such job"],
)
@pytest.mark.parametrize("verb", ["cancel", "suspend"])
def test_a_refusal_comes_before_any_batch(store, small_batches, verb, last, refusal):
    odd = submit(store, **last, hold=True) if last else JobId(2, 999)
    ids = [submit(store, array="1-300"), odd]
    before = store.last_seq()
    with pytest.raises(refusal):
        CHANGES[verb](commands(store, Caller("ann", is_owner=False)), ids)
    assert store.last_seq() == before


def test_a_failure_says_how_far_it_got_and_a_repeat_does_the_rest(lab, store, small_batches, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("disk I/O error")

    job_id = submit(store, array="1-300")
    with monkeypatch.context() as patch, pytest.raises(TrackerError, match=r"after changing 100 jobs.*I/O error"):
        after_first_batch(patch, store, lambda: patch.setattr(writer.Transaction, "append_alike", fail))
        commands(store).cancel([job_id])
    assert states(store) == {"CANCELLED": 100, "PENDING": 200}
    lab.run("store", "verify")
    assert len(commands(store).cancel([job_id])["ids"]) == 200 and states(store) == {"CANCELLED": 300}


def test_ctrl_c_says_that_some_jobs_may_have_been_changed(store, small_batches, monkeypatch):
    from click.testing import CliRunner

    from jobtracker.cli import root

    def interrupt(_):
        raise KeyboardInterrupt

    submit(store, array="1-300")
    monkeypatch.setattr(Store, "give_way", interrupt)
    done = CliRunner().invoke(root, ["cancel", "1"])
    assert done.exit_code == 130 and "The same command goes on with the rest" in done.stderr
    assert states(store) == {"CANCELLED": 100, "PENDING": 200}


def test_a_job_that_ends_just_before_its_change_is_told_of_as_ended(store, monkeypatch):
    job_id, real = submit(store), store.transaction

    def cancelled_first(*arguments):
        with opened(store.home.root) as other:
            commands(other).cancel([job_id])
        return real(*arguments)

    monkeypatch.setattr(store, "transaction", cancelled_first)
    with pytest.raises(UserError, match="already ended"):
        commands(store).suspend([job_id])


def test_a_restore_holds_every_task(lab, store):
    submit(store, array="1-300")
    append(store, JobId(1, 1), *RUNNING)
    store.home.high_water.write_text("999")
    assert hold_if_restored(store, T0) == 299 and states(store) == {"SUSPENDED": 299, "RUNNING": 1}
    lab.run("store", "verify")


@pytest.mark.parametrize("seed", range(6))
def test_batches_give_what_changing_each_job_alone_gives(tmp_path, store, monkeypatch, seed):
    def play(name, split):
        chance = random.Random(seed)
        with opened(tmp_path / name) as store:
            for keys in ({"array": "0-39"}, {"array": "1-60:3", "hold": True}, {}, {"begin": T0 + 1}):
                submit(store, **keys)
            for task in chance.sample(range(40), 3):
                append(store, JobId(1, task), *RUNNING[: chance.choice([1, 4])])
            for _ in range(12):
                verb = chance.choice([*CHANGES, "suspend", "resume"])
                unfinished = store.db.execute("SELECT number, task FROM jobs WHERE ended_at IS NULL ORDER BY 1, 2")
                ids = [JobId(*row) for row in unfinished.fetchall()]
                if verb == "update":
                    ids = [job_id for job_id in ids if job_id.number == 2]
                    requests = [[JobId(2)]] if ids else []
                else:
                    ids = [job_id for job_id in ids if chance.random() < (0.2 if verb == "cancel" else 0.9)]
                    requests = [ids]
                for chosen in [[job_id] for job_id in ids] if split else requests:
                    CHANGES[verb](commands(store), chosen)
            return contents(store)

    monkeypatch.setattr(bulk, "BATCH", 30)
    assert play("batches", split=False) == play("alone", split=True)
