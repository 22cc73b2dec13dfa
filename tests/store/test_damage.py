"""The database is emptied, cut short, deleted or replaced."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.spec import Spec
from jobtracker.store.writer import Store
from tests.support.lab import PATIENCE, eventually, stop

COMMANDS = ("history", "submit true", "cancel 1", "reconcile", "store verify", "doctor")


def delete(lab, pattern="jobtracker.db*"):
    for path in lab.home.root.glob(pattern):
        path.unlink()


def restore(lab):
    delete(lab)
    shutil.copy(lab.folder / "backup.db", lab.home.database)


def assert_refused(lab, cause, commands=COMMANDS):
    for command in commands:
        done = lab.run(*command.split(), code=1)
        assert cause in done.out + done.err, command


def submit(store):
    with store.transaction("ann", 1) as transaction:
        return transaction.submit(ev.Submitted("uid", "ann", Spec(name="job" * 300, backend="local"))).number


@pytest.mark.slow
def test_a_lost_or_cut_database_is_refused_until_it_is_restored_or_given_up(lab):
    lab.sh("true")
    lab.run("store", "backup", "backup.db")
    size = lab.home.database.stat().st_size
    for length, cause in {size - 100: "cut short", 8192: "cut short", 0: "is empty"}.items():
        os.truncate(lab.home.database, length)
        assert_refused(lab, cause)
        assert lab.home.database.stat().st_size == length
    delete(lab)
    assert_refused(lab, "is missing", [*COMMANDS, "daemon"])
    assert not lab.home.database.exists()
    restore(lab)
    assert lab.sh("true") == "2"
    lab.home.root.rename(lab.folder / "given-up")
    assert lab.sh("true") == "1"


def test_a_store_that_never_held_anything_may_be_empty_or_deleted(lab):
    lab.home.create()
    lab.home.database.touch()
    lab.run("reconcile")
    delete(lab)
    assert lab.json("history") == [] and lab.sh("true") == "1"


@pytest.mark.slow
def test_a_store_that_is_restored_under_a_daemon_is_refused_until_that_restarts(lab):
    daemon, job = lab.daemon(), lab.sh("true", "--hold")
    lab.run("store", "backup", "backup.db")
    waiting = lab.start("logs", "-f", job)
    restore(lab)
    assert_refused(lab, "was replaced while")
    eventually(lambda: "was replaced while" in lab.daemon_log)
    assert waiting.wait(PATIENCE) == 1
    assert stop(daemon) == 0
    lab.daemon()
    assert lab.outcome(lab.sh("true"))[0] == "SUCCEEDED"
    lab.run("store", "verify")


@pytest.mark.slow
def test_the_wal_of_a_replaced_database_is_not_applied_to_the_new_one(lab):
    daemon = lab.daemon()
    lab.sh("true", "--hold")
    lab.run("store", "backup", "backup.db")
    lab.sh("true", "--hold")
    stop(daemon, signal.SIGKILL)
    shutil.copytree(lab.home.root, lab.folder / "copy", ignore=shutil.ignore_patterns("doorbell", "*.sock"))
    assert len(lab.json("history", "--home", lab.folder / "copy")) == 2
    (lab.folder / "backup.db").replace(lab.home.database)
    assert_refused(lab, "belongs to the old file", ["history", "submit true"])
    delete(lab, "jobtracker.db-*")
    assert len(lab.json("history")) == 1


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda lab: delete(lab, "jobtracker.db"), "db was deleted"),
        (lambda lab: delete(lab, "jobtracker.db-wal"), "wal was deleted"),
        (lambda lab: shutil.rmtree(lab.home.root), "db was deleted"),
        (restore, "db was replaced"),
        (lambda lab: os.truncate(lab.home.database, 0), "emptied"),
        (lambda lab: os.truncate(lab.home.database, 8192), "cut short"),
        (lambda lab: shutil.copyfile(lab.folder / "backup.db", lab.home.database), "overwritten"),
    ],
)
@pytest.mark.parametrize("when", ["between", "during"])
def test_no_write_to_a_harmed_file_is_acknowledged(lab, harm, cause, when):
    with closing(Store(lab.home)) as store:
        submit(store)
        with closing(sqlite3.connect(lab.folder / "backup.db")) as copy:
            store.db.backup(copy)
        for _ in range(10):
            submit(store)
        store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        store.files.check()
        if when == "between":
            harm(lab)
        with pytest.raises(TrackerError, match=cause), store.transaction("ann", 1) as transaction:
            transaction.append_to("store", ev.LogsPruned(0))
            if when == "during":
                harm(lab)


def test_checkpoints_and_a_vacuum_are_not_taken_for_damage(lab):
    with closing(Store(lab.home)) as store, closing(sqlite3.connect(lab.home.database, isolation_level=None)) as other:
        steps = ["CREATE TABLE padding AS SELECT zeroblob(100000)", "DROP TABLE padding", "VACUUM"]
        for number, statement in enumerate(steps, 1):
            other.execute(statement)
            other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            assert submit(store) == number


@pytest.mark.parametrize("write", ["token create", "schedule add s --cron @yearly true", "store prune --older-than 0s"])
def test_the_first_write_after_a_snapshot_is_restored_holds_its_jobs(lab, write):
    lab.run("run", "echo", "a log to prune")
    job = lab.sh("true")
    with (
        closing(sqlite3.connect(lab.home.database)) as live,
        closing(sqlite3.connect(lab.folder / "backup.db")) as copy,
    ):
        live.backup(copy)
    lab.run("wait", job)
    restore(lab)
    lab.run(*write.split())
    assert lab.job(job)["state"] == "SUSPENDED"
