"""One client's connection: uvicorn's, with the peer's uid, a limit on silence, and an answer after a half-close."""

import asyncio
import json
import socket
import struct
from typing import Any, cast

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from jobtracker.web.state import Listener, ServerState
from jobtracker.web.turns import Turns

IDLE_SECONDS = 10
# Linux's `struct ucred`: pid, uid and gid.
_CREDENTIALS = struct.Struct("iII")


class SessionProtocol(WebSocketsSansIOProtocol):
    """What a connection becomes when it asks for a WebSocket."""

    is_lost: asyncio.Event

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost.set()
        super().connection_lost(exc)


class HttpProtocol(H11Protocol):
    """Uvicorn drops a client that is idle between requests. This also drops one that stalls before or during one."""

    def __init__(self, state: ServerState, listener: Listener, turns: Turns, **options: Any) -> None:
        super().__init__(**options)
        self.app_state = {"server_state": state, "listener": listener, "turns": turns, "peer_uid": None}
        self._signs_of_life, self._answered_at = 0, self.loop.time()
        self.is_connected, self.is_lost, self._is_session = False, asyncio.Event(), False

    def has_owed_a_request_since(self, moment: float) -> bool:
        """Whether no whole request has come since then, by the loop's clock, and no answer is left to send."""
        if self._is_session:
            return False
        if self.is_connected and (self.transport.is_closing() or self.transport.get_write_buffer_size()):
            return False
        return self._answered_at <= moment and self._awaits_request()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        connection = transport.get_extra_info("socket")
        if connection.family == socket.AF_UNIX:
            # From the kernel, so that a client cannot claim another.
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            self.app_state["peer_uid"] = _CREDENTIALS.unpack(credentials)[1]
        super().connection_made(transport)
        self.is_connected = True
        self._drop_if_stalled(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        self.is_connected = False
        self.is_lost.set()
        super().connection_lost(exc)

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        """A session may be idle for as long as it likes."""
        self._next_check.cancel()
        self._is_session = True
        super().handle_websocket_upgrade(event)
        cast(SessionProtocol, self.transport.get_protocol()).is_lost = self.is_lost

    def data_received(self, data: bytes) -> None:
        self._signs_of_life += 1
        super().data_received(data)

    def resume_writing(self) -> None:
        self._signs_of_life += 1
        super().resume_writing()

    def on_response_complete(self) -> None:
        self._signs_of_life += 1
        self._answered_at = self.loop.time()
        super().on_response_complete()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Whether to stay open. `socat` and `nc -N` close their side once they have sent a request. TLS cannot."""
        if self.scheme == "https" or self._is_between_requests() or self.cycle.more_body:
            return False
        self.cycle.keep_alive = False
        return True

    def shutdown(self) -> None:
        # Closing TLS politely would wait for a client that may not be listening.
        if self._is_between_requests() and not self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            super().shutdown()

    def send_400_response(self, msg: str) -> None:
        """In the shape of every other failure."""
        body = json.dumps({"error": "The request is not valid HTTP, or its head is too long. Check the client."})
        head = f"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        if self._is_between_requests() or not self.cycle.response_started:
            self.transport.write(f"{head}Connection: close\r\n\r\n{body}".encode())
        self.transport.close()

    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _awaits_request(self) -> bool:
        return self._is_between_requests() or (self.cycle.more_body and not self.flow.read_paused)

    def _drop_if_stalled(self, progress_before: tuple[int, int] | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if (unsent or self._awaits_request()) and (self._signs_of_life, unsent) == progress_before:
            self.transport.abort()
        else:
            self._next_check: asyncio.TimerHandle = self.loop.call_later(
                IDLE_SECONDS, self._drop_if_stalled, (self._signs_of_life, unsent)
            )
