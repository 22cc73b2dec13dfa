"""Tables for people, and JSON and CSV for programs. Results go to stdout, and all else to stderr."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from jobtracker.domain.units import SECOND, format_clock, plain_number
from jobtracker.formats.terminal import cut_to, printable, width_of

Row = Mapping[str, Any]

_GREEN, _RED, _YELLOW, _CYAN, _DIM, _BOLD = "32", "31", "33", "36", "2", "1"
_COLOURS = {
    **dict.fromkeys(("SUCCEEDED", "pass", "ok"), _GREEN),
    **dict.fromkeys(("FAILED", "TIMEOUT", "fail"), _RED),
    **dict.fromkeys(("PENDING", "SUSPENDED", "warn", "unchecked"), _YELLOW),
    **dict.fromkeys(("CANCELLED", "skipped"), _DIM),
    "RUNNING": _CYAN,
}
_GAP = "  "
_NARROWEST = 10


def plain(value: object) -> str:
    """A JSON value as a table shows it."""
    if value is None or value == [] or value == {}:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ",".join(map(plain, value))
    if isinstance(value, dict):
        return ",".join(f"{key}={item if isinstance(item, str) else json.dumps(item)}" for key, item in value.items())
    return str(plain_number(value) if isinstance(value, float) else value)


def local_time(stamp: str | None) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M:%S") if stamp else "-"


def with_local_times(text: str) -> str:
    """For a message of the tracker's own, which has its times in UTC."""
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", lambda found: local_time(found[0]), text)


def clock_time(seconds: float | None) -> str:
    """A duration in Slurm's form, such as 01:30:00."""
    return "-" if seconds is None else format_clock(round(seconds * SECOND))


class Column(NamedTuple):
    key: str
    title: str
    show: Callable[[Any], str] = plain
    right: bool = False
    coloured: bool = False
    # On a narrow terminal, text that may be cut is cut, and then the columns with the highest `drop_order` go.
    may_cut: bool = False
    drop_order: int = 0


def note(message: str, label: str = "Note") -> None:
    print(f"{label}: {printable(message)}", file=sys.stderr)


def warn(message: str | None) -> None:
    if message:
        note(message, "Warning")


def paint(text: str, word: str) -> str:
    """`text` in the colour that goes with `word`, if a terminal is there to show it."""
    code = _BOLD if word == "title" else _COLOURS.get(word)
    wanted = code and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{code}m{text}\x1b[0m" if wanted and text else text


def terminal_width() -> int | None:
    """None if stdout is no terminal, where nothing is cut."""
    if not sys.stdout.isatty():
        return None
    given = os.environ.get("COLUMNS", "")
    return int(given) if given.isdecimal() else os.get_terminal_size().columns or None


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_rows(rows: Sequence[Row], columns: Sequence[Column], form: str, *, header: bool = True) -> None:
    """In any form of `--format`. Only a table is limited to `columns`."""
    if form == "table":
        print_table(rows, columns, header=header)
    elif form == "csv":
        print_csv(rows, list(rows[0]) if rows else [column.key for column in columns], header=header)
    elif form == "json":
        print_json(rows)
    else:
        sys.stdout.writelines(f"{json.dumps(row)}\n" for row in rows)


def print_table(rows: Sequence[Row], columns: Sequence[Column], *, header: bool = True, indent: str = "") -> None:
    cells = {column: [printable(column.show(row.get(column.key))) for row in rows] for column in columns}
    widths = {
        column: max(len(column.title) if header else 0, *map(width_of, texts), 1) for column, texts in cells.items()
    }
    if room := terminal_width():
        widths = _fitted(widths, room - len(indent))

    def line(texts: Iterable[str], *, is_header: bool = False) -> str:
        parts = []
        for (column, width), whole in zip(widths.items(), texts, strict=True):
            text = cut_to(whole, width)
            padding = " " * (width - width_of(text))
            text = (
                paint(text, "title" if is_header else whole.partition(" ")[0]) if is_header or column.coloured else text
            )
            parts.append(padding + text if column.right else text + padding)
        return f"{indent}{_GAP.join(parts).rstrip()}\n"

    if header:
        sys.stdout.write(line((column.title for column in widths), is_header=True))
    sys.stdout.writelines(map(line, zip(*(cells[column] for column in widths), strict=True)))


def _fitted(natural: Mapping[Column, int], room: int) -> dict[Column, int]:
    """The columns that fit in `room`, with their widths."""

    def excess(widths: Mapping[Column, int]) -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - room

    widths = {column: min(width, 2 * _NARROWEST) if column.may_cut else width for column, width in natural.items()}
    for column in sorted((column for column in widths if column.drop_order), key=lambda column: -column.drop_order):
        if excess(widths) > 0:
            del widths[column]
    for column in (column for column in widths if column.may_cut):
        widths[column] = max(min(natural[column], widths[column] - excess(widths)), min(natural[column], _NARROWEST))
    while excess(widths) > 0 and widths[widest := max(widths, key=widths.__getitem__)] > 2:
        widths[widest] -= 1
    return widths


def print_csv(rows: Iterable[Row], keys: Sequence[str], *, header: bool = True) -> None:
    from jobtracker.formats.csv_rows import write_csv

    write_csv(sys.stdout, rows, keys, header=header)
