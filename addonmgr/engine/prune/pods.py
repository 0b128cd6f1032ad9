"""Whether running pods still need a ConfigMap, Secret or ServiceAccount."""

from collections.abc import Collection

from addonmgr.core.model import Json, Ref
from addonmgr.core.pods import USED_BY_PODS, uses
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import Resource

_PODS = Resource("", "v1", "Pod", "pods")
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_OWNERS = 4


def user_of(ref: Ref, client: Client, served: Served, going: Collection[Ref]) -> Ref | None:
    """A workload that stays, and has a pod that uses the object."""
    if ref.group_kind not in USED_BY_PODS:
        return None
    try:
        for pod in client.items(_PODS.path(ref.namespace), _UNFINISHED):
            if uses(pod["spec"], ref) and (workload := _workload(pod, client, served, going)):
                return workload
    except Refused as refusal:
        # The first release's rights do not cover pods, and pruning has to go on under them.
        if refusal.status != 403:
            raise
    return None


def _workload(pod: Json, client: Client, served: Served, going: Collection[Ref]) -> Ref | None:
    """The pod's topmost controller, or None if that is on its way out."""
    obj: Json | None = pod
    ref = _PODS.ref_of(pod)
    for _ in range(_OWNERS):
        if not obj or "deletionTimestamp" in obj["metadata"] or ref in going:
            return None
        owner = next(
            (each for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller")), None
        )
        resource = owner and served.preferred((owner["apiVersion"].rpartition("/")[0], owner["kind"]))
        if not owner or not resource:
            break
        ref = Ref(*resource.group_kind, ref.namespace * resource.namespaced, owner["name"])
        try:
            obj = client.find(resource.path(ref.namespace, ref.name), accept=METADATA)
        except Refused as refusal:
            if refusal.status != 403:
                raise
            return None if ref in going else ref
    return ref
