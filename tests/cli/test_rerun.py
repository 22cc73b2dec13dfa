"""`rerun` with options, filters and dependents, and `update`."""

import json
import re

import pytest

from tests.support.lab import eventually
from tests.support.projects import project


def rerun(lab, *words):
    return lab.run("rerun", *words).out.split()


def spec(lab, job):
    return lab.job(job)["spec"]


def states(lab):
    return {job["id"]: job["state"] for job in lab.json("history")}


def test_options_change_what_they_name_and_a_changed_config_does_not_come_in_with_them(lab):
    lab.configure(defaults={"cpus": 2, "env": {"SITE": "old"}, "time": "1h"})
    old = lab.sh("echo $SITE $A $B", "-e", "A=1", "-e", "B=2", "--label", "x=1", "--mem", "1G", "--key", "k", "--hold")
    lab.configure(defaults={"cpus": 3, "env": {"SITE": "new"}, "time": "2h"})
    (new,) = rerun(lab, old, "--mem", "2G", "-e", "B=3", "--label", "y=2", "--time", "2h")
    changed = {key: value for key, value in spec(lab, new).items() if value != spec(lab, old).get(key)}
    assert changed == {
        "mem": "2Gi",
        "time": "2h",
        "labels": {"x": "1", "y": "2"},
        "env": spec(lab, old)["env"] | {"B": "3"},
    }
    assert spec(lab, old).keys() - spec(lab, new).keys() == {"key", "hold"}
    assert lab.job(new)["rerun_of"] == old and re.search(f"rerun of +{old}", lab.run("show", new).out)
    (third,) = rerun(lab, new, "--name", "third", "--", "sh", "-c", "echo $B --name")
    lab.settle()
    assert (lab.log(new), lab.log(third), lab.job(third)["name"]) == ("old 1 3\n", "3 --name\n", "third")
    assert spec(lab, third)["mem"] == "2Gi"


def test_a_new_command_takes_the_place_of_a_script_and_its_arguments_and_new_code_that_of_the_old(lab):
    folder = project(lab.folder, {"word": "one"})
    old = lab.submit("--code", folder, "--script", lab.write("s.sh", "cat word; echo $1"), "!")
    (folder / "word").write_text("two")
    fixed, other = rerun(lab, old, "--code", folder)[0], rerun(lab, old, "--", "cat", "word")[0]
    assert "the command replaces the script" in lab.run("rerun", old, "--dry-run", "--", "true").err
    lab.settle()
    assert [lab.log(job) for job in (old, fixed, other)] == ["one!\n", "two!\n", "one"]


def test_a_job_moves_between_the_backends_and_a_dry_run_stores_nothing(lab):
    local = lab.submit("--hold", "true")
    assert "image: busybox" in lab.run("rerun", local, "--image", "busybox", "--gpus", "2", "--dry-run").out
    (cluster,) = rerun(lab, local, "--image", "busybox", "--gpus", "1", "--hold")
    (back,) = rerun(lab, cluster, "--backend", "local", "--hold")
    assert [(spec(lab, job)["backend"], spec(lab, job).get("workdir")) for job in (cluster, back)] == [
        ("kubernetes", None),
        ("local", str(lab.folder)),
    ]
    assert len(states(lab)) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Say what to rerun"),
        ("1 python x.py", "Put a new command after --"),
        ("1 --mem lots", "--mem: 'lots' is not a size"),
        ("1 --gpus 1", "only a cluster job"),
        ("1 --time 3h", "the most that this site allows"),
        ("1 -d afterok:9", "there is no job 9"),
        ("1 -d afterok:name", "is not a job id"),
        ("1_0 --array 0-5", "Rerun the whole array"),
    ],
)
def test_a_bad_rerun_stores_nothing(lab, words, message):
    lab.configure(limits={"max_time": "2h"})
    lab.submit("--hold", "--array", "0-1", "true")
    assert message in lab.run("rerun", *words.split(), code=2).err
    assert lab.events() == ["Submitted"]


