"""Jobs whose use is known, measured on the real node through a real Prometheus and by execs."""

import json
import os
import secrets
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from jobtracker.backends.kubernetes.usage import by_exec, prometheus_api
from jobtracker.backends.kubernetes.usage.series import CPU_SECONDS, GPU_MIB, GPU_UTIL, RSS
from jobtracker.domain.units import MIB, SECOND
from tests.support.cluster import SIMULATED
from tests.support.lab import PATIENCE, eventually
from tests.support.prometheus import RealPrometheus, Server, line

pytestmark = [pytest.mark.own_nodes, pytest.mark.heavy]
CPU_TIME, MEM = 2 * SECOND, 150 * MIB
# dd holds its block for as long as nothing reads it, and the loop goes on until the two have had just so many ticks.
KNOWN_USE = f"""
mkfifo /dev/shm/pipe; sleep 600 </dev/shm/pipe &
dd if=/dev/zero of=/dev/shm/pipe bs={MEM} count=1 &
add() {{ read stat </proc/$1/stat; set -- ${{stat##*) }}; ticks=$((ticks + ${{12}} + ${{13}})); }}
while ticks=0; add self; add $!; [ $ticks -lt {CPU_TIME // 10} ]; do :; done
echo burnt; exec sleep 600
"""


@pytest.fixture
def patient_cluster(cluster):
    """A loaded machine must not pass for a source that hangs."""
    patch = f"from jobtracker.backends.kubernetes.usage import collector; collector.PATIENCE_SECONDS = {PATIENCE}"
    cluster.program = sys.executable, "-c", f"{patch}; from jobtracker import cli; cli.main()"
    return cluster


@pytest.fixture
def exporter(cluster):
    """It reports on the processes of the lab's jobs as cAdvisor would, and on their GPUs as idle."""
    tag = secrets.token_hex(8)
    cluster.configure(defaults={"env": {"TAG": tag}})

    def scrape(_):
        lines = []
        for pod in cluster.tenant.items("pods", fieldSelector="status.phase=Running"):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            own = {"pod": name, "namespace": namespace, "container": "main"}
            if "nvidia.com/gpu" in json.dumps(pod["spec"]):
                lines += [line(metric, own | {"UUID": "GPU-0"}, 0) for metric in (GPU_UTIL, GPU_MIB)]
            elif stats := list(stats_of_processes(tag)):
                own["id"] = "/kubepods/" + pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
                lines.append(line(CPU_SECONDS, own, sum(int(ticks) for one in stats for ticks in one[11:15]) / 100))
                lines.append(line(RSS, own, sum(int(one[21]) for one in stats) * os.sysconf("SC_PAGESIZE")))
        return 200, "".join(f"{one}\n" for one in lines).encode()

    with closing(Server(scrape)) as exporter:
        yield exporter


def stats_of_processes(tag):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TAG={tag}".encode() in (process / "environ").read_bytes():
                yield (process / "stat").read_text().rpartition(")")[2].split()


@pytest.fixture
def prometheus(cluster, exporter):
    with closing(RealPrometheus(cluster.folder / "prometheus", scrapes=exporter.address)) as prometheus:
        cluster.configure(usage={"prometheus": prometheus.url, "interval": "1s"})
        yield prometheus


def so_far(lab):
    """The totals in its one meter."""
    paths = list(lab.home.logs.glob("*/*/*.usage"))
    return json.loads(paths[0].read_text().splitlines()[0])["totals"] if paths else {}


def recorded(lab, job):
    (event,) = (event for event in lab.event_log(job) if event["type"] == "UsageMeasured")
    return event["data"]["runs"][0]


def is_the_known_use(totals):
    return (totals.get("cpu_time"), totals.get("mem_peak")) == pytest.approx((CPU_TIME, MEM), rel=0.15)


def submit_manifest(lab, script):
    return lab.submit("-f", "-", stdin=json.dumps(lab.plain_job("plain", script, backoffLimit=0)).encode())


def end(lab, job):
    lab.run("cancel", job)
    lab.until(job, passes=True, state="CANCELLED")
    return recorded(lab, job)


