"""Failures that are told to the user in one message, which names the cause and the remedy."""

from collections.abc import Iterable, Sequence


class TrackerError(Exception):
    """Its message ends with the remedy. Pass `remedy` separately if `doctor` should print it on its own line."""

    exit_code = 1

    def __init__(self, cause: str = "", remedy: str | None = None) -> None:
        super().__init__(f"{cause}. {remedy}" if remedy else cause)
        self.cause, self.remedy = cause, remedy


class UserError(TrackerError, ValueError):
    """Bad input. It is a ValueError so that pydantic reports it against the key at fault."""

    exit_code = 2


class NotFoundError(UserError):
    pass


class NotRunningError(UserError):
    """A session needs a job that runs."""


class QueueFullError(UserError):
    """The same request will pass once enough jobs have started."""


class DeniedError(TrackerError):
    """The caller may not do this."""


class DaemonAwayError(TrackerError):
    """No whole answer came from the daemon, for a cause that may pass. `detail` is that cause, in a few words."""

    def __init__(self, cause: str = "", remedy: str | None = None, *, detail: str = "") -> None:
        super().__init__(cause, remedy)
        self.detail = detail


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def no_such_job(job_id: object) -> NotFoundError:
    return NotFoundError(f"There is no job {job_id}. `jobtracker history` lists the jobs.")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    names = sorted(known)
    if match := nearest(word, names):
        return f"Did you mean '{match}'?"
    return f"Use one of: {', '.join(names)}." if names else "There are none yet, so add it first."


def quote(value: object) -> str:
    """A user's value, short and escaped, for an error message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def some_of(names: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """As in "1, 2, 3 and 40 more"."""
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def describe_failure(failure: Exception) -> str:
    """The last words of a command."""
    if isinstance(failure, TrackerError):
        return str(failure)
    if isinstance(failure, OSError):
        place = failure.filename or "Cannot go on"
        return f"{place}: {failure.strerror or failure}. Check the disk's room and permissions."
    return f"This is a fault in jobtracker ({type(failure).__name__}: {failure}). JOBTRACKER_DEBUG=1 shows where."
