import json
from contextlib import closing

import pytest
from freezegun import freeze_time

from jobtracker.client.connection import Connection
from jobtracker.config.model import Config
from jobtracker.domain.draft import Draft
from jobtracker.domain.times import format_utc, parse_time
from jobtracker.files.home import clock
from jobtracker.schedules.cron import Cron, from_kubernetes
from jobtracker.schedules.ticker import Ticker
from jobtracker.store import bulk
from jobtracker.store.writer import Store
from tests.support.lab import eventually

TICKS = {
    "day of month or weekday": ("0 0 13 * fri", "UTC", "2026-04-09", ["04-10T00:00", "04-13T00:00", "04-17T00:00"]),
    "weekday 0 is Sunday": ("0 0 * * 0", "UTC", "2026-04-09", ["04-12T00:00"]),
    "a skipped hour runs at once": ("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00", ["03-29T01:00", "03-30T00:30"]),
    "a repeated hour runs once": ("30 2 * * *", "Europe/Berlin", "2026-10-24T12:00", ["10-25T00:30", "10-26T01:30"]),
    "a wildcard hour runs in both": ("30 * * * *", "Europe/Berlin", "2026-10-25", ["10-25T00:30", "10-25T01:30"]),
}


@pytest.mark.parametrize(("line", "zone", "start", "expected"), TICKS.values(), ids=list(TICKS))
def test_a_line_is_read_as_vixie_cron_reads_it(line, zone, start, expected):
    at = parse_time(start, 0)
    assert [format_utc(at := Cron(line, zone).next_after(at))[5:16] for _ in expected] == expected


def frozen_at(time):
    # freezegun inspects every loaded module, which would make `kubernetes` load all of its models.
    return freeze_time(f"2026-03-01 {time}", ignore=["kubernetes"])


def add_hourly(**options):
    with frozen_at("00:10"), closing(Connection()) as connection:
        connection.schedules.add_schedule(
            {"name": "s", "options": {"cron": "@hourly"} | options, "draft": Draft({"command": ["true"]})}
        )


def states_after_passes(lab, *times):
    for time in times:
        with frozen_at(time), closing(Connection()) as connection:
            Ticker(connection.context.own_store()).run(Config(), clock())
    return [job["state"] for job in lab.json("history")]


@pytest.mark.parametrize(("missed", "count"), [("latest", 2), ("all", 4), ("skip", 1)])
def test_each_tick_submits_once_and_missed_ones_follow_the_policy(lab, missed, count):
    add_hourly(missed=missed, overlap="allow")
    # The clock is also set back, after the first tick.
    assert len(states_after_passes(lab, "00:59", "01:00", "01:00", "00:58", "01:01", "04:30", "04:31")) == count


@pytest.mark.parametrize(
    ("overlap", "states"), [("skip", ["PENDING"]), ("allow", ["PENDING"] * 2), ("replace", ["PENDING", "CANCELLED"])]
)
def test_a_tick_while_the_last_job_is_unfinished_follows_the_overlap_policy(lab, overlap, states):
    add_hourly(overlap=overlap)
    assert states_after_passes(lab, "01:00", "02:00") == states


def test_a_pass_from_cron_runs_a_tick_and_a_paused_schedule_has_none(lab):
    add_hourly()
    lab.settle()
    assert [(job["name"], job["state"]) for job in lab.json("history", "--label", "schedule=s")] == [("s", "SUCCEEDED")]
    lab.run("schedule", "pause", "s")
    assert lab.json("schedule", "list")[0]["next_at"] is None
    lab.run("schedule", "remove", "s")
    assert lab.json("schedule", "list") == []


@pytest.mark.slow
def test_the_daemon_runs_a_schedule_that_is_added_while_it_runs(lab):
    lab.daemon()
    lab.run("schedule", "add", "often", "--cron", "* * * * *", "--tz", "Asia/Tokyo", "--", "echo", "tick")
    eventually(lambda: "Finished" in lab.events())
    assert lab.log("1") == "tick\n"


def test_a_cronjob_becomes_a_schedule(lab):
    job = {"spec": {"template": {"spec": {"containers": [{"name": "c", "image": "busybox"}]}}}}
    spec = {"schedule": "5 4 * * *", "timeZone": "Europe/Oslo", "concurrencyPolicy": "Forbid", "jobTemplate": job}
    manifest = {"apiVersion": "batch/v1beta1", "kind": "CronJob", "metadata": {"name": "tidy"}, "spec": spec}
    lab.run("schedule", "add", "-f", lab.write("cron.json", json.dumps(manifest)))
    (found,) = lab.json("schedule", "list")
    assert [found[key] for key in ("name", "cron", "tz", "overlap")] == ["tidy", "5 4 * * *", "Europe/Oslo", "skip"]


