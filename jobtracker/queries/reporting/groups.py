"""One row's sums, and the percentiles of its waits."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from jobtracker.store import measured

SUMS = ("jobs", "succeeded", "failed", "attempts", "run_time", "failed_time", "cpu_time", "mem_time", "gpu_time")


class Group:
    def __init__(self) -> None:
        self.sums = dict.fromkeys(SUMS, 0.0)
        # Either the waits are gathered, or their percentiles are found without that.
        self.waits: list[int] = []
        self.percentiles: list[float | None] | None = None
        self.gpu_time_by_type: dict[str, float] = defaultdict(float)
        # In the order of `measured.SUMS`.
        self.measured = [0.0] * len(measured.SUMS)

    def wait_percentiles(self) -> list[float | None]:
        self.waits.sort()
        return self.percentiles or _percentiles(len(self.waits), self.waits.__getitem__)

    @property
    def is_empty(self) -> bool:
        return not self.waits and not any(self.sums.values())

    def add_attempts(self, waits: str | None, *times: float) -> None:
        """`waits` is joined by commas."""
        self.waits += json.loads(f"[{waits or ''}]")
        self.add("run_time", times)

    def add(self, first: str, amounts: Iterable[float]) -> None:
        """Add the amounts to consecutive sums, from the one named `first` on."""
        for name, amount in zip(SUMS[SUMS.index(first) :], amounts, strict=False):
            self.sums[name] += amount

    def add_measured(self, amounts: Sequence[float], share: float = 1) -> None:
        self.measured = [total + share * amount for total, amount in zip(self.measured, amounts, strict=True)]


Groups = dict[Any, Group]
# A group's name in each of a report's dimensions but its day or month.
Names = tuple[str | None, ...]


def added_up(groups: Sequence[Group]) -> Group:
    """Percentiles cannot be added up, so the total's are unknown unless every group has gathered its waits."""
    total = Group()
    for group in groups:
        total.add("jobs", group.sums.values())
        total.add_measured(group.measured)
        group.waits.sort()
        for gpu_type, used in group.gpu_time_by_type.items():
            total.gpu_time_by_type[gpu_type] += used
    if not any(group.percentiles for group in groups):
        runs = [group.waits for group in groups if group.waits]
        total.percentiles = _percentiles(sum(map(len, runs)), partial(_at_rank, runs))
    return total


def _at_rank(runs: Sequence[list[int]], rank: int) -> int:
    """The value at that place if the sorted runs were merged. Searching for it is far quicker than merging."""
    values = range(min(run[0] for run in runs), max(run[-1] for run in runs) + 1)
    return values[bisect_right(values, rank, key=lambda value: sum(map(bisect_right, runs, repeat(value))))]


def _percentiles(count: int, at_rank: Callable[[int], int]) -> list[float | None]:
    """The median, and the 95th percentile by nearest rank."""
    return [(at_rank((count - 1) // 2) + at_rank(count // 2)) / 2, at_rank(rank_95(count))] if count else [None, None]


def rank_95(count: int) -> int:
    return -(-count * 95 // 100) - 1
