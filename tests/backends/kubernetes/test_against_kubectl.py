"""A batch/v1 Job means under jobtracker what it means under kubectl. Each shape runs under both, on the real node."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

import pytest

from jobtracker.domain.states import JobId
from jobtracker.queries.detail import attempts_of
from jobtracker.queries.view import StoreView
from scripts.cluster.common import BIN
from scripts.cluster.tenant import Tenant
from tests.support.cluster import REAL, ClusterLab
from tests.support.lab import PATIENCE

pytestmark = pytest.mark.xdist_group("against-kubectl")

# The node takes 110 pods, and other tests need some of them.
AT_ONCE = 12
# Kubernetes counts a pod's start against a deadline, so on a loaded machine a shape may need the longer one.
DEADLINES, DEADLINE = (40, 120), "the deadline"
# Each run of a container leaves a folder NAME.NUMBER, and its script knows the number as $run.
RECORD = """
run=1; until mkdir /runs/$0$JOB_COMPLETION_INDEX.$run 2> /dev/null; do run=$((run + 1)); done
cd /runs/$0$JOB_COMPLETION_INDEX.$run; { env; echo "pid=$$$$"; echo "arguments=$*"; } > part; mv part variables; cd ..
"""
IDLE = "sleep 600"
IDLE_ONCE = f"[ $run != 1 ] || {IDLE}"
FAIL_ONCE = "[ $run != 1 ] || exit 3"


def after(run):
    return f"until [ -e {run}/variables ]; do sleep 0.5; done"


def container(name, script, **fields):
    mounts = [{"name": "runs", "mountPath": "/runs"}]
    command = ["sh", "-c", RECORD + script, name]
    return {"name": name, "image": "busybox:test", "command": command, "volumeMounts": mounts} | fields


def sidecar(script):
    return container("side", script, restartPolicy="Always")


def on_exit(action, code):
    return {"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [code]}}]}


def on_disruption(action):
    return {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def indexed(count):
    return {"completionMode": "Indexed", "completions": count, "parallelism": count}


class Shape:
    """`ends` is the reason, or SUCCEEDED. `steps` name methods of `Run`, and other keywords are fields of the Job."""

    def __init__(self, ends, *containers, init=(), pod=None, steps="", **job):
        self.ends, self.steps, self.job = ends, steps.split(), {"backoffLimit": 0} | job
        containers = [container("work", one) if isinstance(one, str) else one for one in containers]
        self.pod = {"restartPolicy": "Never", "containers": containers, "initContainers": list(init)} | (pod or {})

    def manifest(self, name, folder, deadline):
        volumes = [{"name": "runs", "hostPath": {"path": str(folder)}}]
        pod = self.pod | {"nodeSelector": REAL, "terminationGracePeriodSeconds": 1, "volumes": volumes}
        spec = {key: value for key, value in self.job.items() if value is not None} | {"template": {"spec": pod}}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
        return json.dumps(job).replace(json.dumps(DEADLINE), str(deadline))


VARIABLES = [
    {"name": "TOO_EARLY", "value": "$(BASE)"},
    {"name": "BASE", "value": "1"},
    {"name": "PYTHONUNBUFFERED", "value": "$(BASE)"},
    {"name": "FIRST", "value": "$(BASE) $$(BASE) $(UNSET) $$"},
    {"name": "BASE", "value": "$(BASE)2"},
    {"name": "SITE", "value": "$(BASE)"},
    {"name": "EMPTY"},
    {"name": "JOB", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['job-name']"}}},
]
IN_PLACE = {"restartPolicy": "OnFailure"}
# The slowest come first.
SHAPES = {
    "pod-deadline-then-replaced": Shape(
        "SUCCEEDED", IDLE_ONCE, pod={"activeDeadlineSeconds": DEADLINE}, backoffLimit=1
    ),
    # Kubernetes 1.34 fails a Job that is resumed after its first deadline, so this one is resumed before.
    "deadline-starts-afresh-on-resuming": Shape(
        "SUCCEEDED",
        "until [ -e /runs/.end ]; do sleep 0.5; done",
        activeDeadlineSeconds=DEADLINE,
        steps="begun suspend_job pass_half_the_deadline resume_job begun_again pass_the_deadline let_end",
    ),
    "job-deadline": Shape("TimeLimit", IDLE, activeDeadlineSeconds=DEADLINE, backoffLimit=3),
    "job-deadline-in-init": Shape("TimeLimit", "true", init=[container("fetch", IDLE)], activeDeadlineSeconds=DEADLINE),
    "pod-deadline": Shape("TimeLimit", IDLE, pod={"activeDeadlineSeconds": DEADLINE}),
    "replaced-until-the-limit": Shape("ExitCode", "exit $((run + 2))", backoffLimit=1),
    "replaced-by-default": Shape("SUCCEEDED", FAIL_ONCE, backoffLimit=None),
    "exit-code-ignored": Shape("SUCCEEDED", FAIL_ONCE, podFailurePolicy=on_exit("Ignore", 3)),
    "evicted-and-replaced": Shape("SUCCEEDED", IDLE_ONCE, backoffLimit=1, steps="begun evict"),
    "eviction-ignored": Shape("SUCCEEDED", IDLE_ONCE, podFailurePolicy=on_disruption("Ignore"), steps="begun evict"),
    "index-replaced": Shape(
        "SUCCEEDED",
        f"[ $JOB_COMPLETION_INDEX = 0 ] || {FAIL_ONCE}",
        **indexed(2),
        backoffLimit=None,
        backoffLimitPerIndex=1,
    ),
    "restarted-in-place": Shape("SUCCEEDED", FAIL_ONCE, pod=IN_PLACE, backoffLimit=3),
    "restarted-until-the-limit": Shape("ExitCode", f"{FAIL_ONCE}; {IDLE}", pod=IN_PLACE, backoffLimit=1),
    "init-restarted-until-the-limit": Shape(
        "ExitCode", "true", init=[container("fetch", f"{FAIL_ONCE}; {IDLE}")], pod=IN_PLACE, backoffLimit=1
    ),
    "evicted-with-no-retries": Shape("Evicted", IDLE_ONCE, steps="begun evict"),
    "eviction-fails-the-job": Shape(
        "Evicted", IDLE_ONCE, backoffLimit=6, podFailurePolicy=on_disruption("FailJob"), steps="begun evict"
    ),
    "pod-deleted": Shape("Lost", IDLE_ONCE, steps="begun delete_pod"),
    "suspended-and-resumed": Shape("SUCCEEDED", IDLE_ONCE, steps="begun suspend resume"),
    "suspended-between-completions": Shape(
        "SUCCEEDED", f"[ $run != 2 ] || {IDLE}", completions=2, steps="begun_again suspend_job resume_job"
    ),
    "submitted-suspended": Shape("SUCCEEDED", "true", suspend=True, steps="resume"),
    "variables": Shape("SUCCEEDED", container("work", "true", env=VARIABLES, args=["$(BASE)", "$$(BASE)", "a b"])),
    "no-such-command": Shape("StartError", container("work", "", command=["/no/such"])),
    "exit-code-fails-the-job": Shape("ExitCode", "exit 42", backoffLimit=6, podFailurePolicy=on_exit("FailJob", 42)),
    "second-container-fails": Shape("ExitCode", "true", container("other", "exit 4")),
    "first-container-fails": Shape("ExitCode", "exit 5", container("other", f"{after('work.1')}; sleep 2")),
    "init-containers-in-order": Shape(
        "SUCCEEDED", "[ -e unpack.1 ]", init=[container("fetch", "true"), container("unpack", "[ -e fetch.1 ]")]
    ),
    "init-container-fails": Shape("ExitCode", "true", init=[container("fetch", "exit 6")]),
    "init-container-fails-beside-a-sidecar": Shape(
        "ExitCode", "true", init=[sidecar(IDLE), container("fetch", f"{after('side.1')}; exit 6")]
    ),
    "sidecar-is-killed-at-the-end": Shape("SUCCEEDED", after("side.1"), init=[sidecar(IDLE)]),
    "sidecar-crashes-and-work-fails": Shape(
        "ExitCode", f"{after('side.2')}; exit 7", init=[sidecar(f"{FAIL_ONCE}; {IDLE}")]
    ),
    "completions": Shape("SUCCEEDED", "true", completions=3, parallelism=2),
    "work-queue": Shape("SUCCEEDED", after("work.2"), parallelism=2),
    "one-index-fails-and-stops-the-other": Shape(
        "ExitCode", f"[ $JOB_COMPLETION_INDEX = 1 ] || {IDLE}; {after('work0.1')}; exit 8", **indexed(2)
    ),
    "one-index-fails-and-the-next-runs": Shape(
        "ExitCode",
        "[ $JOB_COMPLETION_INDEX = 1 ] || exit 9",
        **indexed(2) | {"parallelism": 1},
        backoffLimit=None,
        backoffLimitPerIndex=0,
    ),
    "success-policy": Shape(
        "SUCCEEDED",
        f"[ $JOB_COMPLETION_INDEX = 1 ] || {IDLE}; {after('work0.1')}",
        **indexed(2),
        successPolicy={"rules": [{"succeededIndexes": "1"}]},
    ),
}


class Outcome(NamedTuple):
    reason: str
    exit_code: int | None = 0
    container: str | None = None


def wait_for(probe, what):
    """Poll slowly, since many threads wait at once."""
    deadline = time.monotonic() + 2 * PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return found


class Kubectl:
    def __init__(self, tenant, admin_kubeconfig, folder):
        self.tenant = tenant
        self.words = [BIN / "kubectl", "--kubeconfig", admin_kubeconfig, "--cache-dir", folder, "-n", tenant.namespace]

    def __call__(self, *words, stdin=None):
        # To inherit the environment would race with pytest, which changes it for each test.
        options = {"env": {}, "capture_output": True, "text": True, "timeout": PATIENCE}
        done = subprocess.run([*self.words, *words], input=stdin, **options)
        assert done.returncode == 0, done.stderr


class Run:
    """One shape, run under kubectl or under jobtracker."""

    def __init__(self, name, deadline, folder, kubectl):
        self.shape, self.deadline, self.name = SHAPES[name], deadline, f"{name}-{deadline}"
        self.folder, self.kubectl, self.tenant = folder / self.name, kubectl, kubectl.tenant

    def play(self):
        self.folder.mkdir(parents=True)
        self.submit(self.shape.manifest(self.name, self.folder, self.deadline))
        for step in self.shape.steps:
            getattr(self, step)()
        outcome = wait_for(self.outcome, f"the end of {self.name}")
        runs = sorted(self.folder.glob("?*.*"))
        return outcome, [run.name for run in runs], {run.name: self.variables(run) for run in runs}

    def variables(self, run):
        assert (run / "variables").exists(), f"{run.name} was stopped as it began"
        found = dict(line.split("=", 1) for line in (run / "variables").read_text().splitlines())
        # Only an indexed pod's host name has no random part.
        found["HOSTNAME"] = re.sub("-[a-z0-9]{5}$", "", found["HOSTNAME"])
        given = {"PYTHONUNBUFFERED": "1", "SITE": "site"}
        return given | {name: value for name, value in found.items() if not name.startswith("JOBTRACKER_")}

    def pods(self):
        return self.tenant.items("pods", labelSelector=f"job-name={self.name}")

    def unfinished_pods(self):
        return [pod["metadata"]["name"] for pod in self.pods() if pod["status"]["phase"] in ("Pending", "Running")]

    def begun(self):
        self.await_run("work.1")
        self.begun_at = time.monotonic()

    def await_run(self, run):
        def is_running():
            assert not self.outcome(), f"it ended before the run {run}"
            return (self.folder / run / "variables").exists() and "Running" in (
                pod["status"]["phase"] for pod in self.pods()
            )

        wait_for(is_running, f"the run {run}")

    def begun_again(self):
        self.await_run("work.2")

    def evict(self):
        (name,) = self.unfinished_pods()
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.tenant.call("POST", f"pods/{name}/eviction", eviction)

    def delete_pod(self):
        self.kubectl("delete", "pod", "--wait=false", *self.unfinished_pods())

    def suspend_job(self):
        self.kubectl("patch", "job", self.name, "-p", '{"spec": {"suspend": true}}')
        self.await_suspension()

    def await_suspension(self):
        wait_for(lambda: not self.unfinished_pods(), "the pods to stop")

    def pass_half_the_deadline(self):
        time.sleep(max(self.begun_at + self.deadline / 2 - time.monotonic(), 0))

    def pass_the_deadline(self):
        time.sleep(max(self.begun_at + self.deadline + 3 - time.monotonic(), 0))

    def let_end(self):
        (self.folder / ".end").touch()

    def resume_job(self):
        self.kubectl("patch", "job", self.name, "-p", '{"spec": {"suspend": false}}')


class UnderKubectl(Run):
    suspend, resume = Run.suspend_job, Run.resume_job

    def __init__(self, *common, watched):
        super().__init__(*common)
        self.watched = watched

    def submit(self, manifest):
        self.kubectl("apply", "-f", "-", stdin=manifest)

    def outcome(self):
        conditions = self.tenant.call("GET", f"jobs/{self.name}")["status"].get("conditions", ())
        reasons = {one["type"]: one.get("reason") for one in conditions if one["status"] == "True"}
        if "Failed" not in reasons:
            return Outcome("SUCCEEDED") if "Complete" in reasons else None
        # The Job says nothing of exit codes, and its pods may be gone, so they come from `kubectl get --watch`.
        *lines, _ = self.watched.read_text().split("\n")
        pods = [json.loads(line) for line in lines if f'"job-name":"{self.name}"' in line]
        latest = {pod["metadata"]["name"]: pod for pod in pods}.values()
        if any(pod["status"]["phase"] not in ("Failed", "Succeeded") for pod in latest):
            return None
        failures = [(pod, *failure) for pod in pods for failure in failures_in(pod)]
        assert failures, "no container ran"
        # What is killed once the Job has failed is not the cause.
        own = [(pod, name, end) for pod, name, end in failures if end["exitCode"] != 137]
        pod, name, end = max(reversed(own or failures), key=lambda failure: failure[2]["finishedAt"])
        if "DeadlineExceeded" in (reasons["Failed"], pod["status"].get("reason")):
            # No one container is at fault for a deadline.
            return Outcome("TimeLimit", end["exitCode"])
        if own:
            return Outcome("StartError" if end["reason"] == "StartError" else "ExitCode", end["exitCode"], name)
        evicted = any(one["type"] == "DisruptionTarget" for one in pod["status"]["conditions"])
        return Outcome("Evicted" if evicted else "Lost", end["exitCode"])


def failures_in(pod):
    sidecars = [one["name"] for one in pod["spec"].get("initContainers", ()) if one.get("restartPolicy")]
    for status in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())):
        for end in (status[key].get("terminated", {}) for key in ("lastState", "state")):
            if end.get("exitCode") and end.get("finishedAt") and status["name"] not in sidecars:
                yield status["name"], end


class UnderJobtracker(Run):
    def __init__(self, *common, lab):
        super().__init__(*common)
        self.lab = lab

    def submit(self, manifest):
        self.id = self.lab.submit("-f", "-", stdin=manifest.encode())

    def suspend(self):
        self.lab.run("suspend", self.id)
        self.await_suspension()

    def await_suspension(self):
        super().await_suspension()
        self.lab.until(self.id, state="SUSPENDED")

    def resume(self):
        self.lab.run("resume", self.id)

    def outcome(self):
        job = self.lab.job(self.id)
        if not job["ended_at"]:
            return None
        if job["reason"] not in ("ExitCode", "StartError"):
            return Outcome(job["reason"] or job["state"], job["exit_code"])
        with closing(StoreView(self.lab.home)) as source:
            attempt = attempts_of(source, JobId.parse(self.id))[-1]
        return Outcome(job["reason"], job["exit_code"], attempt.get("container", "work"))


def compare(plain, tracked):
    with ThreadPoolExecutor(2) as pool:
        (outcome, runs, variables), (our_outcome, our_runs, our_variables) = pool.map(Run.play, (plain, tracked))
    assert outcome.reason == plain.shape.ends
    assert (our_outcome, our_runs) == (outcome, runs)
    assert our_variables == variables


@pytest.fixture(scope="module")
def comparisons(request, admin_kubeconfig, tmp_path_factory):
    """A future of `compare` for each shape that was selected. They all run under one daemon."""
    folder = tmp_path_factory.mktemp("against-kubectl")
    selected = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    with ExitStack() as stack:
        plain, tracked = (
            Kubectl(stack.enter_context(closing(Tenant(admin_kubeconfig, roles))), admin_kubeconfig, folder / "cache")
            for roles in [("role.yaml",)] * 2
        )
        if not plain.tenant.items("nodes", labelSelector="testcluster/kind=real"):
            pytest.skip("they need the nodes of the project's own test cluster")
        watched = folder / "pods.jsonl"
        watch = [*plain.words, "get", "pods", "--watch", "-o", r'jsonpath={@}{"\n"}']
        stack.callback(stack.enter_context(subprocess.Popen(watch, stdout=stack.enter_context(watched.open("w")))).kill)
        lab = stack.enter_context(closing(ClusterLab(folder / "lab", tracked.tenant)))
        # None of the site's defaults may change what a manifest says.
        lab.configure(defaults={"retries": 2, "retry_on": ["ExitCode", "Evicted", "Lost"], "env": {"SITE": "site"}})
        lab.daemon()
        # The first command starts the fork server, which must happen before there are threads.
        lab.run("--version")

        def compare_at(name, deadline):
            compare(
                UnderKubectl(name, deadline, folder / "kubectl", plain, watched=watched),
                UnderJobtracker(name, deadline, folder / "jobtracker", tracked, lab=lab),
            )

        def check(name):
            try:
                compare_at(name, DEADLINES[0])
            except AssertionError:
                if "deadline" not in name:
                    raise
                compare_at(name, DEADLINES[1])

        pool = ThreadPoolExecutor(AT_ONCE)
        stack.callback(pool.shutdown, cancel_futures=True)
        yield {name: pool.submit(check, name) for name in SHAPES if name in selected}


@pytest.mark.parametrize("name", SHAPES)
def test_a_job_runs_and_ends_as_under_kubectl(comparisons, name):
    comparisons[name].result()
