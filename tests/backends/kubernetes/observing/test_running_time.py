"""What counts as a job's running time, and what it says of its containers meanwhile."""

import time
from datetime import datetime

import pytest

from tests.support.lab import eventually

pytestmark = pytest.mark.own_nodes


def container(cluster, name, script):
    return {"name": name, "image": cluster.image, "command": ["sh", "-c", script]}


@pytest.mark.heavy
def test_an_init_container_is_limited_stalled_billed_and_named(cluster):
    hangs = {"initContainers": [container(cluster, "fetch", "echo fetching; sleep 600")]}
    manifest = cluster.plain_job("hangs", "true", activeDeadlineSeconds=2)
    manifest["spec"]["template"]["spec"] |= hangs
    cluster.daemon()
    watched, *limited, silent = cluster.submit_keys(
        *({"script": "true", "pod": hangs, "cpus": "0.01"} | keys for keys in ({}, {"time": "2s"})),
        manifest,
        {"script": "true", "pod": hangs, "stall": "2s"},
    )
    cluster.until(watched, state="RUNNING")
    assert "the init container fetch still runs" in cluster.run("why", watched).out
    assert cluster.outcome(silent)[:2] == ("FAILED", "Stalled")
    for job in limited:
        assert cluster.outcome(job)[0] == "TIMEOUT" and cluster.job(job)["elapsed_seconds"] >= 2
        assert cluster.log(job) == "fetching\n" and "container fetch" in cluster.run("why", job).out
    assert cluster.json("report", "--by", "user", "--jobs", limited[0])[0]["cpu_hours"] >= 0.01 * 2 / 3600


@pytest.mark.heavy
def test_a_job_says_which_container_has_ended_and_counts_the_one_that_runs_on(cluster):
    manifest = cluster.plain_job("beside", "echo finished")
    manifest["spec"]["template"]["spec"]["containers"].append(container(cluster, "proxy", "sleep 600"))
    cluster.daemon()
    (job,) = cluster.submit_keys(manifest)
    told = {"the container work has ended, with exit code 0", "the container proxy still runs"}
    eventually(lambda: told <= set(cluster.json("why", job)["evidence"]))
    time.sleep(3)
    cluster.run("cancel", job)
    assert cluster.outcome(job)[0] == "CANCELLED" and cluster.job(job)["elapsed_seconds"] >= 3


@pytest.mark.heavy
def test_a_manifests_job_that_is_stopped_under_cron_is_not_billed_until_the_next_pass(cluster):
    manifest = cluster.plain_job("stopped", "trap '' TERM; sleep 600")
    manifest["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 8
    (job,) = cluster.submit_keys(manifest)
    cluster.until(job, state="RUNNING", passes=True)
    cluster.run("cancel", job)
    eventually(lambda: cluster.run("reconcile") and all(one["spec"]["suspend"] for one in cluster.tenant.items("jobs")))
    eventually(lambda: not cluster.pods(job))
    gone_at = time.time()
    time.sleep(5)
    found = cluster.until(job, state="CANCELLED", passes=True)
    assert datetime.fromisoformat(found["ended_at"]).timestamp() < gone_at + 3


@pytest.mark.heavy
@pytest.mark.parametrize("noticed", [True, False], ids=["daemon", "between two passes"])
def test_time_suspended_in_the_cluster_is_neither_limited_nor_billed(cluster, noticed):
    shared, limit = cluster.share(), 15
    script = f"until [ -e {shared}/go ]; do sleep 0.1; done"
    (job,) = cluster.submit_keys(cluster.plain_job("paused", script, activeDeadlineSeconds=limit))
    if noticed:
        cluster.daemon()
    cluster.until(job, state="RUNNING", passes=True)
    cluster.tenant.call("PATCH", "jobs/paused", {"spec": {"suspend": True}})
    if noticed:
        cluster.until(job, state="SUSPENDED")
        assert "kubectl" in cluster.json("why", job)["remedy"]
    time.sleep(limit + 2)
    (shared / "go").touch()
    cluster.tenant.call("PATCH", "jobs/paused", {"spec": {"suspend": False}})
    found = cluster.until(job, state="SUCCEEDED", passes=True)
    span = datetime.fromisoformat(found["ended_at"]) - datetime.fromisoformat(found["started_at"])
    assert found["attempt_count"] == 1 and found["elapsed_seconds"] <= span.total_seconds() - limit
    (attempt,) = found["attempts"]
    assert all(attempt[key] == found[key] for key in ("started_at", "ended_at", "elapsed_seconds"))
    assert cluster.json("report", "--by", "user")[0]["run_hours"] * 3600 == pytest.approx(
        found["elapsed_seconds"], abs=0.01
    )
    cluster.run("store", "verify")
