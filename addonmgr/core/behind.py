"""Whether a node is behind on one addon. docs/nodes.md gives these rules in words."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from addonmgr.core.node import Node, Position
from addonmgr.core.timeline import Timeline, is_lower


class Difference(NamedTuple):
    """How the directory differs from what was last applied, for one object. Many objects share one."""

    wanted: bool = True
    """False if the directory lacks the object."""
    revision: str = ""
    """Under which the object was last applied or pruned."""
    by: str = ""
    release: int | None = None
    replaced_by: str = ""
    """The node that has replaced the manifest which the directory holds."""
    ran: bool = False
    """While this process watched, the directory had what the cluster has now, and then left it."""


class Arrival(NamedTuple):
    """How the directory came to hold its revision of an addon."""

    revision: str = ""
    watched: bool = False
    """It changed to this under a running daemon."""
    returned: bool = False
    """This node has held it before."""


def conflicts(revision: str, differences: Iterable[Difference], timeline: Timeline) -> list[Difference]:
    """The differences in which this revision would undo a later one."""
    entry = timeline.entries.get(revision)
    place = entry.place if entry else math.inf

    def undoes(difference: Difference) -> bool:
        applied = timeline.place_of(difference.revision)
        is_rolled_back = entry and entry.rollback and 0 < applied < place
        return applied > place or bool(difference.replaced_by and not is_rolled_back)

    return list(filter(undoes, differences)) if revision else []


def is_rollback(
    arrival: Arrival,
    undone: Collection[Difference],
    timeline: Timeline,
    node: str,
    release: int | None,
    *,
    newer_is_held: bool,
) -> bool:
    """Whether the node means to undo these, as opposed to having old files."""
    undone = [each for each in undone if not is_lower(each.release, release)]
    is_own_work = all({each.by, each.replaced_by} <= {"", node} for each in undone)
    was_seen_to_leave = arrival.watched and all(each.ran for each in undone)
    # Reverting one file of several makes a revision that no node has held. Only its own writer may do that.
    entry = timeline.entries.get(arrival.revision)
    is_newest = not entry or all(timeline.place_of(each.revision) <= entry.place for each in undone)
    if was_seen_to_leave and (arrival.returned or (is_own_work and is_newest)):
        return True
    # Old files that were merely found may come from a restored disk.
    return not undone or (is_own_work and not newer_is_held)


def holds_newer(
    other: Node, addon: str, revision: str, undone: Collection[Difference], timeline: Timeline
) -> bool | None:
    """Whether another node holds what this revision would undo. None if it has nothing of the addon."""
    applied = {each.revision for each in undone}
    if held := other.holdings.addons.get(addon):
        earliest = min(map(timeline.place_of, applied))
        return held.revision != revision and timeline.place_of(held.revision) >= earliest
    # Its folder may have another name there.
    return any(held.revision in applied for held in other.holdings.addons.values()) or None


def is_ahead(other: Node, addon: str, revision: str, timeline: Timeline, *, is_applied: bool) -> bool:
    """Whether another node holds a later revision that has yet to be applied. `is_applied` is about ours."""
    held = other.holdings.addons.get(addon)
    if not held or held.position is not Position.AHEAD or held.revision == revision:
        return False
    entry = timeline.entries.get(held.revision)
    if not entry or entry.refused:
        return False
    # A half-copied revision is heard of after the whole one, and may be applied first. A rollback, though,
    # is meant to undo theirs, and a node that has stopped may still claim to be ahead.
    ours = timeline.entries.get(revision)
    is_half_copied = is_applied and held.extends == revision and not (ours and ours.rollback)
    return entry.place > timeline.place_of(revision) or is_half_copied


def unrecorded_by(node: str, addon: str, revision: str, timeline: Timeline) -> str:
    """The other node that applied a later revision while the inventory could not be written."""
    unrecorded = timeline.unrecorded.get(addon)
    is_later = unrecorded and timeline.place_of(unrecorded.revision) > timeline.place_of(revision)
    return unrecorded.node if unrecorded and is_later and unrecorded.node != node else ""


def repairs(other: Node, addon: str) -> bool:
    """Whether another node is there, and current on the addon."""
    holdings = other.holdings
    # One that is behind on nothing may know the addon by another name.
    return (
        other.present and addon not in holdings.behind and (addon in holdings.addons or not holdings.behind)
    )
