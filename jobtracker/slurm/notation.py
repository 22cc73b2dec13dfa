"""Times, spans, memory and lists of nodes, as Slurm writes them."""

import os
import re
import time
from collections.abc import Iterable
from functools import cache
from itertools import groupby

from jobtracker.domain.units import HOUR, MIB, SECOND, Millis, format_clock

UNITS = "KMGTP"
_STANDARD_TIME = "%Y-%m-%dT%H:%M:%S"
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")


def format_time(at: Millis | None, unknown: str = "Unknown") -> str:
    """In local time, and in the form that SLURM_TIME_FORMAT names."""
    if at is None:
        return unknown
    moment, form = time.localtime(at // SECOND), os.environ.get("SLURM_TIME_FORMAT", "")
    if form == "relative":
        return time.strftime(_relative_form(moment), moment)
    return time.strftime(form if "%" in form else _STANDARD_TIME, moment)


def time_format_problem() -> str | None:
    """Slurm reports it, and goes on with the standard form."""
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    return None if form in ("", "standard", "relative") or "%" in form else f"invalid SLURM_TIME_FORMAT = '{form}'"


def _relative_form(moment: time.struct_time) -> str:
    today = time.localtime()
    days = 1000 * (moment.tm_year - today.tm_year) + moment.tm_yday - today.tm_yday
    if days in (-1, 0, 1):
        return ("Ystday %H:%M", "%H:%M:%S", "Tomorr %H:%M")[days + 1]
    if abs(days) > 365:
        return "%-d %b %Y"
    return "%a %H:%M" if 0 < days < 7 else "%-d %b %H:%M"


def format_span(span: Millis | None) -> str:
    """As `sacct` and `scontrol` do: `00:05:00`, or `1-00:05:00`. None is no limit."""
    return "UNLIMITED" if span is None else format_clock(span)


def format_short_span(span: Millis | None) -> str:
    """As `squeue` and `sinfo` do: `5:00`, `1:05:00`, or `1-00:05:00`."""
    text = format_span(span)
    return text if "-" in text else text.removeprefix("00:").removeprefix("0")


def format_cpu_time(span: Millis) -> str:
    """As `sacct`'s TotalCPU: `05:03.250`, but from an hour on or in whole seconds, `00:05:03`."""
    text = format_clock(span)
    return f"{text[3:]}.{span % SECOND:03}" if span < HOUR and span % SECOND else text


def whole_mib(size: int) -> int:
    return -(-size // MIB)


def format_memory(size: int, unit: str | None = None) -> str:
    """Bytes, in one of `UNITS`. With none, in the largest that leaves a whole number or a half."""
    return _converted(float(whole_mib(size)), UNITS.index("M"), unit)


def format_used_memory(size: int, unit: str | None = None) -> str:
    """As `format_memory`, but to the KiB."""
    return _converted(float(-(-size // 1024)), UNITS.index("K"), unit)


def _converted(amount: float, place: int, unit: str | None) -> str:
    if unit:
        amount *= 1024.0 ** (place - UNITS.index(unit))
    while not unit and amount >= 1024 and amount % 512 == 0 and place + 1 < len(UNITS):
        amount, place = amount / 1024, place + 1
    return f"{amount:.{0 if amount.is_integer() else 2}f}{unit or UNITS[place]}" if amount else "0"


def format_nodes(names: Iterable[str]) -> str:
    """As `n[1-3,7],login`. The order is kept, since a job's first node is the one that runs its script."""
    return _format_nodes(tuple(names))


@cache
def _format_nodes(names: tuple[str, ...]) -> str:
    parts: list[str] = []
    split = (match.groups() if (match := _NUMBERED.fullmatch(name)) else (name, "") for name in names)
    for (prefix, is_numbered), group in groupby(split, key=lambda pair: (pair[0], bool(pair[1]))):
        numbers = [number for _, number in group]
        if is_numbered and len(numbers) > 1:
            parts.append(f"{prefix}[{_ranges(numbers)}]")
        else:
            parts += (prefix + number for number in numbers)
    return ",".join(parts)


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
