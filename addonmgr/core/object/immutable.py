"""The well-known fields that cannot change once an object exists, for where no server can be asked."""

from collections.abc import Iterable

from addonmgr.core.model import Json

_SELECTOR = "/spec/selector"
_FIELDS = {
    ("apps/v1", "DaemonSet"): (_SELECTOR,),
    ("apps/v1", "Deployment"): (_SELECTOR,),
    ("apps/v1", "StatefulSet"): (
        _SELECTOR,
        "/spec/serviceName",
        "/spec/podManagementPolicy",
        "/spec/volumeClaimTemplates",
    ),
    ("batch/v1", "Job"): (_SELECTOR, "/spec/template"),
    ("networking.k8s.io/v1", "IngressClass"): ("/spec/controller",),
    ("node.k8s.io/v1", "RuntimeClass"): ("/handler",),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding"): ("/roleRef",),
    ("rbac.authorization.k8s.io/v1", "RoleBinding"): ("/roleRef",),
    ("scheduling.k8s.io/v1", "PriorityClass"): ("/value",),
    ("storage.k8s.io/v1", "StorageClass"): (
        "/provisioner",
        "/parameters",
        "/reclaimPolicy",
        "/volumeBindingMode",
    ),
    ("v1", "PersistentVolumeClaim"): ("/spec/storageClassName", "/spec/accessModes"),
    ("v1", "Secret"): ("/type",),
    ("v1", "Service"): ("/spec/clusterIP",),
}


def immutable_fields(before: Json, changed: Iterable[str]) -> list[str]:
    """Those among these pointers, spelt as the server does."""
    fixed: tuple[str, ...] = _FIELDS.get((before["apiVersion"], before["kind"]), ())
    if before["apiVersion"] == "v1" and before.get("immutable") is True:
        fixed += "/data", "/binaryData", "/immutable"
    hit = {each for pointer in changed for each in fixed if f"{pointer}/".startswith(f"{each}/")}
    return sorted(each[1:].replace("/", ".") for each in hit)
