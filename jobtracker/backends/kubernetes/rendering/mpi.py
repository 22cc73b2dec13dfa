"""The ssh keys, hostfiles and sshd by which an MPI launcher reaches its workers."""

import re

from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import present
from jobtracker.domain.podspec import container_named, literal
from jobtracker.domain.spec import Role, Spec

_SSH_PORT = 2222
# Where the attempt's Secret is mounted, and where its keys are copied to.
_MPI, _SSH = "/etc/mpi", "/jobtracker/ssh"
_SSH_OPTIONS = (
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "BatchMode=yes",
    "ConnectTimeout=5",
    "LogLevel=ERROR",
    f"IdentityFile={_SSH}/id_rsa",
)
# How long a worker may take to appear; and how long DNS, the network or a worker's own sshd may keep failing.
_WORKER_PATIENCE_SECONDS, _FAULT_PATIENCE_SECONDS = 1800, 300
# An sshd that is starting, or a stale address, can turn a login away for a moment.
_MOST_REFUSALS = 10

# ssh refuses a key that others can read, and a Secret's files belong to root, whoever the pod runs as.
_COPY_KEYS = f"""\
set -e
umask 077
cd {_SSH}
cat {_MPI}/key > id_rsa; cat {_MPI}/key.pub > id_rsa.pub; cat {_MPI}/key.pub > authorized_keys
cat {_MPI}/ssh_config > config
"""
# The launcher's init container waits for every worker, since mpirun gives up at the first failed lookup. ssh exits with
# 255 for every cause, so only its message tells them apart. If the workers run their own sshd, a refused login ends
# the wait: only the launcher's command knows how to log in.
AWAIT_WORKERS = f"""\
itself=$1 sshd=$2; shift 2
give_up=$(($(date +%s) + {_WORKER_PATIENCE_SECONDS}))
fail() {{ echo "$*"; exit 1; }}
lasts() {{ [ $(($(date +%s) - since)) -ge "$1" ]; }}
command -v ssh > /dev/null || {{ echo "an MPI image needs ssh and sshd; this one has no ssh"; exit 127; }}
for host in $(cat {_MPI}/workers); do
  state= refusals=0
  until answer=$(ssh "$@" "$host" true 2>&1); do
    answer=$(set -f; IFS=$(printf ' \\r\\n\\t'); echo $answer) was=$state
    case $answer in
      *"No user exists"*) fail "$answer: add that uid to the image's /etc/passwd, or run as one that is there";;
      *"Could not resolve"*) state=unnamed;;
      *"Connection refused"*) state=closed;;
      *"timed out"* | *"No route to host"* | *"is unreachable"*) state=cut;;
      *) state=refusing refusals=$((refusals + 1));;
    esac
    [ "$state" = "$was" ] || since=$(date +%s)
    case $state,$sshd in
      refusing,own | refusing,unknown | closed,unknown) break;;
      refusing,*) [ $refusals -lt {_MOST_REFUSALS} ] || fail "$host refuses the login ($answer): its account needs \\
a shell, and sshd as root the capabilities SETUID, SETGID and SYS_CHROOT; the worker's log says more";;
      closed,own) ! lasts {_FAULT_PATIENCE_SECONDS} ||
        {{ echo "going on without $host: $answer"; sshd=unknown; break; }};;
      cut,*) ! lasts {_FAULT_PATIENCE_SECONDS} || fail "cannot reach $host ($answer): check the NetworkPolicies";;
      unnamed,*) ! lasts {_FAULT_PATIENCE_SECONDS} || case $(ssh "$@" "$itself" true 2>&1) in *"Could not resolve"*)
        fail "the launcher cannot look up its own name, $itself: check the pod's dnsPolicy and the cluster's DNS";;
      esac;;
    esac
    [ "$(date +%s)" -lt $give_up ] || fail "cannot reach $host: $answer"
    sleep 0.5
  done
done
"""
# A remote rank would otherwise lose the container's variables, PATH and working folder.
# sshd turns a locked account away even with a key, unless it leaves that question to PAM.
_PREPARE_SSHD = f"""\
(umask 077; export -p > {_SSH}/environment)
sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin; command -v sshd) ||
  {{ echo "an MPI image needs ssh and sshd; this one has no sshd"; exit 127; }}
pam=
[ "$(id -u)" != 0 ] || [ ! -r /etc/shadow ] || while IFS=: read -r user password _; do
  case $user:$password in root:!*) pam=-oUsePAM=yes;; esac
done < /etc/shadow
[ -z "$pam" ] || [ -e /etc/pam.d/sshd ] ||
  {{ echo "root is locked in this image, so sshd would refuse it: build it with usermod -p '*' root"; exit 1; }}
mkdir -p /run/sshd 2> /dev/null
serve() {{
  exec "$sshd" -De -f /dev/null -p {_SSH_PORT} -h {_SSH}/id_rsa -o AuthorizedKeysFile={_SSH}/authorized_keys $pam \\
    -o StrictModes=no -o PidFile=none -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no \\
    -o ChallengeResponseAuthentication=no \\
    -o 'ForceCommand=exec sh -c '\\''. {_SSH}/environment; cd "$PWD"; eval "$SSH_ORIGINAL_COMMAND"'\\'
}}
"""


