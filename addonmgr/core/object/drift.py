"""Comparing an object with its manifest."""

import re
from collections.abc import Iterator
from typing import Any

import jsonpatch

from addonmgr.core.lookup import item_name
from addonmgr.core.model import Json
from addonmgr.core.object import fields
from addonmgr.core.object.normalise import BOOKKEEPING, SERVER_SET

_VERSION_LABEL = re.compile(
    r"(/spec/jobTemplate)?(/spec/template)?/metadata/labels/(helm\.sh~1chart|chart|([^/]+~1)?version)"
)


def content(obj: Json) -> Json:
    """Without what the server and its controllers keep for themselves."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in SERVER_SET}
    annotations = metadata.pop("annotations", None) or {}
    if annotations := {key: value for key, value in annotations.items() if key not in BOOKKEEPING}:
        metadata["annotations"] = annotations
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def is_version_label(path: str) -> bool:
    return bool(_VERSION_LABEL.fullmatch(path))


def changed_fields(before: Json, after: Json) -> tuple[str, ...]:
    """Version labels come last, since every upgrade changes them and a message names only the first few."""
    before, after = content(before), content(after)
    if before == after:
        return ()
    paths = {operation["path"] for operation in jsonpatch.make_patch(before, after)}
    return tuple(sorted(paths, key=lambda path: (is_version_label(path), path)))


def declared_part(live: Any, manifest: Any) -> Any:
    """The live object cut down to its manifest's shape. If the two are equal, nothing has drifted."""
    if isinstance(live, dict) and isinstance(manifest, dict):
        # The server leaves out most fields that are empty, zero or false.
        return {
            key: declared_part(live[key], value) if key in live else value
            for key, value in manifest.items()
            if key in live or not value
        }
    if isinstance(live, list) and isinstance(manifest, list):
        by_name = {item_name(item): item for item in manifest}
        if None not in by_name and len(by_name) == len(manifest):
            return [
                declared_part(item, by_name[item_name(item)]) for item in live if item_name(item) in by_name
            ]
        if len(live) == len(manifest):
            return list(map(declared_part, live, manifest))
    return live


def would_change(live: Json, written: Json, body: Json) -> bool:
    """Whether a write changes what is declared or ours. What a webhook stamps on each write is neither."""
    if declared_part(live, body) != declared_part(written, body):
        return True
    ours = (
        path
        for entry in (*fields.entries(live), *fields.entries(written))
        for path in fields.owned(entry)
        if fields.our_writes(entry, path) and path[-1] != "."
    )
    live, written = content(live), content(written)
    return any(fields.value_at(live, path) != fields.value_at(written, path) for path in ours)


def lacking(stored: Any, manifest: Any, path: str = "") -> Iterator[str]:
    """The manifest's fields that the stored object does not have, as in `spec.items[0].size`."""
    if isinstance(stored, dict) and isinstance(manifest, dict):
        for key, value in manifest.items():
            inner = f"{path}.{key}" if path else key
            if key in stored:
                yield from lacking(stored[key], value, inner)
            elif value:
                yield inner
    elif isinstance(stored, list) and isinstance(manifest, list) and len(stored) == len(manifest):
        for index, pair in enumerate(zip(stored, manifest, strict=True)):
            yield from lacking(*pair, f"{path}[{index}]")


def added_by_hand(live: Json, body: Json) -> set[str]:
    """Pointers to what people have set with kubectl, and the manifest does not declare."""
    by_hand = fields.chosen(live, fields.hand_edits) - fields.chosen(live, fields.inherited(live))
    return {fields.pointer(live, path) for path in by_hand if fields.locate(body, path) is None} - {""}
