"""What only the submitter's own process knows about a job."""

import os
from contextlib import suppress

from jobtracker.domain.draft import Draft, is_passed_on
from jobtracker.domain.errors import UserError
from jobtracker.domain.times import format_utc, parse_time
from jobtracker.files.home import clock


def begin_in_utc(text: str) -> str:
    """A daemon may be in another time zone, and would read it differently."""
    return format_utc(parse_time(text, clock(), ahead=True))


def folder_of(draft: Draft) -> str | None:
    """The folder that its `code` names. Any other value is left for the check of its keys to refuse."""
    folder = (draft.keys | draft.flags).get("code")
    return str(folder) if isinstance(folder, str | int | float) and str(folder).strip() else None


def from_here(draft: Draft) -> Draft:
    """With this process's folder, PATH and locale, and `begin` in its time zone. Other variables may be secret."""
    kept = {name: value for name, value in os.environ.items() if is_passed_on(name)}
    folder, begin_at = "", None
    with suppress(OSError):
        folder = os.getcwd()
    # A bad time is reported when the keys are checked, with its file and line.
    with suppress(UserError):
        begin = draft.flags.get("begin") or draft.keys.get("begin")
        begin_at = parse_time(begin, clock(), ahead=True) if isinstance(begin, str) else None
    return draft._replace(folder=folder, environment=kept, begin_at=begin_at)
