"""What the cluster remembers of a set's addons and nodes. The names of these fields are the stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from addonmgr.core.model import Ref, short_hash


class StoredRevision(NamedTuple):
    revision: str
    id: str
    """Names the Secret that holds it."""
    layout: str = ""
    render_keys: tuple[str, ...] = ()
    is_partial: bool = False
    has_run: bool = False
    was_healthy: bool = False
    has_leftovers: bool = False
    """It is the last that had some object or chart, which may still be in the cluster."""


class Position(StrEnum):
    """Of a node's files, against the wanted revision."""

    CURRENT = "current"
    PENDING = "pending"
    """They are about to be taken."""
    BLOCKED = "blocked"
    """The node cannot build them."""
    LACKING = "lacking"
    """They lack objects that it may not remove."""
    BEHIND = "behind"

    @property
    def is_stuck(self) -> bool:
        """The files are not the wanted ones, and are not about to be."""
        return self not in (Position.CURRENT, Position.PENDING)


class Copy(NamedTuple):
    """One node's files of one addon."""

    files: str = ""
    """A digest of them, or "" if it has none."""
    position: Position = Position.CURRENT
    held: int = 0
    """The serial of the last wanted revision that it held."""
    lacks: tuple[str, ...] | None = None
    """The fingerprints of the addon's objects that it lacks. None if it has none of them."""
    watched: bool = False
    """A daemon saw each change on the way from current files to these."""
    suspect: bool = False
    """The node was behind, and its daemon found these at its start."""
    paused: tuple[str, ...] = ()
    """The folders that these files pause, while an error keeps them from being taken."""

    def holds(self, ref: Ref) -> bool:
        return self.lacks is not None and fingerprint(ref) not in self.lacks


@dataclass(frozen=True)
class AddonState:
    serial: int = 0
    """Counts the revisions that were taken, removals included."""
    wanted: str = ""
    """The last revision that was taken from a directory. Empty once the addon is removed."""
    running: str = ""
    """The wanted one, except before an upgrade starts."""
    revisions: tuple[StoredRevision, ...] = ()
    """The one that was taken last is last."""
    by: str = ""
    """The node that brought the wanted revision."""
    release: int | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The digest of each input file of the wanted revision."""
    order: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each file that has had several versions, their digests, oldest first. "" is its absence."""
    replaced: tuple[str, ...] = ()
    """The marks of earlier revisions, and of the manifests that they had."""
    added: Mapping[str, int] = field(default_factory=dict)
    """By fingerprint, the serial with which an object came. Wanted objects of the first are left out."""
    copies: Mapping[str, Copy] = field(default_factory=dict)
    """By node."""
    former_names: tuple[str, ...] = ()
    gone_at: float = 0.0
    """When the last object of a removed addon went, by the API server's clock."""

    def stored(self, revision: str) -> StoredRevision | None:
        return next((each for each in self.revisions if each.revision == revision), None)

    @property
    def wanted_id(self) -> str:
        stored = self.stored(self.wanted)
        return stored.id if stored else ""

    @property
    def good(self) -> str:
        """The last revision that proved healthy."""
        healthy = (each for each in reversed(self.revisions) if each.was_healthy and not each.is_partial)
        return next((each.revision for each in healthy), "")

    @property
    def is_installed(self) -> bool:
        """Otherwise this is a first install, which has nothing to break."""
        return bool(self.wanted) and not all(each.is_partial for each in self.revisions)

    @property
    def has_run(self) -> bool:
        return any(each.has_run for each in self.revisions)

    @cached_property
    def replaced_marks(self) -> frozenset[str]:
        return frozenset(self.replaced)

    def position(self, node: str) -> Position:
        """A node that was current falls behind without a word when another revision is taken."""
        copy = self.copies.get(node)
        if not copy:
            return Position.LACKING if self.wanted else Position.CURRENT
        is_overtaken = copy.position is Position.CURRENT and copy.held != self.serial
        return Position.BEHIND if is_overtaken else copy.position

    def marking_wanted(self, **facts: Any) -> "AddonState":
        revisions = (e._replace(**facts) if e.revision == self.wanted else e for e in self.revisions)
        return replace(self, revisions=tuple(revisions))


class Attempt(NamedTuple):
    """At one hook."""

    hook: Ref
    token: str
    """It tells the hook's object from that of an earlier run. After a failure, it is the hook's digest."""
    uid: str = ""
    """Empty until the object has been created."""
    failure: str = ""


class Release(NamedTuple):
    """How far one chart's hooks have come."""

    addon: str = ""
    key: str = ""
    """The render key that is wanted."""
    applied: str = ""
    """The last one that was applied whole. Empty during the first install."""
    run: str = ""
    """Marks the hooks' objects that were made for this key."""
    events: tuple[str, ...] = ()
    """Those whose hooks have yet to pass."""
    passed: tuple[Ref, ...] = ()
    """The hooks of the first event that have."""
    attempt: Attempt | None = None
    taken_over: bool = False
    """From Helm, whose own record may still be there."""

    @property
    def awaits_pre_hooks(self) -> bool:
        return any(event.startswith("pre") for event in self.events)


class NodeState(NamedTuple):
    has_lease: bool = False
    """Its daemon gives signs of life, so it can be present."""
    max_prune: int | None = None
    """Its daemon's limit. None if it runs no daemon."""


NO_ADDON = AddonState()


@dataclass(frozen=True)
class SetState:
    generation: int = 0
    """Counts the writes. A lower one than a daemon has seen means that etcd was restored."""
    key: bytes = b""
    """Random. A revision that covers a Secret is keyed with it."""
    release: int | None = None
    uses_vars_file: bool = False
    addons: Mapping[str, AddonState] = field(default_factory=dict)
    releases: Mapping[str, Release] = field(default_factory=dict)
    """By `Rendering.release`, so they stay when a folder is renamed."""
    dropped: frozenset[Ref] = frozenset()
    """The objects whose removal has passed the rules. Nothing else is ever pruned."""
    nodes: Mapping[str, NodeState] = field(default_factory=dict)

    def addon(self, name: str) -> AddonState:
        return self.addons.get(name, NO_ADDON)

    def with_addon(self, name: str, addon: AddonState) -> "SetState":
        return self if self.addon(name) == addon else replace(self, addons={**self.addons, name: addon})

    def with_release(self, name: str, release: Release) -> "SetState":
        return replace(self, releases={**self.releases, name: release})

    @cached_property
    def _new_names(self) -> dict[str, str]:
        return {old: name for name, addon in self.addons.items() for old in addon.former_names}

    def name_now(self, name: str) -> str:
        return name if name in self.addons else self._new_names.get(name, name)

    @cached_property
    def revision_ids(self) -> frozenset[str]:
        return frozenset(each.id for addon in self.addons.values() for each in addon.revisions)

    @cached_property
    def renderings(self) -> dict[str, str]:
        """For each render key, the id of a stored revision that has its rendering."""
        revisions = (each for addon in self.addons.values() for each in addon.revisions)
        return {key: each.id for each in revisions for key in each.render_keys}


def fingerprint(ref: Ref) -> str:
    return short_hash("/".join(ref))


def manifest_mark(ref: Ref, digest: str) -> str:
    return short_hash("/".join((*ref, digest)))


def is_lower(release: int | None, than: int | None) -> bool:
    return than is not None and (release is None or release < than)
