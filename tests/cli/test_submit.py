import json
import signal

import pytest

from jobtracker import Tracker, TrackerError
from jobtracker.domain.limits import MAX_TEXT_BYTES
from tests.support.lab import stop

BAD = {
    "--time soon true": "--time: 'soon' is not a duration",
    "--mem 4X true": "--mem: '4X' is not a size",
    "--gpus 1 true": "gpus: only a cluster job",
    "--backend kubernetes true": "image: a cluster job needs one",
    "--profile nope true": "'nope' is not in the config",
    "--env UNSET true": "'UNSET' is not set here",
    "--dependency afterok:99 true": "there is no job 99",
    "--retry-on Oops true": "'Oops' is not a reason",
    "--script missing.sh": "Cannot read missing.sh",
    "--image busybox --workdir . true": "workdir: '.' is relative",
    "--tiem 1h true": "--time",
    "": "nothing to run",
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_exits_2_names_the_cause_and_stores_nothing(lab, words):
    done = lab.run("submit", *words.split(), code=2)
    assert BAD[words] in done.err and done.out == ""
    assert lab.json("history") == []


def test_submit_needs_no_daemon_or_cluster_and_warns_that_nothing_reconciles(lab):
    done = lab.run("submit", "--image", "busybox", "true")
    assert done.out == "1\n" and "no reconciler has run" in done.err
    assert "no reconciler has run" in lab.run("history").err
    assert "no kubeconfig" in lab.run("reconcile", code=1).err
    assert (lab.job("1")["state"], lab.job("1")["reason"]) == ("PENDING", "ClusterUnreachable")


def test_a_key_gives_the_same_id_for_the_same_request_only(lab):
    first = lab.sh("true", "--key", "k")
    lab.configure(defaults={"time": "1h"})
    assert lab.sh("true", "--key", "k") == first
    assert "a different request" in lab.run("submit", "--key", "k", "false", code=2).err


def test_many_jobs_in_one_file_are_all_stored_or_none(lab):
    jobs = [{"command": ["true"]}, {"command": ["true"], "dependency": "afterok:99"}]
    lab.run("submit", "-f", "-", stdin=json.dumps(jobs).encode(), code=2)
    assert lab.submit("-f", "-", stdin=b"command: [a]\n---\ncommand: [b]\n").split() == ["1", "2"]


def test_rerun_uses_the_stored_spec_and_can_take_only_the_failed_tasks(lab):
    lab.configure(defaults={"env": {"WORD": "old"}})
    lab.run("run", "--array", "0-6:2", "--", "sh", "-c", "echo $WORD; [ $JOBTRACKER_ARRAY_INDEX -lt 3 ]", code=1)
    lab.configure(defaults={"env": {"WORD": "new"}})
    assert lab.run("rerun", "1", "--failed").out == "2\n"
    lab.run("wait", "2", code=3)
    assert ([job["id"] for job in lab.json("history", "2")], lab.log("2_4")) == (["2_6", "2_4"], "old\n")


def test_waits_exit_codes(lab):
    good, bad, held = lab.sh("true"), lab.sh("false"), lab.sh("true", "--hold")
    assert [
        lab.run("wait", *words, code=None).code for words in ([good], [good, bad], [held, "--timeout", "1s"], ["9"])
    ] == [0, 3, 4, 2]


def test_ctrl_c_cancels_what_run_started(lab):
    process = lab.start("run", "--", "sh", "-c", "echo up; sleep 600")
    assert process.stdout.readline() == b"up\n"
    assert stop(process, signal.SIGINT) == 130
    assert lab.outcome("1")[:2] == ("CANCELLED", "Requested")


def test_dependencies(lab):
    good, mixed = lab.sh("true"), lab.sh("exit $JOBTRACKER_ARRAY_INDEX", "--array", "0-1")
    expected = {
        f"afterok:{good}": None,
        f"afterok:{mixed}_0": None,
        f"afterany:{good}:{mixed}": None,
        f"afternotok:{mixed}": None,
        f"afterok:{mixed}": "DependencyFailed",
        f"afternotok:{good}": "DependencyFailed",
    }
    jobs = lab.submit_keys(*({"command": ["true"], "dependency": text} for text in expected))
    last = lab.sh("true", "--dependency", f"afterok:{jobs[-1]}")
    assert lab.job(last)["reason"] == "Dependency"
    lab.settle()
    assert [lab.outcome(job)[1] for job in (*jobs, last)] == [*expected.values(), "DependencyFailed"]


@pytest.mark.parametrize(
    "keys", [{"dependency": "singleton"}, {"array": "1-2%1"}, {"cpus": 8}], ids=["singleton", "throttle", "cpus"]
)
def test_jobs_that_must_take_turns_never_overlap(lab, keys):
    lab.submit_keys(*[{"script": "mkdir busy && sleep 0.3 && rmdir busy"} | keys] * (1 if "array" in keys else 3))
    lab.settle()
    assert {job["state"] for job in lab.json("history")} == {"SUCCEEDED"}


@pytest.mark.slow
def test_priority_and_begin_decide_the_order(lab):
    lab.configure(local={"cpus": 1})
    later = lab.sh("echo later >> order", "--begin", "now+5s", "--priority", "9")
    lab.submit_keys({"script": "echo low >> order"}, {"script": "echo high >> order", "priority": 1})
    assert lab.job(later)["reason"] == "BeginTime"
    lab.run("wait", "1", "2", "3")
    assert (lab.folder / "order").read_text().split() == ["high", "low", "later"]


def test_why_names_the_limit_and_the_place_in_the_queue(lab):
    lab.configure(limits={"per_user": {"jobs": 1, "cpus": 4}, "max_time": "1h"})
    lab.sh("sleep 600", "--array", "1-3")
    lab.run("reconcile")
    answer = lab.run("why", "1_3").out
    assert "is limited to 1 running job" in answer and "place 2 of 2" in answer
    assert lab.job("1_1")["spec"]["time"] == "1h"
    assert "could never start" in lab.run("submit", "--cpus", "5", "true", code=2).err
    assert "the most that this site allows is 1h" in lab.run("update", "1_1", "--time", "2h", code=2).err


def test_cancel_by_filter_never_widens_by_accident(lab):
    lab.submit_keys(*({"command": ["true"], "name": name} for name in "aab"))
    lab.run("cancel", code=2)
    lab.run("cancel", "--name", "", code=2)
    lab.run("cancel", "--name", "a")
    assert [job["state"] for job in lab.json("history")] == ["PENDING", "CANCELLED", "CANCELLED"]


def test_why_shows_the_python_traceback(lab):
    lab.run("run", "--", "python", "-c", "raise ValueError('empty input')", code=1)
    assert lab.job("1")["message"] == "ValueError: empty input"
    answer = lab.run("why", "1").out
    assert "Traceback" in answer and answer.count("| ValueError: empty input") == 1 and "Next: " in answer


def test_arguments_never_become_the_public_name(lab):
    done = lab.run("submit", "--", "/usr/bin/python fit.py --password a/hunter2")
    assert "one word with spaces" in done.err
    lab.submit_keys({"command": ["TOKEN=hunter2", "fit"]}, {"command": ["fit;hunter2"]}, {"command": ["./fit.sh", "x"]})
    assert [job["name"] for job in lab.json("history")] == ["fit.sh", "fit", "TOKEN", "python"]


def test_a_script_whose_bytes_change_is_said_so(lab):
    assert "converted" in lab.run("submit", "--script", lab.write("old.sh", "echo café".encode("latin-1"))).err
    assert "converted" not in lab.run("submit", "--script", lab.write("new.sh", "echo café")).err


def test_a_python_script_is_never_given_to_sh(lab):
    assert "#!/usr/bin/env python3" in lab.run("submit", "--script", lab.write("fit.py", "print(1)"), code=2).err
    assert lab.run("run", "--script", lab.write("fit.py", "#!/usr/bin/env python3\nprint(1)")).out == "1\n"


def test_a_local_job_runs_in_the_folder_that_it_came_from_or_is_refused(lab, monkeypatch):
    with Tracker(lab.home.root) as tracker:
        monkeypatch.chdir(lab.folder)
        first = tracker.submit(["make"], key="build")
        (other := lab.folder / "other").mkdir()
        monkeypatch.chdir(other)
        with pytest.raises(TrackerError, match=f"job 1, which was submitted to run in {lab.folder}"):
            tracker.submit(["make"], key="build")
        other.rmdir()
        with pytest.raises(TrackerError, match="current folder has been deleted"):
            tracker.submit(["make"])
        assert (first, tracker.submit(["make"], workdir="/tmp")) == ("1", "2")


def test_the_longest_variable_that_is_accepted_reaches_the_job(lab):
    longest = "x" * (MAX_TEXT_BYTES - len("BIG="))
    assert "with its name" in lab.run("submit", "--env", f"BIG={longest}x", "true", code=2).err
    assert lab.run("run", "--env", f"BIG={longest}", "--", "sh", "-c", "echo ${#BIG}").out == f"{len(longest)}\n"


def test_a_dependency_that_is_dropped_or_empty_is_said_so(lab):
    waiting = lab.sh("true", "--dependency", f"afterok:{lab.sh('true', '--hold')}")
    assert "the dependency afterok:1 is dropped" in lab.run("rerun", waiting).err
    assert "the dependency is empty" in lab.run("submit", "--dependency", "", "true").err


@pytest.mark.parametrize(
    "words",
    [
        "submit --name --dry-run -- true",
        "submit --key -- true",
        "submit --account --hold -- true",
        "schedule add n --cron @daily --tz -- true",
        "cancel --name --force -s PENDING",
    ],
)
def test_a_flag_is_not_taken_for_the_value_that_an_unset_variable_left_out(lab, words):
    assert "has no value before" in lab.run(*words.split(), code=2).err
    assert lab.json("history") == []


def test_a_flag_can_still_be_a_value_on_purpose(lab):
    job = lab.submit("--name=--hold", "--arg", "--time", "--", "echo", "--name", "--key")
    lab.settle()
    assert (lab.job(job)["name"], lab.log(job)) == ("--hold", "--name --key --time\n")
    assert "first word is empty" in lab.run("submit", "--", "", code=2).err


@pytest.mark.parametrize(
    ("words", "note"),
    [
        (["--env", "MYSQL_PWD=hunter2", "true"], "MYSQL_PWD is stored for ever"),
        (["--env", "DB=postgres://ann:hunter2@db/lab", "true"], "DB is stored for ever"),
        (["--", "true", "--password", "hunter2"], "the command seems to hold a secret"),
        (["--env", "JOBTRACKER_PARAM_RUN=9", "--param", "run=1", "true"], "gets its param's value"),
    ],
)
def test_a_value_that_may_surprise_later_gets_a_note(lab, words, note):
    assert note in (notes := lab.run("submit", *words).err) and "hunter2" not in notes
