"""srun within a job. Expected values are those of Slurm 22.05 with the same allocation."""

import os
import pty
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import pytest

from jobtracker.steps import runtime
from tests.steps.nodes import AWKWARD, eventually

pytestmark = pytest.mark.slow

MORE = "Unable to create step for job 7: More processors requested than permitted"
# In two nodes with three tasks each: by rank, a task's node and its number there. Or what the error says.
LAYOUTS = {
    "": "n1:0 n1:1 n1:2 n2:0 n2:1 n2:2",
    "-n1": "n1:0",
    "-n 2": "n1:0 n2:0",
    "--ntasks 3": "n1:0 n1:1 n2:0",
    "-n5": "n1:0 n1:1 n1:2 n2:0 n2:1",
    "-n3 --dist=cyclic": "n1:0 n2:0 n1:1",
    "-n3 --tasks-per-node=2": "n1:0 n1:1 n2:0",
    "--ntasks-per-node=1": "n1:0 n1:1 n1:2 n2:0 n2:1 n2:2",
    "-w n2 -n1": "n2:0",
    "-w n[1-2] -n2": "n1:0 n2:0",
    "-x n1 -N1 -n2": "n2:0 n2:1",
    "-r1 -N1 -n1": "n2:0",
    "-On7": "n1:0 n1:1 n1:2 n1:3 n2:0 n2:1 n2:2",
    "-n2 -c2": "n1:0 n2:0",
    "-N1-2 -n1": "n1:0",
    "-N1": MORE,
    "-n7": MORE,
    "-n2 -c4": MORE,
    "-N3": "Only allocated 2 nodes asked for 3",
    "-x n1": "Only allocated 1 nodes asked for 2",
    "-x n1,n2": "Hostlist is empty!",
    "-r1": "incompatible with count of allocated nodes (1+2>2)",
    "-w n9": "Requested node configuration is not available",
    "--gpus=1": "Invalid generic resource (gres) specification",
    "--mem=100G": "Memory required by task is not available",
}
# The exit code and the first line.
MISTAKES = {
    "-n0 true": '255 srun: error: Invalid numeric value "0" for --ntasks.',
    "-n x true": '255 srun: error: Invalid numeric value "x" for --ntasks.',
    "": "1 srun: fatal: No command given to execute.",
    "--nt 1 true": "255 srun: option '--nt' is ambiguous; possibilities: '--ntasks' '--ntasks-per-core'",
    "--nope=1 true": "255 srun: unrecognized option '--nope=1'",
    "-y true": "255 srun: invalid option -- 'y'",
    "--label=1 true": "255 srun: option '--label' doesn't allow an argument",
    "--ntasks": "255 srun: option '--ntasks' requires an argument",
    "-n": "255 srun: option requires an argument -- 'n'",
    "--mpi=pmix true": "255 srun: error: --mpi=pmix is not supported",
    "true : true": "255 srun: error: Heterogeneous steps are not supported",
    "--multi-prog f": "255 srun: error: --multi-prog is not supported",
    "--jobid=8 true": "255 srun: error: --jobid=8 is not supported",
    "-t 1:x true": "255 srun: error: Invalid --time specification",
    "-o /proc/none/x true": "1 srun: error: Could not open stdout file: No such file or directory",
    "-i /proc/none/x true": "1 srun: error: Could not open stdin file: No such file or directory",
    "-n1 -o /proc/none/%t true": "1 slurmstepd-n1: error: Could not open stdout file /proc/none/0",
    "-n1 nope": "2 slurmstepd-n1: error: execve(): nope: No such file or directory",
    "-n1 /etc/passwd": "13 slurmstepd-n1: error: execve(): /etc/passwd: Permission denied",
}


def each(run, commands, **keys):
    """By command, its exit code and output."""
    done = run("".join(f"{command} >{n} 2>&1; echo $?\n" for n, command in enumerate(commands)), **keys)
    return [(int(code), done.read(str(n))) for n, code in enumerate(done.lines)]


@pytest.mark.heavy
def test_tasks_are_laid_out_as_in_slurm(run):
    task = "sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME:$SLURM_LOCALID'"
    results = each(run, [f"srun -Q {options} {task}" for options in LAYOUTS], nodes=2, tasks=3, mem=2**30)
    for (options, expected), (code, output) in zip(LAYOUTS.items(), results, strict=True):
        if expected.startswith("n"):
            assert (code, " ".join(line[2:] for line in sorted(output.splitlines()))) == (0, expected), options
        else:
            assert code == 1 and expected in output, options


