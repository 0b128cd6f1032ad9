"""What the cluster is to have. This reads only the stored state and revisions."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from addonmgr.core.addon.commands import pause_words
from addonmgr.core.addon.hooks import RUN
from addonmgr.core.addon.pre_hooks import waiting_and_ahead
from addonmgr.core.addon.regenerated import with_new_values
from addonmgr.core.addon.releases import given_up
from addonmgr.core.addon.rollback import renamed, with_policies
from addonmgr.core.addon.state import Release, SetState, Verb, fingerprint
from addonmgr.core.addon.value import Addon
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Manifest, Ref, Rendering, overlaps
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.record import Record
from addonmgr.core.prune.rules import Uninstalled
from addonmgr.engine.addons.wanted import WantedCatalog
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.errors import Fenced, KubeError
from addonmgr.store.documents import NewerFormat
from addonmgr.store.store import Store


class Outdated(Fenced):
    """A write was not sent, because another revision has been taken since it was planned."""


class Running:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.state = SetState()
        """The last one whose revisions have all been read, or found lost."""
        self.addons: dict[str, Addon] = {}
        self.catalog = Catalog(store.client.namespace)
        """These two are enforced."""
        self.wanted: dict[str, Addon] = {}
        self.wanted_catalog = WantedCatalog(self.catalog, Catalog(store.client.namespace))
        """Directories are compared with these two, which differ only by rollbacks."""
        self.lost: set[str] = set()
        """The addons whose revision is missing or corrupt."""
        self.hooks: set[Ref] = set()
        self.departed: set[str] = set()
        """The addons that were removed or renamed, until the history has been told."""
        self.covers = settings.covers
        self._settings = settings
        self._store = store
        self._gates: dict[Ref, str] = {}
        """For each object, the event whose hooks its new manifest waits for."""
        self._foundations: dict[str, list[Ref]] = {}
        """By a chart's file, what its pre hooks wait for."""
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
        ids = {id_ for each in state.addons.values() for id_ in (each.wanted_id, each.target_id) if id_}
        ids |= {
            e.id for each in state.addons.values() if each.awaits_dry_run and (e := each.stored(each.running))
        }
        values = {id_: value for id_ in ids if (value := revisions.get(id_))}
        if not all(map(revisions.is_lost, ids - values.keys())):
            return [], [], set()
        old, before, self._read = self.state, self.addons, version
        self.state = state
        more, changed, rewanted = self._take(values)
        lost = {name for name, each in state.addons.items() if each.target and name not in self.addons}
        names = more | {n for n in {*old.addons, *state.addons} if old.addon(n) is not state.addon(n)}
        self.departed = (self.departed | before.keys()) - self.addons.keys() - lost
        names, self.lost = names | (lost ^ self.lost), lost
        self._with_charts = [addon for addon in self.addons.values() if addon.charts]
        hooks = (hook for addon in self._with_charts for hook in addon.hooks if hook.events & RUN)
        self.hooks = {self.catalog.locate(hook.manifest) for hook in hooks}
        others = {*rewanted, *(old.dropped ^ state.dropped), *self._move_gates()}
        for name in names:
            if state.addon(name).command not in (None, old.addon(name).command) or (
                state.addon(name).pause != old.addon(name).pause
            ):
                changed += self._objects_of(name)
        return changed, sorted(others.difference(changed)), names

    def _take(self, values: dict[str, Addon]) -> tuple[set[str], list[Ref], list[Ref]]:
        """Returns the addons that have changed, their enforced objects, and those that are only wanted."""
        addons, catalog, before = self.state.addons, self.wanted_catalog, self.addons
        was_aside = {name: self.wanted[name] for name in catalog.rolled_back if name in self.wanted}
        self.wanted = {name: values[e.wanted_id] for name, e in addons.items() if e.wanted_id in values}
        catalog.rolled_back = held = {name for name, each in addons.items() if each.rollback}
        aside = {name: each for name, each in self.wanted.items() if name in held}
        names, rewanted = _update(catalog.set_aside, was_aside, aside)
        # What a rollback may run depends on what the other addons want, so those come first.
        usual = {name: each for name, each in self.wanted.items() if name not in held}
        first = usual | {name: before[name] for name in held if name in before}
        more, changed = _update(self.catalog, before, first)
        back = ((name, values.get(addons[name].target_id)) for name in sorted(held))
        self.addons = usual | {name: self._without_others(name, value) for name, value in back if value}
        last, also = _update(self.catalog, first, self.addons)
        return names | more | last, changed + also, rewanted

    def in_effect(self, name: str) -> Addon | None:
        """What the objects are kept to. Nothing of a revision counts until its dry run has passed."""
        addon = self.state.addon(name)
        stored = addon.stored(addon.running) if addon.awaits_dry_run else None
        value = self._store.revisions.get(stored.id) if stored else None
        ran = filter(None, (self._store.revisions.loaded.get(e.id) for e in addon.revisions if e.has_run))
        return renamed(with_new_values(value, ran), name) if value else self.addons.get(name)

    def _without_others(self, name: str, value: Addon) -> Addon:
        """A rollback takes no object from another addon."""
        value, wanted = renamed(value, name), self.wanted_catalog
        own = [
            e for e in value.objects if all(c.addon == name for c in wanted.claims(self.catalog.locate(e)))
        ]
        value = replace(value, objects=tuple(own))
        value = with_policies(value, self.wanted[name], self.catalog.locate) if name in self.wanted else value
        return before if (before := self.addons.get(name)) == value and before else value

    def records_of(self, name: str) -> dict[Ref, Record]:
        return {ref: e for ref, e in self._store.inventory.records().items() if self.addon_of(e) == name}

    def _objects_of(self, name: str) -> list[Ref]:
        own = map(self.catalog.locate, self.addons[name].objects if name in self.addons else ())
        return sorted({*self.records_of(name), *own})

    def restored(self) -> Iterator[Ref]:
        """The objects that were dropped, and that a rollback runs."""
        return (ref for ref in self.state.dropped if ref in self.catalog and ref not in self.wanted_catalog)

    def undone_by(self, ref: Ref) -> str:
        """The addon that wants this object, if a rollback of that is why it does not run."""
        claims = () if ref in self.catalog else self.wanted_catalog.set_aside.claims(ref)
        return next((each.addon for each in claims if each.addon not in self.lost), "")

    def is_dropped(self, ref: Ref) -> bool:
        return ref not in self.catalog and (ref in self.state.dropped or bool(self.undone_by(ref)))

    def pause_of(self, name: str) -> str:
        """Why nothing of an addon is written. `rollback` writes a paused one, and nothing else does."""
        settings, pause = self._settings, self.state.addon(name).pause
        if not settings.covers(name):
            return f"only {settings.only} is being synced"
        is_overruled = settings.request and settings.request.verb is Verb.ROLLBACK
        return pause_words(name, pause) if pause and not is_overruled else ""

    def pause_for(self, want: Desired) -> str:
        """An object that moves out of a paused addon, or is shared with one, stays paused."""
        record = self._store.inventory.get(want.ref)
        others = [each.addon for each in self.catalog.claims(want.ref)] + (
            [self.addon_of(record)] if record else []
        )
        paused = (name for name in others if name != want.manifest.addon and self.state.addon(name).pause)
        return self.pause_of(next(paused, want.manifest.addon))

    def dependencies(self, manifest: Manifest) -> tuple[str, ...]:
        return () if self.state.addon(manifest.addon).is_return else manifest.policy.depends_on

    def needs(self, name: str) -> set[str]:
        """The addons that this one depends on, directly or not."""
        found: set[str] = set()
        todo = [name]
        while todo:
            objects = addon.objects if (addon := self.addons.get(todo.pop())) else ()
            folders = {folder for each in objects for folder in each.policy.depends_on}
            todo += (new := {other for folder in folders for other in self.around(folder)} - found)
            found |= new
        return found

    def uninstalled(self) -> dict[str, list[Uninstalled]]:
        running = {chart.release for addon in self._with_charts for chart in addon.charts}
        found: dict[str, list[Uninstalled]] = {}
        for id_, release in self.state.releases.items():
            hooks = release.pre_delete, release.post_delete, given_up(release)
            if any(hooks) and id_ not in running:
                name = self.state.name_now(release.addon)
                chart = Uninstalled(id_, not self.state.addon(name).target, *hooks)
                found[name] = [*found.get(name, ()), chart]
        return found

    def releases(self) -> Iterator[tuple[Addon, Rendering, Release]]:
        return ((addon, *each) for addon in self._with_charts for each in self.releases_of(addon))

    def releases_of(self, addon: Addon) -> list[tuple[Rendering, Release]]:
        found = ((chart, self.state.releases.get(chart.release)) for chart in addon.charts)
        return [(chart, release) for chart, release in found if release and release.key == chart.key]

    def _move_gates(self) -> Iterator[Ref]:
        """A preview runs no hook, so only `status` shows the wait for one, once that has begun."""
        purpose, old, unstarted = self._settings.purpose, self._gates, self._unstarted
        self._gates, self._foundations, self._unstarted = {}, {}, set()
        for addon, chart, release in self.releases():
            is_shown = not self._settings.preview or (purpose is Purpose.STATUS and release.attempt)
            if release.awaits_pre_hooks:
                event = release.events[0]
                waiting, self._foundations[chart.file] = waiting_and_ahead(
                    addon, chart, event, self.catalog.locate, self._has_been_applied
                )
            if release.awaits_pre_hooks and is_shown:
                self._gates |= dict.fromkeys(waiting, event)
                self._unstarted.add(addon.name)
        self._unstarted.update(
            name
            for name, each in self.state.addons.items()
            if not each.has_started and (self.awaits_dry_run(name) or not self._settings.preview)
        )
        yield from old.keys() ^ self._gates.keys()
        if unstarted != self._unstarted:
            yield from self.state.dropped
            for name in unstarted ^ self._unstarted:
                yield from self._objects_of(name) if self.state.addon(name).rollback else ()

    def _has_been_applied(self, ref: Ref) -> bool:
        record = self._store.inventory.get(ref)
        return bool(record and record.digest)

    def refs_of(self, path: str) -> Iterator[Ref]:
        return (ref for ref, manifest in self.catalog.below(path.rpartition("/")[0]) if manifest.file == path)

    def foundations(self, chart: Rendering) -> list[Ref]:
        return self._foundations.get(chart.file, [])

    def gate(self, manifest: Manifest) -> Block | None:
        """Why a new manifest has to wait."""
        if self._gates and (event := self._gates.get(self.catalog.locate(manifest))):
            return Block(BlockKind.HOOK, f"its chart's {event} hooks have not passed")
        return None

    def awaits_dry_run(self, addon: str) -> bool:
        """`diff` shows each change, whatever becomes of the others."""
        return self.state.addon(addon).awaits_dry_run and self._settings.purpose is not Purpose.DIFF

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
        return self.is_dropped(ref) or fingerprint(ref) in self.state.addon(self.addon_of(record)).added

    def around(self, folder: str) -> list[str]:
        return [name for name in self.state.addons if overlaps(name, folder)]

    def has_been_healthy(self, folder: str) -> bool:
        addons = map(self.state.addon, self.around(folder))
        return all(each.was_healthy for addon in addons if (each := addon.stored(addon.target)))

    def last_applied(self, ref: Ref, record: Record) -> tuple[bool, Manifest | None]:
        """Whether the stored revisions have been searched yet, and the manifest that the object has."""
        revisions, state = self._store.revisions, self.state.addon(self.addon_of(record))
        stored = (self._store.state.stored or self.state).addon(record.addon)
        if self._store.state_error and state.serial != stored.serial:
            # Another process may have applied a later one, and could not record that either.
            return True, None
        ids = [each.id for each in reversed(state.revisions)]
        for addon in filter(None, map(revisions.loaded.get, ids)):
            if manifest := addon.applied_as(ref, record.digest):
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


def _update(catalog: Catalog, old: dict[str, Addon], new: dict[str, Addon]) -> tuple[set[str], list[Ref]]:
    """Returns the addons and the objects that have changed."""
    names = {name for name in {*old, *new} if old.get(name) is not new.get(name)}
    return names, catalog.update({name: new[name].objects if name in new else () for name in names})
