"""The application: the routes, the page's files, the limits on a request's size, and the headers of every answer."""

from email.utils import formatdate
from functools import cache
from pathlib import Path
from typing import cast

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobtracker.domain.limits import MAX_REQUEST_BYTES, REQUEST_TOO_LARGE
from jobtracker.domain.requests.sessions import PATH as SESSION_PATH
from jobtracker.web.handling import error_response
from jobtracker.web.routes import api_router

MAX_HEAD_BYTES = 256 * 1024
_STATIC = Path(__file__).with_name("static")
_PAGES = ("/", "/jobs/{id}", "/cluster", "/usage")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


@cache
def application() -> ASGIApp:
    """All listeners share it. Each puts its `server_state`, `listener`, `turns` and `peer_uid` in a request's state."""
    app = FastAPI(
        routes=api_router(describe_answers=False).routes,
        openapi_url=None,
        redirect_slashes=False,
        max_body_size=MAX_REQUEST_BYTES,
        exception_handlers={HTTPException: _no_route},
        # Traces would hold users' commands and variables.
        telemetry={"exclude": lambda _: True, "auto_configure": False},
    )
    # The page holds no data, so it needs no token: its script asks the routes above, with the reader's own.
    for path in _PAGES:
        app.add_route(path, lambda _: FileResponse(_STATIC / "index.html"))
    app.router.add_websocket_route(SESSION_PATH, _serve_session)
    app.mount("/static", StaticFiles(directory=_STATIC))
    return _LimitsAndHeaders(app)


async def _serve_session(socket: WebSocket) -> None:
    # A daemon that is never asked for one need not load the ways into a job.
    from jobtracker.web.sessions import serve_session

    await serve_session(socket)


async def _no_route(request: Request, error: Exception) -> Response:
    if cast(HTTPException, error).status_code != 405:
        return error_response(404, "There is no such route or page. Check the URL against schema/openapi.json.")
    same_path = (one for one in request.app.routes if isinstance(one, Route) and one.path_regex.match(request.url.path))
    methods = {method for route in same_path for method in route.methods or ()} or {"GET"}
    allow = {"Allow": ", ".join(sorted(methods | {"OPTIONS"} | ({"HEAD"} if "GET" in methods else set())))}
    if request.method == "OPTIONS":
        return Response(headers=allow)
    return error_response(405, f"This route does not take {request.method}. Use one of: {allow['Allow']}.", allow)


class _LimitsAndHeaders:
    """Refuses a request whose head shows that it is too large, answers HEAD as GET, and adds the common headers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | {"Date": formatdate(usegmt=True)})
                # Only the page's files have an ETag. A browser may keep them, but must ask whether they have changed.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        if scope["type"] == "websocket" and not scope["path"].endswith("/session"):
            await send({"type": "websocket.close"})
            return
        if scope["type"] == "http" and (problem := _size_problem(scope)):
            await _refuse_as_too_large(problem, receive, send_with_headers)
            return
        # The scope is copied, because uvicorn reads the original's method to leave out the body for HEAD.
        as_get = {**scope, "method": "GET"} if scope.get("method") == "HEAD" else scope
        await self._app(as_get, receive, send_with_headers)


def _size_problem(scope: Scope) -> str | None:
    head = [scope["raw_path"], scope["query_string"], *(part for header in scope["headers"] for part in header)]
    if sum(map(len, head)) > MAX_HEAD_BYTES:
        return f"The URL and headers are longer than {MAX_HEAD_BYTES // 1024} KiB. Send less at once."
    return REQUEST_TOO_LARGE if int(Headers(scope=scope).get("content-length", 0)) > MAX_REQUEST_BYTES else None


async def _refuse_as_too_large(problem: str, receive: Receive, send: Send) -> None:
    """Answers at once, but discards the body before closing. A client that was still sending would get only a reset."""
    refusal = error_response(413, problem, {"Connection": "close"})
    await send({"type": "http.response.start", "status": refusal.status_code, "headers": refusal.raw_headers})
    await send({"type": "http.response.body", "body": refusal.body, "more_body": True})
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.body"})
