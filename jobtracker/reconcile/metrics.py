"""Prometheus metrics. The counts of jobs follow the event log, so they survive restarts and work under cron."""

import json
import sqlite3
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from enum import StrEnum
from itertools import accumulate
from typing import TYPE_CHECKING

from jobtracker.config.model import Config
from jobtracker.domain.json import Json
from jobtracker.domain.requests.deliveries import SET_ASIDE, WAITING
from jobtracker.domain.states import State
from jobtracker.domain.units import SECOND
from jobtracker.files import disk
from jobtracker.files.home import Home, Parts, clock, replace_file
from jobtracker.notify.backlog import Backlog
from jobtracker.queries.view import StoreView
from jobtracker.store import changes, lookups, streams

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = {
    "wait": (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 86400),
    "pass": (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
}


class Refusal(StrEnum):
    """The kinds that are counted."""

    TOKEN = "token"
    DENIED = "denied"
    INVALID = "invalid"
    # The request was good, and the store or the cluster could not take it.
    UNAVAILABLE = "unavailable"
    INTAKE = "intake"


def _nothing_counted() -> Json:
    histograms = {name: {"counts": [0] * (len(bounds) + 1), "sum": 0} for name, bounds in _BOUNDS.items()}
    return {"seq": 0, "created": 0, "finished": {}, "api_errors": 0, "refusals": {}} | histograms


class Metrics:
    """One thread may record passes while others call `exposition`. The file that it keeps is only a cache."""

    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()
        self._refusals_lock = threading.Lock()
        self._tally = _nothing_counted()
        with suppress(OSError, ValueError):
            self._tally |= json.loads(home.metrics_cache.read_bytes())

    def record_pass(self, seconds: float, api_errors: int) -> None:
        """Count a pass of the reconciler, with how long it took and how many of its calls to Kubernetes failed."""
        self._observe("pass", [seconds])
        self._tally["api_errors"] += api_errors

    def record_refusal(self, kind: Refusal) -> None:
        """From any thread. It does not wait for an exposition."""
        with self._refusals_lock:
            # A new map, since an exposition may be reading the old one.
            self._tally["refusals"] = self._tally["refusals"] | {kind: self._tally["refusals"].get(kind, 0) + 1}

    def exposition(self, config: Config) -> bytes:
        """Every metric as it stands now, in Prometheus's text format."""
        from prometheus_client import CollectorRegistry, generate_latest
        from prometheus_client.registry import Collector

        with self._lock, closing(StoreView(self._home)) as view:
            families = list(self._families(view, config))
            with suppress(OSError):
                replace_file(self._home.metrics_cache, json.dumps(self._tally).encode())

        class Snapshot(Collector):
            def collect(self) -> Iterable["Metric"]:
                return families

        registry = CollectorRegistry()
        registry.register(Snapshot())
        return generate_latest(registry)

    def _observe(self, name: str, values: Iterable[float]) -> None:
        histogram = self._tally[name]
        for value in values:
            histogram["counts"][bisect_left(_BOUNDS[name], value)] += 1
            histogram["sum"] += value

    def _catch_up(self, db: sqlite3.Connection) -> None:
        until = streams.last_seq(db)
        if until < self._tally["seq"]:
            # The store has been put back to an older copy.
            self._tally = _nothing_counted()
        tally = self._tally
        new = changes.totals(db, tally["seq"], until)
        tally["seq"] = until
        tally["created"] += new.created
        for (state, reason), count in new.finished.items():
            # The keys of a JSON object must be text.
            labels = f"{state} {reason}"
            tally["finished"][labels] = tally["finished"].get(labels, 0) + count
        self._observe("wait", (waited / SECOND for waited in new.waits))

    def _disk_families(self, config: Config) -> Iterator["Metric"]:
        from prometheus_client.core import GaugeMetricFamily as Gauge

        home, reserve = self._home, config.store.reserve or 0
        is_short = bool(disk.shortage(home, reserve))
        yield Gauge("jobtracker_disk_full", "1 while lack of room keeps jobs from starting.", is_short)
        free = Gauge("jobtracker_disk_free_bytes", "Free space on the disk.", labels=["holds"])
        kept = Gauge("jobtracker_disk_reserve_bytes", "The free space below which no job starts.", labels=["holds"])
        for holds, folder in (("store", home.root), ("logs", home.logs)):
            if (space := disk.space_at(folder, reserve)).reserve:
                free.add_metric([holds], space.free)
                kept.add_metric([holds], space.reserve)
        yield from (free, kept)

    def _part_families(self, parts: Parts, config: Config) -> Iterator["Metric"]:
        """A part that is not in use has no sample. An intake that no daemon has connected is down."""
        from prometheus_client.core import GaugeMetricFamily as Gauge

        cluster = Gauge("jobtracker_cluster_up", "1 while the cluster can be used.")
        intake = Gauge("jobtracker_intake_up", "1 while jobs are taken from the intake queue.")
        refused = Gauge("jobtracker_credentials_refused", "1 while credentials do not work.", labels=["part"])
        for name, gauge in (("cluster", cluster), ("intake", intake)):
            if name in parts:
                gauge.add_metric([], (fault := parts[name]) is None)
                refused.add_metric([name], bool(fault and fault["refused"]))
        if config.intake and "intake" not in parts:
            intake.add_metric([], 0)
        yield from (cluster, intake, refused)

    def _families(self, view: StoreView, config: Config) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge
        from prometheus_client.core import HistogramMetricFamily as Histogram

        if view.db:
            self._catch_up(view.db)
        tally, beat = self._tally, self._home.last_heartbeat()
        yield Counter("jobtracker_jobs_created", "Jobs submitted; each task of an array is one.", tally["created"])
        finished = Counter("jobtracker_jobs_finished", "Jobs that reached a final state.", labels=["state", "reason"])
        for labels, count in sorted(tally["finished"].items()):
            finished.add_metric(labels.split(" ", 1), count)
        yield finished
        unfinished = lookups.unfinished_counts(view.db) if view.db else []
        pending = [group for group in unfinished if group.state == State.PENDING]
        waiting = Gauge("jobtracker_jobs_waiting", "Jobs that are PENDING.", labels=["reason"])
        for reason, count in ({"Queued": 0} | {group.reason: group.jobs for group in pending}).items():
            waiting.add_metric([reason], count)
        yield waiting
        running = sum(group.jobs for group in unfinished if group.state == State.RUNNING)
        yield Gauge("jobtracker_jobs_running", "Jobs that are RUNNING.", running)
        oldest = max(((clock() - group.first_submitted_at) / SECOND for group in pending), default=0)
        yield Gauge(
            "jobtracker_oldest_waiting_job_age_seconds", "Time since the oldest PENDING job was submitted.", oldest
        )
        ages = Gauge("jobtracker_waiting_age_seconds", "The age of the oldest PENDING job.", labels=["reason"])
        for group in pending:
            ages.add_metric([group.reason], (clock() - group.first_submitted_at) / SECOND)
        yield ages
        for key, name, meaning in (
            ("wait", "jobtracker_wait_seconds", "Time from an attempt's being free to run to its start."),
            ("pass", "jobtracker_pass_duration_seconds", "Time taken by a pass of the reconciler."),
        ):
            buckets = list(zip([*map(str, _BOUNDS[key]), "+Inf"], accumulate(tally[key]["counts"]), strict=True))
            yield Histogram(name, meaning, buckets, tally[key]["sum"])
        yield Counter("jobtracker_api_errors", "Calls to Kubernetes that failed.", tally["api_errors"])
        yield Gauge("jobtracker_last_pass_timestamp_seconds", "When a pass last ran.", beat.get("at", 0) / SECOND)
        yield from self._part_families(beat.get("parts", {}), config)
        refusals = Counter("jobtracker_refusals", "Requests and intake messages that were refused.", labels=["kind"])
        # Each has a sample from the start, or Prometheus's `increase` would miss its first refusal.
        for kind in Refusal:
            refusals.add_metric([kind], tally["refusals"].get(kind, 0))
        yield refusals
        yield from self._disk_families(config)
        undelivered = Gauge("jobtracker_undelivered_notifications", "Messages not sent.", labels=["receiver", "status"])
        for name, receiver in config.notify.items():
            statuses = [one["status"] for one in Backlog(view.db, name).undelivered(receiver.on)] if view.db else []
            for status in (WAITING, SET_ASIDE):
                undelivered.add_metric([name, status], statuses.count(status))
        yield undelivered
