"""What an attempt's Job and pods mean together."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from jobtracker.backends.kubernetes.observing.observation import Observation
from jobtracker.backends.kubernetes.observing.observe import needs_fresh_read, observe
from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain import events as ev
from jobtracker.domain.facts import CANCELLATION, Outlook, Wait
from jobtracker.domain.spec import Manifest, Role
from tests.backends.kubernetes.observing.shapes import (
    UNKNOWN,
    cluster_job,
    exited,
    ms,
    past_deadline,
    pod,
    running,
    summary,
    view_of,
    waiting,
)
from tests.support.jobs import CREATED, job_after

PATIENCE_SECONDS = 60
RAN = ev.PodsChanged((view_of(pod("Running", running())).pod,))
NEW, SEEN_RUNNING, GANG = job_after(*CREATED), job_after(*CREATED, RAN), job_after(*CREATED, nodes=2)
NATIVE = job_after(*CREATED, manifest=Manifest("Job", (Role(),), job_spec={}))
ACTIVE, DONE, SUCCEEDED = cluster_job(), pod("Succeeded", exited(0)), ("SUCCEEDED", None, 0)


def observed(job, found, pods, *, warnings=None, node_is_gone=False, second=20):
    lookups = SimpleNamespace(warning=(warnings or {}).get, node_is_gone=lambda *_, **__: node_is_gone)
    return observe(job, [Observation(job.spec.roles[0], found, pods)], lookups, ms(second), PATIENCE_SECONDS * 1000)


# The job on record, its Job and its pods; the outcome, and whether all has stopped.
OUTCOMES = {
    "no pod yet": (NEW, ACTIVE, [], None, False),
    "a pod's success needs no word from its Job": (NEW, ACTIVE, [DONE], SUCCEEDED, True),
    "the pod vanished": (SEEN_RUNNING, ACTIVE, [], ("FAILED", "Lost", None), True),
    "the pod vanished after it completed": (SEEN_RUNNING, cluster_job(completedIndexes="0"), [], SUCCEEDED, True),
    "it completed unseen": (NEW, cluster_job(completedIndexes="0"), [], SUCCEEDED, True),
    "it failed unseen": (NEW, cluster_job(failedIndexes="0"), [], ("FAILED", "Lost", None), True),
    "its exit is yet to come": (NEW, ACTIVE, [past_deadline(running())], ("TIMEOUT", "TimeLimit", None), False),
    "the Job was deleted": (NEW, None, [pod("Running", running())], ("FAILED", "Lost", None), False),
    "someone suspended the Job": (SEEN_RUNNING, cluster_job(suspend=True), [], ("FAILED", "Evicted", None), True),
    "the Job is not yet released": (NEW, cluster_job(stage=names.HELD, suspend=True), [], None, False),
    "one rank has succeeded": (GANG, ACTIVE, [DONE, pod("Running", running(), index=1)], None, False),
    "all ranks have": (GANG, cluster_job(completedIndexes="0-1"), [DONE], SUCCEEDED, True),
    "one rank has failed": (
        GANG,
        ACTIVE,
        [pod("Running", running()), pod("Failed", exited(3), index=1)],
        ("FAILED", "ExitCode", 3),
        False,
    ),
    "one has failed, and the other may yet be made": (
        GANG,
        ACTIVE,
        [pod("Failed", exited(3))],
        ("FAILED", "ExitCode", 3),
        False,
    ),
    "a native Job may replace its pod": (NATIVE, ACTIVE, [pod("Failed", exited(3))], None, False),
    "a native Job completes": (NATIVE, cluster_job("Complete"), [pod("Failed", exited(3))], SUCCEEDED, True),
    "a native Job gives up": (
        NATIVE,
        cluster_job("Failed", "BackoffLimitExceeded"),
        [pod("Failed", exited(3)), pod("Failed", exited(143), index=1, deleted=True)],
        ("FAILED", "ExitCode", 3),
        True,
    ),
    "a native Job's pod is deleted, and exits with 1 on SIGTERM": (
        NATIVE,
        cluster_job("Failed", "BackoffLimitExceeded"),
        [pod("Failed", exited(1), deleted=True), pod("Failed", exited(2), index=1, deleted=True)],
        ("FAILED", "Lost", 2),
        True,
    ),
    "a native Job gives up before its pod's exit has come": (
        NATIVE,
        cluster_job("Failed", "BackoffLimitExceeded"),
        [pod("Failed", running(), reason="Evicted")],
        ("FAILED", "Evicted", None),
        False,
    ),
    "a native Job's deadline": (
        NATIVE,
        cluster_job("Failed", "DeadlineExceeded"),
        [],
        ("TIMEOUT", "TimeLimit", None),
        True,
    ),
}


@pytest.mark.parametrize(("job", "found", "pods", "expected", "stopped"), OUTCOMES.values(), ids=list(OUTCOMES))
def test_an_attempts_outcome(job, found, pods, expected, stopped):
    seen = observed(job, found, pods)
    assert (summary(seen.outcome), seen.stopped) == (expected, stopped)


def test_a_deleted_node_ends_a_pod_that_still_shows_as_running():
    seen = observed(NEW, ACTIVE, [pod("Running", running())], node_is_gone=True)
    assert (summary(seen.outcome), seen.stopped) == (("FAILED", "NodeLost", None), True)
    assert summary(observed(NEW, ACTIVE, [DONE], node_is_gone=True).outcome) == SUCCEEDED


def test_a_pods_deadline_is_the_jobs_time_limit_unless_the_pod_was_stuck_all_along():
    stuck = replace(NEW, time_limit=60_000, wait=Wait("ImagePull", "no such tag", Outlook.MENDABLE))
    ran, never_ran = (observed(stuck, ACTIVE, [past_deadline(main)]).outcome for main in (exited(143), UNKNOWN))
    assert (ran.reason, ran.message) == ("TimeLimit", "reached its time limit of 1m")
    assert (never_ran.reason, never_ran.message) == ("ImagePull", "no such tag")


def test_a_pod_that_has_vanished_after_its_container_succeeded_keeps_that_containers_end():
    job = job_after(*CREATED, ev.PodsChanged((view_of(pod("Running", exited(0, end=10))).pod,)))
    seen = observed(job, cluster_job("Complete", completedIndexes="0"), [])
    assert (seen.outcome.state, seen.ended_at) == ("SUCCEEDED", ms(10))


def test_a_gang_runs_from_its_last_start_to_its_last_end():
    first, second = pod("Succeeded", exited(0, start=2, end=12)), pod("Succeeded", exited(0, start=5, end=9), index=1)
    assert observed(GANG, ACTIVE, [first]).started_at is None
    seen = observed(GANG, ACTIVE, [first, second])
    assert (seen.started_at, seen.ended_at) == (ms(5), ms(12))


@pytest.mark.parametrize(
    ("second", "wait", "end"),
    [(33, None, 33), (500, None, 36), (500, Wait("Starting", "waiting for its node", for_node=True), 500)],
    ids=["within its grace", "long after", "its node was silent"],
)
def test_a_stopped_native_job_whose_pods_have_gone_ran_no_longer_than_its_grace(second, wait, end):
    stopped = (*CREATED, RAN, ev.Started(ms(2)), ev.StopRequested(CANCELLATION), ev.Waiting(wait))
    job = job_after(*stopped, manifest=NATIVE.spec.manifest)
    seen = observed(job, cluster_job("Suspended", stage=names.STOPPED, suspend=True), [], second=second)
    assert (seen.stopped, seen.ended_at, seen.pods[0].gone_at) == (True, ms(end), ms(end))


CREATING = pod("Pending", waiting("ContainerCreating"))
NO_ROOM = {"job": {"reason": "FailedCreate", "message": "exceeded quota: all"}}
NO_MOUNT = {"uid-0": {"reason": "FailedMount", "message": 'secret "x" not found'}}
# The pods, the warning events by UID, and the time; the reason for the wait.
WAITS = {
    "the pod is refused": ([], NO_ROOM, 5, "Quota"),
    "a refusal from before the pod was made": ([CREATING], NO_ROOM, 5, None),
    "a volume cannot be mounted": ([CREATING], NO_MOUNT, 5, "Volume"),
    "it has been mounted since": ([pod("Running", running())], NO_MOUNT, 5, None),
    "the node has only just got the pod": ([pod("Pending")], {}, 29, None),
    "the node says nothing of it": ([pod("Pending")], {}, 30, "NotStarted"),
    "a slow pull": ([CREATING], {}, 5 * PATIENCE_SECONDS - 1, None),
    "a pull that hangs": ([CREATING], {}, 5 * PATIENCE_SECONDS, "NotStarted"),
    "a long init container": ([pod("Pending", waiting(), init=running())], {}, 10**6, None),
    "long work": ([pod("Running", running())], {}, 10**6, None),
}


@pytest.mark.parametrize(("pods", "warnings", "second", "reason"), WAITS.values(), ids=list(WAITS))
def test_a_wait_that_no_pods_status_names(pods, warnings, second, reason):
    wait = observed(NEW, ACTIVE, pods, warnings=warnings, second=second).wait
    assert (wait and wait.reason) == reason


ABSENCES = {
    "no Job": (NEW, None, [], True),
    "no pod yet": (NEW, ACTIVE, [], False),
    "a pod on record is missing": (SEEN_RUNNING, ACTIVE, [], True),
    "the Job counts a pod that was never seen": (NEW, cluster_job(failedIndexes="0"), [], True),
    "the Job counts a pod that is there": (GANG, cluster_job(completedIndexes="0"), [DONE], False),
    "a native Job has ended": (NATIVE, cluster_job("Complete"), [DONE], True),
}


@pytest.mark.parametrize(("job", "found", "pods", "expected"), ABSENCES.values(), ids=list(ABSENCES))
def test_an_absence_from_the_cache_must_be_confirmed(job, found, pods, expected):
    assert needs_fresh_read(job, Observation(Role(count=job.spec.pod_count), found, pods)) == expected
