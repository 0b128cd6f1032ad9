"""When what the set stores is loaded and saved."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from addonmgr.core.addon.state import AddonState, Copy, SetState
from addonmgr.core.model import Json, Problem
from addonmgr.core.token_bucket import TokenBuckets
from addonmgr.engine.cluster.discovery import Discovery
from addonmgr.engine.cluster.presence import Presence
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.settings import Settings
from addonmgr.kube.errors import KubeError
from addonmgr.store import format1, leases
from addonmgr.store.documents import NewerFormat
from addonmgr.store.leases import Unsaved
from addonmgr.store.state import PATIENCE
from addonmgr.store.store import Store

SAVE_EVERY = 10.0
"""During a bulk apply. Otherwise the inventory is saved at once."""
BURST, BYTES_A_SECOND = 32_000_000, 250_000
"""A daemon stores no more, since etcd keeps each version until a compaction, for up to 10 minutes."""
_LONG_PATIENCE = 15.0


class Persistence:
    def __init__(
        self, settings: Settings, store: Store, watches: Watches, presence: Presence, discovery: Discovery
    ) -> None:
        self._settings, self._store, self._presence, self._discovery = settings, store, presence, discovery
        self._scheduler = scheduler = watches.scheduler
        self._loaded, self._must_list, self._active = False, True, False
        self._is_in_doubt = False
        self._load = Background(scheduler, self._read, self._take_load)
        self._save = Background(scheduler, store.inventory.save)
        self._commit = Background(scheduler, self._write_state, self._take_commit)
        self._clean = Background(scheduler, self._clean_up)
        self._change = SetState(), SetState()
        """The state that a change was decided on, and that with the change."""
        self._garbage: tuple[list[str], dict[str, str], bool] = [], {}, False
        self._cleaned: object = None
        self._failing_since = math.inf
        self._saved_at = 0.0
        self._budget, self._charged, self._paced_until = TokenBuckets(BURST, 1 / BYTES_A_SECOND), 0, -math.inf
        self._is_news, self._read_version = False, -1
        documents = store.documents
        self._watch = watches.start(documents.path, documents.selector, self) if settings.daemon else None
        self._load.ask()

    @property
    def ready(self) -> bool:
        return self._loaded and not (self._load.error and self._load.error.permanent)

    @property
    def error(self) -> KubeError | None:
        """Why it is not ready."""
        error = None if self.ready else self._load.error
        return KubeError(f"the inventory cannot be read: {error}") if error and not error.permanent else error

    @property
    def is_loading(self) -> bool:
        return self._load.running

    @property
    def is_catching_up(self) -> bool:
        return self._is_in_doubt and not self._load.error

    @property
    def is_committing(self) -> bool:
        return self._commit.running

    @property
    def saved(self) -> bool:
        inventory = self._store.inventory
        is_cleaning = any(each.pending and not each.error for each in (self._clean, self._load))
        return not (
            self._commit.pending
            or is_cleaning
            or (inventory.is_writer and (inventory.unsaved or self._save.running))
        )

    @property
    def due(self) -> float:
        saves = self._save.due if self._store.inventory.is_writer else math.inf
        return min(self._load.due, min(saves, self._commit.due, self._clean.due) if self.ready else math.inf)

    def problems(self) -> Iterator[Problem]:
        store = self._store
        if error := store.write_error:
            remedy = "" if self._active else "; if files here mend that, run `addonmgr sync` here"
            yield Problem("", 0, error + remedy)
        if self._scheduler.now() < self._paced_until + 60:
            yield Problem("", 0, "files change so often that each change waits to be stored", error=False)
        for corruption in filter(None, (store.inventory.corruption, store.state.corruption)):
            yield Problem("", 0, corruption, error=False)

    def begin(self, *, active: bool) -> None:
        """A node that has only followed starts from what is stored now."""
        store = self._store
        self._active, store.inventory.is_writer = active, active and not self._settings.preview
        if active:
            self._loaded = False
            self.reload()
        else:
            store.state.discard()

    def reload(self) -> None:
        self._must_list = True
        self._load.ask()

    def catch_up(self) -> None:
        """The records and the state disagree. Either may be the older, so decisions wait for both."""
        self._is_in_doubt = True
        self.reload()

    def resync(self) -> None:
        store = self._store
        store.inventory.corruption = store.state.corruption = ""
        self._cleaned = None
        self.reload()

    def close(self) -> None:
        if self._watch:
            self._watch.stop()

    def offer(self, base: SetState, new: SetState) -> None:
        """Has `new` stored in place of `base`. Only a leader or `sync` stores a set's first state."""
        store, state = self._store, self._store.state
        if self._settings.preview:
            if new is not base:
                state.adopt(base, new)
        elif self._active or base.generation:
            self._change = base, new
            is_owed = not state.is_saved and bool(new.addons or self._settings.daemon)
            is_news, self._is_news = self._is_news or store.revisions.version != self._read_version, False
            self._read_version = store.revisions.version
            if new is not base or is_owed or (is_news and store.revisions.unstored(new.revision_ids)):
                self._commit.ask(self._budget.due(self) if self._settings.daemon else 0.0)

    def step(self, now: float, *, in_bulk: bool) -> None:
        store, inventory = self._store, self._store.inventory
        if store.revisions.asked and not self._load.pending:
            self._load.ask()
        self._load.step(now)
        if not in_bulk or not self._saved_at:
            self._saved_at = now
        if not self.ready:
            return
        self._commit.step(now)
        if inventory.is_writer:
            overdue = not in_bulk or now > self._saved_at + SAVE_EVERY
            if overdue and not self._save.running and (inventory.unsaved or inventory.write_error):
                self._saved_at = now
                self._save.ask()
            self._save.step(now)
        if not (in_bulk or self._settings.preview or self._commit.pending or self._clean.pending):
            self._collect()
        self._clean.step(now)

    def _read(self) -> None:
        """On a worker thread."""
        afresh, self._must_list = self._must_list, False
        try:
            creates = self._store.inventory.is_writer
            self._store.load(afresh=afresh, creates=creates, has_lease=self._settings.daemon)
            self._store.check_formats()
        except KubeError:
            self._must_list = True
            raise

    def _take_load(self, _nothing: None) -> None:
        self._loaded, self._is_news = self._loaded or not self._load.pending, True
        self._is_in_doubt &= self._must_list

    def _write_state(self) -> None:
        """On a worker thread. While Secrets are refused, a leader or `sync` keeps the change in memory."""
        (base, new), store, started = self._change, self._store, self._scheduler.now()
        try:
            store.state.save(base, new, _LONG_PATIENCE if store.state_error else PATIENCE)
        except KubeError as error:
            self._failing_since = min(self._failing_since, started)
            if self._scheduler.now() >= self._failing_since + PATIENCE and not isinstance(error, NewerFormat):
                store.state_error = f"the inventory cannot be written: {error}"
                if (
                    self._active
                    and new is not base
                    and store.state.state is base
                    and store.client.may_write()
                ):
                    self._presence.announce(self._unsaved(new))
                    store.state.adopt(base, new)
            raise

    def _unsaved(self, new: SetState) -> dict[str, Unsaved]:
        stored = self._store.state.stored or SetState()
        names = {new.name_now(name): name for name in stored.addons}
        # Under the names that the other nodes know.
        addons = {names.get(name, name): addon for name, addon in new.addons.items()}
        notes = {name: self._note(stored.addon(name), addon) for name, addon in addons.items()}
        return {name: note for name, note in notes.items() if note and not self._store.is_migrating}

    def _note(self, old: AddonState, new: AddonState) -> Unsaved | None:
        """A command that leaves the same revision running, as a pause does, has nothing to be undone."""
        node, is_same = self._settings.me.node, (old.wanted, old.target) == (new.wanted, new.target)
        if new.serial <= old.serial or (is_same and new.command not in (None, old.command)):
            return None
        is_command = new.rollback not in (None, old.rollback) or not self._settings.has_files
        return Unsaved(node, old.serial, new.copies.get(node, Copy()).files, is_command)

    def _take_commit(self, _nothing: None) -> None:
        store, now = self._store, self._scheduler.now()
        spent, self._charged = store.documents.bytes_written - self._charged, store.documents.bytes_written
        self._budget.spend(self, now, spent)
        if self._settings.daemon and self._budget.due(self) > now:
            self._paced_until = self._budget.due(self)
        store.state_error, self._failing_since = "", math.inf
        self._is_news = True
        store.is_migrating &= not store.state.state.generation

    def _collect(self) -> None:
        store, state = self._store, self._store.state.state
        ends_migration = (
            self._active and format1.KEY in store.documents.listed and not store.inventory.unsaved
        )
        if store.state.is_saved and self._cleaned != (
            seen := (state.generation, ends_migration, self._active)
        ):
            self._cleaned = seen
            store.revisions.forget(state.revision_ids)
            leftovers = self._presence.leftovers(state) if self._active else {}
            self._garbage = store.garbage(state, leading=self._active), leftovers, ends_migration
            if any(self._garbage):
                self._clean.ask()

    def _clean_up(self) -> None:
        """On a worker thread. What it fails to delete is found again at the next resync."""
        documents, leftovers, ends_migration = self._garbage
        with suppress(KubeError):
            self._store.clean_up(documents, ends_migration=ends_migration)
            for name, version in leftovers.items():
                leases.delete(self._store.client, name, version)

    def listed(self, objects: Iterator[Json]) -> None:
        list(objects)
        self._scheduler.post(self.reload)

    def changed(self, obj: Json, deleted: bool) -> None:
        self._scheduler.post(partial(self._see, obj["metadata"], deleted))

    def failed(self, _error: KubeError) -> None:
        self._scheduler.post(self._discovery.refresh)

    def _see(self, metadata: Json, deleted: bool) -> None:
        documents = self._store.documents
        name = documents.name_of(metadata)
        if documents.version(name) != ("" if deleted else metadata["resourceVersion"]):
            documents.note(name, None if deleted else metadata)
            self._load.ask()
