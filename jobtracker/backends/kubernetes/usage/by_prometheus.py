"""Measure pods from the site's Prometheus, with a few queries for all of them, each of a bounded size."""

import logging
import time
from collections.abc import Sequence

from jobtracker.backends.kubernetes.usage import series
from jobtracker.backends.kubernetes.usage.alignment import add_samples
from jobtracker.backends.kubernetes.usage.prometheus_api import (
    NO_ANSWER,
    Prometheus,
    PrometheusError,
    Series,
    TooLargeError,
    quoted,
)
from jobtracker.backends.kubernetes.usage.targets import Run, Target, progress_of
from jobtracker.domain.units import DAY, MINUTE, SECOND, Millis

log = logging.getLogger(__name__)

# What one query may ask for: its series times its span, which is 60,000 samples at a scrape every 15 s; and its pods.
_BUDGET, _MOST_PODS = 15_000 * MINUTE, 500
# A sample that reaches Prometheus later than this is missed.
_LATEST = 6 * MINUTE
_SHORTEST_SPAN, _LONGEST_SPAN = 2 * _LATEST, DAY
# Series that were there so long before a run are recognized as another's.
_BEFORE_START = 2 * MINUTE
# The cluster's time is known only to a second or so.
_AHEAD = 2 * SECOND
# Runs that fall due one by one, as when a daemon starts, are left to pile up for this long.
_GATHERING_SECONDS = 1


class PrometheusSource:
    """`Source` documents the methods."""

    at_once = 1
    too_slow = NO_ANSWER

    def __init__(self, prometheus: Prometheus, namespace: str, interval: Millis) -> None:
        self._prometheus, self._namespace, self._interval = prometheus, namespace, interval
        self._budget = _BUDGET
        # Until then, only what is wanted is fetched.
        self._resting_until = 0.0
        self._problem: str | None = None

    def reason_to_skip(self, target: Target) -> str | None:
        return None

    def choose(self, targets: Sequence[Target], now: Millis, *, only_wanted: bool) -> list[list[Target]]:
        due = [target for target in targets if target.is_wanted]
        if not due and not only_wanted and time.monotonic() >= self._resting_until:
            due = [target for target in targets if self._is_due(target, now)]
        if not due:
            return []
        # Those that are nearly up to date go first, so that none waits for another's long past.
        due.sort(key=lambda target: (self.is_behind(target), _start(target)))
        start, end = self._span(due[0], now)
        batch, size = due[:1], _series_of(due[0].run)
        for target in (target for target in due[1:] if start <= _start(target) <= start + (end - start) * 3 // 4):
            size += _series_of(target.run)
            if size * (end - start) > self._budget or len(batch) == _MOST_PODS:
                break
            batch.append(target)
        if len(batch) == len(due) and not due[0].is_wanted and end >= now:
            self._resting_until = time.monotonic() + min(_GATHERING_SECONDS, self._interval / SECOND / 2)
        return [batch]

    def fetch(self, batch: Sequence[Target], now: Millis) -> bool:
        # A run that ends while its series are on their way needs another fetch.
        runs, (start, end) = [target.run for target in batch], self._span(batch[0], now)
        try:
            by_pod = self._series_by_pod(runs, start, end)
        except PrometheusError as error:
            return self._record_failure(batch, error, now, could_be_less=len(batch) > 1 or end - start > _SHORTEST_SPAN)
        if self._problem:
            log.info("Prometheus answers again")
        self._problem, self._budget = None, min(self._budget + self._budget // 50, _BUDGET)
        for target, run in zip(batch, runs, strict=True):
            is_last = run.ended_at is not None and end >= min(now, run.ended_at + series.END_ROUNDING)
            with target.changing() as meter:
                progress = progress_of(meter.reading)
                picked = series.pick(run, by_pod.get(run.pod, ()), run.started_at + meter.offset, progress)
                add_samples(meter, run, picked, progress, self._interval, is_last=is_last)
                # Its last samples may still be on their way to Prometheus.
                is_done = is_last and now > (run.ended_at or now) + _LATEST
                progress.update({"tried_at": now, "asked_until": now if is_last else min(end, now), "is_done": is_done})
                progress["is_behind"] = end < now and not is_last
        return True

    def is_behind(self, target: Target) -> bool:
        return target.progress.get("is_behind", False)

    def _is_due(self, target: Target, now: Millis) -> bool:
        """All fall due together, as each interval begins."""
        tried_at = target.progress.get("tried_at", target.run.started_at)
        return self.is_behind(target) or tried_at // self._interval != now // self._interval

    def _span(self, first: Target, now: Millis) -> tuple[Millis, Millis]:
        """What to ask for in a batch that begins with this one."""
        start = min(_start(first), now)
        needed = (first.run.ended_at or now) + _AHEAD - start
        span = min(needed, self._budget // _series_of(first.run), _LONGEST_SPAN)
        return start, min(start + max(span, _SHORTEST_SPAN), now + _AHEAD)

    def _series_by_pod(self, runs: Sequence[Run], start: Millis, end: Millis) -> dict[str, list[Series]]:
        def names(chosen: Sequence[Run]) -> str:
            return quoted("|".join(sorted({run.pod.replace(".", r"\.") for run in chosen})))

        selector, with_gpus = self._prometheus.selector, [run for run in runs if run.gpus]
        selectors = [
            selector(series.CADVISOR, f"pod=~{names(runs)}", 'container!=""', 'container!="POD"'),
            selector((*series.CADVISOR, *series.DCGM), f"exported_pod=~{names(runs)}"),
            *([selector(series.DCGM, f"pod=~{names(with_gpus)}")] if with_gpus else ()),
        ]
        by_pod: dict[str, list[Series]] = {}
        for one in (one for asked in selectors for one in self._prometheus.samples(asked, start, end)):
            if series.label(one, "namespace") == self._namespace:
                by_pod.setdefault(series.label(one, "pod"), []).append(one)
        return by_pod

    def _record_failure(
        self, batch: Sequence[Target], error: PrometheusError, now: Millis, *, could_be_less: bool
    ) -> bool:
        """Returns whether to try again at once, with a smaller question."""
        again = isinstance(error, TooLargeError) and could_be_less and self._budget > _BUDGET // 256
        for target in batch:
            target.note(str(error), now)
        if again:
            self._budget //= 4
            for target in batch:
                target.progress["is_behind"] = True
            return True
        self._resting_until = time.monotonic() + self._interval / SECOND / 2
        if str(error) != self._problem:
            log.warning("cluster jobs are not being measured: %s; see `jobtracker doctor`", error)
        self._problem = str(error)
        return False


def _start(target: Target) -> Millis:
    """From when its series are needed: a few samples before the first new one, which show how far apart they are."""
    run, progress = target.run, target.progress
    asked_until = min(progress.get("asked_until", 0), run.ended_at or 2**62)
    start = max(run.started_at - _BEFORE_START, asked_until - _LATEST)
    if step := max(progress.get("cadvisor_step", 0), progress.get("dcgm_step", 0)):
        return max(start, run.started_at + target.offset - 3 * step)
    return start


def _series_of(run: Run) -> int:
    return len(series.CADVISOR) + len(series.DCGM) * run.gpus
