"""Who gets a signal, and what a stop leaves behind."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from jobtracker.domain.slurm.batch import ALL, SHELL, STEPS
from jobtracker.steps import runtime
from tests.steps.nodes import eventually, is_running

pytestmark = pytest.mark.heavy

# Each process tells of USR1 by its name, and leaves once there is a file `end`.
LISTEN = """cat >listen <<'END'
trap "echo $1 got it" USR1; [ -z "$2" ] || sh listen "$2" &
echo ready; until [ -e end ]; do sleep 0.05; done 2>/dev/null; wait
END
"""
TASKS = ["task", "task", "task-child", "task-child"]


@pytest.mark.parametrize(
    ("to", "expected"), [(SHELL, ["shell"]), (STEPS, TASKS), (ALL, ["shell", "shell-child", *TASKS])]
)
def test_a_signal_reaches_whom_it_does_in_slurm(start, to, expected):
    script = f"{LISTEN}srun -n2 sh listen task task-child & exec sh listen shell shell-child"
    job = start(script, nodes=2)
    job.await_output("ready", 6)
    job.signal("USR1", to)
    job.await_output("got it", len(expected))
    (job.folder / "end").touch()
    assert sorted(line.split()[0] for line in job.finish().lines if "got it" in line) == sorted(expected)
    assert "signal" not in job.read()


def test_a_script_that_has_become_srun_does_not_double_a_signal(start):
    job = start(f"{LISTEN}exec srun -n1 sh listen task")
    job.await_output("ready")
    job.signal("USR1", ALL)
    job.await_output("got it")
    (job.folder / "end").touch()
    assert (job.finish().code, job.lines) == (0, ["ready", "task got it"])


def test_srun_passes_usr1_on(start):
    job = start(f"{LISTEN}exec srun -n2 sh listen task", nodes=2)
    job.await_output("ready", 2)
    job.nodes[0].process.send_signal(signal.SIGUSR1)
    job.await_output("got it", 2)
    (job.folder / "end").touch()
    assert job.finish().code == 0


def test_a_pid_that_was_given_out_again_is_left_alone(run):
    done = run("true")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        (state := Path(done.nodes[0].place.state, "step.0")).mkdir()
        for path in (state / "task.0", state.parent / "shell"):
            path.write_text(f"{stranger.pid} 1\n")
        for to in (SHELL, STEPS, ALL):
            done.signal("KILL", to)
    assert stranger.returncode == 0


def test_a_task_ignores_no_signal(run, shell):
    done = run("srun -n2 grep SigIgn /proc/self/status & wait", nodes=2)
    # busybox's `env` cannot undo what a shell does to a command in the background.
    allowed = 1 << signal.SIGINT - 1 | 1 << signal.SIGQUIT - 1 if shell == "busybox" else 0
    assert [int(line.split()[1], 16) & ~allowed for line in done.lines] == [0, 0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_killing_srun_kills_its_tasks(start, number):
    task = "trap '' TERM; sleep 600 & echo $! >>pids; echo ready; wait"
    script = 'srun -n2 sh -c "$1" & echo $! >srun; wait $!; until [ -e end ]; do sleep 0.05; done; srun -n2 echo free'
    job = start(script, args=(task,), nodes=2)
    job.await_output("ready", 2)
    os.kill(int(job.read("srun")), number)
    job.await_output(": Killed", 2)
    eventually(lambda: not any(map(is_running, job.read("pids").split())))
    (job.folder / "end").touch()
    assert job.finish().lines[-2:] == ["free", "free"]


SAVES = "trap 'sleep 0.6; echo saved; exit 9' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null"


@pytest.mark.parametrize("before", ["", "exec"])
def test_on_a_stop_tasks_have_their_grace_and_their_last_words_are_kept(start, before):
    job = start(f'{before} srun -n2 -l -K sh -c "$1"; true', args=(SAVES,), nodes=2)
    job.await_output("ready", 2)
    assert {"0: saved", "1: saved"} <= set(job.stop().lines)
    assert os.listdir(job.folder) == ["out"]


def test_steps_that_outlast_the_script_are_stopped(run):
    script = 'srun -n2 sh -c "$1" >said & until [ "$(grep -c ready said)" = 2 ]; do sleep 0.05; done 2>/dev/null'
    done = run(script, args=(SAVES,), nodes=2)
    assert (done.read("said").count("saved"), sorted(os.listdir(done.folder))) == (2, ["out", "said"])


def test_the_mailbox_goes_before_a_job_that_ignores_a_stop_is_killed(start):
    job = start("trap '' TERM; echo ready; sleep 600", nodes=2, grace=2000)
    job.await_output("ready")
    job.nodes[0].signal_all()
    eventually(lambda: os.listdir(job.folder) == ["out"])
    assert job.nodes[0].process.poll() is None


@pytest.mark.parametrize("script", ["scontrol requeue 7_1", "srun -N1 -n1 -w n2 scontrol requeue $SLURM_JOB_ID"])
def test_a_requeue_is_in_the_first_nodes_log_before_scontrol_returns(run, script):
    done = run(f"{script} >/dev/null 2>&1; echo $?", nodes=2, array="1-2", task=1)
    assert (done.nodes[0].log, done.read()) == (runtime.REQUEUE_NOTE + b"0\n", "0\n")


def test_a_script_can_requeue_itself_during_a_stop(start):
    job = start("trap 'scontrol requeue 7; exit' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null")
    job.await_output("ready")
    assert job.stop().nodes[0].log == b"ready\n" + runtime.REQUEUE_NOTE


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_stop_at_any_stage_leaves_nothing_running(start, nodes):
    for delay in range(0, 300, 25):
        job = start("for i in 1 2 3; do echo in | srun -l cat; done", nodes=nodes)
        time.sleep(delay / 1000)
        job.nodes[0].signal_all()
        assert set(os.listdir(job.finish().folder)) <= {"out"}


def test_a_workers_stop_is_known_before_the_end_of_its_task_though_its_keeper_is_slow(start):
    job = start("srun -r1 -N1 -n1 sh -c 'trap \"exit 0\" TERM; echo up; while :; do sleep 0.1; done'", nodes=2)
    job.await_output("up")
    first, worker = job.nodes
    worker.process.send_signal(signal.SIGSTOP)
    worker.signal_all()
    with suppress(subprocess.TimeoutExpired):
        first.process.wait(1)
        first.finish()
    worker.process.send_signal(signal.SIGCONT)
    assert (first.finish(), worker.finish(is_stopped=True)) == (0, 143)
    assert Path(first.place.state, runtime.WORKER_STOPPED).exists()
