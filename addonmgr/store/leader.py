"""Reading and writing the leader's Lease. What the values mean is the election's business."""

from datetime import UTC, datetime
from typing import NamedTuple

from addonmgr.core.model import FIELD_MANAGER, Json
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import LEASES
from addonmgr.store.documents import LABEL, NAMESPACE
from addonmgr.store.leases import written_at

DURATION = 15
TIMEOUT = 3.0
_BEHIND = "addonmgr/behind"
_SUCCESSOR = "addonmgr/successor"


class Lease(NamedTuple):
    holder: str = ""
    acquired: str = ""
    renewed: str = ""
    transitions: int = 0
    version: str = ""
    """Empty if it does not exist."""
    is_old: bool = False
    """A release that knows only format 1 wrote it. Those leave the set's label off."""
    written: float = 0.0
    """By the API server's clock."""
    seeks_successor: bool = False
    """Its holder is an old daemon that is behind, and would give way to the first that asks."""

    @property
    def node(self) -> str:
        return self.holder.rpartition("_")[0] or self.holder

    def held_by(self, holder: str) -> "Lease":
        """The times are for people to read. No decision rests on them."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if holder == self.holder:
            return self._replace(renewed=now)
        return Lease(holder, now, now, self.transitions + bool(holder), self.version)


def _name(set_name: str) -> str:
    return f"addonmgr.{set_name}"


def read(client: Client, set_name: str) -> Lease:
    obj = client.find(LEASES.path(NAMESPACE, _name(set_name)), timeout=TIMEOUT)
    return _from_json(obj) if obj else Lease()


def old_leader(client: Client, set_name: str) -> str:
    """The node on which an older release is alive and leads."""
    try:
        lease = read(client, set_name)
    except Refused as refusal:
        if refusal.status != 403:
            raise
        return ""
    return lease.node if lease.is_old and client.server_time() < lease.written + DURATION else ""


def write(client: Client, set_name: str, lease: Lease, timeout: float = TIMEOUT) -> Lease:
    """Compare-and-swap. It is what opens the client's fence, so it does not pass through that."""
    body = {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.kind,
        "metadata": {"name": _name(set_name), "resourceVersion": lease.version, "labels": {LABEL: set_name}},
        "spec": {
            "holderIdentity": lease.holder,
            "leaseDurationSeconds": DURATION,
            "acquireTime": lease.acquired or None,
            "renewTime": lease.renewed or None,
            "leaseTransitions": lease.transitions,
        },
    }
    method, name = ("PUT", _name(set_name)) if lease.version else ("POST", "")
    query = {"fieldManager": FIELD_MANAGER}
    return _from_json(client.request(method, LEASES.path(NAMESPACE, name), query, body=body, timeout=timeout))


def ask_to_succeed(client: Client, set_name: str, holder: str) -> None:
    """As an old follower does. The Lease stays an old one until its holder hands it over."""
    path = LEASES.path(NAMESPACE, _name(set_name))
    if (obj := client.find(path, timeout=TIMEOUT)) and _from_json(obj).seeks_successor:
        obj["metadata"]["annotations"][_SUCCESSOR] = holder
        client.request("PUT", path, {"fieldManager": FIELD_MANAGER}, body=obj, timeout=TIMEOUT)


def take_from_old_daemons(client: Client, set_name: str) -> None:
    """Once they have stopped. It is left free, and with the set's label."""
    if (lease := read(client, set_name)).is_old:
        write(client, set_name, lease.held_by(""))


def _from_json(obj: Json) -> Lease:
    spec, metadata = obj.get("spec", {}), obj["metadata"]
    annotations = metadata.get("annotations", {})
    is_ours = any(each["manager"] == FIELD_MANAGER for each in metadata.get("managedFields", ()))
    return Lease(
        holder=spec.get("holderIdentity") or "",
        acquired=spec.get("acquireTime") or "",
        renewed=spec.get("renewTime") or "",
        transitions=spec.get("leaseTransitions") or 0,
        version=metadata["resourceVersion"],
        is_old=is_ours and LABEL not in metadata.get("labels", {}),
        written=written_at(metadata),
        seeks_successor=_BEHIND in annotations and _SUCCESSOR not in annotations,
    )
