"""Which source the site's settings choose."""

from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.backends.kubernetes.usage.by_exec import ExecSource
from jobtracker.backends.kubernetes.usage.by_prometheus import PrometheusSource
from jobtracker.backends.kubernetes.usage.collector import Source, UsageCollector
from jobtracker.backends.kubernetes.usage.prometheus_api import Prometheus
from jobtracker.config.usage import Usage
from jobtracker.files.home import Home, clock


def open_collector(api: Api, home: Home, settings: Usage, *, continuous: bool) -> UsageCollector | None:
    """None if measuring is turned off. Nothing is sent, and no thread started, until there is a run to measure."""
    if not settings.interval:
        return None
    source: Source = ExecSource(api, settings.interval, continuous=continuous)
    if settings.prometheus:
        source = PrometheusSource(Prometheus(settings), api.namespace, settings.interval)
    return UsageCollector(home, source, lambda: api.now() or clock(), continuous=continuous)
