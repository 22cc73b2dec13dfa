from contextlib import closing

import pytest

from jobtracker.store.tables import ATTEMPTS, EVENTS, JOBS, PROJECTIONS, SUBMISSIONS
from jobtracker.store.totals import TOTALS
from jobtracker.store.writer import Store
from tests.support.busy_site import BusySite, wrong_totals
from tests.support.past import record


def test_every_table_that_triggers_keep_is_one_that_verify_checks():
    assert {totals.table for totals in TOTALS} == set(EVENTS.metadata.tables.values()) - {
        EVENTS,
        SUBMISSIONS,
        JOBS,
        ATTEMPTS,
    }
    assert {totals.table for totals in TOTALS} < set(PROJECTIONS)


@pytest.mark.parametrize("seed", range(3))
def test_totals_are_right_after_every_change(lab, seed):
    site = BusySite(seed, uneven=seed > 0)
    with closing(Store(lab.home)) as store:
        store.db.execute("PRAGMA synchronous = OFF")
        for _ in range(60):
            site.work(store, 10)
            assert wrong_totals(store.db) == []
        assert all(derived.run(store.db).fetchall() for _, derived in TOTALS)


def test_totals_follow_an_update_of_many_rows(lab):
    lab.submit("--array", "1-9", "true")
    with closing(Store(lab.home)) as store:
        for change in (
            "phase = 'held', state = 'SUSPENDED' WHERE task > 2",
            "phase = 'live', attempt_count = 1 WHERE task = 1",
            "phase = NULL, state = 'CANCELLED', ended_at = 5 + task WHERE task != 4",
            "version = version + 1",
        ):
            store.db.execute(f"UPDATE jobs SET {change}")
            assert wrong_totals(store.db) == []


@pytest.mark.parametrize("table", ["submissions", "jobs", "attempts"])
def test_rebuild_leaves_the_totals_right_after_rows_were_deleted(lab, table):
    with closing(Store(lab.home)) as store:
        BusySite(0).work(store, 300)
        store.db.execute(f"DELETE FROM {table} WHERE number % 2")
        lab.run("store", "rebuild")
        assert wrong_totals(store.db) == []


def test_measured_totals_follow_an_attempt_whose_usage_or_times_are_written_differently(lab):
    used = {"mem_peak": 10**10 + 1, "mem_requested": 3 * 10**10 + 7, "cpu_time": 5, "cpu_span": 10**8 + 3}
    record(lab, {"usage": used}, {"usage": used | {"mem_peak": 7}}, {"usage": {"cpus_requested": 1} | used})
    with closing(Store(lab.home)) as store:
        for number, ended_at, detail in (
            (1, "ended_at + 86400000", "detail"),
            (2, "ended_at", "json_set(detail, '$.usage[0].node', 'n2', '$.usage[0].mem_peak', 9)"),
            (3, "ended_at", "json_remove(detail, '$.usage')"),
        ):
            before = store.db.execute("SELECT * FROM measured_totals").fetchall()
            changed = {"ended_at": ended_at, "detail": detail}
            columns = ", ".join(changed.get(column.name, column.name) for column in ATTEMPTS.columns)
            store.db.execute(f"INSERT OR REPLACE INTO attempts SELECT {columns} FROM attempts WHERE number = {number}")
            assert store.db.execute("SELECT * FROM measured_totals").fetchall() != before
            assert not {"measured_attempts", "measured_totals"} & set(wrong_totals(store.db))
