"""A channel over a WebSocket, to a daemon or to Kubernetes. Each message begins with its kind.

websocket-client makes the handshake, over a connection that is given to it. The frames are then left to websockets,
which masks them in C, and keeps no lock of its own that a sender could hold against the reader.
"""

import logging
import math
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from websocket import WebSocket
from websockets import frames
from websockets.protocol import Protocol, Side, State

from jobtracker.domain.channel import ChannelError, Frame

_T = TypeVar("_T")
_READ_BYTES, _READS_AT_ONCE, _LARGEST_MESSAGE = 2**16, 32, 2**22
# The library would log what each frame holds, in a program that logs at DEBUG.
_QUIET = logging.Logger("frames", logging.INFO)


class _SilenceError(Exception):
    """Unlike TimeoutError, it cannot be mistaken for a connection that has timed out."""


class _SharedSocket:
    """For a reading and a writing thread. OpenSSL takes one call at a time, so neither waits while it has the lock."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket, self._lock = connection, threading.Lock()

    def recv(self, deadline: float) -> bytes:
        return self._when_ready(self._recv_all_there_is, select.POLLIN, deadline)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(lambda: self._socket.send(rest), select.POLLOUT, math.inf) :]  # noqa: B023

    def is_writable(self) -> bool:
        return self._poll(select.POLLOUT, 0)

    def close(self) -> None:
        with self._lock, suppress(OSError):
            # This wakes the threads that wait.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        with self._lock:
            self._socket.close()

    def _recv_all_there_is(self) -> bytes:
        """TLS gives 16 KiB at a time. A failure after the first part shows again at the next call."""
        parts = [self._socket.recv(_READ_BYTES)]
        with suppress(OSError):
            while parts[-1] and len(parts) < _READS_AT_ONCE:
                parts.append(self._socket.recv(_READ_BYTES))
        return b"".join(parts)

    def _when_ready(self, call: Callable[[], _T], event: int, deadline: float) -> _T:
        while True:
            with self._lock, suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return call()
            if (left := deadline - time.monotonic()) <= 0:
                raise _SilenceError
            self._poll(event, min(left, 1))

    def _poll(self, event: int, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self._socket, event)
        return bool(poller.poll(seconds * 1000))


class WebSocketChannel:
    """`peer` completes "the connection to …"."""

    def __init__(self, opened: WebSocket, peer: str) -> None:
        assert opened.sock
        self._peer, self._socket = peer, _SharedSocket(opened.sock)
        self._parser = Protocol(Side.CLIENT, state=State.OPEN, max_size=_LARGEST_MESSAGE, logger=_QUIET)
        self._parsed: deque[frames.Frame] = deque()
        self._sending, self._kind = threading.Lock(), 0

    def send(self, kind: int, data: bytes = b"") -> None:
        message = frames.Frame(frames.Opcode.BINARY, bytes([kind]) + data).serialize(mask=True)
        try:
            with self._sending:
                self._socket.sendall(message)
        except (OSError, ValueError):
            raise self._broken() from None

    def receive(self, seconds: float) -> Frame | None:
        deadline = time.monotonic() + seconds
        try:
            while self._parsed or self._read(deadline):
                frame = self._parsed.popleft()
                if frame.opcode is frames.Opcode.CONT:
                    return Frame(self._kind, bytes(frame.data))
                if frame.opcode is frames.Opcode.BINARY and frame.data:
                    self._kind = frame.data[0]
                    return Frame(self._kind, bytes(frame.data[1:]))
        except _SilenceError:
            return None
        except (OSError, ValueError):
            pass
        raise self._broken()

    def close(self) -> None:
        self._socket.close()

    def _read(self, deadline: float) -> bool:
        """Until there is a frame. Returns False at the connection's end."""
        while not self._parsed:
            if self._parser.state is not State.OPEN or not (data := self._socket.recv(deadline)):
                return False
            self._parser.receive_data(data)
            self._parsed += (one for one in self._parser.events_received() if isinstance(one, frames.Frame))
            if answers := b"".join(self._parser.data_to_send()):
                self._answer(answers)
        return True

    def _answer(self, pongs: bytes) -> None:
        """Only if that takes no waiting. The other end may not read until its own output has been read."""
        if self._sending.acquire(blocking=False):
            try:
                with suppress(OSError):
                    if self._socket.is_writable():
                        self._socket.sendall(pongs)
            finally:
                self._sending.release()

    def _broken(self) -> ChannelError:
        return ChannelError(f"the connection to {self._peer} broke")
