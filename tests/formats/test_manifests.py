import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from jobtracker.backends.kubernetes.rendering.render import all_objects
from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError
from jobtracker.domain.merge import merge
from jobtracker.formats.jobfile import read_jobs
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import first_attempt
from jobtracker.jobs.resolve import resolve

SITE = Config.model_validate({"profile": {"torch-distributed": {"image": "site/torch"}}})


def template(image, **container):
    return {"template": {"spec": {"containers": [{"name": "node", "image": image} | container]}}}


def imported(kind, spec, *others, site=SITE, flags=None, **header):
    documents = [{"kind": kind, "metadata": {"name": "x"}, "spec": spec} | header, *others]
    draft = read_jobs(yaml.safe_dump_all(documents), "x.yaml")[0][0]
    resolved = resolve(draft._replace(flags=flags or {}), site, 0)
    objects = all_objects(first_attempt(resolved.spec, Caller("ann"), site), "lab", site.pod_settings)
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


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def expanded(variables):
    """As the kubelet works them out."""
    values = {}
    for variable in variables:
        text = variable.get("value", "")
        values[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda found: values.get(found[1], found[0]), text)
    return values


def pods(objects):
    return [one["spec"]["template"]["spec"] for one in objects if one["kind"] == "Job"]


def variables_in(pod, position=0):
    return expanded(pod["containers"][position]["env"])


def pytorch_job(*, master=None, worker=None, **spec):
    roles = {"Master": master, "Worker": worker}
    return {
        "pytorchReplicaSpecs": {name: template("torch") | role for name, role in roles.items() if role is not None}
    } | spec


def mpi_job(launcher=None, worker=None, **spec):
    return {"mpiReplicaSpecs": {"Launcher": template("a") | (launcher or {}), "Worker": worker or template("a")}} | spec


def train_job(policy, steps, **trainer):
    jobs = [{"name": name, "template": {"spec": job}} for name, job in steps.items()]
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}
    runtime = {"kind": "TrainingRuntime", "metadata": {"name": "r"}, "spec": spec}
    return imported("TrainJob", {"runtimeRef": {"name": "r"}, "trainer": {"numNodes": 2} | trainer}, runtime)


VARIABLES = st.lists(
    st.builds(dict, name=st.sampled_from("ABC"), value=st.sampled_from(["1", "2", "$(A)", "$(B)x", "$(A)$(C)"])),
    max_size=5,
)


@given(st.dictionaries(st.sampled_from("ABC"), st.just("default")), VARIABLES)
def test_defaults_act_as_variables_that_come_before_a_manifests_own(defaults, own):
    assert expanded(merge({"env": env(**defaults)}, {"env": own})["env"]) == expanded(env(**defaults) + own)


def test_a_flag_replaces_a_variable_for_those_that_refer_to_it():
    job = template("a", env=env(DATA="/old", INPUT="$(DATA)/in"))
    _, _, objects = imported("Job", job, flags={"env": {"DATA": "/new"}})
    assert variables_in(pods(objects)[0])["INPUT"] == "/new/in"


def test_a_variable_that_replaces_the_launchers_keeps_its_place():
    worker = template("torch", env=env(FIRST="4000", MASTER_PORT="$(FIRST)"))
    _, _, objects = imported("PyTorchJob", pytorch_job(worker=worker, elasticPolicy={"maxRestarts": 1}))
    found = variables_in(pods(objects)[0])
    assert (found["MASTER_PORT"], found["PET_RDZV_ENDPOINT"]) == ("4000", f"{found['MASTER_ADDR']}:4000")


def test_one_port_for_two_protocols_survives_the_sites_ports():
    ports = [{"containerPort": 53, "protocol": protocol} for protocol in ("TCP", "UDP")]
    assert merge({"ports": [{"containerPort": 80}]}, {"ports": ports})["ports"] == [{"containerPort": 80}, *ports]


def test_every_container_of_a_pytorchjob_gets_the_operators_variables():
    role = template("torch", env=env(WORLD_SIZE="1"), ports=[{"name": "pytorchjob-port", "containerPort": 1234}])
    role["template"]["spec"]["containers"].append({"name": "helper", "image": "torch"})
    _, notes, objects = imported("PyTorchJob", pytorch_job(master=role, worker=role, nprocPerNode="4"))
    for position in (0, 1):
        found = variables_in(pods(objects)[0], position)
        assert [found.get(name) for name in ("WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT")] == ["8", None, "1234"]
    assert "WORLD_SIZE is replaced" in notes


