"""Tell a process from a later one that has the same id, and find what a job has left running."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple


class _Process(NamedTuple):
    pid: int
    parent: int
    group: int
    start: str
    is_zombie: bool


@cache
def _boot() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def _read(pid: int) -> _Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return _Process(pid, int(fields[1]), int(fields[2]), f"{_boot()}/{int(fields[19])}", fields[0] == b"Z")


def _living() -> Iterator[_Process]:
    processes = (_read(int(name)) for name in os.listdir("/proc") if name.isdecimal())
    return (process for process in processes if process and not process.is_zombie)


def start_of(pid: int) -> str | None:
    process = _read(pid)
    return process.start if process else None


def group_members(leader: int, start: str) -> list[int]:
    # A group's id is not given out again while the group has members.
    if not start.startswith(_boot()) or start_of(leader) not in (None, start):
        return []
    return [process.pid for process in _living() if process.group == leader]


def descendants() -> list[int]:
    processes, found = list(_living()), [os.getpid()]
    for parent in found:
        found += [process.pid for process in processes if process.parent == parent]
    return found[1:]


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
