"""Turn a user's file into text with Unix line endings, and say so if it was not Unicode."""

import json
import re
import sys
from typing import NamedTuple

from jobtracker.domain.errors import UserError

_LEGACY = {"cp1252": "Windows-1252", "latin_1": "Latin-1"}


class Decoded(NamedTuple):
    """A file's text, and what to tell the user about how it was read."""

    text: str
    notes: tuple[str, ...] = ()


def source_name(path: str) -> str:
    """What messages call the file at `path`."""
    return "standard input" if path == "-" else path


def read_text(path: str, limit: int) -> Decoded:
    return to_text(read_bytes(path, limit), source_name(path), limit)


def read_bytes(path: str, limit: int) -> bytes:
    """`-` is standard input. It reads up to one byte over `limit`, so that `to_text` can refuse a longer file."""
    if not path:
        raise UserError("A file's name is empty. Name a file, or - for standard input.")
    try:
        if path == "-":
            return sys.stdin.buffer.read(limit + 1)
        with open(path, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None


def to_text(data: bytes, name: str, limit: int) -> Decoded:
    """Refuses binary data, and more than `limit` bytes. `name` is what messages call the data."""
    if len(data) > limit:
        raise UserError(
            f"{name} is larger than the limit of {(limit + 1) // 1024:,} KiB. Split it, or keep its data on a volume."
        )
    # Plain ASCII does without the library, whose import would slow every command that reads the config.
    text, notes = Decoded(data.decode()) if data.isascii() and b"\0" not in data else _decode(data, name)
    if "\0" in text:
        raise UserError(f"{name} is not a text file. Save it as plain text in UTF-8.")
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n")
    return Decoded(text if "\n" in text else text.replace("\r", "\n"), notes)


def paste_advice(text: str) -> str | None:
    """The remedy for a file that does not parse, if it shows signs of having been copied from a web page."""
    if text.lstrip().startswith("```"):
        return "It is wrapped in Markdown's ``` lines; remove them."
    if match := re.search("[\u00a0\u2000-\u200b\u202f\u3000]", text):
        line = text.count("\n", 0, match.start()) + 1
        return f"Line {line} has a special space (U+{ord(match[0]):04X}); type an ordinary one."
    return None


def _decode(data: bytes, name: str) -> Decoded:
    from charset_normalizer import from_bytes

    # Nearly any even number of bytes is valid UTF-16, so the library is offered only the Unicode form that fits.
    unicode = json.detect_encoding(data).removesuffix("-sig")
    # By default the library obeys a `coding:` line, and scores samples by how much they look like prose. Both make it
    # misread valid UTF-8 scripts. With an empty sample, it takes the first encoding in which all the bytes are valid.
    match = from_bytes(data, cp_isolation=[unicode, *_LEGACY], steps=1, chunk_size=0, preemptive_behaviour=False).best()
    assert match is not None, "every byte is valid Latin-1"
    if match.encoding not in _LEGACY:
        return Decoded(str(match))
    note = f"{name} is not Unicode, and is read as {_LEGACY[match.encoding]}; if that is wrong, save it as UTF-8"
    return Decoded(str(match), (note,))
