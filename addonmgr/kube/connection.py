"""The pool of connections that one reading of the kubeconfig gives."""

import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from addonmgr.kube.errors import NoKubeconfig, Unreachable
from addonmgr.kube.kubeconfig import Access, Kubeconfig, stamp_of
from addonmgr.kube.proxy import proxy_for

CONNECT_TIMEOUT = 4.0
_IDLE_CONNECTIONS = 16
"""How many are kept. Any number may be in use."""
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # The kernel ends a connection whose peer has not answered for 5 + 3 * 2 seconds.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2),
]


class _OneWrite(urllib3.connection.HTTPSConnection):
    """Sends a request's headers and body together, which wakes the server once."""

    _held: list[bytes] | None = None

    def request(self, *arguments: Any, **options: Any) -> None:
        held: list[bytes] = []
        self._held = held
        try:
            super().request(*arguments, **options)
        finally:
            self._held = None
        self.send(b"".join(held))

    def send(self, data: Any) -> None:
        if self._held is None:
            super().send(data)
        else:
            self._held.append(data)


class Connection:
    def __init__(self, kubeconfig: Kubeconfig) -> None:
        stamp = kubeconfig.stamp()
        self._access = access = kubeconfig.load()
        self.kubeconfig = Kubeconfig(kubeconfig.paths, access.context)
        """With its context fixed, or `kubectl config use-context` would move a daemon to another cluster."""
        self.server, self.namespace = access.server, access.namespace
        self._stamp = stamp, stamp_of(access.files)
        self._credentials = {"Authorization": access.authorization} if access.authorization else {}
        try:
            self._pools = _pools(access, self.server, is_ours=True)
            self.drop_idle()
        except ValueError:
            raise NoKubeconfig(f"the kubeconfig's server {self.server!r} is not a URL; mend it") from None

    @property
    def is_outdated(self) -> bool:
        """The kubeconfig has changed, or a certificate that it names."""
        return (self.kubeconfig.stamp(), stamp_of(self._access.files)) != self._stamp

    def drop_idle(self) -> None:
        self._pools.clear()
        if self._pools.proxy:
            self._route = self._pools, self.server
        else:
            # Finding the pool from the URL each time takes a sixth of a request's CPU time.
            pool = self._pools.connection_from_url(self.server)
            if pool.scheme == "https":
                pool.ConnectionCls = _OneWrite
            self._route = pool, urlsplit(self.server).path

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        data: bytes | None,
        timeout: float,
        moved_to: str = "",
    ) -> urllib3.HTTPResponse:
        """`moved_to` is where a redirect leads. It takes the place of the target's path."""
        (pool, base), credentials = self._route, self._credentials
        url = base + target
        if moved_to:
            pool, url = self._pools, moved_to
            if urlsplit(url).hostname != urlsplit(self.server).hostname:
                pool, credentials = _pools(self._access, url, is_ours=False), {}
        # A slow connect counts against a write, which must be over in time.
        total = None if method == "GET" else timeout
        response: urllib3.HTTPResponse = pool.urlopen(
            method,
            url,
            body=data,
            headers={**headers, **credentials},
            timeout=urllib3.Timeout(total, connect=min(CONNECT_TIMEOUT, timeout), read=timeout),
            preload_content=False,
            redirect=False,
        )
        return response

    def follow(self, previous: str, location: str) -> str:
        url = urljoin(previous or self.server, location)
        if urlsplit(url).scheme not in ("https", urlsplit(self.server).scheme):
            raise Unreachable(f"{self.server} redirects to an address without TLS, which is not followed")
        return url


def _pools(access: Access, server: str, *, is_ours: bool) -> Any:
    """Only the kubeconfig's own server is shown the client certificate."""
    options: dict[str, Any] = {
        "retries": False,
        "socket_options": _SOCKET_OPTIONS,
        "maxsize": _IDLE_CONNECTIONS,
        "cert_reqs": ssl.CERT_REQUIRED if access.verifies else ssl.CERT_NONE,
    }
    if server.startswith("https:"):
        options["ssl_context"] = _tls(access, with_certificate=is_ours)
        options["server_hostname"] = access.server_name if is_ours else None
    if not (proxy := access.proxy or proxy_for(server, os.environ)):
        return urllib3.PoolManager(**options)
    try:
        url = urllib3.util.parse_url(proxy)
        if url.auth:
            login = unquote(url.auth if ":" in url.auth else f"{url.auth}:")
            options["proxy_headers"] = urllib3.make_headers(
                proxy_basic_auth=login, proxy_basic_auth_encoding="utf-8"
            )
        if url.scheme == "https":
            options["proxy_ssl_context"] = _tls(access, with_certificate=False)
        return urllib3.ProxyManager(proxy, **options)
    except urllib3.exceptions.HTTPError:
        raise NoKubeconfig(
            "the proxy must be an http:// or https:// URL; check proxy-url and HTTPS_PROXY"
        ) from None


def _tls(access: Access, *, with_certificate: bool) -> ssl.SSLContext:
    context = urllib3.util.create_urllib3_context(
        cert_reqs=ssl.CERT_REQUIRED if access.verifies else ssl.CERT_NONE
    )
    # As Go does, trust an intermediate CA, and one that has no Authority Key Identifier.
    context.verify_flags = (context.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    try:
        if access.authority:
            with _in_memory(access.authority) as path:
                context.load_verify_locations(path)
        else:
            context.load_default_certs()
        if with_certificate and access.certificate:
            with _in_memory(access.certificate) as path:
                context.load_cert_chain(path, password="")
    except OSError as error:
        raise NoKubeconfig(
            f"cannot read the kubeconfig's certificates ({error.strerror}); "
            "each must be PEM, and the key must match and have no password"
        ) from None
    return context


@contextmanager
def _in_memory(pem: bytes) -> Iterator[str]:
    """OpenSSL takes a key only from a path, and a kill must not leave one on the disk."""
    with open(os.memfd_create("pem"), "wb") as file:
        file.write(pem)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"
