"""What the service holds to, whichever client sends a batch job's request."""

from contextlib import closing

import pytest

from jobtracker.client.connection import Connection
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.slurm.placement import on_chosen_nodes
from jobtracker.domain.states import JobId
from jobtracker.service.jobs import JobService

DRAFT = Draft(batch={"script": "#!/bin/sh\ntrue\n", "folder": "/"}, inherited={"TOKEN": "hunter2"})


@pytest.fixture
def connection(lab):
    with closing(Connection(str(lab.home.root), str(lab.config))) as connection:
        yield connection


def test_a_dry_run_neither_shows_nor_keeps_the_environment(lab, connection):
    volume = {"mount": "/home", "source": {"nfs": {"server": "filer", "path": "/home"}}}
    lab.configure(volume={"home": volume}, defaults={"image": "busybox", "volumes": ["home"]})
    draft = DRAFT._replace(batch=DRAFT.batch | {"folder": "/home/ann", "options": {"nodes": "2"}})
    objects = connection.jobs.submit_drafts({"drafts": [draft], "dry_run": True})["objects"]
    assert [one["kind"] for one in objects] == ["Job", "Job", "Service", "Secret"]
    assert "hunter2" not in str(objects)
    assert not lab.home.environments.exists()


def test_it_cannot_be_scheduled(connection):
    with pytest.raises(UserError, match="cannot be scheduled"):
        connection.schedules.add_schedule({"name": "n", "draft": DRAFT, "options": {"cron": "@daily"}, "zone": "UTC"})


@pytest.mark.slow
def test_holding_what_waits_spares_a_job_that_has_started_since_it_was_chosen(lab, connection, monkeypatch):
    job = lab.sh("sleep 600")
    lab.until(job, passes=True, state="RUNNING")
    monkeypatch.setattr(JobService, "_selected", lambda *_: [JobId.parse(job)])
    assert connection.jobs.suspend_jobs({"filters": {"state": ["PENDING"]}})["ids"] == []
    assert connection.jobs.suspend_jobs({"filters": {"state": ["PENDING,RUNNING"]}})["ids"] == [job]


def test_chosen_nodes_narrow_each_of_the_sites_alternatives():
    def affinity(*terms):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
        return {"affinity": {"nodeAffinity": required}}

    def name(operator, node):
        return {"key": "metadata.name", "operator": operator, "values": [node]}

    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    pod = on_chosen_nodes(affinity(*zones), Batch(required_nodes=("n1", "n2"), excluded_nodes=("n3",)))
    fields = [{"matchFields": [name("In", node), name("NotIn", "n3")]} for node in ("n1", "n2")]
    assert pod == affinity(*(zone | one for zone in zones for one in fields))
