"""Where an object is kept while it is recreated, so that a crash or a change of leader cannot lose it."""

import base64
import gzip
import json

from addonmgr.core.model import Json, Ref, digest
from addonmgr.core.shard import INVENTORY_NAMESPACE
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.resource import SECRETS


class Backup:
    def __init__(self, client: Client, set_name: str, ref: Ref) -> None:
        self._client = client
        self._name = f"addonmgr.{set_name}.saved-{digest('/'.join(ref).encode())}"
        self._path = SECRETS.path(INVENTORY_NAMESPACE, self._name)

    def put(self, obj: Json) -> None:
        self.discard()
        data = {"object": base64.b64encode(gzip.compress(json.dumps(obj).encode())).decode()}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self._name}, "data": data}
        self._client.create(SECRETS.path(INVENTORY_NAMESPACE), secret, accept=METADATA)

    def get(self) -> Json | None:
        secret = self._client.find(self._path)
        return json.loads(gzip.decompress(base64.b64decode(secret["data"]["object"]))) if secret else None

    def discard(self) -> None:
        if secret := self._client.find(self._path, accept=METADATA):
            self._client.delete(self._path, secret["metadata"]["uid"])
