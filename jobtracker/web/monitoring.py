"""The routes that say whether the daemon is well: health and metrics for programs, and `doctor` for admins."""

from contextlib import closing
from typing import Annotated, TypedDict

from fastapi import Query, Request, Response

from jobtracker.domain.errors import TrackerError
from jobtracker.files.home import clock
from jobtracker.queries.health import QUIET_TOO_LONG, disk_warning, standing_faults
from jobtracker.reconcile import metrics
from jobtracker.service.doctor import examine_for_admin
from jobtracker.web.handling import json_response
from jobtracker.web.models import QueryString


class Health(TypedDict):
    cluster_problem: str | None


class FindingJson(TypedDict):
    check: str
    status: str
    detail: str
    remedy: str | None


class Findings(TypedDict):
    findings: list[FindingJson]


def health(request: Request, _: Annotated[QueryString, Query()]) -> Response:
    """200, or 503 after five minutes with no pass, on a full disk, with refused credentials or the intake down."""
    home = request.state.server_state.home
    if warning := disk_warning(home):
        raise TrackerError(warning)
    beat = home.last_heartbeat()
    if clock() - beat.get("at", 0) > QUIET_TOO_LONG:
        raise TrackerError("No pass has run lately. See the daemon's log.")
    if faults := standing_faults(beat):
        raise TrackerError(" ".join([*faults, "`jobtracker doctor` checks the set-up."]))
    cluster = beat.get("parts", {}).get("cluster")
    return json_response(Health(cluster_problem=cluster["message"] if cluster else None))


def run_doctor(request: Request, _: Annotated[QueryString, Query()]) -> Response:
    """For admins: `doctor`'s checks, made by the daemon with its own store, config, environment and credentials."""
    with closing(request.state.context) as context:
        return json_response({"findings": [finding._asdict() for finding in examine_for_admin(context)]})


def prometheus_metrics(request: Request, _: Annotated[QueryString, Query()]) -> Response:
    """Metrics in Prometheus's text format."""
    text = request.state.server_state.metrics.exposition(request.state.context.config)
    return Response(text, media_type=metrics.CONTENT_TYPE)
