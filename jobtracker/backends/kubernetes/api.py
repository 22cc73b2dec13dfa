"""Calls to the API server with plain dicts. The client library supplies the credentials and the connection pool."""

import http.client
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import tenacity
import urllib3
from kubernetes import client
from kubernetes.client import rest
from kubernetes.config import incluster_config, kube_config

from jobtracker import __version__
from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.clock import ServerClock, elapsed_ms
from jobtracker.domain.facts import Wait
from jobtracker.domain.spec import Json
from jobtracker.domain.states import Reason

if TYPE_CHECKING:
    from websocket import WebSocket

CONNECTION_ERRORS = (urllib3.exceptions.HTTPError, OSError)
_CONNECT_SECONDS, _READ_SECONDS = 4, 15
_PAGE = 500
_NEVER = urllib3.Retry(False)
# A load balancer forgets a connection that is silent for a minute or so, as a followed log often is.
_KEEP_ALIVE = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
]
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CLUSTER_WIDE = ("persistentvolumes", "nodes", "selfsubjectaccessreviews")
_GROUPS = {"jobs": "apis/batch/v1", "selfsubjectaccessreviews": "apis/authorization.k8s.io/v1"}
_PATCH_TYPES: dict[type, str] = {dict: "application/merge-patch+json", list: "application/json-patch+json"}


class ApiError(Exception):
    def __init__(self, status: int, body: bytes, retry_after: str | None = None) -> None:
        reply = _parse(body) or {"message": body[:200].decode(errors="replace")}
        self.status = status
        # A gateway or a load balancer answers too, and its refusals say nothing about the object.
        self.from_server = reply.get("kind") == "Status"
        details = reply.get("details")
        self.about = details.get("name") if isinstance(details, dict) else None
        self.reason = str(reply.get("reason") or "")
        self.message = str(reply.get("message") or f"HTTP status {status}")[:1000]
        self.retry_after = int(retry_after) if retry_after and retry_after.isdecimal() else 0
        super().__init__(self.message)

    def says_absent(self, name: str) -> bool:
        """Whether the API server itself has looked for this object, and not found it."""
        return self.status == 404 and self.from_server and self.about == name

    @property
    def can_pass(self) -> bool:
        return self.status == 429 or self.status >= 500


class _Session:
    def __init__(self, configuration: Any, pool: urllib3.PoolManager, namespace: str, plugin_error: str | None) -> None:
        self.configuration, self.pool, self.namespace, self.plugin_error = configuration, pool, namespace, plugin_error
        self._credentials: dict[str, str] = {}
        self._ask_at = 0.0
        host = configuration.host.rstrip("/")
        # Going straight to the host's pool saves parsing the URL three times. A proxy needs the whole URL.
        self.opener = pool if pool.proxy else pool.connection_from_url(host)
        self.base = host if pool.proxy else urllib3.util.parse_url(host).path or ""

    def credentials(self) -> dict[str, str]:
        """The library renews a token that is about to expire when it is asked, which is too slow for every call."""
        if time.monotonic() >= self._ask_at:
            self._credentials = {auth["key"]: auth["value"] for auth in self.configuration.auth_settings().values()}
            self._ask_at = time.monotonic() + 1
        return self._credentials

    def connect(self, timeout: float) -> socket.socket:
        """A connection outside the pool, made as the pool makes them."""
        server = urllib3.util.parse_url(self.configuration.host)
        connection: Any = self.pool.connection_from_url(server.url)._new_conn()
        connection.timeout = timeout
        if self.pool.proxy:
            port = server.port or (443 if server.scheme == "https" else 80)
            headers = getattr(self.pool, "proxy_headers", None)
            connection.set_tunnel(server.host, port, headers, self.pool.proxy.scheme)
        connection.connect()
        opened: socket.socket = connection.sock
        return opened


def unreachable(message: str) -> BlockedError:
    return BlockedError(Wait(Reason.CLUSTER_UNREACHABLE, message), outage=True)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(getattr(error, "retry_after", 0), 0.1 * state.attempt_number)


def _is_worth_repeating(error: BaseException) -> bool:
    if isinstance(error, ApiError):
        return error.can_pass and error.retry_after <= 2
    # A call that timed out has already used up its share of the pass.
    return isinstance(error, urllib3.exceptions.ProtocolError | urllib3.exceptions.NewConnectionError)


