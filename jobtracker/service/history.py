"""The requests that only read. Each imports what it needs, since a command makes just one or two."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jobtracker.config.files import ConfigFile
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.states import JobId
from jobtracker.files.home import clock
from jobtracker.queries.conditions import JobQuery, Params
from jobtracker.queries.health import reconciler_warning
from jobtracker.queries.history import History
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.queries.logs import LogChoice, LogPage

_RATES = ("cpu_hour", "memory_gib_hour", "gpu_hour")


class Reader:
    def __init__(self, view: StoreView, config: ConfigFile) -> None:
        self._view, self._config = view, config

    def job_lines(self, params: Params) -> Iterator[str]:
        return self._history(params).lines()

    def summaries(self, params: Params) -> list[Json]:
        return self._history(params).summaries()

    def counts(self, params: Params) -> dict[str, int]:
        return self._history(params).counts()

    def require(self, job_ids: Sequence[str]) -> None:
        for job_id in job_ids:
            self._view.owner_of(JobId.parse(job_id))

    def job(self, job_id: str) -> Json:
        from jobtracker.queries.detail import job_in_full

        job = job_in_full(self._view, JobId.parse(job_id), clock())
        return job | {"links": links} if (links := self._links(job)) else job

    def why(self, job_id: str) -> Json:
        from jobtracker.queries.why import explain

        return explain(self._view, JobId.parse(job_id), clock())

    def logs(self, job_id: str, choice: "LogChoice", cursor: dict[str, int]) -> "LogPage":
        from jobtracker.queries.logs import read_logs

        return read_logs(self._view, JobId.parse(job_id), choice, cursor)

    def events(self, job_id: str | None, after: int, limit: int) -> list[Json]:
        from jobtracker.queries.detail import events_after

        return events_after(self._view, None if job_id is None else JobId.parse(job_id), after, limit)

    def report(self, by: str, params: Params) -> list[Json]:
        from jobtracker.queries.report import report

        return report(self._view, by, params, self._rates(), clock())

    def top(self) -> Json:
        from jobtracker.queries.top import usage_now

        return usage_now(self._view, clock())

    def status(self) -> Json:
        pinned = self._view.rows("SELECT 1 FROM events WHERE stream = 'store' AND type = 'ClusterPinned' LIMIT 1")
        return {"warning": reconciler_warning(self._view, clock()), "uses_cluster": bool(pinned)}

    def close(self) -> None:
        self._view.close()

    def _history(self, params: Params) -> History:
        return History(self._view, JobQuery(params, clock()))

    def _rates(self) -> dict[str, float]:
        rates = self._config.section("rates")
        for name, rate in rates.items():
            if name not in _RATES or not str(rate).replace(".", "", 1).isdecimal():
                raise UserError(
                    f"{self._config.path}: rates.{name} is {quote(rate)}. Give numbers for {', '.join(_RATES)}."
                )
        return {name: float(rate) for name, rate in rates.items()}

    def _links(self, job: Json) -> dict[str, str]:
        server, links = self._config.section("server"), {}
        scheme = "https" if server.get("tls_certificate") else "http"
        if base := server.get("url") or (server.get("listen") and f"{scheme}://{_reachable(str(server['listen']))}"):
            links["page"] = f"{str(base).rstrip('/')}/jobs/{job['id']}"
        if template := server.get("dashboard_url"):
            from jobtracker.domain.templates import fill_url

            links["dashboard"] = fill_url(str(template), job | {key: job["spec"].get(key) for key in ("params", "key")})
        return links


def _reachable(address: str) -> str:
    host, _, port = address.rpartition(":")
    if host in ("0.0.0.0", "[::]"):
        import socket

        host = socket.gethostname()
    return f"{host}:{port}"
