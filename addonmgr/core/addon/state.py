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
    is_good: bool = False
    """It has stayed healthy for a while, or `sync --wait` has passed on it."""
    version: str = ""
    later_hook: str = ""
    """A hook that has run to its end since this revision last ran."""
    is_rejected: bool = False
    """It was rolled back from, and has not run since."""


class Verb(StrEnum):
    ROLLBACK = "rollback"
    RETRY = "retry"
    PAUSE = "pause"
    RESUME = "resume"
    REMOVE = "remove"


ON_FAILURE = "onFailure"
"""Who makes an automatic rollback."""


class Command(NamedTuple):
    """What someone has told the cluster to do with an addon, whatever its files say."""

    verb: Verb
    by: str
    at: float
    """By the API server's clock."""
    reason: str = ""
    until: float = 0.0
    """When a pause ends, if it does."""
    revision: str = ""
    """To which a rollback goes."""
    id: str = ""
    """Names the Secret that holds what a rollback runs."""

    def has_run_out(self, now: float) -> bool:
        return 0 < self.until <= now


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
    """The wanted one, except before an upgrade starts and after a rollback."""
    revisions: tuple[StoredRevision, ...] = ()
    """The one that was taken last is last."""
    by: str = ""
    """The node that brought the wanted revision."""
    commit: str = ""
    """The git commit at which that node's directory was."""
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
    awaits_dry_run: bool = False
    """Nothing of the wanted revision is written until that has passed."""
    is_return: bool = False
    """The wanted revision had run before it was taken, so it waits for no dependency."""
    rollback: Command | None = None
    pause: Command | None = None
    command: Command | None = None
    """The last one since a revision was taken, for the history."""
    why_no_rollback: str = ""
    """The wanted revision has failed, and this is why `onFailure` holds back."""

    def stored(self, revision: str) -> StoredRevision | None:
        return next((each for each in self.revisions if each.revision == revision), None)

    @property
    def wanted_id(self) -> str:
        stored = self.stored(self.wanted)
        return stored.id if stored else ""

    @property
    def target(self) -> str:
        """The revision that is to run."""
        return self.rollback.revision if self.rollback else self.wanted

    @property
    def target_id(self) -> str:
        return self.rollback.id if self.rollback else self.wanted_id

    @property
    def has_started(self) -> bool:
        return self.running == self.target and not self.awaits_dry_run

    @property
    def good(self) -> str:
        """The last revision that proved healthy."""
        good = (e for e in reversed(self.revisions) if e.is_good and not (e.is_partial or e.is_rejected))
        return next((each.revision for each in good), "")

    def named(self, revision: str) -> str:
        """For people, with its version."""
        stored = self.stored(revision)
        return f"{revision} ({stored.version})" if stored and stored.version else revision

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

    def marking(self, revision: str, **facts: Any) -> "AddonState":
        revisions = (e._replace(**facts) if e.revision == revision else e for e in self.revisions)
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
    """The render key that is to run. Empty once `remove` has begun."""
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
    pre_delete: tuple[str, ...] = ()
    """The chart's pre-delete hooks, by kind and name. With one, only `remove` prunes its objects."""
    post_delete: tuple[str, ...] = ()
    number: int = 0
    """Counts its installs, upgrades and rollbacks, as Helm's revisions do."""
    earlier: tuple[Ref, ...] = ()
    """The Jobs and Pods of hooks that were given up, and may still be at work."""
    regenerated: int = 0
    """As in the last rendering whose hooks were owed."""
    owes_upgrade: bool = False
    """Its upgrade hooks were left out, as nothing is upgraded under EnsureExists."""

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
    profiles: tuple[str, ...] = ()
    is_delivered: bool = False
    """Its release is a pipeline's, so a node needs no directory."""
    addons: Mapping[str, AddonState] = field(default_factory=dict)
    releases: Mapping[str, Release] = field(default_factory=dict)
    """By `Rendering.release`, so they stay when a folder is renamed."""
    dropped: frozenset[Ref] = frozenset()
    """The objects whose removal has passed the rules. Only a rollback prunes any others."""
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

    def as_it_was(self, name: str, later: AddonState) -> AddonState:
        """The addon that has this name in a later state, which may have renamed it."""
        known = (each for each in (name, *reversed(later.former_names)) if each in self.addons)
        return self.addon(next(known, name))

    @cached_property
    def revision_ids(self) -> frozenset[str]:
        stored = (each for addon in self.addons.values() for each in (*addon.revisions, addon.rollback))
        return frozenset(each.id for each in stored if each)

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
