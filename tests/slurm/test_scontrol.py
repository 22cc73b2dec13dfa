"""What `scontrol` does to jobs. The table has its messages."""

from dataclasses import replace

import pytest

from jobtracker.domain.spec import Dependency
from jobtracker.domain.units import DAY, HOUR, MINUTE
from tests.slurm.controlled import become, job, kept_going  # noqa: F401
from tests.slurm.listed import BATCH, NOW


@pytest.fixture
def jobs(past):
    past.start(past.submit("runs", time=HOUR, script="#!/bin/sh\necho secret\n", batch=replace(BATCH, comment="mine")))
    past.submit("waits")
    past.submit("array", array="0-2")
    past.start("3_0")
    past.start(past.submit("once", batch=replace(BATCH, may_requeue=False)))
    past.run(name="ended")
    return past


def held(past):
    return [one for one in ("1", "2", "3_0", "3_1", "3_2", "4") if job(past, one).held]


def test_hold_keeps_back_what_waits_and_stops_nothing_that_runs(ask, jobs):
    ask("scontrol hold 1,2 3")
    assert held(jobs) == ["2", "3_1", "3_2"]
    assert "what runs of job 1 goes on" in ask.err
    ask("scontrol rel jobname=waits 3_2")
    assert held(jobs) == ["3_1"]


def test_one_bad_id_does_not_stop_the_others(ask, jobs):
    ask("scontrol hold x 99 5 2", code=1)
    assert held(jobs) == ["2"]
    assert [line.rpartition(" ")[2] for line in ask.err.splitlines() if " for job " in line] == ["x", "99", "5"]


def test_requeue_takes_a_tasks_own_number_and_requeuehold_holds(ask, jobs, kept_going):  # noqa: F811
    ask("scontrol requeue 3000000000")
    assert job(jobs, "3_0").attempt.requeue and kept_going
    ask("scontrol requeuehold 1")
    assert held(jobs) == ["1"]


@pytest.mark.parametrize("command", ["requeue", "requeuehold"])
@pytest.mark.parametrize(
    ("job_id", "said"), [(2, "Job is pending execution"), (4, "presently disabled"), (5, "already finished")]
)
def test_what_cannot_be_requeued_is_left_alone(ask, jobs, kept_going, command, job_id, said):  # noqa: F811
    ask(f"scontrol {command} {job_id}", code=1)
    assert f"{said} for job {job_id}" in ask.err
    assert not kept_going


@pytest.mark.parametrize(
    ("change", "limit"), [("TimeLimit=1-0", DAY), ("timelimit+=30", 90 * MINUTE), ("TimeLimit=-0:30", 59 * MINUTE)]
)
def test_update_changes_a_running_jobs_limit(ask, jobs, change, limit):
    ask(f"scontrol update {change} JobId=1")
    assert job(jobs, 1).time_limit == limit


def test_update_changes_a_waiting_job(ask, jobs):
    ask("scontrol update JobId=2 Nice=5 StartTime=now+1hour Dependency=afterok:3000000001,1")
    spec = job(jobs, 2).spec
    assert (spec.priority, spec.begin // 1000) == (-5, (NOW + HOUR) // 1000)
    assert spec.dependency == (Dependency("afterok", "3_1"), Dependency("afterany", "1"))
    ask("scontrol update JobName=waits Dependency= Priority=0")
    assert (job(jobs, 2).spec.dependency, held(jobs)) == ((), ["2"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("update JobId=2 TimeLimit=5 NumNodes=2", "not supported: NumNodes=2"),
        ("update JobId=2 TimeLimit=5 Nice=x", "Invalid Nice value"),
        ("update JobId=2 Dependency=afterok:2", "Job dependency problem for job 2"),
        ("update JobId=1 Priority=0", "no longer pending"),
        ("update NodeName=n1 State=drain", "kubectl"),
        ("suspend 1", "requeuehold"),
        ("reconfig", "reconfigure is not supported"),
        ("requeue Incomplete 1", "Incomplete is not supported"),
        ("--uid=0 hold 2", "--uid is not supported"),
        ("show steps", "show steps is not supported"),
        ("", "interactive mode"),
    ],
)
def test_a_refusal_changes_nothing(ask, jobs, kept_going, words, said):  # noqa: F811
    ask(f"scontrol {words}", code=1)
    assert said in ask.err
    assert not kept_going


def test_another_user_can_neither_change_a_job_nor_read_its_script(ask, jobs, monkeypatch):
    assert ask("scontrol write batch_script 1 -") == "#!/bin/sh\necho secret\n"
    assert "Comment=mine" in ask("scontrol show job 1")
    become(monkeypatch, "bob")
    for words in ("hold 2", "requeue 1", "requeuehold 1", "update JobId=1 TimeLimit=5"):
        ask(f"scontrol {words}", code=1)
        assert "Access/permission denied" in ask.err
    assert ask("scontrol write batch_script 1 -", code=1) == ""
    shown = ask("scontrol show job 1")
    assert "mine" not in shown and "/w" not in shown


def test_a_jobs_name_cannot_drive_the_terminal(ask, past):
    past.submit("a\x1b[2Jb")
    assert "\x1b" not in ask("scontrol show job")


def test_host_lists_need_no_store_and_no_config(ask, tmp_path):
    ask.config.write_text("not toml")
    assert ask.rows("scontrol show hostnames 'n[09-10] x,x'") == ["n09", "n10", "x", "x"]
    (names := tmp_path / "names").write_text("n2\nn1\n")
    assert ask(f"scontrol show hostlistsorted {names}") == "n[1-2]\n"
    ask("scontrol show hostnames n[1-999999999]", code=1)
    assert "more than 65,536 nodes" in ask.err
    assert not ask.home.root.exists()
