"""Groupings, order, the total, costs by GPU type and the share of the cluster."""

import csv
import io
import re
from contextlib import closing
from functools import partial

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.facts import Pod, PodState
from jobtracker.domain.filters import JobFilter
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import NO_TASK
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import HOUR
from jobtracker.queries.report import Site, report
from jobtracker.queries.view import StoreView
from jobtracker.store.worklist import CAPACITY_STREAM
from jobtracker.store.writer import Store
from tests.support.busy_site import MEASURED_KEYS
from tests.support.past import record
from tests.support.terminal import on_a_terminal

RELEASED_KEYS = (
    "jobs succeeded failed success_rate cpu_hours memory_gib_hours gpu_hours run_hours failed_hours "
    "median_wait_seconds p95_wait_seconds cost"
).split()
MARCH = ("-S", "2026-03-01", "-E", "2026-04-01")


@pytest.fixture
def spring(lab):
    """In GPU-hours: ann has 4 in February and 8 in March, bob 1,200 in March, and cy none."""
    record(
        lab,
        {"account": "x", "gpus": 4, "gpu_type": "a100", "start": "2026-02-28T23:00", "hours": 3},
        {"user": "bob", "gpus": 8, "node": "n2", "start": "2026-03-10", "hours": 150, "reason": "ExitCode"},
        {"user": "cy", "account": "x", "cpus": 1, "start": "2026-03-20", "hours": 0.25},
    )
    return lab


def column(lab, key, *words):
    return [row[key] for row in lab.json("report", *words)]


def sizes(lab, changes):
    with closing(Store(lab.home)) as store:
        for day, gpus in changes.items():
            with store.transaction("reconciler", parse_time(f"{day} UTC", 0)) as transaction:
                transaction.append_to(CAPACITY_STREAM, ev.CapacityChanged(gpus))


def test_hours_are_cut_at_the_turn_of_a_month(spring):
    rows = spring.json("report", "--by", "month")
    assert [(row["month"], row["jobs"], row["gpu_hours"]) for row in rows] == [("2026-02", 0, 4), ("2026-03", 3, 1208)]


def test_two_groupings_go_by_the_first_and_then_the_second(spring):
    def found(*words):
        return [(*list(row.values())[:2], row["gpu_hours"]) for row in spring.json("report", *words)]

    by_user = [("bob", "2026-03", 1200), ("ann", "2026-02", 4), ("ann", "2026-03", 8), ("cy", "2026-03", 0)]
    assert found("--by", "user,month") == found("--by", "user", "--by", "month") == by_user
    assert [row[1] for row in found("--by", "month, user")] == ["ann", "bob", "ann", "cy"]
    assert found("--by", "account,user") == [(None, "bob", 1200), ("x", "ann", 12), ("x", "cy", 0)]


def test_rows_are_sorted_by_keys_or_headings_with_unknown_values_last(spring):
    orders = {"user": "ann bob cy", "gpu_hours": "cy ann bob", "-CPU-H,-user": "cy bob ann", "success": "bob ann cy"}
    assert {sort: " ".join(column(spring, "user", "--sort", sort)) for sort in orders} == orders
    assert column(spring, "account", "--by", "account", "--sort", "-account") == ["x", None]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("--by user,mnoth", "month"),
        ("--by user,account,month", "one way or two"),
        ("--by day,month", "one way or two"),
        ("--by user,user", "one way or two"),
        ("--sort account", "is not a column"),
        ("--sort jobs --total", "nothing to sort"),
    ],
)
def test_a_wrong_grouping_or_order_is_refused(lab, words, error):
    assert error in lab.run("report", *words.split(), code=2).err


def test_a_table_ends_in_its_total_and_each_column_has_even_decimals(spring):
    heading, *lines = map(str.split, spring.run("report").out.splitlines())
    table = dict(zip(heading, zip(*lines, strict=True), strict=True))
    assert (table["USER"], table["JOBS"]) == (("bob", "ann", "cy", "TOTAL"), ("1", "1", "1", "3"))
    assert table["GPU-H"] == ("1,200.0", "12.0", "0.0", "1,212.0")
    assert table["CPU-H"] == ("0.00", "0.00", "0.25", "0.25")
    assert "SHARE" not in table and "COST" not in table
    assert "TOTAL" not in spring.run("report", "-n").out


def test_a_little_use_is_not_shown_as_none(lab):
    record(lab, {"gpus": 8, "hours": 2000}, {"user": "bob", "gpus": 1, "hours": 0.01})
    assert re.search(r"bob .* <0\.1 ", lab.run("report").out)


