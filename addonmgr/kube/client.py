"""Requests to the API server, as raw JSON."""

import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlencode

import urllib3

from addonmgr.core.model import FIELD_MANAGER, Json
from addonmgr.kube.connection import Connection
from addonmgr.kube.errors import Cause, Fenced, Refused, Unreachable
from addonmgr.kube.kubeconfig import Kubeconfig

Query = Mapping[str, str]

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

READ_TIMEOUT = 8.0
LIST_TIMEOUT = 30.0
WRITE_TIMEOUT = 35.0
"""Longer than an admission webhook may take, so that the server's account of it gets through."""
PAGE_SIZE = 500

# An apply's body is parsed as YAML, which refuses these characters or folds them into spaces.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class Client:
    """Safe to share between threads. It retries nothing but a request that met an expired credential."""

    def __init__(self, kubeconfig: Kubeconfig) -> None:
        self.may_write: Callable[[], bool] = lambda: True
        self.lease_left: Callable[[], float] = lambda: math.inf
        """Seconds until another node may take over."""
        self._date = "", 0.0
        self._lock = threading.Lock()
        self._connection = Connection(kubeconfig)

    @property
    def server(self) -> str:
        return self._connection.server

    @property
    def namespace(self) -> str:
        return self._connection.namespace

    @property
    def is_outdated(self) -> bool:
        return self._connection.is_outdated

    def server_time(self) -> float:
        """The API server's clock in epoch seconds, up to a second behind. Ours, until it has answered."""
        header, received = self._date
        date = parsedate_tz(header)
        return mktime_tz(date) + time.monotonic() - received if date else time.time()

    def reconnect_if_changed(self) -> None:
        if (used := self._connection).is_outdated:
            self._reconnect(used)

    def _reconnect(self, used: Connection) -> Connection:
        with self._lock:
            if used is self._connection:
                self._connection = Connection(used.kubeconfig)
            return self._connection

    def get(
        self, path: str, query: Query | None = None, *, accept: str = JSON, timeout: float = READ_TIMEOUT
    ) -> Json:
        return self.request("GET", path, query, accept=accept, timeout=timeout)

    def find(self, path: str, **options: Any) -> Json | None:
        """The object, or None if the server says that this very object does not exist."""
        try:
            return self.get(path, **options)
        except Refused as refusal:
            if refusal.status == 404 and not refusal.unserved:
                return None
            raise

    def pages(self, path: str, query: Query | None = None, *, accept: str = JSON) -> Iterator[Json]:
        query = {"limit": str(PAGE_SIZE), **(query or {})}
        while True:
            page = self.get(path, query, accept=accept, timeout=LIST_TIMEOUT)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query = {**query, "continue": token, "resourceVersion": ""}

    def items(self, path: str, query: Query | None = None, *, accept: str = JSON) -> Iterator[Json]:
        for page in self.pages(path, query, accept=accept):
            yield from take_items(page)

    def apply(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        # An apply refuses unknown fields whatever this says. Validation would only parse the body a
        # second time, in search of repeated keys, which ours cannot have.
        query = {"force": "true", "fieldValidation": "Ignore"}
        return self._write("PATCH", path, body, dry_run, query, content_type="application/apply-patch+yaml")

    def create(self, path: str, body: Json, *, dry_run: bool = False, **options: Any) -> Json:
        """Strict, so that it refuses the unknown fields that an apply would."""
        return self._write("POST", path, body, dry_run, {"fieldValidation": "Strict"}, **options)

    def replace(self, path: str, body: Json, *, dry_run: bool = False, **options: Any) -> Json:
        return self._write("PUT", path, body, dry_run, {}, **options)

    def patch(self, path: str, patch: Json | list[Json]) -> Json:
        """A merge patch for a mapping, a JSON patch for a list."""
        style = "json-patch" if isinstance(patch, list) else "merge-patch"
        return self._write("PATCH", path, patch, False, {}, content_type=f"application/{style}+json")

    def delete(self, path: str, uid: str, *, resource_version: str = "") -> Json:
        """There is no dry run of this: a DELETE with a body ignores `dryRun` in its query."""
        self._check_fence()
        preconditions = {"uid": uid} | ({"resourceVersion": resource_version} if resource_version else {})
        body = {"preconditions": preconditions, "propagationPolicy": "Background"}
        return self.request("DELETE", path, body=body, timeout=WRITE_TIMEOUT)

    def _write(
        self, method: str, path: str, body: Json | list[Json], dry_run: bool, query: Query, **options: Any
    ) -> Json:
        if not dry_run:
            self._check_fence()
        query = {**query, "fieldManager": FIELD_MANAGER, **({"dryRun": "All"} if dry_run else {})}
        return self.request(method, path, query, body=body, **{"timeout": WRITE_TIMEOUT, **options})

    def _check_fence(self) -> None:
        if not self.may_write():
            raise Fenced("not written: this node does not hold the Lease")

    def request(self, method: str, path: str, query: Query | None = None, **options: Any) -> Json:
        """One request with its decoded answer. It passes no fence, so writes use the methods above."""
        with self.stream(method, path, query, **options) as response:
            answer: Json = json.loads(response.data)
            return answer

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        *,
        body: Json | list[Json] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = READ_TIMEOUT,
    ) -> Iterator[urllib3.HTTPResponse]:
        """A successful answer, unread. Failures while it is read are translated too."""
        target = f"{path}?{urlencode(query)}" if query else path
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": FIELD_MANAGER}
        data = None if body is None else _encode(body)
        connection = self._connection
        try:
            response = connection.send(method, target, headers, data, timeout)
            if response.status == 401:
                response.drain_conn()
                connection = self._reconnect(connection)
                response = connection.send(method, target, headers, data, timeout)
            if date := response.headers.get("Date"):
                self._date = date, time.monotonic()
            try:
                if response.status >= 300:
                    raise _refusal(response)
                yield response
            finally:
                response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            # What cut this connection has probably cut the idle ones too, and they would hang in turn.
            connection.drop_idle()
            raise Unreachable(f"no answer from {self.server}: {_describe(error)}") from None


def take_items(page: Json) -> list[Json]:
    """Out of the page, so that they are freed before the next one is read."""
    return page.pop("items", None) or []


def _encode(body: Json | list[Json]) -> bytes:
    return _UNSAFE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", _to_json(body)).encode()


def _describe(error: BaseException) -> str:
    """The innermost cause, without the addresses of Python objects that urllib3 adds."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _refusal(response: urllib3.HTTPResponse) -> Refused:
    wait = response.headers.get("Retry-After", "")
    # A proxy or a load balancer answers in its own way.
    is_status = re.match(rb'\s*\{\s*"kind":\s*"Status"', response.data)
    status = (
        json.loads(response.data) if is_status else {"message": response.data[:200].decode(errors="replace")}
    )
    return refusal_from(status | {"code": response.status}, float(wait) if wait.isdecimal() else 0.0)


def refusal_from(status: Json, retry_after: float = 0.0) -> Refused:
    """From a Status object, which a watch can also carry."""
    details = status.get("details") or {}
    message = (status.get("message") or "").strip() or f"the server answered {status['code']}"
    if status["code"] == 401:
        message = "the server does not accept the kubeconfig's credentials; renew them"
    return Refused(
        status["code"],
        message,
        reason=status.get("reason", ""),
        about=(details.get("kind", ""), details.get("name", "")),
        causes=tuple(Cause(c.get("field", ""), c.get("message", "")) for c in details.get("causes") or ()),
        retry_after=retry_after,
    )
