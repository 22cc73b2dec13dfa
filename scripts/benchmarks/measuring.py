"""What it costs to keep 500 running jobs measured, at the default interval."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from jobtracker.domain.units import SECOND
from jobtracker.domain.usage.meter import MOST_POINTS, Meter
from jobtracker.files import meters
from jobtracker.files.archive import Log
from scripts.benchmarks.measure import Row, megabytes, percent_of_a_core, require
from scripts.benchmarks.reconciling import cluster_site, simulated_cluster
from scripts.cluster.proxy import Proxy
from scripts.cluster.simulated_nodes import SAMPLE_SECONDS
from scripts.scratch import Site, until

_SECONDS = 2 * SAMPLE_SECONDS
# A series is thinned when it is full. This leaves it room for the minutes that the row takes.
_NEARLY_FULL = MOST_POINTS - 20


def measured_cluster_jobs(scratch: Path, large: Path, jobs: int = 500) -> Iterator[Row]:
    """Each log has a sample of 8 GPUs every 30 s, after as many as make a nearly full series."""
    with ExitStack() as stack:
        _, tenant = stack.enter_context(simulated_cluster())
        site = cluster_site(tenant, scratch)
        proxy = stack.enter_context(closing(Proxy(tenant.server, tenant.authority)))
        tenant.write_kubeconfig(site.kubeconfig, server=proxy.url)
        pid = stack.enter_context(site.daemon())
        site.submit([{"env": {"SIM_SECONDS": "3600", "SIM_SAMPLES": str(_NEARLY_FULL)}}] * jobs)
        before = _await_samples(site, jobs, _NEARLY_FULL * SAMPLE_SECONDS)
        proxy.requests.clear()
        share, requests = percent_of_a_core(pid, _SECONDS), len(proxy.requests)
        after = _require_new_samples(site, before)
        require(all(len(meter.points[-1].gpu_percent) == 8 for meter in after), "not every GPU was read")
        yield Row(f"{jobs} measured cluster jobs, CPU", share, 10, unit="%")
        yield Row(f"their API requests in {_SECONDS} s", requests, 100, unit="")
        yield Row("the daemon's memory with them", megabytes(pid), 200, unit="MB")


def measured_local_jobs(scratch: Path, large: Path, jobs: int = 500) -> Iterator[Row]:
    """It is their supervisors that take the samples, so those count too."""
    site, parents = Site(scratch, f"local.cpus = {jobs}"), scratch / "parents"
    with site.daemon() as pid:
        ids = site.submit([{"command": ["sh", "-c", f"echo $PPID >>{parents}; exec sleep 3600"]}] * jobs)
        try:
            # The first samples are closer together.
            before = _await_samples(site, jobs, SAMPLE_SECONDS)
            supervisors = set(map(int, parents.read_text().split()))
            require(len(supervisors) == jobs, "not every job has a supervisor of its own")
            used = _exact_cpu_seconds(supervisors)
            share = percent_of_a_core(pid, _SECONDS)
            theirs = 100 * (_exact_cpu_seconds(supervisors) - used) / _SECONDS
            _require_new_samples(site, before)
        finally:
            site.run("cancel", *ids)
            until(site.is_done, 0.2)
    yield Row(f"{jobs} measured local jobs, CPU", share, 10, unit="%")
    yield Row("the same with their supervisors", share + theirs, 10, unit="%")


def _meters(site: Site) -> list[Meter]:
    found = ((path.parent.name, path.name.split(".")) for path in sorted(site.home.logs.rglob("*.usage")))
    return [meters.load(Log(site.home, key, 1, pod, "main", 0)) for key, (_, pod, *_) in found]


def _await_samples(site: Site, jobs: int, seconds: int) -> list[Meter]:
    """Until each job has been measured for so long."""
    until(lambda: site.count("state = 'RUNNING'") == jobs, 1)
    until(lambda: sum(meter.offset >= seconds * SECOND for meter in _meters(site)) == jobs, 5)
    time.sleep(5)
    return _meters(site)


def _require_new_samples(site: Site, before: list[Meter]) -> list[Meter]:
    after = _meters(site)
    require(site.count("state = 'RUNNING'") == len(before), "not every job ran throughout")
    require(all(new.offset > old.offset for old, new in zip(before, after, strict=True)), "not every job was sampled")
    return after


def _exact_cpu_seconds(pids: set[int]) -> float:
    """Each uses far less than the clock tick in which `cpu_seconds` counts."""
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9
