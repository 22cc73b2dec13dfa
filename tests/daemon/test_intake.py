import json
import random
import signal

import pytest

from jobtracker.daemon.intake import CAUSE_HEADER
from tests.support.lab import eventually, stop

pytestmark = [pytest.mark.xdist_group("broker"), pytest.mark.own_nodes]


def message(**keys):
    return json.dumps({"profile": "reduce"} | keys).encode()


@pytest.mark.heavy
def test_a_hundred_messages_survive_the_daemon_broker_and_receiver_going_down(cluster, broker, portal):
    cluster.configure(
        intake={"url": broker.url, "queue": "many", "profiles": ["reduce"]},
        profile={
            "reduce": {"node_selector": {"testcluster/kind": "simulated"}, "result": "last-line", "notify": "portal"}
        },
        notify={"portal": {"url": portal.url}},
    )
    good = [(f"file-{n}", message(name=f"file-{n}", env={"SIM_LOG": json.dumps({"n": n})})) for n in range(75)]
    bad = [(f"bad-{n}", body) for n, body in enumerate([b"{", b"\xff\x00\x01", b"", message(tiem=1), b"[1]"] * 2)]
    messages = [*good, *good[::5], *bad]
    random.Random(1).shuffle(messages)
    assert len(messages) == 100

    daemon = cluster.daemon()
    broker.publish("many", messages[:40])
    stop(daemon, signal.SIGKILL)
    broker.publish("many", messages[40:70])
    daemon = cluster.daemon()
    eventually(portal.accepted)
    portal.close()
    broker.kill()
    broker.start()
    broker.publish("many", messages[70:])
    eventually(lambda: cluster.events().count("Submitted") > 60)
    stop(daemon, signal.SIGKILL)
    cluster.daemon()
    portal.start()

    eventually(lambda: {body["name"] for body in portal.accepted()} == {name for name, _ in good})
    eventually(lambda: {properties.message_id for properties, _ in broker.peek("many.dead")} == dict(bad).keys())
    jobs = sorted(cluster.json("history"), key=lambda job: job["result"]["n"])
    assert [(job["name"], job["state"]) for job in jobs] == [(name, "SUCCEEDED") for name, _ in good]
    assert broker.peek("many") == []


@pytest.mark.heavy
def test_a_message_can_use_only_listed_profiles_and_never_runs_locally(cluster, broker):
    cluster.configure(
        intake={"url": broker.url, "queue": "strict", "profiles": ["reduce"], "dead_letter_queue": "refused"},
        profile={"reduce": {"notify": "failures"}, "other": {}},
        notify={"failures": {"url": broker.url, "queue": "failed", "on": ["FAILED"]}},
    )
    refused = {
        "is not open to the queue": message(profile="other"),
        "it names none": b'{"command": ["true"]}',
        "local job": message(backend="local", command=["true"]),
        "hostPath": message(pod={"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}),
    }
    failing = message(command=["false"], labels={"instrument": "SANS"}, params={"file": "/archive/1.nxs"})
    broker.publish("strict", [*refused.items(), (None, failing), (None, failing)])
    cluster.daemon()
    ((_, body),) = eventually(lambda: broker.peek("failed"))
    assert (json.loads(body)["labels"], json.loads(body)["params"]) == (
        {"instrument": "SANS"},
        {"file": "/archive/1.nxs"},
    )
    letters = [properties for properties, _ in broker.peek("refused")]
    assert [one.message_id for one in letters if one.message_id in one.headers[CAUSE_HEADER]] == list(refused)
    assert [job["user"] for job in cluster.json("history")] == ["intake"]
    assert "guest:guest" not in cluster.daemon_log


@pytest.mark.heavy
def test_messages_wait_for_room_in_the_queue_unless_they_could_never_have_it(cluster, broker):
    cluster.configure(
        intake={"url": broker.url, "queue": "burst", "profiles": ["reduce"]},
        profile={"reduce": {"node_selector": {"testcluster/kind": "simulated"}}},
        limits={"per_user": {"queued": 2}},
    )
    cluster.run("queue", "pause")
    broker.publish("burst", [("large", message(array="1-3")), *((str(n), message()) for n in range(5))])
    cluster.daemon()
    eventually(lambda: "messages wait in the queue burst" in cluster.daemon_log)
    assert len(cluster.json("history")) == 2
    cluster.run("queue", "resume")
    eventually(lambda: len(cluster.json("history", "-s", "SUCCEEDED")) == 5)
    assert [properties.message_id for properties, _ in broker.peek("burst.dead")] == ["large"]
