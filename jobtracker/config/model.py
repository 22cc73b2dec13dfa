"""The whole config, checked."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from jobtracker.config.files import ConfigFile, read_config
from jobtracker.config.local import Local
from jobtracker.config.pipeline import Intake, Receiver
from jobtracker.config.slurm import Profile, Slurm
from jobtracker.config.team import Access, Limits, Server
from jobtracker.config.usage import Usage
from jobtracker.config.volumes import VolumeSection
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.limits import DEFAULT_MAX_COLLECT
from jobtracker.domain.podspec import GPU
from jobtracker.domain.policy import PodSettings, Policy
from jobtracker.domain.slurm.states import NO_PROFILE
from jobtracker.domain.units import MIB, MINUTE
from jobtracker.formats import values as v
from jobtracker.formats.keys import JobKeys, Labels, TypedGpus, gpu_type_name

_DEFAULT = Policy()
_namespace = v.matching("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a namespace's name: lower-case letters, digits and '-'")

_domain = v.matching(r"[a-z0-9]([-a-z0-9.]{0,200}[a-z0-9])?", "a DNS name, such as cluster.local")
_resource = v.matching(
    r"[a-z0-9][-a-z0-9.]{0,252}/[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", "a device's resource name, such as amd.com/gpu"
)


class Cluster(v.Section):
    namespace: Annotated[str, v.checked_by(_namespace), v.A_SCALAR] | None = None
    context: v.Line | None = None
    max_active: v.Positive = _DEFAULT.max_active
    start_patience: v.Duration = _DEFAULT.start_patience
    gang_patience: v.Duration = _DEFAULT.gang_patience
    node_patience: v.Duration | None = None
    max_extension: v.Duration = _DEFAULT.max_extension
    max_requeues: v.Count = _DEFAULT.max_requeues
    domain: Annotated[str, v.checked_by(_domain), v.A_SCALAR] = PodSettings().domain
    tools_image: v.Image | None = None
    kueue: v.Switch = False


class Logs(v.Section):
    max_size: v.Size = 256 * MIB
    patience: v.Duration = _DEFAULT.log_patience


class Files(v.Section):
    max_code: v.Size = 256 * MIB
    # For one pod of one attempt.
    max_collect: v.Size = DEFAULT_MAX_COLLECT
    patience: v.Duration = PodSettings().files_patience


class StoreSection(v.Section):
    # The free space below which no job starts. By default it follows the size of the disk.
    reserve: v.Size | None = None


class Retry(v.Section):
    delay: v.Duration = _DEFAULT.retry_delay
    max_delay: v.Duration = _DEFAULT.max_retry_delay


class Results(v.Section):
    failed_statuses: v.Names = ()


class Rates(v.Section):
    cpu_hour: v.Amount = 0
    memory_gib_hour: v.Amount = 0
    gpu_hour: v.Amount = 0


class GpuType(v.Section):
    resource: Annotated[str, v.checked_by(_resource), v.A_SCALAR] = GPU
    node_selector: Labels = Field(default_factory=dict)
    # For one GPU for an hour. By default it is `rates.gpu_hour`.
    rate: v.Amount | None = None


class Check(JobKeys):
    mode: Annotated[str, v.checked_by(v.one_of("each", "pairs")), v.A_SCALAR] = "each"
    # How long a check may wait for its node before the node counts as not checked.
    patience: v.Duration = 5 * MINUTE
    # Keys that go over the check's own, for nodes of that instance type.
    machine_type: dict[str, JobKeys] = Field(default_factory=dict)


class Config(v.Section):
    """jobtracker's config.toml."""

    cluster: Cluster = Field(default_factory=Cluster)
    local: Local = Field(default_factory=Local)
    logs: Logs = Field(default_factory=Logs)
    files: Files = Field(default_factory=Files)
    usage: Usage = Field(default_factory=Usage)
    store: StoreSection = Field(default_factory=StoreSection)
    retry: Retry = Field(default_factory=Retry)
    results: Results = Field(default_factory=Results)
    rates: Rates | None = None
    gpu: dict[str, GpuType] = Field(default_factory=dict)
    defaults: JobKeys = Field(default_factory=JobKeys)
    profile: dict[str, Profile] = Field(default_factory=dict)
    volume: dict[str, VolumeSection] = Field(default_factory=dict)
    notify: dict[str, Receiver] = Field(default_factory=dict)
    intake: Intake | None = None
    check: dict[str, Check] = Field(default_factory=dict)
    server: Server = Field(default_factory=Server)
    access: Access = Field(default_factory=Access)
    limits: Limits = Field(default_factory=Limits)
    slurm: Slurm = Field(default_factory=Slurm)

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for key, names, known in self._references():
            for name in names:
                if name not in known:
                    raise v.KeyedError(key, f"{quote(name)} is not defined. {suggest(name, known)}")
        for name in self.gpu:
            try:
                gpu_type_name(name)
            except UserError as error:
                raise v.KeyedError(f"gpu.{name}", str(error)) from None
        for place, keys in self._layers().items():
            if keys.code or keys.grid:
                key = "code" if keys.code else "grid"
                raise v.KeyedError(f"{place}.{key}", "only a submission can have it. Give it there.")
        if self.limits.idle_gpu and not self.usage.interval:
            raise v.KeyedError(
                "limits.idle_gpu", "nothing is measured while usage.interval is 0. Remove one of the two."
            )
        for name, keys in self.profile.items():
            if keys.profile:
                raise v.KeyedError(f"profile.{name}.profile", "a profile cannot name another. Repeat its keys here.")
        return self

    def _layers(self) -> dict[str, JobKeys]:
        """Each section of job keys, by its dotted path."""
        layers = {"defaults": self.defaults}
        layers |= {f"profile.{name}": keys for name, keys in self.profile.items()}
        layers |= {f"slurm.features.{name}": keys for name, keys in self.slurm.features.items()}
        layers |= {f"slurm.qos.{name}": keys for name, keys in self.slurm.qos.items()}
        layers |= {f"check.{name}": keys for name, keys in self.check.items()}
        for name, check in self.check.items():
            layers |= {f"check.{name}.machine_type.{kind}": keys for kind, keys in check.machine_type.items()}
        return layers

    def _references(self) -> Iterator[tuple[str, Iterable[str], Mapping[str, object]]]:
        """Each key that names other sections: its dotted path, the names it gives, and the sections that exist."""
        for place, keys in self._layers().items():
            yield f"{place}.gpus", [keys.gpus.type] if isinstance(keys.gpus, TypedGpus) else (), self.gpu
            yield f"{place}.volumes", keys.volumes or (), self.volume
            yield f"{place}.notify", keys.notify or (), self.notify
            yield f"{place}.profile", [keys.profile] if keys.profile else (), self.profile
        yield "intake.profiles", self.intake.profiles if self.intake else (), self.profile
        yield "slurm.default_partition", filter(None, [self.slurm.default_partition]), self.profile
        for word, receivers in self.slurm.mail.items():
            yield f"slurm.mail.{word}", receivers, self.notify
        yield "access.profiles", self.access.profiles, self.profile
        yield "access.volumes", self.access.volumes, self.volume
        yield "access.receivers", self.access.receivers, self.notify

    @cached_property
    def named_gpus(self) -> frozenset[str]:
        """The resources of its GPU types, which are GPUs whatever they are called."""
        return frozenset(one.resource for one in self.gpu.values())

    @property
    def default_partition(self) -> str:
        return self.slurm.default_partition or self.defaults.profile or NO_PROFILE

    def gpu_rate(self, gpu_type: str | None) -> float:
        """For one GPU for an hour. A type with no rate, or one that is no longer there, has that of `[rates]`."""
        rate = self.gpu[gpu_type].rate if gpu_type in self.gpu else None
        return rate if rate is not None else self.rates.gpu_hour if self.rates else 0

    @cached_property
    def pod_settings(self) -> PodSettings:
        cluster = self.cluster
        return PodSettings(
            *(cluster.start_patience, cluster.domain, cluster.tools_image, cluster.kueue, self.files.patience),
            *(self.usage.interval, self.usage.prometheus is None),
        )

    @cached_property
    def policy(self) -> Policy:
        return Policy(
            max_active=self.cluster.max_active,
            local_cpus=self.local.cpus or len(os.sched_getaffinity(0)),
            local_gpus=len(self.local.gpus),
            start_patience=self.cluster.start_patience,
            gang_patience=self.cluster.gang_patience,
            log_patience=self.logs.patience,
            node_patience=self.cluster.node_patience,
            max_extension=self.cluster.max_extension,
            idle_gpu=self.limits.idle_gpu or None,
            retry_delay=self.retry.delay,
            max_retry_delay=self.retry.max_delay,
            max_requeues=self.cluster.max_requeues,
            failed_statuses=_DEFAULT.failed_statuses | {status.lower() for status in self.results.failed_statuses},
            shares=self.limits.shares(),
            kueue=self.cluster.kueue,
            named_gpus=frozenset(self.named_gpus),
        )


def load_config(named: str | None) -> Config:
    """Finds, reads and checks it. `named` is the value of --config, if it was given."""
    return check_config(read_config(named))


def check_config(file: ConfigFile) -> Config:
    """An error names the first bad key and its line."""

    def place(location: v.Location) -> str:
        line = _line_of(file.text, v.dotted(location).split("."))
        return f"{file.path}{f', line {line}' if line else ''}: {v.dotted(location)}"

    return v.validate(Config, file.data, place)


def _line_of(text: str, parts: list[str]) -> int | None:
    """tomllib keeps no positions, so look for each part of the key after the one before."""
    position = None
    for part in parts:
        pattern = re.compile(rf"""^[^#\n]*?(?<![-\w])["']?{re.escape(part)}["']?[ \t]*[=.\]]""", re.MULTILINE)
        if match := pattern.search(text, position or 0):
            position = match.start()
    return None if position is None else text.count("\n", 0, position) + 1
