"""What the connection to the API server offers besides plain calls, and replies that are not the server's."""

import json
import socket
import threading
import time
from contextlib import closing, contextmanager, nullcontext
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError, BadSelectorError
from jobtracker.backends.kubernetes.connection.clock import ServerClock
from tests.support.kubeconfigs import write_kubeconfig
from tests.support.lab import eventually

NOON = 1_800_000_000_000
EXEC = [("command", "echo"), ("command", "hello"), ("stdout", "true")]


def date(ms):
    return formatdate(ms // 1000, usegmt=True)


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 300), st.integers(0, 300)), min_size=1))
def test_the_server_clock_is_never_ahead_nor_much_behind(calls):
    clock, elapsed = ServerClock(), 0
    for pause, there, back in calls:
        sent = elapsed + pause
        elapsed = sent + there + back
        clock.note(date(NOON + sent + there), sent, elapsed)
        assert 0 <= NOON + elapsed - clock.at(elapsed) <= 1000 + back


@pytest.mark.parametrize("jump", [0, 7_200_000, -7_200_000])
def test_the_server_clock_tightens_with_replies_and_follows_a_jump(jump):
    clock = ServerClock()
    clock.note("soon", 0, 1)
    assert clock.at(1) is None
    clock.note(date(NOON), 0, 1)
    for sent in range(1500, 3000, 20):
        clock.note(date(NOON + jump + sent), sent, sent + 1)
    assert 0 <= NOON + jump + 3000 - clock.at(3000) <= 25


@pytest.mark.own_nodes
def test_the_server_tells_its_time_and_connections_are_kept_alive(cluster):
    with closing(Api(None, None)) as api:
        assert api.now() is None
        before = time.time() * 1000
        reply = api.stream("pods", "", {"watch": "true"}, 5)
        assert before - 1001 <= api.now() <= time.time() * 1000
        link = reply.connection.sock
        assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30
        reply.close()


@pytest.mark.roles("role.yaml")
def test_a_websocket_carries_the_credentials_and_raises_a_refusal(cluster, admin_kubeconfig, monkeypatch):
    cluster.tenant.create("jobs", cluster.plain_job("idle", "sleep 600"))
    name = eventually(lambda: cluster.tenant.items("pods", fieldSelector="status.phase=Running"))[0]["metadata"]["name"]
    with closing(Api("kube-system", None)) as api, pytest.raises(ApiError) as refused:
        api.websocket("pods", f"{name}/exec", EXEC, ["v4.channel.k8s.io"], 30)
    assert (refused.value.status, refused.value.from_server) == (403, True)
    monkeypatch.setenv("KUBECONFIG", str(admin_kubeconfig))
    api = Api(cluster.tenant.namespace, None)
    with closing(api), closing(api.websocket("pods", f"{name}/exec", EXEC, ["v4.channel.k8s.io"], 30)) as link:
        assert b"\x01hello\n" in list(iter(link.recv, ""))


@contextmanager
def answering(*replies):
    """Yields a server's URL, and a list of the statuses that it has sent. It repeats the last of `replies`."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content_type, body = replies[min(len(sent), len(replies) - 1)]
            sent.append(status)
            self.send_response(status)
            for header in {"Content-Type": content_type, "Content-Length": len(body), "Location": "/login"}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", sent
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "content_type", "body"),
    [
        (404, "text/plain", b"default backend - 404"),
        (400, "text/html", b"<h1>Bad Request</h1>"),
        (403, "application/json", b'{"message": "jobs is forbidden: by the firewall"}'),
        (409, "application/json", b'{"reason": "AlreadyExists"}'),
        (302, "text/html", b""),
        (200, "text/html", b"<h1>Log in \xff</h1>"),
        (200, "application/json", b'{"ok": true}'),
        (200, "application/json", b"[1]"),
    ],
)
def test_a_gateway_s_reply_is_never_taken_for_the_server_s(lab, status, content_type, body):
    with answering((status, content_type, body)) as (url, _):
        write_kubeconfig(lab.kubeconfig, {"server": url})
        api = Api(None, None)
        for call in (
            lambda: api.get("nodes", "one"),
            lambda: api.list_all("pods"),
            lambda: api.create("jobs", {}),
            lambda: api.delete("jobs", "one", None),
            lambda: api.stream("pods", "one/log", {}, 30),
        ):
            with pytest.raises(BlockedError, match=f"status {status}, is not the Kubernetes API's"):
                call()
        with pytest.raises((ApiError, BlockedError)):
            api.websocket("pods", "one/exec", EXEC, ["v4.channel.k8s.io"], 30)


def from_the_server(status):
    kind = "Pod" if status == 200 else "Status"
    return status, "application/json", json.dumps({"apiVersion": "v1", "kind": kind}).encode()


# The statuses of the replies that a call should get, and the error with which it then ends.
RETRIES = {
    "transient failures": ([503, 429, 200], None),
    "one that lasts": ([500] * 4, ApiError),
    "a refusal": ([403], ApiError),
    "a refusal after a failure": ([503, 422], ApiError),
    "credentials that have been replaced": ([401, 200], None),
    "credentials that are wrong": ([401, 401], BlockedError),
}


@pytest.mark.parametrize(("statuses", "error"), RETRIES.values(), ids=list(RETRIES))
def test_a_call_is_retried_only_while_that_may_help(lab, monkeypatch, statuses, error):
    monkeypatch.setattr("jobtracker.backends.kubernetes.connection.api._RETRY_SECONDS", 600)
    with answering(*map(from_the_server, statuses)) as (url, sent):
        write_kubeconfig(lab.kubeconfig, {"server": url})
        api = Api(None, None)
        with pytest.raises(error) if error else nullcontext():
            api.get("pods", "one")
    assert (sent, api.errors) == (statuses, len(statuses) - statuses.count(200))


def test_a_selector_that_the_server_cannot_parse_has_an_error_of_its_own(cluster):
    with closing(Api(None, None)) as api, pytest.raises(BadSelectorError):
        api.list_all("jobs", labelSelector="team in vision")


def test_a_websocket_that_cannot_connect_is_an_outage(lab):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        write_kubeconfig(lab.kubeconfig, {"server": f"http://127.0.0.1:{deaf.getsockname()[1]}"})
        with pytest.raises(BlockedError, match="Connection refused"):
            Api(None, None).websocket("pods", "one/exec", EXEC, ["v4.channel.k8s.io"], 30)