EAGER = Config.model_validate({"defaults": {"retries": 5, "retry_on": ["ExitCode", "Evicted"]}})
NEVER, ON_FAILURE = ({"restartPolicy": policy} for policy in ("Never", "OnFailure"))
RETRIES = {
    "a Job's own policy is all": ("Job", template("a"), {}, (None, None)),
    "a flag asks for more": ("Job", template("a"), {"retries": "1"}, (1, None)),
    "Never holds for an eviction": ("PyTorchJob", pytorch_job(master=NEVER), {}, (None, ())),
    "and under a backoffLimit": ("PyTorchJob", pytorch_job(master=NEVER, backoffLimit=4), {}, (None, ())),
    "and for one role of two": ("PyTorchJob", pytorch_job(master=NEVER, worker=ON_FAILURE), {}, (None, ())),
    "but not against a flag": ("PyTorchJob", pytorch_job(master=NEVER), {"retries": "2"}, (2, None)),
    "backoffLimit 0": ("PyTorchJob", pytorch_job(master=ON_FAILURE, backoffLimit=0), {}, (None, ())),
    "OnFailure": ("PyTorchJob", pytorch_job(master=ON_FAILURE, backoffLimit=4), {}, (4, None)),
    "ExitCode": (
        "PyTorchJob",
        pytorch_job(master={"restartPolicy": "ExitCode"}),
        {},
        (3, ("Evicted", "NodeLost", "OutOfMemory")),
    ),
    "silence leaves it to the site": ("PyTorchJob", pytorch_job(master={}), {}, (5, ("ExitCode", "Evicted"))),
    "an MPI launcher is replaced": ("MPIJob", mpi_job(NEVER, runPolicy={"backoffLimit": 2}), {}, (2, None)),
    "an MPI worker has no say": ("MPIJob", mpi_job(ON_FAILURE, template("a") | NEVER), {}, (3, None)),
}


@pytest.mark.parametrize(("kind", "manifest", "flags", "expected"), RETRIES.values(), ids=list(RETRIES))
def test_the_site_never_runs_a_manifest_again_against_its_policy(kind, manifest, flags, expected):
    spec, notes, _ = imported(kind, manifest, site=EAGER, flags=flags)
    assert (spec.retries, spec.retry_on) == expected
    assert ("not used: the config's" in notes) == (spec.retries != 5)


def test_kueue_may_preempt_a_job_that_never_restarts():
    metadata = {"name": "x", "labels": {"kueue.x-k8s.io/queue-name": "q"}}
    assert imported("PyTorchJob", pytorch_job(master=NEVER), metadata=metadata)[0].retry_on == ("Evicted",)


def test_a_runtimes_restart_policy_becomes_retries():
    job = template("a") | {"backoffLimit": 2}
    job["template"]["spec"] |= ON_FAILURE
    spec, _, objects = train_job({"torch": {}}, {"node": job})
    assert (spec.retries, pods(objects)[0]["restartPolicy"]) == (2, "Never")


def test_a_trainjob_with_no_gpus_runs_a_process_on_each_of_its_cpus():
    resources = {"limits": {"cpu": "2500m"}}
    _, _, objects = train_job(
        {"torch": {"numProcPerNode": "auto"}}, {"node": template("a")}, resourcesPerNode=resources
    )
    assert variables_in(pods(objects)[0])["PET_NPROC_PER_NODE"] == "3"


@pytest.mark.parametrize(
    ("steps", "policy", "trainer", "hosts"),
    [
        ("node", {"numProcPerNode": 1}, {}, ["launcher-0 4", "worker-0 4"]),
        ("node", {}, {"numProcPerNode": 1}, ["launcher-0 1", "worker-0 1"]),
        ("launcher node", {"numProcPerNode": 2, "runLauncherAsNode": True}, {}, ["launcher-0 2", "worker-0 2"]),
        ("launcher node", {}, {}, ["worker-0 4", "worker-1 4"]),
        ("launcher worker", {}, {}, ["worker-0 4", "worker-1 4"]),
    ],
)
def test_an_mpi_trainjob_has_kubeflows_nodes_and_slots(steps, policy, trainer, hosts):
    steps, gpus = {step: template("a") for step in steps.split()}, {"limits": {"nvidia.com/gpu": 4}}
    spec, _, objects = train_job({"mpi": policy}, steps, resourcesPerNode=gpus, **trainer)
    found = re.findall(r"-((?:launcher|worker)-\d)\S* slots=(\d)", objects[-1]["stringData"]["hostfile"])
    assert (list(map(" ".join, found)), spec.demand.gpus) == (hosts, 8)


