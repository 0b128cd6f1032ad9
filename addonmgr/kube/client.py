"""Requests to the API server, as raw JSON."""

import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

import urllib3

from addonmgr.core.model import FIELD_MANAGER, Json
from addonmgr.kube.connection import Connection
from addonmgr.kube.errors import Cause, Fenced, Refused, Unreachable, is_denial
from addonmgr.kube.kubeconfig import Kubeconfig

Query = Mapping[str, str]

JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

READ_TIMEOUT = 8.0
LIST_TIMEOUT = 30.0
WRITE_TIMEOUT = 35.0
"""Longer than an admission webhook may take, so that the server's account of it gets through."""
LEASE_MARGIN = 1.0
"""A write's sender gives up this long before the Lease can pass on, and the server as long before that."""
PAGE_SIZE = 500
_ATTEMPTS = 6
_STRICT, _LAX = {"fieldValidation": "Strict"}, {"fieldValidation": "Ignore"}
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')

# An apply's body is parsed as YAML, which refuses these characters or folds them into spaces.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_encode_query = lru_cache(maxsize=16)(urlencode)
"""Nearly all writes have the same."""


class Client:
    """Safe to share between threads. It sends a request again only after a 401, a 429 or a redirect."""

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
    def kubeconfig(self) -> Kubeconfig:
        return self._connection.kubeconfig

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

    def apply(self, path: str, body: Json, *, dry_run: bool = False, **options: Any) -> Json:
        # An apply refuses unknown fields whatever this says. Validation would only parse the body a
        # second time, in search of repeated keys, which ours cannot have.
        query = {"force": "true", **_LAX}
        options["content_type"] = "application/apply-patch+yaml"
        return self._write("PATCH", path, body, dry_run, query, **options)

    def create(
        self, path: str, body: Json, *, dry_run: bool = False, strict: bool = True, **options: Any
    ) -> Json:
        """`strict` refuses the unknown fields that an apply would."""
        return self._write("POST", path, body, dry_run, _STRICT if strict else _LAX, **options)

    def replace(
        self, path: str, body: Json, *, dry_run: bool = False, strict: bool = False, **options: Any
    ) -> Json:
        return self._write("PUT", path, body, dry_run, _STRICT if strict else _LAX, **options)

    def patch(self, path: str, patch: Json | list[Json]) -> Json:
        """A merge patch for a mapping, a JSON patch for a list."""
        style = "json-patch" if isinstance(patch, list) else "merge-patch"
        return self._write("PATCH", path, patch, False, {}, content_type=f"application/{style}+json")

    def delete(
        self,
        path: str,
        uid: str = "",
        *,
        resource_version: str = "",
        orphan: bool = False,
        fenced: bool = True,
    ) -> Json:
        """There is no dry run of this: a DELETE with a body ignores `dryRun` in its query."""
        if fenced:
            self._check_fence()
        preconditions = {k: v for k, v in (("uid", uid), ("resourceVersion", resource_version)) if v}
        body = {"preconditions": preconditions, "propagationPolicy": "Orphan" if orphan else "Background"}
        return self.request("DELETE", path, body=body, timeout=WRITE_TIMEOUT, fenced=fenced)

    def _write(
        self,
        method: str,
        path: str,
        body: Json | list[Json],
        dry_run: bool,
        query: Query,
        version: str = "",
        fenced: bool = True,
        **options: Any,
    ) -> Json:
        """`version` is the resourceVersion that the write was decided on, if the body does not name it.

        What a follower may write too is not `fenced`.
        """
        fenced = fenced and not dry_run
        cut_off = time.monotonic() + self._check_fence() - 1.5 * LEASE_MARGIN if fenced else math.inf
        query = {**query, "fieldManager": FIELD_MANAGER, **({"dryRun": "All"} if dry_run else {})}
        options.setdefault("timeout", WRITE_TIMEOUT)
        try:
            return self.request(method, path, query, body=body, fenced=fenced, **options)
        except (Refused, Unreachable):
            if time.monotonic() < cut_off or isinstance(body, list):
                raise
            if version:
                body = body | {"metadata": body["metadata"] | {"resourceVersion": version}}
            if method != "POST" and "resourceVersion" not in body["metadata"]:
                raise
        # A webhook needs longer than the Lease allows. This write cannot undo one of the next leader's.
        self._check_fence()
        return self.request(method, path, query, body=body, **options)

    def _check_fence(self) -> float:
        """How long a write that is sent now may take."""
        left = self.lease_left() - LEASE_MARGIN
        if not self.may_write() or left < 1.5 * LEASE_MARGIN:
            raise Fenced("not written: this node does not hold the Lease")
        return left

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
        fenced: bool = False,
        warn: Callable[[str], None] | None = None,
    ) -> Iterator[urllib3.HTTPResponse]:
        """A successful answer, unread. Failures while it is read are translated too."""
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": FIELD_MANAGER}
        data = None if body is None else _encode(body)
        try:
            response = self._send(method, path, query or {}, headers, data, timeout, fenced)
            if date := response.headers.get("Date"):
                self._date = date, time.monotonic()
            try:
                if response.status >= 300:
                    raise _refusal(response)
                if warn:
                    for text in _WARNING.findall(response.headers.get("Warning", "")):
                        warn(re.sub(r"\\(.)", r"\1", text).encode("latin-1").decode(errors="replace"))
                yield response
            finally:
                response.close()
                response.release_conn()
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            # What cut this connection has probably cut the idle ones too, and they would hang in turn.
            self._connection.drop_idle()
            raise Unreachable(f"no answer from {self.server}: {_describe(error)}") from None

    def _send(
        self,
        method: str,
        path: str,
        query: Query,
        headers: Query,
        data: bytes | None,
        timeout: float,
        fenced: bool,
    ) -> urllib3.HTTPResponse:
        connection, renewed, moved_to = self._connection, False, ""
        deadline = time.monotonic() + timeout
        for attempts_left in reversed(range(_ATTEMPTS)):
            if fenced and (left := self._check_fence()) < math.inf:
                timeout = min(timeout, left)
                query = {**query, "timeout": f"{left - LEASE_MARGIN:.3f}s"}
                moved_to = moved_to and _with_query(moved_to, query)
            response = connection.send(method, _with_query(path, query), headers, data, timeout, moved_to)
            status = response.status if attempts_left else None
            if status == 401 and not renewed:
                response.drain_conn()
                connection, renewed = self._reconnect(connection), True
            elif status == 429 and time.monotonic() + (wait := _retry_after(response) or 0.5) < deadline:
                response.drain_conn()
                time.sleep(wait)
            elif status in (307, 308) and "Location" in response.headers:
                response.drain_conn()
                moved_to = connection.follow(moved_to, response.headers["Location"])
                # A dry run must stay one, whatever the redirect makes of the query.
                moved_to = _with_query(moved_to, query)
            else:
                break
        return response


