"""Cron lines as Vixie cron reads them, clock changes included."""

from collections.abc import Iterator
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.times import to_datetime, to_millis
from jobtracker.domain.units import DAY, Millis

_MACROS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_FORM = "Give minute, hour, day of month, month and weekday, such as '30 2 * * mon-fri', or @daily."


class Cron:
    def __init__(self, line: str, zone: str) -> None:
        self._line = _MACROS.get(line.strip().lower(), line).replace("?", "*")
        try:
            self._zone = ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise UserError(f"--tz: {quote(zone)} is not a time zone. Write it like Europe/Berlin or UTC.") from None
        if len(self._line.split()) != 5 or len(line) > 1000:
            raise UserError(f"--cron: {quote(line)} does not have five fields. {_FORM}")
        try:
            self._ticks(0)
        except (CronSimError, ValueError) as error:
            raise UserError(f"--cron: {quote(line)} is not a cron line ({error}). {_FORM}") from None

    def next_after(self, at: Millis) -> Millis | None:
        return next(self._ticks_after(at), None)

    def latest_between(self, after: Millis, until: Millis, most: int) -> list[Millis]:
        """The last `most` ticks of a period, oldest first, however long the period is."""
        start = next(islice(self._ticks(until, reverse=True), most, None), after)
        return list(takewhile(lambda tick: tick <= until, self._ticks_after(max(after, start - DAY))))[-most:]

    def _ticks_after(self, at: Millis) -> Iterator[Millis]:
        # In the hour that a clock change repeats, a tick can lie before the time that the search starts from.
        return (tick for tick in self._ticks(at) if tick > at)

    def _ticks(self, start: Millis, *, reverse: bool = False) -> Iterator[Millis]:
        return map(to_millis, CronSim(self._line, to_datetime(start).astimezone(self._zone), reverse))
