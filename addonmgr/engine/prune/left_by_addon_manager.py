"""Finds what kube-addon-manager applied and would have pruned."""

from collections.abc import Iterable

from addonmgr.core.model import (
    CLUSTER_SERVICE_LABEL,
    LAST_APPLIED_ANNOTATION,
    MODE_LABEL,
    SET_LABEL,
    GroupKind,
    Json,
    Mode,
    Ref,
)
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import Resource

_CORE = (
    "ConfigMap",
    "Endpoints",
    "Namespace",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "ReplicationController",
    "Secret",
    "Service",
)
_ITS_KINDS = frozenset(
    {
        *(("", kind) for kind in _CORE),
        *(("apps", kind) for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")),
        ("batch", "CronJob"),
        ("batch", "Job"),
        ("networking.k8s.io", "Ingress"),
    }
)
_ITS_SELECTORS = (
    f"{MODE_LABEL}={Mode.RECONCILE},!{SET_LABEL}",
    f"{CLUSTER_SERVICE_LABEL}=true,{MODE_LABEL}!={Mode.ENSURE_EXISTS},!{SET_LABEL}",
)


def kinds(settings: Settings) -> frozenset[GroupKind]:
    return (settings.prune_override or _ITS_KINDS) | settings.prune_extra


def is_legacy(obj: Json) -> bool:
    """Controllers copy labels and annotations to what they make, so an object with an owner is not."""
    metadata = obj["metadata"]
    labels = metadata.get("labels") or {}
    return (
        (labels.get(MODE_LABEL) == Mode.RECONCILE or labels.get(CLUSTER_SERVICE_LABEL) == "true")
        and SET_LABEL not in labels
        and LAST_APPLIED_ANNOTATION in (metadata.get("annotations") or {})
        and not metadata.get("ownerReferences")
    )


def search(
    client: Client, scheduler: Scheduler, served: Served, among: Iterable[GroupKind]
) -> dict[Ref, str]:
    """Each one's UID."""
    found = {}

    def search_kind(resource: Resource) -> None:
        for selector in _ITS_SELECTORS:
            # From the server's cache, or every Pod in the cluster would be read from etcd.
            query = {"labelSelector": selector, "resourceVersion": "0"}
            try:
                for obj in filter(is_legacy, client.items(resource.path(), query, accept=METADATA_LIST)):
                    found[resource.ref_of(obj)] = obj["metadata"]["uid"]
            except Refused as refusal:
                # A kind that we may not list is one that we could not prune either.
                if refusal.status not in (403, 404):
                    raise

    scheduler.parallel(search_kind, list(filter(None, map(served.preferred, among))))
    return found
