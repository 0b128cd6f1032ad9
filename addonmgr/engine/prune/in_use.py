"""Whether running pods still need a ConfigMap, Secret or ServiceAccount."""

import threading
from collections import defaultdict
from collections.abc import Collection

from addonmgr.core.model import Json, Ref, group_kind_of
from addonmgr.core.object.pod_refs import USED_BY_PODS, used_by
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import PODS

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_OWNERS = 4


class PodReferences:
    """For the objects that are pruned together. Each namespace is listed once, when it is first needed."""

    def __init__(self, client: Client, served: Served, going: Collection[Ref]) -> None:
        self._client = client
        self._served = served
        self._going = going
        self._users: dict[str, dict[Ref, set[Ref]] | None] = {}
        self._lock = threading.Lock()

    def why_needed(self, ref: Ref) -> str:
        """A workload that stays has a pod that uses the object, or that cannot be ruled out."""
        if ref.group_kind not in USED_BY_PODS:
            return ""
        with self._lock:
            if ref.namespace not in self._users:
                self._users[ref.namespace] = self._list(ref.namespace)
        if (users := self._users[ref.namespace]) is None:
            return (
                "pods may still use it, and this user may not list them; grant that, as deploy/rbac.yaml does"
            )
        workload = next(filter(None, map(self._workload, sorted(users.get(ref, ())))), None)
        return (
            f"pods of {workload} still use it; it is pruned once they have been replaced" if workload else ""
        )

    def _list(self, namespace: str) -> dict[Ref, set[Ref]] | None:
        """For each object that pods use, their controllers. A pod without one stands for itself."""
        users = defaultdict(set)
        try:
            for pod in self._client.items(PODS.path(namespace), _UNFINISHED):
                ref = PODS.ref_of(pod)
                if "deletionTimestamp" not in pod["metadata"] and ref not in self._going:
                    for used in used_by(pod["spec"], namespace):
                        users[used].add(self._controller(pod, namespace) or ref)
        except Refused as refusal:
            if refusal.status != 403:
                raise
            return None
        return users

    def _controller(self, obj: Json, namespace: str) -> Ref | None:
        for owner in obj["metadata"].get("ownerReferences", ()):
            resource = self._served.preferred(group_kind_of(owner))
            if owner.get("controller") and resource:
                return Ref(*resource.group_kind, namespace if resource.namespaced else "", owner["name"])
        return None

    def _workload(self, ref: Ref) -> Ref | None:
        """The topmost controller, or None if that is on its way out."""
        for _ in range(_OWNERS):
            resource = self._served.preferred(ref.group_kind)
            if ref in self._going or not resource:
                return None
            try:
                obj = self._client.find(resource.path(ref.namespace, ref.name), accept=METADATA)
            except Refused as refusal:
                if refusal.status != 403:
                    raise
                break
            if not obj or "deletionTimestamp" in obj["metadata"]:
                return None
            if not (controller := self._controller(obj, ref.namespace)):
                break
            ref = controller
        return ref
