"""Walks the engine's path until nothing more can be done."""

import math
from collections.abc import Callable

from addonmgr.core.addon.state import SetState, is_lower
from addonmgr.core.model import Problem, Ref
from addonmgr.core.object.grouping import is_refused_upgrade
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine import status
from addonmgr.engine.engine import Engine
from addonmgr.engine.mailbox import Mailbox
from addonmgr.engine.outcomes import Listener
from addonmgr.engine.report.addons import AddonStatuses
from addonmgr.engine.report.diagnoses import Diagnoses
from addonmgr.engine.report.history import History
from addonmgr.engine.report.orphans import find_orphans
from addonmgr.engine.report.outdated_charts import older_renderings
from addonmgr.engine.report.run import Report
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.client import Client

PATIENCE = 30.0
"""Without progress, after which whatever is still being retried has failed."""
_LAST_SAVE = 5.0
_LAST_LOOK = 10.0
_TICK = 0.1


def converge(
    settings: Settings,
    client: Client,
    timeout: float = math.inf,
    watch: Callable[[Engine], None] = lambda _: None,
    scheduler: Scheduler | None = None,
    build: Callable[[Settings, Client, Scheduler, Listener], Engine] = Engine,
    tell: Callable[[Outcome], None] = lambda _: None,
) -> Report:
    """`timeout` bounds the wait for health. `watch` is called a few times a second.

    `tell` gets each workload whose pods give a reason why the wait goes on.
    """
    actions: dict[Ref, Outcome] = {}
    last: dict[Ref, Outcome] = {}

    def listen(_old: Outcome | None, outcome: Outcome) -> None:
        last[outcome.ref] = outcome
        if outcome.action:
            actions.setdefault(outcome.ref, outcome)
        if not settings.preview:
            history.record_action(outcome)
        if settings.wait or settings.purpose is Purpose.STATUS:
            diagnoses.note(outcome)

    def diagnosed(outcome: Outcome) -> None:
        if (
            settings.wait
            and not outcome.has_failed_health
            and (explained := diagnoses.explained(outcome)).remedy
        ):
            tell(explained)

    scheduler = scheduler or Mailbox()
    engine = build(settings, client, scheduler, listen)
    addons, diagnoses = AddonStatuses(engine), Diagnoses(engine, diagnosed)
    history = History(engine.store, settings.me, scheduler, addons)
    engine.activate()
    try:
        _drive(engine, diagnoses, history, scheduler, timeout, watch)
        has_tried_everything = engine.has_tried_everything
        if settings.wait and has_tried_everything and not settings.preview:
            _vouch(engine, diagnoses, scheduler)
        engine.drain(_LAST_SAVE)
        if has_tried_everything and not settings.preview:
            history.record_departures()
        if not settings.preview and engine.store.state.is_saved:
            history.record_commands()
        _finish(engine, diagnoses, history, scheduler)
    finally:
        engine.close()
    problems, obstacle = list(status.problems(engine)), engine.obstacle
    if not obstacle and not (has_tried_everything and (engine.saved or any(p.error for p in problems))):
        problems.append(
            Problem(
                "", 0, "the API server fails or answers too slowly, so not everything was done; try again"
            )
        )
    if settings.purpose is Purpose.STATUS and engine.ready and not obstacle:
        problems += older_renderings(engine)
    if history.error and not any(problem.error and not problem.file for problem in problems):
        problems.append(Problem("", 0, f"the history cannot be written: {history.error}", error=False))
    outcomes = (diagnoses.explained(_final(each, actions.get(ref))) for ref, each in sorted(last.items()))
    told = [
        outcome
        for outcome in map(engine.request.credited, outcomes)
        if outcome.action or outcome.state is not State.GONE
    ]
    complete, found = engine.ready and not obstacle, engine.found or SetState()
    hooks: dict[str, list[str]] = {}
    for addon, _, names in engine.rollouts.hooks.previewed():
        hooks.setdefault(addon.name, []).extend(names)
    report = Report(
        told,
        problems,
        engine.hold,
        status.behind(engine),
        complete,
        addons.all(told),
        status.nodes(engine),
        find_orphans(engine) if complete and settings.purpose is Purpose.STATUS and not settings.only else [],
        is_lower(engine.directory.reading.release, found.release),
        bool(found.nodes) and settings.me.node not in found.nodes,
        found,
        engine.running.state,
        {*engine.directory.addons, *(name for name, each in found.addons.items() if each.serial)} - {""},
        engine.request.left,
        hooks,
    )
    return report.only(settings.only) if settings.only and complete else report


