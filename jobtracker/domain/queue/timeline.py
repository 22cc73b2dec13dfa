"""How much of one resource is in use from now on, if every job runs to its limit."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable

from jobtracker.domain.units import Millis

# The end of a job that has no time limit, and the start of one that waits for such a job: after every limited job has
# ended, and with every unlimited one still there.
NEVER: Millis = 2**62
UNKNOWN: Millis = NEVER - 1


class Timeline:
    """`holdings` gives each live job's end and amount. Mostly only the present matters, and it is never called."""

    def __init__(
        self, most: float, in_use: float, now: Millis, holdings: Callable[[], Iterable[tuple[Millis, float]]]
    ) -> None:
        self.most, self.in_use = most, in_use
        # All that is kept for jobs that start later.
        self.reserved = 0.0
        self._now, self._holdings = now, holdings
        self._started: list[tuple[Millis, float]] = []
        self._times: list[Millis] = []
        self._levels: list[float] = []

    @property
    def times(self) -> list[Millis]:
        """When the use changes, starting with now."""
        if not self._times:
            self._times, self._levels = [self._now], [self.in_use]
            for end, amount in sorted([*self._holdings(), *self._started]):
                if end == self._times[-1]:
                    self._levels[-1] -= amount
                elif end < NEVER:
                    self._times.append(end)
                    self._levels.append(self._levels[-1] - amount)
        return self._times

    def room(self, start: Millis, end: Millis) -> float:
        """What is free all the way from `start` to `end`."""
        if start == self._now and not self.reserved:
            return self.most - self.in_use
        times = self.times
        return self.most - max(self._levels[bisect_right(times, start) - 1 : bisect_left(times, end)])

    def take(self, start: Millis, end: Millis, amount: float) -> None:
        if start == self._now and not self._times:
            self._started.append((end, amount))
        else:
            for index in range(self._split(start), self._split(end) if end < NEVER else len(self._times)):
                self._levels[index] += amount
        if start == self._now:
            self.in_use += amount
        else:
            self.reserved += amount

    def _split(self, at: Millis) -> int:
        """The index of a step that begins at this time."""
        index = bisect_left(self.times, at)
        if self._times[index : index + 1] != [at]:
            self._times.insert(index, at)
            self._levels.insert(index, self._levels[index - 1])
        return index
