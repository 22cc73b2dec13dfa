"""The web page, in headless Chromium."""

import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from jobtracker.domain.spec import Manifest, Role
from tests.support.lab import PATIENCE, stop
from tests.support.past import record

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.slow]
MARKUP = "<script>document.title='owned'</script><img src=x onerror=alert(1)>"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.errors, page.urls = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("request", lambda request: page.urls.append(request.url))
        yield page
        assert page.errors == []


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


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
    page.get_by_label("State").select_option("RUNNING")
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
    url, token = (
        lab.start("web", "--listen", "127.0.0.1:0").stdout.readline().decode().strip(),
        lab.run("token", "create").out,
    )
    sign_in(page, f"{url}/usage", token)
    for title in ("GPU-hours", "Outcomes", "Waiting time"):
        expect(page.get_by_role("img", name=title)).to_be_visible()
    expect(page.locator(".tile", has_text="GPU-hours")).to_contain_text("12")
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    headers = {"Authorization": f"Bearer {token.strip()}"}
    assert page.request.post(f"{url}/v1/jobs", data={"command": ["true"]}, headers=headers).status == 403


def test_the_page_gives_the_gpus_of_roles_that_differ_and_their_share_of_the_cluster(lab, page):
    roles = (Role("launcher", cpus=1), Role("worker", 2, gpus=4, decides=False))
    record(lab, {"nodes": 3, "gpus": 4, "manifest": Manifest("MPIJob", roles), "start": "2h"})
    lab.configure(limits={"cluster": {"gpus": 8}})
    url = lab.start("web", "--listen", "127.0.0.1:0").stdout.readline().decode().strip()
    sign_in(page, url, lab.run("token", "create").out)
    expect(page.get_by_role("cell", name="8", exact=True)).to_be_visible()
    page.goto(f"{url}/jobs/1")
    expect(page.locator("main")).to_contain_text("3 pods with 8 GPUs in all")
    page.goto(f"{url}/usage")
    expect(page.locator("thead")).to_contain_text("Share of all GPUs")
