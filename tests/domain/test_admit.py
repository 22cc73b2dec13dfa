from collections import defaultdict

from jobtracker.domain.admit import Occupancy, Queued, admit, lane_of
from jobtracker.domain.policy import Allowance, Policy, Shares
from jobtracker.domain.states import JobId
from jobtracker.domain.units import HOUR
from tests.support.jobs import job_after


def admitted(waiting, *, live=(), usage=None, room=100, **shares):
    """`waiting` is in the order of submission, and an array has 10,000 tasks."""
    queues = defaultdict(list)
    for number, keys in enumerate(waiting, 1):
        job = job_after(**keys)
        tasks = [JobId(number, task) for task in range(10_000)] if job.spec.array else [JobId(number)]
        queues[lane_of(job)].append(Queued(number, job.spec, tasks.copy))
    running = Occupancy(Policy(max_active=room, shares=Shares(**shares)))
    for number, keys in enumerate(live, 100):
        job = job_after(**keys)
        running.count(number, job.user, job.spec, 1)
    found = admit(queues, running, usage or {}, 100)
    waits = filter(None, (held.limit.wait for held in found.held_back.values()))
    return " ".join(map(str, found.admitted)), [wait.message for wait in waits]


def test_a_huge_array_does_not_starve_anothers_single_job():
    assert admitted([{"array": "0-9999"}, {"user": "bob"}], room=3)[0] == "1_0 2 1_1"


def test_priority_comes_first_and_then_whoever_has_used_least():
    waiting = [{"user": "ann"}, {"user": "bob"}, {"user": "cy", "priority": 1}]
    assert admitted(waiting, usage={"ann": HOUR, "cy": 9 * HOUR})[0] == "3 2 1"


def test_small_jobs_do_not_starve_a_large_one():
    waiting = [{"user": "bob", "gpus": 8}, {"gpus": 1}, {"user": "cy"}]
    found = admitted(waiting, live=[{"gpus": 1}], cluster=Allowance(gpus=8))
    assert found == ("3", ["the cluster is limited to 8 GPUs"] * 2)


def test_limits_per_user_and_per_account():
    assert admitted([{"array": "0-9999", "cpus": 2}], per_user=Allowance(cpus=5)) == (
        "1_0 1_1",
        ["user ann is limited to 5 CPUs"],
    )
    waiting = [{"account": "a"}, {"account": "a", "user": "bob"}, {"account": "b", "user": "cy"}]
    assert admitted(waiting, per_account=Allowance(jobs=1)) == ("1 3", ["account a is limited to 1 running jobs"])


def test_an_arrays_throttle_holds_up_nothing_behind_it():
    assert admitted([{"array": "0-9999%2"}, {}])[0] == "1_0 1_1 2"
