"""When the inventory is loaded and saved."""

import math

from addonmgr.core.model import Problem
from addonmgr.core.shard import INVENTORY_NAMESPACE
from addonmgr.engine.cluster.discovery import Discovery
from addonmgr.engine.cluster.watches import Trigger, Watches
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import SECRETS
from addonmgr.kube.watch import Watch

SAVE_EVERY = 10.0
"""During a bulk apply. Otherwise the inventory is saved at once."""


class Persistence:
    def __init__(self, inventory: Inventory, scheduler: Scheduler) -> None:
        self._loaded = False
        self._inventory = inventory
        self._load = Background(scheduler, inventory.load, self._take_load)
        self._save = Background(scheduler, inventory.save)
        self._saved_at = 0.0
        self.reload = self._load.ask
        self.reload()

    def watch(self, watches: Watches, discovery: Discovery) -> Watch:
        trigger = Trigger(
            watches.scheduler, self._inventory.knows, self.reload, lambda _: discovery.refresh()
        )
        return watches.start(SECRETS.path(INVENTORY_NAMESPACE), self._inventory.selector, trigger)

    @property
    def ready(self) -> bool:
        return self._loaded and not self._inventory.refusal

    @property
    def error(self) -> KubeError | None:
        """Why it is not ready."""
        error = self._inventory.refusal or (None if self._loaded else self._load.error)
        return KubeError(f"the inventory cannot be read: {error}") if error and not error.permanent else error

    @property
    def saved(self) -> bool:
        return not (self._inventory.is_writer and (self._inventory.unsaved or self._save.running))

    @property
    def due(self) -> float:
        return min(self._load.due, self._save.due if self._inventory.is_writer and self.ready else math.inf)

    def problems(self) -> list[Problem]:
        found = ((self._inventory.write_error, True), (self._inventory.corruption, False))
        return [Problem("", 0, message, is_error) for message, is_error in found if message]

    def begin(self, *, writing: bool) -> None:
        """A node that has only followed starts from what is stored now."""
        self._inventory.is_writer, self._loaded = writing, False
        self.reload()

    def step(self, now: float, *, in_bulk: bool) -> None:
        inventory = self._inventory
        self._load.step(now)
        if not in_bulk or not self._saved_at:
            self._saved_at = now
        if inventory.is_writer and self.ready:
            overdue = not in_bulk or now > self._saved_at + SAVE_EVERY
            if overdue and not self._save.running and (inventory.unsaved or inventory.write_error):
                self._saved_at = now
                self._save.ask()
            self._save.step(now)

    def _take_load(self, _nothing: None) -> None:
        self._loaded = self._loaded or not self._load.pending
