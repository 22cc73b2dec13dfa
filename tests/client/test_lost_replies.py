"""A write whose reply is lost is never said to have failed, and is repeated only where that is safe."""

import signal
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.lab import PATIENCE, stop
from tests.support.serving import on_socket

BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"


class Relay(socketserver.ThreadingUnixStreamServer):
    """In front of the server. `rewrite(request_line, reply)` is what the client gets of the server's reply."""

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(str(Path(upstream).with_name("relay.sock")), _Relaying)
        self.upstream, self.requests, self.rewrite = upstream, [], lambda _, reply: reply

    def spoil(self, start, spoilt=lambda reply: b"", *, skip=0, times=1):
        """Spoil the replies to some of the requests from now on that start with these words."""
        self.requests.clear()
        self.rewrite = lambda line, reply: (
            spoilt(reply) if line.startswith(start) and skip < self.count(start) <= skip + times else reply
        )

    def count(self, start):
        return sum(line.startswith(start) for line in self.requests)


class _Relaying(socketserver.StreamRequestHandler):
    def handle(self):
        head = list(iter(lambda: self.rfile.readline().strip(), b""))
        size = sum(int(line.split()[1]) for line in head if line.startswith(b"Content-Length"))
        self.server.requests.append(line := head[0].decode())
        with socket.socket(socket.AF_UNIX) as upstream, suppress(BrokenPipeError):
            upstream.connect(self.server.upstream)
            upstream.sendall(b"\r\n".join([*head, b"Connection: close", b"", self.rfile.read(size)]))
            self.wfile.write(self.server.rewrite(line, upstream.makefile("rb").read()))


@pytest.fixture
def relay(lab):
    with on_socket(lab) as path, Relay(path) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        lab.env["JOBTRACKER_SOCKET"] = relay.server_address
        yield relay
        relay.shutdown()


LOSSES = {"none of it": lambda reply: b"", "its end": lambda reply: reply[:-5], "by a proxy": lambda _: BAD_GATEWAY}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=list(LOSSES))
def test_a_submission_is_not_repeated_and_is_said_to_be_in_doubt(lab, relay, loss):
    for words in (["submit", "--hold", "true"], ["run", "--hold", "true"], ["rerun", "1"]):
        relay.spoil("POST", loss)
        assert "may have been carried out: see `jobtracker history`" in lab.run(*words, code=1).err
    assert lab.events() == ["Submitted"] * 3


@pytest.mark.parametrize(
    ("words", "event"),
    [("cancel 1", "CancelRequested"), ("resume 1", "Resumed"), ("update 1 -t 1h", "TimeLimitChanged")],
)
def test_a_change_of_jobs_is_said_to_be_in_doubt_and_safe_to_repeat(lab, relay, words, event):
    lab.submit("--hold", "true")
    relay.spoil("POST")
    assert "may have been changed. The same command goes on" in lab.run(*words.split(), code=1).err
    assert lab.events().count(event) == 1


def test_any_other_write_names_the_listing_that_settles_the_doubt(lab, relay):
    relay.spoil("POST")
    assert "may have been carried out: see `jobtracker token list`" in lab.run("token", "create", code=1).err
    assert len(lab.json("token", "list")) == 1


def test_only_a_write_that_was_not_sent_is_said_not_to_have_been(lab):
    lab.env["JOBTRACKER_SOCKET"] = str(lab.folder / "none.sock")
    assert "The request was not sent" in lab.run("submit", "true", code=1).err
    assert "not sent" not in lab.run("wait", "1", code=1).err


def test_run_with_a_key_repeats_its_submission_and_gets_the_same_job(lab, relay):
    lab.run("cancel", lab.submit("--hold", "--key", "once", "true"))
    relay.spoil("POST /v1/drafts")
    assert "Job 1: CANCELLED" in lab.run("run", "--hold", "--key", "once", "true", code=1).err
    assert relay.count("POST /v1/drafts") == 2 and lab.events().count("Submitted") == 1


def test_wait_gives_up_in_an_outage_without_claiming_to_know_how_the_jobs_stand(lab, relay):
    lab.submit("--hold", "true")
    relay.spoil("GET /v1/counts", skip=2, times=10**6)
    assert "1 SUSPENDED when the daemon last answered" in lab.run("wait", "1", "--timeout", "0s", code=4).err


def test_an_export_that_breaks_off_prints_nothing_and_fails(lab, relay):
    lab.submit("--hold", "--array", "1-3", "true")
    relay.spoil("GET /v1/export", lambda reply: reply[:-40])
    assert lab.run("history", "--format", "jsonl", code=1).out == ""


@pytest.mark.slow
def test_ctrl_c_before_the_reply_says_that_the_job_may_be_stored(lab, relay):
    def interrupt(_):
        stop(process, signal.SIGINT)
        return b""

    relay.spoil("POST", interrupt)
    process = lab.start("submit", "--hold", "true")
    assert b"the job may have been stored" in process.stderr.read() and process.wait(PATIENCE) == 130
    assert lab.events() == ["Submitted"]


@pytest.mark.slow
def test_the_cancel_that_ctrl_c_asks_of_run_is_repeated_until_it_is_answered(lab, relay):
    def interrupt_once_it_follows(line, reply):
        if line.startswith("GET /v1/summaries"):
            relay.spoil("POST /v1/cancel", times=2)
            process.send_signal(signal.SIGINT)
        return reply

    relay.rewrite = interrupt_once_it_follows
    process = lab.start("run", "--hold", "true")
    assert b"Job 1: CANCELLED" in process.stderr.read() and process.wait(PATIENCE) == 130
    assert relay.count("POST /v1/cancel") == 3 and lab.events().count("CancelRequested") == 1


@pytest.mark.slow
def test_an_id_that_cannot_be_printed_is_said_to_be_stored(lab):
    with open("/dev/full", "wb") as full:
        process = lab.start("submit", "--hold", "true", stdout=full)
    assert process.wait(PATIENCE) == 1 and b"Stored: 1" in process.stderr.read()
