"""Jobs whose ranks are pods: PyTorch, MPI, and how they end together."""

import time

import pytest

from tests.support.cluster import SIMULATED, ManualNodes
from tests.support.lab import PROJECT, eventually

pytestmark = pytest.mark.own_nodes
TORCH, MPI = (PROJECT / f"examples/allreduce_{name}.py" for name in ("torch", "mpi"))


@pytest.mark.xdist_group("science")
def test_torchrun_adds_up_over_two_pods(science):
    done = science.run("run", "--launcher", "torch", "--procs-per-node", "2", "--script", TORCH)
    assert "the sum over 4 ranks is 10\n" in done.out
    science.assert_clean()


@pytest.mark.xdist_group("science")
def test_a_rank_killed_midway_leads_to_one_clean_retry(science):
    killed = """
import os
dist.barrier()
if os.environ["JOBTRACKER_ATTEMPT"] == "1" and dist.get_rank() == 1:
    os.kill(os.getpid(), 9)
total ="""
    script = science.write("train.py", TORCH.read_text().replace("torchrun", "python", 1).replace("\ntotal =", killed))
    science.daemon()
    job = science.ended(science.submit("--launcher", "torch", "--retries", "2", "--script", script))
    assert [(attempt["state"], attempt["exit_code"]) for attempt in job["attempts"]] == [
        ("FAILED", 137),
        ("SUCCEEDED", 0),
    ]
    assert "the sum over 2 ranks is 3\n" in science.log(job["id"])
    science.assert_clean()


@pytest.mark.xdist_group("science")
@pytest.mark.parametrize("uid", [0, 1000])
def test_open_mpi_adds_up_over_two_pods(science, uid):
    science.configure(defaults={"pod": {"securityContext": {"runAsUser": uid}}})
    done = science.run("run", "--launcher", "mpi", "--procs-per-node", "2", "--script", MPI)
    assert "the sum over 4 ranks on 2 hosts is 10\n" in done.out
    science.assert_clean()
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in science.home.root.glob("jobtracker.db*"))


@pytest.mark.xdist_group("science")
def test_mpichs_launcher_decides_and_idle_workers_are_stopped(science):
    script = "mpiexec.hydra -n 2 sh -c 'echo $WORD $JOBTRACKER_PARAM_TO from $(hostname)'; exit 5"
    words = ("--env", "WORD=hello", "--param", "to=all")
    done = science.run("run", "--launcher", "mpi", *words, "--", "sh", "-c", script, code=5)
    assert sorted(line.split("-")[-2] for line in done.out.splitlines() if "hello all from" in line) == [
        "launcher",
        "worker",
    ]
    science.assert_clean()


@pytest.mark.xdist_group("science")
def test_an_mpijob_runs_its_ranks_on_its_workers(science):
    def role(replicas, **container):
        return {"replicas": replicas, "template": {"spec": {"containers": [{"name": "mpi"} | container]}}}

    roles = {"Launcher": role(1, command=["mpirun", "python3", "-c", MPI.read_text()]), "Worker": role(2)}
    spec = {"slotsPerWorker": 1, "mpiReplicaSpecs": roles}
    (job,) = science.submit_keys({"kind": "MPIJob", "metadata": {"name": "sum"}, "spec": spec})
    science.settle()
    assert "the sum over 2 ranks on 2 hosts is 3\n" in science.log(job)
    science.assert_clean()


@pytest.mark.xdist_group("science")
def test_an_mpijobs_workers_may_have_their_own_sshd_or_only_sleep(science):
    def mpi_job(ssh, worker):
        scripts = {"Launcher": f"{ssh} `cut -d' ' -f1 /etc/mpi/hostfile` echo reached", "Worker": worker}
        roles = {
            name: {"template": {"spec": {"containers": [{"name": "mpi", "command": ["sh", "-c", script]}]}}}
            for name, script in scripts.items()
        }
        return {"kind": "MPIJob", "spec": {"mpiReplicaSpecs": roles}}

    sshd = "mkdir -p /run/sshd; exec /usr/sbin/sshd -De -f /dev/null -h ~/.ssh/id_rsa -o StrictModes=no -p 2200"
    science.daemon()
    for job in science.submit_keys(mpi_job("ssh -p 2200", sshd), mpi_job("ssh", "sleep infinity")):
        assert (science.outcome(job)[0], science.log(job)) == ("SUCCEEDED", "reached\n")


