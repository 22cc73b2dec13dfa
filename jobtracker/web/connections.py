"""Accept connections, and keep idle ones from using up the daemon's files and memory.

Uvicorn accepts until the process has no file left, and then the reconciler can open none either. It also does not see a
TLS connection before the handshake is over.
"""

import asyncio
import resource
import socket
import ssl
from asyncio import sslproto
from collections.abc import Callable
from contextlib import suppress

from jobtracker.web import protocol
from jobtracker.web.protocol import HttpProtocol

_MOST_CONNECTIONS = 4096
# Of the process's limit on open files, for each listener. A daemon has up to two.
_SHARE_OF_FILES = 4
# A client has this long to send its request before its place can go to another.
_GRACE_SECONDS = 1
_PAUSE_SECONDS = 0.02
_BACKLOG = 2048

# asyncio fills a buffer of this size for each TLS connection. Its own 256 KiB comes to 130 MB for 500 of them.
sslproto.SSLProtocol.max_size = 16 * 1024


class Connections:
    """Those of one listener. When there is no room for another, it waits in the kernel's queue until some is made."""

    def __init__(
        self, listening: socket.socket, tls: ssl.SSLContext | None, new_protocol: Callable[[], HttpProtocol]
    ) -> None:
        self._listening, self._tls, self._new_protocol = listening, tls, new_protocol
        self._loop = asyncio.get_running_loop()
        self._open: dict[HttpProtocol, tuple[socket.socket, asyncio.Task[None]]] = {}
        self._most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE_OF_FILES, _MOST_CONNECTIONS)
        listening.setblocking(False)
        listening.listen(_BACKLOG)
        self._resume()

    def stop_accepting(self) -> None:
        self._loop.remove_reader(self._listening)
        self._listening.close()
        self._drop(lambda client: not client.is_connected)

    def _resume(self) -> None:
        if self._listening.fileno() >= 0:
            self._loop.add_reader(self._listening, self._accept)

    def _accept(self) -> None:
        if len(self._open) >= self._most:
            self._make_room()
            return
        try:
            connection, _ = self._listening.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:
            # Something else has used up the files.
            self._make_room()
            return
        client = self._new_protocol()
        self._open[client] = connection, self._loop.create_task(self._serve(client, connection))

    def _make_room(self) -> None:
        long_ago = self._loop.time() - _GRACE_SECONDS
        self._drop(lambda client: client.has_owed_a_request_since(long_ago))
        self._loop.remove_reader(self._listening)
        self._loop.call_later(_PAUSE_SECONDS, self._resume)

    def _drop(self, is_unwanted: Callable[[HttpProtocol], bool]) -> None:
        for client, (connection, _) in self._open.items():
            if is_unwanted(client):
                # Its transport then sees the end, and closes it.
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    async def _serve(self, client: HttpProtocol, connection: socket.socket) -> None:
        seconds = protocol.IDLE_SECONDS if self._tls else None
        try:
            with suppress(OSError):
                if connection.family != socket.AF_UNIX:
                    # An answer's head and body are written apart, and the body would wait for the head's ACK.
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await self._loop.connect_accepted_socket(
                    lambda: client, connection, ssl=self._tls, ssl_handshake_timeout=seconds
                )
                await client.is_lost.wait()
        finally:
            del self._open[client]
