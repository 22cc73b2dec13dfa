"""Rows as CSV that is safe to open in a spreadsheet, or to print on a terminal."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from jobtracker.formats.terminal import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(file: TextIO, rows: Iterable[Mapping[str, object]], keys: Sequence[str], *, header: bool = True) -> None:
    writer = csv.writer(file, lineterminator="\r\n")
    if header:
        writer.writerow(map(_cell, keys))
    writer.writerows([_cell(row.get(key)) for key in keys] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, dict | list | bool):
        value = (
            ",".join(value)
            if isinstance(value, list) and all(isinstance(item, str) for item in value)
            else json.dumps(value)
        )
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a cell that starts like a formula.
    text = f"'{value}" if value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS) else value
    return text if text.isprintable() else "\n".join(map(printable, text.split("\n")))
