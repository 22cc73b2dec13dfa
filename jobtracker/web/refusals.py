"""Refusals in the daemon's log: who was refused and why, without what they sent, and never so many as to flood it."""

import logging
import re
import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from jobtracker.domain.errors import plural
from jobtracker.formats.keys import JobKeys
from jobtracker.reconcile.metrics import Refusal

log = logging.getLogger(__name__)

_WINDOW_SECONDS = 60
# Lines in one window. Users share one allowance and strangers another, so that strangers cannot hide a user's refusal.
_MOST_FOR_ONE, _MOST_FOR_ALL = 20, 100
_LONGEST_CAUSE = 500
_LEFT_OUT = "..."
_TOKEN = re.compile(r"jt_[0-9a-f]{12}_\w*")
# An apostrophe inside or after a word opens no quotation.
_QUOTED = re.compile(r"""(?<!\w)b?(['"])((?:\\.|(?!\1).)*)(?:\1|$)""", re.DOTALL)
_WORD = re.compile(r"[^\s,;:()]*[^\s,;:().]")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,15}|.{1,3}")


class Sender(NamedTuple):
    """`user` is None for one whose token names nobody. `address` is known only on TCP."""

    user: str | None
    address: str | None = None


class Refusals:
    """It is safe to share between threads. `count` is told the kind of every refusal, logged or not."""

    def __init__(self, count: Callable[[Refusal], None]) -> None:
        self._count, self._lock = count, threading.Lock()
        self._logged: Counter[Sender] = Counter()
        # None stands for those who have had no line in this window.
        self._left_out: Counter[Sender | None] = Counter()
        self._window: threading.Timer | None = None

    def record(self, kind: Refusal, sender: Sender, what: str, cause: str, sent: bytes | None = None) -> None:
        """Give `sent` if the cause may quote it, as the refusal of bad input does."""
        self._count(kind)
        if self._has_room_for(Sender(sender.user) if sender.user else sender):
            cause = _TOKEN.sub(_LEFT_OUT, cause)[:_LONGEST_CAUSE]
            cause = cause if sent is None else without_input(cause, sent)
            fields = {"refusal": kind, "request": what, "cause": cause, **sender._asdict()}
            log.warning("refused %s: %s", what, cause, extra={"fields": fields})

    def end_window(self) -> None:
        """Say how many refusals have been left out, and start counting afresh."""
        with self._lock:
            left_out, self._left_out, self._logged = self._left_out, Counter(), Counter()
            if self._window:
                self._window.cancel()
            self._window = None
        for sender, count in left_out.items():
            fields = {"left_out": count, **(sender._asdict() if sender else {})}
            log.warning("left out of this log: %s", plural(count, "more refusal"), extra={"fields": fields})

    def _has_room_for(self, sender: Sender) -> bool:
        with self._lock:
            if self._window is None:
                self._window = threading.Timer(_WINDOW_SECONDS, self.end_window)
                self._window.daemon = True
                self._window.start()
            alike = sum(count for other, count in self._logged.items() if bool(other.user) == bool(sender.user))
            if has_room := self._logged[sender] < _MOST_FOR_ONE and alike < _MOST_FOR_ALL:
                self._logged[sender] += 1
            else:
                self._left_out[sender if sender in self._logged else None] += 1
            return has_room


def without_input(text: str, sent: bytes) -> str:
    """An error's text, less what it quotes and any unusual word that was sent. The names of job keys stay."""

    def quotation(match: re.Match[str]) -> str:
        return match[0] if match[2] in JobKeys.model_fields else _LEFT_OUT

    def word(match: re.Match[str]) -> str:
        is_plain = match[0] in JobKeys.model_fields or _PLAIN_WORD.fullmatch(match[0])
        return match[0] if is_plain or match[0].encode(errors="replace") not in sent else _LEFT_OUT

    return _WORD.sub(word, _QUOTED.sub(quotation, text))
