"""Timing in alternation, and what /proc says of a process."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple


class Row(NamedTuple):
    """With a baseline the target is a ratio, and otherwise it is in the row's unit. Some rows have none."""

    work: str
    value: float
    target: float | None
    baseline: float | None = None
    unit: str = "s"

    @property
    def score(self) -> float:
        return self.value / self.baseline if self.baseline else self.value

    @property
    def is_met(self) -> bool | None:
        return None if self.target is None else self.score <= self.target


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def seconds() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return seconds


def command(words: Sequence[str], env: Mapping[str, str]) -> Callable[[], float]:
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return timed(lambda: subprocess.run(words, env=env, check=True, **quiet))


def compare(
    name: str, work: Callable[[], float], baseline: Callable[[], float], target: float | None, pairs: int
) -> Row:
    """The medians of `pairs` runs of each, in turn."""
    theirs, ours = zip(*[(baseline(), work()) for _ in range(pairs)], strict=True)
    return Row(name, median(ours), target, median(theirs))


def cpu_seconds(*pids: int) -> float:
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(field[11]) + int(field[12]) for field in fields) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, kind: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(kind)), 0)


def percent_of_a_core(pid: int, seconds: float) -> float:
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - before) / seconds


def require(holds: bool, otherwise: str) -> None:
    """A time means nothing unless the work was really done."""
    if not holds:
        raise RuntimeError(otherwise)
