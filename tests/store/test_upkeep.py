"""`store verify` finds damage and `store rebuild` mends it, while others use the store."""

import os
import pty
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from itertools import count, pairwise
from pathlib import Path

import pytest

from jobtracker.cli import progress
from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.facts import SUCCESS, Pod, PodState
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.domain.states import JobId
from jobtracker.domain.units import HOUR
from jobtracker.store import rebuild as rebuilding
from jobtracker.store import recount, spans, workers
from jobtracker.store import verify as verifying
from jobtracker.store.prune import prune
from jobtracker.store.rebuild import rebuild
from jobtracker.store.tables import PROJECTIONS
from jobtracker.store.verify import verify
from jobtracker.store.writer import Store
from tests.support.lab import eventually
from tests.support.past import record

NOW = 1_772_323_200_000
TABLES = {table.name: table for table in PROJECTIONS}
JOBS = 16
USED = {"node": "n1", "cpus_requested": 2, "cpu_time": HOUR, "cpu_span": HOUR}


@pytest.fixture
def store(lab, monkeypatch):
    """Ended and waiting jobs, of which arrays lie across spans, and spans across transactions."""
    monkeypatch.setattr(spans, "_JOBS_IN_A_SPAN", 3)
    monkeypatch.setattr(rebuilding, "_SPANS_IN_A_TRANSACTION", 2)
    monkeypatch.setattr(recount, "_BATCH", 4)
    failed = {"user": "bob", "reason": "ExitCode", "node": "n2", "start": "2026-03-02", "gpus": 2, "usage": USED}
    record(lab, {"key": "k", "account": "a"}, {"array": "1-7", "cpus": 0.5, "usage": USED}, failed, {"array": "0,9"})
    with closing(Store(lab.home)) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        submit(store, array="1-4")
        submit(store)
        yield store


@pytest.fixture
def other(store):
    """Another writer, which fails where it would have to wait."""
    with closing(Store(store.home)) as other:
        other.db.executescript("PRAGMA busy_timeout = 0; PRAGMA synchronous = OFF")
        yield other


def submit(store, **keys):
    with store.transaction("ann", NOW) as transaction:
        return transaction.submit(ev.Submitted("uid", "ann", Spec("job", KUBERNETES, **keys))).number


def advance(store, job_id):
    """Start the job, or end it."""
    with store.transaction("reconciler", NOW) as transaction:
        job = store.load(job_id, version=sys.maxsize)
        pods, end = (Pod("pod", PodState.ENDED, node="n1"),), NOW + HOUR * (job_id.number + job_id.task)
        begins = [ev.AttemptPlanned(), ev.AttemptCreated({}), ev.PodsChanged(pods), ev.Started(NOW)]
        ends = [ev.WorkEnded(end, SUCCESS), ev.UsageMeasured((USED,)), ev.LogsArchived(), ev.Finished(end, SUCCESS)]
        transaction.append(job, ends if job.live else begins)


def contents(store):
    return {name: set(store.db.execute(f"SELECT * FROM {name}")) for name in (*TABLES, "events")} | {
        "schema": set(store.db.execute("SELECT sql FROM sqlite_master"))
    }


def empty(store, *names):
    store.db.executescript("".join(f"DELETE FROM {name};" for name in names))


def assert_found_and_mended(store, before, problem):
    assert problem in "\n".join(verify(store))
    jobs, mended = rebuild(store, "ann", NOW)
    assert jobs == JOBS and mended
    assert contents(store) == before and verify(store) == []


@contextmanager
def after_each_transaction(monkeypatch, call):
    give_way = Store.give_way
    with monkeypatch.context() as patch:
        patch.setattr(Store, "give_way", lambda store: (give_way(store), call()))
        yield


