"""The owners that a manifest names."""

from contextlib import suppress
from urllib.parse import quote

from addonmgr.core.lookup import mappings_at
from addonmgr.core.model import Json
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.errors import Permanent, Refused
from addonmgr.kube.resource import Resource


def require_owners(client: Client, body: Json) -> None:
    """The garbage collector would delete the object, or the reference, after each write."""
    for owner in mappings_at(body, "metadata", "ownerReferences"):
        # An owner that cannot be looked up is not known to be gone, and the server judges a bad reference.
        with suppress(Refused, KeyError):
            if _is_gone(client, owner, body["metadata"].get("namespace", "")):
                raise Permanent(
                    f"its owner {owner['kind']} is gone or has another UID, so the garbage collector would "
                    "delete it again; remove metadata.ownerReferences from the manifest"
                )


def _is_gone(client: Client, owner: Json, namespace: str) -> bool:
    group, _, version = quote(str(owner["apiVersion"])).rpartition("/")
    served = client.get(f"/apis/{group}/{version}" if group else f"/api/{version}")
    for each in served["resources"]:
        if each["kind"] == owner["kind"] and "/" not in each["name"]:
            resource = Resource(group, version, each["kind"], each["name"], each["namespaced"])
            found = client.find(resource.path(namespace, str(owner["name"])), accept=METADATA)
            return not found or found["metadata"]["uid"] != owner["uid"]
    return False
