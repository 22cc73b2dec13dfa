"""What jobs have used, in `usage`, `history`, `show`, `why` and `top`."""

import subprocess
import sys
from contextlib import closing

import pytest

from jobtracker import Tracker
from jobtracker.cli.plots import bars, resampled
from jobtracker.domain import events as ev
from jobtracker.domain.errors import UserError
from jobtracker.domain.facts import failure
from jobtracker.domain.states import JobId
from jobtracker.domain.times import format_utc
from jobtracker.domain.units import DAY, GIB, HOUR, MINUTE
from jobtracker.files.home import clock
from jobtracker.queries.job_usage import usage_of
from jobtracker.queries.top import usage_now
from jobtracker.queries.usage_series import MOST_SERIES
from jobtracker.queries.view import StoreView
from jobtracker.service.history import HistoryService
from jobtracker.store.prune import prune
from tests.support import metered
from tests.support.metered import steady

T0 = clock() - DAY
FIGURES = ("cpu_seconds", "mem_peak_bytes", "gpu_percent")
OOM = failure("OutOfMemory", "killed")


def submit(past, **keys):
    return past.submit(at=T0, **{"batch": None, "cpus": 4, "mem": 8 * GIB, "time": 10 * HOUR} | keys)


def usage(view, job_id, now=T0 + DAY, **query):
    return usage_of(view, JobId.parse(str(job_id)), {"series": True, **query}, now)


def figures(job):
    return tuple(job[key] for key in FIGURES)


def listed(lab, **query):
    with lab.context() as context:
        jobs = HistoryService(context).summarize_jobs({"columns": list(FIGURES), **query})["jobs"]
    return {job["id"]: figures(job) for job in jobs}


def test_a_job_is_shown_against_its_request_with_plots_and_flags(lab, past):
    metered.run(past, submit(past, gpus=2), T0, steady(60, 2, GIB, (80, 0), skipped=range(50, 60)))
    job = lab.json("usage", "1")
    assert (figures(job), job["cpu_efficiency"], job["mem_efficiency"]) == ((7200, GIB, 40), 0.5, 0.125)
    assert ([gpu["percent"] for gpu in job["gpus"]], job["series"], job["unmeasured"]) == ([80, 0], None, {})
    text = lab.run("usage", "1").out
    assert "Next time: --cpus 3 --mem 1536Mi --gpus 1 --time 3h\n" in text and "GPU 1 was never seen busy" in text
    assert max(map(len, text.splitlines())) <= 80 and "▆    ▆" in text and "_    _" in text
    assert lab.run("show", "1").out.count("2.00 of 4 CPUs, 1.0 GiB of 8.0 GiB at its peak, GPUs 40% busy") == 1
    with Tracker(home=lab.home.root, config=lab.config) as tracker:
        assert tracker.usage("1") == job


