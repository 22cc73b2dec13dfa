"""Health, the metrics and `doctor` agree on what is wrong with the intake and with credentials."""

import json
import re
import signal
import time

import pytest
import urllib3

from jobtracker.notify.senders import amqp_channel
from scripts.cluster.control import free_port
from tests.support.lab import eventually

broker_group = pytest.mark.xdist_group("broker")
WRONG = "wr0ng-password"


class Monitor:
    """A daemon with a port, as Prometheus sees it."""

    def __init__(self, lab):
        lab.configure(server={"listen": f"127.0.0.1:{(port := free_port())}"})
        self._url = f"http://127.0.0.1:{port}"
        self._headers = {"Authorization": f"Bearer {lab.run('token', 'create').out.strip()}"}
        self.daemon = lab.daemon()

    def get(self, path):
        return urllib3.request("GET", self._url + path, headers=self._headers)

    def health(self):
        reply = self.get("/v1/health")
        return reply.status, reply.json().get("error") or reply.json()["cluster_problem"]

    def gauges(self):
        return gauges_in(self.get("/metrics").data.decode())

    def until(self, **wanted):
        eventually(lambda: self.gauges() == wanted, self.gauges)


def gauges_in(text):
    ups = re.findall(r"^jobtracker_(\w+_up) (\d)", text, re.MULTILINE)
    refused = re.findall(r'^jobtracker_credentials_refused\{part="(\w+)"\} 1', text, re.MULTILINE)
    return {name: int(value) for name, value in ups} | {f"{part}_refused": 1 for part in refused}


def findings(lab, prefix):
    return [(one["status"], one["detail"]) for one in lab.json("doctor", code=None) if one["check"].startswith(prefix)]


def with_intake(lab, url, queue, **keys):
    intake = {"url": url, "queue": queue, "profiles": ["reduce"]} | keys
    lab.configure(intake=intake, profile={"reduce": {"image": "busybox", "hold": True}})


@pytest.mark.slow
@broker_group
def test_a_wrong_broker_password_shows_everywhere_until_it_is_corrected(lab, broker):
    url = lab.write("url", broker.url.replace(":guest", f":{WRONG}"))
    with_intake(lab, {"file": url}, "password")
    lab.configure(notify={"out": {"url": {"file": url}, "queue": "told"}}, access={"receivers": {"out": []}})
    refused = ("fail", "the broker refused the user name or password")
    assert refused in findings(lab, "intake") and findings(lab, "notify.out") == [refused]
    monitor = Monitor(lab)
    monitor.until(intake_up=0, intake_refused=1)
    status, said = monitor.health()
    assert status == 503 and refused[1] in said and refused[1] in lab.daemon_log
    assert WRONG not in said + lab.daemon_log + lab.run("doctor", code=1).out
    assert lab.daemon_log.count("cannot take jobs") == 1
    url.write_text(broker.url)
    monitor.until(intake_up=1)
    assert monitor.health() == (200, None)
    found = [one for prefix in ("intake", "notify", "reconciler") for one in findings(lab, prefix)]
    assert {status for status, _ in found} == {"ok"}, found


@pytest.mark.slow
def test_a_broker_that_is_down_is_no_refusal(lab):
    with_intake(lab, f"amqp://guest:{WRONG}@127.0.0.1:{free_port()}/", "down")
    monitor = Monitor(lab)
    monitor.until(intake_up=0)
    # The gauge is 0 before the first try too.
    eventually(lambda: monitor.health()[0] == 503)
    assert ("fail", "cannot connect to the broker") in findings(lab, "intake")


@pytest.mark.slow
@broker_group
def test_doctor_takes_no_message_and_makes_no_queue(lab, broker):
    with_intake(lab, broker.url, "untouched")
    lab.configure(notify={"out": {"url": broker.url, "queue": "unmade"}})
    broker.publish("untouched", [("1", b"{}")])
    assert ("ok", "logged in to the broker; the queue untouched holds 1 message") in findings(lab, "intake")
    assert all("will be made" in findings(lab, "notify.out")[0][1] for _ in range(2))
    with amqp_channel(broker.url, 30) as channel:
        assert not channel.basic_get("untouched")[0].redelivered
    lab.configure(intake={"url": f"{broker.url}elsewhere"})
    assert ("fail", "the broker refused access to the virtual host") in findings(lab, "intake")


@pytest.mark.slow
@broker_group
def test_messages_wait_while_the_intake_s_user_has_no_account_to_run_as(lab, broker):
    with_intake(lab, broker.url, "nobody-home")
    lab.configure(access={"run_as_submitter": True})
    good, bad = {"profile": "reduce", "command": ["true"]}, {"profile": "reduce", "time": WRONG}
    broker.publish("nobody-home", [("good", json.dumps(good)), ("bad", json.dumps(bad))])
    monitor = Monitor(lab)
    monitor.until(intake_up=0)
    status, said = monitor.health()
    assert status == 503 and "intake has no Unix account" in said
    assert any(status == "fail" and "no Unix account" in detail for status, detail in findings(lab, "intake"))
    assert len(broker.peek("nobody-home")) == 2
    lab.configure(intake={"user": "games"})
    monitor.daemon.send_signal(signal.SIGHUP)
    monitor.until(intake_up=1)
    eventually(
        lambda: re.search(r"refused a message, which went to nobody-home.dead: .*time.* user=games", lab.daemon_log)
    )
    assert [job["user"] for job in lab.json("history")] == ["games"] and WRONG not in lab.daemon_log


