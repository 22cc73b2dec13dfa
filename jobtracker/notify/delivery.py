"""Send one receiver its messages, and record what came of each."""

import logging
import math
import random
import threading
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing

from jobtracker.config.pipeline import Receiver
from jobtracker.domain import events as ev
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.json import Json
from jobtracker.domain.outage import Outage
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock, uptime
from jobtracker.notify.backlog import Backlog, Delivery, message_of
from jobtracker.notify.outbox import Outbox
from jobtracker.notify.senders import DeliveryError, Failure, send
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

# After this many events with nothing to send, the cursor is moved anyway, or each pass from cron would read them again.
_MOST_IDLE_EVENTS = 10_000
_ONE_SHOT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 5.0


def _seconds() -> float:
    return uptime() / SECOND


class Deliverer:
    """Each call is made by a thread of its own, which touches nothing but `_answers` and `news`.

    Set `news` when the log may hold new messages.
    """

    def __init__(self, store: Store, name: str, news: threading.Event) -> None:
        self._store, self._news = store, news
        self._backlog, self._outbox = Backlog(store.db, name), Outbox()
        self._answers: deque[tuple[Delivery, DeliveryError | None]] = deque()
        self._states: frozenset[str] = frozenset()
        self._outage = Outage()

    def deliver(self, current: Callable[[], Receiver | None]) -> float:
        """Send what is due, unless another process is sending to this receiver. Returns the seconds until more is.

        `current` gives the receiver's settings, or None to begin no more calls. Every call has ended when this returns.
        """
        self._store.files.check()
        with self._store.home.lock(f"receiver-{zlib.crc32(self._backlog.name.encode())}") as taken:
            while taken:
                self._news.clear()
                while self._answers:
                    self._settle(*self._answers.popleft())
                receiver = current()
                pause = self._call_next(receiver) if receiver else math.inf
                if self._outbox.is_calling:
                    self._news.wait(min(pause, _LONGEST_WAIT_SECONDS))
                elif pause:
                    return pause
        return math.inf

    def _call_next(self, receiver: Receiver) -> float:
        """Begin a call if one is due. Returns the seconds until the next may be."""
        backlog, now, self._states = self._backlog, _seconds(), receiver.on
        self._catch_up()
        if backlog.cursor is not None and backlog.settled_through() - backlog.cursor > _MOST_IDLE_EVENTS:
            self._record()
        taken = self._outbox.take(now)
        if not isinstance(taken, Delivery):
            return taken - now
        if taken.seq in backlog.fresh or taken.seq in backlog.deferred:
            message = message_of(self._store.db, taken)
            threading.Thread(target=self._call, args=(receiver, taken, message), daemon=True).start()
        else:
            # Another process has sent it, or the receiver no longer asks for it.
            self._outbox.forget(taken)
        return 0

    def _catch_up(self) -> None:
        added, deferred = self._backlog.refresh(self._states), self._backlog.deferred
        # A pass from cron gives up after a run of failures, so it must not always begin with the same ones.
        failed = deque(delivery for delivery in added if delivery.seq in deferred)
        failed.rotate(random.randint(0, len(failed)))
        for delivery in (*failed, *(delivery for delivery in added if delivery.seq not in deferred)):
            self._outbox.add(delivery, has_failed=delivery.seq in deferred)

    def _call(self, receiver: Receiver, delivery: Delivery, message: Json) -> None:
        try:
            send(receiver, message)
        except DeliveryError as error:
            self._answers.append((delivery, error))
        else:
            self._answers.append((delivery, None))
        self._news.set()

    def _settle(self, delivery: Delivery, error: DeliveryError | None) -> None:
        backlog = self._backlog
        if error is None:
            was_deferred = delivery.seq in backlog.deferred
            self._record((ev.DeferredDeliveryMade if was_deferred else ev.DeliveryMade)(delivery.seq))
        elif error.failure is Failure.REFUSED:
            self._record(ev.DeliverySetAside(*delivery, str(error)))
        elif held := [one for one in (delivery, *self._outbox.behind(delivery)) if one.seq in backlog.fresh]:
            self._record(*(ev.DeliveryDeferred(*one) for one in held))
        self._outbox.settle(delivery, error.failure if error else None, _seconds())
        self._log(delivery, error)

    def _log(self, delivery: Delivery, error: DeliveryError | None) -> None:
        if error is None:
            self._outage.worked(uptime())
        elif (refused := error.failure is Failure.REFUSED) or self._outage.failed(str(error), uptime()):
            then = "set aside; see `jobtracker deliveries list`" if refused else "it will be tried again"
            log.warning("could not tell %s of job %s (%s): %s", self._backlog.name, delivery.job, error, then)

    def _record(self, *events: ev.DeliveryOutcome) -> None:
        with self._store.transaction("notify", clock()) as transaction:
            self._backlog.record(transaction, events)
        self._catch_up()


def deliver_once(home: Home, receivers: Mapping[str, Receiver]) -> None:
    """For a pass from cron: send to all receivers at the same time, and stop after a limited time."""
    deadline = _seconds() + _ONE_SHOT_SECONDS

    def deliver(name: str) -> None:
        try:
            with closing(Store(home)) as store:
                deliverer = Deliverer(store, name, threading.Event())
                deliverer.deliver(lambda: receivers[name] if _seconds() < deadline else None)
        except (TrackerError, OSError) as error:
            log.error("deliveries to %s are on hold: %s", name, error)

    threads = [threading.Thread(target=deliver, args=(name,), daemon=True) for name in receivers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline + _ONE_SHOT_SECONDS - _seconds(), 0))
