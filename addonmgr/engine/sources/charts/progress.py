"""What the charts ask of the rest of the engine: how far it has come with their objects."""

from collections.abc import Iterable
from dataclasses import dataclass

from addonmgr.core.model import SETTINGS_FILE, Ref
from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.order import is_foundation
from addonmgr.core.object.outcome import State
from addonmgr.core.object.record import is_applied
from addonmgr.engine.apply.dependencies import obstacle
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes, Result
from addonmgr.engine.runtime.queue import Queue

_QUIET_TRIES = 5
"""A new CRD takes a moment to be served, which is not worth telling."""


@dataclass(frozen=True)
class Progress:
    catalog: Catalog
    inventory: Inventory
    queue: Queue[Ref, Result]
    outcomes: Outcomes

    def has_existed(self, path: str) -> bool:
        """Whether the set holds a chart's objects already. What an uninstall has left does not count."""
        objects = [ref for ref in self.catalog.refs_of(path) if not is_foundation(ref.group_kind)]
        # A ClusterRole keeps its name when the release moves to another namespace.
        records = list(map(self.inventory.get, [ref for ref in objects if ref.namespace] or objects))
        held = [record for record in records if record and record.uid]
        return any(not record.released for record in held) or len(held) == len(records) > 0

    def has_had_charts(self) -> bool:
        return any(record.file.endswith(SETTINGS_FILE) for _, record in self.inventory.records())

    def obstacle(self, folders: Iterable[str]) -> str:
        found = (obstacle(folder, self.catalog, self.inventory, self.outcomes) for folder in folders)
        return next(filter(None, found), "")

    def first_unapplied(self, path: str, *, foundations_only: bool = False) -> Ref | None:
        refs = (
            ref for ref in self.catalog.refs_of(path) if not foundations_only or is_foundation(ref.group_kind)
        )
        return next((ref for ref in refs if not self._is_done(ref)), None)

    def has_new_manifests(self, path: str) -> bool:
        return not all(map(self._is_applied, self.catalog.refs_of(path)))

    def awaits_prune(self, path: str, refs: Iterable[Ref], *, patient: bool) -> bool:
        """Whether one of these is in its prune delay or, if `patient`, waits for any other passing cause."""
        dropped = (ref for ref in refs if ref not in self.catalog and self.inventory.holds(ref))
        doubt = patient and self.catalog.doubt(path)
        coming = (None, State.SYNCED, State.ABSENT, *[State.HELD] * patient)
        return any(doubt or self.outcomes.state(ref) in coming for ref in dropped)

    def is_stuck(self, ref: Ref) -> bool:
        has_waited = self.queue.backoff.attempts(ref) >= _QUIET_TRIES
        return has_waited or self.outcomes.state(ref) in (State.FAILED, State.BLOCKED, State.STALE)

    def unaccounted(self) -> set[Ref]:
        """The objects that the set holds, and did not apply from this directory as it is now."""
        return {
            ref for ref, record in self.inventory.records() if not (record.released or self._is_applied(ref))
        }

    def _is_applied(self, ref: Ref) -> bool:
        want = self.catalog.desired(ref)
        return bool(want and is_applied(self.inventory.get(ref), want))

    def _is_done(self, ref: Ref) -> bool:
        state = self.outcomes.state(ref)
        if ref not in self.catalog or state in (State.SKIPPED, State.PAUSED):
            return True
        return state in (State.SYNCED, State.DRIFTED) and self._is_applied(ref)
