"""What a job is to run, with every default, profile and volume resolved.

Specs are stored without the fields that have their default, so a default here must never change.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from math import ceil
from typing import NamedTuple

from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.podspec import GPU, amounts, container_named, pod_from_keys, requested
from jobtracker.domain.slurm.batch import Batch
from jobtracker.domain.units import SECOND, Millis

LOCAL = "local"
KUBERNETES = "kubernetes"
MAIN = "main"
# What a job can have of the `run` that submitted it: its piped input, or its terminal.
INPUT, TERMINAL = "input", "terminal"

_POD_KEYS = "image command args workdir env secret_env cpus mem gpus gpu_resource node_selector grace".split()


class Demand(NamedTuple):
    """What all the pods of an attempt ask for together."""

    cpus: float
    mem: int
    gpus: int


@dataclass(frozen=True, slots=True)
class Volume:
    """Exactly one of `source`, `claim` and `persistent_volume` is set."""

    name: str
    mount: str
    read_only: bool = False
    size: int | None = None
    access_mode: str = "ReadWriteOnce"
    source: Json | None = None
    claim: Json | None = None
    persistent_volume: Json | None = None

    @property
    def made_per_job(self) -> bool:
        """Whether the tracker creates a claim for it, and deletes that afterwards."""
        return self.source is None


@dataclass(frozen=True, slots=True)
class Dependency:
    """`kind` is `afterok` or the like, and `on` the id of the job to wait for. A `singleton` has no `on`."""

    kind: str
    on: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}:{self.on}" if self.on else self.kind


@dataclass(frozen=True, slots=True)
class Code:
    """A snapshot of a folder, which is a tar file named by its SHA-256. `commit` and `dirty` are as git saw it."""

    digest: str
    size: int = 0
    commit: str | None = None
    dirty: bool | None = None


@dataclass(frozen=True, slots=True)
class Notice:
    """The signal that warns a job, by its name without SIG, and how long before its time limit that is sent."""

    name: str
    before: Millis
    # For a job from `sbatch`: SHELL or STEPS.
    to: str | None = None


@dataclass(frozen=True, slots=True)
class Role:
    """Pods of one kind within an attempt. Resources are what each pod holds, with all its containers."""

    name: str = MAIN
    count: int = 1
    container: str = MAIN
    # Whether these pods' exit codes make the attempt's outcome. MPI workers' do not.
    decides: bool = True
    # False for an MPI launcher that only starts processes in other pods.
    hosts_ranks: bool = True
    cpus: float | None = None
    mem: int | None = None
    gpus: int = 0
    # The pod template, if the job comes from a manifest.
    template: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Manifest:
    """What a Kubernetes manifest says beyond the job keys."""

    kind: str
    roles: tuple[Role, ...]
    # For a batch/v1 Job, which keeps its own name and decides its own outcome:
    job_name: str | None = None
    job_spec: Json | None = None
    # For an MPIJob:
    ssh_folder: str | None = None
    mpi_flavour: str | None = None
    # The ConfigMaps, Services and claims that came in the same file:
    companions: tuple[Json, ...] = ()
    # For an MPIJob whose workers have a command that starts no sshd:
    adds_sshd: bool = False
    # For a PyTorchJob that calls its pods by the operator's names, in rank order:
    peer_names: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Spec:
    """A field for each job key, by the same name. Sizes are in bytes."""

    name: str
    backend: str
    # False for an adopted Job, which the tracker records but did not create.
    managed: bool = True
    account: str | None = None
    profile: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    key: str | None = None
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    script: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    # With `code`, it is relative to the snapshot.
    workdir: str | None = None
    code: Code | None = None
    collect: tuple[str, ...] = ()
    # INPUT or TERMINAL.
    attached: str | None = None
    cpus: float | None = None
    mem: int | None = None
    time: Millis | None = None
    grace: Millis = 30 * SECOND
    stall: Millis | None = None
    idle_gpu: Millis | None = None
    keep: Millis = 0
    begin: Millis | None = None
    retries: int | None = None
    retry_on: tuple[str, ...] | None = None
    retry_mem: float | None = None
    # The key `continue`, which is a word of Python's.
    continue_: int = 0
    signal: Notice | None = None
    array: str | None = None
    # Each param's values and ranges, as `domain/grids.py` reads them.
    grid: dict[str, list[str]] = field(default_factory=dict)
    dependency: tuple[Dependency, ...] = ()
    priority: int = 0
    hold: bool = False
    result: str | None = None
    notify: tuple[str, ...] = ()
    image: str | None = None
    gpus: int = 0
    # The name of a `[gpu.TYPE]` in the config.
    gpu_type: str | None = None
    # The resource that `gpus` asks for.
    gpu_resource: str = GPU
    # The resources in its pods that are GPUs only because a `[gpu.TYPE]` named them.
    named_gpus: tuple[str, ...] = ()
    shm: int | None = None
    nodes: int = 1
    launcher: str | None = None
    procs_per_node: int | None = None
    volumes: tuple[Volume, ...] = ()
    secret_env: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    pod: Json = field(default_factory=dict)
    manifest: Manifest | None = None
    # For a node check: one pod runs on each of these, healthy or not.
    pinned_nodes: tuple[str, ...] = ()
    # For a job from `sbatch` or `srun`.
    batch: Batch | None = None
    # `roles`, once it has been worked out from the pods. It is not stored.
    _measured: tuple[Role, ...] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def roles(self) -> tuple[Role, ...]:
        """In rank order: the first pod of the first role is the chief."""
        if not self.manifest and not self.pod:
            return self._stated_roles
        # Stored amounts are not trusted, since earlier releases left some of a pod's resources out of them.
        roles = self._measured or tuple(map(self._measure, self._stated_roles))
        object.__setattr__(self, "_measured", roles)
        return roles

    @property
    def _stated_roles(self) -> tuple[Role, ...]:
        if self.manifest:
            return self.manifest.roles
        if self.launcher != "mpi" and not self.batch:
            return (self._role(MAIN, self.nodes),)
        launcher, workers = self._role("launcher", 1), self._role("worker", self.nodes - 1, decides=False)
        return (launcher, workers) if workers.count else (launcher,)

    def _role(self, name: str, count: int, decides: bool = True) -> Role:
        return Role(name, count, decides=decides, cpus=self.cpus, mem=self.mem, gpus=self.gpus)

    def _measure(self, role: Role) -> Role:
        if self.manifest and not role.template:
            return role
        cpus, mem, gpus = requested(self.pod_of(role), self.named_gpus)
        return replace(role, cpus=cpus, mem=mem, gpus=gpus)

    @property
    def largest_role(self) -> Role:
        """The role that stands for the job where one figure is given for each pod."""
        roles = self.roles
        return roles[0] if len(roles) == 1 else max(roles, key=lambda role: (role.gpus, role.count, role.cpus or 0))

    def pod_of(self, role: Role) -> Json:
        """The role's PodSpec as the job gives it, before the tracker adds its own parts."""
        if not self.manifest:
            return merge(self.pod, pod_from_keys({key: getattr(self, key) for key in _POD_KEYS}, role.container))
        if role.template:
            return dict(role.template["spec"])
        # Of a Job that an earlier release adopted, only these amounts are known.
        return pod_from_keys({"cpus": role.cpus, "mem": role.mem, "gpus": role.gpus}, role.container)

    def requests_of(self, role: Role) -> dict[str, float]:
        """What each of the role's pods holds of its node, by Kubernetes's names for the resources."""
        return amounts(self.pod_of(role))

    @property
    def param_variables(self) -> dict[str, str]:
        """The environment variables that hold its params. One that would stand for several params is left out."""
        uses = Counter(map(param_variable, self.params))
        return {variable: text for name, text in self.params.items() if uses[variable := param_variable(name)] == 1}

    def processes_in(self, role: Role) -> int:
        """How many ranks each of the role's pods runs."""
        cpus, _, gpus = self.main_container_of(role)
        if count := self.procs_per_node or gpus:
            return count
        one_for_each_cpu = self.manifest is not None and self.manifest.kind == "TrainJob" and self.launcher == "torch"
        return ceil(cpus or role.cpus or 1) if one_for_each_cpu else 1

    def main_container_of(self, role: Role) -> tuple[float | None, int | None, int]:
        """The CPUs, memory and GPUs that the job's own program has in each of the role's pods."""
        return requested({"containers": [container_named(self.pod_of(role), role.container)]}, self.named_gpus)

    @property
    def pod_count(self) -> int:
        return sum(role.count for role in self.manifest.roles) if self.manifest else self.nodes

    @property
    def demand(self) -> Demand:
        roles = self.roles
        unstated_cpus = 1 if self.backend == LOCAL else 0
        return Demand(
            sum(role.count * (role.cpus or unstated_cpus) for role in roles),
            sum(role.count * (role.mem or 0) for role in roles),
            sum(role.count * role.gpus for role in roles),
        )

    @property
    def is_native_job(self) -> bool:
        """Whether Kubernetes, by the manifest's own policy, replaces pods and decides the outcome."""
        return self.manifest is not None and self.manifest.job_spec is not None

    @property
    def makes_volumes(self) -> bool:
        return any(volume.made_per_job for volume in self.volumes)

    @property
    def may_requeue(self) -> bool:
        """Whether it can be stopped and queued again on request."""
        return not self.attached and (self.batch is None or self.batch.may_requeue)

    @property
    def is_gang(self) -> bool:
        """Whether it has several pods that must all run at the same time."""
        return self.pod_count > 1 and not self.is_native_job


def param_variable(name: str) -> str:
    """The name of a param's variable. It is one that any shell passes on."""
    return f"JOBTRACKER_PARAM_{re.sub('[^A-Z0-9]', '_', name.upper())}"


def script_command(script: str, path: str) -> list[str]:
    """How to run a script stored at `path`: by its #! line, as the kernel would, or by sh."""
    first_line = script.partition("\n")[0]
    interpreter = first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else []
    return [*(interpreter or ["sh"]), path]
