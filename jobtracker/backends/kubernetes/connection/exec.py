"""Run a program in a running container. This needs the permission `pods/exec`."""

import json
from contextlib import closing
from typing import NamedTuple

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.domain.facts import Wait
from jobtracker.domain.states import Reason

# Each frame begins with the number of its channel.
_PROTOCOL, _STDOUT, _STATUS = "v4.channel.k8s.io", b"\1", b"\3"
_SILENCE_SECONDS = 10


class Completed(NamedTuple):
    output: bytes
    # The runtime's message, or None if the program exited with 0.
    failure: str | None


def run(api: Api, pod: str, container: str, command: list[str]) -> Completed:
    """Wait for the command to end. A refusal is an ApiError, and a broken connection a BlockedError."""
    from websocket import WebSocketException

    query = [("container", container), ("stdout", "true"), *(("command", word) for word in command)]
    output = b""
    try:
        with closing(api.websocket("pods", f"{pod}/exec", query, _PROTOCOL, _SILENCE_SECONDS)) as socket:
            while (frame := socket.recv_data()[1])[:1] != _STATUS:
                if frame[:1] == _STDOUT:
                    output += frame[1:]
            status = json.loads(frame[1:])
    except (WebSocketException, OSError, ValueError):
        raise BlockedError(Wait(Reason.STARTING, f"the connection into the pod {pod} broke")) from None
    return Completed(output, None if status.get("status") == "Success" else str(status.get("message"))[:300])
