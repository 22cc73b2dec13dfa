"""The web page, in headless Chromium."""

import re
import signal

import pytest
from playwright.sync_api import expect

from jobtracker.domain.spec import Manifest, Role
from tests.support.browser import MARKUP, sign_in, visit
from tests.support.lab import stop
from tests.support.past import record

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.slow]


def test_jobs_can_be_filtered_and_followed_live_and_their_text_stays_text(head_node, page):
    record(head_node, {"name": "old", "reason": "OutOfMemory"})
    head_node.daemon()
    script = 'echo "$1"; [ $JOBTRACKER_ATTEMPT = 2 ] || exit 1; until [ -e go ]; do sleep 0.1; done; echo later'
    job = head_node.submit("--name", MARKUP, "--retries", "1", "--", "sh", "-c", script, "sh", MARKUP)
    head_node.until(job, attempt_count=2)
    sign_in(page, head_node.url, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("The token is missing, wrong")
    sign_in(page, head_node.url, head_node.run("token", "create").out)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("combobox", name="State").select_option("RUNNING")
    page.get_by_role("button", name="Filter", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator(".log")).to_have_text(MARKUP)
    expect(page.locator(".track")).to_have_count(2)
    (head_node.folder / "go").touch()
    expect(page.locator(".log")).to_contain_text("later")
    expect(page.locator(".why")).to_contain_text("succeeded")
    assert page.locator("main script, main img").count() == 0
    assert all(url.startswith(head_node.url) for url in page.urls)


@pytest.mark.heavy
def test_a_jobs_page_outlasts_a_restart_with_no_line_lost_or_repeated(head_node, page):
    daemon = head_node.daemon()
    job = head_node.sh("echo before; until [ -e go ]; do sleep 0.1; done; echo meanwhile")
    sign_in(page, f"{head_node.url}/jobs/{job}", head_node.run("token", "create").out)
    expect(page.locator(".log")).to_have_text("before")
    stop(daemon, signal.SIGKILL)
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
    (head_node.folder / "go").touch()
    head_node.daemon()
    expect(page.locator(".why")).to_contain_text("succeeded")
    expect(page.locator(".log")).to_have_text("before meanwhile")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_jobtracker_web_charts_a_private_store_and_only_reads(lab, page):
    record(lab, {"start": "2d", "gpus": 4, "hours": 3}, {"start": "1d", "user": MARKUP, "reason": "ExitCode"})
    lab.submit("--hold", "true")
    url = visit(page, lab, "/usage")
    for title in ("GPU-hours", "Outcomes", "Waiting time"):
        expect(page.get_by_role("img", name=title)).to_be_visible()
    expect(page.locator(".tile", has_text="GPU-hours")).to_contain_text("12")
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    page.goto(url)
    expect(page.locator("tbody tr")).to_have_count(3)
    assert page.get_by_role("checkbox").count() == 0
    page.goto(f"{url}/jobs/3")
    expect(page.locator("h1")).to_contain_text("Job 3")
    assert page.locator("main").get_by_role("button").count() == 0
    expect(page.locator("footer")).to_contain_text("--allow-changes")
    headers = {"Authorization": f"Bearer {lab.run('token', 'create').out.strip()}"}
    assert page.request.post(f"{url}/v1/cancel", data={"ids": ["3"]}, headers=headers).status == 403
    assert page.request.post(f"{url}/v1/jobs", data={"command": ["true"]}, headers=headers).status == 403


@pytest.mark.heavy
def test_the_page_gives_the_gpus_of_roles_that_differ_and_their_share_of_the_cluster(lab, page):
    roles = (Role("launcher", cpus=1), Role("worker", 2, gpus=4, decides=False))
    record(lab, {"nodes": 3, "gpus": 4, "manifest": Manifest("MPIJob", roles), "start": "2h"})
    lab.configure(limits={"cluster": {"gpus": 8}})
    url = visit(page, lab, "/")
    expect(page.get_by_role("cell", name="8", exact=True)).to_be_visible()
    page.goto(f"{url}/jobs/1")
    expect(page.locator('[data-key="Resources"] dd div')).to_have_text(["1 pod with 1 CPU", "2 pods, each with 4 GPUs"])
    page.goto(f"{url}/usage")
    expect(page.locator("thead")).to_contain_text("Share of all GPUs")


@pytest.mark.heavy
def test_the_banner_follows_the_daemon_and_a_proxys_error_passes_in_plain_words(lab, page):
    lab.sh("until [ -e go ]; do sleep 0.1; done")
    banner = page.get_by_role("alert")
    page.route("**/v1/**", lambda route: route.fulfill(status=502, content_type="text/html", body="<h1>Bad Gateway"))
    visit(page, lab, "/")
    expect(banner).to_contain_text("The daemon does not answer. A proxy answered for it, with HTTP 502.")
    page.unroute("**/v1/**")
    expect(page.locator("tbody")).to_contain_text("PENDING")
    expect(banner).to_have_text(re.compile("^Jobs wait, and no reconciler has run yet"))
    expect(banner.locator("code").first).to_have_text("jobtracker daemon")
    daemon = lab.daemon()
    expect(banner).to_be_hidden()
    lab.until("1", state="RUNNING")
    stop(daemon)
    expect(banner).to_contain_text("The daemon has stopped")
    lab.run("reconcile")
    expect(banner).to_be_hidden()


@pytest.mark.heavy
def test_going_back_keeps_the_place_in_a_list(lab, page):
    lab.submit_keys(*[{"command": ["true"], "hold": True}] * 50)
    visit(page, lab, "/")
    page.get_by_role("link", name="3", exact=True).click()
    expect(page.locator("h1")).to_contain_text("Job 3")
    page.go_back()
    expect(page.get_by_role("link", name="3", exact=True)).to_be_in_viewport()


@pytest.mark.heavy
def test_a_state_means_the_state_now_also_in_a_period(lab, page):
    lab.sh("true", "--name", "done")
    lab.settle()
    lab.sh("true", "--name", "later", "--begin", "now+1h")
    visit(page, lab, "/?state=PENDING&since=1h")
    expect(page.locator("a.name")).to_have_text(["later"])


@pytest.mark.heavy
def test_filters_mean_what_a_person_means_and_the_period_is_stated(lab, page):
    starts = {"before": "2026-02-28T20:00", "evening": "2026-03-01T21:00", "after": "2026-03-02T03:00"}
    record(lab, *({"name": name, "start": start} for name, start in starts.items()))
    url = visit(page, lab, "/?utm_source=mail&fbclid=1&usr=ann")
    names = page.locator("a.name")
    expect(names).to_have_text(["after", "evening", "before"])
    expect(page.get_by_text("Ignored in this link: usr.")).to_be_visible()
    for field, text in (("Since", "2026-03-01"), ("Until", "2026-03-01 "), ("User", "ann ")):
        page.get_by_role("textbox", name=field).fill(text)
    page.keyboard.press("Enter")
    expect(names).to_have_text(["evening"])
    expect(page.get_by_text("From 2026-03-01 00:00:00 until 2026-03-02 00:00:00, UTC.")).to_be_visible()
    page.goto(f"{url}/?name=after+&name=+before")
    expect(names).to_have_text(["after", "before"])
    page.goto(f"{url}/?since=someday")
    expect(page.locator("main")).to_contain_text("'someday' is not a time")
    expect(page.get_by_role("textbox", name="Since")).to_have_value("someday")


@pytest.mark.heavy
def test_a_refresh_keeps_the_focus_the_ticks_and_the_selected_text(lab, page):
    lab.submit("--hold", "--name", "first", "true")
    visit(page, lab, "/", "--allow-changes")
    tick = page.get_by_label("Select 1")
    tick.check()
    page.get_by_role("link", name="first").evaluate("link => getSelection().selectAllChildren(link)")
    tick.focus()
    lab.submit("--hold", "--name", "second", "true")
    lab.run("resume", "1")
    expect(page.locator("tbody .state")).to_have_text(["SUSPENDED", "PENDING"])
    expect(tick).to_be_focused()
    expect(tick).to_be_checked()
    expect(page.get_by_label("Select 2")).not_to_be_checked()
    assert page.evaluate("String(getSelection())") == "first"


@pytest.mark.heavy
def test_on_a_phone_in_the_dark_nothing_is_cut_off_and_commands_keep_their_lines(lab, new_page):
    def pod(*command):
        return {"spec": {"containers": [{"name": "main", "command": list(command), "args": ["--fast"]}]}}

    roles = (Role("launcher", template=pod("mpirun", "fit")), Role("worker", 2, template=pod("sshd")))
    script, long = "for i in 1 2; do\n  echo $i\ndone", "a-very-long-name-" * 6
    record(
        lab,
        {"name": long, "node": long, "user": long, "start": "2d", "gpus": 2, "command": ("sh", "-c", script)},
        {"manifest": Manifest("MPIJob", roles), "nodes": 3},
        {"array": "0-30", "start": "3h"},
    )
    lab.submit("--hold", "--name", long, "true")
    page = new_page(viewport={"width": 360, "height": 740}, color_scheme="dark")
    url = visit(page, lab, "/jobs/2", "--allow-changes")
    expect(page.locator("dl pre")).to_have_text(["mpirun fit --fast", "sshd --fast"])
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 21, 28)"
    cut_off = """[...document.querySelectorAll("html, .card, .edge, td, dd")]
        .filter((one) => one.scrollWidth > one.clientWidth + 1).map((one) => one.className || one.tagName)"""
    for path in ("/", "/cluster", "/usage", "/jobs/3", "/jobs/1"):
        page.goto(url + path)
        expect(page.locator("dl" if path == "/jobs/1" else "td").first).to_be_attached()
        assert page.evaluate(cut_off) == [], path
    assert page.locator("dl pre").inner_text() == f"sh -c '{script}'"
