"""Which GPUs must be idle for a job to be."""

from dataclasses import replace

import pytest

from jobtracker.domain.facts import ContainerRun, Observed, PodState
from jobtracker.domain.policy import Policy
from jobtracker.domain.units import MINUTE
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home
from jobtracker.reconcile.measuring import with_idleness
from tests.support.jobs import POD, RUNNING, T0, job_after
from tests.support.metered import INTERVAL, steady

ENDED = replace(
    POD, name="other", state=PodState.ENDED, containers=(ContainerRun(started_at=T0, ended_at=T0 + 55 * MINUTE),)
)
SIDECAR = {"containers": [{"name": "server", "image": "any", "resources": {"limits": {"nvidia.com/gpu": 4}}}]}
CASES = {
    "its only GPU": ({}, (), 60 * MINUTE - INTERVAL),
    "a sidecar's are not read": ({"pod": SIDECAR}, (), None),
    "another pod's are not read": ({"nodes": 2}, (replace(POD, name="other"),), None),
    "another pod's count until it has ended": ({"nodes": 2}, (ENDED,), 5 * MINUTE),
}


@pytest.mark.parametrize(("keys", "others", "lasted"), CASES.values(), ids=list(CASES))
def test_beside_a_gpu_that_has_been_idle_for_an_hour(tmp_path, keys, others, lasted):
    home, job = Home(tmp_path), job_after(*RUNNING, gpus=1, **keys)
    meters.record(Log(home, job.key, 1, POD.name, "main"), "cgroup", steady(60, gpus=(0,)))
    idle = with_idleness(home, job, Observed(pods=(POD, *others)), Policy(idle_gpu=MINUTE)).idle
    assert (idle and idle.lasted) == lasted
