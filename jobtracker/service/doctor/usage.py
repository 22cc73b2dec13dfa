"""Checks of the Prometheus that measures cluster jobs: that it answers, and has the series."""

from collections.abc import Iterator

from jobtracker.backends.kubernetes.usage import prometheus_api as api
from jobtracker.backends.kubernetes.usage.series import CPU_SECONDS, GPU_MIB, GPU_UTIL, RSS, WORKING_SET
from jobtracker.config.usage import Usage
from jobtracker.service.doctor.finding import FAIL, OK, WARN, Finding

_CHECK, _TIMEOUT_SECONDS = "usage.prometheus", 10
_REMEDIES = {
    api.REFUSED: "Correct usage.prometheus_headers, or the user and password in the URL.",
    api.UNTRUSTED: "Name the file of its authority's certificate in usage.prometheus_ca, or check the URL's scheme.",
    api.BAD_SETTING: "Check the URL, that usage.prometheus_ca is a file of PEM, and that each header is one line.",
}
_CHECK_THE_URL = "Check that it is running, and that the URL is what comes before /api/v1/query."
_OF_CONTAINERS = 'pod!=""', 'container!=""', 'container!="POD"'


def examine_prometheus(settings: Usage) -> Iterator[Finding]:
    if not settings.prometheus:
        return
    if not settings.interval:
        yield Finding(_CHECK, WARN, "it is not used, as usage.interval is 0", "Set an interval, or remove it.")
        return
    prometheus = api.Prometheus(settings, _TIMEOUT_SECONDS)
    try:
        yield _cadvisor(prometheus, settings)
        yield _dcgm(prometheus)
    except api.PrometheusError as error:
        yield Finding(_CHECK, FAIL, str(error), _REMEDIES.get(str(error), _CHECK_THE_URL))


def _has(prometheus: api.Prometheus, name: str, *matchers: str) -> bool:
    return bool(prometheus.query(f"count({prometheus.selector([name], *matchers)})"))


def _cadvisor(prometheus: api.Prometheus, settings: Usage) -> Finding:
    def has(name: str) -> bool:
        return _has(prometheus, name, *_OF_CONTAINERS) or _has(prometheus, name, 'exported_pod!=""')

    remedy = "Have it scrape each kubelet's /metrics/cadvisor"
    remedy += ", or correct usage.prometheus_labels." if settings.prometheus_labels else "."
    if not has(CPU_SECONDS):
        return Finding(_CHECK, FAIL, f"it answers, but has no {CPU_SECONDS} of any pod's container", remedy)
    if has(RSS):
        return Finding(_CHECK, OK, "it has cAdvisor's series of CPU and memory")
    if has(WORKING_SET):
        return Finding(
            _CHECK, WARN, f"it has no {RSS}, so memory includes some page cache", "Have it keep that series."
        )
    return Finding(_CHECK, FAIL, f"it has neither {RSS} nor {WORKING_SET}, so memory is not measured", remedy)


def _dcgm(prometheus: api.Prometheus) -> Finding:
    lacking = [name for name in (GPU_UTIL, GPU_MIB) if not _has(prometheus, name)]
    if not lacking:
        return Finding(_CHECK, OK, "it has dcgm-exporter's series of GPUs")
    detail = f"it has no {' and no '.join(lacking)}, so GPUs are not fully measured"
    return Finding(_CHECK, WARN, detail, "If the cluster has GPUs, have it scrape NVIDIA's dcgm-exporter.")
