"""Checks of the intake and of AMQP receivers. They log in, and neither take a message nor make a queue."""

from collections.abc import Iterator

from jobtracker.config.model import Config
from jobtracker.config.pipeline import Intake, Receiver
from jobtracker.domain.errors import DeniedError, TrackerError, UserError, plural, suggest
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.units import SECOND
from jobtracker.files.home import Home, clock
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import prepare
from jobtracker.notify.senders import amqp_channel
from jobtracker.service.doctor.dry_runs import stand_in
from jobtracker.service.doctor.finding import FAIL, OK, WARN, Finding, failure
from jobtracker.service.intake import broker_fault, check_user

_TIMEOUT_SECONDS = 10
_NOT_FOUND = 404


def examine_brokers(config: Config, home: Home) -> Iterator[Finding]:
    """A URL that cannot be read is passed over, as the check of secrets reports it."""
    if intake := config.intake:
        yield from _examine_broker("intake", intake, _TIMEOUT_SECONDS)
        yield from _examine_profiles(intake, config)
        if not home.daemon_is_listening():
            yield Finding("intake", WARN, "no daemon is running, and nothing else reads the queue", "Start the daemon.")
    for name, receiver in config.notify.items():
        yield from _examine_broker(f"notify.{name}", receiver, min(receiver.timeout / SECOND, _TIMEOUT_SECONDS))


def _examine_broker(check: str, section: Intake | Receiver, timeout: float) -> Iterator[Finding]:
    try:
        url = section.url.reveal()
    except TrackerError:
        return
    if url.partition("://")[0].lower() not in ("amqp", "amqps"):
        if isinstance(section, Intake):
            yield Finding(check, FAIL, "its URL is not a broker's", "Start it with amqp:// or amqps://.")
    elif not section.queue:
        yield Finding(check, FAIL, "an AMQP receiver needs a queue", f"Set {check}.queue.")
    else:
        yield _log_in(check, url, section.queue, timeout)


def _log_in(check: str, url: str, queue: str, timeout: float) -> Finding:
    try:
        with amqp_channel(url, timeout) as channel:
            held = plural(channel.queue_declare(queue, passive=True).method.message_count, "message")
    except Exception as error:
        if getattr(error, "reply_code", None) == _NOT_FOUND:
            return Finding(check, OK, f"logged in to the broker; the queue {queue} will be made when it is first used")
        fault = broker_fault(error)
        if fault["refused"]:
            remedy = f"Correct {check}.url, or that user's password and permissions on the broker."
        else:
            remedy = f"Check that the broker is running, and the host and port in {check}.url."
        return Finding(check, FAIL, fault["message"], remedy)
    return Finding(check, OK, f"logged in to the broker; the queue {queue} holds {held}")


def _examine_profiles(intake: Intake, config: Config) -> Iterator[Finding]:
    try:
        check_user(intake, config)
    except TrackerError as error:
        yield failure("intake", error)
        return
    for name in intake.profiles:
        yield _try_profile(name, Caller(intake.user), config)


def _try_profile(name: str, caller: Caller, config: Config) -> Finding:
    check = f"intake profile {name}"
    if name not in config.profile:
        return Finding(check, FAIL, "there is no such profile", suggest(name, config.profile))
    if (config.profile[name].backend or config.defaults.backend) == LOCAL:
        return Finding(check, FAIL, "its jobs are local, and the intake runs none", "Give it an image instead.")
    try:
        prepare(*stand_in(name, config), caller, clock())
    except DeniedError as error:
        remedy = f"Grant that to {caller.name} under [access], or change the profile."
        return Finding(check, FAIL, f"{caller.name} is refused: {error}", remedy)
    except UserError as error:
        remedy = "Have each message supply what is missing, or change the profile."
        return Finding(check, WARN, f"a message that gives only a command is refused: {error}", remedy)
    return Finding(check, OK, f"{caller.name} may use it")
