"""Take job files from a RabbitMQ queue. A message is acknowledged only once its job, or its dead letter, is durable."""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from typing import Any

import tenacity

from jobtracker.config.model import Config
from jobtracker.config.pipeline import Intake
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, QueueFullError, TrackerError, UserError, quote
from jobtracker.domain.outage import Outage
from jobtracker.domain.units import MINUTE, Millis, format_duration
from jobtracker.files.home import Fault, Home, Parts, uptime
from jobtracker.formats.jobfile import read_job_file
from jobtracker.jobs.access import Caller
from jobtracker.notify.senders import amqp_channel
from jobtracker.reconcile.metrics import Refusal
from jobtracker.service.context import Context
from jobtracker.service.intake import broker_fault, check_user
from jobtracker.service.jobs import JobService
from jobtracker.store.writer import Store
from jobtracker.web.refusals import Refusals, Sender, without_input

log = logging.getLogger(__name__)

CAUSE_HEADER = "x-jobtracker-cause"
_NAME = "the message"
_TIMEOUT_SECONDS = 10
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 15
_PREFETCH = 20
_FULL_PAUSE_SECONDS = 1
_FULL_NOTE_INTERVAL = 10 * MINUTE


def drafts_of(body: bytes, message_id: str | None, intake: Intake) -> list[Draft]:
    """A message's jobs, each with a key, so that a message which comes again submits nothing new."""
    drafts, notes = read_job_file(body, _NAME)
    for text in notes:
        log.info("%s", without_input(text, body))
    key = message_id or f"sha256:{hashlib.sha256(body).hexdigest()}"
    keyed = []
    for place, draft in enumerate(drafts):
        if (profile := draft.keys.get("profile")) not in intake.profiles:
            named = "it names none" if profile is None else f"{quote(profile)} is not open to the queue"
            raise DeniedError(f"profile: {named}. Use one of: {', '.join(intake.profiles)}.")
        keyed.append(
            draft if draft.keys.get("key") else draft._replace(flags={"key": f"{key}/{place}" if place else key})
        )
    return keyed


class Consumer(threading.Thread):
    """Runs until it is stopped, reconnecting as often as it takes. It calls `wake` when `standing` changes."""

    def __init__(
        self, home: Home, intake: Intake, config: Callable[[], Config], refusals: Refusals, wake: Callable[[], None]
    ) -> None:
        super().__init__(daemon=True)
        self.intake, self._home, self._config = intake, home, config
        self._stopped = threading.Event()
        self._refusals, self._wake = refusals, wake
        self._outage = Outage()
        self._full_noted_at: Millis | None = None
        self.standing: Parts = {}

    def stop(self) -> None:
        self._stopped.set()

    def run(self) -> None:
        reconnecting = tenacity.Retrying(
            wait=tenacity.wait_exponential(multiplier=_SHORTEST_PAUSE_SECONDS, max=_LONGEST_PAUSE_SECONDS),
            before_sleep=self._note_failure,
            sleep=self._sleep_unless_stopped,
        )
        for attempt in reconnecting:
            if self._stopped.is_set():
                return
            with attempt, closing(Store(self._home)) as store:
                for _ in self._consume(store):
                    # The connection works, so the pause after the next failure is the shortest again.
                    attempt.retry_state.attempt_number = 1
                    self._stand(None)
                if not self._stopped.is_set():
                    raise TrackerError("the broker cancelled the subscription")

    def _sleep_unless_stopped(self, seconds: float) -> None:
        self._stopped.wait(seconds)

    def _note_failure(self, state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            self._stand(broker_fault(error))

    def _stand(self, fault: Fault | None) -> None:
        queue = self.intake.queue
        if fault:
            if self._outage.failed(fault["message"], uptime()):
                log.warning("cannot take jobs from the queue %s (%s); trying again", queue, fault["message"])
        elif lasted := self._outage.worked(uptime()):
            log.info("taking jobs from the queue %s again, after %s", queue, format_duration(lasted))
        elif not self.standing:
            log.info("taking jobs from the queue %s", queue)
        if self.standing != {"intake": fault}:
            self.standing = {"intake": fault}
            self._wake()

    def _consume(self, store: Store) -> Iterator[None]:
        """Yields after each message, and twice a second while there is none."""
        queue = self.intake.queue
        dead_letters = self.intake.dead_letter_queue or f"{queue}.dead"
        check_user(self.intake, self._config())
        with amqp_channel(self.intake.url.reveal(), _TIMEOUT_SECONDS, queue, dead_letters) as channel:
            channel.basic_qos(prefetch_count=_PREFETCH)
            for method, properties, body in channel.consume(queue, inactivity_timeout=0.5):
                if self._stopped.is_set():
                    return
                # Until the site's own fault is mended, messages stay in the queue instead of becoming dead letters.
                check_user(self.intake, self._config())
                if method is not None:
                    while isinstance(error := self._submit(store, body, properties.message_id), QueueFullError):
                        # It is held and not handed back, since a quorum queue drops what is delivered too often.
                        self._note_full(error)
                        yield
                        channel.connection.sleep(_FULL_PAUSE_SECONDS)
                        if self._stopped.is_set():
                            return
                    if error:
                        cause, quoted = str(error), None if isinstance(error, DeniedError) else body
                        what = f"a message, which went to {dead_letters}"
                        self._refusals.record(Refusal.INTAKE, Sender(self.intake.user), what, cause, quoted)
                        channel.basic_publish(
                            "", dead_letters, body, _as_dead_letter(properties, cause), mandatory=True
                        )
                    channel.basic_ack(method.delivery_tag)
                yield

    def _note_full(self, error: QueueFullError) -> None:
        if self._full_noted_at is None or uptime() - self._full_noted_at >= _FULL_NOTE_INTERVAL:
            self._full_noted_at = uptime()
            log.info("messages wait in the queue %s. %s", self.intake.queue, error.cause)

    def _submit(self, store: Store, body: bytes, message_id: str | bytes | None) -> TrackerError | None:
        """What is wrong with the message. Trouble with the store is raised, so that the message comes again."""
        caller = Caller(self.intake.user)
        context = Context(self._home, config=self._config(), caller=caller, lend_store=lambda: nullcontext(store))
        try:
            drafts = drafts_of(body, message_id.hex() if isinstance(message_id, bytes) else message_id, self.intake)
            with closing(context):
                JobService(context).submit_drafts({"drafts": drafts})
        except (UserError, DeniedError) as error:
            return error
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            log.exception("a message could not be read", extra={"private": True})
            return UserError(f"jobtracker could not read it ({type(error).__name__})")
        return None


def _as_dead_letter(properties: Any, cause: str) -> Any:
    properties.headers = (properties.headers or {}) | {CAUSE_HEADER: cause.encode(errors="replace").decode()}
    # The broker would refuse another user's name, and drop a letter that expires.
    properties.delivery_mode, properties.user_id, properties.expiration = 2, None, None
    return properties
