"""Who may use what, by `[access]` and `[limits]`. The rules on pods' fields are in test_pod_security.py."""

import pytest

from jobtracker.config.model import Config
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.merge import merge
from jobtracker.jobs.access import Caller, authorize
from jobtracker.jobs.resolve import resolve

pytestmark = pytest.mark.usefixtures("accounts")

SITE = {
    "defaults": {"image": "busybox"},
    "profile": {
        "open": {},
        "gpu": {},
        "mounts": {"volumes": ["raw"]},
        "hub": {"secret_env": {"KEY": "hub/key"}, "pod": {"imagePullSecrets": [{"name": "registry"}]}},
        "urgent": {"priority": 99},
        "beamline": {"params": {"group": "sans", "run": "latest"}},
    },
    "volume": {name: {"mount": f"/{name}", "source": {"emptyDir": {}}} for name in ("scratch", "raw")},
    "notify": {name: {"url": "https://portal.example"} for name in ("chat", "portal")},
    "limits": {"max_priority": 10},
    "access": {
        "admins": ["@staff"],
        "profiles": {"gpu": ["@vision"]},
        "accounts": {"grant": ["ann", "portal"], "spent": []},
        "volumes": {"raw": ["ann"]},
        "receivers": {"portal": ["portal"]},
        "secrets": {"weights": ["@vision"], "public": ["*"]},
        "params": {"group": {"locked": True}, "run": {"pattern": "[0-9]+"}},
    },
}


def authorized(user, job, **settings):
    """`job` is job keys or a manifest, and `settings` go over SITE."""
    config = Config.model_validate(merge(SITE, settings))
    resolved = resolve(Draft(manifests=[job]) if "kind" in job else Draft(job), config, 0)
    return authorize(Caller.named(user), resolved.asked, resolved.spec, config)


def main(**fields):
    return {"containers": [{"name": "main"} | fields]}


def manifest(pod):
    return {"kind": "Job", "spec": {"template": {"spec": merge(main(image="fit"), pod)}}}


MEMBERSHIP = {
    "by name": ("bob", ["ann", "bob"], True),
    "by a primary group": ("bob", ["@users"], True),
    "by a further group": ("ann", ["@staff", "@vision"], True),
    "everyone includes a user with no account": ("portal", ["*"], True),
    "a user with no account can be named": ("portal", ["portal"], True),
    "an empty list is nobody": ("ann", [], False),
    "another's group": ("bob", ["@vision"], False),
    "a group that does not exist": ("ann", ["@nosuch"], False),
    "a group's name needs its @": ("ann", ["vision"], False),
    "a user's name is no group": ("ann", ["@ann"], False),
    "a star is no pattern": ("ann", ["a*"], False),
    "a user with no account is in no group": ("portal", ["@users", "@nosuch"], False),
}


@pytest.mark.parametrize(("user", "names", "expected"), MEMBERSHIP.values(), ids=list(MEMBERSHIP))
def test_a_list_names_users_groups_or_everyone(user, names, expected):
    assert Caller(user).is_among(names) is expected


@pytest.mark.parametrize(
    ("user", "is_owner", "is_admin", "uid"),
    [("tracker", True, True, 1004), ("eve", False, True, 1003), ("ann", False, False, 1001), ("x", False, False, None)],
)
def test_the_owner_is_the_user_of_this_process_and_always_an_admin(user, is_owner, is_admin, uid):
    caller = Caller.named(user)
    assert (caller.is_owner, caller.is_admin(Config.model_validate(SITE)), caller.uid) == (is_owner, is_admin, uid)


# The job, who may submit it besides the owner, and what the others are told. `eve` is an admin.
EVERYONE = "ann bob eve portal"
RULES = {
    "a profile with no rule": ({"profile": "open"}, EVERYONE, None),
    "a limited profile": ({"profile": "gpu"}, "ann", "The profile gpu is limited to @vision"),
    "an account with no rule": ({"account": "other"}, EVERYONE, None),
    "a limited account": ({"account": "grant"}, "ann portal", "The account grant is limited to ann, portal"),
    "a closed account": ({"account": "spent"}, "", "The account spent is limited to nobody"),
    "a volume with no rule": ({"volumes": ["scratch"]}, EVERYONE, None),
    "a limited volume after an open one": ({"volumes": ["scratch", "raw"]}, "ann", "The volume raw is limited"),
    "a limited volume through an open profile": ({"profile": "mounts"}, "ann", "The volume raw is limited"),
    "a receiver with no rule": ({"notify": ["chat"]}, EVERYONE, None),
    "a limited receiver": ({"notify": ["chat", "portal"]}, "portal", "The receiver portal is limited"),
    "a local job": ({"backend": "local", "command": ["id"]}, "", "would run as the daemon's own account"),
    "a Secret with no rule": ({"secret_env": {"K": "hub/key"}}, "", "may not use the Secret hub"),
    "a Secret for everyone": ({"secret_env": {"K": "public/key"}}, EVERYONE, None),
    "the Secrets of a profile": ({"profile": "hub"}, EVERYONE, None),
    "a profile's pull Secret as a variable": (
        {"profile": "hub", "secret_env": {"K": "registry/auth"}},
        "",
        "may not use the Secret registry",
    ),
    "the highest priority allowed": ({"priority": 10}, EVERYONE, None),
    "a higher priority": ({"priority": 11}, "eve", "the most that you may ask for is 10"),
    "a profile's higher priority": ({"profile": "urgent"}, EVERYONE, None),
    "a parameter with no rule": ({"params": {"sample": "a b"}}, EVERYONE, None),
    "a parameter that matches": ({"params": {"run": "12"}}, EVERYONE, None),
    "a parameter that matches only in part": ({"params": {"run": "12b"}}, "", "Give a value that matches"),
    "a profile's parameters, whatever the rules": ({"profile": "beamline"}, EVERYONE, None),
    "a locked parameter, repeated": ({"profile": "beamline", "params": {"group": "sans"}}, EVERYONE, None),
    "a locked parameter without its profile": ({"params": {"group": "sans"}}, "", "only the site's profiles may set"),
}
WAYS_TO_A_SECRET = {
    "a variable": main(env=[{"name": "K", "valueFrom": {"secretKeyRef": {"name": "weights", "key": "key"}}}]),
    "all of its keys": main(envFrom=[{"secretRef": {"name": "weights"}}]),
    "a volume": {"volumes": [{"name": "keys", "secret": {"secretName": "weights"}}]},
    "pulling": {"imagePullSecrets": [{"name": "weights"}]},
    "an init container": {
        "initContainers": [{"name": "a", "image": "a", "envFrom": [{"secretRef": {"name": "weights"}}]}]
    },
}
RULES |= {
    f"a limited Secret for {way}, in {place}": (job, "ann", "may not use the Secret weights")
    for way, pod in WAYS_TO_A_SECRET.items()
    for place, job in (("`pod`", {"pod": pod}), ("a manifest", manifest(pod)))
}


