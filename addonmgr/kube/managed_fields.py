"""Rewrites who owns an object's fields."""

from addonmgr.core.model import Json
from addonmgr.kube.client import Client


def set_ownership(client: Client, path: str, obj: Json, entries: list[Json]) -> Json:
    version = obj["metadata"]["resourceVersion"]
    return client.patch(
        path,
        [
            {"op": "add", "path": "/metadata/managedFields", "value": entries},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        ],
    )
