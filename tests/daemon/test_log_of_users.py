"""The daemon's log says who did what and who was refused, and holds nothing that they sent."""

import json
import logging
import sys
from contextlib import closing

import pytest
import urllib3

from jobtracker.daemon.log_format import _Formatter
from jobtracker.daemon.own_log import StateLog
from jobtracker.domain import events as ev
from jobtracker.files.home import user_name
from jobtracker.reconcile.metrics import Refusal
from jobtracker.store.writer import Store
from jobtracker.web import refusals
from jobtracker.web.refusals import Refusals, Sender
from tests.support.jobs import T0
from tests.support.lab import eventually, stop
from tests.support.serving import on_port

SECRET = "s3cret-VALUE"


def records(lab):
    return [json.loads(line) for line in lab.daemon_log.splitlines()]


def post(url, token, body):
    headers = {"Authorization": f"Bearer {token}"}
    return urllib3.request("POST", f"{url}/v1/jobs", body=body, headers=headers)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_it_names_the_owner_who_asked_and_who_was_refused(head_node, users, log_format):
    games, man, news = users
    head_node.daemon("--log-format", log_format)
    job = games.submit("--hold", "--image", "busybox", "--", "echo", SECRET)
    man.run("cancel", job, code=1)
    man.run("submit", "--", "echo", SECRET, code=1)
    news.run("cancel", job)
    eventually(lambda: "CANCELLED" in head_node.daemon_log)
    assert SECRET not in head_node.daemon_log
    if log_format == "json":
        told = [
            (one.get("state") or one["refusal"], one["user"], one.get("by"))
            for one in records(head_node)
            if "user" in one
        ]
        denied = ("denied", "man", None)
        assert told == [("SUSPENDED", "games", "games"), denied, denied, ("CANCELLED", "games", "news")]
    else:
        lines = [line.split(" ", 1)[1] for line in head_node.daemon_log.splitlines() if "user=" in line]
        assert lines[0] == "info job 1 SUSPENDED user=games by=games"
        assert "refused POST" in lines[1] and "Job 1 belongs to games" in lines[1] and lines[1].endswith(" user=man")
        assert "A local job would run" in lines[2] and lines[2].endswith(" user=man")
        assert lines[3].startswith("info job 1 CANCELLED") and lines[3].endswith(" user=games by=news")


@pytest.mark.slow
def test_requests_about_a_running_job_are_logged_and_its_command_and_last_words_are_not(lab):
    lab.daemon("--log-format", "json")
    job = lab.sh("sleep 100")
    lab.until(job, state="RUNNING")
    lab.run("update", job, "--time", "1h")
    lab.run("suspend", job)
    lab.until(job, state="SUSPENDED")
    lab.run("resume", job)
    lab.until(job, state="RUNNING")
    lab.run("cancel", job)
    failing = [lab.submit("--", f"/absent --password={SECRET}"), lab.sh(f"echo error: {SECRET}; exit 3")]
    eventually(lambda: lab.daemon_log.count('"state": "FAILED"') == 2 and "CANCELLED" in lab.daemon_log)
    me = user_name()
    assert [(one["text"].removeprefix("job 1 "), one["by"]) for one in records(lab) if one.get("job") == job] == [
        ("PENDING", me),
        ("RUNNING", None),
        ("got a new time limit: 1h", me),
        ("is to be suspended", me),
        ("SUSPENDED", me),
        ("PENDING", me),
        ("RUNNING", None),
        ("is to be cancelled", me),
        ("CANCELLED (Requested)", me),
    ]
    assert all(SECRET in lab.job(one)["message"] for one in failing)
    assert SECRET not in lab.daemon_log and "FAILED (ExitCode) exit code 3" in lab.daemon_log


def test_administrative_acts_are_logged_on_one_line_each(lab, caplog):
    lab.submit("--hold", "true")
    lab.run("cancel", "1")
    with closing(Store(lab.home)) as store, caplog.at_level(logging.INFO, "jobtracker"):
        state_log = StateLog(store)
        with store.transaction("ann", T0) as transaction:
            transaction.append_to("queue", ev.QueuePaused(T0, "new\ndrivers\x1b[2J"))
            transaction.append_to("queue", ev.QueueResumed())
            transaction.append_to("job/1", ev.Redacted())
            transaction.append_to("token/0a", ev.TokenCreated("bo b", "digest"))
        state_log.catch_up()
    assert [_Formatter(False).format(record).split(" ", 2)[2] for record in caplog.records] == [
        r"the queue was paused from 2027-01-15T08:00:00.000Z: new\ndrivers\x1b[2J by=ann",
        "the queue was resumed by=ann",
        f"job 1 was redacted user={user_name()} by=ann",
        'the token 0a was created user="bo b" by=ann',
    ]


