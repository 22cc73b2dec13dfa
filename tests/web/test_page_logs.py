"""The log on a job's page, in headless Chromium."""

import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from jobtracker.domain.facts import ContainerRun, PodState, failure
from jobtracker.files.archive import SEGMENT
from jobtracker.service.tokens import TokenService
from tests.support.browser import MARKUP, visit
from tests.support.lab import eventually
from tests.support.logs import ended_pod, print_to, record_run
from tests.support.serving import on_port

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.heavy]
WINDOWS = re.compile(r"/logs/window")
RUNNING = replace(ended_pod(0, ContainerRun()), state=PodState.RUNNING)


def numbered(first, last):
    return b"".join(b"line %d, which is about as long as a line of training\n" % n for n in range(first, last + 1))


def line(page, number):
    return page.locator(".log > div", has_text=f"line {number},")


def numbers_held(page):
    return list(map(int, re.findall(r"line (\d+),", page.locator(".log").text_content())))


@pytest.fixture
def url(lab):
    with on_port(lab) as url:
        yield url


def open_job(page, lab, url, job):
    with lab.context() as context:
        token = TokenService(context).create_token({})["token"]
    page.add_init_script(f"localStorage.setItem('jobtracker-token', '{token}')")
    page.goto(f"{url}/jobs/{job}")


def scroll(page, to):
    page.locator(".log").evaluate("(box, to) => { box.scrollTop = to }", to)


def place_of(row):
    return row.evaluate("row => row.getBoundingClientRect().top - row.parentNode?.getBoundingClientRect().top")


def expect_in_view(row):
    """Within the log's own box, wherever the page is scrolled to."""
    eventually(lambda: 0 <= place_of(row) < row.page.locator(".log").bounding_box()["height"], "the line to be in view")


def downloaded(page):
    with page.expect_download() as download:
        page.locator("#log").get_by_role("button", name="Download").click()
    return download.value.path().read_bytes()


def test_of_a_large_log_only_what_is_shown_is_fetched_and_all_of_it_can_be_searched_and_saved(lab, url, page):
    job, replies = record_run(lab), []
    print_to(lab, job, numbered(1, 200_000) + b"\x1b[31mCUDA\x1b[0m error \xe9\n" + numbered(200_001, 400_000))
    page.on("response", lambda reply: replies.append(reply) if "/logs" in reply.url else None)
    open_job(page, lab, url, job)
    expect_in_view(line(page, 400_000))
    first = numbers_held(page)[0]
    scroll(page, 0)
    expect(line(page, first - 1)).to_be_attached()
    assert place_of(line(page, first)) < 20
    assert (held := numbers_held(page)) == list(range(held[0], 400_001))

    page.get_by_label("Search the log").fill("cuda ERROR")
    page.keyboard.press("Enter")
    expect(page.locator(".log-current")).to_have_text("CUDA error \ufffd")
    for row in (line(page, 200_000), line(page, 200_001)):
        expect_in_view(row)
    page.get_by_label("Search the log").fill("line 39999")
    page.keyboard.press("Enter")
    expect(page.locator(".log-found")).to_have_text("1 of 11")
    page.keyboard.press("Shift+Enter")
    expect(page.locator(".log-current")).to_contain_text("line 399999,")
    page.get_by_label("Search the log").fill("l.ne")
    page.keyboard.press("Enter")
    expect(page.locator(".log-found")).to_have_text("No match")
    page.locator(".log").press("Home")
    expect_in_view(line(page, 1))
    assert sum(int(reply.headers["content-length"]) for reply in replies) < 300_000

    assert downloaded(page) == lab.run("logs", job).raw
    token = page.evaluate("localStorage.getItem('jobtracker-token')")
    assert token and not any(token in asked for asked in page.urls)


def test_scrolling_far_either_way_holds_few_lines_and_skips_none(lab, url, page):
    job = record_run(lab)
    print_to(lab, job, numbered(1, 4000))
    open_job(page, lab, url, job)
    expect_in_view(line(page, 4000))
    for end, step, goal in ((0, -1, 1), (-1, 1, 4000)):
        while (edge := numbers_held(page)[end]) != goal:
            scroll(page, max(step, 0) * 10**6)
            expect(line(page, edge + step)).to_be_attached()
        assert (held := numbers_held(page)) == list(range(held[0], held[-1] + 1))
        assert len(held) <= 3000


