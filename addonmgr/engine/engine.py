"""The one path from a directory to the cluster. Every command drives this loop."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from addonmgr.core.catalog import Catalog
from addonmgr.core.live import Live
from addonmgr.core.model import CRD, NAMESPACE, GroupKind, Ref
from addonmgr.core.order import is_custom
from addonmgr.core.outcome import Outcome, State
from addonmgr.core.rollout import Rollout
from addonmgr.engine.apply.planner import ApplyPlanner
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.cluster.discovery import Discovery
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.inventory.nodes import Nodes
from addonmgr.engine.inventory.persistence import Persistence
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.inventory.unrecorded import share_unrecorded
from addonmgr.engine.outcomes import Listener, Outcomes, Result
from addonmgr.engine.prune.planner import PrunePlanner
from addonmgr.engine.reader import Reader, Reading
from addonmgr.engine.runtime.lanes import Task
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.engine.sources.charts.charts import Charts
from addonmgr.engine.sources.intake import Intake
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Fenced, KubeError

_UNAPPLIED = (State.FAILED, State.WAITING, State.BLOCKED)


class Engine:
    """Other threads only post to the scheduler. The caller delivers that, and calls `step` in between."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        scheduler: Scheduler,
        listener: Listener,
        *,
        leases: bool = True,
        watches: type[Watches] = Watches,
        reader: type[Reader] = Reader,
    ) -> None:
        self.active = False
        """A follower reads the directory, the inventory and the other nodes, and no more."""
        self.attempted: Callable[[Outcome, float], None] = lambda _outcome, _seconds: None
        """Told of each task's outcome, and how long after it was queued that came."""
        self.settings = settings
        self._scheduler = scheduler
        self._started = False
        me, daemon, watching = settings.me, settings.daemon, watches(client, scheduler)
        self.watches = watching
        self.outcomes = Outcomes(listener)
        self.catalog = Catalog(client.namespace)
        self.rollout = Rollout(me, self.catalog, daemon=daemon, prune_delay=settings.prune_delay)
        # More requests at once finish sooner, but a repair then shares the CPU with more.
        self.queue: Queue[Ref, Result] = Queue(scheduler, width=8 if daemon else 16)
        self.discovery = Discovery(client, scheduler, self._discovered)
        self.cache = Cache(watching, me.set_name, self._live_changed, self._listed, self.discovery)
        self.inventory = Inventory(client, me.set_name, scheduler)
        self.persistence = Persistence(self.inventory, scheduler)
        self.nodes = Nodes(
            watching, me, self.rollout, daemon=daemon, preview=settings.preview, enabled=leases
        )
        parts = settings, self.rollout, self.cache, self.inventory, self.queue, self.outcomes
        self._applies = ApplyPlanner(*parts)
        self.charts = Charts(*parts, watching)
        self._intake = Intake(
            settings, scheduler, self.rollout, self.inventory, self.charts, reader, self._files_changed
        )
        self.file_problems = self._intake.problems
        self.prunes = PrunePlanner(*parts, self._intake.hold)
        self._watch = self.persistence.watch(watching, self.discovery) if daemon else None
        self._intake.reader.start(watching=daemon)

    @property
    def reading(self) -> Reading | None:
        return self._intake.reading

    @property
    def obstacle(self) -> KubeError | None:
        """Why nothing can be done."""
        return self.inventory.refusal or self.discovery.outage or self.persistence.error or self.nodes.error

    @property
    def ready(self) -> bool:
        return bool(
            self.persistence.ready and self.nodes.ready and self.discovery.served.kinds and self.reading
        )

    @property
    def in_bulk(self) -> bool:
        """Some manifest has yet to have its first attempt."""
        return bool(self.queue.untried) or self.cache.listing

    @property
    def has_tried_everything(self) -> bool:
        """Each object has an outcome, prunes included."""
        is_planned = self._applies.settled and self.prunes.settled and not self.queue.is_pruning
        is_busy = self.in_bulk or self.charts.busy
        return self.ready and self._started and not is_busy and (is_planned or not self.active)

    @property
    def idle(self) -> bool:
        """Nothing is left but what waits for a retry, a delay or a change."""
        return (
            self.has_tried_everything
            and self.queue.idle
            and (self.settings.daemon or not self.charts.working)
        )

    @property
    def saved(self) -> bool:
        return self.persistence.saved and self.nodes.saved

    @property
    def hold(self) -> str:
        if not self.active:
            return ""
        slow = self.charts.slow(self._scheduler.now())
        return self.prunes.hold or (slow if slow and any(self.prunes) else "")

    @property
    def due(self) -> float:
        """When `step` has something to do even if nothing is posted."""
        due = [self.discovery.request.due, self.persistence.due, self.nodes.due]
        if self.ready:
            due += [
                self.rollout.due,
                self.charts.due,
                *((self.queue.due, self.prunes.due) if self.active else ()),
            ]
        return min(due)

    def behind(self) -> tuple[int, bool] | None:
        """On how many addons this node is behind, and whether a leader should give way for that."""
        return (
            (len(self.rollout.behind), self.rollout.should_give_way(self._scheduler.now()))
            if self._started
            else None
        )

    def activate(self) -> None:
        self.active, self._started = True, False
        self.persistence.begin(writing=not self.settings.preview)
        self.nodes.reload()

    def deactivate(self) -> None:
        self.active = self.inventory.is_writer = False
        self.cache.keep_only(())
        self.queue.clear()
        for ref in self.outcomes:
            self._applies.forget(ref)
        self.outcomes.reset()

    def resync(self, *, at_once: bool = False) -> None:
        """Reads everything again, in case an event was lost."""
        self._intake.reader.walk()
        self.discovery.refresh(0)
        self.persistence.reload()
        self.nodes.resync(at_once=at_once)
        self.inventory.corruption = ""
        if not self.in_bulk:
            self.cache.keep_only({ref.group_kind for ref in self.outcomes})
        self.cache.relist(at_once=at_once)
        self.queue.backoff.retry(self._scheduler.now(), refused=True)
        self.prunes.resync(at_once=at_once)
        self.charts.resync(self._scheduler.now(), at_once=at_once)

    def drain(self, patience: float) -> None:
        """Starts nothing more, but lets the requests under way finish and saves the inventory."""
        deadline = self._scheduler.now() + patience
        while (now := self._scheduler.now()) < deadline:
            if self.ready and self._started:
                self._review(now)
            is_saved = self.nodes.saved and (self.persistence.saved or self.inventory.write_error)
            if not self.queue.running and (is_saved or self.obstacle):
                return
            self._communicate(now, in_bulk=bool(self.queue.running) and now < deadline - patience / 2)
            self._scheduler.deliver(now + 0.02)

    def close(self) -> None:
        self._intake.reader.close()
        self.nodes.close()
        self.charts.close()
        if self._watch:
            self._watch.stop()
        self.cache.keep_only(())

    def step(self, now: float) -> None:
        if self.ready:
            self._catch_up()
            self._review(now)
            self._step_charts(now)
        if self.ready and self.active:
            for ref in self.queue.pop(now):
                self._plan(ref, now)
            while (
                not self._applies.settled and (outcomes := self._applies.check_dependencies(now)) is not None
            ):
                self._conclude(outcomes)
            if (self._applies.settled or self.settings.daemon) and not self.charts.busy:
                self._conclude(self.prunes.step(now))
            for task in self.queue.start(now, paused=bool(self.discovery.outage)):
                self._scheduler.spawn(partial(self._work, task))
            self._review(now)
            self._step_charts(now)
            if not self._intake.hold.reason and self._intake.hold.is_read:
                self.charts.clean_up(now)
        self._communicate(now, in_bulk=self.in_bulk)

    def _step_charts(self, now: float) -> None:
        gates = self.catalog.gates
        self._add(self.charts.step(now, active=self.active))
        if self.catalog.gates != gates and self.active:
            self._applies.recheck()
            self.prunes.reconsider()

    def _communicate(self, now: float, *, in_bulk: bool) -> None:
        self.discovery.step(now)
        self.persistence.step(now, in_bulk=in_bulk)
        self.nodes.step(now, judged=self._started)

    def _catch_up(self) -> None:
        inventory, settings = self.inventory, self.settings
        self._changed(self.catalog.move_to(inventory.namespace))
        self._intake.catch_up()
        if not self._started:
            # For the kinds that the server does not list just now.
            scopes = {ref.group_kind: bool(ref.namespace) for ref in inventory}
            moved = self.catalog.learn_scopes(scopes | self.discovery.served.scopes())
            awaits = (
                settings.wait
                or self.catalog.dependencies
                or any(
                    is_custom(ref.group_kind) and ref not in self.catalog and inventory.holds(ref)
                    for ref in inventory
                )
            )
            self.cache.follow = settings.daemon or (bool(awaits) and not settings.preview)
            self._started = True
            self._changed(dict.fromkeys([*moved, *self.catalog, *inventory, *inventory.take_changes()]))
            self.prunes.search.ask()
            self.charts.begin()
            self._intake.find_newcomers()

    def _review(self, now: float) -> None:
        """Brings the verdict on each addon up to date, which has to come before any planning."""
        if self.active and not self.settings.preview:
            share_unrecorded(self.inventory, self.rollout, self.settings.me.node)
        for ref, by_another in self.inventory.take_changes().items():
            self._track(ref, now, afresh=by_another)
            self.charts.records_changed()
            if by_another:
                self._add([ref])
                self._intake.cut_files.recheck()
                self.rollout.changed_elsewhere(self.inventory.get(ref), now)
        self._intake.review_cut_files()
        key, has_read = self.inventory.key.value, self._intake.hold.has_read
        self._add(self.rollout.review(now, key, active=self.active, has_read=has_read))

    def _changed(self, refs: Collection[Ref]) -> None:
        now = self._scheduler.now()
        for ref in refs if self._started else ():
            self._track(ref, now)
        self._add(refs)

    def _add(self, refs: Iterable[Ref]) -> None:
        refs = list(refs)
        if self.active and self._started:
            self.queue.add(refs)

    def _track(self, ref: Ref, now: float, *, afresh: bool = False) -> None:
        record = self.inventory.get(ref)
        self.rollout.track(ref, record)
        self.prunes.track(ref, now, afresh=afresh)
        self._add(self.catalog.note_autoscaler(ref, record.scales if record else ()))

    def _plan(self, ref: Ref, now: float) -> None:
        if want := self.catalog.desired(ref):
            if outcome := self._applies.plan(want, now):
                self._conclude([outcome])
        elif ref in self.prunes:
            self._applies.forget(ref)
            self.prunes.plan_later(ref)
        elif ref in self.charts:
            self.queue.cancel(ref)
        else:
            self._let_go(ref)

    def _conclude(self, outcomes: Iterable[Outcome]) -> None:
        """There is nothing to send for these objects."""
        for outcome in outcomes:
            self.queue.cancel(outcome.ref)
            self.queue.backoff.succeeded(outcome.ref)
            self._enter(outcome)

    def _enter(self, outcome: Outcome) -> None:
        ref, was = outcome.ref, self.outcomes.state(outcome.ref)
        if ref in self.catalog:
            if (was in _UNAPPLIED or outcome.state in _UNAPPLIED) and outcome.state is not was:
                self.prunes.reconsider()
            record = self.inventory.get(ref)
            if record and record.warnings and not (outcome.action or outcome.warnings):
                outcome = outcome._replace(warnings=record.warnings)
        self.outcomes.enter(outcome)

    def _let_go(self, ref: Ref) -> None:
        """Neither the directory nor the inventory has it any more."""
        self._applies.forget(ref)
        self.queue.cancel(ref)
        self.queue.backoff.forget(ref)
        self.cache.drop(ref)
        self.outcomes.drop(ref)

    def _work(self, task: Task[Ref, Result]) -> None:
        try:
            result = task.work()
        except Exception as bug:
            # One strange object must not stop the others. The text is left out, as it may quote a Secret.
            error = KubeError(f"addonmgr has a bug ({type(bug).__name__}) with this object; please report it")
            error.permanent = True
            result = Result(Outcome(task.key, State.FAILED, str(error), addon=task.group), error=error)
        self._scheduler.post(partial(self._finish, result, task.queued))

    def _finish(self, result: Result, queued: float) -> None:
        outcome, now, ref = result.outcome, self._scheduler.now(), result.outcome.ref
        run = self.queue.finish(ref)
        self.cache.store(ref, result.known, result.live, overtaken=run.overtaken)
        if not self.active:
            return
        if isinstance(result.error, Fenced):
            self.queue.backoff.failed(ref, now)
            return
        self.attempted(outcome, now - queued)
        if not run.outdated:
            self._applies.finished(result)
            self._pace(result, now)
        self._enter(outcome)
        if ref not in self.catalog:
            self._track(ref, now)
            self.prunes.finished(result, now)
            if self.settings.daemon and ref not in self.prunes:
                self._let_go(ref)

    def _pace(self, result: Result, now: float) -> None:
        outcome, error, ref, backoff = result.outcome, result.error, result.outcome.ref, self.queue.backoff
        if self.settings.preview:
            return
        if error and error.permanent:
            backoff.refused(ref)
        elif error or outcome.state is State.WAITING:
            backoff.failed(ref, now, error.retry_after if error else 0.0)
        else:
            backoff.succeeded(ref)
        if error and not error.permanent:
            self.discovery.suspect(error)
        if outcome.drift and self.cache.follow:
            backoff.repaired(ref, now, outcome.editors)
        if outcome.action and ref.group_kind in (NAMESPACE, CRD):
            backoff.retry(now, refused=self.settings.daemon)

    def _files_changed(self, changed: list[Ref] | None, awaited: list[Ref]) -> None:
        if changed is not None:
            if self.active and self._started:
                self.queue.reset(changed)
            # Whether a file is in doubt matters to the objects that it no longer has, and to their twins.
            self._changed([*changed, *self.prunes, *self.outcomes.in_state(State.FAILED)])
            # Their health matters from now on.
            self._add(awaited)
            self._applies.recheck()
        if self.active:
            self.prunes.reconsider()

    def _live_changed(self, ref: Ref, old: Live | None, new: Live | None) -> None:
        if old and (not new or new.uid != old.uid):
            self.queue.backoff.succeeded(ref)
        elif new and new._replace(resource_version="") != (old and old._replace(resource_version="")):
            self.queue.backoff.nudge(ref, self._scheduler.now())
        if self.active:
            self.queue.add([ref], urgent=True)

    def _listed(self, kind: GroupKind, dropped: Collection[Ref]) -> None:
        self._add([*dropped, *sorted(self.queue.unpark(kind))])

    def _discovered(self, recovered: bool) -> None:
        self._changed(self.catalog.learn_scopes(self.discovery.served.scopes()))
        self.cache.keep_only()
        self.queue.backoff.retry(self._scheduler.now(), refused=False)
        self._add(self.outcomes.in_state(State.FAILED))
        self.prunes.reconsider()
        self.charts.retry(self._scheduler.now(), at_once=True)
        if recovered:
            self.cache.relist(at_once=True)
