"""Plans the objects that have a manifest: an outcome where no request is needed, or else a task."""

import math
from dataclasses import replace
from functools import cache, partial

from addonmgr.core.model import NAMESPACE, GroupKind, Mode, Ref
from addonmgr.core.object import record as records
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.decide import Act, Rest, decide, hands_off
from addonmgr.core.object.live import Live
from addonmgr.core.object.order import apply_stage
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.record import Record, is_applied
from addonmgr.core.object.redact import hide_values
from addonmgr.core.rollout import Rollout
from addonmgr.engine.apply.dependencies import obstacle
from addonmgr.engine.apply.health import HealthCache
from addonmgr.engine.apply.task import ApplyTask, Job, outcome_of
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes, Result
from addonmgr.engine.runtime.lanes import Lane, Task
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.resource import Resource

_DEPENDENCIES = "dependencies"
_QUIET_TRIES = 3
"""A kind is looked for this often before that counts as a failure, and twice as often if its CRD is here."""


class ApplyPlanner:
    def __init__(
        self,
        settings: Settings,
        rollout: Rollout,
        cache: Cache,
        inventory: Inventory,
        queue: Queue[Ref, Result],
        outcomes: Outcomes,
    ) -> None:
        self._settings = settings
        self._rollout = rollout
        self._catalog: Catalog = rollout.catalog
        self._cache = cache
        self._inventory = inventory
        self._queue = queue
        self._outcomes = outcomes
        self.health = HealthCache(settings, self._catalog)
        self._refused: dict[Ref, str] = {}
        self._redefined: dict[GroupKind, float] = {}
        self._checked_version = -1
        self._unchecked_since = math.inf

    @property
    def settled(self) -> bool:
        """No object waits for its dependencies to be checked."""
        return not self._queue.parked(_DEPENDENCIES) or self._checked_version == self._outcomes.version

    def recheck(self) -> None:
        self._checked_version = -1

    def forget(self, ref: Ref) -> None:
        self.health.forget(ref)
        self._refused.pop(ref, None)

    def finished(self, result: Result) -> None:
        ref, want = result.outcome.ref, self._catalog.desired(result.outcome.ref)
        self._refused.pop(ref, None)
        if want and result.error and result.error.permanent:
            self._refused[ref] = want.manifest.digest
            if not is_applied(self._inventory.get(ref), want):
                self._rollout.refused(want.manifest.addon)
        elif want and (result.outcome.action or result.outcome.warnings) and not result.error:
            self._inventory.update(ref, lambda old: old and old._replace(warnings=result.outcome.warnings))
        self.health.store(result)
        if ref not in self._queue.parked(_DEPENDENCIES):
            self.recheck()

    def plan(self, want: Desired, now: float) -> Outcome | None:
        """None if the object is left with the queue."""
        ref, manifest, record = want.ref, want.manifest, self._inventory.get(want.ref)
        self.recheck()
        if block := want.block:
            if record and not record.gone and not self._catalog.declares(record.file, ref):
                self._inventory.update(ref, lambda old: old and old._replace(file=manifest.file))
            state = State.FAILED if manifest.error else State.SKIPPED
            return outcome_of(want, state, block.message)._replace(block=block)
        if not is_applied(record, want):
            if twin := self._catalog.broken_twin(ref, record.file if record else ""):
                return outcome_of(
                    want, State.FAILED, f"{twin} defined it too, and is broken; mend or remove that"
                )
            if (gate := self._catalog.gates.get(manifest.file)) and gate.is_closed_to(ref):
                if gate.reason:
                    return self._plan(want, record, now, gate.reason)
                self._queue.park(ref, manifest.file)
                return None
            if manifest.policy.depends_on and self._settings.purpose is not Purpose.DIFF:
                self._queue.park(ref, _DEPENDENCIES)
                return None
        return self._plan(want, record, now, "")

    def check_dependencies(self, now: float) -> list[Outcome] | None:
        """Plans each object that waits, with what blocks it. None until what came before has been tried."""
        self._unchecked_since = min(self._unchecked_since, now)
        if not self._queue.has_tried(self._unchecked_since if self._settings.daemon else math.inf):
            return None
        outcomes = []
        self._checked_version, self._unchecked_since = self._outcomes.version, math.inf
        find = cache(
            partial(obstacle, catalog=self._catalog, inventory=self._inventory, outcomes=self._outcomes)
        )
        for ref in sorted(self._queue.unpark(_DEPENDENCIES)):
            if want := self._catalog.desired(ref):
                blocker = next(filter(None, map(find, want.manifest.policy.depends_on)), "")
                if blocker or ref in self._queue.running:
                    self._queue.park(ref, _DEPENDENCIES)
                if ref not in self._queue.running and (
                    outcome := self._plan(want, self._inventory.get(ref), now, blocker)
                ):
                    outcomes.append(outcome)
        return outcomes

    def _plan(self, want: Desired, record: Record | None, now: float, blocker: str) -> Outcome | None:
        want = self._rollout.desired(want, record)
        if record and record.sensitive and not is_applied(record, want):
            # The live object still holds what came from an encrypted file.
            want = want._replace(manifest=replace(want.manifest, sensitive=True))
        ref, manifest, me = want.ref, want.manifest, self._settings.me
        resource = self._cache.discovery.served.exactly(ref.group_kind, manifest.api_version)
        if not resource:
            rest = hands_off(want, record, me) or (Rest(State.BLOCKED, blocker) if blocker else None)
            return outcome_of(want, *rest) if rest else self._plan_unserved(want, now)
        # A list can spare only a recorded object its request, and may cost a read of the whole kind.
        if (record or self._cache.follow) and not self._cache.is_listed(resource):
            self._queue.expect(ref, apply_stage(ref.group_kind, manifest.admission), ref.group_kind)
            return None
        known, live = self._cache.get(ref)
        decision = decide(want, record, live, me, blocker) if known else hands_off(want, record, me)
        has_backup = record and record.saved
        if (
            isinstance(decision, Rest)
            and not has_backup
            and not self._needs_a_look(want, decision, known, live)
        ):
            return self._at_rest(want, resource, decision, live)
        if self._queue.backoff.must_wait(ref, now):
            self._queue.cancel(ref)
            if isinstance(decision, Act) and self._outcomes.state(ref) is State.SYNCED:
                self._outcomes.enter(outcome_of(want, State.DRIFTED, decision.reason))
            return None
        writes = isinstance(decision, Act) or (decision is None and not blocker)
        is_new = writes and not is_applied(record, want)
        only_looks = isinstance(decision, Rest)
        self._put(
            want, resource, blocker, now, not known and not record, is_new=is_new, only_looks=only_looks
        )
        return None

    def _needs_a_look(self, want: Desired, rest: Rest, known: bool, live: Live | None) -> bool:
        ref, manifest = want.ref, want.manifest
        is_unserved = manifest.defines and not self._cache.discovery.served.preferred(manifest.defines[0])
        if rest.state is State.WAITING or (
            rest.state is State.SYNCED and (is_unserved or self._queue.backoff.attempts(ref))
        ):
            return True
        if self._settings.purpose is Purpose.STATUS and manifest.mode is Mode.ENSURE_EXISTS and live:
            return True
        return self.health.is_wanted(want) and not (known and self.health.get(ref, live))

    def _at_rest(self, want: Desired, resource: Resource, rest: Rest, live: Live | None) -> Outcome:
        in_sync, me = live if rest.state is State.SYNCED else None, self._settings.me
        self._inventory.update(want.ref, lambda old: records.at_rest(old, want, resource.plural, in_sync, me))
        outcome = outcome_of(want, *rest)
        if self.health.is_wanted(want) and (live or rest.state is State.SYNCED):
            return outcome._replace(health=self.health.get(want.ref, live))
        return outcome

    def _put(
        self,
        want: Desired,
        resource: Resource,
        blocker: str,
        now: float,
        unseen: bool,
        *,
        is_new: bool,
        only_looks: bool,
    ) -> None:
        ref, manifest, settings = want.ref, want.manifest, self._settings
        was_refused = self._refused.get(ref) == manifest.digest

        intended = partial(records.intended, want=want, plural=resource.plural, me=settings.me)
        has_namespace = Ref(*NAMESPACE, "", ref.namespace) in self._catalog
        makes_namespace = ref.namespace in self._catalog.chart_namespaces and not has_namespace
        job = Job(
            want._replace(makes_namespace=True) if makes_namespace else want,
            resource,
            blocker=blocker,
            assume_absent=unseen and is_new and manifest.mode is Mode.RECONCILE and not settings.preview,
            # For the whole batch now, so that each shard is stored once and not once per object.
            recorded_ahead=is_new and not was_refused and self._inventory.update(ref, intended),
            was_refused=was_refused,
            wants_health=self.health.is_wanted(want),
            namespace_is_coming=has_namespace or makes_namespace,
        )
        last = self._outcomes.state(ref)
        # Many workloads' changes of status must not queue ahead of a repair.
        if (last is State.FAILED and self._queue.backoff.attempts(ref)) or (only_looks and last is not None):
            lane = Lane.RETRY
        else:
            lane = Lane.STAGED if is_new or last is None else Lane.REPAIR
        task = ApplyTask(settings, self._cache.client, self._inventory, self._redefined, job, self._queue.now)
        stage = apply_stage(ref.group_kind, manifest.admission)
        self._queue.put(Task(ref, lane, stage, task.run, now, manifest.addon))

    def _plan_unserved(self, want: Desired, now: float) -> Outcome | None:
        """For a kind, or a version, that the server does not serve, or not yet."""
        ref, settings, backoff = want.ref, self._settings, self._queue.backoff
        discovery, crd = self._cache.discovery, self._catalog.definitions.get(ref.group_kind)
        is_coming = crd and self._outcomes.state(crd) not in (State.FAILED, State.SKIPPED, State.PAUSED)
        if is_coming and settings.preview:
            outcome = outcome_of(want, State.MISSING, f"it does not exist, nor is {crd} served yet")
            after = hide_values(None, want.body(settings.me.set_name), sensitive=want.manifest.sensitive)[1]
            return outcome._replace(action=Action.CREATED, after=after)
        failure = outcome_of(
            want, State.FAILED, discovery.served.why_not(ref, want.manifest.api_version, crd)
        )
        # A CRD's group always has a dot, so nothing can add a kind to a group without one.
        if settings.preview or "." not in ref.group or (crd and not is_coming and not settings.daemon):
            return failure
        if is_coming and ref.group not in discovery.served.failing:
            self._queue.expect(ref, apply_stage(ref.group_kind, want.manifest.admission))
        else:
            self._queue.cancel(ref)
        is_early = backoff.attempts(ref) < _QUIET_TRIES * (2 if is_coming else 1)
        if not backoff.must_wait(ref, now):
            discovery.refresh(0.1 if is_early else 1.0)
            backoff.failed(ref, now)
        self._outcomes.enter(failure._replace(state=State.WAITING) if is_early else failure)
        return None
