"""The one path from a directory to the cluster. Every command drives this loop."""

from collections.abc import Callable, Collection
from dataclasses import replace

from addonmgr.core.addon import retention
from addonmgr.core.addon.state import NodeState, SetState
from addonmgr.core.model import GroupKind, Ref
from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.live import Live
from addonmgr.core.object.order import is_custom
from addonmgr.core.object.outcome import State
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.failures import Failures
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.addons.proposer import Proposer
from addonmgr.engine.addons.reader import Reader
from addonmgr.engine.addons.render_gate import RenderGate
from addonmgr.engine.addons.requests import RequestEntry
from addonmgr.engine.addons.rollbacks import Declined
from addonmgr.engine.addons.rollouts import Rollouts
from addonmgr.engine.addons.running import Running
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.cluster.discovery import Discovery
from addonmgr.engine.cluster.persistence import Persistence
from addonmgr.engine.cluster.presence import Presence
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.outcomes import Listener, Outcomes, Result
from addonmgr.engine.reconciler import Reconciler
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.store.store import Store

_LARGE = 64
"""With more objects than this still to try, a command steps the engine only now and then."""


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
        self.leader = ""
        """The other node that leads, if that is known."""
        self.found: SetState | None = None
        """The state before this process proposed anything."""
        self._scheduler = scheduler
        self.watches = watches(client, scheduler)
        self.outcomes = Outcomes(listener)
        # More requests at once finish sooner, but a repair then shares the CPU with more.
        self.queue: Queue[Ref, Result] = Queue(scheduler, width=8 if settings.daemon else 16)
        self.discovery = Discovery(client, scheduler, self._discovered)
        self.cache = Cache(
            self.watches, settings.me.set_name, self._live_changed, self._listed, self.discovery
        )
        self.store = Store(client, settings.me.set_name, scheduler)
        self.presence = Presence(self.watches, settings, enabled=leases)
        self.persistence = Persistence(settings, self.store, self.watches, self.presence, self.discovery)
        self.directory = Directory(settings, scheduler, self.store, reader)
        self.running = Running(settings, self.store)
        self.catalog = self.running.catalog
        self.proposer = Proposer(settings, scheduler, self.directory, self.running, self.store, self.presence)
        progress = Progress(self.running, self.store, self.queue, self.outcomes)
        self.reconciler = Reconciler(settings, progress, self.cache, self.directory, self.proposer)
        self.prunes = self.reconciler.prunes
        self.dry_runs = self.reconciler.applies.dry_runs
        self.rollouts = Rollouts(settings, self.cache, progress, self.dry_runs, self.reconciler.acted)
        self.failures = Failures(settings, scheduler, progress, self.rollouts)
        self.request = RequestEntry(settings, self.running, self.store, self.presence)
        self._may_render = RenderGate(settings, self.proposer, progress, self.discovery)
        self._tidy: tuple[SetState, int, SetState] | None = None
        self.directory.reader.start(watching=settings.daemon)

    @property
    def active(self) -> bool:
        """A follower proposes its files, and writes no object."""
        return self.reconciler.active

    @property
    def obstacle(self) -> KubeError | None:
        """Why nothing can be done."""
        if self.directory.is_declined:
            return Declined(self.directory.refusal)
        error = self.request.error or self.persistence.error
        return error if error and error.permanent else self.discovery.outage or error

    @property
    def ready(self) -> bool:
        is_known = self.persistence.ready and self.presence.ready and self.discovery.served.kinds
        return bool(is_known) and self.directory.is_read

    @property
    def in_bulk(self) -> bool:
        """Some manifest has yet to have its first attempt."""
        return bool(self.queue.untried) or self.cache.listing

    @property
    def has_tried_everything(self) -> bool:
        """Each object has an outcome, prunes included."""
        if self.in_bulk or not (self._can_decide and self.reconciler.started and self.proposer.review):
            return False
        is_busy = self.proposer.is_busy or self.rollouts.is_busy
        is_planned = self.reconciler.settled and self.running.is_current and not is_busy
        return is_planned or not self.active

    @property
    def idle(self) -> bool:
        """Nothing is left but what waits for a retry, a delay or a change."""
        awaits_charts = not self.settings.daemon and (self.rollouts.working or self.directory.awaits_crds)
        is_undecided = not self.settings.daemon and (self.failures.is_busy or self.dry_runs.is_busy)
        return self.has_tried_everything and self.queue.idle and not (awaits_charts or is_undecided)

    @property
    def saved(self) -> bool:
        return self.persistence.saved

    @property
    def hold(self) -> str:
        return self.prunes.hold if self.active else ""

    @property
    def due(self) -> float:
        """When `step` has something to do even if nothing is posted."""
        due = [self.discovery.request.due, self.persistence.due, self.presence.due]
        if self._can_review:
            due += [self.proposer.due, self.directory.due, self.rollouts.due, self.failures.due]
        if self._can_decide and self.active and self.proposer.review:
            due += [self.queue.due, self.prunes.search.due, self.dry_runs.due]
        return min(due)

    @property
    def _can_decide(self) -> bool:
        return self.ready and not self.persistence.is_catching_up

    @property
    def _can_review(self) -> bool:
        return self._can_decide and self.running.is_current and not self.persistence.is_committing

    @property
    def should_migrate(self) -> bool:
        """Old daemons stop at the migration, so it is best left to a node that has every addon."""
        is_known = self.proposer.review and not self.directory.is_busy
        return bool(is_known) and not any(case.position.is_stuck for case in self.proposer.cases)

    def activate(self) -> None:
        self.reconciler.active = self.rollouts.active = self._may_render.active = True
        self.reconciler.started = False
        self.persistence.begin(active=True)

    def deactivate(self) -> None:
        self.rollouts.active = self._may_render.active = False
        self.persistence.begin(active=False)
        self.reconciler.stop()
        self.cache.keep_only(())

    def resync(self, *, at_once: bool = False) -> None:
        """Reads everything again, in case an event was lost."""
        self.directory.reader.walk()
        self.discovery.refresh(0)
        self.persistence.resync()
        self.presence.resync()
        if not self.in_bulk:
            self.cache.keep_only({ref.group_kind for ref in self.outcomes})
        self.cache.relist(at_once=at_once)
        self.queue.backoff.retry(self._scheduler.now(), refused=True)
        self.prunes.resync(at_once=at_once)
        self.dry_runs.retry()
        self._tidy = None
        for job in self.directory.charts.values():
            job.retry(at_once=at_once)

    def drain(self, patience: float) -> None:
        """Starts nothing more, but lets the requests under way finish and saves the inventory."""
        deadline = self._scheduler.now() + patience
        while (now := self._scheduler.now()) < deadline:
            if not self.queue.running and (self.saved or self.store.write_error or self.obstacle):
                return
            self._communicate(now, in_bulk=bool(self.queue.running) and now < deadline - patience / 2)
            self._scheduler.deliver(now + 0.02)

    def close(self) -> None:
        self.rollouts.active = False
        for part in (self.directory, self.presence, self.persistence):
            part.close()
        self.cache.keep_only(())

    def step(self, now: float) -> None:
        if self.persistence.ready:
            self.directory.select_profiles(self.store.state.state)
        if self.ready:
            self._follow(now)
        if self.request.is_pending:
            if self._can_review:
                self.persistence.offer(self.running.state, self.request.entered(self.running.state))
        elif self._can_decide:
            if self._can_review:
                self._propose(now)
            if self.active and self.proposer.review:
                self.reconciler.leave_alone(self.presence.unsaved(self.running.state))
                self.reconciler.step(now)
                self._follow(now)
            self.rollouts.step(now, self.reconciler.leaving, self.proposer.undecided)
            self.failures.step(now)
            if self._can_review:
                self._propose(now)
                self._offer()
        # A command's charts come one by one, and the inventory need not be stored after each.
        has_more = not self.settings.daemon and (self.directory.is_busy or self.directory.awaits_crds)
        self._communicate(now, in_bulk=self.in_bulk or has_more)

    def go_on_in_bulk(self, now: float) -> bool:
        """In place of a `step`, which most results of a large apply do not call for. False if one is due."""
        if len(self.queue.untried) <= _LARGE or not self._can_review or self.queue.due <= now:
            return False
        self.reconciler.start_tasks(now)
        return bool(self.queue.running)

    def _communicate(self, now: float, *, in_bulk: bool) -> None:
        self.discovery.step(now)
        self.persistence.step(now, in_bulk=in_bulk)
        # In format 1, this node's Lease says what its old daemon held, and the migration needs that.
        self.presence.step(now, may_beat=bool(self.store.state.state.generation))

    def _follow(self, now: float) -> None:
        """Brings the engine up to date with what is stored."""
        inventory, is_starting = self.store.inventory, not self.reconciler.started
        self.found = self.found or self.store.state.state
        self._relocate(lambda catalog: catalog.move_to(inventory.namespace))
        if is_starting:
            # For the kinds that the server does not list just now.
            self._learn_scopes({ref.group_kind: bool(ref.namespace) for ref in inventory})
        changed, others, names = self.running.follow()
        if self.active and not is_starting:
            self.queue.reset(changed)
        self.reconciler.changed([*changed, *others])
        self.proposer.track([*changed, *others], names, now)
        if names:
            self.reconciler.applies.recheck()
            self.prunes.reconsider()
        # A load brings the records just before the state that explains them.
        recorded = {} if self.persistence.is_loading and not is_starting else inventory.take_changes()
        if any(map(self.running.is_unexplained, (*changed, *others, *recorded))):
            self.persistence.catch_up()
        for ref, by_another in recorded.items():
            self.reconciler.track(ref)
            self.proposer.track([ref], (), now)
            self.reconciler.add([ref] * by_another)
        self.directory.follow(self.store.state.state)
        if is_starting:
            self._start()

    def _start(self) -> None:
        settings, here = self.settings, self.directory.catalog
        # A command watches only if it may have to wait: for health, or for a custom resource's finalizer.
        has_dependencies = here.dependencies or self.catalog.dependencies or self.directory.chart_dependencies
        records = self.store.inventory.records().items()
        removed = (ref for ref, each in records if ref not in here and settings.covers(each.addon))
        has_finalizers = any(is_custom(ref.group_kind) for ref in removed)
        may_wait = settings.wait or has_dependencies or has_finalizers
        self.cache.follow = settings.daemon or (bool(may_wait) and not settings.preview)
        self.reconciler.start()

    def _propose(self, now: float) -> None:
        directory, is_follower = self.directory, self.settings.daemon and not self.active
        for _ in range(3):
            back = [ref for ref in directory.changed_refs if ref in self.running.state.dropped]
            self.proposer.step(now, self.leader if is_follower else None)
            self.reconciler.changed(back)
            directory.render(
                self.running.state, self._may_render, marks=self.active and not self.settings.preview
            )
            if not directory.changed_addons:
                break
        else:
            self._scheduler.post()
        of_hooks = self.rollouts.hooks.notes
        self.reconciler.show(self.proposer.notes | of_hooks if of_hooks else self.proposer.notes)

    def _offer(self) -> None:
        """Stores what the directory and the rollouts have to add, and lets go of what is no longer needed."""
        review, state = self.proposer.review, self.running.state
        if not review or review.state is not state or self.proposer.awaits_walk:
            return
        new = self.failures.entered(self.rollouts.entered(self.proposer.proposed))
        is_at_rest = not (self.in_bulk or self.proposer.is_busy or self.store.inventory.unsaved)
        if new is state and self.active and is_at_rest and not self.settings.preview:
            new = self._tidied(state)
        self.persistence.offer(state, new)

    def _tidied(self, state: SetState) -> SetState:
        version = self.prunes.unwanted_version
        if not self._tidy or self._tidy[0] is not state or self._tidy[1] != version:
            now = self.store.client.server_time()
            new = retention.tidied(state, self.prunes.unwanted, now, self.running.restored())
            if silent := self.presence.silent(state):
                new = replace(new, nodes={**new.nodes, **dict.fromkeys(silent, NodeState())})
            self._tidy = state, version, new
        return self._tidy[2]

    def _relocate(self, move: Callable[[Catalog], list[Ref]]) -> None:
        moved = list(dict.fromkeys((*move(self.catalog), *move(self.running.wanted_catalog.set_aside))))
        self.reconciler.changed(moved)
        self.proposer.track(moved, (), self._scheduler.now())
        self.directory.moved(move(self.directory.catalog))

    def _learn_scopes(self, fallback: dict[GroupKind, bool]) -> None:
        scopes = fallback | self.discovery.served.scopes()
        self._relocate(lambda catalog: catalog.learn_scopes(scopes))

    def _live_changed(self, ref: Ref, old: Live | None, new: Live | None) -> None:
        if old and (not new or new.uid != old.uid):
            self.queue.backoff.succeeded(ref)
        elif new and new._replace(resource_version="") != (old and old._replace(resource_version="")):
            self.queue.backoff.nudge(ref, self._scheduler.now())
        if self.active:
            self.dry_runs.reconsider(ref, new)
            self.queue.add([ref], urgent=True)

    def _listed(self, kind: GroupKind, dropped: Collection[Ref]) -> None:
        self.reconciler.add([*dropped, *sorted(self.queue.unpark(kind))])

    def _discovered(self, recovered: bool) -> None:
        self._learn_scopes({})
        self.cache.keep_only()
        self.queue.backoff.retry(self._scheduler.now(), refused=False)
        self.reconciler.add(self.outcomes.in_state(State.FAILED))
        self.prunes.reconsider()
        for job in self.directory.charts.values():
            job.retry(at_once=True)
        if recovered:
            self.cache.relist(at_once=True)
