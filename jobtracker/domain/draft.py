"""A job as its submitter gave it, before any default or check. It is plain JSON, so it can be sent to a daemon."""

# ruff: noqa: RUF012 - a draft is never changed in place, so drafts can share their defaults.
from typing import Annotated, NamedTuple

from jobtracker.domain.json import Json
from jobtracker.domain.requests import Schema

_END_OF_YEAR_9999 = 253_402_300_799_000
_STORED = ("keys", "flags", "manifests", "snapshot", "batch")
# For a pipe that has nothing in it yet: a job that can take no input is not refused.
INPUT_IF_POSSIBLE = "input-if-possible"


def is_passed_on(variable: str) -> bool:
    """Whether a local job gets this variable of its submitter's without being asked."""
    return variable in ("PATH", "LANG", "LANGUAGE") or variable.startswith("LC_")


class Draft(NamedTuple):
    """`keys` come from a job file or the Python API, and `flags` from the command line, which overrides them."""

    keys: Json = {}
    flags: Json = {}
    # The manifest of the job itself, followed by the objects that came with it.
    manifests: list[Json] = []
    # For error messages: the file, and the line of each dotted key.
    origin: str = "the job"
    lines: dict[str, int] = {}
    # For local jobs: the submitter's folder, PATH and locale. The folder is "" if it has been deleted.
    folder: str | None = None
    environment: dict[str, str] = {}
    # Its `begin`, as read in the submitter's own time zone.
    begin_at: Annotated[int, Schema(ge=0, le=_END_OF_YEAR_9999)] | None = None
    # Used unless a key names the job, such as the file name of its script.
    default_name: str | None = None
    # For the key `code`: the `digest` and `size` of the snapshot that has been sent, and git's `commit` and `dirty`.
    snapshot: Json | None = None
    # From `run`: as `Spec.attached`, or INPUT_IF_POSSIBLE.
    attached: str | None = None
    # From `sbatch` or `srun`: its options, as `domain/slurm/options.py` has them.
    batch: Json | None = None
    # The submitter's variables that such a job is to have. They may be secret, so they are no part of the request.
    inherited: dict[str, str] = {}

    @property
    def request(self) -> Json:
        """What was asked for. It is stored beside the resolved spec, and a repeated `key` is compared by it."""
        return {name: part for name in _STORED if (part := getattr(self, name))}

    @classmethod
    def of_request(cls, request: Json, rest: "Draft | None" = None) -> "Draft":
        """A draft of a stored request. `rest` has the fields that are no part of one."""
        parts: Json = {name: request.get(name, cls._field_defaults[name]) for name in _STORED}
        return (rest or cls())._replace(**parts)
