"""What a draft from `sbatch` or `srun` must look like. Any program may send one."""

import re
from typing import Annotated

from pydantic import Field

from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.slurm.environment import check_environment
from jobtracker.formats import values as v
from jobtracker.jobs.resolve import check_size

# A job's own `update`s and the re-check of its rights add these.
_FLAGS = frozenset({"account", "backend", "image", "shm"})
_Path = Annotated[str, v.checked_by(v.matching("(?s)/.{0,4095}", "an absolute path of up to 4,096 characters"))]


class BatchRequest(v.Section):
    """`Draft.batch`."""

    script: v.Text
    args: v.Words = ()
    # As `domain/slurm/options.py` reads them.
    options: v.TextMap = Field(default_factory=dict)
    # Where it was submitted.
    folder: _Path
    host: v.Line | None = None
    # Whom mail goes to by default. It gives no rights.
    login: v.Line | None = None
    script_path: _Path | None = None
    umask: Annotated[int, v.checked_by(v.whole(0, 0o777))] = 0o022
    # From `srun`: it has no files of its own, and one attempt.
    is_step: v.Switch = False


def checked_request(draft: Draft) -> BatchRequest:
    check_size(draft)
    if draft.keys or draft.manifests or draft.snapshot or draft.flags.keys() - _FLAGS:
        raise UserError("batch: such a job takes Slurm's options, and no job keys. Leave out one or the other.")
    check_environment(draft.inherited)
    request = v.validate(BatchRequest, draft.batch, lambda location: v.dotted(("batch", *location)))
    if not re.match(r"#![ \t]*\S", request.script):
        first = request.script.partition("\n")[0]
        raise UserError(f"The script's first line, {quote(first)}, names no interpreter. Make it #!/bin/sh.")
    return request