def test_mistakes_get_slurms_line_and_exit_code(run):
    results = each(run, [f"srun {words}" for words in MISTAKES])
    for expected, (code, output) in zip(MISTAKES.values(), results, strict=True):
        assert f"{code} {output}".startswith(expected)


def test_it_gives_its_version(run):
    assert run("srun -V").lines == ["slurm 22.05.8"]


def test_a_task_has_slurms_variables(run):
    done = run("srun true; srun -n3 -c1 -J part sh -c '[ $SLURM_PROCID != 2 ] || env'", nodes=2, tasks=3)
    got = dict(line.removeprefix("SLURM_").split("=", 1) for line in done.lines if line.startswith("SLURM"))
    expected = (
        "PROCID=2 LOCALID=0 NODEID=1 GTIDS=2 NTASKS=3 NPROCS=3 NNODES=2 TASKS_PER_NODE=2,1 STEP_ID=1 STEPID=1 "
        "STEP_NODELIST=n1,n2 STEP_NUM_NODES=2 STEP_NUM_TASKS=3 STEP_TASKS_PER_NODE=2,1 DISTRIBUTION=block "
        "SLURMD_NODENAME=n2 CPUS_PER_TASK=1 CPUS_ON_NODE=1 JOB_NAME=part UMASK=0022 LAUNCH_NODE_IPADDR=127.0.0.1"
    )
    assert set(expected.split()) <= {f"{name}={value}" for name, value in got.items()}


def test_what_clients_pass_is_taken_in_silence(run):
    script = """#!/bin/bash -eu
        srun=$JOBTRACKER_SLURM/bin/srun
        env -i "$srun" -n1 --cpu-bind=q --cpus-per-task=2 --nodes=1 sh -c 'echo $SLURM_JOB_ID $SLURM_NTASKS'
        srun --unbuffered --output %j_%t.out --error %j_%t.err sh -c 'echo $SLURM_PROCID; echo e >&2'
        srun -n1 --output=t.out --error=t.err --wait=60 --kill-on-bad-exit=1 --export=ALL,K=V sh -c 'echo $K'
        srun --ntasks 1 -l --mpi=none --exclusive --mem=1 echo parsl
    """
    done = run(script)
    assert (done.code, done.lines) == (0, ["7 1", "0: parsl"])
    assert [done.read(name) for name in ("7_0.out", "7_1.out", "7_1.err", "t.out")] == ["0\n", "1\n", "e\n", "V\n"]
    assert "V" in done.log.split()


def test_an_ignored_option_is_noted_once(run):
    done = run("srun --hint=nomultithread true; srun --hint=nomultithread true")
    assert done.lines == ["srun: note: --hint is ignored: tasks are not bound to hardware."]


def test_another_node_gets_the_folder_arguments_and_changes(run):
    script = """
        mkdir "$1"; cd "$1"; export ADDED="$1" CHANGED=new state=mine; unset GONE; umask 077
        show='printf "[%s]" "$@" "${PWD##*/}" "$ADDED" $CHANGED ${GONE-gone} $TOKEN $state; umask'
        srun -N1 -n1 -w n2 sh -c "$show" sh "$1" ''
    """
    inherited = {"CHANGED": "old", "GONE": "here", "TOKEN": "s3cret"}
    done = run(script, args=(AWKWARD + "x",), nodes=2, inherited=inherited)
    assert done.read() == f"[{AWKWARD}x][][{AWKWARD}x][{AWKWARD}x][new][gone][s3cret][mine]0077\n"


def test_inherited_values_stay_off_the_shared_volume(start):
    job = start("until [ -e go ]; do sleep 0.05; done; ADDED=visible srun true", nodes=2, inherited={"T": "s3cret"})
    (inbox,) = eventually(lambda: list(job.folder.glob(".jobtracker-*/to.1")))
    job.nodes[1].process.send_signal(SIGSTOP)
    (job.folder / "go").touch()
    message = eventually(lambda: list(inbox.glob("[0-9]*.run")))[0].read_text()
    assert inbox.parent.stat().st_mode & 0o777 == 0o700
    job.nodes[1].process.send_signal(SIGCONT)
    assert "visible" in message and "s3cret" not in message
    assert (job.finish().code, sorted(os.listdir(job.folder))) == (0, ["go", "out"])


