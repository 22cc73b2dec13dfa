"""Images and roles in which the wrapper, the stop hook or an exec cannot be used."""

import pytest

from tests.backends.test_contract import PROGRESS, SAVES, result_of

pytestmark = pytest.mark.own_nodes
RESTRICTED = {
    "securityContext": {"runAsNonRoot": True, "runAsUser": 4242, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {"name": "main", "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}
    ],
}


def without_shell(script, **keys):
    return {"image": "no-shell:test", "command": ["/opt/busybox", "ash", "-c", script]} | keys


def by_entrypoint(script, **keys):
    return {"args": ["sh", "-c", script]} | keys


def revoke_exec(cluster):
    rules = cluster.tenant.call("GET", "roles/jobtracker")["rules"]
    kept = [rule for rule in rules if rule["resources"] != ["pods/exec"]]
    cluster.tenant.call("PATCH", "roles/jobtracker", {"rules": kept})


@pytest.mark.roles("role.yaml")
@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
def test_an_image_with_no_shell_runs_once_with_no_exec_and_no_other_image(cluster, reconciler):
    revoke_exec(cluster)
    marks = cluster.share() / "marks"
    mounts = [{"name": "shared", "mountPath": str(marks.parent)}]
    fetch = {"name": "fetch", "image": cluster.image, "command": ["sh", "-c", f"echo init >> {marks}"]}
    script = f"echo main >> {marks}; echo attempt $JOBTRACKER_ATTEMPT"
    plain, with_init, gang, absent, cut = cluster.submit_keys(
        without_shell(script),
        without_shell(script, pod={"initContainers": [fetch | {"volumeMounts": mounts}]}),
        without_shell(script, nodes=2),
        {"image": "no-shell:test", "script": "true"},
        without_shell(result_of(5000, "failed")),
    )
    if reconciler == "daemon":
        cluster.daemon()
    cluster.settle()
    for job in (plain, with_init, gang):
        assert (cluster.outcome(job)[0], cluster.log(job)) == ("SUCCEEDED", "attempt 1\n")
        assert [attempt["log_gaps"] for attempt in cluster.job(job)["attempts"]] == [[]]
    assert sorted(marks.read_text().split()) == ["init", *["main"] * 4]
    assert cluster.outcome(absent)[:2] == ("FAILED", "StartError")
    assert cluster.outcome(cut) == ("FAILED", "ResultUnreadable", 0) and "4,096 bytes" in cluster.job(cut)["message"]
    cluster.assert_clean()
    cluster.run("store", "verify")


@pytest.mark.heavy
def test_the_tools_image_lends_a_shell_in_a_restricted_namespace(cluster):
    enforce = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.tenant.call("PATCH", f"namespaces/{cluster.tenant.namespace}", {"metadata": {"labels": enforce}})
    cluster.configure(cluster={"tools_image": cluster.image}, defaults={"pod": RESTRICTED, "grace": "60s"})
    cluster.daemon()
    saves = f'sh -c "{SAVES}" 2> /dev/null; echo went on'
    result, *stopped = cluster.submit_keys(
        without_shell(result_of(5000, "failed")), {"image": "no-shell:test", "script": saves}, {"script": saves}
    )
    for job in stopped:
        cluster.printed(job, "training")
    assert [len(cluster.pod(job)["spec"].get("initContainers", ())) for job in stopped] == [1, 0]
    cluster.run("cancel", *stopped)
    assert cluster.outcome(result) == ("FAILED", "Reported", 0)
    for job in stopped:
        assert (cluster.outcome(job)[0], cluster.log(job)) == ("CANCELLED", "training\nsaving\nsaved\n")


@pytest.mark.heavy
def test_an_images_own_entrypoint_is_process_1_and_its_children_get_sigterm(cluster):
    cluster.daemon()
    stopped, moving, stuck = cluster.submit_keys(
        by_entrypoint(f'echo $$; sh -c "{SAVES}" 2> /dev/null; exit 0', grace="60s"),
        by_entrypoint(PROGRESS.format(2), stall="3s"),
        by_entrypoint("printf 'step 1'; sleep 600; exit 0", stall="2s"),
    )
    cluster.printed(stopped, "training")
    cluster.run("cancel", stopped)
    assert (cluster.outcome(stopped)[0], cluster.log(stopped)) == ("CANCELLED", "1\ntraining\nsaving\nsaved\n")
    bar = "".join(f"\r{step}" for step in range(1, 21))
    assert (cluster.outcome(moving)[0], cluster.log(moving)) == ("SUCCEEDED", bar)
    assert (cluster.outcome(stuck)[1], cluster.job(stuck)["message"]) == ("Stalled", "printed nothing for 2s")


@pytest.mark.heavy
def test_a_stall_that_cannot_be_checked_says_so_and_doctor_names_the_permission(cluster):
    cluster.daemon()
    (shell_less,) = cluster.submit_keys(without_shell("sleep 600", stall="1s"))
    assert "image with no shell" in cluster.ended(shell_less)["message"]
    revoke_exec(cluster)
    (finding,) = (finding for finding in cluster.json("doctor") if finding["status"] != "ok")
    assert finding["status"] == "warn" and "pods/exec" in finding["check"] and "`stall`" in finding["detail"]
    blind, wrapped = cluster.submit_keys(
        by_entrypoint("sleep 600; exit 0", stall="1s"), {"script": PROGRESS.format(1), "stall": "4s"}
    )
    assert cluster.outcome(blind)[1] == "Stalled" and "pods/exec" in cluster.job(blind)["message"]
    assert cluster.outcome(wrapped)[0] == "SUCCEEDED"


THREADED = """#!/usr/bin/env python3
import os, signal, threading, time
signal.signal(signal.SIGTERM, lambda *_: print("saved") or os._exit(0))
signal.signal(signal.SIGCONT, lambda *_: print("continued"))
threads = [threading.Thread(target=time.sleep, args=[600]) for _ in range(8)]
[thread.start() for thread in threads]
print("ready")
threads[0].join()
"""


@pytest.mark.heavy
@pytest.mark.xdist_group("science")
def test_under_dash_threads_handle_sigterm_and_bash_keeps_its_odd_variables(science):
    science.configure(defaults={"nodes": 1, "grace": "20s"})
    science.daemon()
    odd = {"BASH_FUNC_module%%": "() { echo module $1; }", "a.b": "dot"}
    no_kill = {"capabilities": {"drop": ["ALL"], "add": ["SETUID"]}}
    bash, result, *threaded = science.submit_keys(
        {"script": "#!/bin/bash\nmodule load; printenv a.b", "env": odd},
        {"script": result_of(5000, "failed")},
        *[{"script": THREADED}] * 3,
        {
            "command": ["python3", "-c", f"import os; os.setuid(1000)\n{THREADED}"],
            "pod": {"containers": [{"name": "main", "securityContext": no_kill}]},
        },
    )
    for job in threaded:
        science.printed(job, "ready")
    science.run("cancel", *threaded)
    assert [(science.outcome(job)[2], science.log(job)) for job in threaded] == [(0, "ready\nsaved\n")] * 4
    assert (science.outcome(bash)[0], science.log(bash)) == ("SUCCEEDED", "module load\ndot\n")
    assert science.outcome(result)[1] == "Reported"
