"""Which rank's failure is reported."""

import itertools

import pytest

from jobtracker.backends.kubernetes.observing.blame import earlier_failure, first_failure
from jobtracker.domain.events import StopRequested
from tests.backends.kubernetes.observing.shapes import (
    UNKNOWN,
    evicted,
    exited,
    past_deadline,
    pod,
    running,
    summary,
    view_of,
)


def failed(rank, code, at, reason=None):
    return view_of(pod("Failed", exited(code, reason, end=at), index=rank))


def stopped(rank, code, at):
    """It was told to stop, perhaps after its container had died."""
    return view_of(past_deadline(exited(code, end=at), index=rank))


def evicted_at(rank, at):
    return view_of(evicted(exited(143, end=at), index=rank))


# In each, rank 1 is to be blamed.
FIRST = {
    "the earliest": [failed(0, 3, at=11), failed(1, 3, at=10), failed(2, 3, at=12)],
    "the earliest, even with exit code 1": [failed(0, 137, at=11), failed(1, 1, at=10)],
    "in one second, not those that lost a peer": [failed(0, 1, at=10), failed(1, 7, at=10), failed(2, 255, at=10)],
    "mpirun's 255 is a lost peer too": [failed(0, 255, at=10), failed(1, 139, at=10)],
    "all else equal, the lowest rank": [failed(1, 1, at=10), failed(2, 1, at=10)],
    "an eviction, though its pod took longer to end": [failed(0, 1, at=10), evicted_at(1, at=40)],
    "a lack of memory, though it ended later": [failed(0, 3, at=10), failed(1, 137, at=11, reason="OOMKilled")],
    "an exit before a timeout": [stopped(0, 143, at=11), failed(1, 3, at=10)],
    "a timeout before an exit": [failed(0, 3, at=11), stopped(1, 143, at=10)],
}


@pytest.mark.parametrize("views", FIRST.values(), ids=list(FIRST))
def test_the_same_failure_is_first_in_whatever_order_they_come(views):
    assert {first_failure(order).pod.rank for order in itertools.permutations(views)} == {1}


def test_nothing_is_blamed_while_nothing_has_failed():
    assert first_failure([]) is None


BLAMED = failed(0, 1, at=10)
# The job was stopped for BLAMED. What rank 1 reports afterwards, and the failure that then replaces it, if any.
LATE_REPORTS = {
    "an earlier exit": (failed(1, 3, at=9), ("FAILED", "ExitCode", 3)),
    "an earlier exit, on a pod that was then stopped": (stopped(1, 3, at=9), ("FAILED", "ExitCode", 3)),
    "a later exit": (failed(1, 3, at=11), None),
    "an exit in the same second": (stopped(1, 3, at=10), None),
    "a kill in the same second": (stopped(1, 137, at=10), ("FAILED", "ExitCode", 137)),
    "a lack of memory in the same second": (failed(1, 137, at=10, reason="OOMKilled"), ("FAILED", "OutOfMemory", 137)),
    "a kill after the grace period": (stopped(1, 137, at=40), None),
    "the stop's own SIGTERM, by a clock that is behind": (stopped(1, 143, at=9), None),
    "an earlier success": (view_of(pod("Succeeded", exited(0, end=9), index=1)), None),
    "an eviction in the same second": (evicted_at(1, at=10), ("FAILED", "Evicted", 143)),
    "a later eviction": (evicted_at(1, at=11), None),
    "a container that its node has lost, at no known time": (view_of(pod("Failed", UNKNOWN, index=1)), None),
    "still running": (view_of(pod("Running", running(), index=1)), None),
}


@pytest.mark.parametrize(("late", "expected"), LATE_REPORTS.values(), ids=list(LATE_REPORTS))
def test_a_late_report_takes_the_blame_only_if_the_stop_cannot_have_caused_it(late, expected):
    found = earlier_failure(StopRequested(BLAMED.outcome, imposed=False), [BLAMED, late])
    assert summary(found) == expected and (found is None or found.pod == "pod-1")


STOPS_THAT_STAND = {
    "no stop": None,
    "one that the tracker imposed": StopRequested(BLAMED.outcome, imposed=True),
    "one with a better reason": StopRequested(failed(0, 137, at=10, reason="OOMKilled").outcome, imposed=False),
    "one for a pod that is gone": StopRequested(failed(2, 1, at=10).outcome, imposed=False),
}


@pytest.mark.parametrize("stop", STOPS_THAT_STAND.values(), ids=list(STOPS_THAT_STAND))
def test_only_a_stop_for_a_ranks_exit_code_is_reconsidered(stop):
    assert earlier_failure(stop, [BLAMED, failed(1, 3, at=9)]) is None