@pytest.mark.parametrize(("job", "allowed", "complaint"), RULES.values(), ids=list(RULES))
def test_who_may_submit(job, allowed, complaint):
    owners = authorized("tracker", job)
    for user in EVERYONE.split():
        if user in allowed.split():
            assert authorized(user, job) == owners
        else:
            with pytest.raises((DeniedError, UserError), match=complaint):
                authorized(user, job)


@pytest.mark.parametrize(("key", "value"), [("profile", "gpu"), ("account", "grant"), ("volumes", ["raw"])])
def test_a_limit_also_holds_for_what_the_defaults_name(key, value):
    with pytest.raises(DeniedError, match="is limited to"):
        authorized("bob", {}, defaults={key: value})


@pytest.mark.parametrize(("most", "priority", "is_allowed"), [(None, 10**9, True), (0, 0, True), (0, 1, False)])
def test_a_max_priority_of_0_is_a_limit_and_none_is_not(most, priority, is_allowed):
    if is_allowed:
        assert authorized("bob", {"priority": priority}, limits={"max_priority": most}).priority == priority
    else:
        with pytest.raises(DeniedError, match="priority"):
            authorized("bob", {"priority": priority}, limits={"max_priority": most})


def test_the_objects_that_come_with_a_manifest_need_their_kind_in_pod_fields():
    draft = Draft(manifests=[manifest({}), {"kind": "ConfigMap", "metadata": {"name": "settings"}}])
    closed, opened = (
        Config.model_validate({"access": {"pod_fields": kinds}}) for kinds in (["Service"], ["ConfigMap"])
    )
    spec, asked, _ = resolve(draft, closed, 0)
    assert authorize(Caller("bob"), asked, spec, opened) == spec
    with pytest.raises(DeniedError, match=r"^ConfigMap may be set"):
        authorize(Caller("bob"), asked, spec, closed)


AS_SUBMITTER = {"run_as_submitter": True}
ANNS_IDS = {"runAsUser": 1001, "runAsGroup": 100, "supplementalGroups": [100, 200]}


def test_run_as_submitter_gives_the_pod_the_users_ids_over_the_sites():
    site = {"pod": {"securityContext": {"runAsUser": 65534, "runAsNonRoot": True}}}
    spec = authorized("ann", {}, access=AS_SUBMITTER, defaults=site)
    assert spec.pod["securityContext"] == ANNS_IDS | {"runAsNonRoot": True}


def test_run_as_submitter_reaches_every_role_of_a_manifest():
    replicas = {name: {"template": {"spec": main(image=name)}} for name in ("Launcher", "Worker")}
    spec = authorized("ann", {"kind": "MPIJob", "spec": {"mpiReplicaSpecs": replicas}}, access=AS_SUBMITTER)
    assert [role.template["spec"]["securityContext"] for role in spec.roles] == [ANNS_IDS] * 2


def test_run_as_submitter_leaves_the_owners_pod_alone_and_refuses_a_user_with_no_account():
    assert authorized("tracker", {}, access=AS_SUBMITTER).pod == {}
    with pytest.raises(UserError, match="portal has no Unix account"):
        authorized("portal", {}, access=AS_SUBMITTER)


@pytest.mark.parametrize("field", ["runAsUser", "runAsGroup", "fsGroup"])
def test_a_user_chooses_ids_only_without_run_as_submitter(field):
    job = {"pod": {"securityContext": {field: 1002}}}
    assert authorized("ann", job).pod == job["pod"]
    with pytest.raises(DeniedError, match=field):
        authorized("ann", job, access=AS_SUBMITTER)
