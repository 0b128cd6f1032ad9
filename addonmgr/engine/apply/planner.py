"""Plans the objects that have a manifest: concludes what needs no request, and queues the rest."""

import time

from addonmgr.core import record as records
from addonmgr.core.catalog import Desired
from addonmgr.core.decide import Act, Rest, decide, hands_off
from addonmgr.core.health import HEALTHY, Health, has_status
from addonmgr.core.live import Live
from addonmgr.core.model import GroupKind, Mode, Ref, within
from addonmgr.core.order import apply_stage
from addonmgr.core.outcome import State
from addonmgr.engine.apply.dependencies import Gates
from addonmgr.engine.apply.task import ApplyTask, Job, outcome_of
from addonmgr.engine.apply.unserved import plan_unserved
from addonmgr.engine.outcomes import Result
from addonmgr.engine.runtime.queue import Lane, Task
from addonmgr.engine.settings import Purpose
from addonmgr.engine.workshop import Workshop
from addonmgr.kube.resource import Resource


class Applying:
    def __init__(self, shop: Workshop) -> None:
        self.gates = Gates(shop)
        self._shop = shop
        self._measured: dict[Ref, tuple[str, Health]] = {}
        """Each object's health, with the resourceVersion at which it was read."""
        self._refused: dict[Ref, str] = {}
        self._redefined: dict[GroupKind, float] = {}

    def forget(self, ref: Ref) -> None:
        self.gates.waiting.discard(ref)
        self._measured.pop(ref, None)
        self._refused.pop(ref, None)

    def finished(self, result: Result) -> None:
        ref = result.outcome.ref
        self._refused.pop(ref, None)
        if result.error and result.error.permanent and (want := self._shop.catalog.desired(ref)):
            self._refused[ref] = want.manifest.digest
        if result.live and result.outcome.health:
            self._measured[ref] = result.live.resource_version, result.outcome.health
        if ref not in self.gates.waiting:
            self.gates.recheck()

    def open_gates(self, now: float) -> None:
        for want, blocker in self.gates.check():
            self._plan(want, now, blocker)

    def plan(self, want: Desired, now: float) -> None:
        shop, ref, manifest = self._shop, want.ref, want.manifest
        self.gates.waiting.discard(ref)
        self.gates.recheck()
        if problem := want.problem:
            shop.link.inventory.update(
                ref, lambda old: old and (old if old.gone else old._replace(file=manifest.file))
            )
            shop.conclude(outcome_of(want, State.FAILED if problem.error else State.SKIPPED, problem.message))
        elif manifest.policy.depends_on and self._is_new(want) and shop.settings.purpose is not Purpose.DIFF:
            self.gates.waiting.add(ref)
            shop.queue.cancel(ref)
        else:
            self._plan(want, now, "")

    def _is_new(self, want: Desired) -> bool:
        record = self._shop.link.inventory.get(want.ref)
        return not record or record.digest != want.manifest.digest

    def _plan(self, want: Desired, now: float, blocker: str) -> None:
        shop, ref, manifest = self._shop, want.ref, want.manifest
        record = shop.link.inventory.get(ref)
        resource = shop.link.served.exactly(ref.group_kind, manifest.api_version)
        if not resource:
            rest = hands_off(want, record, shop.settings.me) or (
                Rest(State.BLOCKED, blocker) if blocker else None
            )
            return shop.conclude(outcome_of(want, *rest)) if rest else plan_unserved(shop, want, now)
        # A list can spare only a recorded object its request, and may cost a read of the whole kind.
        if (record or shop.mirror.follow) and not shop.mirror.is_listed(ref, resource):
            return shop.queue.expect(ref, apply_stage(ref.group_kind, manifest.admission), now)

        known, live = shop.mirror.get(ref)
        if known:
            decision: Act | Rest | None = decide(want, record, live, shop.settings.me, blocker)
        else:
            decision = hands_off(want, record, shop.settings.me)
        is_stashed = record and record.saved
        if (
            isinstance(decision, Rest)
            and not is_stashed
            and not self._needs_a_look(want, decision, known, live)
        ):
            return self._conclude(want, resource, decision, live)
        if shop.pacing.must_wait(ref, now):
            shop.queue.cancel(ref)
            if isinstance(decision, Act) and shop.ledger.state(ref) is State.SYNCED:
                shop.ledger.enter(outcome_of(want, State.DRIFTED, decision.reason))
            return None
        writes = isinstance(decision, Act) or (decision is None and not blocker)
        is_new = writes and self._is_new(want)
        return self._queue(want, resource, blocker, now, unseen=not known and not record, is_new=is_new)

    def _needs_a_look(self, want: Desired, rest: Rest, known: bool, live: Live | None) -> bool:
        shop, manifest = self._shop, want.manifest
        if rest.state is State.WAITING or (rest.state is State.SYNCED and shop.pacing.attempts(want.ref)):
            return True
        if (
            rest.state is State.SYNCED
            and manifest.defines
            and not shop.link.served.preferred(manifest.defines[0])
        ):
            return True
        if shop.settings.purpose is Purpose.STATUS and manifest.mode is Mode.ENSURE_EXISTS and live:
            return True
        if not self._wants_health(want):
            return False
        if not live or not has_status(want.ref.group_kind):
            return not known
        return want.ref not in self._measured or self._measured[want.ref][0] != live.resource_version

    def _wants_health(self, want: Desired) -> bool:
        settings = self._shop.settings
        if settings.wait or settings.purpose is Purpose.STATUS:
            return True
        return any(within(want.manifest.file, folder) for folder in self._shop.catalog.dependencies)

    def _conclude(self, want: Desired, resource: Resource, rest: Rest, live: Live | None) -> None:
        shop = self._shop
        in_sync = live if rest.state is State.SYNCED else None
        shop.link.inventory.update(
            want.ref, lambda old: records.at_rest(old, want, resource.plural, in_sync, shop.settings.me)
        )
        health = None
        if self._wants_health(want) and (live or rest.state is State.SYNCED):
            health = self._measured[want.ref][1] if live and has_status(want.ref.group_kind) else HEALTHY
        shop.conclude(outcome_of(want, *rest)._replace(health=health))

    def _queue(
        self, want: Desired, resource: Resource, blocker: str, now: float, *, unseen: bool, is_new: bool
    ) -> None:
        shop, ref, manifest = self._shop, want.ref, want.manifest
        me, inventory = shop.settings.me, shop.link.inventory
        was_refused = self._refused.get(ref) == manifest.digest
        # Recorded for the whole batch now, so that each shard is stored once and not once per object.
        ahead = (
            is_new
            and not was_refused
            and inventory.update(
                ref,
                lambda old: records.replacing(
                    records.noted(old, want, resource.plural, me), manifest.digest, me
                ),
            )
        )
        job = Job(
            want,
            resource,
            blocker=blocker,
            assume_absent=unseen and is_new and manifest.mode is Mode.RECONCILE and not shop.settings.preview,
            recorded_ahead=ahead,
            was_refused=was_refused,
            wants_health=self._wants_health(want),
            namespace_is_coming=Ref("", "Namespace", "", ref.namespace) in shop.catalog,
        )
        last = shop.ledger.state(ref)
        if last is State.FAILED and shop.pacing.attempts(ref):
            lane = Lane.RETRY
        else:
            lane = Lane.STAGED if is_new or last is None else Lane.REPAIR
        converger = ApplyTask(shop.settings, shop.client, inventory, self._redefined, job, time.monotonic)
        shop.queue.put(Task(ref, lane, apply_stage(ref.group_kind, manifest.admission), converger.run, now))