def test_bars_colours_gaps_and_markup_are_shown_as_a_person_would_want(lab, url, page):
    job, bar = record_run(lab), b"\r 10%|#         | still going".ljust(100) * 10_000
    text = b"before the bar\n" + bar + b"\r100%|##########|\n\n\x1b[1;31mred\x1b[0m " + MARKUP.encode()
    log = print_to(lab, job, b"dropped\n".rjust(SEGMENT) * 4 + text, cap=2 * SEGMENT)
    log.path("3.log.gz").unlink()
    open_job(page, lab, url, job)
    rows = page.locator(".log > div")
    expect(rows.last).to_have_text(f"red {MARKUP}")
    gap = "[jobtracker: 3,145,728 bytes left out: the log is over its cap]"
    assert rows.all_text_contents()[-5:-1] == [f"{gap}\n", "before the bar\n", "100%|##########|\n", "\n"]
    expect(page.locator(".log-marker")).to_have_text(gap)
    expect(page.locator(".log-red.log-bold")).to_have_text("red")
    page.locator(".log").select_text()
    assert "before the bar\n100%|##########|\n\nred <script>" in page.evaluate("getSelection().toString()")
    shutil.rmtree(log.folder)
    page.reload()
    expect(page.locator("#log")).to_contain_text("were pruned")


def test_a_live_log_stays_still_when_scrolled_up_keeps_a_selection_and_holds_only_so_much(lab, url, page):
    job = record_run(lab, RUNNING, outcome=None)
    print_to(lab, job, numbered(1, 200) + b"\r10%")
    open_job(page, lab, url, job)
    expect(page.locator(".log > div").last).to_have_text("10%")
    page.locator(".log > div").last.select_text()
    print_to(lab, job, b"\r100%\n" + numbered(201, 300))
    expect(line(page, 300)).to_be_attached()
    assert page.evaluate("getSelection().toString()").strip() == "10%"
    expect_in_view(line(page, 200))
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".log")).to_contain_text("100%")

    scroll(page, 900)
    place = place_of(line(page, 60))
    print_to(lab, job, numbered(301, 400))
    expect(line(page, 400)).to_be_attached()
    assert place_of(line(page, 60)) == place
    page.get_by_role("button", name="Follow").click()
    expect(page.locator(".log-live")).to_have_text("Live")
    for last in (1600, 2800, 4000):
        print_to(lab, job, numbered(last - 1199, last))
        expect_in_view(line(page, last))
    assert numbers_held(page) == list(range(1001, 4001))
    print_to(lab, job, numbered(4001, 100_000))
    expect_in_view(line(page, 100_000))
    assert len(numbers_held(page)) <= 3000


def test_the_last_lines_arrive_though_the_job_is_first_seen_to_have_ended_while_scrolling_back(lab, url, page):
    job, held = record_run(lab, RUNNING, outcome=None), []
    print_to(lab, job, numbered(1, 400))
    page.route(re.compile("before="), lambda route: held.append(route))
    open_job(page, lab, url, job)
    expect_in_view(line(page, 400))
    scroll(page, 0)
    eventually(lambda: page.title() and held)
    print_to(lab, job, numbered(401, 401))
    held[0].fulfill(json=held[0].fetch().json() | {"ended": True})
    expect(line(page, 401)).to_be_attached()


