"""What SQLAlchemy would drop or reorder by itself must reach SQLite."""

from contextlib import closing

import pytest

from jobtracker.domain.queue.needs import Lane
from jobtracker.domain.states import JobId, Phase
from jobtracker.store import changes, lookups, worklist
from jobtracker.store.writer import Store

LANE = worklist.lane_name(Lane("local", "ann", None))
PLANS = {
    "jobs in a phase": (lambda store: worklist.in_phase(store, Phase.LIVE), "COVERING INDEX jobs_by_phase"),
    "jobs that are due": (lambda store: worklist.due(store, 0), "INDEX jobs_due"),
    "delays that are over": (lambda store: worklist.delays_over(store, 0, 1), "INDEX jobs_due"),
    "the head of a queue": (lambda store: worklist.next_in_lane(store, LANE), "INDEX jobs_queue"),
    "unfinished jobs": (lambda store: lookups.unfinished_counts(store.db), "INDEX jobs_by_phase"),
    "an array's unfinished tasks": (lambda store: lookups.is_unfinished(store.db, JobId(1)), "PRIMARY KEY (number"),
    "an idempotency key": (lambda store: lookups.number_with_key(store.db, "ann", "k"), "INDEX submissions_by_key"),
    "the totals of new events": (lambda store: changes.totals(store.db, 0, 9), "INTEGER PRIMARY KEY (rowid>"),
}


@pytest.mark.parametrize(("ask", "index"), PLANS.values(), ids=list(PLANS))
def test_a_query_starts_from_its_index(lab, ask, index):
    with closing(Store(lab.home)) as store:
        queries = []
        store.db.set_trace_callback(queries.append)
        ask(store)
        store.db.set_trace_callback(None)
        first_steps = [store.db.execute(f"EXPLAIN QUERY PLAN {query}").fetchone()[-1] for query in queries]
    assert first_steps and all(index in step for step in first_steps), first_steps
