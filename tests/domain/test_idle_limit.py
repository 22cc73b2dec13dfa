from dataclasses import replace

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.decide import ReadLogs, Stop, plan
from jobtracker.domain.facts import LogReport, Observed, failure
from jobtracker.domain.policy import Policy
from jobtracker.domain.retries import retry_delay
from jobtracker.domain.states import Reason
from jobtracker.domain.units import HOUR, MINUTE
from jobtracker.domain.usage.idle import Idleness
from tests.support.jobs import POD, RUNNING, T0, job_after

NOW, LIMIT = T0 + 10 * HOUR, 40 * MINUTE
IDLE = failure(Reason.IDLE, "all its GPUs were idle for 40m")


def seen(minutes, *, age=0, logs=LogReport()):  # noqa: B008
    until = NOW - age * MINUTE
    return Observed(pods=(POD,), idle=Idleness(until - minutes * MINUTE, until, until + MINUTE), logs=logs)


def warning(minutes_idle, minutes_left):
    return ev.IdleWarned(NOW - minutes_idle * MINUTE, NOW + minutes_left * MINUTE)


CASES = {
    "nothing happens before half of the limit": ((), seen(19), [], None),
    "a warning is checked by a read": ((), seen(20, logs=None), [], ReadLogs()),
    "it is warned at half": ((), seen(20), [warning(20, 20)], None),
    "a late warning still leaves a quarter": ((), seen(300), [warning(300, 10)], None),
    "it is left alone until the time in the warning": ((warning(39, 1),), seen(39), [], None),
    "an ending is checked by a read": ((warning(40, 0),), seen(40, logs=None), [], ReadLogs()),
    "it is ended at the limit": ((warning(40, 0),), seen(40), [ev.StopRequested(IDLE)], Stop()),
    "an unreadable log ends nothing": ((warning(40, 0),), seen(40, logs=LogReport(unreadable=("no",))), [], None),
    "old samples end nothing": ((warning(60, -10),), seen(55, age=5), [], None),
    "work withdraws the warning": ((warning(40, 0),), replace(seen(0), idle=None), [ev.IdleOver()], None),
    "so does work between two looks": ((warning(90, -50),), seen(25), [ev.IdleOver(), warning(25, 15)], None),
}


@pytest.mark.parametrize(("before", "observed", "events", "action"), CASES.values(), ids=list(CASES))
def test_idle_gpus(before, observed, events, action):
    assert plan(job_after(*RUNNING, *before, idle_gpu=LIMIT), observed, NOW, Policy()) == (events, action)


@pytest.mark.parametrize(("own", "sites"), [(None, LIMIT), (HOUR, LIMIT), (LIMIT, HOUR)])
def test_the_shorter_of_its_own_limit_and_the_sites_holds(own, sites):
    assert plan(job_after(*RUNNING, idle_gpu=own), seen(20), NOW, Policy(idle_gpu=sites))[0] == [warning(20, 20)]


@pytest.mark.parametrize("sites", [None, 2 * HOUR])
def test_a_warning_is_withdrawn_when_the_site_lifts_its_limit(sites):
    assert plan(job_after(*RUNNING, warning(40, 0)), seen(40), NOW, Policy(idle_gpu=sites)) == ([ev.IdleOver()], None)


@pytest.mark.parametrize(("keys", "is_retried"), [({"retries": 3}, False), ({"retry_on": ("Idle",)}, True)])
def test_an_idle_job_is_retried_only_if_that_is_asked_for_by_name(keys, is_retried):
    job = job_after(*RUNNING, ev.WorkEnded(NOW, IDLE), **keys)
    assert (retry_delay(job, IDLE, Policy()) is not None) == is_retried
