"""Rows that run jobs on the test cluster's simulated nodes."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from threading import local

from jobtracker import Tracker
from jobtracker.config.model import load_config
from jobtracker.reconcile.command_passes import CommandPasses
from scripts.benchmarks.measure import Row, compare, cpu_seconds, require, timed
from scripts.cluster import control
from scripts.cluster.common import Api
from scripts.cluster.tenant import Tenant
from scripts.scratch import Site, until

_CONFIG = 'defaults = { image = "none", command = ["true"] }\n'
_LONG = {"env": {"SIM_SECONDS": "3600"}}
_CONTROL_PLANE = ("etcd", "apiserver", "controllers", "scheduler")


@contextmanager
def simulated_cluster() -> Iterator[tuple[Path, Tenant]]:
    with control.running(node=False, simulated=8) as root:
        yield root, Tenant(root / "kubeconfig")


def cluster_site(tenant: Tenant, folder: Path, config: str = "", home: Path | None = None) -> Site:
    site = Site(folder, _CONFIG + config, home)
    tenant.write_kubeconfig(site.kubeconfig)
    return site


def _raw(root: Path, tenant: Tenant, count: int, *, delete: bool = True) -> float:
    """Plain Jobs over plain HTTP. The time ends with the last deletion's reply, or without `delete` at `Complete`."""
    path, own = f"/apis/batch/v1/namespaces/{tenant.namespace}/jobs", local()
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none", "command": ["true"]}]}
    job = {"metadata": {"generateName": "raw-"}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}}

    def call(*request: object) -> None:
        own.api = getattr(own, "api", None) or Api(root)
        own.api.call(*request)

    complete, began = set(), time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(call, "POST", path, job) for _ in range(count)]
        for change in Api(root).watch(path):
            name = change["object"]["metadata"]["name"]
            if change["object"]["status"].get("completionTime") and name not in complete:
                complete.add(name)
                completed = time.perf_counter()
                calls.append(pool.submit(call, "DELETE", f"{path}/{name}", {"propagationPolicy": "Background"}))
            if len(complete) == count:
                break
    ended = time.perf_counter() if delete else completed
    for one in calls:
        one.result()
    until(lambda: not tenant.items("pods", limit="1"), 0.2)
    return ended - began


def throughput(scratch: Path, large: Path) -> Iterator[Row]:
    with simulated_cluster() as (root, tenant):
        site, shares = cluster_site(tenant, scratch), []
        plane = [int((root / f"{name}.pid").read_text()) for name in _CONTROL_PLANE]

        def tracked() -> None:
            own, theirs = cpu_seconds(pid), cpu_seconds(*plane)
            site.submit([{"name": "no-op"}] * 1000)
            until(site.is_done, 0.1)
            shares.append((cpu_seconds(pid) - own, cpu_seconds(*plane) - theirs))

        with site.daemon() as pid:
            row = compare("1,000 no-op cluster jobs", timed(tracked), lambda: _raw(root, tenant, 1000), 1.3, 3)
        require(site.count("state = 'SUCCEEDED'") == 3000, "not every job succeeded")
        require(site.run("logs", "3000") == "simulated\n", "the last job's log was not kept")
        yield row
        own, theirs = map(median, zip(*shares, strict=True))
        yield Row("the daemon's CPU in that run", own, 0.15, theirs)


def latency(scratch: Path, large: Path) -> Iterator[Row]:
    with simulated_cluster() as (root, tenant):
        site = cluster_site(tenant, scratch)

        def tracked() -> float:
            began = time.perf_counter()
            tracker.submit(name="one")
            until(lambda: not site.count("phase IS NOT NULL"), 0.005)
            ended = time.perf_counter()
            until(site.is_done)
            return ended - began

        with site.daemon(), Tracker(site.home.root, config=site.env["JOBTRACKER_CONFIG"]) as tracker:
            row = compare("one job on an idle daemon", tracked, lambda: _raw(root, tenant, 1, delete=False), 1.5, 11)
        require(site.count("state = 'SUCCEEDED'") == 11, "not every job succeeded")
        yield row


def crowded_pass(scratch: Path, large: Path) -> Iterator[Row]:
    def one_pass(site: Site) -> float:
        os.environ["KUBECONFIG"] = str(site.kubeconfig)
        began = time.perf_counter()
        passes = CommandPasses(site.home, load_config(site.env["JOBTRACKER_CONFIG"]))
        with closing(passes):
            require(passes.try_pass() and not passes.problem, f"the pass was not made: {passes.problem}")
            return time.perf_counter() - began

    with simulated_cluster() as (root, tenant):
        room = "cluster.max_active = 100"
        crowded = cluster_site(tenant, scratch / "crowded", room, shutil.copytree(large, scratch / "large"))
        empty = cluster_site(Tenant(root / "kubeconfig"), scratch / "empty", room)
        for site, count in ((empty, 100), (crowded, 100), (crowded, 10_000)):
            site.submit([_LONG] * count)
            until(lambda site=site: one_pass(site) and site.count("phase = 'live' AND state = 'RUNNING'") == 100, 1)
        yield compare("a pass with 10,000 waiting", lambda: one_pass(crowded), lambda: one_pass(empty), 1.5, 11)
