"""The queue against the real scheduler and quotas, on nodes whose pods run until the test ends them."""

from contextlib import suppress

import pytest

from scripts.cluster.tenant import RefusedError, Tenant
from tests.support.cluster import ClusterLab, ManualNodes
from tests.support.lab import eventually

pytestmark = pytest.mark.own_nodes


class Nodes(ManualNodes):
    """Of eight GPUs each."""

    def __init__(self, lab, count):
        super().__init__(lab, count)
        self.lab = lab

    def submit(self, gpus, *options):
        return self.lab.submit("--gpus", gpus, *options, "--", "true")

    def run(self, job):
        self.set_status(self.scheduled_pod(job), "Running")
        return self.lab.until(job, state="RUNNING")

    def end(self, job):
        self.set_status(self.scheduled_pod(job), "Succeeded", exitCode=0)
        assert self.lab.outcome(job)[0] == "SUCCEEDED"

    def is_offered(self, job):
        return self.lab.until(job, reason="Unschedulable") and self.lab.pod(job)


@pytest.fixture
def blind(tmp_path, admin_kubeconfig):
    """A lab that may not read the nodes."""
    tenant = Tenant(admin_kubeconfig, ("role.yaml",))
    lab = ClusterLab(tmp_path / "blind", tenant)
    yield lab
    lab.close()
    tenant.close()


def queue_of(lab, *filters):
    return [job["id"] for job in lab.json("top", "--by", "job", *filters)]


def placed(lab, job):
    return sorted(pod["spec"]["nodeName"] for pod in lab.pods(job) if "nodeName" in pod["spec"])


def test_priority_needs_no_config_and_an_autoscaler_sees_the_first_in_line(cluster):
    nodes = Nodes(cluster, 1)
    cluster.daemon()
    nodes.run(running := nodes.submit(8, "--time", "1h"))
    nodes.is_offered(low := nodes.submit(8, "--time", "1h"))
    nodes.is_offered(high := nodes.submit(8, "--time", "2h", "--priority", "5"))
    eventually(lambda: not cluster.pods(low) and cluster.job(low)["reason"] == "Queued")
    eventually(lambda: queue_of(cluster) == [running, high, low] and cluster.job(low)["expected_start_at"])
    assert cluster.job(high)["expected_start_at"] < cluster.job(low)["expected_start_at"]
    why = cluster.run("why", low).out
    assert f"ahead of it: {high}" in why and f"first to end first: {running}" in why and "latest start" in why
    for ended, following in ((running, high), (high, low)):
        nodes.end(ended)
        nodes.run(following)
    nodes.end(low)
    assert (cluster.job(low)["attempt_count"], cluster.job(low)["expected_start_at"]) == (1, None)
    cluster.run("store", "verify")


def test_a_node_that_is_added_for_an_offer_is_used(cluster):
    nodes = Nodes(cluster, 1)
    cluster.daemon()
    nodes.run(nodes.submit(8))
    first, second = nodes.submit(8), nodes.submit(8)
    nodes.is_offered(first)
    assert not cluster.pods(second)
    nodes.add(added := f"{nodes.names[0]}-added")
    assert nodes.run(first)["node_names"] == [added]
    nodes.is_offered(second)


def test_priority_holds_under_a_quota_alone(blind):
    nodes = Nodes(blind, 1)
    blind.tenant.create(
        "resourcequotas", {"metadata": {"name": "team"}, "spec": {"hard": {"requests.nvidia.com/gpu": "2"}}}
    )
    blind.daemon()
    nodes.run(running := nodes.submit(2))
    low, high = nodes.submit(2), nodes.submit(2, "--priority", "5")
    assert "team leaves 2" in blind.until(low, reason="Quota")["message"]
    assert not blind.tenant.items("jobs", labelSelector=f"jobtracker/id in ({low}, {high})")
    nodes.end(running)
    nodes.run(high)
    assert blind.job(low)["attempt_count"] == 0


def test_a_job_that_fits_no_node_says_so_and_keeps_no_gpu_from_others(cluster):
    nodes = Nodes(cluster, 1)
    cluster.configure(limits={"cluster": {"gpus": 32}})
    cluster.daemon()
    too_large, mistyped = (
        nodes.submit(16),
        cluster.submit_keys(
            {"command": ["true"], "gpus": 8, "nodes": 2, "node_selector": {"testcluster/kind": "simulatd"}}
        )[0],
    )
    assert "would fit has 8 GPUs" in cluster.until(too_large, reason="Unschedulable")["message"]
    assert "--nodes 2" in cluster.run("why", too_large).out
    assert "testcluster/kind=simulatd" in cluster.until(mistyped, reason="Unschedulable")["message"]
    nodes.run(small := nodes.submit(1))
    assert "would fit has 8 GPUs" in cluster.run("submit", "--gpus", "9", "--hold", "true").err
    assert queue_of(cluster, "--state", "R,PD") == [small, too_large, mistyped]


