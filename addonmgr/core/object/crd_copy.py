"""Whether a chart's copy of a CRD, from crds/, may be written over the one in the cluster.

Helm never overwrites a CRD, so charts ship whatever copy they were tested with. One that goes back loses
its objects' new fields.
"""

from collections.abc import Iterator
from typing import Any

from addonmgr.core import semver
from addonmgr.core.lookup import value_at
from addonmgr.core.model import FIELD_MANAGER, SET_LABEL, Json, Manifest
from addonmgr.core.object import fields
from addonmgr.core.object.crd_origin import CrdOrigin
from addonmgr.core.object.drift import declared_part
from addonmgr.core.object.live import Live
from addonmgr.core.text import some

HELM = "helm"
"""Its field manager."""
_LEFT = "it is left as it is, as"
_BY_HAND = "to use it all the same, apply this copy once with kubectl"


def writers(crd: Json) -> dict[str, str]:
    """The field managers of its schemas, and when each last wrote."""
    return {
        entry.get("manager", ""): entry.get("time", "")
        for entry in fields.entries(crd)
        if "f:versions" in (entry.get("fieldsV1") or {}).get("f:spec", ())
    }


def someone_elses(crd: Json, live: Live, set_name: str) -> str:
    """Why one that is not this set's is left."""
    if live.set_name:
        who = f"set {live.set_name} has it"
    elif live.helm_release:
        who = f"Helm release {live.helm_release[1]} has it"
    else:
        who = f"{some(sorted(writers(crd))) or 'someone else'} installed it"
    return (
        f"{_LEFT} {who}, and crds/ overwrites nobody else's; "
        f"to have this chart upgrade it from now on, label it {SET_LABEL}={set_name}"
    )


def why_not_over(copy: Manifest, crd: Json, origin: CrdOrigin) -> str:
    """Why one of this set's is left, or "". `origin` is empty if it is not known."""
    body, mine = copy.body(), CrdOrigin.of(copy)
    theirs, ours = set(_features(crd)), set(_features(body))
    lost = theirs - ours
    annotations = body["metadata"].get("annotations") or {}
    declared = {"spec": body.get("spec"), "metadata": {"annotations": annotations}}
    if not lost and declared_part(crd, declared) == declared:
        return ""
    is_heir = origin.file not in ("", mine.file)
    old, new = semver.order(origin.version), semver.order(mine.version)
    if origin.chart == mine.chart and old.numbers and new.numbers:
        if new < old:
            return (
                f"{_LEFT} it is from chart version {origin.version}, and this is {mine.version}; {_BY_HAND}"
            )
        is_heir = is_heir and new == old
        # Only a chart's own upgrade may drop a field, and only from what that chart had put there.
        if not is_heir and (FIELD_MANAGER if fields.ours(crd) else HELM) in writers(crd):
            return ""
    if not lost and (ours != theirs or not is_heir):
        return ""
    came = f"it came from {origin.file}, and " if is_heir else ""
    outermost = sorted(".".join(each) for each in lost if each[:-1] not in lost)
    why = f"lacks {some(outermost, 3)}" if lost else "has no version or field to show that it is later"
    return f"{_LEFT} {came}this copy {why}; {_BY_HAND}"


def _features(crd: Json) -> Iterator[tuple[str, ...]]:
    """Its versions, and their fields."""
    versions = value_at(crd, "spec", "versions")
    for version in versions if isinstance(versions, list) else ():
        yield from _below((str(value_at(version, "name")),), value_at(version, "schema", "openAPIV3Schema"))


def _below(path: tuple[str, ...], schema: Any) -> Iterator[tuple[str, ...]]:
    yield path
    properties = value_at(schema, "properties")
    for name, inner in properties.items() if isinstance(properties, dict) else ():
        yield from _below((*path, name), inner)
    for inner in filter(None, (value_at(schema, "items"), value_at(schema, "additionalProperties"))):
        yield from _below(path, inner)
