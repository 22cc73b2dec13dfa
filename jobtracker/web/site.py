"""What every request shares, and who is making this one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from flask import request
from werkzeug.exceptions import Unauthorized

from jobtracker.config.files import ConfigFile
from jobtracker.config.model import Config
from jobtracker.domain.errors import DeniedError
from jobtracker.files.home import Home, clock, user_name
from jobtracker.jobs.access import Caller
from jobtracker.queries.view import StoreView
from jobtracker.reconcile.metrics import Metrics
from jobtracker.service import tokens
from jobtracker.service.history import Reader
from jobtracker.service.jobs import Writer
from jobtracker.store.writer import Store

if TYPE_CHECKING:
    from jobtracker.service.nodes import ClusterDesk


class Listener(Enum):
    PRIVATE_SOCKET = auto()
    SHARED_SOCKET = auto()
    TCP = auto()
    # `jobtracker web`
    TCP_READ_ONLY = auto()


class Site:
    def __init__(self, home: Home, file: ConfigFile, config: Config, metrics: Metrics) -> None:
        self.home, self.metrics = home, metrics
        # Replaced as one when the config is reloaded.
        self.settings = file, config
        self._store = Store(home)
        self._lending = threading.Lock()

    @contextmanager
    def lend_store(self) -> Iterator[Store]:
        with self._lending:
            yield self._store

    def close(self) -> None:
        with self._lending:
            self._store.close()


class Visit:
    """One request."""

    def __init__(self, site: Site, listener: Listener) -> None:
        self.site, self.listener = site, listener
        self._file, self.config = site.settings
        self._view = StoreView(site.home)
        try:
            self.caller = self._by_token() if self.has_token else self._by_peer()
        except BaseException:
            self.close()
            raise

    @property
    def has_token(self) -> bool:
        return self.listener in (Listener.TCP, Listener.TCP_READ_ONLY)

    @cached_property
    def reader(self) -> Reader:
        self._view.viewer = self.writer.restricted_to_user
        return Reader(self._view, self._file)

    @cached_property
    def writer(self) -> Writer:
        return Writer(self.site.home, self.site.lend_store, self.config, self.caller)

    @cached_property
    def cluster(self) -> "ClusterDesk":
        from jobtracker.service.nodes import ClusterDesk

        return ClusterDesk(self.site.home, self.site.lend_store, self.config, self.caller)

    def close(self) -> None:
        self._view.close()

    def _by_token(self) -> Caller:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        db = self._view.db
        user = tokens.user_of(db, token.strip(), clock()) if db and scheme.lower() == "bearer" else None
        if user is None:
            raise Unauthorized(
                "The token is missing, wrong, expired or revoked, or its account is gone. "
                "Get one with `jobtracker token create`."
            )
        return Caller.named(user)

    def _by_peer(self) -> Caller:
        # The server puts the kernel's word here. A client's headers all arrive as HTTP_*.
        uid = int(request.environ.get("X_REMOTE_UID", -1))
        is_owner = uid == os.geteuid()
        if uid < 0 or (self.listener is Listener.PRIVATE_SOCKET and not is_owner):
            raise DeniedError("This daemon is private. Use your own store, or the site's socket.")
        return Caller(user_name(uid), is_owner)
