"""The alert rules pass promtool, and name only what the daemon serves."""

import re
import subprocess
from pathlib import Path

import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from jobtracker.domain.requests.deliveries import SET_ASIDE, WAITING
from jobtracker.domain.states import Reason
from jobtracker.files.home import Fault, clock
from jobtracker.reconcile.metrics import Refusal
from tests.support.lab import PROJECT
from tests.support.serving import on_port

FILE, UNIT_TESTS = PROJECT / "systemd/prometheus/alerts.yaml", Path(__file__).with_name("alerts_test.yaml")
RULES = [rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]]


@pytest.mark.needs("promtool")
@pytest.mark.parametrize("words", [("check", "rules", FILE), ("test", "rules", UNIT_TESTS)], ids=["check", "test"])
def test_promtool_passes_them(words):
    done = subprocess.run(["promtool", *words], capture_output=True, text=True)
    assert done.returncode == 0 and "SUCCESS" in done.stdout, done.stdout + done.stderr


def test_a_unit_test_makes_each_of_them_fire():
    assert set(re.findall(r'alertname="(\w+)"', UNIT_TESTS.read_text())) == {rule["alert"] for rule in RULES}


def test_every_metric_and_label_that_they_name_is_served(lab):
    lab.configure(notify={"portal": {"url": "https://portal.example"}})
    lab.submit("true")
    headers = {"Authorization": f"Bearer {lab.run('token', 'create').out.strip()}"}
    lab.home.write_heartbeat(clock(), None, {"cluster": None, "intake": Fault(message="no", refused=True)})
    with on_port(lab) as url:
        assert urllib3.request("GET", f"{url}/metrics").status == 401
        text = urllib3.request("GET", f"{url}/metrics", headers=headers).data.decode()
    served = {one.name: set(one.labels) for family in text_string_to_metric_families(text) for one in family.samples}
    values = {
        "kind": set(Refusal),
        "part": {"cluster", "intake"},
        "status": {WAITING, SET_ASIDE},
        "reason": set(Reason),
    }
    for rule in RULES:
        selectors = re.findall(r"(jobtracker_\w+)(?:\{(.*?)\})?", rule["expr"])
        assert selectors and {name for name, _ in selectors} <= served.keys(), rule["alert"]
        for name, matchers in selectors:
            for label, alternatives in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                assert label in served[name] and set(alternatives.split("|")) <= values[label], rule["alert"]
        in_prose = set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"])))
        assert in_prose <= served[selectors[0][0]], rule["alert"]
