"""The well-known fields that cannot change once an object exists, for where no server can be asked."""

from typing import Any

from jsonpointer import resolve_pointer

from addonmgr.core.model import Json

_AS_IT_WAS = object()
_SELECTOR: Json = {"/spec/selector": None}
_ROLE: Json = {"/roleRef/kind": None, "/roleRef/name": None}
_DEFAULTS: dict[tuple[str, str], Json] = {
    ("apps/v1", "DaemonSet"): _SELECTOR,
    ("apps/v1", "Deployment"): _SELECTOR,
    ("apps/v1", "StatefulSet"): _SELECTOR
    | {
        "/spec/serviceName": "",
        "/spec/podManagementPolicy": "OrderedReady",
        "/spec/volumeClaimTemplates": [],
    },
    ("batch/v1", "Job"): {"/spec/template": None},
    ("networking.k8s.io/v1", "IngressClass"): {"/spec/controller": None},
    ("node.k8s.io/v1", "RuntimeClass"): {"/handler": None},
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding"): _ROLE,
    ("rbac.authorization.k8s.io/v1", "RoleBinding"): _ROLE,
    ("scheduling.k8s.io/v1", "PriorityClass"): {"/value": 0, "/preemptionPolicy": "PreemptLowerPriority"},
    ("storage.k8s.io/v1", "CSIDriver"): {"/spec/attachRequired": True},
    ("storage.k8s.io/v1", "StorageClass"): {
        "/provisioner": None,
        "/parameters": {},
        "/reclaimPolicy": "Delete",
        "/volumeBindingMode": "Immediate",
    },
    ("v1", "PersistentVolumeClaim"): {"/spec/storageClassName": _AS_IT_WAS, "/spec/accessModes": None},
    ("v1", "Secret"): {"/type": "Opaque"},
    ("v1", "Service"): {"/spec/clusterIP": _AS_IT_WAS},
}
"""By kind, each such field with what it is if a manifest leaves it out."""


def immutable_fields(before: Json, after: Json) -> list[str]:
    """Those that differ."""
    defaults = _DEFAULTS.get((before["apiVersion"], before["kind"]), {})
    if before["apiVersion"] == "v1" and before.get("immutable") is True:
        defaults = defaults | {"/data": {}, "/binaryData": {}, "/immutable": False}

    def differs(pointer: str, default: Any) -> bool:
        old, new = (resolve_pointer(each, pointer, default) for each in (before, after))
        # An address that the cluster has picked may be the one that is now written down.
        return old != new and new is not _AS_IT_WAS and (old is not _AS_IT_WAS or new == "None")

    return [each[1:].replace("/", ".") for each, default in defaults.items() if differs(each, default)]
