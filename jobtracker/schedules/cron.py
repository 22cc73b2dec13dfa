"""Cron lines as Vixie cron reads them, clock changes included, and the lines of CronJobs."""

import re
from collections.abc import Iterator
from itertools import count, islice, pairwise, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.times import to_datetime, to_millis
from jobtracker.domain.units import DAY, SECOND, Millis, parse_duration

_MACROS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_FORM = "Give minute, hour, day of month, month and weekday, such as '30 2 * * mon-fri', or @daily."


class Cron:
    """The times, or ticks, that a cron line names in a time zone. Those of `@every` count from `origin`."""

    def __init__(self, line: str, zone: str, origin: Millis = 0) -> None:
        self._line = _MACROS.get(line.strip().lower(), line).replace("?", "*")
        self._origin, self._interval = origin // SECOND * SECOND, _interval_of(line)
        try:
            self._zone = ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise UserError(f"--tz: {quote(zone)} is not a time zone. Write it like Europe/Berlin or UTC.") from None
        if self._interval:
            return
        if len(self._line.split()) != 5 or len(line) > 1000:
            raise UserError(f"--cron: {quote(line)} does not have five fields. {_FORM}")
        try:
            self._ticks(0)
        except (CronSimError, ValueError) as error:
            raise UserError(f"--cron: {quote(line)} is not a cron line ({error}). {_FORM}") from None

    def next_after(self, at: Millis) -> Millis | None:
        """None if the line names a day that never comes."""
        return next(self._ticks_after(at), None)

    def latest_between(self, after: Millis, until: Millis, most: int) -> list[Millis]:
        """The last `most` ticks of a period, oldest first, however long the period is."""
        # Go back `most` ticks from the end, and list them forwards from a day earlier, to allow for a clock change.
        start = next(islice(self._ticks(until, reverse=True), most, None), after)
        ticks = self._ticks_after(max(after, start if self._interval else start - DAY))
        return list(takewhile(lambda tick: tick <= until, ticks))[-most:]

    def meets_clock_changes(self, now: Millis) -> bool:
        """Whether it names times of day, and within a year one of them is skipped or comes twice."""
        if self._interval or any(field.startswith("*") for field in self._line.split()[:2]):
            return False
        days = [to_datetime(now + DAY * day).astimezone(self._zone) for day in range(367)]
        for before, after in pairwise(days):
            if before.utcoffset() != after.utcoffset():
                start, end = before.replace(tzinfo=None), after.replace(tzinfo=None)
                for tick in CronSim(self._line, start):
                    if tick > end:
                        break
                    if self._zone.utcoffset(tick) != self._zone.utcoffset(tick.replace(fold=1)):
                        return True
        return False

    def _ticks_after(self, at: Millis) -> Iterator[Millis]:
        # In the hour that a clock change repeats, a tick can lie before the time that the search starts from.
        return (tick for tick in self._ticks(at) if tick > at)

    def _ticks(self, start: Millis, *, reverse: bool = False) -> Iterator[Millis]:
        if step := self._interval:
            latest = start - (start - self._origin) % step
            return count(latest, -step) if reverse else count(max(latest, self._origin) + step, step)
        return map(to_millis, CronSim(self._line, to_datetime(start).astimezone(self._zone), reverse))


def _interval_of(line: str) -> Millis | None:
    macro, _, duration = line.strip().partition(" ")
    if macro != "@every":
        return None
    if not re.fullmatch(r"([0-9.]{1,12}(h|m|s|ms)){1,4}", duration.strip()):
        raise UserError(f"--cron: {quote(line)} has no duration. Write it like '@every 1h30m'.")
    return max(parse_duration(duration) // SECOND, 1) * SECOND


def from_kubernetes(line: str) -> str:
    """The line that gives, under Vixie cron's rules, the days that a CronJob's gives under Kubernetes's.

    Both take a day that matches either the day or the weekday, unless one of the two is a star. For Vixie cron a
    star is what starts with one, such as */5; for Kubernetes it is a list that holds one without a step.
    """
    fields = line.replace("?", "*").split()
    if len(fields) != 5:
        return line
    day, weekday = ("*" if {"*", "*/1"} & set(fields[at].split(",")) else fields[at] for at in (2, 4))
    # Vixie cron's week goes on to 7, a second Sunday.
    weekday = re.sub(r"(^|,)(\w+)/", r"\1\2-6/", weekday)
    if "*" not in (day, weekday):
        day, weekday = day.replace("*", "1-31"), weekday.replace("*", "0-6")
    return " ".join((*fields[:2], day, fields[3], weekday))
