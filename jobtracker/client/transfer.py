"""What a transfer tells whoever waits for it."""

from collections.abc import Callable
from typing import NamedTuple


class Watcher(NamedTuple):
    """`on_progress` is given the bytes that are done, all the bytes, and what is going on."""

    on_note: Callable[[str], None]
    on_progress: Callable[[int, int, str], None] = lambda *_: None
