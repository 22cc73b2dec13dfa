"""Every request, made of the service itself and through HTTP. Each answer is also held to its declared type."""

import json
import re
import tarfile
from base64 import b64decode
from contextlib import ExitStack, closing
from hashlib import sha256
from inspect import signature
from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict, TypeAdapter

from jobtracker.client.connection import Connection
from jobtracker.client.submitter import from_here
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import NotFoundError, UserError
from jobtracker.domain.requests import routes_of
from jobtracker.domain.requests.job_json import JobJson
from jobtracker.domain.requests.slurm import SlurmJob, SlurmRequests
from jobtracker.domain.states import JobId
from jobtracker.web.models import annotation_of
from jobtracker.web.routes import SERVICES
from tests.support.serving import on_socket

DECLARED = {
    method.__name__: (protocol, method, route) for protocol in SERVICES for method, route in routes_of(protocol)
}
HELD = {"command": ["true"], "hold": True}


class Exact(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Requests:
    """The methods of every noun, which check each answer."""

    def __init__(self, connection):
        self._services = {
            protocol: getattr(connection, protocol.__module__.rpartition(".")[2]) for protocol in SERVICES
        }

    def __getattr__(self, name):
        protocol, method, route = DECLARED[name]

        def call(*arguments):
            answer = getattr(self._services[protocol], name)(*arguments)
            if route.streams:
                line = SlurmJob if protocol is SlurmRequests else JobJson
                return check(list(map(json.loads, answer)), list[line])
            if name == "report_usage":
                # The key that holds a group's name depends on the query.
                rows = [dict(list(row.items())[1:]) for row in answer["rows"]]
                check({**answer, "rows": rows}, answer_type(method))
                return answer
            return check(answer, answer_type(method))

        return call

    def submit(self, *jobs):
        return self.submit_drafts({"drafts": [from_here(Draft(keys)) for keys in jobs]})["ids"]

    def states(self):
        return {job["id"]: job["state"] for job in self.export_jobs({})}


def answer_type(method):
    return signature(method).return_annotation


def check(answer, kind):
    TypeAdapter(annotation_of(kind, Exact)).validate_python(answer, strict=True)
    return answer


@pytest.fixture(params=["service", "http"])
def connect(request, monkeypatch):
    with ExitStack() as stack:

        def connect(lab):
            monkeypatch.setenv("KUBECONFIG", str(lab.kubeconfig))
            address = stack.enter_context(on_socket(lab)) if request.param == "http" else None
            # Through HTTP, a request that used the store by mistake would find another one.
            home = lab.folder / "elsewhere" if address else lab.home.root
            return Requests(stack.enter_context(closing(Connection(str(home), str(lab.config), address))))

        yield connect


def test_every_request_is_made_in_this_file():
    assert DECLARED.keys() - set(re.findall(r"\bask\.(\w+)", Path(__file__).read_text())) == set()


def test_no_service_inherits_a_requests_empty_body(lab):
    with lab.context() as context:
        services = {protocol: type(service(context)) for protocol, service in SERVICES.items()}
    assert [
        name for name, (protocol, method, _) in DECLARED.items() if getattr(services[protocol], name) is method
    ] == []


def test_jobs_are_submitted_changed_and_run_again(lab, connect):
    ask = connect(lab)
    preview = ask.submit_drafts({"drafts": [Draft({"image": "busybox"})], "dry_run": True})
    assert ([item["kind"] for item in preview["objects"]], ask.states()) == (["Job"], {})
    assert ask.submit(HELD, HELD | {"array": "0-1", "name": "sweep"}) == ["1", "2"]
    assert ask.update_job(JobId(1), {"time": "2h"})["ids"] == ["1"]
    assert ask.show_job(JobId(1))["spec"]["time"] == "2h"
    assert ask.resume_jobs({"filters": {"name": ["sw*"]}})["ids"] == ["2_0", "2_1"]
    assert ask.suspend_jobs({"ids": ["2_1"]})["ids"] == ["2_1"]
    assert ask.cancel_jobs({"ids": ["2"], "filters": {"state": ["PD"]}})["ids"] == ["2_0"]
    assert ask.cancel_jobs({"filters": {"user": ["nobody"]}})["notes"] == ["no job that has not ended matches"]
    assert ask.rerun_job(JobId(2), {"failed": True})["ids"] == ["3"]
    assert ask.requeue_jobs({"ids": ["3_0"]})["ids"] == []
    assert ask.states() == {"3_0": "PENDING", "2_1": "SUSPENDED", "2_0": "CANCELLED", "1": "SUSPENDED"}


def test_code_is_sent_and_files_are_fetched(lab, connect):
    ask, upload = connect(lab), "0" * 32
    header = tarfile.TarInfo("greeting")
    header.size = 2
    tar = header.tobuf() + b"hi".ljust(512 * 3, b"\0")
    digest = sha256(tar).hexdigest()
    assert ask.find_code({"digest": digest}) == {"max_bytes": 256 * 2**20, "stored": False}
    with pytest.raises(UserError, match="An earlier piece of the code is missing"):
        ask.send_code_piece({"upload": upload, "offset": 600}, tar[600:])
    for offset in (0, 0, 600):
        ask.send_code_piece({"upload": upload, "offset": offset}, tar[offset : offset + 600 if not offset else None])
    for _ in range(2):
        ask.finish_code({"upload": upload, "digest": digest})
    with pytest.raises(UserError, match="did not arrive whole"):
        ask.finish_code({"upload": upload, "digest": "1" * 64})
    assert ask.find_code({"digest": digest})["stored"]
    keys = {"command": ["true"], "code": ".", "collect": "greeting"}
    ask.submit_drafts({"drafts": [from_here(Draft(keys, snapshot={"digest": digest, "size": 2}))]})
    lab.settle()
    (file,) = ask.list_files(JobId(1), {})["files"]
    assert ask.read_files(JobId(1), {"attempt": 1, "rank": 0, "offset": file["offset"]})[: file["size"]] == b"hi"
    assert ask.show_job(JobId(1))["attempts"][0]["files"] == {"count": 1, "bytes": 2, "gaps": []}
    assert ask.rerun_jobs({"filters": {"state": ["CD"]}, "options": Draft({"name": "again"})})["ids"] == ["2"]
    assert (ask.show_job(JobId(2))["name"], ask.show_job(JobId(2))["rerun_of"]) == ("again", "1")


def test_jobs_are_listed_explained_and_counted(lab, connect):
    lab.configure(server={"url": "https://jobs.example"})
    ask = connect(lab)
    failing = {"command": ["sh", "-c", r"printf 'h\351\n'; exit 3"], "labels": {"team": "é & ?"}}
    ask.submit(failing, HELD | {"array": "1-3"})
    lab.settle()
    page = ask.list_jobs({"limit": 3})
    assert ([job["id"] for job in page["jobs"]], page["next"]) == (["2_3", "2_2", "2_1"], "2_1")
    assert ask.list_jobs({"after": "2_1"}) == {"jobs": ask.export_jobs({"label": ["team=é & ?"]}), "next": None}
    assert [job["id"] for job in ask.export_jobs({"sort": ["state", "-id"], "limit": 2})] == ["1", "2_3"]
    assert ask.export_jobs({"as_of": "2020-01-01"}) == []
    assert [job.get("task_counts") for job in ask.summarize_jobs({})["jobs"]] == [{"SUSPENDED": 3}, None]
    assert ask.count_jobs({"state": ["F", "S"], "since": ["1h"]}) == {"FAILED": 1, "SUSPENDED": 3}
    assert ask.count_jobs({"user": ["nobody"]}) == {}
    job = ask.show_job(JobId(1))
    assert (job["attempts"][0]["exit_code"], job["links"]) == (3, {"page": "https://jobs.example/jobs/1"})
    assert ask.explain_job(JobId(1))["reason"] == "ExitCode"
    assert ask.measured_usage(JobId(1), {"attempt": 1, "series": True})["attempts"] == [1]
    assert ask.measured_usage(JobId(2), {})["tasks"] == 3
    log = ask.read_log(JobId(1), {"attempt": 1, "every_rank": True})
    assert ([b64decode(chunk["base64"]) for chunk in log["chunks"]], log["ended"]) == ([b"h\xe9\n"], True)
    assert ask.read_log(JobId(1), {"cursor": log["cursor"], "every_rank": False})["chunks"] == []
    (pod,) = job["attempts"][0]["pods"]
    run = {"attempt": 1, "pod": pod["name"], "container": pod["main_container"]}
    assert [line["text"] for line in ask.read_log_window(JobId(1), run)["lines"]] == ["h\ufffd"]
    assert ask.search_log(JobId(1), run | {"text": "H"})["offsets"] == [0]
    assert [event["type"] for event in ask.list_events({"job": "1", "limit": 1})["events"]] == ["Submitted"]
    assert len(ask.list_events({"after": -2})["events"]) == 2
    rows = ask.report_usage({"by": "label:team", "state": ["FAILED"]})["rows"]
    assert [(row["label:team"], row["failed"]) for row in rows] == [("é & ?", 1)]
    assert [user["suspended"] for user in ask.usage_now({})["users"]] == [3]
    assert (ask.status()["admin"], ask.status()["uses_cluster"]) == (True, False)


def test_jobs_and_the_site_are_described_in_slurms_terms(lab, connect):
    ask = connect(lab)
    ask.submit({"command": ["false"], "name": "é, & ?"}, HELD | {"array": "1-3%2"})
    lab.settle()
    everything = {"with_spec": True, "with_waits": True, "every_attempt": True, "since": 0}
    found = [(job["number"], job["tasks"], job["state"]) for job in ask.list_slurm_jobs(everything)]
    assert found == [(1, None, "FAILED"), (2, "1-3", "PENDING")]
    assert [job["task"] for job in ask.list_slurm_jobs({"id": ["2_[1,3],9"], "every_task": True})] == [1, 3]
    assert [job["number"] for job in ask.list_slurm_jobs({"name": ["é, & ?"], "partition": ["default"]})] == [1]
    assert [one["name"] for one in ask.describe_site({"accounts": True})["partitions"]] == ["default"]


def test_the_page_is_given_periods_csv_and_an_arrays_tasks(lab, connect):
    ask = connect(lab)
    ask.submit({"command": ["true"], "grid": {"seed": ["3..4"]}})
    lab.settle()
    assert ask.resolve_period({"until": "2026-02"})["until"] == "2026-03-01T00:00:00.000Z"
    assert ask.report_as_csv({"by": "name"}).startswith(b"name,jobs,")
    assert ask.task_states(JobId(1))["ranges"] == [[0, 1]]
    assert [task["values"] for task in ask.list_tasks(JobId(1), {"offset": 1})["tasks"]] == [{"params.seed": "4"}]


def test_the_queue_is_paused_and_resumed(lab, connect):
    ask = connect(lab)
    pause = ask.pause_queue({"at": "2100-01-01T00:00:00Z", "reason": "nöw drivers"})["pause"]
    assert (pause["at"], pause["reason"]) == ("2100-01-01T00:00:00.000Z", "nöw drivers")
    assert ask.usage_now({"user": ["nobody"]})["pause"] == pause
    assert [ask.resume_queue()["notes"] for _ in range(2)] == [[], ["the queue was not paused"]]


def test_schedules_are_added_paused_and_removed(lab, connect):
    ask = connect(lab)
    new = {
        "name": "nächtlich",
        "options": {"cron": "@daily"},
        "zone": "Asia/Tokyo",
        "draft": from_here(Draft(HELD)),
    }
    assert ask.add_schedule(new | {"dry_run": True})["objects"][0]["labels"] == {"schedule": "nächtlich"}
    assert ask.add_schedule(new) == {"notes": []}
    ask.change_schedule("nächtlich", "pause")
    assert [(one["tz"], one["paused"]) for one in ask.list_schedules()["schedules"]] == [("Asia/Tokyo", True)]
    ask.change_schedule("nächtlich", "remove")
    assert ask.list_schedules() == {"schedules": []}


def test_tokens_are_created_listed_and_revoked(lab, connect):
    ask = connect(lab)
    created = ask.create_token({"user": "portal", "note": "for the portal", "expires": "1d"})
    assert [(one["id"], one["user"]) for one in ask.list_tokens()["tokens"]] == [(created["id"], "portal")]
    ask.revoke_token(created["id"])
    assert ask.list_tokens() == {"tokens": []}


def test_deliveries_are_listed_and_sent_again(lab, portal, connect):
    portal.answer = lambda *_: 400
    lab.configure(notify={"portal": {"url": portal.url}})
    ask = connect(lab)
    lab.run("run", "--notify", "portal", "true")
    assert [(one["job"], one["status"]) for one in ask.list_deliveries()["deliveries"]] == [("1", "set aside")]
    assert ask.resend_deliveries({"receiver": "portal", "jobs": ["1"]}) == {"count": 1}
    assert [one["status"] for one in ask.list_deliveries()["deliveries"]] == ["waiting"]
    assert ask.drop_deliveries({"receiver": "portal"}) == {"count": 0}


@pytest.mark.own_nodes
def test_nodes_are_scanned_labelled_and_cleared(cluster, connect):
    cluster.configure(check={"both-ways": {"image": "busybox:test", "command": ["false"]}})
    ask, scan = connect(cluster), {"check": "both-ways", "nodes": ["localhost"], "skip_busy": True}
    assert ask.adopt_jobs({"selector": "team=nobody"}) == {"ids": []}
    assert ask.start_scan(scan | {"dry_run": True})["first_jobs"] == [["localhost"]]
    assert ask.start_scan(scan)["id"] == "1"
    cluster.settle()
    assert [found["result"] for found in ask.show_scan(1)["results"]] == ["fail"]
    assert [one["node"] for one in ask.list_nodes()["nodes"] if one["avoided"]] == ["localhost"]
    assert [one["check"] for one in ask.list_avoided_nodes()["nodes"]] == ["both-ways"]
    ask.clear_nodes({"nodes": ["localhost"]})
    assert ask.list_avoided_nodes() == {"nodes": []}
    ask.cancel_scan(int(ask.start_scan(scan)["id"]))
    cluster.settle()
    assert [found["result"] for found in ask.show_scan(2)["results"]] == ["unchecked"]
    # With no result to write, this needs no right to change nodes.
    ask.label_nodes(2)


REFUSALS = [
    (NotFoundError, "There is no job 9", lambda ask: ask.show_job(JobId(9))),
    (NotFoundError, "There is no job 1_4", lambda ask: ask.rerun_job(JobId(1, 4), {})),
    (NotFoundError, "has no attempt 2", lambda ask: ask.read_log(JobId(1), {"attempt": 2})),
    (NotFoundError, "There is no schedule 'a/b'", lambda ask: ask.change_schedule("a/b", "pause")),
    (NotFoundError, "There is no schedule ''", lambda ask: ask.change_schedule("", "pause")),
    (NotFoundError, "cannot be done to a schedule", lambda ask: ask.change_schedule("a", "stop")),
    (NotFoundError, "There is no token '50% off'", lambda ask: ask.revoke_token("50% off")),
    (NotFoundError, "There is no scan 7", lambda ask: ask.show_scan(7)),
    (NotFoundError, "is not avoided", lambda ask: ask.clear_nodes({"nodes": ["gpu-1"]})),
    (UserError, "Did you mean 'FAILED'", lambda ask: ask.export_jobs({"state": ["FAILD"]})),
    (UserError, "is not a column", lambda ask: ask.summarize_jobs({"sort": ["colour"]})),
    (UserError, "The filter user is empty", lambda ask: ask.count_jobs({"user": [""]})),
    (UserError, "cursor is not one", lambda ask: ask.read_log(JobId(1), {"cursor": "[1]"})),
    (UserError, "is not a way to group", lambda ask: ask.report_usage({"by": "moon"})),
    (UserError, "Say what to cancel", lambda ask: ask.cancel_jobs({})),
    (UserError, "job 2 of 2: .*Did you mean 'time'", lambda ask: ask.submit(HELD, {"tiem": "1h"})),
    (UserError, "a value that JSON lacks", lambda ask: ask.submit({"command": [b"true"]})),
    (UserError, "There is no .check.disk", lambda ask: ask.start_scan({"check": "disk"})),
]


def test_a_refusal_has_the_same_type_and_message_and_stores_nothing(lab, connect):
    ask = connect(lab)
    ask.submit(HELD)
    for kind, message, request in REFUSALS:
        with pytest.raises(UserError, match=message) as raised:
            request(ask)
        assert raised.type is kind, message
    assert lab.events() == ["Submitted"]
