"""The stored form of each value. A field that has its default is left out."""

import base64
from collections.abc import Mapping
from typing import Any

from addonmgr.core.addon.state import (
    AddonState,
    Attempt,
    Command,
    Copy,
    NodeState,
    Position,
    Release,
    SetState,
    StoredRevision,
    Verb,
)
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Hook, Json, Manifest, Mode, Policy, Ref, Rendering
from addonmgr.core.object.record import Record

_MANIFEST = ("api_version", "kind", "name", "namespace", "file", "line", "mode", "digest")
_MANIFEST_OPTIONS = (
    "admission",
    "runs_once",
    "scales",
    "defines",
    "sensitive",
    "chart_namespace",
    "chart_release",
    "chart_version",
    "template",
    "set_once",
)
_ADDON_STATE = tuple(AddonState.__dataclass_fields__)
_COMMANDS = ("rollback", "pause", "command")
_DEFAULT_POLICY = Policy()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _fields(value: Any) -> Json:
    defaults = value._field_defaults
    return {k: v for k, v in zip(value._fields, value, strict=True) if k not in defaults or v != defaults[k]}


def _arguments(stored: Json) -> Json:
    return {key: _frozen(value) for key, value in stored.items()}


def encode_records(namespace: str, records: Mapping[Ref, Record]) -> Json:
    return {"namespace": namespace, "objects": [[*ref, _fields(record)] for ref, record in records.items()]}


def decode_records(stored: Json) -> tuple[str, dict[Ref, Record]]:
    """With the set's default namespace, which every shard repeats."""
    records = {Ref(*row[:4]): Record(**_arguments(row[4])) for row in stored["objects"]}
    return str(stored["namespace"]), records


def encode_addon(addon: Addon) -> Json:
    return {
        **{key: getattr(addon, key) for key in ("name", "revision", "outline", "version", "is_partial")},
        "inputs": addon.inputs,
        "objects": list(map(_encode_manifest, addon.objects)),
        "hooks": [
            [_encode_manifest(hook.manifest), sorted(hook.events), hook.weight, sorted(hook.delete_policies)]
            for hook in addon.hooks
        ],
        "charts": [
            _fields(chart) | {"text": base64.b64encode(chart.text).decode(), "policy": _policy(chart.policy)}
            for chart in addon.charts
        ],
    }


def decode_addon(stored: Json) -> Addon:
    name = stored["name"]
    objects = tuple(_decode_manifest(name, *row) for row in stored["objects"])
    hooks = tuple(
        Hook(_decode_manifest(name, *row), frozenset(events), weight, frozenset(policies))
        for row, events, weight, policies in stored["hooks"]
    )
    charts = tuple(map(_decode_rendering, stored["charts"]))
    fields: Json = {**stored, "objects": objects, "hooks": hooks, "charts": charts}
    return Addon(**fields)


def _decode_rendering(stored: Json) -> Rendering:
    fields = _arguments(stored)
    fields |= {"text": base64.b64decode(stored["text"]), "policy": Policy(**_arguments(stored["policy"]))}
    return Rendering(**fields)


def _policy(policy: Policy) -> Json:
    return {key: value for key in Policy.__dataclass_fields__ if (value := getattr(policy, key))}


def _encode_manifest(manifest: Manifest) -> list[Any]:
    options = {key: value for key in _MANIFEST_OPTIONS if (value := getattr(manifest, key))}
    if manifest.policy != _DEFAULT_POLICY:
        options["policy"] = _policy(manifest.policy)
    return [[getattr(manifest, key) for key in _MANIFEST], options, manifest.content.decode()]


def _decode_manifest(addon: str, facts: list[Any], options: Json, content: str) -> Manifest:
    fields = dict(zip(_MANIFEST, facts, strict=True)) | _arguments(options)
    fields["mode"] = Mode(fields["mode"])
    if "policy" in options:
        fields["policy"] = Policy(**_arguments(options["policy"]))
    return Manifest(**fields, content=content.encode(), addon=addon)


def encode_state(state: SetState) -> Json:
    return {
        "generation": state.generation,
        "key": state.key.hex(),
        "release": state.release,
        "uses_vars_file": state.uses_vars_file,
        **{key: value for key in ("profiles", "is_delivered") if (value := getattr(state, key))},
        "addons": {name: _encode_addon_state(addon) for name, addon in state.addons.items()},
        "releases": {name: _fields(release) for name, release in state.releases.items()},
        "dropped": sorted(state.dropped),
        "nodes": {name: _fields(node) for name, node in state.nodes.items()},
    }


def decode_state(stored: Json) -> SetState:
    return SetState(
        int(stored["generation"]),
        bytes.fromhex(stored["key"]),
        stored["release"],
        stored["uses_vars_file"],
        tuple(stored.get("profiles", ())),
        stored.get("is_delivered", False),
        {name: _decode_addon_state(addon) for name, addon in stored["addons"].items()},
        {name: decode_release(release) for name, release in stored["releases"].items()},
        frozenset(Ref(*ref) for ref in stored["dropped"]),
        {name: NodeState(**node) for name, node in stored["nodes"].items()},
    )


def _encode_addon_state(addon: AddonState) -> Json:
    stored = {key: getattr(addon, key) for key in _ADDON_STATE}
    stored["revisions"] = list(map(_fields, addon.revisions))
    stored["copies"] = {node: _fields(copy) for node, copy in addon.copies.items()}
    stored |= {key: _fields(stored[key]) for key in _COMMANDS if stored[key]}
    return {key: value for key, value in stored.items() if value or (key == "release" and value == 0)}


def _decode_addon_state(stored: Json) -> AddonState:
    fields = _arguments(stored)
    fields["revisions"] = tuple(StoredRevision(**_arguments(each)) for each in stored.get("revisions", ()))
    fields["order"] = _arguments(stored.get("order", {}))
    copies = ((node, Copy(**_arguments(each))) for node, each in stored.get("copies", {}).items())
    fields["copies"] = {node: copy._replace(position=Position(copy.position)) for node, copy in copies}
    for key in stored.keys() & _COMMANDS:
        fields[key] = Command(**stored[key] | {"verb": Verb(stored[key]["verb"])})
    return AddonState(**fields)


def decode_release(stored: Json) -> Release:
    fields: Json = _arguments(stored)
    fields |= {key: tuple(Ref(*ref) for ref in stored.get(key, ())) for key in ("passed", "earlier")}
    if attempt := stored.get("attempt"):
        fields["attempt"] = Attempt(Ref(*attempt[0]), *attempt[1:4])
    return Release(**fields)