class Api:
    """Safe to share between threads. Trouble with the server as a whole is raised as an outage."""

    _clock: ServerClock | None = None

    def __init__(self, namespace: str | None, context: str | None) -> None:
        self._namespace, self._context = namespace, context
        self._session = self._log_in()
        self._reload_lock = threading.Lock()
        self._clock = ServerClock()
        self.errors = 0

    @property
    def namespace(self) -> str:
        return self._session.namespace

    @property
    def target(self) -> str:
        return _target_of(self._session)

    def now(self) -> int | None:
        """The server's time in ms: never ahead of it, and about a second behind at most. None before any reply."""
        return self._clock.at(elapsed_ms()) if self._clock else None

    def get(self, resource: str, name: str) -> Json | None:
        try:
            return self.call("GET", resource, name)
        except ApiError as error:
            if error.says_absent(name):
                return None
            raise

    def list_all(self, resource: str, *, everywhere: bool = False, **query: str) -> tuple[list[Json], str]:
        """Every page, and the version to watch from. A listing that breaks off raises."""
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
        query |= {"fieldManager": "jobtracker", "fieldValidation": "Strict", "force": "true"}
        name = body["metadata"]["name"]
        return self.call("PATCH", resource, name, body, query, content_type="application/apply-patch+yaml")

    def patch(self, resource: str, name: str, body: object) -> Json:
        return self.call("PATCH", resource, name, body, content_type=_PATCH_TYPES[type(body)])

    def delete(self, resource: str, name: str, uid: str | None, *, at_once: bool = False) -> None:
        """Does nothing if the object is gone, or if another has taken its name."""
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
        **options: Any,
    ) -> Json:
        with self._outages(), self._only_from_server(method):
            reply = self._send(method, resource, name, body, query, **options)
            item = _parse(reply.data)
            if "apiVersion" not in item or "kind" not in item or (item["kind"] == "Status" and method != "DELETE"):
                raise self._foreign_reply(reply.status)
        return item

    def stream(self, resource: str, name: str, query: dict[str, str], silence: float) -> urllib3.BaseHTTPResponse:
        """A reply to be read as it comes. Reading raises after `silence` seconds without a byte."""
        with self._outages(), self._only_from_server("GET"):
            reply = self._send("GET", resource, name, None, query, silence=silence)
        expected = "text/plain" if name.endswith("/log") else "application/json"
        if not reply.headers.get("Content-Type", expected).startswith(expected):
            reply.close()
            raise self._foreign_reply(reply.status)
        return reply

    def websocket(
        self, resource: str, name: str, query: list[tuple[str, str]], protocol: str, timeout: float
    ) -> "WebSocket":
        """Any refusal is an ApiError, even a gateway's: many refuse websockets and pass all else."""
        path = f"{self._path(resource, name)}?{urlencode(query)}"
        with self._outages():
            session = self._session
            try:
                return _open_websocket(session, path, protocol, timeout)
            except ApiError as error:
                if error.status != 401:
                    raise
            self._reload(session)
            return _open_websocket(self._session, path, protocol, timeout)

    def close(self) -> None:
        self._session.pool.clear()

    @contextmanager
    def _outages(self) -> Iterator[None]:
        host = self._session.configuration.host
        try:
            yield
        except ApiError as error:
            if error.status == 401 or (error.status == 403 and "system:anonymous" in error.message):
                cause = self._session.plugin_error or "it refused the credentials"
                raise unreachable(f"cannot log in to {host}: {cause}") from None
            raise
        except (*CONNECTION_ERRORS, http.client.HTTPException) as error:
            raise unreachable(f"cannot reach {host}: {_describe(error)}") from None

    @contextmanager
    def _only_from_server(self, method: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if error.from_server or error.status == 401:
                raise
            # A firewall may dislike one job's size or text, which must not hold up the others.
            is_about_body = method != "GET" and error.status in (400, 403, 413)
            raise self._foreign_reply(error.status, outage=not is_about_body) from None

    def _foreign_reply(self, status: int, *, outage: bool = True) -> BlockedError:
        message = (
            f"cannot reach {self._session.configuration.host}: the reply, with HTTP status {status}, is not the "
            "Kubernetes API's. If this lasts, check the kubeconfig's `server` and any gateway or proxy on the way"
        )
        return BlockedError(Wait(Reason.CLUSTER_UNREACHABLE, message), outage=outage)

    def _path(self, resource: str, name: str, everywhere: bool = False) -> str:
        scope = "" if everywhere or resource in _CLUSTER_WIDE else f"/namespaces/{self.namespace}"
        return f"/{_GROUPS.get(resource, 'api/v1')}{scope}/{resource}/{name}".rstrip("/")

    def _send(self, *request: Any, **options: Any) -> urllib3.BaseHTTPResponse:
        try:
            return self._send_once(*request, **options)
        except Exception as error:
            if not _is_worth_repeating(error):
                raise
            first = error
        # Setting tenacity up costs as much as a call, so it only comes in after a failure.
        tenacity.nap.sleep(getattr(first, "retry_after", 0))
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_worth_repeating),
            stop=tenacity.stop_after_attempt(3) | tenacity.stop_after_delay(3),
            wait=_pause,
            reraise=True,
        )
        return retrying(self._send_once, *request, **options)

    def _send_once(
        self,
        method: str,
        resource: str,
        name: str,
        body: object,
        query: dict[str, str] | None,
        content_type: str = "application/json",
        silence: float | None = None,
        everywhere: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        path = self._path(resource, name, everywhere)
        for may_reload in (True, False):
            session = self._session
            headers = {"Content-Type": content_type, "User-Agent": f"jobtracker/{__version__}"}
            headers |= session.credentials()
            sent = elapsed_ms()
            try:
                reply = session.opener.urlopen(
                    method,
                    f"{session.base}{path}{'?' if query else ''}{urlencode(query or {})}",
                    body=None if body is None else json.dumps(body, ensure_ascii=False).encode(),
                    headers=headers,
                    timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=silence or _READ_SECONDS),
                    preload_content=silence is None,
                    redirect=False,
                    retries=_NEVER,
                )
            except CONNECTION_ERRORS:
                self.errors += 1
                raise
            if reply.status < 300:
                if "html" not in reply.headers.get("Content-Type", ""):
                    self._note_time(reply, sent)
                return reply
            error = ApiError(reply.status, reply.data, reply.headers.get("Retry-After"))
            if error.from_server:
                self._note_time(reply, sent)
            self.errors += error.status not in (404, 409)
            if error.status != 401 or not may_reload:
                break
            self._reload(session)
        raise error

    def _note_time(self, reply: urllib3.BaseHTTPResponse, sent: float) -> None:
        if self._clock:
            self._clock.note(reply.headers.get("Date"), sent, elapsed_ms())

    def _reload(self, refused: _Session) -> None:
        with self._reload_lock:
            if self._session is refused:
                session = self._log_in()
                if _target_of(session) != self.target:
                    raise unreachable(f"the kubeconfig now points at {_target_of(session)}")
                self._session = session

    def _log_in(self) -> _Session:
        configuration = client.Configuration()
        # The library only logs the failure of a credential plugin, and goes on without credentials.
        complaints = BufferingHandler(100)
        logging.root.addHandler(complaints)
        try:
            namespace = _load(configuration, self._context)
            configuration.retries, configuration.connection_pool_maxsize = False, 16
            configuration.socket_options = _KEEP_ALIVE
            pool = rest.RESTClientObject(configuration).pool_manager
            errors = [record.getMessage()[:300] for record in complaints.buffer if record.name == "root"]
            plugin_error = f"the credential plugin failed: {errors[0]}" if errors else None
            return _Session(configuration, pool, self._namespace or namespace, plugin_error)
        except BlockedError:
            raise
        except Exception as error:
            # A parser's message can quote the file, which holds secrets.
            cause = str(error) if isinstance(error, kube_config.ConfigException | OSError) else type(error).__name__
            raise unreachable(f"cannot use the kubeconfig: {cause[:300]}. Correct it, or set KUBECONFIG") from None
        finally:
            logging.root.removeHandler(complaints)


