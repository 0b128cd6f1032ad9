"""When an object that the directory lacks has to wait for other nodes. This is rule 3 of docs/nodes.md."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from addonmgr.core.addon.state import AddonState
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Ref

LARGE = 10


class Absence(NamedTuple):
    """How a manifest came to be missing from this node."""

    is_large: bool
    unseen: bool
    """A daemon found it at its start."""
    leaders: Collection[str] = ()
    """For a follower: the node that leads or, while that is not known, all that may."""
    was_behind: bool = False
    """The node has not held the wanted revision."""


def is_large(addons: Mapping[Ref, str]) -> bool:
    """Given the addon of each object that would be deleted."""
    return len(addons) > LARGE or len(set(addons.values())) > 1


def awaited_node(
    addon: AddonState, name: str, ref: Ref, absence: Absence, present: Iterable[str]
) -> Block | None:
    if absence.is_large:
        what, nodes = "is part of a large removal", present
    elif absence.unseen:
        what, nodes = "went while this daemon was not running", present
    elif absence.was_behind:
        what, nodes = "went on a node that was behind", present
    else:
        what, nodes = "went on this follower", absence.leaders
    for node in sorted(nodes):
        if node in addon.copies and addon.copies[node].holds(ref):
            return Block(
                BlockKind.OTHER_NODES,
                f"it {what}, and node {node} still holds objects of {name}; "
                "remove their manifests there too, or pass --authoritative to prune now",
            )
    return None
