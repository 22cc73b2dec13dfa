"""A failure that comes once a change is durable does not pass for a refusal of the change."""

import errno
import sqlite3

import pytest

from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.states import JobId
from jobtracker.jobs import commands
from jobtracker.service import jobs
from jobtracker.store.damage import OpenFiles

SUBMISSION = {"drafts": [Draft({"image": "busybox", "hold": True})]}


def failing(error):
    def fail(*_):
        raise error

    return fail


def test_a_submission_gets_its_id_even_if_the_look_for_a_reconciler_fails(lab, monkeypatch):
    monkeypatch.setattr(jobs, "reconciler_warning", failing(sqlite3.OperationalError("unable to open database file")))
    with lab.context() as context:
        receipt = jobs.JobService(context).submit_drafts(SUBMISSION)
    assert receipt["ids"] == ["1"] and "unable to open" in receipt["warning"]


def test_a_commit_that_cannot_be_checked_is_said_to_be_in_doubt(lab, monkeypatch):
    lab.submit("--hold", "true")
    monkeypatch.setattr(OpenFiles, "record_commit", failing(sqlite3.OperationalError("disk I/O error")))
    with lab.context() as context, pytest.raises(TrackerError, match="may have been stored"):
        jobs.JobService(context).submit_drafts(SUBMISSION)
    assert lab.events() == ["Submitted"] * 2


@pytest.mark.slow
def test_a_new_limit_that_cannot_be_passed_on_is_said_to_be_stored(lab, monkeypatch):
    lab.until(lab.submit("sleep", "600"), passes=True, state="RUNNING")
    monkeypatch.setattr(commands, "time_limit_changed", failing(OSError(errno.ENOSPC, "No space left on device")))
    with lab.context() as context, pytest.raises(TrackerError, match=r"after changing 1 job.*No space left"):
        jobs.JobService(context).update_job(JobId.parse("1"), {"time": "1h"})
    assert "TimeLimitChanged" in lab.events("1")
