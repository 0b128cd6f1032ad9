"""Gives installed objects Helm's ownership marks, so that their chart's `lookup` knows them as its own."""

from collections.abc import Iterable

from addonmgr.core.model import Ref, helm_marks
from addonmgr.core.object.live import summarise
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import Refused


def ensure_marks(
    client: Client, served: Served, refs: Iterable[Ref], set_name: str, release: str, namespace: str
) -> None:
    """Leaves alone what is missing, paused or not this set's. Raises KubeError."""
    for ref in refs:
        if not (resource := served.preferred(ref.group_kind)):
            continue
        path = resource.path(ref.namespace, ref.name)
        try:
            live = summarise(client.get(path, accept=METADATA))
            if live.set_name == set_name and not live.paused and live.helm_release != (namespace, release):
                client.patch(path, {"metadata": {"uid": live.uid, **helm_marks(release, namespace)}})
        except Refused as refusal:
            if refusal.status != 404:
                raise
