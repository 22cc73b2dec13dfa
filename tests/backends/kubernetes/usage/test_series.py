"""What real sites have in their Prometheus, as the past of a real one."""

from contextlib import closing

import pytest
import urllib3

from jobtracker.backends.kubernetes.usage import alignment, by_prometheus, prometheus_api
from jobtracker.backends.kubernetes.usage.series import CPU_SECONDS, GPU_MIB, GPU_UTIL, RSS, WORKING_SET
from jobtracker.config.usage import Usage
from jobtracker.domain.units import MIB, MINUTE, SECOND
from jobtracker.service.doctor.usage import examine_prometheus
from tests.backends.kubernetes.usage.helpers import NAMESPACE, at, job_with, prometheus_site, raw_pod
from tests.support.prometheus import RealPrometheus

pytestmark = [pytest.mark.needs("prometheus", "promtool"), pytest.mark.slow]
OWN, OTHER = "a" * 64, "b" * 64
# The labels of the exporter's own pod push those of the job's aside, all or some.
LABELLINGS = {
    "honoured": lambda pod: {"pod": pod, "namespace": NAMESPACE, "container": "main"},
    "exported": lambda pod: (
        {"exported_pod": pod, "exported_namespace": NAMESPACE, "exported_container": "main"}
        | {"pod": "dcgm-exporter-x", "namespace": "gpu-operator", "container": "exporter"}
    ),
    "mixed": lambda pod: {"pod": pod, "exported_namespace": NAMESPACE, "namespace": "gpu-operator"},
}


def samples(value, start=15, end=600, step=15):
    return [(at(second), value(second) if callable(value) else value) for second in range(start, end + 1, step)]


def cadvisor(
    pod, cpu=lambda second: 2 * second, mem=100 * MIB, labels=(), names=(CPU_SECONDS, RSS, WORKING_SET), **when
):
    own = {"pod": pod, "namespace": NAMESPACE, "container": "main", "id": f"/kubepods/{OWN}"} | dict(labels)
    own = {key: value for key, value in own.items() if value}
    values = {CPU_SECONDS: cpu, RSS: mem, WORKING_SET: 3 * mem}
    return [(name, own, samples(values[name], **when)) for name in names]


def dcgm(pod, percent, gpu=0, labelling="exported", labels=(), **when):
    own = LABELLINGS[labelling](pod) | {"gpu": str(gpu), "UUID": f"GPU-{gpu}"} | dict(labels)
    when = {"start": 7} | when
    use = [] if percent is None else [(GPU_UTIL, own, samples(percent, **when))]
    return [*use, (GPU_MIB, own, samples(1000 + gpu, **when))]


def past():
    yield from cadvisor("crowded")
    for labels in ({"job": "again"}, {"prometheus_replica": "b"}):
        yield from cadvisor("crowded", labels=labels, start=20, end=590)
    yield from cadvisor("crowded", labels={"id": None, "metrics_path": "/metrics/resource"}, names=[CPU_SECONDS])
    for labels in ({"container": None}, {"container": "POD"}, {"container": "sidecar"}, {"namespace": "theirs"}):
        yield from cadvisor("crowded", lambda second: 9 * second, 900 * MIB, labels, step=5)
    yield from cadvisor("federated", labels=LABELLINGS["exported"]("federated"))
    yield from cadvisor("no-rss", names=[CPU_SECONDS, WORKING_SET])
    yield from cadvisor("twin", labels={"cluster": 'ours "1"'})
    yield from cadvisor("twin", lambda second: 9 * second, labels={"cluster": "theirs"}, step=5)
    yield from cadvisor("reset", lambda second: 2 * (second if second <= 300 else second - 300))
    yield from cadvisor("reused")
    yield from cadvisor("reused", 5000, 900 * MIB, {"id": f"/kubepods/{OTHER}"}, start=-100, end=280, step=5)
    yield from cadvisor(
        "reused-no-id", lambda second: 5000 if second < 60 else 2 * second, labels={"id": None}, start=-90
    )
    yield from cadvisor("restarted", lambda second: min(second, 300), 900 * MIB, {"id": f"/kubepods/{OTHER}"})
    yield from cadvisor("restarted", lambda second: 2 * (second - 300), start=315)
    yield from cadvisor("long", start=60, end=8 * 3600, step=60)
    for labelling in LABELLINGS:
        yield from cadvisor(labelling)
        yield from dcgm(labelling, 80, 0, labelling) + dcgm(labelling, 0, 1, labelling)
        yield from dcgm(labelling, 80, 0, labelling, {"job": "again"}, start=9)
    for pod in ("idle", "dead", "mig", "nan", "blank", "half", "inherited", "burst", "no-dcgm"):
        yield from cadvisor(pod)
    yield from dcgm("idle", 0) + dcgm("dead", 0, end=200) + dcgm("half", 0) + dcgm("no-cadvisor", 50)
    yield from dcgm("mig", None, labels={"GPU_I_ID": "3"}) + dcgm("nan", "NaN") + dcgm("blank", 2147483632)
    yield from dcgm("inherited", 100, start=-98, end=10) + dcgm("inherited", 0, gpu=5) + dcgm("before", 100, gpu=5)
    yield from dcgm("burst", lambda second: 1 if second == 412 else 0)
    yield from cadvisor("seldom", start=120, step=120) + dcgm("seldom", 0, start=100, step=120)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with closing(RealPrometheus(tmp_path_factory.mktemp("prometheus"), past=list(past()))) as prometheus:
        yield prometheus