def test_json_and_csv_keep_their_rows_and_give_the_total_on_request(spring):
    assert [list(row) for row in spring.json("report")] == [
        ["user", *RELEASED_KEYS, "capacity_share", *MEASURED_KEYS]
    ] * 3
    rows = list(csv.reader(io.StringIO(spring.run("report", "--by", "node", "--format", "csv").out)))
    assert (rows[0], len(rows)) == (["node", *RELEASED_KEYS, "suspect", "capacity_share", *MEASURED_KEYS], 3)
    (total,) = spring.json("report", "--total")
    assert [total[key] for key in ("jobs", "gpu_hours", "median_wait_seconds")] == [3, 1212, 60]
    assert total["success_rate"] == pytest.approx(2 / 3, abs=1e-6)


@pytest.mark.parametrize("by", ["user", "account", "node", "month", "name", "user,day", "node,account"])
@pytest.mark.parametrize("users", [(), ["ann", "bob"]])
def test_a_gpu_type_is_charged_at_its_own_rate(spring, by, users):
    since, now = parse_time("2026-03-01 UTC", 0), parse_time("2026-04-01 UTC", 0)
    with closing(Store(spring.home)) as store, store.transaction("ann", now - 2 * HOUR) as transaction:
        running = transaction.submit(ev.Submitted("uid", "ann", Spec("job", KUBERNETES, gpus=1, gpu_type="t4")))
        pods = ev.PodsChanged((Pod("pod", PodState.RUNNING, node="n3"),))
        transaction.append(running.job(NO_TASK), [ev.AttemptPlanned(), pods, ev.Started(now - 2 * HOUR)])
    record(spring, {"gpus": 2, "gpu_type": "a100", "start": "2026-03-25"})
    site = Site({"gpu_hour": 1}, {"a100": 3, "t4": 0.5, "unused": 9})
    with closing(StoreView(spring.home)) as view:
        found = report(view, by, JobFilter(users=users, since=since), site, now)
    assert found["total"]["cost"] == sum(row["cost"] for row in found["rows"]) == (8 + 2) * 3 + 1200 + 2 * 0.5


def test_rates_come_from_the_config_and_a_bad_one_is_named(spring):
    spring.configure(gpu={"a100": {"rate": 2.5}, "t4": {}}, rates={"gpu_hour": 1})
    assert column(spring, "cost") == [1200, 30, 0]
    spring.configure(gpu={"a100": {"rate": "2,50"}})
    assert "gpu.a100.rate" in spring.run("report", code=2).err


def test_the_share_is_unknown_until_the_clusters_size_is(spring):
    assert column(spring, "capacity_share", *MARCH) == [None] * 3
    spring.configure(limits={"cluster": {"gpus": 10}})
    assert column(spring, "capacity_share", *MARCH) == pytest.approx([1200 / 7440, 8 / 7440, 0])
    assert "16.13%" in spring.run("report", *MARCH).out


@pytest.mark.parametrize("gpus", [2, [0, 3]])
def test_the_share_counts_this_machines_gpus_as_it_does_their_hours(spring, gpus):
    spring.configure(limits={"cluster": {"gpus": 8}}, local={"gpus": gpus})
    assert column(spring, "capacity_share", *MARCH)[0] == pytest.approx(1200 / 7440)


@pytest.mark.parametrize(
    ("changes", "gpu_days"),
    [
        ({"2026-02-01": 10, "2026-03-21": 20}, 20 * 10 + 11 * 20),
        ({"2026-03-01T01:00": 10}, 31 * 10),
        ({"2026-02-01": 10, "2026-03-21": 0}, 20 * 10),
        ({"2026-02-01": 10, "2026-03-21": None, "2026-03-22": 10}, None),
        ({"2026-02-01": 10, "2026-04-01": None}, 31 * 10),
        ({"2026-03-15": 10}, None),
        ({"2026-02-01": 0}, None),
    ],
    ids=["grows", "new store", "shrinks to none", "blind for a day", "blind later", "older store", "no GPUs"],
)
def test_the_share_goes_by_the_sizes_on_record(spring, changes, gpu_days):
    sizes(spring, changes)
    expected = gpu_days and pytest.approx(1208 / (24 * gpu_days))
    assert column(spring, "capacity_share", "--total", *MARCH) == [expected]


def test_each_month_is_measured_against_its_own_time_since_the_first_job(spring):
    sizes(spring, {"2026-02-01": 8})
    # The first job was submitted 61 minutes before March.
    assert column(spring, "capacity_share", "--by", "month") == pytest.approx([4 / (8 * 61 / 60), 1208 / (8 * 744)])
    assert spring.json("report", "--by", "month", "-S", "2026-01-01") == spring.json("report", "--by", "month")


