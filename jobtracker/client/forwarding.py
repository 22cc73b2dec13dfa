"""Listen on loopback, and join each connection to a port of a job."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Self

from jobtracker.channels.tcp import tcp_sockets
from jobtracker.client.connection import Connection
from jobtracker.domain.channel import END_OF_INPUT, STATUS, STDIN, Channel, ChannelError
from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.domain.requests.history import JobDetail
from jobtracker.domain.requests.sessions import CONNECTION, PORT, Session
from jobtracker.domain.states import JobId

_READ_BYTES = 2**16
_POLL_SECONDS, _REPEAT_NOTE_SECONDS = 1, 10


class Forwarder:
    """Forwards inside its `with` block. Anyone on a shared machine can reach loopback, so others are turned away."""

    def __init__(
        self,
        connection: Connection,
        job_id: JobId,
        port: int,
        rank: int | None,
        local: int,
        on_note: Callable[[str], None],
    ) -> None:
        self._connection, self._job_id, self._on_note = connection, job_id, on_note
        self._session: Session = {"kind": PORT, "port": port}
        if rank is not None:
            self._session["rank"] = rank
        # A store that this process has opened is for one thread at a time.
        self._turn: AbstractContextManager[object] = nullcontext() if connection.shared_daemon else threading.Lock()
        self._noted_at: dict[str, float] = {}
        connection.sessions.open_session(job_id, self._session).close()
        try:
            self._listener = socket.create_server(("127.0.0.1", local))
        except OSError as error:
            raise UserError(
                f"--local: cannot listen on {local}: {os.strerror(error.errno or 0)}. Leave it out."
            ) from None
        self.local_port: int = self._listener.getsockname()[1]

    def until_job_ends(self, on_poll: Callable[[JobDetail], None]) -> JobDetail:
        with self._connection.outlasting_restarts():
            while True:
                with self._turn:
                    job = self._connection.history.show_job(self._job_id)
                if job["ended_at"]:
                    return job
                on_poll(job)
                time.sleep(_POLL_SECONDS)

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                client, address = self._listener.accept()
                threading.Thread(target=self._serve, args=(client, address), daemon=True).start()
            except OSError:
                # Files may have run out, for a while.
                time.sleep(_POLL_SECONDS)

    def _serve(self, client: socket.socket, address: tuple[str, int]) -> None:
        with client, suppress(OSError):
            if not _is_own(address, client.getsockname()):
                return self._note("a connection from another user was refused")
            try:
                with self._turn:
                    channel = self._connection.sessions.open_session(
                        self._job_id, {**self._session, "kind": CONNECTION}
                    )
                with closing(channel):
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_inwards, args=(client, channel), daemon=True).start()
                    self._outwards(channel, client)
            except TrackerError as error:
                self._note(f"a connection was dropped: {error}")
            # This also wakes the thread that reads it.
            client.shutdown(socket.SHUT_RDWR)
        return None

    def _outwards(self, channel: Channel, client: socket.socket) -> None:
        while (frame := channel.receive(_POLL_SECONDS)) is None or frame.kind != STATUS:
            client.sendall(frame.data if frame else b"")
        if error := json.loads(frame.data).get("error"):
            raise TrackerError(error)

    def _note(self, text: str) -> None:
        if time.monotonic() > self._noted_at.get(text, -_REPEAT_NOTE_SECONDS) + _REPEAT_NOTE_SECONDS:
            self._noted_at[text] = time.monotonic()
            self._on_note(text)


def _inwards(client: socket.socket, channel: Channel) -> None:
    with suppress(ChannelError):
        with suppress(OSError):
            while data := client.recv(_READ_BYTES):
                channel.send(STDIN, data)
        channel.send(END_OF_INPUT)


def _is_own(address: tuple[str, int], listening: tuple[str, int]) -> bool:
    """Whether the socket at the other end is this user's. One that has been closed already shows no user."""
    ends = (one for one in tcp_sockets() if (one.address, one.peer) == (address, listening) and one.inode)
    return any(one.uid == os.geteuid() for one in ends)
