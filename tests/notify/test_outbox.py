"""Which message goes when, on a simulated clock."""

import math
import random
from itertools import count, pairwise

import pytest

from jobtracker.notify.backlog import Delivery
from jobtracker.notify.outbox import Outbox
from jobtracker.notify.senders import Failure

OK = (None, 0.01)
TROUBLES = {
    "500": (Failure.ERROR, 0.01),
    "503": (Failure.UNAVAILABLE, 0.01),
    "no answer": (Failure.UNAVAILABLE, 10),
    "a slow answer": (None, 9),
}


class Simulation:
    """`answer` gives the failure for a job's message, and how long the call takes."""

    def __init__(self, answer):
        self.answer, self.outbox, self.now = answer, Outbox(), 0.0
        self.calls, self.made, self.most_at_once = [], [], 0
        self._under_way, self._seqs = [], count(1)

    def add(self, *jobs):
        for job in jobs:
            self.outbox.add(Delivery(next(self._seqs), str(job)), has_failed=False)

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            while isinstance(taken := self.outbox.take(self.now), Delivery):
                failure, takes = self.answer(taken.job)
                self.calls.append((self.now, taken))
                self._under_way.append((self.now + takes, taken, failure))
                self.most_at_once = max(self.most_at_once, len(self._under_way))
            first = min(self._under_way, default=(math.inf,))
            self.now = min(taken, first[0], end)
            if self.now == first[0]:
                self._under_way.remove(first)
                self.outbox.settle(*first[1:], self.now)
                self.made += [] if first[2] else [first[1]]

    def has_told(self, job):
        return any(delivery.job == job for delivery in self.made)


def tasks(number, size):
    return [f"{number}_{task}" for task in range(size)]


def test_a_healthy_receiver_gets_one_message_at_a_time_in_order():
    site = Simulation(lambda _: OK)
    site.add(*range(1, 50))
    site.run(1)
    assert [delivery.seq for delivery in site.made] == list(range(1, 50)) and site.most_at_once == 1


@pytest.mark.parametrize("trouble", TROUBLES.values(), ids=list(TROUBLES))
@pytest.mark.parametrize("bad", [["1"], tasks(1, 10_000)], ids=["one job", "an array"])
@pytest.mark.parametrize("after", [0, 3, 1000])
def test_trouble_with_one_submission_delays_no_other(trouble, bad, after):
    site = Simulation(lambda job: OK if job == "2" else trouble)
    site.add(*bad)
    site.run(after)
    site.add(2)
    site.run(0.6)
    assert site.has_told("2")


@pytest.mark.parametrize("trouble", TROUBLES.values(), ids=list(TROUBLES))
@pytest.mark.parametrize("after", [0, 3, 100])
def test_a_new_job_waits_for_seconds_behind_a_run_of_bad_ones(trouble, after):
    site = Simulation(lambda job: OK if job == "999" else trouble)
    site.add(*range(1, 500))
    site.run(after)
    site.add(999)
    site.run(5.1)
    assert site.has_told("999") and site.most_at_once <= 16


@pytest.mark.parametrize("trouble", ["500", "503", "no answer"])
def test_the_good_tasks_of_an_array_are_found_among_the_bad(trouble):
    site = Simulation(lambda job: TROUBLES[trouble] if int(job[2:]) < 500 else OK)
    site.add(*tasks(1, 1000))
    site.run(60)
    assert len(site.made) >= 450
    site.run(500 * 5)
    assert len(site.made) == 500


def test_a_jobs_pause_doubles_up_to_five_minutes():
    site = Simulation(lambda _: (Failure.UNAVAILABLE, 0))
    site.add(1)
    site.run(1200)
    pauses = [later - earlier for (earlier, _), (later, _) in pairwise(site.calls)]
    assert pauses == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_a_retry_does_not_wait_for_the_pause_of_jobs_that_keep_failing():
    answers = [OK, TROUBLES["503"]]
    site = Simulation(lambda job: answers.pop() if job == "9" else TROUBLES["503"])
    site.add(*range(10, 30))
    site.run(5000)
    site.add(9)
    site.run(2)
    assert site.has_told("9")


@pytest.mark.parametrize(("trouble", "burst"), [("500", 110), ("503", 20), ("no answer", 30)])
@pytest.mark.parametrize("jobs", [tasks(1, 2000), range(1, 301)], ids=["an array", "separate jobs"])
def test_a_receiver_that_is_down_gets_few_calls_and_then_everything(trouble, burst, jobs):
    site = Simulation(lambda _: TROUBLES[trouble])
    site.add(*jobs)
    site.run(600)
    assert len(site.calls) <= burst + 600 * 0.4
    site.answer = lambda _: OK
    site.run(330)
    assert sorted(delivery.job for delivery in site.made) == sorted(map(str, jobs))


@pytest.mark.parametrize("seed", range(10))
def test_every_message_arrives_once_and_in_its_jobs_order(seed):
    chance = random.Random(seed)
    site = Simulation(lambda _: chance.choice([OK, *TROUBLES.values()]))
    for _ in range(20):
        site.add(*chance.choices([*tasks(1, 20), *range(2, 12)], k=10))
        site.run(chance.choice([0, 1, 20]))
    site.run(50_000)
    assert sorted(delivery.seq for delivery in site.made) == list(range(1, 201))
    newest = {}
    for _, delivery in site.calls:
        assert delivery.seq >= newest.get(delivery.job, 0)
        newest[delivery.job] = delivery.seq
    assert site.outbox.take(site.now) == math.inf
