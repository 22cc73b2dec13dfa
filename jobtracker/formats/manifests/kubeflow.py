"""PyTorchJobs and MPIJobs of any API version, as the tracker's own launchers."""

import json
import re
from dataclasses import replace

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge, present
from jobtracker.domain.podspec import GPU, container_named
from jobtracker.domain.spec import MAIN, Role
from jobtracker.formats.manifests.reading import Fields, Import, read_template, role_from
from jobtracker.formats.manifests.restarts import read_limit, read_restarts

_KEEP_UNCLEANED = "1d"
_MPI_FLAVOURS = ("OpenMPI", "Intel", "MPICH")
_TORCH_PORT = 23456
# The operator adds these after a template's own, so its values win.
_SET_WITH_A_MASTER = (
    "MASTER_ADDR MASTER_PORT PET_MASTER_ADDR PET_MASTER_PORT WORLD_SIZE RANK PET_NODE_RANK PET_NNODES"
).split()
_IDLING = r"(\S*sh -\w*c )?(exec )?(\S*sleep \S+|\S*tail -f /dev/null|while (true|:); do sleep \S+; done);?"


def read_pytorch_job(spec: Fields, result: Import) -> None:
    roles = _read_roles(spec, "pytorchReplicaSpecs", ("Master", "Worker"), "pytorch", result)
    elastic = spec.section("elasticPolicy")
    processes = spec.take("nprocPerNode", object) or elastic.take("nProcPerNode", int)
    variables = _rendezvous(elastic, sum(role.count for role in roles), result) if elastic.rest else {}
    variables |= set_processes(processes, result)
    result.keys["launcher"] = "torch"
    variables = dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), _master_port(roles[0])) | variables
    if roles[0].name == "master":
        roles = [_without_variables(role, _SET_WITH_A_MASTER, result) for role in roles]
    roles = [with_variables(role, variables) for role in roles]
    if result.job_name and not result.job_name.endswith("-"):
        result.peer_names = tuple(f"{result.job_name}-{role.name}-{n}" for role in roles for n in range(role.count))
    if sum(role.count for role in roles) > 1:
        result.notes.append("it succeeds once every pod has; the operator stops the others when the first has")
    if all(role.template == roles[0].template for role in roles):
        result.roles = [replace(roles[0], name=MAIN, count=sum(role.count for role in roles))]
    else:
        # A pod can read its index but cannot add to it, so each rank after the master's gets a Job of its own.
        master, workers = roles
        result.roles = [master, *(replace(workers, name=f"worker-{n}", count=1) for n in range(workers.count))]
    if len(result.roles) > 1 and roles[0].count != 1:
        raise UserError("a PyTorchJob has one Master. Set its replicas to 1.")


def set_processes(processes: object, result: Import) -> Json:
    """A number becomes `procs_per_node`. A word such as `auto` is for torchrun, and is returned as its variable."""
    if str(processes).isdecimal():
        result.keys["procs_per_node"] = str(processes)
    elif processes is not None:
        return {"PET_NPROC_PER_NODE": str(processes)}
    return {}


def with_variables(role: Role, variables: Json) -> Role:
    """Appends variables to the role's main container, except those that its template already sets."""
    own = _variables_of(role)
    taken = {variable.get("name") for variable in own}
    added = [{"name": name, "value": value} for name, value in variables.items() if name not in taken]
    return _with_env(role, own + added) if added else role


def _without_variables(role: Role, names: list[str], result: Import) -> Role:
    own = _variables_of(role)
    if found := [variable["name"] for variable in own if variable.get("name") in names]:
        result.notes.append(f"the template's {', '.join(found)} is replaced, as under the operator; --env goes over it")
    return _with_env(role, [variable for variable in own if variable.get("name") not in names]) if found else role


def _variables_of(role: Role) -> list[Json]:
    return container_named(role.template["spec"], role.container).get("env") or []


def _with_env(role: Role, env: list[Json]) -> Role:
    pod = role.template["spec"]
    containers = [one | {"env": env} if one["name"] == role.container else one for one in pod["containers"]]
    return replace(role, template=role.template | {"spec": pod | {"containers": containers}})


def _master_port(role: Role) -> str:
    ports = container_named(role.template["spec"], role.container).get("ports") or ()
    named = (port.get("containerPort") for port in ports if port.get("name") == "pytorchjob-port")
    return str(next(named, None) or _TORCH_PORT)


def _rendezvous(elastic: Fields, size: int, result: Import) -> Json:
    elastic.skip("minReplicas", "maxReplicas")
    result.notes.append(f"elasticPolicy's minReplicas and maxReplicas are not honoured: it runs with {size} pods")
    host, port = elastic.take("rdzvHost", str), elastic.take("rdzvPort", int)
    return present(
        PET_RDZV_BACKEND=elastic.take("rdzvBackend", str) or "c10d",
        PET_RDZV_ENDPOINT=f"{host or '$(MASTER_ADDR)'}:{port or '$(MASTER_PORT)'}",
        PET_RDZV_ID=elastic.take("rdzvId", str),
        PET_MAX_RESTARTS=str(elastic.take("maxRestarts", int) or ""),
    )


