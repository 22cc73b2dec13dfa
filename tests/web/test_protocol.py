"""What a plain HTTP client meets: methods, bodies, limits, and the shape of every failure."""

import gc
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3

from jobtracker.web import protocol
from tests.support.lab import PATIENCE, eventually
from tests.support.serving import on_port, on_socket


@pytest.fixture
def url(lab):
    with on_port(lab) as url:
        yield url


@pytest.fixture
def token(lab):
    return lab.run("token", "create").out.strip()


@pytest.fixture
def call(lab, url, token):
    lab.submit("--hold", "true")

    def call(method, route, body=None, **headers):
        headers = {"Authorization": f"Bearer {token}"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        return urllib3.request(method, url + route, body=body, headers=headers, retries=False, timeout=PATIENCE)

    return call


def connect(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), PATIENCE)


FAILURES = [
    ("GET", "/v1/nothing", None, 404, "no such route"),
    ("GET", "/v1/jobs/", None, 404, "no such route"),
    ("GET", "/docs", None, 404, "no such route"),
    ("GET", "/static/nothing.js", None, 404, "no such route"),
    ("DELETE", "/v1/jobs", None, 405, "GET, HEAD, OPTIONS, POST"),
    ("GET", "/v1/jobs/one", None, 400, "'one' is not a job id"),
    ("GET", "/v1/jobs?limit=0", None, 400, "limit: "),
    ("GET", "/v1/jobs?limit=many", None, 400, "limit: "),
    ("GET", "/v1/top?owner=ann", None, 400, "'owner' is not a parameter of this route"),
    ("GET", "/v1/health?verbose=1", None, 400, "'verbose' is not a parameter of this route"),
    ("POST", "/v1/cancel?force=true", b'{"ids": ["1"]}', 400, "'force' is not a parameter of this route"),
    ("POST", "/v1/cancel", b"ids=1", 400, "is not JSON"),
    ("POST", "/v1/cancel", b'{"ids": "\xff"}', 400, "is not JSON"),
    ("POST", "/v1/cancel", b'["1"]', 400, "is not a JSON object"),
    ("POST", "/v1/cancel", b'{"id": ["1"]}', 400, "Did you mean 'ids'"),
    ("POST", "/v1/cancel", b'{"ids": [1]}', 400, "ids.0: "),
    ("POST", "/v1/cancel", b'{"ids": null}', 400, "ids: "),
    ("POST", "/v1/cancel", b'{"ids": ["\\ud800"]}', 400, "ids.0: "),
    ("POST", "/v1/cancel", b'{"ids": ["1"], "force": "yes"}', 400, "force: "),
    ("POST", "/v1/cancel", b'{"filters": {"limit": ["1"]}}', 400, "filters: 'limit' is not a key"),
    ("POST", "/v1/cancel", b'{"ids": ' + b"[" * 50 + b"]" * 50 + b"}", 400, "more than 40 levels"),
    ("POST", "/v1/jobs/1/update", b"", 400, "There is nothing to change"),
    ("POST", "/v1/jobs", b"", 400, "the request"),
    ("POST", "/v1/drafts", b'{"drafts": [{"begin_at": -1}]}', 400, "drafts.0.begin_at: "),
    ("GET", "/v1/jobs?name=" + "a" * 300_000, None, 413, "256 KiB"),
]


def test_each_failure_is_one_json_message_and_changes_nothing(lab, call):
    for method, route, body, status, message in FAILURES:
        reply = call(method, route, body)
        assert (reply.status, list(reply.json())) == (status, ["error"]), (route[:50], body, reply.data)
        assert message in reply.json()["error"], (route[:50], body)
    assert lab.events() == ["Submitted"]


def test_what_is_not_http_gets_the_same_shape_of_failure(url):
    with connect(url) as connection:
        connection.sendall(b"hello\r\n\r\n")
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400") and "not valid HTTP" in json.loads(body)["error"]


def test_a_caller_without_a_token_is_refused_before_the_body_is_read(url):
    with connect(url) as connection:
        connection.sendall(b"POST /v1/cancel HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/cancel"])
def test_a_body_over_the_limit_is_refused_even_if_its_length_is_not_declared(call, route):
    reply = call("POST", route, iter([b" " * 2**20] * 16 + [b" "]))
    assert reply.status == 413 and "16 MiB" in reply.json()["error"]


def test_a_client_that_sends_all_of_a_body_over_the_limit_can_still_read_the_refusal(url):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as connection:
        connection.request("POST", "/v1/cancel", b" " * 40 * 2**20)
        reply = connection.getresponse()
        assert reply.status == 413 and "16 MiB" in json.load(reply)["error"]


