"""Calls to the API server, with plain dicts.

A gateway or load balancer on the way can answer too, and its 404 or 403 says nothing about the object. So only the API
server's own refusal is an ApiError. Any other reply, like a failure to connect or to log in, is a BlockedError.
"""

import http.client
import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import urlencode

import tenacity
import urllib3

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.clock import ServerClock, elapsed_ms
from jobtracker.backends.kubernetes.connection.session import CredentialsError, Login, Session
from jobtracker.backends.kubernetes.connection.session import unreachable as unreachable
from jobtracker.domain.facts import Wait
from jobtracker.domain.json import Json
from jobtracker.domain.states import Reason

if TYPE_CHECKING:
    from websocket import WebSocket

_T = TypeVar("_T")

CONNECTION_ERRORS = (urllib3.exceptions.HTTPError, OSError)
_CONNECT_SECONDS, _READ_SECONDS = 4, 15
_PAGE = 500
# Bounds on retrying one call, which holds up its job meanwhile.
_MOST_RETRIES, _RETRY_SECONDS, _LONGEST_RETRY_AFTER = 3, 3, 2
_NO_RETRIES = urllib3.Retry(False)
_CLUSTER_WIDE = ("persistentvolumes", "nodes", "selfsubjectaccessreviews")
_GROUPS = {"jobs": "apis/batch/v1", "selfsubjectaccessreviews": "apis/authorization.k8s.io/v1"}
_PATCH_TYPES: dict[type, str] = {dict: "application/merge-patch+json", list: "application/json-patch+json"}


class ApiError(Exception):
    """A refusal. `reason` and `message` are those of the server's Status object."""

    def __init__(self, status: int, body: bytes, retry_after: str | None = None) -> None:
        reply = _parse(body) or {"message": body[:200].decode(errors="replace")}
        self.status = status
        # Otherwise it is a gateway's.
        self.from_server = reply.get("kind") == "Status"
        details = reply.get("details")
        self.object_name = details.get("name") if isinstance(details, dict) else None
        self.reason = str(reply.get("reason") or "")
        self.message = str(reply.get("message") or f"HTTP status {status}")[:1000]
        self.retry_after = int(retry_after) if retry_after and retry_after.isdecimal() else 0
        super().__init__(self.message)

    def says_absent(self, name: str) -> bool:
        """Whether the API server itself has looked for this object, and not found it."""
        return self.status == 404 and self.from_server and self.object_name == name

    @property
    def is_transient(self) -> bool:
        return self.status == 429 or self.status >= 500


class BadSelectorError(ApiError):
    """The server cannot parse a listing's label selector."""


def _retry_after(error: BaseException | None) -> int:
    return error.retry_after if isinstance(error, ApiError) else 0


def _back_off(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_retry_after(error), 0.1 * state.attempt_number)


