"""How this node's directory stands, addon by addon, against the cluster and the other nodes.

It keeps the facts up to date one object at a time. `behind.py` has the rules that judge them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from addonmgr.core import behind as rules
from addonmgr.core.behind import Arrival, Difference
from addonmgr.core.catalog import Catalog, Desired, tally
from addonmgr.core.identity import Identity
from addonmgr.core.model import Ref
from addonmgr.core.node import Held, Holdings, Node, Position, fingerprint
from addonmgr.core.record import Record
from addonmgr.core.removals import Removals
from addonmgr.core.revision import revision_of, short_hash
from addonmgr.core.timeline import News, Timeline, is_lower

PATIENCE = 60.0
"""How long a leader waits for its own copy of a revision that a follower already holds."""
_REMEDY = "update the files here, or pass --authoritative if they are right"
_NEVER = "-"


class Verdict(NamedTuple):
    behind: str = ""
    """Why this node changes and prunes nothing in the addon, with the remedy."""
    awaited: bool = False
    """It is behind only on a revision that has yet to be applied."""
    blind: bool = False
    """The inventory does not say what was last applied, so nothing is repaired either."""
    rollback: bool = False


@dataclass(slots=True)
class _Object:
    fingerprint: str
    is_held: bool = False
    addon: str = ""
    revision: str = ""
    difference: Difference | None = None
    agreed: str | None = None
    """The recorded digest, if the directory has had that manifest. Empty for a pruned object."""
    outdated: str = ""
    """The digest of a manifest that was found to be behind. It stays so in any new mixture of files."""


@dataclass
class _Addon:
    arrival: Arrival = field(default_factory=Arrival)
    verdict: Verdict = field(default_factory=Verdict)
    objects: set[Ref] = field(default_factory=set)
    applied: Counter[str] = field(default_factory=Counter)
    """The revisions in its objects' records."""
    differences: Counter[Difference] = field(default_factory=Counter)
    witnesses: set[str] = field(default_factory=set)
    """The nodes that hold something newer. One that falls silent or loses its files still counts."""
    awaited_since: float = math.inf
    enter_rollback_at: float | None = None
    """Infinite once it is entered."""

    @property
    def is_applied(self) -> bool:
        return not any(difference.wanted for difference in self.differences)


