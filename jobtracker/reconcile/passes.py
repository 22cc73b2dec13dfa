"""One whole pass: schedules, scans, then the reconciler."""

import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from jobtracker.backends.contract import Backend
from jobtracker.backends.local.backend import LocalBackend
from jobtracker.config.model import Config
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.job import Job
from jobtracker.domain.spec import KUBERNETES, LOCAL
from jobtracker.domain.units import SECOND, Millis
from jobtracker.files.home import Home, clock, replace_file
from jobtracker.jobs.commands import objection_to_start
from jobtracker.jobs.scans.progress import Scanner
from jobtracker.reconcile.backend_handle import BackendHandle
from jobtracker.reconcile.metrics import Metrics
from jobtracker.reconcile.reconciler import Reconciler
from jobtracker.schedules.ticker import Ticker
from jobtracker.store.restore import hold_if_restored
from jobtracker.store.writer import Store

if TYPE_CHECKING:
    from jobtracker.backends.kubernetes.connection.api import Api

log = logging.getLogger(__name__)

_CALLS_AT_ONCE = 4
_BREATHER_PER_JOB, _LONGEST_BREATHER = 0.001, 0.25
_HEARTBEAT = 5 * SECOND


class Passes:
    """The caller holds the lock during `one_pass`. With `wake`, it watches the cluster and calls that on news."""

    def __init__(self, home: Home, config: Config, wake: Callable[[], None] | None = None) -> None:
        self.config, self._wake = config, wake
        self.store = Store(home)
        self.metrics = Metrics(home)
        self.scanner = Scanner(self.store)
        self._ticker = Ticker(self.store)
        self._pool = ThreadPoolExecutor(_CALLS_AT_ONCE)
        self._links = {
            LOCAL: BackendHandle(lambda: LocalBackend(home, self.config.logs.max_size)),
            KUBERNETES: BackendHandle(self._connect),
        }
        self.reconciler = Reconciler(self.store, self._links, config.policy, clock, self._pool, self._objection)
        self._api: Api | None = None
        self._api_errors = 0
        self._beat: tuple[Millis, str | None] = (0, None)
        if held := hold_if_restored(self.store, clock()):
            log.warning(
                "the store is older than it was, so %d waiting jobs are held; see `jobtracker history -s S`", held
            )

    @property
    def problem(self) -> str | None:
        """Why cluster jobs cannot be worked on."""
        wait = self._links[KUBERNETES].problem
        return wait.message if wait else None

    @property
    def uses_cluster(self) -> bool:
        return self._api is not None

    def one_pass(self) -> bool:
        """Returns whether there is more to do at once."""
        self.store.files.check()
        began, policy = time.monotonic(), self.config.policy
        self._ticker.run(self.config, clock())
        busy = self.reconciler.run_pass()
        busy |= self.scanner.run(policy, clock())
        errors = self._api.errors if self._api else 0
        self.metrics.note_pass(time.monotonic() - began, errors - self._api_errors)
        self._api_errors = errors
        self._show_life(clock())
        return busy

    def next_due_at(self) -> Millis | None:
        retry_at = self._links[KUBERNETES].retry_at if self.problem else None
        return min(filter(None, (self.reconciler.next_look_at(), self._ticker.next_at, retry_at)), default=None)

    def breather(self) -> float:
        """Seconds to let news pile up. With many jobs in the cluster, one pass for much of it costs far less."""
        return min(self.reconciler.under_way(KUBERNETES) * _BREATHER_PER_JOB, _LONGEST_BREATHER)

    def reconfigure(self, config: Config) -> None:
        def connection_settings(one: Config) -> object:
            return one.cluster.namespace, one.cluster.context, one.pod_settings, one.logs.max_size

        if connection_settings(config) != connection_settings(self.config):
            for link in self._links.values():
                link.close()
        self.config, self.reconciler.policy = config, config.policy

    def write_metrics_file(self) -> None:
        if path := self.config.server.metrics_file:
            try:
                replace_file(Path(path).expanduser(), self.metrics.exposition(self.config))
            except OSError as error:
                log.warning("cannot write server.metrics_file %s: %s", path, error.strerror)
            except (TrackerError, sqlite3.Error) as error:
                log.warning("cannot write server.metrics_file %s: %s", path, error)

    def close(self) -> None:
        for link in self._links.values():
            link.close()
        self._pool.shutdown()
        self.store.close()

    def _objection(self, job: Job) -> str | None:
        return objection_to_start(self.store, job, self.config)

    def _connect(self) -> Backend:
        from jobtracker.backends.kubernetes.backend import KubernetesBackend
        from jobtracker.backends.kubernetes.connection.api import Api

        cluster = self.config.cluster
        self._api, self._api_errors = Api(cluster.namespace, cluster.context), 0
        return KubernetesBackend(
            self._api, self.store.home, self.config.logs.max_size, self.config.pod_settings, self._wake
        )

    def _show_life(self, now: Millis) -> None:
        at, problem = self._beat
        if not at <= now < at + _HEARTBEAT or problem != self.problem:
            self._beat = now, self.problem
            with suppress(OSError):
                self.store.home.beat(*self._beat)
