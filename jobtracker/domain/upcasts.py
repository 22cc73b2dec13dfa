"""Bring the data of an event that an earlier release stored into today's shape. Every reader of events does this.

An upcast changes an event's data and never its type, so a query may choose events by type before it upcasts them.
Commands that only read import this module, so it knows nothing of the event classes.
"""

from collections.abc import Callable

from jobtracker.domain.json import Json

# By event type: the functions that take its data from format 1 to 2, from 2 to 3, and so on.
UPCASTS: dict[str, list[Callable[[Json], Json]]] = {}


def current_format(event_type: str) -> int:
    """The format in which this release stores events of this type."""
    return len(UPCASTS.get(event_type, ())) + 1


def upcast(event_type: str, data_format: int, data: Json) -> Json:
    """The data in the current format. Data in a newer format than that is returned as it is."""
    for step in UPCASTS.get(event_type, ())[data_format - 1 :]:
        data = step(data)
    return data
