"""Plans the objects that have a manifest: concludes what needs no request, and queues the rest."""

from collections.abc import Callable
from functools import cache

from addonmgr.core import record as records
from addonmgr.core.catalog import Desired
from addonmgr.core.decide import Act, Rest, decide, hands_off
from addonmgr.core.health import HEALTHY, Condition, has_status
from addonmgr.core.live import Live
from addonmgr.core.model import GroupKind, Json, Mode, Ref, within
from addonmgr.core.order import apply_stage
from addonmgr.core.outcome import Action, State
from addonmgr.core.redact import hide_values
from addonmgr.engine.converge import Converger, Job, outcome_of
from addonmgr.engine.queue import Lane, Result, Task
from addonmgr.engine.settings import Purpose
from addonmgr.engine.workshop import Workshop
from addonmgr.kube.resource import Resource

_QUIET_TRIES = 3
"""A kind that is new to us is looked for this often before that counts as a failure."""
_PRESENT = (State.SYNCED, State.CUSTOMISED, State.DRIFTED, State.PAUSED, State.STALE)


class Applying:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._gated: set[Ref] = set()
        """New manifests in folders that depend on others."""
        self._gates_checked = -1
        self._measured: dict[Ref, str] = {}
        """The resourceVersion at which an object's health was read."""
        self._saved: dict[Ref, Json] = {}
        self._refused: dict[Ref, str] = {}
        self._redefined: dict[GroupKind, float] = {}

    @property
    def gates_are_checked(self) -> bool:
        return not self._gated or self._gates_checked == self._shop.ledger.revision

    def forget(self, ref: Ref) -> None:
        self._gated.discard(ref)
        for memory in (self._measured, self._saved, self._refused):
            memory.pop(ref, None)

    def recheck_gates(self) -> None:
        self._gates_checked = -1

    def finished(self, result: Result) -> None:
        ref = result.outcome.ref
        self._saved.pop(ref, None)
        self._refused.pop(ref, None)
        if result.saved:
            self._saved[ref] = result.saved
        if result.error and result.error.permanent and (want := self._shop.catalog.desired(ref)):
            self._refused[ref] = want.manifest.digest
        if result.live and result.outcome.health:
            self._measured[ref] = result.live.resource_version

    def plan(self, want: Desired, now: float, blocker: str | None = None) -> None:
        shop, ref, manifest = self._shop, want.ref, want.manifest
        record = shop.link.inventory.get(ref)
        if blocker is None:
            self._gated.discard(ref)
        if problem := want.problem:
            shop.link.inventory.update(
                ref, lambda old: old and (old if old.gone else old._replace(file=manifest.file))
            )
            return shop.conclude(
                outcome_of(want, State.FAILED if problem.error else State.SKIPPED, problem.message)
            )
        is_new = not record or record.digest != manifest.digest
        if (
            blocker is None
            and is_new
            and manifest.policy.depends_on
            and shop.settings.purpose is not Purpose.DIFF
        ):
            self._gated.add(ref)
            self.recheck_gates()
            return shop.queue.cancel(ref)
        resource = shop.link.served.exactly(ref.group_kind, manifest.api_version)
        if not resource:
            rest = hands_off(want, record, shop.settings.me) or (
                Rest(State.BLOCKED, blocker) if blocker else None
            )
            return shop.conclude(outcome_of(want, *rest)) if rest else self._plan_unserved(want, now)
        if not shop.mirror.is_listed(ref, resource):
            return shop.queue.expect(ref, apply_stage(ref.group_kind, manifest.admission), now)

        known, live = shop.mirror.get(ref)
        if known:
            decision: Act | Rest | None = decide(want, record, live, shop.settings.me, blocker or "")
        else:
            decision = hands_off(want, record, shop.settings.me)
        if isinstance(decision, Rest) and not self._needs_a_look(want, decision, known, live):
            return self._conclude(want, resource, decision, live)
        if shop.pacing.must_wait(ref, now):
            shop.queue.cancel(ref)
            if isinstance(decision, Act) and shop.ledger.state(ref) is State.SYNCED:
                shop.ledger.enter(outcome_of(want, State.DRIFTED, decision.reason))
            return None
        writes = isinstance(decision, Act) or (decision is None and not blocker)
        return self._queue(
            want, resource, blocker or "", now, unseen=not known and not record, is_new=is_new and writes
        )

    def _needs_a_look(self, want: Desired, rest: Rest, known: bool, live: Live | None) -> bool:
        shop, manifest = self._shop, want.manifest
        if rest.state is State.WAITING or (rest.state is State.SYNCED and shop.pacing.attempts(want.ref)):
            return True
        if manifest.defines and live and not shop.link.served.preferred(manifest.defines[0]):
            return rest.state is State.SYNCED
        if shop.settings.purpose is Purpose.STATUS and manifest.mode is Mode.ENSURE_EXISTS and live:
            return True
        if not self._wants_health(want):
            return False
        is_outdated = (
            live and has_status(want.ref.group_kind) and self._measured.get(want.ref) != live.resource_version
        )
        return not known or bool(is_outdated)

    def _wants_health(self, want: Desired) -> bool:
        settings = self._shop.settings
        if settings.wait or settings.purpose is Purpose.STATUS:
            return True
        return any(
            count and within(want.manifest.file, folder)
            for folder, count in self._shop.catalog.dependencies.items()
        )

    def _conclude(self, want: Desired, resource: Resource, rest: Rest, live: Live | None) -> None:
        shop = self._shop
        in_sync = live if rest.state is State.SYNCED else None
        shop.link.inventory.update(
            want.ref, lambda old: records.at_rest(old, want, resource.plural, in_sync, shop.settings.me)
        )
        health = None
        if self._wants_health(want) and (live or rest.state is State.SYNCED):
            last = shop.ledger.outcomes.get(want.ref)
            health = last.health if last and live and has_status(want.ref.group_kind) else HEALTHY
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
            assume_absent=unseen and is_new and manifest.mode is Mode.RECONCILE,
            recorded_ahead=ahead,
            was_refused=was_refused,
            wants_health=self._wants_health(want),
            namespace_is_coming=Ref("", "Namespace", "", ref.namespace) in shop.catalog,
            saved=self._saved.get(ref),
        )
        last = shop.ledger.state(ref)
        if last is State.FAILED and shop.pacing.attempts(ref):
            lane = Lane.RETRY
        else:
            lane = Lane.STAGED if is_new or last is None else Lane.REPAIR
        converger = Converger(shop.settings, shop.client, inventory, self._redefined, job)
        shop.queue.put(Task(ref, lane, apply_stage(ref.group_kind, manifest.admission), converger.run, now))

    def _plan_unserved(self, want: Desired, now: float) -> None:
        shop, ref = self._shop, want.ref
        definition = shop.catalog.definitions.get(ref.group_kind)
        is_coming = definition and shop.ledger.state(definition) not in (
            State.FAILED,
            State.SKIPPED,
            State.PAUSED,
        )
        # A CRD's group always has a dot, so nothing can add a kind to a group without one.
        is_hopeless = "." not in ref.group or bool(definition and not is_coming and not shop.settings.daemon)
        if is_coming and shop.settings.preview:
            _, after = hide_values(None, want.body(shop.settings.me.set_name))
            outcome = outcome_of(want, State.MISSING, f"it does not exist, nor is {definition} served yet")
            return shop.conclude(outcome._replace(action=Action.CREATED, after=after))
        failure = outcome_of(want, State.FAILED, self._why_unserved(want))
        if is_hopeless or shop.settings.preview:
            return shop.conclude(failure)
        tries = shop.pacing.attempts(ref)
        if is_coming and ref.group not in shop.link.served.failing:
            shop.queue.expect(ref, apply_stage(ref.group_kind, want.manifest.admission), now)
        else:
            shop.queue.cancel(ref)
        if not shop.pacing.must_wait(ref, now):
            shop.link.rediscover(0.1 if tries < _QUIET_TRIES * 2 else 1.0)
            shop.pacing.failed(ref, now)
        is_early = tries < _QUIET_TRIES * (2 if is_coming else 1)
        return shop.ledger.enter(failure._replace(state=State.WAITING) if is_early else failure)

    def _why_unserved(self, want: Desired) -> str:
        served, ref, version = self._shop.link.served, want.ref, want.manifest.api_version
        if ref.group in served.failing:
            return f"the API group {ref.group} does not answer; check its APIService"
        others = [
            each for (_, kind), versions in served.kinds.items() if kind == ref.kind for each in versions
        ]
        crd = ", or add its CRD" if "." in ref.group else ""
        if others:
            return (
                f"the server has no {ref.kind} in {version}; set apiVersion to {' or '.join(others[:3])}{crd}"
            )
        if definition := self._shop.catalog.definitions.get(ref.group_kind):
            return f"the server does not serve {ref.kind} in {version} yet; see {definition}"
        return f"the server has no kind {ref.kind} in {version}; check the spelling{crd}"

    def check_gates(self, now: float, is_dirty: Callable[[Ref], bool]) -> None:
        """To be called once every first attempt has ended, so that no outcome is of an older manifest."""
        shop = self._shop
        obstacle = cache(lambda folder: self._obstacle(folder, is_dirty))
        self._gates_checked = shop.ledger.revision
        for ref in list(self._gated):
            if ref not in shop.queue.running and (want := shop.catalog.desired(ref)):
                blocker = next(filter(None, map(obstacle, want.manifest.policy.depends_on)), "")
                if not blocker:
                    self._gated.discard(ref)
                self.plan(want, now, blocker)

    def _obstacle(self, folder: str, is_dirty: Callable[[Ref], bool]) -> str:
        shop = self._shop
        for path, file in shop.catalog.files.items():
            if within(path, folder) and (file.unreadable or any(problem.error for problem in file.problems)):
                return f"it depends on {folder}, where {path} has an error"
        for ref in shop.catalog.refs_in(folder):
            outcome = shop.ledger.outcomes.get(ref)
            if outcome and outcome.state is State.SKIPPED:
                continue
            if not outcome or outcome.state not in _PRESENT or not outcome.health or is_dirty(ref):
                return f"it depends on {folder}, where {ref} is not applied"
            if ref in self._gated and outcome.state not in (State.PAUSED, State.STALE):
                return f"it depends on {folder}, where {ref} is not applied"
            if outcome.health.condition is not Condition.HEALTHY:
                return f"it depends on {folder}, where {ref} is not healthy: {outcome.health.message}"
        return ""
