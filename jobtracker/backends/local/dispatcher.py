"""Hands each line of `Instructions` on standard input to a supervisor: one that is idle, or else a new fork.

Both are far quicker than starting Python for each job. Supervisors end once they are idle and this process has ended.
"""

import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from jobtracker.backends.local import orphans, processes
from jobtracker.backends.local.ledger import READY
from jobtracker.backends.local.supervisor import Supervisor

_MOST_IDLE = 4


def serve() -> None:
    """The dispatcher process's main function. It returns when standard input is closed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.write(1, READY)
    channels: dict[int, socket.socket] = {}
    for line in sys.stdin.buffer:
        # A line that gets lost here leaves its attempt unclaimed, so the reconciler sends it again.
        with suppress(OSError):
            channel = _take_idle(channels) or _fork(channels)
            channel.sendall(line)


def _take_idle(channels: dict[int, socket.socket]) -> socket.socket | None:
    """A supervisor sends one byte when it is idle. Channels to dead ones, and to surplus idle ones, are closed."""
    poller = select.poll()
    for descriptor in channels:
        poller.register(descriptor, select.POLLIN)
    idle: list[socket.socket] = []
    for descriptor, happened in poller.poll(0):
        if happened == select.POLLIN and len(idle) < _MOST_IDLE:
            idle.append(channels[descriptor])
        else:
            channels.pop(descriptor).close()
    return idle[0] if idle and idle[0].recv(1) else None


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
