"""When to ask the pods of a workload why it is not ready. A pod's reason changes nothing that is watched."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from addonmgr.core.causes import is_failed_hook
from addonmgr.core.health import Condition, Health, lacks_pods
from addonmgr.core.model import JOB, Ref
from addonmgr.core.outcome import Outcome, State
from addonmgr.engine.engine import Engine
from addonmgr.engine.report import pods
from addonmgr.engine.report.pods import Trouble
from addonmgr.engine.report.survey import WORKLOADS, Workload, batches, labels_of, survey
from addonmgr.engine.runtime.background import Background
from addonmgr.kube.errors import KubeError
from addonmgr.kube.restarts import recent_restarts

_FIRST = 2.0
_GROWTH = 5
_LONGEST = 300.0
_LONGEST_IN_A_WAIT = 3.0
_REST = 5
"""After reading pods it rests this many times as long, which matters where there are thousands."""


@dataclass(slots=True)
class _Case:
    outcome: Outcome
    due: float = math.inf
    delay: float = _FIRST
    trouble: Trouble | None = None
    labels: dict[str, str] | None = None
    is_current: bool = False
    """Its pods have been read since its health last changed."""
    doubted_until: float = 0.0
    """Its failure has yet to last. A Deployment that is rolled back keeps the old one for a moment."""


class Diagnoses:
    def __init__(self, engine: Engine, changed: Callable[[Outcome], None]) -> None:
        """`changed` gets an object's outcome when its pods have something new to say."""
        self._engine = engine
        self._changed = changed
        self._scheduler, self._client = engine.cache.scheduler, engine.cache.client
        self._cases: dict[Ref, _Case] = {}
        self._asked: list[tuple[_Case, Outcome, Workload]] = []
        self._look = Background(self._scheduler, self._survey, self._take)
        self._due, self._not_before = math.inf, 0.0

    @property
    def due(self) -> float:
        return math.inf if self._look.running else max(self._due, self._not_before)

    @property
    def is_current(self) -> bool:
        return all(case.is_current for case in self._cases.values())

    @property
    def doubts_health(self) -> bool:
        """Some workload calls itself healthy, and its pods do not bear that out."""
        return any(case.trouble and not case.outcome.is_unhealthy for case in self._cases.values())

    def clear(self) -> None:
        self._cases.clear()

    def explained(self, outcome: Outcome) -> Outcome:
        case = self._cases.get(outcome.ref)
        if case and case.doubted_until and outcome.health:
            outcome = outcome._replace(health=outcome.health._replace(condition=Condition.PROGRESSING))
        if not (case and case.trouble):
            return outcome
        outcome, now = (
            outcome._replace(health=outcome.health or case.outcome.health),
            self._client.server_time(),
        )
        return pods.explained(outcome, case.trouble, now, sensitive=self._is_sensitive(outcome))

    def _is_sensitive(self, outcome: Outcome) -> bool:
        if want := self._engine.catalog.desired(outcome.ref):
            return want.manifest.sensitive
        file = self._engine.catalog.files.get(outcome.file)
        return not file or any(hook.manifest.sensitive for hook in file.hooks)

    def note(self, outcome: Outcome) -> None:
        ref, settings = outcome.ref, self._engine.settings
        if ref.group_kind not in WORKLOADS:
            return
        if outcome.state in (State.WAITING, State.BLOCKED) and ref not in self._engine.catalog:
            # A chart's hook that is under way.
            outcome = outcome._replace(health=Health(Condition.PROGRESSING, outcome.message))
        elif is_failed_hook(outcome):
            outcome = outcome._replace(health=Health(Condition.FAILED, "the hook failed"))
        old = self._cases.pop(ref, None)
        if outcome.action and not outcome.drift:
            old = None
        is_finished = ref.group_kind == JOB and not outcome.is_unhealthy
        is_doubted = settings.wait or (old and old.trouble and old.trouble.outlasts_ready)
        if is_finished or not (outcome.is_unhealthy or (outcome.health and is_doubted)):
            return
        case = old or _Case(outcome)
        if not old or old.outcome.health != outcome.health:
            case.due, case.delay, case.is_current = (
                min(case.due, self._scheduler.now() + _FIRST),
                _FIRST,
                False,
            )
        if not outcome.has_failed_health:
            case.doubted_until = 0.0
        elif old and not old.outcome.has_failed_health and ref.kind == "Deployment":
            case.due = case.doubted_until = self._scheduler.now() + _FIRST
        case.outcome = outcome
        self._cases[ref], self._due = case, min(self._due, case.due)

    def hurry(self) -> None:
        """For a command that has nothing else left to do."""
        for case in () if self._look.running else self._cases.values():
            if not case.is_current:
                case.due, self._not_before = case.doubted_until, 0.0
                self._due = min(self._due, case.due)

    def step(self, now: float) -> None:
        if now < self.due:
            return
        if self._engine.obstacle or self._engine.in_bulk:
            self._due = now + _FIRST
            return
        # Whatever is nearly due goes along, so that neighbours come to share their requests.
        for ref, case in list(self._cases.items()):
            if ref not in self._engine.outcomes:
                del self._cases[ref]
            elif case.due <= now + case.delay / 2 and case.doubted_until <= now:
                case.labels = case.labels or labels_of(ref, self._engine.catalog.desired(ref))
                live = self._engine.cache.get(ref)[1]
                uid, case.due = live.uid if live else case.outcome.uid, math.inf
                is_short = bool(case.outcome.health and lacks_pods(case.outcome.health))
                self._asked.append((case, case.outcome, Workload(ref, case.labels, uid, is_short)))
        if self._asked:
            self._look.ask()
            self._look.step(now)
        else:
            self._find_the_next()

    def _survey(self) -> dict[Ref, Trouble] | None:
        """None if the server failed, so that what was known stands."""
        settings, found = self._engine.settings, {}
        with suppress(KubeError):
            restarts = recent_restarts(self._client, settings.me.node) if settings.wait else {}
            self._scheduler.parallel(
                lambda batch: found.update(survey(self._client, batch, restarts)),
                list(batches(workload for _, _, workload in self._asked)),
            )
            return found
        return None

    def _take(self, found: dict[Ref, Trouble] | None) -> None:
        asked, self._asked, now = self._asked, [], self._scheduler.now()
        self._not_before = now + _REST * (now - self._look.started)
        for case, outcome, _ in asked:
            if self._cases.get(outcome.ref) is not case:
                continue
            if found is not None:
                case.trouble = found.get(outcome.ref)
            if case.trouble and not (case.outcome.is_unhealthy or case.trouble.outlasts_ready):
                case.trouble = None
            # Otherwise its health has changed meanwhile.
            case.is_current = case.due == math.inf
            if case.is_current:
                case.doubted_until = 0.0
            if case.is_current and (case.trouble or case.outcome.is_unhealthy):
                self._plan_the_next_look(case)
            elif case.is_current:
                del self._cases[outcome.ref]
            self._changed(case.outcome)
        self._find_the_next()

    def _find_the_next(self) -> None:
        self._due = min((case.due for case in self._cases.values()), default=math.inf)

    def _plan_the_next_look(self, case: _Case) -> None:
        case.delay = min(case.delay * _GROWTH, _LONGEST_IN_A_WAIT if self._engine.settings.wait else _LONGEST)
        health = self.explained(case.outcome).health
        if case.trouble and health and health.condition is not Condition.FAILED:
            left = case.trouble.since + pods.DEADLINE - self._client.server_time()
            case.delay = min(case.delay, left + 1) if left > 0 else case.delay
        case.due = self._scheduler.now() + case.delay
