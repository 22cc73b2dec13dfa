"""Durations, sizes and counts as people type them. Times and durations are whole milliseconds."""

import re

from jobtracker.domain.errors import UserError, quote

Millis = int

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MAX_DURATION = 3650 * DAY

MIB = 2**20
GIB = 2**30

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_SPANS = {
    "ms": 1,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_FRACTIONS = {"": 1, "m": 10**3, "u": 10**6, "n": 10**9}
_DURATION_FORMS = "Write it like 90s, 1h30m, 2d, 1:30:00 or 2-12:00."


def parse_duration(text: str, *, bare: Millis | None = None) -> Millis:
    """Read `1h30m` or one of Slurm's forms. `bare` is the unit of a number that has none."""
    word = text.strip().lower()
    if re.fullmatch(_NUMBER, word):
        if bare is None and float(word):
            raise UserError(f"{quote(text)} has no unit. Write {word}s, {word}m or {word}h.")
        total = float(word) * (bare or 0)
    elif re.fullmatch(r"[0-9]{1,9}(-[0-9]{1,9})?(:[0-9]{1,9}){0,2}", word):
        fields = [int(field) for field in re.split("[-:]", word)]
        spans = (DAY, HOUR, MINUTE, SECOND) if "-" in word else (HOUR, MINUTE, SECOND)[-len(fields) :]
        total = sum(field * span for field, span in zip(fields, spans, strict=False))
    elif len(word) < 100 and re.fullmatch(rf"({_NUMBER} ?[a-z]+ ?)+", word):
        parts = re.findall(rf"({_NUMBER}) ?([a-z]+)", word)
        if any(unit not in _SPANS for _, unit in parts):
            raise UserError(f"{quote(text)} has an unknown unit. {_DURATION_FORMS}")
        total = sum(float(count) * _SPANS[unit] for count, unit in parts)
    else:
        raise UserError(f"{quote(text)} is not a duration. {_DURATION_FORMS}")
    if total > MAX_DURATION:
        raise UserError(f"{quote(text)} is too long. The most is 3650d.")
    return max(round(total), 1) if total else 0


def parse_time_limit(text: str) -> Millis:
    """As Slurm reads `--time`: a bare number is minutes, and 0 means no limit."""
    return 0 if text.strip().lower() in ("unlimited", "infinite") else parse_duration(text, bare=MINUTE)


def parse_limit_change(text: str) -> tuple[int, Millis]:
    """For `update --time`: 1 or -1 for a limit such as +30m or -30m and otherwise 0, and the duration."""
    if (word := text.strip())[:1] not in ("+", "-"):
        return 0, parse_time_limit(text)
    return int(f"{word[0]}1"), parse_duration(word[1:], bare=MINUTE)


def format_duration(span: Millis) -> str:
    """The short form that `parse_duration` reads back."""
    parts = []
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1)):
        count, span = divmod(span, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def format_clock(span: Millis) -> str:
    """Slurm's [D-]HH:MM:SS."""
    days, seconds = divmod(span // SECOND, 86400)
    time_of_day = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days}-{time_of_day}" if days else time_of_day


def parse_size(text: str) -> int:
    """Bytes. Every suffix is binary, and a bare number is MiB, as in Slurm."""
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgtp])i?b?)?", text.strip().lower())
    size = round(float(match[1]) * 1024 ** ("kmgtp".index(match[2] or "m") + 1)) if match else 0
    if not 0 < size < 2**62:
        raise UserError(f"{quote(text)} is not a size above zero. Write it like 512M, 4G or 1Ti.")
    return size


def format_size(size: int) -> str:
    """A Kubernetes quantity."""
    for power, suffix in ((5, "Pi"), (4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki")):
        if size % 1024**power == 0:
            return f"{size // 1024**power}{suffix}"
    return f"{-(-size // 1024)}Ki"


def approximate_size(size: int) -> str:
    """For people: `12 B`, `3.4 MiB`."""
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size / 1024**power:.1f} {'KMGTP'[power - 1]}iB" if power else f"{size} B"


def parse_cpus(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER})(m?)", text.strip())
    cpus = round(float(match[1]) / (1000 if match[2] else 1), 3) if match else 0
    if not 0 < cpus <= 100_000:
        raise UserError(f"{quote(text)} is not a number of CPUs from 0.001 to 100000. Write it like 4, 0.5 or 500m.")
    return plain_number(cpus)


def parse_quantity(value: object) -> float:
    """A quantity by Kubernetes's own rules, in which 1G is 10^9; 0 if it is not one."""
    number = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
    match = re.fullmatch(rf"\+?({number})([num]|[kKMGTPE]i?)?", str(value).strip())
    if not match:
        return 0
    count, suffix = min(float(match[1]), 2.0**63), match[2] or ""
    if suffix in _FRACTIONS:
        return count / _FRACTIONS[suffix]
    return float(count * (1024 if suffix.endswith("i") else 1000) ** ("KMGTPE".index(suffix[0].upper()) + 1))


def plain_number(number: float) -> float:
    """4 rather than 4.0, in JSON and in tables."""
    return int(number) if number == int(number) else number
