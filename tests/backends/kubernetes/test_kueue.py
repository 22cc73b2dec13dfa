"""Kueue taking a Job that has no queue's label. The test plays Kueue, whose part is to label and to flip `suspend`."""

import json

import pytest

from tests.support.lab import eventually

pytestmark = pytest.mark.own_nodes


def with_default_queue(proxy):
    """As Kueue's webhook does where there is a LocalQueue called `default`."""

    def labelled(body):
        cluster_job = json.loads(body)
        cluster_job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "default"
        return json.dumps(cluster_job).encode()

    proxy.inject("POST .*/jobs", rewrite=labelled)


@pytest.mark.parametrize("way", ["default queue", "config"])
def test_a_job_that_kueue_manages_is_left_to_it(cluster, proxy, way):
    if way == "config":
        cluster.configure(cluster={"kueue": True})
    else:
        with_default_queue(proxy)
    cluster.daemon()
    job = cluster.sh("[ $JOBTRACKER_ATTEMPT = 2 ] || sleep 600")
    for attempt in (1, 2):
        assert "Kueue" in cluster.until(job, reason="Quota", attempt_count=attempt)["message"]
        found = cluster.cluster_job(job)
        assert found["spec"]["suspend"] and found["spec"]["template"]["spec"]["schedulingGates"]
        path = f"jobs/{found['metadata']['name']}"
        cluster.tenant.call("PATCH", path, {"spec": {"suspend": False}})
        if attempt == 1:
            cluster.until(job, state="RUNNING")
            cluster.tenant.call("PATCH", path, {"spec": {"suspend": True}})
    assert [attempt["reason"] for attempt in cluster.ended(job)["attempts"]] == ["Evicted", None]
    if way == "default queue":
        proxy.heal()
        assert cluster.outcome(cluster.sh("true"))[0] == "SUCCEEDED"
    eventually(lambda: not cluster.tenant.leftovers())
