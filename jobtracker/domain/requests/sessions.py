"""The request that reaches into a running job. Its answer is a channel, so a daemon serves it as a WebSocket."""

from typing import Annotated, Protocol, Required, TypedDict

from jobtracker.domain.channel import Channel
from jobtracker.domain.requests import Schema, ShortText
from jobtracker.domain.states import JobId

PATH = "/v1/jobs/{id}/session"
# `PORT` only checks and records, and each `CONNECTION` to that port is then a session. `run` uses two more: the
# values of `Spec.attached`.
EXEC, SHELL, PORT, CONNECTION = "exec", "shell", "port", "connection"
# A daemon sends an empty frame after this much silence, which keeps proxies open and shows when either end has gone.
HEARTBEAT_SECONDS = 10
LARGEST_FRAME = 2**20

_Side = Annotated[int, Schema(ge=0, le=10_000)]


class TerminalJson(TypedDict):
    name: ShortText
    rows: _Side
    columns: _Side


class Session(TypedDict, total=False):
    kind: Required[ShortText]
    rank: int
    command: list[str]
    port: int
    terminal: TerminalJson
    # The attempt that it must be, if it matters.
    attempt: int


class SessionRequests(Protocol):
    def open_session(self, id: JobId, body: Session) -> Channel:
        """Only for the job's owner and admins. It is recorded as an event, without its command or content."""
