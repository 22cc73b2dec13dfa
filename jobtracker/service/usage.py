"""What jobs have used. As in Slurm's accounts, every user may see every job's figures."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jobtracker.domain.states import JobId
from jobtracker.files.home import clock
from jobtracker.queries.job_usage import usage_of
from jobtracker.service.context import Service

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import MeasuredUsage, UsageQuery


class UsageService(Service):
    """Implements `UsageRequests` without inheriting it, since loading its types would slow the command."""

    def measured_usage(self, id: JobId, query: UsageQuery) -> MeasuredUsage:
        with self.context.view.snapshot():
            return usage_of(self.context.view, id, query, clock())
