"""`dependsOn`: new manifests wait here until the folders that they depend on are applied and healthy."""

from collections.abc import Iterator
from functools import cache

from addonmgr.core.catalog import Desired
from addonmgr.core.health import Condition
from addonmgr.core.model import Ref, within
from addonmgr.core.outcome import State
from addonmgr.engine.workshop import Workshop

_PRESENT = (State.SYNCED, State.CUSTOMISED, State.DRIFTED)
_LEFT_AS_IT_IS = (State.PAUSED, State.STALE)


class Gates:
    def __init__(self, shop: Workshop) -> None:
        self.waiting: set[Ref] = set()
        self._shop = shop
        self._checked_at = -1

    @property
    def are_checked(self) -> bool:
        return not self.waiting or self._checked_at == self._shop.ledger.revision

    def recheck(self) -> None:
        self._checked_at = -1

    def check(self) -> Iterator[tuple[Desired, str]]:
        """Each waiting object, with what blocks it. One that nothing blocks waits no longer."""
        shop, obstacle = self._shop, cache(self._obstacle)
        self._checked_at = shop.ledger.revision
        for ref in list(self.waiting):
            if ref not in shop.queue.running and (want := shop.catalog.desired(ref)):
                blocker = next(filter(None, map(obstacle, want.manifest.policy.depends_on)), "")
                if not blocker:
                    self.waiting.discard(ref)
                yield want, blocker

    def _obstacle(self, folder: str) -> str:
        catalog = self._shop.catalog
        for path, file in catalog.files.items():
            if within(path, folder) and (file.unreadable or any(problem.error for problem in file.problems)):
                return f"it depends on {folder}, where {path} has an error"
        for want in filter(None, map(catalog.desired, catalog.refs_in(folder))):
            if lack := self._lack(want):
                return f"it depends on {folder}, where {want.ref} {lack}"
        return ""

    def _lack(self, want: Desired) -> str:
        outcome, record = self._shop.ledger.outcomes.get(want.ref), self._shop.link.inventory.get(want.ref)
        if outcome and outcome.state is State.SKIPPED:
            return ""
        # The outcome alone may be that of the manifest before.
        is_current = record and record.digest == want.manifest.digest
        if not (
            outcome
            and outcome.health
            and (outcome.state in _LEFT_AS_IT_IS or (is_current and outcome.state in _PRESENT))
        ):
            return "is not applied"
        return (
            ""
            if outcome.health.condition is Condition.HEALTHY
            else f"is not healthy: {outcome.health.message}"
        )
