"""How a batch script starts: its variables, its files and its prologue. Expected values are Slurm 22.05's."""

import os
import subprocess

import pytest

from jobtracker.steps import runtime
from tests.steps.nodes import AWKWARD, eventually

DUMP = "#!/bin/sh\ncat /proc/$$/environ\n"


def variables(run):
    return dict(entry.split("=", 1) for entry in run.read().split("\0")[:-1])


def test_it_has_slurms_variables_and_no_others(run):
    got = variables(done := run(DUMP, nodes=2))
    slurms = {name.removeprefix("SLURM_"): value for name, value in got.items() if name.startswith("SLURM")}
    assert slurms == {
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID", "GTIDS", "PRIO_PROCESS"), "0"),
        **dict.fromkeys(("JOB_ID", "JOBID"), "7"),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST"), "n1,n2"),
        **dict.fromkeys(("SLURMD_NODENAME", "TOPOLOGY_ADDR"), "n1"),
        "JOB_NUM_NODES": "2",
        "NTASKS": "4",
        "NTASKS_PER_NODE": "2",
        "NODE_ALIASES": "(null)",
        "JOB_USER": "ann",
        "JOB_UID": str(os.getuid()),
        "JOB_GID": str(os.getgid()),
        "TASK_PID": str(done.nodes[0].process.pid),
        "TOPOLOGY_ADDR_PATTERN": "node",
    }
    others = got.keys() - {"SHLVL", "_", "JOBTRACKER_TEST_NODE", "JOB_COMPLETION_INDEX"}
    expected = {"ENVIRONMENT", "HOSTNAME", "TMPDIR", "PATH", "PWD", "JOBTRACKER_SLURM"}
    assert {name for name in others if not name.startswith("SLURM")} == expected


@pytest.mark.parametrize(
    ("array", "task", "expected"),
    [
        ("1-7:3%2", 4, "7000000004 7 4 3 1 7 3"),
        ("1-7:3", 7, "7 7 7 3 1 7 3"),
        ("2,4,6", 2, "7000000002 7 2 3 2 6 1"),
    ],
)
def test_an_arrays_task_knows_the_array(run, array, task, expected):
    names = "JOB_ID ARRAY_JOB_ID ARRAY_TASK_ID ARRAY_TASK_COUNT ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP".split()
    got = variables(run(DUMP, array=array, task=task))
    assert " ".join(got[f"SLURM_{name}"] for name in names) == expected


def test_inherited_values_arrive_whole_whatever_their_names(run):
    names = "TOKEN IFS OPTIND UID SHELLOPTS LC_ALL PS1 RANDOM a.b-c state folder value output file environment _jt_name"
    inherited = dict.fromkeys(names.split(), AWKWARD) | {"EMPTY": "", "BIG": "x'\n" * 3000}
    got = variables(run("#!/bin/cat /proc/self/environ\n", inherited=inherited, env={"host": "own", "TOKEN": "pod's"}))
    assert {name: got[name] for name in inherited} == inherited
    assert got["host"] == "own"


def test_an_inherited_function_reaches_bash_and_not_the_plumbing(run):
    inherited = {"BASH_FUNC_module%%": "() { echo loaded $1\n}", "BASH_FUNC_mkdir%%": "() { exit 9\n}"}
    done = run("#!/bin/bash\nmodule a; srun -N2 -n2 bash -c 'module b'", inherited=inherited, nodes=2)
    assert done.lines == ["loaded a", "loaded b", "loaded b"]


def test_the_jobs_own_variables_win_and_path_has_all_three_parts(run):
    inherited = {"JOBTRACKER_JOB_ID": "1", "PATH": "/mine", "TMPDIR": "/proc/none", "OMPI_X": "mine", "OMPI_Y": "mine"}
    done = run(DUMP, inherited=inherited, env={"JOBTRACKER_JOB_ID": "7", "OMPI_X": "pod's"}, launcher="mpi")
    got, place = variables(done), done.nodes[0].place
    assert [got[name] for name in ("JOBTRACKER_JOB_ID", "TMPDIR", "OMPI_X", "OMPI_Y")] == ["7", "/tmp", "pod's", "mine"]
    assert got["PATH"] == f"{place.folder}/bin:/mine:{os.path.dirname(place.shell)}:/usr/bin:/bin"
    assert (got["OMPI_MCA_plm"], got["HYDRA_RMK"]) == ("^slurm", "user")


