"""The answer to `report`, with the site's rates. It reads the config without the full check, which is slow to load."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jobtracker.config.files import ConfigFile
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.filters import parse_filters
from jobtracker.files.home import clock
from jobtracker.queries.report import report
from jobtracker.service.context import Context

if TYPE_CHECKING:
    from jobtracker.domain.requests.report import Report, ReportQuery

_RATES = ("cpu_hour", "memory_gib_hour", "gpu_hour")


def report_usage(context: Context, query: ReportQuery) -> Report:
    now, rates = clock(), _rates(context.config_file)
    return {"rows": report(context.view, query.get("by", "user"), parse_filters(query, now), rates, now)}


def _rates(config: ConfigFile) -> dict[str, float]:
    rates = config.section("rates")
    for name, rate in rates.items():
        if name not in _RATES or not str(rate).replace(".", "", 1).isdecimal():
            raise UserError(f"{config.path}: rates.{name} is {quote(rate)}. Give numbers for {', '.join(_RATES)}.")
    return {name: float(rate) for name, rate in rates.items()}
