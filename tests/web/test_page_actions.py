"""Changing jobs from the web page."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import confirm, sign_in, visit

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.heavy]


def offered(page):
    return page.locator('[data-key="actions"]').get_by_role("button")


def test_a_job_is_suspended_resumed_cancelled_and_rerun_each_only_once_confirmed(lab, page):
    lab.daemon()
    job = lab.submit("sleep", "600")
    lab.until(job, state="RUNNING")
    visit(page, lab, f"/jobs/{job}", "--allow-changes")
    expect(offered(page)).to_have_text(["Suspend", "Cancel"])
    offered(page).last.press("Enter")
    expect(page.get_by_role("button", name="Go back")).to_be_focused()
    page.keyboard.press("Escape")
    expect(offered(page).last).to_be_focused()
    assert "CancelRequested" not in lab.events(job)
    for verb, outcome, then in (
        ("Suspend", {"state": "SUSPENDED"}, ["Resume", "Cancel"]),
        ("Resume", {"state": "RUNNING", "attempt_count": 2}, ["Suspend", "Cancel"]),
        ("Cancel", {"state": "CANCELLED"}, ["Rerun"]),
    ):
        expect(confirm(page, verb, f"{verb} job 1")).to_contain_text(f"Asked to {verb.lower()}: 1")
        page.keyboard.press("Enter")
        lab.until(job, **outcome)
        expect(offered(page)).to_have_text(then)
    confirm(page, "Rerun", "Rerun job 1").get_by_role("link", name="2").click()
    expect(page.locator("dl")).to_contain_text("Rerun of1")
    assert lab.job("2")["rerun_of"] == "1"


@pytest.mark.needs("root")
def test_a_user_changes_only_their_own_and_a_selection_says_what_was_done_and_refused(head_node, users, page):
    games, man, _ = users
    head_node.daemon()
    later = ("--image", "busybox", "--begin", "now+1d", "true")
    assert [user.submit(*later) for user in (games, games, games, man)] == ["1", "2", "3", "4"]
    games.run("suspend", "1")
    head_node.run("suspend", "2")
    sign_in(page, head_node.url, games.run("token", "create").out)
    expect(page.locator("tbody tr")).to_have_count(4)
    assert page.get_by_label("Select 4").count() == 0
    page.get_by_label("Select all").check()
    expect(confirm(page, "Resume", "Resume 2 jobs").get_by_role("listitem")).to_have_text(
        [
            "Asked to resume: 1",
            "Refused: 2. Job 2 was suspended by root. Only the site's admins may resume it.",
            "Left out, PENDING: 3.",
        ]
    )
    assert [head_node.job(job)["state"] for job in "12"] == ["PENDING", "SUSPENDED"]
    page.goto(f"{head_node.url}/jobs/4")
    expect(page.locator("main")).to_contain_text("Only man and the site's admins may see")
    assert offered(page).count() == 0


def test_an_arrays_row_stands_only_for_the_tasks_that_match_and_a_lost_answer_is_no_refusal(lab, page):
    lab.submit("--array", "0-3", "--begin", "now+1d", "true")
    lab.run("suspend", "1_0", "1_1")
    url = visit(page, lab, "/?state=SUSPENDED", "--allow-changes")
    page.get_by_label("Select 1").press("Space")
    page.keyboard.press("Enter")
    expect(page.get_by_role("toolbar").get_by_role("button", name="Resume")).to_be_focused()
    expect(confirm(page, "Cancel", "Cancel job 1")).to_contain_text("Asked to cancel: 1_0, 1_1")
    assert lab.job("1")["task_counts"] == {"PENDING": 2, "CANCELLED": 2}
    page.goto(f"{url}/jobs/1")
    expect(confirm(page, "Rerun failed", "Rerun the failed tasks of job 1")).to_contain_text("Submitted: 2")
    assert lab.job("2")["task_counts"] == {"PENDING": 2}
    page.goto(f"{url}/cluster")
    page.route("**/v1/suspend?*", lambda route: route.abort())
    page.get_by_label("Select 2").check()
    dialog = confirm(page, "Suspend", "Suspend job 2")
    expect(dialog).to_contain_text("Not confirmed: 2. The daemon does not answer. It may have been done all the same")