def test_only_one_file_has_inherited_values(run):
    done = run("true")
    place = done.nodes[0].place
    with_secret = runtime.files(done.job, place, {"TOKEN": "s3cret", "PATH": "s3cret"})
    assert [name for name, text in with_secret.items() if "s3cret" in text] == ["variables.sh"]
    assert with_secret.keys() == runtime.files(done.job, place, {}).keys()


def test_arguments_exit_code_and_umask_are_the_scripts(run):
    done = run('printf "[%s]" "$@"; umask; exit 42', args=(AWKWARD, "", "-x"), batch={"umask": 0o027})
    assert (done.code, done.read()) == (42, f"[{AWKWARD}][][-x]0027\n")
    assert (done.folder / "out").stat().st_mode & 0o777 == 0o640
    assert os.listdir(done.folder) == ["out"]


def test_output_is_in_the_file_and_the_log_to_its_last_byte(run, tmp_path):
    (tmp_path / "data").write_bytes(data := os.urandom(3_000_000) + b"no newline")
    done = run('sleep 0 & wait; cat "$1"', args=(str(tmp_path / "data"),), folder="a \\b%j'\nc")
    assert (done.folder / "out").read_bytes() == data == done.nodes[0].log


@pytest.mark.parametrize(
    ("pattern", "task", "name"),
    [
        ("%x-%j-%J-%A-%a-%u-%N-%n-%t-%4j-%%", None, "job-7-7-7-4294967294-ann-n1-0-0-0007-%"),
        ("new/%A_%a/%s-%4a-%3s-%12A-%z-%", 1, "new/7_1/batch-0001-batch-0000000007-%z-%"),
        ("d-\\%j", None, "d-%j"),
    ],
)
def test_patterns_name_the_file(run, pattern, task, name):
    done = run("echo hi", batch={"output": pattern}, task=task, array="1-2" if task else None)
    assert done.read(name) == "hi\n"


@pytest.mark.parametrize(("append", "expected"), [(False, "1\n"), (True, "old\n1\n")])
def test_a_later_attempt_empties_its_file_unless_it_appends(run, tmp_path, append, expected):
    (path := tmp_path / "out").write_text("old\n")
    run("echo $SLURM_RESTART_COUNT", attempts=2, batch={"output": str(path), "append": append})
    assert path.read_text() == expected


def test_errors_and_input_have_their_own_files(run, tmp_path):
    (tmp_path / "in-7").write_text("given\n")
    done = run("cat; echo bad >&2", batch={"error": "err", "input": f"{tmp_path}/in-%j"})
    assert (done.read(), done.read("err"), sorted(done.log.split())) == ("given\n", "bad\n", ["bad", "given"])


@pytest.mark.parametrize(("key", "stream"), [("output", "stdout"), ("error", "stderr"), ("input", "stdin")])
def test_a_file_that_cannot_be_opened_fails_the_job(run, key, stream):
    done = run("touch ran", batch={key: "/proc/none/x"})
    assert f"Could not open {stream} file /proc/none/x: No such file or directory" in done.log
    assert done.code == 1 and not (done.folder / "ran").exists()


def test_without_an_output_file_the_streams_are_left_alone(start):
    job = start('exec srun -n1 "$@"', args=("cat",), batch={"output": None}, stdin=subprocess.PIPE)
    with job.nodes[0].process.stdin as stdin:
        stdin.write(b"piped")
    assert (job.finish().code, job.log, os.listdir(job.folder)) == (0, "piped", [])


def test_a_missing_interpreter_is_named(run):
    done = run("#!/no/such\n")
    assert (done.code, done.lines) == (2, ["slurmstepd-n1: error: execve(): /no/such: No such file or directory"])