@pytest.mark.parametrize("by", ["user", "account", "node"])
def test_the_work_of_pricing_gpu_types_grows_no_faster_than_the_attempts(lab, by):
    steps = []
    for day in (1, 2):
        record(lab, *({"gpus": 1, "gpu_type": "a100", "start": f"2026-03-0{day}T00:{n:02}"} for n in range(60)))
        with closing(StoreView(lab.home)) as view:
            taken = []
            view.db.set_progress_handler(partial(taken.append, None), 10)
            report(view, by, JobFilter(), Site(gpu_rates={"a100": 2}), parse_time("2026-04-01", 0))
            steps.append(len(taken))
    assert steps[1] < 2.2 * steps[0]


def test_a_daemon_gives_the_same_report(head_node):
    record(head_node, {"gpus": 2}, {"user": "bob", "gpus": 1})
    head_node.configure(limits={"cluster": {"gpus": 8}})
    head_node.daemon()
    token = head_node.run("token", "create").out.strip()
    words = ("report", "--by", "month,user", "--sort", "-user", *MARCH)
    remote = head_node.run(*words, env={"JOBTRACKER_URL": head_node.url, "JOBTRACKER_TOKEN": token}).out
    assert remote == head_node.run(*words).out
    assert [line.split()[1] for line in remote.splitlines()] == ["USER", "bob", "ann", "2"] and "SHARE" in remote


def gpu(hours, busy=0.0, idle=0.0):
    return {"measured": hours * HOUR, "busy": busy * HOUR, "idle": idle * HOUR, "mem_peak": None}


@pytest.fixture
def measured(lab):
    """ann is busy, bob leaves his GPUs idle and half of his hours were not measured, and none of cy's were."""
    cpu = {"cpus_requested": 2, "cpu_time": 30 * HOUR, "cpu_span": 10 * HOUR, "mem_requested": 8, "mem_peak": 2}
    record(
        lab,
        {"gpus": 4, "cpus": 2, "hours": 10, "usage": cpu | {"gpus": [gpu(10, busy=9)] * 4}},
        {"user": "bob", "gpus": 1, "hours": 10, "usage": {"gpus": [gpu(10, busy=1, idle=8)]}},
        {"user": "bob", "gpus": 1, "hours": 10},
        {"user": "cy", "gpus": 8, "hours": 10, "usage": {"gpus_requested": 8, "problems": {"gpu": "no"}}},
    )
    return lab


def test_who_wastes_gpus_is_one_command_and_what_was_not_measured_is_null(measured):
    rows = measured.json("report", "--sort", "-idle_gpu_hours")
    assert [[row[key] for key in ("user", *MEASURED_KEYS)] for row in rows] == [
        ["bob", None, None, 10, 8, 10],
        ["ann", 1.5, 0.25, 90, 0, 40],
        ["cy", None, None, None, None, None],
    ]
    assert column(measured, "user", "--sort", "-GPU-USE") == ["ann", "bob", "cy"]
    (total,) = measured.json("report", "--total", "-E", "2026-03-01T05:00")
    assert [total[key] for key in MEASURED_KEYS] == [1.5, 0.25, 74, 4, 25]


def test_the_table_says_when_only_a_part_of_the_gpu_hours_was_measured(measured):
    done = measured.run("report")
    heading, *lines = map(str.split, done.out.splitlines())
    assert heading[-5:] == ["CPU-EFF", "MEM-EFF", "GPU-USE", "IDLE-H", "READ-H"]
    assert [line[-5:] for line in lines[:2]] == [["-"] * 5, ["150%", "25%", "90%", "0.0", "40.0"]]
    assert "only 36% of the GPU-hours" in done.err and not measured.run("report", "--json").err
    whole = measured.run("report", "-u", "ann")
    assert "IDLE-H" in whole.out and "READ-H" not in whole.out and not whole.err
    assert "IDLE-H" not in measured.run("report", "-u", "cy").out
    assert "no GPU was measured" in measured.run("report", "-u", "cy", "--sort", "-idle_gpu_hours").err


def test_a_narrow_terminal_keeps_the_gpus_figures_and_the_column_that_is_sorted_by(measured):
    *lines, _ = re.sub(r"\x1b\[\d+m", "", on_a_terminal(measured, "report", "--sort", "-gib-h")).splitlines()
    assert {"GIB-H", "GPU-H", "GPU-USE", "IDLE-H"} < set(lines[0].split()) and max(map(len, lines)) <= 80
    assert "…" not in "".join(lines)
