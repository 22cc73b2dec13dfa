"""A real API server whose answers to some calls are held back, and what goes on meanwhile."""

import socket
import threading
from contextlib import suppress

import pytest

from tests.support.cluster import SIMULATED
from tests.support.lab import PATIENCE, eventually

pytestmark = pytest.mark.own_nodes
_CREATION = r"^POST .*/jobs(\?|$)"


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def simulated(cluster, seconds, **keys):
    return cluster.submit_keys({"command": ["true"], "env": {"SIM_SECONDS": str(seconds)}} | keys)[0]


@pytest.fixture(autouse=True)
def on_simulated_nodes(cluster):
    cluster.configure(defaults={"node_selector": SIMULATED})


def test_local_jobs_cancels_limits_and_the_watchdog_go_on_while_no_creation_is_answered(cluster, proxy, gate):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(cluster.folder / "notify"))
        cluster.daemon(env={"NOTIFY_SOCKET": str(cluster.folder / "notify")})
        cancelled, limited = simulated(cluster, 3600), simulated(cluster, 3600, time="1h")
        for job in (cancelled, limited):
            cluster.until(job, state="RUNNING")
        held = proxy.inject(_CREATION, before=gate.wait)
        array = simulated(cluster, 0, array="1-100")
        eventually(lambda: held.hits)

        local = cluster.sh("true", "--backend", "local")
        cluster.run("cancel", cancelled)
        cluster.run("update", limited, "--time", "1s")
        assert [cluster.outcome(job)[0] for job in (local, cancelled, limited)] == ["SUCCEEDED", "CANCELLED", "TIMEOUT"]
        systemd.setblocking(False)
        with suppress(BlockingIOError):
            while systemd.recv(100):
                pass
        systemd.settimeout(PATIENCE)
        assert systemd.recv(100) == b"WATCHDOG=1"
    assert "AttemptCreated" not in cluster.events(array)

    cluster.run("cancel", *(f"{array}_{task}" for task in range(11, 101)))
    gate.set()
    cluster.run("wait", array, code=None)
    assert [cluster.job(f"{array}_{task}")["state"] for task in (1, 10, 11)] == ["SUCCEEDED", "SUCCEEDED", "CANCELLED"]
    cluster.assert_clean()


@pytest.mark.parametrize("call", [_CREATION, r"^PATCH .*/jobs/"], ids=["creation", "release"])
def test_a_job_cancelled_with_a_call_in_flight_leaves_nothing_in_the_cluster(cluster, proxy, gate, call):
    held = proxy.inject(call, before=gate.wait, times=1)
    cluster.daemon()
    job = simulated(cluster, 3600)
    eventually(lambda: held.hits)
    cluster.run("cancel", job)
    assert cluster.outcome(cluster.sh("true", "--backend", "local"))[0] == "SUCCEEDED"
    gate.set()
    assert cluster.outcome(job)[0] == "CANCELLED"
    cluster.assert_clean()


def test_local_jobs_run_while_the_first_listing_is_unanswered(cluster, proxy, gate):
    held = proxy.inject(r"^GET .*/jobs\?", before=gate.wait)
    job = simulated(cluster, 0)
    cluster.daemon()
    eventually(lambda: held.hits)
    assert cluster.outcome(cluster.sh("true", "--backend", "local"))[0] == "SUCCEEDED"
    gate.set()
    assert cluster.outcome(job)[0] == "SUCCEEDED"


def test_with_no_daemon_run_shows_a_local_jobs_output_while_no_creation_is_answered(cluster, proxy, gate):
    held = proxy.inject(_CREATION, before=gate.wait)
    simulated(cluster, 0)
    run = cluster.start(
        "run", "--backend", "local", "--", "sh", "-c", "until [ -e go ]; do sleep 0.1; done; echo hello"
    )
    eventually(lambda: held.hits)
    cluster.write("go", "")
    assert run.stdout.readline() == b"hello\n"
    gate.set()
    assert run.wait(PATIENCE) == 0


def test_with_no_daemon_waits_that_give_up_at_once_still_take_a_job_to_its_end(cluster):
    job = simulated(cluster, 0)
    eventually(lambda: cluster.run("wait", job, "--timeout", "0", code=None).code == 0)
