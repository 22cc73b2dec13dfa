"""The WebSocket of a session: the request as its first message, a frame that answers it, and then frames both ways."""

import asyncio
import json
import sqlite3
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from anyio.to_thread import run_sync
from pydantic import TypeAdapter, ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from jobtracker.domain.channel import STATUS, STDOUT, Channel, ChannelError, Frame, status_frame
from jobtracker.domain.errors import DeniedError, TrackerError, UserError
from jobtracker.domain.requests.sessions import HEARTBEAT_SECONDS, PATH, Session
from jobtracker.domain.states import JobId
from jobtracker.formats.values import describe, dotted
from jobtracker.reconcile.metrics import Refusal
from jobtracker.service.context import Context
from jobtracker.service.sessions import SessionService
from jobtracker.store.connection import explain
from jobtracker.web.handling import sender_of
from jobtracker.web.models import JsonBody, annotation_of
from jobtracker.web.protocol import IDLE_SECONDS
from jobtracker.web.state import BadTokenError, Listener

_T = TypeVar("_T")
_MOST_FOR_A_USER = 128
_NOTHING = Frame(STDOUT, b"")
_GONE = (WebSocketDisconnect, RuntimeError, OSError, KeyError)


async def serve_session(socket: WebSocket) -> None:
    with suppress(*_GONE):
        await socket.accept()
        try:
            context = await _identify(socket)
            open_now: Counter[str] = socket.state.turns.sessions
            if open_now[context.caller_name] >= _MOST_FOR_A_USER:
                raise TrackerError(f"You have {_MOST_FOR_A_USER} sessions open", "Close some of them.")
            open_now[context.caller_name] += 1
            try:
                await _relay(socket, await _open(socket, context))
            finally:
                open_now[context.caller_name] -= 1
        except (TrackerError, sqlite3.Error) as error:
            await _refuse(socket, error)


async def _identify(socket: WebSocket) -> Context:
    state, authorization = socket.state, socket.headers.get("Authorization", "")
    async with state.turns.to_identify:
        context: Context = await run_sync(state.server_state.context_for, state.listener, state.peer_uid, authorization)
    state.context = context
    if state.listener is Listener.TCP_READ_ONLY:
        raise DeniedError("`jobtracker web` only reads. Use the daemon's server.listen to reach into jobs.")
    return context


async def _open(socket: WebSocket, context: Context) -> Channel:
    try:
        request = await asyncio.wait_for(socket.receive_bytes(), IDLE_SECONDS)
        body: Session = TypeAdapter(annotation_of(Session, JsonBody)).validate_json(request)
    except ValidationError as invalid:
        location, problem = describe(invalid.errors()[0])
        raise UserError(f"{dotted(location) or 'The request'}: {problem}") from None

    def open_session() -> Channel:
        with closing(context):
            return SessionService(context).open_session(JobId.parse(socket.path_params["id"]), body)

    return await run_sync(open_session)


async def _refuse(socket: WebSocket, error: Exception) -> None:
    state, what = socket.state.server_state, f"GET {PATH}"
    if isinstance(error, sqlite3.Error):
        error = explain(error, state.home.database)
    if isinstance(error, BadTokenError):
        state.refusals.record(
            Refusal.TOKEN, sender_of(socket)._replace(user=error.verdict.user), what, error.verdict.objection
        )
    elif isinstance(error, DeniedError):
        state.refusals.record(Refusal.DENIED, sender_of(socket), what, str(error))
    await _send(socket, Frame(STATUS, json.dumps({"error": str(error), "refusal": type(error).__name__}).encode()))
    await socket.close()


async def _relay(socket: WebSocket, channel: Channel) -> None:
    async def inwards() -> None:
        with suppress(*_GONE):
            while message := await socket.receive_bytes():
                # How the program ended is for the other direction to say.
                with suppress(ChannelError):
                    await _in_thread(lambda: channel.send(message[0], message[1:]))

    async def outwards() -> None:
        with suppress(*_GONE):
            frame = _NOTHING
            await _send(socket, frame)
            while frame.kind != STATUS:
                try:
                    frame = await _in_thread(lambda: channel.receive(HEARTBEAT_SECONDS) or _NOTHING)
                except TrackerError as error:
                    frame = status_frame({"error": str(error)})
                await _send(socket, frame)
            # The client closes first. Input of its that is still on the way would otherwise reset the connection.
            await asyncio.sleep(IDLE_SECONDS)

    tasks = [asyncio.create_task(direction()) for direction in (inwards, outwards)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await run_sync(channel.close)


async def _in_thread(work: Callable[[], _T]) -> _T:
    """Closing the channel ends the thread."""
    return await run_sync(work, abandon_on_cancel=True)


async def _send(socket: WebSocket, frame: Frame) -> None:
    await socket.send_bytes(bytes([frame.kind]) + frame.data)
