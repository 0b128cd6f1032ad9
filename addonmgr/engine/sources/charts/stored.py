"""Follows the releases that the set has stored, and deletes those that nothing needs any more."""

from collections.abc import Callable, Collection, Iterator

from addonmgr.core.model import Json, Ref
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.settings import Settings
from addonmgr.kube import releases
from addonmgr.kube.errors import KubeError
from addonmgr.kube.watch import Watch


class StoredReleases:
    def __init__(self, settings: Settings, watches: Watches, changed: Callable[[str], None]) -> None:
        self.versions: dict[str, str] = {}
        """By the name of each release's Secret."""
        self._watch: Watch | None = None
        self._is_listing = False
        self._cleanup = Background(watches.scheduler, self._delete_unused)
        self._settings = settings
        self._watches = watches
        self._changed = changed
        self._unused: dict[str, str] = {}
        self._needed: Collection[Ref] = ()

    @property
    def working(self) -> bool:
        return self._is_listing or (self._cleanup.pending and not self._cleanup.error)

    def relist(self) -> None:
        if self._watch:
            self._watch.relist()

    def close(self) -> None:
        if self._watch:
            self._watch.stop()

    def follow(self) -> None:
        if not self._watch and not self._settings.preview:
            selector, self._is_listing = releases.selector(self._settings.me.set_name), True
            self._watch = self._watches.start(
                releases.COLLECTION, selector, self, follow=self._settings.daemon
            )

    def listed(self, objects: Iterator[Json]) -> None:
        found = {obj["metadata"]["name"]: obj["metadata"]["resourceVersion"] for obj in objects}
        self._watches.scheduler.post(lambda: self._take(dict.fromkeys(self.versions, "") | found))

    def changed(self, obj: Json, deleted: bool) -> None:
        found = {obj["metadata"]["name"]: "" if deleted else obj["metadata"]["resourceVersion"]}
        self._watches.scheduler.post(lambda: self._take(found))

    def failed(self, error: KubeError) -> None:
        self._watches.scheduler.post(lambda: self._take({}))

    def _take(self, found: dict[str, str]) -> None:
        news = [name for name, version in found.items() if self.versions.get(name) != version]
        self.versions = {name: version for name, version in (self.versions | found).items() if version}
        self._is_listing = False
        for name in news:
            self._changed(name)

    def mark_unused(self, names: Collection[str], needed: Collection[Ref]) -> None:
        """No chart in the directory has these releases. `needed` may still come from one of them."""
        unused = {name: self.versions[name] for name in names}
        if (unused, needed) != (self._unused, self._needed):
            self._unused, self._needed = unused, needed
            self._cleanup.ask()

    def clean_up(self, now: float) -> None:
        self._cleanup.step(now)

    def _delete_unused(self) -> None:
        me, needed = self._settings.me, self._needed
        for name, version in self._unused.items():
            stored = releases.ReleaseStore(self._watches.client, me.set_name, name)
            stored.load()
            release = stored.release
            # Another node's first install has no objects yet while its hooks run.
            is_starting = not release.current and release.next and release.next.node != me.node
            is_needed = any(ref in needed for each in release.renderings for ref in each.objects)
            if stored.version == version and not (is_starting or is_needed):
                stored.delete()
