"""What is particular to jobs on this machine."""

import fcntl
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import pytest

from jobtracker.backends.local import orphans, processes
from jobtracker.backends.local.dispatcher import MOST_IDLE
from jobtracker.backends.local.ledger import Ledger, attempt_time
from tests.support.lab import PATIENCE, eventually, stop


def is_running(pid):
    return processes.start_of(pid) and " Z " not in Path(f"/proc/{pid}/stat").read_text()


def test_a_job_gets_the_submitters_folder_and_path_but_no_other_variable(lab):
    given = {"API_TOKEN": "hush-hush", "KEPT": "yes", "PATH": f"/own/bin:{lab.env['PATH']}"}
    job = lab.submit("--env", "KEPT", "--", "sh", "-c", 'echo "$PWD ${PATH%%:*} $KEPT $API_TOKEN"', env=given)
    lab.daemon(env={"API_TOKEN": "the daemon's"})
    lab.ended(job)
    assert lab.log(job) == f"{lab.folder} /own/bin yes \n"
    assert "hush-hush" not in lab.run("events", "--json").out


def test_the_limit_holds_with_no_reconciler_and_takes_every_child_along(lab):
    job = lab.sh("setsid sleep 600 & echo $! > child; sleep 600", "--time", "1s")
    lab.run("reconcile")
    child = int(eventually(lambda: (lab.folder / "child").exists() and (lab.folder / "child").read_text()))
    eventually(lambda: not is_running(child))
    lab.settle()
    assert lab.outcome(job) == ("TIMEOUT", "TimeLimit", 143)


@pytest.mark.slow
def test_work_whose_supervisor_is_killed_is_stopped_and_lost(lab):
    job = lab.sh("echo $PPID $$; sleep 600", "--retries", "2")
    lab.daemon()
    supervisor, work = map(int, eventually(lambda: lab.log(job).split()))
    os.kill(supervisor, signal.SIGKILL)
    assert lab.outcome(job)[:2] == ("FAILED", "Lost")
    assert not is_running(work) and lab.job(job)["attempt_count"] == 1


ESCAPES = {
    "timeout": "timeout 600 sh worker.sh timeout &",
    "setsid": "setsid sh worker.sh setsid &",
    "nohup": "(nohup sh worker.sh nohup > /dev/null 2>&1 &)",
    "untraceable": "(setsid env -i sh -c 'sh worker.sh untraceable &' <&- > /dev/null 2>&1 &)",
}
WORKER = """
trap 'trap "" TERM; sleep 0.3; echo saving $1; touch saved-$1; exit' TERM
echo $$ > pid-$1
while :; do sleep 0.1; done
"""


def pid_in(lab, name):
    path = lab.folder / f"pid-{name}"
    return int(eventually(lambda: path.exists() and path.read_text()))


@pytest.mark.slow
def test_all_that_a_killed_supervisor_leaves_gets_its_grace_before_the_retry_starts(lab):
    lab.write("worker.sh", WORKER)
    retry = 'if [ $JOBTRACKER_ATTEMPT = 2 ]; then for name in saved-*; do echo "$name"; done; exit; fi'
    script = "\n".join([retry, "echo $PPID > pid-supervisor", *ESCAPES.values(), "wait"])
    job = lab.sh(script, "--retries", "1", "--retry-on", "Lost", "--grace", "2m")
    neighbour = lab.sh("sh worker.sh neighbour")
    lab.daemon()
    workers, others = [pid_in(lab, name) for name in ESCAPES], pid_in(lab, "neighbour")
    os.kill(pid_in(lab, "supervisor"), signal.SIGKILL)
    assert lab.outcome(job)[0] == "SUCCEEDED"
    assert lab.log(job).split() == sorted(f"saved-{name}" for name in ESCAPES)
    assert "saving timeout" in lab.log(job, "--attempt", "1")
    assert not any(map(is_running, workers))
    assert is_running(others) and lab.job(neighbour)["state"] == "RUNNING"


@pytest.mark.slow
def test_orphans_that_ignore_sigterm_are_killed_before_the_job_is_cancelled(lab):
    job = lab.sh(
        "trap '' TERM; echo $PPID > pid-supervisor; (setsid env -i sleep 600 & echo $! > pid-work); sleep 600",
        "--grace",
        "1s",
    )
    lab.run("reconcile")
    work = pid_in(lab, "work")
    os.kill(pid_in(lab, "supervisor"), signal.SIGKILL)
    lab.run("cancel", job)
    lab.settle()
    assert lab.job(job)["ended_at"] and not is_running(work)


def test_a_forced_cancel_still_stops_the_work(lab):
    job = lab.sh("echo $$ > pid-work; sleep 600")
    lab.run("reconcile")
    work = pid_in(lab, "work")
    lab.run("cancel", "--force", job)
    lab.settle()
    assert not is_running(work) and not os.listdir(lab.home.attempts)


def test_the_work_of_a_supervisor_that_set_no_tag_is_found_and_timed(lab):
    ledger = Ledger(lab.home, "1-key", 1)
    script = "timeout 600 sleep 600 & echo $!; (setsid sleep 600 & echo $!); read line"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["sh", "-c", script], env={"JOBTRACKER_RESULT": str(ledger.result)}, **options) as work:
        children = {int(work.stdout.readline()) for _ in range(2)}
        since = processes.start_of(work.pid)
    entries = {"since": since, "leader": work.pid, "leader_since": since, "started_at": 1000}
    found = orphans.find(ledger, entries)
    assert children <= set(found) and os.getpid() not in found
    assert 900 <= attempt_time(entries) < 1000 + 1000 * PATIENCE
    eventually(lambda: not (left := orphans.find(ledger, entries)) or processes.signal_all(left, signal.SIGKILL))


