"""The threads beside the reconciler: one for each receiver, and one for the intake queue."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing

from jobtracker.config.model import Config
from jobtracker.config.pipeline import Receiver
from jobtracker.daemon.intake import Consumer
from jobtracker.daemon.restarting import restart_on_error, traceback_if_bug
from jobtracker.files.home import Home, Parts
from jobtracker.notify.delivery import Deliverer
from jobtracker.store.writer import Store
from jobtracker.web.refusals import Refusals

log = logging.getLogger(__name__)

_IDLE_SECONDS = 5
_RESTART_SECONDS = 30


class DeliveryWorker(threading.Thread):
    """Makes one receiver's deliveries, when `news` is set and every few seconds, until `stopped` is set."""

    def __init__(self, home: Home, receiver: str, config: Callable[[], Config]) -> None:
        super().__init__(daemon=True)
        self._home, self._receiver, self._config = home, receiver, config
        self.news, self.stopped = threading.Event(), threading.Event()

    def run(self) -> None:
        restart_on_error(self._deliver_until_stopped, pause_seconds=_RESTART_SECONDS, report=self._report)

    def _report(self, error: BaseException) -> None:
        log.error("deliveries to %s are on hold: %s", self._receiver, error, exc_info=traceback_if_bug(error))

    def _deliver_until_stopped(self) -> None:
        if self.stopped.is_set():
            return
        with closing(Store(self._home)) as store:
            deliverer = Deliverer(store, self._receiver, self.news)
            while not self.stopped.is_set():
                self.news.clear()
                self.news.wait(min(deliverer.deliver(self._settings), _IDLE_SECONDS))

    def _settings(self) -> Receiver | None:
        return None if self.stopped.is_set() else self._config().notify.get(self._receiver)


class Workers:
    def __init__(self, home: Home, config: Config, refusals: Refusals, wake_daemon: Callable[[], None]) -> None:
        self._home, self._refusals, self._wake_daemon = home, refusals, wake_daemon
        self._delivery_workers: dict[str, DeliveryWorker] = {}
        self._consumer: Consumer | None = None
        self.configure(config)

    @property
    def standing(self) -> Parts:
        """How the intake stands, if there is one."""
        return self._consumer.standing if self._consumer else {}

    def configure(self, config: Config) -> None:
        """Start and stop threads to match the config."""
        self._config = config
        for name in self._delivery_workers.keys() - config.notify.keys():
            self._delivery_workers.pop(name).stopped.set()
        for name in config.notify.keys() - self._delivery_workers.keys():
            self._delivery_workers[name] = DeliveryWorker(self._home, name, lambda: self._config)
            self._delivery_workers[name].start()
        if self._consumer and self._consumer.intake != config.intake:
            self._consumer.stop()
            self._consumer = None
        if config.intake and not self._consumer:
            self._consumer = Consumer(
                self._home, config.intake, lambda: self._config, self._refusals, self._wake_daemon
            )
            self._consumer.start()

    def wake(self) -> None:
        """Have every receiver's thread look for new deliveries now."""
        for worker in self._delivery_workers.values():
            worker.news.set()

    def close(self) -> None:
        self.configure(Config())
