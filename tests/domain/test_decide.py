from dataclasses import replace

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.decide import Create, ReadLogs, Reap, Release, Stop, plan
from jobtracker.domain.explanations import EXPLANATIONS
from jobtracker.domain.facts import CANCELLATION, SUCCESS, LogReport, Observed, Outcome, Outlook, Wait, failure
from jobtracker.domain.job import apply
from jobtracker.domain.policy import Policy
from jobtracker.domain.retries import retry_delay
from jobtracker.domain.spec import Manifest, Role
from jobtracker.domain.states import Reason, State
from jobtracker.domain.units import HOUR, MINUTE
from tests.support.jobs import CREATED, PLANNED, POD, RUNNING, T0, job_after

NOW = T0 + HOUR
ALIVE = Observed(pods=(POD,))
EXITED_0 = replace(ALIVE, outcome=SUCCESS, stopped=True, ended_at=NOW)
TIMED_OUT = Outcome(State.TIMEOUT, Reason.TIME_LIMIT, "reached its time limit of 1m")
NO_IMAGE, NO_ROOM = Wait(Reason.IMAGE_PULL, "no image", Outlook.MENDABLE), Wait(Reason.UNSCHEDULABLE, "no room")
STOPPING = (*RUNNING, ev.StopRequested(CANCELLATION))
ENDED = (*RUNNING, ev.WorkEnded(NOW, SUCCESS))

CASES = {
    "creates what is planned": (job_after(*PLANNED), Observed(), [], Create()),
    "releases only what is recorded": (job_after(*CREATED), Observed(needs_release=True), [], Release()),
    "records why before it stops work": (
        job_after(*RUNNING, time=MINUTE),
        ALIVE,
        [ev.StopRequested(TIMED_OUT)],
        Stop(),
    ),
    "waiting uses up no limit": (
        job_after(*CREATED, ev.Waiting(NO_ROOM), time=MINUTE),
        Observed(wait=NO_ROOM),
        [],
        None,
    ),
    "a wait that could be mended fails the attempt once it has lasted": (
        job_after(*CREATED, ev.Waiting(NO_IMAGE)),
        Observed(wait=NO_IMAGE),
        [ev.StopRequested(failure(Reason.IMAGE_PULL, "no image"))],
        Stop(),
    ),
    "stopped work that exits 0 is no success": (
        job_after(*STOPPING),
        replace(EXITED_0, interrupted=True),
        [ev.WorkEnded(NOW, CANCELLATION)],
        ReadLogs(),
    ),
    "work that ended first keeps its outcome": (
        job_after(*STOPPING),
        EXITED_0,
        [ev.WorkEnded(NOW, SUCCESS)],
        ReadLogs(),
    ),
    "an outage is no news": (job_after(*RUNNING, time=MINUTE), None, [], None),
    "silence is checked by a read": (job_after(*RUNNING, stall=MINUTE), ALIVE, [], ReadLogs()),
    "an unreadable log is not silence": (
        job_after(*RUNNING, stall=MINUTE),
        replace(ALIVE, logs=LogReport(unreadable=("down",))),
        [],
        None,
    ),
    "reaping follows the logs and the end": (
        job_after(*ENDED),
        Observed(logs=LogReport()),
        [ev.LogsArchived(), ev.Finished(NOW, SUCCESS)],
        Reap(volumes=True),
    ),
    "keep delays reaping": (job_after(*ENDED, ev.LogsArchived(), keep=HOUR), None, [ev.Finished(NOW, SUCCESS)], None),
    "adopted work is never stopped": (job_after(*RUNNING, time=MINUTE, managed=False), ALIVE, [], None),
}


@pytest.mark.parametrize(("job", "seen", "events", "action"), CASES.values(), ids=list(CASES))
def test_the_events_and_the_action_follow_from_what_is_seen(job, seen, events, action):
    assert plan(job, seen, NOW, Policy()) == (events, action)


JOB = Manifest("Job", (Role(),), job_spec={})