def read_mpi_job(spec: Fields, result: Import) -> None:
    if "template" in spec.rest:
        roles = _read_first_mpi_version(spec, result)
    else:
        roles = _read_roles(spec, "mpiReplicaSpecs", ("Launcher", "Worker"), spec.take("mainContainer", str), result)
    launcher, *workers = roles
    if launcher.name != "launcher" or launcher.count != 1:
        raise UserError("an MPIJob has one Launcher. Add it, with replicas: 1.")
    # The launcher always waits for its workers.
    spec.skip("launcherCreationPolicy")
    result.keys["procs_per_node"] = spec.count("slotsPerWorker", result.keys.get("procs_per_node", 1))
    hosts_ranks = bool(spec.take("runLauncherAsWorker", bool)) or not workers
    result.roles = [replace(launcher, hosts_ranks=hosts_ranks), *(replace(role, decides=False) for role in workers)]
    read_mpi_options(spec, result)
    if workers:
        # Before v2, the operator's launcher reaches a worker with `kubectl exec`, so workers have no sshd.
        read_worker_command(result, by_exec=result.version.startswith("v1"))


def read_worker_command(result: Import, *, by_exec: bool = False) -> None:
    """MPI workers need an sshd. One is added unless their command may start its own."""
    role = result.roles[-1]
    worker = container_named(role.template["spec"], role.container)
    if by_exec:
        result.notes.append("the launcher reaches its workers by ssh, not kubectl exec; the image needs ssh and sshd")
    words = [*(worker.get("command") or ()), *(worker.get("args") or ())]
    if not words or "ssh" in json.dumps([words, worker.get("lifecycle")]):
        return
    if not by_exec and not re.fullmatch(_IDLING, " ".join(words).strip()):
        result.notes.append("the workers' command must start an sshd; without a command, they are given one")
    elif worker.get("command"):
        result.adds_sshd = True
        result.notes.append("an sshd is started beside the workers' command")
    else:
        result.roles[-1] = replace(role, template=_with_container(role, {"name": role.container, "args": None}))
        result.notes.append("the workers run an sshd in place of their args")


def read_mpi_options(spec: Fields, result: Import) -> None:
    result.keys["launcher"] = "mpi"
    result.ssh_folder = spec.take("sshAuthMountPath", str) or "/root/.ssh"
    result.mpi_flavour = flavour = spec.take("mpiImplementation", str) or spec.take("mpiDistribution", str) or "OpenMPI"
    if flavour.removesuffix("MPI") not in ("Open", *_MPI_FLAVOURS):
        raise UserError(f"{quote(flavour)} is not an MPI implementation. {suggest(flavour, _MPI_FLAVOURS)}")


def _read_first_mpi_version(spec: Fields, result: Import) -> list[Role]:
    """v1alpha1 has one template, and either a number of workers or a number of GPUs to spread."""
    launcher = role_from("launcher", 1, read_template(spec.section("template")))
    _read_run_policy(spec, result, [launcher.template["spec"].pop("restartPolicy", None)])
    gpus, per_node = spec.count("gpus", 0), spec.count("gpusPerNode", 8) or 8
    per_worker = min(gpus, per_node)
    if gpus % (per_worker or 1):
        raise UserError(f"spec.gpus is {gpus}. Give a multiple of gpusPerNode, which is {per_node}.")
    count = gpus // per_worker if gpus else spec.count("replicas", 1)
    idle: Json = {"name": launcher.container, "command": None, "args": None}
    if gpus:
        idle["resources"] = {"limits": {GPU: per_worker}}
        result.keys["procs_per_node"] = per_worker
    worker = replace(launcher, name="worker", count=count, template=_with_container(launcher, idle))
    return [
        replace(launcher, template=_with_container(launcher, {"name": launcher.container, "resources": None})),
        worker,
    ]


def _with_container(role: Role, container: Json) -> Json:
    return merge(role.template, {"spec": {"containers": [container]}})


def _read_roles(spec: Fields, key: str, names: tuple[str, ...], container: str | None, result: Import) -> list[Role]:
    replicas = spec.section(key, required=True)
    replicas.rest = {name.title(): value for name, value in replicas.rest.items()}
    if unknown := [name for name in replicas.rest if name not in names]:
        raise UserError(f"spec.{key} has no role {quote(unknown[0])}. {suggest(unknown[0], names)}")
    roles, restarts = [], []
    for name in [name for name in names if name in replicas.rest]:
        replica = replicas.section(name)
        template = read_template(replica.section("template", required=True))
        policies = (replica.take("restartPolicy", str), template["spec"].pop("restartPolicy", None))
        if count := replica.count("replicas", 1):
            roles.append(role_from(name.lower(), count, template, container))
            # An MPI worker's failure is not the job's, so its policy does not count.
            if result.kind != "MPIJob" or name != "Worker":
                restarts.append(policies[0] or policies[1])
    if not roles:
        raise UserError(f"spec.{key} has no replicas. Add {' and '.join(names)}.")
    _read_run_policy(spec, result, restarts)
    return roles


def _read_run_policy(spec: Fields, result: Import, restarts: list[str | None]) -> None:
    # Older versions have these fields at the top.
    policy = spec.section("runPolicy") if "runPolicy" in spec.rest else spec
    if clean := policy.take("cleanPodPolicy", str):
        result.keys["keep"] = "0" if clean == "All" else _KEEP_UNCLEANED
    result.read_lifetime(policy)
    if clean:
        result.notes.append(f"cleanPodPolicy {clean} becomes keep = {result.keys['keep']}; running pods are stopped")
    read_restarts(restarts, read_limit(policy), result)
