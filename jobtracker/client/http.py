"""Requests made of a daemon over HTTP. Commands must start fast, so this uses only the standard library."""

import http.client
import inspect
import json
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar, cast
from urllib.parse import quote, urlencode, urlsplit

from jobtracker.client.patience import Answer, Patience
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DaemonAwayError, DeniedError, NotFoundError, TrackerError, UserError
from jobtracker.domain.limits import MAX_REQUEST_BYTES, REQUEST_TOO_LARGE
from jobtracker.domain.requests import Route

Requests = TypeVar("Requests")

_TIMEOUT_SECONDS = 300
# A request that is made just before a deadline still gets this long.
_SHORTEST_TIMEOUT_SECONDS = 5
_SPOOL_IN_MEMORY_BYTES = 8 * 2**20
_ERRORS = {400: UserError, 401: DeniedError, 403: DeniedError, 404: NotFoundError, 413: UserError, 414: UserError}
_ONLY_FROM_PROXIES = (502, 504)
# By the noun in a route's path, the command that shows whether a write was done. For any other, `history` does.
_LISTINGS = {
    "schedules": "schedule list",
    "tokens": "token list",
    "deliveries": "deliveries list",
    "nodes": "nodes list",
}


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str, seconds: float) -> None:
        super().__init__("localhost")
        self._path, self._seconds = path, seconds

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        # With Python's own timeout, a full queue of connections would be an error instead of a wait.
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(self._seconds), 0))
        self.sock.connect(self._path)
        self.sock.settimeout(self._seconds)


class HttpClient:
    """`address` is a socket's path or an http(s) URL. While it has `patience`, reads outlast a restart."""

    def __init__(self, address: str, token: str | None = None) -> None:
        self.address = address
        self.patience: Patience | None = None
        self.has_answered = False
        self._authorization = {"Authorization": f"Bearer {token}"} if token else {}
        self._headers = {"Content-Type": "application/json"} | self._authorization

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

    def for_websocket(self, path: str) -> tuple[socket.socket, str, dict[str, str]]:
        """A new connection, and the URL and headers with which to ask for a WebSocket on it."""
        url = urlsplit(self.address if "://" in self.address else "http://localhost")
        return self._connect().sock, f"ws://{url.netloc}{url.path.rstrip('/')}{path}", self._authorization

    def call(self, route: Route, arguments: Mapping[str, Any], *, gives_bytes: bool = False) -> Any:
        """The route's answer. `arguments` are those of the Protocol's method, by name."""
        segments = {name: value for name, value in arguments.items() if name not in ("query", "body")}
        target = route.path.format_map({name: _quote(value) for name, value in segments.items()})
        if query := arguments.get("query"):
            target += "?" + urlencode({name: _as_text(value) for name, value in query.items()}, True, errors="replace")
        if route.streams:
            return self._lines(target)
        if route.method == "GET":
            return self._read(lambda: self._bytes(target) if gives_bytes else self._json("GET", target))
        if not isinstance(body := arguments.get("body", {}), bytes):
            body = json.dumps(_as_json(body), default=_refuse).encode()
        if len(body) > MAX_REQUEST_BYTES:
            raise UserError(REQUEST_TOO_LARGE)
        return self._json(route.method, target, body)

    def _read(self, fetch: Callable[[], Answer]) -> Answer:
        # A daemon that has never answered is more likely a wrong address than a restart.
        return self.patience.outlast(fetch) if self.patience and self.has_answered else fetch()

    def _json(self, method: str, target: str, body: bytes | None = None) -> Any:
        with self._request(method, target, body) as reply:
            return json.load(reply)

    def _bytes(self, target: str) -> bytes:
        with self._request("GET", target) as reply:
            return reply.read()

    def _lines(self, target: str) -> Iterator[str]:
        import shutil
        import tempfile

        def fetch() -> None:
            spool.seek(0)
            spool.truncate()
            with self._request("GET", target) as reply:
                shutil.copyfileobj(reply, spool)
                # Only a chunked reply raises by itself when it is cut off, and a proxy may send another kind.
                spool.seek(max(spool.tell() - 1, 0))
                if reply.length or spool.read(1) not in (b"", b"\n"):
                    raise http.client.IncompleteRead(b"")

        # The whole answer is fetched first, so that a pager at the end of the pipe does not tie up the daemon.
        with tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES) as spool:
            self._read(fetch)
            spool.seek(0)
            yield from (line[:-1].decode() for line in spool)

    def _connect(self, then: str = "") -> http.client.HTTPConnection:
        """`then` is added to the cause, if it fails."""
        left = self.patience.deadline - time.monotonic() if self.patience and self.has_answered else _TIMEOUT_SECONDS
        timeout = min(max(left, _SHORTEST_TIMEOUT_SECONDS), _TIMEOUT_SECONDS)
        try:
            if "://" in self.address:
                url = urlsplit(self.address)
                kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
                connection = kind(url.hostname or "", url.port, timeout=timeout)
            else:
                connection = _UnixConnection(self.address, timeout)
            connection.connect()
        except (OSError, ValueError, http.client.InvalidURL) as error:
            detail = str(getattr(error, "strerror", None) or error)
            cause = f"Cannot reach the jobtracker daemon at {self.address}: {detail}{then}"
            remedy = "Check the address, or ask an admin to start the daemon."
            failure = DaemonAwayError(cause, remedy, detail=detail) if _may_pass(error) else TrackerError(cause, remedy)
            raise failure from None
        return connection

    @contextmanager
    def _request(self, method: str, target: str, body: bytes | None = None) -> Iterator[http.client.HTTPResponse]:
        writes = method != "GET"
        connection = self._connect(". The request was not sent" if writes else "")
        prefix = urlsplit(self.address).path.rstrip("/") if "://" in self.address else ""
        remedy = _how_to_find_out(target) if writes else "Try again."
        try:
            connection.request(method, prefix + target, body, self._headers)
            reply = connection.getresponse()
            if reply.status >= 300:
                raise self._failure(reply, remedy if writes else None)
            yield reply
            self.has_answered = True
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            detail = "it did not answer in time" if isinstance(error, TimeoutError) else "its reply broke off"
            raise DaemonAwayError(f"Lost the daemon at {self.address}: {detail}", remedy, detail=detail) from None
        finally:
            connection.close()

    def _failure(self, reply: http.client.HTTPResponse, if_unknown: str | None) -> TrackerError:
        """`if_unknown` is the remedy for a write that may have been done all the same."""
        status, message = reply.status, None
        with suppress(ValueError):
            match json.load(reply):
                case {"error": str(text), **others} if not others:
                    message = text
        answered = f"{self.address} answered with HTTP status {status}"
        if status in _ONLY_FROM_PROXIES or (status >= 500 and message is None):
            remedy = if_unknown or "Ask an admin whether the daemon behind it is running."
            return DaemonAwayError(answered, remedy, detail=f"HTTP status {status}")
        if status == 500 and if_unknown:
            message = f"{message} {if_unknown}"
        return _ERRORS.get(status, TrackerError)(message or f"{answered}. Check the address, or send less at once.")