@pytest.mark.parametrize("name", TABLES)
def test_a_wrong_value_in_any_column_is_found_and_mended(store, name):
    before, key = contents(store), ", ".join(TABLES[name].primary_key.columns.keys())
    dice, changed = random.Random(1), 0
    values = ["77", "-1", "0.25", "'junk'", "x'ff00'", "CAST(x'ff' AS TEXT)", "9223372036854775807", "NULL"]
    for column in TABLES[name].columns.keys():  # noqa: SIM118
        for value in dice.sample(values, len(values)):
            row = f"SELECT {key} FROM {name} LIMIT 1 OFFSET {dice.randrange(len(before[name]))}"
            change = f'UPDATE {name} SET "{column}" = {value} WHERE ({key}) = ({row}) AND "{column}" IS NOT {value}'
            # Constraints and triggers refuse some values.
            with suppress(sqlite3.DatabaseError):
                if not store.db.execute(change).rowcount:
                    continue
                changed += 1
                break
        assert_found_and_mended(store, before, name)
    assert changed == len(TABLES[name].columns)


@pytest.mark.parametrize("names", [*([name] for name in TABLES), list(TABLES)], ids="+".join)
def test_missing_rows_are_found_and_put_back(store, names):
    before = contents(store)
    empty(store, *names)
    assert_found_and_mended(store, before, names[0])


def test_any_table_index_or_trigger_that_was_dropped_is_named_and_made_again(store):
    before = contents(store)
    parts = store.db.execute(
        "SELECT type, name FROM sqlite_master WHERE sql NOT NULL AND tbl_name != 'events'"
    ).fetchall()
    assert {kind for kind, _ in parts} == {"table", "index", "trigger"}
    for kind, name in parts:
        store.db.execute(f"DROP {kind} {name}")
        assert_found_and_mended(store, before, f"The {kind} {name} is missing. Run `jobtracker store rebuild`.")


def test_what_a_dropped_trigger_left_uncounted_is_counted(lab, store):
    store.db.execute("DROP TRIGGER jobs_roll_up")
    advance(store, JobId(6))
    advance(store, JobId(6))
    assert "Mended: daily_usage, jobs_roll_up." in lab.run("store", "rebuild").err
    assert verify(store) == [] and "Nothing differed" in lab.run("store", "rebuild").err


def test_a_rebuild_does_not_hide_that_the_log_was_unguarded_or_lost(lab, store):
    store.db.execute("DROP TRIGGER events_no_update")
    rebuild(store, "ann", NOW)
    assert "append-only were removed" in lab.run("store", "verify", code=1).out
    store.db.execute("DROP TABLE events")
    assert lab.run("store", "verify", code=1).out == "The table events is missing. Restore a backup.\n"
    assert "lost its table of events. Restore a backup" in lab.run("store", "rebuild", code=1).err


@pytest.mark.parametrize("number", ["-5", "0", "2.5", "7", "1e12", "'x'"])
def test_rows_of_no_submission_are_found_and_deleted(store, number):
    before = contents(store)
    store.db.executescript(
        f"CREATE TEMP TABLE t AS SELECT * FROM jobs WHERE number = 2; UPDATE t SET number = {number};"
        "INSERT INTO jobs SELECT * FROM t"
    )
    assert_found_and_mended(store, before, "jobs")


def test_numbers_that_were_skipped_are_no_problem(store):
    store.db.execute("INSERT INTO submissions (number, uid, user) VALUES (50, '', '')")
    assert submit(store) == 51
    assert verify(store) == [
        "The table submissions has rows that no event accounts for. Run `jobtracker store rebuild`."
    ]
    assert rebuild(store, "ann", NOW).jobs == JOBS + 1
    assert verify(store) == [] and submit(store) == 52


def test_a_key_that_was_used_again_while_its_row_was_missing_stays_with_the_newer_job(store):
    store.db.execute("DELETE FROM submissions WHERE number = 1")
    newer = submit(store, key="k")
    rebuild(store, "ann", NOW)
    assert verify(store) == []
    assert store.db.execute("SELECT number FROM submissions WHERE key = 'k'").fetchall() == [(newer,)]


