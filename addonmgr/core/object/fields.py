"""Field ownership, as the server records it in `managedFields`."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import getitem
from typing import Any, cast

from jsonpointer import JsonPointer

from addonmgr.core.model import FIELD_MANAGER, MODE_LABEL, Json

FieldPath = tuple[str, ...]
"""Steps through a `fieldsV1` tree, such as ("f:spec", "f:ports", 'k:{"port":53}')."""
Choice = Callable[[Json, FieldPath], bool]
"""Whether to take this field from this `managedFields` entry."""

_CREATORS = frozenset({"kubectl-client-side-apply", "kubectl-last-applied", "kubectl"})
_KUBEADM = "kubeadm"
_RESTART = "f:kubectl.kubernetes.io/restartedAt"


def entries(obj: Json) -> list[Json]:
    return obj["metadata"].get("managedFields") or []


def is_ours(entry: Json) -> bool:
    return entry.get("manager") == FIELD_MANAGER and entry.get("operation") == "Apply"


def ours(obj: Json) -> Json | None:
    return next(filter(is_ours, entries(obj)), None)


def is_by_hand(entry: Json) -> bool:
    """Taking a restart's annotation away would restart the pods again, so that is no hand edit."""
    manager = entry.get("manager", "")
    return manager.startswith("kubectl") and manager != "kubectl-rollout" and not entry.get("subresource")


def hand_edits(entry: Json, path: FieldPath) -> bool:
    """All that people set with kubectl, but for a restart and for what they tell us by annotation."""
    is_ours_to_read = path[:2] == ("f:metadata", "f:annotations") and path[-1].startswith("f:addonmgr/")
    return is_by_hand(entry) and path[-1] not in (".", _RESTART) and not is_ours_to_read


def inherited(obj: Json, *, from_helm: bool = False) -> Choice:
    """What an earlier manifest declared: in a write of ours that was no apply, or through kubectl or Helm.

    `kubectl create` is also how people make an object by hand. kube-addon-manager's have the mode label.
    kubeadm also writes to objects such as Nodes, so of its fields only those count that we have declared too.
    """
    creators = {FIELD_MANAGER}
    is_kubeadms = any(entry.get("manager") == _KUBEADM for entry in entries(obj))
    shared = {path for path in owned(ours(obj) or {}) if path[-1] != "."} if is_kubeadms else set()
    if ours(obj) is None:
        is_addon = MODE_LABEL in (obj["metadata"].get("labels") or ())
        creators |= _CREATORS | ({"kubectl-create"} if is_addon else set())
        creators |= {"helm"} if from_helm else set()

    def choose(entry: Json, path: FieldPath) -> bool:
        is_heir = entry.get("manager") in creators or (path in shared and entry.get("manager") == _KUBEADM)
        return is_heir and not entry.get("subresource") and path[-1] != _RESTART

    return choose


def our_writes(entry: Json, _path: FieldPath) -> bool:
    return entry.get("manager") == FIELD_MANAGER and not entry.get("subresource")


def paths(tree: Json, above: FieldPath = ()) -> Iterator[FieldPath]:
    for step, below in tree.items():
        if below:
            yield from paths(below, (*above, step))
        else:
            yield (*above, step)


def owned(entry: Json) -> set[FieldPath]:
    return set(paths(entry.get("fieldsV1") or {}))


def chosen(obj: Json, choose: Choice) -> set[FieldPath]:
    others = (entry for entry in entries(obj) if not is_ours(entry))
    return {path for entry in others for path in owned(entry) if choose(entry, path)}


def absorbed(obj: Json, api_version: str, choose: Choice) -> list[Json] | None:
    """`managedFields` with the chosen fields made ours, so that an apply drops those that it does not send.

    None if nothing is chosen.
    """
    taken: set[FieldPath] = set()
    rest = []
    for entry in entries(obj):
        if is_ours(entry):
            continue
        before = owned(entry)
        after = {path for path in before if not choose(entry, path)}
        # A marker for a mapping or list item goes with the last of its contents.
        after -= {path for path in after if _is_emptied(path, before, after)}
        taken |= before - after
        if after:
            rest.append(entry | {"fieldsV1": _tree(after)})
    return with_ours([*filter(is_ours, entries(obj)), *rest], api_version, taken) if taken else None


def with_ours(old: list[Json], api_version: str, more: set[FieldPath]) -> list[Json]:
    """These entries, with more fields in our own."""
    new = {"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version}
    mine = next(filter(is_ours, old), new)
    mine = mine | {"fieldsType": "FieldsV1", "fieldsV1": _tree(owned(mine) | more)}
    return [mine, *(entry for entry in old if not is_ours(entry))]


def _is_emptied(path: FieldPath, before: set[FieldPath], after: set[FieldPath]) -> bool:
    def has_contents(among: set[FieldPath]) -> bool:
        return any(other[: len(path) - 1] == path[:-1] and other[-1] != "." for other in among)

    return path[-1] == "." and before != after and has_contents(before) and not has_contents(after)


def _tree(leaves: set[FieldPath]) -> Json:
    tree: Json = {}
    for path in sorted(leaves, key=len, reverse=True):
        node = tree
        for step in path:
            node = node.setdefault(step, {})
        if node:
            node["."] = {}
    return tree


def tree_of(some: Iterable[Json]) -> Json:
    """What these entries own between them."""
    return _tree({path for entry in some for path in owned(entry)})


def locate(obj: Json, path: FieldPath) -> list[str | int] | None:
    """The keys and indexes that lead to this field in the object."""
    place: list[str | int] = []
    node: Any = obj
    for step in path:
        if step == ".":
            break
        key = _key_in(node, step)
        if key is None:
            return None
        place.append(key)
        node = node[key]
    return place


def _key_in(node: Any, step: str) -> str | int | None:
    form, _, word = step.partition(":")
    if form == "f":
        return word if isinstance(node, dict) and word in node else None
    wanted = json.loads(word)
    for index, item in enumerate(node if isinstance(node, list) else ()):
        if item == wanted or (form == "k" and isinstance(item, dict) and wanted.items() <= item.items()):
            return index
    return None


def value_at(obj: Json, path: FieldPath) -> Any:
    """None if there is no such field."""
    place = locate(obj, path)
    return None if place is None else reduce(getitem, place, cast(Any, obj))


def pointer(obj: Json, path: FieldPath) -> str:
    return str(JsonPointer.from_parts(locate(obj, path) or ()).path)


def losers(before: Json, after: Json) -> list[str]:
    """The other managers that an apply took fields from: those who had edited them."""

    def by_manager(obj: Json) -> set[tuple[str, FieldPath]]:
        return {(entry.get("manager", ""), path) for entry in entries(obj) for path in owned(entry)}

    return sorted({manager for manager, _ in by_manager(before) - by_manager(after)} - {FIELD_MANAGER})
