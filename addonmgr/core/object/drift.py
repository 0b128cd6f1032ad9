"""Comparing an object with its manifest, and leaving some of its fields to others."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import jsonpatch
from jsonpointer import JsonPointer

from addonmgr.core.lookup import item_name
from addonmgr.core.model import Json
from addonmgr.core.object import fields
from addonmgr.core.object.catalog import REPLICAS
from addonmgr.core.object.normalise import BOOKKEEPING, SERVER_SET

_VERSION_LABEL = re.compile(
    r"(/spec/jobTemplate)?(/spec/template)?/metadata/labels/(helm\.sh~1chart|chart|([^/]+~1)?version)"
)
_SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
_NOTHING: Any = object()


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


def left_to_others(body: Json, live: Json, ignored: tuple[str, ...]) -> tuple[str, ...]:
    """`replicas` that we own and no longer declare is among them: the server would reset it to 1."""
    spec = body.get("spec")
    if body["kind"] in _SCALABLE and isinstance(spec, dict) and "replicas" not in spec:
        owned = fields.owned(fields.ours(live) or {}) | fields.chosen(live, fields.inherited(live))
        if ("f:spec", "f:replicas") in owned:
            return (*ignored, REPLICAS)
    return ignored


def take_live_values(body: Json, live: Json, pointers: Iterable[str]) -> None:
    """Leaving these fields out of an apply instead would remove those that are still ours."""
    for pointer in pointers:
        _take(body, live, JsonPointer(pointer).parts)


def _take(mine: Any, theirs: Any, steps: list[str]) -> None:
    if not steps:
        return
    step, rest = steps[0], steps[1:]
    key: str | int = step
    if isinstance(mine, list) and isinstance(theirs, list) and step.isdecimal() and int(step) < len(mine):
        # An index counts in the manifest. In the cluster, a sidecar may have pushed the item down.
        key = int(step)
        name = item_name(mine[key])
        found = (
            next((item for item in theirs if item_name(item) == name), _NOTHING) if name else _at(theirs, key)
        )
    elif isinstance(mine, dict) and isinstance(theirs, dict):
        found = theirs.get(step, _NOTHING)
    else:
        return
    if not rest and found is not _NOTHING:
        mine[key] = found
    elif isinstance(mine, list):
        _take(mine[int(key)], found, rest)
    elif not rest:
        mine.pop(key, None)
    elif key in mine:
        _take(mine[key], {} if found is _NOTHING else found, rest)
    else:
        made: Json = {}
        _take(made, found, rest)
        if made:
            mine[key] = made


def _at(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else _NOTHING
