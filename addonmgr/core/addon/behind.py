"""Whether a node's files may be taken. These are rules 1, 2 and 4 of docs/nodes.md."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from addonmgr.core.addon.file_version import GIST
from addonmgr.core.addon.state import AddonState, Copy, Position, SetState, Verb, fingerprint, is_lower
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Ref


class ThisNode(NamedTuple):
    """The node whose files are judged."""

    node: str
    authoritative: bool = False
    release: int | None = None
    present: Collection[str] = ()
    """The other nodes that are."""
    unheard: Collection[str] = ()
    """Those that may be, as we have only just reached the API server ourselves."""
    was_watching: Callable[[str], bool] = lambda _addon: True
    """Whether its daemon has seen all that became of an addon's files since they were current."""
    changes_profile: bool = False

    def outranks(self, addon: AddonState) -> bool:
        return self.authoritative or self.changes_profile or is_lower(addon.release, self.release)


class Proposal(NamedTuple):
    name: str
    """The addon's name in the cluster."""
    copy: Copy
    inputs: Mapping[str, str]
    marks: Collection[str] = ()
    """Of its revision, and of each manifest that it would change."""
    lacks: Collection[Ref] = ()
    """The addon's objects that it would remove."""


def why_behind(state: SetState, proposal: Proposal, me: ThisNode) -> Block | None:
    name, addon = proposal.name, state.addon(proposal.name)
    if is_lower(me.release, state.release) and not me.authoritative:
        ours = "none" if me.release is None else me.release
        reason = f"the cluster has release {state.release}, and this directory has {ours}"
        return (
            behind(reason, "if these files are right, give them a higher --release")
            if state.is_delivered
            else behind(reason)
        )
    for undone in _undone(state, proposal):
        if block := _may_not_go_back(state.addon(undone), undone, proposal.copy, me):
            return block
    if me.outranks(addon) or (addon.wanted and proposal.copy.held == addon.serial):
        return None
    if lacked := next((ref for ref in proposal.lacks if not has_held(addon, ref, me)), None):
        return behind(f"its directory never held {lacked}, which node {addon.by} has in {name}")
    if proposal.copy.held != addon.serial and (doubt := _doubt(addon, proposal)):
        for node in sorted(me.present):
            if addon.position(node) is Position.CURRENT and node in addon.copies:
                return behind(f"it was behind on {name}, {doubt}, and {node} is current")
    return None


def _doubt(addon: AddonState, proposal: Proposal) -> str:
    """Why files that do not go back may still be old. In a copy under way, the old one may be yet to come."""
    if proposal.copy.suspect:
        return "found other files at its start"
    lacked = addon.inputs.keys() - proposal.inputs.keys() if proposal.inputs else ()
    return f"lacks {min(lacked)}" if lacked else ""


def behind(
    reason: str, remedy: str = "update the files here, or pass --authoritative if they are right"
) -> Block:
    return Block(BlockKind.BEHIND, f"this node is stale: {reason}; {remedy}")


def has_held(addon: AddonState, ref: Ref, me: ThisNode, *, is_wanted: bool = True) -> bool:
    """Nobody has held an object that is on record but was in no revision, as after a loss of the state."""
    since = addon.added.get(fingerprint(ref), 1 if is_wanted else math.inf)
    return me.outranks(addon) or addon.copies.get(me.node, Copy()).held >= since


def files_go_back(addon: AddonState, inputs: Mapping[str, str]) -> bool:
    """A version that the cluster has never seen is a new one, unless it is an old one with other comments."""
    for path, versions in addon.order.items():
        ours, theirs = inputs.get(path, ""), addon.inputs.get(path, "")
        older = versions[: versions.index(theirs)] if theirs in versions else ()
        if ours in older or ours[:GIST] in {each[:GIST] for each in older} - {theirs[:GIST]}:
            return True
    return False


def _undone(state: SetState, proposal: Proposal) -> list[str]:
    """The addons on which these files go back. A manifest may have been replaced in another addon."""
    names = [
        name
        for name, addon in state.addons.items()
        if addon.replaced and not addon.replaced_marks.isdisjoint(proposal.marks)
    ]
    is_older = proposal.inputs and files_go_back(state.addon(proposal.name), proposal.inputs)
    return [proposal.name, *names] if is_older else names


def _may_not_go_back(addon: AddonState, name: str, copy: Copy, me: ThisNode) -> Block | None:
    stored = addon.copies.get(me.node, Copy())
    if me.outranks(addon):
        return None
    if stored.held == addon.serial and copy.watched and me.was_watching(name):
        return None
    if stored.held != addon.serial and addon.command and addon.command.verb is Verb.REMOVE:
        return behind(f"{addon.command.by} has since removed {name}")
    if stored.held != addon.serial or addon.by != me.node:
        return behind(f"node {addon.by} has since brought a later revision of {name}")
    # Old files that were merely found may come from a restored disk.
    for node, theirs in sorted(addon.copies.items()):
        if node == me.node or theirs.held != addon.serial or theirs.files == copy.files:
            continue
        still_holds = bool(theirs.files or not addon.wanted)
        # A node that has kept us behind goes on doing so when it falls silent, or loses its files.
        if stored.position is Position.BEHIND or (still_holds and node in me.present):
            return behind(f"node {node} has held a later revision of {name}")
        if still_holds and node in me.unheard:
            reason = (
                f"node {node} held a later revision of {name}, and may be about to show that it is present"
            )
            return Block(BlockKind.OTHER_NODES, f"{reason}; pass --authoritative if these files are right")
    return None
