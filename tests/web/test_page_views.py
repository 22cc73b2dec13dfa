"""The web page's views of arrays, of a job's use and files, of the cluster, and of usage."""

import os
import re
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from jobtracker.domain import events as ev
from jobtracker.domain.facts import ContainerRun, Outcome, Pod, PodState
from jobtracker.domain.limits import PIECE_BYTES
from jobtracker.domain.states import State
from jobtracker.domain.units import HOUR
from jobtracker.domain.usage.samples import GpuSample, Sample
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import clock
from tests.slurm.listed import Past
from tests.support import metered
from tests.support.browser import downloaded, visit
from tests.support.gpus import FakeGpus
from tests.support.logs import ended_pod, record_run
from tests.support.past import record

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.heavy]
GIB = 2**30


def test_any_task_of_an_array_is_two_clicks_away_with_a_way_back_and_the_table_sorts_them_all(lab, page):
    script = (
        """case {params.n} in 7|18|50) exit 3;; esac; echo '{"val": {"loss": {params.n}.5}}' > $JOBTRACKER_RESULT"""
    )
    lab.sh(script, "--grid", "n=0..259", "--hold")
    lab.run("resume", "1_7,1_9,1_18,1_50,1_100")
    lab.settle()
    url = visit(page, lab, "/jobs/1")
    tasks = page.get_by_role("region", name="Tasks")
    rows = tasks.locator("tbody a")
    page.get_by_role("button", name="3 failed").click()
    expect(rows).to_have_text(["1_7", "1_18", "1_50"])
    rows.nth(1).click()
    expect(page.locator("h1")).to_contain_text("Job 1_18")
    page.get_by_role("link", name="All tasks of array 1").click()
    expect(rows).to_have_text(["1_7", "1_18", "1_50"])
    page.get_by_role("button", name="All 260").click()
    page.get_by_role("button", name="result.val.loss").click()
    expect(tasks.locator("tbody tr").first).to_contain_text("100.5")
    expect(rows.nth(1)).to_have_text("1_9")
    tasks.get_by_role("button", name="n", exact=True).click()
    page.get_by_role("button", name="Next").click()
    expect(rows.first).to_have_text("1_234")
    expect(tasks.locator("canvas")).to_have_attribute("height", re.compile(r"\d+"))
    tasks.locator("canvas").click(position={"x": 7 * 22 + 10, "y": 10})
    expect(page).to_have_url(re.compile(f"{url}/jobs/1_7"))
    page.go_back()
    expect(rows.first).to_have_text("1_234")
    page.mouse.move(0, 0)
    expect(tasks.locator("canvas")).to_have_attribute("height", re.compile(r"\d+"))
    tasks.locator("canvas").focus()
    for key in ("End", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text("Job 1_258")


def test_the_largest_array_is_drawn_whole_from_little_data(lab, page):
    lab.submit("--array", "0-99999", "--hold", "true")
    lab.run("cancel", "1_77777")
    with page.expect_response("**/states?*") as states:
        visit(page, lab, "/jobs/1")
    assert len(states.value.body()) < 101_000
    page.get_by_role("button", name="1 cancelled").click()
    expect(page.locator("tbody a")).to_have_text(["1_77777"])
    assert page.locator("*").count() < 1000
    page.get_by_label("Go to task").fill("99999")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("Job 1_99999")


def test_collected_files_are_saved_whole_with_no_token_in_a_url(lab, page):
    contents = {"large.bin": os.urandom(PIECE_BYTES + 1000), "small.txt": b"hi\n", "empty": b""}
    for name, content in contents.items():
        lab.write(name, content)
    lab.run("run", "--collect", "out/*", "--", "sh", "-c", f"mkdir out; cp {' '.join(contents)} out")
    visit(page, lab, "/jobs/1")
    assert dict(downloaded(page, f"Download out/{name}") for name in contents) == contents
    assert not any("jt_" in url for url in page.urls)


def test_a_job_has_plots_for_each_rank_with_gaps_said_and_the_exit_code_of_each(lab, page):
    started = ContainerRun(started_at=clock() - 60_000)
    job = record_run(
        lab, *(Pod(f"pod-{n}", PodState.RUNNING, rank=n, containers=(started,)) for n in (0, 1)), outcome=None
    )
    for rank, mem in enumerate((GIB, 3 * GIB)):
        samples = [Sample(at, 30_000, mem=mem, gpus=[GpuSample(40 + rank, GIB)]) for at in (30_000, 60_000)]
        meters.record(Log(lab.home, job.key("uid"), 1, f"pod-{rank}", "main"), "cgroup", samples)
    ended = (ended_pod(rank, ContainerRun(exit_code=code)) for rank, code in enumerate((143, 7)))
    record_run(lab, *ended, outcome=Outcome(State.FAILED, "ExitCode", exit_code=7, pod="pod-1"))
    url = visit(page, lab, "/jobs/1")
    expect(page.locator(".figure", has_text="Peak memory")).to_contain_text("3 GiB")
    expect(page.locator(".figure", has_text="CPU time")).to_contain_text("not measured")
    expect(page.get_by_role("img", name="CPUs")).to_be_hidden()
    page.get_by_label("Plots of").select_option("Plots of rank 1")
    for title, legend in (("Memory", "used3 GiB"), ("GPU use", "GPU 041%")):
        plot = page.get_by_role("img", name=title, exact=True)
        plot.press("End")
        expect(page.locator("figure", has=plot)).to_contain_text(f"at 1m{legend}")
    page.goto(f"{url}/jobs/2")
    pods = page.get_by_role("region", name="Pods")
    expect(pods.locator('[data-label="Exit code"]')).to_have_text(["143", "7"])
    pods.get_by_role("link", name="Log").first.click()
    expect(page.get_by_role("combobox", name="Rank")).to_have_value("0")


def test_the_cluster_view_shows_who_holds_which_gpus_how_busy_they_are_and_what_waits(lab, page):
    gpus = FakeGpus(lab.folder / "gpus", 3)
    gpus.set(80, gpu=0)
    lab.env = gpus.env(lab.env)
    lab.configure(local={"gpus": 3}, usage={"interval": "1s"})
    lab.daemon()
    lab.until(lab.submit("--name", "train", "--gpus", "2", "--time", "2h", "sleep", "600"), state="RUNNING")
    lab.submit("--name", "next", "--gpus", "3", "--time", "1h", "true")
    visit(page, lab, "/cluster")
    node = page.locator(".node")
    expect(node.locator("a.gpu")).to_have_text(["80", "0"])
    expect(node).to_contain_text("1 of 3 free")
    expect(node.get_by_role("link")).to_have_text("1 train")
    expect(page.locator(".tile", has_text="Held but idle").locator("b")).to_have_text("1")
    waiting = page.get_by_role("region", name="Waiting")
    waiting.locator("summary", has_text="Queued").press("Enter")
    expect(waiting).to_contain_text("running with GPUs, the first to end first: 1")
    expect(waiting.locator('[data-label="Starts by"]')).to_have_text(re.compile(r"\d\d:\d\d$"))
    gpus.set(0)
    expect(page.locator('[data-label="Idle for"] .state')).to_be_visible()
    expect(waiting.get_by_text("first to end first")).to_be_visible()


def test_the_cluster_view_says_when_a_warned_job_will_be_ended(lab, page):
    job, now = lab.submit("--image", "x", "--gpus", "1", "--name", "train", "--idle-gpu", "2h", "true"), clock()
    lab.env["TZ"] = "Asia/Kolkata"
    with closing(Past(lab.home)) as past:
        metered.start(past, job, now - 60_000, metered.steady(1))
        visit(page, lab, "/cluster")
        running = page.get_by_role("region", name="Running")
        expect(running).to_contain_text("train")
        expect(running.get_by_role("columnheader", name="Note")).to_have_count(0)
        past.add(job, ev.IdleWarned(since=now - HOUR, ends_at=now + HOUR), at=now)
    ends = datetime.fromtimestamp((now + HOUR) // 1000, ZoneInfo("Asia/Kolkata"))
    expect(running.locator('[data-label="Note"]')).to_contain_text(f"it is ended at {ends:%F %T}")


@pytest.mark.parametrize(("server", "browser"), [("UTC", "Pacific/Auckland"), ("Pacific/Auckland", "Europe/Berlin")])
def test_in_another_zone_times_days_totals_and_the_csv_are_those_of_report(lab, new_page, server, browser):
    edges = ("2026-02-28T10:30Z", "2026-02-28T23:30Z", "2026-03-01T10:30Z", "2026-03-01T23:30Z", "2026-03-03T01:00Z")
    record(lab, *({"start": start, "gpus": gpus, "user": "=cmd()"} for gpus, start in enumerate(edges, 1)))
    record(lab, {"start": "171h", "hours": 1, "gpus": 8}, {"start": "165h", "gpus": 2, "labels": {"team": "a"}})
    lab.configure(rates={"gpu_hour": 178.69})
    lab.env["TZ"], page = server, new_page(timezone_id=browser)
    url = visit(page, lab, "/usage?since=2026-03-01&until=2026-03-03&by=day,user&utm_source=mail")
    expect(page.get_by_text(f"From 2026-03-01 00:00:00 until 2026-03-04 00:00:00, {server}.")).to_be_visible()
    report = ("report", "-S", "2026-03-01", "-E", "2026-03-04", "--by", "day,user")
    rows = lab.json(*report)
    expect(page.locator('[data-label="Day"]')).to_have_text([row["day"] for row in rows])
    expect(page.locator('[data-label="Cost"]')).to_have_text([f"{row['cost']:,.2f}" for row in rows])
    plot = page.get_by_role("img", name="GPU-hours")
    plot.press("End")
    expect(page.locator("figure", has=plot)).to_contain_text("2026-03-03held5")
    page.get_by_role("button", name="Cost").click()
    expect(page.get_by_role("columnheader", name="Cost")).to_have_attribute("aria-sort", "descending")
    csv = lab.run(*report, "--sort", "-cost", "--format", "csv").raw
    assert downloaded(page, "Download CSV") == ("usage-by-day-user.csv", csv) and b"'=cmd()" in csv

    page.get_by_role("combobox", name="Period").select_option("Last 7 days")
    page.get_by_role("combobox", name="Group by").select_option("label")
    page.get_by_label("Label's key").fill("team")
    page.keyboard.press("Enter")
    expect(page.locator('[data-label="Label:team"]')).to_have_text(["a"])
    expect(page.locator(".tile", has_text="Cost").locator("b")).to_have_text("357.38")
    assert lab.json("report", "-S", "7d", "--total")[0]["cost"] == 357.38

    page.goto(f"{url}/jobs/4")
    ended = {"UTC": "2026-03-02 00:30:00", "Pacific/Auckland": "2026-03-02 13:30:00"}[server]
    expect(page.locator("dl")).to_contain_text(f"Ended{ended}")
    expect(page.locator("footer")).to_contain_text(f"Times are in {server}")


def test_roles_that_differ_are_each_shown_against_their_own_request(lab, page):
    manifest = metered.pytorch_job({"cpu": 1, "memory": "2Gi"}, {"cpu": 4, "memory": "8Gi"}, workers=3)
    job = lab.submit("-f", lab.write("job.json", manifest))
    with closing(Past(lab.home)) as past:
        metered.run(past, job, clock() - 120_000, *[metered.steady(1)] * 4)
    visit(page, lab, "/jobs/1")
    use = page.get_by_role("region", name="Use")
    expect(use.locator('[data-label="Peak memory"]')).to_have_text(["1 GiB of 2 GiB", "1 GiB of 8 GiB"])
    expect(use.locator('[data-label="Pods"]')).to_have_text(["rank 0", "ranks 1-3"])
    expect(page.locator(".figure", has_text="Peak memory")).to_contain_text("50% of 2 GiB in rank 0")
    expect(page.locator('[data-key="Resources"] dd div')).to_have_text(
        ["1 pod with 1 CPU, 2 GiB", "3 pods, each with 4 CPUs, 8 GiB"]
    )
    plot = page.get_by_role("img", name="Memory", exact=True)
    plot.press("End")
    expect(page.locator("figure", has=plot)).to_contain_text("requested2 GiB")


def test_an_arrays_peak_is_shown_with_its_own_share_of_the_request(lab, page):
    lab.submit("--image", "any", "--mem", "4G", "--array", "0-1", "true")
    with closing(Past(lab.home)) as past:
        for task, mem in enumerate((GIB, 3 * GIB)):
            metered.run(past, f"1_{task}", clock() - 120_000, metered.steady(1, mem=mem))
    visit(page, lab, "/jobs/1")
    expect(page.locator(".figure", has_text="Peak memory")).to_contain_text("3 GiB75% of 4 GiB a task")
