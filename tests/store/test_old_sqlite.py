"""SQLite 3.26, which RHEL 8 has, is the oldest that works."""

import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from jobtracker.config.model import Config
from jobtracker.domain.errors import TrackerError
from jobtracker.queries.view import StoreView
from jobtracker.reconcile.metrics import Metrics
from jobtracker.service.history import HistoryService
from jobtracker.store import connection
from jobtracker.store.writer import Store
from tests.support.lab import PROJECT
from tests.support.past import record

ON_THE_OLDEST = [
    "tests/store",
    "tests/queries",
    "tests/cli/test_history.py",
    *(f"tests/slurm/test_{name}.py" for name in ("squeue", "sacct", "listing")),
    "tests/daemon/test_daemon.py::test_it_logs_one_line_for_each_change_of_state",
    "tests/notify/test_deliveries.py::test_the_default_body_is_the_job_and_passes_from_cron_send_it_once",
]


@pytest.mark.heavy
def test_the_store_history_and_reports_work_on_the_oldest():
    if not (oldest := os.environ.get("JOBTRACKER_TEST_SQLITE")):
        pytest.skip("scripts/test --all fetches SQLite 3.26")
    # Python's module also names functions that the old one lacks and jobtracker never calls, so its own comes second.
    own = set(re.findall(r"/\S*/libsqlite3\.so\S*", Path("/proc/self/maps").read_text()))
    env = os.environ | {"LD_PRELOAD": " ".join([oldest, *own])}
    version = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(version, env=env) == b"3.26.0\n"
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not oldest and not fifty_submits"]
    done = subprocess.run([*command, *ON_THE_OLDEST], cwd=PROJECT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


class WithoutJson(sqlite3.Connection):
    def execute(self, statement):
        return super().execute(statement.replace("json(", "no_such_function("))


@pytest.mark.parametrize("lack", ["has 3.22.0", "lacks JSON1"])
def test_an_unusable_sqlite_is_refused_by_name(lab, monkeypatch, lack):
    if lack == "lacks JSON1":
        monkeypatch.setattr(sqlite3, "connect", WithoutJson)
    else:
        monkeypatch.setattr(sqlite3, "sqlite_version", "3.22.0")
        monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    connection.require_usable_sqlite.cache_clear()
    for use in (lambda: StoreView(lab.home).db, lambda: Store(lab.home)):
        with pytest.raises(TrackerError, match=rf"needs SQLite 3\.26 or newer.* {lack}"):
            use()
    assert not lab.home.database.exists()


def test_history_and_top_do_not_read_older_jobs(lab):
    def steps():
        taken = []
        with lab.context() as context:
            context.view.db.set_progress_handler(lambda: taken.append(1), 10)
            history = HistoryService(context)
            assert len(history.summarize_jobs({"limit": 3})["jobs"]) == 3 and len(history.usage_now({})["jobs"]) == 1
        return len(taken)

    lab.sh("true")
    record(lab, *[{}] * 5)
    few = steps()
    record(lab, {"array": "1-300"}, *[{}] * 5)
    assert steps() < 1.2 * few


def test_metrics_count_the_tasks_of_an_array(lab):
    record(lab, {"array": "1-2"}, {})
    assert b"jobtracker_wait_seconds_count 3.0" in Metrics(lab.home).exposition(Config())


def test_a_filter_may_have_more_values_than_an_old_sqlite_can_bind(lab):
    record(lab, {}, {})
    with lab.context() as context:
        context.view.db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        counts = HistoryService(context).count_jobs({"id": list(map(str, range(2, 2000)))})
    assert counts == {"SUCCEEDED": 1}
