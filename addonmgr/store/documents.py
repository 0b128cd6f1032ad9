"""JSON documents in Secrets: one codec, and one compare-and-swap. A large document is split into parts."""

import base64
import gzip
import json
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from addonmgr.core.model import Json, digest
from addonmgr.core.timestamps import seconds
from addonmgr.kube.client import METADATA, METADATA_LIST, WRITE_TIMEOUT, Client
from addonmgr.kube.errors import KubeError, Permanent, Refused
from addonmgr.kube.resource import SECRETS

Value = TypeVar("Value")

FORMAT = 2
NAMESPACE = "kube-system"
LABEL = "addonmgr/inventory"
"""Everything that a set stores has it."""
PART_SIZE = 700_000
"""In base64, a part stays under the megabyte that many proxies allow a request."""

_CONTENT = "inventory"
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, zlib.error)


class Corrupt(KubeError):
    def __init__(self, name: str, version: str) -> None:
        super().__init__(f"Secret {NAMESPACE}/{name} is corrupt")
        self.version = version


class NewerFormat(Permanent):
    """A later addonmgr has written it."""


class Listed(NamedTuple):
    version: str
    created: float = 0.0


_ABSENT = Listed("")


def is_conflict(error: KubeError) -> bool:
    """Another process has written or deleted it since it was read."""
    return isinstance(error, Refused) and error.status in (404, 409) and not error.denied


def unpack(packed: bytes) -> Any:
    return json.loads(gzip.decompress(packed))


@contextmanager
def damage_in(secret: Json) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise Corrupt(secret["metadata"]["name"], secret["metadata"]["resourceVersion"]) from None


class Documents:
    """Safe to share between threads, if each document has one at a time. Names lack the set's prefix."""

    path = SECRETS.path(NAMESPACE)

    def __init__(self, client: Client, set_name: str) -> None:
        self.client = client
        self.set_name = set_name
        self.selector = {"labelSelector": f"{LABEL}={set_name}"}
        self.listed: dict[str, Listed] = {}
        """What is known to exist."""
        self.formats: dict[str, int] = {}
        """Of each that was read."""
        self.bytes_written = 0
        self._prefix = f"addonmgr.{set_name}."
        self._parts: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def list_all(self) -> None:
        before = dict(self.listed)
        items = self.client.items(self.path, self.selector, accept=METADATA_LIST)
        found = {self.name_of(each["metadata"]): each["metadata"] for each in items}
        for name in {**before, **found}:
            self.note(name, found.get(name), before.get(name, _ABSENT).version)

    def name_of(self, metadata: Json) -> str:
        return str(metadata["name"]).removeprefix(self._prefix)

    def version(self, name: str) -> str:
        return self.listed.get(name, _ABSENT).version

    def note(self, name: str, metadata: Json | None, before: str | None = None) -> None:
        """Takes what a watch has seen, or the answer to a request that was sent at the version `before`.

        An answer can be older than an event that overtook it, and the watch will not tell of that again.
        """
        with self._lock:
            if before not in (None, self.version(name)):
                return
            if metadata:
                created = seconds(metadata.get("creationTimestamp"))
                self.listed[name] = Listed(metadata["resourceVersion"], created)
            else:
                self.listed.pop(name, None)

    def is_part_in_use(self, name: str) -> bool:
        return name in self._parts.get(name.partition(".")[0], ())

    def find(self, name: str, accept: str = "application/json") -> Json | None:
        return self.client.find(self._path(name), accept=accept)

    def read(self, name: str, decode: Callable[[Json], Value]) -> tuple[Value | None, str]:
        """With its version, which is empty if it does not exist. Raises Corrupt and NewerFormat."""
        while True:
            before, secret = self.version(name), self.find(name)
            self.note(name, secret["metadata"] if secret else None, before)
            if not secret:
                return None, ""
            version = secret["metadata"]["resourceVersion"]
            try:
                with damage_in(secret):
                    return decode(unpack(self._content(name, secret))), version
            except Corrupt:
                # Its parts go when another process replaces it.
                again = self._parts.get(name) and self.find(name, METADATA)
                if not again or again["metadata"]["resourceVersion"] == version:
                    raise

    def _content(self, name: str, secret: Json) -> bytes:
        data = {key: base64.b64decode(value) for key, value in secret["data"].items()}
        self.formats[name] = found = int(data["format"])
        if found > FORMAT:
            raise NewerFormat(
                f"the inventory in Secret {NAMESPACE}/{self._prefix}{name} has format {found}, and this "
                f"addonmgr knows {FORMAT}; nothing is applied or pruned until you upgrade addonmgr"
            )
        self._parts[name] = data.get("parts", b"").decode().split()
        rest = (base64.b64decode((self.find(part) or {})["data"][_CONTENT]) for part in self._parts[name])
        return b"".join([data[_CONTENT], *rest])

    def write(
        self, name: str, content: Json, version: str, *, fenced: bool = True, timeout: float = WRITE_TIMEOUT
    ) -> str:
        """Only if it still has this version, or with "" does not exist. Returns its new one."""
        packed = gzip.compress(json.dumps(content, separators=(",", ":")).encode(), 1, mtime=0)
        first, *rest = (packed[at : at + PART_SIZE] for at in range(0, len(packed), PART_SIZE))
        parts = {f"{name}.{digest(each)}": each for each in rest}
        for part, data in parts.items():
            try:
                self._put(part, {_CONTENT: data}, "", fenced, timeout)
            except Refused as refusal:
                if refusal.reason != "AlreadyExists":
                    raise
        more = {"parts": " ".join(parts).encode()} if parts else {}
        version = self._put(name, {_CONTENT: first} | more, version, fenced, timeout)
        before, self._parts[name], self.formats[name] = self._parts.get(name, []), list(parts), FORMAT
        for part in set(before) - parts.keys():
            with suppress(KubeError):
                self.delete(part)
        return version

    def _put(self, name: str, data: dict[str, bytes], version: str, fenced: bool, timeout: float) -> str:
        data = data | {"format": str(FORMAT).encode()}
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self._prefix + name,
                "resourceVersion": version,
                "labels": {LABEL: self.set_name},
            },
            "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
        }
        write, path = (self.client.replace, self._path(name)) if version else (self.client.create, self.path)
        before = self.version(name)
        metadata = write(path, secret, accept=METADATA, timeout=timeout, fenced=fenced)["metadata"]
        self.note(name, metadata, before)
        self.bytes_written += sum(map(len, data.values()))
        return str(metadata["resourceVersion"])

    def delete(self, name: str) -> None:
        """Its parts go too, if it has been read or written here."""
        for each in (name, *self._parts.pop(name, ())):
            try:
                self.client.delete(self._path(each), fenced=False)
            except Refused as refusal:
                if refusal.status != 404:
                    raise
            self.note(each, None)
        self.formats.pop(name, None)

    def _path(self, name: str) -> str:
        return SECRETS.path(NAMESPACE, self._prefix + name)
