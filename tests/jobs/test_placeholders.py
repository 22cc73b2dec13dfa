"""`{user}` and `{uid}` in volumes, `{params.NAME}` in the site's variables, and params as variables."""

import pytest

from jobtracker.backends.kubernetes.rendering.render import all_objects
from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import first_attempt, prepare, reauthorize
from jobtracker.jobs.recheck import check_may_start

pytestmark = pytest.mark.usefixtures("accounts")

ANN, OWNER = Caller("ann"), Caller("tracker", is_owner=True)
HOMES = Config.model_validate(
    {
        "defaults": {"image": "fit:1"},
        "volume": {
            "home": {"mount": "/home/{user}", "source": {"nfs": {"path": "/export/{uid}/{user}"}}},
            "runs": {"mount": "/runs", "persistent_volume": {"nfs": {"path": "/{user}/{params.run}/${user}"}}},
            "scratch": {"mount": "/scratch", "size": "1G", "claim": {"volumeName": "scratch-{uid}"}},
            "anns": {"mount": "/home/ann", "source": {"emptyDir": {}}},
        },
    }
)


@pytest.mark.parametrize(("caller", "uid"), [(ANN, 1001), (OWNER, 1004)])
def test_volumes_name_their_submitter(caller, uid):
    draft = Draft({"volumes": ["home", "runs", "scratch"], "params": {"run": "{uid}"}})
    home, runs, scratch = prepare(draft, HOMES, caller, 0).spec.volumes
    assert (home.mount, home.source) == (f"/home/{caller.name}", {"nfs": {"path": f"/export/{uid}/{caller.name}"}})
    assert runs.persistent_volume == {"nfs": {"path": f"/{caller.name}/{{uid}}/${{user}}"}}
    assert scratch.claim == {"volumeName": f"scratch-{uid}"}


def test_an_admin_who_reruns_the_owners_job_gets_their_own_home():
    draft = Draft({"volumes": ["home"]})
    stored = prepare(draft, HOMES, OWNER, 0).spec
    assert reauthorize(stored, draft.request, HOMES, ANN).volumes[0].mount == "/home/ann"


@pytest.mark.parametrize("name", ["..", "a/b", "LAB\\ann", "portal"])
def test_a_user_with_no_folder_of_their_own_is_refused(name, accounts):
    if name != "portal":
        accounts[name] = accounts["ann"]
    with pytest.raises(UserError, match="no Unix account" if name == "portal" else "could lead out of a path"):
        prepare(Draft({"volumes": ["home"]}), HOMES, Caller(name), 0)
    assert prepare(Draft({"volumes": ["anns"]}), HOMES, Caller(name), 0).spec.volumes


def test_two_volumes_cannot_come_to_the_same_mount():
    with pytest.raises(UserError, match="same mount"):
        prepare(Draft({"volumes": ["home", "anns"]}), HOMES, ANN, 0)


SIDECAR = {"name": "sync", "image": "sync:1", "env": [{"name": "TO", "value": "$(ROOT)/{params.run}"}]}
PROFILE = {
    "image": "fit:1",
    "env": {"OUT": "/out/{params.run}", "FOREIGN": "${params.a} {{params.b}}"},
    "metadata": {"annotations": {"site/run": "{params.run}"}},
    "pod": {"containers": [SIDECAR]},
}
SITE = Config.model_validate({"profile": {"reduce": PROFILE}, "access": {"admins": []}})
TYPED = {"name": "main", "image": "fit:1", "env": [{"name": "MINE", "value": "{params.run}"}]}
MANIFEST = {"kind": "Job", "metadata": {"name": "x"}, "spec": {"template": {"spec": {"containers": [TYPED]}}}}
DRAFTS = {"keys": Draft({"env": {"MINE": "{params.run}"}}), "manifest": Draft(manifests=[MANIFEST])}


@pytest.mark.parametrize("draft", DRAFTS.values(), ids=list(DRAFTS))
@pytest.mark.parametrize("caller", [ANN, OWNER])
def test_params_fill_the_sites_variables_and_annotations_and_nothing_that_a_user_typed(draft, caller):
    spec = prepare(draft._replace(flags={"profile": "reduce", "params": {"run": "$(KEY)"}}), SITE, caller, 0).spec
    (job,) = all_objects(first_attempt(spec, caller, SITE), "lab", SITE.pod_settings)
    containers = job["spec"]["template"]["spec"]["containers"]
    env = {variable["name"]: variable["value"] for container in containers for variable in container["env"]}
    assert job["metadata"]["annotations"]["site/run"] == "$(KEY)"
    assert [env[name] for name in ("OUT", "TO", "JOBTRACKER_PARAM_RUN", "MINE", "FOREIGN")] == [
        "/out/$$(KEY)",
        "$(ROOT)/$$(KEY)",
        "$$(KEY)",
        "{params.run}",
        "$${params.a} {{params.b}}",
    ]


@pytest.mark.parametrize("key", ["env", "metadata", "pod"])
@pytest.mark.parametrize("draft", DRAFTS.values(), ids=list(DRAFTS))
def test_a_missing_param_is_refused(draft, key):
    config = Config.model_validate({"defaults": {"image": "fit:1", key: PROFILE[key]}})
    with pytest.raises(UserError, match=r"The site's (variable OUT|variable TO|annotation site/run) .* --param run="):
        prepare(draft, config, OWNER, 0)


def test_a_value_that_the_job_does_not_get_needs_no_param():
    config = Config.model_validate({"defaults": PROFILE})
    local = {"backend": "local", "command": ["true"]}
    assert prepare(Draft(local | {"env": {"OUT": "/mine"}}), config, OWNER, 0).spec.env["OUT"] == "/mine"
    with pytest.raises(UserError, match="variable OUT"):
        prepare(Draft(local), config, OWNER, 0)


def test_a_waiting_job_is_not_held_up_by_a_param_that_the_site_now_takes():
    draft = Draft({"image": "fit:1"})
    stored = prepare(draft, SITE, ANN, 0).spec
    today = Config.model_validate({"defaults": {"env": PROFILE["env"]}, "access": {"admins": []}})
    check_may_start(ev.Submitted("uid", "ann", stored, draft.request), today)
    with pytest.raises(UserError, match="--param run="):
        reauthorize(stored, draft.request, today, ANN)


def test_params_that_would_share_a_variable_get_none():
    params = {"run-id": "1", "run.id": "2", "größe": "3"}
    resolved = prepare(Draft({"image": "fit:1", "params": params}), SITE, ANN, 0)
    assert resolved.spec.param_variables == {"JOBTRACKER_PARAM_GR_SSE": "3"}
    assert "JOBTRACKER_PARAM_RUN_ID is not set" in resolved.notes[0]


def test_another_spelling_does_not_get_round_a_rule_for_a_param():
    config = Config.model_validate({"access": {"params": {"group": {"locked": True}}}})
    with pytest.raises(DeniedError, match="GROUP"):
        prepare(Draft({"image": "fit:1", "params": {"GROUP": "theirs"}}), config, ANN, 0)