def test_an_index_that_lacks_rows_is_found_and_mended(store):
    before = contents(store)

    def redefine(old, new):
        with closing(sqlite3.connect(store.home.database, isolation_level=None)) as db:
            (version,) = db.execute("PRAGMA schema_version").fetchone()
            db.execute("PRAGMA writable_schema = ON")
            db.execute("UPDATE sqlite_master SET sql = replace(sql, ?, ?) WHERE name = 'jobs_by_phase'", (old, new))
            db.execute(f"PRAGMA schema_version = {version + 1}")
        store.db.execute("SELECT count(*) FROM jobs").fetchall()

    redefine("IS NOT NULL", "= 'none'")
    store.db.execute("REINDEX jobs_by_phase")
    redefine("= 'none'", "IS NOT NULL")
    assert_found_and_mended(store, before, "The database file is damaged")


@pytest.mark.skipif(sqlite3.sqlite_version_info < (3, 40), reason="an older integrity check misses this")
def test_a_table_that_is_out_of_order_is_made_again_except_on_the_oldest_sqlites(store):
    before = contents(store)
    (page,) = store.db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'jobs'").fetchone()
    store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    # Another process, since closing the file here would drop SQLite's locks. It swaps the page's first two rows.
    swap = "f = open(path, 'r+b'); f.seek(at); two = f.read(4); f.seek(at); f.write(two[2:] + two[:2])"
    given = f"path, at = {str(store.home.database)!r}, {(page - 1) * 4096 + 8}"
    subprocess.run([sys.executable, "-Sc", f"{given}; {swap}; f.close()"], check=True)
    with closing(Store(store.home)) as reopened:
        assert_found_and_mended(reopened, before, "The database file is damaged")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("DELETE FROM events WHERE stream = 'job/3' AND version = 8", "1 events are missing"),
        ("UPDATE events SET at = at + 1 WHERE stream = 'job/2_5'", "Job 2 in the table jobs differs"),
        ("UPDATE events SET data = '{' WHERE stream = 'job/3' AND version = 1", "job 3 cannot be replayed"),
    ],
)
def test_an_edited_log_is_found(store, change, problem):
    store.db.executescript(f"DROP TRIGGER events_no_update; DROP TRIGGER events_no_delete; {change}")
    problems = "\n".join(verify(store))
    assert problem in problems and "append-only were removed" in problems


def test_a_job_that_cannot_be_replayed_keeps_its_rows_and_the_others_are_rebuilt(store):
    jobs = contents(store)["jobs"]
    store.db.executescript(
        "DROP TRIGGER events_no_update; UPDATE events SET data = '[' WHERE stream = 'job/3' AND version = 4;"
        "DELETE FROM jobs WHERE number != 3"
    )
    with pytest.raises(TrackerError, match=r"1 job cannot be replayed \(3\)"):
        rebuild(store, "ann", NOW)
    assert contents(store)["jobs"] == jobs


def test_verify_raises_no_alarm_and_holds_nobody_up_while_jobs_change_between_its_statements(store, other):
    done, steps = [], (JobId(submit(other, array="1-2"), task) for _ in count() for task in (1, 2))
    waiting = [JobId(5, task) for task in (1, 2, 3, 4, 1, 2, 3)] + [JobId(6)] * 2

    def write():
        advance(other, waiting.pop() if waiting and len(done) % 9 == 8 else next(steps))
        done.append(True)

    calls = count()
    store.db.set_trace_callback(lambda statement: statement.startswith("--") or (next(calls), write()))
    assert verify(store) == []
    # SQLite drops what a callback raises.
    assert len(done) == next(calls) and not waiting


def test_verify_does_not_miss_logs_that_are_pruned_meanwhile(lab, monkeypatch):
    def prune_first(*arguments):
        assert prune(other, 2**60, "ann", 2**60, dry_run=False).jobs == 1
        return check(*arguments)

    lab.run("run", "echo", "hi")
    check = verifying._check_log_files
    monkeypatch.setattr(verifying, "_check_log_files", prune_first)
    with closing(Store(lab.home)) as store, closing(Store(lab.home)) as other:
        assert verify(store) == []


