"""Walks the engine's path until nothing more can be done."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from addonmgr.core.addon import AddonStatus, addon_statuses
from addonmgr.core.health import Condition
from addonmgr.core.model import Problem, Ref
from addonmgr.core.node import Node
from addonmgr.core.outcome import Outcome, State
from addonmgr.engine import status
from addonmgr.engine.engine import Engine
from addonmgr.engine.mailbox import Mailbox
from addonmgr.engine.outcomes import Listener
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import Client

PATIENCE = 30.0
"""Without progress, after which whatever is still being retried has failed."""
_LAST_SAVE = 5.0
_TICK = 0.1


@dataclass
class Report:
    outcomes: list[Outcome] = field(default_factory=list)
    """Each object's last, with the action taken on the way."""
    problems: list[Problem] = field(default_factory=list)
    hold: str = ""
    behind: list[str] = field(default_factory=list)
    """The addons that this node is behind on, or lacks."""
    complete: bool = True
    """False if the cluster or the inventory could not be read."""
    addons: list[AddonStatus] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    """Those whose daemon has published what it holds."""

    @property
    def has_errors(self) -> bool:
        return any(p.error for p in self.problems) or any(o.state is State.FAILED for o in self.outcomes)

    @property
    def unhealthy(self) -> list[Outcome]:
        return [o for o in self.outcomes if o.health and o.health.condition is not Condition.HEALTHY]


def converge(
    settings: Settings,
    client: Client,
    timeout: float = math.inf,
    watch: Callable[[Engine], None] = lambda _: None,
    scheduler: Scheduler | None = None,
    build: Callable[[Settings, Client, Scheduler, Listener], Engine] = Engine,
) -> Report:
    """`timeout` bounds the wait for health. `watch` is called a few times a second."""
    actions: dict[Ref, Outcome] = {}
    last: dict[Ref, Outcome] = {}

    def listen(_old: Outcome | None, outcome: Outcome) -> None:
        last[outcome.ref] = outcome
        if outcome.action:
            actions.setdefault(outcome.ref, outcome)

    scheduler = scheduler or Mailbox()
    engine = build(settings, client, scheduler, listen)
    engine.activate()
    try:
        _drive(engine, settings, scheduler, timeout, watch)
        has_tried_everything = engine.has_tried_everything
        engine.drain(_LAST_SAVE)
    finally:
        engine.close()
    problems, obstacle = list(status.problems(engine)), engine.obstacle
    if not obstacle and not (has_tried_everything and (engine.saved or any(p.error for p in problems))):
        problems.append(
            Problem(
                "", 0, "the API server fails or answers too slowly, so not everything was done; try again"
            )
        )
    outcomes = (_final(outcome, actions.get(ref)) for ref, outcome in sorted(last.items()))
    told = [outcome for outcome in outcomes if outcome.action or outcome.state is not State.GONE]
    addons = addon_statuses(engine.catalog, told, engine.rollout.revision)
    complete = engine.ready and not obstacle
    return Report(
        told, problems, engine.hold, sorted(engine.rollout.behind), complete, addons, engine.nodes.all
    )


def _drive(
    engine: Engine, settings: Settings, scheduler: Scheduler, timeout: float, watch: Callable[[Engine], None]
) -> None:
    started = progressed = shown = scheduler.now()
    progress, outcomes = 0, engine.outcomes
    while True:
        now = scheduler.now()
        engine.step(now)
        obstacle = engine.obstacle
        if obstacle and engine.reading and (obstacle.permanent or settings.preview):
            return
        awaits_health = bool(outcomes.progressing) and (settings.wait or outcomes.states[State.BLOCKED])
        awaited = not settings.preview and (awaits_health or engine.prunes.awaits_finalizers)
        if engine.idle and not engine.queue.backoff.retrying and engine.saved and not awaited:
            return
        if outcomes.progress != progress or not engine.reading or (settings.wait and (awaited or obstacle)):
            progress, progressed = outcomes.progress, now
        if now > progressed + PATIENCE or (
            now > started + timeout and (obstacle or engine.has_tried_everything)
        ):
            return
        if now > shown + _TICK:
            shown = now
            watch(engine)
        scheduler.deliver(min(engine.due, now + _TICK))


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
