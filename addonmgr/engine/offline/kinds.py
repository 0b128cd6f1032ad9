"""The kinds that Kubernetes serves by default. A test compares them with a real server's."""

from collections.abc import Iterator
from typing import NamedTuple

from addonmgr.core.model import GroupKind


class _Api(NamedTuple):
    version: str
    namespaced: str = ""
    cluster_scoped: str = ""
    since: int = 0
    until: int = 1000
    """Both are minor versions, and the last one has it still."""


_FLOW_CONTROL = "FlowSchema PriorityLevelConfiguration"
_APIS = (
    _Api(
        "v1",
        "Binding ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate "
        "ReplicationController ResourceQuota Secret Service ServiceAccount",
        "ComponentStatus Namespace Node PersistentVolume",
    ),
    _Api(
        "admissionregistration.k8s.io/v1", "", "MutatingWebhookConfiguration ValidatingWebhookConfiguration"
    ),
    _Api(
        "admissionregistration.k8s.io/v1",
        "",
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
        30,
    ),
    _Api("apiextensions.k8s.io/v1", "", "CustomResourceDefinition"),
    _Api("apiregistration.k8s.io/v1", "", "APIService"),
    _Api("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    _Api("authentication.k8s.io/v1", "", "SelfSubjectReview TokenReview"),
    _Api(
        "authorization.k8s.io/v1",
        "LocalSubjectAccessReview",
        "SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview",
    ),
    _Api("autoscaling/v1", "HorizontalPodAutoscaler"),
    _Api("autoscaling/v2", "HorizontalPodAutoscaler"),
    _Api("batch/v1", "CronJob Job"),
    _Api("certificates.k8s.io/v1", "", "CertificateSigningRequest"),
    _Api("coordination.k8s.io/v1", "Lease"),
    _Api("discovery.k8s.io/v1", "EndpointSlice"),
    _Api("events.k8s.io/v1", "Event"),
    _Api("flowcontrol.apiserver.k8s.io/v1", "", _FLOW_CONTROL),
    _Api("flowcontrol.apiserver.k8s.io/v1beta3", "", _FLOW_CONTROL, until=31),
    _Api("networking.k8s.io/v1", "Ingress NetworkPolicy", "IngressClass"),
    _Api("networking.k8s.io/v1", "", "IPAddress ServiceCIDR", 33),
    _Api("node.k8s.io/v1", "", "RuntimeClass"),
    _Api("policy/v1", "PodDisruptionBudget"),
    _Api("rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    _Api("resource.k8s.io/v1", "ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice", 34),
    _Api("scheduling.k8s.io/v1", "", "PriorityClass"),
    _Api("storage.k8s.io/v1", "CSIStorageCapacity", "CSIDriver CSINode StorageClass VolumeAttachment"),
    _Api("storage.k8s.io/v1", "", "VolumeAttributesClass", 34),
)


def built_in(version: str) -> Iterator[tuple[str, str, bool]]:
    """For a version such as v1.34.0: each API version and kind, and whether that is namespaced."""
    minor = int(version.split(".")[1])
    for api in (each for each in _APIS if each.since <= minor <= each.until):
        yield from ((api.version, kind, True) for kind in api.namespaced.split())
        yield from ((api.version, kind, False) for kind in api.cluster_scoped.split())


CLUSTER_SCOPED: dict[GroupKind, bool] = {
    (api.version.rpartition("/")[0], kind): False for api in _APIS for kind in api.cluster_scoped.split()
}
