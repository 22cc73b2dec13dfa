"""A channel over a WebSocket, to a daemon or to Kubernetes. Each message begins with its kind."""

import math
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from websocket import ABNF, WebSocket, WebSocketException, WebSocketTimeoutException

from jobtracker.domain.channel import ChannelError, Frame

_T = TypeVar("_T")


class _SharedSocket:
    """For a reading and a writing thread. OpenSSL takes one call at a time, so neither waits while it has the lock."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket, self._lock = connection, threading.Lock()
        self.read_until = math.inf

    def recv(self, size: int) -> bytes:
        return self._when_ready(lambda: self._socket.recv(size), select.POLLIN, self.read_until)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(lambda: self._socket.send(rest), select.POLLOUT, math.inf) :]  # noqa: B023

    def is_writable(self) -> bool:
        return self._poll(select.POLLOUT, 0)

    def gettimeout(self) -> int:
        """The library then calls `recv` and leaves the waiting to it."""
        return 0

    def close(self) -> None:
        with self._lock, suppress(OSError):
            # This wakes the threads that wait.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        with self._lock:
            self._socket.close()

    def _when_ready(self, call: Callable[[], _T], event: int, deadline: float) -> _T:
        while True:
            with self._lock, suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return call()
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._poll(event, min(left, 1))

    def _poll(self, event: int, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self._socket, event)
        return bool(poller.poll(seconds * 1000))


class WebSocketChannel:
    """`peer` completes "the connection to …"."""

    def __init__(self, opened: WebSocket, peer: str) -> None:
        assert opened.sock
        self._opened, self._peer, self._socket = opened, peer, _SharedSocket(opened.sock)
        opened.sock = self._socket  # type: ignore[assignment]
        self._sending, self._kind = threading.Lock(), 0

    def send(self, kind: int, data: bytes = b"") -> None:
        message = ABNF.create_frame(bytes([kind]) + data, ABNF.OPCODE_BINARY).format()
        try:
            with self._sending:
                self._socket.sendall(message)
        except (OSError, ValueError):
            raise self._broken() from None

    def receive(self, seconds: float) -> Frame | None:
        self._socket.read_until = time.monotonic() + seconds
        try:
            while (frame := self._opened.frame_buffer.recv_frame()).opcode != ABNF.OPCODE_CLOSE:
                data = cast(bytes, frame.data)
                if frame.opcode == ABNF.OPCODE_PING:
                    self._answer_ping(data)
                elif frame.opcode == ABNF.OPCODE_CONT:
                    return Frame(self._kind, data)
                elif frame.opcode == ABNF.OPCODE_BINARY and data:
                    self._kind = data[0]
                    return Frame(self._kind, data[1:])
        except WebSocketTimeoutException:
            return None
        except (WebSocketException, OSError, ValueError):
            pass
        raise self._broken()

    def close(self) -> None:
        self._socket.close()

    def _answer_ping(self, data: bytes) -> None:
        """Only if that takes no waiting. The other end may not read until its own output has been read."""
        if self._sending.acquire(blocking=False):
            try:
                if self._socket.is_writable():
                    self._socket.sendall(ABNF.create_frame(data, ABNF.OPCODE_PONG).format())
            finally:
                self._sending.release()

    def _broken(self) -> ChannelError:
        return ChannelError(f"the connection to {self._peer} broke")
