"""Serve the application on a Unix socket or a TCP port, with cheroot, which tells who is at a socket's other end."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cheroot import wsgi

from jobtracker.client.http import Client
from jobtracker.config.team import Server
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.web.app import create_app
from jobtracker.web.site import Listener, Site

log = logging.getLogger(__name__)

_THREADS = 16
_LONGEST_HEADERS = 256 * 1024


@contextmanager
def serve_socket(site: Site, path: Path, listener: Listener) -> Iterator[None]:
    if Client(str(path)).is_up():
        raise TrackerError(f"Another daemon is serving {path}. Stop it, or change server.socket.")
    if path.exists() and not path.is_socket():
        raise UserError(f"server.socket: {path} exists and is not a socket. Name another path.")
    with _serving(_server(site, str(path), listener), str(path)):
        path.chmod(0o666 if listener is Listener.SHARED_SOCKET else 0o600)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def serve_tcp(site: Site, address: str, settings: Server, listener: Listener) -> Iterator[str]:
    """Yields its URL."""
    host, _, port = address.rpartition(":")
    server = _server(site, (host.strip("[]"), int(port)), listener)
    if settings.tls_certificate and settings.tls_key:
        from cheroot.ssl.builtin import BuiltinSSLAdapter

        try:
            server.ssl_adapter = BuiltinSSLAdapter(
                *map(os.path.expanduser, (settings.tls_certificate, settings.tls_key))
            )
        except OSError as error:
            raise UserError(
                f"server.tls_certificate: cannot use it or its key: {error.strerror}. Give two PEM files."
            ) from None
    elif host not in ("127.0.0.1", "localhost", "[::1]"):
        log.warning("%s has no TLS, so tokens cross the network in the clear; set server.tls_certificate", address)
    with _serving(server, address):
        yield f"{'https' if server.ssl_adapter else 'http'}://{host}:{server.bind_addr[1]}"


def _server(site: Site, address: str | tuple[str, int], listener: Listener) -> wsgi.Server:
    threads = _THREADS // 4 if listener is Listener.PRIVATE_SOCKET else _THREADS
    server = wsgi.Server(
        address,
        create_app(site, listener),
        threads,
        request_queue_size=1024,
        shutdown_timeout=2,
        peercreds_enabled=isinstance(address, str),
    )
    server.max_request_header_size = _LONGEST_HEADERS
    # Its own way is to print every broken connection to stderr.
    server.error_log = lambda msg="", level=0, traceback=False: log.debug("%s", msg)  # type: ignore[method-assign]
    return server


@contextmanager
def _serving(server: wsgi.Server, name: str) -> Iterator[None]:
    try:
        server.prepare()
    except OSError as error:
        cause = str(error).rpartition("] ")[2].rstrip(")")
        raise TrackerError(f"Cannot listen on {name}: {cause}. Choose another address, or make its folder.") from None
    threading.Thread(target=server.serve, daemon=True).start()
    try:
        yield
    finally:
        with suppress(OSError):
            server.stop()