class Rollout:
    def __init__(self, me: Identity, catalog: Catalog, *, daemon: bool, prune_delay: float) -> None:
        self.timeline = Timeline()
        self.nodes: Sequence[Node] = ()
        """The others."""
        self.removals = Removals(me, catalog, daemon=daemon)
        self.news = News()
        self.version = 0
        """Moves whenever the holdings may have."""
        self._me = me
        self.catalog = catalog
        self._daemon = daemon
        self._prune_delay = prune_delay
        self._is_ordered = self._is_watching = False
        self._key = b""
        self._release: int | None = None
        self._objects: dict[Ref, _Object] = {}
        self._addons: defaultdict[str, _Addon] = defaultdict(_Addon)
        self._behind: set[str] = set()
        self._unjudged: set[str] = set()
        self._edited: set[str] = set()
        self._rollbacks: dict[str, float] = {}
        self._fingerprints: str | None = None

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
        return addon not in self._addons or self._addons[addon].is_applied

    def should_give_way(self, now: float) -> bool:
        waits = (self._addons[name].awaited_since for name in self._behind)
        return bool(self.removals.lacking) or any(
            since == math.inf or now > since + PATIENCE for since in waits
        )

    def unrepaired(self) -> list[str]:
        """The addons that this node is behind on, and no present node is current on."""
        present = [node.holdings for node in self.nodes if node.present]
        return sorted(
            name
            for name in self._behind
            if not self._addons[name].verdict.awaited
            and not any(
                name not in other.behind and (name in other.addons or not other.behind) for other in present
            )
        )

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
        want, old = self.catalog.desired(ref), self._objects.get(ref)
        self.removals.track(ref, want, record)
        if not (want or record):
            if old:
                self._count(ref, self._objects.pop(ref), -1)
            self._fingerprints = None
            return
        new = _Object(old.fingerprint if old else fingerprint(ref))
        new.addon = want.manifest.addon if want else self.catalog.addon_of(record or Record())
        if record:
            new.revision, new.agreed = record.revision, self._agreed(old, want, record)
        if want and old and old.outdated == want.manifest.digest != new.agreed:
            new.outdated = old.outdated
        new.difference = self._difference(new, want, record or Record())
        new.is_held = self.removals.holds(ref)
        if new.is_held != bool(old and old.is_held):
            self._fingerprints = None
        if new != old:
            if old:
                self._count(ref, old, -1)
            self._objects[ref] = new
            self._count(ref, new, +1)

    def _agreed(self, old: _Object | None, want: Desired | None, record: Record) -> str | None:
        agreed = old.agreed if old else None
        if not record.gone:
            is_agreed = record.digest in (agreed, want and want.manifest.digest)
            return record.digest if record.digest and is_agreed else None
        # Decided once: a node that still has the file also lacks it for a moment in each new copy.
        return agreed if agreed in ("", _NEVER) else _NEVER if want or self.removals.hold else ""

    def _difference(self, tracked: _Object, want: Desired | None, record: Record) -> Difference | None:
        # The first release does not record who wrote last, but its history shows that too.
        by = record.by or (record.replaced[-1][1] if record.replaced else "")
        facts = record.revision, by, record.release
        ran = tracked.agreed == record.digest != (want and want.manifest.digest)
        if not want:
            is_lacked = record.digest and not record.released and not self.catalog.doubt(record.file)
            return Difference(False, *facts, ran=ran) if is_lacked else None
        digest = want.manifest.digest
        replaced_by = dict(record.replaced).get(digest, "") if record.replaced else ""
        if want.problem or (digest == record.digest and replaced_by in ("", self._me.node)):
            return None
        return Difference(True, *facts, replaced_by or (by if tracked.outdated else ""), ran)

    def _count(self, ref: Ref, tracked: _Object, sign: int) -> None:
        addon = self._addons[tracked.addon]
        self._unjudged.add(tracked.addon)
        (addon.objects.add if sign > 0 else addon.objects.discard)(ref)
        if tracked.difference:
            tally(addon.differences, tracked.difference, sign)
        if tracked.revision:
            tally(addon.applied, tracked.revision, sign)
            if sign > 0 and self._is_ordered and tracked.revision not in self.timeline.entries:
                self.news.applied[tracked.revision] = tracked.addon

    def review(self, now: float, key: bytes, *, active: bool) -> Iterator[Ref]:
        """Judges the addons that have changed. Yields the objects for which that makes a difference."""
        if key != self._key:
            self._key = key
            self._edited.update(self.catalog.addon_files)
        for name in sorted(self._edited):
            self._arrive(name)
        self._unjudged |= self._edited
        self.version += bool(self._unjudged)
        for name in sorted(self._unjudged):
            addon = self._addons[name]
            old, addon.verdict = addon.verdict, self._judge(name, addon, now)
            (self._behind.add if addon.verdict.behind else self._behind.discard)(name)
            addon.awaited_since = min(addon.awaited_since, now) if addon.verdict.awaited else math.inf
            if addon.verdict != old:
                yield from sorted(addon.objects)
            if not (addon.objects or addon.verdict.behind or addon.arrival.revision):
                del self._addons[name]
        self._edited, self._unjudged, self._is_watching = set(), set(), True
        if moved := self.removals.review(self.nodes, self.release):
            self.version += 1
            yield from moved
        self._enter_news(now, active)

    def _arrive(self, name: str) -> None:
        addon = self._addons[name]
        revision = revision_of(self.catalog.files_of(name), self._key)
        if revision == addon.arrival.revision:
            return
        entry = self.timeline.entries.get(revision)
        returned = revision in self.news.held or bool(entry and self._me.node in entry.holders)
        # A rollback that is taken back must not stay the latest revision.
        takes_back = returned and addon.enter_rollback_at == math.inf
        addon.arrival = Arrival(revision, self._daemon and self._is_watching, returned and self._is_ordered)
        addon.enter_rollback_at = None
        self._rollbacks.pop(name, None)
        if revision and self._is_ordered and not returned:
            self.news.held[revision] = name
        if takes_back:
            self.news.rollbacks[revision] = name

    def _judge(self, name: str, addon: _Addon, now: float) -> Verdict:
        revision, timeline, me = addon.arrival.revision, self.timeline, self._me
        undone = rules.conflicts(revision, addon.differences, timeline)
        if not me.authoritative and (verdict := self._outranked(name, addon, undone)):
            addon.enter_rollback_at = None
            self._rollbacks.pop(name, None)
            return verdict
        ahead = self._node_ahead(name, addon)
        if (undone or (ahead and me.authoritative and revision)) and addon.enter_rollback_at is None:
            # Files that are merely missing may be in the middle of a copy.
            is_removal = undone and not any(difference.wanted for difference in undone)
            addon.enter_rollback_at = self._rollbacks[name] = now + self._prune_delay * bool(is_removal)
        elif not undone and not me.authoritative and name in self._rollbacks:
            del self._rollbacks[name]
            addon.enter_rollback_at = None
        if ahead and not undone and not me.authoritative:
            reason = f"node {ahead} holds a later revision of {name}, which has yet to be applied"
            return Verdict(f"this node is stale: {reason}; {_REMEDY}", awaited=True)
        return Verdict(rollback=bool(undone))

    def _outranked(self, name: str, addon: _Addon, undone: list[Difference]) -> Verdict | None:
        """Whether the cluster runs something later."""
        revision, timeline = addon.arrival.revision, self.timeline
        unrecorded = timeline.unrecorded.get(name)
        if (
            unrecorded
            and unrecorded.node != self._me.node
            and timeline.place_of(unrecorded.revision) > timeline.place_of(revision)
        ):
            reason = f"node {unrecorded.node} applied a later revision of {name}, and could not record it"
            return Verdict(f"this node is stale: {reason}; {_REMEDY}", blind=True)
        if is_lower(self.release, timeline.release) and (revision or any(addon.differences)):
            ours = "none" if self.release is None else self.release
            reason = f"the cluster has release {timeline.release}, and this directory has {ours}"
            return Verdict(f"this node is stale: {reason}; {_REMEDY}")
        if not undone:
            addon.witnesses.clear()
            return None
        is_held = self._is_newer_held(name, addon, undone)
        if rules.is_rollback(
            addon.arrival, undone, timeline, self._me.node, self.release, newer_is_held=is_held
        ):
            return None
        for ref in addon.objects:
            tracked = self._objects[ref]
            if tracked.difference in undone and (want := self.catalog.desired(ref)):
                tracked.outdated = want.manifest.digest
        node = max(each.by or each.replaced_by for each in undone)
        return Verdict(
            f"this node is stale: node {node} has since applied a later revision of {name}; {_REMEDY}"
        )

    def _is_newer_held(self, name: str, addon: _Addon, undone: list[Difference]) -> bool:
        is_doubtful = False
        for node in self.nodes:
            newer = rules.holds_newer(node, name, addon.arrival.revision, undone, self.timeline)
            if newer is False or is_lower(node.holdings.release, self.release):
                addon.witnesses.discard(node.name)
            elif newer and node.present:
                addon.witnesses.add(node.name)
            elif newer and node.doubted:
                is_doubtful = True
        return is_doubtful or bool(addon.witnesses)

    def _node_ahead(self, name: str, addon: _Addon) -> str:
        revision = addon.arrival.revision
        for node in self.nodes:
            theirs = node.holdings.release
            if node.present and not is_lower(theirs, self.release):
                is_later_release = is_lower(self.release, theirs) and bool(revision or addon.differences)
                if is_later_release or rules.is_ahead(
                    node, name, revision, self.timeline, is_applied=addon.is_applied
                ):
                    return node.name
        return ""

    def _enter_news(self, now: float, active: bool) -> None:
        for name, due in list(self._rollbacks.items()):
            if due <= now:
                del self._rollbacks[name]
                is_premature = self.removals.hold and self._addons[name].is_applied
                self._addons[name].enter_rollback_at = None if is_premature else math.inf
                if self._is_ordered and not is_premature:
                    self.news.rollbacks[self.revision(name)] = name
        ours, theirs = self.release, self.timeline.release
        resets = self._me.authoritative and ours != theirs and not self.removals.hold
        if active and (resets or is_lower(theirs, ours)):
            self.news.release = {resets: ours}

    def desired(self, want: Desired, record: Record | None) -> Desired:
        """The manifest, with what this node may do with it."""
        name, digest = want.manifest.addon, want.manifest.digest
        verdict, tracked = self.verdict(name), self._objects.get(want.ref)
        if not verdict.behind:
            overrides = record.digest if record and tracked and tracked.difference else None
            return want._replace(revision=self.revision(name), release=self.release, overrides=overrides)
        is_last_applied = record and record.digest == digest and not verdict.blind
        return want if is_last_applied else want._replace(stale=verdict.behind)

    def refused(self, addon: str) -> None:
        """The server refuses a manifest that this node's revision brings."""
        entry = self.timeline.entries.get(revision := self.revision(addon))
        if self._is_ordered and revision and not (entry and entry.refused):
            self.news.refused[revision] = addon

    def removal_revision(self, addon: str, record: Record) -> str:
        """What to record for a pruned object: a revision that is later than any that has it."""
        revision, place_of = self.revision(addon), self.timeline.place_of
        is_later = place_of(revision) > place_of(record.revision)
        return revision if is_later else short_hash(f"{addon} {record.revision} {self.timeline.next}")

    def holdings(self) -> Holdings:
        if self._fingerprints is None:
            objects = (each.fingerprint for each in self._objects.values() if each.is_held)
            self._fingerprints = " ".join(sorted(objects))
        addons = {name: self._held(addon) for name, addon in self._addons.items() if addon.arrival.revision}
        dropped = " ".join(sorted(map(fingerprint, self.removals.dropped())))
        return Holdings(self.release, addons, tuple(sorted(self.behind)), self._fingerprints, dropped)

    def _held(self, addon: _Addon) -> Held:
        revision = addon.arrival.revision
        if addon.verdict.behind and not addon.verdict.awaited:
            return Held(revision, Position.BEHIND)
        if addon.is_applied:
            return Held(revision, Position.CURRENT)
        return Held(revision, Position.AHEAD, max(addon.applied, key=self.timeline.place_of, default=""))
