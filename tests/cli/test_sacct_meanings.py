"""The filters that the reference says are sacct's. Times are hours of one day."""

import os
import pwd
from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.errors import UserError
from jobtracker.domain.facts import CANCELLATION, SUCCESS, failure
from jobtracker.domain.filters import parse_filters
from jobtracker.domain.hostlists import expand_hosts
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.times import format_utc, parse_time
from jobtracker.domain.units import HOUR
from jobtracker.queries.history import History
from jobtracker.queries.view import StoreView
from jobtracker.store.writer import Store
from tests.support.past import record

MIDNIGHT = parse_time("2026-03-01T00:00Z", 0)
BROKE = failure("ExitCode", "it broke")


def at(hour):
    return MIDNIGHT + round(hour * HOUR)


def starts(hour):
    return hour, [ev.AttemptPlanned(), ev.AttemptCreated({}), ev.Started(at(hour))]


def ends(hour, outcome=SUCCESS, then=None, seen=None):
    last = then or ev.Finished(at(hour), outcome)
    return seen or hour, [ev.WorkEnded(at(hour), outcome), ev.LogsArchived(), last, ev.Reaped(True)]


# By name: when it was submitted, its keys, and what happened to it.
JOBS = {
    "early": (1, {}, [starts(1), ends(2)]),
    "across": (3, {}, [starts(4), ends(14, BROKE)]),
    "waits": (3, {}, [starts(14), ends(15)]),
    "inside": (7, {}, [starts(7.5), ends(8, BROKE)]),
    "retried": (1, {}, [starts(2), ends(3, BROKE, ev.Requeued(), seen=7), starts(12), ends(13)]),
    "held": (1, {"hold": True}, [(11, [ev.Resumed()]), starts(12)]),
    "dropped": (1, {"hold": True}, [(11, [ev.Finished(at(11), CANCELLATION)])]),
    "array": (1, {"array": "0-2"}, [starts(9), ends(12)]),
    "queued": (5, {"array": "0-2"}, []),
    "paused": (1, {}, [starts(2), (5, [ev.SuspendedInCluster(at(5))]), (11, [ev.ResumedInCluster(at(11))])]),
    "late": (12, {}, [starts(13)]),
}
IN_STATE = {
    ("R", 6, 10): "across inside array",
    ("PD", 6, 10): "waits inside retried array queued",
    ("S", 6, 10): "held dropped paused",
    ("F", 6, 10): "inside",
    ("CD", 6, 10): "",
    ("CD", 6, 12.5): "array",
    ("R,F", 7.7, 7.7): "across inside",
    ("R", None, 3): "early retried paused",
    ("R", 14.5, None): "waits held paused late",
    ("PD", 14.5, None): "queued",
    ("R", None, None): "held paused late",
    ("R", 30, None): "",
}


@pytest.fixture
def day(lab):
    with closing(Store(lab.home)) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        for name, (submitted, keys, steps) in JOBS.items():
            with store.transaction("ann", at(submitted)) as transaction:
                submission = transaction.submit(ev.Submitted(name, "ann", Spec(name, KUBERNETES, **keys)))
            tasks = list(map(submission.job, submission.tasks))
            for hour, events in steps:
                with store.transaction("reconciler", at(hour)) as transaction:
                    tasks = [transaction.append(job, events) for job in tasks]
    with closing(StoreView(lab.home)) as view:
        yield view


def history(view, state, since, until, as_of=None):
    period = {key: [format_utc(at(hour))] for key, hour in (("since", since), ("until", until)) if hour}
    return History(view, parse_filters({"state": [state], **period}, at(20)), at(20), as_of)


def names(found):
    return " ".join(job["name"] for job in reversed(found.summaries()))


def test_a_state_with_a_period_means_in_that_state_then(day):
    assert {case: names(history(day, *case)) for case in IN_STATE} == IN_STATE


def test_as_of_leaves_out_the_states_that_came_later(day):
    assert names(history(day, "R", 6, 13, as_of=at(8.5))) == "across inside"


def test_a_command_that_changes_jobs_takes_none_that_has_left_the_state(day):
    assert list(map(str, history(day, "PD", 1, 13).unfinished_ids())) == ["9_0", "9_1", "9_2"]


def test_the_command_shows_how_the_jobs_that_ran_then_stand_now(lab, day):
    found = lab.json("history", "-s", "R", "-S", "03/01/26-06:00 UTC", "-E", "03/01/26-08:30 UTC")
    assert [(job["name"], job["state"]) for job in found] == [("inside", "FAILED"), ("across", "FAILED")]


HOSTS = {
    "gpu[01-04]": "gpu01 gpu02 gpu03 gpu04",
    "gpu[9-10,07],cpu1": "gpu9 gpu10 gpu07 cpu1",
    "r[1-2]n[1-2].lab": "r1n1.lab r1n2.lab r2n1.lab r2n2.lab",
    "a, b,a": "a b",
    "gpu[1-2]*,n?": "gpu1* gpu2* n?",
    "gpu-[a-c]": "gpu-[a-c]",
}


def test_a_list_of_nodes_is_expanded():
    assert {text: " ".join(expand_hosts([text], 100)) for text in HOSTS} == HOSTS


@pytest.mark.parametrize("text", ["gpu[04-01]", "gpu[01-04", "gpu01]", "gpu[]", "gpu[1-]", "n[1-999999999]"])
def test_a_wrong_or_endless_list_of_nodes_is_refused(text):
    with pytest.raises(UserError, match=r"gpu\[01-04,07\]|gpu\*"):
        expand_hosts([text], 100)


def test_nodes_are_found_by_a_list(lab):
    record(lab, *({"node": node} for node in ("gpu01", "gpu04", "gpu05", "gpu1", "gpu0")))
    for nodes, ids in {"gpu[01-04]": "2 1", "gpu[01,05],gpu1": "4 3 1", "gpu[02-3000]": "3 2"}.items():
        assert lab.run("history", "-N", nodes, "-n", "-o", "id").out.split() == ids.split()
    assert [row["jobs"] for row in lab.json("report", "-N", "gpu[01-04]")] == [2]


def test_a_user_is_found_by_uid_unless_that_number_is_a_name(lab):
    uid = str(os.getuid())
    record(lab, {"user": pwd.getpwuid(os.getuid()).pw_name}, {"user": "ann"})
    for users, ids in {uid: "1", f"{uid},ann": "2 1", "99999999999999": ""}.items():
        assert lab.run("history", "-u", users, "-n", "-o", "id").out.split() == ids.split()
    record(lab, {"user": uid})
    assert [job["id"] for job in lab.json("history", "-u", uid)] == ["3"]
