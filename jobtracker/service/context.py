"""What a request is answered from: a store, a config, and the caller."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from jobtracker.config.files import ConfigFile
from jobtracker.domain.errors import DeniedError
from jobtracker.domain.filters import FilterTexts, JobFilter, parse_filters
from jobtracker.domain.units import Millis
from jobtracker.files.home import Home, clock, user_name
from jobtracker.queries.view import StoreView

if TYPE_CHECKING:
    from jobtracker.config.model import Config
    from jobtracker.jobs.access import Caller
    from jobtracker.store.writer import Store, Transaction

# Lends a store to one thread, for as long as one request needs it.
LendStore = Callable[[], AbstractContextManager["Store"]]


class Context:
    """By default the store's owner asks, and the config is checked and the store opened only if a request needs them.

    So a command that only reads jobs never loads pydantic or SQLModel. A daemon passes in what it already has.
    """

    def __init__(
        self,
        home: Home,
        config_file: ConfigFile | None = None,
        *,
        config: "Config | None" = None,
        caller: "Caller | None" = None,
        lend_store: LendStore | None = None,
        by_token: bool = False,
        read_only: bool = False,
    ) -> None:
        self.home = home
        self.config_file = config_file or ConfigFile(None, "", {})
        self.by_token, self.read_only = by_token, read_only
        self.lend_store = lend_store or (lambda: nullcontext(self.own_store()))
        self._config, self._caller = config, caller
        self._store: Store | None = None
        self.view = StoreView(home, self.restricted_to_user)

    @property
    def config(self) -> "Config":
        if self._config is None:
            from jobtracker.config.model import check_config

            self._config = check_config(self.config_file)
        return self._config

    @cached_property
    def caller(self) -> "Caller":
        from jobtracker.jobs.access import Caller

        return self._caller or Caller(user_name(), is_owner=True)

    @property
    def caller_name(self) -> str:
        return self._caller.name if self._caller else user_name()

    @cached_property
    def restricted_to_user(self) -> str | None:
        """The user whose things alone the caller may change or see in full, or None for an admin."""
        return None if self._caller is None or self._caller.is_admin(self.config) else self._caller.name

    def filters(self, texts: FilterTexts, now: Millis) -> JobFilter:
        """An account also stands for its spelling in the config, under which `submit` stores it."""
        wanted = parse_filters(texts, now)
        if not wanted.accounts:
            return wanted
        section, folded = self.config_file.section, {name.casefold() for name in wanted.accounts}
        tables = (section("limits").get("account"), section("access").get("accounts"))
        known = [name for table in tables if isinstance(table, dict) for name in table if name.casefold() in folded]
        return wanted._replace(accounts=list(dict.fromkeys([*wanted.accounts, *known])))

    def require_admin(self, action: str) -> None:
        """`action` completes "Only the site's admins may …"."""
        if self.restricted_to_user is not None:
            raise DeniedError(f"Only the site's admins may {action}. Ask one of them.")

    def own_store(self) -> "Store":
        """The store for writing, where none is lent. It is created if there is none."""
        from jobtracker.store.writer import Store

        self._store = self._store or Store(self.home)
        return self._store

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """In the caller's name. A daemon is woken once it is durable."""
        from jobtracker.store.restore import hold_if_restored

        with self.lend_store() as store:
            hold_if_restored(store, clock())
            with store.transaction(self.caller.name, clock()) as transaction:
                yield transaction
        self.home.wake_daemon()

    def close(self) -> None:
        self.view.close()
        if self._store:
            self._store.close()
            self._store = None


class Service:
    """The base of each noun's service."""

    def __init__(self, context: Context) -> None:
        self.context = context
