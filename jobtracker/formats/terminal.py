"""Users' text, made safe to print: nothing in it can move the cursor, retitle a window or forge a line."""

import re


def printable(text: str) -> str:
    """With each control character written as its escape, such as `\\n`."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def width_of(text: str) -> int:
    """In a terminal's columns."""
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(character) else 1 + (east_asian_width(character) in "WF") for character in text)


def cut_to(text: str, width: int) -> str:
    """At most `width` columns, with an ellipsis at the end if it was cut."""
    if width_of(text) <= width:
        return text
    text = text[:width]
    while width_of(text) >= width:
        text = text[:-1]
    return f"{text}…"


def escape_for_terminal(output: bytes) -> bytes:
    """A program's output for a terminal. Colours and what progress bars need stay; other escapes become visible."""
    return re.sub(rb"\x1b(?!\[[0-9;]*[mKAG]|\[\?25[hl])|\xc2[\x80-\x9f]|[\x05\x0e\x0f]", b"^[", output)
