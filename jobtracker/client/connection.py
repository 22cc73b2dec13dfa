"""Decide where requests go: to a team's daemon, to a private daemon, or straight to the store."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from jobtracker.config.files import ConfigFile, read_config
from jobtracker.domain.errors import UserError, quote
from jobtracker.files.home import Home

if TYPE_CHECKING:
    from jobtracker.client.http import HttpClient
    from jobtracker.client.patience import Patience
    from jobtracker.config.model import Config
    from jobtracker.domain.requests.cluster import ClusterRequests
    from jobtracker.domain.requests.deliveries import DeliveryRequests
    from jobtracker.domain.requests.files import FileRequests
    from jobtracker.domain.requests.history import HistoryRequests
    from jobtracker.domain.requests.jobs import JobRequests
    from jobtracker.domain.requests.logs import LogRequests
    from jobtracker.domain.requests.nodes import NodeRequests
    from jobtracker.domain.requests.page import PageRequests
    from jobtracker.domain.requests.partitions import PartitionRequests
    from jobtracker.domain.requests.queue import QueueRequests
    from jobtracker.domain.requests.schedules import ScheduleRequests
    from jobtracker.domain.requests.sessions import SessionRequests
    from jobtracker.domain.requests.slurm import SlurmRequests
    from jobtracker.domain.requests.tokens import TokenRequests
    from jobtracker.domain.requests.usage import UsageRequests
    from jobtracker.service.context import Context


class Connection:
    """Has a property for each noun. Everything is loaded on first use: a command's start-up is mostly its imports."""

    def __init__(
        self,
        home: str | None = None,
        config: str | None = None,
        address: str | None = None,
        token: str | None = None,
        on_note: Callable[[str], None] = lambda _: None,
    ) -> None:
        for name, value in (("--home", home), ("--config", config), ("The daemon's address", address)):
            # Falling back to the default would mean another store, whose jobs have the same ids.
            if value == "":
                raise UserError(f"{name} is empty. Give it a value, or leave it out.")
        self.home, self._on_note = Home(home), on_note
        self.config_name, self._address, self._token = config, address, token

    @property
    def history(self) -> "HistoryRequests":
        if daemon := self.shared_daemon:
            from jobtracker.domain.requests.history import HistoryRequests

            return daemon.implementing(HistoryRequests)
        from jobtracker.service.history import HistoryService

        return HistoryService(self.context)

    @property
    def logs(self) -> "LogRequests":
        from jobtracker.domain.requests.logs import LogRequests

        if daemon := self.shared_daemon:
            return daemon.implementing(LogRequests)
        from jobtracker.service.logs import LogService

        return LogService(self.context)

    @property
    def usage(self) -> "UsageRequests":
        if daemon := self.shared_daemon:
            from jobtracker.domain.requests.usage import UsageRequests

            return daemon.implementing(UsageRequests)
        from jobtracker.service.usage import UsageService

        return UsageService(self.context)

    @property
    def slurm(self) -> "SlurmRequests":
        if daemon := self.shared_daemon:
            from jobtracker.domain.requests.slurm import SlurmRequests

            return daemon.implementing(SlurmRequests)
        from jobtracker.service.slurm import SlurmService

        return SlurmService(self.context)

    @property
    def jobs(self) -> "JobRequests":
        from jobtracker.domain.requests.jobs import JobRequests

        if daemon := self._any_daemon():
            return daemon.implementing(JobRequests)
        from jobtracker.service.jobs import JobService

        return JobService(self._checked_context())

    @property
    def files(self) -> "FileRequests":
        from jobtracker.domain.requests.files import FileRequests

        if daemon := self._any_daemon():
            return daemon.implementing(FileRequests)
        from jobtracker.service.files import FileService

        return FileService(self.context)

    @property
    def sessions(self) -> "SessionRequests":
        if daemon := self._any_daemon():
            from jobtracker.client.sessions import RemoteSessions

            return RemoteSessions(daemon)
        from jobtracker.service.sessions import SessionService

        return SessionService(self._checked_context())

    @property
    def schedules(self) -> "ScheduleRequests":
        from jobtracker.domain.requests.schedules import ScheduleRequests

        if daemon := self._any_daemon():
            return daemon.implementing(ScheduleRequests)
        from jobtracker.service.schedules import ScheduleService

        return ScheduleService(self._checked_context())

    @property
    def tokens(self) -> "TokenRequests":
        from jobtracker.domain.requests.tokens import TokenRequests

        if daemon := self._any_daemon():
            return daemon.implementing(TokenRequests)
        from jobtracker.service.tokens import TokenService

        return TokenService(self._checked_context())

    @property
    def deliveries(self) -> "DeliveryRequests":
        from jobtracker.domain.requests.deliveries import DeliveryRequests

        if daemon := self._any_daemon():
            return daemon.implementing(DeliveryRequests)
        from jobtracker.service.deliveries import DeliveryService

        return DeliveryService(self._checked_context())

    @property
    def queue(self) -> "QueueRequests":
        from jobtracker.domain.requests.queue import QueueRequests

        if daemon := self._any_daemon():
            return daemon.implementing(QueueRequests)
        from jobtracker.service.queue import QueueService

        return QueueService(self._checked_context())

    @property
    def partitions(self) -> "PartitionRequests":
        from jobtracker.domain.requests.partitions import PartitionRequests

        if daemon := self._any_daemon():
            return daemon.implementing(PartitionRequests)
        from jobtracker.service.partitions import PartitionService

        return PartitionService(self._checked_context())

    @property
    def page(self) -> "PageRequests":
        from jobtracker.domain.requests.page import PageRequests

        if daemon := self.shared_daemon:
            return daemon.implementing(PageRequests)
        from jobtracker.service.page import PageService

        return PageService(self.context)

    # These two never go to a private daemon, which may have another kubeconfig than this process.
    @property
    def nodes(self) -> "NodeRequests":
        from jobtracker.domain.requests.nodes import NodeRequests

        if daemon := self.shared_daemon:
            return daemon.implementing(NodeRequests)
        from jobtracker.service.nodes import NodeService

        return NodeService(self._checked_context())

    @property
    def cluster(self) -> "ClusterRequests":
        from jobtracker.domain.requests.cluster import ClusterRequests

        if daemon := self.shared_daemon:
            return daemon.implementing(ClusterRequests)
        from jobtracker.service.cluster import ClusterService

        return ClusterService(self._checked_context())

    @cached_property
    def config_file(self) -> ConfigFile:
        file = read_config(self.config_name)
        for text in file.notes:
            self._on_note(text)
        return file

    @cached_property
    def context(self) -> "Context":
        """For the requests that this process answers itself."""
        from jobtracker.service.context import Context

        return Context(self.home, self.config_file)

    def checked_config(self) -> "Config":
        """The whole config, validated. This imports pydantic."""
        return self.context.config

    @cached_property
    def shared_daemon(self) -> "HttpClient | None":
        """The daemon that the arguments, environment or config name. If there is one, no private store is used."""
        address = self._address or os.environ.get("JOBTRACKER_URL") or os.environ.get("JOBTRACKER_SOCKET")
        if not (address := address or self.config_file.section("server").get("socket")):
            return None
        from jobtracker.client.http import HttpClient

        if "://" not in str(address):
            return HttpClient(os.path.expanduser(str(address)))
        token = (self._token or os.environ.get("JOBTRACKER_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise UserError("A daemon's URL needs a token. Set JOBTRACKER_TOKEN to one from `jobtracker token create`.")
        return HttpClient(address, token)

    @contextmanager
    def outlasting_restarts(self) -> Iterator["Patience"]:
        """Inside the block, a read of a shared daemon that has answered before is repeated while the daemon is away."""
        from jobtracker.client.patience import Patience

        patience, daemon = Patience(self._on_note), self.shared_daemon
        if daemon:
            daemon.patience = patience
        try:
            yield patience
        finally:
            if daemon:
                daemon.patience = None

    def for_another_thread(self) -> "Connection":
        """To the same place. It prints no notes, and does not wait for a daemon that is away."""
        other = Connection(str(self.home.root), self.config_name, self._address, self._token)
        other.config_file = self.config_file
        return other

    def require_own_store(self) -> None:
        """For the commands that work on the store's files, which on a shared head node only one account can."""
        if self.shared_daemon and not os.path.exists(self.home.database):
            raise UserError(
                f"The store is the daemon's at {self.shared_daemon.address}, and there is none in {self.home.root}. "
                "Run this as the daemon's account, with its --home."
            )

    @contextmanager
    def for_one_command(self) -> Iterator[None]:
        """It is closed at the end, and a failure that the user can mend is put in the tracker's words."""
        try:
            yield
        except UnicodeEncodeError as error:
            raise UserError(f"{quote(error.object)} holds bytes that are not UTF-8. Remove them.") from None
        except Exception as error:
            if (sqlite3 := sys.modules.get("sqlite3")) and isinstance(error, sqlite3.Error):
                from jobtracker.store.connection import explain

                raise explain(error, self.home.database) from None
            raise
        finally:
            self.close()

    def close(self) -> None:
        if "context" in vars(self):
            self.context.close()

    def _checked_context(self) -> "Context":
        """The context, after checking the whole config, so that any mistake in it is reported."""
        self.checked_config()
        return self.context

    def _any_daemon(self) -> "HttpClient | None":
        """The shared daemon, or a private one with this version and config: that saves loading the libraries."""
        if self.shared_daemon:
            return self.shared_daemon
        with suppress(OSError, ValueError):
            if self.home.daemon_fingerprint.read_text() == self.config_file.fingerprint:
                from jobtracker.client.http import HttpClient

                client = HttpClient(str(self.home.private_socket))
                return client if client.is_up() else None
        return None
