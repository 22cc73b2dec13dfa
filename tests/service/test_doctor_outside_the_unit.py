"""`doctor` in a shell that has none of the daemon's environment."""

import json
import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import urllib3

from tests.support.lab import Lab, eventually, stop


def statuses(done):
    return {one["check"]: one["status"] for one in json.loads(done.out)}


def test_an_admin_gets_the_daemon_s_own_checks_and_a_user_is_told_what_was_not_checked(head_node, users):
    games, _, news = users
    head_node.configure(notify={"portal": {"url": {"env": "PORTAL"}}}, access={"receivers": {"portal": []}})
    head_node.daemon(env={"PORTAL": "https://portal.example"})
    found = {one["check"]: one for one in json.loads(news.run("doctor", "--json").out)}
    assert str(head_node.home.database) in found["store"]["detail"] and "notify.portal" not in found
    assert str(head_node.kubeconfig) in found["credentials"]["detail"]
    assert statuses(games.run("doctor", "--json")) == {"daemon": "ok", "not checked": "warn"}
    assert not os.listdir(games.home) and not os.listdir(news.home)
    head_node.configure(defaults={"backend": "kubernetes"})
    said = news.run("doctor", code=1).out
    assert "still uses an earlier version" in said and "fail  credentials" in said


def test_a_user_hears_of_ill_health_and_may_not_have_the_daemon_check_itself(head_node, users):
    games, _, _ = users
    head_node.configure(intake={"url": {"env": "UNSET"}, "queue": "jobs", "profiles": ["p"]}, profile={"p": {}})
    head_node.daemon()
    eventually(lambda: head_node.home.last_heartbeat().get("parts"))
    assert "The intake takes no jobs" in games.run("doctor", code=1).out
    token = games.run("token", "create").out.strip()
    reply = urllib3.request("POST", f"{head_node.url}/v1/doctor", headers={"Authorization": f"Bearer {token}"})
    assert reply.status == 403


@pytest.mark.slow
def test_a_missing_or_wrong_token_fails_and_a_config_that_was_passed_over_is_named(head_node):
    head_node.daemon()
    laptop = {"JOBTRACKER_URL": head_node.url, "JOBTRACKER_HOME": ""}
    assert statuses(head_node.run("doctor", "--json", env=laptop, code=1)) == {"daemon": "fail"}
    done = head_node.run("doctor", "--json", env=laptop | {"JOBTRACKER_TOKEN": "wrong"}, code=1)
    assert statuses(done) == {"daemon": "fail", "not checked": "warn"}
    draft = head_node.write("draft.toml", head_node.config.read_text())
    for config, is_named in ((draft, True), (head_node.config, False)):
        said = head_node.run("--config", config, "doctor", env={"JOBTRACKER_HOME": ""}).out
        assert (f"not checked: {config}" in said) is is_named


def test_the_daemon_s_account_gets_every_check_and_with_the_daemon_down_is_told_how_to(cluster):
    with TemporaryDirectory(dir="/tmp") as folder:
        cluster.configure(server={"socket": f"{folder}/api.sock"})
        daemon = cluster.daemon()
        shell = {"JOBTRACKER_HOME": "", "KUBECONFIG": "", "HOME": folder}
        found = statuses(cluster.run("doctor", "--json", env=shell))
        assert [found[check] for check in ("store", "credentials", "dry run of [defaults]")] == ["ok"] * 3
        stop(daemon)
        done = cluster.run("doctor", "--json", env=shell, code=1)
        assert statuses(done) == {"daemon": "fail", "not checked": "fail"} and "JOBTRACKER_HOME" in done.out
        assert statuses(cluster.run("doctor", "--json", code=1))["credentials"] == "ok"


@pytest.mark.slow
def test_a_private_daemon_is_checked_with_its_own_variables_unless_a_config_is_named():
    with TemporaryDirectory(dir="/tmp") as folder, closing(Lab(Path(folder))) as lab:
        lab.configure(notify={"portal": {"url": {"env": "PORTAL"}}})
        lab.daemon(env={"PORTAL": "https://portal.example"})
        assert "with its own config and variables" in lab.run("doctor").out
        assert "PORTAL is not set" in lab.run("--config", lab.config, "doctor", code=1).out


def test_an_empty_default_store_is_not_passed_off_as_the_unit_s(lab):
    (elsewhere := lab.folder / "service").mkdir()
    assert (
        statuses(lab.run("doctor", "--json", env={"JOBTRACKER_HOME": "", "HOME": str(elsewhere)}))["not checked"]
        == "warn"
    )
    for named_store_or_own_config in ({"HOME": str(elsewhere)}, {"JOBTRACKER_HOME": ""}):
        assert "not checked" not in statuses(lab.run("doctor", "--json", env=named_store_or_own_config))
