"""What a pod's spec refers to."""

from collections.abc import Iterator
from typing import Any

from addonmgr.core.model import CONFIG_MAP, SECRET, GroupKind, Json, Ref

USED_BY_PODS: dict[GroupKind, tuple[str, ...]] = {
    CONFIG_MAP: ("configMap", "configMapRef", "configMapKeyRef"),
    SECRET: ("secret", "secretName", "secretRef", "secretKeyRef", "nodePublishSecretRef", "imagePullSecrets"),
    ("", "ServiceAccount"): ("serviceAccountName",),
}
"""The fields that name an object of each kind, at any depth."""


def used_by(spec: Json | list[Any], namespace: str) -> set[Ref]:
    return {
        Ref(*kind, namespace, name)
        for kind, fields in USED_BY_PODS.items()
        for name in _names(spec, fields, is_reference=False)
    }


def read_by(spec: Any, namespace: str) -> set[Ref]:
    """The ConfigMaps and Secrets whose data reaches its containers."""
    parts = (
        [spec.get(key) for key in ("volumes", "containers", "initContainers")]
        if isinstance(spec, dict)
        else []
    )
    return used_by(parts, namespace)


def _names(value: Any, fields: tuple[str, ...], is_reference: bool) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _names(item, fields, is_reference)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _names(item, fields, key in fields or (is_reference and key == "name"))
    elif is_reference:
        yield value
