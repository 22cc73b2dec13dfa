"""Run one of Slurm's commands, and tell of any failure as it would."""

import gc
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NoReturn

from jobtracker.client.connection import Connection
from jobtracker.client.unattended import revive
from jobtracker.domain.errors import describe_failure
from jobtracker.slurm.errors import SlurmError, note, say

Main = Callable[[Connection, list[str]], int]
_INTERRUPTED = 130
_POLLED = ("squeue", "sacct")


def run(
    command: str, words: list[str], home: str | None = None, config: str | None = None, main: Main | None = None
) -> NoReturn:
    """`main` is by default that of the command's module."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _call(main or import_module(f"jobtracker.slurm.{command}").main, command, words, home, config)
    except BrokenPipeError:
        code = 0
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except SlurmError as failure:
        say(*failure.lines)
        code = failure.code
    except Exception as failure:
        if os.environ.get("JOBTRACKER_DEBUG"):
            raise
        say(f"{command}: error: {describe_failure(failure)}")
        code = 1
    # Python would try again to write what it could not, and search all that was imported for garbage.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()
    sys.exit(code)


def _call(main: Main, command: str, words: list[str], home: str | None, config: str | None) -> int:
    connection = Connection(home, config, on_note=partial(note, command))
    try:
        with connection.for_one_command():
            code = main(connection, words)
            if command in _POLLED:
                revive(connection)
            return code
    finally:
        if sys.stdout:
            sys.stdout.flush()
