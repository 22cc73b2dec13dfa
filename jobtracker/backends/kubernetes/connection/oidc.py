"""A kubeconfig's `auth-provider: oidc`. A refresh token often works only once, so kubectl must get the new one too."""

import base64
import fcntl
import json
import logging
import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode

import urllib3
import yaml

from jobtracker.backends.kubernetes.connection.credentials import Credential, bearer
from jobtracker.backends.kubernetes.connection.kubeconfig import Entry
from jobtracker.config.outbound import open_pool, proxy_for, tls_context
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.json import Json

log = logging.getLogger(__name__)

_EARLY_SECONDS, _CALL_SECONDS = 10, 30


class OidcLogin:
    def __init__(self, user: Entry) -> None:
        self._user, self._file = user, user.file.resolve()
        # The provider's settings in memory and in the file. They differ only if new tokens could not be saved.
        self._settings: Json = user.fields["auth-provider"].get("config") or {}
        self._saved = self._settings

    def fetch(self) -> Credential:
        """The saved ID token or, if that has expired, a new one, which is then saved in the kubeconfig."""
        with _locked(self._file.parent):
            # kubectl, or another process of ours, may have renewed them.
            if (saved := self._settings_in(yaml.safe_load(self._file.read_bytes()))) != self._saved:
                self._settings = self._saved = saved
            if _good_until(self._settings.get("id-token", "")) <= time.time():
                tokens = self._refresh()
                self._settings = self._settings | tokens
                self._save(tokens)
        token = self._settings["id-token"]
        return Credential(bearer(token), expires_at=_good_until(token))

    def _refresh(self) -> Json:
        settings = self._settings
        for key in ("idp-issuer-url", "client-id", "refresh-token"):
            if not settings.get(key):
                raise TrackerError(f"the OIDC token has expired, and the kubeconfig has no `{key}`. Log in again")
        discovery = self._request_json(f"{settings['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration")
        form = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        secret, methods = settings.get("client-secret"), discovery.get("token_endpoint_auth_methods_supported")
        if secret and (not methods or "client_secret_basic" in methods):
            headers |= urllib3.make_headers(basic_auth=f"{quote_plus(settings['client-id'])}:{quote_plus(secret)}")
        else:
            form |= {"client_id": settings["client-id"]} | ({"client_secret": secret} if secret else {})
        reply = self._request_json(discovery["token_endpoint"], urlencode(form), headers)
        if not reply.get("id_token"):
            raise TrackerError("the OIDC provider sent no id_token. Log in again, with the scope `openid`")
        return {"id-token": reply["id_token"], "refresh-token": reply.get("refresh_token") or settings["refresh-token"]}

    def _request_json(self, url: str, form: str | None = None, headers: dict[str, str] | None = None) -> Json:
        tls = tls_context(self._user._replace(fields=self._settings).content("idp-certificate-authority"))
        issuer = self._settings["idp-issuer-url"]
        try:
            with open_pool(proxy_for(url), ssl_context=tls, retries=False, timeout=_CALL_SECONDS) as pool:
                reply = pool.request("POST" if form else "GET", url, body=form, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise TrackerError(f"cannot reach the OIDC provider {issuer}: {type(error).__name__}") from None
        if reply.status != 200:
            raise TrackerError(f"the OIDC provider {issuer} answered with HTTP status {reply.status}. Log in again")
        return dict(reply.json())

    def _save(self, tokens: Json) -> None:
        try:
            document = yaml.safe_load(self._file.read_bytes())
            saved = self._settings_in(document)
            saved.update(tokens)
            _replace_keeping_access(self._file, yaml.safe_dump(document, sort_keys=False).encode())
            self._saved = saved
        except OSError as error:
            log.warning(
                "the new OIDC tokens cannot be saved in %s (%s), so its refresh token may no longer work. "
                "Keep the kubeconfig in a folder that this account may write to",
                self._file,
                error.strerror,
            )

    def _settings_in(self, document: Any) -> Json:
        user = next(one["user"] for one in document["users"] if one["name"] == self._user.name)
        settings: Json = user["auth-provider"]["config"]
        return settings


def _good_until(token: str) -> float:
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims.get("exp", math.inf)) - _EARLY_SECONDS
    except (ValueError, IndexError):
        return 0


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Let one process refresh at a time: a provider that sees a refresh token twice may revoke the whole login."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Not every network filesystem can lock a folder.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace_keeping_access(path: Path, data: bytes) -> None:
    """Replace the file atomically, with the same mode and, where allowed, the same owner."""
    before = path.stat()
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        with suppress(PermissionError):
            os.chown(temporary, before.st_uid, before.st_gid)
        os.chmod(temporary, before.st_mode)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