def test_a_body_is_json_whatever_it_is_called_and_an_empty_one_has_the_defaults(call):
    for kind in ("application/x-www-form-urlencoded", "text/plain", "application/json; charset=utf-8"):
        assert call("POST", "/v1/suspend", b'{"ids": ["1"]}', Content_Type=kind).status == 200
    assert call("POST", "/v1/jobs/1/rerun").json()["ids"] == ["2"]
    job = {"drafts": [{"keys": {"image": "busybox"}}]}
    assert call("POST", "/v1/drafts", json.dumps(job)).json()["ids"] == ["3"]


def test_a_job_file_that_is_not_unicode_gets_a_note(call):
    receipt = call("POST", "/v1/jobs", "image: busybox\nname: café\n".encode("cp1252")).json()
    assert "1252" in receipt["notes"][0] and call("GET", "/v1/jobs/2").json()["name"] == "café"


def test_head_and_options_are_answered_and_every_answer_has_the_safety_headers(call):
    for route, caching in (("/v1/jobs", "no-store"), ("/jobs/1", "no-cache"), ("/static/app.js", "no-cache")):
        got, head, options = (call(method, route) for method in ("GET", "HEAD", "OPTIONS"))
        assert (got.status, head.status, options.status, head.data) == (200, 200, 200, b""), route
        assert head.headers["Content-Length"] == str(len(got.data)) and "GET" in options.headers["Allow"]
        assert (got.headers["Cache-Control"], got.headers["X-Content-Type-Options"]) == (caching, "nosniff")
    assert "default-src 'self'" in call("GET", "/nothing").headers["Content-Security-Policy"]


def test_idle_clients_hold_up_nobody(url, call, monkeypatch):
    monkeypatch.setattr(protocol, "IDLE_SECONDS", PATIENCE)
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(url)) for _ in range(200)]
        for connection in idle[::2]:
            connection.sendall(b"GET /v1/top HTTP/1.1\r\n")
        assert call("GET", "/v1/top").status == 200
        # They were not dropped to make room.
        idle[0].sendall(b"Host: a\r\n\r\n")
        assert idle[0].recv(1000).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize(
    "sent", ["", "GET /v1/to", "POST /v1/cancel HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n{token}\r\n{{"]
)
def test_a_client_that_stalls_is_dropped(url, token, monkeypatch, sent):
    monkeypatch.setattr(protocol, "IDLE_SECONDS", 0.05)
    with connect(url) as connection, suppress(ConnectionError):
        connection.sendall(sent.format(token=f"Authorization: Bearer {token}\r\n").encode())
        assert connection.recv(1) == b""


@pytest.mark.parametrize("client", ["leaves", "stops reading"])
def test_an_export_that_is_abandoned_leaves_no_file_open(lab, monkeypatch, client):
    def open_files():
        return sum(os.path.realpath(link).endswith("jobtracker.db-wal") for link in Path("/proc/self/fd").iterdir())

    lab.submit("--hold", "--array", "1-5000", "--name", "n" * 1000, "true")
    gc.disable()
    try:
        with on_socket(lab) as path, socket.socket(socket.AF_UNIX) as connection:
            before = open_files()
            monkeypatch.setattr(protocol, "IDLE_SECONDS", 1 if client == "stops reading" else 2 * PATIENCE)
            connection.connect(path)
            connection.sendall(b"GET /v1/export HTTP/1.1\r\nHost: a\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"
            if client == "leaves":
                connection.close()
            eventually(lambda: open_files() == before, "the store to be closed")
    finally:
        gc.enable()


def test_a_client_that_closes_its_side_after_the_request_gets_the_answer(url, token):
    with connect(url) as connection:
        connection.sendall(f"GET /v1/top HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read().endswith(b'{"jobs": [], "users": [], "nodes": null, "pause": null}')


def test_of_a_repeated_parameter_that_takes_one_value_the_first_counts(lab, call):
    assert call("POST", "/v1/jobs?dry_run=true&dry_run=false", b"image: busybox").json()["ids"] == []
    assert len(call("GET", "/v1/jobs?limit=1&limit=&state=R&state=S").json()["jobs"]) == 1


def test_a_request_that_is_under_way_at_a_stop_is_finished(lab, token):
    body = b"image: busybox"
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n"
    with ThreadPoolExecutor(1) as pool, ExitStack() as serving:
        url = serving.enter_context(on_port(lab))
        with connect(url) as busy, connect(url) as idle:
            busy.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert busy.recv(100).startswith(b"HTTP/1.1 100")
            stopping = pool.submit(serving.close)
            with suppress(ConnectionError):
                idle.recv(1)
            busy.sendall(body)
            assert busy.makefile("rb").read().startswith(b"HTTP/1.1 200")
        stopping.result()


def test_a_port_that_is_taken_is_named_with_the_cause(lab, url):
    lab.configure(server={"listen": urlsplit(url).netloc})
    assert f"Cannot listen on {urlsplit(url).netloc}: Address already in use." in lab.run("daemon", code=1).err
