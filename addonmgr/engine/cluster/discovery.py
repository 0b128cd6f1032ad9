"""What must be known before anything is decided: the kinds served, and the inventory."""

import math
from collections.abc import Callable, Iterator

from addonmgr.core.model import Json, Problem, Ref
from addonmgr.core.shard import INVENTORY_NAMESPACE
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.mailbox import Chore, Mailbox
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served, discover
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import SECRETS
from addonmgr.kube.watch import Watch

SAVE_EVERY = 10.0
"""During a bulk apply. Otherwise the inventory is saved at once."""


class Link:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        mailbox: Mailbox,
        discovered: Callable[[Served, bool], None],
        records_changed: Callable[[list[Ref]], None],
    ) -> None:
        self.served = Served()
        self.loaded = False
        self.inventory = Inventory(
            client, settings.me.set_name, lambda refs: mailbox.post(lambda: records_changed(refs))
        )
        self._client = client
        self._mailbox = mailbox
        self._discovered = discovered
        self._was_out = False
        self._discovered_at = self._saved_at = 0.0
        self._discovery = Chore(mailbox, self._discover, self._take_discovery)
        self._load = Chore(mailbox, self.inventory.load, self._take_load)
        self._save = Chore(mailbox, self.inventory.save)
        self._saving = False
        self._watch = None
        if settings.daemon:
            path = SECRETS.path(INVENTORY_NAMESPACE)
            self._watch = Watch(client, path, self.inventory.selector, self, follow=True)
            mailbox.spawn(self._watch.run)
        self.refresh()

    @property
    def outage(self) -> KubeError | None:
        """Why nothing can be sent. Discovery is the one request that keeps trying meanwhile."""
        error = self._discovery.error
        is_partial = self.served.kinds and isinstance(error, Refused) and error.status != 401
        return None if is_partial else error

    @property
    def obstacle(self) -> KubeError | None:
        return self.inventory.refusal or self.outage or (None if self.loaded else self._load.error)

    @property
    def ready(self) -> bool:
        return bool(self.loaded and self.served.kinds and not self.inventory.refusal)

    @property
    def settled(self) -> bool:
        return not (self._saving and (self.inventory.unsaved or self._save.running))

    @property
    def due(self) -> float:
        return min(
            self._discovery.due, self._load.due, self._save.due if self._saving and self.ready else math.inf
        )

    def problems(self) -> list[Problem]:
        inventory = self.inventory
        if error := self.obstacle:
            unread = error is self._load.error and not error.permanent
            return [Problem("", 0, f"the inventory cannot be read: {error}" if unread else str(error))]
        problems = [Problem("", 0, inventory.write_error)] if inventory.write_error else []
        return problems + (
            [Problem("", 0, inventory.corruption, error=False)] if inventory.corruption else []
        )

    def refresh(self) -> None:
        self._discovery.ask()
        self._load.ask()

    def rediscover(self, spacing: float = 1.0) -> None:
        self._discovery.ask(self._discovered_at + spacing)

    def begin(self, *, saving: bool) -> None:
        """A node that has only followed starts from what is stored now."""
        self._saving = self.inventory.restores = saving
        if self.loaded:
            self.loaded = False
            self.refresh()

    def end(self) -> None:
        self._saving = self.inventory.restores = False

    def step(self, now: float, *, in_bulk: bool) -> None:
        self._was_out |= bool(self.outage)
        if self._discovery.due <= now:
            self._discovered_at = now
        self._discovery.step(now)
        self._load.step(now)
        if not in_bulk or not self._saved_at:
            self._saved_at = now
        if self._saving and self.ready:
            overdue = not in_bulk or now > self._saved_at + SAVE_EVERY
            if overdue and not self._save.running and (self.inventory.unsaved or self.inventory.write_error):
                self._saved_at = now
                self._save.ask()
            self._save.step(now)

    def close(self) -> None:
        if self._watch:
            self._watch.stop()

    def _discover(self) -> Served:
        self._client.reconnect_if_changed()
        return discover(self._client)

    def _take_discovery(self, served: Served) -> None:
        recovered, self._was_out = self._was_out, False
        if recovered or served != self.served:
            self.served = served
            self._discovered(served, recovered)

    def _take_load(self, _nothing: None) -> None:
        self.loaded = self.loaded or not self._load.pending

    def listed(self, objects: Iterator[Json]) -> None:
        list(objects)
        self._mailbox.post(self._load.ask)

    def changed(self, obj: Json, deleted: bool) -> None:
        if deleted or not self.inventory.knows(obj["metadata"]):
            self._mailbox.post(self._load.ask)

    def failed(self, error: KubeError) -> None:
        self._mailbox.post(self.rediscover)
