"""However a job asks for GPUs, it is limited and charged for them."""

import pytest

from jobtracker.backends.kubernetes.rendering.render import all_objects
from jobtracker.config.model import Config
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import GPU, amounts
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import first_attempt, prepare, reauthorize

pytestmark = pytest.mark.usefixtures("accounts")

ANN, OWNER = Caller("ann"), Caller("tracker", is_owner=True)
AMD, CARD = "amd.com/gpu", "example.com/card"
SITE = {
    "defaults": {"image": "fit:1"},
    "gpu": {
        "a100": {"node_selector": {"model": "a100"}, "rate": 3},
        "h100": {"node_selector": {"model": "h100"}, "rate": 6},
        "mi300": {"resource": AMD, "node_selector": {"model": "mi300"}, "rate": 4},
        "card": {"resource": CARD},
    },
    "profile": {"big": {"gpus": "a100:8"}},
}


def site(changes=None):
    return Config.model_validate(merge(SITE, changes or {}))


def container(limits, name="main"):
    return {"name": name, "image": "fit:1", "resources": {"limits": limits}}


def job(**pod):
    return {"kind": "Job", "metadata": {"name": "x"}, "spec": {"template": {"spec": pod}}}


def mpi_job(limits):
    roles = {
        "Launcher": {"template": {"spec": {"containers": [container({})]}}},
        "Worker": {"replicas": 2, "template": {"spec": {"containers": [container(limits)]}}},
    }
    return {"kind": "MPIJob", "metadata": {"name": "x"}, "spec": {"mpiReplicaSpecs": roles}}


def spec_of(given, config=None, caller=OWNER, **flags):
    draft = Draft(manifests=[given], flags=flags) if "kind" in given else Draft(given, flags)
    return prepare(draft, config or site(), caller, 0).spec


def pods(spec):
    objects = all_objects(first_attempt(spec, OWNER, site()), "lab", site().pod_settings)
    return [one["spec"]["template"]["spec"] for one in objects if one["kind"] == "Job"]


def asked(spec):
    return [(amounts(pod), pod.get("nodeSelector", {})) for pod in pods(spec)]


A100, H100, MI300 = ({"model": model} for model in ("a100", "h100", "mi300"))
LAYERS = {
    "a type": ({"gpus": "mi300:2"}, {}, "mi300", ({AMD: 2}, MI300)),
    "a number": ({"gpus": 2}, {}, None, ({GPU: 2}, {})),
    "a profile's type": ({"profile": "big"}, {}, "a100", ({GPU: 8}, A100)),
    "a type over a type": ({"profile": "big"}, {"gpus": "h100:1"}, "h100", ({GPU: 1}, H100)),
    "a number over a type": ({"gpus": "mi300:2"}, {"gpus": "1"}, None, ({GPU: 1}, {})),
    "none of a type": ({"profile": "big"}, {"gpus": "a100:0"}, None, ({}, {})),
    "a type by any name": ({"gpus": "card:3"}, {}, "card", ({CARD: 3}, {})),
    "a type over a manifest": (job(containers=[container({GPU: 1})]), {"gpus": "mi300:2"}, "mi300", ({AMD: 2}, MI300)),
    "a number over a manifest": (job(containers=[container({AMD: 1})]), {"gpus": "2"}, "mi300", ({AMD: 2}, {})),
    "none over a manifest": (job(containers=[container({GPU: 1})]), {"gpus": "0"}, None, ({}, {})),
    "a profile's under a manifest": (job(containers=[container({})]), {"profile": "big"}, "a100", ({GPU: 8}, A100)),
    "a manifest over a profile": (job(containers=[container({CARD: 1})]), {"profile": "big"}, "card", ({CARD: 1}, {})),
}


@pytest.mark.parametrize("caller", [OWNER, ANN])
@pytest.mark.parametrize(("given", "flags", "gpu_type", "pod"), LAYERS.values(), ids=list(LAYERS))
def test_a_later_gpus_replaces_both_type_and_count(given, flags, gpu_type, pod, caller):
    spec = spec_of(given, caller=caller, **flags)
    assert (spec.gpu_type, asked(spec), spec.demand.gpus) == (gpu_type, [pod], sum(pod[0].values()))


def affinity(*alternatives):
    terms = [{"matchExpressions": [{"key": "model", "operator": "In", "values": [one]}]} for one in alternatives]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


OTHER_WAYS = {
    "its selector": ({"gpus": 1, "node_selector": H100}, "h100"),
    "its selector, with no GPU": ({"node_selector": H100}, None),
    "its selector under pod": ({"gpus": 1, "pod": {"nodeSelector": H100}}, "h100"),
    "an affinity": ({"gpus": 1, "pod": {"affinity": affinity("h100")}}, "h100"),
    "an affinity that leaves a choice": ({"gpus": 1, "pod": {"affinity": affinity("h100", "a100")}}, None),
    "its resource": ({"pod": {"containers": [container({AMD: 1})]}}, "mi300"),
    "an init container": (job(containers=[container({})], initContainers=[container({AMD: 1}, "init")]), "mi300"),
    "a cheap one beside it": (job(containers=[container({CARD: 1}), container({AMD: 1}, "other")]), "mi300"),
}


