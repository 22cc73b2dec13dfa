"""The params of a grid's tasks. `history` uses this too, so it loads nothing of the spec.

A grid has an axis for each param: a list of values and of ranges such as `0..4`, which stay as they were typed. Tasks
are numbered from 0, and the last axis changes fastest.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod

Grid = Mapping[str, Sequence[str]]

_RANGE = re.compile(r"(-?[0-9]{1,15})\.\.(-?[0-9]{1,15})")


def range_of(item: str) -> range | None:
    """The numbers that it stands for, ends included, if it is a range."""
    match = _RANGE.fullmatch(item) if ".." in item else None
    return range(int(match[1]), int(match[2]) + 1) if match else None


def task_count(grid: Grid) -> int:
    return prod(map(_length, grid.values()))


def params_of(grid: Grid, task: int) -> dict[str, str]:
    params = {}
    for name in reversed(list(grid)):
        task, place = divmod(task, _length(grid[name]))
        params[name] = _value_at(grid[name], place)
    return dict(reversed(params.items()))


def values_of(axis: Sequence[str]) -> Iterator[str]:
    return (_value_at([item], place) for item in axis for place in range(_length([item])))


def _length(axis: Sequence[str]) -> int:
    return sum(len(range_of(item) or [item]) for item in axis)


def _value_at(axis: Sequence[str], place: int) -> str:
    for item in axis:
        numbers = range_of(item)
        if place < len(numbers or [item]):
            # As in a shell, 01..10 keeps its width.
            return str(numbers[place]).zfill(item.index(".") if item[0] == "0" else 0) if numbers else item
        place -= len(numbers or [item])
    raise IndexError(place)
