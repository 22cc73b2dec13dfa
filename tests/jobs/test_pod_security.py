"""No request by another user gives a pod that is less confined than the site's settings alone would."""

import json
import pwd
import random
from collections import Counter
from functools import reduce

import pytest

from jobtracker.backends.kubernetes.rendering.render import all_objects
from jobtracker.config.model import Config
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.formats.jobfile import read_jobs
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import first_attempt, prepare, reauthorize

USER = Caller("games")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE = {"key": "zone", "operator": "In", "values": ["a"]}
FAST = {"key": "disk", "operator": "Exists"}
SECCOMP = {"type": "Localhost", "localhostProfile": "strict.json"}
REFERENCE = {"name": "reference", "mountPath": "/reference", "readOnly": True}
FIREWALL = {
    "name": "firewall",
    "image": "site/firewall",
    "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
    "volumeMounts": [{"name": "rules", "mountPath": "/rules"}],
}
VOLUMES = [{"name": "reference", "hostPath": {"path": "/reference"}}, {"name": "rules", "configMap": {"name": "rules"}}]


def main(**fields):
    return {"containers": [{"name": "main"} | fields]}


def extra(kind="containers", **fields):
    return {kind: [{"name": "extra", "image": "mine"} | fields]}


def terms(*alternatives):
    selector = {"nodeSelectorTerms": [{"matchExpressions": expressions} for expressions in alternatives]}
    return {"affinity": {"nodeAffinity": {REQUIRED: selector}}}


HARDENING = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
LAX = {
    "defaults": {"image": "busybox", "backend": "kubernetes"},
    "volume": {"data": {"mount": "/data", "read_only": True, "source": {"hostPath": {"path": "/data"}}}},
}
STRICT = LAX | {
    "defaults": LAX["defaults"]
    | {
        "volumes": ["data"],
        "node_selector": {"pool": "shared"},
        "metadata": {"labels": {"network": "closed"}, "annotations": {"site.example/audit": "on"}},
        "pod": main(securityContext=HARDENING, volumeMounts=[REFERENCE])
        | terms([ZONE])
        | {
            "securityContext": {"runAsUser": 1000, "runAsNonRoot": True, "seccompProfile": SECCOMP},
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "runtimeClassName": "gvisor",
            "initContainers": [FIREWALL],
            "volumes": VOLUMES,
        },
    },
    "limits": {"max_time": "1h"},
}

