"""Why jobs wait and fail, from what the cluster shows."""

import time

import pytest

from tests.support.cluster import Puppets
from tests.support.lab import eventually

NEEDS_SECRET = {"secret_env": {"A": "late/word"}}
NEEDS_CLAIM = {"pod": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "late"}}]}}
NEEDS_SECRET_VOLUME = {
    "pod": {
        "volumes": [{"name": "v", "secret": {"secretName": "late"}}],
        "containers": [{"name": "main", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
    }
}
NEEDS_ACCOUNT = {"pod": {"serviceAccountName": "late"}}
NEEDS_IMAGE = {"image": "absent:1", "pod": {"containers": [{"name": "main", "imagePullPolicy": "Never"}]}}


def test_fault_19_the_cause_shows_at_once_and_fails_the_job_after_its_patience(cluster):
    cluster.configure(cluster={"start_patience": "10s"})
    cluster.daemon()
    cases = [
        (NEEDS_IMAGE, "ImagePull", "absent:1"),
        (NEEDS_SECRET, "ContainerConfig", 'secret "late" not found'),
        (NEEDS_CLAIM, "Volume", 'persistentvolumeclaim "late" not found'),
        (NEEDS_SECRET_VOLUME, "Volume", 'secret "late" not found'),
        (NEEDS_ACCOUNT, "ContainerConfig", 'serviceaccount "late" not found'),
    ]
    jobs = cluster.submit_keys(*({"command": ["true"]} | keys for keys, _, _ in cases))
    for job, (_, reason, _) in zip(jobs, cases, strict=True):
        assert cluster.outcome(job)[:2] == ("FAILED", reason)
    cluster.assert_clean()
    for job, (_, reason, words) in zip(jobs, cases, strict=True):
        assert words in cluster.run("why", job).out
        waits = [event["data"].get("wait", {}) for event in cluster.json("events", job)]
        assert reason in [wait.get("reason") for wait in waits]


def test_fault_19_a_job_runs_if_its_cause_is_mended(cluster):
    cluster.daemon()
    jobs = cluster.submit_keys({"command": ["true"]} | NEEDS_SECRET, {"command": ["true"]} | NEEDS_SECRET_VOLUME)
    cluster.until(jobs[0], state="PENDING", reason="ContainerConfig")
    cluster.until(jobs[1], state="PENDING", reason="Volume")
    cluster.tenant.create("secrets", {"metadata": {"name": "late"}, "stringData": {"word": "x"}})
    assert [cluster.outcome(job)[0] for job in jobs] == ["SUCCEEDED"] * 2


def test_an_image_name_that_can_never_work_fails_at_once(cluster):
    job = cluster.submit("--image", "Not/A:Name:1", "--", "true")
    cluster.settle()
    assert cluster.outcome(job)[:2] == ("FAILED", "ImagePull")


@pytest.mark.parametrize("counted", ["pods", "count/jobs.batch"])
def test_fault_14_a_job_waits_for_quota_and_then_runs(cluster, counted):
    cluster.tenant.create("resourcequotas", {"metadata": {"name": "tight"}, "spec": {"hard": {counted: "0"}}})
    eventually(lambda: cluster.tenant.call("GET", "resourcequotas/tight")["status"])
    cluster.daemon()
    job = cluster.sh("true")
    cluster.until(job, state="PENDING", reason="Quota")
    assert "exceeded quota: tight" in cluster.run("why", job).out
    cluster.tenant.call("DELETE", "resourcequotas/tight")
    assert (cluster.outcome(job)[0], cluster.job(job)["attempt_count"]) == ("SUCCEEDED", 1)


@pytest.mark.roles("role.yaml")
def test_fault_14_a_missing_permission_is_named_and_fails_no_job(cluster):
    cluster.configure(volume={"out": {"mount": "/out", "persistent_volume": {"hostPath": {"path": "/tmp"}}}})
    cluster.daemon()
    needy, plain = cluster.sh("true", "--volume", "out"), cluster.sh("true")
    assert 'cannot create resource "persistentvolumes"' in cluster.until(needy, reason="Forbidden")["message"]
    assert cluster.outcome(plain)[0] == "SUCCEEDED"
    advice = cluster.run("doctor", code=1).out
    assert "cannot create, delete, get" in advice and "static-volumes.yaml" in advice
    cluster.tenant.grant("static-volumes.yaml")
    assert cluster.outcome(needy)[0] == "SUCCEEDED"


def test_doctor_finds_the_shipped_roles_complete(cluster):
    cluster.run("reconcile")
    assert {finding["status"] for finding in cluster.json("doctor")} == {"ok"}


def test_fault_13_a_refused_job_fails_with_the_servers_words_and_the_rest_go_on(cluster):
    tenant, name = cluster.tenant, cluster.tenant.namespace
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}
    check = {"expression": "!('banned' in object.metadata.labels)", "message": "not in this lab"}
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}
    policy = {"matchConstraints": {"resourceRules": [rule]} | here, "validations": [check]}
    tenant.create("validatingadmissionpolicies", {"metadata": {"name": name}, "spec": policy})
    binding = {"policyName": name, "validationActions": ["Deny"]}
    tenant.create("validatingadmissionpolicybindings", {"metadata": {"name": name}, "spec": binding})

    def is_enforced():
        try:
            tenant.call("POST", "jobs", cluster.plain_job("probe", "true", {"banned": "1"}), dryRun="All")
        except OSError:
            return True

    eventually(is_enforced)
    banned, invalid, good = cluster.submit_keys(
        {"command": ["true"], "metadata": {"labels": {"banned": "1"}}},
        {"command": ["true"], "pod": {"dnsPolicy": "Sometimes"}},
        {"command": ["true"]},
    )
    cluster.settle()
    assert [cluster.outcome(job)[1] for job in (banned, invalid, good)] == ["Rejected", "Rejected", None]
    assert "not in this lab" in cluster.job(banned)["message"] and "Sometimes" in cluster.job(invalid)["message"]


