"""How often optional evidence is asked for. The server is a fake, since a real one cannot be made slow."""

import threading
from types import SimpleNamespace

import pytest

from jobtracker.backends.contract import NeedsCallError
from jobtracker.backends.kubernetes.observing import lookups
from tests.support.lab import eventually

WARNING = {"involvedObject": {"uid": "pod"}, "reason": "FailedMount", "message": "no such Secret"}


@pytest.mark.parametrize(("listing_seconds", "pause"), [(0, 2), (0.25, 12.5), (5, 30)])
def test_a_slow_listing_of_events_is_repeated_less_often(monkeypatch, listing_seconds, pause):
    clock, events = SimpleNamespace(now=0), []

    def list_all(*_, **__):
        clock.now += listing_seconds
        return list(events), "1"

    monkeypatch.setattr(lookups, "time", SimpleNamespace(monotonic=lambda: clock.now))
    cached = lookups.CachedLookups(SimpleNamespace(list_all=list_all))
    assert cached.warning("pod") is None
    events.append(WARNING)
    clock.now += pause - 0.5
    assert cached.warning("pod") is None
    clock.now += 0.5
    assert cached.warning("pod") == WARNING


def test_a_check_goes_on_with_the_old_answer_while_a_new_one_is_fetched():
    answer = threading.Event()
    api = SimpleNamespace(list_all=lambda *_, **__: answer.wait() and ([WARNING], "1"))
    instant = lookups.InstantLookups(lookups.CachedLookups(api), renew=True)
    assert instant.warning("pod") is None
    answer.set()
    assert eventually(lambda: instant.warning("pod")) == WARNING


@pytest.mark.parametrize(("renew", "urgent"), [(True, True), (False, False)])
def test_an_answer_that_may_end_a_job_or_that_no_later_check_would_get_needs_a_call(renew, urgent):
    cached = lookups.CachedLookups(SimpleNamespace(get=lambda *_: None))
    instant = lookups.InstantLookups(cached, renew=renew)
    with pytest.raises(NeedsCallError):
        instant.node_is_gone("node", urgent=urgent)
    assert cached.node_is_gone("node", urgent=urgent)
