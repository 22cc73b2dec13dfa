"""What the wrapper measures on the real node, which has no cgroups, and `idle_gpu` with a stand-in for nvidia-smi."""

import json

import pytest

from jobtracker.domain.units import MIB
from tests.support.gpus import FakeGpus
from tests.support.lab import eventually

pytestmark = pytest.mark.own_nodes
# Two processes hold 100 MiB each, and share 100 MiB more. They stay until told, so that load cannot hide them.
KNOWN = """
import os, sys, time
shared = bytearray(b"x") * (100 << 20)
child = os.fork()
own = bytearray(b"y") * (100 << 20)
while time.process_time() < 2: pass
if not child:
    open(sys.argv[1] + "/full", "w").close()
while not os.path.exists(sys.argv[1] + "/go"): time.sleep(0.1)
if child:
    os.wait()
    print(sum(os.times()[:4]))
"""


def samples(cluster, job):
    return cluster.kubelet_log(cluster.pod(job)).count("jobtracker:usage")


def more_samples(cluster, job, count):
    wanted = samples(cluster, job) + count
    eventually(lambda: samples(cluster, job) >= wanted)


def with_gpus(cluster, count):
    """A kubelet admits no pod with a device that it lacks. This one is a GPU only where the config says so."""
    gpus, resource = FakeGpus(cluster.share() / "bin", count), "example.com/stand-in"
    cluster.tenant.call("PATCH", "nodes/localhost/status", {"status": {"capacity": {resource: "64"}}})
    eventually(lambda: resource in cluster.tenant.call("GET", "nodes/localhost")["status"]["allocatable"])
    defaults = {"env": {"PATH": f"{gpus.folder}:/bin"}}
    cluster.configure(gpu={"own": {"resource": resource}}, usage={"interval": "1s"}, defaults=defaults)
    return gpus


@pytest.mark.heavy
@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
def test_a_program_with_known_use_is_measured_within_15_percent(science, reconciler):
    science.configure(usage={"interval": "1s"})
    shared = science.share()
    if reconciler == "daemon":
        science.daemon()
    job = science.submit("-N", "1", "--", "python", "-c", KNOWN, shared)
    science.until(job, state="RUNNING", passes=reconciler == "cron")
    eventually((shared / "full").exists)
    more_samples(science, job, 2)
    (shared / "go").touch()
    science.settle()
    used = science.json("usage", job)
    assert used["cpu_seconds"] == pytest.approx(float(science.log(job)), rel=0.15)
    assert used["mem_peak_bytes"] == pytest.approx(300 * MIB, rel=0.15)
    assert (used["gpu_percent"], used["sources"]) == (None, ["processes"])


def test_samples_leave_an_unfinished_line_whole_and_outlast_a_jobs_signals(cluster):
    cluster.configure(usage={"interval": "1s"})
    go = cluster.share() / "go"
    cluster.daemon()
    job = cluster.sh(
        f"trap '' TERM USR1; printf half; kill 0; kill -USR1 0; until [ -e {go} ]; do sleep 0.1; done; echo way"
    )
    cluster.until(job, state="RUNNING")
    more_samples(cluster, job, 2)
    go.touch()
    cluster.ended(job)
    assert cluster.log(job) == "halfway\n"
    assert cluster.json("usage", job)["mem_peak_bytes"] < 20 * MIB


@pytest.mark.heavy
def test_with_an_interval_of_0_nothing_is_measured_and_printed_samples_are_not_believed(cluster):
    cluster.configure(usage={"interval": 0})
    job = cluster.sh(r"printf '\036jobtracker:usage every=1 from=1 at=2 ticks=5\n'")
    cluster.settle()
    used = cluster.json("usage", job)
    assert (cluster.outcome(job)[0], used["cpu_seconds"]) == ("SUCCEEDED", None) and used["unmeasured"]["cpu_seconds"]


@pytest.mark.heavy
@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
def test_a_gang_is_warned_and_ended_once_all_its_gpus_are_idle(cluster, reconciler):
    gpus, passes = with_gpus(cluster, 2), reconciler == "cron"
    gpus.set(80, 100, gpu=1)
    if not passes:
        cluster.daemon()
    job = cluster.sh("sleep 600", "-N", "2", "--gpus", "own:2", "--idle-gpu", "4s")
    cluster.until(job, state="RUNNING", passes=passes)
    more_samples(cluster, job, 6)
    cluster.run("reconcile", code=None)
    assert "IdleWarned" not in cluster.events(job)
    gpus.set(0, 100)
    cluster.until(job, state="FAILED", reason="Idle", passes=passes)
    events, used = cluster.events(job), cluster.json("usage", job)
    assert events.index("IdleWarned") < events.index("StopRequested")
    assert [gpu["percent"] > 0 for gpu in used["gpus"]] == [False, True] * 2, json.dumps(used)


@pytest.mark.heavy
@pytest.mark.parametrize("fault", ["exit 9", "sleep 600", "rm $0"])
def test_gpus_that_cannot_be_read_are_not_idle_and_do_not_hold_up_the_end(cluster, fault):
    gpus = with_gpus(cluster, 1)
    gpus.misbehave(f"{fault}; exit 9")
    cluster.daemon()
    job = cluster.sh("sleep 6", "--gpus", "own:1", "--idle-gpu", "2s", "--grace", "1h")
    assert cluster.outcome(job) == ("SUCCEEDED", None, 0)
    used = cluster.json("usage", job)
    assert used["gpu_percent"] is None and used["unmeasured"]["gpu_percent"] and used["cpu_seconds"] is not None
