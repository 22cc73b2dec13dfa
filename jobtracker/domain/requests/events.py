"""One event, as `list_events` in `history.py` gives it."""

from typing import TypedDict

from jobtracker.domain.json import Json
from jobtracker.domain.requests import Time


class EventJson(TypedDict):
    """One event of the log. `data` is in the current format, and is empty if the viewer may not see it."""

    seq: int
    stream: str
    version: int
    at: Time
    type: str
    actor: str
    data: Json
