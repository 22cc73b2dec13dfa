"""Two real Unix users and an admin, through the shared socket."""

import json

import pytest

from tests.support.cluster import REAL, SIMULATED
from tests.support.lab import stop

IMAGE = ("--image", "busybox:test")
HOST_PATH = {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}


def main_container(**fields):
    return {"containers": [{"name": "main"} | fields]}


@pytest.mark.own_nodes
def test_everyone_sees_the_list_and_only_owner_and_admin_see_inside(head_node, users, tenant):
    ann, bob, admin = users
    tenant.write_kubeconfig(head_node.kubeconfig).chmod(0o600)
    head_node.configure(defaults={"node_selector": REAL}, access={"run_as_submitter": True})
    head_node.daemon()
    script = 'id -u; echo "{\\"hidden\\": \\"$WORD\\"}"; exit 3'
    done = ann.run("run", *IMAGE, "--env", "WORD=hidden", "--result", "last-line", "--", "sh", "-c", script, code=3)
    assert done.out.startswith(f"{ann.uid}\n")

    (listed,) = json.loads(bob.run("history", "--json").out)
    assert (listed["user"], listed["state"], listed["message"], listed["result"]) == ("games", "FAILED", None, None)
    assert json.loads(bob.run("report", "--json").out)[0]["jobs"] == 1
    readings = [("show", "1"), ("show", "1", "--json"), ("why", "1"), ("events", "1", "--json"), ("events", "--json")]
    for words in [*readings, ("history", "--as-of", "now", "--json"), ("history", "--format", "csv")]:
        assert "hidden" not in bob.run(*words).out
        assert all("hidden" in allowed.run(*words).out for allowed in (ann, admin))
    assert "belongs to games" in bob.run("logs", "1", code=1).err
    assert "hidden" in admin.run("logs", "1").out
    for path in (head_node.home.database, head_node.home.logs, head_node.kubeconfig):
        assert "Permission denied" in bob.call("/bin/cat", path).err


@pytest.mark.own_nodes
def test_ones_ten_thousand_tasks_do_not_starve_anothers_single_job(head_node, users, tenant):
    ann, bob, _ = users
    tenant.write_kubeconfig(head_node.kubeconfig)
    head_node.configure(defaults={"node_selector": SIMULATED}, cluster={"max_active": 2})
    head_node.daemon()
    array = ann.submit(*IMAGE, "--array", "0-9999", "true")
    head_node.ended(f"{array}_0")
    single = bob.submit(*IMAGE, "true")
    assert head_node.outcome(single)[0] == "SUCCEEDED"
    log = [(event["stream"], event["type"]) for event in head_node.event_log()]
    submitted, admitted = (log.index((f"job/{single}", kind)) for kind in ("Submitted", "AttemptPlanned"))
    assert [stream for stream, kind in log[submitted:admitted] if kind == "AttemptPlanned"] == []


def test_only_owner_and_admin_change_a_job_or_schedule(head_node, users):
    ann, bob, admin = users
    head_node.daemon()
    job = ann.submit(*IMAGE, "--hold", "true")
    ann.run("schedule", "add", "nightly", "--cron", "@yearly", *IMAGE, "--", "true")
    token = json.loads(ann.run("token", "create", "--json").out)["id"]
    before = head_node.events()
    for words in (
        *((verb, job) for verb in ("cancel", "suspend", "resume", "rerun")),
        ("cancel", "--user", "games"),
        ("update", job, "--time", "1h"),
        *(("schedule", verb, "nightly") for verb in ("pause", "remove")),
        ("token", "create", "--user", "games"),
        ("adopt",),
        ("scan", "any"),
        ("nodes", "clear", "any"),
        ("deliveries", "resend", "any"),
        ("deliveries", "drop", "any"),
    ):
        assert "admins" in bob.run(*words, code=1).err
    bob.run("token", "revoke", token, code=2)
    bob.run("store", "backup", "copy.db", code=2)
    assert "no job" in bob.run("cancel", "--state", "SUSPENDED").err
    assert "daemon's own account" in admin.run("token", "create", "--user", "root", code=1).err
    assert head_node.events() == before
    admin.run("cancel", job)
    assert head_node.outcome(job)[0] == "CANCELLED"


def test_nobody_makes_the_daemon_run_a_process_or_read_a_file(head_node, users):
    ann, _, admin = users
    head_node.configure(profile={"here": {"backend": "local"}})
    head_node.daemon()
    own = head_node.sh("true")
    for words in (
        ["submit", "id"],
        ["submit", "--profile", "here", "id"],
        ["schedule", "add", "x", "--cron", "@daily", "id"],
    ):
        assert "local job" in ann.run(*words, code=1).err
    assert "local job" in admin.run("rerun", own, code=1).err
    secret = head_node.write("secret", "echo secret")
    secret.chmod(0o600)
    for flag in ("--script", "-f"):
        assert "Permission denied" in ann.run("submit", *IMAGE, flag, secret, code=2).err
    assert len(head_node.json("history")) == 1


