"""Node checks, on the eight simulated nodes and the real one."""

import signal
import tomllib

import pytest

from tests.support.cluster import SIMULATED
from tests.support.lab import PROJECT, eventually, stop

pytestmark = [pytest.mark.own_nodes, pytest.mark.xdist_group("simulated")]
EIGHT = ("--machine-type", "a3-highgpu-8g")
EXAMPLES = tomllib.loads((PROJECT / "examples/checks.toml").read_text())["check"]


def results(cluster, *words, code):
    return {row["node"]: row["result"] for row in cluster.json("scan", *words, code=code)}


@pytest.mark.parametrize("mode", ["each", "pairs"])
@pytest.mark.heavy
def test_a_scan_names_the_bad_node_and_the_busy_one(cluster, mode):
    check = {"mode": mode, "gpus": 8, "env": {"SIM_BAD_NODE": "sim-3", "SIM_EXIT": "1"}}
    cluster.configure(check={"gpu": check}, defaults={"node_selector": SIMULATED})
    busy = cluster.sh(
        "true", "--gpus", "2", "--env", "SIM_SECONDS=600", "--node-selector", "kubernetes.io/hostname=sim-5"
    )
    cluster.until(busy, state="RUNNING", passes=True)
    assert "sim-5 (2)" in cluster.run("scan", "gpu", *EIGHT, code=2).err
    assert "leave out" in cluster.run("scan", "gpu", *EIGHT, "--skip-busy", "--dry-run").out
    assert len(cluster.json("history")) == 1

    found = results(cluster, "gpu", *EIGHT, "--skip-busy", "--label-nodes", code=1)
    assert found == {f"sim-{n}": {3: "fail", 5: "skipped"}.get(n, "pass") for n in range(8)}
    assert cluster.tenant.call("GET", "nodes/sim-3")["metadata"]["labels"]["jobtracker/check-gpu"] == "fail"
    assert cluster.events().count("NodeChecked") == 7

    on_bad = ("--node-selector", "kubernetes.io/hostname=sim-3")
    cluster.until(cluster.sh("true", *on_bad), reason="Unschedulable", passes=True)
    assert [row["node"] for row in cluster.json("nodes", "list")] == ["sim-3"]
    if mode == "each":
        cluster.configure(check={"gpu": {"env": {"SIM_EXIT": "0"}}})
        assert results(cluster, "gpu", "--node", "sim-3", code=0) == {"sim-3": "pass"}
    else:
        cluster.run("nodes", "clear", "sim-3")
    cluster.run("run", *on_bad, "--", "true")


@pytest.mark.heavy
def test_a_node_stays_out_of_service_until_it_passes_the_check_that_it_failed(cluster):
    def scan(check, code):
        cluster.configure(check={check: {"env": {"SIM_EXIT": str(code)}}})
        cluster.run("scan", check, "--node", "sim-4", code=code)
        return [(row["node"], row["check"]) for row in cluster.json("nodes", "list")]

    assert scan("gpu", 1) == scan("disk", 0) == [("sim-4", "gpu")]
    on_it = cluster.sh(
        "true", "--node-selector", "kubernetes.io/hostname=sim-4", "--node-selector", "testcluster/kind=simulated"
    )
    cluster.until(on_it, reason="Unschedulable", passes=True)
    cluster.run("cancel", on_it)
    assert scan("gpu", 0) == []


@pytest.mark.heavy
def test_a_job_that_waits_for_an_avoided_node_starts_once_that_is_cleared(cluster):
    cluster.configure(check={"gpu": {"env": {"SIM_EXIT": "1"}}})
    cluster.run("scan", "gpu", "--node", "sim-[4-4]", code=1)
    cluster.daemon()
    on_it = cluster.sh(
        "true", "--node-selector", "kubernetes.io/hostname=sim-4", "--node-selector", "testcluster/kind=simulated"
    )
    cluster.until(on_it, reason="Unschedulable")
    cluster.run("nodes", "clear", "sim-4")
    assert cluster.until(on_it, state="SUCCEEDED")["attempt_count"] == 1


def test_a_scan_of_no_node_is_refused(cluster):
    cluster.configure(check={"any": {}})
    for words in (["--machine-type", "none-such"], ["--node", "sim-0", "sim-99"], ["-l", "a=b"]):
        assert "No node matches" in cluster.run("scan", "any", *words, code=2).err


def test_a_check_that_cannot_run_is_neither_pass_nor_fail(cluster):
    cluster.configure(check={"broken": {"command": ["no-such-tool"]}, "slow": {"env": {"SIM_SECONDS": "600"}}})
    assert results(cluster, "broken", "--node", "localhost", code=1) == {"localhost": "unchecked"}
    assert results(cluster, "slow", "--node", "sim-0", "--timeout", "2s", code=1) == {"sim-0": "unchecked"}
    assert cluster.json("nodes", "list") == []


def test_a_check_varies_by_machine_type_and_pairs_stay_within_one(cluster):
    # The real node has no machine type, and sorts before the others.
    eight = {"gpus": "sim:8", "env": {"SIM_EXIT": "{params.code}"}}
    check = {"mode": "pairs", "params": {"code": "0"}, "env": {"SIM_EXIT": "1"}}
    cluster.configure(
        gpu={"sim": {"node_selector": SIMULATED}}, check={"gpu": check | {"machine_type": {"a3-highgpu-8g": eight}}}
    )
    nodes = ("--node", "localhost", "sim-6", "sim-7")
    assert "no machine_type for nodes with no type" in cluster.run("scan", "gpu", *nodes, "--dry-run").err
    assert results(cluster, "gpu", *nodes, code=1) == {"localhost": "unchecked", "sim-6": "pass", "sim-7": "pass"}
    (job,) = cluster.json("history")
    assert (job["gpus"], sorted(job["node_names"])) == (8, ["sim-6", "sim-7"])


def test_ctrl_c_cancels_and_cleans_up(cluster):
    cluster.configure(check={"slow": {"env": {"SIM_SECONDS": "600"}}})
    scan = cluster.start("scan", "slow", *EIGHT)
    eventually(lambda: len(cluster.tenant.items("pods")) == 8)
    assert stop(scan, signal.SIGINT) == 130
    assert {job["state"] for job in cluster.json("history")} == {"CANCELLED"}
    cluster.assert_clean()


@pytest.mark.heavy
def test_the_example_disk_and_network_checks_run(cluster):
    cluster.configure(check={name: EXAMPLES[name] | {"image": cluster.image} for name in EXAMPLES})
    assert results(cluster, "disk", "--node", "localhost", code=0) == {"localhost": "pass"}
    # There is one real node, so both ends of the network check run on it.
    script = cluster.write("network.sh", EXAMPLES["network"]["script"])
    assert cluster.run("run", "--nodes", "2", "--time", "2m", "--script", script).out == "received\n"
    assert set(results(cluster, "network", *EIGHT, code=0).values()) == {"pass"}
