"""The requests that only the web page makes, and the files that it ships."""

import re
import time
from contextlib import closing
from hashlib import sha256

import pytest

from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError
from jobtracker.domain.states import JobId
from jobtracker.jobs.access import Caller
from jobtracker.service.context import Context
from jobtracker.service.page import PageService
from tests.support.lab import PROJECT
from tests.support.past import record

STATIC = PROJECT / "jobtracker/web/static"


@pytest.fixture
def service(lab):
    with lab.context() as context:
        yield PageService(context)


@pytest.fixture
def in_zone(monkeypatch):
    def in_zone(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    return in_zone


@pytest.mark.parametrize(
    ("until", "meant"),
    [
        ("2026-03-29", "2026-03-29T22:00"),
        (" 03/29/26 ", "2026-03-29T22:00"),
        ("2026-01", "2026-01-31T23:00"),
        ("2026-03-29T00:00", "2026-03-28T23:00"),
        ("2026-03-29 UTC", "2026-03-30T00:00"),
    ],
)
def test_a_period_that_ends_on_a_day_or_a_month_includes_it(service, in_zone, until, meant):
    in_zone("Europe/Berlin")
    assert service.resolve_period({"until": until})["until"] == f"{meant}:00.000Z"


def test_a_period_that_cannot_be_is_refused(service):
    for query in ({"since": "2026-03-03", "until": "2026-03-01"}, {"until": "soon"}, {"until": "9999-12-31"}):
        with pytest.raises(UserError, match=r"Swap them|is not a time"):
            service.resolve_period(query)


def test_a_zone_with_no_name_is_given_by_its_offset(service, in_zone):
    in_zone("XYZ-5:15")
    assert service.resolve_period({})["time_zone"] == "+05:15"


def test_tasks_with_gaps_in_their_numbers_are_listed_and_their_params_stay_private(lab, service):
    record(lab, {"array": "1-2,7", "reason": "ExitCode"}, {"array": "0-2", "grid": {"lr": ["3", "10", "2"]}}, {})
    states = service.task_states(JobId(1))
    assert states["ranges"] == [[1, 2], [7, 7]]
    assert [states["names"][int(mark)] for mark in states["states"]] == ["FAILED"] * 3
    table = service.list_tasks(JobId(2), {"sort": "-params.lr", "offset": 1, "limit": 1})
    assert [(task["job"]["id"], task["values"]) for task in table["tasks"]] == [("2_0", {"params.lr": "3"})]
    with closing(Context(lab.home, config=Config(), caller=Caller("bob"))) as context:
        table = PageService(context).list_tasks(JobId(2), {"sort": "-params.lr"})
    assert [(task["job"]["id"], task["values"]) for task in table["tasks"]] == [(f"2_{n}", {}) for n in range(3)]
    for job_id in (JobId(3), JobId(2, 0)):
        with pytest.raises(UserError, match="is not an array"):
            service.task_states(job_id)


def test_the_chart_library_is_shipped_as_published_with_its_licence():
    digests = {path.name: sha256(path.read_bytes()).hexdigest()[:16] for path in STATIC.glob("vendor/uplot-1.6.32/*")}
    assert digests == {
        "LICENSE": "8f989229699b4fe2",
        "uPlot.esm.js": "5dd9b3281aa64b46",
        "uPlot.min.css": "df630c6a8d6f8eea",
    }


def test_every_file_that_the_page_names_is_its_own():
    for path in [*STATIC.glob("*.js"), STATIC / "index.html"]:
        for name in re.findall(r'(?:from "|<(?:link|script) .*(?:href|src)=")([^"]+)', path.read_text()):
            assert (STATIC / name.removeprefix("/static/")).is_file(), (path.name, name)
