"""What happens around every route: the caller is identified first, and each failure becomes one JSON message."""

import json
import logging
import sqlite3
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Receive, Scope

from jobtracker.domain.errors import DeniedError, NotFoundError, TrackerError, UserError
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_DEPTH, REQUEST_TOO_LARGE, depth_of
from jobtracker.files.home import user_name
from jobtracker.formats.values import describe, dotted
from jobtracker.reconcile.metrics import Refusal
from jobtracker.store.connection import explain
from jobtracker.web.refusals import Sender
from jobtracker.web.state import BadTokenError, Listener
from jobtracker.web.turns import LARGE_BODY_BYTES

log = logging.getLogger(__name__)

_STATUSES = ((NotFoundError, 404), (UserError, 400), (BadTokenError, 401), (DeniedError, 403), (TrackerError, 503))


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # As ASCII, since a message can quote text of the user's that UTF-8 cannot encode.
    return Response(json.dumps(value), status, headers, "application/json")


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": message}, status, headers)


class AuthenticatedRoute(APIRoute):
    """Puts the caller's `Context` in `request.state`. A dependency would do so only after the body had been parsed."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def authenticate_and_handle(request: Request) -> Response:
            state, body = request.state, b""
            try:
                async with state.turns.to_identify:
                    state.context = await run_in_threadpool(
                        state.server_state.context_for,
                        state.listener,
                        state.peer_uid,
                        request.headers.get("Authorization", ""),
                    )
                if state.listener is Listener.TCP_READ_ONLY and request.method != "GET":
                    raise DeniedError(
                        "`jobtracker web` only reads. Start it with --allow-changes, or use the daemon's server.listen."
                    )
                request = (_JsonRequest if self.body_field else _Request)(request.scope, request.receive)
                # The body is read first, so that a client that is slow to send it takes up no turn.
                body = state.body = await request.body() if request.method == "POST" else b""
                state.turn = state.turns.to_answer(state.context.caller_name, self.name, body)
                async with state.turn:
                    return await handle(request)
            except Exception as error:
                response = self._failure(request, error)
                self._record_refusal(request, body, error, response)
                return response

        return authenticate_and_handle

    def _failure(self, request: Request, error: Exception) -> Response:
        if isinstance(error, sqlite3.Error):
            error = explain(error, request.state.server_state.home.database)
        match error:
            case TrackerError():
                status = next(status for kind, status in _STATUSES if isinstance(error, kind))
                return error_response(status, str(error), {"WWW-Authenticate": "Bearer"} if status == 401 else None)
            case RequestValidationError():
                return error_response(400, _describe_invalid(error.errors()[0]))
            case HTTPException(status_code=413):
                return error_response(413, REQUEST_TOO_LARGE)
            case HTTPException():
                return error_response(error.status_code, error.detail)
            case ClientDisconnect():
                return error_response(400, "The request was cut short. Send it again.")
        private = {"private": True, "fields": sender_of(request)._asdict()}
        log.error("%s %s failed", request.method, self.path_format, exc_info=error, extra=private)
        return error_response(500, "The daemon failed partway through this request. Its log has the cause.")

    def _record_refusal(self, request: Request, body: bytes, error: Exception, response: Response) -> None:
        """A read that is merely mistaken, or cannot be answered, is not recorded."""
        # The route's pattern, since the path is the client's own text.
        record, what = request.state.server_state.refusals.record, f"{request.method} {self.path_format}"
        sender, cause = sender_of(request), json.loads(bytes(response.body))["error"]
        if isinstance(error, BadTokenError):
            record(Refusal.TOKEN, sender._replace(user=error.verdict.user), what, error.verdict.objection)
        elif isinstance(error, DeniedError):
            record(Refusal.DENIED, sender, what, cause)
        elif request.method != "GET" and response.status_code != 500:
            kind = Refusal.UNAVAILABLE if response.status_code == 503 else Refusal.INVALID
            record(kind, sender, what, cause, request.scope["query_string"] + b" " + body)


def sender_of(request: HTTPConnection) -> Sender:
    state = request.state
    if state.peer_uid is not None:
        return Sender(user_name(state.peer_uid))
    user = state.context.caller_name if hasattr(state, "context") else None
    return Sender(user, request.client.host if request.client else None)


class _FirstValueWins(QueryParams):
    def __getitem__(self, name: str) -> str:
        return self.getlist(name)[0] if name in self else super().__getitem__(name)


class _Request(Request):
    """Of a parameter that takes one value and is repeated, the first counts. In Starlette the last does."""

    @cached_property
    def query_params(self) -> QueryParams:
        return _FirstValueWins(self.scope["query_string"])


class _JsonRequest(_Request):
    """Its body is JSON whatever its Content-Type says, as `curl -d` calls everything a form. An empty body is `{}`."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        scope["headers"] = [header for header in scope["headers"] if header[0] != b"content-type"]
        super().__init__(scope, receive)

    async def body(self) -> bytes:
        return await super().body() or b"{}"

    async def json(self) -> Any:
        body = await self.body()
        return _json_object(body) if len(body) <= LARGE_BODY_BYTES else await run_in_threadpool(_json_object, body)


def _json_object(body: bytes) -> Json:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(
            400, "The request's body is not JSON, or is nested too deeply. Send a JSON object."
        ) from None
    if depth_of(value) > MAX_DEPTH:
        raise HTTPException(400, f"The request is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    if not isinstance(value, dict):
        raise HTTPException(400, "The request's body is not a JSON object. Send one.")
    return value


def _describe_invalid(error: Mapping[str, Any]) -> str:
    location, problem = describe(error)
    # The first part of a location is "query", "path" or "body".
    place = dotted(location[1:])
    return f"{place}: {problem}" if place else problem
