"""Read a text file however it was saved: any usual encoding, with or without a BOM, any line ending."""

import codecs
import re
import sys

from jobtracker.domain.errors import UserError

# UTF-32's marks start with UTF-16's, so they come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


def read_text(path: str, limit: int) -> str:
    return decode(read_bytes(path, limit), source_name(path), limit)


def read_bytes(path: str, limit: int) -> bytes:
    """`-` is standard input. One byte over the limit is read, by which `decode` knows that there are more."""
    if not path:
        raise UserError("A file's name is empty. Name a file, or - for standard input.")
    try:
        if path == "-":
            return sys.stdin.buffer.read(limit + 1)
        with open(path, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def decode(data: bytes, name: str, limit: int) -> str:
    if len(data) > limit:
        raise UserError(
            f"{name} is larger than the limit of {(limit + 1) // 1024:,} KiB. Split it, or keep its data on a volume."
        )
    text = _decoded(data)
    if text is None or "\0" in text:
        raise UserError(f"{name} is not a text file. Save it as plain text in UTF-8.")
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n")
    return text if "\n" in text else text.replace("\r", "\n")


def paste_advice(text: str) -> str | None:
    """For a file that does not parse. Text copied from a web page brings things that are easy to overlook."""
    if text.lstrip().startswith("```"):
        return "It is wrapped in Markdown's ``` lines; remove them."
    if match := re.search("[\u00a0\u2000-\u200b\u202f\u3000]", text):
        line = text.count("\n", 0, match.start()) + 1
        return f"Line {line} has a special space (U+{ord(match[0]):04X}); type an ordinary one."
    return None


def _decoded(data: bytes) -> str | None:
    encodings = [encoding for mark, encoding in _MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ("utf-8", "cp1252", "latin-1"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
