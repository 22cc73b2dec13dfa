"""The way into one pod of a running attempt, which each backend provides for sessions."""

from collections.abc import Sequence
from typing import Protocol

from jobtracker.domain.channel import Channel, Terminal


class Entrance(Protocol):
    """Programs start in the job's working folder, with its variables. A refusal is a TrackerError."""

    # The attempt's scratch folder.
    work: str
    # The job's own command, for an interactive job.
    program: Sequence[str]
    # What goes before a user's command. A job from `sbatch` gets its folder and variables only as it starts.
    within: Sequence[str]

    def start(self, command: Sequence[str], terminal: Terminal | None = None) -> Channel: ...

    def start_script(self, script: str, arguments: Sequence[str], terminal: Terminal | None = None) -> Channel: ...

    def connect(self, port: int) -> Channel:
        """To a port on which the job listens."""