def _open_websocket(session: _Session, path: str, protocol: str, timeout: float) -> "WebSocket":
    import websocket

    try:
        return websocket.create_connection(
            f"ws{session.configuration.host.rstrip('/').removeprefix('http')}{path}",
            timeout,
            socket=session.connect(timeout),
            header={"User-Agent": f"jobtracker/{__version__}"} | session.credentials(),
            subprotocols=[protocol],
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


def configured_namespace(context: str | None) -> str:
    """For a dry run, which needs no credentials and no kubeconfig."""
    try:
        contexts, current = kube_config.list_kube_config_contexts(os.environ.get("KUBECONFIG") or None)
        chosen = next((one for one in contexts if one["name"] == context), current)
        return str(chosen["context"].get("namespace") or "default")
    except Exception:
        return "default"


def _load(configuration: Any, context: str | None) -> str:
    """Fill in the server and the credentials, and return the namespace that goes with them."""
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        loader = kube_config.KubeConfigLoader(
            kube_config.KubeConfigMerger(paths).config, context, config_base_path=None
        )
        loader.load_and_set(configuration)
        return str(loader.current_context["context"].get("namespace") or "default")
    if os.environ.get("KUBECONFIG") or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise unreachable(f"there is no kubeconfig at {paths}. Set KUBECONFIG where the reconciler runs")
    incluster_config.load_incluster_config(configuration)
    return _OWN_NAMESPACE.read_text().strip()


def _target_of(session: _Session) -> str:
    return f"{session.configuration.host.rstrip('/')} namespace {session.namespace}"


def _describe(error: BaseException) -> str:
    """Without the addresses of objects, so that the same trouble always reads the same."""
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    return str(getattr(error, "strerror", None) or (error if isinstance(error, OSError) else type(error).__name__))
