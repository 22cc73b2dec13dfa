"""Calls that may be slow, made on other threads. A pass starts them, and a later one collects their answers.

Each kind of call has threads of its own, so a stop never queues behind creations, nor a creation behind a log that
hangs. Within a kind, groups of jobs take turns, so a large array delays another job by one call at most.
"""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Answer = TypeVar("Answer")
# Runs a function beside its caller.
Spawn = Callable[[Callable[[], None]], None]


def spawn_thread(work: Callable[[], None]) -> None:
    # A call may be cut off at any point, so one that hangs does not keep the process from ending.
    threading.Thread(target=work, daemon=True).start()


class _Place(NamedTuple):
    kind: Hashable
    group: Hashable


class Calls(Generic[Key, Answer]):
    """A key has one call at most, from `add` until `answers` yields it. Only one thread may use the methods.

    `at_once` is the number of threads for each kind. `wake` is called, from one of those, when there is an answer.
    """

    def __init__(self, at_once: Mapping[type, int], wake: Callable[[], None], spawn: Spawn = spawn_thread) -> None:
        self._at_once, self._wake, self._spawn = at_once, wake, spawn
        self._places: dict[Key, tuple[type, Hashable]] = {}
        self._lock = threading.Lock()
        # By kind and group. The group whose turn is next comes first.
        self._queued: dict[type, dict[Hashable, dict[Key, Callable[[], Answer]]]] = defaultdict(dict)
        self._threads: Counter[type] = Counter()
        self._added: Counter[type] = Counter()
        self._answers: deque[tuple[Key, Answer | BaseException]] = deque()

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, key: Key) -> bool:
        return key in self._places

    @property
    def unanswered(self) -> int:
        return len(self._places) - len(self._answers)

    def add(self, key: Key, kind: type, work: Callable[[], Answer], group: Hashable = None) -> None:
        """Queue a call, for `start` to start."""
        assert key not in self._places
        self._places[key] = kind, group
        self._added[kind] += 1
        with self._lock:
            self._queued[kind].setdefault(group, {})[key] = work

    def start(self) -> None:
        """Start threads for the calls that have been added. Each ends when it finds its queue empty."""
        while self._added:
            kind, added = self._added.popitem()
            for _ in range(added):
                with self._lock:
                    if not self._queued[kind] or self._threads[kind] == self._at_once[kind]:
                        break
                    self._threads[kind] += 1
                try:
                    self._spawn(partial(self._work, kind))
                except RuntimeError:
                    # The system has no thread to spare. The next `start` tries again.
                    with self._lock:
                        self._threads[kind] -= 1
                    self._added[kind] = added
                    return

    def withdraw(self, key: Key) -> bool:
        """Drop a call, unless it has begun. Returns whether it was dropped."""
        kind, group = self._places[key]
        with self._lock:
            groups = self._queued[kind]
            if not groups.get(group, {}).pop(key, None):
                return False
            if not groups[group]:
                del groups[group]
        del self._places[key]
        return True

    def withdraw_all(self) -> list[Key]:
        """Returns the keys of the calls that were dropped."""
        return [key for key in list(self._places) if self.withdraw(key)]

    def answers(self) -> Iterator[tuple[Key, Answer]]:
        """Those that have come. What a call has raised is raised here."""
        while self._answers:
            key, answer = self._answers.popleft()
            del self._places[key]
            if isinstance(answer, BaseException):
                raise answer
            yield key, answer

    def _work(self, kind: type) -> None:
        while call := self._take_next(kind):
            key, work = call
            try:
                self._answers.append((key, work()))
            except BaseException as error:
                self._answers.append((key, error))
            self._wake()

    def _take_next(self, kind: type) -> tuple[Key, Callable[[], Answer]] | None:
        with self._lock:
            groups = self._queued[kind]
            if not groups:
                self._threads[kind] -= 1
                return None
            calls = groups.pop(group := next(iter(groups)))
            work = calls.pop(key := next(iter(calls)))
            if calls:
                groups[group] = calls
            return key, work
