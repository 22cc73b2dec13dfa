"""For the commands that change jobs or show the site, run in this process on the stores of `listed.py`."""

from functools import cached_property

import pytest

from jobtracker.client.connection import Connection
from jobtracker.domain.states import JobId
from jobtracker.domain.units import GIB
from jobtracker.files.queue_files import write_nodes
from jobtracker.jobs.access import Caller
from jobtracker.service.context import Context
from tests.slurm.listed import NOW


@pytest.fixture(autouse=True)
def kept_going(monkeypatch):
    """The receipts for which a reconciler would have been started. These jobs must not be run."""
    receipts = []
    monkeypatch.setattr("jobtracker.slurm.changes.keep_going", lambda _, receipt: receipts.append(receipt))
    return receipts


def become(monkeypatch, name):
    """From now on the service answers as a shared daemon would answer that user."""
    context = cached_property(lambda self: Context(self.home, self.config_file, caller=Caller(name)))
    context.__set_name__(Connection, "context")
    monkeypatch.setattr(Connection, "context", context)


def job(past, job_id):
    return past.store.load(JobId.parse(str(job_id)))


def node(name, cpus=8, gpus=0, labels=None, **more):
    allocatable = {"cpu": cpus, "memory": 16 * GIB, "nvidia.com/gpu": gpus}
    return {"name": name, "allocatable": allocatable, "labels": labels or {}, "usable": True} | more


def see_nodes(past, *nodes, at=NOW):
    write_nodes(past.store.home, list(nodes), at)
