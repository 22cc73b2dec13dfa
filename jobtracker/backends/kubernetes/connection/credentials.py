"""A kubeconfig user's credentials, renewed as kubectl renews them: when they expire, or the server refuses them."""

import json
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

import urllib3

from jobtracker.backends.kubernetes.connection.kubeconfig import Context, Entry
from jobtracker.domain.errors import TrackerError

PATIENCE_SECONDS, PATIENCE_SECONDS_AT_TERMINAL = 15.0, 60.0
_TOKEN_FILE_SECONDS = 60
# If this machine's clock is ahead, a good credential can seem expired on arrival. It is still used for this long.
_SHORTEST_LIFE_SECONDS = 10
_REMEMBER_FAILURE_SECONDS = 1


class Credential(NamedTuple):
    authorization: str | None = None
    # A client certificate and its key.
    certificate: tuple[bytes, bytes] | None = None
    expires_at: float = math.inf

    def __repr__(self) -> str:
        return "Credential(...)"


class SlowSourceError(TrackerError):
    """A credential plugin was killed for not answering."""


def bearer(token: str) -> str:
    """The `Authorization` header for a token."""
    if not (token := token.strip()).isascii() or not token.isprintable():
        raise TrackerError("the token holds a line break or another character that no token has. Copy it again")
    return f"Bearer {token}"


class Renewer:
    """Holds one user's credential, and fetches a new one when needed.

    It fetches in a thread of its own, since a plugin may wait for a person. All callers together wait at most
    `patience` seconds for that. `source` names it in errors.
    """

    def __init__(self, source: str, fetch: Callable[[], Credential], patience: float) -> None:
        self._source, self._fetch, self._patience = source, fetch, patience
        self._lock = threading.Lock()
        self._credential: Credential | None = None
        self._renewal: Future[Credential] | None = None
        self._wait_until = self._failed_at = 0.0
        self._was_slow = False

    def get(self) -> Credential:
        """A failed fetch is not retried here. Its error is given to every caller for a moment, then the next tries."""
        with self._lock:
            if self._credential and time.time() < self._credential.expires_at:
                return self._credential
            now, renewal = time.monotonic(), self._renewal
            if renewal is None or (renewal.done() and now > self._failed_at + _REMEMBER_FAILURE_SECONDS):
                renewal = self._renewal = Future()
                # Local jobs wait meanwhile, so a source that has kept them waiting once does not do so again.
                self._wait_until = now + (0 if self._was_slow else self._patience)
                threading.Thread(target=self._renew, args=(renewal,), daemon=True).start()
        try:
            return renewal.result(max(self._wait_until - time.monotonic(), 0))
        except (TimeoutError, SlowSourceError):
            raise TrackerError(
                f"{self._source} has not answered within {self._patience:g} s, and may be waiting for a browser or "
                "a password. Log in with kubectl as the same account, or use a service account's token"
            ) from None

    def discard(self, refused: Credential) -> None:
        """Drop it, unless another thread has already replaced it."""
        with self._lock:
            if self._credential is refused:
                self._credential = None

    def _renew(self, renewal: Future[Credential]) -> None:
        try:
            credential = self._fetch()
        except Exception as error:
            self._failed_at, self._was_slow = time.monotonic(), isinstance(error, SlowSourceError)
            renewal.set_exception(error)
            return
        credential = credential._replace(expires_at=max(credential.expires_at, time.time() + _SHORTEST_LIFE_SECONDS))
        with self._lock:
            self._credential, self._renewal, self._was_slow = credential, None, False
        renewal.set_result(credential)


# For the whole process: a connection is made anew during an outage, and must not start a second login.
_renewers: dict[str, Renewer] = {}


def renewer_for(context: Context) -> Renewer:
    """The same one for as long as the context's cluster and user stay the same."""
    key = json.dumps([context.cluster, context.user], sort_keys=True, default=str)
    return _renewers.get(key) or _renewers.setdefault(key, _new_renewer(context))


def impersonation(user: Entry) -> list[tuple[str, str]]:
    """The headers for a user's `as`, `as-uid`, `as-groups` and `as-user-extra`."""
    fields = user.fields
    headers = [("Impersonate-User", fields.get("as")), ("Impersonate-Uid", fields.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in fields.get("as-groups") or ()]
    for key, values in (fields.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    # Headers are sent as Latin-1, and the server reads them as UTF-8.
    given = [(name, str(value).encode().decode("latin-1")) for name, value in headers if value]
    if given and not fields.get("as"):
        raise TrackerError("the kubeconfig's user has `as-groups`, `as-uid` or `as-user-extra` without `as`. Add it")
    return given


def _new_renewer(context: Context) -> Renewer:
    user = context.user
    provider = (user.fields.get("auth-provider") or {}).get("name")
    if provider == "oidc":
        from jobtracker.backends.kubernetes.connection.oidc import OidcLogin

        return Renewer("the OIDC provider", OidcLogin(user).fetch, PATIENCE_SECONDS)
    if provider == "gcp":
        return Renewer("gcloud", partial(_from_gcp, user), PATIENCE_SECONDS)
    if user.fields.get("token") or user.fields.get("tokenFile"):
        return Renewer("the token's file", partial(_from_token, user), PATIENCE_SECONDS)
    if user.fields.get("exec"):
        from jobtracker.backends.kubernetes.connection.plugin import Plugin

        plugin = Plugin(context)
        patience = PATIENCE_SECONDS_AT_TERMINAL if plugin.interactive else PATIENCE_SECONDS
        return Renewer(f"the credential plugin {plugin.name}", plugin.fetch, patience)
    if provider:
        raise TrackerError(f"kubectl has dropped the auth-provider {provider!r}. Use its maker's `exec` plugin instead")
    return Renewer("the kubeconfig", partial(_from_password, user), PATIENCE_SECONDS)


def _from_token(user: Entry) -> Credential:
    if not user.fields.get("tokenFile"):
        return Credential(bearer(user.fields["token"]))
    try:
        token = user.path("tokenFile").read_text()
    except OSError:
        if not (token := user.fields.get("token", "")):
            raise
    return Credential(bearer(token), expires_at=time.time() + _TOKEN_FILE_SECONDS)


def _from_password(user: Entry) -> Credential:
    if not user.fields.get("username"):
        return Credential()
    pair = f"{user.fields['username']}:{user.fields.get('password', '')}"
    return Credential(urllib3.make_headers(basic_auth=pair)["authorization"])


def _from_gcp(user: Entry) -> Credential:
    """kubectl has dropped this provider, and the client library still has it."""
    from kubernetes import client
    from kubernetes.config import kube_config

    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": user.fields}],
    }
    loader = kube_config.KubeConfigLoader(document, "only")
    loader.load_and_set(client.Configuration())
    return Credential(loader.token, expires_at=loader.expiry.timestamp() if hasattr(loader, "expiry") else math.inf)
