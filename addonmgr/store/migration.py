"""From format 1 to format 2. Storing the state is the one step that counts, so a kill loses nothing.

Format 1 has no manifests. So an addon has no wanted revision until a node proposes its files, and what
is carried over is all that decides whose files those may be.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from addonmgr.core.addon.state import (
    AddonState,
    Copy,
    Node,
    Position,
    Release,
    SetState,
    fingerprint,
    manifest_mark,
)
from addonmgr.core.addon.take import MARKS, with_revision
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Json, Ref, Rendering
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import LEASES
from addonmgr.store import codec, format1, history
from addonmgr.store.backup import Backup
from addonmgr.store.documents import NAMESPACE, Corrupt, Documents
from addonmgr.store.inventory import SHARDS

_HELD, _CURRENT = 1, 2
"""The serials of a node that has held an addon's objects, and of one that held what was last applied."""
_UNKNOWN_FILES = "?"
_TAKEN_OVER = "-"


class Migrated(NamedTuple):
    state: SetState
    revisions: dict[str, Addon]
    """By id. Each has one rendering, and no objects."""
    being_recreated: list[Ref]


def is_needed(documents: Documents) -> bool:
    """Once the shards have been read. The key is the last of format 1 to go."""
    return format1.KEY in documents.listed or any(documents.formats.get(name) == 1 for name in SHARDS)


def read(documents: Documents) -> Migrated:
    rows: dict[Ref, Json] = {}
    for name in documents.listed.keys() & set(SHARDS):
        with suppress(Corrupt):
            rows |= documents.read(name, lambda stored: dict(format1.rows(stored)))[0] or {}
    key, uses_vars_file = format1.key(documents)
    timeline, nodes = format1.leases(documents)
    by_addon: defaultdict[str, dict[Ref, Json]] = defaultdict(dict)
    for ref, row in rows.items():
        by_addon[row["addon"]][ref] = row
    names = {node for row in rows.values() for node in row.get("nodes", ())}
    state = SetState(
        key=key,
        release=timeline["release"],
        uses_vars_file=uses_vars_file,
        addons={name: _addon(name, own, timeline, nodes) for name, own in by_addon.items()},
        dropped=frozenset(ref for ref, row in rows.items() if row.get("released") and not row.get("gone")),
        nodes=dict.fromkeys(sorted(names), Node()) | dict.fromkeys(nodes, Node(has_lease=True)),
    )
    migrated = Migrated(state, {}, [ref for ref, row in rows.items() if row.get("saved")])
    owners = {revision: addon for revision, _, addon, *_ in timeline["revisions"]}
    for name, chart in format1.charts(documents).items():
        migrated = _with_chart(migrated, name, chart, rows, owners)
    return migrated


