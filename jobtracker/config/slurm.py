"""`[slurm]`, and what a profile has as one of Slurm's partitions."""

from typing import Annotated, Self

from pydantic import Field, WithJsonSchema, model_validator

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.slurm.options import MAIL_TYPES
from jobtracker.formats import values as v
from jobtracker.formats.keys import JobKeys

_NAME, _NAME_FORM = "[A-Za-z0-9_][-A-Za-z0-9_.=+]{0,62}", "up to 63 letters, digits, '-', '_', '.', '=' or '+'"
_name = v.matching(_NAME, _NAME_FORM)
# The script and its options settle these.
_NOT_MAPPED = (
    "profile name key command args script workdir array dependency nodes launcher procs_per_node signal".split()
)
_LONGEST_PROLOGUE = 16 * 1024


def _prologue(text: str) -> str:
    if len(text.encode()) > _LONGEST_PROLOGUE:
        raise UserError(f"it is longer than {_LONGEST_PROLOGUE // 1024} KiB. Have it source a file on a volume.")
    return text


class WholeNode(v.Section):
    """The most that one pod can have of one of the partition's nodes."""

    cpus: v.Positive
    mem: v.Size | None = None
    gpus: Annotated[int, v.checked_by(v.whole(0, 1024)), v.A_SCALAR] | None = None


class Profile(JobKeys):
    """Job keys, and two settings that only jobs from `sbatch` and `srun` use."""

    prologue: Annotated[str, v.parsed_by(_prologue), v.A_SCALAR] | None = None
    whole_node: WholeNode | None = None

    def given(self) -> Json:
        return {key: value for key, value in super().given().items() if key not in ("prologue", "whole_node")}


class Slurm(v.Section):
    default_partition: v.Line | None = None
    cluster_name: Annotated[str, v.checked_by(_name), v.A_SCALAR] = "jobtracker"
    # A job that names one of these gets its keys as if its user had typed them, so they grant no rights.
    features: dict[str, JobKeys] = Field(default_factory=dict)
    qos: dict[str, JobKeys] = Field(default_factory=dict)
    # For an address that has none.
    mail_domain: v.Line | None = None
    # The receivers for each of --mail-type's words.
    mail: Annotated[
        dict[str, tuple[str, ...]],
        v.checked_by(v.map_of(v.one_of(*MAIL_TYPES), v.names)),
        WithJsonSchema({"type": "object", "additionalProperties": v.A_LIST.json_schema}),
    ] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _can_be_chosen(self) -> Self:
        for kind, tables in (("features", self.features), ("qos", self.qos)):
            for name, keys in tables.items():
                try:
                    _name(name)
                except UserError:
                    raise v.KeyedError(kind, f"{quote(name)} is not allowed as a name. Use {_NAME_FORM}.") from None
                if fixed := [key for key in _NOT_MAPPED if key in keys.model_fields_set]:
                    raise v.KeyedError(f"{kind}.{name}.{fixed[0]}", "sbatch's own options settle it. Remove it.")
        return self
