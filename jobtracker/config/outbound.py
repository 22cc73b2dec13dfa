"""Proxy and TLS settings for connections to other machines."""

import ipaddress
import os
import ssl
from contextlib import ExitStack
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies_environment

import urllib3

from jobtracker.domain.errors import TrackerError


def proxy_for(url: str) -> str | None:
    """The proxy to use, by HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. As with kubectl, loopback has none."""
    proxies, parts = getproxies_environment(), urllib3.util.parse_url(url)
    proxy = proxies.get(parts.scheme or "") or proxies.get("all")
    if not proxy or _is_loopback(parts.host or ""):
        return None
    # Unlike urllib's `proxy_bypass`, this understands address ranges in NO_PROXY.
    from kubernetes.client.rest import should_bypass_proxies

    return None if should_bypass_proxies(f"//{parts.netloc}", proxies.get("no", "")) else proxy


def open_pool(proxy: str | None, **options: Any) -> urllib3.PoolManager:
    """A pool that connects through an HTTP, HTTPS or SOCKS5 proxy, or directly. `options` are urllib3's."""
    if not proxy:
        return urllib3.PoolManager(**options)
    try:
        parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme in ("socks5", "socks5h"):
            return _open_socks(parts._replace(scheme="socks5h").url, options)
        headers = urllib3.make_headers(proxy_basic_auth=unquote(parts.auth)) if parts.auth else None
        return urllib3.ProxyManager(parts._replace(auth=None).url, proxy_headers=headers, **options)
    except ValueError:
        # The library's message would repeat the proxy's password.
        raise TrackerError("the proxy's URL cannot be used. Write it like http://proxy.example:3128") from None


def tls_context(authority: bytes | None, *, verify: bool = True) -> ssl.SSLContext:
    """Trusts the certificates in `authority`, or without it the system's."""
    context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
    # From Python 3.13 the default is strict, and refuses what older EKS and GKE clusters issued. kubectl accepts those.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if authority:
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    elif verify:
        context.load_default_certs()
    return context


def load_client_certificate(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """`ssl` reads them only from paths, so they are passed through pipes: the key never touches a disk."""
    with ExitStack() as stack:
        paths = []
        for content in (certificate, key):
            reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            stack.callback(os.close, reader)
            os.write(writer, content)
            os.close(writer)
            paths.append(f"/proc/self/fd/{reader}")
        # Without a password, an encrypted key would be asked about on the terminal.
        context.load_cert_chain(paths[0], paths[1], password="")


def _open_socks(url: str, options: dict[str, Any]) -> urllib3.PoolManager:
    try:
        from urllib3.contrib.socks import SOCKSProxyManager
    except ImportError:
        raise TrackerError("a SOCKS proxy needs PySocks. Install it beside jobtracker: pip install PySocks") from None
    return SOCKSProxyManager(url, **options)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
