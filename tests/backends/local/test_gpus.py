"""`[local] gpus`: which local job gets which GPU."""

import os
import signal

import pytest

from tests.support.gpus import FakeGpus
from tests.support.lab import eventually

SHOW = 'echo "${CUDA_VISIBLE_DEVICES-unset}/${CUDA_DEVICE_ORDER-unset}"'
# It goes on until its own file appears.
HOLD = f"{SHOW}; until [ -e end-$JOBTRACKER_JOB_ID ]; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def two_gpus(lab):
    lab.env = FakeGpus(lab.folder / "gpus", 4).env(lab.env)
    lab.configure(local={"gpus": [3, 1]})


def without_gpus(lab):
    lab._settings["local"].pop("gpus")
    lab.configure()


def gpus_seen(lab, job):
    return eventually(lambda: lab.log(job)).partition("/")[0]


def test_a_job_sees_the_gpus_that_it_asks_for_and_no_others(lab):
    lab.configure(defaults={"gpus": 1}, profile={"both": {"gpus": 2}}, gpu={"any": {"rate": 9}})
    jobs = [lab.sh(SHOW, *options) for options in (["--gpus", 1], ["-p", "both"], [])]
    lab.settle()
    assert [lab.log(job) for job in jobs] == ["3/PCI_BUS_ID\n", "3,1/PCI_BUS_ID\n", "/unset\n"]
    assert [lab.job(job)["attempts"][0]["gpus_allocated"] for job in jobs] == [1, 2, 0]
    assert "gpu_type" not in lab.job(jobs[0])["spec"] and not os.listdir(lab.home.attempts)


def test_without_the_setting_the_variable_is_left_alone(lab):
    without_gpus(lab)
    lab.configure(defaults={"gpus": 1})
    plain, own = lab.sh(SHOW), lab.sh(SHOW, "-e", "CUDA_VISIBLE_DEVICES=7")
    lab.settle()
    assert (lab.log(plain), lab.log(own)) == ("unset/unset\n", "7/unset\n")
    assert "Add --image, or set `[local] gpus`" in lab.run("submit", "--gpus", 1, "true", code=2).err


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("--gpus 3", "it asks for 3 GPUs, and `[local] gpus` has 2"),
        ("--gpus a100:1", "only a cluster job can have a type"),
        ("-e CUDA_VISIBLE_DEVICES=0", "the tracker sets CUDA_VISIBLE_DEVICES"),
        ("--gpus 1 -e CUDA_DEVICE_ORDER=FASTEST_FIRST", "the tracker sets CUDA_DEVICE_ORDER"),
    ],
)
def test_what_cannot_be_honoured_is_refused(lab, options, error):
    assert error in lab.run("submit", *options.split(), "true", code=2).err


def test_the_sites_own_variable_gives_way_with_a_note(lab):
    lab.configure(defaults={"env": {"CUDA_VISIBLE_DEVICES": "0"}})
    assert "not used: the config's CUDA_VISIBLE_DEVICES" in lab.run("run", "--gpus", 1, "--", "sh", "-c", SHOW).err
    assert gpus_seen(lab, "1") == "3"


@pytest.mark.parametrize(
    ("gpus", "error"),
    [
        (0, "Give 1 to 1,024"),
        (10**9, "from 0 to 1,024"),
        ("0,1", "neither a count nor a list"),
        (True, "neither a count nor a list"),
        ([1, "01"], "has 1 twice"),
        (["GPU-1234"], "neither a GPU's index nor its UUID"),
        ([0, FakeGpus.uuid(0)], "only indexes, or only UUIDs"),
    ],
)
def test_a_setting_that_could_name_a_gpu_twice_or_not_at_all_is_refused(lab, gpus, error):
    lab.configure(local={"gpus": gpus})
    refusal = lab.run("submit", "true", code=2).err
    assert "local.gpus" in refusal and error in refusal


@pytest.mark.heavy
def test_jobs_queue_for_gpus_from_pass_to_pass_and_others_go_by(lab):
    first, second, third = (lab.sh(HOLD, "--gpus", 1) for _ in range(3))
    plain = lab.sh(SHOW)
    lab.until(plain, passes=True, state="SUCCEEDED")
    lab.until(second, passes=True, state="RUNNING")
    assert (gpus_seen(lab, first), gpus_seen(lab, second), lab.job(third)["reason"]) == ("3", "1", "Queued")
    [user] = lab.json("top")["users"]
    assert (user["gpus_requested"], user["gpus_allocated"]) == (3, 2)
    assert lab.run("exec", second, "--", "sh", "-c", SHOW).out == "1/PCI_BUS_ID\n"
    lab.write(f"end-{second}", "")
    lab.until(third, passes=True, state="RUNNING")
    assert gpus_seen(lab, third) == "1" and lab.json("report")[0]["gpu_hours"] > 0