@pytest.mark.needs("prometheus", "root")
def test_a_daemon_measures_through_prometheus(cluster, prometheus):
    cluster.daemon()
    job = cluster.sh(KNOWN_USE)
    cluster.printed(job, "burnt")
    eventually(lambda: is_the_known_use(so_far(cluster)), lambda: so_far(cluster))
    assert "jobtracker:usage" not in cluster.kubelet_log(cluster.pod(job))
    assert cluster.run("doctor", code=None).out.count("it has cAdvisor's series") == 1
    totals = end(cluster, job)
    assert is_the_known_use(totals) and totals["source"] == "prometheus"


@pytest.mark.needs("prometheus", "root")
def test_cron_fills_in_the_time_for_which_no_reconciler_ran(patient_cluster, prometheus):
    cluster = patient_cluster
    job = cluster.sh(KNOWN_USE)
    eventually(lambda: cluster.run("reconcile") and cluster.pods(job))
    eventually(lambda: max(prometheus.values(CPU_SECONDS), default=0) * SECOND >= CPU_TIME)
    eventually(lambda: max(prometheus.values(RSS), default=0) >= MEM)
    eventually(lambda: cluster.run("reconcile") and is_the_known_use(so_far(cluster)), lambda: so_far(cluster))
    assert is_the_known_use(end(cluster, job))


@pytest.mark.needs("prometheus")
def test_a_job_whose_gpu_prometheus_shows_idle_is_ended(cluster, prometheus):
    cluster.configure(defaults={"node_selector": SIMULATED, "env": {"SIM_SECONDS": "600"}})
    cluster.daemon()
    job = cluster.sh("true", "--gpus", "1", "--idle-gpu", "3s")
    assert cluster.outcome(job)[1] == "Idle"
    assert recorded(cluster, job)["gpus"][0]["idle"] >= 3 * SECOND


def test_a_prometheus_that_hangs_changes_no_outcome_and_a_corrected_config_takes_effect(cluster, server):
    server.answer = server.hang
    cluster.configure(usage={"prometheus": server.url, "interval": "1s"})
    daemon = cluster.daemon()
    job, running = cluster.sh("exit 3"), cluster.sh("exec sleep 600")
    assert cluster.outcome(job) == ("FAILED", "ExitCode", 3)
    assert recorded(cluster, job)["problems"]["cpu"] == prometheus_api.NO_ANSWER
    with closing(Server()) as other:
        cluster.configure(usage={"prometheus": other.url})
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: other.requests)
        assert cluster.job(running)["state"] == "RUNNING"


@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
def test_a_manifests_job_is_measured_by_execs(request, cluster, reconciler):
    cluster.configure(usage={"interval": "1s"})
    if reconciler == "daemon":
        cluster.daemon()
    else:
        request.getfixturevalue("patient_cluster")
    job = submit_manifest(cluster, KNOWN_USE)

    def is_measured():
        if reconciler == "cron":
            cluster.run("reconcile")
        return "burnt" in cluster.log(job) and is_the_known_use(so_far(cluster))

    eventually(is_measured, lambda: so_far(cluster))
    assert is_the_known_use(end(cluster, job))


def test_an_image_with_no_shell_says_so(cluster):
    cluster.daemon()
    job = cluster.submit("--image", "no-shell:test", "--", "/opt/busybox", "sleep", "600")
    eventually(lambda: so_far(cluster).get("problems", {}).get("cpu") == by_exec.NO_SHELL, lambda: so_far(cluster))
    assert end(cluster, job)["problems"]["mem"] == by_exec.NO_SHELL


def test_without_the_permission_to_exec_it_says_so(cluster):
    role = cluster.tenant.call("GET", "roles/jobtracker")
    rules = [rule for rule in role["rules"] if "pods/exec" not in rule["resources"]]
    cluster.tenant.call("PATCH", "roles/jobtracker", {"rules": rules})
    cluster.daemon()
    submit_manifest(cluster, "exec sleep 600")
    eventually(lambda: so_far(cluster).get("problems", {}).get("cpu") == by_exec.NO_PERMISSION, lambda: so_far(cluster))


def test_nothing_is_run_in_an_adopted_job(cluster):
    cluster.tenant.create("jobs", cluster.plain_job("theirs", "exec sleep 600", {"team": "a"}))
    cluster.daemon()
    cluster.run("adopt", "-l", "team=a")
    assert eventually(lambda: so_far(cluster)) == {"problems": dict.fromkeys(("cpu", "mem", "gpu"), by_exec.ADOPTED)}
