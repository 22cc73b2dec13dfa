"""What is sent and recorded while a receiver has trouble with some jobs."""

import random
import threading
from contextlib import closing

import pytest

from jobtracker.config.model import Config
from jobtracker.domain.units import SECOND
from jobtracker.notify import delivery, outbox
from jobtracker.notify.backlog import Backlog
from jobtracker.notify.senders import DeliveryError, Failure
from jobtracker.store import changes
from jobtracker.store.writer import Store
from tests.support.lab import eventually
from tests.support.past import record

JOB = {"notify": ("portal",)}


def receiver_at(url, **keys):
    return Config.model_validate({"notify": {"portal": {"url": url, **keys}}}).notify["portal"]


@pytest.fixture
def store(lab):
    with closing(Store(lab.home)) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        yield store


def cron_pass(store, current):
    delivery.Deliverer(store, "portal", threading.Event()).deliver(current)


def waiting(store, receiver):
    return [row["job"] for row in Backlog(store.db, "portal").undelivered(receiver.on)]


@pytest.mark.parametrize("status", [500, 503])
def test_an_array_that_fails_holds_back_no_other_job(lab, store, portal, monkeypatch, status):
    monkeypatch.setattr(delivery, "uptime", lambda: SECOND)
    record(lab, JOB | {"array": "1-120"}, JOB)
    receiver, portal.answer = receiver_at(portal.url), lambda body: 200 if body["id"] == "2" else status
    cron_pass(store, lambda: receiver)
    assert portal.calls[1].body["id"] == "2" and len(portal.calls) <= 102
    assert len(waiting(store, receiver)) == 120


def test_a_call_that_hangs_holds_back_only_its_own_jobs_messages(lab, store, portal, monkeypatch):
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0.01)
    release, news = threading.Event(), threading.Event()
    portal.answer = lambda body: 200 if body["id"] != "1_1" or release.wait(120) else 500
    record(lab, JOB | {"array": "1-2"})
    receiver = receiver_at(portal.url, on=["RUNNING", "SUCCEEDED"], timeout="2m")
    sending = threading.Thread(target=delivery.Deliverer(store, "portal", news).deliver, args=(lambda: receiver,))
    sending.start()
    try:
        eventually(lambda: len(portal.calls) == 2)
        record(lab, JOB)
        news.set()
        with closing(Store(lab.home)) as other:
            eventually(lambda: waiting(other, receiver) == ["1_1", "1_1"])
    finally:
        release.set()
        sending.join()
    assert [(body["id"], body["state"]) for body in portal.accepted()[4:]] == [("1_1", "RUNNING"), ("1_1", "SUCCEEDED")]
    assert waiting(store, receiver) == []


@pytest.mark.parametrize("seed", range(5))
def test_passes_that_are_cut_short_lose_and_repeat_nothing(lab, store, monkeypatch, seed):
    def send(_, message):
        calls.append(message)
        if chance.random() < 0.4:
            raise DeliveryError(chance.choice([Failure.ERROR, Failure.UNAVAILABLE]), "not now")
        told.append((message["id"], message["state"]))

    chance, calls, told = random.Random(seed), [], []
    monkeypatch.setattr(delivery, "send", send)
    # Calls overlap, so that answers come out of order and several at once.
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
    receiver = receiver_at("http://127.0.0.1/", on=["RUNNING", "SUCCEEDED"])
    for turn in range(500):
        if turn < 3:
            record(lab, JOB | {"array": "1-5"}, JOB, {})
        elif not waiting(store, receiver):
            break
        most = len(calls) + chance.randint(1, 9)
        cron_pass(store, lambda most=most: receiver if len(calls) < most else None)
        assert len(told) + len(waiting(store, receiver)) == 12 * min(turn + 1, 3)
    assert len(told) == len(set(told)) == 36
    assert all(told.index((job, "RUNNING")) < told.index((job, "SUCCEEDED")) for job, _ in told)


def test_a_job_that_keeps_failing_leaves_little_to_read_again(lab, store, monkeypatch):
    def send(_, message):
        if message["id"] == "1":
            raise DeliveryError(Failure.ERROR, "not now")

    monkeypatch.setattr(delivery, "send", send)
    record(lab, JOB, JOB | {"array": "1-30"}, JOB | {"array": "1-30"})
    receiver, last = receiver_at("http://127.0.0.1/"), store.last_seq()
    cron_pass(store, lambda: receiver)
    backlog = Backlog(store.db, "portal")
    assert [one.job for one in backlog.refresh(receiver.on)] == ["1"] and backlog.cursor >= last
    assert len(changes.of_receiver(store.db, backlog.stream, 0)) <= 4
