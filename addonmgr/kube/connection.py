"""The pool of connections that one reading of the kubeconfig gives."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

import urllib3
from kubernetes.client.rest import RESTClientObject

from addonmgr.kube.errors import NoKubeconfig
from addonmgr.kube.kubeconfig import Kubeconfig

CONNECT_TIMEOUT = 4.0
_IDLE_CONNECTIONS = 16
"""How many are kept. Any number may be in use."""


class Connection:
    """It uses the client's pool directly, as its request method would encode each body again, in ASCII."""

    def __init__(self, kubeconfig: Kubeconfig) -> None:
        self._stamp = kubeconfig.stamp()
        configuration, context, self.namespace = kubeconfig.load()
        self.kubeconfig = Kubeconfig(kubeconfig.paths, context)
        """With its context fixed, or `kubectl config use-context` would move a daemon to another cluster."""
        self.server: str = configuration.host
        self._files = [configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file]
        # The client's hook that renews a token is slow, and a 401 does that anyway.
        token = configuration.api_key.get("BearerToken")
        self._credentials = {"Authorization": token} if token else {}
        configuration.retries = False
        configuration.keep_alive = True
        configuration.connection_pool_maxsize = _IDLE_CONNECTIONS
        try:
            self._pools = RESTClientObject(configuration).pool_manager
        except (ImportError, urllib3.exceptions.HTTPError):
            raise NoKubeconfig(
                "the proxy must be an http:// or https:// URL; check proxy-url and HTTPS_PROXY"
            ) from None
        try:
            self.drop_idle()
        except ValueError:
            raise NoKubeconfig(f"the kubeconfig's server {self.server!r} is not a URL; mend it") from None

    @property
    def is_outdated(self) -> bool:
        """Embedded certificates become temporary files, which a cleaner of /tmp may remove."""
        return self.kubeconfig.stamp() != self._stamp or not all(
            map(os.path.exists, filter(None, self._files))
        )

    def drop_idle(self) -> None:
        self._pools.clear()
        if self._pools.proxy:
            self._route = self._pools, self.server
        else:
            # Finding the pool from the URL each time takes a sixth of a request's CPU time.
            self._route = self._pools.connection_from_url(self.server), urlsplit(self.server).path

    def send(
        self, method: str, target: str, headers: Mapping[str, str], data: bytes | None, timeout: float
    ) -> urllib3.HTTPResponse:
        pool, base = self._route
        response: urllib3.HTTPResponse = pool.urlopen(
            method,
            base + target,
            body=data,
            headers={**headers, **self._credentials},
            timeout=urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout),
            preload_content=False,
            redirect=False,
        )
        return response
