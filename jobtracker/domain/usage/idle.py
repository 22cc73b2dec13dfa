"""Whether all of an attempt's GPUs are idle, and since when. A GPU that could not be read is not idle."""

from collections.abc import Iterable
from typing import NamedTuple

from jobtracker.domain.times import format_utc
from jobtracker.domain.units import SECOND, Millis
from jobtracker.domain.usage.meter import LONGEST_GAP, Reading

# For a sample to reach the tracker, and for the difference between a node's clock and the cluster's.
_SLACK = 10 * SECOND
_WARNING = "its GPUs have been idle since"


class Idleness(NamedTuple):
    """Every sample from `since` to `until` found every GPU idle. That says nothing of the time after `good_until`."""

    since: Millis
    until: Millis
    good_until: Millis

    @property
    def lasted(self) -> Millis:
        return self.until - self.since


def idleness(runs: Iterable[tuple[Millis, Reading | None]]) -> Idleness | None:
    """`runs` has the start and the reading of each run that holds GPUs."""
    found = []
    for started_at, reading in runs:
        if not reading or "idle_since" not in reading:
            return None
        until = started_at + reading["gpus_at"]
        good_until = until + LONGEST_GAP * reading["interval"] + _SLACK
        found.append(Idleness(started_at + reading["idle_since"], until, good_until))
    if not found:
        return None
    sinces, untils, good_untils = zip(*found, strict=True)
    return Idleness(max(sinces), max(min(untils), max(sinces)), min(good_untils))


def idle_for(readings: Iterable[Reading | None]) -> Millis | None:
    """For how long the GPUs of all these runs had been idle at their latest samples. None if one was not."""
    each = [idleness([(0, reading)]) for reading in readings]
    return min(one.lasted for one in each if one) if each and all(each) else None


def warning_message(since: Millis, ends_at: Millis) -> str:
    """A running job's message, from its warning until that is withdrawn."""
    return f"{_WARNING} {format_utc(since)}; unless it uses them, it is ended at {format_utc(ends_at)}"


def is_warning(message: str) -> bool:
    return message.startswith(_WARNING)
