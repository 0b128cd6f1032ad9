"""Reading and writing a Lease. What the values mean is the election's business."""

from datetime import UTC, datetime
from typing import NamedTuple

from addonmgr.core.model import Json
from addonmgr.core.shard import INVENTORY_NAMESPACE
from addonmgr.kube.client import Client
from addonmgr.kube.resource import LEASES

DURATION = 15
TIMEOUT = 3.0
_BEHIND = "addonmgr/behind"
_SUCCESSOR = "addonmgr/successor"


class Lease(NamedTuple):
    holder: str = ""
    behind: int = 0
    """How many addons the holder is behind on, if it would give way. The first release counts objects."""
    successor: str = ""
    """A follower that is less behind, and asks to take over."""
    acquired: str = ""
    renewed: str = ""
    transitions: int = 0
    version: str = ""
    """Empty if it does not exist."""

    @property
    def node(self) -> str:
        return self.holder.rpartition("_")[0] or self.holder

    def held_by(self, holder: str, behind: int = 0) -> "Lease":
        """The times are for people to read. No decision rests on them."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if holder == self.holder:
            return self._replace(behind=behind, successor="", renewed=now)
        return Lease(holder, behind, "", now, now, self.transitions + bool(holder), self.version)


def _name(set_name: str) -> str:
    return f"addonmgr.{set_name}"


def read(client: Client, set_name: str) -> Lease:
    obj = client.find(LEASES.path(INVENTORY_NAMESPACE, _name(set_name)), timeout=TIMEOUT)
    return _from_json(obj) if obj else Lease()


def write(client: Client, set_name: str, lease: Lease, timeout: float = TIMEOUT) -> Lease:
    """Compare-and-swap. It is what opens the client's fence, so it does not pass through that."""
    annotations = {_BEHIND: str(lease.behind or ""), _SUCCESSOR: lease.successor}
    body = {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.kind,
        "metadata": {
            "name": _name(set_name),
            "resourceVersion": lease.version,
            "annotations": {key: value for key, value in annotations.items() if value},
        },
        "spec": {
            "holderIdentity": lease.holder,
            "leaseDurationSeconds": DURATION,
            "acquireTime": lease.acquired or None,
            "renewTime": lease.renewed or None,
            "leaseTransitions": lease.transitions,
        },
    }
    method, name = ("PUT", _name(set_name)) if lease.version else ("POST", "")
    return _from_json(
        client.request(method, LEASES.path(INVENTORY_NAMESPACE, name), body=body, timeout=timeout)
    )


def _from_json(obj: Json) -> Lease:
    spec, annotations = obj.get("spec", {}), obj["metadata"].get("annotations") or {}
    behind = annotations.get(_BEHIND, "")
    return Lease(
        holder=spec.get("holderIdentity") or "",
        behind=int(behind) if behind.isdecimal() else 0,
        successor=annotations.get(_SUCCESSOR, ""),
        acquired=spec.get("acquireTime") or "",
        renewed=spec.get("renewTime") or "",
        transitions=spec.get("leaseTransitions") or 0,
        version=obj["metadata"]["resourceVersion"],
    )