@pytest.mark.heavy
@pytest.mark.parametrize("kills_supervisor", [False, True])
def test_work_that_was_given_up_keeps_its_gpus_for_as_long_as_it_runs(lab, kills_supervisor):
    first = lab.sh(f"trap '' TERM; echo $PPID > supervisor; {HOLD}", "--gpus", 2, "--grace", "10m")
    second = lab.sh(SHOW, "--gpus", 1)
    lab.daemon()
    assert gpus_seen(lab, first) == "3,1"
    if kills_supervisor:
        os.kill(int((lab.folder / "supervisor").read_text()), signal.SIGKILL)
    lab.run("cancel", "--force", first)
    lab.until(second, message=f"waiting for GPUs that are still held by job {first}")
    lab.write(f"end-{first}", "")
    assert lab.outcome(second)[0] == "SUCCEEDED" and gpus_seen(lab, second) == "3"


@pytest.mark.heavy
def test_a_changed_config_gives_no_gpu_out_twice(lab):
    first = lab.sh(HOLD, "--gpus", 1)
    lab.until(first, passes=True, state="RUNNING")
    lab.configure(local={"gpus": [3, 0]})
    second = lab.sh(SHOW, "--gpus", 1)
    lab.until(second, passes=True, state="SUCCEEDED")
    lab.configure(local={"gpus": [FakeGpus.uuid(3), FakeGpus.uuid(0)]})
    third = lab.sh(SHOW, "--gpus", 1)
    lab.until(third, passes=True, message=f"waiting for GPUs that are still held by job {first}")
    lab.write(f"end-{first}", "")
    lab.settle()
    assert [gpus_seen(lab, job) for job in (first, second, third)] == ["3", "0", FakeGpus.uuid(3)]


@pytest.mark.heavy
@pytest.mark.parametrize("left", [0, 1])
def test_a_job_that_no_longer_fits_is_held_until_it_is_updated(lab, left):
    job = lab.sh(SHOW, "--gpus", 2)
    lab.configure(local={"gpus": left}) if left else without_gpus(lab)
    assert "[local] gpus" in lab.until(job, passes=True, state="SUSPENDED")["message"]
    assert "[local] gpus" in lab.run("update", job, "--gpus", 2, code=2).err
    lab.run("update", job, "--gpus", left)
    lab.run("resume", job)
    lab.settle()
    assert gpus_seen(lab, job) == ("0" if left else "unset")


@pytest.mark.heavy
def test_a_rerun_asks_for_the_same_gpus_or_for_others(lab):
    job = lab.sh(SHOW, "--gpus", 2)
    lab.settle()
    for options, seen in (([], "3,1"), (["--backend", "local"], "3,1"), (["--gpus", 1], "3"), (["--gpus", 0], "")):
        again = lab.run("rerun", job, *options).out.strip()
        lab.settle()
        assert gpus_seen(lab, again) == seen


@pytest.mark.heavy
def test_a_users_limit_and_budget_count_local_gpus_and_the_clusters_budget_does_not(lab):
    lab.configure(limits={"per_user": {"gpus": 1, "monthly_gpu_hours": 3}, "cluster": {"monthly_gpu_hours": 1}})
    assert "could never start" in lab.run("submit", "--gpus", 2, "true", code=2).err
    first = lab.sh(HOLD, "--gpus", 1, "--time", "2h")
    lab.until(first, passes=True, state="RUNNING")
    short, long = (lab.sh(SHOW, "--gpus", 1, "--time", time) for time in ("1m", "2h"))
    lab.until(short, passes=True, reason="Limit")
    lab.run("cancel", short)
    lab.until(long, passes=True, reason="Budget")


@pytest.mark.heavy
def test_a_batch_job_and_its_steps_get_the_machines_names_for_their_gpus(lab, slurm):
    lab.daemon()
    steps = "srun -n2 --gpus-per-task=1 sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES' | sort"
    script = f"{SHOW}; echo $SLURM_JOB_GPUS; {steps}; srun -n1 --export=NONE /bin/sh -c '{SHOW}'"
    job = slurm.sbatch(script, "--gres=gpu:2", "-n2", "-o", "both", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert lab.outcome(job)[0] == "SUCCEEDED"
    assert slurm.read("both").split() == ["3,1/PCI_BUS_ID", "3,1", "0:3", "1:1", "3,1/PCI_BUS_ID"]
    done = slurm("sbatch", "--wait", "--export=ALL,CUDA_VISIBLE_DEVICES=0", "-o", "out", "--wrap", SHOW)
    assert "not used: your CUDA_VISIBLE_DEVICES" in done.err and slurm.read("out") == "/unset\n"
    slurm("sbatch", "--wait", "--exclusive", "-o", "whole", "--wrap", SHOW)
    assert slurm.read("whole") == "3,1/PCI_BUS_ID\n"
    assert slurm("sinfo", "-h", "-o", "%G").out.strip() == "gpu:2"
    for gres, lack in (("gpu:3", "gives jobs 2 GPUs"), ("gpu:a100:1", "has no types")):
        assert lack in slurm("sbatch", f"--gres={gres}", "--wrap", "true", code=1).err
