import os
import resource
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.store import connection, migrations
from jobtracker.store.writer import Store
from tests.support.earlier_release import without_later_keys
from tests.support.lab import PROGRAM, PROJECT
from tests.support.past import record


def sql(lab, statement):
    with closing(sqlite3.connect(lab.home.database, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize("statement", ["UPDATE events SET actor = 'x'", "DELETE FROM events"])
def test_the_log_is_append_only(lab, statement):
    lab.sh("true")
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sql(lab, statement)


def test_the_store_is_private(lab):
    lab.sh("true")
    assert [path.stat().st_mode & 0o777 for path in (lab.home.root, lab.home.database)] == [0o700, 0o600]


@pytest.mark.slow
def test_fifty_submits_at_once_all_get_an_id_on_a_new_store_and_during_a_long_query(lab):
    with ThreadPoolExecutor(50) as pool:
        ids = list(pool.map(lab.sh, ["true"] * 50))
        with closing(sqlite3.connect(lab.home.database)) as reader:
            assert reader.execute("SELECT * FROM events a, events b").fetchone()
            ids += pool.map(lab.sh, ["true"] * 50)
    assert sorted(map(int, ids)) == list(range(1, 101))


def test_no_id_is_printed_for_a_job_that_was_not_stored(lab):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))

    lab.sh("true")
    command = [*PROGRAM, "submit", "--array", "1-9999", "true"]
    done = subprocess.run(command, env=lab.env, capture_output=True, text=True, preexec_fn=little_room)
    assert (done.returncode, done.stdout) == (1, "") and "disk has room" in done.stderr
    assert len(lab.json("history")) == 1
    lab.run("store", "verify")


def test_a_newer_store_is_refused_by_name(lab):
    lab.sh("true")
    sql(lab, "PRAGMA user_version = 99")
    for words in (["history"], ["submit", "true"], ["reconcile"]):
        assert "a newer jobtracker wrote it (format 99" in lab.run(*words, code=1).err


@pytest.mark.parametrize("way", ["backup", "plain copy"])
def test_jobs_that_waited_in_a_backup_come_back_held(lab, way):
    job = lab.sh("echo ran >> marks")
    if way == "backup":
        lab.run("store", "backup", "old.db")
    else:
        shutil.copy(lab.home.database, lab.folder / "old.db")
    lab.settle()
    for path in lab.home.root.glob("jobtracker.db*"):
        path.unlink()
    shutil.copy(lab.folder / "old.db", lab.home.database)
    lab.settle()
    assert "may have run since the backup" in lab.run("why", job).out
    assert (lab.job(job)["state"], (lab.folder / "marks").read_text()) == ("SUSPENDED", "ran\n")


def test_verify_finds_a_wrong_projection_and_rebuild_mends_it(lab):
    lab.run("run", "--array", "1-3", "--retries", "1", "--", "sh", "-c", "exit $((JOBTRACKER_ARRAY_INDEX % 2))", code=1)
    before = lab.json("history"), lab.json("report")
    sql(lab, "UPDATE jobs SET state = 'SUCCEEDED'")
    assert "store rebuild" in lab.run("store", "verify", code=1).out
    lab.run("store", "rebuild")
    lab.run("store", "verify")
    assert (lab.json("history"), lab.json("report")) == before


def test_verify_finds_wrong_daily_totals(lab):
    record(lab, {"cpus": 0.5, "mem": 2**50, "gpus": 2}, {"reason": "ExitCode"}, {"user": "bob", "start": "2026-03-02"})
    lab.run("store", "verify")
    sql(lab, "UPDATE daily_usage SET gpu_time = gpu_time + 1000")
    assert "daily_usage differs" in lab.run("store", "verify", code=1).out


