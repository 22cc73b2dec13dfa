from dataclasses import replace

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.decide import Stop, plan
from jobtracker.domain.facts import REQUEUE, SUCCESS, LogReport, Observed, Outcome
from jobtracker.domain.job import apply_all
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import HOUR
from tests.support.jobs import POD, RUNNING, T0, job_after

NOW = T0 + HOUR
OWN_ENDS = [SUCCESS, Outcome(State.FAILED, Reason.EXIT_CODE, "exit code 255", 255)]


def after_pass(job, seen):
    events, _ = plan(job, seen, NOW, Policy())
    return apply_all(job, [(event, NOW) for event in events])


def test_a_note_in_the_log_stops_the_attempt():
    found = plan(job_after(*RUNNING), Observed(pods=(POD,), wants_requeue=True), NOW, Policy())
    assert found == ([ev.RequeueRequested(), ev.StopRequested(REQUEUE)], Stop())


@pytest.mark.parametrize("own", OWN_ENDS)
@pytest.mark.parametrize("learnt", ["before the end", "after the end", "from the archived log"])
def test_a_job_that_exits_before_the_stop_is_still_requeued(own, learnt):
    request, end = ev.RequeueRequested(), ev.WorkEnded(NOW, own)
    events = {"before the end": (request, end), "after the end": (end, request)}.get(learnt, (end,))
    logs = LogReport(wants_requeue=request not in events, last_words="bye")
    job = after_pass(job_after(*RUNNING, *events), Observed(logs=logs))
    assert (job.state, job.not_before) == (State.PENDING, NOW + Policy().retry_delay)
    assert job.attempt.outcome == replace(REQUEUE, exit_code=own.exit_code)


@pytest.mark.parametrize("force", [False, True])
def test_a_cancellation_wins(force):
    job = job_after(*RUNNING, ev.RequeueRequested(), ev.StopRequested(REQUEUE), ev.CancelRequested(force))
    job = after_pass(job, Observed(pods=(POD,), stopped=True, interrupted=True, logs=LogReport()))
    assert job.state is State.CANCELLED
