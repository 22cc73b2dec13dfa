"""The progress of code and files on their way."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from jobtracker.cli.output import note
from jobtracker.cli.progress import LoggedProgress
from jobtracker.client.transfer import Watcher
from jobtracker.domain.limits import PIECE_BYTES
from jobtracker.domain.units import MIB


@contextmanager
def showing_transfer() -> Iterator[Watcher]:
    """One that takes a single request shows nothing."""

    shown = ""

    def say(text: str) -> None:
        progress.close()
        note(text)

    def show(done: int, total: int, what: str) -> None:
        nonlocal shown
        if what != shown:
            progress.close()
        if total > PIECE_BYTES:
            shown = what
            progress.show(done // MIB, total // MIB, f"MiB, {what}")

    with closing(LoggedProgress()) as progress:
        yield Watcher(say, show)
