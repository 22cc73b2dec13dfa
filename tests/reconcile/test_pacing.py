import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.decide import Release, Stop
from jobtracker.domain.job import apply, begin
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import JobId
from jobtracker.domain.units import HOUR, SECOND
from jobtracker.reconcile.errands import Reply
from jobtracker.reconcile.pacing import Pace
from tests.support.jobs import T0


@pytest.mark.parametrize("offset", [-2 * HOUR, 0, 2 * HOUR])
def test_a_limit_is_checked_when_it_expires_by_the_backends_clock(offset):
    now = 100 * HOUR
    job = begin(JobId(1), ev.Submitted("uid", "ann", Spec(name="job", backend="local", time=3 * SECOND)), 0)
    for event in (ev.AttemptPlanned(), ev.AttemptCreated({}), ev.Started(now + offset)):
        job = apply(job, event, 0)
    pace = Pace(clock_offset=offset)
    pace.record_check(job, now, waiting_to_act=False, jobs_under_way=1)
    assert now + 3 * SECOND <= pace.check_at <= now + 4 * SECOND


def test_the_same_action_is_repeated_less_and_less_often_but_another_is_taken_at_once():
    pace, delays = Pace(errand=Release()), []
    for _ in range(10):
        pace.record_reply(Reply(), T0)
        delays.append(pace.repeat_at - T0)
    assert delays == [50, 100, 200, 400, 800, 1600, 3200, 6400, 8000, 8000]
    assert not pace.may_take(Release(), T0) and pace.may_take(Release(), T0 + 8000) and pace.may_take(Stop(), T0)
