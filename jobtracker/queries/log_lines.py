"""A log as the lines that a terminal would be left showing, read from any offset in either direction, and searched.

A carriage return starts a new *frame* of its line, and only the last frame that shows anything is kept. So hours of a
progress bar cost the reader one line. Every call does a bounded amount of work, whatever the log holds.
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from jobtracker.domain.limits import KIB
from jobtracker.files.archive import SEGMENT, Log, is_marker

# A longer line is given in parts.
_LONGEST_LINE = 8 * KIB
# A part is searched together with this much of what follows it, which is more than the longest search.
_OVERLAP = KIB
_MOST_SHOWN, _MOST_READ = 64 * KIB, 32 * SEGMENT
_LONGEST_COLOUR = 48
_MOST_BLANK_FRAMES = 16

# Control sequences, titles and links, other escapes, and control characters. An escape may be cut off by the log's end.
_CONTROLS = r"\x1b\[[0-?]*[ -/]*[@-~]?|\x1b\][^\x07\x1b\r\n]*|\x1b[ -/]*[0-~]?|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
_CONTROL = re.compile(_CONTROLS)
_COLOUR_OR_CONTROL = re.compile(rf"(\x1b\[[0-9;:]*m)|{_CONTROLS}")
# Every byte but those that a control can begin with. Looking for these is far quicker than the pattern.
_ORDINARY = bytes({*range(0x20, 0x100), *b"\t\n\r"} - {0x7F, 0xC2})


class Line(NamedTuple):
    offset: int
    text: str
    is_marker: bool


class Window(NamedTuple):
    lines: list[Line]
    next_offset: int
    # The last line has no end yet. Reading from `next_offset` gives it again.
    unfinished: bool = False
    more: bool = False


class Matches(NamedTuple):
    offsets: list[int]
    next_offset: int
    more: bool


class _Block(NamedTuple):
    """Some whole lines, or one part of a line."""

    offset: int
    # Without the last newline. If frames have been left out, it is a single line.
    data: bytes
    next_offset: int
    unfinished: bool = False
    overlap: bytes = b""
    # The log goes on, but `_MOST_READ` has been read.
    is_last_allowed: bool = False


def lines_after(log: Log, offset: int, count: int, *, ended: bool) -> Window:
    return _window(log, offset, None, count, _MOST_SHOWN, ended)


def lines_before(log: Log, offset: int | None, count: int, *, ended: bool) -> Window:
    """Without an `offset`, the last lines."""
    end = log.size() if offset is None else min(offset, log.size())
    # The start is an estimate, and no line short of `offset` may be left out. So any surplus is dropped from the front.
    surplus = 2 * _MOST_READ // _LONGEST_LINE
    window = _window(log, _start_of_lines(log, end, count), offset, count + surplus, 2 * _MOST_READ, ended)
    first, room = len(window.lines), _MOST_SHOWN
    while first and room > 0 and len(window.lines) - first < count:
        first -= 1
        room -= len(window.lines[first].text)
    return window._replace(lines=window.lines[first:])


def search(log: Log, text: str, offset: int, most: int) -> Matches:
    """The lines from `offset` on that hold `text`, in either case."""
    wanted, found = text.casefold(), list[int]()
    for block in _blocks(log, offset, None):
        if len(found) >= most:
            return Matches(found, offset, True)
        found += _matches(block, wanted)
        if block.is_last_allowed:
            return Matches(found, block.next_offset, True)
        # If an unfinished line matches again, it does so at the same offset.
        offset = block.offset if block.unfinished else block.next_offset
    return Matches(found, offset, False)


def _matches(block: _Block, wanted: str) -> Iterator[int]:
    folded = _plain(block.data + block.overlap).casefold()
    if (at := folded.find(wanted)) < 0:
        return
    if block.overlap:
        # A match that begins in the overlap is the next part's.
        if at < len(_plain(block.data).casefold()):
            yield block.offset
        return
    offset = block.offset
    for line, text in zip(block.data.split(b"\n"), folded.split("\n"), strict=True):
        if wanted in text and ("\r" not in text or wanted in _plain(_last_frame(line)).casefold()):
            yield offset
        offset += len(line) + 1


def _window(log: Log, offset: int, end: int | None, count: int, room: int, ended: bool) -> Window:
    window = Window([], offset)
    for block in _blocks(log, offset, end):
        offset = block.offset
        for line in block.data.split(b"\n"):
            if len(window.lines) >= count or room <= 0:
                return Window(window.lines, offset, more=True)
            # The rest of a character may be still to come.
            text, _ = codecs.utf_8_decode(frame := _last_frame(line), "replace", ended or not block.unfinished)
            window.lines.append(Line(offset, _COLOUR_OR_CONTROL.sub(r"\1", text), is_marker(text)))
            offset, room = offset + len(line) + 1, room - len(frame)
        window = Window(window.lines, block.next_offset, block.unfinished, block.is_last_allowed)
    return window._replace(more=True) if end is not None and end < log.size() else window


def _blocks(log: Log, offset: int, end: int | None) -> Iterator[_Block]:
    """What lies between two offsets."""
    # `held` is what has been read of a line. It lies at `offset`, and the line itself begins at `start`.
    start, held, unread = offset, b"", _MOST_READ + (SEGMENT if end is None else 2 * SEGMENT)
    for piece in log.pieces(offset):
        if end is not None and offset + len(held) >= end:
            break
        if piece.is_gap:
            if held:
                yield _Block(start, held, offset + len(held))
            yield _Block(offset + len(held), piece.data.strip(), piece.next_offset)
            start, offset, held = piece.next_offset, piece.next_offset, b""
            continue
        if unread <= 0:
            yield _Block(start, held, offset, unfinished=True, is_last_allowed=True)
            return
        data, at = (held + piece.data)[: None if end is None else end - offset], 0
        unread -= len(piece.data)
        while True:
            # A line that has lost frames goes alone, since the offsets of those after it go by its length.
            find_newline = data.rfind if start == offset + at else data.find
            if (newline := find_newline(b"\n", at, at + _LONGEST_LINE + _OVERLAP)) >= 0:
                yield _Block(start, data[at:newline], offset + newline + 1)
                start, at = offset + newline + 1, newline + 1
            elif skipped := _start_of_last_frame(data[at : at + _LONGEST_LINE + _OVERLAP]):
                at += skipped
            elif len(data) - at >= _LONGEST_LINE + _OVERLAP:
                cut = _boundary(data, at + _LONGEST_LINE)
                yield _Block(start, data[at:cut], offset + cut, overlap=data[cut : at + _LONGEST_LINE + _OVERLAP])
                start, at = offset + cut, cut
            else:
                break
        offset, held = offset + at, data[at:]
    if held and end is None:
        yield _Block(start, held, offset, unfinished=True)
    elif held:
        yield _Block(start, held, offset + len(held))


def _start_of_lines(log: Log, end: int, count: int) -> int:
    """Where to read from, for about `count` lines that end at `end`."""
    indexes, room = [index for index in log.indexes() if index * SEGMENT < end], _MOST_SHOWN
    if not count:
        return end
    for read, index in enumerate(reversed(indexes), 1):
        base = index * SEGMENT
        data = log.segment(index)[0][: end - base]
        at = len(data)
        while at:
            start = data.rfind(b"\n", 0, at - 1) + 1
            shown = len(_last_frame(data[start:at]))
            if shown > room + _LONGEST_LINE:
                return base + _boundary(data, at - room - _LONGEST_LINE // 2)
            at, room, count = start, room - shown, count - bool(start)
            # A segment need not begin with a line.
            if start and (count <= 0 or room <= 0):
                return base + start
        if index and read * SEGMENT >= _MOST_READ:
            return base + max(data.find(b"\r"), 0)
    return 0


def _boundary(data: bytes, at: int) -> int:
    """The place at or just before `at` that splits no character and no colour."""
    if (escape := data.rfind(b"\x1b", max(at - _LONGEST_COLOUR, 0), at)) >= 0:
        return escape
    return next((back for back in range(at, max(at - 4, -1), -1) if data[back] & 0xC0 != 0x80), at)


def _start_of_last_frame(line: bytes) -> int:
    """That of the last one which shows anything."""
    end = len(line.rstrip(b"\r\n"))
    for _ in range(_MOST_BLANK_FRAMES):
        start = line.rfind(b"\r", 0, end) + 1
        if not start or _plain(line[start:end]):
            break
        end = start - 1
    return start


def _last_frame(line: bytes) -> bytes:
    return line[_start_of_last_frame(line) :].partition(b"\r")[0] if b"\r" in line else line


def _plain(data: bytes) -> str:
    text = data.decode(errors="replace")
    return _CONTROL.sub("", text) if data.translate(None, _ORDINARY) else text
