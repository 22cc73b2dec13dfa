"""Serve the application with uvicorn, on a Unix socket or a TCP port, from a thread of the calling program."""

import asyncio
import logging
import math
import os
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import uvicorn
from anyio.to_thread import current_default_thread_limiter

from jobtracker.client.http import HttpClient
from jobtracker.config.team import Server
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.requests.sessions import LARGEST_FRAME
from jobtracker.web.app import MAX_HEAD_BYTES, application
from jobtracker.web.connections import Connections
from jobtracker.web.protocol import IDLE_SECONDS, HttpProtocol, SessionProtocol
from jobtracker.web.state import Listener, ServerState
from jobtracker.web.turns import Turns

log = logging.getLogger(__name__)

# For requests that are under way. Those that take longer end with the process.
_SHUTDOWN_SECONDS = 4


@contextmanager
def serve_socket(server_state: ServerState, path: Path, listener: Listener) -> Iterator[None]:
    """Serve until the block ends. It replaces a socket file that is stale, and refuses one that is in use."""
    if HttpClient(str(path)).is_up():
        raise TrackerError(f"Another daemon is serving {path}. Stop it, or change server.socket.")
    if path.exists() and not path.is_socket():
        raise UserError(f"server.socket: {path} exists and is not a socket. Name another path.")
    with _binding(str(path)):
        path.unlink(missing_ok=True)
        listening = socket.create_server(str(path), family=socket.AF_UNIX)
    path.chmod(0o666 if listener is Listener.SHARED_SOCKET else 0o600)
    with _serving(listening, server_state, listener):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def serve_tcp(server_state: ServerState, address: str, settings: Server, listener: Listener) -> Iterator[str]:
    """Serve until the block ends. Yields the URL."""
    host, _, port = address.rpartition(":")
    tls = _tls_context(settings)
    if tls is None and host not in ("127.0.0.1", "localhost", "[::1]"):
        log.warning("%s has no TLS, so tokens cross the network in the clear; set server.tls_certificate", address)
    with _binding(address):
        listening = _listen(host.strip("[]"), int(port))
    url = f"{'https' if tls else 'http'}://{host}:{listening.getsockname()[1]}"
    with _serving(listening, server_state, listener, tls):
        yield url


def _listen(host: str, port: int) -> socket.socket:
    """On the first of the host's addresses that can be used. `::` takes IPv4 connections too."""
    failures = []
    for family, _, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        try:
            return socket.create_server(address, family=family, dualstack_ipv6=host == "::")
        except OSError as error:
            failures.append(error)
    raise failures[-1]


def _tls_context(settings: Server) -> ssl.SSLContext | None:
    if not (settings.tls_certificate and settings.tls_key):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(os.path.expanduser(settings.tls_certificate), os.path.expanduser(settings.tls_key))
    except OSError as error:
        raise UserError(
            f"server.tls_certificate: cannot use it or its key: {error.strerror}. Give two PEM files."
        ) from None
    return context


@contextmanager
def _binding(address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # `create_server` adds the address to the text of an error, so the plain text is looked up again.
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
        raise TrackerError(
            f"Cannot listen on {address}: {cause}. Choose another address, or make its folder."
        ) from None


@contextmanager
def _serving(
    listening: socket.socket, server_state: ServerState, listener: Listener, tls: ssl.SSLContext | None = None
) -> Iterator[None]:
    config = uvicorn.Config(
        application(),
        http="h11",
        loop="asyncio",
        ws=SessionProtocol,
        ws_max_size=LARGEST_FRAME + 1,
        # An answer to a ping would wait behind a client's input. Sessions have a heartbeat of their own.
        ws_ping_interval=None,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        # Above the limit, so that the application is the one to refuse, with a message.
        h11_max_incomplete_event_size=4 * MAX_HEAD_BYTES,
    )
    config.load()
    server = _Server(config, listening, tls, partial(HttpProtocol, server_state, listener, Turns()))
    thread = threading.Thread(target=server.run_until_stopped, daemon=True)
    thread.start()
    try:
        # A failure to start is the caller's too. Otherwise clients would connect, and never be answered.
        server.accepting.result()
        yield
    finally:
        server.stop_wanted.set_result(None)
        thread.join(_SHUTDOWN_SECONDS)


class _Server(uvicorn.Server):
    """Sleeps until it is stopped. Uvicorn's own wakes ten times a second, which is more than an idle daemon does."""

    def __init__(
        self,
        config: uvicorn.Config,
        listening: socket.socket,
        tls: ssl.SSLContext | None,
        protocol: Callable[..., HttpProtocol],
    ) -> None:
        super().__init__(config)
        self._listening, self._tls = listening, tls
        self._new_protocol = partial(protocol, config=config, server_state=self.server_state, app_state={})
        self.accepting, self.stop_wanted = Future[None](), Future[None]()

    def run_until_stopped(self) -> None:
        try:
            # Uvicorn is given no socket, since `Connections` does the accepting.
            self.run([])
        except BaseException as error:
            self._listening.close()
            if self.accepting.done():
                raise
            self.accepting.set_exception(error)

    async def main_loop(self) -> None:
        # `Turns` limits the threads instead. This one limit is shared by all requests, so slow ones could use it up.
        current_default_thread_limiter().total_tokens = math.inf
        connections = Connections(self._listening, self._tls, self._new_protocol)
        self.accepting.set_result(None)
        await asyncio.wrap_future(self.stop_wanted)
        connections.stop_accepting()
