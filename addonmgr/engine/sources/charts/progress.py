"""How far the planner has come with one chart's objects, and with what the chart depends on."""

import math
from collections.abc import Callable, Iterable

from addonmgr.core.catalog import Catalog
from addonmgr.core.model import Ref
from addonmgr.core.order import is_foundation
from addonmgr.core.outcome import State
from addonmgr.core.record import is_applied
from addonmgr.engine.apply.dependencies import obstacle
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes, Result
from addonmgr.engine.runtime.queue import Queue

_QUIET_TRIES = 5
"""A new CRD takes a moment to be served, which is not worth telling."""


class Progress:
    def __init__(
        self,
        catalog: Catalog,
        inventory: Inventory,
        queue: Queue[Ref, Result],
        outcomes: Outcomes,
        path: str,
        *,
        daemon: bool,
    ) -> None:
        self._catalog = catalog
        self._inventory = inventory
        self._queue = queue
        self._outcomes = outcomes
        self._path = path
        self._daemon = daemon
        self._asked_at = math.inf
        self._has_tried = False

    @property
    def objects(self) -> list[Ref]:
        return self._catalog.refs_of(self._path)

    @property
    def has_existed(self) -> bool:
        """Whether the set holds the chart's objects already. What an uninstall has left does not count."""
        objects = [ref for ref in self.objects if not is_foundation(ref.group_kind)]
        # A ClusterRole keeps its name when the release moves to another namespace.
        records = list(map(self._inventory.get, [ref for ref in objects if ref.namespace] or objects))
        held = [record for record in records if record and record.uid]
        return any(not record.released for record in held) or len(held) == len(records) > 0

    def has_tried_the_rest(self) -> bool:
        """Changes that come to a daemon later do not put the chart off."""
        self._asked_at = min(self._asked_at, self._queue.now())
        self._has_tried = self._has_tried or self._queue.has_tried(
            self._asked_at if self._daemon else math.inf
        )
        return self._has_tried

    def dependency_in_the_way(self, folders: Iterable[str]) -> str | None:
        """None while that is not known yet."""
        if folders and not self.has_tried_the_rest():
            return None
        found = (obstacle(folder, self._catalog, self._inventory, self._outcomes) for folder in folders)
        return next(filter(None, found), "")

    def first_unapplied(self, counts: Callable[[tuple[str, str]], bool]) -> Ref | None:
        return next((ref for ref in self.objects if counts(ref.group_kind) and not self._is_done(ref)), None)

    def is_recorded(self, ref: Ref) -> bool:
        return self._inventory.holds(ref)

    def awaits_prune(self, refs: Iterable[Ref], *, patient: bool) -> bool:
        """Whether one of these is in its prune delay or, if `patient`, waits for any other passing cause."""
        dropped = (ref for ref in refs if ref not in self._catalog and self.is_recorded(ref))
        doubt = patient and self._catalog.doubt(self._path)
        coming = (None, State.SYNCED, State.ABSENT, *[State.HELD] * patient)
        return any(doubt or self._outcomes.state(ref) in coming for ref in dropped)

    def is_stuck(self, ref: Ref) -> bool:
        has_waited = self._queue.backoff.attempts(ref) >= _QUIET_TRIES
        return has_waited or self._outcomes.state(ref) in (State.FAILED, State.BLOCKED, State.STALE)

    def _is_done(self, ref: Ref) -> bool:
        want, state = self._catalog.desired(ref), self._outcomes.state(ref)
        if not want or state in (State.SKIPPED, State.PAUSED):
            return True
        return state in (State.SYNCED, State.DRIFTED) and is_applied(self._inventory.get(ref), want)
