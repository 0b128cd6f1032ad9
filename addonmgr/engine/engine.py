"""The one path from a directory to the cluster. Every command drives this loop."""

from collections.abc import Collection

from addonmgr.core.model import GroupKind, Ref
from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.live import Live
from addonmgr.core.object.order import is_custom
from addonmgr.core.object.outcome import State
from addonmgr.core.rollout import Rollout
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.cluster.discovery import Discovery
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.inventory.nodes import Nodes
from addonmgr.engine.inventory.persistence import Persistence
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.inventory.unrecorded import share_unrecorded
from addonmgr.engine.outcomes import Listener, Outcomes, Result
from addonmgr.engine.reader import Reader, Reading
from addonmgr.engine.reconciler import Reconciler
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.engine.sources.charts.charts import Charts
from addonmgr.engine.sources.charts.progress import Progress
from addonmgr.engine.sources.intake import Intake
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError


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
        self.settings = settings
        self._scheduler = scheduler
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
        progress = Progress(self.catalog, self.inventory, self.queue, self.outcomes)
        self.charts = Charts(settings, self.rollout, watching, progress)
        self._intake = Intake(
            settings, scheduler, self.rollout, self.inventory, self.charts, reader, self._files_changed
        )
        self.file_problems = self._intake.problems
        self.reconciler = Reconciler(*parts, self._intake.hold, self.charts)
        self.prunes = self.reconciler.prunes
        self._watch = self.persistence.watch(watching, self.discovery) if daemon else None
        self._intake.reader.start(watching=daemon)

    @property
    def active(self) -> bool:
        """A follower reads the directory, the inventory and the other nodes, and no more."""
        return self.reconciler.active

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
        is_planned = self.reconciler.settled or not self.active
        is_busy = self.in_bulk or self.charts.busy
        return self.ready and self.reconciler.started and not is_busy and is_planned

    @property
    def idle(self) -> bool:
        """Nothing is left but what waits for a retry, a delay or a change."""
        awaits_charts = self.charts.working and not self.settings.daemon
        return self.has_tried_everything and self.queue.idle and not awaits_charts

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
            due += [self.rollout.due, self.charts.due]
        if self.ready and self.active:
            due += [self.queue.due, self.prunes.due]
        return min(due)

    def behind(self) -> tuple[int, bool] | None:
        """On how many addons this node is behind, and whether a leader should give way for that."""
        if not self.reconciler.started:
            return None
        return len(self.rollout.behind), self.rollout.should_give_way(self._scheduler.now())

    def activate(self) -> None:
        self.reconciler.active, self.reconciler.started = True, False
        self.persistence.begin(writing=not self.settings.preview)
        self.nodes.reload()

    def deactivate(self) -> None:
        self.inventory.is_writer = False
        self.reconciler.stop()
        self.cache.keep_only(())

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
            if self.ready and self.reconciler.started:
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
            self.reconciler.step(now, may_prune=not self.charts.busy)
            self._review(now)
            self._step_charts(now)
            if not self._intake.hold.reason and self._intake.hold.is_read:
                self.charts.clean_up(now)
        self._communicate(now, in_bulk=self.in_bulk)

    def _step_charts(self, now: float) -> None:
        gates = self.catalog.gates
        self.reconciler.add(self.charts.step(now, active=self.active))
        if self.catalog.gates != gates and self.active:
            self.reconciler.applies.recheck()
            self.prunes.reconsider()

    def _communicate(self, now: float, *, in_bulk: bool) -> None:
        self.discovery.step(now)
        self.persistence.step(now, in_bulk=in_bulk)
        self.nodes.step(now, judged=self.reconciler.started)

    def _catch_up(self) -> None:
        self.reconciler.changed(self.catalog.move_to(self.inventory.namespace))
        self._intake.catch_up()
        if not self.reconciler.started:
            self._start()

    def _start(self) -> None:
        """Queues every object that the directory or the inventory has."""
        catalog, inventory, settings = self.catalog, self.inventory, self.settings
        # For the kinds that the server does not list just now.
        scopes = {ref.group_kind: bool(ref.namespace) for ref in inventory}
        moved = catalog.learn_scopes(scopes | self.discovery.served.scopes())
        # A command watches only if it may have to wait: for health, or for a custom resource's finalizer.
        removed = (ref for ref in inventory if ref not in catalog and inventory.holds(ref))
        may_wait = settings.wait or catalog.dependencies or any(is_custom(ref.group_kind) for ref in removed)
        self.cache.follow = settings.daemon or (bool(may_wait) and not settings.preview)
        self.reconciler.started = True
        self.reconciler.changed(dict.fromkeys([*moved, *catalog, *inventory, *inventory.take_changes()]))
        self.prunes.search.ask()
        self.charts.begin()

    def _review(self, now: float) -> None:
        """Brings the verdict on each addon up to date, which has to come before any planning."""
        if self.active and not self.settings.preview:
            share_unrecorded(self.inventory, self.rollout, self.settings.me.node)
        for ref, by_another in self.inventory.take_changes().items():
            self.reconciler.track(ref, now, afresh=by_another)
            self.charts.records_changed()
            if by_another:
                self.reconciler.add([ref])
                self._intake.cut_files.recheck()
                self.rollout.changed_elsewhere(self.inventory.get(ref), now)
        self._intake.review_cut_files()
        key, has_read = self.inventory.key.value, self._intake.hold.has_read
        self.reconciler.add(self.rollout.review(now, key, active=self.active, has_read=has_read))

    def _files_changed(self, changed: list[Ref] | None, awaited: list[Ref]) -> None:
        if changed is not None:
            if self.active and self.reconciler.started:
                self.queue.reset(changed)
            # Whether a file is in doubt matters to the objects that it no longer has, and to their twins.
            self.reconciler.changed([*changed, *self.prunes, *self.outcomes.in_state(State.FAILED)])
            # Their health matters from now on.
            self.reconciler.add(awaited)
            self.reconciler.applies.recheck()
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
        self.reconciler.add([*dropped, *sorted(self.queue.unpark(kind))])

    def _discovered(self, recovered: bool) -> None:
        self.reconciler.changed(self.catalog.learn_scopes(self.discovery.served.scopes()))
        self.cache.keep_only()
        self.queue.backoff.retry(self._scheduler.now(), refused=False)
        self.reconciler.add(self.outcomes.in_state(State.FAILED))
        self.prunes.reconsider()
        self.charts.retry(self._scheduler.now(), at_once=True)
        if recovered:
            self.cache.relist(at_once=True)
