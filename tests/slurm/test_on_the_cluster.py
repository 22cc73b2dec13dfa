"""Jobs from `sbatch` on the real node, in an image that has only busybox."""

import json
import re
from contextlib import closing

import pytest

from tests.slurm.test_lifecycle import SIGNALLED, TOKEN, files_holding
from tests.support.lab import eventually
from tests.support.terminal import OnTerminal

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
def test_what_a_step_leaves_running_ends_in_an_image_with_no_grep_and_no_setsid(science, slurm_on_cluster):
    science.configure(defaults={"volumes": ["shared"], "nodes": None})
    science.daemon()
    script = "command -v grep || command -v setsid; srun -l sh -c 'sleep 600 & echo left'"
    job = slurm_on_cluster.sbatch(script, "--nodes=2", "--export=NONE")
    assert science.outcome(job) == ("SUCCEEDED", None, 0)
    assert sorted(slurm_on_cluster.read(f"slurm-{job}.out").splitlines()) == ["0: left", "1: left"]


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
def test_a_hold_spares_a_job_whose_start_is_not_on_record_yet(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    script = f"echo start >>{slurm.folder}/runs; until [ -e {slurm.folder}/go ]; do sleep 0.1; done"
    job = lab.sh(script)
    lab.run("reconcile")
    slurm.awaits("runs", "start")
    assert re.search("go(es)? on", lab.run("slurm", "scontrol", "hold", job).err)
    lab.until(job, state="RUNNING")
    assert "StopRequested" not in lab.events(job)
    (slurm.folder / "go").touch()
    assert (lab.outcome(job), slurm.read("runs")) == (("SUCCEEDED", None, 0), "start\n")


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


def evict_unseen(lab, daemon, job, role):
    """The pod is gone, and the job's others have ended, before any reconciler looks."""
    lab.until(job, state="RUNNING")
    daemon.kill()
    name = next(pod["metadata"]["name"] for pod in lab.pods(job) if role in pod["metadata"]["name"])
    lab.tenant.create(
        f"pods/{name}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    )
    eventually(lambda: all(pod["metadata"]["name"] != name for pod in lab.pods(job)))
    eventually(lambda: all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in lab.pods(job)))
    lab.daemon()


@pytest.mark.heavy
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_pod_that_is_evicted_unseen_is_no_success_though_the_script_exits_0(slurm_on_cluster, nodes):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    daemon = lab.daemon()
    task = "trap 'exit 0' TERM; echo up; sleep 600 & wait"
    job = slurm.sbatch(task if nodes == 1 else f'srun -r1 -N1 -n1 sh -c "{task}"; true', f"--nodes={nodes}")
    slurm.awaits(f"slurm-{job}.out", "up")
    evict_unseen(lab, daemon, job, "launcher" if nodes == 1 else "worker")
    assert lab.outcome(job)[:2] == ("FAILED", "Lost")


@pytest.mark.heavy
def test_the_folder_is_entered_as_the_jobs_user_and_never_made(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    lab.configure(defaults={"pod": {"securityContext": {"runAsUser": 4321}}})
    lab.daemon()
    (slurm.folder / "private/open").mkdir(parents=True)
    (slurm.folder / "private").chmod(0o700)
    for folder, cause in (("private/open", "Permission denied"), ("typo", "No such file or directory")):
        job = lab.ended(slurm.sbatch("true", f"--chdir={folder}", "--output=/dev/null"))
        assert (job["state"], cause in job["message"]) == ("FAILED", True)
    assert not (slurm.folder / "typo").exists()


@pytest.mark.heavy
def test_exec_has_the_jobs_folder_and_variables_on_every_node(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    lab.daemon()
    job = slurm.sbatch("echo up; sleep 600", "--nodes=2", env={"COLOUR": "blue"})
    slurm.awaits(f"slurm-{job}.out", "up")
    show = ["sh", "-c", "echo $PWD $COLOUR $SLURM_JOB_ID"]
    for rank in (0, 1):
        found = eventually(lambda rank=rank: lab.run("exec", "--rank", rank, job, "--", *show, code=None).out)
        assert found == f"{slurm.folder} blue {job}\n"


@pytest.mark.heavy
def test_a_terminal_on_two_nodes_stands_in_for_salloc(slurm_on_cluster):
    slurm, lab = slurm_on_cluster, slurm_on_cluster.lab
    lab.daemon()
    with closing(OnTerminal([slurm.links / "srun", "-N2", "--pty", "sh"], env=lab.env, cwd=slurm.folder)) as shell:
        shell.ready().type("srun -N2 -n2 sh -c 'echo node=$((SLURM_NODEID + 40))'; exit 3\n")
        shell.expect("node=41")
        assert shell.wait() == 3
