"""Requests made of a daemon over HTTP. Commands must start fast, so this uses only the standard library."""

import http.client
import inspect
import json
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar, cast
from urllib.parse import quote, urlencode, urlsplit

from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, NotFoundError, TrackerError, UserError
from jobtracker.domain.limits import MAX_REQUEST_BYTES, REQUEST_TOO_LARGE
from jobtracker.domain.requests import Route

Requests = TypeVar("Requests")

_TIMEOUT_SECONDS = 300
_SPOOL_IN_MEMORY_BYTES = 8 * 2**20
_ERRORS = {400: UserError, 401: DeniedError, 403: DeniedError, 404: NotFoundError, 413: UserError, 414: UserError}


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        # With a timeout already set, a full queue of connections would be an error instead of a wait.
        self.sock.connect(self._path)
        self.sock.settimeout(_TIMEOUT_SECONDS)


class HttpClient:
    """`address` is a socket's path or an http(s) URL."""

    def __init__(self, address: str, token: str | None = None) -> None:
        self.address = address
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def implementing(self, protocol: Callable[..., Requests]) -> Requests:
        """An object with the methods of a Protocol from `domain/requests/`, each of which calls its route."""
        return cast(Requests, _RemoteService(self, protocol))

    def is_up(self) -> bool:
        """Whether the address accepts a connection. No request is sent."""
        try:
            self._connect().close()
        except TrackerError:
            return False
        return True

    def call(self, route: Route, arguments: Mapping[str, Any]) -> Any:
        """The route's answer. `arguments` are those of the Protocol's method, by name."""
        segments = {name: value for name, value in arguments.items() if name not in ("query", "body")}
        target = route.path.format_map({name: _quote(value) for name, value in segments.items()})
        if query := arguments.get("query"):
            target += "?" + urlencode({name: _as_text(value) for name, value in query.items()}, True, errors="replace")
        if route.streams:
            return self._lines(target)
        body = (
            json.dumps(_as_json(arguments.get("body", {})), default=_refuse).encode()
            if route.method == "POST"
            else None
        )
        if body and len(body) > MAX_REQUEST_BYTES:
            raise UserError(REQUEST_TOO_LARGE)
        with self._request(route.method, target, body) as reply:
            return json.load(reply)

    def _lines(self, target: str) -> Iterator[str]:
        import shutil
        import tempfile

        # The whole answer is fetched first, so that a pager at the end of the pipe does not tie up the daemon.
        with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES) as spool:
            with self._request("GET", target) as reply:
                shutil.copyfileobj(reply, spool)
            spool.seek(0)
            yield from (line[:-1].decode() for line in spool)

    def _connect(self) -> http.client.HTTPConnection:
        try:
            if "://" in self.address:
                url = urlsplit(self.address)
                kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
                connection = kind(url.hostname or "", url.port, timeout=_TIMEOUT_SECONDS)
            else:
                connection = _UnixConnection(self.address)
            connection.connect()
        except (OSError, ValueError, http.client.InvalidURL) as error:
            raise TrackerError(
                f"Cannot reach the jobtracker daemon at {self.address}: {getattr(error, 'strerror', None) or error}. "
                "Nothing was done",
                "Check the address, or ask an admin to start the daemon.",
            ) from None
        return connection

    @contextmanager
    def _request(self, method: str, target: str, body: bytes | None = None) -> Iterator[http.client.HTTPResponse]:
        connection = self._connect()
        prefix = urlsplit(self.address).path.rstrip("/") if "://" in self.address else ""
        try:
            connection.request(method, prefix + target, body, self._headers)
            reply = connection.getresponse()
            if reply.status >= 300:
                raise _ERRORS.get(reply.status, TrackerError)(self._error_message(reply))
            yield reply
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            then = "Try again." if method == "GET" else "See `jobtracker history` for whether the request was stored."
            raise TrackerError(f"The daemon at {self.address} broke off ({type(error).__name__}). {then}") from None
        finally:
            connection.close()

    def _error_message(self, reply: http.client.HTTPResponse) -> str:
        try:
            return str(json.load(reply)["error"])
        except (ValueError, KeyError, TypeError):
            return f"{self.address} answered with HTTP status {reply.status}. Check the address, or send less at once."


class _RemoteService:
    def __init__(self, client: HttpClient, protocol: object) -> None:
        self._client, self._protocol = client, protocol

    def __getattr__(self, name: str) -> Callable[..., object]:
        declared = getattr(self._protocol, name)
        signature = inspect.signature(declared)

        def call(*arguments: object, **named: object) -> object:
            given = signature.bind(self, *arguments, **named).arguments
            del given["self"]
            answer = self._client.call(declared.route, given)
            return None if signature.return_annotation is None else answer

        return call


def _quote(segment: object) -> str:
    return quote(str(segment), safe="", errors="replace")


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _as_json(value: object) -> object:
    """With each draft as an object. `json` would write it as a list, since it is a tuple."""
    match value:
        case Draft():
            return value._asdict()
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case list():
            return list(map(_as_json, value))
    return value


def _refuse(value: object) -> NoReturn:
    raise UserError(f"The request holds a value that JSON lacks, of type {type(value).__name__}. Give it as text.")
