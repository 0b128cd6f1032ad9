"""The set's random key. A revision that covers a Secret is keyed with it, so it confirms no guess."""

import base64
import secrets
from contextlib import suppress

from addonmgr.core import shard
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import SECRETS


class RevisionKey:
    def __init__(self, client: Client, set_name: str) -> None:
        self.value = b""
        """Empty until it is stored, as all nodes must use the same."""
        self.name = shard.name_of(set_name, "key")
        self.version = ""
        self._client = client
        self._set_name = set_name

    def load(self, listed_version: str, *, create: bool, timeout: float) -> None:
        if not listed_version and create:
            # It passes for a shard without records, which every release can read.
            secret = shard.encode(self._set_name, "key", "", {})
            secret["data"]["key"] = base64.b64encode(self.value or secrets.token_bytes(32)).decode()
            with suppress(KubeError):
                self._client.create(SECRETS.path(shard.INVENTORY_NAMESPACE), secret, timeout=timeout)
        elif listed_version in ("", self.version):
            return
        if stored := self._client.find(SECRETS.path(shard.INVENTORY_NAMESPACE, self.name)):
            self.value = base64.b64decode(stored.get("data", {}).get("key", ""))
            self.version = stored["metadata"]["resourceVersion"]
