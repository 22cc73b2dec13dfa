"""What ids and filters select is the same by every route, and an empty value never makes it more."""

import json

import pytest
import urllib3

from jobtracker import Tracker, TrackerError
from jobtracker.domain.filters import FILTERS

HELD = {"command": ["true"], "hold": True}
EMPTY = [
    *((verb, "", "-s", "SUSPENDED") for verb in ("cancel", "suspend", "resume", "history")),
    ("cancel", " , ", "-s", "SUSPENDED"),
    ("cancel", ""),
    ("cancel", "1", "--home", ""),
    ("--config", "", "cancel", "1"),
    ("history", "--as-of", ""),
    ("report", "--user", "\t"),
    ("wait", ""),
    ("events", ""),
    ("adopt", "--selector", ""),
    ("scan", "disk", "--node", ""),
    ("scan", "disk", "--selector", ""),
    ("scan", "disk", "--machine-type", ""),
    ("nodes", "clear", ""),
    ("deliveries", "resend", "portal", ""),
    ("store", "prune", "--older-than", ""),
]


def test_an_empty_value_is_refused_by_every_command(lab):
    lab.configure(check={"disk": {"image": "busybox"}}, notify={"portal": {"url": "https://portal.example"}})
    lab.submit_keys(HELD | {"notify": "portal"})
    before = lab.events()
    for words in EMPTY:
        assert any(sign in lab.run(*words, code=2).err for sign in ("is empty", "''")), words
    assert lab.events() == before


@pytest.mark.slow
def test_an_empty_value_is_refused_over_http_and_in_python(head_node):
    head_node.daemon()
    head_node.submit_keys(HELD)
    headers = {"Authorization": f"Bearer {head_node.run('token', 'create').out.strip()}"}
    filters = [{"state": ["SUSPENDED"]} | {name: values} for name in FILTERS for values in ([], [""], [" ,"])]
    for body in [{"ids": [""], "filters": {"state": ["SUSPENDED"]}}, *({"filters": one} for one in filters)]:
        reply = urllib3.request("POST", f"{head_node.url}/v1/cancel", json=body, headers=headers)
        assert (reply.status, "is empty" in reply.json()["error"]) == (400, True), body
    for query in (
        "jobs?id=",
        "export?user=",
        "counts?node=,",
        "summaries?state=",
        "report?account=",
        "export?limit=-1",
    ):
        assert urllib3.request("GET", f"{head_node.url}/v1/{query}", headers=headers).status == 400, query
    with Tracker(config=head_node.config) as tracker:
        assert (tracker.history(id=[]), [job.state for job in tracker.history(user=None)]) == ([], ["SUSPENDED"])
        for call in (lambda: tracker.history(user=""), lambda: tracker.cancel(""), lambda: Tracker(url="")):
            with pytest.raises(TrackerError, match=r"is empty|''"):
                call()


def test_ids_and_the_jobs_filter_must_both_hold(lab):
    lab.submit_keys(HELD, HELD, HELD | {"array": "0-1"})
    for verb in ("cancel", "history"):
        assert "both must hold" in lab.run(verb, "1", "-j", "2", code=2).err
    lab.run("cancel", "1", "2", "3", "-j", "2,3_1")
    assert [job["id"] for job in lab.json("history", "-s", "CANCELLED")] == ["3_1", "2"]
    assert len(lab.json("history", *range(2, 1500))) == 3
    assert [job["id"] for job in lab.json("history", "3_0", "1", "-j", "3")] == ["3_0"]


@pytest.mark.slow
def test_a_table_without_a_limit_is_whole_through_a_daemon(head_node):
    head_node.daemon()
    for count in (10_000, 2):
        head_node.submit("-f", "-", stdin=json.dumps([HELD] * count).encode())
    assert len(head_node.run("history", "--limit", "0", "-n", "-o", "id").out.split()) == 10_002


def test_a_name_that_is_not_utf_8_is_bad_input(lab):
    lab.submit_keys(HELD)
    for words in (("token", "revoke"), ("schedule", "pause")):
        assert "bytes that are not UTF-8" in lab.run(*words, "a\udcff", code=2).err
