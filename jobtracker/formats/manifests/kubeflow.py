"""PyTorchJobs and MPIJobs of any API version, as the tracker's own launchers."""

from dataclasses import replace

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.merge import merge, present
from jobtracker.domain.podspec import GPU, container_named
from jobtracker.domain.spec import MAIN, Json, Role
from jobtracker.formats.manifests.reading import Fields, Import, read_template, role_from

_RESTARTS = 3
_KEEP_UNCLEANED = "1d"
_MPI_FLAVOURS = ("OpenMPI", "Intel", "MPICH")


def read_pytorch_job(spec: Fields, result: Import) -> None:
    roles = _read_roles(spec, "pytorchReplicaSpecs", ("Master", "Worker"), "pytorch", result)
    elastic = spec.section("elasticPolicy")
    processes = spec.take("nprocPerNode", object) or elastic.take("nProcPerNode", int)
    variables = _rendezvous(elastic, sum(role.count for role in roles), result) if elastic.rest else {}
    variables |= set_processes(processes, result)
    result.keys["launcher"] = "torch"
    roles = [with_variables(role, variables) for role in roles]
    if all(role.template == roles[0].template for role in roles):
        result.roles = [replace(roles[0], name=MAIN, count=sum(role.count for role in roles))]
    else:
        # A pod can read its index but cannot add to it, so each rank after the master's gets a Job of its own.
        master, workers = roles
        result.roles = [master, *(replace(workers, name=f"worker-{n}", count=1) for n in range(workers.count))]
    if len(result.roles) > 1 and roles[0].count != 1:
        raise UserError("a PyTorchJob has one Master. Set its replicas to 1.")


def set_processes(processes: object, result: Import) -> Json:
    """Returns the variables for a value such as `auto`, which only torchrun understands."""
    if str(processes).isdecimal():
        result.keys["procs_per_node"] = str(processes)
    elif processes is not None:
        return {"PET_NPROC_PER_NODE": str(processes)}
    return {}


def with_variables(role: Role, variables: Json) -> Role:
    """The template's own variables win."""
    if not variables:
        return role
    pod = role.template["spec"]
    added = {"env": [{"name": name, "value": value} for name, value in variables.items()]}
    main = merge(added, container_named(pod, role.container))
    return replace(role, template=merge(role.template, {"spec": {"containers": [main]}}))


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


def read_mpi_options(spec: Fields, result: Import) -> None:
    result.keys["launcher"] = "mpi"
    result.ssh_folder = spec.take("sshAuthMountPath", str) or "/root/.ssh"
    result.mpi_flavour = flavour = spec.take("mpiImplementation", str) or spec.take("mpiDistribution", str) or "OpenMPI"
    if flavour.removesuffix("MPI") not in ("Open", *_MPI_FLAVOURS):
        raise UserError(f"{quote(flavour)} is not an MPI implementation. {suggest(flavour, _MPI_FLAVOURS)}")


def _read_first_mpi_version(spec: Fields, result: Import) -> list[Role]:
    """v1alpha1 has one template, and either a number of workers or a number of GPUs to spread."""
    _read_run_policy(spec, result, restarts=False)
    launcher = role_from("launcher", 1, read_template(spec.section("template")))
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
    for name in replicas.rest.keys() - set(names):
        raise UserError(f"spec.{key} has no role {quote(name)}. {suggest(name, names)}")
    roles, restarts = [], False
    for name in filter(replicas.rest.__contains__, names):
        replica = replicas.section(name)
        template = read_template(replica.section("template", required=True))
        policies = (replica.take("restartPolicy", str), template["spec"].pop("restartPolicy", None))
        restarts |= any(policy not in (None, "Never") for policy in policies)
        if count := replica.count("replicas", 1):
            roles.append(role_from(name.lower(), count, template, container))
    if not roles:
        raise UserError(f"spec.{key} has no replicas. Add {' and '.join(names)}.")
    _read_run_policy(spec, result, restarts)
    return roles


def _read_run_policy(spec: Fields, result: Import, restarts: bool) -> None:
    # Older versions have these fields at the top.
    policy = spec.section("runPolicy") if "runPolicy" in spec.rest else spec
    if clean := policy.take("cleanPodPolicy", str):
        result.keys["keep"] = "0" if clean == "All" else _KEEP_UNCLEANED
    result.read_lifetime(policy)
    if clean:
        result.notes.append(f"cleanPodPolicy {clean} becomes keep = {result.keys['keep']}; running pods are stopped")
    if retries := policy.count("backoffLimit", _RESTARTS if restarts else 0, 1000):
        result.keys["retries"] = retries
        result.notes.append(f"restartPolicy and backoffLimit become retries = {retries}; a retry restarts every pod")
