"""The little that a decision needs to know about an object in the cluster."""

import json
from typing import NamedTuple

from addonmgr.core.model import (
    FIELD_MANAGER,
    KEEP_POLICY,
    MANAGED_BY_LABEL,
    MODE_LABEL,
    PAUSED_ANNOTATION,
    PRUNE_ANNOTATION,
    RELEASE_NAME_ANNOTATION,
    RELEASE_NAMESPACE_ANNOTATION,
    SET_LABEL,
    Json,
    digest,
)
from addonmgr.core.object import fields

_canonical = json.JSONEncoder(check_circular=False, sort_keys=True).encode
"""The inventory stores hashes of this, so its spacing is part of the format."""


class Live(NamedTuple):
    uid: str
    resource_version: str = ""
    stamp: str = ""
    """Moves whenever the content may have, and not with the status if the kind has a generation."""
    fields: str = ""
    """The hash of our own `managedFields` entry, which changes when others edit or remove our fields."""
    set_name: str = ""
    mode: str = ""
    """The mode label in lower case."""
    prune: str = ""
    """The prune annotation in lower case, or else "keep" if that is its Helm resource policy."""
    managed: bool = False
    hand_edited: bool = False
    paused: bool = False
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    helm_release: tuple[str, str] | None = None
    """The namespace and the name that Helm's ownership marks give."""

    @property
    def opted_out(self) -> bool:
        """Of being deleted. A mistyped "false" counts as one."""
        return self.prune not in ("", "true")


def summarise(obj: Json) -> Live:
    """Its metadata is enough."""
    metadata = obj["metadata"]
    labels = metadata.get("labels") or {}
    annotations = metadata.get("annotations") or {}
    entries = fields.entries(obj)
    ours = fields.ours(obj) or {}
    version = metadata.get("resourceVersion", "")
    is_kept = annotations.get(KEEP_POLICY, "").strip().lower() == "keep"
    release = annotations.get(RELEASE_NAMESPACE_ANNOTATION, ""), annotations.get(RELEASE_NAME_ANNOTATION, "")
    return Live(
        uid=metadata.get("uid", ""),
        resource_version=version,
        stamp=f"{metadata.get('generation') or version} {ours.get('time', '')}",
        fields=digest(_canonical(ours.get("fieldsV1")).encode()) if ours else "",
        set_name=labels.get(SET_LABEL, ""),
        mode=labels.get(MODE_LABEL, "").lower(),
        prune=annotations.get(PRUNE_ANNOTATION, "keep" if is_kept else "").lower(),
        managed=any(entry.get("manager") == FIELD_MANAGER for entry in entries),
        hand_edited=any(map(fields.is_by_hand, entries)) and bool(fields.chosen(obj, fields.hand_edits)),
        paused=annotations.get(PAUSED_ANNOTATION, "").lower() == "true",
        terminating="deletionTimestamp" in metadata,
        finalizers=tuple(metadata.get("finalizers") or ()),
        # Any value of the label will do, or we would fight an operator that puts its own name there.
        helm_release=release if all(release) and MANAGED_BY_LABEL in labels else None,
    )
