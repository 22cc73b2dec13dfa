"""Trouble between the tracker and the real API server, brought about by a proxy."""

import json
import shutil
import sys
from contextlib import closing

import pytest

from jobtracker.backends.kubernetes.connection.api import Api
from scripts.cluster.tenant import Tenant
from tests.support.lab import eventually, stop

CREATE = "POST .*/jobs"


def assert_ran_once(cluster, job):
    assert (cluster.outcome(job)[0], cluster.job(job)["attempt_count"]) == ("SUCCEEDED", 1)
    cluster.assert_clean()
    assert len(cluster.tenant.items("events", fieldSelector="reason=SuccessfulCreate")) == 1


@pytest.mark.parametrize(
    "fault",
    [
        {"drop": "after"},
        {"status": 409, "reason": "Conflict", "message": "Operation cannot be fulfilled on resourcequotas"},
    ],
    ids=["lost reply", "conflict"],
)
def test_a_create_is_repeated_safely(cluster, proxy, fault):
    injected = proxy.inject(CREATE, times=2, **fault)
    job = cluster.sh("true")
    cluster.settle()
    assert injected.hits == 2
    assert_ran_once(cluster, job)


def test_jobs_keep_their_state_through_an_outage(cluster, proxy):
    cluster.daemon()
    running = cluster.sh("echo one; sleep 5; echo two")
    cluster.printed(running, "one")
    proxy.cut_off()
    waiting = cluster.sh("true")
    cluster.until(waiting, state="PENDING", reason="ClusterUnreachable")
    assert cluster.outcome(cluster.sh("true", "--backend", "local"))[0] == "SUCCEEDED"
    cluster.pod_reaches(running, "Succeeded")
    assert cluster.job(running)["state"] == "RUNNING"
    proxy.heal()
    assert [cluster.outcome(job)[0] for job in (running, waiting)] == ["SUCCEEDED"] * 2
    assert cluster.log(running) == "one\ntwo\n"


@pytest.mark.parametrize("status", [429, 500, 503])
def test_error_statuses_fail_no_job(cluster, proxy, status):
    job = cluster.sh("true")
    proxy.inject("", status=status)
    assert "on hold" in cluster.run("reconcile", code=1).err
    assert cluster.job(job)["state"] == "PENDING"
    proxy.heal()
    for verb in ("POST", "PATCH", "DELETE"):
        proxy.inject(verb, status=status, times=5)
    cluster.daemon()
    assert_ran_once(cluster, job)


EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}).encode() + b"\n"


@pytest.mark.parametrize("fault", [{"hang": True}, {"line": EXPIRED}], ids=["hangs", "410"])
@pytest.mark.heavy
def test_nothing_is_missed_when_a_watch_fails(cluster, proxy, fault):
    injected = proxy.inject("watch=true", times=2, **fault)
    cluster.daemon()
    job = cluster.sh("true")
    assert_ran_once(cluster, job)
    assert injected.hits == 2


@pytest.mark.own_nodes
def test_a_pod_that_its_jobs_suspension_deletes_is_evicted_though_the_jobs_watch_lags(cluster, proxy):
    proxy.inject("GET .*/jobs.*watch=true", hang=True)
    cluster.daemon()
    job = cluster.sh("sleep 600")
    cluster.until(job, state="RUNNING")
    cluster.tenant.call("PATCH", f"jobs/{cluster.cluster_job(job)['metadata']['name']}", {"spec": {"suspend": True}})
    assert eventually(lambda: cluster.job(job)["attempts"][0]["reason"]) == "Evicted"


def test_a_listing_is_paged_and_a_partial_one_proves_nothing(cluster, proxy, monkeypatch):
    monkeypatch.setattr("jobtracker.backends.kubernetes.connection.api._PAGE", 2)
    for index in range(5):
        cluster.tenant.create("jobs", cluster.plain_job(f"job-{index}", "true", suspend=True))
    with closing(Api(None, None)) as api:
        assert len(api.list_all("jobs")[0]) == 5
        proxy.inject("continue=", status=410, message="too old")
        with pytest.raises(Exception, match="too old"):
            api.list_all("jobs")


def test_a_rotated_token_is_picked_up(cluster, proxy):
    cluster.daemon()
    cluster.ended(cluster.sh("true"))
    cluster.tenant.call("DELETE", "serviceaccounts/jobtracker")
    cluster.tenant.create("serviceaccounts", {"metadata": {"name": "jobtracker"}})
    cluster.tenant.write_kubeconfig(cluster.kubeconfig, server=proxy.url, user={"token": cluster.tenant.new_token()})
    # The server remembers a good token for a while.
    proxy.inject("", status=401, times=1)
    assert cluster.outcome(cluster.sh("true"))[0] == "SUCCEEDED"
    assert "on hold" not in cluster.daemon_log


