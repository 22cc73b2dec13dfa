"""A job as its submitter gave it, before any default or check. It is plain JSON, so it can be sent to a daemon."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from jobtracker.domain.errors import UserError
from jobtracker.domain.json import Json
from jobtracker.domain.times import parse_time


def is_passed_on(variable: str) -> bool:
    """Whether a local job gets this variable of its submitter's without being asked."""
    return variable in ("PATH", "LANG", "LANGUAGE") or variable.startswith("LC_")


class Draft(NamedTuple):
    """`keys` come from a job file or the Python API, and `flags` from the command line, which overrides them."""

    keys: Json
    flags: Json
    # The manifest of the job itself, followed by the objects that came with it.
    manifests: list[Json]
    # For error messages: the file, and the line of each dotted key.
    origin: str
    lines: dict[str, int]
    # For local jobs: the submitter's folder, PATH and locale. The folder is "" if it has been deleted.
    folder: str | None
    environment: dict[str, str]
    # Its `begin`, as read in the submitter's own time zone.
    begin_at: int | None = None
    # Used unless a key names the job, such as the file name of its script.
    default_name: str | None = None

    @classmethod
    def of(cls, keys: Json | None = None, origin: str = "the job") -> "Draft":
        """A draft with only these keys."""
        return cls(keys=keys or {}, flags={}, manifests=[], origin=origin, lines={}, folder=None, environment={})

    def from_here(self) -> "Draft":
        """Adds this process's folder, PATH and locale, and `begin` in its time zone. Other variables may be secret."""
        kept = {name: value for name, value in os.environ.items() if is_passed_on(name)}
        folder, begin_at = "", None
        with suppress(OSError):
            folder = os.getcwd()
        # A bad time is reported when the keys are checked, with its file and line.
        with suppress(UserError):
            begin = self.flags.get("begin") or self.keys.get("begin")
            begin_at = parse_time(begin, time.time_ns() // 1_000_000, ahead=True) if isinstance(begin, str) else None
        return self._replace(folder=folder, environment=kept, begin_at=begin_at)

    @property
    def request(self) -> Json:
        """What was asked for. It is stored beside the resolved spec, and a repeated `key` is compared by it."""
        parts = {"keys": self.keys, "flags": self.flags, "manifests": self.manifests}
        return {name: part for name, part in parts.items() if part}
