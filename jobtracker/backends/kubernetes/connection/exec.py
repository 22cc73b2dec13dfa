"""Run a program in a running container, or reach a pod's port. These need `pods/exec` and `pods/portforward`."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.channels.websocket import WebSocketChannel
from jobtracker.domain.channel import END_OF_INPUT, STATUS, STDIN, STDOUT, ChannelError, Frame, Status, status_frame
from jobtracker.domain.facts import Wait
from jobtracker.domain.states import Reason

# Only the first can pass on the end of an input. It is there from Kubernetes 1.30.
_V5, _V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
_SILENCE_SECONDS = 10
_PORT_DATA, _PORT_BYTES = 0, 2
# A forwarded port cannot be told that its client has finished sending. It is closed once it is then this long silent.
_HALF_CLOSED_SECONDS = 30


class PodChannel:
    """To a program in a container. A refusal to start it is an ApiError, and an unreachable server a BlockedError."""

    def __init__(self, api: Api, pod: str, container: str, command: Sequence[str], *, terminal: bool = False) -> None:
        streams = ("stdin", "stdout", "tty" if terminal else "stderr")
        query = [("container", container), *((name, "true") for name in streams), *(("command", w) for w in command)]
        opened = api.websocket("pods", f"{pod}/exec", query, [_V5, _V4], _SILENCE_SECONDS)
        self.can_end_input = opened.getsubprotocol() != _V4
        self._channel = WebSocketChannel(opened, f"the pod {pod}")
        self._status = b""

    def send(self, kind: int, data: bytes = b"") -> None:
        if kind != END_OF_INPUT:
            self._channel.send(kind, data)
        elif self.can_end_input:
            self._channel.send(kind, bytes([STDIN]))

    def receive(self, seconds: float) -> Frame | None:
        while (frame := self._channel.receive(seconds)) and (frame.kind == STATUS or not frame.data):
            self._status += frame.data
            try:
                return status_frame(_simplified(json.loads(self._status)))
            except ValueError:
                # More of it is to come.
                continue
        return frame

    def close(self) -> None:
        self._channel.close()


def _simplified(status: dict[str, object]) -> Status:
    match status:
        case {"status": "Success"}:
            return {"exit_code": 0}
        case {"details": {"causes": [{"reason": "ExitCode", "message": str(code)}]}} if code.isdecimal():
            return {"exit_code": int(code)}
    # The runtime's own words come last, after several layers of "failed to".
    return {"error": str(status.get("message"))[-300:].rpartition("container process: ")[2]}


class PortChannel:
    """One connection to a port of a pod. It raises as `PodChannel` does."""

    def __init__(self, api: Api, pod: str, port: int) -> None:
        opened = api.websocket("pods", f"{pod}/portforward", [("ports", str(port))], [_V4], _SILENCE_SECONDS)
        self._channel, self._port = WebSocketChannel(opened, f"the pod {pod}"), port
        # Each of the two streams begins with the port's number.
        self._begun: set[int] = set()
        self._close_at = math.inf

    def send(self, kind: int, data: bytes = b"") -> None:
        if kind == STDIN:
            self._channel.send(_PORT_DATA, data)
        elif kind == END_OF_INPUT:
            self._close_at = time.monotonic() + _HALF_CLOSED_SECONDS

    def receive(self, seconds: float) -> Frame | None:
        try:
            while frame := self._channel.receive(seconds):
                data = frame.data if frame.kind in self._begun else frame.data[_PORT_BYTES:]
                self._begun.add(frame.kind)
                if data and frame.kind == _PORT_DATA:
                    self._close_at = max(self._close_at, time.monotonic() + _HALF_CLOSED_SECONDS)
                    return Frame(STDOUT, data)
                if b"connection refused" in data:
                    return status_frame({"error": f"Nothing in the job listens on port {self._port}."})
                if data:
                    return status_frame({"error": data.decode(errors="replace")[-300:]})
        except ChannelError:
            # This is also how an ordinary end comes.
            return status_frame({"exit_code": 0})
        return status_frame({"exit_code": 0}) if time.monotonic() > self._close_at else None

    def close(self) -> None:
        self._channel.close()


class Completed(NamedTuple):
    output: bytes
    # What went wrong, or None if the program exited with 0.
    failure: str | None


def run(
    api: Api, pod: str, container: str, command: list[str], *, seconds: float = math.inf, most: float = math.inf
) -> Completed:
    """Wait for the command to end. A refusal is an ApiError, and a broken connection a BlockedError.

    The connection is broken off once the command has gone on for `seconds`, or has printed more than `most` bytes.
    """
    output, deadline = b"", time.monotonic() + seconds
    try:
        with closing(PodChannel(api, pod, container, command)) as channel:
            while len(output) <= most and time.monotonic() < deadline and (frame := channel.receive(_SILENCE_SECONDS)):
                if frame.kind == STATUS:
                    status: Status = json.loads(frame.data)
                    code = status.get("exit_code")
                    return Completed(output, None if code == 0 else status.get("error") or f"exit code {code}")
                output += frame.data if frame.kind == STDOUT else b""
    except ChannelError:
        pass
    raise BlockedError(Wait(Reason.STARTING, f"the connection into the pod {pod} broke"))