@pytest.fixture(params=["at once", pytest.param("as it runs", marks=pytest.mark.heavy)])
def measure(request, tmp_path, prometheus):
    """The meter of a pod at 600 s, by a reconciler that comes only then, or by a new one every 40 s."""

    def measure(pod, gpus=0, raw=None, **settings):
        job = job_with(pod, gpus=gpus)
        for seconds in range(40, 601, 40) if request.param == "as it runs" else [600]:
            (site := prometheus_site(tmp_path, prometheus.url, **settings)).read(job, seconds, raw)
        return site.meter(job)

    return measure


@pytest.mark.parametrize("pod", ["crowded", "federated", "reset", "reused", "reused-no-id"])
def test_only_the_runs_own_container_counts_and_only_once(measure, pod):
    meter = measure(pod)
    used = {"cpu_time": 1200 * SECOND, "cpu_span": 600 * SECOND, "mem_peak": 100 * MIB}
    assert meter.reading["totals"] == {"source": "prometheus"} | used
    assert {point.cpus for point in meter.points} == {2}


def test_the_working_set_serves_where_there_is_no_rss(measure):
    assert measure("no-rss").reading["totals"]["mem_peak"] == 300 * MIB


def test_labels_pick_one_cluster_of_several(measure):
    assert measure("twin", prometheus_labels={"cluster": 'ours "1"'}).reading["totals"]["cpu_time"] == 1200 * SECOND


@pytest.mark.parametrize("labelling", LABELLINGS)
def test_each_gpu_is_measured_however_its_pod_is_labelled(measure, labelling):
    meter = measure(labelling, gpus=2)
    busy, idle = meter.reading["totals"]["gpus"]
    assert busy == {"measured": 600 * SECOND, "busy": 480 * SECOND, "idle": 0, "mem_peak": 1000 * MIB}
    assert idle == {"measured": 600 * SECOND, "busy": 0, "idle": 600 * SECOND, "mem_peak": 1001 * MIB}
    assert "idle_since" not in meter.reading and "problems" not in meter.reading["totals"]
    assert all(point.gpu_percent == [80, 0] and point.cpus == 2 for point in meter.points)


@pytest.mark.parametrize(("pod", "latest_start"), [("idle", 15), ("inherited", 90), ("burst", 465)])
def test_an_idle_gpu_is_idle_since_its_last_use(measure, pod, latest_start):
    reading = measure(pod, gpus=1).reading
    assert (412 if pod == "burst" else 0) * SECOND < reading["idle_since"] <= latest_start * SECOND
    assert reading["gpus_at"] == 600 * SECOND


