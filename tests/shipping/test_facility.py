"""examples/facility, against the real API server."""

import json
import tomllib

import pytest

from tests.support.cluster import SIMULATED
from tests.support.lab import PROJECT, eventually

pytestmark = pytest.mark.own_nodes
FACILITY = PROJECT / "examples/facility"


@pytest.mark.xdist_group("simulated")
@pytest.mark.parametrize(("profile", "shares"), [("reduce", 3), ("imaging", 4)])
def test_the_volumes_are_accepted_bound_and_reaped(cluster, portal, profile, shares):
    settings = tomllib.loads((FACILITY / "config.toml").read_text())
    del settings["intake"], settings["cluster"]
    cluster.configure(**settings)
    receivers = {
        "portal": {"url": portal.url + "/{params.reduction}", "headers": None},
        "failures": {"url": portal.url},
    }
    cluster.configure(notify=receivers, defaults={"node_selector": SIMULATED})
    if profile == "imaging":
        cluster.tenant.create("runtimeclasses", {"metadata": {"name": "nvidia"}, "handler": "nvidia"})
    result = json.dumps({"status": "Successful", "output_files": ["04711.txt"]})
    options = ["--profile", profile, "--keep", "8s", "--env", f"SIM_LOG={result}"]
    job = cluster.submit("-f", FACILITY / "message.json", *options)
    cluster.daemon()
    assert cluster.outcome(job)[0] == "SUCCEEDED"
    volumes, container = cluster.tenant.items("persistentvolumes"), cluster.pod(job)["spec"]["containers"][0]
    assert [volume["status"]["phase"] for volume in volumes] == ["Bound"] * shares
    assert volumes[2]["spec"]["csi"]["volumeAttributes"]["rootPath"] == "/SANS/2610042"
    assert ("command" in container, container["args"]) == (
        False,
        json.loads((FACILITY / "message.json").read_text())["args"],
    )
    cluster.assert_clean()
    eventually(lambda: len(portal.calls) == 2)
    assert [(call.path, call.body["state"], call.body["output_files"]) for call in portal.calls] == [
        ("/90210", "RUNNING", None),
        ("/90210", "SUCCEEDED", ["04711.txt"]),
    ]


def test_the_development_config_takes_the_same_message_with_an_empty_dir(lab):
    printed = lab.submit("--config", FACILITY / "development.toml", "--dry-run", "-f", FACILITY / "message.json")
    assert "emptyDir: {}" in printed and "PersistentVolume" not in printed
