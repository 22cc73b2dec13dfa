"""What is billed, against the times that the cluster gives for each pod."""

from datetime import datetime

import pytest
import yaml

from tests.support.cluster import SIMULATED
from tests.support.lab import eventually

pytestmark = pytest.mark.own_nodes


def pod_seconds(job):
    runs = [pod["containers"][-1] for pod in job["attempts"][0]["pods"]]
    times = [[datetime.fromisoformat(run[key]).timestamp() for key in ("started_at", "ended_at")] for run in runs]
    return [end - start for start, end in times]


def billed(cluster, by, key):
    return sum(row[key] for row in cluster.json("report", "--by", by)) * 3600


def submit_job(cluster, seconds, **spec):
    manifest = cluster.plain_job("parallel", "true", **spec)
    pod = manifest["spec"]["template"]["spec"]
    pod["nodeSelector"] = SIMULATED
    env = [{"name": "SIM_SECONDS", "value": str(seconds)}]
    pod["containers"][0] |= {"env": env, "resources": {"limits": {"nvidia.com/gpu": 1}}}
    cluster.configure(defaults={"node_selector": SIMULATED})
    return cluster.submit("-f", cluster.write("job.yaml", yaml.safe_dump(manifest)))


def test_a_job_of_five_completions_four_at_a_time_is_billed_for_five_pods(cluster):
    submit_job(cluster, 2, completions=5, parallelism=4)
    cluster.settle()
    seconds = pod_seconds(cluster.ended("1"))
    assert len(seconds) == 5 and min(seconds) >= 2
    for by in ("user", "node"):
        assert billed(cluster, by, "gpu_hours") == pytest.approx(sum(seconds), abs=0.01)
    cluster.run("store", "verify")


def test_a_pod_that_is_deleted_is_billed_no_further(cluster):
    cluster.daemon()
    submit_job(cluster, 600, completions=1)
    cluster.until("1", state="RUNNING")
    cluster.tenant.call("DELETE", f"pods/{cluster.pod('1')['metadata']['name']}", gracePeriodSeconds=0)
    eventually(lambda: [pod["state"] for pod in cluster.job("1")["attempts"][0]["pods"]][:1] == ["ended"])
    with cluster.context() as context:
        first = context.view.value("SELECT json_extract(detail, '$.pods[0].held.span') FROM attempts")
    assert first is not None
    cluster.run("cancel", "1")
    job = cluster.ended("1")
    assert first / 1000 - 1 <= billed(cluster, "user", "gpu_hours") <= job["elapsed_seconds"] + 0.01
    cluster.run("store", "verify")


def test_a_rank_that_ends_early_is_billed_until_then(cluster):
    cluster.sh('[ "$JOBTRACKER_RANK" = 1 ] || sleep 4', "--nodes", "2", "--cpus", "0.1")
    cluster.settle()
    job = cluster.ended("1")
    assert job["state"] == "SUCCEEDED" and job["elapsed_seconds"] >= 2
    assert job["elapsed_seconds"] - 0.01 <= billed(cluster, "user", "cpu_hours") / 0.1 <= sum(pod_seconds(job)) + 0.01
    assert billed(cluster, "user", "cpu_hours") / 0.1 < 2 * job["elapsed_seconds"] - 1
