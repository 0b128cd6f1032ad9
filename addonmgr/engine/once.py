"""Walks the engine's path until nothing more can be done."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from addonmgr.core.health import Condition
from addonmgr.core.model import Problem, Ref
from addonmgr.core.outcome import Outcome, State
from addonmgr.engine.engine import Engine
from addonmgr.engine.mailbox import Mailbox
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
    behind: int = 0
    """How many objects this node is stale for, or lacks."""
    complete: bool = True
    """False if the cluster or the inventory could not be read."""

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
) -> Report:
    """`timeout` bounds the wait for health. `watch` is called a few times a second."""
    actions: dict[Ref, Outcome] = {}
    last: dict[Ref, Outcome] = {}

    def listen(_old: Outcome | None, outcome: Outcome) -> None:
        last[outcome.ref] = outcome
        if outcome.action:
            actions.setdefault(outcome.ref, outcome)

    mailbox = Mailbox()
    engine = Engine(settings, client, mailbox, listen)
    engine.activate()
    try:
        _drive(engine, settings, mailbox, timeout, watch)
        has_tried_everything = engine.has_tried_everything
        engine.drain(_LAST_SAVE)
    finally:
        engine.close()
    problems, obstacle = engine.problems(), engine.link.obstacle
    if not obstacle and not (
        has_tried_everything and (engine.link.settled or any(p.error for p in problems))
    ):
        problems.append(
            Problem(
                "", 0, "the API server fails or answers too slowly, so not everything was done; try again"
            )
        )
    outcomes = (_final(outcome, actions.get(ref)) for ref, outcome in sorted(last.items()))
    told = [outcome for outcome in outcomes if outcome.action or outcome.state is not State.GONE]
    return Report(told, problems, engine.hold, len(engine.behind), complete=engine.ready and not obstacle)


def _drive(
    engine: Engine, settings: Settings, mailbox: Mailbox, timeout: float, watch: Callable[[Engine], None]
) -> None:
    started = progressed = shown = time.monotonic()
    headway, ledger = 0, engine.ledger
    while True:
        now = time.monotonic()
        engine.step(now)
        obstacle = engine.link.obstacle
        if obstacle and engine.reading and (obstacle.permanent or settings.preview):
            return
        awaited = (
            not settings.preview
            and bool(ledger.progressing)
            and (settings.wait or ledger.states[State.BLOCKED])
        )
        if engine.idle and not engine.retrying and engine.link.settled and not awaited:
            return
        if ledger.headway != headway or not engine.reading or (settings.wait and (awaited or obstacle)):
            headway, progressed = ledger.headway, now
        if now > progressed + PATIENCE or (
            now > started + timeout and (obstacle or engine.has_tried_everything)
        ):
            return
        if now > shown + _TICK:
            shown = now
            watch(engine)
        mailbox.deliver(min(engine.due, now + _TICK))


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
