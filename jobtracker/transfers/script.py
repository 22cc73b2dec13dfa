"""One run of a script inside a job: feed it, read it, and learn how it ended."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Self

from jobtracker.domain.channel import END_OF_INPUT, STATUS, STDERR, STDIN, STDOUT, Channel, ChannelError, Status

# Starts `sh -c SCRIPT sh ARGUMENTS…` in one pod's working folder.
Shell = Callable[[str, Sequence[str]], Channel]

NOT_FOUND = 127
_SILENCE_SECONDS = 60
_KEPT_OF_ERRORS = 300
_LONGEST_RECORD = 2**14


class ScriptError(Exception):
    """The script failed. It has no `code` if it could not be started."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Script:
    """A broken connection raises ChannelError. The job's own programs may be at the other end, and may lie."""

    def __init__(self, shell: Shell, script: str, *arguments: str) -> None:
        # The job's own PATH may lack the usual folders.
        self._channel = shell(f"PATH=/usr/bin:/bin:$PATH:/jobtracker/tools\n{script}", arguments)
        self.can_end_input: bool = getattr(self._channel, "can_end_input", True)
        self._output, self._errors = b"", b""
        self._status: Status | None = None
        self._failure: Exception | None = None
        self._active_at = time.monotonic()

    def feed(self, pieces: Iterable[bytes]) -> None:
        """Send its input from another thread, since it may not read on until its output has been read."""

        def send() -> None:
            try:
                with suppress(ChannelError):
                    for piece in pieces:
                        self._channel.send(STDIN, piece)
                        self._active_at = time.monotonic()
                    self._channel.send(END_OF_INPUT)
            except Exception as error:
                self._failure = error
                self._channel.close()

        threading.Thread(target=send, daemon=True).start()

    def read(self, most: int) -> bytes:
        """Some of its output, or nothing at its end."""
        while not self._output and self._status is None:
            self._receive()
        data, self._output = self._output[:most], self._output[most:]
        return data

    def record(self, end: bytes = b"\n") -> bytes | None:
        """Its output up to the next `end`. None once there is no more."""
        while end not in self._output and self._status is None:
            if len(self._output) > _LONGEST_RECORD:
                raise ScriptError("it printed something unexpected")
            self._receive()
        record, found, self._output = self._output.partition(end)
        return record if found else None

    def finish(self) -> None:
        """Wait for its end, and raise ScriptError unless it succeeded."""
        while self.read(_LONGEST_RECORD):
            pass
        assert self._status is not None
        if (code := self._status.get("exit_code")) != 0:
            words = self._errors.decode(errors="replace").strip().partition("\n")[0]
            raise ScriptError(self._status.get("error") or words or f"it ended with exit code {code}", code)

    def _receive(self) -> None:
        try:
            frame = self._channel.receive(1)
        except ChannelError as error:
            raise self._failure or error from None
        if frame is None:
            if time.monotonic() > self._active_at + _SILENCE_SECONDS:
                raise ChannelError(f"nothing was heard for {_SILENCE_SECONDS} s")
            return
        self._active_at = time.monotonic()
        if frame.kind == STDOUT:
            self._output += frame.data
        elif frame.kind == STDERR:
            self._errors = (self._errors + frame.data)[:_KEPT_OF_ERRORS]
        elif frame.kind == STATUS:
            self._status = json.loads(frame.data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()


def run(shell: Shell, script: str, *arguments: str) -> None:
    with Script(shell, script, *arguments) as running:
        running.finish()