def is_idle(supervisor):
    """It then has one thread, and nothing open but the standard three and its channel to the dispatcher."""
    return [len(os.listdir(f"/proc/{supervisor}/{part}")) for part in ("task", "fd")] == [1, 4]


@pytest.mark.slow
def test_a_supervisor_that_is_used_again_carries_nothing_over_and_ends_with_the_daemon(lab):
    def start():
        job = lab.sh("echo $PPID $(ls /proc/self/fd); until [ -e go ]; do sleep 0.1; done")
        return job, eventually(lambda: lab.log(job))

    daemon = lab.daemon()
    stopped, first = start()
    supervisor = int(first.split()[0])
    lab.run("cancel", stopped)
    lab.ended(stopped)
    eventually(lambda: is_idle(supervisor))
    # A release that was repeated has left others idle too. Each of these jobs keeps one of them busy.
    again = next(job for job, printed in (start() for _ in range(2 * MOST_IDLE)) if printed == first)
    lab.write("go", "")
    assert lab.outcome(again) == ("SUCCEEDED", None, 0)
    eventually(lambda: is_idle(supervisor))
    stop(daemon)
    eventually(lambda: not is_running(supervisor))


@pytest.mark.slow
def test_only_a_few_supervisors_outlast_a_burst_of_jobs_though_no_other_job_comes(lab):
    daemon = lab.daemon()
    jobs = lab.submit_keys(*[{"command": ["sh", "-c", "echo $PPID; until [ -e go ]; do sleep 0.1; done"]}] * 8)
    assert len({eventually(partial(lab.log, job)) for job in jobs}) == 8 > MOST_IDLE
    lab.write("go", "")
    assert {lab.outcome(job)[0] for job in jobs} == {"SUCCEEDED"}
    # The dispatcher is the one more.
    eventually(lambda: len(processes.descendants(daemon.pid)) == MOST_IDLE + 1)


def test_instructions_that_are_longer_than_a_pipe_holds_arrive_whole(lab):
    words = [letter * 50_000 for letter in "abc"]
    jobs = lab.submit_keys(*({"command": ["echo", word, word]} for word in words))
    lab.settle()
    assert [lab.log(job) for job in jobs] == [f"{word} {word}\n" for word in words]


@pytest.fixture
def unclaimed(lab):
    lab.home.attempts.mkdir(parents=True)
    ledger = Ledger(lab.home, "1-key", 1)
    ledger.path.touch()
    return ledger


def test_supervisors_that_lose_an_attempt_do_not_wait_for_its_end(unclaimed):
    with ThreadPoolExecutor(8) as pool:
        claims = [pool.submit(unclaimed.claim, wait=True, supervisor=number) for number in range(8)]
        waiting = wait(claims, PATIENCE).not_done
        ((winner, descriptor),) = [
            (number, claim.result()) for number, claim in enumerate(claims) if claim.done() and claim.result()
        ]
        found = unclaimed.read()
        os.close(descriptor)
    assert not waiting
    assert found == ({"claimed": True, "supervisor": winner}, True)


def test_a_supervisor_waits_for_a_reader_of_the_ledger_and_a_stop_does_not(unclaimed):
    with ThreadPoolExecutor(1) as pool, open(unclaimed.path) as reader:
        fcntl.flock(reader, fcntl.LOCK_SH)
        assert unclaimed.claim(wait=False, stopped_by="request") is None
        claim = pool.submit(unclaimed.claim, wait=True, supervisor=1)
        assert wait([claim], 0.1).not_done
    os.close(claim.result())
    assert unclaimed.read() == ({"claimed": True, "supervisor": 1}, False)


def test_a_running_job_does_not_inherit_the_lock(lab):
    daemon, job = lab.daemon(), lab.sh("sleep 600")
    lab.until(job, state="RUNNING")
    stop(daemon, signal.SIGKILL)
    with lab.home.lock() as taken:
        assert taken


def test_a_limit_that_is_passed_on_late_does_not_undo_a_newer_one(lab, unclaimed):
    ledger = unclaimed
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda version: ledger.set_limit(version * 1000, version), range(40, 0, -1)))
    assert ledger.changed_limit(None) == 40_000
    ledger.remove()
    ledger.set_limit(1000, 41)
    assert not os.listdir(lab.home.attempts)


def test_a_log_that_is_deleted_before_the_end_is_noticed_leaves_a_marked_gap(lab):
    job = lab.sh("until [ -e go ]; do sleep 0.1; done; echo words")
    lab.until(job, state="RUNNING", passes=True)
    lab.write("go", "")
    eventually(lambda: list(lab.home.logs.rglob("*.log.gz")) and not list(lab.home.logs.rglob("*.log")))
    next(lab.home.logs.rglob("*.log.gz")).unlink()
    lab.settle()
    assert lab.outcome(job)[0] == "SUCCEEDED" and lab.job(job)["attempts"][0]["log_gaps"]


def test_reaping_removes_the_half_written_script_of_a_killed_pass(lab):
    (job,) = lab.submit_keys({"script": "until [ -e go ]; do sleep 0.1; done"})
    lab.until(job, state="RUNNING", passes=True)
    (script,) = lab.home.attempts.glob("*.script")
    script.with_name(f".{script.name}.0a1b2c").write_text("until")
    lab.write("go", "")
    lab.settle()
    assert list(lab.home.attempts.iterdir()) == []