@pytest.mark.heavy
def test_a_job_that_the_cluster_does_not_start_gives_up_its_share_where_the_nodes_cannot_be_read(blind):
    nodes = Nodes(blind, 1)
    blind.configure(limits={"cluster": {"gpus": 32}})
    blind.daemon()
    for _ in range(2):
        nodes.is_offered(nodes.submit(16))
    nodes.run(nodes.submit(1))


def test_doctor_says_when_the_queue_is_blind(cluster, blind):
    def finding(lab):
        return next(one for one in lab.json("doctor", code=None) if one["check"] == "queue")

    assert (finding(cluster)["status"], finding(blind)["status"]) == ("ok", "warn")
    assert "priority, fair shares and backfill do nothing" in finding(blind)["detail"]
    blind.configure(limits={"cluster": {"gpus": 4}})
    assert "counts on 4 GPUs" in finding(blind)["detail"]


def test_a_short_job_goes_past_a_blocked_gang_which_then_starts_in_its_turn(cluster):
    nodes = Nodes(cluster, 2)
    cluster.daemon()
    nodes.run(running := nodes.submit(1, "--time", "1h"))
    gang, long, short = (
        nodes.submit(8, "--nodes", "2"),
        nodes.submit(1, "--time", "2h"),
        nodes.submit(1, "--time", "10m"),
    )
    nodes.run(short)
    assert cluster.job(long)["attempt_count"] == 0 and not placed(cluster, gang)
    nodes.end(short)
    nodes.end(running)
    eventually(lambda: placed(cluster, gang) == nodes.names)
    assert not placed(cluster, long)


def test_a_gang_that_an_autoscaler_is_shown_takes_no_node_that_comes_free(cluster):
    nodes = Nodes(cluster, 2)
    cluster.daemon()
    first, second = nodes.submit(8, "--time", "1h"), nodes.submit(8, "--time", "1h")
    nodes.run(first), nodes.run(second)
    nodes.is_offered(gang := nodes.submit(8, "--nodes", "2"))
    assert "It has its turn" in eventually(lambda: "latest start" in (why := cluster.run("why", gang).out) and why)
    nodes.end(first)
    nodes.run(short := nodes.submit(8, "--time", "10m"))
    nodes.end(short)
    assert len(cluster.pods(gang)) == 2 and not placed(cluster, gang)
    nodes.end(second)
    eventually(lambda: placed(cluster, gang) == nodes.names)
    assert cluster.job(gang)["attempt_count"] == 1


@pytest.mark.parametrize("cause", ["too few nodes", "a cordon"])
@pytest.mark.heavy
def test_a_gang_that_cannot_start_holds_no_node(cluster, cause):
    nodes = Nodes(cluster, 2)
    if cause == "a cordon":
        cluster.tenant.call("PATCH", f"nodes/{nodes.names[1]}", {"spec": {"unschedulable": True}})
    cluster.daemon()
    nodes.is_offered(gang := nodes.submit(8, "--nodes", "2" if cause == "a cordon" else "3"))
    nodes.run(small := nodes.submit(8))
    nodes.end(small)
    assert not placed(cluster, gang)
    assert ("too few nodes in service" if cause == "a cordon" else "the nodes hold 2") in cluster.run("why", gang).out
    if cause == "a cordon":
        cluster.tenant.call("PATCH", f"nodes/{nodes.names[1]}", {"spec": {"unschedulable": None}})
        eventually(lambda: placed(cluster, gang) == nodes.names)


@pytest.mark.heavy
def test_a_job_whose_claim_is_missing_gives_up_its_share(cluster):
    nodes = Nodes(cluster, 1)
    cluster.daemon()
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "mistyped"}}
    (stuck,) = cluster.submit_keys({"command": ["true"], "gpus": 8, "pod": {"volumes": [volume]}})
    cluster.until(stuck, reason="Volume")
    nodes.run(nodes.submit(8))


