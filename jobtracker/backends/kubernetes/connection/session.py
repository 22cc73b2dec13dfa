"""Connections to the API server, with the TLS settings, proxy and identity of one reading of the kubeconfig."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import urllib3

from jobtracker import __version__
from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.credentials import Credential, impersonation, renewer_for
from jobtracker.backends.kubernetes.connection.kubeconfig import read_context
from jobtracker.config.outbound import load_client_certificate, open_pool, proxy_for, tls_context
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.facts import Wait
from jobtracker.domain.states import Reason

# A load balancer forgets a connection that is silent for a minute or so, as a followed log often is.
_KEEP_ALIVE = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
]

_Headers = dict[str, str] | urllib3.HTTPHeaderDict


def unreachable(message: str) -> BlockedError:
    """An outage: no cluster job can be worked on."""
    return BlockedError(Wait(Reason.CLUSTER_UNREACHABLE, message), outage=True)


class CredentialsError(BlockedError):
    """An outage in which the server refuses the credentials, or their source gives none."""

    def __init__(self, message: str) -> None:
        super().__init__(Wait(Reason.CLUSTER_UNREACHABLE, message), outage=True)


class Login(NamedTuple):
    """All that one request needs."""

    credential: Credential
    headers: _Headers
    pool: urllib3.HTTPConnectionPool


class Session:
    """One reading of the kubeconfig. Certificates are held in memory, so nothing depends on a temporary file."""

    def __init__(self, namespace: str | None, context_name: str | None) -> None:
        with _as_outage():
            context = read_context(context_name)
            self.server, self.namespace = context.server, namespace or context.namespace
            self.target = f"{self.server} namespace {self.namespace}"
            self._address, self._cluster = urllib3.util.parse_url(self.server), context.cluster.fields
            self._proxy = self._cluster.get("proxy-url") or proxy_for(self.server)
            self._is_tls = self._address.scheme == "https"
            self._authority = context.cluster.content("certificate-authority") if self._is_tls else None
            certificate, key = (context.user.content(f"client-{part}") for part in ("certificate", "key"))
            self._certificate = (certificate, key or certificate) if certificate else None
            self._headers = [("User-Agent", f"jobtracker/{__version__}"), *impersonation(context.user)]
            self._renewer = renewer_for(context)
        self._login: Login | None = None
        self._lock = threading.Lock()

    def log_in(self) -> Login:
        """The current login, renewed if its credential has expired or been discarded. Any failure is an outage."""
        with _as_outage(CredentialsError):
            credential = self._renewer.get()
            with self._lock:
                last = self._login
                if last and last.credential is credential:
                    return last
                # Connections stay good for a new token, but not for a new client certificate.
                can_reuse = last and last.credential.certificate == credential.certificate
                pool = last.pool if last and can_reuse else self._open_pool(credential)
                self._login = Login(credential, self._headers_for(credential), pool)
                return self._login

    def discard(self, refused: Login) -> None:
        """Make the next `log_in` fetch a new credential."""
        self._renewer.discard(refused.credential)

    def url(self, login: Login, path: str) -> str:
        """What to ask the pool for. A proxy needs the whole URL, unless it only carries a TLS tunnel."""
        if login.pool.proxy and not self._is_tls:
            return self.server + path
        return (self._address.path or "") + path

    def connect(self, login: Login, timeout: float) -> socket.socket:
        """A connection outside the pool, made as the pool makes them."""
        connection: Any = login.pool._new_conn()
        connection.timeout = timeout
        if proxy := login.pool.proxy:
            port = self._address.port or (443 if self._is_tls else 80)
            connection.set_tunnel(self._address.host, port, login.pool.proxy_headers, proxy.scheme)
        connection.connect()
        opened: socket.socket = connection.sock
        return opened

    def close(self) -> None:
        """Idle connections close as the pool is dropped. A thread that is still reading keeps its own."""
        self._login = None

    def _headers_for(self, credential: Credential) -> _Headers:
        pairs = self._headers + ([("Authorization", credential.authorization)] if credential.authorization else [])
        # They are copied twice for each request, which a dict does far faster. Only impersonation repeats a name.
        unique = dict(pairs)
        return unique if len(unique) == len(pairs) else urllib3.HTTPHeaderDict(pairs)

    def _open_pool(self, credential: Credential) -> urllib3.HTTPConnectionPool:
        options: dict[str, Any] = {"maxsize": 64, "retries": False, "socket_options": _KEEP_ALIVE}
        if self._is_tls:
            tls = tls_context(self._authority, verify=not self._cluster.get("insecure-skip-tls-verify"))
            if certificate := credential.certificate or self._certificate:
                load_client_certificate(tls, *certificate)
            options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
            options |= {"server_hostname": self._cluster.get("tls-server-name") or None}
        # Going straight to the host's pool saves parsing each URL three times.
        return open_pool(self._proxy, **options).connection_from_url(self.server)


@contextmanager
def _as_outage(outage: Callable[[str], BlockedError] = unreachable) -> Iterator[None]:
    try:
        yield
    except TrackerError as error:
        raise outage(str(error)) from error
    except ssl.SSLError:
        raise outage("a certificate or key in the kubeconfig cannot be read. Give it as unencrypted PEM") from None
    except Exception as error:
        # A parser's message can quote the file, which holds secrets.
        cause = str(error) if isinstance(error, OSError) else type(error).__name__
        raise outage(f"cannot use the kubeconfig: {cause[:300]}. Correct it, or set KUBECONFIG") from None
