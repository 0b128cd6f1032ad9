"""Takes one version of a chart through its steps: load or render, store, pre hooks, apply, post hooks.

The apply itself is the planner's. This only tells it, by a gate, which new manifests have to wait.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from addonmgr.core.catalog import Gate, Stops
from addonmgr.core.model import Ref, SourceFile
from addonmgr.core.order import is_foundation
from addonmgr.core.outcome import Action, Outcome, State
from addonmgr.core.release import Rendering
from addonmgr.core.rollout import Rollout
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.engine.sources.charts.hooks import HookRunner
from addonmgr.engine.sources.charts.progress import Progress
from addonmgr.engine.sources.charts.renderer import Renderer
from addonmgr.engine.sources.charts.store import Store
from addonmgr.engine.sources.charts.worker import Worker
from addonmgr.source.render.chart import ChartFile
from addonmgr.source.renderings import pause_after

_SOON = Gate(Stops.ALL)
_AFTER_CRDS = Gate(Stops.ALL_BUT_FOUNDATIONS)
_APPLYING = Gate(Stops.NOTHING, "its chart is not applied yet")


class Step(NamedTuple):
    gate: Gate | None = None
    work: Callable[[], object] | None = None
    outcome: Outcome | None = None
    """Of a hook, or of the chart as a whole."""

    @property
    def is_brief(self) -> bool:
        return bool(self.gate and not self.gate.reason)


class Installer:
    def __init__(
        self,
        settings: Settings,
        rollout: Rollout,
        cache: Cache,
        progress: Progress,
        file: ChartFile,
        name: str,
    ) -> None:
        self.file = file
        self.renderer = Renderer(cache.client, Store(cache.client, settings.me.set_name, name), file)
        self.worker = Worker(cache.scheduler, self.renderer.load)
        self.step = Step(_SOON)
        self.inputs_before = ""
        """What the folder held until this version came."""
        self.on_action: Callable[[Outcome], None] = lambda _: None
        self._settings = settings
        self._rollout = rollout
        self._cache = cache
        self._progress = progress
        self._scope = file.chart.origin.scope
        self._is_fresh = False
        """The draft was made for this apply. One that has waited would hold an old view of the cluster."""
        self._retry_at = math.inf
        self._may_retry_hook = settings.purpose is Purpose.SYNC
        self._first_seen: str | None = None

    @property
    def result(self) -> SourceFile | None:
        return None if self.worker.running else self.renderer.result

    def retry(self, now: float, *, at_once: bool) -> None:
        """After a failure that the cluster or the node may have caused."""
        failure, worker = self.renderer.failure, self.worker
        if failure and (at_once or (failure.retry and now >= worker.finished + pause_after(worker.took))):
            self._retry_at = now

    def advance(self, now: float, *, active: bool) -> None:
        if self.worker.is_free(now):
            self.step = self._choose(now, active)
            self.worker.start(self.step.work)
        if error := self.worker.error:
            state = State.FAILED if error.permanent or self._settings.daemon else State.WAITING
            gate = self.step.gate and self.step.gate._replace(reason=f"its chart waits: {error}")
            self.step = Step(gate, outcome=self._outcome(state, str(error)))

    def _choose(self, now: float, active: bool) -> Step:
        renderer, rendering = self.renderer, self.renderer.rendering
        may_write = active and not (self._settings.preview or self._scope.paused or self._is_behind)
        is_overtaken = self._is_overtaken()
        self._is_fresh &= may_write
        if not renderer.result or (renderer.failure and now >= self._retry_at):
            return self._render(active, may_write)
        if not may_write or not self._has_a_mode(renderer.result):
            if self._settings.purpose is Purpose.STATUS and rendering and rendering.attempt:
                return Step(_hook_gate(rendering.events[0]), outcome=self._stored_attempt())
            return Step()
        if is_overtaken:
            return Step(Gate(Stops.ALL, "another process has since stored a later rendering of its chart"))
        if rendering:
            return self._apply(rendering)
        if self._is_older_twin():
            return Step()
        if not (renderer.is_lost or (renderer.is_draft and self._is_fresh)):
            renderer.needs_crds = False
            return self._render(active, may_write)
        if renderer.needs_crds:
            return self._after_foundations() or self._render(active, may_write)
        facts = self._progress.objects, self._rollout.revision(self.file.addon), self._settings.me.node
        return Step(_SOON, partial(renderer.save, *facts, exists=self._progress.has_existed))

    def hooks_to_run(self) -> list[str]:
        """For a preview, which runs none."""
        renderer, result = self.renderer, self.result
        if not result or self._scope.paused or self._is_behind:
            return []
        events = (
            renderer.rendering.events
            if renderer.rendering
            else renderer.events(exists=self._progress.has_existed)
        )
        hooks = ((event, hook.manifest) for event in events for hook in result.hooks_of(event))
        return [f"{manifest.kind} {manifest.name} ({event})" for event, manifest in hooks]

    @property
    def _is_behind(self) -> bool:
        return bool(self._rollout.verdict(self.file.addon).behind)

    def _has_a_mode(self, result: SourceFile) -> bool:
        """Otherwise all of its objects are skipped."""
        return (
            any(each.mode for each in result.manifests)
            if result.manifests
            else bool(result.hooks and self._scope.mode)
        )

    def _is_overtaken(self) -> bool:
        """Such as by `sync` on this node, with files that the daemon has yet to read."""
        latest = self.renderer.store.release.latest
        if self._first_seen is None or (latest and latest.inputs == self.file.inputs):
            self._first_seen = latest.id if latest else ""
        return bool(latest and latest.id != self._first_seen) and not self._settings.me.authoritative

    def _is_older_twin(self) -> bool:
        """Another node has later inputs that render the same. To store ours would run the hooks again."""
        latest, rollout, me = self.renderer.store.release.latest, self._rollout, self._settings.me
        if (
            not latest
            or latest.node == me.node
            or me.authoritative
            or rollout.verdict(self.file.addon).rollback
        ):
            return False
        place_of = rollout.timeline.place_of
        is_later = place_of(latest.revision) > place_of(rollout.revision(self.file.addon))
        return is_later and rollout.is_applied(self.file.addon)

    def _render(self, active: bool, may_write: bool) -> Step:
        waits = active and not self._scope.paused and self._settings.purpose is not Purpose.DIFF
        if waits and (step := self._after_dependencies()):
            return step
        self._is_fresh, self._retry_at = may_write, math.inf
        return Step(_SOON, self.renderer.render)

    def _after_dependencies(self) -> Step | None:
        if (reason := self._progress.dependency_in_the_way(self.file.depends_on)) is None:
            return Step(_SOON)
        return Step(Gate(Stops.ALL, reason), outcome=self._outcome(State.BLOCKED, reason)) if reason else None

    def _after_foundations(self) -> Step | None:
        if not self._progress.has_tried_the_rest():
            return Step(_AFTER_CRDS)
        if not (ref := self._progress.first_unapplied(is_foundation)):
            return None
        return Step(
            _AFTER_CRDS._replace(reason=f"{ref} has to be applied first" * self._progress.is_stuck(ref))
        )

    def _apply(self, rendering: Rendering) -> Step:
        release = self.renderer.store.release
        if event := release.due_event(rendering):
            return self._run_hooks(event, rendering)
        if rendering == release.next:
            # A chart that has lost objects may be half copied, so the current rendering may be needed again.
            before = release.current.objects if release.current else ()
            awaits_prune = self._progress.awaits_prune(before, patient=not rendering.events)
            is_applied = not (awaits_prune or self._progress.first_unapplied(lambda _: True))
            return Step(
                _APPLYING if rendering.events else None, self.renderer.promote if is_applied else None
            )
        # This node has taken back an upgrade that did not finish.
        is_withdrawn = release.next and (
            release.next.node == self._settings.me.node or release.next.inputs == self.inputs_before
        )
        return Step(work=self.renderer.drop_next if is_withdrawn else None)

    def _run_hooks(self, event: str, rendering: Rendering) -> Step:
        assert self.renderer.result
        is_pre, attempt, catalog = event.startswith("pre"), rendering.attempt, self._rollout.catalog
        located = ((catalog.locate(hook.manifest), hook) for hook in self.renderer.result.hooks_of(event))
        # What the directory has as an ordinary object too must not be deleted for a hook.
        hooks = [(ref, hook) for ref, hook in located if ref not in catalog]
        gate = _hook_gate(event)
        has_failed = attempt and any(attempt.is_failure_of(*each) for each in hooks)
        if has_failed and not self._may_retry_hook:
            return Step(gate, outcome=self._stored_attempt())
        if is_pre and (step := self._after_dependencies() or self._after_foundations()):
            return step
        may_retry, self._may_retry_hook = self._may_retry_hook, False
        runner = HookRunner(
            self._cache.client,
            self._cache.discovery.served,
            self.renderer.store,
            hooks,
            self.file.namespace,
            self._settings.me.set_name,
            may_retry,
            lambda: self.renderer.is_wanted,
            lambda *which: self._cache.scheduler.post(partial(self._hook_started, event, *which)),
        )
        return Step(gate, runner.run, self._awaited(event, attempt.hook) if attempt else None)

    def _hook_started(self, event: str, ref: Ref, warnings: tuple[str, ...] | None) -> None:
        if warnings is not None:
            created = self._outcome(State.GONE, f"it is a {event} hook", ref)
            self.on_action(created._replace(action=Action.CREATED, warnings=warnings))
        self.step = self.step._replace(outcome=self._awaited(event, ref, *warnings or ()))

    def _awaited(self, event: str, hook: Ref, *warnings: str) -> Outcome:
        return self._outcome(
            State.WAITING, "; ".join((f"this {event} hook has not finished", *warnings)), hook
        )

    def _stored_attempt(self) -> Outcome | None:
        rendering = self.renderer.rendering
        if not rendering or not (attempt := rendering.attempt):
            return None
        if attempt.failure:
            message = (
                f"this {rendering.events[0]} hook failed: {attempt.failure}; `addonmgr sync` tries it again"
            )
            return self._outcome(State.FAILED, message, attempt.hook)
        return self._awaited(rendering.events[0], attempt.hook)._replace(state=State.BLOCKED)

    def _outcome(self, state: State, message: str, hook: Ref | None = None) -> Outcome:
        chart = self.file.chart
        ref = Ref("helm.sh", "Chart", chart.namespace, chart.release)
        # An object that has only just become a hook still has an outcome of its own.
        if hook and self._progress.is_recorded(hook):
            message = f"{hook}: {message}"
        elif hook:
            ref = hook
        return Outcome(
            ref, state, message, file=chart.origin.file, line=chart.origin.line, addon=self.file.addon
        )


def _hook_gate(event: str) -> Gate:
    stops = Stops.ALL_BUT_FOUNDATIONS if event.startswith("pre") else Stops.NOTHING
    return Gate(stops, f"its chart's {event} hooks have not passed")
