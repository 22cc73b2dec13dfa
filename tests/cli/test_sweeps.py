"""Grids, the columns that compare their tasks, `wait` by filter, and pipelines in one file."""

import json
from datetime import timedelta

import pytest

from jobtracker import Tracker, TrackerError
from tests.support.lab import eventually
from tests.support.projects import contents, project


def table(lab, *words):
    return [line.split() for line in lab.run("history", "-n", *words).out.splitlines()]


def test_a_grid_fills_its_params_and_leaves_other_braces(lab):
    lab.configure(defaults={"env": {"SITE": "s{params.lr}"}, "params": {"lr": "default"}})
    script = 'echo "$0 $1 $OWN $SITE $JOBTRACKER_PARAM_SEED"'
    others = "{x} ${params.lr} {{params.lr}} {params.typo}"
    grid = "--grid", "lr=1e-3, 1e-2", "--grid", "seed=08..10", "--param", "data=a b", "-e", "OWN={params.data}"
    done = lab.run("submit", *grid, "sh", "-c", script, "--lr={params.lr}/{params.seed}", others)
    plain = lab.run("submit", "--param", "lr=1", "echo", "{params.lr}")
    assert "{params.typo} stays as typed" in done.err and "has no --grid" in plain.err
    lab.settle()
    assert [lab.log(f"1_{task}") for task in range(6)] == [
        f"--lr={lr}/{seed} {others} a b s{lr} {seed}\n" for lr in ("1e-3", "1e-2") for seed in ("08", "09", "10")
    ]
    assert lab.log(plain.out.strip()) == "{params.lr}\n"
    assert lab.job("1_4")["spec"]["params"] == {"data": "a b", "lr": "1e-2", "seed": "09"}
    assert lab.run("store", "verify").out == "ok\n"


def test_a_rerun_of_some_tasks_keeps_their_params_and_an_array_throttles_or_chooses(lab):
    grid = lab.submit("--grid", "n=0..3", "--array", "%2", "sh", "-c", "echo {params.n}; exit $(({params.n} / 3))")
    lab.settle()
    again = lab.run("rerun", grid, "--failed", "--time", "1h").out.strip()
    wider = lab.run("rerun", grid, "--grid", "n=7,8").out.strip()
    lab.settle()
    assert [lab.job(job)["spec"]["array"] for job in (grid, again, wider)] == ["0-3%2", "3%2", "0-1%2"]
    assert [lab.log(f"{again}_3"), lab.log(f"{wider}_1")] == ["3\n", "8\n"]


def test_a_grid_fills_a_manifest_as_text(lab):
    container = {"name": "c", "image": "x", "command": ["echo", "{params.a}"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "g-"}}
    job["spec"] = {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    assert (
        "- $$(HOME)"
        in lab.run("submit", "-f", lab.write("j.json", json.dumps(job)), "--grid", "a=$(HOME)", "--dry-run").out
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--grid lr", "has no value"),
        ("--grid lr=", "has an empty value"),
        ("--grid lr=1,,2", "has an empty value"),
        ("--grid layers=[1,2],[3,4]", "as a list, in a job file"),
        ('--grid x="a,b",c', "as a list, in a job file"),
        ("--collect " + "{a,b}" * 50, "at most 100 globs"),
        ("--collect {a,..}/x", "below the job's folder"),
        ("--grid s=4..0", "empty range"),
        ("--grid s=0.1..0.5", "not a range of whole numbers"),
        ("--grid s=0..999999999999999", "more than 100,000"),
        ("--grid a=0..999 --grid b=0..999", "more than 100,000"),
        ("--grid a=1 --grid a=2", "given twice"),
        ("--grid a=1 --param a=2", "also given as a param"),
        ("--grid a=../x", "could lead out of a path"),
        ("--grid a=1,2 --array 0-2", "go from 0 to 1"),
        ("--array %2", "or add --grid"),
        ("--signal USR1@5m", "Add --time"),
        ("--signal USR1@5m --time 5m", "before the start"),
        ("--signal KILL@1m --time 5m", "no time to act"),
        ("--signal B:USR1@60 --time 5m", "Leave it out"),
        ("--signal USR9 --time 5m", "is not a signal"),
        ("--continue 2", "Add --time"),
        ("--continue many --time 1h", "--continue: 'many'"),
        ("--retry-mem 2x", "Add --mem"),
        ("--retry-mem 8G --mem 1G", "is not a factor"),
        ("--retry-mem 2x --mem 1G --retry-on none", "is not retried"),
        ("--collect ../x", "below the job's folder"),
        ("--code nowhere", "is not a folder"),
        ("--code . --workdir /app", "outside the job's code"),
        ("--code . --workdir nowhere", "there is no folder"),
        ("-d afterok:name", "is not a job id"),
    ],
)
def test_a_bad_option_names_its_cause_and_stores_no_job(lab, words, message):
    assert message in lab.run("submit", *words.split(), "true", code=2).err
    assert lab.json("history") == []


