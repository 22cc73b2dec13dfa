"""What is particular to jobs on this machine."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobtracker.backends.local import processes
from jobtracker.backends.local.ledger import Ledger
from jobtracker.home import replace_file
from tests.support.lab import eventually, stop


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


def test_work_whose_supervisor_is_killed_is_stopped_and_lost(lab):
    job = lab.sh("echo $PPID $$; sleep 600", "--retries", "2")
    lab.daemon()
    supervisor, work = map(int, eventually(lambda: lab.log(job).split()))
    os.kill(supervisor, signal.SIGKILL)
    assert lab.outcome(job)[:2] == ("FAILED", "Lost")
    assert not is_running(work) and lab.job(job)["attempt_count"] == 1


def test_a_supervisor_that_is_used_again_carries_nothing_over_and_ends_with_the_daemon(lab):
    daemon, script = lab.daemon(), "echo $PPID $(ls /proc/self/fd /proc/$PPID/fd | wc -l)"
    stopped = lab.sh(f"sleep 0.1; {script}; sleep 600")
    first = eventually(lambda: lab.log(stopped))
    lab.run("cancel", stopped)
    lab.ended(stopped)
    assert lab.run("run", "--", "sh", "-c", f"sleep 0.1; {script}; sleep 1").out == first
    stop(daemon)
    eventually(lambda: not is_running(int(first.split()[0])))


def test_a_running_job_does_not_inherit_the_lock(lab):
    daemon, job = lab.daemon(), lab.sh("sleep 600")
    lab.until(job, state="RUNNING")
    stop(daemon, signal.SIGKILL)
    with lab.home.lock() as taken:
        assert taken


def test_threads_that_replace_one_file_each_write_it_whole(tmp_path):
    contents = [bytes([letter]) * 50_000 for letter in range(8)]

    def write_and_read(content):
        replace_file(tmp_path / "file", content)
        return (tmp_path / "file").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, contents * 25)) <= set(contents)
    assert os.listdir(tmp_path) == ["file"]


def test_a_limit_that_is_passed_on_late_does_not_undo_a_newer_one(lab):
    lab.home.attempts.mkdir(parents=True)
    ledger = Ledger(lab.home, "1-key", 1)
    ledger.path.touch()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda version: ledger.set_limit(version * 1000, version), range(40, 0, -1)))
    assert ledger.changed_limit(None) == 40_000
    ledger.remove()
    ledger.set_limit(1000, 41)
    assert not os.listdir(lab.home.attempts)
