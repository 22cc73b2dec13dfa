"""Code, files, signals and updates where only a cluster has the case: ranks, odd images, permissions and evictions."""

import json
import sys
from contextlib import closing

import pytest

from tests.support.cluster import ManualNodes
from tests.support.lab import eventually, stop
from tests.support.projects import contents, project
from tests.support.terminal import OnTerminal

pytestmark = pytest.mark.own_nodes
FOREVER = "while :; do sleep 0.1; done"


@pytest.fixture
def code(cluster):
    return "--code", project(cluster.folder, {"greeting": "hello\n"})


def gaps(cluster, job):
    return cluster.job(job)["attempts"][-1]["files"]["gaps"]


def test_every_rank_gets_the_code_and_the_signal_and_gives_up_its_files(cluster, code):
    cluster.daemon()
    script = "cat greeting >r$JOBTRACKER_RANK; echo $JOBTRACKER_RANK >same; trap 'exit 0' USR1; echo ready; " + FOREVER
    job = cluster.sh(script, *code, "--nodes", "2", "--collect", "r?", "--collect", "same")
    eventually(lambda: cluster.log(job, "--all").count("ready") == 2)
    assert cluster.run("exec", job, "--rank", "1", "cat", "same").out == "1\n"
    cluster.run("cancel", "--signal", "USR1", job)
    assert cluster.outcome(job) == ("SUCCEEDED", None, 0)
    assert "--rank N fetches those" in cluster.run("fetch", job, "all").err
    assert contents(cluster.folder / "all") == {"r0": b"hello\n", "r1": b"hello\n", "same": b"0\n"}
    cluster.run("fetch", job, "one", "--rank", "1")
    assert contents(cluster.folder / "one") == {"r1": b"hello\n", "same": b"1\n"}


@pytest.mark.parametrize(("last", "outcome"), [(0, ("SUCCEEDED", None, 0)), (4, ("FAILED", "ExitCode", 4))])
def test_ranks_that_ended_in_time_keep_their_outcome_while_their_files_wait(cluster, last, outcome):
    shared, daemon = cluster.share(), cluster.daemon()
    script = f"echo ready; until [ -e {shared}/go ]; do sleep 0.1; done; touch f; exit $((JOBTRACKER_RANK * {last}))"
    job = cluster.sh(script, "--nodes", "2", "--collect", "f", "--time", "1h")
    eventually(lambda: cluster.log(job, "--all").count("ready") == 2)
    stop(daemon)
    (shared / "go").touch()
    eventually(lambda: all("jobtracker:files" in cluster.kubelet_log(one) for one in cluster.pods(job)))
    cluster.run("update", job, "--time", "1ms")
    cluster.settle()
    assert (cluster.outcome(job), gaps(cluster, job)) == (outcome, [])


@pytest.mark.heavy
def test_a_cluster_that_cannot_pass_on_the_end_of_an_input_still_moves_code_and_files(cluster, code):
    older = "from jobtracker.backends.kubernetes.connection import exec; exec._V5 = exec._V4"
    cluster.program = sys.executable, "-c", f"{older}; from jobtracker import cli; cli.main()"
    cluster.run("run", *code, "--collect", "copy", "cp", "greeting", "copy")
    cluster.run("fetch", "1", "out")
    assert contents(cluster.folder / "out") == {"copy": b"hello\n"}
    assert "needs Kubernetes 1.30" in cluster.run("run", "cat", stdin=b"input", code=1).err


@pytest.mark.xdist_group("science")
def test_an_interactive_job_whose_shell_begins_with_a_warning_still_ends_with_its_client(science):
    science.configure(defaults={"nodes": 1})
    science.daemon()
    with closing(OnTerminal.of(science, "run", "--pty", "--env", "LD_PRELOAD=/none.so", "--", "sh")) as terminal:
        terminal.expect("cannot be preloaded")
        assert not terminal.has_shown("jobtracker:")
        terminal.ready().process.kill()
        assert science.outcome("1") == ("FAILED", "ExitCode", 129)


def test_only_the_chief_gets_the_input(cluster):
    shared = cluster.share()
    cluster.run("run", "--nodes", "2", "sh", "-c", f"cat >{shared}/$JOBTRACKER_RANK", stdin=b"words")
    assert contents(shared) == {"0": b"words", "1": b""}


def test_single_passes_from_cron_move_code_and_files(cluster, code):
    job = cluster.sh("cp greeting copy", *code, "--collect", "copy")
    cluster.until(job, passes=True, state="SUCCEEDED")
    cluster.run("fetch", job, "out")
    assert contents(cluster.folder / "out") == {"copy": b"hello\n"}


def test_files_that_no_reconciler_came_for_are_said_to_be_lost_and_the_outcome_stands(cluster):
    shared = cluster.share()
    cluster.configure(files={"patience": "1s"})
    job = cluster.sh(f"until [ -e {shared}/go ]; do sleep 0.1; done; touch f", "--collect", "f")
    cluster.until(job, passes=True, state="RUNNING")
    (shared / "go").touch()
    cluster.pod_reaches(job, "Succeeded")
    cluster.settle()
    assert cluster.outcome(job) == ("SUCCEEDED", None, 0)
    assert (
        "within files.patience" in gaps(cluster, job)[0] and "files.patience" in cluster.run("fetch", job, code=2).err
    )


def test_the_files_of_a_pod_that_is_deleted_are_kept(cluster):
    cluster.daemon()
    job = cluster.sh(f"trap 'echo saved >f; exit 1' TERM; echo ready; {FOREVER}", "--collect", "f")
    cluster.printed(job, "ready")
    cluster.tenant.call("DELETE", f"pods/{cluster.pod(job)['metadata']['name']}")
    assert cluster.outcome(job)[:2] == ("FAILED", "Lost")
    cluster.run("fetch", job, "out")
    assert contents(cluster.folder / "out") == {"f": b"saved\n"}


