"""Plans the objects that have a manifest: an outcome where no request is needed, or else a task."""

import math
from dataclasses import replace
from functools import cache

from addonmgr.core.model import NAMESPACE, GroupKind, Mode, Ref
from addonmgr.core.object import record as records
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.decide import Act, Rest, decide, hands_off
from addonmgr.core.object.live import Live
from addonmgr.core.object.order import apply_stage
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.record import Record, is_applied
from addonmgr.core.object.redact import hide_values
from addonmgr.core.pacing import FIRST_DELAY
from addonmgr.core.prune.rules import can_refuse_others
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.apply.dry_run_gate import DryRuns
from addonmgr.engine.apply.health import HealthCache
from addonmgr.engine.apply.job import Job, is_passed_over, with_release
from addonmgr.engine.apply.task import HELD_BACK, ApplyTask
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.outcomes import Result
from addonmgr.engine.runtime.lanes import Lane, Task
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.resource import Resource

REVISIONS = "revisions"
"""Objects are parked under this while the revision that they were applied from is read."""
_DEPENDENCIES = "dependencies"
_QUIET_TRIES = 3
"""A kind is looked for this often before that counts as a failure, and twice as often if its CRD is here."""
_ESTABLISHING = 3.0
"""For this long a new CRD is looked for in discovery. That answers for all of them at once."""


