import csv
import io
import json
import re
import subprocess
import sys

import pytest

from tests.support.lab import eventually
from tests.support.past import record
from tests.support.terminal import on_a_terminal

KEYS = (
    "id name user account backend labels state reason message exit_code result submitted_at started_at ended_at "
    "elapsed_seconds attempt_count nodes cpus gpus node_names total_gpus"
).split()
FILTERS = {
    "": "3 2 1",
    "-s failed": "3 2",
    "-s CD,oom": "3 1",
    "--reason exitcode": "2",
    "-u bob -s F": "2",
    "-A x": "1",
    "--name fit-*": "2 1",
    "--label team=a": "1",
    "--label team": "2 1",
    "--node gpu-2": "3",
    "--image torch": "3",
    "--exit-code 0": "1",
    "-j 1,3": "3 1",
    "-S 2026-03-02 -E 2026-03-03": "2",
    "-S 2h": "3",
    "--sort elapsed": "3 1 2",
    "--limit 1": "3",
    "--as-of 2026-03-02T01:00 -s RUNNING": "2",
    "--name x'OR'1'='1": "",
}


@pytest.fixture
def three(lab):
    record(
        lab,
        {"name": "fit-1", "account": "x", "labels": {"team": "a"}, "gpus": 2, "cpus": 4},
        {
            "name": "fit-2",
            "user": "bob",
            "labels": {"team": "b"},
            "reason": "ExitCode",
            "start": "2026-03-02",
            "hours": 2,
        },
        {"image": "torch:2", "node": "gpu-2", "reason": "OutOfMemory", "start": "1h", "hours": 0.5},
    )
    return lab


def test_filters(three):
    found = {
        words: " ".join(three.run("history", *words.split(), "-n", "-o", "jobid").out.split()) for words in FILTERS
    }
    assert found == FILTERS


def test_a_job_in_json_has_the_keys_of_the_contract(three):
    job = three.json("history")[-1]
    assert list(job) == KEYS
    assert (job["started_at"], job["elapsed_seconds"], job["cpus"]) == ("2026-03-01T00:00:00.000Z", 3600.0, 4)
    assert list(three.json("show", "1")) == [*KEYS, "spec", "attempts", "expected_start_at", "rerun_of", "usage"]
    assert list(three.json("events", "1")[0]) == ["seq", "stream", "version", "at", "type", "actor", "data"]
    assert list(map(json.loads, three.run("history", "--format", "jsonl").out.splitlines())) == three.json("history")


def test_a_table_shows_the_newest_fifty_and_an_array_as_one_row(lab):
    record(lab, *[{}] * 55, {"array": "0-99"})
    done = lab.run("history")
    assert len(done.out.splitlines()) == 51 and "100 succeeded" in done.out and "there are more" in done.err
    assert len(lab.json("history")) == 155
    assert lab.json("show", "56")["task_counts"] == {"SUCCEEDED": 100}


def test_users_text_stays_text_in_csv_and_on_a_terminal(lab):
    names = ["=1+1", "@SUM(A1)", " -2", 'a,"b"\nc', "\x1b]0;title\x07[bold]" + "数" * 90]
    record(lab, *({"name": name} for name in names))
    rows = list(csv.DictReader(io.StringIO(lab.run("history", "--format", "csv", "--sort", "id").out)))
    assert [row["name"] for row in rows[:4]] == ["'=1+1", "'@SUM(A1)", "' -2", 'a,"b"\nc']
    assert "\x1b" not in lab.run("history").out + lab.run("show", "5").out
    shown = on_a_terminal(lab, "history", columns=60)
    assert "\x1b[32mSUCCEEDED" in shown and "\x1b]" not in shown
    lines = re.sub(r"\x1b\[\d+m", "", shown).splitlines()
    assert len(lines) == 6 and max(len(line) + line.count("数") for line in lines) <= 60


@pytest.mark.slow
def test_a_closed_pipe_ends_it_quietly(lab):
    record(lab, {"array": "0-4999"})
    process = lab.start("history", "--format", "jsonl")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, b"")
    process.stdout = None


def test_reading_makes_no_store_and_loads_no_slow_library(lab):
    assert (lab.json("history"), lab.json("report"), lab.home.root.exists()) == ([], [], False)
    lab.run("run", "false", code=1)
    for words in ("history", "show 1", "why 1", "logs 1", "events", "report", "top"):
        command = [sys.executable, "-X", "importtime", "-m", "jobtracker", *words.split()]
        imports = subprocess.run(command, env=lab.env, capture_output=True, text=True, check=True).stderr
        assert not re.search(r"\| +(sqlalchemy|pydantic|kubernetes|yaml)\b", imports), words


def test_watch_and_follow_show_what_comes_later(lab):
    for words in (["history", "--watch"], ["events", "--follow"]):
        path = lab.folder / words[0]
        with open(path, "wb") as file:
            lab.start(*words, stdout=file)
        lab.sh("true", "--name", f"for-{words[0]}")
        assert eventually(lambda path=path: f"for-{path.name}" in path.read_text())


def test_wait_draws_a_progress_bar_on_a_terminal(lab):
    assert "] 3/3 3 SUCCEEDED" in on_a_terminal(lab, "wait", lab.sh("true", "--array", "1-3"))


def test_report_gives_hours_cost_and_bars(three):
    three.configure(rates={"gpu_hour": 2.5, "cpu_hour": 0.25})
    ann, bob = three.json("report", "-E", "2026-03-02T01:00")
    assert (ann["user"], ann["gpu_hours"], ann["cpu_hours"], ann["cost"], ann["median_wait_seconds"]) == (
        "ann",
        2,
        4,
        6,
        60,
    )
    assert (bob["jobs"], bob["failed_hours"]) == (0, 1)
    assert [row["label:team"] for row in three.json("report", "--by", "label:team")] == ["a", None, "b"]
    assert "█" in on_a_terminal(three, "report", columns=120)


def test_report_shows_up_a_node_on_which_jobs_fail_unusually_often(lab):
    failures = {"good": 1, "fine": 2, "bad": 10}
    record(
        lab, *({"node": node, "reason": "ExitCode" * (n < bad)} for node, bad in failures.items() for n in range(20))
    )
    assert lab.run("report", "--by", "node").err == "Warning: jobs fail unusually often on bad: 10 of 20\n"


def test_top_shows_what_runs_and_waits(lab):
    lab.configure(local={"cpus": 1})
    lab.sh("sleep 600", "--array", "1-4", "--time", "1h")
    lab.until("1_1", state="RUNNING", passes=True)
    now = lab.json("top")
    assert [(job["id"], job["state"], job["tasks"]) for job in now["jobs"]] == [
        ("1_1", "RUNNING", 1),
        ("1", "PENDING", 3),
    ]
    assert 3000 < now["jobs"][0]["time_left_seconds"] <= 3600 and now["users"][0]["pending"] == 3
