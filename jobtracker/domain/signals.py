"""The signals that a job can be sent, as people name them."""

from signal import Signals

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.spec import Notice
from jobtracker.domain.units import MINUTE, SECOND, parse_duration

NAMES = tuple("USR1 USR2 HUP INT QUIT TERM KILL ALRM ABRT URG XCPU WINCH TSTP STOP CONT".split())
# These mean nothing to a program that has no handler, and would end it. So they go to the processes that have one.
# Only if there are none do they go to all.
# - A script's trap waits for its `sleep`, so one of 10 s or more gets them too. A shorter one is left to end, as its
#   death would fail a script with `set -e`.
# - `mpirun` passes them on, so its descendants are left out.
FOR_HANDLERS = ("USR1", "USR2")
_NO_WARNINGS = ("KILL", "STOP")


def parse_signal(text: str) -> str:
    """Its name without SIG, from a name in any case, or a number."""
    word = text.strip().upper().removeprefix("SIG")
    for name in NAMES:
        if word in (name, str(Signals[f"SIG{name}"].value)):
            return name
    raise UserError(f"{quote(text)} is not a signal that a job can be sent. Use one of: {', '.join(NAMES)}.")


def parse_notice(text: str) -> Notice:
    """`USR1@5m`. As in Slurm, a bare number is seconds, and the default is a minute."""
    name, at, before = text.partition("@")
    if ":" in name:
        raise UserError(
            f"{quote(text)} has Slurm's B: or R:. Leave it out: a script with a trap gets the signal too. "
            "`jobtracker slurm sbatch` takes it as Slurm does."
        )
    notice = Notice(parse_signal(name), parse_duration(before, bare=SECOND) if at else MINUTE)
    if notice.name in _NO_WARNINGS or not notice.before:
        raise UserError(f"{quote(text)} would leave the job no time to act. Write it like USR1@5m.")
    return notice