def pod_fields(job: Job, role: Role, pod: Json) -> Json:
    """What to merge into a role's pod: the keys, the launcher's wait for its workers, and the workers' sshd."""
    spec, main = job.spec, container_named(pod, role.container)
    mounts = [{"name": "jobtracker-mpi", "mountPath": _MPI}, {"name": "jobtracker-ssh", "mountPath": _SSH}]
    secret = {"name": "jobtracker-mpi", "secret": {"secretName": names.attempt_name(job), "defaultMode": 0o555}}
    if spec.batch:
        # Its daemons are started as steps.
        return {"containers": [{"name": role.container, "volumeMounts": mounts[:1]}], "volumes": [secret]}
    if spec.manifest and spec.manifest.ssh_folder:
        mounts.append({"name": "jobtracker-ssh", "mountPath": spec.manifest.ssh_folder})
    script = _COPY_KEYS + (AWAIT_WORKERS if role.decides and len(spec.roles) > 1 else "")
    own_sshd = _workers_serve_ssh_themselves(spec)
    itself = f"{names.host_name(job, role, 0)}.{names.attempt_name(job)}"
    port = ["-p", found] if own_sshd and (found := _port_of_own_sshd(spec)) else []
    arguments = [itself, "own" if own_sshd else "given", *port, *_ssh_arguments(spec)]
    prepare = present(
        name="jobtracker-ssh",
        command=["sh", "-c", literal(script), "prepare", *arguments],
        volumeMounts=mounts,
        **{key: main.get(key) for key in ("image", "imagePullPolicy", "securityContext", "resources")},
    )
    container: Json = {"name": role.container, "volumeMounts": mounts}
    if not role.decides and spec.manifest and spec.manifest.adds_sshd:
        container["command"] = ["sh", "-c", literal(f'{_PREPARE_SSHD}serve & exec "$@"'), "worker", *main["command"]]
    elif not role.decides and not own_sshd:
        container |= {"command": ["sh", "-c", literal(f"{_PREPARE_SSHD}serve")], "args": None}
    return {
        "initContainers": [prepare],
        "containers": [container],
        "volumes": [
            secret,
            {"name": "jobtracker-ssh", "emptyDir": {"medium": "Memory"}},
        ],
    }


def ssh_files(job: Job, key: str, public_key: str) -> dict[str, str]:
    """For the attempt's Secret."""
    settings = "".join(f"{option}\n" for option in _ssh_arguments(job.spec)[1::2])
    return {"key": key, "key.pub": public_key, "ssh_config": settings}


