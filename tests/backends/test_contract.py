"""What users can rely on wherever a job runs. Every test here runs against both backends."""

import json
import shutil
import signal
import time
from datetime import datetime

import pytest

from tests.support.lab import eventually, stop

pytestmark = pytest.mark.own_nodes
TRAPS = "trap 'echo stopping; exit 0' TERM; echo ready; while :; do sleep 0.1; done"


def until_exists(path):
    return f"until [ -e {path} ]; do sleep 0.1; done"


def test_success_and_failure_are_recorded_with_their_logs(site):
    good, bad = (
        site.sh("echo out; echo $JOBTRACKER_JOB_ID $JOBTRACKER_ATTEMPT $PYTHONUNBUFFERED"),
        site.sh("echo oops >&2; exit 3"),
    )
    site.settle()
    assert site.outcome(good) == ("SUCCEEDED", None, 0)
    assert site.outcome(bad) == ("FAILED", "ExitCode", 3)
    assert (site.log(good), site.log(bad)) == ("out\n1 1 1\n", "oops\n")
    job = site.job(bad)
    assert (job["message"], job["backend"], job["attempt_count"], len(job["node_names"])) == (
        "oops",
        site.backend,
        1,
        1,
    )
    site.assert_clean()


@pytest.mark.slow
def test_run_streams_the_log_and_exits_with_the_jobs_code(site):
    assert site.run("run", "--", "sh", "-c", "echo hi; exit 7", code=7).out == "hi\n"
    assert site.run("run", "--time", "1s", "--", "sleep", "600", code=124).out == ""
    site.assert_clean()


def test_a_command_that_does_not_exist_is_a_start_error(site):
    job = site.submit("--", "no-such-program")
    site.settle()
    assert site.outcome(job)[:2] == ("FAILED", "StartError")
    assert "no-such-program" in site.run("why", job).out
    assert site.job(job)["elapsed_seconds"] < 60


def test_a_script_runs_by_its_first_line_with_its_arguments(site):
    script = site.write(
        "my step.sh", b'\xef\xbb\xbf#!/bin/sh -e\r\necho "$1" $(echo "$$" | tr -d 0-9)\r\nfalse\r\necho no\r\n'
    )
    job = site.submit("--script", script, "--", "a b")
    script.unlink()
    site.settle()
    assert (site.outcome(job), site.log(job)) == (("FAILED", "ExitCode", 1), "a b\n")
    assert site.job(job)["name"] == "my step.sh"


@pytest.mark.slow
def test_a_job_runs_once_though_the_reconciler_is_killed_at_every_step(site):
    if site.backend == "kubernetes":
        static = {"mount": "/out", "persistent_volume": {"hostPath": {"path": site.shared}}}
        site.configure(volume={"out": static}, defaults={"volumes": ["shared", "out"]})
    job = site.sh(f"echo ran >> {site.shared}/marks; seq 3000; sleep 1; echo end")
    while site.run("reconcile", "--until-idle", code=None, module="tests.support.crashing").code == -signal.SIGKILL:
        pass
    deaths = (site.folder / "died-at").read_text()
    assert all(f"before committing {kind}" in deaths for kind in ("AttemptCreated", "Finished", "Reaped"))
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    assert (site.shared / "marks").read_text() == "ran\n"
    assert site.events(job).count("Finished") == 1
    assert site.log(job).split() == [*map(str, range(1, 3001)), "end"]
    site.assert_clean()
    site.run("store", "verify")


@pytest.mark.slow
def test_a_reaped_job_is_not_run_again(site):
    daemon, job = site.daemon(), site.sh(f"echo ran >> {site.shared}/marks")
    eventually(lambda: "Reaped" in site.events(job))
    stop(daemon, signal.SIGKILL)
    site.daemon()
    site.ended(site.sh("true"))
    assert (site.shared / "marks").read_text() == "ran\n"
    assert site.job(job)["attempt_count"] == 1


