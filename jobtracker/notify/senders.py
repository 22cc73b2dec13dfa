"""Send one message by HTTP, AMQP or Apprise. A URL or a header may be a secret, so no error repeats one."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from enum import Enum, auto
from typing import Any

from jobtracker import __version__
from jobtracker.config.pipeline import Receiver
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.json import Json
from jobtracker.domain.templates import fill, fill_text, fill_url
from jobtracker.domain.units import SECOND

_UNAVAILABLE_STATUSES = (401, 407, 408, 425, 429, 502, 503, 504)
_CHAT_TEXT = "{state} {reason} {message}"
_PARAM = re.compile(r"\{params\.[^{}]+\}")
_NEEDS_REMOVED = "the job was redacted, and the receiver's url needs what was removed"

# These libraries log URLs and message bodies.
for _library in ("apprise", "pika"):
    logging.getLogger(_library).propagate = False


class Failure(Enum):
    """Why a message was not delivered."""

    # There was no answer, or one that says to come back later.
    UNAVAILABLE = auto()
    # The receiver took it, and failed.
    ERROR = auto()
    # It is set aside, since the receiver would say the same again.
    REFUSED = auto()


class DeliveryError(Exception):
    """Its text holds no secret, so it may be logged and stored."""

    def __init__(self, failure: Failure, cause: str) -> None:
        super().__init__(cause)
        self.failure = failure


def send(receiver: Receiver, message: Json) -> None:
    """Returns once the receiver has accepted the message. Every failure is raised as a `DeliveryError`."""
    try:
        url = receiver.url.reveal()
        match url.partition("://")[0].lower():
            case "http" | "https":
                _send_http(receiver, url, message)
            case "amqp" | "amqps":
                _send_amqp(receiver, url, message)
            case _:
                _send_chat(receiver, url, message)
    except DeliveryError:
        raise
    except Exception as error:
        raise DeliveryError(Failure.UNAVAILABLE, describe_without_secrets(error)) from None


def describe_without_secrets(error: BaseException) -> str:
    """What went wrong, without a library's own message, which may quote a URL or a password."""
    if isinstance(error, TrackerError):
        return str(error)
    said = (
        getattr(error.__cause__, "strerror", None)
        or getattr(error, "strerror", None)
        or getattr(error, "reply_text", None)
    )
    return str(said or type(error).__name__)


def _body(receiver: Receiver, message: Json) -> bytes:
    return json.dumps(message if receiver.body is None else fill(receiver.body, message)).encode()


def _send_http(receiver: Receiver, url: str, message: Json) -> None:
    import urllib3

    from jobtracker.config.outbound import open_pool, proxy_for, tls_context

    headers = {"Content-Type": "application/json", "User-Agent": f"jobtracker/{__version__}"}
    headers |= {"Idempotency-Key": message["delivery_id"]} | {
        name: value.reveal() for name, value in receiver.headers.items()
    }
    if message.get("redacted") and any(f"{{{field}" in url for field in ("params", "message", "result")):
        raise DeliveryError(Failure.REFUSED, _NEEDS_REMOVED)
    address = urllib3.util.parse_url(fill_url(url, message))
    if credentials := urllib3.util.parse_url(url).auth:
        from urllib.parse import unquote

        headers = urllib3.make_headers(basic_auth=unquote(credentials)) | headers
    # A proxy would log a password in the URL.
    url = address._replace(auth=None).url
    tls = {"ssl_context": tls_context(None)} if address.scheme == "https" else {}
    with open_pool(proxy_for(url), retries=False, timeout=receiver.timeout / SECOND, **tls) as pool:
        # A redirect is not followed: it would hand the headers to another host.
        request = {"body": _body(receiver, message), "headers": headers, "redirect": False, "preload_content": False}
        with closing(pool.request(receiver.method, url, **request)) as reply:  # type: ignore[arg-type]
            status = reply.status
    if status in _UNAVAILABLE_STATUSES:
        raise DeliveryError(Failure.UNAVAILABLE, f"HTTP status {status}")
    if status >= 300:
        raise DeliveryError(Failure.ERROR if status >= 500 else Failure.REFUSED, f"HTTP status {status}")


@contextmanager
def amqp_channel(url: str, timeout: float, *queues: str) -> Iterator[Any]:
    """A channel whose publishing returns once the broker has the message. Missing queues are made, durable."""
    import pika

    parameters = pika.URLParameters(url)
    parameters.socket_timeout = parameters.stack_timeout = parameters.blocked_connection_timeout = timeout
    connection = pika.BlockingConnection(parameters)
    try:
        for queue in queues:
            try:
                # Declaring a queue that exists fails unless every one of its settings is repeated.
                connection.channel().queue_declare(queue, passive=True)
            except pika.exceptions.ChannelClosedByBroker:
                connection.channel().queue_declare(queue, durable=True)
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel
    finally:
        with suppress(pika.exceptions.AMQPError):
            connection.close()


def _send_amqp(receiver: Receiver, url: str, message: Json) -> None:
    import pika

    if not receiver.queue:
        raise TrackerError("an AMQP receiver needs a `queue`")
    properties = pika.BasicProperties("application/json", delivery_mode=2, message_id=message["delivery_id"])
    with amqp_channel(url, receiver.timeout / SECOND, receiver.queue) as channel:
        channel.basic_publish("", receiver.queue, _body(receiver, message), properties, mandatory=True)


def _send_chat(receiver: Receiver, url: str, message: Json) -> None:
    import apprise

    # Only params, such as the address of `--mail-user`: other braces may be part of a password.
    if message.get("redacted") and _PARAM.search(url):
        raise DeliveryError(Failure.REFUSED, _NEEDS_REMOVED)
    service = apprise.Apprise()
    if not service.add(_PARAM.sub(lambda param: fill_url(param[0], message), url)):
        raise TrackerError("Apprise does not know this kind of URL")
    title = " ".join(fill_text("Job {id} ({name}): {state}", message).split())
    text = fill_text(receiver.body if isinstance(receiver.body, str) else _CHAT_TEXT, message).strip()
    if not service.notify(title=title, body=text or title, body_format=apprise.NotifyFormat.TEXT):
        raise DeliveryError(Failure.ERROR, "Apprise could not send it")
