import json
import random

import pytest

from jobtracker.domain.units import DAY, GIB, MIB, SECOND
from jobtracker.domain.usage.idle import idle_for
from jobtracker.domain.usage.meter import MOST_POINTS, Meter
from jobtracker.domain.usage.samples import GpuSample, Sample, read_gpus
from jobtracker.domain.usage.totals import added_up
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home

EVERY = 30 * SECOND


def meter_of(*percents):
    """Each is one sample: the GPUs' use, None for a failed reading, or "skip" for one that was never taken."""
    meter = Meter()
    for turn, use in enumerate(percents, 1):
        if use != "skip":
            gpus = [GpuSample(percent, MIB) for percent in use or ()]
            meter.add("cgroup", Sample(turn * EVERY, EVERY, gpus=gpus, problems={} if use else {"gpu": "it failed"}))
    return meter


@pytest.mark.parametrize("seed", range(3))
def test_a_long_series_stays_bounded_and_keeps_its_peak_and_its_mean(seed):
    chance, meter, cpu_time, mems = random.Random(seed), Meter(), 0, []
    for offset in range(EVERY, 2 * DAY + 1, EVERY):
        cpu_time += chance.randrange(4 * EVERY)
        mems.append(chance.randrange(GIB))
        meter.add("cgroup", Sample(offset, EVERY, cpu_time, mems[-1], gpus=[GpuSample(chance.randrange(101), 0)]))
        assert len(meter.points) <= MOST_POINTS
    points, totals = meter.points, meter.reading["totals"]
    assert len(points) >= MOST_POINTS // 2 - 1 and sum(point.span for point in points) == 2 * DAY
    assert max(point.mem for point in points) == totals["mem_peak"] == max(mems)
    assert sum(point.cpus * point.span for point in points) == pytest.approx(totals["cpu_time"], rel=0.01)
    busy = sum(point.gpu_percent[0] * point.span for point in points) / 100
    assert busy == pytest.approx(totals["gpus"][0]["busy"], rel=0.01)


def test_a_file_that_gets_its_samples_a_few_at_a_time_equals_one_that_got_them_at_once(tmp_path):
    chance, logs = random.Random(0), [Log(Home(tmp_path), "1-abc", 1, pod, "main") for pod in "ab"]
    samples = [Sample(turn * EVERY, EVERY, turn * 999, chance.randrange(GIB)) for turn in range(1, 3 * MOST_POINTS)]
    meters.record(logs[0], "cgroup", samples)
    while samples:
        meters.record(logs[1], "cgroup", samples[: (count := chance.randint(1, 3))])
        del samples[:count]
    assert logs[0].path("usage").read_bytes() == logs[1].path("usage").read_bytes()
    assert MOST_POINTS // 3 < len(meters.load(logs[1]).points) <= MOST_POINTS


def test_a_sample_that_is_read_again_counts_once():
    meter = meter_of([50], [50])
    before = json.dumps(meter.reading)
    assert not meter.add("cgroup", Sample(EVERY, EVERY, gpus=[GpuSample(50, 0)]))
    assert json.dumps(meter.reading) == before


@pytest.mark.parametrize(
    ("percents", "intervals"),
    [
        ([[0, 0], [0, 0], [0, 0]], 2),
        ([[0, 0], [0, 1], [0, 0]], 0),
        ([[0, 0], [0, 0], [90, 0]], None),
        ([[0, 0], [0, 0], [0, None]], None),
        ([[0, 0], [0, 0], None], None),
        ([[0, 0], None, [0, 0], [0, 0]], 1),
        ([[0, 0], "skip", "skip", "skip", [0, 0], [0, 0]], 1),
        ([[0, 0], [0], [0]], None),
    ],
)
def test_gpus_are_idle_only_while_every_one_is_read_and_idle(percents, intervals):
    assert idle_for([meter_of(*percents).reading]) == (None if intervals is None else intervals * EVERY)


def test_one_pod_that_is_busy_or_unread_keeps_the_job_from_being_idle():
    idle = meter_of([0], [0]).reading
    assert [idle_for([idle, other]) for other in (idle, meter_of([5]).reading, None)] == [EVERY, None, None]


def test_time_that_was_not_sampled_is_neither_busy_nor_idle():
    used = added_up([meter_of([100], None, "skip", "skip", "skip", "skip", [0]).reading["totals"]])
    assert (used.gpu_measured, used.gpu_idle, used.gpu_percent) == (2 * EVERY, EVERY, 50)


def test_what_was_not_measured_is_none():
    runs = [meter_of(None).reading["totals"] | {"gpus_requested": 1}, {"cpu_time": 5, "cpu_span": 10}]
    used = added_up(runs)
    assert (used.mem_peak, used.gpu_percent, used.cpu_efficiency, used.cpu_time) == (None, None, None, 5)


@pytest.mark.parametrize(
    "figures",
    [{"offset": 10**18}, {"interval": 10**12}, {"cpu_time": 10**15}, {"mem": 10**19}, {"gpus": [GpuSample(0, 10**15)]}],
)
def test_an_impossible_sample_is_left_out(figures):
    meter = Meter()
    assert not meter.add("cgroup", Sample(EVERY, EVERY)._replace(**figures)) and meter.reading == {"totals": {}}


def test_the_page_cache_is_taken_off_a_peak_even_after_it_has_shrunk():
    meter = Meter()
    meter.add("cgroup", Sample(EVERY, EVERY, mem=GIB, mem_peak=9 * GIB, cache=7 * GIB))
    meter.add("cgroup", Sample(2 * EVERY, EVERY, mem=GIB, mem_peak=9 * GIB, cache=MIB))
    assert meter.reading["totals"]["mem_peak"] == 2 * GIB


@pytest.mark.parametrize(
    ("lines", "percents", "problem"),
    [
        (["97, 512", "0, 4", ""], [97, 0], ""),
        (["[N/A], 512", "0, [N/A]"], [None, 0], "no figure"),
        (["0, 4", "Unable to determine the device handle for GPU1: Unknown Error"], [], "shows 1 GPUs"),
        (["0, 4"] * 8, [], "shows 8 GPUs"),
        (["4294967295, 1", "-1, 1"], [None, None], "no figure"),
    ],
)
def test_nvidia_smi_is_believed_only_for_as_many_gpus_as_the_job_has(lines, percents, problem):
    gpus, problems = read_gpus(lines, 2)
    assert [gpu.percent for gpu in gpus] == percents
    assert problem in problems["gpu"] if problem else not problems


@pytest.mark.parametrize("content", [b"", b"\0" * 100, b"[]\n[]\n", b'{"totals": 3}\n', b'{"tot'])
def test_a_damaged_file_counts_as_empty_and_is_written_afresh(tmp_path, content):
    log = Log(Home(tmp_path), "1-abc", 1, "pod", "main")
    meters.save(log, meter_of([0]))
    log.path("usage").write_bytes(content)
    assert meters.read(log) is None
    meters.record(log, "cgroup", [Sample(EVERY, EVERY, cpu_time=7)])
    assert meters.read(log)["totals"]["cpu_time"] == 7