def test_the_sites_defaults_that_a_job_cannot_use_are_noted_and_code_is_no_default(lab):
    lab.configure(defaults={"signal": "USR1@1m", "retry_mem": "2x", "continue": 2})
    done = lab.run("submit", "true")
    assert done.err.count("not used: the config's") == 2 and lab.job("1")["spec"]["continue"] == 2
    lab.configure(profile={"p": {"code": "."}})
    assert "only a submission can have it" in lab.run("submit", "true", code=2).err


def test_params_labels_and_results_are_columns_and_numbers_sort_as_numbers(lab):
    script = (
        """[ {params.lr} = 2 ] || echo '{"loss": {params.lr}, "val": {"top.1": "n{params.lr}"}}' >$JOBTRACKER_RESULT"""
    )
    lab.sh(script, "--grid", "lr=10,1e-3,2,9", "--label", "a.b/run=7", "--time", "90m", "--mem", "4G")
    lab.sh("true", "--param", "lr=auto", "--label", "a.b/run=10")
    lab.settle()
    assert table(lab, "-o", "id,params.lr", "--sort", "params.lr") == [
        *(["1_1", "1e-3"], ["1_2", "2"], ["1_3", "9"], ["1_0", "10"], ["2", "auto"])
    ]
    for sort, losses in (("result.loss", "0.001 9 10 - -"), ("-result.loss", "10 9 0.001 - -")):
        assert [row[0] for row in table(lab, "-o", "result.loss", "--sort", sort)] == losses.split()
    assert table(lab, "-o", "labels.a.b/run,time,mem", "--sort", "labels.a.b/run") == [
        *(["7", "01:30:00", "4Gi"], ["10", "-", "-"])
    ]
    assert lab.json("history", "1_3", "-o", "id,result.val.top.1,params.lr,TimeLimit,ReqMem", "--as-of", "now") == [
        {"id": "1_3", "result.val.top.1": "n9", "params.lr": "9", "time_limit_seconds": 5400, "mem_bytes": 2**32}
    ]
    assert (
        lab.run("history", "2", "-o", "id,params.lr,params.x'y", "--format", "csv").out
        == "id,params.lr,params.x'y\r\n2,auto,\r\n"
    )
    assert "params.KEY" in lab.run("history", "-o", "params", code=2).err


def test_wait_takes_filters_and_no_match_is_no_success(lab):
    lab.sh("true", "--name", "good", "--array", "0-2"), lab.sh("exit 1", "--name", "bad"), lab.sh("true", "--hold")
    lab.run("wait", "--name", "good")
    assert "3 SUCCEEDED, 1 FAILED" in lab.run("wait", "--name", "good", "--name", "b*", code=3).err
    lab.run("wait", "-s", "SUSPENDED", "--timeout", "0", code=4)
    lab.run("wait", "-s", "RUNNING,PENDING")
    assert "No job matches" in lab.run("wait", "--name", "god", code=2).err
    assert "Say what to wait for" in lab.run("wait", code=2).err


def test_jobs_in_one_file_name_each_other_in_any_order_and_a_repeat_gives_the_same_ids(lab):
    steps = {"plot": "afterok:fit", "fit": "afterok:get data", "get data": None}
    jobs = [
        {"name": name, "key": name, "dependency": after, "script": f"echo {name} >>order"}
        for name, after in steps.items()
    ]
    assert lab.submit_keys(*jobs) == lab.submit_keys(*jobs) == ["3", "2", "1"]
    lab.run("wait", "3")
    assert (lab.folder / "order").read_text() == "get data\nfit\nplot\n"


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ([("a", "afterok:b"), ("b", "afterany:a")], "wait for each other"),
        ([("a", "afterok:a")], "wait for each other"),
        ([("train", None), ("b", "afterok:trian")], "Did you mean 'train'"),
        ([("a", None), ("a", None), ("b", "afterok:a")], "2 of these jobs are called 'a'"),
        ([("a", None), ("b", "aftercorr:a")], "two whole arrays"),
    ],
)
def test_a_pipeline_that_cannot_work_stores_nothing(lab, jobs, message):
    file = lab.write(
        "jobs.json", json.dumps([{"name": name, "dependency": after, "script": "true"} for name, after in jobs])
    )
    assert message in lab.run("submit", "-f", file, code=2).err
    assert lab.json("history") == []


