"""The listing behind Slurm's commands. It only reads, and loads as little as `history` does."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jobtracker.files.home import clock
from jobtracker.queries.slurm import SlurmListing
from jobtracker.service.context import Service

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmQuery


class SlurmService(Service):
    """Implements `SlurmRequests` without inheriting it, since loading its types would slow every such command."""

    def list_slurm_jobs(self, query: SlurmQuery) -> Iterator[str]:
        if query.get("mine"):
            query = {**query, "user": [*query.get("user", ()), self.context.caller_name]}
        return map(json.dumps, SlurmListing(self.context.view, query, clock()).jobs())
