"""Small bar plots of a series, in text. A stretch with no sample is left blank, and one of zero has a base line."""

import sys
from bisect import bisect_right
from collections.abc import Callable, Sequence
from math import ceil

# From the base line to a full cell.
_BLOCKS, _ASCII, _ASCII_IN_ONE_ROW = "_▁▂▃▄▅▆▇█", "_.:#", "_.:-=+*%#"


def resampled(
    seconds: Sequence[float],
    values: Sequence[float | None],
    length: float,
    width: int,
    join: Callable[[list[float]], float],
) -> list[float | None]:
    """A value for each of `width` equal parts of `length` seconds. Each of `values` lasts until its second."""
    columns: list[float | None] = []
    for column in range(width):
        start, end = length * column / width, length * (column + 1) / width
        first = bisect_right(seconds, start)
        # Those that end within the column, or else the one that spans it.
        inside = values[first : max(bisect_right(seconds, end), first + 1)]
        known = [value for value in inside if value is not None]
        columns.append(join(known) if known else None)
    return columns


def bars(columns: Sequence[float | None], top: float, height: int) -> list[str]:
    """Its rows, from the top down."""
    glyphs = _glyphs(height)
    steps = len(glyphs) - 1

    def cell(value: float | None, row: int) -> str:
        if value is None:
            return " "
        level = value / top * steps * height if top else 0
        filled = min(max(round(level), ceil(level) if value >= top / 100 and level < 1 else 0) - row * steps, steps)
        return glyphs[filled] if filled > 0 or not row else " "

    return ["".join(cell(value, row) for value in columns) for row in reversed(range(height))]


def _glyphs(height: int) -> str:
    try:
        _BLOCKS.encode(sys.stdout.encoding or "ascii")
    except UnicodeEncodeError:
        return _ASCII if height > 1 else _ASCII_IN_ONE_ROW
    return _BLOCKS
