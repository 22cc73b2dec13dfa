"""Jobs from `sbatch` on the real node, in an image that has only busybox."""

import json

import pytest

from tests.slurm.test_lifecycle import SIGNALLED, TOKEN, files_holding
from tests.support.lab import eventually

pytestmark = pytest.mark.own_nodes


def test_the_script_runs_once_and_srun_spans_the_pods(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    lab.configure(defaults={"keep": "1h"})
    lab.daemon()
    script = """
echo "script in $PWD"
for host in $(scontrol show hostnames); do ping -c 1 -W 1 "$host" 2>&1 | grep -c '^PING'; done
srun --label sh -c 'echo "$SLURM_NODEID ${#TOKEN}"'
srun --output=task-%t.out hostname
until [ -e over ]; do sleep 0.1; done"""
    job = slurm.sbatch(script, "--nodes=2", "--ntasks=3", "--overcommit", env={"TOKEN": TOKEN})
    slurm.awaits("task-2.out", "-worker-0")
    in_cluster = [lab.tenant.items(kind) for kind in ("jobs", "pods", "services", "events")]
    assert TOKEN not in json.dumps(in_cluster) + lab.run("show", job, "--json").out + json.dumps(lab.event_log())
    (slurm.folder / "over").touch()
    assert lab.outcome(job) == ("SUCCEEDED", None, 0)
    lines, size = slurm.read(f"slurm-{job}.out").splitlines(), len(TOKEN)
    assert lines[:3] == [f"script in {slurm.folder}", "1", "1"]
    assert sorted(lines[3:]) == [f"0: 0 {size}", f"1: 0 {size}", f"2: 1 {size}"]
    assert lab.log(job).splitlines()[:6] == lines
    lab.assert_clean()
    eventually(lambda: not files_holding(lab.folder, TOKEN))
    assert not list(slurm.folder.glob(".jobtracker-*"))


@pytest.mark.heavy
@pytest.mark.parametrize("with_daemon", [True, False])
@pytest.mark.parametrize("asking", ["scontrol requeue $SLURM_JOB_ID; sleep 600", "srun -r1 -N1 -n1 scontrol requeue 1"])
def test_a_pod_requeues_its_job_with_no_credentials(slurm_on_cluster, asking, with_daemon):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    if with_daemon:
        lab.daemon()
    job = lab.ended(slurm.sbatch(f'[ "$SLURM_RESTART_COUNT" = 1 ] && exit; {asking}', "--nodes=2"))
    assert [(one["state"], one["reason"]) for one in job["attempts"]] == [
        ("SUSPENDED", "Requeued"),
        ("SUCCEEDED", None),
    ]
    lab.assert_clean()


@pytest.mark.heavy
def test_signals_reach_the_tasks_in_every_pod_or_the_shell(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    lab.daemon()
    job = slurm.sbatch(SIGNALLED.replace("touch ready", "echo >> ready"), "--nodes=2")
    slurm.awaits("ready", "\n\n")
    eventually(
        lambda: [pod["state"] for pod in lab.until(job, state="RUNNING")["attempts"][0]["pods"]] == ["running"] * 2
    )
    slurm("scancel", "--signal=USR1", job)
    slurm.awaits("got", "task\ntask\n")
    slurm("scancel", "--signal=USR1", "--batch", job)
    slurm.awaits("got", "shell\n")
    (slurm.folder / "over").touch()
    assert lab.outcome(job)[0] == "SUCCEEDED"
    assert slurm.read("got") == "task\ntask\nshell\n"


@pytest.mark.heavy
def test_a_cancelled_job_keeps_its_last_words_and_leaves_nothing(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    lab.daemon()
    job = slurm.sbatch("trap 'echo saved; exit 1' TERM; srun sh -c 'echo up; sleep 600' & wait", "--nodes=2")
    slurm.awaits(f"slurm-{job}.out", "up\nup\n")
    slurm("scancel", job)
    assert lab.outcome(job)[0] == "CANCELLED"
    assert "saved\n" in slurm.read(f"slurm-{job}.out")
    assert "saved\n" in lab.log(job)
    lab.assert_clean()
    assert not list(slurm.folder.glob(".jobtracker-*"))


@pytest.mark.heavy
def test_srun_from_the_head_node_is_run(slurm_on_cluster):
    slurm_on_cluster.lab.daemon()
    done = slurm_on_cluster("srun", "-N2", "--label", "sh", "-c", "echo $SLURM_NODEID; exit $SLURM_PROCID", code=1)
    assert {"0: 0", "1: 1"} <= set(done.out.splitlines())
    assert slurm_on_cluster("srun", "tr", "a-z", "A-Z", stdin=b"quiet\n").out == "QUIET\n"


@pytest.mark.heavy
def test_nodelist_and_exclude_choose_the_node(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    lab.daemon()
    kept_off, chosen = slurm.sbatch("true", "--exclude=localhost"), slurm.sbatch("true", "--nodelist=localhost,sim-0")
    assert lab.outcome(chosen)[0] == "SUCCEEDED"
    lab.until(kept_off, state="PENDING", reason="Unschedulable")
