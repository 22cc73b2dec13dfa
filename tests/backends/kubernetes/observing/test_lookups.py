"""How often optional evidence is asked for. The server is a fake, since a real one cannot be made slow."""

from types import SimpleNamespace

import pytest

from jobtracker.backends.kubernetes.observing import lookups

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
