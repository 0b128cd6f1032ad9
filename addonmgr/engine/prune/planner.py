"""Plans the objects whose manifest is gone: when each is due, and whether pruning is held."""

import heapq
import math
from dataclasses import replace

from addonmgr.core import record as records
from addonmgr.core.live import Live
from addonmgr.core.model import Ref
from addonmgr.core.order import prune_stage
from addonmgr.core.outcome import State
from addonmgr.core.prune import Candidate, Surroundings, reason_to_keep
from addonmgr.core.record import Record
from addonmgr.engine.mailbox import Chore, Mailbox
from addonmgr.engine.prune import legacy
from addonmgr.engine.prune.context import describe_directory, holders, occupants
from addonmgr.engine.prune.task import Deleter, kept, outcome_of
from addonmgr.engine.reader import Reader, Reading
from addonmgr.engine.runtime.queue import Lane, Task
from addonmgr.engine.workshop import Workshop

WALK_LIFE = 5.0
"""How long a full walk of the directory vouches for a manifest's absence."""
_GATHER = 0.2
"""Files that were removed together are pruned together, and so in order."""
_LEGACY = "kube-addon-manager applied it, and it has no manifest; `addonmgr sync --prune-legacy` deletes it"


class Pruning:
    def __init__(self, shop: Workshop, reader: Reader, mailbox: Mailbox) -> None:
        self._shop = shop
        self._reader = reader
        self._reading = Reading([], "", True, (0.0, 0.0))
        self._absent: dict[Ref, float | None] = {}
        """Since when; None while it is not even sure that the manifest is gone."""
        self._legacy: dict[Ref, str] = {}
        self._todo: set[Ref] = set()
        self._alarms: list[tuple[float, Ref]] = []
        self._around: Surroundings | None = None
        self._directory_hold = self._last_hold = ""
        self._hold_lifted = 0.0
        self._walk_asked = 0.0
        self.survey = Chore(
            mailbox,
            lambda: legacy.survey(shop.client, shop.link.served, legacy.kinds(shop.settings)),
            self._take_survey,
        )

    def __contains__(self, ref: Ref) -> bool:
        return ref in self._absent or ref in self._legacy

    @property
    def hold(self) -> str:
        """Why nothing is pruned, if there is anything to prune."""
        has_candidates = self._absent or (self._legacy and self._shop.settings.prune_legacy)
        return (self._directory_hold or self._shop.link.inventory.write_error) if has_candidates else ""

    @property
    def has_legacy(self) -> bool:
        return bool(self._legacy)

    @property
    def settled(self) -> bool:
        # A survey that fails costs only a warning, unless its finds were to be deleted.
        is_surveying = self.survey.pending and (self._shop.settings.prune_legacy or not self.survey.error)
        return not self._todo and not is_surveying

    @property
    def due(self) -> float:
        return min(self._alarms[0][0] + _GATHER if self._alarms else math.inf, self.survey.due)

    def track(self, ref: Ref, now: float, *, afresh: bool = False) -> None:
        """To be told of every object that may have become a candidate, or stopped being one."""
        is_recorded = self._shop.link.inventory.holds(ref)
        if ref in self._shop.catalog or is_recorded:
            self._legacy.pop(ref, None)
        if ref in self._shop.catalog or not is_recorded:
            self._absent.pop(ref, None)
            self._around = None
            if ref not in self._legacy:
                self._todo.discard(ref)
        elif afresh or ref not in self._absent:
            self._absent[ref] = now

    def looked_at(self, ref: Ref) -> None:
        """It may have been all that kept its Namespace or its CRD."""
        for holder in holders(self._shop.link.served, ref):
            if self._shop.ledger.state(holder) is State.KEPT:
                self.plan_later(holder)

    def plan_later(self, ref: Ref) -> None:
        self._shop.queue.cancel(ref)
        self._todo.add(ref)
        self._around = None

    def read(self, reading: Reading, now: float) -> None:
        self._reading = reading
        if not reading.busy:
            settings = self._shop.settings
            hold = reading.hold
            if not hold and not self._shop.catalog.addons and not settings.allow_empty:
                hold = (
                    f"the directory {settings.addon_path} holds no addons; pass --allow-empty to prune anyway"
                )
            if self._directory_hold and not hold:
                self._hold_lifted = now
            self._directory_hold = hold
        self.reconsider()

    def reconsider(self) -> None:
        """Withdraws every delete that is queued, since it was planned for other surroundings."""
        for ref in (*self._absent, *self._legacy):
            self.plan_later(ref)

    def step(self, now: float, *, ready: bool) -> None:
        """`ready` says that every manifest has had its first attempt."""
        self.survey.step(now)
        if self._alarms and self._alarms[0][0] + _GATHER <= now:
            while self._alarms and self._alarms[0][0] <= now:
                self._todo.add(heapq.heappop(self._alarms)[1])
        if self.hold != self._last_hold:
            self._last_hold = self.hold
            self.reconsider()
        is_read = not self._reading.busy and self._walk_asked <= self._reading.walked[0]
        if ready and self._todo and is_read and self._all_listed():
            todo, self._todo = self._todo, set()
            for ref in sorted(todo):
                if ref in self and ref not in self._shop.queue.running:
                    self._plan(ref, now)

    def _all_listed(self) -> bool:
        shop = self._shop
        samples = {ref.group_kind: ref for ref in self._todo if ref in self._absent}
        served = [(ref, shop.link.served.preferred(kind)) for kind, ref in samples.items()]
        listed = [shop.mirror.is_listed(ref, resource) for ref, resource in served if resource]
        return all(listed)

    def _plan(self, ref: Ref, now: float) -> None:
        shop, settings = self._shop, self._shop.settings
        self._around = self._around or self._surroundings()
        if not (candidate := self._candidate(ref, self._around)):
            return None
        record = candidate.record
        if self.hold and (settings.prune_legacy or not candidate.legacy):
            return shop.conclude(outcome_of(ref, record, State.HELD, self.hold))
        keep = reason_to_keep(candidate)
        if candidate.legacy and not settings.prune_legacy:
            # While a file cannot be read, its objects would all look left over.
            if self._directory_hold:
                return shop.let_go(ref)
            return shop.conclude(
                kept(candidate, keep) if keep else outcome_of(ref, record, State.KEPT, _LEGACY)
            )
        _, live = shop.mirror.get(ref)
        if keep and keep.unsure and not candidate.legacy:
            self._absent[ref] = None
        if keep and live and not keep.forget and (record.released or not keep.release):
            return shop.conclude(kept(candidate, keep))
        if live and live.terminating and not keep:
            return shop.conclude(outcome_of(ref, record, State.GONE, "it is being deleted"))
        if not (keep and keep.unsure) and not self._is_surely_absent(candidate, now):
            return None
        if shop.pacing.must_wait(ref, now):
            return None
        inventory = shop.link.inventory
        ahead = bool(live and not keep) and inventory.update(
            ref, lambda old: old and records.replacing(old, "", settings.me)
        )
        deleter = Deleter(settings, shop.client, inventory, shop.link.served, candidate, ahead)
        lane = Lane.RETRY if shop.pacing.attempts(ref) else Lane.STAGED
        return shop.queue.put(Task(ref, lane, prune_stage(ref.group_kind), deleter.run, now))

    def _is_surely_absent(self, candidate: Candidate, now: float) -> bool:
        """Absent for the whole delay, and still so in a walk that began after that: events can be lost."""
        ref, delay = candidate.ref, self._shop.settings.prune_delay
        since = self._absent.get(ref, 0.0)
        if since is None:
            since = self._absent[ref] = now
        due = max(since, self._hold_lifted) + delay
        began, ended = self._reading.walked
        if now < due:
            message = f"its manifest is gone; waiting {delay:g}s for it to come back"
            if self._shop.ledger.state(ref) is not State.GONE:
                self._shop.conclude(outcome_of(ref, candidate.record, State.ABSENT, message))
            heapq.heappush(self._alarms, (due, ref))
            return False
        if began < due or now > ended + WALK_LIFE:
            self._todo.add(ref)
            if self._walk_asked != now:
                self._walk_asked = now
                self._reader.walk()
            return False
        return True

    def _candidate(self, ref: Ref, around: Surroundings) -> Candidate | None:
        me = self._shop.settings.me
        uid = self._legacy.get(ref)
        record = Record(uid=uid, nodes=(me.node,)) if uid else self._shop.link.inventory.get(ref)
        if not record:
            return None
        # Until the object has been seen, only the rules that need no look at it can speak.
        live = self._shop.mirror.get(ref)[1] or Live(
            record.uid, set_name=me.set_name, managed=True, prune="true"
        )
        return Candidate(ref, record, live, around, legacy=bool(uid))

    def _surroundings(self) -> Surroundings:
        around = describe_directory(self._shop, self._reader.paused)
        candidates = filter(None, (self._candidate(ref, around) for ref in self._absent))
        staying = [candidate.ref for candidate in candidates if self._may_stay(candidate)]
        return replace(around, occupants=occupants(self._shop.link.served, [*self._shop.catalog, *staying]))

    def _may_stay(self, candidate: Candidate) -> bool:
        if self._shop.ledger.state(candidate.ref) is State.GONE:
            return False
        is_seen, _ = self._shop.mirror.get(candidate.ref)
        return not is_seen or bool(reason_to_keep(candidate))

    def _take_survey(self, found: dict[Ref, str]) -> None:
        for ref in self._legacy.keys() - found.keys():
            self._shop.let_go(ref)
        catalog, inventory = self._shop.catalog, self._shop.link.inventory
        self._legacy = {
            ref: uid for ref, uid in found.items() if ref not in catalog and not inventory.holds(ref)
        }
        self.reconsider()
