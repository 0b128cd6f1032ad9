"""Small documents that a set's nodes leave for each other, each in the annotation of a Lease."""

import base64
import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from addonmgr.core.model import FIELD_MANAGER, Json
from addonmgr.core.shard import INVENTORY_LABEL, INVENTORY_NAMESPACE
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import LEASES

Parsed = TypeVar("Parsed")

_CONTENT = "addonmgr/content"
_TIMEOUT = 8.0


class Notices:
    """For one thread at a time. A follower writes these too, so they do not pass the client's fence."""

    path = LEASES.path(INVENTORY_NAMESPACE)

    def __init__(self, client: Client, set_name: str) -> None:
        self.selector = {"labelSelector": f"{INVENTORY_LABEL}={set_name}"}
        self._client = client
        self._set_name = set_name
        self._prefix = f"addonmgr.{set_name}."
        self._leases: dict[str, Json] = {}
        self._parsed: dict[str, tuple[str, Any]] = {}
        self._listed_at = 0.0

    def exists(self, name: str) -> bool:
        return bool(self._client.find(self._path(name), accept=METADATA))

    def load(self, *, cached: bool = False) -> None:
        """Unless it is `cached`, the server may read all Leases of the namespace from etcd."""
        found = self._client.items(self.path, self.selector | ({"resourceVersion": "0"} if cached else {}))
        self._leases = {each["metadata"]["name"].removeprefix(self._prefix): each for each in found}
        self._parsed = {name: each for name, each in self._parsed.items() if name in self._leases}
        self._listed_at = self._client.server_time()

    def knows(self, metadata: Json) -> bool:
        known = self._leases.get(metadata["name"].removeprefix(self._prefix))
        return bool(known and known["metadata"]["resourceVersion"] == metadata["resourceVersion"])

    def holders(self) -> Iterator[tuple[str, str, float]]:
        """The name and holder of each that has one, and its age at the last list by the server's clock."""
        for name, lease in sorted(self._leases.items()):
            if holder := lease.get("spec", {}).get("holderIdentity"):
                entries = lease["metadata"].get("managedFields") or ()
                written = max(
                    (each["time"] for each in entries if each["manager"] == FIELD_MANAGER), default=""
                )
                yield (
                    name,
                    holder,
                    self._listed_at - (datetime.fromisoformat(written).timestamp() if written else 0),
                )

    def read(self, name: str, parse: Callable[[Json], Parsed]) -> Parsed | None:
        """None if it is missing or damaged."""
        text = self._leases.get(name, {}).get("metadata", {}).get("annotations", {}).get(_CONTENT, "")
        if name not in self._parsed or self._parsed[name][0] != text:
            self._parsed[name] = text, None
            with suppress(ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, zlib.error):
                self._parsed[name] = text, parse(json.loads(gzip.decompress(base64.b64decode(text))))
        parsed: Parsed | None = self._parsed[name][1]
        return parsed

    def write(self, name: str, document: Json, *, holder: str = "", parsed: object = None) -> None:
        """Compare-and-swap against the last list or write. `parsed` spares `read` the work."""
        packed = gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 3, mtime=0)
        text, old = base64.b64encode(packed).decode(), self._leases.get(name, {}).get("metadata", {})
        metadata = {
            "name": self._prefix + name,
            "resourceVersion": old.get("resourceVersion", ""),
            "labels": old.get("labels", {}) | {INVENTORY_LABEL: self._set_name},
            "annotations": old.get("annotations", {}) | {_CONTENT: text},
        }
        # A change to the spec makes the server stamp the write with its own time.
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "renewTime": now} if holder else {}
        body = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata, "spec": spec}
        method, path = ("PUT", self._path(name)) if old else ("POST", self.path)
        query = {"fieldManager": FIELD_MANAGER}
        self._leases[name] = self._client.request(method, path, query, body=body, timeout=_TIMEOUT)
        if parsed:
            self._parsed[name] = text, parsed

    def delete_older_than(self, seconds: float) -> None:
        for name in [name for name, _, age in self.holders() if age > seconds]:
            version = self._leases.pop(name)["metadata"]["resourceVersion"]
            with suppress(Refused):
                body = {"preconditions": {"resourceVersion": version}}
                self._client.request("DELETE", self._path(name), body=body, timeout=_TIMEOUT)

    def _path(self, name: str) -> str:
        return LEASES.path(INVENTORY_NAMESPACE, self._prefix + name)
