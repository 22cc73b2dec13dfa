"""A store is written in made-up older formats, and every reader must see the current ones."""

import logging
from contextlib import closing

import pytest

from jobtracker.config.model import Config
from jobtracker.daemon.own_log import StateLog
from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.states import JobId
from jobtracker.domain.upcasts import UPCASTS
from jobtracker.notify.delivery import deliver_once
from jobtracker.queries.events import events_after, stored_spec
from jobtracker.queries.view import StoreView
from jobtracker.reconcile.metrics import Metrics
from jobtracker.store.verify import verify
from jobtracker.store.writer import Store
from tests.support.past import record

# By event type: a field, and what the older format called it.
RENAMED = {"Submitted": ("spec", "job"), "Started": ("at", "since"), "Finished": ("outcome", "end")}


def renaming(old, new):
    return lambda data: {new if key == old else key: value for key, value in data.items()}


@pytest.fixture
def record_two_jobs(lab, monkeypatch):
    """Job 1 is stored in the older formats, and job 2 in the current ones."""
    encode = ev.encode_event

    def encode_as_before(event):
        kind, _, data = encode(event)
        return kind, 1, renaming(*RENAMED[kind])(data) if kind in RENAMED else data

    def write():
        with monkeypatch.context() as patch:
            patch.setattr(ev, "encode_event", encode_as_before)
            record(lab, {"name": "old", "notify": ("portal",), "reason": "OutOfMemory"})
        record(lab, {"name": "new", "notify": ("portal",), "reason": "OutOfMemory"})

    for kind, (current, older) in RENAMED.items():
        monkeypatch.setitem(UPCASTS, kind, [renaming(older, current)])
    return write


def test_a_spec_is_shown_in_the_current_format(lab, record_two_jobs):
    record_two_jobs()
    with closing(StoreView(lab.home)) as view:
        assert view.rows("SELECT format FROM events WHERE type = 'Submitted' ORDER BY seq") == [(1,), (2,)]
        assert [stored_spec(view, number)["name"] for number in (1, 2)] == ["old", "new"]


def test_events_are_listed_in_the_current_format(lab, record_two_jobs):
    record_two_jobs()
    with closing(StoreView(lab.home)) as view:
        old, new = ({one["type"]: one["data"] for one in events_after(view, JobId(n), 0, 100)} for n in (1, 2))
    assert old.pop("Submitted").keys() == new.pop("Submitted").keys()
    assert old == new and old["Finished"]["outcome"]["reason"] == "OutOfMemory"


def test_metrics_count_events_of_both_formats(lab, record_two_jobs):
    record_two_jobs()
    lines = Metrics(lab.home).exposition(Config()).decode().splitlines()
    assert 'jobtracker_jobs_finished_total{reason="OutOfMemory",state="FAILED"} 2.0' in lines
    assert "jobtracker_wait_seconds_sum 120.0" in lines


def test_a_receiver_is_told_of_events_of_both_formats(lab, portal, record_two_jobs):
    record_two_jobs()
    deliver_once(lab.home, Config.model_validate({"notify": {"portal": {"url": portal.url, "on": ["FAILED"]}}}).notify)
    told = [(body["name"], body["state"], body["reason"]) for body in portal.accepted()]
    assert told == [("old", "FAILED", "OutOfMemory"), ("new", "FAILED", "OutOfMemory")]


def test_the_daemon_logs_events_of_both_formats(lab, caplog, record_two_jobs):
    with closing(Store(lab.home)) as store, caplog.at_level(logging.INFO, "jobtracker"):
        state_log = StateLog(store)
        record_two_jobs()
        state_log.catch_up()
    states = ("PENDING", "RUNNING", "FAILED (OutOfMemory) it broke")
    assert caplog.messages == [f"job {number} {state}" for number in (1, 2) for state in states]


def test_a_replay_of_both_formats_gives_the_stored_rows(lab, record_two_jobs):
    record_two_jobs()
    with closing(Store(lab.home)) as store:
        assert verify(store) == []


def test_each_upcast_from_the_stored_format_on_is_applied_in_turn(monkeypatch):
    steps = [lambda data: {"seconds": data["minutes"] * 60}, lambda data: {"at": data["seconds"] * 1000}]
    monkeypatch.setitem(UPCASTS, "Started", steps)
    stored = {1: {"minutes": 1}, 2: {"seconds": 60}, 3: {"at": 60_000}}
    assert {ev.decode_event("Started", *pair) for pair in stored.items()} == {ev.Started(60_000)}
    assert ev.encode_event(ev.Started(60_000)) == ("Started", 3, stored[3])
    with pytest.raises(TrackerError, match="from a newer jobtracker"):
        ev.decode_event("Started", 4, {})