def _with_query(url: str, query: Query) -> str:
    path, _, own = url.partition("?")
    pairs = {**dict(parse_qsl(own)), **query} if own else query
    return f"{path}?{_encode_query(tuple(pairs.items()))}" if query else url


def _retry_after(response: urllib3.HTTPResponse) -> float:
    wait = response.headers.get("Retry-After", "")
    return float(wait) if wait.isdecimal() else 0.0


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
    # A proxy or a load balancer answers in its own way.
    is_status = re.match(
        rb'\s*\{\s*("kind":\s*"Status"|"metadata":\s*\{\},\s*"status":\s*"Failure")', response.data
    )
    status = (
        json.loads(response.data) if is_status else {"message": response.data[:200].decode(errors="replace")}
    )
    return refusal_from(status | {"code": response.status}, _retry_after(response))


def refusal_from(status: Json, retry_after: float = 0.0) -> Refused:
    """From a Status object, which a watch can also carry."""
    details = status.get("details") or {}
    message = (status.get("message") or "").strip() or f"the server answered {status['code']}"
    if status["code"] == 401 and not is_denial(message):
        message = "the server does not accept the kubeconfig's credentials; renew them"
    return Refused(
        status["code"],
        message,
        reason=status.get("reason", ""),
        about=(details.get("kind", ""), details.get("name", "")),
        causes=tuple(Cause(c.get("field", ""), c.get("message", "")) for c in details.get("causes") or ()),
        retry_after=retry_after,
    )
