"""A hold that is only for jobs that wait, and that reaches one whose start is not on record yet."""

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.decide import Stop, plan
from jobtracker.domain.facts import SUSPENSION, Observed, Wait
from jobtracker.domain.policy import Policy
from jobtracker.domain.states import Reason
from tests.support.jobs import CREATED, POD, T0, job_after

SPARING, PLAIN = ev.SuspendRequested(spares_work=True), ev.SuspendRequested()
AT_WORK = Observed(pods=(POD,), started_at=T0)


def is_stopped(seen, *requests):
    events, action = plan(job_after(*CREATED, *requests), seen, T0, Policy())
    assert (ev.StopRequested(SUSPENSION) in events) == (action == Stop())
    return action == Stop()


@pytest.mark.parametrize("seen", [AT_WORK, Observed(), Observed(wait=Wait(Reason.STARTING, "ContainerCreating"))])
def test_work_that_may_have_begun_is_spared(seen):
    assert not is_stopped(seen, SPARING)
    assert is_stopped(seen, PLAIN)


@pytest.mark.parametrize(
    "seen",
    [
        Observed(needs_release=True),
        Observed(awaiting_code=("pod",)),
        *(Observed(wait=Wait(reason, "")) for reason in (Reason.UNSCHEDULABLE, Reason.IMAGE_PULL, Reason.QUOTA)),
    ],
)
def test_an_attempt_that_is_seen_to_wait_is_stopped(seen):
    assert is_stopped(seen, SPARING)


def test_a_job_that_was_spared_says_so():
    assert "only a later attempt is kept back" in job_after(*CREATED, SPARING, ev.Started(T0)).status[1]


def test_a_plain_suspension_counts_in_either_order_until_the_job_is_resumed():
    assert is_stopped(AT_WORK, SPARING, PLAIN) and is_stopped(AT_WORK, PLAIN, SPARING)
    assert not is_stopped(AT_WORK, PLAIN, ev.Resumed(), SPARING)