@pytest.mark.heavy
def test_a_gang_that_got_only_some_of_its_nodes_keeps_its_turn(cluster):
    nodes = Nodes(cluster, 1)
    cluster.configure(cluster={"gang_patience": "15s"})
    cluster.daemon()
    nodes.run(running := nodes.submit(8, "--time", "1h"))
    nodes.is_offered(gang := nodes.submit(8, "--nodes", "2"))
    nodes.add(added := f"{nodes.names[0]}-added")
    nodes.names.append(added)
    eventually(lambda: placed(cluster, gang) == [added])
    long = nodes.submit(1, "--time", "2h")

    def is_put_back():
        for pod in cluster.pods(gang):
            if pod["spec"].get("activeDeadlineSeconds") == 1 or "deletionTimestamp" in pod["metadata"]:
                with suppress(RefusedError):
                    cluster.tenant.call("DELETE", f"pods/{pod['metadata']['name']}", gracePeriodSeconds=0)
        return "Reaped" in cluster.events(gang)

    eventually(is_put_back)
    cluster.until(gang, reason="Queued")
    nodes.end(running)
    eventually(lambda: placed(cluster, gang) == nodes.names)
    assert cluster.job(long)["node_names"] == []


def test_a_cpu_job_does_not_wait_behind_its_owners_gpu_job(cluster):
    nodes = Nodes(cluster, 1)
    cluster.configure(limits={"per_user": {"gpus": 1}})
    cluster.daemon()
    nodes.run(nodes.submit(1))
    assert cluster.until(nodes.submit(1), reason="Limit")["message"].endswith("is limited to 1 GPU")
    nodes.run(cluster.submit("--cpus", "1", "true"))


def test_small_jobs_share_a_node_so_that_a_large_one_has_the_other(cluster):
    nodes = Nodes(cluster, 2)
    jobs = [nodes.submit(gpus, "--cpus", "8") for gpus in (1, 1, 1, 8)]
    cluster.run("reconcile")
    cluster.daemon()
    assert [nodes.run(job)["node_names"] for job in jobs] == [nodes.names[:1]] * 3 + [nodes.names[1:]]


def test_a_budget_holds_a_job_until_there_is_enough_left(cluster):
    nodes = Nodes(cluster, 1)
    cluster.configure(limits={"per_user": {"monthly_gpu_hours": 5}})
    cluster.daemon()
    assert "has 5 a month" in cluster.run("submit", "--gpus", "2", "--time", "3h", "true", code=2).err
    nodes.run(first := nodes.submit(2, "--time", "2h"))
    second = nodes.submit(2, "--time", "2h")
    assert "5 GPU-hours" in cluster.until(second, reason="Budget")["message"]
    assert "has 5 a month" in cluster.run("update", second, "--time", "3h", code=2).err
    nodes.run(nodes.submit(1, "--time", "30m"))
    assert "1 more GPU-hours, and user" in (refusal := cluster.run("update", first, "--time", "150m", code=2).err)
    assert "has 0.5 left" in refusal
    cluster.run("update", first, "--time", "130m")
    nodes.end(first)
    nodes.run(second)


def test_a_pause_takes_an_offer_back_and_a_scan_runs_under_it_and_under_a_limit(cluster):
    nodes = Nodes(cluster, 1)
    check = {"command": ["true"], "gpus": 8, "node_selector": {"testcluster/kind": "simulated"}}
    cluster.configure(limits={"user": {"root": {"gpus": 16}}}, check={"gpu": check})
    cluster.daemon()
    nodes.run(running := nodes.submit(8))
    nodes.is_offered(waiting := nodes.submit(8))
    assert running in cluster.run("queue", "pause", "--reason", "new drivers").err
    assert "new drivers" in cluster.until(waiting, reason="Paused")["message"]
    cluster.run("scan", "gpu", "--selector", "testcluster/kind=simulated")
    nodes.end(running)
    assert not cluster.pods(waiting)
    cluster.run("queue", "resume")
    assert nodes.run(waiting)["attempt_count"] == 1


@pytest.mark.parametrize(("reason", "words"), [("TimeLimit", "time limit of 1s"), ("Cancelled", "cancel")])
def test_a_stop_leaves_an_event_that_says_why(cluster, reason, words):
    cluster.daemon()
    job = cluster.sh("exec sleep 600", "--time", "1s" if reason == "TimeLimit" else "1h", "--grace", "1s")
    if reason == "Cancelled":
        cluster.until(job, state="RUNNING")
        cluster.run("cancel", job)
    cluster.ended(job)
    (event,) = cluster.tenant.items("events", fieldSelector="source=jobtracker")
    assert (event["reason"], event["involvedObject"]["kind"]) == (reason, "Job")
    assert event["message"].startswith(f"jobtracker stopped job {job}") and words in event["message"]
