"""Manifests that people already have, and Jobs that others made."""

import json
import subprocess
import time
from datetime import datetime

import pytest
import yaml

from tests.support.lab import PROJECT, eventually

pytestmark = pytest.mark.own_nodes


def submit(cluster, *documents):
    return cluster.run("submit", "-f", cluster.write("manifest.yaml", yaml.safe_dump_all(documents)))


def test_a_job_keeps_its_name_completions_and_companions(cluster):
    manifest = cluster.plain_job("greet", "echo $WORD", completions=3, parallelism=2, ttlSecondsAfterFinished=3600)
    manifest["metadata"]["namespace"] = "elsewhere"
    manifest["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "words"}}]
    words = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "words"}, "data": {"WORD": "hello"}}
    done = submit(cluster, words, manifest, {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}})
    assert all(
        note in done.err
        for note in (
            "keep = 3600s",
            "'elsewhere' gives way",
            "Deployment 'd' is left to kubectl",
            "every completion runs again",
        )
    )
    cluster.settle()
    assert (cluster.outcome("1")[0], cluster.log("1", "--all").count("hello")) == ("SUCCEEDED", 3)
    assert cluster.tenant.call("GET", "jobs/greet")["status"]["succeeded"] == 3
    assert cluster.tenant.call("GET", "configmaps/words")["data"] == {"WORD": "hello"}


def test_a_jobs_own_failure_policy_decides(cluster):
    policy = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]}
    submit(cluster, cluster.plain_job("fatal", "echo bad input; exit 42", backoffLimit=6, podFailurePolicy=policy))
    cluster.settle()
    assert (cluster.outcome("1"), cluster.log("1")) == (("FAILED", "ExitCode", 42), "bad input\n")
    cluster.assert_clean()


def test_a_jobs_deadline_becomes_its_time_limit(cluster):
    cluster.daemon()
    submit(cluster, cluster.plain_job("slow", "echo begun; sleep 600", activeDeadlineSeconds=2))
    assert (cluster.outcome("1")[0], cluster.log("1")) == ("TIMEOUT", "begun\n")
    cluster.assert_clean()


@pytest.mark.heavy
def test_a_job_that_is_cancelled_between_its_pods_ends_at_the_cancel(cluster):
    cluster.daemon()
    submit(cluster, cluster.plain_job("again", "exit 2", backoffLimit=6))
    eventually(lambda: "exit code 2\n  - no pod runs now; Kubernetes decides" in cluster.run("why", "1").out)
    # Kubernetes waits for 10 s before the next pod.
    time.sleep(4)
    cancelled_at = time.time()
    cluster.run("cancel", "1")
    job = cluster.ended("1")
    assert job["state"] == "CANCELLED" and datetime.fromisoformat(job["ended_at"]).timestamp() > cancelled_at - 3
    cluster.assert_clean()


def test_an_export_waits_while_its_name_is_taken(cluster):
    cluster.tenant.create("jobs", cluster.plain_job("taken", "echo again"))
    cluster.daemon()
    submit(cluster, cluster.tenant.call("GET", "jobs/taken"))
    cluster.until("1", state="PENDING", reason="NameInUse")
    cluster.tenant.call("DELETE", "jobs/taken", propagationPolicy="Background")
    assert (cluster.outcome("1")[0], cluster.log("1")) == ("SUCCEEDED", "again\n")


def test_a_pytorchjob_runs_with_each_roles_own_template(cluster):
    def role(word, replicas):
        container = {
            "name": "pytorch",
            "image": cluster.image,
            "command": ["sh", "-c", f"echo {word} $RANK/$WORLD_SIZE"],
        }
        return {"replicas": replicas, "template": {"spec": {"containers": [container]}}}

    spec = {"pytorchReplicaSpecs": {"Master": role("master", 1), "Worker": role("worker", 2)}}
    submit(cluster, {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "t"}, "spec": spec})
    cluster.settle()
    assert cluster.log("1", "--all") == "[0] master 0/3\n[1] worker 1/3\n[2] worker 2/3\n"
    cluster.assert_clean()