@pytest.mark.slow
def test_sigterm_stops_the_daemon_and_no_work(site):
    daemon, job = site.daemon(), site.sh(f"echo one; {until_exists(site.shared / 'go')}; echo two")
    site.printed(job, "one")
    assert stop(daemon) == 0
    site.daemon()
    (site.shared / "go").touch()
    assert site.outcome(job) == ("SUCCEEDED", None, 0)
    assert site.log(job) == "one\ntwo\n"


@pytest.mark.slow
def test_work_that_ends_unnoticed_keeps_its_own_outcome_and_times(site):
    job = site.sh(f"{until_exists(site.shared / 'go')}; date +%s; touch {site.shared}/done; exit 4")
    site.until(job, state="RUNNING", passes=True)
    (site.shared / "go").touch()
    eventually((site.shared / "done").exists)
    time.sleep(5)
    noticed = time.time()
    site.settle()
    assert site.outcome(job) == ("FAILED", "ExitCode", 4)
    assert int(site.log(job)) <= datetime.fromisoformat(site.job(job)["ended_at"]).timestamp() < noticed - 1


@pytest.mark.slow
def test_work_that_traps_sigterm_and_exits_0_is_no_success(site):
    site.daemon()
    timed, cancelled = site.sh(TRAPS, "--time", "2s"), site.sh(TRAPS)
    site.printed(cancelled, "ready")
    site.run("cancel", cancelled)
    assert site.outcome(timed) == ("TIMEOUT", "TimeLimit", 0)
    assert site.outcome(cancelled) == ("CANCELLED", "Requested", 0)
    assert "stopping\n" in site.log(timed) and "stopping\n" in site.log(cancelled)
    assert site.job(timed)["elapsed_seconds"] >= 2
    site.assert_clean()


@pytest.mark.slow
def test_work_that_ignores_sigterm_is_killed_after_its_grace(site):
    job = site.sh("trap '' TERM; while :; do sleep 0.1; done", "--time", "1s", "--grace", "1s")
    site.settle()
    assert site.outcome(job) == ("TIMEOUT", "TimeLimit", 137)


@pytest.mark.heavy
def test_the_limit_of_a_running_job_can_be_raised_and_lowered(site):
    site.daemon()
    raised, lowered = site.sh("sleep 11; echo survived", "--time", "9s"), site.sh("sleep 600", "--time", "1h")
    site.until(raised, state="RUNNING")
    site.run("update", raised, "--time", "5m")
    site.until(lowered, state="RUNNING")
    site.run("update", lowered, "--time", "1s")
    assert site.outcome(lowered)[0] == "TIMEOUT"
    assert (site.outcome(raised)[0], site.log(raised)) == ("SUCCEEDED", "survived\n")


@pytest.mark.slow
def test_cancel_as_the_job_ends_gives_one_final_state(site):
    site.daemon()
    jobs = site.submit_keys(*({"command": ["sleep", str(tenths / 10)]} for tenths in range(0, 24, 3)))
    site.ended(jobs[2])
    site.run("cancel", *jobs)
    for job in jobs:
        assert site.ended(job)["state"] in ("SUCCEEDED", "CANCELLED")
    site.assert_clean()
    assert site.events().count("Finished") == len(jobs)


def test_arguments_and_values_arrive_unchanged(site):
    texts = ["$(HOME)", "$$", "a$$b $(A) $A", 'it\'s "quoted"', "two\nlines", "A=x,y=z", "", "é\\n", "--flag"]
    variables = [word for index, text in enumerate(texts) for word in ("--env", f"V{index}={text}")]
    script = 'printf "%s|" "$@" ' + " ".join(f'"$V{index}"' for index in range(len(texts)))
    done = site.run("run", "--env", "A=x", *variables, "--", "sh", "-c", script, "sh", *texts)
    assert done.out.split("|")[:-1] == texts * 2


def test_any_name_is_kept_as_typed(site):
    names = ["Étude Nº 5 / FINAL", "étude nº 5 / final", "x" * 300, "-", "数据"]
    jobs = site.submit_keys(*({"name": name, "labels": {name: name}, "command": ["true"]} for name in names))
    site.settle()
    found = [site.job(job) for job in jobs]
    assert [(job["name"], job["labels"], job["state"]) for job in found] == [(n, {n: n}, "SUCCEEDED") for n in names]


