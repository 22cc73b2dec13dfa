"""What the cache keeps, and its watches, against a fake server."""

import json
import threading
from contextlib import closing
from types import SimpleNamespace

from jobtracker.backends.kubernetes.observing import cache
from tests.backends.kubernetes.observing.shapes import disruption, exited, pod, running, summary, view_of
from tests.support.lab import eventually


def change(kind, version):
    item = {"metadata": {"uid": "job", "resourceVersion": version}}
    return json.dumps({"type": kind, "object": item}).encode() + b"\n"


def test_a_watch_that_is_cut_short_goes_on_from_its_last_change_until_it_expires(monkeypatch):
    monkeypatch.setattr(cache, "_SHORTEST_WATCH_SECONDS", 0.01)
    replies = [[change("ADDED", "2")], [], [change("BOOKMARK", "5")], [change("ERROR", "")]]
    opened_from, listings, test_is_over = [], [], threading.Event()

    def stream(resource, _name, query, _silence):
        if resource == "pods" or not replies:
            test_is_over.wait()
            raise ConnectionError
        opened_from.append(query["resourceVersion"])
        return SimpleNamespace(stream=lambda _: replies.pop(0), close=lambda: None)

    def list_all(resource, **_):
        listings.append(resource)
        return [], "1"

    def has_listed_again():
        objects.refresh()
        return listings == ["jobs", "pods"] * 2

    objects = cache.ObjectCache(SimpleNamespace(stream=stream, list_all=list_all), "", wake=lambda: None)
    try:
        with closing(objects):
            eventually(has_listed_again)
    finally:
        test_is_over.set()
    assert opened_from == ["1", "2", "2", "5"]


def test_a_slow_listing_undoes_nothing_that_other_calls_have_learnt_meanwhile():
    def job(uid, version):
        return {"metadata": {"uid": uid, "resourceVersion": version}}

    def list_all(resource, **_):
        if resource == "pods":
            objects.put_job(job("created", "7"))
            objects.put_job(job("patched", "8"))
            objects.drop_job("deleted")
            return [], "5"
        return [job("patched", "2"), job("deleted", "3")], "5"

    objects = cache.ObjectCache(SimpleNamespace(list_all=list_all), "", wake=None)
    for uid in ("patched", "deleted", "vanished"):
        objects.put_job(job(uid, "1"))
    objects.refresh()
    assert {tuple(one["metadata"].values()) for one in objects.jobs()} == {("created", "7"), ("patched", "8")}


def test_a_pod_that_has_finished_takes_a_late_exit_but_no_later_deletion():
    def outcome_after(version, raw):
        raw["metadata"]["resourceVersion"] = version
        objects.put_pod(raw)
        view = view_of(objects.all_pods()[0])
        return view.pod.state, summary(view.outcome)

    objects = cache.ObjectCache(None, "", wake=None)
    drained = {"deleted": True, "conditions": [disruption("EvictionByEvictionAPI")]}
    assert outcome_after("1", pod("Succeeded", running())) == ("running", None)
    assert outcome_after("2", pod("Succeeded", exited(0), **drained)) == ("ended", ("SUCCEEDED", None, 0))
    assert outcome_after("3", pod("Succeeded", exited(137), **drained)) == ("ended", ("SUCCEEDED", None, 0))
