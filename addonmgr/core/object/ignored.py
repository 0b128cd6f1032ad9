"""The fields that are left to others, and are sent with their live values."""

from collections.abc import Iterable
from typing import Any

from jsonpointer import JsonPointer

from addonmgr.core.lookup import item_name
from addonmgr.core.model import Json
from addonmgr.core.object import fields
from addonmgr.core.object.catalog import REPLICAS

_SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
_NOTHING: Any = object()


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