@pytest.mark.parametrize("first", ["#!/bin/sh -eu", "#!/bin/bash -e", "#!/usr/bin/env -S bash -e -u"])
def test_the_prologue_runs_in_the_scripts_shell(run, first):
    prologue = 'false; module() { echo "loaded $1$UNSET_TOO"; }; UNSET_TOO=$UNSET'
    done = run(f'{first}\nmodule "$1"; echo "$0"; false; echo on', args=("a b",), batch={"prologue": prologue})
    assert (done.code, done.lines) == (1, ["loaded a b", done.nodes[0].place.script])


def test_the_prologue_gives_another_interpreter_its_variables(run):
    done = run("#!/bin/cat /proc/self/environ\n", batch={"prologue": "export LOADED=1"})
    assert variables(done)["LOADED"] == "1"


def test_a_failed_prologue_keeps_the_script_from_running(run):
    done = run("echo ran", batch={"prologue": "(exit 3)"})
    assert done.code == 3 and "prologue failed with exit code 3" in done.read() and "ran" not in done.lines


def test_a_login_shell_still_finds_srun(run, tmp_path):
    (tmp_path / ".bash_profile").write_text("PATH=/usr/bin:/bin; greet() { echo hello; }")
    done = run("#!/bin/bash -l\ngreet; srun -n1 echo task", inherited={"HOME": str(tmp_path)})
    assert done.lines[-2:] == ["hello", "task"]


def test_last_words_after_a_stop_are_kept(start):
    job = start("trap 'sleep 0.2; echo saved; exit 5' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null")
    job.await_output("ready")
    assert (job.stop().code, job.lines, job.log) == (5, ["ready", "saved"], "ready\nsaved\n")


def test_a_stop_while_it_waits_for_a_node_leaves_no_mailbox(start):
    job = start("echo ran", nodes=2, workers=0)
    eventually(lambda: (job.folder / "out").exists())
    assert (job.stop().read(), os.listdir(job.folder)) == ("", ["out"])


def test_a_node_that_never_joins_fails_the_job(run, monkeypatch):
    monkeypatch.setattr(runtime, "WORKER_PATIENCE_SECONDS", 0)
    done = run("echo ran", nodes=2, workers=0)
    assert done.code == 1 and "The node n2 has not joined the job" in done.read()


def test_a_name_that_does_not_resolve_is_warned_of(run, monkeypatch):
    monkeypatch.setattr(runtime, "NAME_PATIENCE_SECONDS", 0)
    done = run("echo ran", nodes=2, hosts=("n1", "nameless"))
    assert "the name nameless does not resolve" in done.lines[0] and done.lines[1] == "ran"


def test_a_worker_can_run_a_command_with_the_jobs_variables(run):
    place = run("true", nodes=2, inherited={"TOKEN": "t"}).nodes[1].place
    command = [*runtime.within_command(place), "sh", "-c", "echo $TOKEN $SLURMD_NODENAME"]
    assert subprocess.check_output(command, env={"JOB_COMPLETION_INDEX": "0"}) == b"t n2\n"


def test_a_bash_script_is_run_and_not_sourced_after_a_prologue_and_its_own_bash_env(run, tmp_path):
    (own := tmp_path / "own.sh").write_text("OWN=read")
    script = (
        '#!/bin/bash -e\n(return 0 2>/dev/null) || module "$OWN"\nbash -c \'echo "$OWN $BASH_ENV"\'\nfalse\necho on'
    )
    done = run(script, inherited={"BASH_ENV": str(own)}, batch={"prologue": 'module() { echo "loaded $1"; }'})
    assert (done.code, done.lines) == (1, ["loaded read", f"read {own}"])


def test_a_folder_is_made_whatever_the_names_above_and_within_it(run):
    done = run("echo a", folder="~a$b", batch={"output": "logs/new/$out"})
    assert (done.code, done.read("logs/new/$out")) == (0, "a\n")


def test_no_folder_is_made_for_a_name_that_a_shell_should_have_expanded(run):
    done = run("true", batch={"output": "~/out"})
    assert (done.code, os.listdir(done.folder)) == (1, [])