@pytest.mark.slow
def test_log_bytes_are_kept_as_they_are(site):
    job = site.sh(r"printf 'a\377\000b\rc\n'; head -c 3000000 /dev/zero | tr '\0' x; echo; sleep 2; printf end")
    site.settle()
    assert site.run("logs", job).raw == b"a\xff\x00b\rc\n" + b"x" * 3_000_000 + b"\nend"


@pytest.mark.slow
def test_following_neither_repeats_nor_skips_across_restarts(site):
    daemon = site.daemon()
    job = site.sh(f"i=0; until [ -e {site.shared}/go ]; do i=$((i+1)); echo $i; sleep 0.02; done; echo end")
    follower = site.start("logs", "-f", job)
    for number in (signal.SIGKILL, signal.SIGTERM):
        seen = len(site.log(job))
        eventually(lambda seen=seen: len(site.log(job)) > seen + 50)
        stop(daemon, number)
        daemon = site.daemon()
    (site.shared / "go").touch()
    lines = follower.communicate(timeout=120)[0].decode().split()
    assert lines == [*map(str, range(1, len(lines))), "end"]
    assert site.log(job).split() == lines


@pytest.mark.slow
def test_a_log_over_the_cap_keeps_its_head_and_tail(site):
    site.configure(logs={"max_size": "2M"})
    job = site.sh("echo first; yes $(seq 200) | head -n 9000; sleep 2; echo last")
    site.settle()
    log = site.log(job)
    assert log.startswith("first\n1 2 3") and log.endswith("200\nlast\n")
    assert "bytes left out" in log and len(log) < 4 * 2**20
    site.run("store", "verify")


def test_retries_give_each_attempt_its_own_log(site):
    job = site.sh("echo try $JOBTRACKER_ATTEMPT; [ $JOBTRACKER_ATTEMPT = 3 ]", "--retries", "5")
    hopeless = site.sh("exit 9", "--retries", "1")
    site.settle()
    assert [attempt["state"] for attempt in site.job(job)["attempts"]] == ["FAILED", "FAILED", "SUCCEEDED"]
    assert [site.log(job, "--attempt", n) for n in (1, 2)] + [site.log(job)] == ["try 1\n", "try 2\n", "try 3\n"]
    assert f"logs {job} --attempt 2" in site.run("show", job).out
    assert (site.outcome(hopeless), site.job(hopeless)["attempt_count"]) == (("FAILED", "ExitCode", 9), 2)
    site.assert_clean()


@pytest.mark.slow
def test_suspend_stops_the_work_and_resume_starts_a_new_attempt(site):
    site.daemon()
    job = site.sh("echo attempt $JOBTRACKER_ATTEMPT; [ $JOBTRACKER_ATTEMPT = 2 ] || sleep 600", "--hold")
    assert site.job(job)["state"] == "SUSPENDED"
    site.run("resume", job)
    site.printed(job, "attempt 1")
    site.run("suspend", "--state", "RUNNING")
    site.until(job, state="SUSPENDED")
    site.assert_clean()
    site.run("resume", job)
    assert (site.outcome(job), site.log(job)) == (("SUCCEEDED", None, 0), "attempt 2\n")


@pytest.mark.heavy
def test_a_silent_job_stalls_and_a_talking_one_does_not(site):
    site.daemon()
    silent = site.sh("echo last; sleep 600", "--stall", "2s")
    talking = site.sh("for i in $(seq 30); do echo $i; sleep 0.3; done", "--stall", "6s")
    assert site.outcome(silent)[:2] == ("FAILED", "Stalled")
    assert site.outcome(talking)[0] == "SUCCEEDED"


