"""Takes one version of a chart through its steps: load or render, store, pre hooks, apply, post hooks.

The apply itself is the planner's. This only tells it, by a gate, which new manifests have to wait.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Hook, Ref, SourceFile
from addonmgr.core.object.catalog import Gate, Stops
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.release import Rendering
from addonmgr.core.rollout import Rollout
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.engine.sources.charts.hooks import HookRunner, unfinished
from addonmgr.engine.sources.charts.progress import Progress
from addonmgr.engine.sources.charts.renderer import Renderer
from addonmgr.engine.sources.charts.worker import Work, Worker
from addonmgr.kube.releases import ReleaseStore, name_of
from addonmgr.source.open_rules import Matches
from addonmgr.source.render.chart_file import ChartFile, Rendered
from addonmgr.source.render.renderings import pause_after

_SOON = Gate(Stops.ALL)
_AFTER_CRDS = Gate(Stops.ALL_BUT_FOUNDATIONS)
_APPLYING = Gate(Stops.NOTHING, "its chart is not applied yet")


class Step(NamedTuple):
    gate: Gate | None = None
    work: Work | None = None
    outcome: Outcome | None = None
    """Of a hook, or of the chart as a whole."""


class Installer:
    def __init__(
        self, settings: Settings, rollout: Rollout, watches: Watches, progress: Progress, file: ChartFile
    ) -> None:
        set_name = settings.me.set_name
        self.file = file
        self.store = ReleaseStore(
            watches.client, set_name, name_of(set_name, file.namespace, file.chart.release)
        )
        self.renderer = Renderer(self.store, file)
        self.worker = Worker(watches.scheduler, self.renderer.load)
        self.step = Step(_SOON)
        self.matches: Matches = dict.fromkeys(file.open_rules)
        self.on_action: Callable[[Outcome], None] = lambda _: None
        self._settings = settings
        self._rollout = rollout
        self._post = watches.scheduler.post
        self._progress = progress
        self._path, self._scope = file.chart.origin.file, file.chart.origin.scope
        self._taken: Rendered | None = None
        self._inputs_before = ""
        self._is_fresh = False
        """The draft was made for this apply. One that has waited would hold an old view of the cluster."""
        self._must_retry = False
        self._may_retry_hook = settings.purpose is Purpose.SYNC
        self._first_seen: str | None = None
        self._waits_since = math.inf
        self._has_tried = False

    def succeed(self, old: "Installer") -> None:
        """It takes over from the folder's last version, whose objects stay in the catalog meanwhile."""
        self._inputs_before = old.file.inputs
        self.matches = {rule: old.matches.get(rule) for rule in self.matches}

    @property
    def is_busy(self) -> bool:
        """Its next step comes too soon to tell of."""
        gate, work, outcome = self.step
        return bool(gate and not gate.reason) or bool(work and self.worker.running and not outcome)

    def take_result(self) -> SourceFile | None:
        """For the catalog, if there is a new one."""
        if self.worker.running or (result := self.renderer.result) is self._taken or not result:
            return None
        self._taken, self.matches = result, {rule: rule in result.matched for rule in self.matches}
        return result.file

    def begin(self) -> None:
        self.worker.must_load, self.step = True, self.step._replace(gate=_SOON)

    def retry(self, now: float, *, at_once: bool) -> None:
        """After a failure that the cluster or the node may have caused."""
        failure, worker = self.renderer.result and self.renderer.result.failure, self.worker
        if failure and (at_once or (failure.retry and now >= worker.finished + pause_after(worker.took))):
            self._must_retry = True

    def advance(self, now: float, *, active: bool, awaits_others: bool) -> None:
        # A result that the catalog has yet to get cannot be judged.
        if self.renderer.result is self._taken and self.worker.is_free(now):
            self.step = self._choose(active, awaits_others)
            self.worker.start(self.step.work)
        if error := self.worker.error:
            state = State.FAILED if error.permanent or self._settings.daemon else State.WAITING
            gate = self.step.gate and self.step.gate._replace(reason=f"its chart waits: {error}")
            self.step = Step(gate, outcome=self._outcome(state, str(error)))

    def hooks_to_run(self) -> list[str]:
        """For a preview, which runs none."""
        if not self._taken or self._scope.paused or self._is_behind:
            return []
        events = self.renderer.events(exists=self._progress.has_existed(self._path))
        return [f"{ref.kind} {ref.name} ({event})" for event in events for ref in self._hooks(event)]

    def _choose(self, active: bool, awaits_others: bool) -> Step:
        renderer, result, rendering = self.renderer, self._taken, self.renderer.rendering
        may_write = active and not (self._settings.preview or self._scope.paused or self._is_behind)
        is_overtaken = self._is_overtaken()
        self._is_fresh &= may_write
        if not result or (result.failure and self._must_retry):
            return self._render(active, may_write)
        if not may_write or not self._has_a_mode(result.file):
            is_told = self._settings.purpose is Purpose.STATUS and rendering and rendering.events
            return self._hook_status(rendering) if rendering and is_told else Step()
        if is_overtaken:
            return Step(Gate(Stops.ALL, "another process has since stored a later rendering of its chart"))
        if awaits_others:
            return Step(_SOON)
        if rendering:
            return self._apply(rendering)
        if self._is_older_twin():
            return Step()
        if not (renderer.is_lost or (renderer.is_draft and self._is_fresh)):
            return self._render(active, may_write)
        if result.needs_crds:
            return self._after_foundations() or self._render(active, may_write, is_first=False)
        objects, revision = self._rollout.catalog.refs_of(self._path), self._rollout.revision(self.file.addon)
        exists = self._progress.has_existed(self._path)
        return Step(_SOON, partial(renderer.save, objects, revision, self._settings.me.node, exists=exists))

    @property
    def _is_behind(self) -> bool:
        return bool(self._rollout.verdict(self.file.addon).behind)

    def _has_a_mode(self, result: SourceFile) -> bool:
        """Otherwise all of its objects are skipped."""
        if result.manifests:
            return any(each.mode for each in result.manifests)
        return bool(result.hooks and self._scope.mode)

    def _is_overtaken(self) -> bool:
        """Such as by `sync` on this node, with files that the daemon has yet to read."""
        latest = self.store.release.latest
        if self._first_seen is None or (latest and latest.inputs == self.file.inputs):
            self._first_seen = latest.id if latest else ""
        return bool(latest and latest.id != self._first_seen) and not self._settings.me.authoritative

    def _is_older_twin(self) -> bool:
        """Another node has later inputs that render the same. To store ours would run the hooks again."""
        latest, rollout, me, addon = (
            self.store.release.latest,
            self._rollout,
            self._settings.me,
            self.file.addon,
        )
        if not latest or latest.node == me.node or me.authoritative or rollout.verdict(addon).rollback:
            return False
        place_of = rollout.timeline.place_of
        return place_of(latest.revision) > place_of(rollout.revision(addon)) and rollout.is_applied(addon)

    def _render(self, active: bool, may_write: bool, *, is_first: bool = True) -> Step:
        waits = active and not self._scope.paused and self._settings.purpose is not Purpose.DIFF
        if waits and (step := self._after_dependencies()):
            return step
        self._is_fresh, self._must_retry = may_write, False
        installed, set_name = self._installed() if may_write else [], self._settings.me.set_name
        return Step(_SOON, partial(self.renderer.render, installed, set_name, is_first=is_first))

    def _installed(self) -> list[Ref]:
        """The recorded objects that are to have Helm's marks. A renamed folder's are in its renderings."""
        rendered = {ref for each in self.store.release.renderings for ref in each.objects}
        return [
            ref
            for ref, record in self._progress.inventory.records()
            if (record.file == self._path or ref in rendered) and not record.released
        ]

    def _has_tried_the_rest(self) -> bool:
        """Changes that come to a daemon later do not put the chart off."""
        self._waits_since = min(self._waits_since, self._progress.queue.now())
        until = self._waits_since if self._settings.daemon else math.inf
        self._has_tried = self._has_tried or self._progress.queue.has_tried(until)
        return self._has_tried

    def _after_dependencies(self) -> Step | None:
        if self.file.depends_on and not self._has_tried_the_rest():
            return Step(_SOON)
        reason = self._progress.obstacle(self.file.depends_on)
        return Step(Gate(Stops.ALL, reason), outcome=self._outcome(State.BLOCKED, reason)) if reason else None

    def _after_foundations(self) -> Step | None:
        if not self._has_tried_the_rest():
            return Step(_AFTER_CRDS)
        if not (ref := self._progress.first_unapplied(self._path, foundations_only=True)):
            return None
        reason = f"{ref} has to be applied first" if self._progress.is_stuck(ref) else ""
        return Step(_AFTER_CRDS._replace(reason=reason))

    def _apply(self, rendering: Rendering) -> Step:
        release, progress = self.store.release, self._progress
        if release.due_event(rendering):
            return self._run_hooks(rendering)
        if rendering == release.next:
            # A chart that has lost objects may be half copied, so the current rendering may be needed again.
            before = release.current.objects if release.current else ()
            awaits_prune = progress.awaits_prune(self._path, before, patient=not rendering.events)
            is_applied = not (awaits_prune or progress.first_unapplied(self._path))
            return Step(_APPLYING if rendering.events else None, self.store.promote if is_applied else None)
        # This node has taken back an upgrade that did not finish.
        is_withdrawn = release.next and (
            release.next.node == self._settings.me.node or release.next.inputs == self._inputs_before
        )
        return Step(work=self.store.drop_next if is_withdrawn else None)

    def _hooks(self, event: str) -> dict[Ref, Hook]:
        catalog = self._rollout.catalog
        located = {catalog.locate(hook.manifest): hook for hook in catalog.files[self._path].hooks_of(event)}
        # What the directory has as an ordinary object too must not be deleted for a hook.
        return {ref: hook for ref, hook in located.items() if ref not in catalog}

    def _run_hooks(self, rendering: Rendering) -> Step:
        event, attempt = rendering.events[0], rendering.attempt
        hooks, status = self._hooks(event), self._hook_status(rendering)
        has_failed = attempt and any(attempt.is_failure_of(*each) for each in hooks.items())
        if (has_failed and not self._may_retry_hook) or any(hook.manifest.error for hook in hooks.values()):
            return status
        if event.startswith("pre") and (step := self._after_dependencies() or self._after_foundations()):
            return step
        may_retry, self._may_retry_hook = self._may_retry_hook, False
        runner = HookRunner(
            self.store, lambda: self.renderer.is_wanted, lambda told: self._post(partial(self._told, told))
        )
        return Step(_hook_gate(event), partial(runner.run, hooks, may_retry=may_retry))

    def _hook_status(self, rendering: Rendering) -> Step:
        """Why the next event has not passed, as far as that is known without running it."""
        event, attempt = rendering.events[0], rendering.attempt
        gate = _hook_gate(event)
        for ref, hook in self._hooks(event).items():
            if hook.manifest.error:
                return Step(gate, outcome=self._blocked(State.FAILED, hook.manifest.error, ref))
        if not attempt:
            return Step()
        if not attempt.failure:
            block = Block(BlockKind.HOOK, unfinished(rendering))
            return Step(gate, outcome=self._blocked(State.BLOCKED, block, attempt.hook))
        message = f"this {event} hook failed: {attempt.failure}; `addonmgr sync` tries it again"
        block = Block(BlockKind.HOOK_FAILED, message)
        return Step(gate, outcome=self._blocked(State.FAILED, block, attempt.hook))

    def _blocked(self, state: State, block: Block, hook: Ref | None) -> Outcome:
        return self._outcome(state, block.message, hook)._replace(block=block)

    def _told(self, told: Outcome) -> None:
        outcome = self._outcome(told.state, told.message, told.ref)
        if told.action:
            self.on_action(told._replace(file=outcome.file, line=outcome.line, addon=outcome.addon))
        self.step = self.step._replace(outcome=None if told.action else outcome)

    def _outcome(self, state: State, message: str, hook: Ref | None = None) -> Outcome:
        # An object that has only just become a hook still has an outcome of its own.
        if hook and self._progress.inventory.holds(hook):
            hook, message = None, f"{hook}: {message}"
        chart = self.file.chart
        ref = hook or Ref("helm.sh", "Chart", chart.namespace, chart.release)
        return Outcome(ref, state, message, file=self._path, line=chart.origin.line, addon=self.file.addon)


def _hook_gate(event: str) -> Gate:
    stops = Stops.ALL_BUT_FOUNDATIONS if event.startswith("pre") else Stops.NOTHING
    return Gate(stops, f"its chart's {event} hooks have not passed")