def test_an_exporter_that_has_died_reads_as_unread_though_prometheus_repeats_its_last_value(measure, prometheus):
    repeated = prometheus_api.Prometheus(Usage(prometheus=prometheus.url)).query(
        f'{GPU_UTIL}{{exported_pod="dead"}}', at(480)
    )
    assert repeated[0].samples == [(at(480), 0)]
    meter = measure("dead", gpus=1)
    assert "idle_since" not in meter.reading and meter.points[-1].gpu_percent == [None]
    assert 180 * SECOND <= meter.reading["totals"]["gpus"][0]["idle"] <= 230 * SECOND


@pytest.mark.parametrize(
    ("pod", "gpus", "cause"),
    [
        *((pod, 1, alignment.NO_FIGURE) for pod in ("mig", "nan", "blank")),
        ("no-dcgm", 1, alignment.NO_DCGM),
        ("half", 2, alignment.NO_DCGM),
    ],
)
def test_a_gpu_that_cannot_be_read_is_not_idle_and_says_why(measure, pod, gpus, cause):
    reading = measure(pod, gpus).reading
    assert "idle_since" not in reading and reading["totals"]["gpus"][-1]["measured"] == 0
    assert (reading["totals"]["problems"], reading["totals"]["cpu_time"]) == ({"gpu": cause}, 1200 * SECOND)


def test_gpus_are_measured_without_cadvisor(measure):
    totals = measure("no-cadvisor", gpus=1).reading["totals"]
    assert totals["gpus"][0]["busy"] == totals["gpus"][0]["measured"] / 2 > 280 * SECOND
    assert totals["problems"] == dict.fromkeys(("cpu", "mem"), alignment.NO_CADVISOR) and "cpu_time" not in totals


def test_a_pod_with_no_series_has_no_figure(measure):
    assert measure("unknown").reading["totals"] == {"problems": dict.fromkeys(("cpu", "mem"), alignment.NO_CADVISOR)}


def test_samples_have_the_scrapes_cadence_where_that_is_longer(measure):
    reading = measure("seldom", gpus=1).reading
    assert reading["interval"] == 2 * MINUTE and reading["idle_since"] == 2 * MINUTE


def test_each_run_of_a_restarted_container_has_its_own_figures(tmp_path, prometheus):
    site, job = prometheus_site(tmp_path, prometheus.url), job_with("restarted", runs=[(0, 300), (300, 600)])
    last = {"terminated": {"containerID": f"containerd://{OTHER}"}}
    site.read(job, 700, raw_pod(restartCount=1, containerID=f"containerd://{OWN}", lastState=last))
    used = [(site.totals(job, run)["cpu_time"], site.totals(job, run)["mem_peak"]) for run in (0, 1)]
    assert used == [(300 * SECOND, 900 * MIB), (600 * SECOND, 100 * MIB)]


@pytest.mark.parametrize("limit", [(by_prometheus, "_BUDGET", 180 * MINUTE), (prometheus_api, "MOST_BYTES", 20_000)])
def test_a_long_past_is_filled_in_by_parts(tmp_path, prometheus, server, monkeypatch, limit):
    monkeypatch.setattr(*limit)
    server.answer = lambda form: (200, urllib3.request("GET", f"{prometheus.url}/api/v1/query", fields=form).data)
    site, job = prometheus_site(tmp_path, server.url), job_with("long", runs=[(0, 8 * 3600)])
    assert site.read(job, 30 * 3600)["cpu_time"] == 16 * 3600 * SECOND
    assert sum(point.span for point in site.meter(job).points) > 7.9 * 3600 * SECOND
    assert len({form["time"] for _, form in server.requests}) > 2


def test_doctor_says_which_series_are_missing(prometheus, monkeypatch):
    def findings(**settings):
        return [(one.status, one.detail) for one in examine_prometheus(Usage(prometheus=prometheus.url, **settings))]

    query = prometheus_api.Prometheus.query
    monkeypatch.setattr(prometheus_api.Prometheus, "query", lambda self, asked: query(self, asked, at(600)))
    assert [status for status, _ in findings()] == ["ok", "ok"]
    (failed, of_cpu), (warned, of_gpus) = findings(prometheus_labels={"cluster": "misspelt"})
    assert (failed, warned) == ("fail", "warn") and CPU_SECONDS in of_cpu and GPU_UTIL in of_gpus
