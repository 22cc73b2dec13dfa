"""Run functions of a connection to the store, on all of the machine's cores if the store is large.

The workers are new programs and not forks, since SQLite's locks do not survive a fork. `ProcessPoolExecutor` is not
used: it cannot stop a task that has begun, and its workers outlive a command that is killed.
"""

import gc
import os
import pickle
import select
import sqlite3
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from jobtracker.domain.errors import TrackerError
from jobtracker.store.connection import connect, explain

T = TypeVar("T")
# It must be picklable, and so must its result.
Task = Callable[[sqlite3.Connection], T]

_MOST_WORKERS = 8
# With fewer events than this, starting the workers takes longer than they save.
_FEWEST_EVENTS = 200_000
_AHEAD = 24
_NICENESS = 5
_ALLOCATIONS_PER_COLLECTION = 100_000
_SERVE = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*sys.argv[1:3])"


def _run(db: sqlite3.Connection, path: Path, task: Task[T]) -> T:
    try:
        return task(db)
    except sqlite3.Error as error:
        raise explain(error, path) from error


class Workers:
    """For a small store, each task runs here instead, on the connection `db`, once its result is asked for."""

    def __init__(self, db: sqlite3.Connection, path: Path, events: int, niceness: int = _NICENESS) -> None:
        self._db, self._path, self._niceness = db, path, niceness
        count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS) if events >= _FEWEST_EVENTS else 0
        self._processes = [self._spawn() for _ in range(count)]
        self._threads = ThreadPoolExecutor(max(count, 1))
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)

    def start(self, task: Task[T]) -> Callable[[], T]:
        """Returns what waits for its result."""
        if not self._processes:
            return partial(_run, self._db, self._path, task)
        return self._threads.submit(self._hand_over, task).result

    def run(self, task: Task[T]) -> T:
        return self.start(task)()

    def map(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """The results, in order. Only a few are worked out before they are asked for, which bounds the memory."""
        begun: deque[Callable[[], T]] = deque()
        for task in tasks:
            begun.append(self.start(task))
            if len(begun) >= _AHEAD:
                yield begun.popleft()()
        while begun:
            yield begun.popleft()()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            # Closing its stdin fails if a task was still to be sent.
            with suppress(BrokenPipeError), process:
                pass

    def _spawn(self) -> "subprocess.Popen[bytes]":
        # In a process group of its own, it does not get the terminal's Ctrl-C.
        words = [sys.executable, "-c", _SERVE, str(self._path), str(self._niceness), *sys.path]
        pipe = subprocess.PIPE
        return subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, process_group=0)

    def _hand_over(self, task: Task[T]) -> T:
        process = self._idle.get()
        assert process.stdin and process.stdout
        try:
            pickle.dump(task, process.stdin)
            process.stdin.flush()
            result: T
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise TrackerError(
                f"A process that was working on the store ended with status {process.wait()}",
                "Check that the machine has memory to spare, and run the command again.",
            ) from None
        finally:
            self._idle.put(process)
        if error:
            raise error
        return result


def serve(database: str, niceness: str) -> None:
    """A worker's main function."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.nice(int(niceness))
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    path = Path(database)
    with closing(connect(path)) as db, suppress(EOFError):
        while True:
            task = pickle.load(sys.stdin.buffer)
            answer: tuple[Any, Exception | None]
            try:
                answer = _run(db, path, task), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _exit_with_parent() -> None:
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(1)
