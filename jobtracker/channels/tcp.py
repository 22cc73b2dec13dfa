"""A channel to a TCP port on this machine, and who has this machine's TCP sockets."""

import select
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from sys import byteorder
from typing import NamedTuple

from jobtracker.domain.channel import END_OF_INPUT, STDIN, STDOUT, ChannelError, Frame, status_frame

_READ_BYTES = 2**16
_LISTENING = "0A"


class TcpChannel:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        self._socket = connection

    def send(self, kind: int, data: bytes = b"") -> None:
        try:
            if kind == STDIN:
                self._socket.sendall(data)
            elif kind == END_OF_INPUT:
                self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            raise ChannelError("the connection to the port broke") from None

    def receive(self, seconds: float) -> Frame | None:
        try:
            poller = select.poll()
            poller.register(self._socket, select.POLLIN)
            if not poller.poll(seconds * 1000):
                return None
            data = self._socket.recv(_READ_BYTES)
        except (OSError, ValueError):
            raise ChannelError("the connection to the port broke") from None
        return Frame(STDOUT, data) if data else status_frame({"exit_code": 0})

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class TcpSocket(NamedTuple):
    """A row of /proc/net/tcp. One that is being closed has no `inode`, and then its `uid` means nothing."""

    address: tuple[str, int]
    peer: tuple[str, int]
    is_listening: bool
    uid: int
    inode: int


def tcp_sockets() -> Iterator[TcpSocket]:
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            for fields in map(str.split, file.readlines()[1:]):
                own, peer = map(_address, fields[1:3])
                yield TcpSocket(own, peer, fields[3] == _LISTENING, int(fields[7]), int(fields[9]))


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.partition(":")
    words = (int(host[at : at + 8], 16).to_bytes(4, byteorder) for at in range(0, len(host), 8))
    address = ip_address(b"".join(words))
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)
