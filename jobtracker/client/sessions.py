"""Sessions through a daemon, each over a WebSocket of its own."""

import json
import time

import websocket

from jobtracker.channels.websocket import WebSocketChannel
from jobtracker.client.http import HttpClient
from jobtracker.domain import errors
from jobtracker.domain.channel import STATUS, Channel, ChannelError, Frame
from jobtracker.domain.errors import DaemonAwayError, TrackerError
from jobtracker.domain.requests.sessions import HEARTBEAT_SECONDS, LARGEST_FRAME, PATH, Session
from jobtracker.domain.states import JobId

_SILENCE_SECONDS = 6 * HEARTBEAT_SECONDS
_REFUSALS = {
    kind.__name__: kind for kind in (errors.UserError, errors.NotFoundError, errors.NotRunningError, errors.DeniedError)
}


class RemoteSessions:
    def __init__(self, daemon: HttpClient) -> None:
        self._daemon = daemon

    def open_session(self, id: JobId, body: Session) -> Channel:
        if len(request := json.dumps(body).encode()) > LARGEST_FRAME:
            raise errors.UserError("The command is too long. Pipe it to `sh` instead.")
        connection, url, headers = self._daemon.for_websocket(PATH.format(id=id))
        try:
            opened = websocket.create_connection(
                url, _SILENCE_SECONDS, socket=connection, header=headers, suppress_origin=True, redirect_limit=0
            )
            opened.send_binary(request)
            channel = _Watched(WebSocketChannel(opened, f"the daemon at {self._daemon.address}"))
            while not (answer := channel.receive(_SILENCE_SECONDS)):
                pass
        except websocket.WebSocketBadStatusException as error:
            connection.close()
            raise TrackerError(
                f"{self._daemon.address} answered with HTTP status {error.status_code}",
                "The daemon must be of this release, and a proxy before it must pass WebSockets on.",
            ) from None
        except (websocket.WebSocketException, OSError, ChannelError):
            connection.close()
            detail = "its reply broke off"
            raise DaemonAwayError(f"Lost the daemon at {self._daemon.address}", "Try again.", detail=detail) from None
        if answer.kind == STATUS:
            channel.close()
            refusal = json.loads(answer.data)
            raise _REFUSALS.get(refusal.get("refusal"), TrackerError)(refusal["error"])
        return channel


class _Watched:
    """Takes a daemon that has missed several heartbeats for gone."""

    def __init__(self, channel: WebSocketChannel) -> None:
        self._channel, self._silent_for = channel, 0.0
        self.send, self.close = channel.send, channel.close

    def receive(self, seconds: float) -> Frame | None:
        began = time.monotonic()
        frame = self._channel.receive(seconds)
        self._silent_for = 0 if frame else self._silent_for + time.monotonic() - began
        if self._silent_for >= _SILENCE_SECONDS:
            raise ChannelError(f"the daemon has been silent for {_SILENCE_SECONDS} s")
        return frame
