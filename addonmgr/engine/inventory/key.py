"""The set's random key. A revision that covers a Secret is keyed with it, so it confirms no guess.

Its Secret also says whether the set has used a vars file, which must be known before anything is applied.
"""

import base64
import secrets
from contextlib import suppress

from addonmgr.core import shard
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import SECRETS

_VARS_FILE = "vars-file"


class RevisionKey:
    def __init__(self, client: Client, set_name: str) -> None:
        self.value = b""
        """Empty until it is stored, as all nodes must use the same."""
        self.has_vars_file = False
        """This process has one."""
        self.needs_vars_file = False
        self.name = shard.name_of(set_name, "key")
        self.version = ""
        self._client = client
        self._set_name = set_name

    def load(self, listed_version: str, *, create: bool, timeout: float) -> None:
        must_mark = create and self.has_vars_file and not (self.needs_vars_file and listed_version)
        if not listed_version and create:
            # It passes for a shard without records, which every release can read.
            secret = shard.encode(self._set_name, "key", "", {})
            secret["data"]["key"] = base64.b64encode(self.value or secrets.token_bytes(32)).decode()
            with suppress(KubeError):
                self._client.create(SECRETS.path(shard.INVENTORY_NAMESPACE), secret, timeout=timeout)
        elif listed_version in ("", self.version) and not (must_mark and listed_version):
            return
        if stored := self._client.find(path := SECRETS.path(shard.INVENTORY_NAMESPACE, self.name)):
            if must_mark and _VARS_FILE not in stored.setdefault("data", {}):
                stored["data"][_VARS_FILE] = base64.b64encode(b"used").decode()
                with suppress(KubeError):
                    stored = self._client.replace(path, stored, timeout=timeout)
            self.needs_vars_file = _VARS_FILE in stored.get("data", {})
            self.value = base64.b64decode(stored.get("data", {}).get("key", ""))
            self.version = stored["metadata"]["resourceVersion"]
