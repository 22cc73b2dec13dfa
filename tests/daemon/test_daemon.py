import json
import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.support.lab import PATIENCE, eventually, stop

REFUSE_EVENTS = "CREATE TRIGGER refuse BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'not now'); END"


def test_a_pass_does_nothing_while_another_reconciler_has_the_lock(lab):
    job = lab.sh("true")
    with lab.home.lock():
        assert lab.run("reconcile") == (0, b"", "")
        daemon = lab.start("daemon")
        assert b"waiting for the reconciler" in daemon.stderr.readline()
        assert lab.events() == ["Submitted"]
    assert lab.outcome(job)[0] == "SUCCEEDED"
    assert lab.run("reconcile") == (0, b"", "")


@pytest.mark.slow
def test_sighup_reloads_the_config_and_keeps_the_old_one_if_the_new_is_bad(lab):
    lab.configure(limits={"per_user": {"jobs": 0}})
    daemon, job = lab.daemon(), lab.sh("true")
    lab.until(job, reason="Limit")
    lab.config.write_text("[limits")
    daemon.send_signal(signal.SIGHUP)
    eventually(lambda: "the old one stays" in lab.daemon_log)
    assert lab.job(job)["reason"] == "Limit"
    lab.configure(limits=None)
    daemon.send_signal(signal.SIGHUP)
    assert lab.outcome(job)[0] == "SUCCEEDED"


def test_it_logs_one_line_for_each_change_of_state(lab):
    lab.daemon("--log-format", "json")
    lab.sh("exit 3")
    eventually(lambda: "FAILED" in lab.daemon_log)
    lines = list(map(json.loads, lab.daemon_log.splitlines()))
    assert [(line["job"], line["state"]) for line in lines[1:]] == [("1", "PENDING"), ("1", "RUNNING"), ("1", "FAILED")]


def test_it_tells_systemd_that_it_is_ready_and_alive(lab):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(lab.folder / "notify"))
        lab.daemon(env={"NOTIFY_SOCKET": str(lab.folder / "notify")})
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"WATCHDOG=1"]


@pytest.mark.slow
def test_a_failing_pass_is_logged_once_feeds_the_watchdog_and_is_tried_until_it_works(lab):
    job = lab.sh("true")
    with (
        closing(sqlite3.connect(lab.home.database, isolation_level=None)) as db,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(str(lab.folder / "notify"))
        systemd.settimeout(PATIENCE)
        db.execute(REFUSE_EVENTS)
        lab.daemon(env={"NOTIFY_SOCKET": str(lab.folder / "notify")})
        assert [systemd.recv(100) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]
        assert lab.events() == ["Submitted"]
        db.execute("DROP TRIGGER refuse")
    assert lab.outcome(job)[0] == "SUCCEEDED"
    assert lab.daemon_log.count("a pass failed") == 1


@pytest.mark.slow
def test_it_stops_in_good_order_while_its_passes_fail(lab):
    lab.sh("true")
    with closing(sqlite3.connect(lab.home.database, isolation_level=None)) as db:
        db.execute(REFUSE_EVENTS)
    daemon = lab.daemon()
    eventually(lambda: "a pass failed" in lab.daemon_log)
    assert stop(daemon) == 0
    assert "stopping; jobs go on running" in lab.daemon_log


def test_it_leaves_the_whole_store_in_one_file_when_it_stops(lab):
    daemon = lab.daemon()
    lab.submit("--hold", "true")
    assert stop(daemon) == 0
    assert [path.name for path in lab.home.root.glob("jobtracker.db*")] == ["jobtracker.db"]
