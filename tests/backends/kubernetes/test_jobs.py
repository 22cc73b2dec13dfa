"""What a cluster job is given, and what is left afterwards."""

import sys
import time

import pytest
import yaml

from tests.support.lab import eventually

pytestmark = pytest.mark.own_nodes


def with_volumes(cluster):
    data = cluster.folder / "data"
    (data / "beam-1").mkdir(parents=True)
    static = {"hostPath": {"path": f"{data}/{{params.beam}}"}}
    cluster.configure(
        volume={
            "out": {"mount": "/out", "persistent_volume": static},
            "scratch": {"mount": "/scratch", "size": "1Gi", "claim": {"storageClassName": cluster.tenant.namespace}},
            "Temp Space": {"mount": "/temp", "source": {"emptyDir": {}}},
        },
        defaults={"params": {"beam": "beam-1"}},
    )
    return data / "beam-1"


def test_keys_reach_the_pod(cluster):
    cluster.tenant.create("secrets", {"metadata": {"name": "creds"}, "stringData": {"word": "swordfish"}})
    cluster.tenant.create("serviceaccounts", {"metadata": {"name": "worker"}})
    toleration = {"key": "gpu", "operator": "Exists"}
    keys = {
        "script": '[ "$WORD" = sword"fish" ] && pwd && df -m /dev/shm',
        "cpus": "0.05",
        "mem": "256M",
        "shm": "128M",
        "workdir": "/tmp",
        "keep": "1h",
        "secret_env": {"WORD": "creds/word"},
        "metadata": {"labels": {"team": "vision"}, "annotations": {"note": "a b"}},
        "pod": {"tolerations": [toleration], "serviceAccountName": "worker"},
    }
    (job,) = cluster.submit_keys(keys)
    cluster.settle()
    assert cluster.outcome(job)[0] == "SUCCEEDED"
    assert cluster.log(job).startswith("/tmp\n") and " 128 " in cluster.log(job)
    pod = cluster.pod(job)
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "50m", "memory": "256Mi"}
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["tolerations"][0]) == ("worker", toleration)
    for item in (pod, cluster.cluster_job(job)):
        assert (item["metadata"]["labels"]["team"], item["metadata"]["annotations"]["note"]) == ("vision", "a b")
    assert not any(b"swordfish" in path.read_bytes() for path in cluster.home.root.glob("jobtracker.db*"))


def test_one_pass_is_enough_to_launch_a_job(cluster):
    job = cluster.sh("true")
    cluster.run("reconcile")
    assert cluster.cluster_job(job)["spec"]["suspend"] is False


@pytest.mark.heavy
def test_keep_delays_reaping(cluster):
    job = cluster.sh("true", "--keep", "15s")
    cluster.daemon()
    cluster.ended(job)
    assert cluster.pods(job)
    cluster.assert_clean()


def test_a_job_whose_pod_is_slow_to_go_is_reaped_when_it_has_gone(cluster):
    shared = cluster.share()
    cluster.daemon()
    job = cluster.sh(f"until [ -e {shared}/end ]; do sleep 0.1; done")
    metadata = cluster.pod_reaches(job, "Running")["metadata"]
    path = f"pods/{metadata['name']}"
    cluster.tenant.call("PATCH", path, {"metadata": {"finalizers": [*metadata["finalizers"], "example.org/keep"]}})
    (shared / "end").touch()
    eventually(lambda: "deletionTimestamp" in cluster.pod(job)["metadata"])
    cluster.ended(cluster.sh("true", "--backend", "local"))
    assert cluster.outcome(job)[0] == "SUCCEEDED" and "Reaped" not in cluster.events(job)
    cluster.tenant.call("PATCH", path, {"metadata": {"finalizers": None}})
    eventually(lambda: "Reaped" in cluster.events(job))
    assert not cluster.tenant.leftovers()


def test_volumes_belong_to_the_job_so_a_checkpoint_survives_a_retry(cluster):
    with_volumes(cluster)
    spare = {
        "storageClassName": cluster.tenant.namespace,
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(cluster.folder / "data")},
    }
    cluster.tenant.create("persistentvolumes", {"metadata": {"name": cluster.tenant.namespace}, "spec": spare})
    script = "touch /temp/x; cat /scratch/step || { echo saved > /scratch/step; exit 1; }"
    job = cluster.sh(script, "--retries", "1", "--volume", "scratch,Temp Space")
    cluster.settle()
    assert (cluster.outcome(job)[0], cluster.log(job)) == ("SUCCEEDED", "saved\n")
    assert cluster.tenant.leftovers() == [f"persistentvolumes/{cluster.tenant.namespace}"]