@pytest.mark.heavy
def test_an_image_with_no_shell_needs_the_tools_image_and_then_has_it_all(cluster, code):
    bare = "--image", "no-shell:test", *code, "--collect", "copy"
    words = "/opt/busybox", "cp", "greeting", "copy"
    job = cluster.submit(*bare, *words)
    cluster.settle()
    assert cluster.outcome(job) == ("FAILED", "CodeNotSent", None) and "tools_image" in cluster.job(job)["message"]
    done = cluster.run("run", "--image", "no-shell:test", "/opt/busybox", "cat", stdin=b"lost", code=1)
    assert "got no input, as its image has no shell" in done.err
    cluster.configure(cluster={"tools_image": "busybox:test"})
    job = cluster.submit(*bare, *words)
    cluster.settle()
    cluster.run("fetch", job, "out")
    assert contents(cluster.folder / "out") == {"copy": b"hello\n"}


@pytest.mark.heavy
def test_a_locked_down_pod_gets_its_code_before_its_own_init_container_and_a_true_deadline(cluster, code):
    context = {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    first = {"name": "first", "image": cluster.image, "command": ["sh", "-c", "date +%s >/notes/at; sleep 3"]}
    notes = {"volumeMounts": [{"name": "notes", "mountPath": "/notes"}]}
    pod = {"securityContext": {"runAsUser": 4242, "runAsNonRoot": True}, "initContainers": [first | notes]}
    pod |= {"containers": [{"name": "main", "securityContext": context} | notes]}
    pod |= {"volumes": [{"name": "notes", "emptyDir": {}}]}
    script = "echo $((JOBTRACKER_DEADLINE - $(cat /notes/at))) >left"
    (job,) = cluster.submit_keys(
        {"pod": pod, "code": str(code[1]), "collect": "left", "time": "100s", "command": ["sh", "-c", script]}
    )
    cluster.settle()
    cluster.run("fetch", job)
    assert 80 < int((cluster.folder / "left").read_text()) <= 100


@pytest.mark.heavy
def test_a_manifest_and_an_images_own_entrypoint_take_code_but_cannot_collect(cluster, code):
    manifest = cluster.write("job.json", json.dumps(cluster.plain_job("plain", "cat greeting")))
    assert cluster.run("run", "-f", manifest, *code).out == "hello\n"
    assert cluster.run("run", *code, "--arg", "cat", "--arg", "greeting").out == "hello\n"
    for words in (("-f", manifest), ()):
        assert "wrapper" in cluster.run("submit", *words, "--collect", "x", code=2).err


@pytest.mark.heavy
def test_without_the_permission_to_exec_each_feature_names_it(cluster, code):
    role = cluster.tenant.call("GET", "roles/jobtracker")
    rules = [rule for rule in role["rules"] if not {"pods/exec", "pods/portforward"} & set(rule["resources"])]
    cluster.tenant.call("PATCH", "roles/jobtracker", {"rules": rules})
    cluster.configure(cluster={"start_patience": "5s"})
    cluster.daemon()
    plain = cluster.sh("echo ready; sleep 600")
    cluster.printed(plain, "ready")
    assert "pods/exec" in cluster.run("exec", plain, "true", code=1).err
    cluster.run("cancel", "--signal", "USR1", plain)
    eventually(lambda: "pods/exec" in cluster.run("why", plain).out)
    job = cluster.sh("true", *code)
    assert cluster.outcome(job) == ("FAILED", "CodeNotSent", None) and "pods/exec" in cluster.job(job)["message"]


def test_each_kill_for_memory_raises_it_up_to_the_sites_limit_and_each_attempt_is_billed_its_own(cluster):
    nodes = ManualNodes(cluster, 1)
    cluster.configure(limits={"per_user": {"mem": "3G"}})
    cluster.daemon()
    job, asked = cluster.sh("true", "--mem", "1G", "--retry-mem", "2x"), []
    for attempt in (1, 2, 3):
        pod = nodes.scheduled_pod(job, attempt)
        asked.append(pod["spec"]["containers"][0]["resources"]["limits"]["memory"])
        nodes.set_status(pod, "Failed", why="OOMKilled", exitCode=137)
        eventually(lambda: cluster.job(job)["attempts"][attempt - 1]["reason"])  # noqa: B023
        cluster.tenant.call("DELETE", f"pods/{pod['metadata']['name']}", {"gracePeriodSeconds": 0})
    assert (asked, cluster.outcome(job)) == (["1Gi", "2Gi", "3Gi"], ("FAILED", "OutOfMemory", 137))
    assert [attempt["mem_bytes"] >> 30 for attempt in cluster.job(job)["attempts"]] == [1, 2, 3]
    why = cluster.run("why", job).out
    assert "attempt 1 hit its memory limit of 1Gi" in why and "attempt 3 hit its memory limit of 3Gi" in why
    assert cluster.run("store", "verify").out == "ok\n"


def test_a_job_that_no_node_can_take_is_taken_back_and_runs_once_it_asks_for_less(cluster):
    cluster.daemon()
    job = cluster.sh("echo ran", "--mem", "900T")
    cluster.pod(job)
    cluster.until(job, reason="Unschedulable")
    cluster.run("update", job, "--mem", "64M")
    assert (cluster.outcome(job), cluster.log(job, "--all-attempts")) == (("SUCCEEDED", None, 0), "ran\n")
    assert cluster.run("store", "verify").out == "ok\n"
    cluster.assert_clean()