def _may_pass(error: Exception) -> bool:
    """Whether a restart of the daemon could explain a failure to connect. It cannot explain a bad certificate."""
    if isinstance(error, ssl.SSLError):
        return isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
    return isinstance(error, OSError)


def _how_to_find_out(target: str) -> str:
    _, _, noun, *rest = target.split("/")
    if noun in ("cancel", "suspend", "resume") or rest[1:] == ["update"]:
        once = {"cancel": " A --signal would be sent again.", "jobs": " A --time with + or - would count again."}
        advice = "Some or all of the jobs may have been changed. The same command goes on with the rest."
        return advice + once.get(noun, "")
    advice = f"The request may have been carried out: see `jobtracker {_LISTINGS.get(noun, 'history')}`"
    return f"{advice} before you repeat it." + (" With `submit --key`, a repeat is safe." if noun == "drafts" else "")


class _RemoteService:
    def __init__(self, client: HttpClient, protocol: object) -> None:
        self._client, self._protocol = client, protocol

    def __getattr__(self, name: str) -> Callable[..., object]:
        declared = getattr(self._protocol, name)
        signature = inspect.signature(declared)

        def call(*arguments: object, **named: object) -> object:
            given = signature.bind(self, *arguments, **named).arguments
            del given["self"]
            answer = self._client.call(declared.route, given, gives_bytes=signature.return_annotation is bytes)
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
            # An earlier daemon refuses fields that it does not know.
            return {name: field for name, field in value._asdict().items() if field is not None}
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case list():
            return list(map(_as_json, value))
    return value


def _refuse(value: object) -> NoReturn:
    raise UserError(f"The request holds a value that JSON lacks, of type {type(value).__name__}. Give it as text.")
