"""The order in which kinds are applied. Pruning runs in reverse, after every apply."""

from addonmgr.core.model import CRD, NAMESPACE, GroupKind

_FOUNDATIONS, _ACCOUNTS, _CONFIGURATION, _WORKLOADS, _CUSTOM, _INTERCEPTORS = range(6)
_STAGES = 6

_BY_GROUP = {
    "": _WORKLOADS,
    "apps": _WORKLOADS,
    "autoscaling": _WORKLOADS,
    "batch": _WORKLOADS,
    "extensions": _WORKLOADS,
    "policy": _WORKLOADS,
    "apiextensions.k8s.io": _FOUNDATIONS,
    "authentication.k8s.io": _WORKLOADS,
    "authorization.k8s.io": _WORKLOADS,
    "certificates.k8s.io": _WORKLOADS,
    "coordination.k8s.io": _WORKLOADS,
    "discovery.k8s.io": _WORKLOADS,
    "events.k8s.io": _WORKLOADS,
    "internal.apiserver.k8s.io": _WORKLOADS,
    "networking.k8s.io": _WORKLOADS,
    "resource.k8s.io": _WORKLOADS,
    "storagemigration.k8s.io": _WORKLOADS,
    "rbac.authorization.k8s.io": _CONFIGURATION,
    "scheduling.k8s.io": _CONFIGURATION,
    "storage.k8s.io": _CONFIGURATION,
    "node.k8s.io": _CONFIGURATION,
    "flowcontrol.apiserver.k8s.io": _CONFIGURATION,
    # These can refuse every request until the pods behind them run.
    "admissionregistration.k8s.io": _INTERCEPTORS,
    "apiregistration.k8s.io": _INTERCEPTORS,
}
"""Every group that is built into Kubernetes."""
_BY_KIND = {
    NAMESPACE: _FOUNDATIONS,
    CRD: _FOUNDATIONS,
    # The token controller deletes a token Secret whose account does not exist yet.
    ("", "ServiceAccount"): _ACCOUNTS,
    ("", "ConfigMap"): _CONFIGURATION,
    ("", "Secret"): _CONFIGURATION,
    ("", "LimitRange"): _CONFIGURATION,
    ("", "ResourceQuota"): _CONFIGURATION,
    ("", "Service"): _CONFIGURATION,
    ("", "PersistentVolume"): _CONFIGURATION,
    ("networking.k8s.io", "IngressClass"): _CONFIGURATION,
    ("networking.k8s.io", "NetworkPolicy"): _CONFIGURATION,
}


def is_custom(kind: GroupKind) -> bool:
    """The suffix says nothing: gateway.networking.k8s.io comes from CRDs."""
    return kind[0] not in _BY_GROUP


def is_foundation(kind: GroupKind) -> bool:
    return kind in (NAMESPACE, CRD)


def _stage(kind: GroupKind) -> int:
    return _BY_KIND.get(kind, _BY_GROUP.get(kind[0], _CUSTOM))


def apply_stage(kind: GroupKind, admission: bool = False) -> int:
    """The admission directory goes first, except for namespaces and CRDs, which it may need."""
    stage = _WORKLOADS if is_custom(kind) else _stage(kind)
    return stage if admission or stage == _FOUNDATIONS else _STAGES + stage


def prune_stage(kind: GroupKind) -> int:
    """Custom resources go before workloads, as their finalizers need the operator."""
    return 3 * _STAGES - _stage(kind)
