"""Why jobs wait and fail, from what the cluster shows."""

import json
import time

import pytest

from tests.support.cluster import ManualNodes
from tests.support.lab import eventually

NEEDS_SECRET = {"secret_env": {"A": "late/word"}}
NEEDS_CLAIM = {"pod": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "late"}}]}}
NEEDS_SECRET_VOLUME = {
    "pod": {
        "volumes": [{"name": "v", "secret": {"secretName": "late"}}],
        "containers": [{"name": "main", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
    }
}
UNREADY = {"type": "Ready", "status": "False", "reason": "PodFailed"}
NEEDS_ACCOUNT = {"pod": {"serviceAccountName": "late"}}
NEEDS_IMAGE = {"image": "absent:1", "pod": {"containers": [{"name": "main", "imagePullPolicy": "Never"}]}}


@pytest.mark.heavy
def test_the_reason_for_a_wait_shows_at_once_and_fails_the_job_after_start_patience(cluster):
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


@pytest.mark.heavy
def test_a_waiting_job_runs_once_its_secret_exists(cluster):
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
@pytest.mark.heavy
def test_a_job_waits_for_quota_and_then_runs(cluster, counted):
    cluster.tenant.create("resourcequotas", {"metadata": {"name": "tight"}, "spec": {"hard": {counted: "0"}}})
    eventually(lambda: cluster.tenant.call("GET", "resourcequotas/tight")["status"])
    cluster.daemon()
    job = cluster.sh("true")
    cluster.until(job, state="PENDING", reason="Quota")
    assert "exceeded quota: tight" in cluster.run("why", job).out
    cluster.tenant.call("DELETE", "resourcequotas/tight")
    assert (cluster.outcome(job)[0], cluster.job(job)["attempt_count"]) == ("SUCCEEDED", 1)


@pytest.mark.roles("role.yaml")
@pytest.mark.heavy
def test_a_missing_permission_is_named_and_fails_no_job(cluster):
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


def test_a_refused_job_fails_with_the_servers_words_and_the_rest_go_on(cluster):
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
def test_deleted_work_is_lost_and_never_retried_unasked(cluster, deleted):
    cluster.daemon()
    job = cluster.sh("trap 'echo bye; exit 0' TERM; echo so far; sleep 600 & wait", "--retries", "3")
    cluster.printed(job, "so far")
    victim = cluster.pod(job) if deleted == "pods" else cluster.cluster_job(job)
    cluster.tenant.call("DELETE", f"{deleted}/{victim['metadata']['name']}", propagationPolicy="Background")
    assert cluster.outcome(job)[:2] == ("FAILED", "Lost")
    assert cluster.log(job).startswith("so far\n") and cluster.job(job)["attempt_count"] == 1
    cluster.assert_clean()


def test_a_manifests_deleted_pod_is_lost_whatever_it_then_exits_with(cluster):
    manifest = cluster.plain_job("deleted", "trap 'exit 1' TERM; echo so far; sleep 600 & wait", backoffLimit=0)
    manifest["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 30
    cluster.daemon()
    job = cluster.submit("--retries", "1", "-f", "-", stdin=json.dumps(manifest).encode())
    cluster.printed(job, "so far")
    cluster.tenant.call("DELETE", f"pods/{cluster.pod(job)['metadata']['name']}")
    assert (cluster.outcome(job)[:2], cluster.job(job)["attempt_count"]) == (("FAILED", "Lost"), 1)


def test_another_job_with_the_same_name_is_left_alone(cluster):
    job = cluster.sh("sleep 600")
    cluster.until(job, state="RUNNING", passes=True)
    name = cluster.cluster_job(job)["metadata"]["name"]
    cluster.tenant.call("DELETE", f"jobs/{name}", propagationPolicy="Background")
    newcomer = cluster.tenant.create("jobs", cluster.plain_job(name, "sleep 600"))
    cluster.settle()
    assert cluster.outcome(job)[1] == "Lost"
    found = cluster.tenant.call("GET", f"jobs/{name}")["metadata"]
    assert (found["uid"], found["generation"]) == (newcomer["metadata"]["uid"], 1)


def test_a_complete_job_counts_though_its_pod_is_gone(cluster):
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


@pytest.mark.heavy
def test_a_log_that_cannot_be_read_is_not_silence(cluster, proxy):
    proxy.inject("/log", status=500)
    cluster.daemon()
    job = cluster.sh("sleep 8", "--stall", "1s")
    cluster.pod_reaches(job, "Succeeded", "Failed")
    proxy.heal()
    assert cluster.outcome(job)[0] == "SUCCEEDED"


@pytest.mark.own_nodes
def test_running_out_of_memory_is_named(cluster):
    nodes = ManualNodes(cluster, 1)
    cluster.daemon()
    job = cluster.sh("true", "--mem", "1G")
    nodes.set_status(nodes.scheduled_pod(job), "Failed", exitCode=137, why="OOMKilled")
    assert cluster.outcome(job) == ("FAILED", "OutOfMemory", 137)
    assert f"rerun {job} --mem" in cluster.run("why", job).out


@pytest.mark.own_nodes
@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
@pytest.mark.parametrize(
    ("reason", "expected"),
    [("DeadlineExceeded", ("CANCELLED", "Requested", 7)), ("Evicted", ("FAILED", "Evicted", 7))],
    ids=["cancelled", "evicted"],
)
@pytest.mark.heavy
def test_an_exit_code_that_comes_after_the_final_phase_is_waited_for(cluster, reconciler, reason, expected):
    def reconcile_until(probe):
        eventually(lambda: (not passes or cluster.run("reconcile", code=None)) and probe())

    def start():
        job = cluster.sh("true", "--retry-on", "none")
        reconcile_until(lambda: cluster.pods(job))
        nodes.set_status(pod := nodes.scheduled_pod(job), "Running")
        cluster.until(job, passes=passes, state="RUNNING")
        return job, pod

    nodes, passes = ManualNodes(cluster, 1), reconciler == "cron"
    if not passes:
        cluster.daemon()
    job, pod = start()
    if expected[0] == "CANCELLED":
        cluster.run("cancel", job)
        reconcile_until(lambda: cluster.pod(job)["spec"].get("activeDeadlineSeconds") == 1)
    nodes.set_status(pod, "Failed", reason=reason, conditions=[UNREADY])
    # The watch gives changes in order, so once a later job is seen to run, that status has been seen too.
    start()
    assert "WorkEnded" not in cluster.events(job)
    nodes.set_status(pod, "Failed", reason=reason, exitCode=7, why="Error")
    cluster.until(job, passes=passes, state=expected[0])
    assert cluster.outcome(job) == expected


@pytest.mark.heavy
@pytest.mark.own_nodes
def test_an_exit_code_that_never_comes_is_given_up(cluster):
    nodes = ManualNodes(cluster, 1)
    cluster.daemon()
    job = cluster.sh("true", "--retry-on", "none", "--grace", "1s")
    nodes.set_status(nodes.scheduled_pod(job), "Failed", reason="Evicted", conditions=[UNREADY])
    assert cluster.outcome(job) == ("FAILED", "Evicted", None)
    cluster.assert_clean()


def lose_contact(cluster, nodes, job):
    """Do what Kubernetes does to a pod whose node has stopped answering."""
    pod = nodes.scheduled_pod(job)
    nodes.set_status(pod, "Running")
    cluster.until(job, state="RUNNING")
    disruption = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
    nodes.set_status(pod, "Running", conditions=[disruption])
    cluster.tenant.call("DELETE", f"pods/{pod['metadata']['name']}")
    return pod["spec"]["nodeName"]


@pytest.mark.heavy
@pytest.mark.own_nodes
def test_no_attempt_starts_until_a_lost_node_is_confirmed_gone_and_the_next_may_use_it_again(cluster):
    nodes = ManualNodes(cluster, 1)
    cluster.daemon()
    job = cluster.sh("true")
    node = lose_contact(cluster, nodes, job)
    eventually(lambda: f"waiting until {node} confirms" in cluster.run("why", job).out)
    assert "cancel --force" in cluster.json("why", job)["remedy"]
    time.sleep(3)
    assert cluster.job(job)["attempt_count"] == 1
    cluster.tenant.call("DELETE", f"nodes/{node}")
    cluster.until(job, attempt_count=2)
    nodes.add(node)
    assert nodes.scheduled_pod(job, 2)["spec"]["nodeName"] == node
    assert cluster.job(job)["attempts"][0]["reason"] == "NodeLost"


@pytest.mark.own_nodes
@pytest.mark.parametrize("way", ["timer", "force"])
def test_waiting_for_a_lost_node_can_be_given_up(cluster, way):
    nodes = ManualNodes(cluster, 1)
    cluster.configure(cluster={"node_patience": "1s"} if way == "timer" else {})
    cluster.daemon()
    job = cluster.sh("true", "--retry-on", "none", "--grace", "1s")
    lose_contact(cluster, nodes, job)
    if way == "force":
        cluster.run("cancel", "--force", job)
    assert cluster.outcome(job)[1] == {"timer": "NodeLost", "force": "Requested"}[way]
    cluster.assert_clean()


BY_KUBELET = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}


@pytest.mark.own_nodes
@pytest.mark.parametrize(
    ("why", "conditions", "roles"),
    [("Terminated", [BY_KUBELET], "all"), ("UnexpectedAdmissionError", [], "namespace")],
    ids=["graceful shutdown", "broken device"],
)
def test_a_node_that_fails_its_pod_is_lost_and_the_retry_prefers_another(cluster, why, conditions, roles):
    if roles == "namespace":
        cluster.tenant.call("DELETE", f"clusterrolebindings/jobtracker-nodes{cluster.tenant.namespace}")
    nodes = ManualNodes(cluster, 2)
    cluster.daemon()
    job = cluster.sh("true")
    pod = nodes.scheduled_pod(job)
    nodes.set_status(pod, "Failed", reason=why, exitCode=143, why="Error", conditions=conditions)
    retry = nodes.scheduled_pod(job, 2)["spec"]
    assert cluster.job(job)["attempts"][0]["reason"] == "NodeLost" and retry["nodeName"] != pod["spec"]["nodeName"]
    # Karpenter starts no node for a pod that names one.
    affinity = json.dumps(retry["affinity"])
    assert "required" not in affinity and "hostname" not in affinity and ("matchFields" in affinity) == (roles != "all")


@pytest.mark.own_nodes
def test_a_node_that_failed_a_check_is_ruled_out_by_a_label_and_named(cluster):
    nodes = ManualNodes(cluster, 1)
    cluster.configure(check={"disk": {"command": ["true"]}})
    cluster.daemon()
    scan = cluster.start("scan", "disk", "--node", nodes.names[0])
    nodes.set_status(nodes.scheduled_pod("1"), "Failed", exitCode=1, why="Error")
    assert scan.wait(120) == 1
    job = cluster.sh("true")
    cluster.until(job, reason="Unschedulable")
    assert f"keeps off {nodes.names[0]}" in cluster.run("why", job).out
    assert "matchFields" not in json.dumps(cluster.pod(job)["spec"]["affinity"])
    nodes.add(new := f"{nodes.names[0]}-new")
    assert nodes.scheduled_pod(job)["spec"]["nodeName"] == new


@pytest.mark.own_nodes
@pytest.mark.heavy
def test_a_pod_that_its_node_never_starts_fails_after_a_bounded_wait_and_is_not_run_again(cluster):
    nodes = ManualNodes(cluster, 1)
    cluster.configure(cluster={"start_patience": "2s"})
    cluster.daemon()
    ignored, half_made = cluster.sh("true", "--retries", "2"), cluster.sh("true")
    container = {"name": "main", "image": "any", "imageID": "", "ready": False, "restartCount": 0}
    status = {"containerStatuses": [container | {"state": {"waiting": {"reason": "ContainerCreating"}}}]}
    name = nodes.scheduled_pod(half_made)["metadata"]["name"]
    cluster.tenant.call("PATCH", f"pods/{name}/status", {"status": status})
    for job in (ignored, half_made):
        assert (cluster.outcome(job), cluster.job(job)["attempt_count"]) == (("FAILED", "NotStarted", None), 1)
        assert nodes.names[0] in cluster.job(job)["message"]
    cluster.assert_clean()


@pytest.mark.own_nodes
def test_a_kill_for_memory_is_told_though_the_job_exits_with_0(cluster):
    nodes = ManualNodes(cluster, 1)
    cluster.daemon()
    job = cluster.sh("true")
    nodes.set_status(nodes.scheduled_pod(job), "Succeeded", exitCode=0, why="OOMKilled")
    assert cluster.outcome(job) == ("SUCCEEDED", None, 0) and "memory" in cluster.job(job)["message"]
    assert cluster.job(job)["attempts"][0]["pods"][0]["containers"][0]["out_of_memory"] is True
    assert "out of memory" in cluster.run("why", job).out and "out of memory" in cluster.run("show", job).out


def add_quota(cluster, **spec):
    cluster.tenant.create("resourcequotas", {"metadata": {"name": "tight"}, "spec": spec})
    eventually(lambda: cluster.tenant.call("GET", "resourcequotas/tight")["status"])


def test_a_quota_that_demands_limits_fails_a_job_without_them_at_once(cluster):
    add_quota(cluster, hard={"limits.cpu": "10"})
    without, with_limits = cluster.sh("true"), cluster.sh("true", "--cpus", "0.01")
    cluster.daemon()
    assert cluster.outcome(without)[1] == "Rejected" and "must specify limits.cpu" in cluster.job(without)["message"]
    assert cluster.outcome(with_limits)[0] == "SUCCEEDED"


@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
def test_cancel_works_though_a_quota_refuses_the_pods_deadline(cluster, reconciler):
    add_quota(cluster, hard={"pods": "0"}, scopes=["Terminating"])
    if reconciler == "daemon":
        cluster.daemon()
    job = cluster.sh("echo so far; sleep 600")
    eventually(lambda: cluster.run("reconcile") and "so far" in cluster.log(job))
    cluster.run("cancel", job)
    cluster.settle()
    assert cluster.outcome(job)[0] == "CANCELLED" and cluster.log(job).startswith("so far\n")
    cluster.assert_clean()


@pytest.mark.heavy
def test_only_a_lasting_refusal_fails_a_job(cluster, proxy):
    cluster.configure(cluster={"start_patience": "20s"})
    words = ("not yet ready to handle request", "something that nobody has seen before")
    faults = [proxy.inject("POST .*/jobs", status=403, message=f"jobs is forbidden: {why}", times=2) for why in words]
    proxy.inject("/nodes/", status=404, message="no route")
    cluster.daemon()
    job = cluster.sh("sleep 1")
    assert (cluster.outcome(job)[0], cluster.job(job)["attempt_count"]) == ("SUCCEEDED", 1)
    assert [fault.hits for fault in faults] == [2, 2] and any("/nodes/" in request for request in proxy.requests)


def test_a_server_that_would_run_a_failed_pod_again_is_refused(cluster, proxy):
    def as_before_1_29(body):
        cluster_job = json.loads(body)
        del cluster_job["spec"]["backoffLimitPerIndex"]
        return json.dumps(cluster_job).encode()

    proxy.inject("POST .*/jobs", rewrite=as_before_1_29)
    job = cluster.sh("true")
    cluster.settle()
    assert cluster.outcome(job)[1] == "Rejected" and "1.29" in cluster.job(job)["message"]
    assert cluster.tenant.leftovers() == cluster.tenant.items("events", fieldSelector="reason=SuccessfulCreate") == []


def test_a_job_that_prints_the_trackers_words_gets_its_own_advice(lab):
    job = lab.sh("echo waiting until n confirms that the work has stopped; exit 1")
    lab.settle()
    assert lab.json("why", job)["remedy"].startswith("Read `jobtracker logs")


@pytest.mark.own_nodes
@pytest.mark.parametrize(
    ("waits", "may_have_run"),
    [((), True), (("ImagePullBackOff",), False), (("ImagePullBackOff", "ContainerCreating"), True)],
)
def test_a_pod_that_is_deleted_as_it_starts_may_have_run_unless_it_is_still_stuck(cluster, waits, may_have_run):
    nodes = ManualNodes(cluster, 1)
    cluster.daemon()
    job = cluster.sh("true")
    path = f"pods/{nodes.scheduled_pod(job)['metadata']['name']}"
    eventually(lambda: cluster.job(job)["node_names"])
    for wait in waits:
        container = {"name": "main", "image": "any", "imageID": "", "ready": False, "restartCount": 0}
        status = {"containerStatuses": [container | {"state": {"waiting": {"reason": wait}}}]}
        cluster.tenant.call("PATCH", f"{path}/status", {"status": status})
        cluster.until(job, reason="ImagePull" if wait == "ImagePullBackOff" else "Starting")
    cluster.run("cancel", job)
    eventually(lambda: "deletionTimestamp" in cluster.tenant.call("GET", path)["metadata"])
    cluster.tenant.call("DELETE", path, gracePeriodSeconds="0")
    (attempt,) = cluster.ended(job)["attempts"]
    assert (attempt["state"], "may have run unseen" in str(attempt["log_gaps"])) == ("CANCELLED", may_have_run)