@pytest.mark.parametrize(
    "words",
    [
        ["--cron", "61 * * * *"],
        ["--cron", "0 0 31 2 *"],
        ["--cron", "@daily", "--tz", "Mars"],
        ["--cron", "@every day"],
    ],
)
def test_a_bad_line_or_zone_is_refused(lab, words):
    assert words[-2] in lab.run("schedule", "add", "s", *words, "--", "true", code=2).err


def add_cron_job(lab, *words, **spec):
    job = {"spec": {"template": {"spec": {"containers": [{"name": "c", "image": "busybox"}]}}}}
    manifest = {"kind": "CronJob", "metadata": {"name": "tidy"}, "spec": spec | {"jobTemplate": job}}
    done = lab.run("schedule", "add", "-f", "-", *words, stdin=json.dumps(manifest).encode(), env={"TZ": "Asia/Tokyo"})
    return lab.json("schedule", "list")[0], done.err


# 1 May 2026 is a Friday.
DAYS_IN_MAY = {
    "a stepped day or the weekday": ("0 0 */10 * 5", [1, 8, 11, 15, 21]),
    "the day or a stepped weekday": ("0 0 4 * */6", [2, 3, 4, 9, 10]),
    "a star in a list is a star": ("0 0 2,* * 5", [1, 8, 15, 22, 29]),
    "a step does not reach a second Sunday": ("0 0 ? * 1/3", [4, 7, 11, 14, 18]),
    "a stepped day alone": ("0 0 */7 * *", [1, 8, 15, 22, 29]),
}


@pytest.mark.parametrize(("line", "days"), DAYS_IN_MAY.values(), ids=list(DAYS_IN_MAY))
def test_a_cronjobs_line_gives_the_days_that_kubernetes_gives(line, days):
    at, cron = parse_time("2026-04-30T12:00", 0), Cron(from_kubernetes(line), "UTC")
    assert [int(format_utc(at := cron.next_after(at))[8:10]) for _ in days] == days


@pytest.mark.parametrize(
    ("spec", "words", "stored", "note"),
    [
        ({"schedule": "0 0 */10 * 5"}, [], ["0 0 1-31/10 * 5", "UTC"], "no timeZone, so it runs in UTC"),
        ({"schedule": "CRON_TZ=Europe/Oslo 30 2 * * *"}, [], ["30 2 * * *", "Europe/Oslo"], "never or twice"),
        ({"schedule": "@every 90m", "concurrencyPolicy": "Forbid"}, [], ["@every 90m", "UTC"], "start it late"),
        ({"schedule": "@daily"}, ["--cron", "0 0 */10 * 5", "--tz", "CET"], ["0 0 */10 * 5", "CET"], None),
    ],
)
def test_a_cronjob_keeps_its_meaning_or_the_difference_is_named(lab, spec, words, stored, note):
    found, notes = add_cron_job(lab, *words, **spec)
    assert [found["cron"], found["tz"]] == stored
    assert note in notes if note else "Kubernetes" not in notes and "UTC" not in notes


def test_an_interval_counts_from_when_it_was_added(lab):
    add_hourly(cron="@every 1h30m", missed="all", overlap="allow")
    assert states_after_passes(lab, "01:39") == []
    assert len(states_after_passes(lab, "01:40", "01:41", "06:15")) == 4
    assert lab.json("schedule", "list")[0]["next_at"].startswith("2026-03-01T07:40:00")


def test_a_big_array_is_replaced_in_batches_and_only_once(lab, monkeypatch):
    with frozen_at("00:10"), closing(Connection()) as connection:
        options, draft = {"cron": "@hourly", "overlap": "replace"}, Draft({"command": ["true"], "array": "1-250"})
        connection.schedules.add_schedule({"name": "s", "options": options, "draft": draft})
    seen = []
    count = "SELECT count(*), count(ended_at) FROM jobs"
    monkeypatch.setattr(bulk, "BATCH", 100)
    monkeypatch.setattr(Store, "give_way", lambda store: seen.append(store.db.execute(count).fetchone()))
    states_after_passes(lab, "01:00", "02:00", "02:01")
    with closing(Store(lab.home)) as store:
        assert [*seen, store.db.execute(count).fetchone()] == [(250, 100), (250, 200), (500, 250)]
