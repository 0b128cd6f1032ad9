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
    NodeState,
    Position,
    Release,
    SetState,
    fingerprint,
    manifest_mark,
)
from addonmgr.core.addon.take import replacing, with_revision
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Json, Ref, Rendering
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.store import codec, format1, history, leader
from addonmgr.store.documents import Documents, is_conflict
from addonmgr.store.format1 import NodeLease, StoredChart, Timeline
from addonmgr.store.inventory import SHARDS
from addonmgr.store.state import PATIENCE

_HELD, _CURRENT = 1, 2
"""The serials of a node that has held an addon's objects, and of one that held what was last applied."""
_UNKNOWN_FILES = "?"
_TAKEN_OVER = "-"

Rows = Mapping[Ref, Json]


class Migrated(NamedTuple):
    state: SetState
    revisions: dict[str, Addon]
    """By id. Each has one rendering, and no objects."""


def is_needed(documents: Documents) -> bool:
    """Once the shards have been read. The key is the last of format 1 to go."""
    return format1.KEY in documents.listed or any(documents.formats.get(name) == 1 for name in SHARDS)


def read(documents: Documents) -> Migrated:
    rows = format1.records(documents, SHARDS)
    key, uses_vars_file = format1.key(documents)
    timeline, daemons = format1.leases(documents)
    by_addon: defaultdict[str, dict[Ref, Json]] = defaultdict(dict)
    for ref, row in rows.items():
        by_addon[row["addon"]][ref] = row
    nodes = sorted({node for row in rows.values() for node in row.get("nodes", ())})
    state = SetState(
        key=key,
        release=timeline.release,
        uses_vars_file=uses_vars_file,
        addons={name: _addon(name, own, timeline, daemons) for name, own in by_addon.items()},
        dropped=frozenset(ref for ref, row in rows.items() if row.get("released") and not row.get("gone")),
        nodes=dict.fromkeys(nodes, NodeState()) | dict.fromkeys(daemons, NodeState(has_lease=True)),
    )
    revisions: dict[str, Addon] = {}
    for release, chart in format1.charts(documents).items():
        owner = _owner(chart, rows, timeline) or release
        renderings = _renderings(owner, release, chart)
        state = state.with_addon(owner, _with_chart(state.addon(owner), chart, renderings, timeline))
        state = state.with_release(release, _release(owner, chart))
        revisions |= renderings
    return Migrated(state, revisions)


def _addon(name: str, rows: Rows, timeline: Timeline, daemons: Mapping[str, NodeLease]) -> AddonState:
    live = {ref: row for ref, row in rows.items() if not row.get("gone") and not row.get("released")}
    earlier = _earlier_revisions(name, rows, bool(live), timeline, daemons)
    writers = _last_writers(rows, timeline)
    holders = {node for row in live.values() for node in row.get("nodes", ())}
    copies = {}
    for node in sorted({*writers, *holders, *daemons}):
        holdings = daemons.get(node, NodeLease())
        revision = holdings.revisions.get(name)
        if name in holdings.behind:
            position = Position.BEHIND
        elif writers == [node] or (revision and revision not in earlier):
            position = Position.CURRENT
        else:
            position = Position.PENDING
        copies[node] = _copy(node, position, live, holdings)
    addon = AddonState(
        serial=_CURRENT,
        by=next(iter(writers or sorted(holders)), ""),
        release=max((row["release"] for row in rows.values() if "release" in row), default=None),
        added=dict.fromkeys(map(fingerprint, live), _HELD),
        copies=copies,
    )
    manifests = (manifest_mark(ref, old) for ref, row in rows.items() for old, _ in row.get("replaced", ()))
    return replacing(addon, [*manifests, *earlier])


def _earlier_revisions(
    name: str, rows: Rows, has_objects: bool, timeline: Timeline, daemons: Mapping[str, NodeLease]
) -> list[str]:
    """Than the one that runs, whether or not they were ever applied."""
    applied = {row.get("revision", "") for row in rows.values()} | {timeline.unrecorded.get(name, "")}
    if has_objects:
        # A prune is recorded under a made-up revision, which is later than that of the files that remain.
        applied &= timeline.held
    # A half-copied revision is later than the whole one, too. Only the newest Lease can tell, since that
    # of a daemon which has been upgraded stays as it was.
    claims = [each.revisions[name] for each in daemons.values() if name in each.current]
    latest = max(applied, key=timeline.place, default="")
    return [revision for revision in timeline.before(latest, name) if revision not in claims[-1:]]


