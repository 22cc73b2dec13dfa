"""What all of a server's requests share, and who is making one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

from jobtracker.config.files import ConfigFile
from jobtracker.config.model import Config
from jobtracker.domain.errors import DeniedError, TrackerError
from jobtracker.files.home import Home, clock, user_name
from jobtracker.jobs.access import Caller
from jobtracker.reconcile.metrics import Metrics
from jobtracker.service import tokens
from jobtracker.service.context import Context
from jobtracker.store.writer import Store
from jobtracker.web.refusals import Refusals

# Each has a cache of pages and jobs, so those that a burst of requests opened are not all kept.
_IDLE_STORES = 2


class Listener(Enum):
    PRIVATE_SOCKET = auto()
    SHARED_SOCKET = auto()
    TCP = auto()
    # `jobtracker web`, without --allow-changes.
    TCP_READ_ONLY = auto()


class BadTokenError(TrackerError):
    """Its text is the same whatever is wrong. `verdict` says more, for the log alone."""

    def __init__(self, verdict: tokens.Verdict) -> None:
        super().__init__(
            "The token is missing, wrong, expired or revoked, or its account is gone. "
            "Get one with `jobtracker token create`."
        )
        self.verdict = verdict


class ServerState:
    def __init__(self, home: Home, file: ConfigFile, config: Config, metrics: Metrics) -> None:
        self.home, self.metrics = home, metrics
        self.refusals = Refusals(metrics.record_refusal)
        # One attribute, so that a request never sees half of a reload.
        self.settings = file, config
        self._idle_stores = [Store(home)]
        self._files = self._idle_stores[0].files
        self._stores_lock, self._closed = threading.Lock(), False

    def context_for(self, listener: Listener, peer_uid: int | None, authorization: str) -> Context:
        """For one request, whose caller is known by the token on TCP, and by the peer's uid on a socket."""
        by_token = listener in (Listener.TCP, Listener.TCP_READ_ONLY)
        caller = self._caller_by_token(authorization) if by_token else _caller_by_uid(peer_uid, listener)
        file, config = self.settings
        return Context(
            self.home,
            file,
            config=config,
            caller=caller,
            lend_store=self._lend_store,
            by_token=by_token,
            read_only=listener is Listener.TCP_READ_ONLY,
        )

    def close(self) -> None:
        """A store that is lent out is closed when it comes back."""
        self.refusals.end_window()
        with self._stores_lock:
            self._closed = True
            while self._idle_stores:
                self._idle_stores.pop().close()

    @contextmanager
    def _lend_store(self) -> Iterator[Store]:
        """Each request has a store to itself, so it waits for others only while one of them is in a transaction."""
        with self._stores_lock:
            idle = self._idle_stores.pop() if self._idle_stores else None
        store = idle or self._open_store()
        try:
            yield store
        finally:
            with self._stores_lock:
                if is_kept := not self._closed and len(self._idle_stores) < _IDLE_STORES:
                    self._idle_stores.append(store)
            if not is_kept:
                store.close()

    def _open_store(self) -> Store:
        # A new connection could not tell that the files have been overwritten since the server started.
        self._files.check()
        store = Store(self.home)
        store.files = self._files
        return store

    def _caller_by_token(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        self._files.check()
        with self._lend_store() as store:
            verdict = tokens.judge(store.db, token.strip() if scheme.lower() == "bearer" else "", clock())
        if verdict.user is None or verdict.objection:
            raise BadTokenError(verdict)
        return Caller.named(verdict.user)


def _caller_by_uid(uid: int | None, listener: Listener) -> Caller:
    is_owner = uid == os.geteuid()
    if uid is None or (listener is Listener.PRIVATE_SOCKET and not is_owner):
        raise DeniedError("This daemon is private. Use your own store, or the site's socket.")
    return Caller(user_name(uid), is_owner)
