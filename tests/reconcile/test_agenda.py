"""Which jobs a daemon's pass looks at. Those to which nothing has happened cost it nothing."""

from contextlib import closing

import pytest

from jobtracker.backends.local.backend import LocalBackend
from jobtracker.config.model import load_config
from jobtracker.reconcile import passes as passes_module
from jobtracker.reconcile.pacing import LONGEST_INTERVAL
from jobtracker.reconcile.passes import Passes
from tests.support.lab import eventually


class Watched:
    """Passes as a daemon makes them, on a clock that stands still, beside five running jobs."""

    def __init__(self, lab, monkeypatch):
        self.now, self._observed = passes_module.clock(), set()
        observe = LocalBackend.observe

        def noting(backend, job, **options):
            self._observed.add(str(job.id))
            return observe(backend, job, **options)

        monkeypatch.setattr(LocalBackend, "observe", noting)
        monkeypatch.setattr(passes_module, "clock", lambda: self.now)
        self.jobs = lab.submit_keys(
            *[{"command": ["sh", "-c", "until [ -e $JOBTRACKER_JOB_ID ]; do sleep 0.1; done"]}] * 5
        )
        self.passes = Passes(lab.home, load_config(str(lab.config)), wake=lambda: None)
        eventually(lambda: self.passes.run_pass() and all(lab.job(job)["state"] == "RUNNING" for job in self.jobs))
        self.observed_by_a_pass()

    def observed_by_a_pass(self):
        self._observed.clear()
        self.passes.run_pass()
        return set(self._observed)


@pytest.fixture
def watched(lab, monkeypatch):
    watched = Watched(lab, monkeypatch)
    with closing(watched.passes):
        yield watched


def test_a_pass_looks_only_at_the_job_that_has_ended_or_been_asked_for(lab, watched):
    assert watched.observed_by_a_pass() == set()
    lab.write("2", "")
    assert eventually(watched.observed_by_a_pass) == {"2"}
    eventually(lambda: watched.observed_by_a_pass() <= {"2"} and lab.job("2")["state"] == "SUCCEEDED")
    lab.run("update", "4", "--time", "2h")
    assert watched.observed_by_a_pass() == {"4"}


@pytest.mark.parametrize("step", [LONGEST_INTERVAL, -3600_000], ids=["forwards", "backwards"])
def test_every_job_is_looked_at_now_and_then_whichever_way_the_clock_goes(watched, step):
    watched.now += step
    assert watched.observed_by_a_pass() == set(watched.jobs)
    assert watched.observed_by_a_pass() == set()
