"""The Secret that holds a set's history."""

from collections.abc import Sequence

from addonmgr.core.addon import history
from addonmgr.core.addon.history import Change
from addonmgr.core.model import Json
from addonmgr.core.shard import INVENTORY_NAMESPACE
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import SECRETS

LABEL = "addonmgr/history"
_TIMEOUT = 3.0
_CONFLICTS = 4


def name_of(set_name: str) -> str:
    return f"addonmgr.{set_name}.history"


def read(client: Client, set_name: str) -> dict[str, list[Json]] | None:
    """Each addon's entries, the oldest first. None if the Secret is damaged."""
    secret = client.find(SECRETS.path(INVENTORY_NAMESPACE, name_of(set_name)))
    document = history.decode(secret) if secret else {"addons": {}}
    return document and document["addons"]


def add(client: Client, set_name: str, changes: Sequence[Change], token: str) -> dict[str, Json]:
    """Returns each addon's last entry.

    The token is stored with the changes, so that a write whose answer was lost is not counted twice.
    """
    for _ in range(_CONFLICTS):
        try:
            return _add(client, set_name, changes, token)
        except Refused as refusal:
            if not refusal.raced:
                raise
    return _add(client, set_name, changes, token)


def _add(client: Client, set_name: str, changes: Sequence[Change], token: str) -> dict[str, Json]:
    path = SECRETS.path(INVENTORY_NAMESPACE, name_of(set_name))
    old = client.find(path, timeout=_TIMEOUT)
    document = (old and history.decode(old)) or {"addons": {}}
    if document.get("token") != token and history.add(document["addons"], changes):
        metadata = old["metadata"] if old else {"name": name_of(set_name), "labels": {LABEL: set_name}}
        data = (old or {}).get("data", {}) | history.encode(document | {"token": token})
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        if old:
            client.replace(path, secret, accept=METADATA, timeout=_TIMEOUT)
        else:
            client.create(SECRETS.path(INVENTORY_NAMESPACE), secret, accept=METADATA, timeout=_TIMEOUT)
    return {name: entries[-1] for name, entries in document["addons"].items()}