def _last_writers(rows: Rows, timeline: Timeline) -> list[str]:
    """Commit 1b87480 kept an order only for each object, so there it may be any of several nodes."""
    last = max(rows.values(), key=lambda row: timeline.place(row.get("revision", "")))
    if last.get("by") and timeline.place(last.get("revision", "")):
        return [last["by"]]
    return sorted({row["replaced"][-1][1] for row in rows.values() if row.get("replaced")})


def _copy(node: str, position: Position, live: Rows, holdings: NodeLease) -> Copy:
    known = holdings.objects | holdings.dropped
    has_held_all = all(node in row.get("nodes", ()) or fingerprint(ref) in known for ref, row in live.items())
    held = _CURRENT if position is Position.CURRENT else _HELD
    lacks = tuple(each for each in map(fingerprint, live) if each not in holdings.objects)
    return Copy(
        _UNKNOWN_FILES if live else "",
        position,
        held if has_held_all else 0,
        lacks if len(lacks) < len(live) else None,
    )


def _owner(chart: StoredChart, rows: Rows, timeline: Timeline) -> str:
    """The records follow a renamed folder, but a first install has none while its hooks run."""
    objects = (Ref(*ref) for each in chart.renderings for ref in each["objects"])
    addons = Counter(rows[ref]["addon"] for ref in objects if ref in rows and not rows[ref].get("gone"))
    return addons.most_common(1)[0][0] if addons else timeline.addons.get(chart.latest["revision"], "")


def _renderings(owner: str, release: str, chart: StoredChart) -> dict[str, Addon]:
    return {
        f"{release[:10]}-{each['id']}": Addon(
            owner, each["id"], charts=(Rendering(release, each["inputs"], text),), is_partial=True
        )
        for each in chart.renderings
        if (text := chart.texts.get(each["id"]))
    }


def _with_chart(
    addon: AddonState, chart: StoredChart, renderings: Mapping[str, Addon], timeline: Timeline
) -> AddonState:
    for id_, value in renderings.items():
        addon = with_revision(addon, value, id_)
    if chart.current and chart.next:
        # What runs is kept until the upgrade starts, so going back to it generates nothing anew.
        addon = replace(addon, running=chart.current["id"], by=chart.next["node"])
    # Other inputs may have rendered the same objects, and then no record shows that they are earlier.
    revision = chart.latest["revision"]
    return replacing(addon, timeline.before(revision, timeline.addons.get(revision, "")))


def _release(owner: str, chart: StoredChart) -> Release:
    latest = chart.latest
    progress = codec.decode_release({key: latest[key] for key in ("events", "passed", "attempt")})
    return progress._replace(
        addon=owner,
        key=latest["inputs"],
        applied=chart.current["inputs"] if chart.current else "" if chart.installing else _TAKEN_OVER,
        run=latest["id"],
        taken_over=chart.taken_over,
    )


def recovered(revisions: Iterable[tuple[str, Addon]]) -> SetState:
    """Of a state that was lost, the renderings are worth having: they hold what the charts generated."""
    state = SetState()
    for id_, value in revisions:
        if value.charts:
            state = state.with_addon(value.name, with_revision(state.addon(value.name), value, id_))
    return state


def prepare(documents: Documents) -> None:
    """Before the state is stored. The key tells whoever leads later that there is something to clean up."""
    if format1.KEY not in documents.listed:
        # A cluster that refuses Secrets must still be mended.
        with suppress(KubeError):
            format1.create_key(documents, PATIENCE)


def clean_up(documents: Documents) -> None:
    """Once the state and the shards are stored."""
    history.convert(documents)
    for name in format1.backups(documents):
        _convert_backup(documents, name)
    for name in format1.chart_secrets(documents):
        documents.delete(name)
    with suppress(Refused):
        format1.delete_timeline(documents)
    with suppress(Refused):
        leader.take_from_old_daemons(documents.client, documents.set_name)
    documents.delete(format1.KEY)


def _convert_backup(documents: Documents, name: str) -> None:
    try:
        if found := format1.backup(documents, name):
            documents.write(name, *found)
    except Refused as refusal:
        if not is_conflict(refusal):
            raise
