"""Warnings, signals on request, the deadline, and going on after the time limit, on both backends."""

from datetime import datetime

import pytest

from tests.support.lab import eventually
from tests.support.projects import project

pytestmark = [pytest.mark.own_nodes, pytest.mark.slow]
FOREVER = "while :; do sleep 0.1; done"


def test_the_warning_comes_before_the_deadline_and_spares_the_script_around_the_program(site):
    site.daemon()
    program = "trap 'echo warned $(date +%s) $JOBTRACKER_DEADLINE; exit 0' USR1; sleep 600"
    job = site.submit("--time", "1h", "--signal", "usr1@3596", "sh", "-c", 'sh -c "$0" | cat; echo went on', program)
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    *_, warned, went_on = site.log(job).splitlines()
    at, deadline = map(int, warned.split()[1:])
    started_at = datetime.fromisoformat(site.job(job)["started_at"]).timestamp()
    assert abs(deadline - started_at - 3600) <= 2 and deadline - 3598 <= at < deadline and went_on == "went on"


def test_a_short_sleep_is_spared_and_what_runs_under_mpirun_is_left_to_it(site):
    site.daemon()
    go = site.shared / "go"
    mpirun = "#!/bin/sh\ntrap 'echo mpirun warned' USR1; sh -c \"$1\" & until wait; do :; done\n"
    folder = project(site.folder, {"mpirun": mpirun})
    (folder / "mpirun").chmod(0o755)
    loop = f"set -e; trap 'echo program warned' USR1; echo ready; until [ -e {go} ]; do sleep 2; done"
    jobs = site.sh(loop), site.submit("--code", folder, "./mpirun", loop)
    for job in jobs:
        site.printed(job, "ready")
        site.run("cancel", "--signal", "USR1", job)
        site.printed(job, "warned")
    go.touch()
    assert [site.outcome(job) for job in jobs] == [("SUCCEEDED", None, 0)] * 2
    assert [site.log(job) for job in jobs] == ["ready\nprogram warned\n", "ready\nmpirun warned\n"]


def test_a_new_limit_gets_a_new_warning(site):
    site.daemon()
    job = site.sh(f"trap 'echo warned' USR2; {FOREVER}", "--time", "1h", "--signal", "USR2@3597s")
    site.printed(job, "warned")
    site.run("update", job, "--time", "+2s")
    eventually(lambda: site.log(job).count("warned") == 2)
    assert site.job(job)["spec"]["time"] == "1h2s"
    assert "Give more than that" in site.run("update", job, "--time", "5m", code=2).err
    deadline = int(site.run("exec", job, "--", "sh", "-c", "echo $JOBTRACKER_DEADLINE").out)
    assert abs(deadline - datetime.fromisoformat(site.job(job)["started_at"]).timestamp() - 3602) <= 2


def test_cancel_with_a_signal_only_sends_it(site):
    site.daemon()
    job = site.sh(f"trap 'echo hung up' HUP; trap 'echo noted' USR1; echo ready; {FOREVER}")
    plain, held = site.sh("echo ready; exec sleep 600"), site.sh("true", "--hold")
    for one in (job, plain):
        site.printed(one, "ready")
    for name, word in (("SIGHUP", "hung up"), ("10", "noted")):
        site.run("cancel", "--signal", name, job)
        site.printed(job, word)
    eventually(lambda: site.events(job).count("SignalSent") == 2)
    assert site.job(job)["state"] == "RUNNING" and "CancelRequested" not in site.events(job)
    assert "is not running" in site.run("cancel", "--signal", "USR1", held, code=2).err
    site.run("cancel", "--signal", "USR1", plain)
    assert site.outcome(plain) == ("FAILED", "ExitCode", 138)


@pytest.mark.heavy
def test_continuing_has_no_delay_and_uses_up_no_retry(site):
    site.configure(retry={"delay": "1s"})
    site.daemon()
    script = f"case $JOBTRACKER_ATTEMPT in 2) exit 1;; esac; trap 'exit 0' TERM; {FOREVER}"
    job = site.sh(script, "--time", "2s", "--continue", "1", "--retries", "1")
    assert site.outcome(job)[:2] == ("TIMEOUT", "TimeLimit")
    assert [attempt["reason"] for attempt in site.job(job)["attempts"]] == ["TimeLimit", "ExitCode", "TimeLimit"]
    assert ["not_before" in one["data"] for one in site.event_log(job) if one["type"] == "Requeued"] == [False, True]
