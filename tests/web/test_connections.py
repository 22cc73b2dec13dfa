"""Idle connections to a real daemon hold up no request, and do not use up its files."""

import os
import socket
import sys
from urllib.parse import urlsplit

import pytest

from jobtracker.web import protocol, server
from scripts.benchmarks.serving import KEEPING_IDLE_CLIENTS, idle_clients, is_open
from tests.support.lab import PATIENCE, stop
from tests.support.serving import on_port
from tests.support.team import use_tls

pytestmark = pytest.mark.needs("openssl")


def patient_daemon(lab, setup="pass"):
    """One that never drops a client for being idle, so that a request that waits for one waits for ever."""
    lab.program = (sys.executable, "-c", f"{setup}; {KEEPING_IDLE_CLIENTS}")
    daemon = lab.daemon()
    lab.program = None
    return daemon


@pytest.mark.slow
@pytest.mark.parametrize("way", ["socket", "tls"])
def test_500_idle_connections_take_no_thread_and_hold_up_no_request_and_no_stop(head_node, way):
    remote, folder = use_tls(head_node), head_node.folder
    daemon = patient_daemon(head_node)
    where = (folder / "api.sock", 500) if way == "socket" else (urlsplit(head_node.url).port, 500, folder / "tls.crt")
    with idle_clients(*where) as clients:
        assert head_node.json("top")["jobs"] == head_node.json("top", env=remote)["jobs"] == []
        assert all(map(is_open, clients)) and len(os.listdir(f"/proc/{daemon.pid}/task")) < 30
        assert stop(daemon) == 0
    # Only a stop that was not cut short gets as far as closing the store.
    assert not (folder / "home" / "jobtracker.db-wal").exists()


@pytest.mark.heavy
def test_more_idle_connections_than_the_daemon_has_files_stop_no_request_and_no_job(head_node):
    remote, folder = use_tls(head_node), head_node.folder
    patient_daemon(head_node, "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))")
    with (
        idle_clients(folder / "api.sock", 200) as on_socket,
        idle_clients(urlsplit(head_node.url).port, 200, folder / "tls.crt") as on_port,
    ):
        assert head_node.run("run", "echo", "through").out == "through\n"
        assert head_node.run("run", "echo", "through", env=remote).out == "through\n"
        assert sum(map(is_open, on_socket)) <= 64 and sum(map(is_open, on_port)) <= 64
    assert "Too many open files" not in head_node.daemon_log


def test_a_client_that_begins_no_handshake_is_dropped(head_node, monkeypatch):
    use_tls(head_node)
    monkeypatch.setattr(protocol, "IDLE_SECONDS", 0.05)
    with on_port(head_node) as url, socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE) as client:
        assert client.recv(1) == b""


def test_a_listener_that_fails_to_start_says_so_and_leaves_no_port_to_hang_on(lab, monkeypatch):
    ports = []

    def fail(listening, *_):
        ports.append(listening.getsockname()[1])
        raise RuntimeError("cannot accept")

    monkeypatch.setattr(server, "Connections", fail)
    with pytest.raises(RuntimeError, match="cannot accept"), on_port(lab):
        pass
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", *ports), PATIENCE)