def _addon(name: str, rows: Mapping[Ref, Json], timeline: Json, nodes: Mapping[str, Json]) -> AddonState:
    live = {ref: row for ref, row in rows.items() if not row.get("gone") and not row.get("released")}
    places = {revision: place for revision, place, *_ in timeline["revisions"]}
    unrecorded = timeline["unrecorded"].get(name, [""])[0]
    last = max(rows.values(), key=lambda row: places.get(row.get("revision"), 0))
    replacers = Counter(row["replaced"][-1][1] for row in rows.values() if row.get("replaced"))
    writers = [last.get("by"), *(node for node, _ in replacers.most_common()), *last.get("nodes", ())]
    by = str(next(filter(None, writers), ""))
    held = {node: each["addons"].get(name) for node, each in nodes.items()}
    current = {each[0] for each in held.values() if each and each[1] == "current"}
    applied = max(places.get(last.get("revision"), 0), places.get(unrecorded, 0))
    marks = [manifest_mark(ref, old) for ref, row in rows.items() for old, _ in row.get("replaced", ())]
    marks += [
        revision
        for revision, place, addon, *_ in timeline["revisions"]
        if addon == name and place < applied and revision not in current
    ]
    copies: dict[str, Copy] = {}
    for node in sorted(
        {by, *nodes, *(node for row in live.values() for node in row.get("nodes", ()))} - {""}
    ):
        holdings = nodes.get(node, {"objects": "", "dropped": "", "behind": ()})
        objects = set(holdings["objects"].split())
        known = objects | set(holdings["dropped"].split())
        has_all = all(node in row.get("nodes", ()) or fingerprint(ref) in known for ref, row in live.items())
        is_behind = name in holdings["behind"]
        is_current = not is_behind and (node == by or (held.get(node) or ("", ""))[1] != "")
        lacks = tuple(each for each in map(fingerprint, live) if each not in objects)
        copies[node] = Copy(
            _UNKNOWN_FILES,
            Position.CURRENT if is_current else Position.BEHIND if is_behind else Position.PENDING,
            (_CURRENT if is_current else _HELD) if has_all else 0,
            lacks if len(lacks) < len(live) else None,
        )
    return AddonState(
        serial=_CURRENT,
        by=by,
        release=max(
            (row["release"] for row in rows.values() if row.get("release") is not None), default=None
        ),
        replaced=tuple(marks[-MARKS:]),
        added=dict.fromkeys(map(fingerprint, live), _HELD),
        copies=copies,
    )


def _with_chart(
    migrated: Migrated, name: str, chart: format1.Chart, rows: Mapping[Ref, Json], owners: Mapping[str, str]
) -> Migrated:
    state, current, next_ = migrated.state, chart.state["current"], chart.state["next"]
    if not (latest := next_ or current):
        return migrated
    renderings = list(filter(None, (current, next_)))
    objects = {Ref(*ref) for each in renderings for ref in each["objects"]}
    addons = Counter(rows[ref]["addon"] for ref in objects if ref in rows and not rows[ref].get("gone"))
    owner = owners.get(latest["revision"]) or next(iter(addons), name)
    addon = state.addon(owner)
    for each in renderings:
        if text := chart.texts.get(each["id"]):
            value = Addon(owner, each["id"], charts=(Rendering(name, each["inputs"], text),), is_partial=True)
            id_ = f"{name[:10]}-{each['id']}"
            migrated.revisions[id_], addon = value, with_revision(addon, value, id_)
    if current and next_ and current["revision"] != next_["revision"]:
        addon = replace(addon, replaced=(*addon.replaced, current["revision"]), by=next_["node"])
    applied = current["inputs"] if current else "" if chart.state["installing"] else _TAKEN_OVER
    progress = codec.decode_release({key: latest[key] for key in ("events", "passed", "attempt")})
    release = Release(
        owner, latest["inputs"], applied, latest["id"], *progress[4:7], chart.state["taken_over"]
    )
    return migrated._replace(state=state.with_addon(owner, addon).with_release(name, release))


def recovered(revisions: Iterable[tuple[str, Addon]]) -> SetState:
    """Of a state that was lost, the renderings are worth having: they hold what the charts generated."""
    state = SetState()
    for id_, value in revisions:
        if value.charts:
            state = state.with_addon(value.name, with_revision(state.addon(value.name), value, id_))
    return state


def prepare(documents: Documents, migrated: Migrated) -> None:
    """Before the state is stored."""
    for ref in migrated.being_recreated:
        name = Backup(documents, ref).name
        if found := format1.backup(documents, name):
            documents.write(name, *found)


def clean_up(documents: Documents) -> None:
    """Once the state and the shards are stored."""
    if (old := format1.history(documents, history.NAME)) and (secret := documents.find(history.NAME)):
        documents.write(history.NAME, old, secret["metadata"]["resourceVersion"])
    for name in format1.chart_secrets(documents):
        documents.delete(name)
    with suppress(Refused):
        documents.client.delete(LEASES.path(NAMESPACE, f"addonmgr.{documents.set_name}.{format1.TIMELINE}"))
    documents.delete(format1.KEY)