def test_the_log_recovers_from_a_failed_first_request_and_from_a_proxy(lab, url, page):
    job = record_run(lab, RUNNING, outcome=None)
    print_to(lab, job, b"before\n")
    page.route(WINDOWS, lambda route: route.abort())
    open_job(page, lab, url, job)
    expect(page.locator(".log-trouble")).to_contain_text("The daemon does not answer. Trying again")
    page.unroute(WINDOWS)
    expect(page.locator(".log")).to_have_text("before")
    page.route(WINDOWS, lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    expect(page.locator(".log-trouble")).to_contain_text("A proxy answered for it, with HTTP 502")
    print_to(lab, job, b"meanwhile\n")
    page.unroute(WINDOWS)
    expect(page.locator(".log")).to_have_text("before meanwhile")
    expect(page.locator(".log-trouble")).to_have_count(0)


def test_the_culprits_log_comes_first_and_each_container_and_run_can_be_chosen_and_linked_to(lab, url, page):
    setup = ContainerRun("setup", init=True, exit_code=0)
    restarted = ended_pod(1, setup, ContainerRun(exit_code=1), ContainerRun(run=1, exit_code=143))
    pods = ended_pod(0), restarted, ended_pod(2, replace(setup, exit_code=3))
    outcome = replace(failure("ExitCode", "it broke"), exit_code=3, pod="pod-2", container="setup")
    job = record_run(lab, *pods, outcome=outcome)
    for pod in pods:
        for run in pod.containers:
            print_to(lab, job, f"{pod.name} {run.name} {run.run}\n".encode(), pod.name, run.name, run.run)
    open_job(page, lab, url, job)
    log, card = page.locator(".log"), page.locator("#log")
    expect(log).to_have_text("pod-2 setup 0")
    assert page.url.endswith("?rank=2")
    ranks = ["Rank 0 · exit 0", "Rank 1 · exit 143", "Rank 2 · exit 3 · failed first"]
    expect(card.get_by_label("Rank").locator("option")).to_have_text(ranks)
    card.get_by_label("Rank").select_option("1")
    expect(log).to_have_text("pod-1 main 1")
    card.get_by_label("Run").select_option(label="Run 1 of 2 · exit 1")
    page.reload()
    expect(log).to_have_text("pod-1 main 0")
    assert downloaded(page) == lab.run("logs", job, "--rank", 1, "--container", "main").raw
    card.get_by_label("Container").select_option(label="setup (init) · exit 0")
    expect(log).to_have_text("pod-1 setup 0")
    assert page.url.endswith("?rank=1&container=setup")
    page.goto(page.url.replace("rank=1", "rank=9"))
    expect(card).to_contain_text("There is no rank 9")


def test_a_retry_takes_the_place_of_a_log_unless_it_is_being_read(lab, url, page):
    lab.daemon()
    script = "echo try $JOBTRACKER_ATTEMPT; until [ -e $JOBTRACKER_ATTEMPT ]; do sleep 0.1; done; exit 1"
    open_job(page, lab, url, lab.sh(script, "--retries", "2"))
    log = page.locator(".log")
    expect(log).to_have_text("try 1")
    lab.write("1", "")
    expect(log).to_have_text("try 2")
    log.select_text()
    lab.write("2", "")
    expect(page.locator("#log")).to_contain_text("The job has moved on")
    assert (page.evaluate("getSelection().toString()").strip(), "attempt=2" in page.url) == ("try 2", True)
    page.get_by_role("button", name="Show the latest").click()
    expect(log).to_have_text("try 3")


@pytest.mark.own_nodes
def test_a_log_is_followed_live_from_the_real_node_and_every_index_has_its_rank(cluster, page):
    go = cluster.share() / "go"
    cluster.daemon()
    script = f"echo index $JOB_COMPLETION_INDEX; until [ -e {go} ]; do sleep 0.1; done; echo later"
    script += "; [ $JOB_COMPLETION_INDEX != 4 ] || exit 7"
    limits = {"completions": 5, "parallelism": 2, "backoffLimitPerIndex": 0}
    (job,) = cluster.submit_keys(cluster.plain_job("indexed", script, completionMode="Indexed", **limits))
    visit(page, cluster, f"/jobs/{job}")
    expect(page.locator(".log")).to_have_text("index 0")
    expect(page.locator(".log-live")).to_be_visible()
    go.touch()
    expect(page.locator(".log")).to_have_text("index 4 later")
    ranks = [*(f"Rank {rank} · exit 0" for rank in range(4)), "Rank 4 · exit 7 · failed first"]
    expect(page.locator("#log").get_by_label("Rank").locator("option")).to_have_text(ranks)
    assert page.url.endswith("?rank=4")
