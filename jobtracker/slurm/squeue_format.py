"""The format strings and the order of `squeue`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.formats.terminal import printable
from jobtracker.slurm.errors import error, say
from jobtracker.slurm.format_strings import items_by_letter, items_by_name
from jobtracker.slurm.listing import words_of
from jobtracker.slurm.squeue_fields import NULL, Field

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob

_TEXT_ONLY = Field("", lambda _: "")


class Column(NamedTuple):
    field: Field
    # A width of 0 is none.
    width: int = 0
    is_right: bool = False
    suffix: str = ""

    def cell(self, job: SlurmJob | None) -> str:
        """With no job, the header."""
        value = self.field.value(job) if job else self.field.header
        text = NULL if value is None else printable(str(value))
        if 0 < self.width < len(text) and not (self.is_right and self.field.overflows(job)):
            text = text[: self.width]
        return (text.rjust(self.width) if self.is_right else text.ljust(self.width)) + self.suffix


def columns_by_letter(text: str, fields: Mapping[str, Field], noun: str) -> list[Column]:
    """For --format. As in Slurm, an unknown field is reported and then printed as it was written."""
    if text.lower() == "%all":
        every = [Column(field, suffix="|") for letter, field in fields.items() if len(letter) == 1]
        return [*every[:-1], every[-1]._replace(suffix="")]
    prefix, items = items_by_letter(text)
    columns = [Column(_TEXT_ONLY, suffix=prefix)]
    for letter, width, is_right, suffix, written in items:
        if letter in fields:
            columns.append(Column(fields[letter], width, is_right, suffix))
        else:
            say(f"squeue: error: Invalid {noun} format specification: {letter}")
            columns.append(Column(_TEXT_ONLY, suffix=written))
    return columns


def columns_by_name(text: str, fields: Mapping[str, Field], noun: str) -> list[Column]:
    """For --Format. An unknown field is reported and left out."""
    columns = []
    for name, width, is_right, suffix, _ in items_by_name(text):
        if len(name) > 1 and name.lower() in fields:
            columns.append(Column(fields[name.lower()], width, is_right, suffix))
        else:
            say(f"squeue: error: Invalid {noun} format specification: {name}")
    return columns


def header(columns: Sequence[Column]) -> str:
    return "".join(column.cell(None) for column in columns)


def line(columns: Sequence[Column], job: SlurmJob) -> str:
    return "".join([column.cell(job) for column in columns])


def sort_keys(text: str, fields: Mapping[str, Field]) -> list[tuple[Field, bool]]:
    """Each field of a list like `P,-t`, with whether it is in descending order."""
    keys = []
    for word in words_of(text):
        for sign, name in re.findall(r"([-+]?)((?i:cluster)|[^-+])", word):
            if (field := fields.get(name if len(name) == 1 else name.lower())) is None:
                remedy = "Sort by the letters of --format, as in --sort=P,-t."
                raise error("squeue", f"Invalid sort specification: {name}", remedy)
            keys.append((field, sign == "-"))
    return keys


def sort(jobs: list[SlurmJob], keys: Sequence[tuple[Field, bool]]) -> None:
    for field, descending in reversed(keys):
        if field.key:
            jobs.sort(key=field.key, reverse=descending)
        else:
            jobs.sort(key=lambda job: str(field.value(job) or ""), reverse=descending)