def test_results_come_from_the_last_line_or_the_result_file(site):
    good = {"status": "Successful", "output_files": ["a.nxs"], "extra": {"n": 1}}
    site.configure(results={"failed_statuses": ["Not enough counts"]})
    scripts = {
        f"echo noise; echo '{json.dumps(good)}'": ("SUCCEEDED", None, None),
        """echo '{"status": "ERROR", "status_message": "no beam"}'""": ("FAILED", "Reported", "no beam"),
        """echo '{"status": "not enough counts"}'""": ("FAILED", "Reported", "reported status not enough counts"),
        "echo '{broken'": ("SUCCEEDED", None, "no result: the log's last line is not a JSON object"),
        "true": ("SUCCEEDED", None, "no result: the log is empty"),
    }
    jobs = site.submit_keys(*({"script": script, "result": "last-line"} for script in scripts))
    by_file = site.sh("""echo '{"status": "failed"}' > $JOBTRACKER_RESULT; echo other""")
    site.settle()
    assert [(job["state"], job["reason"], job["message"]) for job in map(site.job, jobs)] == list(scripts.values())
    assert site.job(jobs[0])["result"] == good
    assert (site.outcome(by_file), site.job(by_file)["result"]) == (("FAILED", "Reported", 0), {"status": "failed"})


SAVES = "trap 'echo saving; sleep 2; echo saved; exit 0' TERM; echo training; while :; do sleep 0.1; done"


@pytest.mark.slow
def test_every_process_gets_sigterm_once_and_its_grace(site):
    site.daemon()
    child = site.write("child.sh", f"exec 2> /dev/null; {SAVES}").rename(site.shared / "child.sh")
    child.with_name("child.sh.stops").write_text(child.read_text().replace("training;", "training; kill -STOP $$;"))
    # `timeout` passes the signal on to its group, so this child gets a second one that is not the tracker's.
    child.with_name("child.sh.once").write_text(child.read_text().replace("echo saving", 'trap "" TERM; echo saving'))
    scripts = [
        f"sh {child}; echo went on",
        f"setsid sh {child} & wait; echo went on",
        f"sh {child}.stops; echo went on",
        f"trap 'exit 0' TERM; env -i sh -c '(/bin/sh {child} &)'; sleep 600 & wait",
    ]
    jobs = site.submit_keys(
        *({"script": script, "grace": "60s"} for script in scripts),
        {"command": ["timeout", "600", "sh", "-c", f"sh {child}.once; echo went on"], "grace": "60s"},
    )
    for job in jobs:
        site.printed(job, "training")
    site.run("cancel", *jobs)
    assert [(site.outcome(job)[0], site.log(job)) for job in jobs] == [("CANCELLED", "training\nsaving\nsaved\n")] * 5


@pytest.mark.slow
def test_what_the_command_leaves_running_is_stopped_with_its_grace(site):
    ready = site.shared / "ready"
    polite = f'sh -c "{SAVES.replace("echo training", f"touch {ready}")}" 2> /dev/null & {until_exists(ready)}; exit 3'
    jobs = site.submit_keys({"script": polite, "grace": "60s"}, {"script": "trap '' TERM; sleep 600 &", "grace": "1s"})
    site.settle()
    assert [site.outcome(job) for job in jobs] == [("FAILED", "ExitCode", 3), ("SUCCEEDED", None, 0)]
    assert site.log(jobs[0]) == "saving\nsaved\n"


@pytest.mark.heavy
def test_a_filter_of_the_output_ends_by_itself_and_any_other_reader_gets_its_sigterm(site):
    """A named pipe does what bash's `exec > >(FILTER)` does."""
    pipe, idle, other = (site.shared / name for name in ("pipe", "idle", "other"))
    slow = f"mkfifo {pipe} {idle}; {{ while read -r n; do sleep 0.1; echo $n; done; sleep 1; echo end; }} <{pipe} &"
    deaf = f'mkfifo {other}; sh -c "{SAVES}" <{other} 2>/dev/null &'
    jobs = site.submit_keys(
        {"script": f"{slow} exec >{pipe}; sleep 600 & sleep 600 <>{idle} & seq 9; sleep 0.3; exit 3", "grace": "60s"},
        {"script": f"{deaf} exec 5>{other}; sleep 1", "grace": "16s"},
    )
    site.settle()
    assert [site.outcome(job) for job in jobs] == [("FAILED", "ExitCode", 3), ("SUCCEEDED", None, 0)]
    assert [site.log(job).split() for job in jobs] == [[*"123456789", "end"], ["training", "saving", "saved"]]


