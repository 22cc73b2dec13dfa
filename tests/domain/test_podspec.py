"""What a pod holds, and what that makes a job's roles and demand."""

from dataclasses import replace

import pytest

from jobtracker.domain import codec
from jobtracker.domain.podspec import GPU, amounts, is_gpu, resources_only
from jobtracker.domain.spec import KUBERNETES, Demand, Manifest, Role, Spec
from jobtracker.domain.units import GIB


def container(name, sidecar=False, **limits):
    limits = {GPU if key == "gpu" else key: value for key, value in limits.items()}
    return {"name": name, "resources": {"limits": limits}} | ({"restartPolicy": "Always"} if sidecar else {})


MAIN = [container("main", cpu=2)]
PODS = {
    "containers add up": ({"containers": [*MAIN, container("b", cpu="500m", gpu=1)]}, {"cpu": 2.5, GPU: 1}),
    "a request goes over a limit": (
        {"containers": [{"resources": {"requests": {"cpu": 1, "memory": None}, "limits": {"cpu": 4, "memory": 9}}}]},
        {"cpu": 1, "memory": 9},
    ),
    "init containers take turns": (
        {"containers": MAIN, "initContainers": [container("a", cpu=1, gpu=4), container("b", cpu=3, gpu=2)]},
        {"cpu": 3, GPU: 4},
    ),
    "a sidecar runs beside later init containers": (
        {"containers": MAIN, "initContainers": [container("a", True, cpu=1), container("b", cpu=5)]},
        {"cpu": 6},
    ),
    "but not beside earlier ones": (
        {"containers": MAIN, "initContainers": [container("b", cpu=5), container("a", True, cpu=1)]},
        {"cpu": 5},
    ),
    "and beside the containers": ({"containers": MAIN, "initContainers": [container("a", True, cpu=1)]}, {"cpu": 3}),
    "the pod's request replaces its containers'": (
        {"containers": MAIN, "resources": {"requests": {"cpu": 8}}},
        {"cpu": 8},
    ),
    "the pod's limit counts where no container asks": (
        {"containers": MAIN, "resources": {"limits": {"cpu": 8, "memory": "1Gi"}}},
        {"cpu": 2, "memory": GIB},
    ),
    "overhead comes on top": (
        {"containers": MAIN, "resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": "250m"}},
        {"cpu": 4.25},
    ),
    "every spelling of a quantity counts": (
        {"containers": [container("c", gpu=text) for text in ("1.", "1000000u", "0" * 20 + "1", "1e000", "+1")]},
        {GPU: 5},
    ),
    "what Kubernetes would refuse counts for nothing": (
        {"containers": MAIN, "resources": "many", "overhead": [1]},
        {"cpu": 2},
    ),
}


@pytest.mark.parametrize(("pod", "held"), PODS.values(), ids=list(PODS))
def test_a_pod_holds_what_the_scheduler_counts(pod, held):
    assert amounts(pod) == amounts(resources_only(pod)) == held


def test_gpus_are_known_by_their_names():
    nvidia = "gpu gpu.shared mig-1g.5gb mig-1g.10gb.shared a100 a100-80gb H100 l40s t4 GA102GL_A10 rtx4090 gh200 vgpu"
    others = "amd.com/gpu amd.com/cpx_nps4 amd.com/mi300x gpu.intel.com/i915 gpu.intel.com/xe example.com/gpu"
    names = [*(f"nvidia.com/{name}" for name in nvidia.split()), *others.split()]
    assert [name for name in names if not is_gpu(name)] == []


def test_a_gpus_memory_and_network_cards_are_not_gpus():
    nvidia = "gpumem gpumem-percentage gpucores gpu-memory priority mlnxnics hostdev sriov_p0 rdma_a100 cx7 roce_gdr"
    others = "cpu memory rdma/hca amd.com/nic gpu.intel.com/millicores gpu.intel.com/i915_monitoring aliyun.com/gpu-mem"
    names = [*(f"nvidia.com/{name}" for name in nvidia.split()), *others.split()]
    assert list(filter(is_gpu, names)) == []


def test_resources_under_pod_count_and_ranks_follow_the_main_container():
    pod = {"containers": [container("main", gpu=4), container("helper", cpu=1, gpu=1)]}
    spec = Spec("fit", KUBERNETES, cpus=2, nodes=2, launcher="torch", pod=pod)
    assert spec.demand == Demand(6, 0, 10)
    assert spec.processes_in(spec.roles[0]) == 4
    assert replace(spec, nodes=3).demand.gpus == 15
    assert codec.decode(Spec, codec.encode(spec)) == spec
    assert codec.encode(spec) == codec.encode(replace(spec))


def test_a_resource_that_the_site_names_is_a_gpu():
    spec = Spec("fit", KUBERNETES, pod={"containers": [container("main", **{"example.com/card": 2})]})
    assert spec.demand.gpus == 0
    assert replace(spec, named_gpus=("example.com/card",)).demand.gpus == 2


def test_a_stored_manifest_is_counted_from_its_pods():
    launcher = Role("launcher", template={"spec": {"containers": MAIN}}, hosts_ranks=False)
    worker = Role("worker", 2, template={"spec": {"containers": [container("main", **{"nvidia.com/a100": 4})]}})
    spec = Spec("fit", KUBERNETES, manifest=Manifest("MPIJob", (launcher, worker)))
    assert spec.demand == Demand(2, 0, 8)
    assert (spec.largest_role.name, spec.largest_role.gpus) == ("worker", 4)


def test_a_job_adopted_without_its_pod_keeps_its_amounts():
    role = Role(count=3, cpus=0.5, mem=GIB, gpus=2)
    spec = Spec("theirs", KUBERNETES, managed=False, manifest=Manifest("Job", (role,), job_spec={}))
    assert spec.requests_of(spec.roles[0]) == {"cpu": 0.5, "memory": GIB, GPU: 2}
    assert spec.demand == Demand(1.5, 3 * GIB, 6)
