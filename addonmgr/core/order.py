"""The order in which kinds are applied. Pruning runs in reverse, after every apply."""

from addonmgr.core.model import CRD, NAMESPACE, GroupKind

_FOUNDATIONS, _CONFIGURATION, _WORKLOADS, _INTERCEPTORS = range(4)
_STAGES = 4

_BY_GROUP = {
    "rbac.authorization.k8s.io": _CONFIGURATION,
    "scheduling.k8s.io": _CONFIGURATION,
    "storage.k8s.io": _CONFIGURATION,
    "node.k8s.io": _CONFIGURATION,
    "flowcontrol.apiserver.k8s.io": _CONFIGURATION,
    # These can refuse every request until the pods behind them run.
    "admissionregistration.k8s.io": _INTERCEPTORS,
    "apiregistration.k8s.io": _INTERCEPTORS,
}
_BY_KIND = {
    NAMESPACE: _FOUNDATIONS,
    CRD: _FOUNDATIONS,
    ("", "ServiceAccount"): _CONFIGURATION,
    ("", "ConfigMap"): _CONFIGURATION,
    ("", "Secret"): _CONFIGURATION,
    ("", "LimitRange"): _CONFIGURATION,
    ("", "ResourceQuota"): _CONFIGURATION,
    ("", "Service"): _CONFIGURATION,
    ("", "PersistentVolume"): _CONFIGURATION,
    ("networking.k8s.io", "IngressClass"): _CONFIGURATION,
    ("networking.k8s.io", "NetworkPolicy"): _CONFIGURATION,
}


def _stage(kind: GroupKind) -> int:
    return _BY_KIND.get(kind, _BY_GROUP.get(kind[0], _WORKLOADS))


def apply_stage(kind: GroupKind, admission: bool = False) -> int:
    """The admission directory goes first, except for namespaces and CRDs, which it may need."""
    stage = _stage(kind)
    return stage if admission or stage == _FOUNDATIONS else _STAGES + stage


def prune_stage(kind: GroupKind) -> int:
    return 3 * _STAGES - _stage(kind)
