"""Whether the cluster can be used, for the log, health and metrics.

Passes call the cluster only for its jobs, and learn only that a call failed. So while there are no such jobs, or there
is trouble, one small request is made now and then. It also tells refused credentials from any other outage.
"""

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.kubeconfig import NoKubeconfigError, kubeconfig_files
from jobtracker.backends.kubernetes.connection.pinning import check_pinned
from jobtracker.config.model import Config
from jobtracker.domain.outage import Outage
from jobtracker.domain.spec import KUBERNETES
from jobtracker.domain.units import SECOND, Millis, format_duration
from jobtracker.files.home import Fault, clock, uptime
from jobtracker.reconcile.backend_handle import BackendHandle

if TYPE_CHECKING:
    from jobtracker.backends.kubernetes.connection.api import Api

log = logging.getLogger(__name__)

_INTERVAL, _INTERVAL_IN_TROUBLE = 20 * SECOND, 5 * SECOND
# In trouble, the kubeconfig is read anew this often, in case it has been corrected.
_REOPEN_AFTER = 20 * SECOND
# Longer than a call takes to time out. An outage that seems over may be back by then, unless all calls were answered.
_DOUBT = 30 * SECOND


def needs_cluster(config: Config) -> bool:
    """Whether the config itself says that jobs go to a cluster."""
    return config.defaults.backend == KUBERNETES or bool(config.cluster.model_fields_set)


def _expects_cluster_jobs(config: Config) -> bool:
    """Elsewhere, a kubeconfig that happens to be there is left alone: its plugin may open a browser."""
    serves_others = config.intake or config.server.socket or config.server.listen
    return bool(serves_others or any(keys.image for keys in (config.defaults, *config.profile.values())))


class ClusterHealth:
    """`fault` is what is wrong, if anything. It means nothing until `is_known`.

    With `wake`, `update` has checks made on another thread, which calls it when one has found a change.
    """

    def __init__(
        self, handle: BackendHandle, pinned: Callable[[], str | None], wake: Callable[[], None] | None
    ) -> None:
        self._handle, self._pinned, self._wake = handle, pinned, wake
        self.is_known = False
        self._found: Fault | None = None
        self._outage: Fault | None = None
        self._outage_seen_at: Millis = 0
        self._logged = Outage()
        self._checked_at: Millis | None = None
        self._checking: threading.Thread | None = None
        self._api: Api | None = None
        self._opened_with: object = None
        self._opened_at: Millis = 0

    @property
    def fault(self) -> Fault | None:
        return self._found or self._outage

    def update(self, config: Config, *, has_jobs: bool) -> None:
        """After a pass. It does not wait."""
        handle, now = self._handle, uptime()
        # The handle keeps its last outage for as long as no job needs the cluster.
        if handle.outage and (handle.is_refreshing or clock() < handle.retry_at + _DOUBT):
            self._outage, self._outage_seen_at = Fault(message=handle.outage.message, refused=False), now
        elif not handle.is_busy or now > self._outage_seen_at + _DOUBT:
            self._outage = None
        self.is_known |= bool(self._outage) or (handle.is_open and not handle.is_refreshing)
        self._log_news(now)
        if self._wake and (self.fault or not (has_jobs or handle.is_busy)) and self._is_due(now):
            self._checked_at = now
            self._checking = threading.Thread(target=self._check, args=(config, self._pinned()), daemon=True)
            self._checking.start()

    def check_now(self, config: Config) -> None:
        """For a command, at its end. Passes that have used the cluster without trouble have said enough."""
        if self.fault or not self.is_known:
            self._check(config, self._pinned())

    def expire(self) -> None:
        """Have the next `update` check."""
        self._checked_at = None

    def close(self) -> None:
        if self._api:
            self._api.close()
        self._api = None

    def _is_due(self, now: Millis) -> bool:
        if self._checking and self._checking.is_alive():
            return False
        return self._checked_at is None or now >= self._checked_at + (_INTERVAL_IN_TROUBLE if self.fault else _INTERVAL)

    def _check(self, config: Config, pinned: str | None) -> None:
        before = self.is_known, self._found
        is_needed = bool(pinned or self._handle.outage) or needs_cluster(config)
        if is_needed or (_expects_cluster_jobs(config) and any(file.exists() for file in kubeconfig_files())):
            self._ask(config, pinned, is_needed)
        else:
            self._found, self.is_known = None, False
        if self._wake and before != (self.is_known, self._found):
            self._wake()

    def _log_news(self, now: Millis) -> None:
        for fault in filter(None, (self._outage, self._found)):
            if self._logged.failed(fault["message"], now):
                log.warning("cluster jobs are on hold: %s", fault["message"])
        if self.is_known and not self.fault and (lasted := self._logged.worked(now)):
            log.info("the cluster answers again, after %s", format_duration(lasted))

    def _ask(self, config: Config, pinned: str | None, is_needed: bool) -> None:
        from jobtracker.backends.kubernetes.connection.api import ApiError
        from jobtracker.backends.kubernetes.connection.session import CredentialsError

        try:
            api = self._open(config)
            check_pinned(api.target, pinned)
            api.call("GET", "jobs", query={"limit": "1"})
        except BlockedError as error:
            if isinstance(error.__cause__, NoKubeconfigError) and not is_needed:
                self._found, self.is_known = None, False
                return
            self._found = Fault(message=str(error), refused=isinstance(error, CredentialsError))
        except ApiError as error:
            self._found = Fault(message=str(error), refused=error.status == 403)
        else:
            self._found = None
        self.is_known = True

    def _open(self, config: Config) -> "Api":
        from jobtracker.backends.kubernetes.connection.cluster import open_cluster

        if self._opened_with != config.cluster or (self._found and uptime() > self._opened_at + _REOPEN_AFTER):
            self.close()
        if (api := self._api) is None:
            api = self._api = open_cluster(config.cluster, pinned=None)
            self._opened_with, self._opened_at = config.cluster, uptime()
        return api
