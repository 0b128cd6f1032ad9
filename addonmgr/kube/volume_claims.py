"""A claim's health can depend on its StorageClass."""

from contextlib import suppress

from addonmgr.core.health.conditions import unused_claims_class
from addonmgr.core.model import Json, Ref
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import STORAGE_CLASSES


def awaits_first_consumer(client: Client, ref: Ref, obj: Json) -> bool:
    if name := unused_claims_class(ref.group_kind, obj):
        with suppress(KubeError):
            return (
                client.get(STORAGE_CLASSES.path(name=name)).get("volumeBindingMode") == "WaitForFirstConsumer"
            )
    return False
