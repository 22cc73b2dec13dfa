"""Work through one receiver's backlog, backing off while deliveries fail."""

import logging
import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING

from jobtracker.config.pipeline import Receiver
from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock, uptime
from jobtracker.notify.backlog import Backlog, Delivery, message_of
from jobtracker.notify.senders import DeliveryError, Failure, send
from jobtracker.store.writer import Store

if TYPE_CHECKING:
    from tenacity import RetryCallState

log = logging.getLogger(__name__)

_BATCH = 100
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
# After this many events with nothing to send, the cursor is moved anyway, or each pass from cron would read them again.
_MOST_IDLE_EVENTS = 10_000
_ONE_SHOT_SECONDS = 30


def _seconds() -> float:
    return uptime() / SECOND


class _BackOff:
    """When to try again. Tenacity works out each pause but does not sleep it, as other deliveries go on meanwhile."""

    def __init__(self) -> None:
        self.until = 0.0
        self._tries: RetryCallState | None = None

    @property
    def is_over(self) -> bool:
        return _seconds() >= self.until

    def reset(self) -> None:
        self.until, self._tries = 0.0, None

    def failed(self) -> None:
        # Imported here, so that a pass in which nothing fails does not load it.
        from tenacity import RetryCallState, Retrying, wait_exponential

        retrying = Retrying(wait=wait_exponential(_FIRST_PAUSE, _LONGEST_PAUSE))
        self._tries = self._tries or RetryCallState(retrying, fn=None, args=(), kwargs={})
        self.until = _seconds() + retrying.wait(self._tries)
        self._tries.prepare_for_next_attempt()


class Deliverer:
    """Sends one receiver its messages, each job's in order. Fresh and deferred ones back off separately."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._backlog = Backlog(store.db, name)
        self._read_until = 0
        self._fresh, self._deferred = _BackOff(), _BackOff()
        self._last_error = ""

    def pause(self) -> float | None:
        """Seconds until a retry is due."""
        now = _seconds()
        return min((one.until - now for one in (self._fresh, self._deferred) if one.until > now), default=None)

    def deliver(self, receiver: Receiver, keep_going: Callable[[], bool]) -> None:
        """Send what is due while `keep_going` is true, unless another process is sending to this receiver."""
        self._store.files.check()
        with self._store.home.lock(f"receiver-{zlib.crc32(self._backlog.name.encode())}") as taken:
            self._backlog.refresh()
            if taken and self._backlog.cursor is not None:
                self._send_deferred(receiver, keep_going)
                while self._fresh.is_over and keep_going() and self._send_batch(receiver, keep_going):
                    pass

    def _send_batch(self, receiver: Receiver, keep_going: Callable[[], bool]) -> bool:
        """Returns whether there may be more."""
        backlog, end = self._backlog, self._store.last_seq()
        batch = backlog.fresh(receiver.on, max(backlog.cursor or 0, self._read_until), end, _BATCH)
        for delivery in batch:
            if not (self._fresh.is_over and keep_going() and self._send_fresh(receiver, delivery)):
                return False
        if len(batch) < _BATCH:
            self._read_until = end
            if end - (backlog.cursor or 0) > _MOST_IDLE_EVENTS:
                self._record(ev.DeliveriesMade(end))
        return len(batch) == _BATCH

    def _send_fresh(self, receiver: Receiver, delivery: Delivery) -> bool:
        """Returns whether the cursor has moved past it."""
        moved = ev.DeliveriesMade(delivery.seq)
        if any(earlier.job == delivery.job for earlier in self._backlog.deferred.values()):
            self._record(ev.DeliveryDeferred(*delivery), moved)
            return True
        error = self._send(receiver, delivery)
        if error is None or error.failure is Failure.REFUSED:
            self._fresh.reset()
        else:
            self._fresh.failed()
        if error is None:
            self._record(moved)
        elif error.failure is Failure.REFUSED:
            self._record(ev.DeliverySetAside(*delivery, str(error)), moved)
        elif error.failure is Failure.MESSAGE_FAILED:
            self._deferred.failed()
            self._record(ev.DeliveryDeferred(*delivery), moved)
        return error is None or error.failure is not Failure.RECEIVER_DOWN

    def _send_deferred(self, receiver: Receiver, keep_going: Callable[[], bool]) -> None:
        if not self._deferred.is_over or not self._backlog.deferred:
            return
        stuck: set[str] = set()
        for delivery in sorted(self._backlog.deferred.values()):
            if delivery.job in stuck or not keep_going():
                continue
            error = self._send(receiver, delivery)
            if error is None:
                self._record(ev.DeferredDeliveryMade(delivery.seq))
            elif error.failure is Failure.REFUSED:
                self._record(ev.DeliverySetAside(*delivery, str(error)))
            else:
                stuck.add(delivery.job)
                if error.failure is Failure.RECEIVER_DOWN:
                    break
        if stuck:
            self._deferred.failed()
        else:
            self._deferred.reset()

    def _send(self, receiver: Receiver, delivery: Delivery) -> DeliveryError | None:
        try:
            send(receiver, message_of(self._store.db, delivery))
        except DeliveryError as error:
            refused = error.failure is Failure.REFUSED
            # While a receiver keeps failing in the same way, one line in the log is enough.
            if refused or str(error) != self._last_error:
                then = "set aside; see `jobtracker deliveries list`" if refused else "it will be tried again"
                log.warning("could not tell %s of job %s (%s): %s", self._backlog.name, delivery.job, error, then)
            self._last_error = str(error)
            return error
        self._last_error = ""
        return None

    def _record(self, *events: ev.Event) -> None:
        with self._store.transaction("notify", clock()) as transaction:
            for event in events:
                transaction.append_to(self._backlog.stream, event)
        self._backlog.refresh()


def deliver_once(home: Home, receivers: Mapping[str, Receiver]) -> None:
    """For a pass from cron: send to all receivers at the same time, and stop after a limited time."""
    deadline = _seconds() + _ONE_SHOT_SECONDS

    def deliver(name: str) -> None:
        try:
            with closing(Store(home)) as store:
                Deliverer(store, name).deliver(receivers[name], lambda: _seconds() < deadline)
        except (TrackerError, OSError) as error:
            log.error("deliveries to %s are on hold: %s", name, error)

    threads = [threading.Thread(target=deliver, args=(name,), daemon=True) for name in receivers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline + _ONE_SHOT_SECONDS - _seconds(), 0))