def test_export_chooses_the_variables(run):
    show = "sh -c 'echo $FOO/$BAR/$Z/$SLURM_JOB_ID'"
    exports = ("NONE", "FOO,Z=1", 'ALL,Z=\\"a,b\\"')
    done = run(
        "".join(f"srun -Q -n1 -w n2 --export={one} {show}\n" for one in exports),
        nodes=2,
        inherited={"FOO": "f", "BAR": "b"},
    )
    assert done.lines == ["///7", "f//1/7", 'f/b/"a,b"/7']


def test_input_goes_to_every_task_or_to_one(run):
    script = """
        echo in | srun -l cat | sort; echo one | srun -l -i 3 cat
        yes | srun head -n1 | wc -l; echo no | srun -i none cat
    """
    assert run(script, nodes=2).lines == ["0: in", "1: in", "2: in", "3: in", "3: one", "4"]


def test_large_binary_streams_cross_nodes_whole(run, tmp_path):
    (tmp_path / "data").write_bytes(data := os.urandom(2_000_000) + b"end")
    done = run('srun -N1 -n1 -w n2 sh -c "cat; echo bad >&2" <"$1" >copy', args=(str(tmp_path / "data"),), nodes=2)
    assert (done.folder / "copy").read_bytes() == data and done.lines == ["bad"]


@pytest.mark.parametrize("step", ["task", "-l task", "task 2>&1", "task 2>&1 >/dev/null"])
def test_tasks_go_on_when_their_reader_has_left(run, step):
    script = f"""
        printf '%s\\n' '#!/bin/sh -e' 'echo a; echo a >&2; until [ -e left ]; do sleep 0.1; done' \\
            'seq 50000; echo a >&2; touch done$SLURM_PROCID' >task; chmod +x task; exec 2>/dev/null
        {{ srun {step}; echo $? >code; }} | {{ read -r line; exec <&-; touch left; }}; cat code; echo done*
    """
    assert run(script, nodes=2).lines == ["0", "done0 done1 done2 done3"]


def test_files_are_for_a_step_a_node_or_a_task(run):
    script = """
        srun -n2 -o 'p-%J-%s-%t-%n-%N-%3t-%4J' echo a
        srun -o n-%n echo a; srun -o n-%n --open-mode=append echo b
        srun -n2 -l -o both sh -c 'printf a; printf "\\nb" >&2'
        srun -o none echo lost; srun -o 3 sh -c 'echo $SLURM_PROCID'
    """
    done = run(script, nodes=2)
    assert done.read("p-7.0-0-0-0-n1-000-0007.0") == done.read("p-7.0-0-1-1-n2-001-0007.0") == "a\n"
    assert done.read("n-0") == done.read("n-1") == "a\na\nb\nb\n"
    assert sorted(done.read("both").splitlines()) == ["0: a", "0: b", "1: a", "1: b"]
    assert done.lines == ["3"]


def test_the_highest_exit_code_is_sruns(run):
    done = run("srun sh -c '[ $SLURM_PROCID != 1 ] || kill -9 $$; exit $SLURM_PROCID'", nodes=2)
    ends = ["n1: task 1: Killed", "n2: task 2: Exited with exit code 2", "n2: task 3: Exited with exit code 3"]
    assert (done.code, sorted(done.lines)) == (137, [f"srun: error: {end}" for end in ends])


@pytest.mark.parametrize(
    ("options", "first", "code", "said"),
    [
        ("-K", "exit 5", 143, "srun: error: n2: task 3: Terminated"),
        pytest.param("-W1", "exit", 137, "srun: First task exited 1s ago", marks=pytest.mark.heavy),
        pytest.param("-t 0:1", ":", 143, "CANCELLED DUE TO TIME LIMIT", marks=pytest.mark.heavy),
    ],
)
def test_a_step_is_ended_early(run, options, first, code, said):
    done = run(f"srun {options} sh -c '[ $SLURM_PROCID != 0 ] || {first}; sleep 600'", nodes=2, grace=5000)
    assert done.code == code and said in done.read()


def test_steps_in_the_background_take_different_nodes(run):
    task = shlex.quote("touch $SLURMD_NODENAME; until [ -e n1 -a -e n2 ]; do sleep 0.05; done; echo $SLURM_STEP_ID")
    assert sorted(run(f"srun -N1 -n1 sh -c {task} & srun -N1 -n1 sh -c {task} & wait", nodes=2).lines) == ["0", "1"]


