"""Find and stop the work of an attempt whose supervisor has been killed."""

import fcntl
import os
import select
import signal
import time
from contextlib import ExitStack, suppress
from functools import partial

from jobtracker.backends.local import processes
from jobtracker.backends.local.ledger import CONTAINER, POD, Entries, Instructions, Ledger, append, attempt_time
from jobtracker.files.archive import Log
from jobtracker.files.home import Home
from jobtracker.files.rationed_log import RationedLog

_SHORTEST_POLL, _LONGEST_POLL = 0.05, 0.5


def find(ledger: Ledger, entries: Entries) -> list[int]:
    """The ids of the attempt's processes that still run."""
    if "ended_at" in entries or not processes.is_of_this_boot(entries.get("since")):
        return []
    if entries.get("tag"):
        is_member = partial(processes.has_tag, entries["tag"])
    else:
        is_member = partial(_is_untagged_member, ledger, entries)
    return processes.family(entries.get("leader"), entries.get("leader_since"), is_member)


def _is_untagged_member(ledger: Ledger, entries: Entries, pid: int) -> bool:
    """For work whose supervisor set no tag: a process belongs to it by its session, or by its environment."""
    with suppress(OSError):
        # A session's id is not given out again while the session has members.
        if os.getsid(pid) == entries.get("leader"):
            return processes.start_of(entries["leader"]) in (None, entries["leader_since"])
    return processes.has_variable(f"JOBTRACKER_RESULT={ledger.result}", pid)


def stop(instructions: Instructions) -> None:
    """Take the supervisor's place for the grace period, which then ends on time even if no reconciler runs."""
    home = Home(instructions["home"])
    key, attempt = instructions["key"], instructions["attempt"]
    ledger = Ledger(home, key, attempt)
    with ExitStack() as stack, suppress(FileNotFoundError):
        descriptor = os.open(ledger.path, os.O_WRONLY | os.O_APPEND)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        entries = ledger.read()[0]
        if not (pids := find(ledger, entries)):
            return
        with suppress(OSError):
            append(descriptor, orphaned=True)
        log = RationedLog(home, Log(home, key, attempt, POD, CONTAINER), instructions["log_cap"])
        stack.callback(log.close)
        # With no reader, a handler that prints before it saves its work would die of SIGPIPE.
        output = processes.reopen_pipe(entries.get("output", 0), pids)
        if output is not None:
            stack.callback(os.close, output)
        processes.terminate(pids)
        began = time.monotonic()
        while pids:
            waited = time.monotonic() - began
            left = instructions["grace"] / 1000 - waited
            if left <= 0:
                processes.signal_all(pids, signal.SIGKILL)
            _copy_for(max(min(waited, left, _LONGEST_POLL), _SHORTEST_POLL), output, log)
            pids = find(ledger, entries)
        _copy_for(_SHORTEST_POLL, output, log)
        with suppress(OSError):
            append(descriptor, stopped_at=attempt_time(entries))
    home.wake_daemon()


def _copy_for(seconds: float, output: int | None, log: RationedLog) -> None:
    """Let `seconds` go by, archiving any output meanwhile."""
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        if output is not None and select.select([output], [], [], left)[0] and (data := os.read(output, 2**16)):
            log.write(data)
        else:
            time.sleep(max(until - time.monotonic(), 0))