def test_a_bad_token_is_logged_with_why_and_with_its_user_only_if_its_secret_is_right(lab, caplog):
    expired, revoked = (
        lab.run("token", "create", "--user", "portal", "--expires", life).out.strip() for life in ("1ms", "1h")
    )
    lab.run("token", "revoke", revoked.split("_")[1])
    wrong = expired[:-1] + "01"[expired.endswith("0")]
    with on_port(lab) as url:
        replies = [post(url, token, b"{}") for token in (expired, revoked, wrong, SECRET, "")]
    assert len({(reply.status, reply.data) for reply in replies}) == 1
    assert [(one.fields["user"], one.fields["cause"].partition(" at ")[0]) for one in caplog.records] == [
        ("portal", "the token expired"),
        ("portal", "the token was revoked"),
        (None, "the token is wrong, or its account is gone"),
        (None, "the token is unknown"),
        (None, "there is no token"),
    ]
    assert {one.fields["address"] for one in caplog.records} == {"127.0.0.1"}


def test_a_refused_submission_is_logged_without_what_it_quotes(lab, caplog):
    token = lab.run("token", "create", "--user", "portal").out.strip()
    good = {"image": "busybox", "command": ["true"]}
    jobs = [
        good | {key: value}
        for key in ("time", "gpus", "env", "pod", "profile", "command", "labels", "secret_env")
        for value in (f"{SECRET} {token}", {"A": [f"it's {SECRET}\n"]}, [[SECRET]])
    ]
    jobs += [good | {SECRET: 1}, {"kind": "Secret", "apiVersion": "v1", "metadata": {"name": SECRET}}]
    bodies = [*(json.dumps(job) for job in jobs), f"env: *{SECRET}", f"env: !{SECRET} a", f"curl -u me:{SECRET}"]
    with on_port(lab) as url, pytest.MonkeyPatch.context() as patch:
        patch.setattr(refusals, "_MOST_FOR_ONE", 100)
        refused = [reply for body in bodies if (reply := post(url, token, body)).status != 200]
    assert sum(SECRET.encode() in reply.data for reply in refused) > 20
    assert [one.fields["user"] for one in caplog.records] == ["portal"] * len(refused)
    assert "s3cret" not in caplog.text and "jt_" not in caplog.text
    assert "time: ... is not a duration" in caplog.text


def test_a_flood_is_counted_and_hides_no_user_s_refusal(caplog):
    kinds = []
    log = Refusals(kinds.append)
    for number in range(1000):
        log.record(Refusal.TOKEN, Sender(None, f"192.0.2.{number % 250}"), "GET /metrics", "there is no token")
        log.record(Refusal.DENIED, Sender("ann"), "POST /v1/jobs", "no")
    log.record(Refusal.DENIED, Sender("bo"), "POST /v1/jobs", "no")
    assert len(caplog.records) == 100 + 20 + 1 and caplog.records[-1].fields["user"] == "bo"
    log.end_window()
    summaries = [one.fields for one in caplog.records[121:]]
    assert sum(one["left_out"] for one in summaries) == len(kinds) - 121
    assert {"user": "ann", "address": None, "left_out": 980} in summaries
    log.record(Refusal.DENIED, Sender("ann"), "POST /v1/jobs", "again")
    assert caplog.records[-1].fields["cause"] == "again"
    log.end_window()


@pytest.mark.slow
def test_the_daemon_says_how_many_refusals_it_left_out_and_its_metrics_have_them_all(head_node):
    daemon, token = head_node.daemon(), head_node.run("token", "create").out.strip()
    assert {post(head_node.url, "", b"").status for _ in range(50)} == {401}
    metrics = urllib3.request("GET", f"{head_node.url}/metrics", headers={"Authorization": f"Bearer {token}"})
    assert b'jobtracker_refusals_total{kind="token"} 50.0' in metrics.data
    stop(daemon)
    assert head_node.daemon_log.count("refused POST") == 20
    assert "left out of this log: 30 more refusals address=127.0.0.1" in head_node.daemon_log


@pytest.mark.parametrize("private", [False, True])
def test_an_exception_s_text_cannot_pass_for_a_record_and_a_private_one_is_left_out(private):
    try:
        raise ValueError(f"{SECRET}\n2027-01-01T00:00:00.000Z info job 1 SUCCEEDED")
    except ValueError:
        record = logging.makeLogRecord(
            {"msg": "it failed", "levelname": "ERROR", "exc_info": sys.exc_info(), "private": private}
        )
    _, *rest = _Formatter(False).format(record).splitlines()
    assert all(line.startswith("  ") for line in rest) and "ValueError" in str(rest)
    assert (SECRET in str(rest)) is not private
