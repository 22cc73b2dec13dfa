"""Measures one local attempt from within its supervisor.

Samples are taken in a thread, since reading the memory of a large process is slow, and the supervisor must stay on
time. No method raises: the work is worth more than its figures.
"""

import resource
import threading
import time
from contextlib import suppress
from itertools import chain, pairwise, repeat

from jobtracker.backends.local.gpu_reader import NO_ANSWER, GpuReader
from jobtracker.backends.local.ledger import Instructions
from jobtracker.backends.local.process_usage import Descendants
from jobtracker.domain.limits import KIB
from jobtracker.domain.units import SECOND, Millis
from jobtracker.domain.usage.meter import Meter
from jobtracker.domain.usage.samples import (
    CPU,
    GPU,
    MEM,
    NO_NVIDIA_SMI,
    NVIDIA_SMI_FAILED,
    PROCESSES,
    GpuSample,
    Sample,
    pauses,
)
from jobtracker.files import disk, meters
from jobtracker.files.archive import Log

_TOO_SMALL = "it ended before the first sample, and held too little to tell from the process that started it"
_IN_SESSION = "an interactive local job runs outside its supervisor"
# The kernel counts resident pages only roughly.
_MARGIN = 1.25


class Sampler:
    def __init__(self, instructions: Instructions, log: Log) -> None:
        self._instructions, self._log, self._meter = instructions, log, Meter()
        self._interval = instructions.get("usage_interval", 0)
        # Of the children that have been waited for, with all that they had waited for.
        self._ended_seconds, self._ended_peak = 0.0, 0
        # The lock guards the meter and its file, which the thread leaves alone once the work has ended.
        self._lock, self._has_ended = threading.Lock(), threading.Event()
        self._gpus: GpuReader | None = None
        self._gpu_problems: dict[str, str] = {}
        self._descendants, self._began = Descendants(), 0.0

    def prepare(self) -> None:
        """Just before the work starts."""
        if self._interval and (gpus := self._instructions.get("gpus")):
            program = self._instructions.get("nvidia_smi")
            with suppress(Exception):
                self._gpus = GpuReader(program, gpus) if program else None
            self._gpu_problems = {} if self._gpus else {GPU: NVIDIA_SMI_FAILED if program else NO_NVIDIA_SMI}
        self._began = time.clock_gettime(time.CLOCK_BOOTTIME)

    def start(self) -> None:
        """Work that ends at once can do without this."""
        if self._interval:
            with suppress(RuntimeError):
                threading.Thread(target=self._keep_sampling, daemon=True).start()

    def note_ended(self, pid: int, used: resource.struct_rusage) -> None:
        self._descendants.forget(pid)
        self._ended_seconds += used.ru_utime + used.ru_stime
        # A child's peak starts from that of the process that it was forked from.
        if used.ru_maxrss > _MARGIN * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._ended_peak = max(self._ended_peak, used.ru_maxrss * KIB)

    def finish(self, *, has_run: bool) -> None:
        """Take the last sample, once every process has ended. It does not wait for nvidia-smi."""
        with self._lock, suppress(Exception):
            self._has_ended.set()
            problems = dict(self._gpu_problems)
            if self._gpus:
                if self._gpus.is_awaited and "gpus" not in self._meter.reading["totals"]:
                    problems[GPU] = NO_ANSWER
                self._gpus.close()
            if self._interval and has_run:
                if not (self._ended_peak or "mem_peak" in self._meter.reading["totals"]):
                    problems[MEM] = _TOO_SMALL
                offset, peak = self._offset(), self._ended_peak or None
                cpu_time = round(self._ended_seconds * SECOND) + self._descendants.unclaimed_time()
                self._add(Sample(offset, self._interval, cpu_time, None, peak, (), problems))

    def save(self) -> None:
        with suppress(Exception):
            if self._meter.points and disk.can_spare(self._log.home, 0, for_logs=True):
                meters.save(self._log, self._meter)

    def _offset(self) -> Millis:
        elapsed = time.clock_gettime(time.CLOCK_BOOTTIME) - self._began
        return max(round(elapsed * SECOND), self._meter.offset + 1, 1)

    def _keep_sampling(self) -> None:
        due = 0
        for pause, next_pause in pairwise(chain(pauses(self._interval), repeat(self._interval))):
            due = max(due + pause, self._offset())
            if self._has_ended.wait((due - self._offset()) / SECOND):
                return
            with suppress(Exception):
                sample = self._sample(next_pause)
                with self._lock:
                    if not self._has_ended.is_set():
                        self._add(sample)
                        self.save()

    def _sample(self, patience: Millis) -> Sample:
        gpus, problems = self._gpus.read(patience / SECOND) if self._gpus else (list[GpuSample](), self._gpu_problems)
        # This is read first, so that a child that ends meanwhile is not counted twice.
        ended, offset = round(self._ended_seconds * SECOND), self._offset()
        cpu_time, mem, peak = self._descendants.usage()
        peak = max(peak or 0, self._ended_peak) or None
        return Sample(offset, self._interval, ended + cpu_time, mem, peak, gpus, problems)

    def _add(self, sample: Sample) -> None:
        if self._instructions.get("in_session"):
            problems = {**sample.problems, CPU: _IN_SESSION, MEM: _IN_SESSION}
            sample = Sample(sample.offset, sample.interval, gpus=sample.gpus, problems=problems)
        self._meter.add(PROCESSES, sample)