def hostfiles(job: Job) -> dict[str, str]:
    """For the attempt's Secret: one in the format of each MPI."""
    spec, domain = job.spec, names.attempt_name(job)
    # The launcher goes by its bare name, which needs no DNS.
    hosts = {
        names.host_name(job, role, index) + ("" if role.decides else f".{domain}"): role
        for role in spec.roles
        for index in range(role.count)
    }
    processes = {role.name: spec.processes_in(role) for role in spec.roles}
    slots = {host: processes[role.name] for host, role in hosts.items() if role.hosts_ranks}
    if spec.batch and "SLURM_NTASKS" in spec.batch.variables:
        # Its nodes need not all have as many tasks.
        slots = dict(zip(hosts, spec.batch.tasks, strict=True))
    open_mpi = "".join(f"{host} slots={count}\n" for host, count in slots.items())
    hydra = "".join(f"{host}:{count}\n" for host, count in slots.items())
    uses_hydra = spec.manifest and spec.manifest.mpi_flavour not in (None, "OpenMPI")
    return {
        "workers": "".join(f"{host}\n" for host, role in hosts.items() if not role.decides),
        "hostfile": hydra if uses_hydra else open_mpi,
        "hostfile.openmpi": open_mpi,
        "hostfile.hydra": hydra,
        "discover_hosts.sh": f"#!/bin/sh\ncat {_MPI}/hostfile.hydra\n",
    }


def new_ssh_keys() -> tuple[str, str]:
    """A private key and its public key, as OpenSSH writes them."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    return private.decode(), f"{public.decode()}\n"


def _main_containers(spec: Spec, *, deciding: bool) -> list[Json]:
    roles = (role for role in spec.roles if role.decides == deciding)
    return [container_named(role.template.get("spec", {}), role.container) for role in roles]


def _command_line(container: Json) -> str:
    return " ".join((*(container.get("command") or ()), *(container.get("args") or ())))


def _workers_serve_ssh_themselves(spec: Spec) -> bool:
    if spec.manifest is None or spec.manifest.adds_sshd:
        return False
    return any(map(_command_line, _main_containers(spec, deciding=False)))


def _port_of_own_sshd(spec: Spec) -> str | None:
    """As far as the manifest shows it. Otherwise it is in the image's ssh_config, or 22."""
    worker, launcher = (_main_containers(spec, deciding=deciding)[0] for deciding in (False, True))
    settings = (f"{variable.get('name')} {variable.get('value')}" for variable in launcher.get("env") or ())
    options = "\n".join((_command_line(launcher), *settings))
    probed = ((worker.get("readinessProbe") or {}).get("tcpSocket") or {}).get("port")
    for pattern, text in (
        (r"\bsshd\b[^;&|\n]* -[A-Za-z]*p ?([0-9]+)", _command_line(worker)),
        (r"\bPort[ =]([0-9]+)(?!.*\bPort[ =][0-9])", _command_line(worker)),
        (r"^([0-9]+)$", str(probed)),
        (r"(?:\bssh |sh_args |_ARGS |horovodrun )[^;&|\n]*?(?:(?<![-\w])-p ?|--ssh-port[ =]|Port=)([0-9]+)", options),
    ):
        if found := re.search(pattern, text):
            return found[1]
    return None


def _ssh_arguments(spec: Spec) -> list[str]:
    options = _SSH_OPTIONS + (() if _workers_serve_ssh_themselves(spec) else (f"Port={_SSH_PORT}",))
    return [word for option in options for word in ("-o", option)]


def variables_for(spec: Spec, role: Role) -> Json:
    """The variables that point Open MPI 4 and 5, MPICH and Intel MPI at the hostfile and the ssh options."""
    ssh, open_mpi, hydra = " ".join(_ssh_arguments(spec)), f"{_MPI}/hostfile.openmpi", f"{_MPI}/hostfile.hydra"
    values: Json = {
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
    if spec.batch:
        values = {name: value for name, value in values.items() if value != ssh}
    if spec.manifest and spec.manifest.kind == "MPIJob":
        # The entrypoints of the operator's images read it.
        values["K_MPI_JOB_ROLE"] = role.name
    if spec.manifest and role.decides:
        values |= dict.fromkeys(("OMPI_MCA_orte_set_default_slots", "I_MPI_PERHOST"), spec.processes_in(spec.roles[-1]))
    if not role.hosts_ranks and not spec.main_container_of(role)[2]:
        # CUDA images ask for all of a node's GPUs, and the runtime gives them to a container that requests none.
        values |= {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
    return values
