"""The way into a running pod's main container, for sessions."""

import re
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection import exec
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.observing.cache import is_finished
from jobtracker.backends.kubernetes.rendering import wrapper
from jobtracker.backends.kubernetes.rendering.scripts import SH
from jobtracker.domain.channel import (
    END_OF_INPUT,
    RESIZE,
    STATUS,
    STDOUT,
    Channel,
    ChannelError,
    Frame,
    Terminal,
    resize_data,
    status_frame,
)
from jobtracker.domain.errors import NotRunningError, TrackerError
from jobtracker.domain.facts import Pod
from jobtracker.domain.podspec import WORK_PATH, container_named

# Says which process it is, so that it can be hung up on: the runtime leaves a program running when its client has gone.
# The shell stays, since containerd ends a program's input once nothing has its output open, as in `sh -c 'cat >file'`.
_START = 'echo jobtracker:$$; (exec "$@"); exit $?'
_START_ON_TERMINAL = 'echo jobtracker:$$; export TERM="$1"; stty rows $2 cols $3 2>/dev/null; shift 3; exec "$@"'
# It need not be the first line: on a terminal, the warnings of the loader and the shell come before it.
_OWN_PID = re.compile(rb"jobtracker:(\d+)\r?\n")
_START_SECONDS, _MOST_BEFORE_PID = 30, 2**16
_HANG_UP = "kill -HUP -$1 || kill -HUP $1"
_NO_END_OF_INPUT = "This cluster cannot pass on the end of an input. That needs Kubernetes 1.30 or newer."


class PodEntrance:
    """See `Entrance`."""

    work = WORK_PATH

    def __init__(self, api: Api, pod: Pod, variables: Mapping[str, str], within: Sequence[str] = ()) -> None:
        self._api, self._pod, self.within = api, pod, within
        self._exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in variables.items())
        with self._refusals("pods"):
            found, _ = api.list_all("pods", fieldSelector=f"metadata.name={pod.name}")
        if not found or is_finished(found[0]):
            raise NotRunningError(f"The pod {pod.name} has just ended", "See `jobtracker show`.")
        self._own_shell = wrapper.wrapper_shell(found[0], pod.main)
        main = container_named(found[0]["spec"], pod.main)
        words = [*main.get("command", ())[4 if self._own_shell else 0 :], *main.get("args", ())]
        self.program: Sequence[str] = [word.replace("$$", "$") for word in words]

    def start(self, command: Sequence[str], terminal: Terminal | None = None) -> Channel:
        """A pod with no wrapper may have no shell either, so there a plain command is started as it is."""
        if not (self._own_shell or terminal):
            return _Session(self._exec(command, terminal), None)
        script = self._exports + (_START_ON_TERMINAL if terminal else _START)
        channel = self._exec([self._own_shell or SH, "-c", script, "sh", *map(str, terminal or ()), *command], terminal)
        session = _Session(channel, self._hang_up)
        # A terminal's echo of the input could split the process id. Other input must not be held back: if its end comes
        # just as the program exits, the API server can lose the exit code, and then it reports a success.
        if terminal:
            channel.send(RESIZE, resize_data(terminal.rows, terminal.columns))
            session.await_start()
        return session

    def start_script(self, script: str, arguments: Sequence[str], terminal: Terminal | None = None) -> Channel:
        return self.start([self._own_shell or SH, "-c", script, "sh", *arguments], terminal)

    def connect(self, port: int) -> Channel:
        with self._refusals("pods/portforward"):
            return exec.PortChannel(self._api, self._pod.name, port)

    def _exec(self, command: Sequence[str], terminal: Terminal | None) -> exec.PodChannel:
        with self._refusals("pods/exec"):
            return exec.PodChannel(self._api, self._pod.name, self._pod.main, command, terminal=terminal is not None)

    def _hang_up(self, pid: int) -> None:
        with suppress(ApiError, BlockedError):
            exec.run(self._api, self._pod.name, self._pod.main, [self._own_shell or SH, "-c", _HANG_UP, "sh", str(pid)])

    @contextmanager
    def _refusals(self, permission: str) -> Iterator[None]:
        try:
            yield
        except BlockedError as error:
            raise TrackerError(f"Cannot use the cluster: {error}", "`jobtracker doctor` checks the set-up.") from None
        except ApiError as error:
            remedy = f"This needs the permission {permission}, and WebSockets; `jobtracker doctor` checks the first."
            raise TrackerError(
                f"The cluster refused: {error}", remedy if error.status == 403 else "Try again."
            ) from None


class _Session:
    """With `hang_up`, the program first prints its process id."""

    def __init__(self, channel: exec.PodChannel, hang_up: Callable[[int], None] | None) -> None:
        self._channel, self._hang_up = channel, hang_up
        self._had_input = self._is_stuck = False
        self._early: deque[Frame] = deque()
        self._pid: int | None = None
        self._is_starting, self._starting = hang_up is not None, threading.Lock()

    def await_start(self) -> None:
        with self._starting:
            if self._is_starting:
                self._is_starting = False
                self._pid = self._read_pid()

    def _read_pid(self) -> int | None:
        """None if the session has ended without one. `receive` then says how."""
        output, deadline = b"", time.monotonic() + _START_SECONDS
        with suppress(ChannelError):
            while not (found := _OWN_PID.search(output)):
                frame = self._channel.receive(deadline - time.monotonic())
                if frame is None or len(output) + sum(len(one.data) for one in self._early) > _MOST_BEFORE_PID:
                    frame = status_frame({"error": "The pod's shell did not start."})
                if frame.kind == STDOUT:
                    output += frame.data
                else:
                    self._early.append(frame)
                if frame.kind == STATUS:
                    break
        if rest := _OWN_PID.sub(b"", output, count=1):
            self._early.appendleft(Frame(STDOUT, rest))
        return int(found[1]) if found else None

    def send(self, kind: int, data: bytes = b"") -> None:
        self._is_stuck |= kind == END_OF_INPUT and self._had_input and not self._channel.can_end_input
        self._had_input |= kind != RESIZE and bool(data)
        self._channel.send(kind, data)

    def receive(self, seconds: float) -> Frame | None:
        self.await_start()
        frame = self._early.popleft() if self._early else self._channel.receive(seconds)
        if frame is None and self._is_stuck:
            return status_frame({"error": _NO_END_OF_INPUT})
        if frame and frame.kind == STATUS:
            self._pid = None
        return frame

    def close(self) -> None:
        self.await_start()
        self._channel.close()
        pid, self._pid = self._pid, None
        if self._hang_up and pid:
            self._hang_up(pid)
