"""One chart's release in the cluster: a Secret for its state, and more for each rendering's text."""

import base64
import gzip
import json
import zlib
from contextlib import suppress

from addonmgr.core import release as stored
from addonmgr.core.model import Json, digest
from addonmgr.core.release import Release, Rendering
from addonmgr.core.shard import INVENTORY_NAMESPACE
from addonmgr.kube.client import METADATA, METADATA_LIST, Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import SECRETS

CHART_LABEL = "addonmgr/chart-of"
COLLECTION = SECRETS.path(INVENTORY_NAMESPACE)
PART_SIZE = 700_000
"""In base64, a part stays under the megabyte that many proxies allow a request."""
_PART_LABEL = "addonmgr/part-of"
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, zlib.error)


def selector(set_name: str) -> dict[str, str]:
    """For the Secrets that hold a release's state."""
    return {"labelSelector": f"{CHART_LABEL}={set_name},!{_PART_LABEL}"}


def name_of(set_name: str, namespace: str, release: str) -> str:
    return f"addonmgr.{set_name}.chart-{digest(f'{namespace}/{release}'.encode())}"


class ReleaseStore:
    """For one thread at a time. A write raises a conflict unless the state is still as it was loaded."""

    def __init__(self, client: Client, set_name: str, name: str) -> None:
        self.client = client
        self.set_name = set_name
        self.name = name
        self.release = Release()
        self.version = ""
        """Empty if nothing is stored."""
        self._uid = ""
        self._labels = {CHART_LABEL: set_name}
        self._part_labels = self._labels | {_PART_LABEL: name.rpartition("-")[2]}

    def load(self) -> None:
        secret = self.client.find(_path(self.name))
        try:
            release = stored.from_json(json.loads(gzip.decompress(_data(secret)))) if secret else Release()
        except _DAMAGE:
            raise _damaged(self.name) from None
        self._take(release, secret["metadata"] if secret else {})

    def read(self, rendering: Rendering) -> bytes | None:
        """Its gzipped text, or None if a part of that is lost."""
        parts = [self.client.find(_path(name)) for name in self._parts_of(rendering)]
        with suppress(*_DAMAGE):
            gzip.decompress(packed := b"".join(_data(part or {}) for part in parts))
            return packed
        return None

    def add(self, release: Release, rendering: Rendering, packed: bytes) -> None:
        """Makes this the next rendering."""
        starts = range(0, len(packed), PART_SIZE)
        rendering, older = rendering._replace(parts=len(starts)), self._list_parts()
        made = []
        try:
            for name, start in zip(self._parts_of(rendering), starts, strict=True):
                secret = _secret(name, self._part_labels, packed[start : start + PART_SIZE])
                made.append(self.client.create(COLLECTION, secret, accept=METADATA))
            self.save(release._replace(next=rendering))
        except Refused:
            self._sweep(made)
            raise
        self._sweep(older)

    def promote(self) -> None:
        self._replace(self.release._replace(current=self.release.next, next=None, installing=False))

    def drop_next(self) -> None:
        self._replace(self.release._replace(next=None))

    def save(self, release: Release) -> None:
        secret = _secret(self.name, self._labels, gzip.compress(json.dumps(stored.to_json(release)).encode()))
        if self.version:
            secret["metadata"] |= {"resourceVersion": self.version, "uid": self._uid}
            answer = self.client.replace(_path(self.name), secret, accept=METADATA)
        else:
            answer = self.client.create(COLLECTION, secret, accept=METADATA)
        self._take(release, answer["metadata"])

    def delete(self) -> None:
        self._replace(Release())
        self.client.delete(_path(self.name), self._uid, resource_version=self.version)

    def _replace(self, release: Release) -> None:
        """Saves a state that has one rendering less."""
        parts = self._list_parts()
        self.save(release)
        self._sweep(parts)

    def _take(self, release: Release, metadata: Json) -> None:
        self.release, self.version = release, metadata.get("resourceVersion", "")
        self._uid = metadata.get("uid", "")

    def _parts_of(self, rendering: Rendering) -> list[str]:
        return [f"{self.name}.{rendering.id}-{index}" for index in range(rendering.parts)]

    def _list_parts(self) -> list[Json]:
        """Before a save. Whoever has just made one of these then meets a conflict, and starts again."""
        labels = ",".join(f"{key}={value}" for key, value in self._part_labels.items())
        return list(self.client.items(COLLECTION, {"labelSelector": labels}, accept=METADATA_LIST))

    def _sweep(self, parts: list[Json]) -> None:
        used = {name for rendering in self.release.renderings for name in self._parts_of(rendering)}
        for metadata in (part["metadata"] for part in parts if part["metadata"]["name"] not in used):
            # The next sweep finds it again.
            with suppress(Refused):
                self.client.delete(_path(metadata["name"]), metadata["uid"])


def _path(name: str) -> str:
    return SECRETS.path(INVENTORY_NAMESPACE, name)


def _secret(name: str, labels: dict[str, str], data: bytes) -> Json:
    metadata = {"name": name, "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "data": {"gzip": base64.b64encode(data).decode()},
    }


def _data(secret: Json) -> bytes:
    return base64.b64decode(secret["data"]["gzip"])


def _damaged(name: str) -> KubeError:
    error = KubeError(f"Secret {INVENTORY_NAMESPACE}/{name} is corrupt; delete it to render the chart afresh")
    error.permanent = True
    return error
