"""Takes each addon through its phases: observes it, asks `next_step`, and makes the move."""

import math
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from addonmgr.core.addon import commands, take
from addonmgr.core.addon.lifecycle import Move, Observed, Phase, next_step
from addonmgr.core.addon.releases import INSTALL, ROLLBACK
from addonmgr.core.addon.state import Command, Release, SetState, Verb
from addonmgr.core.addon.value import Addon
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import CHART, Hook, Problem, Ref, Rendering, within
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.pacing import backoff
from addonmgr.core.text import some
from addonmgr.engine.addons.dependencies import Progress
from addonmgr.engine.addons.hooks import HookRunner, unfinished
from addonmgr.engine.addons.verification import Verification
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.errors import Fenced
from addonmgr.store.store import Store

_PRUNE_IS_COMING = (None, State.SYNCED, State.ABSENT)
_FOLLOW_THE_QUEUE = {Phase.FOUNDATIONS, Phase.PRUNING}
"""These can end although no outcome changes."""
_FIRST_RETRY, _LONGEST_RETRY = 5.0, 300.0
"""Seconds until the daemon runs an install's failed hook again."""


class _Hooks:
    """Runs one chart's hooks, off the deciding thread."""

    def __init__(self, scheduler: Scheduler, *, may_retry: bool) -> None:
        self.may_retry = may_retry
        self.failures, self.retry_at = 0, math.inf
        self.next: Callable[[], None] | None = None
        self.waiting: Outcome | None = None
        self.work = Background(scheduler, self._run)

    def _run(self) -> None:
        if work := self.next:
            work()


class DryRunner(Protocol):
    version: int

    def ask(self, addon: Addon) -> None: ...

    def refusals(self, name: str) -> Mapping[Ref, Outcome] | None: ...


