import pytest

from jobtracker.cli.screen_modes import ScreenModes

CURSES = b"\x1b[?1049h\x1b[?25l\x1b[?1006;1000htext"
UNDONE = {
    "a shell": (b"\x1b[?2004h$ \x1b[?2004l\r\nexit\r\n", b""),
    "a program that has cleaned up": (CURSES + b"\x1b[?1006;1000l\x1b[?12;25h\x1b[?1049l", b""),
    "a progress bar": (b"\x1b[?25l 50%", b"\x1b[?25h"),
    "one that has turned wrapping off": (b"\x1b[?7l 50%", b"\x1b[?7h"),
    "a program that was killed": (CURSES, b"\x1b[m\x1b[r\x1b>\x1b[?1000l\x1b[?1006l\x1b[?1049l\x1b[?25h"),
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(("output", "undo"), UNDONE.values(), ids=list(UNDONE))
def test_only_what_was_left_changed_is_undone_however_the_output_is_cut(output, undo, size):
    modes = ScreenModes()
    for start in range(0, len(output), size):
        modes.see(output[start : start + size])
    assert modes.undo() == undo
