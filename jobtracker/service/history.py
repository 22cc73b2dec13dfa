"""The requests that only read jobs. Each imports what it needs, since a command makes just one or two."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jobtracker import __version__
from jobtracker.domain.filters import FilterTexts, split_commas
from jobtracker.domain.limits import DEFAULT_PAGE
from jobtracker.domain.states import JobId
from jobtracker.domain.times import parse_time
from jobtracker.files.home import clock
from jobtracker.queries.health import reconciler_warning, stopped_daemon_warning
from jobtracker.queries.history import History, SortKey
from jobtracker.service.context import Service

if TYPE_CHECKING:
    from jobtracker.domain.requests import history as r
    from jobtracker.domain.requests.report import Report, ReportQuery


class HistoryService(Service):
    """Implements `HistoryRequests` without inheriting it, since loading its types would slow every such command."""

    def list_jobs(self, query: r.PageQuery) -> r.JobPage:
        size = query.get("limit", DEFAULT_PAGE)
        jobs = list(map(json.loads, self._history(query).lines(limit=size + 1)))
        return {"jobs": jobs[:size], "next": jobs[size - 1]["id"] if len(jobs) > size else None}

    def export_jobs(self, query: r.Listing) -> Iterator[str]:
        sort = _sort_keys(query)
        return self._listing(query).lines(sort, query.get("limit", 0))

    def summarize_jobs(self, query: r.Listing) -> r.Summaries:
        sort = _sort_keys(query)
        return {"jobs": self._listing(query).summaries(sort, query.get("limit", 0))}

    def count_jobs(self, query: FilterTexts) -> dict[str, int]:
        now = clock()
        return History(self.context.view, self.context.filters(query, now), now).counts()

    def show_job(self, id: JobId) -> r.JobDetail:
        from jobtracker.queries.detail import job_in_full
        from jobtracker.service.links import links_of

        job = job_in_full(self.context.view, id, clock())
        links = links_of(job, self.context)
        return {**job, "links": links} if links else job

    def explain_job(self, id: JobId) -> r.Why:
        from jobtracker.queries.events import redaction_of
        from jobtracker.queries.why import explain

        why = explain(self.context.view, id, clock())
        if redaction := redaction_of(self.context.view, id):
            why["evidence"].append(f"redacted by {redaction['by']} at {redaction['at']}")
            why["log"], why["remedy"] = [], "Its program and logs were removed. To run it again, submit it afresh."
        return why

    def read_log(self, id: JobId, query: r.LogQuery) -> r.LogPage:
        from jobtracker.queries.logs import read_log

        return read_log(self.context.view, id, query)

    def list_events(self, query: r.EventQuery) -> r.Events:
        from jobtracker.queries.events import events_after

        job_id = JobId.parse(query["job"]) if "job" in query else None
        limit = query.get("limit", DEFAULT_PAGE)
        return {"events": events_after(self.context.view, job_id, query.get("after", 0), limit)}

    def report_usage(self, query: ReportQuery) -> Report:
        from jobtracker.service.report import report_usage

        return report_usage(self.context, query)

    def usage_now(self, query: FilterTexts) -> r.UsageNow:
        from jobtracker.queries.top import usage_now

        now = clock()
        return usage_now(self.context.view, now, self.context.filters(query, now))

    def status(self) -> r.Status:
        from jobtracker.queries.events import uses_cluster

        return {
            "user": self.context.caller_name,
            "admin": self.context.restricted_to_user is None,
            "version": __version__,
            "warning": reconciler_warning(self.context.view, clock()) or stopped_daemon_warning(self.context.view),
            "uses_cluster": uses_cluster(self.context.view),
            "read_only": self.context.read_only,
        }

    def _listing(self, query: r.Listing) -> History:
        history = self._history(query)
        history.add_columns(split_commas(query.get("columns", ())))
        return history

    def _history(self, query: r.PageQuery | r.Listing) -> History:
        now = clock()
        as_of = parse_time(query["as_of"], now) if "as_of" in query else None
        after = JobId.parse(query["after"]) if "after" in query else None
        wanted = self.context.filters(query, now)
        return History(self.context.view, wanted, now, as_of, after, looks_back=not query.get("state_now"))


def _sort_keys(query: r.Listing) -> list[SortKey]:
    return list(dict.fromkeys(map(SortKey.parse, split_commas(query.get("sort", ())))))