class Rollouts:
    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler,
        store: Store,
        progress: Progress,
        dry_runs: DryRunner,
        acted: Callable[[Outcome], None],
    ) -> None:
        """`acted` is told of each hook that is written."""
        self.phases: dict[str, Phase] = {}
        """Of the addons that are not ready."""
        self.notes: dict[Ref, Outcome] = {}
        """The hooks that are waited for, or have failed."""
        self.active = False
        self._settings, self._scheduler, self._store, self._acted = settings, scheduler, store, acted
        self._progress, self._running = progress, progress.running
        self._hooks: dict[tuple[str, str], _Hooks] = {}
        """By release and revision."""
        self._moves: list[tuple[str, str, Move]] = []
        self._dry_runs = dry_runs
        self._verification = Verification(progress, watching=settings.daemon)
        self._due = math.inf
        self._seen: object = None
        self._undecided: set[str] = set()
        """This node's files of these may be about to take back the revision whose hook has failed."""

    @property
    def due(self) -> float:
        return min([self._due, *(each.work.due for each in self._hooks.values())])

    @property
    def working(self) -> bool:
        """With hooks, which can take minutes."""
        due = (each.work for each in self._hooks.values() if each.next)
        is_due = any(work.pending and not (work.error and work.error.permanent) for work in due)
        return is_due or bool(self._undecided)

    @property
    def is_busy(self) -> bool:
        """Some hook is about to pass, or to be waited for."""
        return Phase.DRY_RUN in self.phases.values() or any(
            e.next and e.work.pending and not (e.waiting or e.work.error) for e in self._hooks.values()
        )

    def vouch_for(self, names: Collection[str]) -> None:
        """`sync --wait` has passed on these."""
        self._verification.vouch_for(names)
        self._seen = None

    def previewed_hooks(self) -> Iterator[tuple[Addon, Rendering, list[str]]]:
        """A preview runs no hook, so `diff` names them."""
        for addon, chart, release in (
            self._running.releases() if self._settings.purpose is Purpose.DIFF else ()
        ):
            due = (
                (ref, event) for event in release.events for ref, _ in self._due_hooks(addon, chart, event)
            )
            if not chart.policy.paused and (
                hooks := [f"{ref.kind} {ref.name} ({event})" for ref, event in due]
            ):
                yield addon, chart, hooks

    def problems(self) -> Iterator[Problem]:
        for _, chart, hooks in self.previewed_hooks():
            yield Problem(chart.file, 0, f"these hooks would run: {some(hooks, 10)}", error=False)

    def step(self, now: float, leaving: Callable[[str], Iterator[Ref]], undecided: set[str]) -> None:
        """`leaving` gives the objects that an addon has on record and no longer wants."""
        running, queue, jobs = self._running, self._progress.queue, self._hooks.values()
        told = [self._dry_runs.version, *((e.work.pending, e.work.error, e.waiting) for e in jobs)]
        seen = running.state, self._progress.outcomes.version, bool(queue.untried), self.active, told
        undecided = undecided if self._settings.purpose is Purpose.SYNC else set()
        is_same, self._undecided = (seen, undecided) == (self._seen, self._undecided), undecided
        if not is_same or now >= self._due or not _FOLLOW_THE_QUEUE.isdisjoint(self.phases.values()):
            self._seen, self.phases, self.notes, self._moves = seen, {}, {}, []
            for job in jobs:
                job.next = None
                if job.retry_at <= now:
                    job.may_retry, job.retry_at = True, math.inf
            for name in filter(self._has_a_step_left, running.state.addons) if self.active else ():
                if self._verification.only_needs_time(name, now):
                    self.phases[name] = Phase.VERIFYING
                else:
                    self._advance(name, leaving)
            self._set_alarm(now)
        wanted = {addon.target for addon in running.state.addons.values()} if self._hooks else ()
        for key, job in list(self._hooks.items()):
            job.work.step(now)
            # A command must not give up on a hook that is slow.
            self._progress.outcomes.progress += job.work.running and not job.work.error
            if not job.work.pending and key[1] not in wanted:
                del self._hooks[key]

    def _set_alarm(self, now: float) -> None:
        addons = self._running.state.addons if self.active else {}
        self._verification.keep_only(name for name, phase in self.phases.items() if phase is Phase.VERIFYING)
        ends = (each.pause.until for each in addons.values() if each.pause and each.pause.until)
        pauses = (now + max(end - self._store.client.server_time(), 0.5) for end in ends)
        times = (*self._verification.deadlines(), *pauses, *(job.retry_at for job in self._hooks.values()))
        self._due = min((at for at in times if at > now), default=math.inf)

    def _has_a_step_left(self, name: str) -> bool:
        """Only spares the work of observing what is ready, or is in the middle of a bulk apply."""
        running, addon = self._running, self._running.state.addons[name]
        if not running.covers(name):
            return False
        if not (value := running.addons.get(name)) or not addon.has_started or addon.pause:
            return bool(addon.target)
        if any(release.events or release.applied != release.key for _, release in running.releases_of(value)):
            return True
        stored = addon.stored(addon.target)
        is_counting = name in self._verification
        return not (stored and stored.is_good) and (is_counting or not self._progress.queue.untried)

    def entered(self, state: SetState) -> SetState:
        """The state with the moves that are due, where it still wants what they were observed on."""
        observed = self._running.state
        for name, release, move in self._moves:
            addon = state.addon(name)
            if addon.serial != observed.addon(name).serial or name not in self._running.addons:
                continue
            if move is not Move.MARK_APPLIED:
                state = self._marked(state, name, move)
            elif (old := state.releases.get(release)) and old == observed.releases.get(release):
                state = state.with_release(release, old._replace(applied=old.key))
        for name, addon in state.addons.items() if self.active else ():
            if addon.pause and addon.pause.has_run_out(self._store.client.server_time()):
                end = Command(Verb.RESUME, addon.pause.by, addon.pause.until, "the pause has run out")
                state = commands.with_pause(state, name, end)
        return state

    def _marked(self, state: SetState, name: str, move: Move) -> SetState:
        addon, value = state.addon(name), self._running.addons[name]
        if move is Move.MARK_PASSED:
            state = state.with_addon(name, replace(addon, awaits_dry_run=False))
            has_pre_hooks = any(release.awaits_pre_hooks for _, release in self._running.releases_of(value))
            waits = has_pre_hooks or any(each.policy.depends_on for each in value.objects)
            return state if waits else take.with_started(state, value)
        if move is Move.MARK_RUNNING:
            return take.with_started(state, value)
        return state.with_addon(
            name, addon.marking(addon.target, was_healthy=True, is_good=move is Move.MARK_GOOD)
        )

    def _advance(self, name: str, leaving: Callable[[str], Iterator[Ref]]) -> None:
        """An addon with several charts has a phase for each, and is in the earliest of them."""
        stored, addon = self._running.state.addon(name), self._running.addons.get(name)
        has_charts = addon and not self._running.awaits_dry_run(name)
        charts: Sequence[tuple[Rendering | None, Release]] = (
            self._running.releases_of(addon) if addon and has_charts else ()
        )
        steps = []
        for chart, release in charts or [(None, Release())]:
            seen = self._observe(addon, chart, release, leaving) if addon else Observed(is_readable=False)
            phase, move = next_step(stored, release, seen)
            steps.append((phase, move))
            if addon and chart and release.events:
                self._run_hooks(addon, chart, release, phase, move)
            if addon and move is Move.DRY_RUN:
                self._dry_runs.ask(addon)
            if move in (Move.MARK_PASSED, Move.MARK_RUNNING, Move.MARK_APPLIED):
                self._moves.append((name, chart.release if chart else "", move))
        for verdict in (Move.MARK_HEALTHY, Move.MARK_GOOD):
            if all(move is verdict for _, move in steps):
                self._moves.append((name, "", verdict))
        if (phase := min((phase for phase, _ in steps), key=list(Phase).index)) is not Phase.READY:
            self.phases[name] = phase

    def _observe(
        self, addon: Addon, chart: Rendering | None, release: Release, leaving: Callable[[str], Iterator[Ref]]
    ) -> Observed:
        progress, running, name = self._progress, self._running, addon.name
        stored = running.state.addon(name)
        is_under_way = bool(release.events) or release.applied != release.key
        if running.pause_of(name):
            return Observed(is_paused=True)
        if not is_under_way and stored.has_started:
            return self._verification.observe(addon, self._scheduler.now())
        policies = [chart.policy] if chart else [each.policy for each in addon.objects]
        if running.awaits_dry_run(name):
            refusals = self._dry_runs.refusals(name)
            return Observed(
                is_paused=all(each.paused for each in policies),
                awaits_dependency=bool(progress.before_the_dry_run(addon)),
                is_refused=None if refusals is None else bool(refusals),
            )
        refs = list(running.refs_of(chart.file)) if chart else []
        folders = {f for each in policies for f in each.depends_on if chart or not within(f"{f}/", name)}
        attempt, job = release.attempt, self._hooks.get((chart.release, addon.revision)) if chart else None
        may_retry = job.may_retry if job else self._settings.retries_hooks
        hooks = self._due_hooks(addon, chart, release.events[0]) if chart and release.events else []
        # A hook that has been patched since deserves another try.
        has_failed = attempt and attempt[:2] in [(ref, hook.manifest.digest) for ref, hook in hooks]
        return Observed(
            is_paused=all(each.paused for each in policies),
            awaits_dependency=not stored.is_return and bool(progress.obstacle(sorted(folders))),
            is_refused=False,
            has_foundations=all(map(progress.is_applied, running.foundations(chart) if chart else ())),
            has_failed_hook=bool(has_failed) and (not may_retry or addon.name in self._undecided),
            is_applied=all(map(progress.is_applied, refs)),
            is_pruned=not any(
                progress.outcomes.state(ref) in _PRUNE_IS_COMING or ref in progress.queue
                for ref in leaving(addon.name)
            ),
        )

    def _due_hooks(self, addon: Addon, chart: Rendering, event: str) -> list[tuple[Ref, Hook]]:
        catalog = self._running.catalog
        located = ((catalog.locate(hook.manifest), hook) for hook in addon.hooks_of(chart, event))
        # What is wanted as an ordinary object too has been applied as that, and must not be deleted.
        return [(ref, hook) for ref, hook in located if ref not in catalog]

    def _run_hooks(self, addon: Addon, chart: Rendering, release: Release, phase: Phase, move: Move) -> None:
        settings, attempt, event = self._settings, release.attempt, release.events[0]
        about = partial(self._outcome, addon, chart)
        new = _Hooks(self._scheduler, may_retry=settings.retries_hooks)
        job = self._hooks.setdefault((chart.release, addon.revision), new)
        if settings.purpose is Purpose.DIFF:
            return
        if move is Move.RUN_HOOKS and not settings.preview:
            hooks = self._due_hooks(addon, chart, event)
            job.next = partial(self._run, job, addon, chart, release, hooks)
            if not job.work.pending:
                job.waiting = None
                job.work.ask()
            if (error := job.work.error) and not isinstance(error, Fenced):
                self._note(
                    about(State.FAILED if error.permanent or settings.daemon else State.WAITING, str(error))
                )
            elif job.waiting:
                self._note(job.waiting)
        elif phase is Phase.HOOK_FAILED and attempt:
            remedy = f"`addonmgr retry {shlex.quote(addon.name)}` tries it again"
            failed = (hook for ref, hook in self._due_hooks(addon, chart, event) if ref == attempt.hook)
            is_install = any(hook.events.intersection(INSTALL, event.split(",")) for hook in failed)
            if is_install and settings.daemon and job.retry_at == math.inf:
                job.failures += 1
                delay = backoff(job.failures, _LONGEST_RETRY, _FIRST_RETRY, self._scheduler.dice)
                job.retry_at = self._scheduler.now() + delay
            if is_install:
                remedy = f"a daemon tries it again, as does `addonmgr retry {shlex.quote(addon.name)}`"
            elif event in ROLLBACK:
                remedy = f"`addonmgr rollback {shlex.quote(addon.name)}` tries it again"
                remedy += ", and with --no-hooks goes on without it"
            message = f"this {event} hook failed: {attempt.failure}; {remedy}"
            self._note(about(State.FAILED, message, attempt.hook, BlockKind.HOOK_FAILED))
        elif move is Move.RUN_HOOKS and attempt:
            self._note(about(State.BLOCKED, unfinished(release), attempt.hook))
        elif phase is Phase.FOUNDATIONS:
            refs = self._running.foundations(chart)
            if stuck := next(filter(self._progress.is_stuck, refs), None):
                self._note(about(State.BLOCKED, f"{stuck} has to be applied first"))

    def _run(
        self, job: _Hooks, addon: Addon, chart: Rendering, release: Release, hooks: list[tuple[Ref, Hook]]
    ) -> None:
        """On a worker thread."""

        pause = self._running.state.addon(addon.name).pause if self._settings.request else None

        def told(outcome: Outcome) -> None:
            placed = self._outcome(addon, chart, outcome.state, outcome.message, outcome.ref)
            if outcome.action:
                self._acted(outcome._replace(file=placed.file, line=placed.line, addon=placed.addon))
            job.waiting = None if outcome.action else placed

        def is_wanted() -> bool:
            state = self._store.state.state
            now = state.addon(state.name_now(addon.name))
            return self.active and now.target == addon.revision and now.pause in (None, pause)

        runner = HookRunner(
            self._store, chart.release, release, is_wanted, lambda o: self._scheduler.post(partial(told, o))
        )
        try:
            runner.run(hooks, may_retry=job.may_retry)
        finally:
            # Not sooner, as the last failure is stored until the new attempt is.
            job.may_retry, job.retry_at = False, math.inf

    def _note(self, outcome: Outcome) -> None:
        self.notes[outcome.ref] = outcome

    def _outcome(
        self,
        addon: Addon,
        chart: Rendering,
        state: State,
        message: str,
        hook: Ref | None = None,
        kind: BlockKind = BlockKind.HOOK,
    ) -> Outcome:
        # An object that has only just become a hook still has an outcome of its own.
        if hook and hook in self._store.inventory:
            hook, message = None, f"{hook}: {message}"
        ref = hook or Ref(*CHART, chart.namespace, chart.name)
        return Outcome(
            ref, state, message, None, chart.file, chart.line, addon=addon.name, block=Block(kind, message)
        )
