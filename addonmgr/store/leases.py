"""The Leases of a set's nodes. Many controllers may write Leases, so these only ever make a node wait."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from addonmgr.core.model import FIELD_MANAGER, Json, short_hash
from addonmgr.core.timestamps import seconds
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import LEASES
from addonmgr.store.documents import LABEL, NAMESPACE, is_conflict

PATH = LEASES.path(NAMESPACE)
UNSAVED_ADDONS = 500
_UNSAVED = "addonmgr/unsaved"
_TIMEOUT = 8.0


class Unsaved(NamedTuple):
    """A node has applied its files of an addon while Secrets were refused."""

    node: str
    serial: int
    """Of the stored revision that they replace."""
    files: str
    is_command: bool = False
    """It applied a rollback or a retry instead, which holds for as long as these files are the latest."""

    def words(self, addon: str) -> str:
        if not self.is_command:
            return f"node {self.node} applied a later {addon}, and could not store it"
        return (
            f"{self.node} changed which revision of {addon} runs, and could not store that; "
            "once Secrets can be written, run `addonmgr rollback` or `addonmgr retry` for it"
        )


class Seen(NamedTuple):
    version: str
    written: float
    """By the API server's clock."""
    unsaved: Mapping[str, Unsaved]


def selectors(set_name: str) -> dict[str, str]:
    """The leader's Lease changes every few seconds, and is the election's business."""
    return {"labelSelector": f"{LABEL}={set_name}", "fieldSelector": f"metadata.name!=addonmgr.{set_name}"}


def name_of(set_name: str, purpose: str, node: str) -> str:
    return f"addonmgr.{set_name}.{purpose}-{short_hash(node)}"


def written_at(metadata: Json) -> float:
    entries = metadata.get("managedFields") or ()
    return seconds(max((each["time"] for each in entries if each["manager"] == FIELD_MANAGER), default=""))


def read(metadata: Json) -> Seen:
    unsaved = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(metadata["annotations"][_UNSAVED])
        unsaved = {
            addon: Unsaved(str(node), int(serial), files, any(rest))
            for addon, (node, serial, files, *rest) in stored.items()
        }
    return Seen(metadata["resourceVersion"], written_at(metadata), unsaved)


def write(
    client: Client, set_name: str, name: str, version: str, node: str, unsaved: Mapping[str, Unsaved]
) -> Seen:
    """Each node writes only its own, so a conflict means no more than that `version` is old."""
    listed = dict(list(unsaved.items())[:UNSAVED_ADDONS])
    annotations = {_UNSAVED: json.dumps(listed)} if listed else {}
    metadata = {"name": name, "labels": {LABEL: set_name}, "annotations": annotations}
    # A change to the spec makes the server stamp the write with its own time.
    spec = {"holderIdentity": node, "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}

    def put(version: str) -> Seen:
        body: Json = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "spec": spec}
        body["metadata"] = metadata | {"resourceVersion": version}
        send, path = (client.replace, f"{PATH}/{name}") if version else (client.create, PATH)
        return read(send(path, body, accept=METADATA, timeout=_TIMEOUT, fenced=False)["metadata"])

    try:
        return put(version)
    except Refused as refusal:
        if not is_conflict(refusal):
            raise
    found = client.find(f"{PATH}/{name}", accept=METADATA)
    return put(found["metadata"]["resourceVersion"] if found else "")


def delete(client: Client, name: str, version: str) -> None:
    with suppress(Refused):
        client.delete(f"{PATH}/{name}", resource_version=version)