@pytest.mark.parametrize(("given", "gpu_type"), OTHER_WAYS.values(), ids=list(OTHER_WAYS))
def test_a_job_that_asks_for_a_type_in_another_way_is_of_that_type(given, gpu_type):
    assert spec_of(given).gpu_type == gpu_type


def test_naming_a_cheap_type_does_not_lower_the_rate_of_a_dear_one():
    config = site({"gpu": {"any": {"rate": 1}}})
    resolved = prepare(Draft({"gpus": "any:1", "node_selector": H100}), config, ANN, 0)
    assert resolved.spec.gpu_type == "h100" and "h100" in resolved.notes[0]
    assert spec_of({"gpus": 1}, config).gpu_type == "any"
    twins = site({"gpu": {"any": {"rate": 1}, "twin": {"rate": 2}}})
    assert [spec_of({"gpus": gpus}, twins).gpu_type for gpus in (1, "any:1")] == [None, "any"]


REFUSALS = {
    "v100:2": "'v100' is not in the config. Use one of: a100, card, h100, mi300",
    "a100": "like a100:2",
    "a100:": "like a100:2",
    "gpu:a100:2": "like a100:2",
    ":2": "GPU type",
    "a100:-1": "whole number",
    "a100:2": "model=a100, but this job must run on one with model=h100",
}


@pytest.mark.parametrize(("gpus", "message"), REFUSALS.items())
@pytest.mark.parametrize("given", [{}, job(containers=[container({})])], ids=["keys", "manifest"])
def test_bad_gpus_are_refused(given, gpus, message):
    with pytest.raises(UserError, match=message):
        spec_of(given, gpus=gpus, node_selector=H100)


def test_a_type_does_not_lift_the_sites_node_selector():
    with pytest.raises(UserError, match="model=t4"):
        spec_of({"gpus": "a100:1"}, site({"defaults": {"node_selector": {"model": "t4"}}}), ANN)
    with pytest.raises(DeniedError, match="nodeSelector"):
        spec_of({"gpus": "a100:1", "node_selector": A100}, site({"defaults": {"node_selector": {"model": "t4"}}}), ANN)


@pytest.mark.parametrize(
    "bad", [{"defaults": {"gpus": "v100:1"}}, {"gpu": {"a:b": {}}}, {"gpu": {"a100": {"resource": "cpu"}}}]
)
def test_a_bad_type_in_the_config_is_refused(bad):
    with pytest.raises(ValueError, match=r"v100|GPU type|resource name"):
        site(bad)


UNDER_POD = {"profile": {"four": {"pod": {"containers": [container({GPU: 4})]}}}}


@pytest.mark.parametrize(
    ("given", "flags"),
    [
        ({}, {"profile": "four"}),
        (job(containers=[container({})], initContainers=[container({GPU: 4}, "init")]), {}),
        (job(containers=[container({"nvidia.com/a100": 4})]), {}),
        (job(containers=[container({CARD: 4})]), {}),
    ],
)
def test_a_limit_holds_however_the_gpus_are_asked_for(given, flags):
    assert spec_of(given, site(UNDER_POD), ANN, **flags).demand.gpus == 4
    with pytest.raises(UserError, match="could never start"):
        spec_of(given, site(UNDER_POD | {"limits": {"per_user": {"gpus": 3}}}), ANN, **flags)


def test_torchrun_starts_a_process_for_each_gpu_under_a_profiles_pod():
    (pod,) = pods(spec_of({"profile": "four", "launcher": "torch"}, site(UNDER_POD), ANN))
    assert {"name": "PET_NPROC_PER_NODE", "value": "4"} in pod["containers"][0]["env"]


@pytest.mark.parametrize(
    ("limits", "flags", "selector"),
    [
        ({GPU: 4}, {}, {}),
        ({GPU: 1}, {"gpus": "h100:4"}, H100),
        ({}, {"profile": "four"}, {}),
        ({}, {"profile": "typed"}, A100),
    ],
)
def test_an_mpi_launcher_that_runs_no_rank_gets_no_gpus(limits, flags, selector):
    spec = spec_of(mpi_job(limits), site(merge(UNDER_POD, {"profile": {"typed": {"gpus": "a100:4"}}})), ANN, **flags)
    assert asked(spec) == [({}, {}), ({GPU: 4}, selector)]
    assert (spec.demand.gpus, spec.largest_role.gpus) == (8, 4)


def test_another_users_rerun_takes_its_type_as_it_is_defined_today():
    draft = Draft({"gpus": "a100:2"})
    stored = prepare(draft, site(), ANN, 0).spec
    assert reauthorize(stored, draft.request, site(), ANN) == stored
    today = reauthorize(stored, draft.request, site({"gpu": {"a100": {"resource": "example.com/big"}}}), ANN)
    assert (asked(today), today.gpu_type, today.demand.gpus) == ([({"example.com/big": 2}, A100)], "a100", 2)
    with pytest.raises(UserError, match="not in the config"):
        reauthorize(stored, draft.request, site({"gpu": {"a100": None}, "profile": None}), ANN)
