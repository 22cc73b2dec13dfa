"""Find, at the end of a program's log, the lines that say why it failed."""

import re

_TRACEBACK = "Traceback (most recent call last):"
_LONGEST_LINE = 300


def log_lines(tail: bytes) -> list[str]:
    """The lines that a terminal would be left showing, without colours or blank lines, and cut to a bounded length."""
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", tail.decode(errors="replace"))
    lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    return [line[:_LONGEST_LINE] for line in lines if line.strip()]


def last_traceback(lines: list[str]) -> list[str]:
    """The last Python traceback, up to the line that names the exception; empty if there is none."""
    for start in reversed([index for index, line in enumerate(lines) if line.endswith(_TRACEBACK)]):
        prefix = lines[start].removesuffix(_TRACEBACK)  # such as torch's "[rank1]: "
        body = [line.removeprefix(prefix) for line in lines[start + 1 :]]
        end = next((index for index, line in enumerate(body) if not line.startswith(" ")), None)
        # torchrun adds a traceback of its own, which only says that a rank failed.
        if end is not None and "ChildFailedError" not in body[end]:
            return [_TRACEBACK, *body[: end + 1]]
    return []


def last_words(lines: list[str]) -> str | None:
    """The exception of the last traceback, or else the last line that has a letter or a digit in it."""
    candidates = last_traceback(lines) or [line for line in lines if re.search(r"\w", line)]
    return candidates[-1].strip() if candidates else None
