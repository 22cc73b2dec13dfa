"""Undoes what a full-screen program has done to this terminal, if it was ended before it could."""

import re

_SWITCH = re.compile(rb"\x1b\[\?([0-9;]{1,40})([hl])")
_LONGEST_SWITCH = 44
# The wrapping of lines, and the cursor.
_USUALLY_ON = (b"7", b"25")
_OTHER_SCREENS = (b"47", b"1047", b"1049")
# The cursor's keys, reports of the mouse and of focus, and bracketed paste.
_INPUT = (b"1", b"1000", b"1002", b"1003", b"1004", b"1005", b"1006", b"1015", b"2004")
# The colours, the region that scrolls, and the keypad.
_PLAIN_SCREEN = b"\x1b[m\x1b[r\x1b>"


class ScreenModes:
    """Only what was changed is undone: leaving a screen that was never entered would move the cursor."""

    def __init__(self) -> None:
        self._changed, self._tail = set[bytes](), b""

    def see(self, output: bytes) -> None:
        for numbers, switch in _SWITCH.findall(text := self._tail + output):
            for mode in set(numbers.split(b";")) & {*_USUALLY_ON, *_OTHER_SCREENS, *_INPUT}:
                if switch == (b"l" if mode in _USUALLY_ON else b"h"):
                    self._changed.add(mode)
                else:
                    self._changed -= set(_OTHER_SCREENS) if mode in _OTHER_SCREENS else {mode}
        self._tail = text[-_LONGEST_SWITCH:]

    def undo(self) -> bytes:
        changed = self._changed.copy()
        switches = (b"\x1b[?%s%s" % (mode, b"h" if mode in _USUALLY_ON else b"l") for mode in sorted(changed))
        return (b"" if changed.isdisjoint(_OTHER_SCREENS) else _PLAIN_SCREEN) + b"".join(switches)