@pytest.mark.xdist_group("science")
def test_mpi_works_or_fails_with_the_cause_where_a_worker_would_refuse_the_login(science):
    def with_files(case, files):
        """The image, with these in place of its own."""
        volumes, mounts = [], []
        for path, text in files.items():
            name = f"{case}-{len(volumes)}"
            source = {"emptyDir": {}} if text is None else {"hostPath": {"path": str(science.write(name, text))}}
            volumes.append({"name": name} | source)
            mounts.append({"name": name, "mountPath": path})
        pod = {"volumes": volumes, "containers": [{"name": "main", "volumeMounts": mounts}]}
        return {"launcher": "mpi", "command": ["true"], "pod": pod}

    locked = {"/etc/shadow": "root:!locked::0:99999:7:::\n"}
    pam = "account required pam_unix.so\nauth required pam_unix.so\nsession required pam_unix.so\n"
    no_shell = "root:x:0:0::/root:/bin/false\nsshd:x:100:65534::/run/sshd:/bin/false\n"
    science.daemon()
    works, *fail = science.submit_keys(
        with_files("pam", locked | {"/etc/pam.d/sshd": pam, "/etc/pam.d/other": pam}),
        with_files("locked", locked | {"/etc/pam.d": None}),
        with_files("shell", {"/etc/passwd": no_shell, "/etc/shadow": "root:*::0:99999:7:::\n"}),
        with_files("sshd", {"/usr/sbin": None}),
    )
    assert science.outcome(works)[0] == "SUCCEEDED"
    for job, words in zip(fail, ("root is locked", "needs a shell", "has no sshd"), strict=True):
        assert science.outcome(job)[0] == "FAILED"
        assert words in science.run("why", job).out


def test_pods_on_the_hosts_network_find_the_chief(cluster):
    script = "until ping -c1 -W1 $MASTER_ADDR > /dev/null 2>&1; do sleep 1; done"
    cluster.daemon()
    # One pod, since the name of one that has ended no longer resolves.
    (job,) = cluster.submit_keys({"script": script, "launcher": "torch", "pod": {"hostNetwork": True}})
    assert cluster.outcome(job)[0] == "SUCCEEDED"


def test_one_failure_stops_all_ranks_and_is_the_one_reported(cluster):
    cluster.daemon()
    script = "echo I am $RANK of $WORLD_SIZE; [ $RANK = 2 ] || sleep 600; sleep 4; echo broken; exit 7"
    job = cluster.sh(script, "--nodes", "3", "--launcher", "torch", "--keep", "1h")
    assert cluster.outcome(job) == ("FAILED", "ExitCode", 7)
    assert [pod["status"]["phase"] for pod in cluster.pods(job)] == ["Failed"] * 3
    assert "first to fail: rank 2" in cluster.run("why", job).out
    assert (cluster.log(job), cluster.log(job, "--rank", "2")) == ("I am 0 of 3\n", "I am 2 of 3\nbroken\n")
    assert cluster.log(job, "--all") == "[0] I am 0 of 3\n[1] I am 1 of 3\n[2] I am 2 of 3\n[2] broken\n"
    shown = cluster.run("show", job).out
    assert shown.count("(chief)") == 1 and shown.count("198.18.0.1") == 3


