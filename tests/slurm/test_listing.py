"""What `squeue`, `sacct` and `scontrol` share: ids, notation, and the request for jobs."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from jobtracker.client.connection import Connection
from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError
from jobtracker.domain.slurm.selection import expand_ids
from jobtracker.domain.states import JobId
from jobtracker.domain.units import DAY, GIB, MIB, MINUTE, SECOND
from jobtracker.jobs.access import Caller
from jobtracker.service.context import Context
from jobtracker.service.slurm import SlurmService
from jobtracker.slurm import jobs, notation
from tests.slurm.listed import BATCH, NOW, Past
from tests.support.serving import on_socket


def test_ids_are_read_in_each_of_their_forms():
    found = [(str(job_id), step) for job_id, step in jobs.parse_ids("12, 12_3.0,7_[1,3-4].batch,5000000002,")]
    assert found == [("12", None), ("12_3", "0"), ("7_1", "batch"), ("7_3", "batch"), ("7_4", "batch"), ("5_2", None)]
    for text in ("x", "0", "-1", "1_", "1_[4-2]", "1_[1", "1.", "1+0", "٣", "9" * 30, "1_" + "9" * 30):
        with pytest.raises(jobs.BadIdError):
            jobs.parse_ids(text)
    with pytest.raises(UserError, match="more than 200,000 ids"):
        expand_ids(["1_[0-99999]"] * 3)


def test_figures_are_written_as_real_slurm_writes_them():
    sizes = (1000, 1024, 1025, 1536, 2500, 10240)
    assert [notation.format_memory(size * MIB) for size in sizes] == "1000M 1G 1025M 1.50G 2500M 10G".split()
    assert (notation.format_memory(1000 * MIB, "G"), notation.format_memory(GIB, "K")) == ("0.98G", "1048576K")
    spans = (0, 163 * SECOND, 10 * MINUTE, 100 * MINUTE, 2 * DAY, None)
    assert " ".join(map(notation.format_short_span, spans)) == "0:00 2:43 10:00 1:40:00 2-00:00:00 UNLIMITED"
    names = "n3,n1,n2,n10,n09,a,gpu01,gpu02,gpu04,b-1-x,b-2-x,r1n1,r1n2".split(",")
    assert notation.format_nodes(names) == "n[3,1-2,10,09],a,gpu[01-02,04],b-1-x,b-2-x,r1n[1-2]"


def test_another_user_sees_a_job_but_not_what_it_runs(ask, past):
    batch = replace(BATCH, comment="secret", script_path="/secret.sh", features="secret", wckey="secret", qos="high")
    past.submit(batch=batch, workdir="/secret", args=("secret",))
    past.submit(batch=None, command=("secret",))

    def listed(user, **query):
        with closing(Context(ask.home, config=Config(), caller=Caller(user))) as context:
            return "".join(SlurmService(context).list_slurm_jobs({"with_spec": True, **query}))

    assert "secret" not in listed("bob") and "slurm-%j" not in listed("bob") and '"qos": "high"' in listed("bob")
    assert listed("bob", wckey=["secret"]) == listed("bob", mine=True) == ""
    assert json.loads(listed("user1", wckey=["secret"], mine=True))["spec"]["command"] == "/secret.sh secret"


def test_the_work_of_a_listing_does_not_grow_with_waiting_tasks_or_old_jobs(ask, past):
    def steps():
        with closing(Context(ask.home)) as context:
            counted = []
            context.view.db.set_progress_handler(lambda: counted.append(1), 1)
            assert len(list(SlurmService(context).list_slurm_jobs({"since": NOW - DAY, "with_spec": True}))) == 1
            return len(counted)

    past.submit(array="1-2")
    few = steps()
    for task in (1, 2):
        past.cancel(f"1_{task}", at=NOW - 2 * DAY)
    for _ in range(20):
        past.run(start=NOW - 3 * DAY, end=NOW - 2 * DAY)
    past.submit(array="1-3000")
    assert steps() <= few + 20


def test_tasks_that_start_during_a_listing_are_each_in_it_once(ask, past, monkeypatch):
    past.submit(array="0-3")
    past.start("1_0")
    monkeypatch.setattr("jobtracker.queries.slurm._AT_ONCE", 1)
    with closing(Context(ask.home)) as context:
        found = map(json.loads, SlurmService(context).list_slurm_jobs({}))
        assert next(found)["task"] == 0
        past.start("1_1")
        past.end("1_1")
        assert [(job["tasks"], job["state"]) for job in found] == [("1-3", "PENDING")]


@pytest.mark.slow
def test_any_number_of_ids_can_be_asked_of_a_daemon(lab):
    with closing(Past(lab.home)) as past:
        past.submit(array="0-2999")
        past.submit()
    ids = [*(JobId(1, task) for task in range(0, 3000, 2)), *map(JobId, range(2, 3000))]
    with on_socket(lab) as address, closing(Connection(str(lab.folder / "other"), str(lab.config), address)) as remote:
        found = [(job["number"], job["task"]) for job in jobs.list_jobs(remote, {"every_task": True}, ids)]
    assert found == [*((1, task) for task in range(0, 3000, 2)), (2, None)]
