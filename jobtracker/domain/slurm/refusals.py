"""Refusals that Slurm has words of its own for. Tools match on those, and people need the remedy too."""

from collections.abc import Iterator
from contextlib import contextmanager

from jobtracker.domain.errors import UserError

NO_SUCH_NODES = "Requested node configuration is not available"
BAD_GRES = "Invalid generic resource (gres) specification"
BAD_TIME = "Requested time limit is invalid (missing or exceeds some limit)"
BAD_ACCOUNT = "Invalid account or account/partition combination specified"
BAD_DEPENDENCY = "Job dependency problem"
OVER_LIMIT = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


class RefusedError(UserError):
    """Its message is the tracker's own. `slurm_lines` are what Slurm says, and `code` what it then exits with."""

    def __init__(self, message: str, *slurm_lines: str, code: int = 1) -> None:
        super().__init__(message)
        self.slurm_lines, self.code = slurm_lines, code


@contextmanager
def refused_as(*slurm_lines: str, code: int = 1) -> Iterator[None]:
    """Gives Slurm's words to a refusal that has none."""
    try:
        yield
    except RefusedError:
        raise
    except UserError as error:
        raise RefusedError(str(error), *slurm_lines, code=code) from None