@pytest.mark.parametrize("deleted", ["pods", "jobs"])
def test_fault_18_deleted_work_is_lost_and_never_retried_unasked(cluster, deleted):
    cluster.daemon()
    job = cluster.sh("trap 'echo bye; exit 0' TERM; echo so far; sleep 600 & wait", "--retries", "3")
    cluster.printed(job, "so far")
    victim = cluster.pod(job) if deleted == "pods" else cluster.cluster_job(job)
    cluster.tenant.call("DELETE", f"{deleted}/{victim['metadata']['name']}", propagationPolicy="Background")
    assert cluster.outcome(job)[:2] == ("FAILED", "Lost")
    assert cluster.log(job).startswith("so far\n") and cluster.job(job)["attempt_count"] == 1
    cluster.assert_clean()


def test_fault_18_a_newcomer_with_the_same_name_is_left_alone(cluster):
    job = cluster.sh("sleep 600")
    cluster.until(job, state="RUNNING", passes=True)
    name = cluster.cluster_job(job)["metadata"]["name"]
    cluster.tenant.call("DELETE", f"jobs/{name}", propagationPolicy="Background")
    newcomer = cluster.tenant.create("jobs", cluster.plain_job(name, "sleep 600"))
    cluster.settle()
    assert cluster.outcome(job)[1] == "Lost"
    found = cluster.tenant.call("GET", f"jobs/{name}")["metadata"]
    assert (found["uid"], found["generation"]) == (newcomer["metadata"]["uid"], 1)


def test_fault_18_a_complete_job_counts_though_its_pod_is_gone(cluster):
    job = cluster.sh("sleep 1")
    cluster.run("reconcile")
    eventually(lambda: cluster.cluster_job(job)["status"].get("completionTime"))
    cluster.tenant.call("DELETE", f"pods/{cluster.pod(job)['metadata']['name']}")
    cluster.settle()
    assert cluster.outcome(job) == ("SUCCEEDED", None, 0)
    assert cluster.job(job)["attempts"][0]["log_gaps"]


def test_an_eviction_is_retried_without_using_up_retries(cluster):
    cluster.daemon()
    script = "echo up; [ $JOBTRACKER_ATTEMPT = 2 ] || sleep 600"
    retried, final = cluster.sh(script), cluster.sh(script, "--retry-on", "none")
    for job in (retried, final):
        cluster.printed(job, "up")
        name = cluster.pod(job)["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.tenant.call("POST", f"pods/{name}/eviction", eviction)
    assert [attempt["reason"] for attempt in cluster.ended(retried)["attempts"]] == ["Evicted", None]
    assert cluster.log(retried, "--attempt", "1") == "up\n"
    assert cluster.outcome(final)[:2] == ("FAILED", "Evicted")


def test_a_log_that_cannot_be_read_is_not_silence(cluster, proxy):
    proxy.inject("/log", status=500)
    cluster.daemon()
    job = cluster.sh("sleep 8", "--stall", "1s")
    cluster.pod_reaches(job, "Succeeded", "Failed")
    proxy.heal()
    assert cluster.outcome(job)[0] == "SUCCEEDED"


@pytest.mark.own_nodes
def test_running_out_of_memory_is_named(cluster):
    puppets = Puppets(cluster, 1)
    cluster.daemon()
    job = cluster.sh("true", "--mem", "1G")
    puppets.play(puppets.placed(job), "Failed", exitCode=137, why="OOMKilled")
    assert cluster.outcome(job) == ("FAILED", "OutOfMemory", 137)
    assert "larger --mem" in cluster.run("why", job).out


def lose_contact(cluster, puppets, job):
    """Do what Kubernetes does to a pod whose node has stopped answering."""
    pod = puppets.placed(job)
    puppets.play(pod, "Running")
    cluster.until(job, state="RUNNING")
    disruption = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
    puppets.play(pod, "Running", conditions=[disruption])
    cluster.tenant.call("DELETE", f"pods/{pod['metadata']['name']}")
    return pod["spec"]["nodeName"]


@pytest.mark.own_nodes
def test_no_attempt_starts_until_a_lost_node_is_confirmed_gone_and_the_next_avoids_it(cluster):
    puppets = Puppets(cluster, 1)
    cluster.daemon()
    job = cluster.sh("true")
    node = lose_contact(cluster, puppets, job)
    eventually(lambda: f"waiting until {node} confirms" in cluster.run("why", job).out)
    time.sleep(3)
    assert cluster.job(job)["attempt_count"] == 1
    cluster.tenant.call("DELETE", f"nodes/{node}")
    cluster.until(job, attempt_count=2)
    puppets.add(node)
    cluster.until(job, reason="Unschedulable")
    puppets.add(f"{node}-spare")
    assert puppets.placed(job, 2)["spec"]["nodeName"] == f"{node}-spare"
    assert cluster.job(job)["attempts"][0]["reason"] == "NodeLost"


@pytest.mark.own_nodes
@pytest.mark.parametrize("way", ["timer", "force"])
def test_waiting_for_a_lost_node_can_be_given_up(cluster, way):
    puppets = Puppets(cluster, 1)
    cluster.configure(cluster={"node_patience": "1s"} if way == "timer" else {})
    cluster.daemon()
    job = cluster.sh("true", "--retry-on", "none", "--grace", "1s")
    lose_contact(cluster, puppets, job)
    if way == "force":
        cluster.run("cancel", "--force", job)
    assert cluster.outcome(job)[1] == {"timer": "NodeLost", "force": "Requested"}[way]
    cluster.assert_clean()
