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
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from jobtracker.domain.errors import DeniedError, NotFoundError, TrackerError, UserError
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_DEPTH, REQUEST_TOO_LARGE, depth_of
from jobtracker.formats.values import describe, dotted
from jobtracker.store.connection import explain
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
            state = request.state
            try:
                async with state.turns.to_identify:
                    state.context = await run_in_threadpool(
                        state.server_state.context_for,
                        state.listener,
                        state.peer_uid,
                        request.headers.get("Authorization", ""),
                    )
                if state.listener is Listener.TCP_READ_ONLY and request.method != "GET":
                    raise DeniedError("`jobtracker web` only reads. Use the daemon's server.listen to change jobs.")
                request = (_JsonRequest if self.body_field else _Request)(request.scope, request.receive)
                # The body is read first, so that a client that is slow to send it takes up no turn.
                body = await request.body() if request.method == "POST" else b""
                state.turn = state.turns.to_answer(state.context.caller_name, self.name, body)
                async with state.turn:
                    return await handle(request)
            except Exception as error:
                return self._failure(request, error)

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
        log.error("%s %s failed", request.method, self.path, exc_info=error)
        return error_response(500, "The daemon failed partway through this request. Its log has the cause.")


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