def test_a_command_starts_with_no_signal_ignored_and_no_stray_file_or_variable(site):
    odd = {"a.b": "dot", "IFS": "x", "code": "mine", "d": "mine"}
    plain = {name: odd[name] for name in ("code", "d")}
    status, files, *envs = site.submit_keys(
        {"command": ["grep", "SigIgn", "/proc/self/status"]},
        {"command": ["ls", "/proc/self/fd"]},
        *({"command": ["env"], "env": env} for env in (odd, plain)),
    )
    killed = site.sh("kill -9 $$")
    site.settle()
    # The standard signals are the lowest 31 bits.
    assert int(site.log(status).split()[1], 16) % 2**31 == 0
    assert site.log(files).split() == ["0", "1", "2", "3"]
    for job, env in zip(envs, (odd, plain), strict=True):
        assert {f"{name}={value}" for name, value in env.items()} <= set(site.log(job).splitlines())
    assert (site.outcome(killed), site.log(killed)) == (("FAILED", "ExitCode", 137), "")


PROGRESS = "for i in $(seq 20); do printf '\\r%s' $i >&{}; sleep 0.5; done"


@pytest.mark.heavy
def test_a_progress_bar_is_not_silence(site):
    site.daemon()
    moving = [site.sh(PROGRESS.format(stream), "--stall", "4s") for stream in (1, 2)]
    stuck = site.sh("printf 'step 1'; sleep 600", "--stall", "2s")
    bar = "".join(f"\r{step}" for step in range(1, 21))
    assert [(site.outcome(job)[0], site.log(job)) for job in moving] == [("SUCCEEDED", bar)] * 2
    assert (site.outcome(stuck)[:2], site.log(stuck)) == (("FAILED", "Stalled"), "step 1")


def result_of(size, status):
    """A script that writes a result of exactly this many bytes, over several lines."""
    head = f'{{"status": "{status}",\n "é%s\\\\": "'
    padding = f"head -c {size - len(head.encode()) - 2} /dev/zero | tr '\\0' x"
    return f"""printf unfinished; {{ printf %s '{head}'; {padding}; printf '"}}'; }} > $JOBTRACKER_RESULT"""


def test_a_result_arrives_whole_up_to_the_limit_and_is_no_success_beyond_it(site):
    sizes = [1000, 1001, 4096, 5000, 256 * 1024]
    jobs = site.submit_keys(*({"script": result_of(size, "failed")} for size in sizes))
    too_long, prose = site.sh(result_of(256 * 1024 + 1, "fine")), site.sh("echo all well > $JOBTRACKER_RESULT")
    site.settle()
    for job, size in zip(jobs, sizes, strict=True):
        assert (site.outcome(job), site.log(job)) == (("FAILED", "Reported", 0), "unfinished")
        assert site.job(job)["result"] == {"status": "failed", "é%s\\": "x" * (size - 35)}
    assert site.outcome(too_long) == ("FAILED", "ResultUnreadable", 0) and "256 KiB" in site.job(too_long)["message"]
    assert (site.outcome(prose)[0], site.job(prose)["message"]) == (
        "SUCCEEDED",
        "no result: the result file is not a JSON object",
    )


def restore(site):
    for path in site.home.root.glob("jobtracker.db*"):
        path.unlink()
    shutil.copy(site.folder / "backup.db", site.home.database)