def test_filters_choose_ended_jobs_and_tasks_and_an_id_makes_name_an_option(lab):
    script = "exit $((JOBTRACKER_ARRAY_INDEX % 2))"
    lab.sh(script, "--name", "sweep", "--array", "0-3%2"), lab.sh("exit 1", "--name", "other")
    lab.sh("true", "--name", "sweep-held", "--hold")
    lab.settle()
    (new,) = rerun(lab, "--name", "sweep*", "-s", "FAILED", "--mem", "1G", "--hold")
    assert (spec(lab, new)["array"], spec(lab, new)["mem"], lab.job(new)["name"]) == ("1,3%2", "1Gi", "sweep")
    assert [lab.job(job)["rerun_of"] for job in rerun(lab, "1,2", "--failed", "--hold")] == ["1", "2"]
    assert "no job that has ended matches" in lab.run("rerun", "--name", "sweep-held").err


def test_dependents_come_back_behind_the_new_job(lab):
    mended = lab.folder / "mended"
    jobs = {
        "data": (None, "true"),
        "fit": (None, f"test -e {mended}"),
        "score": ("afterok:fit:data", f"test -e {mended}"),
        "plot": ("afterok:score", "true"),
        "tidy": ("afterany:fit", "true"),
        "rescue": ("afternotok:data", "true"),
    }
    lab.submit_keys(*({"name": name, "dependency": after, "script": script} for name, (after, script) in jobs.items()))
    lab.settle()
    mended.touch()
    assert rerun(lab, "2", "--with-dependents", "--cpus", "2") == ["7", "8", "9"]
    assert [(lab.job(job)["name"], spec(lab, job).get("dependency"), lab.job(job)["cpus"]) for job in "789"] == [
        ("fit", None, 2),
        ("score", ["afterok:7", "afterok:1"], 1),
        ("plot", ["afterok:8"], 1),
    ]
    lab.run("wait", "7", "8", "9")


def test_dependents_of_an_array_come_back_task_by_task_and_still_need_the_tasks_that_were_not_rerun(lab):
    first = lab.sh("[ $JOBTRACKER_ARRAY_INDEX = 0 -o $JOBTRACKER_JOB_ID = 4_1 ]", "--array", "0-2")
    lab.sh("true", "--array", "0-2", "-d", f"aftercorr:{first}"), lab.sh("true", "-d", f"afterok:{first}")
    lab.settle()
    assert rerun(lab, "1_1", "--with-dependents") == ["4", "5", "6"]
    lab.settle()
    found = states(lab)
    assert [found.get(job) for job in ("4_1", "5_0", "5_1", "5_2", "6")] == [
        "SUCCEEDED",
        None,
        "SUCCEEDED",
        None,
        "CANCELLED",
    ]


def test_an_update_moves_a_job_in_the_queue_of_a_running_daemon(lab):
    lab.configure(local={"cpus": 2})
    lab.daemon()
    order, go = lab.folder / "order", lab.folder / "go"
    lab.until(lab.sh(f"until [ -e {go} ]; do sleep 0.1; done", "--cpus", "2"), state="RUNNING")
    script = f"echo $JOBTRACKER_JOB_ID >>{order}"
    plain, array = lab.sh(script, "--cpus", "2"), lab.sh(script, "--cpus", "2", "--array", "0-2")
    later, blocked = (
        lab.sh(script, "--cpus", "2", "--begin", "now+9d"),
        lab.sh(script, "--cpus", "2", "-d", "afterok:4"),
    )
    lab.run("cancel", f"{array}_0")
    lab.run("update", array, "--priority", "5")
    lab.run("update", later, "--begin", "now", "--priority", "3", "--dependency", f"afterany:{plain}")
    lab.run("update", blocked, "--dependency", "", "--priority", "9")
    go.touch()
    lab.run("wait", later)
    assert order.read_text().split() == ["5", "3_1", "3_2", "2", "4"]
    assert lab.run("store", "verify").out == "ok\n"


