"""Plans the objects whose manifest is gone: when each is due, and why it waits."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from addonmgr.core.model import CRD, NAMESPACE, Ref
from addonmgr.core.object import record as records
from addonmgr.core.object.live import Live
from addonmgr.core.object.order import is_custom, prune_stage
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.prune.delay import Returns
from addonmgr.core.prune.rules import Candidate, Context, can_refuse_others, reason_to_keep
from addonmgr.core.rollout import Rollout
from addonmgr.core.text import some
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes, Result
from addonmgr.engine.prune import context, legacy
from addonmgr.engine.prune.hold import DirectoryHold
from addonmgr.engine.prune.pods import Pods
from addonmgr.engine.prune.task import PruneTask, kept, outcome_of
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.lanes import Lane, Task
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.settings import Settings

_PRUNE = "prune"
_GATHER = 0.2
"""Files that were removed together are pruned together, and so in order."""
_ADMISSION_LAG = 2.0
"""A deleted webhook, policy or quota may stay in force for a moment."""
_LEGACY = "kube-addon-manager applied it, and it has no manifest; `addonmgr sync --prune-legacy` deletes it"


class _Batch(NamedTuple):
    """All candidates, judged together."""

    candidates: dict[Ref, Candidate]
    doomed: frozenset[Ref]
    """Those that no rule keeps, and that still exist."""
    finalizing: list[Candidate]
    """Of those, the custom resources that have a finalizer."""
    excess: str
    """Why they are too many."""
    pods: Pods


class PrunePlanner:
    def __init__(
        self,
        settings: Settings,
        rollout: Rollout,
        cache: Cache,
        inventory: Inventory,
        queue: Queue[Ref, Result],
        outcomes: Outcomes,
        directory: DirectoryHold,
    ) -> None:
        self._settings = settings
        self._rollout = rollout
        self._cache = cache
        self._inventory = inventory
        self._queue = queue
        self._outcomes = outcomes
        self._directory = directory
        self._absent: dict[Ref, float | None] = {}
        """When each manifest went. None while a rule doubts that it has."""
        self._returns = Returns(settings.prune_delay)
        self._round_due = 0.0
        self._finalizers = 0
        self._legacy: dict[Ref, str] = {}
        self._batch: _Batch | None = None
        self._last_hold = ""
        self._asked_at = math.inf
        self.search = Background(
            cache.scheduler,
            lambda: legacy.search(
                cache.client, cache.scheduler, cache.discovery.served, legacy.kinds(settings)
            ),
            self._take_legacy,
        )

    def __contains__(self, ref: Ref) -> bool:
        return ref in self._absent or ref in self._legacy

    def __iter__(self) -> Iterator[Ref]:
        return iter([*self._absent, *self._legacy])

    @property
    def hold(self) -> str:
        """Why something that would be pruned is not, through no property of its own."""
        return self._last_hold or next(
            (self._outcomes[ref].message for ref in self._outcomes.in_state(State.HELD)), ""
        )

    @property
    def awaits_finalizers(self) -> bool:
        batch = self._batch
        return bool(batch and batch.finalizing and self.hold and not batch.excess and not self._last_hold)

    @property
    def settled(self) -> bool:
        # A search that fails costs only a warning, unless its finds were to be deleted.
        is_searching = self.search.pending and (self._settings.prune_legacy or not self.search.error)
        return not self._queue.parked(_PRUNE) and not is_searching

    @property
    def due(self) -> float:
        is_unsaid = self._absent and not self._last_hold
        return min(self.search.due, self._directory.say_busy_at if is_unsaid else math.inf)

    def track(self, ref: Ref, now: float, *, afresh: bool = False) -> None:
        """To be told of every object that may have become a candidate, or stopped being one."""
        is_wanted, is_recorded = ref in self._rollout.catalog, self._inventory.holds(ref)
        if is_wanted or is_recorded:
            self._legacy.pop(ref, None)
        if is_recorded and not is_wanted:
            if afresh or ref not in self._absent:
                self._absent[ref], self._batch = now, None
        elif ref in self._absent:
            del self._absent[ref]
            if is_wanted:
                self._returns.came_back(ref, now)
            else:
                self._returns.forget(ref)
            self._looked_at(ref)

    def resync(self, *, at_once: bool) -> None:
        if at_once or self._legacy:
            self.search.ask()

    def finished(self, result: Result, now: float) -> None:
        ref = result.outcome.ref
        self._looked_at(ref)
        if result.outcome.action and can_refuse_others(ref) and not self._settings.preview:
            self._queue.backoff.retry(now + _ADMISSION_LAG, refused=True)
        if result.again and self._settings.daemon:
            self._queue.add_after(ref, now + min(2 + (now - (self._absent.get(ref) or now)) / 10, 60))

    def _looked_at(self, ref: Ref) -> None:
        """If the object has gone, its Namespace, its CRD or its operator may now be pruned."""
        for holder in context.holders(self._cache.discovery.served, ref):
            if self._outcomes.state(holder) is State.KEPT and holder in self:
                self.plan_later(holder)
        if self._finalizers and is_custom(ref.group_kind):
            self.reconsider()

    def plan_later(self, ref: Ref) -> None:
        self._queue.park(ref, _PRUNE)
        self._batch = None

    def reconsider(self) -> None:
        """Withdraws every delete that is queued, since the facts that it was planned on have changed."""
        for ref in self:
            self.plan_later(ref)

    def step(self, now: float) -> Iterator[Outcome]:
        self.search.step(now)
        has_candidates = self._absent or (self._legacy and self._settings.prune_legacy)
        hold = (self._directory.at(now) or self._inventory.write_error) if has_candidates else ""
        if hold != self._last_hold:
            self._last_hold = hold
            self.reconsider()
        if not self._queue.parked(_PRUNE):
            self._asked_at = math.inf
            return
        # Whatever replaces an object is tried first. Changes that come later do not put the prune off.
        self._asked_at = min(self._asked_at, now)
        is_tried = self._queue.has_tried(self._asked_at if self._settings.daemon else math.inf)
        if is_tried and (hold or self._directory.is_read) and self._all_listed():
            # The limit and finalizers hold an object because of the others, so it is judged with them.
            held = () if self._batch or hold else self._outcomes.in_state(State.HELD)
            batch = self._batch = self._batch or self._judge()
            self._asked_at = math.inf
            for ref in sorted(self._queue.unpark(_PRUNE).union(held)):
                candidate = None if ref in self._queue.running else batch.candidates.get(ref)
                if candidate and (outcome := self._plan(candidate, batch, now)):
                    yield outcome
                elif ref in self._queue.running:
                    self._queue.add([ref])

    def _all_listed(self) -> bool:
        served = map(self._cache.discovery.served.preferred, {ref.group_kind for ref in self._absent})
        listed = [self._cache.is_listed(resource) for resource in served if resource]
        return all(listed)

    def _judge(self) -> _Batch:
        settings, served, catalog = self._settings, self._cache.discovery.served, self._rollout.catalog
        facts = self._rollout, self._inventory, served, self._outcomes, self._queue.untried
        around = context.gather(settings, *facts, self._directory.paused, self._absent)
        if self._legacy:
            around = replace(around, namespaces=context.namespaces_in_use(catalog, self._inventory))
        candidates = {ref: candidate for ref in self if (candidate := self._candidate(ref, around))}
        if any(ref.group_kind in (NAMESPACE, CRD) for ref in candidates):
            staying = [*catalog, *(ref for ref in self._absent if self._may_stay(candidates.get(ref)))]
            occupants = {holder: ref for ref in staying for holder in context.holders(served, ref)}
            around = replace(around, occupants=occupants)
            candidates = {ref: each._replace(around=around) for ref, each in candidates.items()}
        doomed = [
            each
            for ref, each in candidates.items()
            if (settings.prune_legacy or not each.legacy)
            and self._cache.get(ref) != (True, None)
            and not reason_to_keep(each)
        ]
        count, excess = sum(not each.live.terminating for each in doomed), ""
        if 0 < settings.max_prune < count:
            excess = (
                f"{count} objects would be deleted, which is more than --max-prune {settings.max_prune}; "
                "if that is meant, run `addonmgr sync --max-prune 0`"
            )
        finalizing = [each for each in doomed if each.live.finalizers and is_custom(each.ref.group_kind)]
        before, self._finalizers = self._finalizers, sum(len(each.live.finalizers) for each in finalizing)
        # `sync` waits for as long as there is progress.
        self._outcomes.progress += self._finalizers < before
        going = frozenset(each.ref for each in doomed)
        return _Batch(candidates, going, finalizing, excess, Pods(self._cache.client, served, going))

    def _candidate(self, ref: Ref, around: Context) -> Candidate | None:
        me, uid = self._settings.me, self._legacy.get(ref)
        record = Record(uid=uid, nodes=(me.node,)) if uid else self._inventory.get(ref)
        if not record:
            return None
        # Until the object has been seen, only the rules that need no look at it can speak.
        live = self._cache.get(ref)[1] or Live(record.uid, set_name=me.set_name, managed=True, prune="true")
        return Candidate(
            ref, record, live, around, bool(uid), self._rollout.catalog.addon_of(record.file, record.addon)
        )

    def _may_stay(self, candidate: Candidate | None) -> bool:
        if not candidate or self._outcomes.state(candidate.ref) is State.GONE:
            return False
        return not self._cache.get(candidate.ref)[0] or bool(reason_to_keep(candidate))

    def _plan(self, candidate: Candidate, batch: _Batch, now: float) -> Outcome | None:
        ref, record, settings = candidate.ref, candidate.record, self._settings
        keep, (_, live) = reason_to_keep(candidate), self._cache.get(ref)
        if candidate.legacy and not settings.prune_legacy:
            # While a file cannot be read, its objects would all look left over.
            if self._directory.reason:
                self._outcomes.drop(ref)
                return None
            return kept(candidate, keep) if keep else outcome_of(candidate, State.KEPT, _LEGACY)
        if self._last_hold:
            return outcome_of(candidate, State.HELD, self._last_hold)
        if keep and keep.unsure and not candidate.legacy:
            self._absent[ref] = None
        if keep and live and not (keep.forget or keep.passing) and (record.released or not keep.release):
            return kept(candidate, keep)
        if live and live.terminating and not keep:
            return outcome_of(candidate, State.GONE, "it is being deleted")
        # Before the delay, as a custom resource that was removed a moment earlier is deleted first.
        finalizer = self._finalizer_in_the_way(candidate, batch) if ref in batch.doomed else ""
        if not (keep and keep.unsure):
            if (since := self._absent.get(ref, 0.0)) is None:
                since = self._absent[ref] = now
            due = max(self._returns.due(since), self._directory.lifted + settings.prune_delay)
            if now < due:
                return self._delay(candidate, due)
            if keep and keep.passing:
                return kept(candidate, keep)
            if self._queue.has_first_attempts(candidate.addon) or not self._directory.vouches(due, now):
                self._queue.park(ref, _PRUNE)
                return None
        if not keep and (reason := batch.excess or finalizer):
            return outcome_of(candidate, State.HELD, reason)
        if not self._queue.backoff.must_wait(ref, now):
            # What the last look kept is likely to be kept again, and that must cost no write.
            is_likely = bool(live and not keep) and self._outcomes.state(ref) is not State.KEPT
            self._put(candidate, batch, now, deletes=is_likely)
        return None

    def _delay(self, candidate: Candidate, due: float) -> Outcome | None:
        if not due <= self._round_due <= due + _GATHER:
            self._round_due = due + _GATHER
        self._queue.add_after(candidate.ref, self._round_due)
        if self._outcomes.state(candidate.ref) is State.GONE:
            return None
        message = f"its manifest is gone; waiting {self._settings.prune_delay:g}s for it to come back"
        return outcome_of(candidate, State.ABSENT, message)

    def _finalizer_in_the_way(self, candidate: Candidate, batch: _Batch) -> str:
        """An operator has to outlive the custom resources that are pruned with it."""
        ref = candidate.ref
        for each in batch.finalizing:
            is_with_it = (
                not each.live.terminating
                or candidate.record.after_finalizers
                or each.addon == candidate.addon
            )
            is_later = prune_stage(ref.group_kind) > prune_stage(each.ref.group_kind)
            if is_with_it and is_later and (each.live.terminating or not self._settings.preview):
                self._inventory.update(ref, lambda old: old and old._replace(after_finalizers=True))
                return (
                    f"{each.ref} has to be gone first, and waits for {some(each.live.finalizers)}; "
                    "if that does not end, see its operator's log, or remove the finalizer"
                )
        return ""

    def _put(self, candidate: Candidate, batch: _Batch, now: float, *, deletes: bool) -> None:
        ref, rollout, me = candidate.ref, self._rollout, self._settings.me
        task = PruneTask(
            self._settings,
            self._cache.client,
            self._inventory,
            self._cache.discovery.served,
            candidate,
            batch.pods,
            (rollout.removal_revision(candidate.addon, candidate.record), rollout.release),
            deletes and self._inventory.update(ref, lambda old: records.removing(old, candidate.record, me)),
        )
        lane = Lane.RETRY if self._queue.backoff.attempts(ref) else Lane.PRUNE
        self._queue.put(Task(ref, lane, prune_stage(ref.group_kind), task.run, now, candidate.addon))

    def _take_legacy(self, found: dict[Ref, str]) -> None:
        self._queue.add(self._legacy.keys() - found.keys())
        catalog, inventory = self._rollout.catalog, self._inventory
        self._legacy = {
            ref: uid for ref, uid in found.items() if ref not in catalog and not inventory.holds(ref)
        }
        self.reconsider()
