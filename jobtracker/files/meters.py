"""What a container's run has used so far, in a file `NAME.usage` beside its log.

The first line is its `Reading` and each other a point, in JSON, so that little needs parsing to read the totals or add
a sample. Measuring must never get in a job's way, so nothing here raises: a missing or damaged file counts as empty.
A file has one writer at a time.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import cast

from jobtracker.domain.usage.meter import MOST_POINTS, Meter, Point, Reading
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
    return _meter(_lines(log))


def save(log: Log, meter: Meter, earlier: Sequence[bytes] = ()) -> None:
    """`earlier` are the lines of the points before the meter's own."""
    lines = (_encode(meter.reading).encode(), *earlier, *(_encode(point).encode() for point in meter.points), b"")
    with suppress(OSError):
        log.folder.mkdir(parents=True, exist_ok=True)
        replace_file(log.path(_SUFFIX), b"\n".join(lines))


def record(log: Log, source: str, samples: Iterable[Sample]) -> None:
    """Add samples, in order of time. They change no point but the last, unless the series has to be thinned."""
    lines, samples = _lines(log), list(samples)
    earlier = lines[1:-1] if len(lines) + len(samples) <= MOST_POINTS + 1 else []
    meter = _meter(lines[:1] + lines[1 + len(earlier) :])
    kept = earlier if meter.points else []
    for sample in samples:
        meter.add(source, sample)
    save(log, meter, kept)


def _lines(log: Log) -> list[bytes]:
    with suppress(OSError):
        return log.path(_SUFFIX).read_bytes().splitlines()
    return []


def _meter(lines: list[bytes]) -> Meter:
    with suppress(*_UNREADABLE):
        return Meter(_reading(lines[0]), list(map(Point._make, json.loads(b"[%b]" % b",".join(lines[1:])))))
    return Meter()


def _reading(line: bytes) -> Reading:
    found = json.loads(line)
    return cast(Reading, found | {"totals": dict(found["totals"])})
