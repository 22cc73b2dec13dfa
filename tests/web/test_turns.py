"""No request waits for one that is not its own. Each test blocks many requests, and sees that others get through."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import urllib3

from jobtracker.files.home import clock
from jobtracker.jobs.commands import Commands
from jobtracker.queries import view
from jobtracker.service.history import HistoryService
from jobtracker.service.jobs import JobService
from jobtracker.service.nodes import NodeService
from jobtracker.web import turns
from tests.support.lab import PATIENCE, eventually
from tests.support.serving import on_port

MANY = 50
JOB = {"command": ["true"], "hold": True}


@pytest.fixture
def call(lab):
    lab.submit("--hold", "true")
    lab.home.write_heartbeat(clock(), None)
    own = lab.run("token", "create").out.strip()
    with on_port(lab) as url:

        def call(route, body=None, token=own):
            options = {"headers": {"Authorization": f"Bearer {token}"}, "retries": False, "timeout": PATIENCE}
            return urllib3.request("GET" if body is None else "POST", url + route, json=body, **options)

        yield call


class Gate:
    """Stands in for slow work: whoever calls it waits until it is opened."""

    def __init__(self, monkeypatch):
        self._opened, self.waiting, self.arrived = threading.Event(), [], []
        to_answer = turns.Turns.to_answer
        monkeypatch.setattr(turns.Turns, "to_answer", lambda *given: self.arrived.append(1) or to_answer(*given))

    def __call__(self):
        self.waiting.append(1)
        assert self._opened.wait(PATIENCE)

    @contextmanager
    def holding(self, request):
        """Inside the block, many such requests have reached the server and none has been answered."""
        with ThreadPoolExecutor(MANY) as pool:
            replies = [pool.submit(request) for _ in range(MANY)]
            try:
                eventually(lambda: len(self.arrived) >= MANY and self.waiting)
                yield
                assert not any(reply.done() for reply in replies)
            finally:
                self._opened.set()
        assert {reply.result().status for reply in replies} == {200}


@pytest.fixture
def gate(monkeypatch):
    return Gate(monkeypatch)


def lines_after(gate):
    gate()
    yield "{}"


def submit_arrays_after(gate, submit=JobService.submit_drafts):
    def submit_drafts(service, body):
        if "array" in body["drafts"][0].keys:
            return gate() or {"ids": [], "notes": []}
        return submit(service, body)

    return submit_drafts


def after(gate):
    return lambda *_, **__: gate() or {"ids": [], "notes": []}


SLOW = {
    "cancel": (Commands, "cancel", after, "/v1/cancel", {"ids": ["1"]}),
    "array": (JobService, "submit_drafts", submit_arrays_after, "/v1/jobs", JOB | {"array": "0-99999"}),
    "report": (HistoryService, "report_usage", after, "/v1/report", None),
    "export": (HistoryService, "export_jobs", lambda gate: lambda *_, **__: lines_after(gate), "/v1/export", None),
    "nodes": (NodeService, "list_nodes", after, "/v1/nodes", None),
    "wait": (HistoryService, "count_jobs", after, "/v1/counts", None),
}


@pytest.mark.parametrize(("owner", "name", "slow", "route", "body"), SLOW.values(), ids=list(SLOW))
def test_many_slow_requests_hold_up_no_top_submit_or_health(call, gate, monkeypatch, owner, name, slow, route, body):
    monkeypatch.setattr(owner, name, slow(gate))
    with gate.holding(lambda: call(route, body)):
        assert call("/v1/top").status == call("/v1/health").status == 200
        assert call("/v1/jobs", JOB).json()["ids"] == ["2"]


def test_one_users_reports_take_few_threads_and_hold_up_no_other_users(lab, call, gate, monkeypatch):
    other = lab.run("token", "create", "--user", "nobody").out.strip()

    def report_usage(service, query):
        return {"rows": []} if service.context.caller_name == "nobody" else gate()

    monkeypatch.setattr(HistoryService, "report_usage", report_usage)
    with gate.holding(lambda: call("/v1/report")):
        assert json.loads(call("/v1/report", token=other).data) == {"rows": []}
        assert len(gate.waiting) <= 4


def test_a_request_with_a_token_opens_the_store_once(call, monkeypatch):
    opened, connect = [], view.connect
    monkeypatch.setattr(view, "connect", lambda path: opened.append(path) or connect(path))
    assert call("/v1/top").status == 200 and len(opened) == 1