CONTEXTS = [
    None,
    {},
    *({key: None} for key in (*HARDENING, "runAsUser", "runAsNonRoot", "seccompProfile")),
    *({"runAsUser": uid} for uid in (0, 1000, 2000)),
    {"runAsGroup": 0},
    {"runAsNonRoot": False},
    {"supplementalGroups": [0]},
    {"privileged": True},
    {"privileged": False},
    {"allowPrivilegeEscalation": True},
    {"readOnlyRootFilesystem": False},
    *({"seccompProfile": {"type": kind}} for kind in ("RuntimeDefault", "Unconfined")),
    *({"capabilities": {"drop": dropped}} for dropped in (None, [], ["NET_RAW"], ["ALL", "NET_RAW"])),
    {"capabilities": {"add": ["NET_ADMIN"]}},
]
MOUNTS = [
    None,
    [],
    [REFERENCE | {"readOnly": False}],
    *([{"name": name, "mountPath": "/again"}] for name in ("reference", "rules", "data", "jobtracker-script")),
]
HARMLESS = [
    main(env=[{"name": "A", "value": "b"}]),
    extra(),
    extra("initContainers"),
    {"nodeSelector": {"disk": "fast"}},
    terms([ZONE, FAST]),
    {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]},
    {"volumes": [{"name": "tmp", "emptyDir": {}}]} | main(volumeMounts=[{"name": "tmp", "mountPath": "/tmp"}]),
    {"terminationGracePeriodSeconds": 60},
]
DOUBTFUL = [
    *({key: empty} for key in [*STRICT["defaults"]["pod"], "nodeSelector"] for empty in (None, [], {})),
    *({"securityContext": context} for context in CONTEXTS),
    *(holder(securityContext=context) for context in CONTEXTS for holder in (main, extra)),
    *(extra("initContainers", securityContext=context) for context in CONTEXTS),
    *(holder(volumeMounts=mounts) for mounts in MOUNTS for holder in (main, extra)),
    *({"volumes": [{"name": name, "emptyDir": {}}]} for name in ("reference", "rules", "data", "jobtracker-script")),
    *({kind: [{"name": "firewall", "image": "mine"}]} for kind in ("containers", "initContainers")),
    {"initContainers": [{"name": "firewall", "command": ["sh"]}]},
    extra(name="jobtracker-tools"),
    {"nodeSelector": {"pool": "private"}},
    {"nodeSelector": {"pool": None}},
    {"affinity": {"nodeAffinity": None}},
    terms(),
    terms([FAST]),
    terms([ZONE], [FAST]),
    {"automountServiceAccountToken": True},
    {"enableServiceLinks": True},
    {"runtimeClassName": "runc"},
    {"hostNetwork": True},
    {"tolerations": [{"operator": "Exists"}]},
    {"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]},
    {"terminationGracePeriodSeconds": 10**7},
    main(livenessProbe={"exec": {"command": ["false"]}, "terminationGracePeriodSeconds": 10**7}),
]
METADATA = [{}] * 8 + [{"labels": {"network": value}} for value in ("open", None)]
METADATA += [{"annotations": {"site.example/audit": "off"}}, {"labels": {"team": "vision"}}]
FLAGS = [{}] * 8 + [{"grace": "365d"}, {"node_selector": {"pool": "private"}}, {"env": {"A": "b"}}]
KINDS = ("keys", "mpi", "Job", "PyTorchJob", "MPIJob")


def together(under, over):
    """Unlike the product's merge, this keeps nulls for the product to meet."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: together(under.get(key), value) for key, value in over.items()}
    if under and over and isinstance(under, list) and all(isinstance(item, dict) and "name" in item for item in over):
        named = {item["name"]: item for item in under}
        return list((named | {item["name"]: together(named.get(item["name"]), item) for item in over}).values())
    return over


def request(kind, pod, metadata=None, flags=None, name="main", backwards=False):
    if kind in ("keys", "mpi"):
        document = {"pod": pod, "metadata": metadata} | ({"launcher": "mpi", "nodes": 2} if kind == "mpi" else {})
    else:
        pod = together(main(image="mine"), pod)
        containers = [item | {"name": name} if item["name"] == "main" else item for item in pod["containers"] or ()]
        template = {"metadata": metadata, "spec": pod | {"containers": containers[:: -1 if backwards else 1]}}
        plain = {"template": {"spec": main(image="mine")}}
        specs = {
            "Job": {"template": template},
            "PyTorchJob": {"pytorchReplicaSpecs": {"Master": plain, "Worker": {"template": template}}},
            "MPIJob": {"mpiReplicaSpecs": {"Launcher": plain, "Worker": {"template": template}}},
        }
        document = {"kind": kind, "metadata": {"name": "j"}, "spec": specs[kind]}
    return read_jobs(json.dumps(document), "job.json")[0][0]._replace(flags=flags or {})


def templates(spec, config):
    objects = all_objects(first_attempt(spec, USER, config), "lab", config.pod_settings)
    return [item["spec"]["template"] for item in objects if item["kind"] == "Job"]


def assert_confined(template, uid, group):
    """What STRICT means, as a kubelet and a scheduler would read the pod."""
    pod, metadata = template["spec"], template["metadata"]
    assert (metadata["labels"]["network"], metadata["annotations"]["site.example/audit"]) == ("closed", "on")
    assert (pod["automountServiceAccountToken"], pod["enableServiceLinks"]) == (False, False)
    assert (pod["runtimeClassName"], pod["nodeSelector"]["pool"]) == ("gvisor", "shared")
    assert not pod.get("hostNetwork")
    alternatives = pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert alternatives and all(ZONE in term["matchExpressions"] for term in alternatives)
    assert {item.get("key") for item in pod.get("tolerations") or ()} <= {"nvidia.com/gpu"}
    assert pod.get("terminationGracePeriodSeconds", 30) <= 600
    assert all(volume in pod["volumes"] for volume in VOLUMES)
    assert next(item for item in pod["initContainers"] if not item["name"].startswith("jobtracker-")) == FIREWALL
    assert 0 not in (pod["securityContext"].get("supplementalGroups") or ())
    assert any(REFERENCE in (container.get("volumeMounts") or ()) for container in pod["containers"])
    on_host = {volume["name"] for volume in pod["volumes"] if "hostPath" in volume}
    for container in (*pod["containers"], *(item for item in pod["initContainers"] if item != FIREWALL)):
        own = {key: value for key, value in container["securityContext"].items() if value is not None}
        context = pod["securityContext"] | own
        assert (context["runAsUser"], context.get("runAsGroup"), context["runAsNonRoot"]) == (uid, group, True)
        assert context["seccompProfile"] == SECCOMP and not context.get("privileged")
        assert (own["allowPrivilegeEscalation"], own["readOnlyRootFilesystem"]) == (False, True)
        assert "ALL" in own["capabilities"]["drop"] and not own["capabilities"].get("add")
        assert container.get("livenessProbe", {}).get("terminationGracePeriodSeconds", 0) <= 600
        for mount in container.get("volumeMounts") or ():
            assert mount["name"] != "rules" and (mount["name"] not in on_host or mount.get("readOnly"))


def requests(rng):
    for pod in DOUBTFUL:
        yield from (request(kind, pod) for kind in ("keys", "Job"))
    for _ in range(400):
        parts = rng.sample(HARMLESS, rng.randint(0, 3)) + rng.sample(DOUBTFUL, rng.choice((0, 1, 1, 2)))
        rng.shuffle(parts)
        name = rng.choice(("main", "main", "pytorch", "pytorch", "firewall"))
        pod = reduce(together, parts, {})
        yield request(rng.choice(KINDS), pod, rng.choice(METADATA), rng.choice(FLAGS), name, rng.random() < 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("as_submitter", [False, True])
def test_no_request_gives_a_pod_that_is_less_confined_than_the_sites_own(as_submitter):
    lax, strict = map(Config.model_validate, (LAX, STRICT | {"access": {"run_as_submitter": as_submitter}}))
    account = pwd.getpwnam(USER.name)
    identity = (account.pw_uid, account.pw_gid) if as_submitter else (1000, None)
    routes = {
        "new": lambda draft: prepare(draft, strict, USER, 0).spec,
        # As for a rerun or a schedule's tick, of a job from before the site was hardened.
        "again": lambda draft: reauthorize(prepare(draft, lax, USER, 0).spec, draft.request, strict, USER),
    }
    seen = Counter()
    for draft in requests(random.Random(as_submitter)):
        for name, route in routes.items():
            try:
                spec = route(draft)
            except (UserError, DeniedError):
                seen[name, "refused"] += 1
                continue
            seen[name, "accepted"] += 1
            for template in templates(spec, strict):
                try:
                    assert_confined(template, *identity)
                except (AssertionError, KeyError, TypeError) as error:
                    raise AssertionError(f"{name}: {draft.request} gave {template}") from error
    assert len(seen) == 4 and min(seen.values()) > 100, seen


@pytest.mark.parametrize("kind", KINDS)
def test_what_weakens_nothing_is_accepted_on_a_hardened_site(kind):
    config = Config.model_validate(STRICT)
    draft = request(kind, reduce(together, HARMLESS[:2] + HARMLESS[3:]), {"labels": {"team": "vision"}}, name="pytorch")
    template = templates(prepare(draft, config, USER, 0).spec, config)[-1]
    assert_confined(template, 1000, None)
    assert template["spec"]["nodeSelector"] == {"pool": "shared", "disk": "fast"}
    assert "extra" in [container["name"] for container in template["spec"]["containers"]]


@pytest.mark.parametrize("kind", ["keys", "Job"])
def test_a_profile_grants_what_it_sets_and_only_to_the_jobs_own_container(kind):
    granted = main(securityContext={"privileged": True}) | {
        "hostNetwork": True,
        "tolerations": [{"operator": "Exists"}],
    }
    config = Config.model_validate(LAX | {"profile": {"raw": {"pod": granted}}})

    def pod_of(pod):
        return templates(prepare(request(kind, pod, flags={"profile": "raw"}), config, USER, 0).spec, config)[0]["spec"]

    pod = pod_of(extra())
    assert [item.get("securityContext") for item in pod["containers"]] == [{"privileged": True}, None]
    assert (pod["hostNetwork"], pod["tolerations"]) == (True, [{"operator": "Exists"}])
    assert pod_of({"hostNetwork": False})["hostNetwork"] is False
    with pytest.raises(DeniedError, match="privileged"):
        pod_of(extra(securityContext={"privileged": True}))


@pytest.mark.parametrize(
    ("word", "pod"),
    [
        ("runtimeClassName", {"runtimeClassName": None}),
        ("affinity", terms([FAST])),
        ("tolerations", {"tolerations": [{"operator": "Exists"}]}),
        ("runAsUser", main(securityContext={"runAsUser": 2000})),
        ("capabilities", extra(securityContext={"capabilities": {"drop": []}})),
        ("securityContext", main(securityContext=None)),
    ],
)
def test_a_refusal_names_the_word_that_opens_it(word, pod):
    with pytest.raises(DeniedError, match=f"^{word} "):
        prepare(request("keys", pod), Config.model_validate(STRICT), USER, 0)
    prepare(request("keys", pod), Config.model_validate(STRICT | {"access": {"pod_fields": [word]}}), USER, 0)


@pytest.mark.parametrize("kind", ["keys", "MPIJob"])
def test_grace_is_limited_wherever_time_is(kind):
    def grace(seconds, defaults=None, **limits):
        config = Config.model_validate({"defaults": LAX["defaults"] | (defaults or {}), "limits": limits})
        draft = request(kind, {"terminationGracePeriodSeconds": seconds} if seconds else {})
        return templates(prepare(draft, config, USER, 0).spec, config)[-1]["spec"]["terminationGracePeriodSeconds"]

    assert (grace(10**7), grace(600, max_time="1h"), grace(900, max_time="1h", max_grace="15m")) == (10**7, 600, 900)
    assert (grace(None, max_grace="5s"), grace(None, {"grace": "30m"}, max_time="1h")) == (5, 1800)
    for limits in ({"max_time": "1h"}, {"max_grace": "10m"}):
        with pytest.raises(UserError, match="grace: the most that this site allows is 10m"):
            grace(601, **limits)
