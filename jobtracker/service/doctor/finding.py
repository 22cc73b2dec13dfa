"""The result of one check."""

from typing import NamedTuple

from jobtracker.domain.errors import TrackerError

OK, WARN, FAIL = "ok", "warn", "fail"


class Finding(NamedTuple):
    check: str
    status: str
    detail: str
    remedy: str | None = None


def failure(check: str, error: TrackerError) -> Finding:
    cause, _, remedy = str(error).rpartition(". ")
    return Finding(check, FAIL, cause or remedy, remedy if cause else None)
