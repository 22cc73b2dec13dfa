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
    return Finding(check, FAIL, error.cause, error.remedy or "Correct that, and run `jobtracker doctor` again.")
