"""The table that `sacct` prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.formats.terminal import printable
from jobtracker.slurm.errors import SlurmError, error
from jobtracker.slurm.listing import width_of, words_of
from jobtracker.slurm.sacct_fields import DATE, NUMBER, WIDTHS, Field

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob

_REMOVED = {"allocgres": ("AllocGRES", "AllocTRES"), "reqgres": ("ReqGRES", "ReqTRES")}
_PER_LINE = 4


class Column(NamedTuple):
    name: str
    # Negative if the text begins at the left.
    width: int


def columns_of(text: str) -> list[Column]:
    """From a list like `jobid,state%20,node%-30`. A name may be cut short, and is in any case."""
    names: list[str] = []
    # As in Slurm, a field that is named twice has its last width in both places.
    widths = dict(WIDTHS)
    for word in words_of(text):
        typed, percent, rest = word.lower().partition("%")
        digits = re.match(r"(?:-?[0-9]+)?", rest)
        names += (meant := _names(typed, word))
        if percent and digits:
            widths |= dict.fromkeys(meant, width_of(digits[0] or "0"))
    return [Column(name, widths[name]) for name in names]


def _names(typed: str, word: str) -> list[str]:
    if typed and "all".startswith(typed):
        return list(WIDTHS)
    if typed in _REMOVED:
        raise SlurmError("sacct: fatal: {} has been removed, please use {}".format(*_REMOVED[typed]))
    if not typed or not (names := [name for name in WIDTHS if name.lower().startswith(typed)]):
        asked = word.partition("%")[0]
        raise error("sacct", f'Invalid field requested: "{asked}"', "`sacct --helpformat` lists the fields.")
    return names[:1]


def field_names() -> list[str]:
    """The lines of --helpformat."""
    names = [f"{name:19}" for name in WIDTHS]
    return [" ".join(names[start : start + _PER_LINE]) for start in range(0, len(names), _PER_LINE)]


class Table:
    """With a `delimiter`, the values are whole and not padded. `ending` follows the last of them."""

    def __init__(self, columns: list[Column], fields: Mapping[str, Field], delimiter: str | None, ending: str) -> None:
        self._columns, self._delimiter, self._ending = columns, delimiter, ending
        self._fields = [fields[column.name] for column in columns]

    def header(self) -> str:
        if self._delimiter is not None:
            return self._joined(column.name for column in self._columns)
        names = "".join(_padded(name, width, DATE) for name, width in self._columns)
        return f"{names}\n{''.join('-' * abs(width) + ' ' for _, width in self._columns)}\n"

    def line(self, job: SlurmJob, *, is_step: bool = False) -> str:
        values = [field.of_step(job) if is_step else field.of_job(job) for field in self._fields]
        texts = ["" if value is None else printable(str(value)) for value in values]
        if self._delimiter is not None:
            return self._joined(texts)
        cells = zip(texts, self._columns, self._fields, strict=True)
        return "".join([_padded(text, column.width, field.kind) for text, column, field in cells]) + "\n"

    def _joined(self, texts: Iterable[str]) -> str:
        return f"{(self._delimiter or '').join(texts)}{self._ending}\n"


def _padded(text: str, width: int, kind: str) -> str:
    size = abs(width)
    if len(text) > size and kind != NUMBER:
        text = text[:size] if kind == DATE or not size else f"{text[: size - 1]}+"
    return f"{text.ljust(size) if width < 0 else text.rjust(size)} "
