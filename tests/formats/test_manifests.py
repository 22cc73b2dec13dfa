import pytest
import yaml

from jobtracker.backends.kubernetes.render import all_objects
from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError
from jobtracker.formats.jobfile import read_jobs
from jobtracker.tracker.access import Caller
from jobtracker.tracker.commands import first_attempt
from jobtracker.tracker.resolve import resolve

SITE = Config.model_validate({"profile": {"torch-distributed": {"image": "site/torch"}}})


def template(image, **container):
    return {"template": {"spec": {"containers": [{"name": "node", "image": image} | container]}}}


def imported(kind, spec, *others):
    documents = [{"kind": kind, "metadata": {"name": "x"}, "spec": spec}, *others]
    resolved = resolve(read_jobs(yaml.safe_dump_all(documents), "x.yaml")[0][0], SITE, 0)
    objects = all_objects(first_attempt(resolved.spec, Caller("ann"), SITE), "lab", SITE.pod_settings)
    return resolved.spec, " ".join(resolved.notes), objects


def shape(spec):
    return [(role.name, role.count, role.template["spec"]["containers"][0]["image"]) for role in spec.roles]


def test_an_mpijob_keeps_each_roles_template_and_names_what_it_cannot_honour():
    workers = {"replicas": 3} | template("work", resources={"limits": {"nvidia.com/gpu": 2, "memory": "1G"}})
    policy = {"cleanPodPolicy": "Running", "schedulingPolicy": {"queue": "q"}}
    roles = {"Launcher": template("launch"), "Worker": workers}
    spec, notes, objects = imported("MPIJob", {"slotsPerWorker": 2, "runPolicy": policy, "mpiReplicaSpecs": roles})
    assert shape(spec) == [("launcher", 1, "launch"), ("worker", 3, "work")]
    assert (spec.launcher, spec.demand.gpus, spec.mem) == ("mpi", 6, 10**9)
    assert "becomes keep" in notes and "not honoured: spec.runPolicy.schedulingPolicy" in notes
    assert objects[-1]["stringData"]["hostfile"].count("slots=2") == 3


def test_the_first_version_of_mpijob_spreads_its_gpus():
    spec, _, _ = imported("MPIJob", {"gpus": 16} | template("all"))
    assert (shape(spec), spec.demand.gpus) == ([("launcher", 1, "all"), ("worker", 2, "all")], 16)


def test_a_pytorchjob_with_one_template_is_one_indexed_job():
    role = {"restartPolicy": "OnFailure"} | template("torch", resources={"limits": {"nvidia.com/gpu": 4}})
    spec, _, objects = imported(
        "PyTorchJob", {"pytorchReplicaSpecs": {"Master": role, "Worker": role | {"replicas": 2}}}
    )
    assert (shape(spec), spec.retries) == ([("main", 3, "torch")], 3)
    pod = objects[0]["spec"]["template"]["spec"]
    variables = {entry["name"]: entry.get("value") for entry in pod["containers"][0]["env"]}
    assert (variables["PET_NNODES"], variables["PET_NPROC_PER_NODE"]) == ("3", "4")
    assert pod["volumes"] == [{"name": "jobtracker-shm", "emptyDir": {"medium": "Memory"}}]


def test_a_trainjobs_runtime_is_in_the_file_or_a_profile():
    def train(runtime, *others):
        return imported("TrainJob", {"runtimeRef": {"name": runtime}, "trainer": {"numNodes": 2}}, *others)[0]

    jobs = {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": template("own/torch")}}]}}
    runtime = {
        "kind": "TrainingRuntime",
        "metadata": {"name": "own"},
        "spec": {"mlPolicy": {"torch": {}}, "template": jobs},
    }
    assert shape(train("own", runtime)) == [("main", 2, "own/torch")]
    assert shape(train("torch-distributed")) == [("main", 2, "site/torch")]
    with pytest.raises(UserError, match="its runtime 'deepspeed' is unknown"):
        train("deepspeed")


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({}, "spec.template is missing"),
        ({"backofLimit": 1} | template("a"), "Did you mean 'backoffLimit'"),
        ({"parallelism": "two"} | template("a"), "whole number"),
        (template("a", command="sh"), "Write it as a list"),
    ],
)
def test_a_broken_job_is_refused_by_its_field(spec, complaint):
    with pytest.raises(UserError, match=complaint):
        imported("Job", spec)
