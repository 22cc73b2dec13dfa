"""The format strings and the order of `sinfo`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jobtracker.formats.terminal import printable
from jobtracker.slurm.errors import error, say
from jobtracker.slurm.format_strings import items_by_letter, items_by_name
from jobtracker.slurm.listing import words_of
from jobtracker.slurm.sinfo_fields import BY_LETTER, BY_NAME, PARTITION, Field, Line

_TEXT_ONLY = Field("", lambda _: "")
_AS_CONFIGURED = Field("", lambda _: "", lambda line: line.site["partitions"].index(line.partition))


class Column(NamedTuple):
    field: Field
    # A width of 0 is none.
    width: int = 0
    is_right: bool = False
    suffix: str = ""

    def cell(self, line: Line | None) -> str:
        """With None, its heading."""
        text = printable(self.field.text(line)) if line else self.field.header
        if self.width:
            keeps_star = self.field is PARTITION and text.endswith("*") and len(text) > self.width
            text = f"{text[: self.width - 1]}*" if keeps_star else text[: self.width]
        return (text.rjust(self.width) if self.is_right else text.ljust(self.width)) + self.suffix


def columns_by_letter(text: str) -> list[Column]:
    """For --format. As in Slurm, an unknown field is reported and then printed as it was written."""
    if text.lower() == "%all":
        return _every_column()
    prefix, items = items_by_letter(text)
    columns = [Column(_TEXT_ONLY, suffix=prefix)]
    for letter, width, is_right, suffix, written in items:
        if letter in BY_LETTER:
            columns.append(Column(BY_LETTER[letter], width, is_right, suffix))
        else:
            say(f"Invalid node format specification: {letter}")
            columns.append(Column(_TEXT_ONLY, suffix=written))
    return columns


def columns_by_name(text: str) -> list[Column]:
    """For --Format. An unknown field is reported and left out."""
    columns = []
    for name, width, is_right, suffix, _ in items_by_name(text):
        if name.lower() == "all":
            columns += _every_column()
        elif field := BY_NAME.get(name.lower()):
            columns.append(Column(field, width, is_right, suffix))
        else:
            say(f"sinfo: error: Invalid job format specification: {name}")
    return columns


def _every_column() -> list[Column]:
    """The blanks are Slurm's."""
    columns = [Column(field, suffix="|" if letter.islower() else " |") for letter, field in BY_LETTER.items()]
    return [*columns[:-1], columns[-1]._replace(suffix=" ")]


def sort_keys(text: str) -> list[tuple[Field, bool]]:
    """Each field of a list like `#P,-t`, with whether it is in descending order."""
    keys = []
    for sign, letter in (pair for word in words_of(text) for pair in re.findall("([-+#]*)(.)", word)):
        if letter not in BY_LETTER:
            remedy = "Sort by the letters of --format, as in --sort=P,-t."
            raise error("sinfo", f"Invalid sort specification: {letter}", remedy)
        keys.append((_AS_CONFIGURED if "#" in sign and letter in "PR" else BY_LETTER[letter], "-" in sign))
    return keys


def sort(lines: list[Line], keys: Sequence[tuple[Field, bool]]) -> None:
    for field, descending in reversed(keys):
        lines.sort(key=field.key or field.text, reverse=descending)
