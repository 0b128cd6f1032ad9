"""Asks the cluster whether an object that exists is someone else's. This runs on a worker thread."""

from dataclasses import dataclass

from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.live import Live
from addonmgr.engine.settings import Settings
from addonmgr.kube.errors import KubeError
from addonmgr.store.store import Store


@dataclass
class Holders:
    settings: Settings
    store: Store
    want: Desired

    def respect(self, live: Live) -> None:
        """Raises if the object must not be taken."""
        if live.set_name == self.settings.me.set_name:
            return
        if live.set_name and self.store.inventory.held_by(live.set_name, self.want.ref, live.uid):
            error = KubeError(
                f"set {live.set_name} holds it; remove it from one of the two directories, "
                f"or pass --name {live.set_name} if this is that set's directory, moved"
            )
            # No event comes when the other set lets go, so the daemon has to keep asking.
            error.permanent, error.retry_after = not self.settings.daemon, 2.0
            raise error
