"""Plans the objects that have been dropped: in which order they go, and why one waits."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from addonmgr.core.block import Block
from addonmgr.core.model import CRD, JOB, NAMESPACE, Ref
from addonmgr.core.object.live import Live
from addonmgr.core.object.order import is_custom, prune_stage
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.prune.rules import Candidate, Context, can_refuse_others, reason_to_keep
from addonmgr.core.text import some
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.outcomes import Result
from addonmgr.engine.prune import context
from addonmgr.engine.prune.in_use import PodReferences
from addonmgr.engine.prune.leftovers import Leftovers
from addonmgr.engine.prune.task import PruneTask, forget_if_gone, kept, outcome_of, unasked
from addonmgr.engine.runtime.lanes import Lane, Task
from addonmgr.engine.settings import Settings

_PRUNE = "prune"
_ADMISSION_LAG = 2.0
"""A deleted webhook, policy or quota may stay in force for a moment."""


class _Batch(NamedTuple):
    """All candidates, judged together."""

    candidates: dict[Ref, Candidate]
    doomed: frozenset[Ref]
    """Those that no rule keeps, and that still exist."""
    finalizing: list[Candidate]
    """Of those, the custom resources that have a finalizer."""
    excess: str
    """Why they are too many."""
    pods: PodReferences


class _Holds(NamedTuple):
    """What keeps objects from being pruned, whatever the rules say of each."""

    store: str = ""
    """Why it cannot be written."""
    unknown_source: Block | None = None
    directory: str = ""


class PrunePlanner:
    """Objects in their prune delay are candidates too, as they count for the limit and the order."""

    def __init__(self, settings: Settings, progress: Progress, cache: Cache, directory: Directory) -> None:
        self.unwanted: dict[Ref, Record] = {}
        """The recorded objects that no addon wants."""
        self.unwanted_version = 0
        self._settings, self._progress, self._cache, self._directory = settings, progress, cache, directory
        self._running, self._inventory = progress.running, progress.store.inventory
        self._queue, self._outcomes = progress.queue, progress.outcomes
        self._going: dict[Ref, float] = {}
        """Since when."""
        self._finalizers = 0
        self._batch: _Batch | None = None
        self._holds = _Holds()
        self._asked_at = math.inf
        self.leftovers = Leftovers(settings, progress, cache, directory, self._searched)
        self.search = self.leftovers.search

    def __contains__(self, ref: Ref) -> bool:
        return ref in self._going or ref in self.leftovers.found

    def __iter__(self) -> Iterator[Ref]:
        return iter([*self._going, *self.leftovers.found])

    @property
    def hold(self) -> str:
        """Why something that would be pruned is not, through no property of its own."""
        return next((self._outcomes[ref].message for ref in self._outcomes.in_state(State.HELD)), "")

    @property
    def awaits_finalizers(self) -> bool:
        batch, is_held_anyway = self._batch, self._holds.store or self._holds.unknown_source
        return bool(batch and batch.finalizing and self.hold and not (batch.excess or is_held_anyway))

    @property
    def settled(self) -> bool:
        return not self._queue.parked(_PRUNE) and not self.leftovers.is_pending

    def track(self, ref: Ref, record: Record | None, *, is_going: bool) -> None:
        """To be told of every object that may have become a candidate, or stopped being one."""
        is_wanted = ref in self._running.catalog
        if ref in self.leftovers.found and self.leftovers.is_known(ref):
            del self.leftovers.found[ref]
        old = self.unwanted.pop(ref, None)
        if record and not is_wanted:
            self.unwanted[ref] = record
        self.unwanted_version += old != self.unwanted.get(ref)
        if is_going and ref not in self._going:
            self._going[ref], self._batch = self._queue.now(), None
        elif not is_going and self._going.pop(ref, None) is not None:
            self._looked_at(ref)

    def resync(self, *, at_once: bool) -> None:
        self.leftovers.ask(afresh=at_once)

    def finished(self, result: Result, now: float) -> None:
        ref = result.outcome.ref
        self._looked_at(ref)
        leftover = self.leftovers.found.get(ref)
        if leftover and leftover.release and result.outcome.action and not self._settings.preview:
            # So that this run takes it off the stored list, and the next has nothing to write.
            self.search.ask()
        if result.outcome.action and can_refuse_others(ref) and not self._settings.preview:
            self._queue.backoff.retry(now + _ADMISSION_LAG, refused=True)
        if result.again and self._settings.daemon:
            self._queue.add_after(ref, now + min(2 + (now - self._going.get(ref, now)) / 10, 60))

    def _looked_at(self, ref: Ref) -> None:
        """If the object has gone, its Namespace, its CRD or its operator may now be pruned."""
        for holder in context.namespace_and_crd_of(self._cache.discovery.served, ref):
            if self._outcomes.state(holder) is State.KEPT and holder in self:
                self.plan_later(holder)
        is_one_too_many = self._batch and self._batch.excess and ref in self._batch.doomed
        if (self._finalizers and is_custom(ref.group_kind)) or is_one_too_many:
            self.reconsider()

    def plan_later(self, ref: Ref) -> None:
        self._queue.park(ref, _PRUNE)
        self._batch = None

    def reconsider(self) -> None:
        """Withdraws every delete that is queued, since the facts that it was planned on have changed."""
        for ref in self:
            self.plan_later(ref)

    def step(self, now: float, unknown: Block | None, notes: Mapping[Ref, Outcome]) -> Iterator[Outcome]:
        holds = _Holds(self._progress.store.write_error, unknown, self._directory.hold)
        if holds != self._holds:
            self._holds = holds
            self.reconsider()
        if not self._queue.parked(_PRUNE):
            self._asked_at = math.inf
            return
        # Whatever replaces an object is tried first. Changes that come later do not put the prune off.
        self._asked_at = min(self._asked_at, now)
        if (
            self._queue.has_tried(self._asked_at if self._settings.daemon else math.inf)
            and self._all_listed()
        ):
            # The limit and finalizers hold an object because of the others, so it is judged with them.
            held = () if self._batch else self._outcomes.in_state(State.HELD)
            batch = self._batch = self._batch or self._judge()
            self._asked_at = math.inf
            for ref in sorted(self._queue.unpark(_PRUNE).union(filter(self.__contains__, held))):
                candidate = None if ref in self._queue.running else batch.candidates.get(ref)
                if candidate and (outcome := self._plan(candidate, batch, notes.get(ref), now)):
                    yield outcome
                elif ref in self._queue.running or not candidate:
                    self._queue.add([ref])

    def keep(self, stays: Outcome, record: Record, now: float) -> Outcome | None:
        """For a record that no revision has. None if the queue is to find out whether its object exists."""
        ref, running = stays.ref, self._running
        resource = self._cache.discovery.served.preferred(ref.group_kind)
        # These records say more than that an object exists.
        is_needed = record.saved or ref.group_kind == JOB or stays.addon in running.lost
        if is_needed or not (resource and running.is_unexplained(ref)):
            return stays
        if not self._cache.is_listed(resource):
            self._queue.park(ref, ref.group_kind)
        elif self._cache.get(ref)[1]:
            return stays
        elif not self._queue.backoff.must_wait(ref, now):
            look = partial(forget_if_gone, self._progress.store, resource, stays, record)
            self._queue.put(Task(ref, Lane.RETRY, prune_stage(ref.group_kind), look, now, stays.addon))
        return None

    def _all_listed(self) -> bool:
        served = map(self._cache.discovery.served.preferred, {ref.group_kind for ref in self._going})
        listed = [self._cache.is_listed(resource) for resource in served if resource]
        return all(listed)

    def _limit(self) -> tuple[int, str]:
        """A command that states none keeps that of the set's daemons."""
        if (stated := self._settings.max_prune) is not None or self._settings.daemon:
            return stated or 0, f"--max-prune {stated}"
        limits = (
            (node.max_prune, name) for name, node in self._running.state.nodes.items() if node.max_prune
        )
        limit, node = min(limits, default=(0, ""))
        return limit, f"--max-prune {limit} of node {node}"

    def _judge(self) -> _Batch:
        settings, served, catalog = self._settings, self._cache.discovery.served, self._running.catalog
        around = context.gather(settings, self._progress, self._directory, served)
        if self.leftovers.found:
            namespaces = context.namespaces_in_use(catalog, self._inventory)
            around = replace(around, namespaces=namespaces, taking_over=self.leftovers.unapplied())
        candidates = {ref: candidate for ref in self if (candidate := self._candidate(ref, around))}
        if any(ref.group_kind in (NAMESPACE, CRD) for ref in candidates):
            spared = (ref for ref, each in candidates.items() if each.release and reason_to_keep(each))
            known = (*catalog, *self._directory.catalog, *self.unwanted, *spared)
            staying = (ref for ref in known if ref not in self._going or self._may_stay(candidates.get(ref)))
            occupants = {
                holder: ref for ref in staying for holder in context.namespace_and_crd_of(served, ref)
            }
            around = replace(around, occupants=occupants)
            candidates = {ref: each._replace(around=around) for ref, each in candidates.items()}
        doomed = [
            each
            for ref, each in candidates.items()
            if (settings.prune_legacy or not each.legacy)
            and self._cache.get(ref) != (True, None)
            and not reason_to_keep(each)
        ]
        count, (limit, option), excess = sum(not each.live.terminating for each in doomed), self._limit(), ""
        if 0 < limit < count:
            excess = (
                f"{count} objects would be deleted, which is more than {option}; "
                "if that is meant, run `addonmgr sync --max-prune 0`"
            )
        finalizing = [each for each in doomed if each.live.finalizers and is_custom(each.ref.group_kind)]
        before, self._finalizers = self._finalizers, sum(len(each.live.finalizers) for each in finalizing)
        # `sync` waits for as long as there is progress.
        self._outcomes.progress += self._finalizers < before
        going = frozenset(each.ref for each in doomed)
        return _Batch(candidates, going, finalizing, excess, PodReferences(self._cache.client, served, going))

    def _candidate(self, ref: Ref, around: Context) -> Candidate | None:
        me, leftover = self._settings.me, self.leftovers.found.get(ref)
        record = leftover.record if leftover else self._inventory.get(ref)
        if not record:
            return None
        # Until the object has been seen, only the rules that need no look at it can speak.
        live = self._cache.get(ref)[1] or (leftover.live if leftover else None)
        live = live or Live(record.uid, set_name=me.set_name, managed=True, prune="true")
        running = self._running
        name = running.addon_of(record)
        candidate = Candidate(
            ref,
            record,
            live,
            around,
            bool(leftover),
            name,
            is_rolled_back=bool(running.state.addon(name).rollback),
            release=leftover.release if leftover else None,
        )
        if addon := running.undone_by(ref):
            return candidate._replace(created_by_upgrade=running.state.name_now(record.creator) == addon)
        return candidate

    def _may_stay(self, candidate: Candidate | None) -> bool:
        if not candidate or self._outcomes.state(candidate.ref) is State.GONE:
            return False
        return not self._cache.get(candidate.ref)[0] or bool(reason_to_keep(candidate))

    def _plan(self, candidate: Candidate, batch: _Batch, note: Outcome | None, now: float) -> Outcome | None:
        ref, record, settings = candidate.ref, candidate.record, self._settings
        keep, (_, live) = reason_to_keep(candidate), self._cache.get(ref)
        unwritable, unknown, directory = self._holds
        if candidate.legacy and (ref in self._directory.catalog or (directory and not settings.prune_legacy)):
            # While a file cannot be read, its objects would all look left over.
            self._outcomes.drop(ref)
            return None
        if candidate.legacy and not settings.prune_legacy:
            return kept(candidate, keep) if keep else unasked(candidate)
        if keep and live and not keep.forget and (record.released or not keep.release):
            return kept(candidate, keep)
        unwritable = "" if candidate.may_be_the_cure else unwritable
        if hold := unwritable or (unknown and unknown.message) or (candidate.legacy and directory):
            return outcome_of(candidate, State.HELD, hold)
        if live and live.terminating and not keep:
            return outcome_of(candidate, State.GONE, "it is being deleted")
        # Before the delay, as a custom resource that was removed a moment earlier is deleted first.
        finalizer = self._finalizer_in_the_way(candidate, batch) if ref in batch.doomed else ""
        if note and note.state is State.ABSENT:
            return note
        if self._queue.has_first_attempts(candidate.addon):
            self._queue.park(ref, _PRUNE)
        elif not keep and (reason := batch.excess or finalizer):
            return outcome_of(candidate, State.HELD, reason)
        elif not self._queue.backoff.must_wait(ref, now):
            self._put(candidate, batch, now)
        return None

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

    def _put(self, candidate: Candidate, batch: _Batch, now: float) -> None:
        ref, served = candidate.ref, self._cache.discovery.served
        check = self._running.check(candidate.addon, ref, deletes=True)
        task = PruneTask(
            self._settings,
            self._progress.store,
            served,
            candidate,
            batch.pods,
            lambda: check(self._queue.now()),
        )
        lane = Lane.RETRY if self._queue.backoff.attempts(ref) else Lane.PRUNE
        self._queue.put(Task(ref, lane, prune_stage(ref.group_kind), task.run, now, candidate.addon))

    def _searched(self, gone: Collection[Ref]) -> None:
        self._queue.add(gone)
        self.reconsider()
