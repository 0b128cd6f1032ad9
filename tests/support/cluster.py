"""The tests' own way to a sandbox, which shares no code with the product's client."""

import base64
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import urllib3

from addonmgr.sandbox.plane import Sandbox

Json = dict[str, Any]
T = TypeVar("T")

_WRITING_VERBS = {"create", "update", "patch", "delete", "deletecollection"}
_DISCOVERY = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


def eventually(predicate: Callable[[], T], timeout: float = 30) -> T:
    """The predicate's first truthy value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.05)
    return value


def never(predicate: Callable[[], object], seconds: float) -> None:
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while not (value := predicate()):
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)
    raise AssertionError(f"became {value!r}")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class UnknownKind(LookupError):
    """The server does not serve it, or not yet."""


class Mark(NamedTuple):
    """A place in the audit log, and the time at which the log ended there."""

    offset: int
    time: datetime


BEGINNING = Mark(0, datetime.min.replace(tzinfo=UTC))


class Cluster:
    """A kind is given as `Deployment`, or as `Widget.example.com` where groups share its name."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.kubeconfig = sandbox.kubeconfig
        self.token: str = json.loads(self.kubeconfig.read_text())["users"][0]["user"]["token"]
        trusted = sandbox.authority.cert_pem.bytes().decode()
        self._http = urllib3.PoolManager(ca_cert_data=trusted, retries=False, timeout=60, maxsize=16)
        self._kinds: dict[str, tuple[str, str, bool]] = {}

    def kubectl(self, *args: object, input: str | None = None, check: bool = True) -> str:
        """Its standard output, followed by its errors if it failed and `check` is off."""
        cache = self.kubeconfig.with_name("kubectl-cache")
        command = [self.sandbox.kubectl, f"--kubeconfig={self.kubeconfig}", f"--cache-dir={cache}"]
        done = subprocess.run([*command, *map(str, args)], input=input or "", capture_output=True, text=True)
        assert not (check and done.returncode), f"kubectl {args} failed: {done.stderr}"
        return done.stdout + done.stderr if done.returncode else done.stdout

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        **query: object,
    ) -> Json:
        """The decoded answer. Raises `ApiError` unless it is a success."""
        response = self._http.request(
            method,
            self.sandbox.server + path + (f"?{urlencode(query)}" if query else ""),
            body=body if body is None or isinstance(body, str | bytes) else json.dumps(body),
            headers={
                "Authorization": f"Bearer {self.token}",
                "Accept": accept,
                "Content-Type": content_type,
                "User-Agent": "test-suite",
            },
        )
        if response.status >= 300:
            raise ApiError(response.status, response.data.decode())
        return response.json()

    def watch(self, path: str, **query: object) -> urllib3.BaseHTTPResponse:
        """It iterates by event, as JSON text."""
        url = f"{self.sandbox.server}{path}?{urlencode({'watch': 'true', **query})}"
        headers = {"Authorization": f"Bearer {self.token}"}
        return self._http.request("GET", url, headers=headers, preload_content=False, timeout=None)

    def path(self, kind: str, name: str | None = None, namespace: str | None = None) -> str:
        if kind not in self._kinds:
            self._discover()
        if kind not in self._kinds:
            raise UnknownKind(kind)
        root, plural, namespaced = self._kinds[kind]
        assert namespace or not (name and namespaced), f"a {kind} needs a namespace"
        scope = f"/namespaces/{namespace}" if namespace and namespaced else ""
        return f"{root}{scope}/{plural}" + (f"/{quote(name, safe='')}" if name else "")

    def _discover(self) -> None:
        kinds: dict[str, tuple[str, str, bool]] = {}
        for top in ("/api", "/apis"):
            for group in self.request("GET", top, accept=_DISCOVERY)["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    root = "/".join(filter(None, (top, name, version["version"])))
                    for resource in version.get("resources", ()):
                        kind = resource["responseKind"]["kind"]
                        place = (root, resource["resource"], resource["scope"] == "Namespaced")
                        kinds.setdefault(kind, place)
                        kinds.setdefault(f"{kind}.{name}", place)
        self._kinds = kinds

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        """None also when the kind is not served, so that a test can wait for a custom resource."""
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except UnknownKind:
            return None
        except ApiError as error:
            if error.status != 404:
                raise
            # Its CRD may be gone, and another test may define the kind differently.
            if "could not find the requested resource" in str(error) or "page not found" in str(error):
                self._kinds = {}
            return None

    def create(self, obj: Json, **query: object) -> Json:
        kind = f"{obj['kind']}.{obj['apiVersion'].rpartition('/')[0]}"
        eventually(lambda: kind in self._kinds or self._discover() or kind in self._kinds)
        _, plural, namespaced = self._kinds[kind]
        top = "/apis" if "/" in obj["apiVersion"] else "/api"
        scope = f"/namespaces/{obj['metadata'].get('namespace', 'default')}" if namespaced else ""
        return self.request("POST", f"{top}/{obj['apiVersion']}{scope}/{plural}", obj, **query)

    def patch(
        self,
        kind: str,
        name: str,
        namespace: str | None,
        merge_patch: Json,
        manager: str = "kubectl-edit",
        subresource: str | None = None,
    ) -> Json:
        path = self.path(kind, name, namespace) + (f"/{subresource}" if subresource else "")
        return self.request("PATCH", path, merge_patch, "application/merge-patch+json", fieldManager=manager)

    def delete(self, kind: str, name: str, namespace: str | None = None, **query: object) -> Json:
        path = self.path(kind, name, namespace)
        return self.request("DELETE", path, **{"propagationPolicy": "Background", **query})

    def mark(self) -> Mark:
        with self.sandbox.audit_log.open("rb") as log, mmap(log.fileno(), 0, access=ACCESS_READ) as whole:
            return Mark(whole.rfind(b"\n") + 1, datetime.now(UTC))

    def requests(self, since: Mark = BEGINNING, agent: str = "addonmgr") -> list[Json]:
        """The audit events of requests that arrived after a mark, from user agents that start with `agent`.

        A request is logged when it ends, which can be seconds after its sender has exited: the server
        holds back a create for a CRD that is new.
        """
        with self.sandbox.audit_log.open("rb") as log:
            log.seek(since.offset)
            events = [json.loads(line) for line in log if line.endswith(b"\n") and agent.encode() in line]
        return [
            event
            for event in events
            if event.get("userAgent", "").startswith(agent)
            and datetime.fromisoformat(event["requestReceivedTimestamp"]) >= since.time
        ]

    def writes(self, since: Mark = BEGINNING, agent: str = "addonmgr", dry_runs: bool = True) -> list[Json]:
        """Leases are left out. A DELETE always counts, as one with a body ignores `dryRun` in its query."""
        return [
            event
            for event in self.requests(since, agent)
            if event["verb"] in _WRITING_VERBS
            and event.get("objectRef", {}).get("resource") != "leases"
            and (dry_runs or event["verb"] == "delete" or "dryRun=" not in event["requestURI"])
        ]

    def kubeconfig_for(
        self,
        path: Path,
        server: str | None = None,
        token: str | None = None,
        namespace: str | None = None,
        user: Json | None = None,
    ) -> Path:
        """Writes a variant in one rename. `user` replaces the credentials, as `certificate` makes them."""
        config = json.loads(self.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = server or self.sandbox.server
        config["users"][0]["user"] = {"token": token or self.token} if user is None else user
        if namespace:
            config["contexts"][0]["context"]["namespace"] = namespace
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(json.dumps(config))
        return draft.replace(path)

    def certificate(self, name: str, group: str = "system:masters", **validity: Any) -> Json:
        """A kubeconfig's `user` with a new client certificate. `not_after` takes a datetime."""
        issued = self.sandbox.authority.issue_cert(
            "client", common_name=name, organization_name=group, **validity
        )
        return {
            "client-certificate-data": base64.b64encode(issued.cert_chain_pems[0].bytes()).decode(),
            "client-key-data": base64.b64encode(issued.private_key_pem.bytes()).decode(),
        }

    # Last, because its name hides the built-in from the annotations that follow it.
    def list(self, kind: str, namespace: str | None = None, **query: object) -> list[Json]:
        return self.request("GET", self.path(kind, None, namespace), **query)["items"]


@contextmanager
def new_cluster(version: str) -> Iterator[Cluster]:
    # Many run at once, and Go's idle threads would spin on the cores that the others need.
    with Sandbox(version, audit=True, environment={"GOMAXPROCS": "1", "GOGC": "200"}) as sandbox:
        yield Cluster(sandbox)
