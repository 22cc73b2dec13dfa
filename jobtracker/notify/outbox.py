"""Choose which of a receiver's messages goes next, so that trouble with some delays no others.

A failure does not show whether the job or the receiver is at fault. So it delays only that job, until many have failed
in a row. Then the calls are spaced out: for the array that those jobs belong to, or for the whole receiver. Nothing
here sends, stores or reads a clock. Times are in seconds.
"""

import math
from bisect import insort
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import chain, islice

from jobtracker.notify.backlog import Delivery
from jobtracker.notify.senders import Failure

_LONGEST_PAUSE = 300.0
# Further failures are not counted, as the pause is at its longest.
_MOST_FAILURES = 10
# How many jobs must fail in a row before a breaker opens. An error shows at least that the receiver is answering.
_OPENS_AT = {Failure.UNAVAILABLE: 10, Failure.ERROR: 100}
_SECONDS_BETWEEN_PROBES = 5
# Calls go one at a time, unless the latest has had no answer for this long.
PATIENCE_SECONDS = 0.5
_MOST_CALLS, _MOST_CALLS_FOR_ARRAY = 16, 4
# Turning a queue by this share again and again visits every part of it soonest.
_GOLDEN_SECTION = 0.382


def _pause(first: float, doublings: int) -> float:
    return min(first * 2.0**doublings, _LONGEST_PAUSE)


class _Breaker:
    """While it is open, a call delays the next of those messages that have failed as often. Any success closes it.

    So a new message waits for seconds, and those that keep failing share one call in five minutes.
    """

    __slots__ = ("_failing", "_until", "is_open")

    def __init__(self) -> None:
        self.close()

    def close(self) -> None:
        self.is_open = False
        self._failing: dict[Failure, set[object]] = {}
        self._until: dict[int, float] = {}

    def until(self, failures: int) -> float:
        return self._until.get(failures, 0.0)

    def called(self, failures: int, now: float) -> None:
        if self.is_open:
            self._until[failures] = now + _pause(_SECONDS_BETWEEN_PROBES, failures)

    def failed(self, who: object, failure: Failure) -> None:
        if not self.is_open:
            self._failing.setdefault(failure, set()).add(who)
            self.is_open = len(self._failing[failure]) >= _OPENS_AT[failure]


class _Submission:
    """The jobs of one submission that have messages to send."""

    __slots__ = ("breaker", "calls", "queues")

    def __init__(self) -> None:
        # By how often a job's first message has failed: when it is due, and the job.
        self.queues: dict[int, deque[tuple[float, str]]] = {}
        self.breaker = _Breaker()
        self.calls = 0


class Outbox:
    """Each job's messages go in order, and submissions take turns."""

    def __init__(self) -> None:
        self._messages: dict[str, list[int]] = {}
        # Those for which nothing has been tried go before the others.
        self._new: OrderedDict[int, _Submission] = OrderedDict()
        self._tried: OrderedDict[int, _Submission] = OrderedDict()
        self._breaker = _Breaker()
        # For each call under way, when it began and how often its message had failed.
        self._calls: dict[Delivery, tuple[float, int]] = {}
        self._last_failed = False

    @property
    def is_calling(self) -> bool:
        return bool(self._calls)

    def add(self, delivery: Delivery, *, has_failed: bool) -> None:
        messages = self._messages.setdefault(delivery.job, [])
        if not messages:
            submission = self._tried.get(delivery.number) or self._new.get(delivery.number)
            if submission is None:
                submission = (self._tried if has_failed else self._new)[delivery.number] = _Submission()
            submission.queues.setdefault(int(has_failed), deque()).append((0.0, delivery.job))
        if delivery.seq not in messages:
            insort(messages, delivery.seq)

    def behind(self, delivery: Delivery) -> list[Delivery]:
        """The later messages of its job."""
        return [Delivery(seq, delivery.job) for seq in self._messages[delivery.job] if seq > delivery.seq]

    def take(self, now: float) -> Delivery | float:
        """The message to send now, for which `settle` must follow. If there is none, when there may be one."""
        latest = max((began for began, _ in self._calls.values()), default=-math.inf)
        if now < latest + PATIENCE_SECONDS:
            return latest + PATIENCE_SECONDS
        soonest = math.inf
        for due, number, submission, failures in self._candidates():
            if due <= now:
                return self._begin(number, submission, failures, now)
            soonest = min(soonest, due)
        return soonest

    def settle(self, delivery: Delivery, failure: Failure | None, now: float) -> None:
        """End the call for this message."""
        self._last_failed = failure in _OPENS_AT
        submission = self._tried[delivery.number]
        if failure is None or failure is Failure.REFUSED:
            self._breaker.close()
            submission.breaker.close()
            self.forget(delivery)
            return
        _, failures = self._calls.pop(delivery)
        submission.calls -= 1
        self._breaker.failed(delivery.number, failure)
        submission.breaker.failed(delivery.job, failure)
        # The tasks that fail are often neighbours, so the next try is elsewhere in the array.
        if not failures and (untried := submission.queues.get(0)):
            untried.rotate(-int(len(untried) * _GOLDEN_SECTION))
        queue = submission.queues.setdefault(min(failures + 1, _MOST_FAILURES), deque())
        queue.append((now + _pause(1, failures), delivery.job))

    def forget(self, delivery: Delivery) -> None:
        """Drop a message that was taken."""
        submission, messages = self._tried[delivery.number], self._messages[delivery.job]
        del self._calls[delivery]
        submission.calls -= 1
        messages.remove(delivery.seq)
        if messages:
            submission.queues.setdefault(0, deque()).appendleft((0.0, delivery.job))
        else:
            del self._messages[delivery.job]
        if not submission.calls and not submission.queues:
            del self._tried[delivery.number]

    def _candidates(self) -> Iterator[tuple[float, int, _Submission, int]]:
        """The queues that there is room to send from, most deserving first, and when each is due."""
        calls = len(self._calls)
        if calls >= _MOST_CALLS:
            return
        # In times of trouble the newest goes first, or it would wait for every one of a run of bad jobs.
        new = reversed(self._new.items()) if calls or self._last_failed else iter(self._new.items())
        for number, submission in chain(islice(new, 1), self._tried.items()):
            for failures, queue in sorted(submission.queues.items()):
                # Half of the room is kept for the first tries of submissions that have no call under way.
                has_room = calls < _MOST_CALLS // 2 or not (failures or submission.calls)
                if has_room and submission.calls < _MOST_CALLS_FOR_ARRAY // (2 if failures else 1):
                    due = max(queue[0][0], submission.breaker.until(failures), self._breaker.until(failures))
                    yield due, number, submission, failures

    def _begin(self, number: int, submission: _Submission, failures: int, now: float) -> Delivery:
        self._new.pop(number, None)
        self._tried[number] = submission
        self._tried.move_to_end(number)
        _, job = submission.queues[failures].popleft()
        if not submission.queues[failures]:
            del submission.queues[failures]
        submission.calls += 1
        submission.breaker.called(failures, now)
        self._breaker.called(failures, now)
        delivery = Delivery(self._messages[job][0], job)
        self._calls[delivery] = now, failures
        return delivery
