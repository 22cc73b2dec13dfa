"""From each earlier format, whatever else goes on meanwhile."""

import itertools
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event
from types import SimpleNamespace

import pytest

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.states import JobId
from jobtracker.files.home import Home
from jobtracker.store import connection, format_2, format_3, migrations, outdated, spans
from jobtracker.store.tables import schema_statements
from jobtracker.store.writer import Store
from tests.support.busy_site import BusySite, wrong_totals
from tests.support.earlier_release import EarlierSite, open_released, without_later_keys
from tests.support.lab import PROGRAM, PROJECT

RELEASED = PROJECT / "tests/store/released/format-1.sql"


@pytest.fixture
def number():
    return 1


@pytest.fixture
def released(lab, monkeypatch, number):
    """A store in the format with that `number`, open for writing."""
    for module in (format_2, format_3, outdated):
        monkeypatch.setattr(module, "_BATCH", 10)
    with closing(open_released(lab.home, number)) as store:
        yield store


from_each_format = pytest.mark.parametrize("number", [1, 2])


def version(db):
    return db.execute("PRAGMA user_version").fetchone()[0]


def facts(db):
    return [db.execute(f"SELECT * FROM {table}").fetchall() for table in ("events", "submissions", "jobs", "attempts")]


def assert_migrated(db):
    assert version(db) == connection.FORMAT_VERSION and wrong_totals(db) == []
    assert not any(spans.compare(db, span)[0].differences for span in spans.plan(db))
    assert {sql for (sql,) in db.execute("SELECT sql FROM sqlite_master") if sql} == set(schema_statements())


def between_transactions(monkeypatch, action):
    monkeypatch.setattr(migrations._Progress, "show", lambda _, done: action(done))


def migrate_until_killed(home, statements):
    """Returns whether it was killed, which happens as its statement with this number begins."""
    if not (child := os.fork()):
        try:
            db, count = connection.connect(home.database), itertools.count()
            db.execute("PRAGMA synchronous = OFF")
            db.set_trace_callback(lambda _: next(count) == statements and os.kill(os.getpid(), signal.SIGKILL))
            migrations.prepare(db, home)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


@pytest.mark.slow
def test_a_kill_before_any_statement_loses_nothing_and_the_next_command_finishes(lab, released):
    EarlierSite(0).work(released, 60)
    before = facts(released.db)[:2]
    released.close()
    # Each statement of a trigger counts too, so that most of the later ones are much alike.
    for statements in itertools.chain(range(100), itertools.count(100, 13)):
        home = Home(shutil.copytree(lab.home.root, lab.folder / "copy"))
        if not migrate_until_killed(home, statements):
            break
        with closing(connection.connect(home.database)) as db:
            db.execute("PRAGMA synchronous = OFF")
            migrations.prepare(db, home)
            assert_migrated(db)
            assert facts(db)[:2] == before
        shutil.rmtree(home.root)
    assert statements > 50


def test_a_migration_that_is_killed_again_and_again_gets_there(lab, released):
    EarlierSite(0).work(released, 500)
    released.close()
    tries = next(count for count in range(100) if not migrate_until_killed(lab.home, 400))
    with closing(connection.connect(lab.home.database)) as db:
        assert_migrated(db)
    assert tries > 1


@from_each_format
@pytest.mark.parametrize("seed", range(2))
def test_the_release_can_write_during_and_after_it(lab, released, monkeypatch, seed, number):
    site, versions = EarlierSite(seed), []
    site.work(released, 300)
    between_transactions(monkeypatch, lambda _: (versions.append(version(released.db)), site.work(released, 25)))
    Store(lab.home).close()
    site.work(released, 100)
    assert wrong_totals(released.db) == [] and outdated.count(released.db)
    Store(lab.home).close()
    assert_migrated(released.db)
    assert len(versions) > 8 and set(versions[:-1]) == set(range(number, connection.FORMAT_VERSION))


@pytest.mark.parametrize("number", [3])
def test_format_3_keeps_its_rows_and_its_daemon_goes_on_until_jobs_are_measured(lab, released):
    site = BusySite(0, uneven=True, measuring=False)
    site.work(released, 300)
    before = facts(released.db)
    Store(lab.home).close()
    assert facts(released.db) == before and site.unfinished
    # The same connection goes on, with the statements that it had prepared, and with its jobs under way.
    site.work(released, 100)
    assert not released.db.execute("SELECT * FROM measured_totals").fetchall()
    with closing(Store(lab.home)) as store:
        site.measuring = True
        site.work(store, 200)
    assert released.db.execute("SELECT * FROM measured_totals").fetchall()
    assert_migrated(released.db)


@from_each_format
def test_only_the_jobs_whose_rows_may_change_are_replayed(lab, released, monkeypatch):
    EarlierSite(0).work(released, 600)
    ((first,),) = released.db.execute("SELECT min(number) FROM jobs WHERE user IN ('ann', 'bob')")
    jobs = [released.load(JobId(*row)) for row in released.db.execute("SELECT number, task FROM jobs").fetchall()]
    replayed, real = set(), outdated.job_row
    monkeypatch.setattr(outdated, "job_row", lambda job: replayed.add(job.id) or real(job))
    Store(lab.home).close()
    assert_migrated(released.db)
    plain = {job.id for job in jobs if job.id.number >= first and job.spec.nodes == 1 and job.outcome}
    assert {job.id for job in jobs if job.id in plain and job.spec.pod} == plain & replayed != plain


