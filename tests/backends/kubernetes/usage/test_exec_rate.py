"""Which containers get an exec, and how often."""

from types import SimpleNamespace

import pytest

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection import exec
from jobtracker.backends.kubernetes.connection.api import ApiError
from jobtracker.backends.kubernetes.usage import by_exec
from jobtracker.domain.facts import Wait
from jobtracker.domain.units import MINUTE, SECOND
from tests.backends.kubernetes.usage.helpers import INTERVAL, Site, job_with

SAMPLE = exec.Completed(b"at=1 ticks=100 pss=1 hwm=1 of=1 smi=127 gpus=\n", None)


@pytest.fixture
def execs(monkeypatch):
    """The pods that got one, and what the next will answer or raise."""
    execs = SimpleNamespace(pods=[], answer=SAMPLE)

    def run(_api, pod, *_, **__):
        execs.pods.append(pod)
        if isinstance(execs.answer, Exception):
            raise execs.answer
        return execs.answer

    monkeypatch.setattr(exec, "run", run)
    return execs


def new_reconciler(folder):
    site = Site(folder, by_exec.ExecSource(SimpleNamespace(now=lambda: site.now), INTERVAL, continuous=False))
    return site


@pytest.mark.parametrize(
    ("with_gpus", "others", "seconds"),
    [(10, 10, (30, 30)), (0, 500, (30, 125)), (60, 440, (30, 220)), (480, 0, (120, 120)), (300, 200, (100, 200))],
)
def test_the_interval_stretches_and_gpu_pods_come_first(with_gpus, others, seconds):
    found = by_exec.intervals_for(with_gpus, others, INTERVAL)
    assert (found[True], found[False]) == tuple(one * SECOND for one in seconds)


def test_a_pass_makes_few_execs_and_the_next_goes_on_with_the_rest(tmp_path, execs, monkeypatch):
    monkeypatch.setattr(by_exec, "RATE", 0.001)
    monkeypatch.setattr(by_exec, "_BURST", 10)
    jobs = [job_with(f"pod-{number}", gpus=int(number > 12), number=number) for number in range(1, 16)]
    (site := new_reconciler(tmp_path)).take_turn(jobs, 60)
    assert len(execs.pods) == 10 and {"pod-13", "pod-14", "pod-15"} < set(execs.pods)
    assert site.meter(jobs[-1]).reading["interval"] == 5 * MINUTE
    new_reconciler(tmp_path).take_turn(jobs, 120)
    assert len(execs.pods) == len(set(execs.pods)) == 15


def test_under_cron_a_sample_has_crons_cadence_up_to_five_minutes(tmp_path, execs):
    job = job_with("pod")
    for seconds, interval in ((60, INTERVAL), (180, 2 * MINUTE), (4000, 5 * MINUTE)):
        (site := new_reconciler(tmp_path)).take_turn([job], seconds)
        assert (site.meter(job).offset, site.meter(job).reading["interval"]) == (seconds * SECOND, interval)


@pytest.mark.parametrize(
    ("answer", "cause", "tries"),
    [
        (exec.Completed(b"", 'exec: "/bin/sh": stat /bin/sh: no such file or directory'), by_exec.NO_SHELL, 1),
        (ApiError(403, b""), by_exec.NO_PERMISSION, 1),
        (ApiError(500, b""), by_exec.FAILED, 2),
        (BlockedError(Wait("Starting", "it broke")), by_exec.FAILED, 2),
        (exec.Completed(b"\xff rubbish", None), by_exec.FAILED, 2),
    ],
)
def test_only_a_failure_that_may_pass_is_tried_again(tmp_path, execs, answer, cause, tries):
    execs.answer = answer
    for seconds in (60, 120):
        new_reconciler(tmp_path).take_turn([job_with("pod")], seconds)
    totals = new_reconciler(tmp_path).read(job_with("pod", runs=[(0, 130)]), 180)
    assert (totals["problems"]["cpu"], len(execs.pods)) == (cause, tries)


def test_reading_the_logs_takes_a_fresh_sample_and_the_end_keeps_its_findings(tmp_path, execs):
    site, job = new_reconciler(tmp_path), job_with("pod", gpus=1)
    for seconds in (60, 60.5, 62):
        site.read(job, seconds)
    assert (len(execs.pods), site.meter(job).offset) == (2, 62 * SECOND)
    assert site.read(job_with("pod", gpus=1, runs=[(0, 70)]), 71)["problems"] == {"gpu": "nvidia-smi was not found"}


def test_a_run_that_ended_before_any_exec_says_so(tmp_path, execs):
    totals = new_reconciler(tmp_path).read(job_with("pod", runs=[(0, 5)]), 60)
    assert (totals["problems"]["mem"], execs.pods) == (by_exec.TOO_SHORT, [])
