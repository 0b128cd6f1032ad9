"""How the directory differs from what the inventory says was applied. It is kept up one object at a time."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from addonmgr.core.behind import Difference
from addonmgr.core.model import Ref
from addonmgr.core.object.catalog import Catalog, Desired, tally
from addonmgr.core.object.record import Record

_PRUNED = ""
_PRUNED_AGAINST_US = "-"


@dataclass(slots=True)
class _Object:
    addon: str
    revision: str
    difference: Difference | None = None
    agreed: str | None = None
    """The recorded digest, if the directory has had that manifest. For a pruned object, one of the above."""
    outdated: str = ""
    """The digest of a manifest that was found to be behind. It stays so in any new mixture of files."""


@dataclass
class Summary:
    """Of one addon."""

    objects: set[Ref] = field(default_factory=set)
    applied: Counter[str] = field(default_factory=Counter)
    """The revisions in its objects' records."""
    differences: Counter[Difference] = field(default_factory=Counter)

    @property
    def is_applied(self) -> bool:
        """Every manifest is the one last applied. There may be objects left to prune."""
        return not any(difference.wanted for difference in self.differences)


class Comparison:
    def __init__(self, node: str, catalog: Catalog) -> None:
        self._node = node
        self._catalog = catalog
        self._objects: dict[Ref, _Object] = {}
        self._addons: defaultdict[str, Summary] = defaultdict(Summary)

    def of(self, addon: str) -> Summary:
        return self._addons.get(addon) or Summary()

    def was_replaced(self, ref: Ref) -> bool:
        """Whether the directory's manifest is one that a node has replaced."""
        tracked = self._objects.get(ref)
        return bool(tracked and tracked.difference and tracked.difference.replaced_by)

    def track(self, ref: Ref, want: Desired | None, record: Record | None, *, is_whole: bool) -> list[str]:
        """Returns the addons for which something has changed, the object's present one last."""
        old = self._objects.pop(ref, None)
        if want or record:
            self._objects[ref] = self._compare(old, want, record, is_whole)
        new = self._objects.get(ref)
        changes = [(each, sign) for each, sign in ((old, -1), (new, +1)) if each and new != old]
        for each, sign in changes:
            self._count(ref, each, sign)
        return [each.addon for each, _ in changes]

    def mark_outdated(self, addon: str, undone: Collection[Difference]) -> None:
        for ref in self.of(addon).objects:
            tracked = self._objects[ref]
            if tracked.difference in undone and (want := self._catalog.desired(ref)):
                tracked.outdated = want.manifest.digest

    def _compare(
        self, old: _Object | None, want: Desired | None, record: Record | None, is_whole: bool
    ) -> _Object:
        agreed = _agreed(old.agreed if old else None, want, record, is_whole) if record else None
        record = record or Record()
        new = _Object(
            want.manifest.addon if want else self._catalog.addon_of(record.file, record.addon),
            record.revision,
        )
        new.agreed = agreed
        if want and old and old.outdated == want.manifest.digest != agreed:
            new.outdated = old.outdated
        new.difference = self._difference(new, want, record)
        return new

    def _difference(self, tracked: _Object, want: Desired | None, record: Record) -> Difference | None:
        # The first release does not record who wrote last, but its history shows that too.
        by = record.by or (record.replaced[-1][1] if record.replaced else "")
        facts = record.revision, by, record.release
        ran = tracked.agreed == record.digest != (want and want.manifest.digest)
        if not want:
            is_lacked = record.digest and not record.released and not self._catalog.doubt(record.file)
            return Difference(False, *facts, ran=ran) if is_lacked else None
        digest = want.manifest.digest
        replaced_by = dict(record.replaced).get(digest, "") if record.replaced else ""
        if want.problem or (digest == record.digest and replaced_by in ("", self._node)):
            return None
        return Difference(True, *facts, replaced_by or (by if tracked.outdated else ""), ran)

    def _count(self, ref: Ref, tracked: _Object, sign: int) -> None:
        addon = self._addons[tracked.addon]
        (addon.objects.add if sign > 0 else addon.objects.discard)(ref)
        if tracked.difference:
            tally(addon.differences, tracked.difference, sign)
        if tracked.revision:
            tally(addon.applied, tracked.revision, sign)
        if not addon.objects:
            del self._addons[tracked.addon]


def _agreed(before: str | None, want: Desired | None, record: Record, is_whole: bool) -> str | None:
    if not record.gone:
        is_agreed = record.digest in (before, want and want.manifest.digest)
        return record.digest if record.digest and is_agreed else None
    # This is decided once, at the prune. A node that missed the removal also lacks the file for a moment
    # whenever its old directory is copied again, and must not then pass for one that rolls back.
    if before in (_PRUNED, _PRUNED_AGAINST_US):
        return before
    return _PRUNED if is_whole and not want else _PRUNED_AGAINST_US
