"""Rights are judged as they stand, at each request and each start."""

import hashlib
import json
import pwd
from contextlib import closing, nullcontext

import pytest

from jobtracker.config.model import Config, load_config
from jobtracker.daemon.intake import drafts_of
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.merge import merge
from jobtracker.domain.states import JobId
from jobtracker.domain.units import HOUR
from jobtracker.files.home import Home, clock, user_name
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import objection_to_start
from jobtracker.queries.view import StoreView
from jobtracker.queries.why import explain
from jobtracker.reconcile.admission import Admitter, Conditions
from jobtracker.schedules.ticker import Ticker
from jobtracker.service import tokens
from jobtracker.service.context import Context
from jobtracker.service.jobs import JobService
from jobtracker.service.schedules import ScheduleService
from jobtracker.store.writer import Store
from tests.support.lab import PROJECT

ANN, ADMIN, PORTAL = "games", "news", "portal-with-no-account"
DATA = {"mount": "/data", "source": {"hostPath": {"path": "/data"}}}
SETTINGS = {
    "defaults": {"image": "busybox"},
    "profile": {"node": {"pod": {"hostPID": True}, "secret_env": {"KEY": "hub/key"}, "volumes": ["data"]}},
    "volume": {"data": DATA},
    "notify": {"portal": {"url": "https://portal.example"}},
    "access": {"admins": [ADMIN]},
}


class Services(JobService, ScheduleService, tokens.TokenService):
    def submit(self, *drafts):
        return self.submit_drafts({"drafts": list(drafts)})

    def rerun(self, job_id):
        return self.rerun_job(JobId.parse(job_id), {})

    def add_hourly(self, keys=None, **options):
        self.add_schedule({"name": "hourly", "options": {"cron": "@hourly"} | options, "draft": Draft(keys or {})})

    def hourly(self):
        return self.list_schedules()["schedules"][0]


class Site:
    """A shared store with no daemon, so that a test can change the config and the accounts between two steps."""

    def __init__(self, store):
        self.store, self.settings, self.judged = store, {}, []
        self.configure(**SETTINGS)

    def configure(self, **sections):
        self.settings = merge(self.settings, sections)
        self.config = Config.model_validate(self.settings)

    def by(self, user):
        caller = user if isinstance(user, Caller) else Caller.named(user)
        return Services(
            Context(self.store.home, config=self.config, caller=caller, lend_store=lambda: nullcontext(self.store))
        )

    def submit(self, user, **keys):
        return self.by(user).submit(Draft(keys))["ids"][0]

    def job(self, job_id):
        return self.store.load(JobId.parse(job_id))

    def admit(self):
        def objection(job):
            self.judged.append(job.id.number)
            return objection_to_start(self.store, job, self.config)

        more, conditions = True, Conditions(self.config.policy, {"kubernetes": "c"}, {})
        while more:
            with self.store.transaction("reconciler", clock()) as transaction:
                more = Admitter(self.store, objection).run(transaction, conditions)


@pytest.fixture
def site(tmp_path):
    with closing(Store(Home(tmp_path / "home"))) as store:
        yield Site(store)


@pytest.fixture
def accounts(monkeypatch):
    """The account database, which a test may change."""
    known = {account.pw_name: account for account in pwd.getpwall()}
    monkeypatch.setattr(pwd, "getpwnam", known.__getitem__)
    return known


WITHDRAWN = {
    "'node' is not in the config": {"profile": {"node": None}},
    "The profile node is limited": {"access": {"profiles": {"node": []}}},
    "The receiver portal is limited": {"access": {"receivers": {"portal": ["intake"]}}},
    "hostPID": {"profile": {"node": {"pod": None}}},
    "Secret hub": {"profile": {"node": {"secret_env": None}}},
    "the volume data": {"volume": {"data": {"read_only": True}}},
    "securityContext": {"defaults": {"pod": {"securityContext": {"runAsNonRoot": True}}}},
}


