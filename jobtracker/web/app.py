"""The Flask application: identity first, then the route, and every failure as one JSON message."""

import json
import logging
import sqlite3
from collections.abc import Iterable
from functools import partial
from typing import cast

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from jobtracker.domain.errors import DeniedError, NotFoundError, TrackerError, UserError
from jobtracker.domain.limits import MAX_REQUEST_BYTES
from jobtracker.store.connection import explain
from jobtracker.web.openapi import all_routes
from jobtracker.web.routing import Route
from jobtracker.web.site import Listener, Site, Visit

log = logging.getLogger(__name__)

_STATUSES = ((NotFoundError, 404), (UserError, 400), (DeniedError, 403), (TrackerError, 503))
_PAGES = ("/", "/jobs/<id>", "/usage")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def create_app(site: Site, listener: Listener) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.url_map.merge_slashes = False
    for route in all_routes():
        app.add_url_rule(
            route.path, route.handler.__name__, partial(_answer, site, listener, route), methods=[route.method]
        )
    # The page holds no data: its script asks the routes above, with the reader's token.
    for path in _PAGES:
        app.add_url_rule(path, path, lambda **_: app.send_static_file("index.html"))
    app.register_error_handler(Exception, partial(_failure, site))
    app.after_request(_with_headers)
    return app


def _answer(site: Site, listener: Listener, route: Route, **path: str) -> Response:
    visit = Visit(site, listener)
    try:
        if listener is Listener.TCP_READ_ONLY and route.method != "GET":
            raise DeniedError("`jobtracker web` only reads. Use the daemon's server.listen to change jobs.")
        answer = route.handler(visit, **path, **route.arguments())
    except BaseException:
        visit.close()
        raise
    body = json.dumps(answer or {}) if route.media_type == "application/json" else cast(Iterable[bytes], answer)
    response = Response(body, content_type=route.media_type, headers={"Cache-Control": "no-store"})
    response.call_on_close(visit.close)
    return response


def _failure(site: Site, error: Exception) -> Response:
    headers = {}
    if isinstance(error, sqlite3.Error):
        error = explain(error, site.home.database)
    if isinstance(error, TrackerError):
        status, message = next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error)
    elif isinstance(error, HTTPException):
        status, message = error.code or 400, error.description or error.name
        headers = {name: value for name, value in error.get_headers() if name == "Allow"}
        headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if status == 413:
            message = f"The request is larger than the limit of {MAX_REQUEST_BYTES // 2**20} MiB. Split it."
    else:
        log.error("%s %s failed", request.method, request.url_rule, exc_info=error)
        status, message = 500, "The daemon could not handle this request. Its log has the cause."
    return Response(json.dumps({"error": message}), status, headers, content_type="application/json")


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response