def _is_worth_retrying(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.is_transient and error.retry_after <= _LONGEST_RETRY_AFTER
    # A call that timed out has already taken long enough.
    return isinstance(error, urllib3.exceptions.ProtocolError | urllib3.exceptions.NewConnectionError)


class _Request(NamedTuple):
    method: str
    path: str
    body: object = None
    query: dict[str, str] | None = None
    content_type: str = "application/json"
    # If given, the reply is streamed, and reading it fails after this many seconds without a byte.
    silence: float | None = None


class Api:
    """One cluster and namespace, from `open_cluster`. It is safe to share between threads."""

    def __init__(self, namespace: str | None, context: str | None) -> None:
        self._namespace, self._context = namespace, context
        self._session = Session(namespace, context)
        self._reload_lock = threading.Lock()
        self._clock = ServerClock()
        # How many requests have failed, other than with the 404 or 409 that callers expect.
        self.errors = 0

    @property
    def namespace(self) -> str:
        return self._session.namespace

    @property
    def target(self) -> str:
        """The server and the namespace, in the form in which a store is pinned to them."""
        return self._session.target

    def now(self) -> int | None:
        """The server's time in ms: never ahead of it, and about a second behind at most. None before any reply."""
        return self._clock.at(elapsed_ms())

    def get(self, resource: str, name: str) -> Json | None:
        """None only if the API server itself says that there is no such object."""
        try:
            return self.call("GET", resource, name)
        except ApiError as error:
            if error.says_absent(name):
                return None
            raise

    def list_all(self, resource: str, *, everywhere: bool = False, **query: str) -> tuple[list[Json], str]:
        """The items of every page, and the version to watch from. With `everywhere`, of all namespaces.

        A listing that breaks off raises, so a part is never taken for the whole.
        """
        items: list[Json] = []
        page_query = query | {"limit": str(_PAGE)}
        while True:
            page = self.call("GET", resource, query=page_query, everywhere=everywhere)
            items += page["items"] or ()
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            page_query["continue"] = page["metadata"]["continue"]

    def create(self, resource: str, body: Json, **query: str) -> Json:
        return self.call("POST", resource, body=body, query={"fieldValidation": "Strict"} | query)

    def apply(self, resource: str, body: Json, **query: str) -> Json:
        """Create or update it by server-side apply, overruling any other manager of its fields."""
        query |= {"fieldManager": "jobtracker", "fieldValidation": "Strict", "force": "true"}
        name = body["metadata"]["name"]
        return self.call("PATCH", resource, name, body, query, content_type="application/apply-patch+yaml")

    def patch(self, resource: str, name: str, body: object) -> Json:
        """A dict is sent as a merge patch, and a list as a JSON Patch."""
        return self.call("PATCH", resource, name, body, content_type=_PATCH_TYPES[type(body)])

    def delete(self, resource: str, name: str, uid: str | None, *, at_once: bool = False) -> None:
        """Does nothing if the object is gone, or has another `uid`. If `at_once`, a pod gets no grace period."""
        options: Json = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        try:
            self.call("DELETE", resource, name, options | ({"gracePeriodSeconds": 0} if at_once else {}))
        except ApiError as error:
            if not (error.says_absent(name) or (error.status == 409 and error.from_server)):
                raise

    def call(
        self,
        method: str,
        resource: str,
        name: str = "",
        body: object = None,
        query: dict[str, str] | None = None,
        *,
        content_type: str = "application/json",
        everywhere: bool = False,
    ) -> Json:
        """Send one request, retried if its failure is transient, and return the object in the reply."""
        request = _Request(method, self._path(resource, name, everywhere), body, query, content_type)
        with self._as_outages(), self._rejecting_gateway_errors(method):
            return self._object_in(self._send(request), method)

    def try_create(self, resource: str, body: Json) -> tuple[Json, list[str]]:
        """A server-side dry run: the object as it would be stored, and the server's warnings."""
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        with self._as_outages(), self._rejecting_gateway_errors("POST"):
            reply = self._send(_Request("POST", self._path(resource, ""), body, query))
        quoted = re.findall(r'299 \S+ "((?:[^"\\]|\\.)*)"', reply.headers.get("Warning", ""))
        return self._object_in(reply, "POST"), [re.sub(r"\\(.)", r"\1", text) for text in quoted]

    def version(self) -> str:
        """Such as v1.30.4-eks-a737599."""
        with self._as_outages(), self._rejecting_gateway_errors("GET"):
            reply = self._send(_Request("GET", "/version"))
        if not (version := _parse(reply.data).get("gitVersion")):
            raise self._gateway_error(reply.status)
        return str(version)

    def stream(self, resource: str, name: str, query: dict[str, str], silence: float) -> urllib3.BaseHTTPResponse:
        """A reply to be read as it comes. Reading raises after `silence` seconds without a byte."""
        with self._as_outages(), self._rejecting_gateway_errors("GET"):
            reply = self._send(_Request("GET", self._path(resource, name), query=query, silence=silence))
        expected = "text/plain" if name.endswith("/log") else "application/json"
        if not reply.headers.get("Content-Type", expected).startswith(expected):
            reply.close()
            raise self._gateway_error(reply.status)
        return reply

    def websocket(
        self, resource: str, name: str, query: list[tuple[str, str]], protocols: list[str], timeout: float
    ) -> "WebSocket":
        """Here even a gateway's refusal is an ApiError, and no outage: many refuse websockets and nothing else."""
        path = f"{self._path(resource, name)}?{urlencode(query)}"
        with self._as_outages():
            return self._logged_in(lambda session, login: _open_websocket(session, login, path, protocols, timeout))

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def _as_outages(self) -> Iterator[None]:
        host = self._session.server
        try:
            yield
        except ApiError as error:
            if error.status == 401 or (error.status == 403 and "system:anonymous" in error.message):
                raise CredentialsError(f"cannot log in to {host}: it refused the credentials") from None
            raise
        except (*CONNECTION_ERRORS, http.client.HTTPException) as error:
            raise unreachable(f"cannot reach {host}: {_describe(error)}") from None

    @contextmanager
    def _rejecting_gateway_errors(self, method: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.from_server or error.status == 401:
                raise
            # A firewall may dislike one job's size or text, which must not hold up the others.
            is_about_body = method != "GET" and error.status in (400, 403, 413)
            raise self._gateway_error(error.status, outage=not is_about_body) from None

    def _object_in(self, reply: urllib3.BaseHTTPResponse, method: str) -> Json:
        item = _parse(reply.data)
        if "apiVersion" not in item or "kind" not in item or (item["kind"] == "Status" and method != "DELETE"):
            raise self._gateway_error(reply.status)
        return item

    def _gateway_error(self, status: int, *, outage: bool = True) -> BlockedError:
        message = (
            f"cannot reach {self._session.server}: the reply, with HTTP status {status}, is not the "
            "Kubernetes API's. If this lasts, check the kubeconfig's `server` and any gateway or proxy on the way"
        )
        return BlockedError(Wait(Reason.CLUSTER_UNREACHABLE, message), outage=outage)

    def _path(self, resource: str, name: str, everywhere: bool = False) -> str:
        scope = "" if everywhere or resource in _CLUSTER_WIDE else f"/namespaces/{self.namespace}"
        return f"/{_GROUPS.get(resource, 'api/v1')}{scope}/{resource}/{name}".rstrip("/")

    def _send(self, request: _Request) -> urllib3.BaseHTTPResponse:
        send = partial(self._send_once, request)
        try:
            return self._logged_in(send)
        except Exception as error:
            if not _is_worth_retrying(error):
                raise
            retry_after = _retry_after(error)
        # Nearly every call succeeds at once, so tenacity, which adds a tenth to a call's CPU, comes in only now.
        tenacity.nap.sleep(retry_after)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_worth_retrying),
            stop=tenacity.stop_after_attempt(_MOST_RETRIES) | tenacity.stop_after_delay(_RETRY_SECONDS),
            wait=_back_off,
            reraise=True,
        )
        return retrying(lambda: self._logged_in(send))

    def _logged_in(self, send: Callable[[Session, Login], _T]) -> _T:
        """Call `send`. If the credentials are refused, read the kubeconfig again and call it once more."""
        session = self._session
        login = session.log_in()
        try:
            return send(session, login)
        except ApiError as error:
            if error.status != 401:
                raise
        self._reload(session, login)
        session = self._session
        return send(session, session.log_in())

    def _send_once(self, request: _Request, session: Session, login: Login) -> urllib3.BaseHTTPResponse:
        path = f"{request.path}?{urlencode(request.query)}" if request.query else request.path
        sent = elapsed_ms()
        try:
            reply = login.pool.urlopen(
                request.method,
                session.url(login, path),
                body=None if request.body is None else json.dumps(request.body, ensure_ascii=False).encode(),
                headers=login.headers | {"Content-Type": request.content_type},
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=request.silence or _READ_SECONDS),
                preload_content=request.silence is None,
                redirect=False,
                assert_same_host=False,
                retries=_NO_RETRIES,
            )
        except CONNECTION_ERRORS:
            self.errors += 1
            raise
        if reply.status < 300:
            # An HTML page is a gateway's, whose clock is not the server's.
            if "html" not in reply.headers.get("Content-Type", ""):
                self._note_time(reply, sent)
            return reply
        has_selector = bool(request.query and request.query.get("labelSelector"))
        kind = BadSelectorError if reply.status == 400 and has_selector else ApiError
        error = kind(reply.status, reply.data, reply.headers.get("Retry-After"))
        if error.from_server:
            self._note_time(reply, sent)
        if error.status not in (404, 409):
            self.errors += 1
        raise error

    def _note_time(self, reply: urllib3.BaseHTTPResponse, sent: float) -> None:
        self._clock.note(reply.headers.get("Date"), sent, elapsed_ms())

    def _reload(self, refused: Session, login: Login) -> None:
        refused.discard(login)
        with self._reload_lock:
            if self._session is refused:
                session = Session(self._namespace, self._context)
                if session.target != self.target:
                    raise unreachable(f"the kubeconfig now points at {session.target}")
                self._session = session


def _open_websocket(session: Session, login: Login, path: str, protocols: list[str], timeout: float) -> "WebSocket":
    import websocket

    try:
        return websocket.create_connection(
            f"ws{session.server.removeprefix('http')}{path}",
            timeout,
            socket=session.connect(login, timeout),
            header=[f"{name}: {value.encode('latin-1').decode()}" for name, value in login.headers.items()],
            subprotocols=protocols,
            suppress_origin=True,
            # A redirect would take the credentials elsewhere.
            redirect_limit=0,
        )
    except websocket.WebSocketBadStatusException as error:
        raise ApiError(error.status_code, error.resp_body or b"") from None
    except (websocket.WebSocketException, ValueError, IndexError) as error:
        cause = type(error).__name__
    raise ConnectionError(f"the websocket did not open ({cause})")


def _parse(body: bytes) -> Json:
    """Empty unless it is a JSON object."""
    try:
        parsed = json.loads(body)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _describe(error: BaseException) -> str:
    """The root cause, without the memory addresses in urllib3's messages: the same trouble must read the same."""
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    return str(getattr(error, "strerror", None) or (error if isinstance(error, OSError) else type(error).__name__))
