"""How Prometheus is asked, and what comes of one that hangs, refuses or answers rubbish."""

import base64
import ssl
import subprocess
from contextlib import closing

import pytest

from jobtracker.backends.kubernetes.usage import alignment, collector
from jobtracker.backends.kubernetes.usage import prometheus_api as api
from jobtracker.backends.registry import must_reopen
from jobtracker.config.model import Config
from jobtracker.config.usage import Usage
from jobtracker.files.removal import remove_logs
from tests.backends.kubernetes.usage.helpers import at, job_with, prometheus_site
from tests.support.lab import eventually
from tests.support.prometheus import NOTHING, Server

ENDED = job_with("pod", runs=[(0, 60)])
RESULT = b'{"status": "success", "data": {"result": %s}}'
ANSWERS = {
    "a refusal": (401, b"hunter2 is wrong", api.REFUSED),
    "an error": (503, b"hunter2", "Prometheus answered with HTTP status 503"),
    "a redirect": (307, b"", "Prometheus answered with HTTP status 307"),
    "too many samples": (422, b"", "Prometheus answered with HTTP status 422"),
    "a login page": (200, b"<html>hunter2", api.RUBBISH),
    "other JSON": (200, b"[1]", api.RUBBISH),
    "deep JSON": (200, b"[" * 100_000, api.RUBBISH),
    "a value that is no number": (200, RESULT % b'[{"metric": {}, "values": [[1, "hunter2"]]}]', api.RUBBISH),
    "an endless time": (200, RESULT % b'[{"metric": {}, "values": [[Infinity, "1"]]}]', api.RUBBISH),
    "too much": (200, b" " * (api.MOST_BYTES + 1), api.TOO_LARGE),
}


def problem_of(totals):
    assert totals.keys() == {"problems"}
    return totals["problems"]["cpu"]


@pytest.mark.parametrize(("status", "body", "cause"), ANSWERS.values(), ids=list(ANSWERS))
def test_a_bad_answer_is_noted_in_the_trackers_own_words(tmp_path, server, caplog, status, body, cause):
    server.answer = lambda _: (status, body)
    site = prometheus_site(tmp_path, f"http://ann:hunter2@{server.address}")
    assert problem_of(site.read(ENDED, 61)) == cause
    assert len(server.requests) == 1 and cause in caplog.text and "hunter2" not in caplog.text


def test_a_failure_is_no_longer_the_cause_once_it_answers(tmp_path, server):
    site, job = prometheus_site(tmp_path, server.url), job_with("pod")
    server.answer = lambda _: (403, b"")
    assert problem_of(site.read(job, 30)) == api.REFUSED
    server.answer = lambda _: (200, NOTHING)
    assert problem_of(site.read(job, 60)) == alignment.NO_CADVISOR


def test_one_that_hangs_is_waited_for_once_and_its_late_answer_is_not_written(tmp_path, server, monkeypatch):
    server.answer, site = server.hang, prometheus_site(tmp_path, server.url)
    monkeypatch.setattr(collector, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(collector, "_IMPATIENT_SECONDS", 3600)
    assert problem_of(site.read(ENDED, 61)) == api.NO_ANSWER
    monkeypatch.setattr(collector, "PATIENCE_SECONDS", 3600)
    assert problem_of(site.read(job_with("other", runs=[(0, 60)], number=2), 61)) == api.NO_ANSWER
    remove_logs(folder := site.log(ENDED).folder)
    server.closing.set()
    eventually(lambda: not site.collector._fetching)
    assert not folder.exists()


@pytest.mark.parametrize("let_go", [lambda one, job: one.forget(job), lambda one, _: one.close()])
def test_a_daemon_writes_nothing_once_it_has_let_go(tmp_path, server, let_go):
    server.answer, job = server.hang, job_with("pod")
    site = prometheus_site(tmp_path, server.url, continuous=True)
    site.now = at(60)
    site.collector.track(job, {})
    eventually(lambda: server.requests)
    let_go(site.collector, job)
    server.closing.set()
    eventually(lambda: not (site.collector._fetching or site.collector._is_looking))
    assert not site.log(job).folder.exists()


def test_all_pods_share_a_few_queries_in_each_interval(tmp_path, server):
    jobs = [job_with(f"pod-{number}", gpus=1, number=number) for number in range(1, 101)]
    for seconds, queries in ((31, 3), (45, 3), (61, 6)):
        (site := prometheus_site(tmp_path, server.url)).take_turn(jobs, seconds)
        assert len(server.requests) == queries
    assert all(problem_of(site.totals(job)) == alignment.NO_CADVISOR for job in jobs)


def test_credentials_come_from_the_url_or_are_read_anew_for_each_query(tmp_path, server):
    api.Prometheus(Usage(prometheus=f"http://ann:p%40ss@{server.address}")).query("up")
    assert server.requests[-1][0]["Authorization"] == f"Basic {base64.b64encode(b'ann:p@ss').decode()}"
    token = tmp_path / "token"
    headers = {"authorization": {"file": str(token), "prefix": "Bearer "}}
    prometheus = api.Prometheus(Usage(prometheus=f"http://ann:x@{server.address}", prometheus_headers=headers))
    for text in ("old", "new"):
        token.write_text(text)
        prometheus.query("up")
        assert server.requests[-1][0].get_all("Authorization") == [f"Bearer {text}"]
    for spoil in (lambda: token.write_text("hunter2\nmore"), token.unlink):
        spoil()
        with pytest.raises(api.PrometheusError, match=api.BAD_SETTING):
            prometheus.query("up")


@pytest.mark.needs("openssl")
def test_its_certificate_must_be_trusted(tmp_path):
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=p -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with closing(Server(tls=tls)) as server:
        assert api.Prometheus(Usage(prometheus=server.url, prometheus_ca=str(tmp_path / "cert"))).query("up") == []
        for authority, cause in ((None, api.UNTRUSTED), (str(tmp_path / "key"), api.BAD_SETTING)):
            with pytest.raises(api.PrometheusError, match=cause):
                api.Prometheus(Usage(prometheus=server.url, prometheus_ca=authority)).query("up")


@pytest.mark.heavy
def test_doctor_names_the_remedy_and_no_secret(lab, server):
    server.answer = lambda _: (401, b"hunter2")
    lab.configure(usage={"prometheus": f"http://ann:hunter2@{server.address}"})
    done = lab.run("doctor", code=1)
    assert api.REFUSED in done.out and "usage.prometheus_headers" in done.out and "hunter2" not in done.out + done.err


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"prometheus": "ann:hunter2@prometheus:9090"}, "give a URL with no query"),
        ({"prometheus_ca": "ca.pem"}, "no effect without usage.prometheus"),
        ({"prometheus": "http://p.example", "prometheus_labels": {"a}": "b"}}, "a label's name"),
    ],
)
def test_a_bad_setting_is_refused(lab, settings, error):
    lab.configure(usage=settings)
    said = lab.run("submit", "true", code=2).err
    assert error in said and "hunter2" not in said


def test_a_changed_setting_opens_the_backend_anew():
    old, same, new = (Config(usage={"prometheus": f"http://{host}.example"}) for host in "aab")
    assert must_reopen(old, new) and not must_reopen(old, same)
