"""What a step's tasks leave running ends with the step, as in Slurm."""

import shlex

import pytest

from tests.steps.nodes import eventually, is_running

pytestmark = pytest.mark.heavy

# It saves on SIGTERM, and goes on.
STAYS = "trap 'echo saved' TERM; echo $$ >>pids; echo ready; while :; do sleep 0.05; done 2>/dev/null"


@pytest.fixture(params=["setsid", "no setsid"])
def sessions(request):
    """The start of a script. Some images have no `setsid`, so their tasks have no sessions of their own."""
    return "" if request.param == "setsid" else "srun -N1 -n1 -w n2 sh forget; sh forget; "


def run_steps(start, script, *args, **keys):
    """Returns the job once nothing that is named in `pids` runs, while its script goes on."""
    forget = shlex.quote('echo setsid= >>"${JOBTRACKER_SLURM%/*}/state/node.sh"')
    wait = "echo over; until [ -e end ]; do sleep 0.05; done"
    job = start(f"echo {forget} >forget; {script}; {wait}", args=args, nodes=2, tasks=1, **keys)
    job.await_output("over")
    pids = job.read("pids").split()
    assert pids and not any(map(is_running, pids))
    (job.folder / "end").touch()
    return job.finish()


@pytest.mark.parametrize("leftover", ["sleep 600", "setsid sleep 600", "env -i sleep 600"])
def test_a_step_returns_once_its_tasks_have_ended(start, leftover):
    done = run_steps(start, 'srun -l sh -c "$1"; echo $?', f"{leftover} & echo $! >>pids", grace=600_000)
    assert done.lines == ["0", "over"]


def test_a_child_that_outlasts_its_task_has_one_sigterm_and_its_grace(start, sessions):
    task = 'sh -c "$0" & until [ "$(cat pids | wc -l)" = 2 ]; do sleep 0.05; done 2>/dev/null; exit $SLURM_PROCID'
    done = run_steps(start, f'{sessions}srun -K sh -c "$1" "$2"; echo $?', task, STAYS, grace=2000)
    assert done.lines.count("saved") == 2


def test_the_time_limit_reaches_a_process_that_has_lost_its_parent(start, sessions):
    task = "(sleep 600 & echo $! >>pids); sleep 600"
    done = run_steps(start, f'{sessions}srun -t 0:1 sh -c "$1"; echo $?', task, grace=600_000)
    assert done.lines[-2:] == ["143", "over"]


def test_a_job_that_is_stopped_sends_no_second_sigterm(start):
    saves = "trap 'echo saving; sleep 1; n=1' TERM; echo ready; until [ $n ]; do sleep 0.05; done 2>/dev/null"
    job = start('srun sh -c \'sh -c "$0"; true\' "$1"', args=(saves,), nodes=2, tasks=1)
    job.await_output("ready", 2)
    assert job.stop().lines.count("saving") == 2


def test_the_reader_of_a_pipe_may_pass_on_what_was_written(run):
    task = 'f=pipe$SLURM_PROCID; mkfifo $f; sh -c "sleep 1; cat" <$f & echo kept >$f'
    assert run('srun sh -c "$1"', args=(task,), nodes=2, tasks=1).lines == ["kept", "kept"]


def test_a_reader_that_takes_too_long_is_stopped_and_named(run):
    task = "f=pipe$SLURM_PROCID; mkfifo $f; sleep 600 <$f & echo lost >$f"
    lines = run('srun sh -c "$1"; echo $?', args=(task,), nodes=2, tasks=1, grace=4000).lines
    told = "srun: warning: {}: sleep was stopped, as it still read a pipe 2 s after the tasks had ended."
    assert {told.format("n1"), told.format("n2")} <= set(lines) and lines[-1] == "0"


def test_another_steps_processes_are_left_alone(run):
    other = "touch up; until [ -e go ]; do sleep 0.05; done; echo alive"
    script = (
        'srun -n1 sh -c "$1" & until [ -e up ]; do sleep 0.05; done; srun --overlap sh -c "sleep 600 &"; touch go; wait'
    )
    assert run(script, args=(other,)).lines == ["alive"]


def test_a_daemon_that_mpi_has_started_may_go_into_the_background(start):
    daemon = "sleep 600 >/dev/null 2>&1 & echo $! >pid"
    job = start('sh "$JOBTRACKER_SLURM/rsh" n2 "$1"; echo over; sleep 600', args=(daemon,), nodes=2)
    job.await_output("over")
    pid = job.read("pid").strip()
    assert is_running(pid)
    job.stop()
    eventually(lambda: not is_running(pid))
