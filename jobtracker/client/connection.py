"""Decide where requests go: to a team's daemon, to a private daemon, or straight to the store."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from jobtracker.config.files import ConfigFile, read_config
from jobtracker.domain.errors import UserError
from jobtracker.files.home import Home, user_name

if TYPE_CHECKING:
    from jobtracker.client.http import Client
    from jobtracker.config.model import Config
    from jobtracker.jobs.access import Caller
    from jobtracker.reconcile.command_passes import CommandPasses
    from jobtracker.service.history import Reader
    from jobtracker.service.jobs import Writer
    from jobtracker.service.nodes import ClusterDesk
    from jobtracker.store.writer import Store

_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.5


class Connection:
    """Everything here is loaded on first use, because a command's start-up time is mostly its imports."""

    def __init__(
        self, home: str | None = None, config: str | None = None, address: str | None = None, token: str | None = None
    ) -> None:
        for name, value in (("--home", home), ("--config", config), ("The daemon's address", address)):
            # The default in its place would be another store, whose jobs have the same ids.
            if value == "":
                raise UserError(f"{name} is empty. Give it a value, or leave it out.")
        self.home = Home(home)
        self.config_name, self._address, self._token = config, address, token
        self._store: Store | None = None
        self._passes: CommandPasses | None = None
        self._waiting_since: float | None = None

    @cached_property
    def config_file(self) -> ConfigFile:
        return read_config(self.config_name)

    @cached_property
    def config(self) -> "Config":
        from jobtracker.config.model import check_config

        return check_config(self.config_file)

    @cached_property
    def shared_daemon(self) -> "Client | None":
        """Where one is named, nothing ever falls back to a private store."""
        address = self._address or os.environ.get("JOBTRACKER_URL") or os.environ.get("JOBTRACKER_SOCKET")
        if not (address := address or self.config_file.section("server").get("socket")):
            return None
        from jobtracker.client.http import Client

        if "://" not in str(address):
            return Client(os.path.expanduser(str(address)))
        token = (self._token or os.environ.get("JOBTRACKER_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise UserError("A daemon's URL needs a token. Set JOBTRACKER_TOKEN to one from `jobtracker token create`.")
        return Client(address, token)

    @cached_property
    def reader(self) -> "Reader | Client":
        if self.shared_daemon:
            return self.shared_daemon
        from jobtracker.queries.view import StoreView
        from jobtracker.service.history import Reader

        return Reader(StoreView(self.home), self.config_file)

    @property
    def writer(self) -> "Writer | Client":
        if daemon := self.shared_daemon or self._private_daemon():
            return daemon
        config = self.config
        from jobtracker.service.jobs import Writer

        return Writer(self.home, self._lend_store, config, self._owner())

    @property
    def cluster(self) -> "ClusterDesk | Client":
        return self.shared_daemon or self.own_cluster

    @property
    def own_cluster(self) -> "ClusterDesk":
        from jobtracker.service.nodes import ClusterDesk

        return ClusterDesk(self.home, self._lend_store, self.config, self._owner())

    @property
    def store(self) -> "Store":
        from jobtracker.store.writer import Store

        self._store = self._store or Store(self.home)
        return self._store

    def require_own_store(self) -> None:
        """For the commands that work on the store's files, which on a shared head node only one account can."""
        if self.shared_daemon and not os.path.exists(self.home.database):
            raise UserError(
                f"The store is the daemon's at {self.shared_daemon.address}, and there is none in {self.home.root}. "
                "Run this as the daemon's account, with its --home."
            )

    def wait_or_reconcile(self) -> None:
        """While waiting for jobs: let some time go by, and make a pass if no other reconciler does."""
        is_first = self._waiting_since is None
        self._waiting_since = self._waiting_since or time.monotonic()
        if self.shared_daemon or self.home.daemon_is_listening():
            time.sleep(min(max((time.monotonic() - self._waiting_since) / 10, _SHORTEST_POLL), _LONGEST_POLL))
            return
        from jobtracker.reconcile.command_passes import CommandPasses

        self._passes = self._passes or CommandPasses(self.home, self.config)
        if not is_first:
            self._passes.rest()
        self._passes.try_pass()

    def done_waiting(self) -> None:
        passes, self._passes, self._waiting_since = self._passes, None, None
        if passes:
            try:
                passes.settle()
            finally:
                passes.finish()

    def close(self) -> None:
        if self._passes:
            self._passes.runner.close()
        if self._store:
            self._store.close()
        if "reader" in vars(self) and hasattr(self.reader, "close"):
            self.reader.close()
        self._passes = self._store = None

    def _private_daemon(self) -> "Client | None":
        """It saves loading the libraries that check and write, but only if it would do just what this process would."""
        with suppress(OSError, ValueError):
            if self.home.serving.read_text() == self.config_file.fingerprint:
                from jobtracker.client.http import Client

                client = Client(str(self.home.private_socket))
                return client if client.is_up() else None
        return None

    @contextmanager
    def _lend_store(self) -> Iterator["Store"]:
        yield self.store

    def _owner(self) -> "Caller":
        from jobtracker.jobs.access import Caller

        return Caller(user_name(), is_owner=True)