@pytest.mark.slow
def test_after_a_restore_work_that_has_gone_is_held_and_work_that_runs_goes_on(site):
    # Nothing can be sent to it, so whatever is due stays listed.
    site.configure(notify={"portal": {"url": {"env": "NOT_SET"}}})
    ends, goes_on = (site.sh(until_exists(site.shared / name), "--notify", "portal") for name in ("one", "two"))
    for job in (ends, goes_on):
        site.until(job, state="RUNNING", passes=True)
    site.run("store", "backup", "backup.db")
    (site.shared / "one").touch()
    eventually(lambda: site.run("reconcile") and "Reaped" in site.events(ends))
    restore(site)
    assert "its outcome is unknown" in site.until(ends, state="SUSPENDED", passes=True)["message"]
    assert site.job(goes_on)["state"] == "RUNNING" and site.json("deliveries", "list") == []
    (site.shared / "two").touch()
    site.run("resume", ends)
    site.settle()
    assert [(job["state"], job["attempt_count"]) for job in map(site.job, (ends, goes_on))] == [
        ("SUCCEEDED", 2),
        ("SUCCEEDED", 1),
    ]
    site.run("store", "verify")


@pytest.mark.heavy
def test_work_that_began_after_the_backup_is_stopped_by_cancel_and_never_runs_beside_a_resumed_job(site):
    go, marks = site.shared / "go", [site.shared / name for name in ("cancelled", "taken-over", "second")]
    work = f"trap 'sleep 1; echo stopped; exit' TERM; echo began $JOBTRACKER_ATTEMPT; {until_exists(go)}"
    cancelled, taken_over, second = jobs = [site.sh(f"exec >> {path} 2> /dev/null; {work}", "--hold") for path in marks]
    site.run("store", "backup", "backup.db")

    def run_until(*wanted):
        eventually(lambda: site.run("reconcile") and tuple(p.exists() and p.read_text() for p in marks) == wanted)

    site.run("resume", *jobs)
    run_until(*["began 1\n"] * 3)
    site.run("suspend", second)
    site.until(second, state="SUSPENDED", passes=True)
    site.run("resume", second)
    twice = "began 1\nstopped\nbegan 2\n"
    run_until("began 1\n", "began 1\n", twice)
    restore(site)
    assert "restored" in site.run("why", cancelled).out
    site.run("cancel", cancelled)
    site.until(cancelled, state="CANCELLED", passes=True)
    assert marks[0].read_text() == "began 1\nstopped\n"
    site.run("resume", taken_over, second)
    run_until("began 1\nstopped\n", "began 1\n", f"{twice}stopped\nbegan 1\n")
    go.touch()
    site.settle()
    assert [site.outcome(job)[0] for job in (taken_over, second)] == ["SUCCEEDED"] * 2
    site.assert_clean()


def test_the_two_streams_keep_their_order_and_a_job_may_signal_its_own_group(site):
    noisy = """for i in $(seq 200); do echo $i >&2; echo $i; done; echo '{"status": "failed"}'"""
    signals = "trap 'echo got it' USR1 USR2 HUP INT; for s in USR1 USR2 HUP INT; do kill -$s 0; done; echo alive"
    ordered, signalling = site.submit_keys({"script": noisy, "result": "last-line"}, {"script": signals})
    site.settle()
    assert site.outcome(ordered)[1] == "Reported"
    assert site.log(ordered).splitlines()[:-1] == [str(number) for number in range(1, 201) for _ in "12"]
    assert (site.outcome(signalling)[0], site.log(signalling)) == ("SUCCEEDED", "got it\n" * 4 + "alive\n")


@pytest.mark.slow
def test_a_command_that_has_ended_keeps_its_outcome_while_what_it_left_has_its_grace(site):
    site.daemon()
    leaves = f"trap '' TERM; {until_exists(site.shared / 'go')} &"
    good, bad = (site.sh(f"{leaves} echo over; exit {code}", "--grace", "10m") for code in (0, 3))
    for job in (good, bad):
        site.printed(job, "over")
    time.sleep(1)
    site.run("update", good, "--time", "1s")
    site.run("cancel", bad)
    eventually(lambda: all("StopRequested" in site.events(job) for job in (good, bad)))
    time.sleep(3)
    (site.shared / "go").touch()
    assert [site.outcome(job) for job in (good, bad)] == [("SUCCEEDED", None, 0), ("FAILED", "ExitCode", 3)]
