"""What the stored revisions hold of one chart's release."""

from typing import NamedTuple

from addonmgr.core.addon.state import SetState, StoredRevision
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import GroupKind, Rendering
from addonmgr.store.revisions import Revisions


class Unread(Exception):
    """A revision has been asked for, and is yet to come."""


class Past(NamedTuple):
    """Each method may raise Unread. A revision that is lost is left out."""

    state: SetState
    revisions: Revisions
    release: str
    addon: str
    """The name of its folder's addon here, which the cluster may know by another."""

    @property
    def _owner(self) -> str:
        release = self.state.releases.get(self.release)
        return self.state.name_now(release.addon if release else self.addon)

    def _read(self, id_: str) -> Addon | None:
        if not (value := self.revisions.get(id_)) and not self.revisions.is_lost(id_):
            raise Unread
        return value

    def _chart(self, stored: StoredRevision) -> Rendering | None:
        value = self._read(stored.id) if stored.render_keys else None
        return next((each for each in value.charts if each.release == self.release), None) if value else None

    def newest(self) -> Rendering | None:
        return next(filter(None, map(self._chart, reversed(self.state.addon(self._owner).revisions))), None)

    def rendering(self, key: str, *, is_pure: bool) -> Rendering | None:
        """The one that these inputs use. One that no longer runs may have old passwords or certificates."""
        id_, addon = self.state.renderings.get(key), self.state.addon(self._owner)
        in_use = [each for each in addon.revisions if each.revision in (addon.wanted, addon.running)]
        # A set that has been migrated or recovered has its renderings, and wants none of them yet.
        is_supplied = not addon.wanted and all(
            each.is_partial or not addon.serial for each in addon.revisions
        )
        is_usable = is_pure or is_supplied or any(key in each.render_keys for each in in_use)
        if not (id_ and is_usable and (value := self._read(id_))):
            return None
        chart = next(each for each in value.charts if each.key == key)
        return chart if chart.regenerated == (self.newest() or chart).regenerated else None

    @property
    def has_run(self) -> bool:
        return self.state.addon(self._owner).has_run

    def is_regenerating(self) -> bool:
        """The values that `--regenerate` made have yet to be applied."""
        addon, newest = self.state.addon(self._owner), self.newest()
        is_pending = addon.revisions and not addon.revisions[-1].has_run
        running = self._chart(stored) if is_pending and (stored := addon.stored(addon.running)) else None
        return bool(running and newest and running.regenerated < newest.regenerated)

    def with_values(self) -> list[Rendering]:
        """Those whose generated values count. The one that runs is first."""
        addon, newest = self.state.addon(self._owner), self.newest()
        stored = sorted(addon.revisions, key=lambda each: each.revision == addon.running)[::-1]
        with_charts = [each for each in stored if each.render_keys]
        # Some object of an earlier one may have been dropped since, and be about to come back.
        picked = (*with_charts[:2], *(each for each in with_charts[2:] if each.has_leftovers))
        return [e for e in map(self._chart, picked) if e and newest and e.regenerated == newest.regenerated]

    def own_kinds(self, name: str) -> list[GroupKind]:
        """Those whose CRDs the chart's templates have brought. `name` is the release's."""
        id_ = self.state.addon(self._owner).wanted_id
        objects = value.objects if id_ and (value := self._read(id_)) else ()
        return [each.defines[0] for each in objects if each.defines and each.chart_release == name]