def test_a_failing_credential_plugin_is_named_once(cluster):
    answer = cluster.folder / "credential.json"
    version = "client.authentication.k8s.io/v1"
    plugin = {"apiVersion": version, "command": shutil.which("cat"), "args": [str(answer)]}
    cluster.tenant.write_kubeconfig(cluster.kubeconfig, user={"exec": plugin})
    cluster.daemon()
    job = cluster.sh("true")
    assert "credential plugin failed" in cluster.until(job, reason="ClusterUnreachable")["message"]
    for _ in range(3):
        cluster.ended(cluster.sh("sleep 1", "--backend", "local"))
    token = cluster.tenant.token
    answer.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}))
    assert cluster.outcome(job)[0] == "SUCCEEDED"
    assert cluster.daemon_log.count("credential plugin failed") == 1 and token not in cluster.daemon_log


def test_a_reconciler_pointed_elsewhere_launches_and_judges_nothing(cluster, admin_kubeconfig):
    running = cluster.sh("sleep 600")
    cluster.until(running, state="RUNNING", passes=True)
    waiting = cluster.sh("true")
    with closing(Tenant(admin_kubeconfig)) as elsewhere:
        elsewhere.write_kubeconfig(cluster.kubeconfig)
        assert "store retarget" in cluster.run("reconcile", code=1).err
        assert [cluster.job(job)["state"] for job in (running, waiting)] == ["RUNNING", "PENDING"]
        assert elsewhere.leftovers() == []
        assert "under way" in cluster.run("store", "retarget", code=2).err
        assert elsewhere.namespace in cluster.run("store", "retarget", "--force").out
        cluster.until(waiting, state="SUCCEEDED", passes=True)
        assert cluster.job(running)["state"] == "RUNNING"


@pytest.mark.parametrize("arrival", ["in time", "late"])
def test_cancel_between_intent_and_create_leaves_nothing(cluster, proxy, arrival):
    job = cluster.sh("echo ran")
    if arrival == "late":
        proxy.inject(CREATE, withhold=True)
        cluster.run("reconcile", code=1)
        cluster.run("cancel", job)
        proxy.heal()
        cluster.settle()
        proxy.send_late()
        assert cluster.tenant.leftovers()
    else:
        cluster.program = [sys.executable, "-m", "jobtracker"]
        proxy.inject(CREATE, times=1, before=lambda: cluster.run("cancel", job))
    cluster.settle()
    assert cluster.outcome(job)[:2] == ("CANCELLED", "Requested")
    assert cluster.tenant.leftovers() == []
    assert cluster.tenant.items("events", fieldSelector="reason=SuccessfulCreate") == []


def test_a_restored_store_takes_over_and_deletes_nothing(cluster):
    waiting = cluster.sh("true")
    cluster.run("store", "backup", "backup.db")
    later = cluster.sh("sleep 600")
    cluster.until(later, state="RUNNING", passes=True)
    cluster.until(waiting, state="SUCCEEDED", passes=True)
    cluster.run("reconcile")
    before = cluster.tenant.leftovers()
    for path in cluster.home.root.glob("jobtracker.db*"):
        path.unlink()
    shutil.copy(cluster.folder / "backup.db", cluster.home.database)
    assert cluster.sh("echo new") == later
    cluster.settle()
    assert cluster.job(waiting)["state"] == "SUSPENDED"
    assert (cluster.outcome(later)[0], cluster.log(later)) == ("SUCCEEDED", "new\n")
    assert cluster.tenant.leftovers() == before


def test_nothing_is_reaped_before_its_log_is_safe(cluster):
    job = cluster.sh("echo precious")
    cluster.run("reconcile")
    cluster.pod_reaches(job, "Succeeded")
    obstacle = cluster.home.logs / "0"
    shutil.rmtree(obstacle, ignore_errors=True)
    obstacle.write_text("in the way of every write")
    daemon = cluster.daemon()
    eventually(lambda: "set aside" in cluster.daemon_log)
    stop(daemon)
    assert cluster.pods(job) and not cluster.job(job)["ended_at"]
    obstacle.unlink()
    cluster.settle()
    assert (cluster.outcome(job)[0], cluster.log(job)) == ("SUCCEEDED", "precious\n")


@pytest.mark.heavy
def test_an_idle_daemon_makes_no_request_for_each_running_job(cluster, proxy):
    cluster.daemon()
    array = cluster.sh("echo up; sleep 600", "--array", "1-3")
    for task in (1, 2, 3):
        cluster.printed(f"{array}_{task}", "up")
    proxy.requests.clear()
    cluster.ended(cluster.sh("sleep 12", "--backend", "local"))
    assert [request for request in proxy.requests if "watch=true" not in request and "/nodes/" not in request] == []
