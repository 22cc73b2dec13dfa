"""A job from `sbatch` on this machine, from its submission to the removal of its submitter's variables."""

import os
import signal
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from jobtracker.domain.explanations import EXPLANATIONS, FOR_BATCH_JOBS
from jobtracker.domain.states import Reason
from tests.support.lab import eventually, stop
from tests.support.terminal import OnTerminal

pytestmark = pytest.mark.slow

TOKEN = "hunter2-8f3a1c"


def files_holding(folder, text):
    found = []
    for path in folder.rglob("*"):
        try:
            found += [path] if path.is_file() and path.name != "ballast" and text.encode() in path.read_bytes() else []
        except FileNotFoundError:
            continue
    return found


def is_unattended(lab):
    with lab.home.lock("unattended") as taken:
        return not taken


def test_it_runs_with_no_daemon_and_the_reconciler_then_leaves(slurm):
    done = slurm("sbatch", "--wrap", "echo out; echo err >&2; exit 3")
    assert (done.out, done.err) == ("Submitted batch job 1\n", "")
    assert slurm.lab.outcome("1") == ("FAILED", "ExitCode", 3)
    assert slurm.read("slurm-1.out") == slurm.lab.log("1") == "out\nerr\n"
    eventually(lambda: not is_unattended(slurm.lab))
    assert (slurm.lab.home.root / "unattended.log").read_text() == ""


@pytest.mark.heavy
def test_that_reconciler_waits_for_a_begin_time_and_gives_way_to_a_daemon(slurm):
    soon, late = slurm.sbatch("true", "--begin=now+3"), slurm.sbatch("true", "--begin=now+1hour")
    assert slurm.lab.outcome(soon)[0] == "SUCCEEDED"
    assert is_unattended(slurm.lab)
    slurm.lab.daemon()
    eventually(lambda: not is_unattended(slurm.lab))
    assert slurm.lab.job(late)["reason"] == "BeginTime"


def test_the_environment_reaches_every_task_and_is_then_gone(slurm):
    lab = slurm.lab
    job = slurm.sbatch('printf %s "$TOKEN" | wc -c', "--array=0-1", "--hold", env={"TOKEN": TOKEN})
    (held,) = files_holding(lab.home.root, TOKEN)
    assert (held.parent, stat.S_IMODE(held.stat().st_mode)) == (lab.home.environments, 0o600)
    slurm.forked("scontrol", "release", f"{job}_0")
    lab.ended(f"{job}_0")
    eventually(lambda: not is_unattended(lab))
    assert files_holding(lab.home.root, TOKEN) == [held]
    slurm.forked("scontrol", "release", f"{job}_1")
    lab.ended(f"{job}_1")
    eventually(lambda: not files_holding(lab.home.root, TOKEN))
    assert [lab.log(f"{job}_{task}").strip() for task in (0, 1)] == [str(len(TOKEN))] * 2


def test_cancelling_a_waiting_job_removes_its_environment_with_no_reconciler(slurm):
    job = slurm.sbatch("true", "--hold", env={"TOKEN": TOKEN})
    eventually(lambda: not is_unattended(slurm.lab))
    slurm.lab.run("cancel", job)
    assert files_holding(slurm.lab.home.root, TOKEN) == []


@pytest.mark.heavy
def test_a_job_sees_the_account_that_it_was_given_while_it_waited(slurm):
    job = slurm.sbatch("echo $SLURM_JOB_ACCOUNT", "--hold", "--account=old")
    slurm.forked("scontrol", "update", f"JobId={job}", "Account=new")
    slurm.forked("scontrol", "release", job)
    slurm.awaits(f"slurm-{job}.out", "new\n")


def test_a_dependency_on_no_job_stores_nothing(slurm):
    done = slurm.forked("sbatch", "--dependency=afterok:9", "--wrap=true", code=1, env={"TOKEN": TOKEN})
    assert done.err.splitlines()[0] == "sbatch: error: Batch job submission failed: Job dependency problem"
    assert slurm.lab.json("history") == files_holding(slurm.lab.home.root, TOKEN) == []


def test_a_job_whose_environment_is_lost_fails_and_does_not_run_without_it(slurm):
    job = slurm.sbatch("touch ran", "--hold")
    (file,) = slurm.lab.home.environments.iterdir()
    file.unlink()
    slurm.forked("scontrol", "release", job)
    ended = slurm.lab.ended(job)
    assert (ended["state"], ended["reason"]) == ("FAILED", "ContainerConfig")
    assert "submit it again" in ended["message"]
    assert not (slurm.folder / "ran").exists()


def test_a_pass_removes_the_environment_of_a_submission_that_was_never_stored(lab):
    lab.sh("true", "--hold")
    lab.home.environments.mkdir()
    for name in ("1-otherstore", "2-bcdfghjklm", ".3-bcdfghjklm.0a1b"):
        (lab.home.environments / name).write_text("{}")
    lab.run("reconcile")
    assert os.listdir(lab.home.environments) == []


