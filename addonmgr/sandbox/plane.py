"""A real control plane on loopback that needs no root and leaves nothing behind."""

import secrets
import shlex
import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Self

import urllib3

from addonmgr.sandbox import configuration, programs
from addonmgr.sandbox.errors import SandboxError
from addonmgr.sandbox.processes import Processes

__all__ = ["DEFAULT_VERSION", "Sandbox", "SandboxError"]

DEFAULT_VERSION = "1.34"
START_TIMEOUT = 120.0

_APISERVER = "kube-apiserver"
_CONTROLLER_MANAGER = "kube-controller-manager"


class Sandbox:
    """etcd, an API server and its controllers. No scheduler or kubelet runs, so no pod ever starts."""

    def __init__(
        self,
        version: str = DEFAULT_VERSION,
        controllers: bool = True,
        audit: bool = False,
        durable: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`durable` has etcd sync each write to disk, as it does in a real cluster.

        `environment` is for the programs. They inherit none, as ETCD_* or a proxy would redirect them.
        """
        self._environment = environment or {}
        self._durable = durable
        self.version = version
        self._controllers = controllers
        self._audit = audit
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._prepare()
            self._start()
        except BaseException as error:
            self._cleanup.close()
            if isinstance(error, OSError):
                raise SandboxError(f"cannot set up the sandbox: {error}; check TMPDIR's free space") from None
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def kubectl_command(self) -> str:
        return shlex.join([str(self.kubectl), "--kubeconfig", str(self.kubeconfig)])

    def stop_apiserver(self) -> None:
        self._processes.stop(_APISERVER)

    def start_apiserver(self) -> None:
        """On the same port and with the same data. Returns when it is ready."""
        self._processes.start(self._bin / _APISERVER, configuration.apiserver(self._port, self._audit))
        self._wait_for(_APISERVER, "/readyz")

    def _prepare(self) -> None:
        if not (find_spec("rattler") and find_spec("trustme")):
            raise SandboxError("the sandbox needs an extra: in a checkout, run pip install '.[sandbox]'")
        import trustme

        self._bin = programs.fetch(self.version)
        self._processes = Processes(self._cleanup, self._environment)
        self._port = self._reserve_port()
        folder = self._processes.folder
        self.server = f"https://{configuration.HOST}:{self._port}"
        self.kubectl = self._bin / "kubectl"
        self.kubeconfig = folder / configuration.KUBECONFIG
        self.audit_log = folder / configuration.AUDIT_LOG
        self.authority = trustme.CA()
        """Signed the server's certificate, and the server accepts the client certificates that it issues."""
        token = secrets.token_hex(32)
        configuration.write_files(folder, self.server, token, self.authority)
        self._http = self._cleanup.enter_context(
            urllib3.PoolManager(
                headers={"Authorization": f"Bearer {token}"},
                ca_cert_data=self.authority.cert_pem.bytes().decode(),
                retries=False,
                timeout=2,
            )
        )

    def _reserve_port(self) -> int:
        """Bound but not listening: the API server can share it, and it stays ours across a restart."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((configuration.HOST, 0))
        return int(holder.getsockname()[1])

    def _start(self) -> None:
        self._processes.start(
            self._bin / "etcd", [*configuration.ETCD, f"--unsafe-no-fsync={not self._durable}"]
        )
        self.start_apiserver()
        namespaces = ["/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"]
        self._wait_for(_APISERVER, *namespaces)
        if self._controllers:
            self._processes.start(self._bin / _CONTROLLER_MANAGER, configuration.CONTROLLER_MANAGER)
            self._wait_for(_CONTROLLER_MANAGER, *(f"{path}/serviceaccounts/default" for path in namespaces))

    def _wait_for(self, program: str, *paths: str) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not all(map(self._answers, paths)):
            self._processes.check()
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"the sandbox's {program} is not ready after {START_TIMEOUT:.0f} s; "
                    f"it needs 1 GB of free memory. {self._processes.log_tail(program)}"
                )
            time.sleep(0.05)

    def _answers(self, path: str) -> bool:
        try:
            return self._http.request("GET", self.server + path).status == 200
        except urllib3.exceptions.HTTPError:
            return False
