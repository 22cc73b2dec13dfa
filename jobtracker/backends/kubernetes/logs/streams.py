"""Requests for one container run's log. Each is answered from the file that the kubelet is writing at that moment."""

import queue
import threading
from collections.abc import Generator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import urllib3

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import CONNECTION_ERRORS, Api, ApiError
from jobtracker.backends.kubernetes.logs.stamps import LINE_STAMP, LONGEST_STAMP, first_stamp
from jobtracker.backends.kubernetes.logs.transcript import UnstampedError

READ_ERRORS = (ApiError, BlockedError, UnstampedError, *CONNECTION_ERRORS)
CHUNK = 2**16
_READ_SILENCE, _FOLLOW_SILENCE = 15, 3600
_LONGEST_OPENING = 2**20


class RemoteLog(NamedTuple):
    """A container's log at the kubelet. With `previous`, that of the run before its current one."""

    api: Api
    pod: str
    container: str
    previous: bool = False

    def open(self, since: str | None = None, *, follow: bool = False, **query: str) -> urllib3.BaseHTTPResponse:
        """Request it with stamps, from the time `since` or from the start of the current file."""
        query |= {"container": self.container, "timestamps": "true"}
        query |= {flag: "true" for flag, wanted in (("follow", follow), ("previous", self.previous)) if wanted}
        query |= {"sinceTime": since} if since else {}
        return self.api.stream("pods", f"{self.pod}/log", query, _FOLLOW_SILENCE if follow else _READ_SILENCE)

    def head(self, **query: str) -> bytes:
        """The stamp of the current file's first line. Empty if the file is."""
        reply = self.open(follow=False, limitBytes=str(LONGEST_STAMP), **query)
        text = b"".join(reply.stream(CHUNK))
        reply.release_conn()
        if text and not first_stamp(text):
            raise UnstampedError(text.decode(errors="replace"))
        return first_stamp(text)

    def tail(self) -> bytes:
        """The stamp of the current file's last line. Empty if the file is."""
        return self.head(tailLines="1")


class Stream:
    """A followed log, which another thread can cut off."""

    def __init__(self, remote: RemoteLog, since: str | None = None) -> None:
        self._remote, self._since = remote, since
        self.reply: urllib3.BaseHTTPResponse | None = None
        self.is_cut = False

    def chunks(self) -> Generator[bytes, None, None]:
        """Open it and yield what comes. This returns if the server ends the stream, and raises if it is cut."""
        self.reply = self._remote.open(self._since, follow=True)
        try:
            chunks = self.reply.stream(CHUNK)
            while not self.is_cut and (chunk := next(chunks, None)) is not None:
                yield chunk
        finally:
            self.reply.close()
        if self.is_cut:
            raise ConnectionAbortedError

    def cut(self) -> None:
        """Make `chunks` raise, even while it waits for data."""
        self.is_cut = True
        if self.reply:
            with suppress(ValueError, RuntimeError, OSError):
                self.reply.shutdown()


class StandbyStream(Stream):
    """A stream that is opened before it is needed: the kubelet serves a rotated file only to those who have it open.

    A thread reads up to its second line, by which the file can be recognised. The rest waits at the server.
    """

    def __init__(self, remote: RemoteLog) -> None:
        super().__init__(remote)
        self._opening = b""
        self._rest = super().chunks()
        self._early: queue.SimpleQueue[bytes | Exception | None] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read_opening, daemon=True)
        self._reader.start()

    @property
    def stamps(self) -> list[bytes]:
        """The stamps of its first two lines, as far as they have come."""
        return [match[0] for match in islice(LINE_STAMP.finditer(self._opening), 2)]

    @property
    def first_line(self) -> bytes:
        """Its first line as far as it has come, without the stamp."""
        _, _, text = self._opening.partition(b" ")
        line, newline, _ = text.partition(b"\n")
        return line + newline

    def await_opening(self, seconds: float) -> None:
        """Wait at most this long for its first two lines."""
        self._reader.join(seconds)

    def chunks(self) -> Generator[bytes, None, None]:
        while (item := self._early.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
        yield from self._rest
        if self.is_cut:
            raise ConnectionAbortedError

    def cut(self) -> None:
        super().cut()
        self._early.put(ConnectionAbortedError())
        # A thread that is reading it just now will close it.
        with suppress(ValueError):
            self._rest.close()

    def _read_opening(self) -> None:
        try:
            for chunk in self._rest:
                self._opening += chunk
                self._early.put(chunk)
                if len(self.stamps) == 2 or len(self._opening) > _LONGEST_OPENING:
                    break
        except READ_ERRORS as error:
            self._early.put(error)
        finally:
            self._early.put(None)
