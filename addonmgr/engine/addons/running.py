"""What the cluster is to have. This reads only the stored state and revisions."""

from collections.abc import Callable, Iterator

from addonmgr.core.addon.state import Release, SetState, fingerprint
from addonmgr.core.addon.value import Addon
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Manifest, Ref, Rendering, overlaps
from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.order import is_foundation
from addonmgr.core.object.record import Record
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.errors import Fenced, KubeError
from addonmgr.store.documents import NewerFormat
from addonmgr.store.store import Store


class Outdated(Fenced):
    """A write was not sent, because another revision has been taken since it was planned."""


class Running:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.state = SetState()
        """The last one whose wanted revisions have all been read, or found lost."""
        self.addons: dict[str, Addon] = {}
        """The wanted revisions."""
        self.catalog = Catalog(store.client.namespace)
        self.lost: set[str] = set()
        """The addons whose wanted revision is missing or corrupt."""
        self.hooks: set[Ref] = set()
        self.departed: set[str] = set()
        """The addons that were removed or renamed, until the history has been told."""
        self._settings = settings
        self._store = store
        self._gates: dict[str, str] = {}
        """By a chart's file, the event whose hooks its new manifests wait for."""
        self._unstarted: set[str] = set()
        self._with_charts: list[Addon] = []
        self._read = -1

    @property
    def is_current(self) -> bool:
        return self.state is self._store.state.state

    def follow(self) -> tuple[list[Ref], list[Ref], set[str]]:
        """The objects that are wanted differently, those that may act differently, and the changed addons."""
        state, revisions = self._store.state.state, self._store.revisions
        if state is self.state and revisions.version == self._read:
            return [], [], set()
        version = revisions.version
        values = {name: revisions.get(each.wanted_id) for name, each in state.addons.items() if each.wanted}
        lost = {name for name, value in values.items() if not value}
        if not all(revisions.is_lost(state.addon(name).wanted_id) for name in lost):
            return [], [], set()
        old, before, self._read = self.state, self.addons, version
        self.state, self.addons = state, {name: value for name, value in values.items() if value}
        names = {name for name in {*before, *self.addons} if before.get(name) is not self.addons.get(name)}
        changed = self.catalog.update({n: self.addons[n].objects if n in self.addons else () for n in names})
        names |= {name for name in {*old.addons, *state.addons} if old.addon(name) is not state.addon(name)}
        self.departed = (self.departed | before.keys()) - self.addons.keys() - lost
        names, self.lost = names | (lost ^ self.lost), lost
        self._with_charts = [addon for addon in self.addons.values() if addon.charts]
        self.hooks = {self.catalog.locate(h.manifest) for addon in self._with_charts for h in addon.hooks}
        return changed, [*(old.dropped ^ state.dropped), *self._move_gates()], names

    def releases(self) -> Iterator[tuple[Addon, Rendering, Release]]:
        return ((addon, *each) for addon in self._with_charts for each in self.releases_of(addon))

    def releases_of(self, addon: Addon) -> list[tuple[Rendering, Release]]:
        found = ((chart, self.state.releases.get(chart.release)) for chart in addon.charts)
        return [(chart, release) for chart, release in found if release and release.key == chart.key]

    def _move_gates(self) -> Iterator[Ref]:
        """A preview runs no hook, so only `status` shows the wait for one, once that has begun."""
        purpose, old, unstarted = self._settings.purpose, self._gates, self._unstarted
        self._gates, self._unstarted = {}, set()
        for addon, chart, release in self.releases():
            is_shown = not self._settings.preview or (purpose is Purpose.STATUS and release.attempt)
            if release.awaits_pre_hooks and is_shown:
                self._gates[chart.file] = release.events[0]
                self._unstarted.add(addon.name)
        if not self._settings.preview:
            self._unstarted.update(n for n, each in self.state.addons.items() if each.running != each.wanted)
        for path in old.keys() ^ self._gates.keys():
            yield from self.refs_of(path)
        yield from self.state.dropped if unstarted != self._unstarted else ()

    def refs_of(self, path: str) -> Iterator[Ref]:
        return (ref for ref, manifest in self.catalog.below(path.rpartition("/")[0]) if manifest.file == path)

    def gate(self, manifest: Manifest) -> Block | None:
        """Why a new manifest has to wait."""
        if (event := self._gates.get(manifest.file)) and not is_foundation(manifest.group_kind):
            return Block(BlockKind.HOOK, f"its chart's {event} hooks have not passed")
        return None

    def has_started(self, addon: str) -> bool:
        """Until then, what the upgrade drops is still repaired."""
        return addon not in self._unstarted

    def addon_of(self, record: Record) -> str:
        return self.state.name_now(record.addon)

    def is_leaving(self, ref: Ref, record: Record) -> bool:
        """By the state. A record alone may be one that another process has just pruned."""
        return self._is_noted(ref, record) and not record.released and ref not in self.hooks

    def is_unexplained(self, ref: Ref) -> bool:
        """It has a record, and the state knows nothing of it."""
        record = None if ref in self.catalog or ref in self.hooks else self._store.inventory.get(ref)
        return bool(record and not self._is_noted(ref, record))

    def _is_noted(self, ref: Ref, record: Record) -> bool:
        return ref in self.state.dropped or fingerprint(ref) in self.state.addon(self.addon_of(record)).added

    def around(self, folder: str) -> list[str]:
        return [name for name in self.state.addons if overlaps(name, folder)]

    def last_applied(self, ref: Ref, record: Record) -> tuple[bool, Manifest | None]:
        """Whether the stored revisions have been searched yet, and the manifest that the object has."""
        revisions, state = self._store.revisions, self.state.addon(self.addon_of(record))
        stored = (self._store.state.stored or self.state).addon(record.addon)
        if self._store.state_error and state.serial != stored.serial:
            # Another process may have applied a later one, and could not record that either.
            return True, None
        ids = [each.id for each in reversed(state.revisions)]
        for addon in filter(None, map(revisions.loaded.get, ids)):
            if manifest := addon.find(record.digest, ref.namespace):
                return True, manifest
        unread = [id_ for id_ in ids if not revisions.get(id_) and not revisions.is_lost(id_)]
        return not unread, None

    def check(self, addon: str, ref: Ref, *, deletes: bool = False) -> Callable[[float], None]:
        """For a worker thread, before it writes: raises Outdated if the cluster has moved on since this plan.

        An apply goes ahead if that cannot be told, because it may be what mends the cause.
        """
        store, planned = self._store.state, self.state

        def check(since: float) -> None:
            try:
                if not self._settings.preview and (deletes or not self._store.write_error):
                    store.verify(since)
            except KubeError as error:
                if deletes or isinstance(error, NewerFormat):
                    raise
            now = store.state
            is_same = now is planned or _stage(now, addon) == _stage(planned, addon)
            if not is_same or (ref in now.dropped) != (ref in planned.dropped):
                raise Outdated("another revision has been taken")

        return check


def _stage(state: SetState, name: str) -> tuple[object, ...]:
    """What decides which manifests an addon's objects are to have."""
    addon, releases = state.addon(name), state.releases.values()
    return addon.serial, addon.running, [each.awaits_pre_hooks for each in releases if each.addon == name]
