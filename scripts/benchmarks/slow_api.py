"""What a slow API server, busy with one array, costs other jobs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from jobtracker import Tracker
from scripts.benchmarks.measure import Row, require
from scripts.benchmarks.reconciling import cluster_site, simulated_cluster
from scripts.cluster.proxy import Proxy
from scripts.scratch import Site, until

_LATENCY_SECONDS, _TASKS, _LIMIT_SECONDS = 2, 100, 20
_PAIRS, _LOCAL_JOBS = 3, 5


def slow_api(scratch: Path, large: Path) -> Iterator[Row]:
    with ExitStack() as stack:
        _, tenant = stack.enter_context(simulated_cluster())
        site = cluster_site(tenant, scratch)
        proxy = stack.enter_context(closing(Proxy(tenant.server, tenant.authority)))
        tenant.write_kubeconfig(site.kubeconfig, server=proxy.url)
        stack.enter_context(site.daemon())
        tracker = stack.enter_context(Tracker(site.home.root, config=site.env["JOBTRACKER_CONFIG"]))
        quick, slow, late = [], [], []
        for _ in range(_PAIRS):
            proxy.heal()
            quick += _local_jobs_beside_an_array(site, tracker)
            until(site.is_done, 0.2)
            proxy.inject("", before=lambda: time.sleep(_LATENCY_SECONDS))
            limited = _running_job(site)
            # So that the limit expires while the array is being launched.
            time.sleep(_LIMIT_SECONDS / 2)
            slow += _local_jobs_beside_an_array(site, tracker)
            late.append(_lateness(site, tracker, limited))
            until(site.is_done, 0.2)
        require(site.count("state = 'SUCCEEDED'") == 2 * _PAIRS * (_TASKS + _LOCAL_JOBS), "not every job succeeded")
        yield Row("a local job beside a slow API", median(slow), 2, median(quick))
        yield Row("a cluster job's limit, late by", max(late), 5)


def _local_jobs_beside_an_array(site: Site, tracker: Tracker) -> list[float]:
    """The seconds that each takes from its submit to its end, one after another."""
    array, seconds = tracker.submit(array=f"1-{_TASKS}"), []
    for _ in range(_LOCAL_JOBS):
        time.sleep(0.2)
        began = time.perf_counter()
        job = tracker.submit(backend="local")
        until(lambda job=job: site.count(f"number = {job} AND ended_at IS NOT NULL"), 0.002)
        seconds.append(time.perf_counter() - began)
    require(site.count(f"number = {array} AND ended_at IS NULL") > 0, "the array ended before the local jobs")
    return seconds


def _running_job(site: Site) -> str:
    (job,) = site.submit([{"time": f"{_LIMIT_SECONDS}s", "env": {"SIM_SECONDS": "3600"}}])
    until(lambda: site.count(f"number = {job} AND state = 'RUNNING'"))
    return job


def _lateness(site: Site, tracker: Tracker, job_id: str) -> float:
    """For how long its pod ran on after the limit."""
    until(lambda: site.count(f"number = {job_id} AND ended_at IS NOT NULL"))
    job = tracker.job(job_id)
    require(job.state == "TIMEOUT", f"the job with a limit ended as {job.state}")
    return job.elapsed_seconds - _LIMIT_SECONDS
