"""The grammar of --format and --Format, which `squeue` and `sinfo` share."""

import re
from typing import NamedTuple

from jobtracker.slurm.listing import width_of

_NAMED_WIDTH = 20


class Item(NamedTuple):
    """One field of a format, and how it was `written`. A width of 0 is none."""

    name: str
    width: int
    is_right: bool
    suffix: str
    written: str


def items_by_letter(text: str) -> tuple[str, list[Item]]:
    """Of a format like `id=%.8i %j`: the text before the first field, and the fields."""
    prefix, *parts = text.split("%")
    found = filter(None, (re.fullmatch(r"(\.?)([0-9]*)(.?)(.*)", part, re.DOTALL) for part in parts if part))
    return prefix, [Item(one[3], width_of(one[2] or "0"), bool(one[1]), one[4], f"%{one[0]}") for one in found]


def items_by_name(text: str) -> list[Item]:
    """Of a format like `JobID:.8|,Name`."""
    parts = filter(None, text.split(","))
    found = filter(None, (re.fullmatch(r"([^:]*)(:?)(\.?)([0-9]*)(.*)", part, re.DOTALL) for part in parts))
    return [
        Item(one[1], width_of(one[4] or "0") if one[2] else _NAMED_WIDTH, bool(one[3]), one[5], one[0]) for one in found
    ]