@pytest.mark.parametrize("then", ["sleep 600", "exit 0", "exit 7"])
@pytest.mark.heavy
def test_requeue_from_inside_is_a_new_attempt_however_the_first_ends(slurm, then):
    script = f'echo "run ${{SLURM_RESTART_COUNT-none}}"; [ "$SLURM_RESTART_COUNT" ] && exit; scontrol requeue 1; {then}'
    job = slurm.lab.ended(slurm.sbatch(script, "--open-mode=append"))
    assert [(one["state"], one["reason"]) for one in job["attempts"]] == [
        ("SUSPENDED", "Requeued"),
        ("SUCCEEDED", None),
    ]
    assert [line for line in slurm.read("slurm-1.out").splitlines() if line.startswith("run")] == ["run none", "run 1"]


SIGNALLED = """
trap 'echo shell >> got' USR1
srun sh -c 'trap "echo task >> got" USR1; touch ready; until [ -e over ]; do sleep 0.1; done' &
until wait; do :; done"""


@pytest.mark.parametrize(("warning", "who"), [("USR1@57", "task\n"), ("B:USR1@57", "shell\n")])
@pytest.mark.heavy
def test_a_warning_goes_to_the_tasks_or_with_b_to_the_shell(slurm, warning, who):
    job = slurm.sbatch(SIGNALLED, "--time=1", f"--signal={warning}")
    slurm.awaits("got", who)
    (slurm.folder / "over").touch()
    assert slurm.lab.outcome(job)[0] == "SUCCEEDED"
    assert slurm.read("got") == who


def test_scancel_signals_the_tasks_or_the_shell(slurm):
    job = slurm.sbatch(SIGNALLED)
    slurm.awaits("ready")
    slurm.lab.until(job, state="RUNNING")
    slurm.forked("scancel", job, "--signal", "USR1")
    slurm.awaits("got", "task\n")
    slurm.forked("scancel", "--batch", "--signal=USR1", job)
    slurm.awaits("got", "shell\n")
    (slurm.folder / "over").touch()
    assert slurm.lab.outcome(job)[0] == "SUCCEEDED"
    assert slurm.read("got") == "task\nshell\n"


@pytest.mark.heavy
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_job_ends_with_its_srun(slurm, number):
    lab = slurm.lab
    srun = lab.start("slurm", "srun", "sh", "-c", "echo up; sleep 600", stdin=subprocess.DEVNULL)
    assert srun.stdout.readline() == b"up\n"
    assert stop(srun, number) == 128 + number
    assert lab.outcome("1")[0] == "CANCELLED"


def test_why_and_exec_suit_a_batch_job(slurm):
    job = slurm.sbatch("touch up; until [ -e over ]; do sleep 0.1; done; exit 3", env={"COLOUR": "blue"})
    slurm.awaits("up")
    slurm.lab.until(job, state="RUNNING")
    assert slurm.lab.run("exec", job, "--", "sh", "-c", "echo $COLOUR $SLURM_JOB_ID; touch over").out == "blue 1\n"
    slurm.lab.ended(job)
    assert slurm.lab.json("why", job)["remedy"] == "Read `jobtracker logs 1`, then submit it again."


def test_no_remedy_for_a_batch_job_is_a_command_that_it_refuses():
    remedies = {reason: one.remedy for reason, one in EXPLANATIONS.items()} | FOR_BATCH_JOBS
    assert [reason for reason, text in remedies.items() if "rerun" in text] == [Reason.CODE_NOT_SENT]


@pytest.mark.heavy
@pytest.mark.parametrize("where", ["sbatch", "srun"])
def test_output_that_its_file_has_no_room_for_fails_the_job(slurm, where):
    (slurm.folder / "full").symlink_to("/dev/full")
    job = slurm.sbatch("echo 42", "--output=full") if where == "sbatch" else slurm.sbatch("srun --output=full echo 42")
    ended = slurm.lab.ended(job)
    assert ended["state"] == "FAILED"
    assert "is incomplete" in ended["message"]
    assert "42\n" in slurm.lab.log(job)


@pytest.mark.heavy
def test_polling_starts_a_reconciler_once_the_daemon_has_gone(slurm):
    daemon = slurm.lab.daemon()
    first = slurm.sbatch("until [ -e over ]; do sleep 0.1; done")
    second = slurm.sbatch("true", f"--dependency=afterok:{first}")
    stop(daemon)
    (slurm.folder / "over").touch()
    eventually(lambda: slurm("sacct", "-nXPo", "state", "-j", second).out == "COMPLETED\n")


@pytest.mark.heavy
def test_a_job_that_may_not_be_requeued_is_not_suspended_once_it_runs(slurm):
    job = slurm.sbatch("sleep 600", "--no-requeue")
    slurm.lab.until(job, state="RUNNING")
    assert "would run again" in slurm.lab.run("suspend", job, code=2).err


@pytest.mark.heavy
def test_a_terminal_keeps_the_jobs_tasks_and_leaves_no_process(slurm):
    lab = slurm.lab
    with closing(OnTerminal([slurm.links / "srun", "-n4", "--pty", "sh"], env=lab.env, cwd=slurm.folder)) as shell:
        shell.ready().type('nohup sleep 600 & echo $! >pid; echo "n=$SLURM_NTASKS,$(srun echo | wc -l)"; exit\n')
        shell.expect("n=4,4")
        assert shell.wait() == 0
    status = Path(f"/proc/{slurm.read('pid').strip()}/stat")
    eventually(lambda: not status.exists() or ") Z " in status.read_text())
