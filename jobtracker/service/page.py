"""The requests that only the web page makes."""

import io
import re
from contextlib import suppress
from datetime import timedelta
from zoneinfo import ZoneInfo

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.filters import FilterTexts
from jobtracker.domain.limits import DEFAULT_PAGE
from jobtracker.domain.requests import page as r
from jobtracker.domain.requests.report import ReportQuery
from jobtracker.domain.states import JobId
from jobtracker.domain.times import format_utc, parse_time, to_datetime
from jobtracker.domain.units import Millis
from jobtracker.files.home import clock
from jobtracker.formats.csv_rows import write_csv
from jobtracker.queries import tasks
from jobtracker.queries.history import SortKey
from jobtracker.service.context import Service
from jobtracker.service.report import report_usage

# A date with no time of day, and perhaps a zone.
_DATE = re.compile(
    r"(?i:(?P<month>[0-9]{4}-[0-9]{2})|[0-9][-/.0-9]*|yesterday|today|tomorrow)(?P<zone> UTC| GMT| \w+/\S+)?"
)


class PageService(Service, r.PageRequests):
    def resolve_period(self, query: r.PeriodQuery) -> r.Period:
        now = clock()
        since = parse_time(query["since"], now) if "since" in query else None
        until = _end_of(query["until"].strip(), now) if "until" in query else None
        if since is not None and until is not None and since > until:
            raise UserError("Since is later than Until. Swap them.")
        first, last = (None if at is None else format_utc(at) for at in (since, until))
        return {"since": first, "until": last, "now": format_utc(now), "time_zone": _time_zone(now)}

    def report_as_csv(self, query: ReportQuery) -> bytes:
        text = io.StringIO()
        if rows := report_usage(self.context, query)["rows"]:
            write_csv(text, rows, list(rows[0]))
        return text.getvalue().encode()

    def task_states(self, id: JobId) -> r.TaskStates:
        tasks.require_array(self.context.view, id)
        return tasks.task_states(self.context.view, id.number)

    def list_tasks(self, id: JobId, query: r.TaskQuery) -> r.TaskTable:
        tasks.require_array(self.context.view, id)
        now, first = clock(), query.get("offset", 0)
        filters = FilterTexts(id=[str(id)], state=[query["state"]] if "state" in query else [])
        sort, part = SortKey.parse(query.get("sort", "id")), slice(first, first + query.get("limit", DEFAULT_PAGE))
        return tasks.task_table(self.context.view, self.context.filters(filters, now), now, sort, part)


def _end_of(text: str, now: Millis) -> Millis:
    """Whoever fills in "until 1 March" on a form means that day too."""
    at = parse_time(text, now)
    if not (date := _DATE.fullmatch(text)):
        return at
    start = to_datetime(at).astimezone(ZoneInfo(date["zone"].strip()) if date["zone"] else None).date()
    try:
        following = (start + timedelta(31)).replace(day=1) if date["month"] else start + timedelta(1)
    except OverflowError:
        raise UserError(f"{quote(text)} is not a time that can end a period. Leave out Until.") from None
    return parse_time(f"{following}{date['zone'] or ''}", now)


def _time_zone(now: Millis) -> str:
    from tzlocal import get_localzone_name

    local = to_datetime(now).astimezone()
    with suppress(LookupError, ValueError, OSError):
        # Where TZ holds a rule and no name, tzlocal gives the machine's zone instead.
        if (name := get_localzone_name()) and local.astimezone(ZoneInfo(name)).utcoffset() == local.utcoffset():
            return name
    offset = local.strftime("%z")
    return f"{offset[:3]}:{offset[3:5]}" if local.utcoffset() else "UTC"
