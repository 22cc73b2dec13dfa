"""Bytes become the text that was written, or are refused. They are never read as some other text."""

import gzip
import random
from base64 import b64encode

import pytest

from jobtracker.domain.errors import UserError
from jobtracker.formats.jobfile import read_job_file
from jobtracker.formats.text import to_text

LIMIT = 2**16
WESTERN = ["é", "Zoë", "Größe", "ÉTÉ", "£5", "€", "“quoted”", "µm", "°C", "½", "œuvre", "…"]
WORLDWIDE = [*WESTERN, "🚀", "✅ done", "日本語", "数据", "данные", "┌──┬──┐", "█▓▒░", "∑∫√", "\x1b[31m✗\x1b[0m"]
FIRST_LINES = ["", "#!/bin/sh\n", "# coding: latin-1\n", "# -*- coding: cp1252 -*-\n", "# coding: utf-16\n"]
LINES = ["@", "echo @\n", "name: @\n", '{"name":"@"}', "printf '%s\\n' \"${x#*/}\" @ | sed 's/[^$]*$//'\n"]


def texts(words):
    """Short and long, of odd and even length, and none of them like prose."""
    rng = random.Random(0)
    for _ in range(200):
        lines = [rng.choice(LINES).replace("@", rng.choice(words)) for _ in range(rng.choice((1, 1, 2, 100)))]
        yield "".join([rng.choice(FIRST_LINES), *lines, b64encode(rng.randbytes(rng.choice((0, 0, 900)))).decode()])


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"))],
)
def test_unicode_is_read_as_written_with_no_note(mark, encoding):
    for text in ["", *texts(WORLDWIDE)]:
        assert to_text((mark + text).encode(encoding), "fit.sh", LIMIT) == (text, ())


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_that_starts_with_ascii_needs_no_byte_order_mark(encoding):
    for text in ["name: fit", *(f"# {text}" for text in texts(WORLDWIDE))]:
        assert to_text(text.encode(encoding), "fit.sh", LIMIT) == (text, ())


def test_windows_1252_is_read_as_written_with_a_note():
    note = "fit.sh is not Unicode, and is read as Windows-1252; if that is wrong, save it as UTF-8"
    for text in texts(WESTERN):
        assert to_text(text.encode("cp1252"), "fit.sh", LIMIT) == (text, (note,))


@pytest.mark.parametrize("control", "\x81\x8d\x8f\x90\x9d")
def test_a_byte_that_windows_1252_lacks_makes_it_latin_1(control):
    text, (note,) = to_text(f"café {control}\x80".encode("latin-1"), "fit.sh", LIMIT)
    assert text == f"café {control}\x80" and "read as Latin-1" in note


REFUSED = {
    "a program": b"\x7fELF\2\1\1\0" + random.Random(0).randbytes(4000),
    "an archive": gzip.compress(b"name: fit\n", mtime=0),
    "UTF-16 that is cut short": "name: café\n".encode("utf-16")[:-1],
}


@pytest.mark.parametrize("data", REFUSED.values(), ids=list(REFUSED))
def test_what_is_not_text_is_refused_with_a_remedy(data):
    with pytest.raises(UserError, match=r"job.yaml is not a text file. Save it .* in UTF-8"):
        to_text(data, "job.yaml", LIMIT)


def test_a_job_files_notes_start_with_its_encoding():
    (draft,), notes = read_job_file("name: café\n---\nkind: Pod\n".encode("cp1252"), "job.yaml")
    assert (draft.keys, "Windows-1252" in notes[0], notes[1:]) == ({"name": "café"}, True, ["Pod is left to kubectl"])


@pytest.mark.parametrize(("flag", "text"), [("-f", "image: café"), ("--script", "echo café")])
def test_submit_prints_the_note(lab, flag, text):
    done = lab.run("submit", "--dry-run", "--image", "busybox", flag, lab.write("old", text.encode("cp1252")))
    assert "old is not Unicode, and is read as Windows-1252" in done.err


def test_a_command_that_reads_the_config_prints_its_note(lab):
    lab.config.write_bytes("# café\n".encode("cp1252"))
    for command in ("history", "doctor"):
        assert "config.toml is not Unicode, and is read as Windows-1252" in lab.run(command, code=None).err
