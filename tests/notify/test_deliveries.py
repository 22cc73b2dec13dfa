import json
import signal
import threading

import pytest

from scripts.cluster.control import free_port
from tests.support.lab import eventually, stop


def test_the_default_body_is_the_job_and_passes_from_cron_send_it_once(lab, portal):
    lab.configure(notify={"portal": {"url": portal.url}})
    job, _ = lab.sh("exit 3", "--notify", "portal", "--param", "file=/a"), lab.sh("true")
    lab.settle()
    lab.run("reconcile")
    (call,) = portal.calls
    assert lab.json("history", job)[0].items() <= call.body.items()
    assert (call.body["params"], call.headers["Idempotency-Key"]) == ({"file": "/a"}, call.body["delivery_id"])


@pytest.mark.slow
def test_templates_escape_users_text_and_secrets_stay_out_of_sight(lab, portal):
    secret, name = "s3cret-value", 'a/b?c="d"\n{id}'
    headers = {
        "Authorization": {"prefix": "Bearer ", "file": lab.write("token", f"{secret}\r\n")},
        "X-Key": {"env": "KEY"},
    }
    body = {"text": "job {name} ended", "files": "{result.output_files}", "code": "{exit_code}"}
    lab.configure(
        notify={"portal": {"url": portal.url + "/j/{name}", "method": "PATCH", "headers": headers, "body": body}}
    )
    portal.answer = lambda _: 200 if portal.calls else 503
    lab.daemon(env={"KEY": secret})
    lab.sh("""echo '{"output_files": ["x"]}'""", "--name", name, "--notify", "portal", "--result", "last-line")
    eventually(portal.accepted)
    call = portal.calls[-1]
    assert (call.method, call.path) == ("PATCH", "/j/a%2Fb%3Fc%3D%22d%22%0A%7Bid%7D")
    assert call.body == {"text": f"job {name} ended", "files": ["x"], "code": 0}
    assert (call.headers["Authorization"], call.headers["X-Key"]) == (f"Bearer {secret}", secret)
    assert call.headers["Idempotency-Key"] == portal.calls[0].headers["Idempotency-Key"]
    assert secret not in lab.daemon_log + lab.run("events", "--json").out


@pytest.mark.slow
def test_a_dead_receiver_holds_up_nothing_and_gets_everything_in_order_later(lab, portal):
    release = threading.Event()
    portal.answer = lambda body: 200 if "slow" not in body or release.wait(120) else 500
    on = ["RUNNING", "SUCCEEDED"]
    slow = {"url": portal.url, "on": on, "body": {"slow": "{id} {state}"}, "timeout": "2m"}
    lab.configure(
        notify={"slow": slow, "down": {"url": f"http://127.0.0.1:{free_port()}"}, "fine": {"url": portal.url}}
    )
    daemon = lab.daemon()
    jobs = [lab.sh("true", "--notify", "slow,down,fine") for _ in range(3)]
    eventually(lambda: len(portal.calls) == 3)
    assert {(one["receiver"], one["status"]) for one in lab.json("deliveries", "list")} >= {("down", "waiting")}
    stop(daemon, signal.SIGKILL)
    release.set()
    lab.run("reconcile")
    told = list(dict.fromkeys(body["slow"] for body in portal.accepted() if "slow" in body))
    assert all(told.index(f"{job} RUNNING") < told.index(f"{job} SUCCEEDED") for job in jobs)


@pytest.mark.slow
def test_a_refused_delivery_is_set_aside_listed_and_can_be_sent_again(lab, portal):
    lab.configure(notify={"portal": {"url": portal.url}})
    portal.answer = lambda body: {"1": 422, "2": 500}.get(body["id"], 200)
    for _ in range(3):
        lab.sh("true", "--notify", "portal")
    lab.daemon()
    eventually(lambda: len({call.body["id"] for call in portal.calls}) == 3)
    portal.answer = lambda _: 200
    eventually(lambda: len(lab.json("deliveries", "list")) == 1)
    (aside,) = lab.json("deliveries", "list")
    assert (aside["job"], aside["status"], aside["cause"]) == ("1", "set aside", "HTTP status 422")
    lab.run("deliveries", "resend", "portal")
    eventually(lambda: lab.json("deliveries", "list") == [])
    assert sorted(body["id"] for body in portal.accepted()) == ["1", "2", "3"]


def test_a_new_receiver_is_not_sent_the_past(lab, portal):
    lab.run("run", "true")
    lab.configure(notify={"portal": {"url": portal.url}}, defaults={"notify": ["portal"]})
    lab.run("run", "true")
    assert [body["id"] for body in portal.accepted()] == ["2"]


def test_apprise_gets_a_title_and_a_text(lab, portal):
    lab.configure(notify={"chat": {"url": portal.url.replace("http", "json")}})
    lab.run("run", "--notify", "chat", "--name", "fit", "--", "sh", "-c", "echo no data; exit 1", code=1)
    (body,) = portal.accepted()
    assert (body["title"], body["message"]) == ("Job 1 (fit): FAILED", "FAILED ExitCode no data")


def test_only_the_config_names_receivers(lab):
    assert "not in the config" in lab.run("submit", "--notify", "http://127.0.0.1:1/", "true", code=2).err
    assert json.loads(lab.run("history", "--json").out) == []
