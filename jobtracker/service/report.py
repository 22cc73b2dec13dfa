"""The answer to `report`, with the site's rates. It reads the config without the full check, which is slow to load."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from jobtracker.config.files import ConfigFile
from jobtracker.domain.errors import UserError, quote
from jobtracker.files.home import clock
from jobtracker.queries.report import Site, report
from jobtracker.service.context import Context

if TYPE_CHECKING:
    from jobtracker.domain.requests.report import Report, ReportQuery

_RATES = ("cpu_hour", "memory_gib_hour", "gpu_hour")


def report_usage(context: Context, query: ReportQuery) -> Report:
    now, site = clock(), _site(context.config_file)
    return report(context.view, query.get("by", "user"), context.filters(query, now), site, now, query.get("sort", ()))


def _site(config: ConfigFile) -> Site:
    if unknown := sorted(config.section("rates").keys() - _RATES):
        raise UserError(f"{config.path}: {quote(unknown[0])} is not a rate. Give numbers for {', '.join(_RATES)}.")
    rates = {name: _amount(config, "rates", name) for name in config.section("rates")}
    gpu_rates = {name: _amount(config, "gpu", name, "rate") for name in config.section("gpu")}
    listed = config.section("local").get("gpus")
    local_gpus = len(listed) if isinstance(listed, list) else int(_amount(config, "local", "gpus") or 0)
    return Site(_given(rates), _given(gpu_rates), _amount(config, "limits", "cluster", "gpus"), local_gpus)


def _given(amounts: dict[str, float | None]) -> dict[str, float]:
    return {name: amount for name, amount in amounts.items() if amount is not None}


def _amount(config: ConfigFile, *keys: str) -> float | None:
    """The number under these keys, or None if it is not set."""
    value: Any = config.data
    for depth, key in enumerate(keys):
        if not isinstance(value, dict):
            name = ".".join(keys[:depth])
            raise UserError(f"{config.path}: {name} is not a table. Write it as [{name}].")
        if (value := value.get(key)) is None:
            return None
    try:
        if 0 <= (amount := float(str(value))) < math.inf:
            return amount
    except ValueError:
        pass
    raise UserError(f"{config.path}: {'.'.join(keys)} is {quote(value)}. Give a number, 0 or more.")
