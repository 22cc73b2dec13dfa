"""The daemon's log after a big change."""

import logging
from contextlib import closing

from jobtracker.daemon import own_log
from jobtracker.domain.states import JobId
from jobtracker.store.writer import Store
from tests.jobs.test_big_changes import commands, submit


def test_a_big_change_is_logged_a_part_at_a_time_with_the_states_of_its_time(lab, monkeypatch):
    lines = []
    handler, logger = logging.Handler(), logging.Logger("own")
    handler.emit = lambda record: lines.append((record.fields["job"], record.fields["state"]))
    logger.addHandler(handler)
    monkeypatch.setattr(own_log, "log", logger)
    monkeypatch.setattr(own_log, "_EVENTS_AT_ONCE", 50)
    monkeypatch.setattr("jobtracker.jobs.commands.objection_to_start", lambda *_: None)
    with closing(Store(lab.home)) as store:
        submit(store, array="1-100")
        state_log = own_log.StateLog(store)
        for change in (commands(store).suspend, commands(store).resume, commands(store).cancel):
            change([JobId(1)])
        # A job may have ended among the events that are not logged yet, and its receivers should hear at once.
        assert state_log.catch_up() and len(lines) == 50
        while state_log.is_behind:
            state_log.catch_up()
    assert lines == [(f"1_{task}", state) for state in ("SUSPENDED", "PENDING", "CANCELLED") for task in range(1, 101)]
