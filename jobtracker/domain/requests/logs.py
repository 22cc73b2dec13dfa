"""Requests for a part of one log, by which the page shows a log of any size. `read_log` gives the bytes themselves."""

from typing import Annotated, Protocol, Required, TypedDict

from jobtracker.domain.requests import Schema, ShortText, route
from jobtracker.domain.requests.history import WholeNumber
from jobtracker.domain.states import JobId

DEFAULT_LINES, MOST_LINES = 300, 1000
MOST_MATCHES, LONGEST_SEARCH = 1000, 200


class RunQuery(TypedDict, total=False):
    """One run of one container, as the job's `attempts` name it."""

    attempt: Required[WholeNumber]
    pod: Required[ShortText]
    container: Required[ShortText]
    run: WholeNumber


class WindowQuery(RunQuery, total=False):
    """With neither `before` nor `after`, the last lines."""

    before: Annotated[WholeNumber, Schema(description="The lines that end at this offset.")]
    after: Annotated[WholeNumber, Schema(description="The lines that begin at this offset.")]
    lines: Annotated[int, Schema(ge=0, le=MOST_LINES, json_schema_extra={"default": DEFAULT_LINES})]


class LineJson(TypedDict):
    """As a terminal would leave it, with no escapes but those for colour. A very long line comes as several."""

    offset: int
    text: str
    marker: Annotated[bool, Schema(description="The line is the tracker's own, and tells of a gap.")]


class LogWindow(TypedDict):
    """Pass the first line's `offset` as `before` for earlier lines, and `next` as `after` for later ones."""

    lines: list[LineJson]
    next: int
    unfinished: Annotated[bool, Schema(description="The first line after `next` takes the place of the last of these.")]
    more: Annotated[bool, Schema(description="Later lines can be read now.")]
    size: Annotated[int, Schema(description="The bytes that were printed, with any that are no longer kept.")]
    ended: Annotated[bool, Schema(description="The attempt is over, and nothing more will be printed.")]
    note: str | None


class SearchQuery(RunQuery, total=False):
    text: Required[Annotated[str, Schema(max_length=4096, description="Plain text, in either case.")]]
    after: WholeNumber


class LogMatches(TypedDict):
    """While there is `more`, pass `next` as `after`."""

    offsets: Annotated[list[int], Schema(description="Of the lines that match.")]
    next: int
    more: bool
    size: int


class LogRequests(Protocol):
    @route("GET /v1/jobs/{id}/logs/window")
    def read_log_window(self, id: JobId, query: WindowQuery) -> LogWindow:
        """Some lines of one log: about 64 KiB at most."""

    @route("GET /v1/jobs/{id}/logs/search")
    def search_log(self, id: JobId, query: SearchQuery) -> LogMatches:
        """Find a text in the lines that a window would give. One request reads 32 MiB, or to about 1,000 matches."""
