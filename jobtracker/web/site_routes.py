"""Routes for all that is not a job: schedules, tokens, deliveries, nodes and the daemon's own health."""

from werkzeug.exceptions import ServiceUnavailable

from jobtracker import __version__
from jobtracker.domain.errors import DeniedError, NotFoundError, quote
from jobtracker.domain.json import Json
from jobtracker.files.home import clock
from jobtracker.queries.conditions import whole_number
from jobtracker.queries.health import QUIET_TOO_LONG
from jobtracker.reconcile import metrics
from jobtracker.schedules.registry import CHANGES
from jobtracker.web import bodies
from jobtracker.web.routing import route
from jobtracker.web.shapes import ANY_OBJECT, FLAG, SCAN_RESULT, TEXT, WHOLE, many, maybe, record
from jobtracker.web.site import Visit

_OBJECTS = many(ANY_OBJECT)


@route("GET /v1/status", record(user=TEXT, admin=FLAG, version=TEXT, warning=maybe(TEXT), uses_cluster=FLAG))
def status(visit: Visit) -> Json:
    """Who the caller is, and what keeps waiting jobs from moving, if anything."""
    return {
        "user": visit.caller.name,
        "admin": visit.writer.restricted_to_user is None,
        "version": __version__,
    } | visit.reader.status()


@route("GET /v1/health", record(cluster_problem=maybe(TEXT)))
def health(visit: Visit) -> Json:
    """200 if a pass has run in the last five minutes, and otherwise 503."""
    beat = visit.site.home.last_beat()
    if clock() - beat.get("at", 0) > QUIET_TOO_LONG:
        raise ServiceUnavailable("No pass has run lately. See the daemon's log.")
    return {"cluster_problem": beat["problem"]}


@route("GET /metrics", TEXT, media_type=metrics.CONTENT_TYPE)
def prometheus_metrics(visit: Visit) -> list[bytes]:
    """Metrics in Prometheus's text format."""
    return [visit.site.metrics.exposition(visit.config)]


@route("GET /v1/schedules", record(schedules=_OBJECTS))
def list_schedules(visit: Visit) -> Json:
    """Every schedule, with its next tick."""
    return {"schedules": visit.writer.schedules()}


@route("POST /v1/schedules", record(notes=many(TEXT)), body=bodies.NewSchedule)
def add_schedule(visit: Visit, body: bodies.NewSchedule) -> Json:
    """Add a schedule."""
    return visit.writer.add_schedule(body.name, body.options, body.zone, body.draft.draft(), dry_run=body.dry_run)


@route("POST /v1/schedules/<name>/<verb>")
def change_schedule(visit: Visit, name: str, verb: str) -> None:
    """Pause, resume or remove a schedule."""
    if verb not in CHANGES:
        raise NotFoundError(f"{quote(verb)} cannot be done to a schedule. Use one of: {', '.join(CHANGES)}.")
    visit.writer.change_schedule(name, verb)


@route("GET /v1/tokens", record(tokens=_OBJECTS))
def list_tokens(visit: Visit) -> Json:
    """The caller's tokens, or for an admin everyone's, without their secrets."""
    return {"tokens": visit.writer.tokens()}


@route("POST /v1/tokens", record(id=TEXT, token=TEXT), body=bodies.NewToken)
def create_token(visit: Visit, body: bodies.NewToken) -> Json:
    """Create a token. Only through the socket, so that a token cannot outlive its own expiry or revocation."""
    if visit.has_token:
        raise DeniedError("A token cannot create another. Run `jobtracker token create` on the head node.")
    return visit.writer.create_token(body.user, body.note, body.expires)


@route("POST /v1/tokens/<token_id>/revoke")
def revoke_token(visit: Visit, token_id: str) -> None:
    """Revoke a token."""
    visit.writer.revoke_token(token_id)


@route("GET /v1/deliveries", record(deliveries=_OBJECTS))
def list_deliveries(visit: Visit) -> Json:
    """The messages that receivers have not had: waiting, or set aside."""
    return {"deliveries": visit.writer.deliveries()}


@route("POST /v1/deliveries/resend", record(count=WHOLE), body=bodies.Resend)
def resend_deliveries(visit: Visit, body: bodies.Resend) -> Json:
    """Queue again what was set aside for a receiver: for the given jobs, or for all. For admins."""
    return {"count": visit.writer.resend(body.receiver, body.jobs)}


@route("POST /v1/adopt", record(ids=many(TEXT)), body=bodies.Adopt)
def adopt_jobs(visit: Visit, body: bodies.Adopt) -> Json:
    """Follow Jobs that others made. For admins."""
    return {"ids": visit.cluster.adopt(body.selector)}


@route("GET /v1/nodes", record(nodes=maybe(_OBJECTS)))
def list_nodes(visit: Visit) -> Json:
    """Each node's GPUs and their use; null if the daemon may not list nodes."""
    return {"nodes": visit.cluster.node_usage()}


@route("GET /v1/nodes/avoided", record(nodes=_OBJECTS))
def list_avoided_nodes(visit: Visit) -> Json:
    """The nodes whose latest check failed."""
    return {"nodes": visit.cluster.avoided_nodes()}


@route("POST /v1/nodes/clear", body=bodies.Nodes)
def clear_nodes(visit: Visit, body: bodies.Nodes) -> None:
    """Let jobs run on these nodes again. For admins."""
    visit.cluster.clear_nodes(body.nodes)


@route("POST /v1/scans", record(id=maybe(TEXT), nodes=many(TEXT), left_out=many(SCAN_RESULT)), body=bodies.NewScan)
def start_scan(visit: Visit, body: bodies.NewScan) -> Json:
    """Start a check of nodes. For admins, as are the other routes of scans."""
    return visit.cluster.start_scan(dict(body))


@route("GET /v1/scans/<number>", record(id=TEXT, jobs=WHOLE, jobs_ended=WHOLE, results=maybe(many(SCAN_RESULT))))
def show_scan(visit: Visit, number: str) -> Json:
    """A scan's progress, and once it has ended its results."""
    return visit.cluster.scan(whole_number(number, "a scan's id"))


@route("POST /v1/scans/<number>/cancel")
def cancel_scan(visit: Visit, number: str) -> None:
    """Cancel a scan's jobs, and start no more."""
    visit.cluster.cancel_scan(whole_number(number, "a scan's id"))


@route("POST /v1/scans/<number>/label-nodes")
def label_nodes(visit: Visit, number: str) -> None:
    """Write a scan's results on the nodes as labels."""
    visit.cluster.label_nodes(whole_number(number, "a scan's id"))
