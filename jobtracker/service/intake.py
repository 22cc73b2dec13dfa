"""What the intake asks of the site and of its broker. The daemon and `doctor` judge both alike."""

from jobtracker.config.model import Config
from jobtracker.config.pipeline import Intake
from jobtracker.domain.errors import TrackerError
from jobtracker.files.home import Fault
from jobtracker.jobs.access import Caller
from jobtracker.notify.senders import describe_without_secrets

# AMQP's ACCESS_REFUSED and NOT_ALLOWED.
_REFUSALS = (403, 530)


def check_user(intake: Intake, config: Config) -> None:
    """Raises if every message would be refused, whatever it held."""
    if config.access.run_as_submitter and Caller(intake.user).uid is None:
        raise TrackerError(
            f"access.run_as_submitter is set, and the intake's user {intake.user} has no Unix account",
            "Make that account, or name one that exists in intake.user.",
        )


def broker_fault(error: BaseException) -> Fault:
    """What a failure to use a broker comes to, in words that hold no secret."""
    from pika import exceptions

    if isinstance(error, exceptions.ProbableAuthenticationError | exceptions.AuthenticationError):
        return Fault(message="the broker refused the user name or password", refused=True)
    if isinstance(error, exceptions.ProbableAccessDeniedError):
        return Fault(message="the broker refused access to the virtual host", refused=True)
    if type(error) is exceptions.AMQPConnectionError:
        return Fault(message="cannot connect to the broker", refused=False)
    return Fault(message=describe_without_secrets(error), refused=getattr(error, "reply_code", None) in _REFUSALS)
