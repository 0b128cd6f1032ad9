"""What kube-addon-manager or Helm applied, and no addon has. Only `--prune-legacy` deletes these."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from addonmgr.core.model import Ref
from addonmgr.core.object.live import Live
from addonmgr.core.object.outcome import State
from addonmgr.core.object.record import Record
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.prune import left_by_addon_manager
from addonmgr.engine.prune.left_by_helm import HelmSearch, Takeover
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.settings import Settings
from addonmgr.store import helm_leftovers

_APPLIED = (State.SYNCED, State.CUSTOMISED)
_WOULD_BE_APPLIED = (*_APPLIED, State.MISSING, State.DRIFTED)


class Leftover(NamedTuple):
    record: Record
    """Made up for the occasion."""
    live: Live | None = None
    release: tuple[str, str] | None = None
    """Helm's, unless kube-addon-manager left it."""


class Leftovers:
    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        cache: Cache,
        directory: Directory,
        changed: Callable[[Collection[Ref]], None],
    ) -> None:
        """`changed` is told after each search which objects are no longer left over."""
        self.found: dict[Ref, Leftover] = {}
        self.search: Background[dict[Ref, Leftover]] = Background(
            cache.scheduler, lambda: self._next(), self._take
        )
        self._settings, self._progress, self._cache, self._directory = settings, progress, cache, directory
        self._running, self._store, self._changed = progress.running, progress.store, changed
        self._next: Callable[[], dict[Ref, Leftover]] = dict
        self._old_tool_is_due = self._old_tool_is_searched = False
        self._searched: list[tuple[str, str, str]] = []

    @property
    def is_pending(self) -> bool:
        # A search that fails costs only a warning, unless its finds were to be deleted.
        is_searching = self.search.pending and (self._settings.prune_legacy or not self.search.error)
        return is_searching or self._charts() != self._searched

    def ask(self, *, afresh: bool) -> None:
        """Unless `afresh`, kube-addon-manager's objects are looked for only while there are some."""
        has_some = any(not each.release for each in self.found.values())
        self._old_tool_is_due |= (afresh or has_some) and not self._settings.only
        if self._old_tool_is_due or self._searched:
            self.search.ask()

    def step(self, now: float) -> None:
        if (charts := self._charts()) != self._searched:
            self._searched = charts
            self.search.ask()
        if self.search.due <= now:
            self._old_tool_is_searched = self._old_tool_is_due or (
                self._old_tool_is_searched and bool(self.search.error)
            )
            self._old_tool_is_due, takeovers = False, self._takeovers()
            wanted = {*self._running.catalog, *self._store.inventory} if takeovers else ()
            helm = HelmSearch(
                self._store, self._cache.discovery.served, takeovers, wanted, self._settings.preview
            )
            self._next = partial(self._find, helm, with_old_tool=self._old_tool_is_searched)
            self.search.step(now)

    def is_known(self, ref: Ref) -> bool:
        """Whether some addon wants it, runs it or has it on record."""
        running = self._running
        places = running.catalog, running.wanted_catalog, self._directory.catalog, self._store.inventory
        return any(ref in each for each in places)

    def unapplied(self) -> set[str]:
        """The addons that have taken over from Helm, and have yet to be applied whole."""
        names = {each.record.addon for each in self.found.values() if each.release}
        return {name for name in names if not self._is_applied(name)}

    def _is_applied(self, name: str) -> bool:
        running, progress = self._running, self._progress
        if not (addon := running.addons.get(name)) or addon.is_partial or running.state.addon(name).rollback:
            return False
        refs = map(running.catalog.locate, addon.objects)
        if self._settings.preview:
            return all(progress.outcomes.state(ref) in _WOULD_BE_APPLIED for ref in refs)
        are_applied = (progress.outcomes.state(ref) in _APPLIED and progress.is_applied(ref) for ref in refs)
        return running.has_started(name) and all(are_applied)

    def _charts(self) -> list[tuple[str, str, str]]:
        """Each release that may have left something, with its file and its addon's revision."""
        has_stored = self._store.documents.version(helm_leftovers.NAME) or self._searched
        return [
            (chart.release, chart.file, addon.revision)
            for addon, chart, release in self._running.releases()
            if (release.taken_over or has_stored) and self._settings.covers(addon.name)
        ]

    def _takeovers(self) -> list[Takeover]:
        releases = {each[0] for each in self._searched}
        return [
            Takeover(
                (chart.namespace, chart.name),
                addon.name,
                chart.file,
                release.taken_over,
                all(each.sensitive for each in addon.objects if each.file == chart.file),
            )
            for addon, chart, release in self._running.releases()
            if chart.release in releases
        ]

    def _find(self, helm: HelmSearch, *, with_old_tool: bool) -> dict[Ref, Leftover]:
        """On a worker thread."""
        cache, kinds = self._cache, left_by_addon_manager.kinds(self._settings) if with_old_tool else ()
        uids = left_by_addon_manager.search(cache.client, cache.scheduler, helm.served, kinds)
        found = {ref: Leftover(Record(uid=uid)) for ref, uid in uids.items()}
        for ref, (takeover, live) in helm.run().items():
            record = Record(takeover.file, uid=live.uid, addon=takeover.addon, sensitive=takeover.sensitive)
            found[ref] = Leftover(record, live, takeover.release)
        return found

    def _take(self, found: dict[Ref, Leftover]) -> None:
        before = self.found
        if not self._old_tool_is_searched:
            found = {ref: each for ref, each in before.items() if not each.release} | found
        self.found = {ref: each for ref, each in found.items() if not self.is_known(ref)}
        self._changed(before.keys() - self.found.keys())
