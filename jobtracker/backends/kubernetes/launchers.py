"""What the pods of a torch or MPI job need in order to find each other."""

from jobtracker.backends.kubernetes import names
from jobtracker.domain.job import Job
from jobtracker.domain.merge import merge, present
from jobtracker.domain.podspec import container_named, literal, variables
from jobtracker.domain.spec import Json, Role, Spec

_TORCH_PORT = 29500
_SSH_PORT = 2222
_WORKER_PATIENCE_SECONDS = 1800
_GIVEN, _SSH = "/etc/mpi", "/jobtracker/ssh"
_SSH_OPTIONS = (
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "BatchMode=yes",
    "ConnectTimeout=5",
    "LogLevel=ERROR",
    f"IdentityFile={_SSH}/id_rsa",
)

# ssh refuses a key that others can read, and a Secret's files belong to root, whoever the pod runs as.
_COPY_KEYS = f"""\
set -e
umask 077
cd {_SSH}
cat {_GIVEN}/key > id_rsa; cat {_GIVEN}/key.pub > id_rsa.pub; cat {_GIVEN}/key.pub > authorized_keys
cat {_GIVEN}/ssh_config > config
"""
# mpirun gives up at the first failed lookup.
_AWAIT_WORKERS = f"""\
command -v ssh > /dev/null || {{ echo "an MPI image needs ssh and sshd; this one has no ssh"; exit 127; }}
give_up=$(($(date +%s) + {_WORKER_PATIENCE_SECONDS}))
for host in $(cat {_GIVEN}/workers); do
  until answer=$(ssh "$@" "$host" true 2>&1); do
    case $answer in *"No user exists"*) give_up=0;; esac
    [ "$(date +%s)" -lt "$give_up" ] || {{ echo "cannot reach $host: $answer"; exit 1; }}
    sleep 0.5
  done
done
"""
# A remote rank would otherwise lose the container's variables, PATH and working folder.
_SERVE_SSH = f"""\
(umask 077; export -p > {_SSH}/environment)
mkdir -p /run/sshd 2> /dev/null
exec /usr/sbin/sshd -De -f /dev/null -p {_SSH_PORT} -h {_SSH}/id_rsa -o AuthorizedKeysFile={_SSH}/authorized_keys \\
  -o StrictModes=no -o PidFile=none -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no \\
  -o 'ForceCommand=exec sh -c '\\''. {_SSH}/environment; cd "$PWD"; eval "$SSH_ORIGINAL_COMMAND"'\\'
"""


def needs_service(spec: Spec) -> bool:
    return spec.launcher is not None or spec.is_gang


def processes_per_pod(spec: Spec, role: Role) -> int:
    return spec.procs_per_node or role.gpus or 1


def helpers(job: Job, ssh_keys: tuple[str, str] | None = None) -> list[Json]:
    """The objects that serve one attempt."""
    objects = [service(job)] if needs_service(job.spec) else []
    if job.spec.launcher == "mpi":
        objects.append(mpi_secret(job, *(ssh_keys or new_ssh_keys())))
    return objects


def with_peers(job: Job, role: Role, pod: Json, services: str) -> Json:
    """The pod, able to reach the job's others. `services` is the DNS domain of the namespace's Services."""
    if needs_service(job.spec):
        pod = pod | {"subdomain": names.attempt_name(job)}
    return merge(pod, _mpi_pod_fields(job, role, pod, services)) if job.spec.launcher == "mpi" else pod


def service(job: Job) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": names.attempt_name(job), "labels": names.attempt_labels(job)},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": names.attempt_labels(job)},
    }