def test_the_queue_stays_as_an_earlier_daemon_wrote_it_for_as_long_as_that_runs(lab, released):
    EarlierSite(0).work(released, 100)
    lanes = released.db.execute(query := "SELECT lane FROM jobs WHERE lane NOT NULL").fetchall()
    os.mkfifo(lab.home.wake_pipe)
    with open(os.open(lab.home.wake_pipe, os.O_RDONLY | os.O_NONBLOCK)):
        Store(lab.home).close()
        assert released.db.execute(query).fetchall() == lanes != []
    Store(lab.home).close()
    assert_migrated(released.db)


@pytest.mark.parametrize("after", [0.5 / 3, format_2._SHARE_OF_FILLING / 3])
def test_the_release_can_rebuild_a_store_whose_migration_was_cut_off(lab, released, monkeypatch, after):
    def interrupt(done):
        if done >= after:
            raise KeyboardInterrupt

    EarlierSite(0).work(released, 300)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        between_transactions(patch, interrupt)
        Store(lab.home)
    rows = dict(zip(("submissions", "jobs", "attempts"), facts(released.db)[1:], strict=True))
    for table in (*rows, "daily_usage"):
        released.db.execute(f"DELETE FROM {table}")
    for table, values in rows.items():
        released.db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values[0]))})", values)
    Store(lab.home).close()
    assert_migrated(released.db)


def test_a_second_command_says_that_it_waits_and_does_none_of_the_work(lab, released, monkeypatch):
    begun, waiting, shares = Event(), Event(), []
    monkeypatch.setattr(migrations._Progress, "say", lambda _, text: "waiting" in text and waiting.set())
    between_transactions(monkeypatch, lambda done: (shares.append(done), begun.set(), waiting.wait(60)))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(Store, lab.home)
        assert begun.wait(60)
        Store(lab.home).close()
        first.result().close()
    assert waiting.is_set() and shares == sorted(shares) and shares.count(1) == 1
    assert_migrated(released.db)


def test_a_reading_command_migrates_a_small_store_in_silence(lab, released):
    done = lab.run("history", "--format", "jsonl")
    assert (without_later_keys(done.out), done.err) == (RELEASED.with_suffix(".jsonl").read_text(), "")
    assert_migrated(released.db)


def test_a_large_store_shows_its_progress(lab, released, monkeypatch, capsys):
    EarlierSite(0).work(released, 500)
    monkeypatch.setattr(migrations, "_LARGE_BYTES", 1)
    Store(lab.home).close()
    out, err = capsys.readouterr()
    shown = [int(line.rpartition("to format 4: ")[2].rstrip("%")) for line in err.splitlines()]
    assert not out and len(shown) > 5 and shown == sorted(set(shown)) and (shown[0], shown[-1]) == (0, 100)


def test_it_says_to_restart_a_daemon_that_is_running(lab, released):
    os.mkfifo(lab.home.wake_pipe)
    with open(os.open(lab.home.wake_pipe, os.O_RDONLY | os.O_NONBLOCK)):
        assert "Restart" in lab.run("history").err


def test_it_does_not_begin_on_a_disk_that_it_would_fill(lab, released, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(TrackerError, match=r"too full.*1 MB free"):
        Store(lab.home)
    assert not released.db.execute("SELECT 1 FROM sqlite_master WHERE name = 'migration'").fetchall()


def test_a_write_that_fails_leaves_a_store_that_the_release_can_use(lab, released):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))

    done = subprocess.run([*PROGRAM, "history"], env=lab.env, capture_output=True, text=True, preexec_fn=little_room)
    assert (done.returncode, done.stdout) == (1, "") and "Cannot upgrade" in done.stderr and "MB free" in done.stderr
    assert version(released.db) == 1
    EarlierSite(0).work(released, 100)
    lab.run("history")
    assert_migrated(released.db)


def test_one_who_cannot_write_is_told_who_can_upgrade(lab, released):
    with closing(sqlite3.connect(f"file:{lab.home.database}?mode=ro", uri=True, isolation_level=None)) as db:
        with pytest.raises(TrackerError, match=r"Cannot upgrade.*readonly.*store's owner"):
            migrations.prepare(db, lab.home)
        assert version(db) == 1


def test_a_garbled_row_does_not_keep_rebuild_from_opening_the_store(lab, released):
    released.db.execute("UPDATE attempts SET detail = '{' WHERE number = 2")
    lab.run("store", "rebuild")
    lab.run("store", "verify")
    assert_migrated(released.db)


def test_a_copy_in_format_1_that_is_put_back_is_migrated_and_its_jobs_are_held(lab, released):
    site = EarlierSite(0)
    site.work(released, 1)
    released.close()
    shutil.copy(lab.home.database, lab.folder / "old.db")
    lab.run("cancel", "9")
    lab.run("run", "true")
    for path in lab.home.root.glob("jobtracker.db*"):
        path.unlink()
    shutil.copy(lab.folder / "old.db", lab.home.database)
    lab.sh("true")
    assert "BackedUp" in lab.events("9") and lab.job("9")["state"] == "SUSPENDED"
    lab.run("store", "verify")


@from_each_format
def test_the_wal_of_a_migration_is_not_taken_for_that_of_the_database_before(lab, released):
    """A filesystem may give a new file the inode of a deleted one. Here a link makes it do so."""
    EarlierSite(0).work(released, 1)
    wal, kept = lab.home.root / "jobtracker.db-wal", lab.folder / "kept"
    kept.hardlink_to(wal)
    released.close()
    shutil.copy(lab.home.database, lab.folder / "old.db")
    (lab.folder / "old.db").replace(lab.home.database)
    os.truncate(kept, 0)
    kept.replace(wal)
    with lab.context() as migrating:
        assert version(migrating.view.db) == connection.FORMAT_VERSION and wal.stat().st_size
        assert lab.job(lab.sh("true", "--hold"))["state"] == "SUSPENDED"