def test_suspending_keeps_the_volumes(cluster):
    with_volumes(cluster)
    cluster.daemon()
    job = cluster.sh("sleep 600", "--volume", "out")
    cluster.until(job, state="RUNNING")
    cluster.run("suspend", job)
    eventually(lambda: "Reaped" in cluster.events(job))
    assert [name.split("/")[0] for name in cluster.tenant.leftovers()] == [
        "persistentvolumeclaims",
        "persistentvolumes",
    ]
    cluster.run("cancel", job)
    cluster.assert_clean()


@pytest.mark.heavy
def test_the_pods_own_deadline_stops_work_while_the_tracker_is_dead(cluster):
    cluster.configure(cluster={"max_extension": "1s", "start_patience": "12s"})
    job = cluster.sh("echo hi; sleep 600", "--time", "2s")
    cluster.run("reconcile")
    assert cluster.pod_reaches(job, "Failed")["status"]["reason"] == "DeadlineExceeded"
    cluster.settle()
    assert (cluster.outcome(job)[:2], cluster.log(job)) == (("TIMEOUT", "TimeLimit"), "hi\n")


def test_a_limit_cannot_be_raised_past_the_pods_deadline(cluster):
    job = cluster.sh("sleep 600", "--time", "1h")
    cluster.run("reconcile")
    assert "at most 13h" in cluster.run("update", job, "--time", "2d", code=2).err


def test_work_that_overran_and_ended_between_two_passes_keeps_its_outcome(cluster):
    job = cluster.sh("sleep 3", "--time", "1s")
    cluster.run("reconcile")
    cluster.pod_reaches(job, "Succeeded")
    cluster.settle()
    assert cluster.outcome(job)[0] == "SUCCEEDED"


@pytest.mark.heavy
def test_waiting_for_a_gpu_uses_up_none_of_the_limit(cluster):
    cluster.daemon()
    kind = f"example.org/{cluster.tenant.namespace}"
    pod = {"containers": [{"name": "main", "resources": {"limits": {kind: 1}}}]}
    (job,) = cluster.submit_keys({"script": "sleep 2; echo whole", "time": "6s", "pod": pod})
    cluster.until(job, reason="Unschedulable")
    # The tracker's own finding comes first, and the scheduler's words once it has seen the pod.
    eventually(lambda: "Insufficient" in cluster.run("why", job).out)
    time.sleep(7)
    cluster.tenant.call("PATCH", "nodes/localhost/status", {"status": {"capacity": {kind: "1"}}})
    assert (cluster.outcome(job)[0], cluster.log(job)) == ("SUCCEEDED", "whole\n")


def test_the_main_container_decides_and_every_log_is_kept(cluster):
    def container(name, script):
        return {"name": name, "image": cluster.image, "command": ["sh", "-c", script]}

    with_sidecar, with_bad_init = cluster.submit_keys(
        {"script": "sleep 1; echo done", "pod": {"containers": [container("proxy", "echo proxying; sleep 600")]}},
        {"script": "echo never", "pod": {"initContainers": [container("fetch", "echo no such file; exit 6")]}},
    )
    cluster.settle()
    assert cluster.outcome(with_sidecar) == ("SUCCEEDED", None, 0)
    assert (cluster.log(with_sidecar), cluster.log(with_sidecar, "--container", "proxy")) == ("done\n", "proxying\n")
    assert cluster.outcome(with_bad_init) == ("FAILED", "ExitCode", 6)
    assert cluster.log(with_bad_init) == "no such file\n"
    assert "fetch" in cluster.run("why", with_bad_init).out
    cluster.assert_clean()


@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
def test_no_pod_is_left_when_its_job_is_deleted_without_propagation(cluster, reconciler):
    if reconciler == "daemon":
        cluster.daemon()
    job = cluster.sh("echo so far; sleep 600")
    cluster.until(job, state="RUNNING", passes=True)
    cluster.tenant.call("DELETE", f"jobs/{cluster.cluster_job(job)['metadata']['name']}")
    cluster.settle()
    assert (cluster.outcome(job)[:2], cluster.log(job)) == (("FAILED", "Lost"), "so far\n")
    assert cluster.tenant.leftovers() == []


