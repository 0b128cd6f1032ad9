"""How this node stands on each addon, against the cluster and the other nodes.

`comparison.py` gathers the facts, and `behind.py` has the rules. This keeps the verdicts, and the news
that the other nodes have to be told.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from addonmgr.core import behind as rules
from addonmgr.core.behind import Arrival, Difference
from addonmgr.core.comparison import Comparison
from addonmgr.core.identity import Identity
from addonmgr.core.model import Ref
from addonmgr.core.node import Held, Holdings, Node, Position
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.record import Record
from addonmgr.core.removals import Removals
from addonmgr.core.revision import revision_of, short_hash
from addonmgr.core.timeline import News, Timeline, is_lower

PATIENCE = 60.0
"""How long a leader waits for its own copy of a revision that a follower already holds."""


class Verdict(NamedTuple):
    behind: str = ""
    """Why this node changes and prunes nothing in the addon, with the remedy."""
    awaited: bool = False
    """It is behind only on a revision that has yet to be applied."""
    blind: bool = False
    """The inventory does not say what was last applied, so nothing is repaired either."""
    rollback: bool = False


def _behind(reason: str, **how: bool) -> Verdict:
    remedy = "update the files here, or pass --authoritative if they are right"
    return Verdict(f"this node is stale: {reason}; {remedy}", **how)


@dataclass
class _Addon:
    arrival: Arrival = field(default_factory=Arrival)
    verdict: Verdict = field(default_factory=Verdict)
    witnesses: set[str] = field(default_factory=set)
    """The nodes that hold something newer. One that falls silent or loses its files still counts."""
    awaited_since: float = math.inf
    is_rollback_entered: bool = False


class Rollout:
    def __init__(self, me: Identity, catalog: Catalog, *, daemon: bool, prune_delay: float) -> None:
        self.catalog = catalog
        self.timeline = Timeline()
        self.nodes: Sequence[Node] = ()
        """The others."""
        self.removals = Removals(me, catalog, daemon=daemon)
        self.news = News()
        self.version = 0
        """Moves whenever the holdings may have."""
        self._me = me
        self._daemon = daemon
        self._prune_delay = prune_delay
        self._comparison = Comparison(me.node, catalog)
        self._is_ordered = self._is_watching = False
        self._key = b""
        self._release: int | None = None
        self._addons: defaultdict[str, _Addon] = defaultdict(_Addon)
        self._behind: set[str] = set()
        self._unjudged: set[str] = set()
        self._edited: set[str] = set()
        self._rollbacks: dict[str, float] = {}
        """When each is to be entered in the timeline."""
        self._synced_beside: dict[str, float] = {}
        """When another process on this node changed each addon, until the directory has been read since."""

    @property
    def release(self) -> int | None:
        """Without a timeline to hold the cluster's number, ours says nothing."""
        return self._release if self._is_ordered else None

    @property
    def due(self) -> float:
        return min(self._rollbacks.values(), default=math.inf)

    @property
    def behind(self) -> set[str]:
        """The addons that this node is behind on, or lacks."""
        return self._behind | self.removals.lacking

    def revision(self, addon: str) -> str:
        return self._addons[addon].arrival.revision if addon in self._addons else ""

    def verdict(self, addon: str) -> Verdict:
        return self._addons[addon].verdict if addon in self._addons else Verdict()

    def is_applied(self, addon: str) -> bool:
        return self._comparison.of(addon).is_applied

    def should_give_way(self, now: float) -> bool:
        waits = (self._addons[name].awaited_since for name in self._behind)
        return bool(self.removals.lacking) or any(
            since == math.inf or now > since + PATIENCE for since in waits
        )

    def unrepaired(self) -> list[str]:
        """The addons that this node is behind on, and no present node is current on."""
        applied = (name for name in self._behind if not self._addons[name].verdict.awaited)
        return sorted(name for name in applied if not any(rules.repairs(node, name) for node in self.nodes))

    def desired(self, want: Desired, record: Record | None) -> Desired:
        """The manifest, with what this node may do with it."""
        name, digest = want.manifest.addon, want.manifest.digest
        verdict = self.verdict(name)
        if not verdict.behind:
            # Only in a rollback can a node hold a replaced manifest and not be behind.
            overrides = record.digest if record and self._comparison.was_replaced(want.ref) else None
            return want._replace(revision=self.revision(name), release=self.release, overrides=overrides)
        is_last_applied = record and record.digest == digest and not verdict.blind
        return want if is_last_applied else want._replace(stale=verdict.behind)

    def removal_revision(self, addon: str, record: Record) -> str:
        """What to record for a pruned object: a revision that is later than any that has it."""
        revision, place_of = self.revision(addon), self.timeline.place_of
        is_later = place_of(revision) > place_of(record.revision)
        return revision if is_later else short_hash(f"{addon} {record.revision} {self.timeline.next}")

    def holdings(self) -> Holdings:
        addons = {name: self._held(name) for name in self._addons if self.revision(name)}
        return Holdings(self.release, addons, tuple(sorted(self.behind)), *self.removals.fingerprints())

    def _held(self, name: str) -> Held:
        revision, verdict, summary = self.revision(name), self.verdict(name), self._comparison.of(name)
        if verdict.behind and not verdict.awaited:
            return Held(revision, Position.BEHIND)
        if summary.is_applied:
            return Held(revision, Position.CURRENT)
        return Held(revision, Position.AHEAD, max(summary.applied, key=self.timeline.place_of, default=""))

    def see_cluster(self, timeline: Timeline | None, nodes: Sequence[Node]) -> None:
        """Without a timeline, only the inventory's own history says who is behind."""
        self._is_ordered, self.timeline = timeline is not None, timeline or Timeline()
        self.nodes = [node for node in nodes if node.name != self._me.node]
        if not self._is_watching:
            self.removals.earlier = next((n.holdings for n in nodes if n.name == self._me.node), Holdings())
        self.removals.changed()
        self._unjudged.update(self._addons, *(node.holdings.addons for node in self.nodes))

    def see_directory(self, addons: Iterable[str], release: int | None, hold: str) -> None:
        self._edited.update(addons)
        if release != self._release:
            self._release = release
            self._unjudged.update(self._addons)
        self.removals.hold = hold
        self.removals.changed()

    def track(self, ref: Ref, record: Record | None) -> None:
        """To be told of each object whose manifest or record may have changed."""
        want = self.catalog.desired(ref)
        self.removals.track(ref, want, record)
        changed = self._comparison.track(ref, want, record, is_whole=not self.removals.hold)
        self._unjudged.update(changed)
        revision = record.revision if record and changed and self._is_ordered else ""
        if revision and revision not in self.timeline.entries:
            self.news.applied[revision] = changed[-1]

    def changed_elsewhere(self, record: Record | None, now: float) -> None:
        """A `sync` on this node may have read files that its daemon has yet to see."""
        if self._daemon and record and record.by == self._me.node:
            self._synced_beside[record.addon] = now

    def refused(self, addon: str) -> None:
        """The server refuses a manifest that this node's revision brings."""
        entry = self.timeline.entries.get(revision := self.revision(addon))
        if self._is_ordered and revision and not (entry and entry.refused):
            self.news.refused[revision] = addon

    def review(
        self,
        now: float,
        key: bytes,
        *,
        active: bool,
        has_read: Callable[[float, float], bool] = lambda _since, _now: True,
    ) -> Iterator[Ref]:
        """Judges the addons that have changed. Yields the objects for which that makes a difference."""
        if key != self._key:
            self._key = key
            self._edited.update(self.catalog.addon_files)
        for name in sorted(self._edited):
            self._arrive(name)
        if self._synced_beside and has_read(max(self._synced_beside.values()), now):
            self._unjudged.update(self._synced_beside)
            self._synced_beside.clear()
        names, self._edited, self._unjudged = self._unjudged | self._edited, set(), set()
        for name in sorted(names):
            yield from self._reconsider(name, now)
        moved = self.removals.review(self.nodes, self.release)
        yield from moved
        self.version += bool(names or moved)
        self._is_watching = True
        self._enter_news(now, active)

    def _arrive(self, name: str) -> None:
        addon = self._addons[name]
        revision = revision_of(self.catalog.files_of(name), self._key)
        if revision == addon.arrival.revision:
            return
        entry = self.timeline.entries.get(revision)
        returned = revision in self.news.held or bool(entry and self._me.node in entry.holders)
        addon.arrival = Arrival(revision, self._daemon and self._is_watching, returned and self._is_ordered)
        if revision and self._is_ordered and not returned:
            self.news.held[revision] = name
        if returned and addon.is_rollback_entered:
            # The rollback is taken back, so it must not stay the latest revision.
            self.news.rollbacks[revision] = name
        self._cancel_rollback(name)

    def _cancel_rollback(self, name: str) -> None:
        self._rollbacks.pop(name, None)
        self._addons[name].is_rollback_entered = False

    def _reconsider(self, name: str, now: float) -> list[Ref]:
        addon, objects = self._addons[name], self._comparison.of(name).objects
        old, addon.verdict = addon.verdict, self._judge(name, now)
        (self._behind.add if addon.verdict.behind else self._behind.discard)(name)
        addon.awaited_since = min(addon.awaited_since, now) if addon.verdict.awaited else math.inf
        if not (objects or addon.verdict.behind or addon.arrival.revision):
            del self._addons[name]
        return sorted(objects) if addon.verdict != old else []

    def _judge(self, name: str, now: float) -> Verdict:
        revision, summary, insists = self.revision(name), self._comparison.of(name), self._me.authoritative
        undone = rules.conflicts(revision, summary.differences, self.timeline)
        if not insists and (verdict := self._outranked(name, undone)):
            self._cancel_rollback(name)
            return verdict
        ahead = self._node_ahead(name)
        if undone or (ahead and insists and revision):
            # Files that are merely missing may be in the middle of a copy.
            is_removal = bool(undone) and not any(difference.wanted for difference in undone)
            if not self._addons[name].is_rollback_entered:
                self._rollbacks.setdefault(name, now + self._prune_delay * is_removal)
            return Verdict(rollback=bool(undone))
        if insists:
            return Verdict()
        self._rollbacks.pop(name, None)
        reason = f"node {ahead} holds a later revision of {name}, which has yet to be applied"
        return _behind(reason, awaited=True) if ahead else Verdict()

    def _outranked(self, name: str, undone: list[Difference]) -> Verdict | None:
        """Whether the cluster runs something later."""
        addon, timeline, node = self._addons[name], self.timeline, self._me.node
        if writer := rules.unrecorded_by(node, name, addon.arrival.revision, timeline):
            reason = f"node {writer} applied a later revision of {name}, and could not record it"
            return _behind(reason, blind=True)
        if is_lower(self.release, timeline.release) and self._has_a_stake(name):
            ours = "none" if self.release is None else self.release
            return _behind(f"the cluster has release {timeline.release}, and this directory has {ours}")
        if not undone:
            addon.witnesses.clear()
            return None
        is_held = self._is_newer_held(name, undone) or name in self._synced_beside
        if rules.is_rollback(addon.arrival, undone, timeline, node, self.release, newer_is_held=is_held):
            return None
        self._comparison.mark_outdated(name, undone)
        writer = max(each.by or each.replaced_by for each in undone)
        if writer == node:
            return _behind(f"another node has since brought a later revision of {name}")
        return _behind(f"node {writer} has since applied a later revision of {name}")

    def _has_a_stake(self, name: str) -> bool:
        """The directory holds some of the addon, or the cluster does."""
        return bool(self.revision(name) or self._comparison.of(name).differences)

    def _is_newer_held(self, name: str, undone: list[Difference]) -> bool:
        witnesses, is_doubtful = self._addons[name].witnesses, False
        for node in self.nodes:
            newer = rules.holds_newer(node, name, self.revision(name), undone, self.timeline)
            if newer is False or is_lower(node.holdings.release, self.release):
                witnesses.discard(node.name)
            elif newer and node.present:
                witnesses.add(node.name)
            elif newer and node.doubted:
                is_doubtful = True
        return is_doubtful or bool(witnesses)

    def _node_ahead(self, name: str) -> str:
        for node in self.nodes:
            theirs = node.holdings.release
            if node.present and not is_lower(theirs, self.release):
                if is_lower(self.release, theirs) and self._has_a_stake(name):
                    return node.name
                if rules.is_ahead(
                    node, name, self.revision(name), self.timeline, is_applied=self.is_applied(name)
                ):
                    return node.name
        return ""

    def _enter_news(self, now: float, active: bool) -> None:
        for name in [name for name, due in self._rollbacks.items() if due <= now]:
            del self._rollbacks[name]
            # While pruning is held, missing files say nothing.
            if not (self.removals.hold and self.is_applied(name)):
                self._addons[name].is_rollback_entered = True
                if self._is_ordered:
                    self.news.rollbacks[self.revision(name)] = name
        ours, theirs = self.release, self.timeline.release
        resets = self._me.authoritative and ours != theirs and not self.removals.hold
        if active and (resets or is_lower(theirs, ours)):
            self.news.release = {resets: ours}
