"""Hands each line of `Instructions` on standard input to a supervisor: one that is idle, or else a new fork.

Both are far quicker than starting Python for each job. A few idle supervisors are kept, until this process ends.
"""

import json
import os
import select
import signal
import socket
from collections.abc import Iterator
from contextlib import suppress

from jobtracker.backends.local import orphans, processes
from jobtracker.backends.local.ledger import READY
from jobtracker.backends.local.supervisor import Supervisor

MOST_IDLE = 4
_PAUSE_SECONDS = 2


def serve() -> None:
    """The dispatcher process's main function. It returns when standard input is closed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.write(1, READY)
    channels: dict[int, socket.socket] = {}
    for line in _lines():
        # A line that gets lost here leaves its attempt unclaimed, so the reconciler sends it again.
        with suppress(OSError):
            idle = _keep_idle(channels)
            if line:
                channel = idle[0] if idle and idle[0].recv(1) else _fork(channels)
                channel.sendall(line)


def _lines() -> Iterator[bytes | None]:
    """Those of standard input, and None for each pause. A buffered reader would hide lines from `select`."""
    rest = b""
    while True:
        if not select.select([0], [], [], _PAUSE_SECONDS)[0]:
            yield None
        elif data := os.read(0, 2**16):
            *lines, rest = (rest + data).split(b"\n")
            yield from (line + b"\n" for line in lines)
        else:
            return


def _keep_idle(channels: dict[int, socket.socket]) -> list[socket.socket]:
    """A supervisor sends one byte when it is idle. Channels to dead ones, and to surplus idle ones, are closed."""
    poller = select.poll()
    for descriptor in channels:
        poller.register(descriptor, select.POLLIN)
    idle: list[socket.socket] = []
    for descriptor, happened in poller.poll(0):
        if happened == select.POLLIN and len(idle) < MOST_IDLE:
            idle.append(channels[descriptor])
        else:
            channels.pop(descriptor).close()
    return idle


def _fork(channels: dict[int, socket.socket]) -> socket.socket:
    """Start a supervisor process, and return the channel to it."""
    ours, theirs = socket.socketpair()
    with theirs:
        if os.fork() == 0:
            try:
                for channel in (ours, *channels.values()):
                    channel.close()
                _detach()
                for instructions in map(json.loads, theirs.makefile("rb")):
                    if instructions.get("orphaned"):
                        orphans.stop(instructions)
                    else:
                        Supervisor(instructions).run()
                    theirs.sendall(b".")
            finally:
                os._exit(0)
    channels[ours.fileno()] = ours
    return ours


def _detach() -> None:
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(nowhere, standard)
    os.close(nowhere)
    # Whatever the work leaves behind becomes this process's child, and so can be found and stopped.
    processes.adopt_orphans(True)
