"""The recorded objects that this node's directory lacks, and whether other nodes stand in the way."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from addonmgr.core.identity import Identity
from addonmgr.core.model import Mode, Ref
from addonmgr.core.node import Holdings, Node, fingerprint
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.record import Record, never_held
from addonmgr.core.timeline import is_lower

LARGE = 10
"""A removal of more objects than this, or from more than one addon, is large."""


@dataclass(slots=True)
class _Removal:
    record: Record
    addon: str
    watched: bool
    """This process saw its manifest go."""
    held: bool
    """This node's directory has held it."""
    large: bool = False
    """It was part of a large removal, of which the rest has been pruned."""


class Removals:
    def __init__(self, me: Identity, catalog: Catalog, *, daemon: bool) -> None:
        self.hold = ""
        """Why the directory allows no pruning."""
        self.earlier = Holdings()
        """What this node's daemon had published before this process started."""
        self.waiting: dict[str, str] = {}
        """For each addon whose removal waits, the reason."""
        self.lacking: set[str] = set()
        """The addons with objects that this node lacks, and is not about to prune."""
        self._me = me
        self._catalog = catalog
        self._daemon = daemon
        self._release: int | None = None
        self._in_directory: set[Ref] = set()
        self._removals: dict[Ref, _Removal] = {}
        self._left: dict[str, str] = {}
        """The addons that some object has left, each with the addon that it moved to, if any."""
        self._fingerprints: str | None = None
        self._is_reviewed = self._is_large = self._has_pruned = False

    def changed(self) -> None:
        self._is_reviewed = False

    def track(self, ref: Ref, want: Desired | None, record: Record | None) -> None:
        old, was_here = self._removals.pop(ref, None), ref in self._in_directory
        (self._in_directory.add if want else self._in_directory.discard)(ref)
        if not want and record and not record.gone:
            removal = old or _Removal(record, "", was_here, was_here or self.earlier.has_held(ref))
            removal.record, removal.addon = record, self._catalog.addon_of(record.file, record.addon)
            self._removals[ref] = removal
        elif old and not want:
            self._has_pruned = True
        if record and record.addon and not (record.gone or record.released):
            if not want:
                self._left.setdefault(record.addon, "")
            elif want.manifest.addon != record.addon:
                self._left[record.addon] = want.manifest.addon
        if old or ref in self._removals:
            self._is_reviewed = False
        if old or ref in self._removals or was_here != bool(want):
            self._fingerprints = None

    def take_departures(self) -> dict[str, str]:
        """The addons that objects have left, once none of those is still to go. Each comes with its heir."""
        waiting = {each.addon for each in self._removals.values() if not each.record.released}
        return {addon: self._left.pop(addon) for addon in sorted(self._left.keys() - waiting)}

    def fingerprints(self) -> tuple[str, str]:
        """Of what the directory holds, and of what it has dropped. A broken file's objects are in both."""
        doubted = {ref for ref, each in self._removals.items() if self._catalog.doubt(each.record.file)}
        if self._fingerprints is None:
            self._fingerprints = _fingerprints(self._in_directory | doubted)
        dropped = {ref for ref, each in self._removals.items() if each.held}
        return self._fingerprints, _fingerprints(dropped | doubted)

    def has_held(self, ref: Ref) -> bool:
        """A higher release may also prune what a lower one applied."""
        removal = self._removals.get(ref)
        return bool(removal) and self._has_held(self._removals[ref])

    def _has_held(self, removal: _Removal) -> bool:
        record = removal.record
        return removal.held or not never_held(record, self._me) or is_lower(record.release, self._release)

    def review(self, nodes: Sequence[Node], release: int | None) -> list[Ref]:
        """Returns the objects for which something has changed."""
        if self._is_reviewed and release == self._release:
            return []
        self._is_reviewed, self._release = True, release
        before = self.waiting, self.lacking
        nodes = [node for node in nodes if (node.present or node.doubted) and not self._me.authoritative]
        holders = {
            ref: node
            for ref in self._removals
            if (node := next((n for n in nodes if n.holdings.holds(ref)), None))
        }
        self.waiting = dict(self._waits(holders)) if holders else {}
        self._is_large &= bool(holders)
        self._has_pruned = False
        present = [node.holdings for node in nodes if node.present]
        self.lacking = {each.addon for ref, each in self._removals.items() if self._is_lacking(ref, present)}
        return sorted(self._removals) if (self.waiting, self.lacking) != before else []

    def _is_to_be_deleted(self, removal: _Removal) -> bool:
        record = removal.record
        is_kept = record.released or record.admission or record.mode != Mode.RECONCILE
        return not is_kept and self._has_held(removal) and not self._catalog.doubt(record.file)

    def _waits(self, holders: dict[Ref, Node]) -> Iterator[tuple[str, str]]:
        doomed = {ref: removal for ref, removal in self._removals.items() if self._is_to_be_deleted(removal)}
        is_rest_of_large = self._is_large and self._has_pruned
        self._is_large = len(doomed) > LARGE or len({removal.addon for removal in doomed.values()}) > 1
        for ref, removal in doomed.items():
            removal.large |= is_rest_of_large
            is_large = self._is_large or removal.large
            if ref in holders and (is_large or (self._daemon and not removal.watched)):
                what = "is part of a large removal" if is_large else "went while this daemon was not running"
                yield (
                    removal.addon,
                    f"it {what}, and node {holders[ref].name} still holds objects of {removal.addon}; "
                    "remove their manifests there too, or pass --authoritative to prune now",
                )

    def _is_lacking(self, ref: Ref, others: Sequence[Holdings]) -> bool:
        removal = self._removals[ref]
        if not removal.record.digest or self._catalog.is_pending(removal.record.file):
            return False
        # A node on which the file is broken has no more of it than we do.
        if any(each.defines(ref) for each in others):
            return bool(self.hold) or removal.addon in self.waiting or not self._is_to_be_deleted(removal)
        return not removal.record.released and not self._has_held(removal)


def _fingerprints(refs: Iterable[Ref]) -> str:
    return " ".join(sorted(map(fingerprint, refs)))
