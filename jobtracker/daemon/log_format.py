"""How the daemon's own log is written: one line of text or of JSON for each record, on stderr."""

import json
import logging
import re
import sys
import traceback

from jobtracker.domain.times import format_utc
from jobtracker.formats.terminal import printable

# The fields that end a line of text, as they say who is concerned.
_WHO = ("user", "by", "address")


class _Formatter(logging.Formatter):
    """A record may have `fields`, and `private` if its exception's text could quote what a user sent."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at, level, text = format_utc(int(record.created * 1000)), record.levelname.lower(), record.getMessage()
        fields, trace = getattr(record, "fields", {}), self._traceback(record)
        if self._as_json:
            trace_field = {"traceback": trace} if trace else {}
            return json.dumps({"at": at, "level": level, "text": text} | fields | trace_field)
        who = "".join(f" {key}={_as_word(fields[key])}" for key in _WHO if fields.get(key))
        # Indented, so that nothing in an exception's text can pass for a record.
        lines = [f"{at} {level} {text}{who}", *(f"  {line}" for line in trace.splitlines())]
        return "\n".join(map(printable, lines))

    def _traceback(self, record: logging.LogRecord) -> str:
        if not record.exc_info:
            return ""
        if not getattr(record, "private", False):
            return self.formatException(record.exc_info)
        _, error, frames = record.exc_info
        return f"Traceback (most recent call last):\n{''.join(traceback.format_tb(frames))}{type(error).__name__}"


def _as_word(value: str) -> str:
    return value if re.fullmatch(r"[-\w.@:/]+", value) else json.dumps(value)


def log_to_stderr(*, as_json: bool) -> None:
    """Send the program's log to stderr, as a line of text or of JSON for each record."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json))
    # The HTTP server's warnings are about clients, such as one that speaks no HTTP, so anyone could fill the log.
    for name, level in (("jobtracker", logging.INFO), ("uvicorn", logging.ERROR), ("asyncio", logging.ERROR)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)
