"""A batch script: how it is read and checked, and the words of its #SBATCH lines."""

import re
import sys
from typing import NamedTuple

from jobtracker.domain.limits import MAX_TEXT_BYTES
from jobtracker.formats.text import paste_advice, to_text
from jobtracker.slurm.errors import SlurmError, error
from jobtracker.slurm.submit_options import HETEROGENEOUS

_DIRECTIVE = re.compile("#(SBATCH|SLURM)(.*)", re.DOTALL)
_BLANKS = " \t\r\v\f"


class Script(NamedTuple):
    text: str
    notes: tuple[str, ...] = ()


def read_script(path: str | None) -> Script:
    """With no path, from standard input."""
    try:
        # A socket, such as Node's and Java's pipes, cannot be opened again by its name.
        if path in (None, "/dev/stdin"):
            data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1) if sys.stdin else b""
        else:
            with open(path or "", "rb") as file:
                data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as failure:
        cause = f"{failure.strerror}. Name a script that you can read, or use --wrap."
        raise error("sbatch", f"Unable to open file {path or ''}", cause) from None
    _check_bytes(data)
    script = Script(*to_text(data, path or "The script", MAX_TEXT_BYTES))
    if not script.text.startswith("#!"):
        raise error(
            "sbatch",
            "This does not look like a batch script.  The first",
            "line must start with #! followed by the path to an interpreter.",
            "For instance: #!/bin/sh",
            *filter(None, [paste_advice(script.text)]),
        )
    return script


def _check_bytes(data: bytes) -> None:
    if not data:
        raise error("sbatch", "Batch script is empty!")
    if not data.strip():
        raise error("sbatch", "Batch script contains only whitespace!")
    if b"\0" in data:
        lines = "The Slurm controller does not allow scripts that", "contain a NULL character '\\0'."
        raise error("sbatch", *lines, "Save it as plain text in UTF-8. To submit a program, use --wrap.")
    if b"\r\n" in data:
        lines = "Batch script contains DOS line breaks (\\r\\n)", "instead of expected UNIX line breaks (\\n)."
        raise error("sbatch", *lines, "Convert it with dos2unix.")


def directive_words(script: str, name: str) -> tuple[list[str], list[str]]:
    """The words of all the lines before the first command, and notes. `name` is what messages call the script."""
    words, notes = list[str](), list[str]()
    lines = enumerate(script.split("\n"), 1)
    for number, line in lines:
        if match := _DIRECTIVE.match(line):
            found = _split(match[2], f"{name}: line {number}")
            if ":" in found or any(word.lower() in ("hetjob", "packjob") for word in found[:1]):
                raise error("sbatch", HETEROGENEOUS)
            words += found
            notes += ["#SLURM is read as #SBATCH, its present name"] if match[1] == "SLURM" else []
        elif re.match(r"\s+#SBATCH\s", line):
            notes.append(f"line {number} is not read, since #SBATCH must begin its line")
        elif line.lstrip(_BLANKS)[:1] not in ("", "#"):
            break
    if late := next((number for number, line in lines if re.match(r"#SBATCH\s+-", line)), None):
        # One in a here-document is for another sbatch.
        is_own = "<<" not in "\n".join(script.split("\n")[:late])
        notes += [f"line {late} is not read, since #SBATCH lines end at the first command"] if is_own else []
    return words, notes


def foreign_directives(script: str) -> list[str]:
    """Notes on the lines for other schedulers, which Slurm would translate."""
    found = sorted(set(re.findall(r"^#(PBS|BSUB)\s", script, re.MULTILINE)))
    return [f"#{kind} lines are not read; write them as #SBATCH lines, or add --ignore-pbs" for kind in found]


def _split(text: str, place: str) -> list[str]:
    """Quotes group, `#` outside them begins a comment, and a backslash escapes anything but a blank."""
    words: list[str | None] = []
    word: str | None = None
    quote, is_escaped = "", False
    for character in text:
        if character in _BLANKS and not quote:
            words.append(word)
            word, is_escaped = None, False
        elif is_escaped:
            word, is_escaped = (word or "") + character, False
        elif character == "\\":
            is_escaped = True
        elif character == quote or (not quote and character in "\"'"):
            word, quote = word or "", "" if quote else character
        elif character == "#" and not quote:
            break
        else:
            word = (word or "") + character
    if quote:
        raise SlurmError(f"sbatch: fatal: {place}: Unmatched `{quote}` in [{text[:200]}]")
    return [one for one in (*words, word) if one is not None]