def test_pruning_one_job_does_not_excuse_the_missing_logs_of_another(lab):
    lab.run("run", "--array", "1-2", "echo", "hi")
    assert "of 1 job" in lab.run("store", "prune", "1_1").out
    lab.run("store", "verify")
    for path in lab.home.logs.rglob("*.log.gz"):
        path.unlink()
    assert lab.run("store", "verify", code=1).out.count("is missing") == 1


@pytest.mark.parametrize("names", [["jobs", "attempts"], [name for name in TABLES if name != "submissions"]], ids=len)
@pytest.mark.parametrize("seed", range(2))
def test_jobs_that_are_submitted_and_end_during_a_rebuild_are_kept_and_counted_once(
    store, other, monkeypatch, names, seed
):
    def write():
        submitted.append(submit(other))
        if steps:
            advance(other, steps.pop())

    def stale_findings(db, span):
        findings = find(db, span)
        write()
        return findings

    submitted, steps, find = [], [JobId(6), *(JobId(5, task) for task in (1, 2, 3, 4))] * 2, rebuilding._findings
    random.Random(seed).shuffle(steps)
    empty(store, *names)
    if seed % 2:
        monkeypatch.setattr(rebuilding, "_findings", stale_findings)
    with after_each_transaction(monkeypatch, write):
        rebuild(store, "ann", NOW)
    assert len(submitted) > 3 and len(contents(store)["jobs"]) == JOBS + len(submitted)
    assert verify(store) == []


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("daily_usage", "jobs = jobs + 5, run_time = 0, longest = 0"),
        ("daily_usage", "longest = 1e15, cpu_time = 'junk'"),
        ("daily_submissions", "first_number = 99, last_number = 0"),
        ("daily_submissions", "last_number = 99"),
        ("task_totals", "tasks = tasks + 9, elapsed = 5, first_task = -7, last_end = 1"),
        ("measured_totals", "cpu_used = cpu_used + 5, gpu_idle = 'junk'"),
        ("measured_attempts", "cpu_requested = 1, user = 'cy'"),
        *((name, None) for name in recount.BY_NAME),
    ],
)
def test_totals_that_change_all_the_time_are_mended_without_being_made_again_under_the_lock(
    store, other, monkeypatch, name, damage
):
    def end_a_task_meanwhile(*arguments):
        found = list(find(*arguments))
        rounds.append(JobId(array, len(rounds) + 1))
        submit(other)
        advance(other, rounds[-1])
        advance(other, rounds[-1])
        yield from found

    array, find, rounds = submit(store, array="0-9"), recount._mismatches, []
    advance(store, JobId(array, 0))
    advance(store, JobId(array, 0))
    store.db.execute(f"UPDATE {name} SET {damage}" if damage else f"DELETE FROM {name}")
    with monkeypatch.context() as patch:
        patch.setattr(recount, "_mismatches", end_a_task_meanwhile)
        recount.mend(store.db, store.home, name, "ann", NOW)
    assert verify(store) == [] and 1 < len(rounds) < recount._MOST_ROUNDS


def test_totals_that_do_not_settle_are_made_again(store, monkeypatch):
    before = contents(store)
    empty(store, "daily_usage")
    monkeypatch.setattr(recount, "_corrected", lambda *_: None)
    assert_found_and_mended(store, before, "daily_usage")


@pytest.mark.parametrize("names", [["jobs", "attempts"], ["attempts", "daily_usage"], list(TABLES)], ids="+".join)
def test_a_rebuild_that_is_cut_off_anywhere_has_spoilt_nothing_and_can_be_run_again(store, other, monkeypatch, names):
    @contextmanager
    def cut_off_second(*arguments):
        with transaction(*arguments) as opened:
            changes = opened.store.db.total_changes
            yield opened
            assert contents(other) == last[0], "a reader saw what was not committed"
            if opened.store.db.total_changes > changes and next(writes):
                raise KeyboardInterrupt
        now = contents(other)
        assert all(last[0][name] <= now[name] <= right[name] for name in right)
        last[0] = now

    right, transaction = contents(store), Store.transaction
    empty(store, *names)
    last = [contents(store)]
    monkeypatch.setattr(Store, "transaction", cut_off_second)
    for cuts in count():  # noqa: B007
        writes = count()
        with suppress(KeyboardInterrupt):
            rebuild(store, "ann", NOW)
            break
    assert cuts >= 2 and contents(store) == right