def test_adopted_jobs_are_followed_and_never_changed(cluster, proxy):
    for name, script in (("good", "sleep 3; echo fine"), ("bad", "echo broken; exit 2")):
        cluster.tenant.create("jobs", cluster.plain_job(name, script, {"team": "a"}, backoffLimit=0))
    cluster.tenant.create("jobs", cluster.plain_job("unrelated", "true"))
    cluster.daemon()
    ids = {cluster.job(job)["name"]: job for job in cluster.run("adopt", "-l", "team=a").out.split()}
    assert ids.keys() == {"good", "bad"}
    assert (cluster.outcome(ids["good"]), cluster.log(ids["good"])) == (("SUCCEEDED", None, 0), "fine\n")
    assert (cluster.outcome(ids["bad"]), cluster.log(ids["bad"])) == (("FAILED", "ExitCode", 2), "broken\n")
    assert cluster.run("adopt", "-l", "team=a").out == ""
    assert len(cluster.tenant.items("jobs")) == 3
    assert {request.split()[0] for request in proxy.requests} == {"GET"}


def test_the_example_chain_runs_across_backends(cluster):
    chain = [PROJECT / "examples/chain.sh", cluster.image]
    done = subprocess.run(chain, env=cluster.env, cwd=cluster.folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "4 succeeded" in done.stdout
    collect, *fits, prepare = cluster.json("history")
    assert [cluster.log(fit["id"]) for fit in fits] == ["16\n", "9\n", "4\n", "1\n"]
    assert all(
        prepare["ended_at"][:19] <= fit["started_at"] and fit["ended_at"] <= collect["started_at"] for fit in fits
    )


def test_the_example_job_file_runs(cluster):
    done = cluster.run("run", "-f", PROJECT / "examples/job.yaml", "--image", cluster.image)
    assert done.out.startswith("3\n2\n1\n")
    assert eventually(lambda: cluster.job("1")["result"]) == json.loads(done.out.splitlines()[-1])


def pytorch_job(cluster, script, **role):
    container = {"name": "pytorch", "image": cluster.image, "command": ["sh", "-c", script]}
    role |= {"template": {"spec": {"containers": [container]}}}
    spec = {"pytorchReplicaSpecs": {"Master": role, "Worker": dict(role)}}
    return {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "fit"}, "spec": spec}


@pytest.mark.roles("role.yaml")
@pytest.mark.heavy
def test_a_pytorchjobs_pods_answer_to_the_operators_names_one_job_at_a_time(cluster):
    shared = cluster.share()
    script = f"""
        mkdir /tmp/www; echo "$JOBTRACKER_JOB_ID/$RANK" > /tmp/www/me; httpd -p 8000 -h /tmp/www
        for peer in fit-master-0 fit-worker-0; do
          until wget -qO- $peer:8000/me 2> /dev/null | grep "^$JOBTRACKER_JOB_ID/"; do sleep 1; done
        done
        until [ -e {shared}/end-$JOBTRACKER_JOB_ID ]; do sleep 0.5; done
    """
    manifest = cluster.write("fit.json", json.dumps(pytorch_job(cluster, script)))
    cluster.daemon()
    first = cluster.submit("-f", manifest, "--keep", "1h")
    cluster.until(first, state="RUNNING")
    second, cancelled = (cluster.submit("-f", manifest) for _ in range(2))
    for job in (second, cancelled):
        assert "fit-master-0" in cluster.until(job, reason="NameInUse")["message"]
    cluster.run("cancel", cancelled)
    eventually(lambda: "Reaped" in cluster.events(cancelled))
    for job in (first, second):
        eventually(lambda job=job: cluster.run("logs", job, "--all", code=None).out.count(f"{job}/") == 4)
        (shared / f"end-{job}").touch()
        assert (cluster.outcome(job)[0], cluster.log(job)) == ("SUCCEEDED", f"{job}/0\n{job}/1\n")
    eventually(lambda: len(cluster.tenant.items("services")) == 1)


@pytest.mark.heavy
def test_a_pytorchjobs_restart_policy_decides_what_an_eviction_does(cluster):
    cluster.daemon()
    script = "[ $JOBTRACKER_ATTEMPT = 2 ] || sleep 600"
    jobs = cluster.submit_keys(*(pytorch_job(cluster, script, restartPolicy=one) for one in ("Never", "OnFailure")))
    for job in jobs:
        cluster.until(job, state="RUNNING")
        name = cluster.pod(job)["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.tenant.call("POST", f"pods/{name}/eviction", eviction)
    reasons = [[attempt["reason"] for attempt in cluster.ended(job)["attempts"]] for job in jobs]
    assert reasons == [["Evicted"], ["Evicted", None]]
