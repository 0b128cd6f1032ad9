"""Makes a manifest mean to server-side apply what it meant to its author."""

import base64
from typing import Any

from addonmgr.core.lookup import mappings_at
from addonmgr.core.model import (
    CRD,
    LAST_APPLIED_ANNOTATION,
    MODE_LABEL,
    PAUSED_ANNOTATION,
    PRUNE_ANNOTATION,
    SECRET,
    SET_LABEL,
    GroupKind,
    Json,
    Mode,
    group_kind_of,
)
from addonmgr.core.object.modes import UnknownMode, mode_of

SERVER_SET = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
)
BOOKKEEPING = (
    LAST_APPLIED_ANNOTATION,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
)
"""Annotations that kubectl and controllers keep for themselves."""
SUBSTITUTE_KEY = "addonmgr/substitute"
"""As a label or an annotation, "false" keeps variables out of its object."""
_EXPORTED = {"labels": (SET_LABEL,), "annotations": BOOKKEEPING}
_WEBHOOKS = ("webhooks", "clientConfig")
_CA_BUNDLE_HOLDERS: dict[GroupKind, tuple[str, ...]] = {
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _WEBHOOKS,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _WEBHOOKS,
    ("apiregistration.k8s.io", "APIService"): ("spec",),
    CRD: ("spec", "conversion", "webhook", "clientConfig"),
}
# Below these keys a null is data. In a Helm release's values it unsets the chart's default.
_SCHEMA_DATA = frozenset({"default", "enum", "example"})
_HELM_VALUES = frozenset({"values", "valuesObject"})


class Invalid(ValueError):
    """The object must not be applied. The message never holds a Secret's values."""


def normalise(body: Json, default_mode: Mode | None = None) -> tuple[Mode | None, list[str]]:
    """Rewrites the body in place, and returns its mode and any warnings."""
    group, kind = group_kind = group_kind_of(body)
    mode = _normalise_metadata(body["metadata"], default_mode)
    body.pop("status", None)
    _drop_nulls(body, _SCHEMA_DATA if group_kind == CRD else _HELM_VALUES)
    if group_kind == SECRET:
        _fold_string_data(body)
    if group_kind in _CA_BUNDLE_HOLDERS:
        for holder in mappings_at(body, *_CA_BUNDLE_HOLDERS[group_kind]):
            if holder.get("caBundle") == "":
                del holder["caBundle"]
    aggregated = group == "rbac.authorization.k8s.io" and kind == "ClusterRole" and "aggregationRule" in body
    if aggregated and body.pop("rules", None):
        return mode, ["its rules are dropped, as the cluster fills them in from aggregationRule"]
    return mode, []


def _normalise_metadata(metadata: Json, default_mode: Mode | None) -> Mode | None:
    for field in (*SERVER_SET, "namespace"):
        metadata.pop(field, None)
    labels, annotations = _take_mapping(metadata, "labels"), _take_mapping(metadata, "annotations")
    try:
        mode = mode_of(labels, default_mode)
    except UnknownMode as error:
        raise Invalid(f"label {MODE_LABEL}: {error}") from None
    if mode:
        labels[MODE_LABEL] = mode.value
    _normalise_switches(annotations, "annotation", PRUNE_ANNOTATION, PAUSED_ANNOTATION, SUBSTITUTE_KEY)
    _normalise_switches(labels, "label", SUBSTITUTE_KEY)
    for field, values in (("labels", labels), ("annotations", annotations)):
        kept = {k: v for k, v in values.items() if v is not None and k not in _EXPORTED[field]}
        _require_strings(kept, f"metadata.{field}")
        if kept:
            metadata[field] = kept
    return mode


def _normalise_switches(marks: Json, what: str, *keys: str) -> None:
    for key in filter(marks.__contains__, keys):
        value = marks[key]
        if not isinstance(value, str) or value.lower() not in ("true", "false"):
            raise Invalid(f'{what} {key} is {value!r}: use "true" or "false", in quotes')
        marks[key] = value.lower()


def _take_mapping(parent: Json, field: str) -> Json:
    value = parent.pop(field, None)
    if value is not None and not isinstance(value, dict):
        raise Invalid(f"{field} must be a mapping: write each entry as `key: value`, with no dash")
    return value or {}


def _require_strings(values: Json, field: str) -> None:
    for key, value in values.items():
        if not isinstance(value, str):
            raise Invalid(f"the value of {key!r} in {field} is not a string: put it in quotes")


def _drop_nulls(value: Json | list[Any], data_keys: frozenset[str], parent: str = "") -> None:
    if isinstance(value, list):
        for item in value:
            if isinstance(item, (dict, list)):
                _drop_nulls(item, data_keys)
        return
    # Under `properties` the keys are the names of fields, and a field may be called "default".
    names = parent == "properties"
    for key, item in list(value.items()):
        if item is None:
            del value[key]
        elif isinstance(item, (dict, list)) and (names or key not in data_keys):
            _drop_nulls(item, data_keys, "" if names else key)


def _fold_string_data(secret: Json) -> None:
    data, plain = _take_mapping(secret, "data"), _take_mapping(secret, "stringData")
    _require_strings(data, "data")
    _require_strings(plain, "stringData")
    values = {key: _decode(key, text) for key, text in data.items()}
    values |= {key: text.encode() for key, text in plain.items()}
    if values:
        secret["data"] = {key: base64.b64encode(value).decode() for key, value in values.items()}


def _decode(key: str, text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)
    except ValueError:
        raise Invalid(
            f"the value of {key!r} in data is not base64: encode it, or move it to stringData"
        ) from None