def test_aftercorr_starts_or_cancels_each_task_as_its_counterpart_ends(lab):
    daemon = lab.daemon()
    wait = "until [ -e go$JOBTRACKER_ARRAY_INDEX ]; do sleep 0.1; done; [ $JOBTRACKER_ARRAY_INDEX != 1 ]"
    gate = lab.sh("true", "--hold")
    lab.submit_keys(
        {"name": "first", "array": "0-3", "script": wait},
        {"array": "0-2", "script": "true", "dependency": "aftercorr:first"},
        {"array": "0-2", "script": "true", "dependency": ["aftercorr:first", f"afterok:{gate}"]},
    )
    assert "has no task 4" in lab.run("submit", "--array", "3-4", "-d", "aftercorr:2", "true", code=2).err
    lab.write("go2", ""), lab.write("go1", "")
    assert (lab.outcome("3_2")[0], lab.outcome("3_1")[1]) == ("SUCCEEDED", "DependencyFailed")
    assert [lab.job(job)["reason"] for job in ("3_0", "4_2")] == ["Dependency"] * 2
    daemon.terminate(), daemon.wait(), lab.daemon()
    lab.run("resume", gate)
    assert (lab.outcome("4_2")[0], lab.job("4_0")["reason"]) == ("SUCCEEDED", "Dependency")
    lab.write("go0", "")
    assert [lab.outcome(job)[0] for job in ("3_0", "4_0", "4_1")] == ["SUCCEEDED", "SUCCEEDED", "CANCELLED"]
    assert lab.job("2_3")["state"] == "RUNNING"


def test_aftercorr_settles_more_tasks_than_one_batch_holds(lab):
    first = lab.sh("true", "--array", "0-5999", "--hold")
    second = lab.sh("true", "--array", "0-5999", "-d", f"aftercorr:{first}")
    lab.daemon()
    lab.run("cancel", first)
    eventually(lambda: lab.job(second)["task_counts"] == {"CANCELLED": 6000})


def test_the_whole_loop_from_python(lab, caplog):
    folder = project(lab.folder, {"fit.sh": 'echo "lr $1"; mkdir out; echo $1 >out/model; [ $1 != 0 ]'})
    with Tracker(lab.home.root, config=lab.config) as tracker:
        keys = {"code": folder, "collect": ["out", "absent"], "time": "1h", "continue_": 1, "hold": True}
        sweep = tracker.submit(["sh", "fit.sh", "{params.lr}"], grid={"lr": [0, 0.5]}, **keys)
        tracker.update(sweep, time="+1h", priority=3, mem="1G")
        assert lab.job(f"{sweep}_0")["spec"].items() >= {"time": "2h", "priority": 3, "mem": "1Gi"}.items()
        lab.run("resume", sweep)
        assert b"".join(tracker.follow(f"{sweep}_1")) == b"lr 0.5\n"
        assert [job.state for job in tracker.wait_all([f"{sweep}_1", f"{sweep}_0"])] == ["SUCCEEDED", "FAILED"]
        assert tracker.why(f"{sweep}_0")["reason"] == "ExitCode"
        assert len(tracker.fetch(sweep, lab.folder / "got")) == 2 and "nothing matches 'absent'" in caplog.text
        assert contents(lab.folder / "got") == {"1_0/out/model": b"0\n", "1_1/out/model": b"0.5\n"}
        again = tracker.rerun(sweep, ["true"], failed=True, name="again")
        assert tracker.wait(again).state == "SUCCEEDED"
        assert [(row["name"], row["jobs"]) for row in tracker.report("name", name="again")] == [("again", 1)]
        with pytest.raises(TimeoutError):
            tracker.wait_all([again, tracker.submit(["true"], hold=True)], timeout=timedelta(seconds=0.1))
        with pytest.raises(TrackerError, match="cannot be updated"):
            tracker.update(again, image="x")
