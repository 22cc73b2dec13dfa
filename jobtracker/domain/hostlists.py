"""Slurm's host lists, such as `gpu[01-04,07],cpu1`."""

import re
from collections.abc import Iterable
from itertools import product
from math import prod

from jobtracker.domain.errors import UserError, quote

_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")
# Other brackets, such as [a-c], are left to be read as a pattern.
_RANGES = re.compile(r"\[([0-9, -]*)\]")
_RANGE = re.compile(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *")


def is_pattern(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def split_list(text: str) -> list[str]:
    """At the commas that are outside brackets."""
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def expand_hosts(texts: Iterable[str], most: int) -> list[str]:
    """Every name in the lists, once. Wildcards stay as they are."""
    names: list[str] = []
    for item in (item for text in texts for item in split_list(text)):
        if set(re.sub(r"\[[^\[\]]+\]", "", item)) & set("[]"):
            raise _not_a_list(item)
        parts = _RANGES.split(item)
        ranges = [[_range(text, item) for text in part.split(",")] for part in parts[1::2]]
        if len(names) + prod(sum(len(numbers) for numbers, _ in one) for one in ranges) > most:
            raise UserError(f"With {quote(item)}, there are more than {most:,} nodes. Use a pattern, such as gpu*.")
        choices = [[part] for part in parts]
        choices[1::2] = ([f"{number:0{width}}" for numbers, width in one for number in numbers] for one in ranges)
        names += map("".join, product(*choices))
    return list(dict.fromkeys(names))


def _range(text: str, item: str) -> tuple[range, int]:
    """The numbers, and the width to which zeros pad them."""
    match = _RANGE.fullmatch(text)
    if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise _not_a_list(item)
    return numbers, len(match[1])


def _not_a_list(item: str) -> UserError:
    return UserError(f"{quote(item)} is not a list of nodes. Write it like gpu[01-04,07], with the lower number first.")
