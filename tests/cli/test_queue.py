"""What users and admins see of the queue, with local jobs."""

import pytest

from tests.support.lab import eventually


@pytest.fixture
def busy(lab):
    """Job 1 has the only CPU for up to an hour."""
    lab.configure(local={"cpus": 1})
    lab.daemon()
    lab.until(lab.submit("--time", "1h", "sleep", "600"), state="RUNNING")
    return lab


def listed(lab, *filters):
    return [(job["id"], job["tasks"]) for job in lab.json("top", "--by", "job", *filters)]


def test_top_and_why_give_the_order_and_the_latest_starts(busy):
    busy.submit("--hold", "true")
    busy.submit("--dependency", "afterok:1", "true")
    busy.submit("--time", "10m", "--array", "1-3", "--account", "vision", "true")
    busy.submit("--name", "unlimited", "true")
    busy.submit("--time", "10m", "--priority", "1", "true")
    last = busy.submit("--time", "1m", "true")
    eventually(lambda: busy.job("5")["expected_start_at"] and busy.job("6")["expected_start_at"])
    assert listed(busy) == [("1", 1), ("6", 1), ("4", 3), ("5", 1), ("7", 1), ("3", 1), ("2", 1)]
    starts = [busy.json("show", job)["expected_start_at"] for job in ("6", "4", "4_3", "5")]
    assert starts == sorted(set(starts)) and busy.json("show", last)["expected_start_at"] is None
    assert "ahead of it: 6, 4 (3 tasks), 5\n" in busy.run("why", last).out
    assert "ahead of it: 6, 4 (2 tasks)\n" in busy.run("why", "4_3").out
    first = busy.run("why", "6").out
    assert "no job is ahead of it" in first and "latest start" in first
    assert listed(busy, "-A", "vision") == [("4", 3)]
    assert listed(busy, "-j", "4_2,4_3,1") == [("1", 1), ("4", 2)]
    assert listed(busy, "-s", "PD", "--name", "unl*") == [("5", 1)]
    assert "history" in busy.run("top", "-s", "FAILED", code=2).err


def test_why_tells_a_job_beside_idle_room_how_to_go_ahead(lab):
    lab.configure(local={"cpus": 2})
    lab.daemon()
    lab.until(lab.submit("--time", "1h", "sleep", "600"), state="RUNNING")
    lab.submit("--cpus", "2", "true")
    small = lab.submit("--time", "2h", "true")
    eventually(lambda: "room that is kept for job 2" in lab.run("why", small).out)
    assert "is kept" not in lab.run("why", lab.submit("--cpus", "2", "true")).out
    lab.run("update", small, "--time", "10m")
    lab.until(small, state="SUCCEEDED")


def test_why_names_what_leaves_the_start_unknown(lab):
    lab.configure(local={"cpus": 1})
    lab.daemon()
    lab.until(lab.submit("--name", "nightly", "sleep", "600"), state="RUNNING")
    assert "running with no time limit: 1" in lab.run("why", lab.submit("true")).out
    singleton = lab.submit("--name", "nightly", "--dependency", "singleton", "true")
    assert "of its name that have not ended: 1" in lab.run("why", singleton).out


def test_why_of_an_array_gives_the_remedy_for_all_its_tasks(lab):
    lab.sh("exit $JOBTRACKER_ARRAY_INDEX", "--array", "0-2")
    lab.sh("true", "--array", "0-2", "--hold")
    lab.settle()
    assert "`jobtracker logs 1_1`, then `jobtracker rerun 1 --failed`" in lab.json("why", "1")["remedy"]
    assert "`jobtracker resume 2`" in lab.json("why", "2")["remedy"]


def test_why_of_a_running_array_points_to_a_task_that_waits(lab):
    lab.configure(local={"cpus": 1})
    lab.daemon()
    lab.until(lab.submit("--array", "1-3", "sleep", "600"), state="RUNNING")
    assert "`jobtracker why 1_2`" in lab.run("why", "1").out


def test_a_throttled_array_lends_its_reason_to_no_other_job(busy):
    busy.submit("--array", "1-3%1", "true")
    assert "at most" not in busy.run("why", busy.submit("true")).out


def test_a_pause_holds_jobs_and_is_shown_until_it_ends(lab):
    lab.run("queue", "pause", "--reason", "new disks")
    submitted = lab.run("submit", "true")
    lab.settle()
    assert lab.job("1")["reason"] == "Paused"
    shown = [submitted.err, lab.run("why", "1").out, lab.run("top").err, lab.run("doctor", code=None).out]
    assert all("new disks" in text for text in shown)
    lab.run("queue", "resume")
    lab.settle()
    assert lab.job("1")["state"] == "SUCCEEDED" and lab.json("top")["pause"] is None


def test_before_a_planned_pause_a_job_starts_once_it_would_end_in_time(lab):
    lab.run("queue", "pause", "--at", "now+2hours")
    jobs = [lab.submit(*limit, "true") for limit in (["--time", "1h"], ["--time", "3h"], [])]
    lab.settle()
    assert [lab.job(job)["reason"] for job in jobs] == [None, "Paused", "Paused"]
    lab.run("update", jobs[1], "--time", "1h")
    lab.settle()
    assert lab.job(jobs[1])["state"] == "SUCCEEDED"


def test_an_accounts_limit_cannot_be_escaped(lab):
    lab.configure(limits={"account": {"vision": {"cpus": 4}}})
    assert "require_account" in lab.run("doctor", code=None).out
    assert "limited to 4 CPUs" in lab.run("submit", "--account", "Vision", "--cpus", "5", "true", code=2).err
    assert lab.job(lab.submit("--account", "VISION", "true"))["account"] == "vision"
    lab.configure(access={"require_account": True, "only_known_accounts": True})
    assert "with one of: vision" in lab.run("submit", "true", code=2).err
    assert "vision" in lab.run("submit", "--account", "vison", "true", code=2).err
    assert "access." not in lab.run("doctor", code=None).out
    assert len(lab.json("history")) == len(lab.json("history", "-A", "Vision")) == 1
    assert [row["account"] for row in lab.json("report", "--by", "account", "-A", "Vision")] == ["vision"]
    assert "1" in lab.run("cancel", "-A", "Vision", "-s", "PD").err


@pytest.mark.parametrize("scope", ["per_user", "per_account"])
def test_no_more_jobs_may_wait_than_the_site_allows(lab, scope):
    lab.configure(limits={scope: {"queued": 3}}, defaults={"account": "vision"})
    lab.submit("--array", "1-2", "true")
    two = b'[{"command": ["true"]}, {"command": ["true"]}]'
    for words in (["submit", "--array", "1-2", "true"], ["rerun", "1"], ["submit", "-f", "-"]):
        assert "4 jobs would be queued" in lab.run(*words, stdin=two, code=2).err
    assert lab.submit("true") == "2"
    lab.settle()
    assert lab.submit("--array", "1-3", "true") == "3"


def test_a_job_that_is_being_suspended_can_get_a_new_limit(lab):
    lab.daemon()
    job = lab.submit("--time", "1h", "--grace", "1h", "--", "sh", "-c", "trap '' TERM; echo ready; sleep 600")
    eventually(lambda: "ready" in lab.run("logs", job).out)
    lab.run("suspend", job)
    eventually(lambda: "StopRequested" in lab.events(job))
    lab.run("update", job, "--time", "2h")
    assert lab.json("show", job)["spec"]["time"] == "2h"
