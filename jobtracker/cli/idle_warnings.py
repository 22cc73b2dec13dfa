"""Tells whoever sits at a job that it will be ended for leaving its GPUs idle."""

import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from jobtracker.cli.output import note, with_local_times
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.requests.job_json import JobJson
from jobtracker.domain.states import JobId, State
from jobtracker.domain.usage.idle import is_warning
from jobtracker.formats.terminal import printable

_POLL_SECONDS = 2


class IdleWarnings:
    """Call `tell` with the job at each poll. Each warning is shown once, and so is its withdrawal."""

    def __init__(self, show: Callable[[str, str], None] = note) -> None:
        self._show, self._attempt = show, 0
        self._told: str | None = None

    def tell(self, job: JobJson) -> None:
        if job["attempt_count"] != self._attempt:
            self._told, self._attempt = None, job["attempt_count"]
        if (message := job["message"]) == self._told or job["state"] != State.RUNNING or "task_counts" in job:
            return
        if message is None:
            self._told = None
            self._show(f"job {job['id']} is no longer to be ended as idle", "Note")
        elif is_warning(message):
            self._told = message
            self._show(f"job {job['id']}: {with_local_times(message)}", "Warning")


@contextmanager
def warning_on_terminal(connection: Connection, job_id: JobId) -> Iterator[None]:
    """From a thread, so that a daemon that is slow to answer cannot keep the raw terminal from being put back."""
    is_over, warnings = threading.Event(), IdleWarnings(_interrupt_with)

    def watch(own: Connection) -> None:
        with closing(own):
            while not is_over.wait(_POLL_SECONDS):
                with suppress(TrackerError, OSError, sqlite3.Error):
                    for job in own.history.summarize_jobs({"id": [str(job_id)]})["jobs"]:
                        if not job["total_gpus"] or is_over.is_set():
                            return
                        warnings.tell(job)

    threading.Thread(target=watch, args=(connection.for_another_thread(),), daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _interrupt_with(text: str, label: str) -> None:
    """With the bell, since an editor may soon draw over it."""
    print(f"\r\n\a{label}: {printable(text)}", end="\r\n", file=sys.stderr, flush=True)
