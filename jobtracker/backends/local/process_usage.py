"""The CPU time and the memory of this process's living descendants, from /proc."""

import os
import signal
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from jobtracker.domain.limits import KIB
from jobtracker.domain.units import SECOND, Millis

_PF_FORKNOEXEC = 0x40


class _Stat(NamedTuple):
    parent: int
    # Its own, and those of the children that it has waited for.
    ticks: int
    ignores_children: bool
    is_fork: bool
    # Virtual and resident.
    size: tuple[int, int]


class Usage(NamedTuple):
    """`mem` is what they hold together, and `mem_peak` the most that any one of them has held."""

    cpu_time: Millis
    mem: int | None
    mem_peak: int | None


class Descendants:
    def __init__(self) -> None:
        # By pid, the inode in /proc of each process that is none of ours. It never will be, so it is read only once.
        self._others: dict[int, int] = {}
        # The kernel adds the time of a process to nobody's if its parent ignores SIGCHLD. These are the ticks of such
        # processes when last seen, by pid, and the sum for those that have gone.
        self._unclaimed: dict[int, int] = {}
        self._ticks_of_gone = 0

    def usage(self) -> Usage:
        # Parents are read first, so that a child that is waited for meanwhile is missed this once, not counted twice.
        stats = {pid: stat for pid in self._pids() if (stat := _stat(pid))}
        self._ticks_of_gone += sum(ticks for pid, ticks in self._unclaimed.copy().items() if pid not in stats)
        self._unclaimed = {
            pid: stat.ticks
            for pid, stat in stats.items()
            if stat.parent in stats and stats[stat.parent].ignores_children
        }
        ticks = self._ticks_of_gone + sum(stat.ticks for stat in stats.values())
        memory = [_memory(pid) for pid, stat in stats.items() if not _is_vfork(stat, stats.get(stat.parent))]
        held, peak = sum(held for held, _ in memory), max((peak for _, peak in memory), default=0)
        return Usage(_as_time(ticks), held or None, peak or None)

    def forget(self, pid: int) -> None:
        """It was orphaned, and has been waited for after all."""
        self._unclaimed.pop(pid, None)

    def unclaimed_time(self) -> Millis:
        """Once all have ended: what was seen of those that nobody waited for."""
        return _as_time(self._ticks_of_gone + sum(self._unclaimed.values()))

    def _pids(self) -> list[int]:
        """With zombies, whose time is not yet their parents'. Parents come first."""
        with os.scandir("/proc") as entries:
            inodes = {int(entry.name): entry.inode() for entry in entries if entry.name.isdecimal()}
        del inodes[os.getpid()]
        others = {pid for pid, inode in inodes.items() if self._others.get(pid) == inode}
        children = defaultdict(list)
        for pid in inodes.keys() - others:
            if stat := _stat(pid):
                children[stat.parent].append(pid)
        self._others = {pid: inodes[pid] for pid in (*others, *_below([0, *others], children))}
        return _below([os.getpid()], children)


def _as_time(ticks: int) -> Millis:
    return ticks * SECOND // os.sysconf("SC_CLK_TCK")


def _below(roots: list[int], children: Mapping[int, list[int]]) -> list[int]:
    found = list(roots)
    for parent in found:
        found += children.get(parent, ())
    return found[len(roots) :]


def _stat(pid: int) -> _Stat | None:
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        # The fields are those of proc_pid_stat(5), from the third.
        fields = file.read().rpartition(b")")[2].split()
        return _Stat(
            parent=int(fields[1]),
            ticks=sum(map(int, fields[11:15])),
            ignores_children=bool(int(fields[30]) >> (signal.SIGCHLD - 1) & 1),
            is_fork=bool(int(fields[6]) & _PF_FORKNOEXEC),
            size=(int(fields[20]), int(fields[21])),
        )
    return None


def _is_vfork(stat: _Stat, parent: _Stat | None) -> bool:
    """Until it starts its program, such a child shows all of its parent's memory as its own."""
    return stat.is_fork and parent is not None and stat.size == parent.size


def _memory(pid: int) -> tuple[int, int]:
    """Its part of the pages that it holds, and the most that it has held."""
    # Older kernels have no rollup, and a setuid program shows only its status.
    held = _size(pid, "smaps_rollup", b"Pss:") or _size(pid, "smaps", b"Pss:") or _size(pid, "status", b"VmRSS:")
    return held, _size(pid, "status", b"VmHWM:")


def _size(pid: int, name: str, label: bytes) -> int:
    """The bytes on the lines with this label, added up."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return sum(int(line.split()[1]) * KIB for line in file if line.startswith(label))
    return 0
