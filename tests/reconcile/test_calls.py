from functools import partial

import pytest

from jobtracker.reconcile.calls import Calls
from tests.support.lockstep import Lockstep


class Slow:
    pass


class Urgent:
    pass


@pytest.fixture
def threads():
    lockstep = Lockstep()
    lockstep.hold = True
    yield lockstep
    lockstep.kill()


def calls_on(spawn, wake=lambda: None):
    return Calls({Slow: 1, Urgent: 1}, wake, spawn)


def test_a_call_runs_only_once_started_and_its_answer_is_news_that_is_given_once(threads):
    news = []
    calls = calls_on(threads.spawn, partial(news.append, "woken"))
    calls.add("a", Slow, lambda: 1)
    assert not threads.threads
    calls.start()
    assert (list(calls.answers()), news, "a" in calls) == ([], [], True)
    threads.finish()
    assert (list(calls.answers()), list(calls.answers()), news, "a" in calls) == ([("a", 1)], [], ["woken"], False)


def test_one_kind_never_queues_behind_another(threads):
    calls = calls_on(threads.spawn)
    for key in range(100):
        calls.add(key, Slow, threads.pause)
    calls.start()
    calls.add("stop", Urgent, lambda: "stopped")
    calls.start()
    assert len(threads.threads) == 2
    threads.advance(threads.threads[1])
    assert (list(calls.answers()), calls.unanswered) == ([("stop", "stopped")], 100)


def test_groups_take_turns(threads):
    calls = calls_on(threads.spawn)
    for key in ("a1", "a2", "a3", "b1", "c1", "c2"):
        calls.add(key, Slow, lambda: None, group=key[0])
    calls.start()
    threads.finish()
    assert [key for key, _ in calls.answers()] == ["a1", "b1", "c1", "a2", "c2", "a3"]


def test_only_a_call_that_has_not_begun_can_be_withdrawn(threads):
    calls = calls_on(threads.spawn)
    for key in "abc":
        calls.add(key, Slow, threads.pause)
    calls.start()
    threads.advance(threads.threads[0])
    assert (calls.withdraw("a"), calls.withdraw("b"), calls.withdraw_all()) == (False, True, ["c"])
    threads.finish()
    assert ([key for key, _ in calls.answers()], len(calls)) == (["a"], 0)


def test_what_a_call_raises_is_raised_where_answers_are_collected_and_loses_no_other():
    calls = calls_on(Lockstep().spawn)
    calls.add("a", Slow, lambda: 1 / 0)
    calls.add("b", Slow, lambda: 2)
    calls.start()
    with pytest.raises(ZeroDivisionError):
        list(calls.answers())
    assert list(calls.answers()) == [("b", 2)]


def test_a_call_for_which_there_was_no_thread_is_started_later():
    refusals = [RuntimeError("can't start new thread")]

    def spawn(work):
        if refusals:
            raise refusals.pop()
        work()

    calls = calls_on(spawn)
    calls.add("a", Slow, lambda: 1)
    calls.start()
    assert list(calls.answers()) == []
    calls.start()
    assert list(calls.answers()) == [("a", 1)]
