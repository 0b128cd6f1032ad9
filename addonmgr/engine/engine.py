"""The one path from a directory to the cluster. Every command drives this loop."""

import itertools
import time
from collections.abc import Callable, Iterable
from functools import partial

from addonmgr.core.catalog import Catalog
from addonmgr.core.live import Live
from addonmgr.core.model import CRD, NAMESPACE, Problem, Ref
from addonmgr.core.outcome import Outcome, State
from addonmgr.core.pacing import Pacing
from addonmgr.core.record import Record, is_behind
from addonmgr.engine.apply.planner import Applying
from addonmgr.engine.cluster.cache import Mirror
from addonmgr.engine.cluster.discovery import Link
from addonmgr.engine.mailbox import Mailbox
from addonmgr.engine.outcomes import Ledger, Result
from addonmgr.engine.problems import standing_problems
from addonmgr.engine.prune.planner import Pruning
from addonmgr.engine.reader import Changes, Reader, Reading
from addonmgr.engine.runtime.queue import Queue, Task
from addonmgr.engine.settings import Settings
from addonmgr.engine.workshop import Workshop
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import Fenced, KubeError, Refused, Unreachable

_PLANS_PER_STEP = 200
"""So that a repair gets its turn in the middle of a large change."""


class Engine:
    """Other threads only post to the mailbox. The caller delivers that, and calls `step` in between."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        mailbox: Mailbox,
        listener: Callable[[Outcome | None, Outcome], None],
    ) -> None:
        self.active = False
        """A follower reads the directory and the inventory, and no more."""
        self.behind: set[Ref] = set()
        """The objects that another node may know better."""
        self.reading: Reading | None = None
        self.attempted: Callable[[Outcome, float], None] = lambda _outcome, _seconds: None
        """Told of each task's outcome, and how long after it was queued that came."""
        self.ledger = Ledger(listener)
        self.catalog = Catalog(client.namespace)
        self.link = Link(settings, client, mailbox, self._discovered, self._records_changed)
        self._settings = settings
        self._mailbox = mailbox
        self._reader = Reader(settings, mailbox, self._read)
        self._mirror = Mirror(
            client, settings.me.set_name, mailbox, self._live_changed, self._mark, self._watch_failed
        )
        self._queue, self._pacing = Queue(daemon=settings.daemon), Pacing()
        self._shop = Workshop(
            settings, client, self.catalog, self.link, self._mirror, self._queue, self._pacing, self.ledger
        )
        self._applying = Applying(self._shop)
        self._pruning = Pruning(self._shop, self._reader, mailbox)
        self._dirty: dict[Ref, None] = {}
        self._urgent: dict[Ref, None] = {}
        self._overtaken: set[Ref] = set()
        """Changed, here or there, while their task ran."""
        self._rewritten: set[Ref] = set()
        self._started = False

    @property
    def ready(self) -> bool:
        return self.link.ready and self.reading is not None

    @property
    def in_bulk(self) -> bool:
        """Some manifest has yet to have its first attempt."""
        return bool(self._dirty or self._queue.in_bulk or self._mirror.listing)

    @property
    def has_tried_everything(self) -> bool:
        """Each object has an outcome, prunes included."""
        is_planned = self._applying.gates.are_checked and self._pruning.settled
        return self.ready and self._started and not self.in_bulk and (is_planned or not self.active)

    @property
    def idle(self) -> bool:
        """Nothing is left but what waits for a retry, a delay or a change."""
        return self.has_tried_everything and not self._urgent and self._queue.empty

    @property
    def retrying(self) -> bool:
        return self._pacing.retrying

    @property
    def hold(self) -> str:
        return self._pruning.hold if self.active else ""

    @property
    def due(self) -> float:
        """When `step` has something to do even if no letter comes."""
        if not self.ready:
            return self.link.due
        if self._dirty or self._urgent or self._gates_are_due:
            return 0.0
        if not self.active:
            return self.link.due
        return min(
            self.link.due,
            self._pacing.next_due,
            self._pruning.due,
            self._queue.due if not self.link.outage else self.link.due,
        )

    @property
    def _gates_are_due(self) -> bool:
        return self.active and not self.in_bulk and not self._applying.gates.are_checked

    def count_behind(self) -> int | None:
        """None until that is known. Any thread may ask."""
        return len(self.behind) if self._started and not self._dirty else None

    def problems(self) -> list[Problem]:
        """All that stands and is not one object's outcome."""
        return list(standing_problems(self._shop, self.reading, self.hold))

    def activate(self) -> None:
        self.active, self._started = True, False
        self.link.begin(saving=not self._settings.preview)

    def deactivate(self) -> None:
        self.active = False
        self.link.end()
        self._mirror.keep_only(Served())
        self._queue.clear()
        for ref in self.ledger.outcomes:
            self._pacing.forget(ref)
            self._applying.forget(ref)
        self.ledger.clear()

    def resync(self, *, at_once: bool = False) -> None:
        """Reads everything again, in case an event was lost."""
        self._reader.walk()
        self.link.refresh()
        self.link.inventory.corruption = ""
        in_use = {ref.group_kind for ref in self.ledger.outcomes}
        if not self.in_bulk:
            self._mirror.keep_only(self.link.served, in_use)
        self._mirror.relist(at_once=at_once)
        self._pacing.retry(time.monotonic(), refused=True)
        if at_once or self._pruning.has_legacy:
            self._pruning.survey.ask()

    def drain(self, patience: float) -> None:
        """Starts nothing more, but lets the requests under way finish and saves the inventory."""
        link, deadline = self.link, time.monotonic() + patience
        while (now := time.monotonic()) < deadline:
            if not self._queue.running and (link.settled or link.obstacle or link.inventory.write_error):
                return
            link.step(now, in_bulk=bool(self._queue.running) and now < deadline - patience / 2)
            self._mailbox.deliver(now + 0.02)

    def close(self) -> None:
        self._reader.close()
        self.link.close()
        self._mirror.keep_only(Served())

    def step(self, now: float) -> None:
        if self.ready:
            self._catch_up()
            self._plan(now)
        if self.ready and self.active:
            if self._gates_are_due:
                self._applying.open_gates(now)
            self._pruning.step(now, ready=not self.in_bulk and self._applying.gates.are_checked)
            for task in () if self.link.outage else self._queue.take(now, staged=not self._dirty):
                self._mirror.looking(task.ref)
                self._mailbox.spawn(partial(self._work, task))
        self.link.step(now, in_bulk=self.in_bulk)

    def _catch_up(self) -> None:
        inventory = self.link.inventory
        self._mark(self.catalog.move_to(inventory.namespace))
        if not self._started:
            self._started = True
            self._mirror.follow = self._settings.daemon or (
                not self._settings.preview and (self._settings.wait or bool(self.catalog.dependencies))
            )
            # For the kinds that the server does not list just now.
            self.catalog.learn_scopes(
                {ref.group_kind: bool(ref.namespace) for ref in inventory} | self.link.served.scopes()
            )
            self._mark([*self.catalog, *inventory])
            for ref in inventory:
                self._note_autoscaler(ref)
            self._pruning.survey.ask()

    def _plan(self, now: float) -> None:
        self._urgent.update(dict.fromkeys(self._pacing.take_due(now)))
        batch = [
            *itertools.islice(self._urgent, _PLANS_PER_STEP),
            *itertools.islice(self._dirty, _PLANS_PER_STEP),
        ]
        for ref in dict.fromkeys(batch):
            self._urgent.pop(ref, None)
            self._dirty.pop(ref, None)
            self._track(ref, now)
            if ref in self._queue.running:
                self._overtaken.add(ref)
            elif self.active and (want := self.catalog.desired(ref)):
                self._applying.plan(want, now)
            elif self.active:
                self._applying.forget(ref)
                if ref in self._pruning:
                    self._pruning.plan_later(ref)
                else:
                    self._shop.let_go(ref)

    def _track(self, ref: Ref, now: float) -> None:
        self._pruning.track(ref, now)
        record = self._note_autoscaler(ref)
        if is_behind(record, self.catalog.desired(ref), self._settings.me):
            self.behind.add(ref)
        else:
            self.behind.discard(ref)

    def _note_autoscaler(self, ref: Ref) -> Record | None:
        record = self.link.inventory.get(ref)
        self._mark(self.catalog.note_autoscaler(ref, record.scales if record else ()))
        return record

    def _work(self, task: Task) -> None:
        try:
            result = task.work()
        except Exception as bug:
            # One strange object must not stop the others. The text is left out, as it may quote a Secret.
            error = KubeError(f"addonmgr has a bug ({type(bug).__name__}) with this object; please report it")
            error.permanent = True
            result = Result(Outcome(task.ref, State.FAILED, str(error)), error=error)
        self._mailbox.post(partial(self._finish, result, task.queued))

    def _finish(self, result: Result, queued: float) -> None:
        outcome, error, now = result.outcome, result.error, time.monotonic()
        ref = outcome.ref
        self._queue.finish(ref)
        self._mirror.looked(ref, result.known, result.live)
        self._applying.finished(result)
        # Then a failure was that of a manifest that is no more.
        was_rewritten = ref in self._rewritten
        self._rewritten.discard(ref)
        if ref in self._overtaken:
            self._overtaken.discard(ref)
            self._urgent[ref] = None
        if not self.active:
            return
        if isinstance(error, Fenced):
            self._pacing.failed(ref, now)
            return
        self.attempted(outcome, now - queued)
        was = self.ledger.state(ref)
        self.ledger.enter(outcome)
        if not was_rewritten:
            self._pace(result, now)
        self._track(ref, now)
        if ref in self.catalog:
            if was in (State.FAILED, State.WAITING, State.BLOCKED) and outcome.state is not was:
                self._pruning.reconsider()
        else:
            self._pruning.looked_at(ref)
            if self._settings.daemon and ref not in self._pruning:
                self._shop.let_go(ref)

    def _pace(self, result: Result, now: float) -> None:
        outcome, error, ref = result.outcome, result.error, result.outcome.ref
        if self._settings.preview:
            return
        if error and error.permanent:
            self._pacing.refused(ref)
        elif error or outcome.state is State.WAITING:
            self._pacing.failed(ref, now, error.retry_after if error else 0.0)
        else:
            self._pacing.succeeded(ref)
        if error and not error.permanent:
            self._watch_failed(error)
        if outcome.drift and self._mirror.follow:
            self._pacing.repaired(ref, now, outcome.editors)
        if outcome.action and ref.group_kind in (NAMESPACE, CRD):
            self._pacing.retry(now, refused=self._settings.daemon)

    def _mark(self, refs: Iterable[Ref]) -> None:
        self._dirty.update(dict.fromkeys(refs))

    def _read(self, changes: Changes, reading: Reading) -> None:
        self.reading = reading
        had = set(self.catalog.dependencies)
        changed = self.catalog.update(changes)
        for ref in changed:
            self._pacing.forget(ref)
            self._queue.cancel(ref)
        self._rewritten.update(ref for ref in changed if ref in self._queue.running)
        self._mark(changed)
        # Their health matters from now on.
        for folder in set(self.catalog.dependencies) - had:
            self._mark(self.catalog.refs_in(folder))
        if changes:
            self._applying.gates.recheck()
        self._pruning.read(reading, time.monotonic())

    def _records_changed(self, refs: list[Ref]) -> None:
        for ref in refs if self._started else ():
            self._pruning.track(ref, time.monotonic(), afresh=True)
        self._mark(refs)

    def _live_changed(self, ref: Ref, old: Live | None, new: Live | None) -> None:
        if old and (not new or new.uid != old.uid):
            self._pacing.succeeded(ref)
        elif new and new._replace(resource_version="") != (old and old._replace(resource_version="")):
            self._pacing.nudge(ref, time.monotonic())
        self._urgent[ref] = None

    def _discovered(self, served: Served, recovered: bool) -> None:
        self._mark(self.catalog.learn_scopes(served.scopes()))
        self._mirror.keep_only(served)
        self._pacing.retry(time.monotonic(), refused=False)
        self._mark(ref for ref, outcome in self.ledger.outcomes.items() if outcome.state is State.FAILED)
        self._pruning.reconsider()
        if recovered:
            self._mirror.relist(at_once=True)

    def _watch_failed(self, error: KubeError) -> None:
        if not isinstance(error, Refused) or error.unserved or error.status == 401:
            self.link.rediscover(0.1 if isinstance(error, Unreachable) else 1.0)