@pytest.mark.parametrize("cause", WITHDRAWN)
def test_a_job_that_has_lost_a_right_is_held_and_the_next_takes_its_room(site, cause):
    site.configure(cluster={"max_active": 1})
    job, owners = site.submit(ANN, profile="node", notify="portal"), site.submit(user_name(), profile="node")
    site.configure(**WITHDRAWN[cause])
    site.admit()
    assert (site.job(job).state, site.job(job).attempts, site.job(owners).live) == ("SUSPENDED", (), True)
    assert cause in site.job(job).hold_note
    for user in (ANN, ADMIN):
        with pytest.raises(DeniedError, match=cause):
            site.by(user).resume_jobs({"ids": [job]})
    site.settings = {}
    site.configure(**SETTINGS)
    site.by(ANN).resume_jobs({"ids": [job]})
    site.admit()
    assert site.job(job).live


def test_a_change_that_takes_no_right_away_holds_nothing_and_an_array_is_judged_once(site):
    manifest = {"kind": "Job", "spec": {"template": {"spec": {"containers": [{"name": "fit", "image": "fit"}]}}}}
    site.by(ANN).submit(Draft(manifests=[manifest], flags={"profile": "node"}))
    site.submit(PORTAL, profile="node", array="0-49")
    changed = {"image": "other", "cpus": 2, "node_selector": {"pool": "new"}, "metadata": {"labels": {"cost": "a"}}}
    site.configure(defaults=changed, volume={"data": {"mount": "/mnt"}})
    site.admit()
    assert (sorted(site.judged), site.job("1").live, site.job("2_49").live) == ([1, 2], True, True)


def test_a_request_that_cannot_be_judged_holds_only_its_own_job(site):
    spec = site.job(site.submit(ANN)).spec
    with site.store.transaction(ANN, 0) as transaction:
        transaction.submit(ev.Submitted("damaged", ANN, spec, {"flags": 1}))
    site.admit()
    assert site.job("1").live and "could not be checked" in site.job("2").hold_note


def test_a_rerun_and_a_tick_keep_the_program_and_get_todays_pod(site):
    job = site.submit(ANN, profile="node")
    site.by(ANN).add_hourly({"profile": "node"})
    site.configure(defaults={"image": "other", "pod": {"hostUsers": False}}, profile={"node": {"pod": None}})
    assert "follow the site's settings" in site.by(ANN).rerun(job)["notes"][0]
    Ticker(site.store).run(site.config, clock() + HOUR)
    assert [(spec.image, spec.pod) for spec in (site.job("2").spec, site.job("3").spec)] == [
        ("busybox", {"hostUsers": False})
    ] * 2
    site.configure(profile={"node": None})
    with pytest.raises(UserError, match="'node' is not in the config"):
        site.by(ANN).rerun(job)


def test_an_admins_rerun_stays_the_users(site):
    site.configure(access={"run_as_submitter": True, "profiles": {"node": [ANN]}})
    job = site.submit(ANN, profile="node")
    for admin in (ADMIN, user_name()):
        again = site.job(site.by(admin).rerun(job)["ids"][0])
        assert (again.user, again.spec.pod["securityContext"]["runAsUser"]) == (ANN, pwd.getpwnam(ANN).pw_uid)
    site.configure(access={"profiles": {"node": [ADMIN]}})
    with pytest.raises(DeniedError, match="The profile node is limited"):
        site.by(ADMIN).rerun(job)


@pytest.mark.parametrize("name_is_reused", [False, True])
def test_a_removed_account_loses_its_tokens_jobs_and_schedules(site, accounts, name_is_reused):
    made = [site.by(by).create_token({"user": user}) for by, user in ((ANN, ANN), (ADMIN, ANN), (ADMIN, PORTAL))]
    held, waiting, portals = site.submit(ANN, hold=True), site.submit(ANN), site.submit(PORTAL)
    site.by(ANN).add_hourly()
    assert [tokens.judge(site.store.db, one["token"], 0) for one in made] == [(ANN, None), (ANN, None), (PORTAL, None)]
    del accounts[ANN]
    accounts |= {ANN: accounts["man"]} if name_is_reused else {}
    assert [bool(tokens.judge(site.store.db, one["token"], 0).objection) for one in made] == [True, True, False]
    for call in (lambda by: by.resume_jobs({"ids": [held]}), lambda by: by.rerun(held)):
        with pytest.raises(DeniedError, match="has been removed"):
            call(site.by(ADMIN))
    Ticker(site.store).run(site.config, clock() + HOUR)
    site.admit()
    assert (site.job(waiting).state, site.job(portals).live) == ("SUSPENDED", True)
    assert "has been removed" in site.by(ADMIN).hourly()["skipped"]


