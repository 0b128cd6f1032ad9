"""What the planning of applies and the planning of prunes share."""

from dataclasses import dataclass

from addonmgr.core.catalog import Catalog
from addonmgr.core.model import Ref
from addonmgr.core.outcome import Outcome
from addonmgr.core.pacing import Pacing
from addonmgr.engine.cluster.cache import Mirror
from addonmgr.engine.cluster.discovery import Link
from addonmgr.engine.outcomes import Ledger
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import Client


@dataclass(frozen=True)
class Workshop:
    """For the deciding thread. Of these, tasks get only the settings, the client and the inventory."""

    settings: Settings
    client: Client
    catalog: Catalog
    link: Link
    mirror: Mirror
    queue: Queue
    pacing: Pacing
    ledger: Ledger

    def conclude(self, outcome: Outcome) -> None:
        """There is nothing to send for this object."""
        self.queue.cancel(outcome.ref)
        self.pacing.succeeded(outcome.ref)
        self.ledger.enter(outcome)

    def let_go(self, ref: Ref) -> None:
        """Neither the directory nor the inventory has it any more."""
        self.queue.cancel(ref)
        self.pacing.forget(ref)
        self.mirror.drop(ref)
        self.ledger.drop(ref)
