"""Sample containers that have no wrapper, with an exec each time and at a bounded rate for all of them together."""

import time
from collections.abc import Sequence

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection import exec
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.rendering.sampler import read_sample, sample_once
from jobtracker.backends.kubernetes.usage.targets import Target, progress_of
from jobtracker.domain.units import MINUTE, SECOND, Millis

ADOPTED = "the tracker runs nothing in an adopted Job; usage.prometheus can measure it"
NO_SHELL = "its image has no shell to take a sample with; usage.prometheus can measure it"
NO_PERMISSION = "it has no wrapper, and the tracker lacks the permission pods/exec"
TOO_SHORT = "no wrapper's sample is in its log, and its pod ended before a reconciler could take one"
FAILED = "it has no wrapper, and an exec into it gave no sample"

# Execs a second, of which GPU pods may have most; and how many can be saved up, as for a pass from cron.
RATE, _GPU_SHARE, _BURST = 4, 0.75, 60
LONGEST_INTERVAL = 5 * MINUTE
_REFUSAL_SECONDS = 300
_EXEC_SECONDS, _MOST_BYTES = 20, 2**16
# How containerd and CRI-O say that there is no such program.
_NOT_FOUND = ("executable file", "no such file or directory", "exit code 127")


class ExecSource:
    """`Source` documents the methods. Unless it is `continuous`, samples come only as often as passes do."""

    at_once = 16
    too_slow = "it has no wrapper, and an exec into it did not answer in time"

    def __init__(self, api: Api, interval: Millis, *, continuous: bool) -> None:
        self._api, self._interval, self._continuous = api, interval, continuous
        # By whether a pod has GPUs: the time between two of its samples.
        self._intervals = {True: interval, False: interval}
        self._tokens, self._counted_at = float(_BURST), time.monotonic()
        self._refused_until = 0.0

    def reason_to_skip(self, target: Target) -> str | None:
        if target.run.is_adopted:
            return ADOPTED
        if target.run.ended_at is not None:
            return TOO_SHORT
        return NO_PERMISSION if time.monotonic() < self._refused_until else None

    def choose(self, targets: Sequence[Target], now: Millis, *, only_wanted: bool) -> list[list[Target]]:
        before, self._counted_at = self._counted_at, time.monotonic()
        self._tokens = min(self._tokens + RATE * (self._counted_at - before), _BURST)
        room = min(int(self._tokens), self.at_once - sum(one.is_busy for one in targets))
        if room <= 0:
            return []
        with_gpus = sum(1 for target in targets if target.run.gpus)
        self._intervals = intervals_for(with_gpus, len(targets) - with_gpus, self._interval)
        due = [one for one in targets if one.is_wanted or (not only_wanted and self._is_due(one, now))]
        due = [target for target in due if not target.is_busy]
        due.sort(key=lambda one: (not one.is_wanted, not one.run.gpus, one.progress.get("tried_at", 0)))
        self._tokens -= len(due[:room])
        return [[target] for target in due[:room]]

    def fetch(self, batch: Sequence[Target], now: Millis) -> bool:
        (target,) = batch
        run = target.run
        command = [run.shell, "-c", sample_once(run.gpus)]
        try:
            done = exec.run(self._api, run.pod, run.container, command, seconds=_EXEC_SECONDS, most=_MOST_BYTES)
        except (ApiError, BlockedError) as error:
            if is_refused := isinstance(error, ApiError) and error.status == 403:
                self._refused_until = time.monotonic() + _REFUSAL_SECONDS
            target.note(NO_PERMISSION if is_refused else FAILED, now, for_good=is_refused)
            return is_refused
        offset = max((self._api.now() or now) - run.started_at, 0)
        interval = self._intervals[bool(run.gpus)]
        if not self._continuous and target.offset >= 0:
            interval = max(interval, offset - target.offset)
        interval = max(min(interval, LONGEST_INTERVAL), self._interval)
        samples = (read_sample(line, interval, offset) for line in reversed(done.output.splitlines()))
        if found := next(filter(None, samples), None):
            with target.changing() as meter:
                meter.add(*found)
                progress_of(meter.reading)["tried_at"] = now
            return True
        # A container that is just ending can fail in the same words.
        lacks_shell = target.offset < 0 and any(words in (done.failure or "").lower() for words in _NOT_FOUND)
        target.note(NO_SHELL if lacks_shell else FAILED, now, for_good=lacks_shell)
        return True

    def is_behind(self, target: Target) -> bool:
        return False

    def _is_due(self, target: Target, now: Millis) -> bool:
        started_at, interval = target.run.started_at, self._intervals[bool(target.run.gpus)]
        if (tried_at := target.progress.get("tried_at")) is None:
            return abs(now - started_at) >= SECOND
        if self._intervals[False] == self._interval and target.offset >= 0:
            # While there is room, the first samples are closer together, so that a short job is measured too.
            interval = min(interval, max(tried_at - started_at, SECOND))
        return abs(now - tried_at) >= interval


def intervals_for(with_gpus: int, others: int, interval: Millis) -> dict[bool, Millis]:
    """By whether a pod has GPUs: the site's interval, stretched as far as `RATE` makes necessary."""
    gpu_rate = min(with_gpus * SECOND / interval, max(RATE * _GPU_SHARE, RATE - others * SECOND / interval))
    for_gpus = max(interval, round(with_gpus * SECOND / gpu_rate)) if with_gpus else interval
    return {True: for_gpus, False: max(for_gpus, round(others * SECOND / (RATE - gpu_rate)) if others else 0)}