ESCALATIONS = {
    "hostPath": HOST_PATH,
    "privileged": main_container(securityContext={"privileged": True}),
    "capabilities": main_container(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}}),
    "serviceAccountName": {"serviceAccountName": "jobtracker"},
    "hostPID": {"hostPID": True},
    "nodeName": {"nodeName": "gpu-1"},
    "persistentVolumeClaim": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "theirs"}}]},
    "projected": {"volumes": [{"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}]},
    "Secret theirs": main_container(envFrom=[{"secretRef": {"name": "theirs"}}]),
    "runAsUser": {"securityContext": {"runAsUser": 0}},
}


@pytest.mark.parametrize("field", ESCALATIONS)
def test_pod_fields_that_escalate_are_refused_by_every_route(head_node, users, field):
    head_node.configure(access={"run_as_submitter": True}, defaults={"image": "busybox:test"})
    head_node.daemon()
    pod = ESCALATIONS[field]
    template = {"spec": main_container() | pod}
    job = {"kind": "Job", "metadata": {"name": "j"}, "spec": {"template": template}}
    torch = {"kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": {"Worker": {"template": template}}}}
    cron = {
        "kind": "CronJob",
        "metadata": {"name": "c"},
        "spec": {"schedule": "@daily", "jobTemplate": {"spec": job["spec"]}},
    }
    for words, document in (
        (["submit"], {"pod": pod}),
        (["submit"], job),
        (["submit"], torch),
        (["schedule", "add", "s", "--cron", "@daily"], {"pod": pod}),
        (["schedule", "add"], cron),
    ):
        assert field in users[0].run(*words, "-f", "-", stdin=json.dumps(document), code=1).err
    assert head_node.events() == []


def test_profiles_volumes_and_secrets_can_be_limited_and_a_rerun_meets_todays_rules(head_node, users):
    ann, bob, _ = users
    ours = ["@games"]
    head_node.configure(
        defaults={"image": "busybox:test", "hold": True},
        profile={"node": {"pod": HOST_PATH}},
        volume={"data": {"mount": "/data", "source": {"hostPath": {"path": "/data"}}}},
        access={
            "profiles": {"node": ours},
            "volumes": {"data": ours},
            "secrets": {"hub": ours},
            "pod_fields": ["hostPath"],
        },
    )
    daemon = head_node.daemon()
    for words in (["--profile", "node"], ["--volume", "data"], ["--secret-env", "A=hub/token"]):
        assert "admin" in bob.run("submit", *words, "true", code=1).err
        ann.submit(*words, "true")
    allowed = bob.submit("-f", "-", stdin=json.dumps({"pod": HOST_PATH}))
    stop(daemon)
    head_node.configure(access={"pod_fields": []})
    head_node.daemon()
    assert "hostPath" in bob.run("rerun", allowed, code=1).err


def test_a_daemon_that_is_down_is_said_so_and_no_private_store_is_made(head_node, users):
    for words in (["submit", *IMAGE, "true"], ["history"]):
        assert "Cannot reach the jobtracker daemon" in users[0].run(*words, code=1).err
    assert list(users[0].home.iterdir()) == []


@pytest.mark.own_nodes
@pytest.mark.heavy
def test_a_daemon_holds_what_lacks_the_sites_new_hardening_and_a_rerun_gets_it(head_node, users, tenant):
    ann, _, admin = users
    tenant.write_kubeconfig(head_node.kubeconfig)
    head_node.configure(defaults={"node_selector": REAL}, limits={"per_user": {"jobs": 0}})
    daemon = head_node.daemon()
    command = ["grep", "CapEff", "/proc/self/status"]
    keys = {"command": command, "pod": {"initContainers": [{"name": "first", "image": IMAGE[1], "command": command}]}}
    job = ann.submit(*IMAGE, "-f", "-", stdin=json.dumps(keys))
    stop(daemon)
    head_node.configure(defaults={"pod": main_container(securityContext={"capabilities": {"drop": ["ALL"]}})})
    head_node.configure(limits=None)
    head_node.daemon()
    head_node.until(job, state="SUSPENDED")
    assert "The site has changed what it allows" in ann.run("why", job).out
    assert "may not start" in ann.run("resume", job, code=1).err
    again = admin.run("rerun", job).out.strip()
    assert (head_node.outcome(again)[0], head_node.job(again)["user"]) == ("SUCCEEDED", ann.name)
    for container in ("main", "first"):
        assert head_node.log(again, "--container", container).split() == ["CapEff:", "0" * 16]
