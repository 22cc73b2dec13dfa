"""What a container's run has used so far, in a file `NAME.usage` beside its log.

The first line is its `Reading` and the second its points, both in JSON, so that the totals are quick to read. Measuring
must never get in a job's way, so nothing here raises: a file that is missing or damaged counts as empty.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import cast

from jobtracker.domain.usage.meter import Meter, Point, Reading
from jobtracker.domain.usage.samples import Sample
from jobtracker.files.archive import Log
from jobtracker.files.home import replace_file

_SUFFIX = "usage"
_UNREADABLE = (OSError, ValueError, TypeError, LookupError)
_encode = json.JSONEncoder(separators=(",", ":")).encode


def read(log: Log) -> Reading | None:
    with suppress(*_UNREADABLE), open(f"{log.folder}/{log.name}.{_SUFFIX}", "rb") as file:
        return _reading(file.readline())
    return None


def load(log: Log) -> Meter:
    with suppress(*_UNREADABLE), open(log.path(_SUFFIX), "rb") as file:
        return Meter(_reading(file.readline()), list(map(Point._make, json.loads(file.readline()))))
    return Meter()


def save(log: Log, meter: Meter) -> None:
    with suppress(OSError):
        log.folder.mkdir(parents=True, exist_ok=True)
        replace_file(log.path(_SUFFIX), f"{_encode(meter.reading)}\n{_encode(meter.points)}\n".encode())


@contextmanager
def changing(log: Log) -> Iterator[Meter]:
    """A file has one writer at a time."""
    yield (meter := load(log))
    save(log, meter)


def record(log: Log, source: str, samples: Iterable[Sample]) -> None:
    """Add samples, in order of time."""
    with changing(log) as meter:
        for sample in samples:
            meter.add(source, sample)


def _reading(line: bytes) -> Reading:
    found = json.loads(line)
    return cast(Reading, found | {"totals": dict(found["totals"])})