def test_a_transaction_of_a_rebuild_does_not_grow_with_the_store(lab, store, monkeypatch):
    record(lab, {"array": "1-60"})
    empty(store, "jobs", "attempts")
    changes = [store.db.total_changes]
    with after_each_transaction(monkeypatch, lambda: changes.append(store.db.total_changes)):
        rebuild(store, "ann", NOW)
    # Two spans of three jobs, each with an attempt.
    assert max(after - before for before, after in pairwise(changes)) == 12


def test_the_work_for_a_span_does_not_grow_with_the_store(lab, store):
    def steps():
        taken, first = [], spans.plan(store.db)[0]
        store.db.set_progress_handler(lambda: taken.append(1), 1)
        spans.compare(store.db, first)
        store.db.set_progress_handler(None, 1)
        return len(taken)

    steps()
    few = steps()
    record(lab, *({"key": str(key)} for key in range(30)))
    assert steps() == few


def test_a_whole_store_is_left_unwritten_and_a_small_one_gets_no_workers(store, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    changes, shown = store.db.total_changes, []
    assert verify(store, lambda *now: shown.append(now)) == [] and rebuild(store, "ann", NOW) == (JOBS, [])
    assert store.db.total_changes == changes
    assert sorted({done for done, *_ in shown}) == [0, 3, 6, 9, 12, 15, JOBS]


def test_one_rebuild_runs_at_a_time(lab, store):
    with lab.home.lock("rebuild"):
        assert "Another `store rebuild`" in lab.run("store", "rebuild", code=None).err


@pytest.mark.slow
def test_worker_processes_find_and_mend_the_same(store, monkeypatch):
    before = contents(store)
    empty(store, *TABLES.keys() - {"submissions"})
    alone = verify(store)
    monkeypatch.setattr(workers, "_FEWEST_EVENTS", 0)
    monkeypatch.setattr(workers, "_MOST_WORKERS", 2)
    assert alone and verify(store) == alone
    assert rebuild(store, "ann", NOW).jobs == JOBS and contents(store) == before


def stop_until_killed(_):
    os.kill(os.getppid(), signal.SIGKILL)
    signal.pause()


@pytest.mark.slow
def test_a_busy_worker_ends_with_a_command_that_is_killed(store):
    script = (
        "import os, sys; from tests.store.test_upkeep import stop_until_killed, workers; workers._MOST_WORKERS = 1;"
        "pool = workers.Workers(None, sys.argv[1], 10**9); print(pool._processes[0].pid, flush=True);"
        "pool.run(stop_until_killed)"
    )
    done = subprocess.run([sys.executable, "-c", script, store.home.database], stdout=subprocess.PIPE)
    assert done.returncode == -signal.SIGKILL

    def has_ended():
        with suppress(FileNotFoundError, ProcessLookupError):
            return not Path(f"/proc/{int(done.stdout)}/cmdline").read_bytes()
        return True

    eventually(has_ended)


def test_progress_in_a_pipe_is_a_plain_line_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", lambda: seconds)
    seconds = 0
    with closing(progress.LoggedProgress()) as shown:
        for seconds in range(25):
            shown.show(seconds, 25, "checking jobs")
    assert capsys.readouterr() == ("", "10/25 checking jobs\n20/25 checking jobs\n")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "out"), [("verify", b"ok\n"), ("rebuild", b"rebuilt 16 jobs\n")])
def test_progress_on_a_terminal_is_a_bar_on_stderr(lab, store, command, out):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        assert lab.start("store", command, stderr=stderr).stdout.read() == out
        assert b"#] 16/16" in terminal.read(2**16)
