"""Starts, retries and reports each chart's hooks. `HookRunner` runs them, on a worker thread."""

import math
import shlex
from collections.abc import Callable, Iterator
from functools import partial

from addonmgr.core.addon.hooks import INSTALL, ROLLBACK
from addonmgr.core.addon.lifecycle import Move, Phase
from addonmgr.core.addon.state import Release
from addonmgr.core.addon.value import Addon
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import CHART, Hook, Problem, Ref, Rendering
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.pacing import backoff
from addonmgr.core.text import some
from addonmgr.engine.addons.hooks import HookRunner, unfinished
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.errors import Fenced
from addonmgr.store.store import Store

_FIRST_RETRY, _LONGEST_RETRY = 5.0, 300.0
"""Seconds until the daemon runs an install's failed hook again."""


class _ChartHooks:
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


class HookJobs:
    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler,
        store: Store,
        progress: Progress,
        acted: Callable[[Outcome], None],
        is_active: Callable[[], bool],
    ) -> None:
        self.notes: dict[Ref, Outcome] = {}
        """The hooks that are waited for, or have failed."""
        self._settings, self._scheduler, self._store, self._acted = settings, scheduler, store, acted
        self._progress, self._running, self._is_active = progress, progress.running, is_active
        self._jobs: dict[tuple[str, str], _ChartHooks] = {}
        """By release and revision."""

    @property
    def due(self) -> float:
        return min((job.work.due for job in self._jobs.values()), default=math.inf)

    @property
    def retry_times(self) -> list[float]:
        return [job.retry_at for job in self._jobs.values()]

    @property
    def working(self) -> bool:
        due = (job.work for job in self._jobs.values() if job.next)
        return any(work.pending and not (work.error and work.error.permanent) for work in due)

    @property
    def is_busy(self) -> bool:
        return any(e.next and e.work.pending and not (e.waiting or e.work.error) for e in self._jobs.values())

    @property
    def told(self) -> object:
        """Differs when a worker has news."""
        return [(job.work.pending, job.work.error, job.waiting) for job in self._jobs.values()]

    def has_failed(self, addon: Addon, chart: Rendering, release: Release) -> bool:
        """A hook that has been patched since deserves another try."""
        if not (release.attempt and release.events):
            return False
        hooks = self._due_hooks(addon, chart, release.events[0])
        return release.attempt[:2] in [(ref, hook.manifest.digest) for ref, hook in hooks]

    def may_retry(self, addon: Addon, chart: Rendering) -> bool:
        job = self._jobs.get((chart.release, addon.revision))
        return job.may_retry if job else self._settings.retries_hooks

    def previewed(self) -> Iterator[tuple[Addon, Rendering, list[str]]]:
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
        for _, chart, hooks in self.previewed():
            yield Problem(chart.file, 0, f"these hooks would run: {some(hooks, 10)}", error=False)

    def start_round(self, now: float) -> None:
        """Only what `advance` is then told of goes on."""
        self.notes = {}
        for job in self._jobs.values():
            job.next = None
            if job.retry_at <= now:
                job.may_retry, job.retry_at = True, math.inf

    def step(self, now: float) -> None:
        wanted = {addon.target for addon in self._running.state.addons.values()} if self._jobs else ()
        for key, job in list(self._jobs.items()):
            job.work.step(now)
            # A command must not give up on a hook that is slow.
            self._progress.outcomes.progress += job.work.running and not job.work.error
            if not job.work.pending and key[1] not in wanted:
                del self._jobs[key]

    def _due_hooks(self, addon: Addon, chart: Rendering, event: str) -> list[tuple[Ref, Hook]]:
        catalog = self._running.catalog
        located = ((catalog.locate(hook.manifest), hook) for hook in addon.hooks_of(chart, event))
        # What is wanted as an ordinary object too has been applied as that, and must not be deleted.
        return [(ref, hook) for ref, hook in located if ref not in catalog]

    def advance(self, addon: Addon, chart: Rendering, release: Release, phase: Phase, move: Move) -> None:
        settings, attempt, event = self._settings, release.attempt, release.events[0]
        about = partial(self._outcome, addon, chart)
        new = _ChartHooks(self._scheduler, may_retry=settings.retries_hooks)
        job = self._jobs.setdefault((chart.release, addon.revision), new)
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
        self,
        job: _ChartHooks,
        addon: Addon,
        chart: Rendering,
        release: Release,
        hooks: list[tuple[Ref, Hook]],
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
            return self._is_active() and now.target == addon.revision and now.pause in (None, pause)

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
