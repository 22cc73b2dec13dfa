"""Tell a process from a later one that has the same id, and find what a job has left running.

While its supervisor lives, all of an attempt's processes are the supervisor's descendants. Once it has been killed,
they are known by a tag: a random value for the limit on file locks, which Linux no longer enforces. Every child
inherits that, whatever becomes of its parent, session, environment and open files.
"""

import ctypes
import os
import re
import resource
import signal
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_RLIMIT_LOCKS = 10
_PR_SET_CHILD_SUBREAPER = 36
_MOST_LISTINGS = 20
_MPI_LAUNCHERS = (b"mpirun", b"mpiexec", b"orterun", b"prterun")


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int
    start: str
    has_ended: bool
    is_stopped: bool
    name: bytes
    # A bit for each signal that it has a handler for.
    handled: int


@cache
def _boot() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def _read(pid: int) -> _Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            head, _, rest = file.read().rpartition(b")")
    except OSError:
        return None
    fields = rest.split()
    # The fields are those of proc_pid_stat(5), from the third: state, parent, group, session, ...
    # A process whose first thread has ended shows as a zombie while its other threads run.
    has_ended = fields[0] == b"Z" and int(fields[17]) <= 1
    start = f"{_boot()}/{int(fields[19])}"
    parent, session, is_stopped = int(fields[1]), int(fields[3]), fields[0] == b"T"
    return _Process(pid, parent, session, start, has_ended, is_stopped, head.partition(b"(")[2], int(fields[31]))


def _living() -> Iterator[_Process]:
    """Every process. It lists again until nothing is new, as one can fork and end before it is read."""
    listed: set[str] = set()
    for _ in range(_MOST_LISTINGS):
        if not (new := set(os.listdir("/proc")) - listed):
            return
        listed |= new
        processes = (_read(int(name)) for name in new if name.isdecimal())
        yield from (process for process in processes if process and not process.has_ended)


def start_of(pid: int) -> str | None:
    """`BOOT_ID/TICKS`, which differs for a later process with the same id. None if there is no such process."""
    process = _read(pid)
    return process.start if process else None


def is_of_this_boot(start: str | None) -> bool:
    return bool(start and start.startswith(_boot()))


def uptime_at(start: str) -> int:
    """The machine's uptime, in milliseconds, at a start that `start_of` gave."""
    return int(start.rpartition("/")[2]) * 1000 // os.sysconf("SC_CLK_TCK")


def adopt_orphans(adopt: bool) -> None:
    """Whether a descendant whose parent ends becomes this process's child."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def tag_children() -> int | None:
    """Give a new tag to whatever this process starts from now on. None where a hard limit leaves no room for one."""
    tag = 2**62 + int.from_bytes(os.urandom(7))
    if resource.getrlimit(_RLIMIT_LOCKS)[1] != resource.RLIM_INFINITY:
        return None
    resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.RLIM_INFINITY))
    return tag


def has_tag(tag: int, pid: int) -> bool:
    with suppress(OSError):
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0] == tag
    return False


def has_variable(assignment: str, pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        return os.fsencode(assignment) in file.read().split(b"\0")
    return False


def with_variable(assignment: str) -> list[int]:
    """The processes that have it, with their `family`."""
    return family(None, None, lambda pid: has_variable(assignment, pid))


def family(leader: int | None, start: str | None, is_member: Callable[[int], bool]) -> list[int]:
    """The leader and the members, with their descendants and all that shares a session with any of them.

    The work begins in a session of its own, and the only way into a session is to be born there.
    """
    found: list[_Process] = []
    others: list[_Process] = []
    for process in _living():
        is_leader = (process.pid, process.start) == (leader, start)
        (found if is_leader or is_member(process.pid) else others).append(process)
    while True:
        pids, sessions = {process.pid for process in found}, {process.session for process in found}
        # Zero stands for any session that began outside this PID namespace.
        sessions.discard(0)
        more = [one for one in others if one.pid not in pids and (one.parent in pids or one.session in sessions)]
        if not more:
            return sorted(pids)
        found += more


def descendants(ancestor: int | None = None) -> list[int]:
    """By default, of this process."""
    processes, found = list(_living()), [ancestor or os.getpid()]
    for parent in found:
        found += [process.pid for process in processes if process.parent == parent]
    return found[1:]


def memory_of(pids: Iterable[int]) -> int:
    """The bytes that they hold together. A page that several share is counted once."""
    total = 0
    for pid in pids:
        with suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            total += sum(int(line.split()[1]) * 1024 for line in file if line.startswith(b"Pss:"))
    return total


def sockets_of(pids: Iterable[int]) -> set[int]:
    """Their inodes."""
    return {int(target[8:-1]) for _, target in _open_files(pids) if target.startswith("socket:[")}


def _open_files(pids: Iterable[int]) -> Iterator[tuple[str, str]]:
    """Each descriptor's path in /proc, and what it stands for."""
    for pid in pids:
        with suppress(OSError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    yield (path := f"/proc/{pid}/fd/{name}"), os.readlink(path)


def reopen_pipe(inode: int, pids: list[int]) -> int | None:
    """A descriptor that reads the pipe, if one of these processes has it open."""
    for path, target in _open_files(pids):
        if target == f"pipe:[{inode}]":
            with suppress(OSError):
                return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    return None


def pipe_readers(pids: Iterable[int]) -> set[int]:
    """Those whose standard input is a pipe that can come to an end, since it is not open for writing too."""
    found = set()
    for pid in pids:
        with suppress(OSError):
            # The link's own permissions show how it was opened.
            link = f"/proc/{pid}/fd/0"
            if stat.S_ISFIFO(os.stat(link).st_mode) and not os.lstat(link).st_mode & stat.S_IWUSR:
                found.add(pid)
    return found


def terminate(pids: list[int]) -> None:
    """Send SIGTERM, and SIGCONT to those that are stopped, which could not handle it otherwise."""
    signal_all(pids, signal.SIGTERM)
    signal_all([pid for pid in pids if (process := _read(pid)) and process.is_stopped], signal.SIGCONT)


def notify(pids: list[int], number: int) -> None:
    """Send a user's signal by the rule at `FOR_HANDLERS` in `domain/signals.py`. In `pids`, parents come first."""
    found = list(filter(None, map(_read, pids))) if number in (signal.SIGUSR1, signal.SIGUSR2) else []
    chosen, under_mpi = list[int](), set[int]()
    for process in found:
        if process.parent in under_mpi:
            under_mpi.add(process.pid)
        elif process.handled >> (number - 1) & 1:
            chosen.append(process.pid)
            under_mpi |= {process.pid} if process.name.startswith(_MPI_LAUNCHERS) else set()
        elif process.name == b"sleep" and process.parent in chosen and _sleeps_long(process.pid):
            chosen.append(process.pid)
    signal_all(chosen or pids, number)


def _sleeps_long(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return not re.search(rb"sleep\0[0-9]?[.s\0]", file.read())
    return False


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