def test_doctor_tries_each_of_the_intake_s_profiles_as_its_user(lab):
    image = {"image": "busybox"}
    profiles = {"open": image | {"volumes": ["run"]}, "closed": image, "data": image | {"volumes": ["data"]}}
    profiles |= {"here": {"backend": "local"}}
    volume = {"mount": "/runs/{params.run}", "source": {"emptyDir": {}}}
    lab.configure(profile=profiles, volume={"run": volume, "data": volume})
    lab.configure(access={"profiles": {"closed": ["ann"]}, "volumes": {"data": ["ann"]}})
    lab.configure(intake={"url": {"env": "UNSET"}, "queue": "jobs", "profiles": list(profiles)})
    assert [status for status, _ in findings(lab, "intake profile")] == ["ok", "fail", "fail", "fail"]


@pytest.mark.heavy
def test_cluster_credentials_that_are_refused_from_the_start_show_with_no_job(cluster):
    cluster.tenant.write_kubeconfig(cluster.kubeconfig, user={"token": WRONG})
    monitor = Monitor(cluster)
    monitor.until(cluster_up=0, cluster_refused=1)
    status, said = monitor.health()
    assert status == 503 and "refused the credentials" in said
    assert [status for status, _ in findings(cluster, "credentials")] == ["fail"]
    job = cluster.sh("true")
    cluster.until(job, reason="ClusterUnreachable")
    assert monitor.health()[0] == 503
    cluster.tenant.write_kubeconfig(cluster.kubeconfig)
    assert cluster.outcome(job)[0] == "SUCCEEDED"
    monitor.until(cluster_up=1)
    assert monitor.health() == (200, None) and WRONG not in cluster.daemon_log


@pytest.mark.heavy
def test_cluster_credentials_that_are_revoked_show_while_no_job_waits(cluster):
    monitor = Monitor(cluster)
    monitor.until(cluster_up=1)
    cluster.tenant.call("DELETE", "serviceaccounts/jobtracker")
    monitor.until(cluster_up=0, cluster_refused=1)
    assert monitor.health()[0] == 503 and cluster.daemon_log.count("refused the credentials") == 1


def test_under_cron_the_metrics_file_shows_refused_credentials_and_an_intake_that_nothing_reads(cluster):
    def after_a_pass():
        cluster.run("reconcile")
        return gauges_in(path.read_text())

    cluster.configure(server={"metrics_file": (path := cluster.folder / "jobtracker.prom")})
    assert after_a_pass() == {"cluster_up": 1}
    cluster.tenant.write_kubeconfig(cluster.kubeconfig, user={"token": WRONG})
    assert after_a_pass() == {"cluster_up": 0, "cluster_refused": 1}
    cluster.tenant.write_kubeconfig(cluster.kubeconfig)
    with_intake(cluster, {"env": "UNSET"}, "jobs")
    assert after_a_pass() == {"cluster_up": 1, "intake_up": 0}
    cluster.tenant.call("DELETE", "rolebindings/jobtracker")
    eventually(lambda: after_a_pass() == {"cluster_up": 0, "cluster_refused": 1, "intake_up": 0})


def test_a_site_with_only_local_jobs_leaves_a_kubeconfig_alone(lab):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(lab.folder / "ran")]}
    document = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}],
        "users": [{"name": "c", "user": {"exec": plugin}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    lab.kubeconfig.write_text(json.dumps(document))
    lab.configure(server={"metrics_file": (path := lab.folder / "jobtracker.prom")})
    lab.run("reconcile")
    assert gauges_in(path.read_text()) == {} and not (lab.folder / "ran").exists()
    lab.configure(defaults={"image": "busybox"})
    lab.run("reconcile")
    assert gauges_in(path.read_text()) == {"cluster_up": 0, "cluster_refused": 1} and (lab.folder / "ran").exists()


@pytest.mark.heavy
def test_health_and_the_log_do_not_flap_while_calls_fail_and_the_watches_stay_open(cluster, proxy):
    monitor = Monitor(cluster)
    cluster.until(cluster.sh("sleep 100"), state="RUNNING")
    # Each call is held for a while and then fails, as one that hangs does when it times out.
    fault = proxy.inject("^(POST|PATCH)", before=lambda: time.sleep(0.5), status=503)
    job = cluster.sh("true")
    eventually(lambda: monitor.health()[1])
    seen, hits = set(), fault.hits
    eventually(lambda: seen.add((monitor.health()[0], monitor.gauges()["cluster_up"])) or fault.hits > hits + 10)
    assert seen == {(200, 0)}
    proxy.heal()
    assert cluster.outcome(job)[0] == "SUCCEEDED"
    monitor.until(cluster_up=1)
    eventually(lambda: "the cluster answers again" in cluster.daemon_log)
    assert [cluster.daemon_log.count(words) for words in ("are on hold", "answers again")] == [1, 1]
