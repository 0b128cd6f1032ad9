"""A chart's namespace, which is made when an object first needs it."""

from collections.abc import Callable

from addonmgr.core.model import Json
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Refused


def in_namespace(client: Client, namespace: str, create: Callable[[], Json]) -> Json:
    """Calls `create`, and if this namespace is what it lacks, makes that and calls it again."""
    try:
        return create()
    except Refused as refusal:
        if not namespace or (refusal.status, refusal.about) != (404, ("namespaces", namespace)):
            raise
    try:
        client.create(
            "/api/v1/namespaces", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
        )
    except Refused as refusal:
        if refusal.reason != "AlreadyExists":
            raise
    return create()
