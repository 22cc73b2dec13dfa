"""What to ask for next time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtracker.domain.states import NO_TASK, State
from jobtracker.domain.units import GIB, HOUR, MIB, MINUTE, parse_duration, parse_size
from jobtracker.domain.usage.advice import Asked, advise, round_limit, round_size
from jobtracker.domain.usage.advice_flags import sbatch_flags, submit_flags
from jobtracker.domain.usage.evidence import MeasuredAttempt, evidence_of
from jobtracker.domain.usage.meter import Meter
from jobtracker.domain.usage.samples import GpuSample, Sample
from tests.support.metered import steady

ASKED = Asked(cpus=8, mem=16 * GIB, gpus=0, time_limit=10 * HOUR)
TWO_GPUS = ASKED._replace(cpus=2, mem=2 * GIB, gpus=2, time_limit=2 * HOUR)


def attempt(samples, reason=None, asked=ASKED, elapsed=None, source="cgroup"):
    meter = Meter()
    for sample in samples:
        meter.add(source, sample)
    run = meter.reading["totals"] | ({"gpus_requested": asked.gpus} if asked.gpus else {})
    return MeasuredAttempt(1, reason, elapsed or samples[-1].offset, asked.mem, reason == "OutOfMemory", [run]), meter


def advised(samples, state=State.SUCCEEDED, reason=None, *, asked=ASKED, elapsed=None, pruned=False):
    one, meter = attempt(samples, reason, asked, elapsed)
    gpus = {(0, index): gpu for index, gpu in enumerate(one.runs[0].get("gpus", ()))}
    return advise(asked, [evidence_of(NO_TASK, state, reason, [one])], gpus, [] if pruned else meter.points)


def with_burst(samples):
    """Its second sample has seven more CPUs busy."""
    return [one._replace(cpu_time=one.cpu_time + 7 * one.interval * bool(place)) for place, one in enumerate(samples)]


def holding(samples):
    return [one._replace(gpus=[GpuSample(90, GIB), GpuSample(0, GIB)]) for one in samples]


FLAGS = {
    "lowers all, with headroom": (advised(steady(60)), "--cpus 1 --mem 1536Mi --time 3h"),
    "keeps CPUs for a burst": (advised(with_burst(steady(60))), "--mem 1536Mi --time 1h30m"),
    "allows for bursts that it cannot see": (advised(steady(60), pruned=True), "--cpus 2 --mem 1536Mi --time 3h"),
    "keeps CPUs if fewer could miss the limit": (
        advised(steady(360), pruned=True, asked=ASKED._replace(time_limit=8 * HOUR)),
        "--mem 1536Mi",
    ),
    "leaves a good fit alone": (advised(steady(360, 7.5, 11 * GIB)), ""),
    "raises near misses": (advised(steady(570, 8, 15 * GIB)), "--mem 20Gi --time 18h"),
    "raises CPUs that were not enforced": (advised(steady(360, 12, 11 * GIB)), "--cpus 12"),
    "takes no start for work": (
        advised([Sample(200, 30_000, 190, MIB)], State.FAILED, "ExitCode", asked=ASKED._replace(cpus=0.25)),
        "",
    ),
    "doubles memory, whatever the samples saw": (advised(steady(60), State.FAILED, "OutOfMemory"), "--mem 32Gi"),
    "doubles time": (advised(steady(600), State.TIMEOUT, "TimeLimit"), "--time 1d"),
    "drops the last GPU": (
        advised(steady(60, 2, 1400 * MIB, (90, 0)), asked=TWO_GPUS._replace(time_limit=90 * MINUTE)),
        "--gpus 1",
    ),
}
DOUBTS = {
    "has not ended": advised(steady(60), State.RUNNING),
    "did not succeed": advised(steady(60), State.FAILED, "ExitCode"),
    "with 2 samples": advised(steady(1)),
    "too short to tell": advised(steady(5), pruned=True),
    "too little of it": advised(steady(10), elapsed=HOUR),
    "long gaps": advised(steady(60, skipped=range(20, 100))),
    "was not measured": advised([], elapsed=HOUR),
}


@pytest.mark.parametrize(("found", "flags"), FLAGS.values(), ids=list(FLAGS))
def test_it_gives_round_values(found, flags):
    assert submit_flags(found.advice) == flags


@pytest.mark.parametrize("doubt", DOUBTS)
def test_nothing_is_lowered_in_doubt(doubt):
    assert (DOUBTS[doubt].advice, doubt in DOUBTS[doubt].doubt) == ([], True)


@pytest.mark.parametrize(
    ("samples", "state", "words"),
    [
        (steady(60, gpus=(0, 90)), State.SUCCEEDED, "GPU 0 was never"),
        (holding(steady(60)), State.SUCCEEDED, "GPU 1 was never"),
        (steady(60, gpus=(0, 0)), State.RUNNING, "GPUs 0, 1 were never"),
        (steady(60, gpus=(0, None)), State.SUCCEEDED, "GPU 0 was never"),
        (steady(60, gpus=(5, 9)), State.SUCCEEDED, "were 7% busy"),
    ],
    ids=["a later one is used", "it holds memory", "still running", "one is unread", "hardly used"],
)
def test_gpus_that_may_be_needed_are_named_but_kept(samples, state, words):
    (found,) = (one for one in advised(samples, state, asked=TWO_GPUS).advice if one["key"] == "gpus")
    assert (found["value"], words in found["why"]) == (None, True)


def test_a_retry_with_more_memory_sets_the_floor():
    killed, (retried, _) = (
        attempt(steady(20), "OutOfMemory")[0],
        attempt(steady(20), asked=ASKED._replace(mem=24 * GIB)),
    )
    found = advise(ASKED, [evidence_of(NO_TASK, State.SUCCEEDED, None, [killed, retried])], {})
    assert "--mem 24Gi" in submit_flags(found.advice)


def test_a_job_that_continues_at_its_limit_keeps_that_limit():
    attempts = [attempt(steady(20), "TimeLimit")[0], attempt(steady(10))[0]]
    assert "--time" not in submit_flags(advise(ASKED, [evidence_of(NO_TASK, "SUCCEEDED", None, attempts)], {}).advice)


def test_an_array_is_fitted_to_its_hungriest_task_once_all_have_run():
    tasks = [evidence_of(n, "SUCCEEDED", None, [attempt(steady(20, mem=n * GIB))[0]]) for n in (1, 5, 2)]
    assert {"key": "mem", "value": "7Gi", "why": "task 5 peaked at 5.0 GiB"} in advise(ASKED, tasks, {}).advice
    assert advise(ASKED, tasks, {}, unstarted=1) == ([], "some of its tasks have not run to their end")


def test_sbatch_gets_its_own_flags_and_never_less_memory_through_fewer_cpus():
    asked = ASKED._replace(tasks=2)
    found = advised(steady(60, 2.5, 11 * GIB), asked=asked).advice
    assert sbatch_flags(found, asked) == "--cpus-per-task=2 --mem=16G --time=03:00:00"
    assert "--cpus-per-task=2 --mem-per-cpu=4G" in sbatch_flags(found, asked, {"SLURM_MEM_PER_CPU": "2048"})


@given(st.integers(1, 2**42), st.integers(1, 10**10))
def test_rounding_never_goes_down_or_far_up(size, span):
    assert size <= round_size(size) <= max(1.5 * size, 256 * MIB)
    assert span <= round_limit(span) <= max(1.5 * span, 10 * MINUTE)


@given(st.integers(1, 40), st.floats(0, 8), st.integers(MIB, 16 * GIB), st.sampled_from(State))
def test_a_value_always_covers_what_was_used(minutes, cpus, mem, state):
    values = {one["key"]: one["value"] for one in advised(steady(minutes, cpus, mem), state).advice}
    assert parse_size(values.get("mem", "16G")) > 1.1 * mem
    assert parse_duration(values.get("time", "10h")) >= 1.5 * minutes * MINUTE
    assert int(values.get("cpus", 8)) >= cpus - 0.11


@pytest.mark.parametrize(("source", "size"), [("cgroup", "1536Mi"), ("processes", "6Gi"), ("prometheus", "6Gi")])
def test_room_is_left_for_shared_memory_that_the_source_cannot_see(source, size):
    one, meter = attempt(steady(60), source=source)
    jobs = [evidence_of(NO_TASK, State.SUCCEEDED, None, [one])]
    (mem,) = (one for one in advise(ASKED._replace(shm=4 * GIB), jobs, {}, meter.points).advice if one["key"] == "mem")
    assert (mem["value"], "would not show" in mem["why"]) == (size, source != "cgroup")
