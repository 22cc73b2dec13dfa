"""Slurm's array expressions, such as `0-999%20` and `1,4,10-20:2`."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from jobtracker.domain.errors import UserError, quote

MAX_TASKS = 100_000


class Array(NamedTuple):
    """The tasks' indexes, in order, and the most that may run at once."""

    indexes: list[int]
    throttle: int | None


def parse_array(text: str) -> Array:
    body, percent, throttle = text.replace(" ", "").partition("%")
    malformed = UserError(f"{quote(text)} is not an array. Write it like 0-99, 1,3,5, 0-100:10 or 0-999%20.")
    if percent and not re.fullmatch("0*[1-9][0-9]{0,8}", throttle):
        raise malformed
    indexes: list[int] = []
    for part in body.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)) if match else None
        if not span:
            raise malformed
        if len(indexes) + len(span) > MAX_TASKS:
            raise UserError(f"{quote(text)} has more than {MAX_TASKS:,} tasks. Split it into several arrays.")
        indexes += span
    return Array(sorted(set(indexes)), int(throttle) if percent else None)


def throttle_of(text: str | None) -> int | None:
    """The throttle of a valid expression, without listing its tasks."""
    throttle = (text or "").partition("%")[2]
    return int(throttle) if throttle else None


def format_array(indexes: Iterable[int], throttle: int | None = None) -> str:
    """The expression that `parse_array` reads back, with consecutive indexes as ranges."""
    parts = []
    for _, pairs in groupby(enumerate(sorted(indexes)), key=lambda pair: pair[1] - pair[0]):
        run = [index for _, index in pairs]
        parts.append(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}")
    return ",".join(parts) + (f"%{throttle}" if throttle else "")
