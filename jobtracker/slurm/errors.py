"""Failures and notes in Slurm's form. Tools match on its words, so a remedy goes on a line of its own."""

import sys

from jobtracker.formats.terminal import printable


class SlurmError(Exception):
    """Its lines are printed as they are, on standard error."""

    def __init__(self, *lines: str, code: int = 1) -> None:
        super().__init__("\n".join(lines))
        self.lines, self.code = lines, code


def error(command: str, *messages: str, code: int = 1) -> SlurmError:
    """With Slurm's usual prefix on each line."""
    return SlurmError(*(f"{command}: error: {message}" for message in messages), code=code)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def note(command: str, text: str) -> None:
    say(f"{command}: note: {text}")
