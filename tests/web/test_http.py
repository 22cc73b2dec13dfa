"""The API on TCP, the Python API over it, and the metrics."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import urllib3

from jobtracker import Tracker, TrackerError
from tests.support.lab import PROJECT, eventually
from tests.support.team import use_tls


@pytest.fixture
def call(head_node):
    head_node.daemon()
    head_node.token = head_node.run("token", "create").out.strip()

    def call(method, route, body=None, token=head_node.token):
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        return urllib3.request(method, head_node.url + route, body=data, headers={"Authorization": f"Bearer {token}"})

    return call


@pytest.mark.slow
def test_every_route_needs_a_token_that_is_stored_hashed_and_can_be_revoked(head_node, call):
    for path, operations in json.loads((PROJECT / "schema/openapi.json").read_text())["paths"].items():
        for method in operations:
            wrong = head_node.token[:-1] + "01"[head_node.token.endswith("0")]
            assert [call(method.upper(), path, token=token).status for token in ("", wrong)] == [401, 401], path
    assert call("POST", "/v1/tokens", {}).status == 403
    secret = head_node.token.split("_")[2].encode()
    assert not any(secret in path.read_bytes() for path in head_node.home.root.glob("jobtracker.db*"))
    expired = head_node.run("token", "create", "--expires", "1ms").out.strip()
    assert (call("GET", "/v1/status").status, call("GET", "/v1/status", token=expired).status) == (200, 401)
    head_node.run("token", "revoke", head_node.json("token", "list")[0]["id"])
    assert call("GET", "/v1/status").status == 401


def test_lists_are_paged_and_events_are_fed_from_a_seq(call):
    assert call("POST", "/v1/jobs", [{"command": ["true"], "hold": True, "array": "0-2"}] * 2).json()["ids"] == [
        "1",
        "2",
    ]
    ids, page = [], {"next": "9"}
    while page["next"]:
        page = call("GET", f"/v1/jobs?limit=4&after={page['next']}").json()
        ids += [job["id"] for job in page["jobs"]]
    assert ids == ["2_2", "2_1", "2_0", "1_2", "1_1", "1_0"]
    first, second = call("GET", "/v1/events").json()["events"]
    assert call("GET", f"/v1/events?after={first['seq']}").json()["events"] == [second]
    assert "Did you mean 'state'" in call("GET", "/v1/jobs?stat=FAILED").json()["error"]


def test_a_request_over_the_limit_is_refused(head_node, call):
    headers = {"Authorization": f"Bearer {head_node.token}", "Content-Length": str(17 * 2**20)}
    reply = urllib3.request("POST", f"{head_node.url}/v1/jobs", headers=headers, timeout=60, retries=False)
    assert reply.status == 413 and b"16 MiB" in reply.data
    assert call("POST", "/v1/cancel", b"[" * 100_000).status == 400


@pytest.mark.heavy
def test_schemathesis_finds_no_5xx_and_no_answer_unlike_the_openapi_file(head_node, call):
    # As a user who is no admin, so that nothing it makes up can run on this machine.
    token = head_node.run("token", "create", "--user", "games").out.strip()
    call("POST", "/v1/jobs", {"image": "busybox", "array": "0-1"}, token=token)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", PROJECT / "schema/openapi.json"]
    command += ["--url", head_node.url, "--header", f"Authorization: Bearer {token}", "--checks", checks]
    command += ["--max-examples", "15", "--seed", "1", "--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
    # It would find its own token in the list, revoke it, and be refused everything after that.
    command += ["--exclude-operation-id", "revoke_token"]
    done = subprocess.run(command, cwd=head_node.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert call("GET", "/v1/status", token=token).status == 200


@pytest.mark.heavy
def test_fifty_clients_submit_ten_thousand_jobs_and_none_is_lost(head_node, call):
    def client(number):
        with Tracker(socket=head_node.folder / "api.sock") as tracker:
            names = [f"{number}-{index}" for index in range(200)]
            return {tracker.submit(["true"], name=name, hold=True): name for name in names}

    with ThreadPoolExecutor(50) as pool:
        told = {job: name for receipts in pool.map(client, range(50)) for job, name in receipts.items()}
    assert len(told) == 10_000
    assert {job["id"]: job["name"] for job in head_node.json("history")} == told


@pytest.mark.parametrize("way", ["store", "socket", "url"])
@pytest.mark.slow
def test_the_python_api_is_the_same_over_a_store_or_a_daemon(request, head_node, way):
    where = {"home": head_node.home.root}
    if way != "store":
        request.getfixturevalue("call")
        where = (
            {"socket": head_node.folder / "api.sock"}
            if way == "socket"
            else {"url": head_node.url, "token": head_node.token}
        )
    with Tracker(**where) as tracker:
        job_id = tracker.submit(["sh", "-c", "echo $A; exit 2"], env={"A": Path("/a")}, time=timedelta(minutes=1))
        job = tracker.wait(job_id)
        assert (job.state, job.exit_code, tracker.logs(job_id)) == ("FAILED", 2, b"/a\n")
        assert tracker.history(state="failed", since=job.submitted_at) == [job]
        held = tracker.submit(["true"], hold=True)
        with pytest.raises(TimeoutError):
            tracker.wait(held, timeout=0.1)
        tracker.cancel(held)
        assert tracker.job(held).state == "CANCELLED"
        with pytest.raises(TrackerError, match="Did you mean 'time'"):
            tracker.submit(["true"], tiem="1h")


@pytest.mark.slow
def test_commands_print_the_same_through_a_daemon(head_node, call):
    head_node.run("run", "--array", "1-2", "--", "sh", "-c", "echo hi; exit 1", code=1)
    eventually(lambda: head_node.events().count("Reaped") == 2)
    direct = {"JOBTRACKER_CONFIG": "/dev/null"}
    remote = direct | {
        "JOBTRACKER_HOME": "nowhere",
        "JOBTRACKER_URL": head_node.url,
        "JOBTRACKER_TOKEN": head_node.token,
    }
    for words in ("history", "history --format csv", "why 1", "logs 1_2", "events 1", "report", "top", "show 9"):
        assert head_node.run(*words.split(), env=remote, code=None) == head_node.run(
            *words.split(), env=direct, code=None
        )
    assert f"{head_node.url}/jobs/1_2" in head_node.run("show", "1_2").out


@pytest.mark.needs("openssl")
@pytest.mark.slow
def test_the_port_can_use_tls(head_node):
    remote = use_tls(head_node)
    head_node.daemon()
    assert "certificate" in head_node.run("history", env=remote | {"SSL_CERT_FILE": os.devnull}, code=1).err
    assert head_node.json("history", env=remote) == []
    # Many times the size of a connection's buffer, in each direction.
    value = "v" * 100_000
    job = head_node.submit("--hold", "--env", f"LARGE={value}", "true", env=remote)
    assert value in head_node.run("show", job, "--json", env=remote).out


def check_with_promtool(text):
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")


@pytest.mark.needs("promtool")
@pytest.mark.slow
def test_the_daemons_metrics_and_health(head_node, call):
    head_node.run("run", "--array", "1-2", "false", code=1)
    head_node.sh("true", "--begin", "tomorrow")
    found = check_with_promtool(call("GET", "/metrics").data.decode())
    assert found["jobtracker_jobs_created_total"] == "3.0"
    assert found['jobtracker_jobs_finished_total{reason="ExitCode",state="FAILED"}'] == "2.0"
    assert found['jobtracker_jobs_waiting{reason="BeginTime"}'] == "1.0"
    assert found["jobtracker_wait_seconds_count"] == "2.0"
    assert call("GET", "/v1/health").json() == {"cluster_problem": None}


@pytest.mark.needs("promtool")
@pytest.mark.slow
def test_passes_from_cron_keep_a_metrics_file(lab):
    lab.configure(server={"metrics_file": lab.folder / "jobtracker.prom"}, notify={"down": {"url": "unknown://"}})
    for _ in range(2):
        lab.run("run", "--notify", "down", "true")
    found = check_with_promtool((lab.folder / "jobtracker.prom").read_text())
    assert found['jobtracker_jobs_finished_total{reason="",state="SUCCEEDED"}'] == "2.0"
    assert found['jobtracker_undelivered_notifications{receiver="down",status="waiting"}'] == "2.0"