def rank_variables(job: Job, role: Role) -> list[Json]:
    """They go before the user's own variables, which may refer to them or replace them."""
    spec = job.spec
    if spec.launcher == "mpi":
        return variables(_mpi_variables(spec))
    if not needs_service(spec):
        return []
    first_rank = sum(earlier.count for earlier in spec.roles[: spec.roles.index(role)])
    index = {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{names.INDEX}']"}}}
    rank = {"value": str(first_rank)} if first_rank else index
    chief = f"{names.host_name(job, spec.roles[0], 0)}.{names.attempt_name(job)}"
    shared = {"JOBTRACKER_CHIEF": chief, "JOBTRACKER_NODES": spec.pod_count}
    ranked = ["JOBTRACKER_RANK"]
    if spec.launcher == "torch":
        # Without torchrun there is one process in each pod. torchrun replaces these for the processes that it starts.
        shared |= {"MASTER_ADDR": chief, "MASTER_PORT": _TORCH_PORT, "WORLD_SIZE": spec.pod_count, "LOCAL_RANK": 0}
        shared |= {"PET_MASTER_ADDR": chief, "PET_MASTER_PORT": _TORCH_PORT, "PET_NNODES": spec.pod_count}
        shared |= {"PET_NPROC_PER_NODE": processes_per_pod(spec, role)}
        ranked += ["RANK", "PET_NODE_RANK"]
    return variables(shared) + [{"name": name} | rank for name in ranked]


def _mpi_pod_fields(job: Job, role: Role, pod: Json, services: str) -> Json:
    spec, main = job.spec, container_named(pod, role.container)
    mounts = [{"name": "jobtracker-mpi", "mountPath": _GIVEN}, {"name": "jobtracker-ssh", "mountPath": _SSH}]
    if spec.manifest and spec.manifest.ssh_folder:
        mounts.append({"name": "jobtracker-ssh", "mountPath": spec.manifest.ssh_folder})
    script = _COPY_KEYS + (_AWAIT_WORKERS if role.decides and len(spec.roles) > 1 else "")
    prepare = present(
        name="jobtracker-ssh",
        command=["sh", "-c", literal(script), "prepare", *_ssh_arguments(spec)],
        volumeMounts=mounts,
        **{key: main.get(key) for key in ("image", "imagePullPolicy", "securityContext", "resources")},
    )
    container: Json = {"name": role.container, "volumeMounts": mounts}
    if not role.decides and not _workers_serve_ssh_themselves(spec):
        container |= {"command": ["sh", "-c", literal(_SERVE_SSH)], "args": None}
    # MPICH and Intel MPI call the launcher back by its bare host name.
    searches = [
        *(pod.get("dnsConfig") or {}).get("searches", ()),
        f"{names.attempt_name(job)}.{services}",
    ]
    return {
        "initContainers": [prepare],
        "containers": [container],
        "dnsConfig": {"searches": searches},
        "volumes": [
            {"name": "jobtracker-mpi", "secret": {"secretName": names.attempt_name(job), "defaultMode": 0o555}},
            {"name": "jobtracker-ssh", "emptyDir": {"medium": "Memory"}},
        ],
    }


def mpi_secret(job: Job, key: str, public_key: str) -> Json:
    spec, domain = job.spec, names.attempt_name(job)
    # The launcher goes by its bare name, which needs no DNS.
    hosts = {
        names.host_name(job, role, index) + ("" if role.decides else f".{domain}"): role
        for role in spec.roles
        for index in range(role.count)
    }
    slots = {host: processes_per_pod(spec, role) for host, role in hosts.items() if role.hosts_ranks}
    open_mpi = "".join(f"{host} slots={count}\n" for host, count in slots.items())
    hydra = "".join(f"{host}:{count}\n" for host, count in slots.items())
    uses_hydra = spec.manifest and spec.manifest.mpi_flavour not in (None, "OpenMPI")
    files = {
        "key": key,
        "key.pub": public_key,
        "ssh_config": "".join(f"{option}\n" for option in _ssh_arguments(spec)[1::2]),
        "workers": "".join(f"{host}\n" for host, role in hosts.items() if not role.decides),
        "hostfile": hydra if uses_hydra else open_mpi,
        "hostfile.openmpi": open_mpi,
        "hostfile.hydra": hydra,
        "discover_hosts.sh": f"#!/bin/sh\ncat {_GIVEN}/hostfile.hydra\n",
    }
    metadata = {"name": domain, "labels": names.attempt_labels(job)}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True, "stringData": files}


def new_ssh_keys() -> tuple[str, str]:
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    return private.decode(), f"{public.decode()}\n"


def _workers_serve_ssh_themselves(spec: Spec) -> bool:
    """An MPIJob's workers can name their own sshd, and then their image also knows the port."""
    workers = [
        container_named(role.template.get("spec", {}), role.container) for role in spec.roles if not role.decides
    ]
    return any(worker.get("command") or worker.get("args") for worker in workers)


def _ssh_arguments(spec: Spec) -> list[str]:
    options = _SSH_OPTIONS + (() if _workers_serve_ssh_themselves(spec) else (f"Port={_SSH_PORT}",))
    return [word for option in options for word in ("-o", option)]


def _mpi_variables(spec: Spec) -> dict[str, str]:
    ssh, open_mpi, hydra = " ".join(_ssh_arguments(spec)), f"{_GIVEN}/hostfile.openmpi", f"{_GIVEN}/hostfile.hydra"
    return {
        "OMPI_MCA_orte_default_hostfile": open_mpi,
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_plm_rsh_args": ssh,
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_prte_default_hostfile": open_mpi,
        "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
        "PRTE_MCA_plm_ssh_args": ssh,
        "HYDRA_HOST_FILE": hydra,
        "HYDRA_LAUNCH_EXTRA_ARGS": ssh,
        "HYDRA_LAUNCHER_EXTRA_ARGS": ssh,
        "I_MPI_HYDRA_HOST_FILE": hydra,
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": ssh,
    }
