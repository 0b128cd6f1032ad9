"""Hands each queued object to its planner, runs the tasks, and takes their results."""

from collections.abc import Callable, Collection, Container, Iterable
from functools import partial

from addonmgr.core.model import CRD, NAMESPACE, Ref
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.rollout import Rollout
from addonmgr.engine.apply.planner import ApplyPlanner
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes, Result
from addonmgr.engine.prune.hold import DirectoryHold
from addonmgr.engine.prune.planner import PrunePlanner
from addonmgr.engine.runtime.lanes import Task
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.settings import Settings
from addonmgr.kube.errors import Fenced, KubeError

_UNAPPLIED = (State.FAILED, State.WAITING, State.BLOCKED)


class Reconciler:
    def __init__(
        self,
        settings: Settings,
        rollout: Rollout,
        cache: Cache,
        inventory: Inventory,
        queue: Queue[Ref, Result],
        outcomes: Outcomes,
        directory: DirectoryHold,
        charts: Container[Ref],
    ) -> None:
        """`charts` holds the keys whose outcomes the charts enter themselves, such as those of hooks."""
        self.active = False
        """A follower tracks the objects, and queues none."""
        self.started = False
        """Every object has been tracked since this node last began to lead or to follow."""
        self.attempted: Callable[[Outcome, float], None] = lambda _outcome, _seconds: None
        """Told of each task's outcome, and how long after it was queued that came."""
        self.applies = ApplyPlanner(settings, rollout, cache, inventory, queue, outcomes)
        self.prunes = PrunePlanner(settings, rollout, cache, inventory, queue, outcomes, directory)
        self._settings = settings
        self._rollout = rollout
        self._catalog = rollout.catalog
        self._cache = cache
        self._scheduler = cache.scheduler
        self._inventory = inventory
        self._queue = queue
        self._outcomes = outcomes
        self._charts = charts

    @property
    def settled(self) -> bool:
        """No object waits to be planned, or to be pruned."""
        return self.applies.settled and self.prunes.settled and not self._queue.is_pruning

    def stop(self) -> None:
        """Tasks that are running go on, but their results no longer count."""
        self.active = False
        self._queue.clear()
        for ref in self._outcomes:
            self.applies.forget(ref)
        self._outcomes.reset()

    def add(self, refs: Iterable[Ref]) -> None:
        refs = list(refs)
        if self.active and self.started:
            self._queue.add(refs)

    def changed(self, refs: Collection[Ref]) -> None:
        """The directory asks for these objects differently, or no longer."""
        now = self._scheduler.now()
        for ref in refs if self.started else ():
            self.track(ref, now)
        self.add(refs)

    def track(self, ref: Ref, now: float, *, afresh: bool = False) -> None:
        """To be told of each object whose manifest or record may have changed."""
        record = self._inventory.get(ref)
        self._rollout.track(ref, record)
        self.prunes.track(ref, now, afresh=afresh)
        self.add(self._catalog.note_autoscaler(ref, record.scales if record else ()))

    def step(self, now: float, *, may_prune: bool) -> None:
        for ref in self._queue.pop(now):
            self._plan(ref, now)
        while not self.applies.settled and (outcomes := self.applies.check_dependencies(now)) is not None:
            self._conclude(outcomes)
        if may_prune and (self.applies.settled or self._settings.daemon):
            self._conclude(self.prunes.step(now))
        for task in self._queue.start(now, paused=bool(self._cache.discovery.outage)):
            self._scheduler.spawn(partial(self._work, task))

    def _plan(self, ref: Ref, now: float) -> None:
        if want := self._catalog.desired(ref):
            if outcome := self.applies.plan(want, now):
                self._conclude([outcome])
        elif ref in self.prunes:
            self.applies.forget(ref)
            self.prunes.plan_later(ref)
        elif ref in self._charts:
            self._queue.cancel(ref)
        else:
            self._forget(ref)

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
        self._outcomes.enter(outcome)

    def _forget(self, ref: Ref) -> None:
        """Neither the directory nor the inventory has it any more."""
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
            error = KubeError(f"addonmgr has a bug ({type(bug).__name__}) with this object; please report it")
            error.permanent = True
            result = Result(Outcome(task.key, State.FAILED, str(error), addon=task.group), error=error)
        self._scheduler.post(partial(self._finish, result, task.queued))

    def _finish(self, result: Result, queued: float) -> None:
        outcome, now, ref = result.outcome, self._scheduler.now(), result.outcome.ref
        run = self._queue.finish(ref)
        self._cache.store(ref, result.known, result.live, overtaken=run.overtaken)
        if not self.active:
            return
        if isinstance(result.error, Fenced):
            self._queue.backoff.failed(ref, now)
            return
        self.attempted(outcome, now - queued)
        if not run.outdated:
            self.applies.finished(result)
            self._requeue(result, now)
        self._enter(outcome)
        if ref not in self._catalog:
            self.track(ref, now)
            self.prunes.finished(result, now)
            if self._settings.daemon and ref not in self.prunes:
                self._forget(ref)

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
        if outcome.drift and self._cache.follow:
            backoff.repaired(ref, now, outcome.editors)
        if outcome.action and ref.group_kind in (NAMESPACE, CRD):
            backoff.retry(now, refused=self._settings.daemon)
