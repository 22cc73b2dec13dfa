"""Fixtures. scripts/test names the cluster in JOBTRACKER_TEST_KUBECONFIG; no other cluster is ever touched."""

import os
import shutil
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from scripts.cluster import workloads
from scripts.cluster.proxy import Proxy
from scripts.cluster.tenant import ALL_ROLES, Tenant
from tests.support.cluster import ClusterLab
from tests.support.lab import Lab

pytest_plugins = ["tests.support.pipeline", "tests.support.slurm", "tests.support.team"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    for name in ("JOBTRACKER_URL", "JOBTRACKER_SOCKET", "JOBTRACKER_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("JOBTRACKER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JOBTRACKER_CONFIG", os.devnull)
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()


@pytest.fixture
def lab(tmp_path):
    """With no cluster."""
    with closing(Lab(tmp_path)) as lab:
        yield lab


@pytest.fixture(scope="session")
def admin_kubeconfig():
    if not (path := os.environ.get("JOBTRACKER_TEST_KUBECONFIG")):
        pytest.skip(os.environ.get("JOBTRACKER_TEST_NO_CLUSTER") or "no cluster was started; scripts/test starts one")
    return Path(path)


@pytest.fixture
def tenant(request, admin_kubeconfig):
    marker = request.node.get_closest_marker("roles")
    with closing(Tenant(admin_kubeconfig, marker.args if marker else ALL_ROLES)) as tenant:
        yield tenant


@pytest.fixture
def cluster(request, tmp_path, tenant):
    """A lab whose jobs go to the real node."""
    is_test_cluster = bool(tenant.items("nodes", labelSelector="testcluster/kind=real"))
    if not is_test_cluster and request.node.get_closest_marker("own_nodes"):
        pytest.skip("they need the nodes of the project's own test cluster")
    with closing(ClusterLab(tmp_path, tenant, is_test_cluster=is_test_cluster)) as lab:
        yield lab


@pytest.fixture
def science(cluster):
    if not (workloads.TORCH / "torch").exists() or not workloads.is_on(cluster.tenant.call("GET", "nodes/localhost")):
        pytest.skip("PyTorch and MPI were not fetched; `scripts/test --all` does that")
    torch = {"mount": "/torch", "source": {"hostPath": {"path": workloads.TORCH}}}
    defaults = {"image": workloads.IMAGE, "volumes": ["torch"], "env": {"PYTHONPATH": "/torch"}, "nodes": 2}
    cluster.configure(volume={"torch": torch}, defaults=defaults)
    return cluster


@pytest.fixture
def proxy(cluster):
    """From now on the lab reaches the API server through it."""
    with closing(Proxy(cluster.tenant.server, cluster.tenant.authority)) as proxy:
        cluster.tenant.write_kubeconfig(cluster.kubeconfig, server=proxy.url)
        yield proxy


def pytest_collection_modifyitems(config, items):
    if os.environ.get("JOBTRACKER_TEST_QUICK"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def is_quick(item):
    """Whether `scripts/test --quick` runs it."""
    # Every fixture with a cluster depends on the first of these, and every one with other users on the second.
    if {"admin_kubeconfig", "public_install"} & set(item.fixturenames) or {"cluster", "root"} & set(needs_of(item)):
        return False
    return not (item.get_closest_marker("slow") or item.get_closest_marker("heavy"))


def needs_of(item):
    """Programs, `root`, or `cluster` for a test that asks for a cluster's fixture only as it runs."""
    return [need for marker in item.iter_markers("needs") for need in marker.args]


def pytest_runtest_setup(item):
    if item.get_closest_marker("heavy") and not os.environ.get("JOBTRACKER_TEST_NO_SKIPS"):
        pytest.skip("they take long; `scripts/test --all` runs them")
    for need in needs_of(item):
        if need == "root" and os.geteuid():
            pytest.skip("they need root")
        if need not in ("root", "cluster") and not shutil.which(need):
            pytest.skip(f"{need} is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("JOBTRACKER_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped in this run. {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    by_reason = {}
    for report in terminalreporter.stats.get("skipped", ()):
        by_reason.setdefault(report.longrepr[2].removeprefix("Skipped: "), Counter())[report.location[0]] += 1
    for reason, files in by_reason.items():
        terminalreporter.section(f"{files.total()} tests were NOT run: {reason}", yellow=True)
        for file, count in sorted(files.items()):
            terminalreporter.line(f"{count:4}  {file}")
