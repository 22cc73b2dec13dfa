"""The links that `show` gives for a job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jobtracker.service.context import Context

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobDetail


def links_of(job: JobDetail, context: Context) -> dict[str, str]:
    config = context.config_file
    server, links = config.section("server"), {}
    scheme = "https" if server.get("tls_certificate") else "http"
    if base := server.get("url") or (server.get("listen") and f"{scheme}://{_reachable(str(server['listen']))}"):
        links["page"] = f"{str(base).rstrip('/')}/jobs/{job['id']}"
    if (template := server.get("dashboard_url")) and (url := _dashboard_url(str(template), job, context)):
        links["dashboard"] = url
    return links


def _dashboard_url(template: str, job: JobDetail, context: Context) -> str | None:
    """None if it names a pod or a namespace that the job does not have. Left empty, it would show other jobs' pods."""
    from jobtracker.domain.templates import PLACE_FIELDS, fields_in, fill_url

    fields = {**job, "params": job["spec"].get("params"), "key": job["spec"].get("key")}
    if wanted := fields_in(template) & PLACE_FIELDS:
        from jobtracker.queries.place import place_of

        place = place_of(context.view, job, with_pod="pod" in wanted)
        if not (place and all(place[name] for name in wanted)):
            return None
        fields |= place
    return fill_url(template, fields)


def _reachable(address: str) -> str:
    """An address to listen on, as one that another machine can connect to."""
    host, _, port = address.rpartition(":")
    if host in ("0.0.0.0", "[::]"):
        import socket

        host = socket.gethostname()
    return f"{host}:{port}"