@pytest.mark.parametrize(
    ("code", "why", "seconds_later", "expected"),
    [
        (137, "OOMKilled", 0, ("OutOfMemory", 137)),
        (143, "Evicted", 0, ("Evicted", 143)),
        (139, "Error", 0, ("ExitCode", 139)),
        (7, "Error", -1, ("ExitCode", 7)),
        (7, "Error", 0, ("ExitCode", 1)),
        (143, "Error", 0, ("ExitCode", 1)),
        (137, "Error", 1, ("ExitCode", 1)),
    ],
)
def test_the_first_failure_is_blamed_though_its_node_reports_last(cluster, code, why, seconds_later, expected):
    nodes, now = ManualNodes(cluster, 1), time.time()
    ends = [time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now + offset)) for offset in (0, seconds_later)]
    cluster.daemon()
    job = cluster.sh("true", "--nodes", "2", "--launcher", "torch", "--retry-on", "none")
    eventually(lambda: len(cluster.tenant.items("pods", fieldSelector="spec.nodeName!=")) == 2)
    prompt, late = cluster.tenant.items("pods")
    for pod in (prompt, late):
        nodes.set_status(pod, "Running")
    cluster.until(job, state="RUNNING")
    nodes.set_status(prompt, "Failed", exitCode=1, why="Error", finishedAt=ends[0])
    path = f"pods/{late['metadata']['name']}"
    eventually(lambda: cluster.tenant.call("GET", path)["spec"].get("activeDeadlineSeconds") == 1)
    reason = why if why == "Evicted" else "DeadlineExceeded"
    nodes.set_status(late, "Failed", reason=reason, exitCode=code, why=why, finishedAt=ends[1])
    assert cluster.outcome(job) == ("FAILED", *expected)


def test_other_ranks_may_finish_after_rank_0(cluster):
    job = cluster.sh("[ $RANK = 0 ] || sleep 5; echo saved", "--nodes", "2", "--launcher", "torch")
    cluster.settle()
    assert (cluster.outcome(job)[0], cluster.log(job, "--rank", "1")) == ("SUCCEEDED", "saved\n")


@pytest.mark.xdist_group("simulated")
@pytest.mark.heavy
def test_a_gang_that_only_half_fits_gives_its_nodes_back(cluster):
    # With more GPUs stated than the nodes have, the queue does not keep it back.
    limits, defaults = {"cluster": {"gpus": 999}}, {"node_selector": SIMULATED, "gpus": 8}
    cluster.configure(cluster={"gang_patience": "5s"}, limits=limits, defaults=defaults)
    cluster.daemon()
    blocker = cluster.sh("true", "--env", "SIM_SECONDS=600")
    cluster.until(blocker, state="RUNNING")
    gang = cluster.sh("true", "--nodes", "8", "--launcher", "torch", "--env", "SIM_SECONDS=600")
    eventually(lambda: cluster.job(gang)["attempt_count"] > 1)
    first = cluster.job(gang)["attempts"][0]
    assert (first["message"], first["gpus_requested"], first["gpus_allocated"]) == (
        "only 7 of 8 pods got a node",
        64,
        56,
    )
    assert {node["gpus"] for node in cluster.json("top", "--by", "node") if node["node"].startswith("sim")} == {8}
    cluster.run("cancel", blocker)
    cluster.until(gang, state="RUNNING")
    assert cluster.job(gang)["attempts"][-1]["gpus_allocated"] == 64
    cluster.run("cancel", gang)
    assert cluster.outcome(gang)[0] == "CANCELLED"
    cluster.assert_clean()


def test_kueues_suspending_is_respected(cluster):
    """The test plays Kueue's part, which is to flip `suspend`."""
    cluster.daemon()
    labels = {"kueue.x-k8s.io/queue-name": "lab"}
    (job,) = cluster.submit_keys({"script": "[ $JOBTRACKER_ATTEMPT = 2 ] || sleep 600", "metadata": {"labels": labels}})

    def suspend(value):
        found = cluster.cluster_job(job)
        assert labels.items() <= found["metadata"]["labels"].items() and found["spec"]["suspend"] != value
        cluster.tenant.call("PATCH", f"jobs/{found['metadata']['name']}", {"spec": {"suspend": value}})

    assert "Kueue" in cluster.until(job, reason="Quota")["message"]
    suspend(False)
    cluster.until(job, state="RUNNING")
    suspend(True)
    cluster.until(job, reason="Quota", attempt_count=2)
    suspend(False)
    assert [attempt["reason"] for attempt in cluster.ended(job)["attempts"]] == ["Evicted", None]
    cluster.assert_clean()