def test_a_token_that_is_bound_to_no_uid_works_until_its_makers_account_is_removed(site, accounts):
    token = f"jt_{'a' * 12}_{'b' * 48}"
    with site.store.transaction(ANN, 0) as transaction:
        transaction.append_to(f"token/{'a' * 12}", ev.TokenCreated(ANN, hashlib.sha256(token.encode()).hexdigest()))
    assert tokens.judge(site.store.db, token, 0) == (ANN, None)
    del accounts[ANN]
    assert tokens.judge(site.store.db, token, 0) == (ANN, "the token's account is gone")


def test_the_jobs_of_a_private_store_start_under_an_account_of_another_name(site):
    site.configure(access=None)
    site.submit(Caller("before", is_owner=True), pod={"hostNetwork": True})
    site.admit()
    assert site.job("1").live


@pytest.mark.parametrize("held_by_user", [False, True])
def test_only_an_admin_resumes_what_an_admin_suspended_or_paused(site, held_by_user):
    job = site.submit(ANN, hold=held_by_user)
    site.by(ANN).add_hourly(paused=held_by_user)
    for stop, go in (
        (lambda by: by.suspend_jobs({"ids": [job]}), lambda by: by.resume_jobs({"ids": [job]})),
        (lambda by: by.change_schedule("hourly", "pause"), lambda by: by.change_schedule("hourly", "resume")),
    ):
        stop(site.by(ADMIN))
        stop(site.by(ANN))
        with pytest.raises(DeniedError, match=f"by {ADMIN}. Only the site's admins"):
            go(site.by(ANN))
        go(site.by(ADMIN))
        stop(site.by(ANN))
        go(site.by(ANN))
    assert (site.job(job).state, site.by(ANN).hourly()["paused"]) == ("PENDING", False)


def test_a_parameter_can_be_locked_or_given_a_pattern(site):
    site.configure(
        profile={"node": {"params": {"group": "vision"}}},
        volume={"data": {"source": {"hostPath": {"path": "/data/{params.group}/{params.run}"}}}},
        access={"params": {"group": {"locked": True}, "run": {"pattern": "[0-9]+"}}},
    )
    job = site.job(site.submit(ANN, profile="node", params={"run": "12"}))
    assert job.spec.volumes[0].source["hostPath"]["path"] == "/data/vision/12"
    for keys in ({"profile": "node"}, {"volumes": "data"}):
        with pytest.raises(DeniedError, match="only the site's profiles may set group"):
            site.submit(ANN, params={"group": "physics", "run": "12"}, **keys)
    with pytest.raises(UserError, match="run is '12/x'"):
        site.submit(ANN, profile="node", params={"run": "12/x"})


def test_only_the_facilitys_queue_reaches_its_portal_and_it_cannot_loosen_a_pod(site):
    site.config = load_config(str(PROJECT / "examples/facility/config.toml"))
    message = json.loads((PROJECT / "examples/facility/message.json").read_text())

    def take(**keys):
        return site.by("intake").submit(*drafts_of(json.dumps(message | keys).encode(), None, site.config.intake))

    with pytest.raises(DeniedError, match="The receiver portal is limited to intake"):
        site.submit(ANN, image="busybox", notify="portal", params={"reduction": "90210"})
    with pytest.raises(DeniedError, match="is limited to intake"):
        site.submit(ANN, **message)
    with pytest.raises(DeniedError, match="topologySpreadConstraints"):
        take(pod={"topologySpreadConstraints": None})
    with pytest.raises(UserError, match="folder above"):
        take(params=message["params"] | {"experiment": "."})
    assert take()["ids"] == take()["ids"] == ["1"]
    site.admit()
    assert site.job("1").live


@pytest.mark.parametrize("user", [ANN, ADMIN])
def test_why_tells_of_a_hold_that_only_an_admin_can_lift(site, user):
    site.by(user).suspend_jobs({"ids": [job := site.submit(ANN)]})
    with closing(StoreView(site.store.home, ANN)) as view:
        evidence = explain(view, JobId.parse(job), clock())["evidence"]
    assert evidence == [f"suspended by {ADMIN}, so only the site's admins may resume it"] * (user == ADMIN)
