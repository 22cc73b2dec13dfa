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
from jobtracker.domain.errors import DeniedError, TrackerError, UserError, quote
from jobtracker.files.home import Home
from jobtracker.formats.jobfile import read_job_file
from jobtracker.jobs.access import Caller
from jobtracker.notify.senders import amqp_channel, describe_without_secrets
from jobtracker.service.context import Context
from jobtracker.service.jobs import JobService
from jobtracker.store.writer import Store

log = logging.getLogger(__name__)

CAUSE_HEADER = "x-jobtracker-cause"
_NAME = "the message"
_TIMEOUT_SECONDS = 10
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 15
_PREFETCH = 20


def drafts_of(body: bytes, message_id: str | None, intake: Intake) -> list[Draft]:
    """A message's jobs, each with a key, so that a message which comes again submits nothing new."""
    drafts, notes = read_job_file(body, _NAME)
    for text in notes:
        log.info("%s", text)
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
    """Runs until it is stopped, reconnecting as often as it takes."""

    def __init__(self, home: Home, intake: Intake, config: Callable[[], Config]) -> None:
        super().__init__(daemon=True)
        self.intake, self._home, self._config = intake, home, config
        self._stopped = threading.Event()
        self._logged_cause: str | None = None

    def stop(self) -> None:
        self._stopped.set()

    def run(self) -> None:
        reconnecting = tenacity.Retrying(
            wait=tenacity.wait_exponential(multiplier=_SHORTEST_PAUSE_SECONDS, max=_LONGEST_PAUSE_SECONDS),
            before_sleep=self._log_failure,
            sleep=self._sleep_unless_stopped,
        )
        for attempt in reconnecting:
            if self._stopped.is_set():
                return
            with attempt, closing(Store(self._home)) as store:
                for _ in self._consume(store):
                    # The connection works, so the pause after the next failure is the shortest again.
                    attempt.retry_state.attempt_number, self._logged_cause = 1, None
                if not self._stopped.is_set():
                    raise TrackerError("the broker cancelled the subscription")

    def _sleep_unless_stopped(self, seconds: float) -> None:
        self._stopped.wait(seconds)

    def _log_failure(self, state: tenacity.RetryCallState) -> None:
        """A failure that lasts is logged once."""
        if (
            state.outcome
            and (error := state.outcome.exception())
            and describe_without_secrets(error) != self._logged_cause
        ):
            self._logged_cause = describe_without_secrets(error)
            log.warning("cannot take jobs from the queue %s (%s); trying again", self.intake.queue, self._logged_cause)

    def _consume(self, store: Store) -> Iterator[None]:
        """Yields after each message, and twice a second while there is none."""
        queue = self.intake.queue
        dead_letters = self.intake.dead_letter_queue or f"{queue}.dead"
        with amqp_channel(self.intake.url.reveal(), _TIMEOUT_SECONDS, queue, dead_letters) as channel:
            channel.basic_qos(prefetch_count=_PREFETCH)
            log.info("taking jobs from the queue %s", queue)
            for method, properties, body in channel.consume(queue, inactivity_timeout=0.5):
                if self._stopped.is_set():
                    return
                if method is not None:
                    if cause := self._submit(store, body, properties.message_id):
                        log.warning("a message went to %s: %s", dead_letters, cause)
                        channel.basic_publish(
                            "", dead_letters, body, _as_dead_letter(properties, cause), mandatory=True
                        )
                    channel.basic_ack(method.delivery_tag)
                yield

    def _submit(self, store: Store, body: bytes, message_id: str | bytes | None) -> str | None:
        """What is wrong with the message. Trouble with the store is raised, so that the message comes again."""
        caller = Caller(self.intake.user)
        context = Context(self._home, config=self._config(), caller=caller, lend_store=lambda: nullcontext(store))
        try:
            drafts = drafts_of(body, message_id.hex() if isinstance(message_id, bytes) else message_id, self.intake)
            with closing(context):
                JobService(context).submit_drafts({"drafts": drafts})
        except (UserError, DeniedError) as error:
            return str(error)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            log.exception("a message could not be read")
            return f"jobtracker could not read it ({type(error).__name__})"
        return None


def _as_dead_letter(properties: Any, cause: str) -> Any:
    properties.headers = (properties.headers or {}) | {CAUSE_HEADER: cause.encode(errors="replace").decode()}
    # The broker would refuse another user's name, and drop a letter that expires.
    properties.delivery_mode, properties.user_id, properties.expiration = 2, None, None
    return properties