@pytest.mark.parametrize("skew", [0, -MINUTE])
def test_a_manifests_job_that_is_stopped_between_its_pods_ends_at_the_stop(skew):
    job = apply(job_after(*RUNNING, manifest=JOB), ev.StopRequested(CANCELLATION), NOW - MINUTE)
    seen = replace(ALIVE, stopped=True, interrupted=True, ended_at=T0 + MINUTE, now=NOW + skew)
    assert plan(job, seen, NOW, Policy())[0] == [ev.WorkEnded(NOW - MINUTE + skew, CANCELLATION)]


RETRIES = {
    "N covers the work's failures": ({"retries": 2}, "ExitCode OutOfMemory ExitCode", [5, 10, None]),
    "evictions do not use up N": ({"retries": 1}, "Evicted NodeLost ExitCode ExitCode", [5, 10, 20, None]),
    "evictions have the site's limit": ({}, "Evicted Evicted NodeLost Evicted", [5, 10, 20, None]),
    "Lost is never retried unasked": ({"retries": 5}, "Lost", [None]),
    "nor is a time limit": ({"retries": 5}, "TimeLimit", [None]),
    "a list replaces the default": ({"retries": 5, "retry_on": ("Lost",)}, "Lost Evicted", [5, None]),
    "a manifest's Job is not run again": ({"manifest": JOB}, "Evicted", [None]),
    "unless that is asked for": ({"manifest": JOB, "retries": 1}, "NodeLost ExitCode", [5, None]),
    "none means never": ({"retries": 5, "retry_on": ()}, "Evicted", [None]),
}


@pytest.mark.parametrize(("keys", "reasons", "delays"), RETRIES.values(), ids=list(RETRIES))
def test_a_failure_is_retried_by_its_reason_with_a_growing_delay(keys, reasons, delays):
    events, found = [], []
    for outcome in (failure(reason, "") for reason in reasons.split()):
        events += [*RUNNING, ev.WorkEnded(NOW, outcome), ev.Requeued()]
        delay = retry_delay(job_after(*events, **keys), outcome, Policy())
        found.append(delay and delay / 1000)
    assert found == delays


def test_every_reason_has_a_meaning_and_a_remedy():
    assert EXPLANATIONS.keys() == set(Reason)


def test_an_unknown_refusal_fails_the_job_only_once_it_has_lasted():
    refused = Wait(Reason.REJECTED, "forbidden", Outlook.MENDABLE)
    job, seen = job_after(*PLANNED, ev.Waiting(refused)), Observed(blocked=refused)
    assert plan(job, seen, T0 + MINUTE, Policy()) == ([], None)
    assert plan(job, seen, NOW, Policy())[0][0] == ev.WorkEnded(NOW, failure(Reason.REJECTED, "forbidden"))


@pytest.mark.parametrize("keys", [{"time": MINUTE}, {"stall": MINUTE}])
def test_limits_go_by_the_backends_clock(keys):
    job = job_after(*RUNNING, **keys)
    assert plan(job, replace(ALIVE, now=T0 + 1), NOW, Policy()) == ([], None)
    assert plan(job, replace(ALIVE, now=NOW), T0 - HOUR, Policy())[1] is not None


def test_a_last_line_that_may_not_be_the_last_is_no_success():
    logs = LogReport(last_line=b'{"status": "fine so far"}', end_cut=True)
    finished = plan(job_after(*ENDED, result="last-line"), Observed(logs=logs), NOW, Policy())[0][-1]
    assert (finished.outcome.state, finished.outcome.reason) == (State.FAILED, Reason.RESULT_UNREADABLE)


@pytest.mark.parametrize(
    ("attached", "code", "cancels", "state"),
    [
        ("terminal", 129, 1, "CANCELLED"),
        ("terminal", 129, 0, "FAILED"),
        ("terminal", 3, 1, "FAILED"),
        (None, 129, 1, "FAILED"),
    ],
)
def test_a_hang_up_that_overtakes_the_cancel_of_an_interactive_job_is_no_failure(attached, code, cancels, state):
    ended = ev.WorkEnded(T0, Outcome(State.FAILED, Reason.EXIT_CODE, "", code))
    job = job_after(*RUNNING, *[ev.CancelRequested()] * cancels, ended, ev.LogsArchived(), attached=attached)
    assert plan(job, None, T0, Policy())[0][0].outcome.state == state
