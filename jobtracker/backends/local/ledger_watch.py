"""Which ledgers have changed, by inotify(7). A supervisor that is killed closes its ledger, which counts too."""

from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

_CHANGES = flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.MOVE_SELF
_DROPPED = int(flags.IGNORED)


class LedgerWatch:
    """`is_complete` is false once the system's limits have kept it from watching a ledger."""

    def __init__(self) -> None:
        self._inotify = None
        with suppress(OSError):
            self._inotify = INotify()
        self.is_complete = self._inotify is not None
        # By watch descriptor, which the kernel gives up when the file is deleted.
        self._keys: dict[int, str] = {}

    def add(self, path: str | Path, key: str) -> None:
        """Call before reading the ledger. Adding one again does no harm."""
        try:
            if self._inotify:
                self._keys[self._inotify.add_watch(path, _CHANGES)] = key
        except FileNotFoundError:
            pass
        except OSError:
            self.is_complete = False

    def take_changes(self) -> set[str] | None:
        """The keys of the jobs whose ledgers have changed since the last call. None if too many have to tell."""
        changed, overflowed = set(), False
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            overflowed |= event.wd < 0
            if key := self._keys.pop(event.wd, None) if event.mask & _DROPPED else self._keys.get(event.wd):
                changed.add(key)
        return None if overflowed else changed

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
