import json
import signal
import socket
from contextlib import closing

from jobtracker.backends.local.backend import LocalBackend
from jobtracker.client.connection import Connection
from jobtracker.config.model import Config
from jobtracker.files.home import Home
from jobtracker.formats.draft import Draft
from jobtracker.reconcile.command_passes import CommandPasses
from jobtracker.service.doctor import examine
from jobtracker.store import filesystem
from tests.support.lab import eventually


def test_fault_06_a_pass_does_nothing_while_another_reconciler_has_the_lock(lab):
    job = lab.sh("true")
    with lab.home.lock():
        assert lab.run("reconcile") == (0, b"", "")
        daemon = lab.start("daemon")
        assert b"waiting for the reconciler" in daemon.stderr.readline()
        assert lab.events() == ["Submitted"]
    assert lab.outcome(job)[0] == "SUCCEEDED"
    assert lab.run("reconcile") == (0, b"", "")


def test_fault_13_a_job_that_trips_a_bug_is_set_aside_and_the_rest_go_on(lab, monkeypatch):
    cursed, fine = lab.sh("true"), lab.sh("true")
    create = LocalBackend.create
    monkeypatch.setattr(LocalBackend, "create", lambda self, job: 1 / 0 if str(job.id) == cursed else create(self, job))
    passes = CommandPasses(lab.home, Config.model_validate({"local": {"cpus": 2}}))
    with closing(passes):
        eventually(lambda: passes.try_pass() and lab.job(fine)["ended_at"])
    assert (lab.job(cursed)["reason"], lab.job(fine)["state"]) == ("InternalError", "SUCCEEDED")
    lab.run("wait", cursed)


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


def test_a_dry_run_says_what_it_would_do_and_does_nothing(lab):
    lab.sh("true")
    assert lab.run("reconcile", "--dry-run").out == "job 1: launch\n"
    assert lab.events() == ["Submitted"]


def test_doctor_gives_a_remedy_for_each_failure(lab):
    assert lab.run("doctor").out
    lab.submit("--image", "busybox", "true")
    lab.config.write_text("[clutser]")
    failures = {one["check"]: one["remedy"] for one in lab.json("doctor", code=1) if one["status"] == "fail"}
    assert failures.keys() == {"config", "reconciler", "credentials"} and all(failures.values())


def test_a_store_on_nfs_is_noticed(lab, monkeypatch):
    shared = f"{lab.folder}/my\\040home"
    mounts = f"/dev/a / ext4 rw 0 0\nfiler:/h {shared} nfs4 rw 0 0\n/dev/b {shared}/fast xfs rw 0 0\n"
    monkeypatch.setattr(filesystem, "MOUNTS", lab.write("mounts", mounts))
    homes = [Home(lab.folder / path) for path in ("my home/state", "my home/fast/state", "my homely")]
    found = [one.status for home in homes for one in examine(home, None) if one.check == "filesystem"]
    assert found == ["fail", "ok", "ok"]
    with closing(Connection(homes[0].root)) as connection:
        assert "is on nfs4" in connection.writer.submit([Draft.of({"command": ["true"]})])["warning"]