def _drive(
    engine: Engine,
    diagnoses: Diagnoses,
    history: History,
    scheduler: Scheduler,
    timeout: float,
    watch: Callable[[Engine], None],
) -> None:
    settings = engine.settings
    started = progressed = shown = scheduler.now()
    progress, outcomes = (0, 0), engine.outcomes
    while True:
        now = scheduler.now()
        engine.step(now)
        obstacle = engine.obstacle
        is_read = engine.directory.is_read or engine.directory.is_declined
        if obstacle and is_read and (obstacle.permanent or settings.preview):
            return
        own = (outcomes[ref] for ref in outcomes.progressing if settings.covers(outcomes[ref].addon))
        awaits_health = settings.wait and any(not each.is_put_off for each in own)
        if outcomes.progressing and outcomes.states[State.BLOCKED] and not awaits_health:
            awaits_health = not all(is_refused_upgrade(outcomes[e]) for e in outcomes.in_state(State.BLOCKED))
        awaited = not settings.preview and (awaits_health or engine.prunes.awaits_finalizers)
        awaited = awaited or (settings.wait and engine.idle and diagnoses.doubts_health)
        if engine.idle and not engine.queue.backoff.retrying and engine.saved and not awaited:
            if diagnoses.is_current:
                return
            diagnoses.hurry()
        elif engine.idle and awaited:
            # A long wait is often cut short.
            history.step(now)
        if settings.wait or engine.idle:
            diagnoses.step(now)
        is_reading = not is_read or engine.directory.is_rendering
        # Nothing is applied until the revisions are stored, which takes long on a slow link.
        done = outcomes.progress, len(engine.store.documents.listed)
        if done != progress or is_reading or (settings.wait and (awaited or obstacle)):
            progress, progressed = done, now
        if now > progressed + PATIENCE or (
            now > started + timeout and (obstacle or engine.has_tried_everything)
        ):
            return
        if now > shown + _TICK:
            shown = now
            watch(engine)
        scheduler.deliver(min(engine.due, now + _TICK))
        while (later := scheduler.now()) < now + _TICK / 2 and engine.go_on_in_bulk(later):
            scheduler.deliver(now + _TICK / 2)


def _vouch(engine: Engine, diagnoses: Diagnoses, scheduler: Scheduler) -> None:
    """Each addon that has passed the wait is good."""
    unwell = {each.addon for each in engine.outcomes.values() if diagnoses.explained(each).is_unhealthy}
    names = engine.running.addons.keys() - unwell
    deadline = scheduler.now() + _LAST_SAVE
    # Until a round has nothing more to store, as another process may write the state first.
    while (now := scheduler.now()) < deadline and not engine.store.write_error:
        if was_saved := engine.saved:
            engine.rollouts.vouch_for(names)
        engine.step(now)
        if was_saved and engine.saved:
            return
        scheduler.deliver(now + _TICK)


def _finish(engine: Engine, diagnoses: Diagnoses, history: History, scheduler: Scheduler) -> None:
    """Stores the history, and asks the pods once more where a timeout has ended the wait."""
    deadline = scheduler.now() + _LAST_LOOK
    while (now := scheduler.now()) < deadline and not engine.obstacle:
        history.step(now)
        if history.saved and (diagnoses.is_current or engine.in_bulk):
            return
        diagnoses.hurry()
        diagnoses.step(now)
        scheduler.deliver(now + _TICK)


def _final(outcome: Outcome, acted: Outcome | None) -> Outcome:
    if outcome.state is State.WAITING:
        outcome = outcome._replace(state=State.FAILED)
    if not acted:
        return outcome
    if outcome.state in (State.SYNCED, State.GONE):
        return (
            acted._replace(state=outcome.state, health=outcome.health)
            if acted.state in (State.SYNCED, State.WAITING, State.GONE)
            else acted
        )
    return outcome._replace(action=acted.action)
