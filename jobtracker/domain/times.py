"""Points in time, as people type them and as they are shown."""

import re
from datetime import UTC, datetime, timedelta

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.units import DAY, SECOND, Millis, parse_duration

_DAY_OFFSETS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NAMED_HOURS = {"midnight": "00:00", "elevenses": "11:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
# A year of four digits is left out, as in Slurm: whoever writes 01.03.2026 may well mean March.
_SLURM_DATES = (
    r"([0-9]{2})([0-9]{2})([0-9]{2})?",
    r"([0-9]{1,2})/([0-9]{1,2})(?:/([0-9]{2}))?",
    r"([0-9]{2})\.([0-9]{2})(?:\.([0-9]{2}))?",
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_millis(moment: datetime) -> Millis:
    """A time without a zone is local."""
    return (moment.astimezone(UTC) - _EPOCH) // timedelta(milliseconds=1)


def to_datetime(at: Millis) -> datetime:
    return _EPOCH + timedelta(milliseconds=at)


def format_utc(at: Millis) -> str:
    return to_datetime(at).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str, now: Millis, *, ahead: bool = False) -> Millis:
    """Read a date, a time of day or a duration. A duration counts back from now, or forward if `ahead`."""
    try:
        at = _parse_time(text.strip(), now, ahead)
        # East of Greenwich, 1970-01-01 begins before the epoch.
        if at > -DAY:
            to_datetime(max(at, 0)).astimezone()
            return max(at, 0)
    except (ValueError, OverflowError, KeyError, OSError):
        pass
    raise UserError(
        f"{quote(text)} is not a time. Write it like 2026-03-01, 2026-03-01T09:00, '2026-03-01 09:00 UTC', "
        f"12/25, 09:00, {'tomorrow or now+2h' if ahead else 'yesterday or 2h'}."
    )


def _parse_time(text: str, now: Millis, ahead: bool) -> Millis:
    word = text.lower()
    if word == "now":
        return now
    if match := re.fullmatch(r"(?:now ?)?([-+]) ?(.+)", word):
        span = parse_duration(match[2], bare=SECOND)
        return now + span if match[1] == "+" else now - span
    is_hour = re.match(r"[0-9]{1,2} ?[ap]m\b", word)
    if not is_hour and (match := re.fullmatch(r"([0-9.]+ ?[a-z][0-9a-z. ]*?)( ago)?", word)):
        span = parse_duration(match[1])
        return now + span if ahead and not match[2] else now - span
    zone = None
    if match := re.fullmatch(r"(.+) (UTC|GMT|[A-Z][A-Za-z_]+(?:/[A-Za-z_-]+)+)", text):
        from zoneinfo import ZoneInfo

        word, zone = match[1].lower(), ZoneInfo(match[2])
    word = _on_24_hour_clock(_NAMED_HOURS.get(word, word))
    if moment := _slurm_date(word, to_datetime(now).astimezone(zone), ahead):
        return to_millis(moment.replace(tzinfo=zone))
    match = re.fullmatch(r"(yesterday|today|tomorrow)? ?(?:([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?)?", word)
    if word and match:
        hour, minute, second = (int(field or 0) for field in match.groups()[1:])
        today = to_datetime(now).astimezone(zone)
        moment = today.replace(hour=hour, minute=minute, second=second, microsecond=0, tzinfo=zone)
        # With no day named, a time that lies ahead is tomorrow's if today's has passed.
        passed = ahead and to_millis(moment) <= now
        return to_millis(moment + timedelta(days=_DAY_OFFSETS.get(match[1], int(passed))))
    moment = datetime.fromisoformat(f"{word}-01" if re.fullmatch("[0-9]{4}-[0-9]{2}", word) else word.upper())
    return to_millis(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def _on_24_hour_clock(word: str) -> str:
    match = re.fullmatch(r"(.*[-t a-z])?([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2})?)? ?([ap])m", word)
    if not match or not 1 <= int(match[2]) <= 12:
        return word
    return f"{match[1] or ''}{int(match[2]) % 12 + 12 * (match[4] == 'p'):02}{match[3] or ':00'}"


def _slurm_date(word: str, today: datetime, ahead: bool) -> datetime | None:
    """MM/DD[/YY], MM.DD[.YY] or MMDD[YY], with -HH:MM[:SS] or not. The result has no zone."""
    clock = r"(?:[-t ]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?)?"
    match = next(filter(None, (re.fullmatch(form + clock, word) for form in _SLURM_DATES)), None)
    if not match:
        return None
    month, day, year, hour, minute, second = (int(field or 0) for field in match.groups())
    if match[3]:
        year += 2000
    elif ahead:
        year = today.year + ((month, day) < (today.month, today.day))
    else:
        # The rest of this month counts as this year's, so that a period can end on the month's last day.
        year = today.year - (month > today.month)
    return datetime(year, month, day, hour, minute, second)