class ApplyPlanner:
    def __init__(self, settings: Settings, progress: Progress, cache: Cache, directory: Directory) -> None:
        self._settings, self._progress, self._cache = settings, progress, cache
        self._running, self._inventory = progress.running, progress.store.inventory
        self._catalog, self._queue, self._outcomes = (
            progress.running.catalog,
            progress.queue,
            progress.outcomes,
        )
        self.health = HealthCache(
            settings,
            self._catalog,
            lambda: (
                *self._catalog.dependencies,
                *directory.catalog.dependencies,
                *directory.chart_dependencies,
            ),
        )
        self._redefined: dict[GroupKind, float] = {}
        self._new_crds: dict[Ref, float] = {}
        """Those that the server has yet to establish, each with when it was written."""
        self.dry_runs = DryRuns(settings, progress, cache, self._redefined, self.recheck)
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
        self._new_crds.pop(ref, None)

    def finished(self, result: Result) -> None:
        ref, want = result.outcome.ref, self._catalog.desired(result.outcome.ref)
        if want and (result.outcome.action or result.outcome.warnings) and not result.error:
            self._inventory.update(ref, lambda old: old and old._replace(warnings=result.outcome.warnings))
        self.health.store(result)
        if want and want.manifest.defines and result.outcome.action and result.outcome.state is State.WAITING:
            self._new_crds[ref] = self._queue.now()
        if ref not in self._queue.parked(_DEPENDENCIES):
            self.recheck()

    def plan(self, want: Desired, now: float) -> Outcome | None:
        """None if the object is left with the queue."""
        ref, manifest, record = want.ref, want.manifest, self._inventory.get(want.ref)
        running, pause = self._running, self._running.pause_for(want)
        want = want if pause == want.pause else want._replace(pause=pause)
        self.recheck()
        if block := want.block:
            return want.outcome(State.FAILED, block.message)._replace(block=block)
        if not (is_applied(record, want) or want.pause):
            has_dependencies = running.dependencies(manifest) and self._settings.purpose is not Purpose.DIFF
            if running.awaits_dry_run(manifest.addon) or (has_dependencies and not running.gate(manifest)):
                self._queue.park(ref, _DEPENDENCIES)
                return None
            if gate := running.gate(manifest):
                return self._plan(want, record, now, gate.message)
        return self._plan(want, record, now, "")

    def check_dependencies(self, now: float) -> list[Outcome] | None:
        """Plans each object that waits, with what blocks it. None until what came before has been tried."""
        self._unchecked_since = min(self._unchecked_since, now)
        if not self._queue.has_tried(self._unchecked_since if self._settings.daemon else math.inf):
            return None
        outcomes: list[Outcome] = []
        self._checked_version, self._unchecked_since = self._outcomes.version, math.inf
        running, find, first = self._running, cache(self._progress.obstacle), cache(self._before_the_dry_run)
        for ref in sorted(self._queue.unpark(_DEPENDENCIES)):
            if not (want := self._catalog.desired(ref)):
                continue
            name, gate = want.manifest.addon, running.gate(want.manifest)
            if running.awaits_dry_run(name):
                blocker = first(name) or self.dry_runs.blocker(name, ref)
            else:
                blocker = gate.message if gate else find(running.dependencies(want.manifest))
            if blocker != "" or ref in self._queue.running:
                self._queue.park(ref, _DEPENDENCIES)
            if blocker is not None and ref not in self._queue.running:
                want = want._replace(pause=running.pause_for(want))
                outcomes += filter(None, [self._plan(want, self._inventory.get(ref), now, blocker)])
        return outcomes

    def _before_the_dry_run(self, name: str) -> str:
        return self._progress.before_the_dry_run(self._running.addons[name])

    def _plan(self, want: Desired, record: Record | None, now: float, blocker: str) -> Outcome | None:
        want = with_release(want, self._running)
        if record and record.sensitive and not is_applied(record, want):
            # The live object still holds what came from an encrypted file.
            want = want._replace(manifest=replace(want.manifest, sensitive=True))
        ref, manifest, me = want.ref, want.manifest, self._settings.me
        resource = self._cache.discovery.served.exactly(ref.group_kind, manifest.api_version)
        if not resource:
            rest = hands_off(want) or (Rest(State.BLOCKED, blocker) if blocker else None)
            return want.outcome(*rest) if rest else self._plan_unserved(want, now)
        if ref in self._new_crds and is_applied(record, want) and self._awaits_discovery(want, now):
            return None
        # A list can spare only a recorded object its request, and may cost a read of the whole kind.
        if (record or self._cache.follow) and not self._cache.is_listed(resource):
            self._queue.expect(ref, apply_stage(ref.group_kind, manifest.admission), ref.group_kind)
            return None
        is_searched, previous = self._previous(want, record)
        if not is_searched:
            self._queue.expect(ref, apply_stage(ref.group_kind, manifest.admission), REVISIONS)
            return None
        known, live = self._cache.get(ref)
        decision = decide(want, record, live, me, blocker) if known else hands_off(want)
        has_backup = record and record.saved
        is_held_back = isinstance(decision, Rest) and decision.state in HELD_BACK
        has_drifted = previous and is_held_back and isinstance(decide(previous, record, live, me), Act)
        if (
            isinstance(decision, Rest)
            and not (has_backup or has_drifted)
            and not self._needs_a_look(want, decision, known, live)
        ):
            return self._at_rest(want, resource, decision, live)
        if self._queue.backoff.must_wait(ref, now):
            self._queue.cancel(ref)
            if isinstance(decision, Act) and self._outcomes.state(ref) is State.SYNCED:
                self._outcomes.enter(want.outcome(State.DRIFTED, decision.reason))
            return None
        writes = isinstance(decision, Act) or (decision is None and not blocker)
        is_new = writes and not is_applied(record, want)
        job = Job(want, resource, self._running.check(manifest.addon, ref), now, blocker, previous=previous)
        is_unseen = is_new and not (known or record) and manifest.mode is Mode.RECONCILE
        job = job._replace(assume_absent=is_unseen and not (self._settings.preview or can_refuse_others(ref)))
        self._put(job, is_new=is_new, only_looks=isinstance(decision, Rest) and not has_drifted)
        return None

    def _awaits_discovery(self, want: Desired, now: float) -> bool:
        """A CRD that is served is established. One that stays away is read, to learn why."""
        ref, defines, discovery = want.ref, want.manifest.defines, self._cache.discovery
        served = defines and discovery.served.preferred(defines[0])
        if served and served.crd_name == ref.name:
            self._queue.backoff.succeeded(ref)
        elif now < self._new_crds[ref] + _ESTABLISHING:
            discovery.refresh(FIRST_DELAY)
            self._queue.cancel(ref)
            self._queue.add_after(ref, now + FIRST_DELAY)
            return True
        self.forget(ref)
        return False

    def _previous(self, want: Desired, record: Record | None) -> tuple[bool, Desired | None]:
        """While a new manifest is held back or refused, the object is repaired to the one before."""
        new = want.manifest
        if (
            not (record and record.digest)
            or record.left
            or is_applied(record, want)
            or hands_off(want)
            or self._settings.preview
        ):
            return True, None
        is_searched, old = self._running.last_applied(want.ref, record)
        if not old or (old.mode, old.api_version) != (new.mode, new.api_version):
            return is_searched, None
        ignored = tuple(dict.fromkeys((*record.ignored, *want.ignored)))
        return True, Desired(
            want.ref, replace(old, file=new.file, addon=new.addon, policy=new.policy), ignored
        )

    def _needs_a_look(self, want: Desired, rest: Rest, known: bool, live: Live | None) -> bool:
        ref, manifest = want.ref, want.manifest
        is_unserved = manifest.defines and not self._cache.discovery.served.preferred(manifest.defines[0])
        if rest.state is State.WAITING or (
            rest.state is State.SYNCED and (is_unserved or self._queue.backoff.attempts(ref))
        ):
            return True
        if self._settings.purpose is Purpose.DIFF and rest.state is State.PAUSED:
            return self._settings.covers(manifest.addon)
        if self._settings.purpose is Purpose.STATUS and manifest.mode is Mode.ENSURE_EXISTS and live:
            return True
        return self.health.is_wanted(want) and not (known and self.health.get(ref, live))

    def _at_rest(self, want: Desired, resource: Resource, rest: Rest, live: Live | None) -> Outcome:
        in_sync = live if rest.state is State.SYNCED else None
        self._inventory.update(want.ref, lambda old: records.at_rest(old, want, resource.plural, in_sync))
        outcome = want.outcome(*rest)
        if self.health.is_wanted(want) and (live or rest.state is State.SYNCED):
            return outcome._replace(health=self.health.get(want.ref, live))
        return outcome

    def _put(self, job: Job, *, is_new: bool, only_looks: bool) -> None:
        want, settings, now = job.want, self._settings, job.planned
        ref, manifest = want.ref, want.manifest
        has_namespace = Ref(*NAMESPACE, "", ref.namespace) in self._catalog
        makes_namespace = ref.namespace in self._catalog.chart_namespaces and not has_namespace
        if is_new:
            # For the whole batch now, so that each shard is stored once and not once per object.
            self._inventory.update(ref, lambda old: records.noted(old, want, job.resource.plural))
        job = job._replace(
            want=want._replace(makes_namespace=makes_namespace),
            wants_health=self.health.is_wanted(want),
            namespace_is_coming=has_namespace or makes_namespace,
            is_rollback=bool(self._running.state.addon(manifest.addon).rollback),
            awaits_hooks=bool(self._running.gate(manifest))
            and not self._running.awaits_dry_run(manifest.addon),
        )
        last = self._outcomes.state(ref)
        # Many workloads' changes of status must not queue ahead of a repair.
        if (last is State.FAILED and self._queue.backoff.attempts(ref)) or (only_looks and last is not None):
            lane = Lane.RETRY
        else:
            lane = Lane.STAGED if is_new or last is None else Lane.REPAIR
        task = ApplyTask(settings, self._progress.store, self._redefined, job, self._queue.now)
        stage = apply_stage(ref.group_kind, manifest.admission)
        self._queue.put(Task(ref, lane, stage, task.run, now, manifest.addon))

    def _plan_unserved(self, want: Desired, now: float) -> Outcome | None:
        """For a kind, or a version, that the server does not serve, or not yet."""
        ref, settings, backoff = want.ref, self._settings, self._queue.backoff
        discovery, crd = self._cache.discovery, self._catalog.definitions.get(ref.group_kind)
        is_coming = crd and self._outcomes.state(crd) not in (State.FAILED, State.SKIPPED, State.PAUSED)
        is_coming = is_coming and not is_passed_over(self._progress, want)
        if is_coming and settings.preview:
            outcome = want.outcome(State.MISSING, f"it does not exist, nor is {crd} served yet")
            after = hide_values(None, want.body(settings.me.set_name), sensitive=want.manifest.sensitive)[1]
            return outcome._replace(action=Action.CREATED, after=after)
        failure = want.outcome(State.FAILED, discovery.served.why_not(ref, want.manifest.api_version, crd))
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