def test_updated_resources_and_account_are_admitted_shown_billed_and_rerun(lab):
    lab.configure(local={"cpus": 4})
    lab.daemon()
    lab.until(lab.sh("sleep 600", "--cpus", "3"), state="RUNNING")
    job = lab.sh("true", "--cpus", "2", "--account", "old")
    eventually(lambda: "place 1" in lab.run("why", job).out)
    lab.run("update", job, "--cpus", "1", "--mem", "2G", "-A", "new")
    assert lab.outcome(job)[0] == "SUCCEEDED"
    (again,) = rerun(lab, job, "--hold")
    for one in (job, again):
        assert [spec(lab, one)[key] for key in ("cpus", "mem", "account")] == [1, "2Gi", "new"]
    assert "new" in [row["account"] for row in lab.json("report", "--by", "account")]
    assert "old" not in json.dumps(lab.json("report", "--by", "account"))
    assert lab.run("store", "verify").out == "ok\n"


def test_a_change_of_resources_between_attempts_leaves_the_earlier_one_as_it_was(lab):
    lab.daemon()
    job = lab.sh("[ $JOBTRACKER_ATTEMPT = 2 ] || sleep 600", "--mem", "1G")
    lab.until(job, state="RUNNING")
    assert "only its --time can change" in lab.run("update", job, "--mem", "2G", code=2).err
    lab.run("suspend", job)
    lab.until(job, state="SUSPENDED")
    assert "some of it has run" in lab.run("update", job, "-A", "other", code=2).err
    lab.run("update", job, "--mem", "2G")
    lab.run("resume", job)
    assert [attempt["mem_bytes"] >> 30 for attempt in lab.ended(job)["attempts"]] == [1, 2]
    assert lab.run("store", "verify").out == "ok\n"


def test_a_time_with_a_sign_counts_from_each_tasks_own_limit(lab):
    array = lab.sh("true", "--hold", "--array", "0-1", "--time", "1h")
    lab.run("update", f"{array}_1", "--time", "2h")
    lab.run("update", array, "--time", "+30m")
    lab.run("update", f"{array}_0", "--time=-10")
    assert [spec(lab, f"{array}_{task}")["time"] for task in (0, 1)] == ["1h20m", "2h30m"]


def test_a_type_of_gpu_is_kept_by_a_number_and_swapped_with_its_nodes(lab):
    types = {name: {"node_selector": {"model": name}} for name in ("a100", "t4")}
    lab.configure(gpu=types)
    job = lab.submit("--image", "x", "--gpus", "a100:1", "--node-selector", "rack=1", "--hold", "true")
    for given, wanted in (("2", (2, "a100")), ("t4:4", (4, "t4"))):
        lab.run("update", job, "--gpus", given)
        assert (lab.job(job)["gpus"], spec(lab, job)["gpu_type"]) == wanted
    assert spec(lab, job)["node_selector"] == {"rack": "1", "model": "t4"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("1", "nothing to change"),
        ("1 --time +5m", "no limit to add to"),
        ("2 --time=-2h", "no time"),
        ("2 --priority 3 --time +9d", "the most that this site allows"),
        ("2 --time 5m --mem lots", "--mem: 'lots' is not a size"),
        ("2 --mem 9G", "could never start"),
        ("2_0 --priority 1", "Name the whole array"),
        ("1 --gpus 1", "only a cluster job"),
        ("1 -d afterany:2", "would wait for itself"),
        ("1 -d afterok:7", "there is no job 7"),
        ("1 -d aftercorr:2", "two whole arrays"),
        ("1 --begin never", "--begin"),
    ],
)
def test_a_bad_update_changes_nothing(lab, words, message):
    lab.sh("true", "--hold"), lab.sh("true", "--array", "0-1", "--time", "1h", "-d", "afterok:1")
    lab.configure(limits={"max_time": "2h", "per_user": {"mem": "8G"}})
    assert message in lab.run("update", *words.split(), code=2).err
    assert lab.events() == ["Submitted"] * 2


@pytest.mark.slow
def test_a_local_job_with_retry_mem_is_held_to_its_memory_and_then_given_more(lab):
    program = "import time; held = b'x' * 150 * 2**20; time.sleep(1.5)"
    job = lab.submit("--mem", "100M", "--retry-mem", "3x", "python", "-c", program)
    lab.settle()
    attempts = [(one["reason"], one["mem_bytes"] >> 20) for one in lab.ended(job)["attempts"]]
    assert attempts == [("OutOfMemory", 100), (None, 300)]
    assert "attempt 1 hit its memory limit of 100Mi" in lab.run("why", job).out