@pytest.mark.heavy
def test_steps_wait_for_cpus_and_get_gpus_of_their_own(run):
    task = shlex.quote("g=$CUDA_VISIBLE_DEVICES; mkdir $g && sleep 0.2 && rmdir $g && echo $g")
    script = f"for i in 1 2 3 4 5 6 7 8; do srun -Q -n1 --exact --gres=gpu:1 sh -c {task} & done; wait"
    done = run(script, tasks=4, gpus=2)
    assert len(done.lines) == 8 and set(done.lines) == {"0", "1"}


def test_a_busy_node_refuses_an_immediate_step_and_takes_an_overlapping_one(run):
    script = """srun sh -c 'touch up; until [ -e done ]; do sleep 0.05; done' &
        until [ -e up ]; do sleep 0.05; done; srun -I0 true; srun -n1 --overlap touch done; wait"""
    assert "Unable to create step for job 7: Requested nodes are busy" in run(script).lines[0]


def test_gpus_are_bound_to_tasks(run):
    show = "sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES'"
    script = (
        f"srun --gpus-per-task=2 {show} | sort; srun -n1 {show}; srun -n1 --gres=none {show}; srun -n1 -G a100:3 {show}"
    )
    assert run(script, gpus=4).lines == ["0:0,1", "1:2,3", "0:0,1,2,3", "0:", "0:0,1,2"]


def test_a_task_on_a_worker_can_start_a_step(run):
    done = run("srun -N1 -n1 -w n2 srun -N2 -n2 sh -c 'echo $SLURM_STEP_ID $SLURMD_NODENAME'", nodes=2)
    assert sorted(done.lines) == ["1 n1", "1 n2"]


def test_a_program_is_found_in_the_working_folder_whatever_its_name(run):
    done = run("printf '#!/bin/sh\\necho $1' >a=b; chmod +x a=b; srun -n1 a=b found; srun -n1 -D /proc pwd")
    assert done.lines == ["found", "/proc"]


def test_pty_makes_srun_the_one_task(run):
    done = run("echo $$; exec srun --pty sh -c 'echo $$ $SLURM_NTASKS; exit 4'", nodes=2)
    assert (done.code, done.lines[1]) == (4, f"{done.lines[0]} 4")


def test_a_job_on_a_terminal_lets_go_of_it_with_no_signal(run):
    done = run("[ ! -t 0 ] || exec srun --pty sh -c 'test -t 0 -a -t 1 && echo terminal'", batch={"output": None})
    place = done.nodes[0].place
    for path in Path(place.state).iterdir():
        path.unlink()
    ours, theirs = pty.openpty()
    streams, seen = dict.fromkeys(("stdin", "stdout", "stderr"), theirs), b""
    env = {"PATH": f"{Path(place.shell).parent}:/usr/bin:/bin"}
    subprocess.run(runtime.start_command(place), cwd=done.folder, env=env, check=True, **streams)
    os.close(theirs)
    eventually(lambda: not done.nodes[0].pids())
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(100):
            seen += chunk
    assert seen == b"terminal\r\n"


@pytest.mark.heavy
def test_many_tasks_have_aligned_labels(run):
    done = run("srun -l sh -c 'printf $SLURM_LOCALID'", nodes=4, tasks=16)
    assert sorted(done.lines) == [f"{rank:2}: {rank % 16}" for rank in range(64)]


@pytest.mark.needs("dash")
@pytest.mark.parametrize("shell", ["dash"])
def test_processes_that_a_task_starts_as_it_is_signalled_get_the_signal_too(run):
    """Any that missed it would hold the step's output open for the whole grace. bash blocks signals while it forks."""
    fails = "until [ -e up ]; do sleep 0.01; done; exit 5"
    pause = "j=0; while [ $((j += 1)) -lt 1000 ]; do :; done"
    forks = f"true >up; i=0; while [ $((i += 1)) -lt 500 ]; do sleep 60 & {pause}; done; wait"
    task = shlex.quote(f"if [ $SLURM_PROCID = 0 ]; then {fails}; else {forks}; fi")
    assert run(f"srun -K sh -c {task}", nodes=2, tasks=1).code == 143
