"""Takes each addon through its phases: observes it, asks `next_step`, and makes the move."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from addonmgr.core.addon import commands, take
from addonmgr.core.addon.lifecycle import Move, Observed, Phase, next_step
from addonmgr.core.addon.state import Command, Release, SetState, Verb
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Ref, Rendering, within
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine.addons.hook_jobs import HookJobs
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.addons.verification import Verification
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.settings import Purpose, Settings

_PRUNE_IS_COMING = (None, State.SYNCED, State.ABSENT)
_FOLLOW_THE_QUEUE = {Phase.FOUNDATIONS, Phase.PRUNING}
"""These can end although no outcome changes."""


class DryRunner(Protocol):
    version: int

    def ask(self, addon: Addon) -> None: ...

    def refusals(self, name: str) -> Mapping[Ref, Outcome] | None: ...


class Rollouts:
    def __init__(
        self,
        settings: Settings,
        cache: Cache,
        progress: Progress,
        dry_runs: DryRunner,
        acted: Callable[[Outcome], None],
    ) -> None:
        """`acted` is told of each hook that is written."""
        scheduler, store = cache.scheduler, progress.store
        self.phases: dict[str, Phase] = {}
        """Of the addons that are not ready."""
        self.active = False
        self.hooks = HookJobs(settings, scheduler, store, progress, acted, lambda: self.active)
        self._settings, self._scheduler, self._store = settings, scheduler, store
        self._progress, self._running = progress, progress.running
        self._moves: list[tuple[str, str, Move]] = []
        self._dry_runs = dry_runs
        self._verification = Verification(progress, cache, watching=settings.daemon)
        self._due = math.inf
        self._seen: object = None
        self._undecided: set[str] = set()
        """This node's files of these may be about to take back the revision whose hook has failed."""

    @property
    def due(self) -> float:
        return min(self._due, self.hooks.due)

    @property
    def working(self) -> bool:
        """With hooks, which can take minutes."""
        return self.hooks.working or bool(self._undecided)

    @property
    def is_busy(self) -> bool:
        """Some hook is about to pass, or to be waited for."""
        return Phase.DRY_RUN in self.phases.values() or self.hooks.is_busy

    def vouch_for(self, names: Collection[str]) -> None:
        """`sync --wait` has passed on these."""
        self._verification.vouch_for(names)
        self._seen = None

    def step(self, now: float, leaving: Callable[[str], Iterator[Ref]], undecided: set[str]) -> None:
        """`leaving` gives the objects that an addon has on record and no longer wants."""
        running, queue = self._running, self._progress.queue
        told = self._dry_runs.version, self.hooks.told
        seen = running.state, self._progress.outcomes.version, bool(queue.untried), self.active, told
        undecided = undecided if self._settings.purpose is Purpose.SYNC else set()
        is_same, self._undecided = (seen, undecided) == (self._seen, self._undecided), undecided
        if not is_same or now >= self._due or not _FOLLOW_THE_QUEUE.isdisjoint(self.phases.values()):
            self._seen, self.phases, self._moves = seen, {}, []
            self.hooks.start_round(now)
            for name in filter(self._has_a_step_left, running.state.addons) if self.active else ():
                if self._verification.only_needs_time(name, now):
                    self.phases[name] = Phase.VERIFYING
                else:
                    self._advance(name, leaving)
            self._set_alarm(now)
        self.hooks.step(now)

    def _set_alarm(self, now: float) -> None:
        addons = self._running.state.addons if self.active else {}
        self._verification.keep_only(name for name, phase in self.phases.items() if phase is Phase.VERIFYING)
        ends = (each.pause.until for each in addons.values() if each.pause and each.pause.until)
        pauses = (now + max(end - self._store.client.server_time(), 0.5) for end in ends)
        times = (*self._verification.deadlines(), *pauses, *self.hooks.retry_times)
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
                self.hooks.advance(addon, chart, release, phase, move)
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
        has_failed_hook = (
            chart is not None
            and self.hooks.has_failed(addon, chart, release)
            and (not self.hooks.may_retry(addon, chart) or name in self._undecided)
        )
        return Observed(
            is_paused=all(each.paused for each in policies),
            awaits_dependency=not stored.is_return and bool(progress.obstacle(sorted(folders))),
            is_refused=False,
            has_foundations=all(map(progress.is_applied, running.foundations(chart) if chart else ())),
            has_failed_hook=has_failed_hook,
            is_applied=all(map(progress.is_applied, refs)),
            is_pruned=not any(
                progress.outcomes.state(ref) in _PRUNE_IS_COMING or ref in progress.queue
                for ref in leaving(addon.name)
            ),
        )
