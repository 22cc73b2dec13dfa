"""Ask the site's Prometheus. Its URL and headers may be secrets, and its answers anything, so no error repeats them."""

import json
import os
import ssl
import time
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode

import urllib3

from jobtracker import __version__
from jobtracker.config.outbound import open_pool, proxy_for, tls_context
from jobtracker.config.usage import Usage, is_prometheus_url
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.units import MIB, SECOND, Millis

MOST_BYTES = 16 * MIB
TIMEOUT_SECONDS = 20
NO_ANSWER = "Prometheus did not answer in time"
UNREACHABLE = "Prometheus could not be reached"
UNTRUSTED = "no trusted TLS connection could be made to Prometheus"
REFUSED = "Prometheus refused the tracker's credentials"
RUBBISH = "what usage.prometheus names does not answer as Prometheus does"
TOO_LARGE = "Prometheus's answer was too large"
BAD_SETTING = "a setting of the tracker's for Prometheus cannot be read or used"


class PrometheusError(Exception):
    """Its text is the tracker's own, so every user may read it."""


class TooLargeError(PrometheusError):
    """A smaller question may be answered."""


class Series(NamedTuple):
    labels: dict[str, str]
    # In order, each at the time at which it was really taken. A value may be NaN.
    samples: list[tuple[Millis, float]]


class Prometheus:
    """For one thread at a time."""

    def __init__(self, settings: Usage, timeout: float = TIMEOUT_SECONDS) -> None:
        self._settings, self._timeout = settings, timeout
        self._pool: urllib3.PoolManager | None = None

    def selector(self, names: Iterable[str], *matchers: str) -> str:
        """For these metrics, with the site's own labels."""
        own = (f"{name}={quoted(value)}" for name, value in self._settings.prometheus_labels.items())
        return "{" + ",".join((f"__name__=~{quoted('|'.join(names))}", *matchers, *own)) + "}"

    def samples(self, selector: str, start: Millis, end: Millis) -> list[Series]:
        """As they are stored. Any other kind of query repeats a series's last value for five minutes after it ends."""
        found = self.query(f"{selector}[{-((start - end) // SECOND)}s]", end)
        # A meter takes no sample that is earlier than its last, so one from the future would be the end of it.
        return [Series(labels, [one for one in samples if one[0] <= end]) for labels, samples in found]

    def query(self, expression: str, at: Millis | None = None) -> list[Series]:
        form = {"query": expression} | ({} if at is None else {"time": f"{at / SECOND:.3f}"})
        try:
            return _parse(self._post(urlencode(form)))
        except PrometheusError:
            # The next try reads the certificates again.
            self._pool = None
            raise

    def _post(self, form: str) -> bytes:
        deadline, body = time.monotonic() + self._timeout, bytearray()
        try:
            url, headers = self._address()
            self._pool = self._pool or self._open_pool(url)
        except (TrackerError, OSError, ValueError):
            raise PrometheusError(BAD_SETTING) from None
        try:
            # A redirect is not followed: it would hand the headers to another host.
            reply = self._pool.urlopen("POST", url, redirect=False, body=form, headers=headers, preload_content=False)
            with closing(reply):
                _check_status(reply.status)
                while chunk := reply.read1(2**16):
                    body += chunk
                    if len(body) > MOST_BYTES:
                        raise TooLargeError(TOO_LARGE)
                    if time.monotonic() > deadline:
                        raise PrometheusError(NO_ANSWER)
                reply.release_conn()
        except (urllib3.exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
            raise PrometheusError(_cause(error)) from None
        return bytes(body)

    def _address(self) -> tuple[str, dict[str, str]]:
        assert self._settings.prometheus
        if not is_prometheus_url(url := self._settings.prometheus.reveal()):
            raise PrometheusError(BAD_SETTING)
        address = urllib3.util.parse_url(url)
        headers = {"Content-Type": "application/x-www-form-urlencoded", "User-Agent": f"jobtracker/{__version__}"}
        if address.auth:
            headers["Authorization"] = urllib3.make_headers(basic_auth=unquote(address.auth))["authorization"]
        headers |= {name.title(): value.reveal() for name, value in self._settings.prometheus_headers.items()}
        # A proxy would log a password in the URL.
        return address._replace(auth=None).url.rstrip("/") + "/api/v1/query", headers

    def _open_pool(self, url: str) -> urllib3.PoolManager:
        options: dict[str, Any] = {"retries": False, "timeout": self._timeout}
        if url.startswith("https:"):
            authority = None
            if path := self._settings.prometheus_ca:
                with open(os.path.expanduser(path), "rb") as file:
                    # An empty file must not mean the system's certificates.
                    authority = file.read(MIB) or b" "
            options["ssl_context"] = tls_context(authority)
        return open_pool(proxy_for(url), **options)


def quoted(text: str) -> str:
    """As a string of PromQL's."""
    return json.dumps(text, ensure_ascii=False)


def _check_status(status: int) -> None:
    if status in (401, 403):
        raise PrometheusError(REFUSED)
    if status != 200:
        # 422 is for a query that would load too many samples.
        kind = TooLargeError if status in (413, 422) else PrometheusError
        raise kind(f"Prometheus answered with HTTP status {status}")


def _cause(error: Exception) -> str:
    if isinstance(error, urllib3.exceptions.SSLError | ssl.SSLError):
        return UNTRUSTED
    if isinstance(error, urllib3.exceptions.ReadTimeoutError):
        return NO_ANSWER
    # As for a header with a line break.
    return BAD_SETTING if isinstance(error, ValueError) else UNREACHABLE


def _parse(body: bytes) -> list[Series]:
    try:
        answer = json.loads(body)
        if answer["status"] != "success" or not isinstance(found := answer["data"]["result"], list | None):
            raise PrometheusError(RUBBISH)
        return [
            Series(
                {name: str(value) for name, value in one["metric"].items()},
                sorted((round(float(at) * SECOND), float(value)) for at, value in one.get("values") or [one["value"]]),
            )
            for one in found or ()
        ]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise PrometheusError(RUBBISH) from None