@pytest.mark.parametrize("fate", ["rejected", "cancelled"])
def test_volumes_are_reaped_though_their_job_was_never_created(cluster, proxy, fate):
    data = with_volumes(cluster)
    (data / "precious").write_text("data")
    proxy.inject("POST .*/jobs", **({"status": 422} if fate == "rejected" else {"status": 409, "reason": "Conflict"}))
    job = cluster.sh("true", "--volume", "out")
    cluster.run("reconcile")
    assert any(request.startswith("POST /api/v1/persistentvolumes") for request in proxy.requests)
    cluster.run("cancel", job)
    cluster.settle()
    assert cluster.outcome(job)[1] == {"rejected": "Rejected", "cancelled": "Requested"}[fate]
    assert (cluster.tenant.leftovers(), (data / "precious").read_text()) == ([], "data")


@pytest.mark.parametrize("kind", ["persistentvolumes", "persistentvolumeclaims"])
def test_a_volume_whose_creation_arrives_after_the_reaping_is_reaped_too(cluster, proxy, kind):
    with_volumes(cluster)
    job = cluster.sh("true", "--volume", "out")
    proxy.inject(f"POST .*/{kind}", withhold=True)
    cluster.run("reconcile", code=1)
    proxy.heal()
    cluster.run("cancel", job)
    cluster.settle()
    assert cluster.tenant.leftovers() == []
    proxy.send_late()
    assert cluster.tenant.leftovers()
    later = "import time; now = time.time_ns; time.time_ns = lambda: now() + 120 * 10**9"
    cluster.program = [sys.executable, "-c", f"{later}; from jobtracker.__main__ import main; main()"]
    cluster.settle()
    assert cluster.tenant.leftovers() == []
    assert ["again_at" in one["data"] for one in cluster.event_log(job) if one["type"] == "Reaped"] == [True, False]


def test_a_store_touches_only_its_own_objects(cluster):
    cluster.tenant.create("jobs", cluster.plain_job("by-hand", "true"))
    other = {"JOBTRACKER_HOME": str(cluster.folder / "other")}
    assert cluster.submit("--", "sleep", "600", env=other) == "1"
    cluster.run("reconcile", env=other)
    eventually(lambda: len(cluster.tenant.leftovers()) == 4)
    before = cluster.tenant.leftovers()
    assert cluster.sh("true") == "1"
    cluster.settle()
    assert cluster.tenant.leftovers() == before
    cluster.run("reconcile", env=other)
    assert cluster.json("show", "1", env=other)["state"] in ("PENDING", "RUNNING")


@pytest.mark.heavy
def test_a_rotated_log_is_whole_under_the_daemon_and_marked_under_cron(cluster):
    shared = cluster.share()
    script = (
        f"echo first; until [ -e {shared}/go ]; do sleep 0.1; done; yes $(seq 300) | head -n 11000; "
        f"until [ -e {shared}/end ]; do sleep 0.1; done; echo last"
    )
    polled = {"JOBTRACKER_HOME": str(cluster.folder / "polled")}
    job = cluster.sh(script)
    cluster.submit("--", "sh", "-c", script, env=polled)
    cluster.daemon()
    cluster.printed(job, "first")
    eventually(lambda: cluster.run("reconcile", env=polled) and cluster.run("logs", job, env=polled).out)
    (shared / "go").touch()

    def sizes():
        return [len(cluster.tenant.text(f"pods/{pod['metadata']['name']}/log")) for pod in cluster.pods(job)]

    eventually(lambda: len(cluster.log(job)) > 11 * 2**20 and max(sizes()) < 10**7)
    (shared / "end").touch()
    cluster.ended(job)
    assert cluster.log(job) == "first\n" + f"{' '.join(map(str, range(1, 301)))}\n" * 11000 + "last\n"
    cluster.run("reconcile", "--until-idle", env=polled)
    log = cluster.run("logs", job, env=polled).out
    assert log.startswith("first\n[jobtracker: the kubelet rotated") and log.endswith("last\n")
    assert cluster.json("show", job, env=polled)["attempts"][0]["log_gaps"]


def test_dry_run_prints_objects_that_the_server_accepts(cluster):
    with_volumes(cluster)
    printed = cluster.submit("--dry-run", "--volume", "out", "--nodes", "2", "--launcher", "mpi", "--", "mpirun", "x")
    objects = list(yaml.safe_load_all(printed))
    kinds = ["PersistentVolume", "PersistentVolumeClaim", "Job", "Job", "Service", "Secret"]
    assert [item["kind"] for item in objects] == kinds
    for item in objects:
        cluster.tenant.call("POST", f"{item['kind'].lower()}s", item, dryRun="All", fieldValidation="Strict")
    assert cluster.json("history") == []
