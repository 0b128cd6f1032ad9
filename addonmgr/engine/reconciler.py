"""Hands each queued object to its planner, runs the tasks, and takes their results."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from addonmgr.core.block import BlockKind
from addonmgr.core.model import CLAIM, CRD, NAMESPACE, Mode, Ref
from addonmgr.core.object.catalog import CrdOwner, Desired
from addonmgr.core.object.crd_origin import CrdOrigin
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import Record, is_applied
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.addons.proposer import Proposer
from addonmgr.engine.addons.running import Outdated
from addonmgr.engine.apply.planner import REVISIONS, ApplyPlanner
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.outcomes import Result
from addonmgr.engine.prune.planner import PrunePlanner
from addonmgr.engine.runtime.lanes import Task
from addonmgr.engine.settings import Settings
from addonmgr.kube.errors import Fenced, Permanent
from addonmgr.kube.resource import STORAGE_CLASSES
from addonmgr.store.leases import Unsaved

_UNAPPLIED = (State.FAILED, State.WAITING, State.BLOCKED)
_HANDS_OFF = (BlockKind.NO_MODE, BlockKind.PAUSED, BlockKind.DELAY)
"""A note of one of these kinds also stops repairs."""
_UNDECIDED, _OUTDATED, _DRY_RUN = "undecided", "outdated", "dry run"


class Reconciler:
    def __init__(
        self, settings: Settings, progress: Progress, cache: Cache, directory: Directory, proposer: Proposer
    ) -> None:
        self.active = False
        """A follower tracks the objects, and queues none."""
        self.started = False
        """Every object has been tracked since this node last began to lead or to follow."""
        self.attempted: Callable[[Outcome, float], None] = lambda _outcome, _seconds: None
        """Told of each task's outcome, and how long after it was queued that came."""
        self.applies = ApplyPlanner(settings, progress, cache, directory)
        self.prunes = PrunePlanner(settings, progress, cache, directory)
        self._settings, self._cache, self._directory, self._proposer = settings, cache, directory, proposer
        self._running, self._inventory = progress.running, progress.store.inventory
        self._catalog, self._queue, self._outcomes = (
            progress.running.catalog,
            progress.queue,
            progress.outcomes,
        )
        self._scheduler, self._revisions = cache.scheduler, progress.store.revisions
        self._notes: Mapping[Ref, Outcome] = {}
        self._undecided: set[str] = set()
        self._unsaved: Mapping[str, Unsaved] = {}
        self._left: set[Ref] = set()
        """The CRDs that were left. Whose they are may become known with the rest of their chart."""
        self._revisions_read = -1
        self._dry_runs_seen: object = None

    @property
    def settled(self) -> bool:
        """No object waits to be planned, or to be pruned."""
        is_parked = any(map(self._queue.parked, (_UNDECIDED, _OUTDATED, REVISIONS)))
        return self.applies.settled and self.prunes.settled and not (self._queue.is_pruning or is_parked)

    def stop(self) -> None:
        """Tasks that are running go on, but their results no longer count."""
        self.active = False
        self.applies.dry_runs.clear()
        self._queue.clear()
        for ref in self._outcomes:
            self.applies.forget(ref)
        self._outcomes.reset()

    def start(self) -> None:
        self.started = True
        self.changed(dict.fromkeys([*self._catalog, *self._inventory, *self._notes]))
        self.prunes.leftovers.ask(afresh=True)

    def add(self, refs: Iterable[Ref]) -> None:
        refs = list(refs)
        if self.active and self.started:
            self._queue.add(refs)

    def changed(self, refs: Collection[Ref]) -> None:
        """These objects are wanted differently, or no longer."""
        for ref in refs if self.started else ():
            self.track(ref)
        self.add(refs)

    def track(self, ref: Ref) -> None:
        """To be told of each object whose manifest, note or record may have changed."""
        record = self._inventory.get(ref)
        self.prunes.track(ref, record, is_going=bool(record and self._is_going(ref, record)))
        self.add(self._catalog.note_autoscaler(ref, record.scales if record else ()))
        if ref.group_kind == CRD:
            (self._left.add if record and record.left else self._left.discard)(ref)
            owner = CrdOwner(CrdOrigin(*record.origin), record.file, record.digest) if record else None
            self.add(self._catalog.note_owner(ref, owner))

    def show(self, notes: Mapping[Ref, Outcome]) -> None:
        """What the directory and the hooks have to say. A note takes the place of a plain `synced`."""
        if hooks := self._running.hooks & notes.keys():
            notes = {**notes, **{ref: self._with_template(notes[ref]) for ref in hooks}}
        old, self._notes = self._notes, notes
        if old != notes:
            changed = [ref for ref in {**old, **notes} if old.get(ref) != notes.get(ref)]
            for ref in changed:
                self._queue.backoff.succeeded(ref)
            self.changed(changed)

    def _with_template(self, hook: Outcome) -> Outcome:
        addon = self._running.addons.get(hook.addon)
        manifests = (each.manifest for each in (addon.hooks if addon else ()))
        own = (each.template for each in manifests if self._catalog.locate(each) == hook.ref)
        return hook._replace(template=hook.template or next(own, ""))

    def leave_alone(self, unsaved: Mapping[str, Unsaved]) -> None:
        """A node has applied later files of these addons than the stored ones, while Secrets were refused."""
        names, self._unsaved = unsaved.keys() ^ self._unsaved.keys(), unsaved
        if names:
            self.add(ref for ref, outcome in self._outcomes.items() if outcome.addon in names)

    def acted(self, outcome: Outcome) -> None:
        """For a hook that has been written. An object that has just become a hook keeps its state."""
        if outcome.ref in self._inventory and (state := self._outcomes.state(outcome.ref)):
            self._outcomes.enter(outcome._replace(state=state))
        else:
            self._outcomes.enter(outcome)
            self._outcomes.drop(outcome.ref)

    def leaving(self, addon: str) -> Iterator[Ref]:
        return (
            ref for ref, record in self.prunes.unwanted.items() if self._running.addon_of(record) == addon
        )

    def step(self, now: float) -> None:
        self._wake_parked()
        self.prunes.leftovers.step(now)
        self.applies.dry_runs.step(now)
        for ref in self._queue.pop(now):
            self._plan(ref, now)
        while not self.applies.settled and (outcomes := self.applies.check_dependencies(now)) is not None:
            self._conclude(outcomes)
        is_decided = self._settings.daemon or (self.applies.settled and not self._proposer.is_busy)
        if is_decided and self._running.is_current and not self._queue.parked(_OUTDATED):
            self._conclude(self.prunes.step(now, self._proposer.unknown, self._notes))
        self.start_tasks(now)

    def start_tasks(self, now: float) -> None:
        for task in self._queue.start(now, paused=bool(self._cache.discovery.outage)):
            self._scheduler.spawn(partial(self._work, task))

    def _wake_parked(self) -> None:
        """A command does not enforce a stored revision that its own files are about to replace."""
        queue = self._queue
        undecided = self._proposer.undecided
        woken = queue.unpark(_UNDECIDED) if undecided != self._undecided else set()
        woken |= queue.unpark(_OUTDATED) if self._running.is_current else set()
        woken |= queue.unpark(REVISIONS) if self._revisions.version != self._revisions_read else set()
        if self._dry_runs_seen != (seen := (self.applies.dry_runs.version, self._running.state)):
            self._dry_runs_seen = seen
            woken |= queue.unpark(_DRY_RUN) | self._left
        self._undecided, self._revisions_read = undecided, self._revisions.version
        self.add(sorted(woken))

    def _is_going(self, ref: Ref, record: Record) -> bool:
        note, running = self._notes.get(ref), self._running
        if note and note.state is State.ABSENT:
            return self._settings.daemon
        if not (running.is_dropped(ref) and running.covers(running.addon_of(record))):
            return False
        if undone_by := running.undone_by(ref):
            return running.has_started(undone_by)
        is_back = ref in self._directory.catalog and not (note and note.state is State.STALE)
        return not is_back and (record.released or running.has_started(running.addon_of(record)))

    def _plan(self, ref: Ref, now: float) -> None:
        note, record, want = self._notes.get(ref), self._inventory.get(ref), self._catalog.desired(ref)
        addon = want.manifest.addon if want else record and self._running.addon_of(record)
        if (addon or note) and not self._settings.covers(addon or (note and note.addon)):
            # It is only looked at, and only for what depends on it or shares it.
            is_shared = any(self._settings.covers(each.addon) for each in self._catalog.claims(ref))
            is_awaited = want and (is_shared or self.applies.health.is_awaited(want))
            self._conclude(filter(None, [self.applies.plan(want, now)] if want and is_awaited else ()))
            if not is_awaited:
                self._queue.cancel(ref)
        elif not self._settings.daemon and (
            addon in self._undecided or (note and note.state is State.ABSENT)
        ):
            self._queue.park(ref, _UNDECIDED)
        elif addon and addon in self._unsaved:
            reason = self._unsaved[addon].words(addon)
            file = want.manifest.file if want else ""
            self._conclude([Outcome(ref, State.STALE, reason, file=file, addon=addon)])
        elif ref in self.prunes:
            self.applies.forget(ref)
            self.prunes.plan_later(ref)
        elif note and ((note.block and note.block.kind in _HANDS_OFF) or not (want or record)):
            self._conclude([note])
        elif want:
            self._conclude(filter(None, [self.applies.plan(want, now)]))
        elif addon and self._running.is_dropped(ref) and self.applies.dry_runs.is_about_to_tell(addon):
            self._queue.park(ref, _DRY_RUN)
        elif record:
            self._plan_leaving(ref, record, now)
        else:
            self._forget(ref)

    def _plan_leaving(self, ref: Ref, record: Record, now: float) -> None:
        """No addon wants it, but it may not go yet. Until then it is repaired to its last manifest."""
        is_repaired = record.digest and self._running.is_leaving(ref, record)
        is_searched, manifest = self._running.last_applied(ref, record) if is_repaired else (True, None)
        addon = self._running.addon_of(record)
        if not is_searched:
            self._queue.park(ref, REVISIONS)
        elif manifest:
            want = Desired(ref, replace(manifest, file=record.file, addon=addon), record.ignored)
            self._conclude(filter(None, [self.applies.plan(want, now)]))
        elif addon in self._undecided:
            self._queue.park(ref, _UNDECIDED)
        elif ref in self._directory.catalog and ref not in self._notes:
            # A revision that has it is about to be taken.
            self._queue.cancel(ref)
        else:
            kept = Outcome(
                ref, State.KEPT, "no stored revision has it", file=record.file, mode=record.mode, addon=addon
            )
            self._conclude(filter(None, [self.prunes.keep(self._notes.get(ref) or kept, record, now)]))

    def _conclude(self, outcomes: Iterable[Outcome]) -> None:
        """There is nothing to send for these objects."""
        for outcome in outcomes:
            self._queue.cancel(outcome.ref)
            self._queue.backoff.succeeded(outcome.ref)
            self._enter(outcome)

    def _enter(self, outcome: Outcome) -> None:
        ref, was = outcome.ref, self._outcomes.state(outcome.ref)
        if ref in self._catalog:
            if (was in _UNAPPLIED or outcome.state in _UNAPPLIED) and outcome.state is not was:
                self.prunes.reconsider()
            record = self._inventory.get(ref)
            if record and record.warnings and not (outcome.action or outcome.warnings):
                outcome = outcome._replace(warnings=record.warnings)
            outcome = self._with_its_cause(outcome, record)
        runs, note = outcome.state in (State.SYNCED, State.CUSTOMISED), self._note_for(outcome)
        # An error in the files here is more to the point than what became of the stored manifest.
        if not (note and (runs or note.state is State.FAILED)):
            self._outcomes.enter(outcome)
            return
        if outcome.action:
            self._outcomes.enter(outcome)
        self._outcomes.enter(note._replace(health=outcome.health, uid=outcome.uid, runs=runs))

    def _with_its_cause(self, outcome: Outcome, record: Record | None) -> Outcome:
        """For a manifest that a pause or a refused dry run keeps from being applied."""
        want = self._catalog.desired(outcome.ref) if outcome.state in (State.PAUSED, State.BLOCKED) else None
        if not want or is_applied(record, want):
            return outcome
        if outcome.state is State.BLOCKED:
            return self.applies.dry_runs.explained(outcome)
        return outcome._replace(
            is_put_off=want.manifest.mode is Mode.RECONCILE or not (record and record.uid)
        )

    def _note_for(self, outcome: Outcome) -> Outcome | None:
        ref = outcome.ref
        if ref in self._notes or ref in self._running.wanted_catalog or not self._running.is_dropped(ref):
            return self._notes.get(ref)
        message = "it has no manifest, but the upgrade that drops it has not started"
        return Outcome(ref, State.KEPT, message, file=outcome.file, mode=outcome.mode, addon=outcome.addon)

    def _forget(self, ref: Ref) -> None:
        """Neither a revision nor the inventory has it any more."""
        self.applies.forget(ref)
        self._queue.cancel(ref)
        self._queue.backoff.forget(ref)
        self._cache.drop(ref)
        self._outcomes.drop(ref)

    def _work(self, task: Task[Ref, Result]) -> None:
        """This runs on a worker thread."""
        try:
            result = task.work()
        except Exception as bug:
            # One strange object must not stop the others. The text is left out, as it may quote a Secret.
            error = Permanent(f"addonmgr has a bug ({type(bug).__name__}) with this object; please report it")
            result = Result(Outcome(task.key, State.FAILED, str(error), addon=task.group), error=error)
        self._scheduler.post(partial(self._finish, result, task.queued))

    def _finish(self, result: Result, queued: float) -> None:
        outcome, now, ref = result.outcome, self._scheduler.now(), result.outcome.ref
        run = self._queue.finish(ref)
        self._cache.store(ref, result.known, result.live, overtaken=run.overtaken)
        if not self.active:
            return
        if isinstance(result.error, Outdated):
            self._queue.park(ref, _OUTDATED)
            return
        if isinstance(result.error, Fenced):
            self._queue.backoff.failed(ref, now)
            return
        for each in filter(None, (result.repair, outcome)):
            self.attempted(each, now - queued)
        if not run.outdated:
            self.applies.finished(result)
            self._requeue(result, now)
        if result.repair:
            self._outcomes.enter(result.repair)
        self._enter(outcome)
        if is_pruned := ref in self.prunes:
            self.track(ref)
            self.prunes.finished(result, now)
        if self._settings.daemon and ref not in self.prunes and (is_pruned or outcome.state is State.GONE):
            self.add([ref])

    def _requeue(self, result: Result, now: float) -> None:
        """Decides whether and when the object is tried again, and others that may have waited for it."""
        outcome, error, ref, backoff = result.outcome, result.error, result.outcome.ref, self._queue.backoff
        if self._settings.preview:
            return
        if error and error.permanent:
            backoff.refused(ref)
        elif error or outcome.state is State.WAITING:
            backoff.failed(ref, now, error.retry_after if error else 0.0)
        else:
            backoff.succeeded(ref)
        if error and not error.permanent:
            self._cache.discovery.suspect(error)
        if (repair := result.repair or outcome).drift and self._cache.follow:
            backoff.repaired(ref, now, repair.editors)
        if outcome.action and ref.group_kind in (NAMESPACE, CRD):
            backoff.retry(now, refused=self._settings.daemon)
        if outcome.action and ref.group_kind == STORAGE_CLASSES.group_kind:
            claims = [each for each in self._outcomes.progressing if each.group_kind == CLAIM]
            for claim in claims:
                self.applies.forget(claim)
            self.add(claims)
