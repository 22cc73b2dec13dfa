"""Work through one receiver's backlog, backing off while it is in trouble."""

import logging
import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing

from jobtracker.config.pipeline import Receiver
from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock, uptime
from jobtracker.notify.backlog import Backlog, Delivery, message_of
from jobtracker.notify.senders import DeliveryError, Trouble, send
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

_BATCH = 100
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
# The cursor is moved over this many events of no concern, so that they are not read again by every pass from cron.
_IDLE_STRIDE = 10_000
_ONE_SHOT_SECONDS = 30


def _seconds() -> float:
    return uptime() / SECOND


class _BackOff:
    def __init__(self) -> None:
        self.until = self._pause = 0.0

    @property
    def is_over(self) -> bool:
        return _seconds() >= self.until

    def note(self, *, worked: bool) -> None:
        self._pause = 0 if worked else min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self.until = _seconds() + self._pause


class Deliverer:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._backlog = Backlog(store.db, name)
        self._read_until = 0
        self._fresh, self._deferred = _BackOff(), _BackOff()
        self._complaint = ""

    def pause(self) -> float | None:
        """Seconds until a retry is due."""
        now = _seconds()
        return min((one.until - now for one in (self._fresh, self._deferred) if one.until > now), default=None)

    def deliver(self, receiver: Receiver, keep_going: Callable[[], bool]) -> None:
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
            if end - (backlog.cursor or 0) > _IDLE_STRIDE:
                self._record(ev.DeliveriesMade(end))
        return len(batch) == _BATCH

    def _send_fresh(self, receiver: Receiver, delivery: Delivery) -> bool:
        """Returns whether the cursor has moved past it."""
        moved = ev.DeliveriesMade(delivery.seq)
        if any(earlier.job == delivery.job for earlier in self._backlog.deferred.values()):
            self._record(ev.DeliveryDeferred(*delivery), moved)
            return True
        error = self._send(receiver, delivery, self._fresh)
        if error is None:
            self._record(moved)
        elif error.trouble is Trouble.REFUSED:
            self._record(ev.DeliverySetAside(*delivery, str(error)), moved)
        elif error.trouble is Trouble.FAILED_ON_THIS:
            self._deferred.note(worked=False)
            self._record(ev.DeliveryDeferred(*delivery), moved)
        return error is None or error.trouble is not Trouble.RECEIVER_DOWN

    def _send_deferred(self, receiver: Receiver, keep_going: Callable[[], bool]) -> None:
        if not self._deferred.is_over or not self._backlog.deferred:
            return
        stuck: set[str] = set()
        for delivery in sorted(self._backlog.deferred.values()):
            if delivery.job in stuck or not keep_going():
                continue
            error = self._send(receiver, delivery, _BackOff())
            if error is None:
                self._record(ev.DeferredDeliveryMade(delivery.seq))
            elif error.trouble is Trouble.REFUSED:
                self._record(ev.DeliverySetAside(*delivery, str(error)))
            else:
                stuck.add(delivery.job)
                if error.trouble is Trouble.RECEIVER_DOWN:
                    break
        self._deferred.note(worked=not stuck)

    def _send(self, receiver: Receiver, delivery: Delivery, back_off: _BackOff) -> DeliveryError | None:
        try:
            send(receiver, message_of(self._store.db, delivery))
        except DeliveryError as error:
            refused = error.trouble is Trouble.REFUSED
            back_off.note(worked=refused)
            if refused or str(error) != self._complaint:
                then = "set aside; see `jobtracker deliveries list`" if refused else "it will be tried again"
                log.warning("could not tell %s of job %s (%s): %s", self._backlog.name, delivery.job, error, then)
            self._complaint = str(error)
            return error
        back_off.note(worked=True)
        self._complaint = ""
        return None

    def _record(self, *events: ev.Event) -> None:
        with self._store.transaction("notify", clock()) as transaction:
            for event in events:
                transaction.append_to(self._backlog.stream, event)
        self._backlog.refresh()


def deliver_once(home: Home, receivers: Mapping[str, Receiver]) -> None:
    """For a pass from cron: every receiver at the same time, each for a bounded while."""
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
