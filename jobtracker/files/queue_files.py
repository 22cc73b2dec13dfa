"""What the reconciler knows of the queue and the nodes, left in the store's folder for the commands that read.

Both files are caches. One that is missing or damaged reads as empty.
"""

import json
from contextlib import suppress
from typing import Any, TypedDict, cast

from jobtracker.domain.json import Json
from jobtracker.domain.units import Millis
from jobtracker.files.home import Home, replace_file

_QUEUE, _NODES = "queue.json", "nodes.json"


class QueueState(TypedDict, total=False):
    """Jobs are given by their ids."""

    # What users' turns go by.
    usage: dict[str, float]
    # The jobs that go before all others of their priority, and those of them that others have been let past,
    # in that order.
    first: list[str]
    passed: list[str]
    # The jobs that keep their turn while they wait in the cluster.
    offers: list[str]
    # When jobs start at the latest.
    starts: dict[str, Millis]


def read_queue(home: Home) -> QueueState:
    return cast(QueueState, _read(home, _QUEUE))


def write_queue(home: Home, state: QueueState) -> None:
    _write(home, _QUEUE, state)


def read_nodes(home: Home, since: Millis) -> list[Json] | None:
    """Each with its `name`, `allocatable`, `labels`, `usable` and `taken`. None unless they were read since then."""
    found = _read(home, _NODES)
    return found.get("nodes") if found.get("at", 0) >= since else None


def write_nodes(home: Home, nodes: list[Json], now: Millis) -> None:
    _write(home, _NODES, {"at": now, "nodes": nodes})


def _read(home: Home, name: str) -> Json:
    try:
        return dict(json.loads((home.root / name).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _write(home: Home, name: str, content: Any) -> None:
    with suppress(OSError):
        replace_file(home.root / name, json.dumps(content).encode())