def test_a_schedule_in_a_backup_comes_back_paused_and_a_removed_one_stays_removed(lab):
    for name in ("active", "paused", "removed"):
        lab.run("schedule", "add", name, "--cron", "@yearly", "--", "true")
    lab.run("schedule", "pause", "paused")
    lab.run("schedule", "remove", "removed")
    (lab.folder / "restored").mkdir(0o700)
    lab.run("store", "backup", "restored/jobtracker.db")
    schedules = lab.json("schedule", "list", "--home", lab.folder / "restored")
    assert {one["name"]: one["paused"] for one in schedules} == {"active": True, "paused": True}


def test_a_transaction_that_is_interrupted_stores_nothing_and_frees_the_store(lab):
    with closing(Store(lab.home)) as store:
        with pytest.raises(KeyboardInterrupt), store.transaction("ann", 1) as transaction:
            transaction.append_to("store", ev.LogsPruned(0))
            raise KeyboardInterrupt
        assert store.last_seq() == 0 and not store.db.in_transaction


def test_verify_finds_a_damaged_or_missing_log(lab):
    lab.run("run", "seq", "1000")
    (path,) = lab.home.logs.rglob("*.log.gz")
    path.write_bytes(path.read_bytes()[:50])
    assert "is damaged" in lab.run("store", "verify", code=1).out
    shutil.rmtree(path.parent)
    assert "are missing" in lab.run("store", "verify", code=1).out


def test_prune_removes_old_logs_and_nothing_else(lab):
    lab.run("run", "echo", "old")
    assert "0 jobs" in lab.run("store", "prune").out
    assert "would remove the logs of 1 job" in lab.run("store", "prune", "--older-than", "now", "--dry-run").out
    assert lab.log("1") == "old\n"
    lab.run("store", "prune", "--older-than", "now")
    assert "pruned" in lab.run("logs", "1").err and lab.job("1")["state"] == "SUCCEEDED"
    lab.run("store", "verify")


def test_a_file_that_is_no_store_is_left_alone(lab):
    lab.home.create()
    lab.home.database.write_bytes(junk := os.urandom(8192))
    assert "Restore it from a backup" in lab.run("submit", "true", code=1).err
    assert lab.home.database.read_bytes() == junk


def test_a_step_of_a_migration_is_all_or_nothing(lab, monkeypatch):
    def step(db):
        db.execute("CREATE TABLE added (x)")
        if not works:
            raise sqlite3.OperationalError("cut off")
        return 1

    lab.sh("true")
    monkeypatch.setitem(migrations.MIGRATIONS, connection.FORMAT_VERSION, step)
    monkeypatch.setattr(connection, "FORMAT_VERSION", connection.FORMAT_VERSION + 1)
    works = False
    with pytest.raises(TrackerError):
        Store(lab.home)
    works = True
    Store(lab.home).close()
    assert (sql(lab, "PRAGMA user_version"), sql(lab, "SELECT * FROM added")) == ([(connection.FORMAT_VERSION,)], [])


@pytest.mark.parametrize("dump", sorted((PROJECT / "tests/store/released").glob("*.sql")), ids=lambda path: path.stem)
def test_a_store_of_every_released_format_opens_whole(lab, dump):
    lab.home.create()
    with closing(sqlite3.connect(lab.home.database)) as db:
        db.executescript(dump.read_text())
    expected = dump.with_suffix(".jsonl").read_text()
    for _ in range(2):
        lab.run("store", "verify")
        assert expected in (shown := lab.run("history", "--format", "jsonl").out, without_later_keys(shown))
        lab.run("store", "rebuild")
    assert [schedule["name"] for schedule in lab.json("schedule", "list")] == ["nightly"]
    fresh = lab.folder / "fresh"
    lab.submit("true", env={"JOBTRACKER_HOME": str(fresh)})
    with closing(sqlite3.connect(fresh / "jobtracker.db")) as db:
        assert set(db.execute("SELECT sql FROM sqlite_master")) == set(sql(lab, "SELECT sql FROM sqlite_master"))
