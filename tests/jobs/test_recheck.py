"""A stored job, after the config or its user's account has changed."""

from dataclasses import replace

import pytest

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError
from jobtracker.domain.merge import merge
from jobtracker.domain.spec import KUBERNETES, LOCAL, Spec
from jobtracker.jobs.access import Caller, authorize
from jobtracker.jobs.recheck import check_may_start, submitter_of, with_todays_pod, with_uid, without_uid
from jobtracker.jobs.resolve import resolve

pytestmark = pytest.mark.usefixtures("accounts")

ANN = Caller("ann")
SITE = {
    "defaults": {"image": "fit:1", "volumes": ["data", "reference"], "account": "grant"},
    "volume": {
        "data": {"mount": "/data", "source": {"hostPath": {"path": "/data"}}},
        "reference": {"mount": "/reference", "read_only": True, "persistent_volume": {"nfs": {"path": "/a"}}},
    },
    "access": {"admins": ["eve"]},
}


def site(*changes):
    settings = SITE
    for change in changes:
        settings = merge(settings, change)
    return Config.model_validate(settings)


def submitted(config, caller=ANN):
    draft = Draft()
    spec, asked, _ = resolve(draft, config, 0)
    return ev.Submitted("uid", caller.name, authorize(caller, asked, spec, config), with_uid(draft.request, caller))


@pytest.mark.parametrize(
    ("caller", "stored"), [(ANN, {"uid": 1001}), (Caller("portal"), {}), (Caller("tracker", is_owner=True), {})]
)
def test_a_request_is_stored_with_the_uid_of_a_user_who_has_one_and_is_not_the_owner(caller, stored):
    anothers = {"keys": {"name": "fit"}, "uid": 7}
    assert with_uid(anothers, caller) == {"keys": {"name": "fit"}} | stored
    assert without_uid(anothers) == {"keys": {"name": "fit"}}


SHARED = {"server": {"socket": "/run/api.sock"}}
SUBMITTERS = {
    "a private store": ({}, "ann", KUBERNETES, True),
    "a socket": (SHARED, "ann", KUBERNETES, False),
    "a port": ({"server": {"listen": "localhost:8080"}}, "ann", KUBERNETES, False),
    "a queue": ({"intake": {"url": "amqp://broker", "queue": "jobs", "profiles": []}}, "ann", KUBERNETES, False),
    "any access rule": ({"access": {"run_as_submitter": False}}, "ann", KUBERNETES, False),
    "a local job in a shared store": (SHARED, "ann", LOCAL, True),
    "the owner's job in a shared store": (SHARED, "tracker", KUBERNETES, True),
}


@pytest.mark.parametrize(("settings", "user", "backend", "is_owner"), SUBMITTERS.values(), ids=list(SUBMITTERS))
def test_a_job_counts_as_the_owners_unless_another_user_could_have_submitted_it(settings, user, backend, is_owner):
    job = ev.Submitted("uid", user, Spec("fit", backend), {})
    assert submitter_of(job, Config.model_validate(settings)) == Caller(user, is_owner)


FROM_TODAY = {
    "params": {"run": "2"},
    "secret_env": {"KEY": "hub/key"},
    "node_selector": {"pool": "new"},
    "metadata": {"labels": {"cost": "a"}},
    "pod": {"hostUsers": False},
}
AS_STORED = {"image": "fit:2", "gpus": 2, "shm": "1G", "nodes": 2, "launcher": "torch", "procs_per_node": 2, "cpus": 2}


def test_a_rerun_takes_its_pod_from_today_and_keeps_its_program_and_size():
    job, today = submitted(site()), site({"defaults": FROM_TODAY | AS_STORED | {"volumes": None}})
    assert with_todays_pod(job.spec, job.request, today, ANN) == replace(job.spec, **FROM_TODAY, volumes=())
    assert with_todays_pod(job.spec, job.request, today, Caller("ann", is_owner=True)) == job.spec


def test_a_node_check_runs_again_only_for_an_admin():
    check = Spec("check", KUBERNETES, pod={"hostPID": True}, pinned_nodes=("node-1",))
    assert with_todays_pod(check, {}, site(), Caller("eve")) == check
    with pytest.raises(DeniedError, match="Only the site's admins may check nodes"):
        with_todays_pod(check, {}, site(), ANN)


def volume(name, **fields):
    return {"volume": {name: fields}}


HUB = {"defaults": {"secret_env": {"KEY": "hub/key"}}}
NO_HUB = {"defaults": {"secret_env": None}}
ON_THE_HOST = {"defaults": {"pod": {"hostNetwork": True}}}
OFF_THE_HOST = {"defaults": {"pod": None}}
# What the site had when the job was stored, what has changed since, and why the job may not start.
CHANGES = {
    "nothing": ({}, {}, None),
    "a volume is mounted elsewhere": ({}, volume("data", mount="/mnt"), None),
    "a volume became writable": ({}, volume("reference", read_only=False), None),
    "a volume has other data": ({}, volume("data", source={"hostPath": {"path": "/new"}}), "the volume data"),
    "a share has other data": ({}, volume("reference", persistent_volume={"nfs": {"path": "/b"}}), "volume reference"),
    "a volume is no longer given": ({}, {"defaults": {"volumes": ["reference"]}}, "the volume data"),
    "its account is closed, and no longer the default": (
        {},
        {"defaults": {"account": "other"}, "access": {"accounts": {"grant": ["bob"]}}},
        "The account grant is limited",
    ),
    "a Secret is no longer given": (HUB, NO_HUB, "the Secret hub"),
    "a Secret is no longer given, but may be asked for": (HUB, NO_HUB | {"access": {"secrets": {"hub": ["*"]}}}, None),
    "a privilege is newly given": ({}, ON_THE_HOST, None),
    "a privilege is no longer given": (ON_THE_HOST, OFF_THE_HOST, "allows for hostNetwork"),
    "a privilege is no longer given, but may be asked for": (
        ON_THE_HOST,
        OFF_THE_HOST | {"access": {"pod_fields": ["hostNetwork"]}},
        None,
    ),
    "pods now run as their submitter": ({}, {"access": {"run_as_submitter": True}}, "allows for securityContext"),
}


@pytest.mark.parametrize(("before", "change", "complaint"), CHANGES.values(), ids=list(CHANGES))
def test_a_waiting_job_may_start_unless_it_has_more_than_it_could_get_today(before, change, complaint):
    check_may_start(submitted(site(before), Caller.named("tracker")), site(before, change))
    job = submitted(site(before))
    if complaint is None:
        check_may_start(job, site(before, change))
    else:
        with pytest.raises(DeniedError, match=complaint):
            check_may_start(job, site(before, change))


def test_a_waiting_job_does_not_start_with_a_group_that_its_user_has_left(monkeypatch):
    config = site({"access": {"run_as_submitter": True}})
    check_may_start(job := submitted(config), config)
    monkeypatch.setattr("os.getgrouplist", lambda name, gid: [gid])
    with pytest.raises(DeniedError, match="supplementalGroups"):
        check_may_start(job, config)


def test_a_name_that_now_belongs_to_another_uid_has_no_claim_to_the_job(accounts):
    job = submitted(site())
    accounts["ann"] = accounts["bob"]
    with pytest.raises(DeniedError, match="has been removed"):
        check_may_start(job, site())