@pytest.mark.slow
def test_it_loads_no_slow_library_and_plots_in_ascii_where_it_must(lab, past):
    metered.run(past, submit(past), T0, steady(60, 4))
    command = [sys.executable, "-X", "importtime", "-m", "jobtracker", "usage", "1", "--series"]
    done = subprocess.run(command, env=lab.env | {"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jobtracker.queries.job_usage" in loaded and not loaded & {"pydantic", "sqlmodel", "kubernetes"}
    assert "|####" in done.stdout and "\\u" not in done.stdout
    assert done.stdout.splitlines()[-1].split() == ["0", "3600", "4.00", "1.0", "GiB"]


def test_a_plot_keeps_peaks_gaps_and_zeros_apart():
    assert resampled([1, 2, 3, 4, 8], [1, 9, None, None, 0], 10, 5, max) == [9, None, 0, 0, None]
    assert bars([100, 50, 1, 0, None], 100, 2) == ["█    ", "██▁_ "]


def test_attempts_are_summed_or_chosen_and_the_advice_is_from_all(lab, past, view):
    at = metered.run(past, submit(past), T0, steady(10, 1, 7 * GIB), outcome=OOM, then=ev.Requeued(mem=16 * GIB))
    metered.run(past, 1, at, steady(20, 2))
    whole, first, second = usage(view, 1), usage(view, 1, attempt=1), usage(view, 1, attempt=2)
    assert list(map(figures, (whole, first, second))) == [
        (3000, 7 * GIB, None),
        (600, 7 * GIB, None),
        (2400, GIB, None),
    ]
    assert [job["series"][0]["attempt"] for job in (whole, first)] == [2, 1]
    assert (first["requested"]["mem_bytes"], "--mem 16Gi" in second["flags"]) == (8 * GIB, True)
    assert whole["advice"][-1]["why"] == "it ran for 30m in its 2 attempts together"
    assert listed(lab) == {"1": figures(whole)}
    with pytest.raises(UserError, match="has no attempt 3; it has had 2 attempts"):
        usage(view, 1, attempt=3)


def test_every_null_has_its_reason(past, view):
    submit(past)
    past.cancel(submit(past), T0)
    past.run(start=T0, end=T0 + HOUR, batch=None)
    metered.start(past, submit(past, gpus=1), T0, [])
    metered.run(past, submit(past, gpus=1, mem=None), T0, steady(5, gpus=(None,)))
    words = ["has not started", "never started", "before jobtracker measured", "so far", None]
    for number, why in enumerate(words, 1):
        job = usage(view, number)
        nulls = {key for key, value in job.items() if value is None}
        assert nulls - {"tasks", "spread", "roles", "reason", "flags", "doubt"} == job["unmeasured"].keys()
        assert why is None or (figures(job) == (None, None, None) and why in job["unmeasured"]["cpu_seconds"])


def test_pruning_takes_the_series_and_leaves_the_totals(past, view):
    metered.run(past, submit(past), T0, steady(30))
    prune(past.store, clock(), "ann", clock(), dry_run=False)
    job = usage(view, 1)
    assert (figures(job), job["series"], "pruned" in job["unmeasured"]["series"]) == ((1800, GIB, None), None, True)


def test_the_series_of_many_pods_are_bounded_and_a_pod_without_samples_is_told_of(lab, past, view):
    metered.run(past, submit(past, nodes=40), T0, *[steady(1)] * 38, steady(1, mem=2 * GIB), [])
    job = usage(view, 1)
    assert (figures(job), len(job["series"])) == ((39 * 60, 2 * GIB, None), MOST_SERIES)
    assert job["unmeasured"]["cpu_seconds"].startswith("in 1 of 40 runs") and "of 40" in job["unmeasured"]["series"]
    assert "These are the first 8 runs" in lab.run("usage", "1").out


def test_an_array_has_a_spread_and_one_line_in_history(lab, past, view, monkeypatch):
    monkeypatch.setattr("jobtracker.queries.usage_tally._RUNS_AT_ONCE", 2)
    submit(past, array="1-3", gpus=1)
    for task, percent in ((1, 10), (2, 90), (3, 20)):
        metered.run(past, f"1_{task}", T0, steady(20, 1, (4 if task == 2 else 1) * GIB, (percent,)))
    job = usage(view, 1)
    assert (job["tasks"], figures(job), job["series"]) == (3, (3600, 4 * GIB, 40), None)
    assert job["spread"]["gpu_percent"] == {"count": 3, "min": 10, "median": 20, "p95": 90, "max": 90, "max_id": "1_2"}
    assert "mem: task 2 peaked at 4.0 GiB" in lab.run("usage", "1").out
    assert (listed(lab), listed(lab, id=["1_3"])) == ({"1": figures(job)}, {"1": (1200, GIB, 20)})
    with pytest.raises(UserError, match="is an array"):
        usage(view, 1, attempt=1)


def test_history_sorts_by_use_with_running_jobs_live_and_unmeasured_ones_last(lab, past):
    metered.run(past, submit(past), T0, steady(10))
    submit(past)
    metered.start(past, submit(past, gpus=1), T0, steady(20, mem=2 * GIB, gpus=(50,)))
    assert listed(lab) == {"3": (1200, 2 * GIB, 50), "2": (None, None, None), "1": (600, GIB, None)}
    assert [list(listed(lab, sort=[key])) for key in ("MaxRSS", "-TotalCPU")] == [["1", "3", "2"], ["3", "1", "2"]]
    lines = lab.run("history", "-o", "id,totalcpu,gpu_percent", "--sort", "cpu_seconds", "--format", "csv").out
    assert lines.split() == ["id,cpu_seconds,gpu_percent", "1,600.0,", "3,1200.0,50.0", "2,,"]


def test_history_as_of_has_only_the_attempts_that_had_ended(lab, past):
    at = metered.run(past, submit(past), T0, steady(10), outcome=OOM, then=ev.Requeued())
    metered.run(past, 1, at + 10 * MINUTE, steady(10, mem=2 * GIB))
    metered.start(past, submit(past), T0, steady(60))
    seen = [listed(lab, as_of=format_utc(T0 + minutes * MINUTE)) for minutes in (5, 15, 25, 35)]
    assert [jobs["1"][:2] for jobs in seen] == [(None, None), (600, GIB), (600, GIB), (1200, 2 * GIB)]
    assert {jobs["2"] for jobs in seen} == {(None, None, None)}


def test_why_gives_the_figures_that_bear_on_the_reason(lab, past):
    metered.run(past, submit(past, mem=None), T0, steady(10, mem=3 * GIB), outcome=OOM)
    metered.run(past, submit(past, gpus=1), T0, steady(30, gpus=(0,)), outcome=failure("Idle", "idle"))
    killed, idle = (lab.run("why", job).out for job in "12")
    assert "measured to hold 3.0 GiB" in killed and "--mem 6Gi" in killed
    assert "0% busy over the attempt, with 30m of idle GPU time" in idle and "1.00 CPUs busy" in idle


def test_top_has_use_now_only_while_the_samples_are_recent(past, view):
    metered.start(past, submit(past, gpus=2, nodes=2), T0, steady(10, 1, GIB, (80, 0)), steady(10, 2, 2 * GIB, (40, 0)))
    metered.start(past, submit(past, gpus=2), T0, steady(10, gpus=(0, 0)))
    metered.start(past, submit(past, gpus=2), T0, steady(10, gpus=(0, None)))
    keys = ("cpus_now", "mem_now_bytes", "gpu_percent_now", "gpu_idle_seconds")
    jobs, later = (usage_now(view, T0 + minutes * MINUTE)["jobs"] for minutes in (10, 13))
    assert [[job[key] for key in keys] for job in jobs] == [[3, 2 * GIB, 30, 0], [1, GIB, 0, 570], [1, GIB, None, None]]
    assert [pod["gpu_percents"] for job in jobs for pod in job["pods"]] == [[80, 0], [40, 0], [0, 0], [0, None]]
    assert {job[key] for job in later for key in keys} == {None} and later[0]["pods"][0]["gpu_percents"] == [None, None]
    assert figures(later[0]) == figures(jobs[0]) == (1800, 2 * GIB, 30)
    assert usage(view, 1, T0 + 13 * MINUTE)["series"][0]["cpus"][-2:] == [1, None]


def test_top_marks_idle_gpus_and_keeps_messages_to_their_owner(lab, past):
    # With so long an interval, the samples stay recent however slowly the test runs.
    samples = [one._replace(interval=HOUR) for one in steady(10, gpus=(0,))]
    metered.start(past, submit(past, gpus=1), clock() - 10 * MINUTE, samples)
    past.add(submit(past), ev.SuspendRequested("until Monday"))
    assert "idle 9m     1.00  1.0 GiB" in lab.run("top", "--by", "job").out
    for viewer, message in (("user1", "until Monday"), ("bob", None)):
        with closing(StoreView(lab.home, viewer)) as view:
            assert usage_now(view, clock())["jobs"][1]["message"] == message
            assert usage(view, 1)["cpu_seconds"] == 600


def test_samples_that_stop_early_are_said_to_cover_only_a_part(past, view):
    metered.start(past, job := submit(past, gpus=1), T0, steady(15, gpus=(50,)))
    metered.end(past, job, T0 + HOUR)
    lacks = usage(view, job)["unmeasured"]
    assert {lacks[key] for key in FIGURES} == {"its samples cover only 25% of its running time"}