def test_a_launcher_that_asks_for_no_gpus_sees_none():
    _, _, objects = imported("MPIJob", mpi_job(worker=template("a", resources={"limits": {"nvidia.com/gpu": 1}})))
    found = [variables_in(pod) for pod in pods(objects)]
    assert [(one["K_MPI_JOB_ROLE"], one.get("NVIDIA_VISIBLE_DEVICES")) for one in found] == [
        ("launcher", ""),
        ("worker", None),
    ]


@pytest.mark.parametrize(
    ("version", "worker", "ours", "note"),
    [
        ("v2beta1", {"command": ["sh", "-c", "sleep infinity"]}, True, "beside the workers' command"),
        ("v2beta1", {"args": ["sleep", "365d"]}, True, "in place of their args"),
        ("v2beta1", {"command": ["/start.sh"]}, False, "must start an sshd"),
        ("v1", {"command": ["/start.sh"]}, True, "not kubectl exec"),
        ("v1", {"command": ["/usr/sbin/sshd", "-D"]}, False, "not kubectl exec"),
    ],
)
def test_workers_that_start_no_sshd_are_given_one(version, worker, ours, note):
    _, notes, objects = imported(
        "MPIJob", mpi_job(worker=template("a", **worker)), apiVersion=f"kubeflow.org/{version}"
    )
    assert ("Port=2222" in objects[-1]["stringData"]["ssh_config"], note in notes) == (ours, True)


@pytest.mark.parametrize(
    ("launcher", "worker", "port"),
    [
        ("mpirun fit -p 8", {"args": ["sh", "-c", "mkdir -p 1; /usr/sbin/sshd -Dep 2200"]}, ["2200"]),
        ("mpirun", {"args": ["sh", "-c", "sed -i 's/Port 22/Port 2201/' config; sshd"]}, ["2201"]),
        ("mpirun", {"args": ["sshd"], "readinessProbe": {"tcpSocket": {"port": 2202}}}, ["2202"]),
        ("mpirun -mca plm_rsh_args '-p 2203' fit", {"args": ["sshd"]}, ["2203"]),
        ("mpirun fit -p 8", {"args": ["sshd"]}, []),
    ],
)
def test_the_launcher_waits_on_the_port_that_the_manifest_shows(launcher, worker, port):
    _, _, objects = imported("MPIJob", mpi_job(template("a", args=[launcher]), template("a", **worker)))
    (wait,) = (one["command"] for one in pods(objects)[0]["initContainers"] if one["name"] == "jobtracker-ssh")
    assert [wait[at + 1] for at, word in enumerate(wait) if word == "-p"] == port


def test_only_a_job_that_uses_the_operators_host_names_takes_them():
    def services(*words):
        _, _, objects = imported("PyTorchJob", pytorch_job(master={}, worker=template("a", args=list(words))))
        return [one["metadata"]["name"] for one in objects if one["kind"] == "Service"][1:]

    assert (services("--host=x-master-0"), services("--out=x-results")) == (["x-master-0", "x-worker-0"], [])


def test_the_operators_names_and_labels_that_are_missing_are_named():
    index = {"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/replica-index']"}}
    launcher = template("a", args=["-H", "x-worker-0.x"], env=[{"name": "INDEX", "valueFrom": index}])
    _, notes, _ = imported("MPIJob", mpi_job(launcher))
    assert "host names do not resolve" in notes and "training.kubeflow.org/replica-index" in notes


def test_another_projects_kind_of_the_same_name_is_named_as_unsupported():
    with pytest.raises(UserError, match=r"Job 'x' of 'batch\.volcano\.sh' is an unsupported kind"):
        imported("Job", {"tasks": []}, apiVersion="batch.volcano.sh/v1alpha1")
    knative = {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "s"}}
    assert [one["kind"] for one in imported("Job", template("a"), knative)[2]] == ["Job"]
