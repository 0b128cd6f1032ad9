"""When to ask the pods of a workload why it is not ready. A pod's reason changes nothing that is watched."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from addonmgr.core.addon import pod_reasons
from addonmgr.core.addon.pod_reasons import Trouble
from addonmgr.core.health.conditions import Condition, Health
from addonmgr.core.model import JOB, Ref
from addonmgr.core.object.grouping import is_failed_hook
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine.engine import Engine
from addonmgr.engine.runtime.background import Background
from addonmgr.kube import pods
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.restarts import recent_restarts

_FIRST = 2.0
_GROWTH = 5
_PER_LIST = 10.0
"""A look is repeated no sooner than this for each list of pods that it took."""
_LONGEST = 300.0
_LONGEST_IN_A_WAIT = 3.0
_REST = 5
"""After reading pods it rests this many times as long, which matters where there are thousands."""


@dataclass(slots=True)
class _Examined:
    """A workload whose pods are read."""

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
        self._cases: dict[Ref, _Examined] = {}
        self._asked: list[_Examined] = []
        self._batches: list[list[pods.Workload]] = []
        self._look = Background(self._scheduler, self._read_pods, self._take)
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

    def explained(self, outcome: Outcome) -> Outcome:
        case = self._cases.get(outcome.ref)
        if case and case.doubted_until and outcome.health:
            outcome = outcome._replace(health=outcome.health._replace(condition=Condition.PROGRESSING))
        if case and outcome.health and not (case.is_current or outcome.is_unhealthy):
            outcome = outcome._replace(
                health=Health(Condition.PROGRESSING, "its pods have yet to be checked")
            )
        if not (case and case.trouble):
            return outcome
        outcome = outcome._replace(health=outcome.health or case.outcome.health)
        now = self._client.server_time()
        return pod_reasons.explained(outcome, case.trouble, now, sensitive=self._is_sensitive(outcome))

    def _is_sensitive(self, outcome: Outcome) -> bool:
        if want := self._engine.catalog.desired(outcome.ref):
            return want.manifest.sensitive
        addon = self._engine.running.addons.get(outcome.addon)
        return not addon or any(
            each.sensitive
            for each in (*(hook.manifest for hook in addon.hooks), *addon.objects)
            if each.kind != "Secret"
        )

    def note(self, outcome: Outcome) -> None:
        ref = outcome.ref
        if ref.group_kind not in pods.WORKLOADS:
            return
        if outcome.state in (State.WAITING, State.BLOCKED) and ref not in self._engine.catalog:
            # A chart's hook that is under way.
            outcome = outcome._replace(health=Health(Condition.PROGRESSING, outcome.message))
        elif is_failed_hook(outcome):
            outcome = outcome._replace(health=Health(Condition.FAILED, "the hook failed"))
        old = self._cases.pop(ref, None)
        if outcome.action and not outcome.drift:
            old = None
        is_awaited = self._engine.settings.wait and self._engine.settings.covers(outcome.addon)
        may_be_too_good = is_awaited or (old and old.trouble and old.trouble.outlasts_ready)
        if not (outcome.is_unhealthy or (outcome.health and may_be_too_good and ref.group_kind != JOB)):
            return
        case, soon = old or _Examined(outcome), self._scheduler.now() + _FIRST
        if not old or old.outcome.health != outcome.health:
            case.due, case.delay, case.is_current = min(case.due, soon), _FIRST, False
        if not outcome.has_failed_health:
            case.doubted_until = 0.0
        elif old and not old.outcome.has_failed_health and ref.kind == "Deployment":
            case.due = case.doubted_until = soon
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
        self._cases = {ref: case for ref, case in self._cases.items() if ref in self._engine.outcomes}
        # Whatever is nearly due goes along, so that neighbours come to share their requests.
        cases = self._cases.values()
        self._asked = [
            each for each in cases if each.due <= now + each.delay / 2 and each.doubted_until <= now
        ]
        self._batches = pods.batches(map(self._workload, self._asked))
        for case in self._asked:
            case.due = math.inf
        self._due = min((case.due for case in cases), default=math.inf)
        if self._asked:
            self._look.ask()
            self._look.step(now)

    def _workload(self, case: _Examined) -> pods.Workload:
        ref, health = case.outcome.ref, case.outcome.health
        case.labels = case.labels or pods.labels_of(ref, self._engine.catalog.desired(ref))
        live = self._engine.cache.get(ref)[1]
        uid, lacks_pods = (live or case.outcome).uid, bool(health and health.lacks_pods)
        return pods.Workload(ref, case.labels, uid, lacks_pods, says_ready=not case.outcome.is_unhealthy)

    def _read_pods(self) -> dict[Ref, Trouble | KubeError]:
        settings = self._engine.settings
        try:
            restarts = recent_restarts(self._client, settings.me.node) if settings.wait else {}
        except KubeError as error:
            return {each.ref: error for batch in self._batches for each in batch}
        return pods.troubles(self._client, self._batches, restarts, self._scheduler.parallel)

    def _take(self, found: dict[Ref, Trouble | KubeError]) -> None:
        now = self._scheduler.now()
        self._not_before = now + _REST * (now - self._look.started)
        for case in self._asked:
            ref = case.outcome.ref
            if self._cases.get(ref) is not case:
                continue
            if isinstance(trouble := found.get(ref), KubeError):
                lacks_rights = isinstance(trouble, Refused) and trouble.lacks_rights
                unknown = pod_reasons.unknown(str(trouble), lacks_rights=lacks_rights)
                trouble = case.trouble if case.outcome.is_unhealthy else unknown
            case.trouble = (
                trouble if trouble and (case.outcome.is_unhealthy or trouble.outlasts_ready) else None
            )
            # Otherwise its health has changed meanwhile.
            if case.due == math.inf:
                case.is_current, case.doubted_until = True, 0.0
                if case.trouble or case.outcome.is_unhealthy:
                    self._look_again(case, now)
                else:
                    del self._cases[ref]
            self._changed(case.outcome)

    def _look_again(self, case: _Examined, now: float) -> None:
        longest = _LONGEST_IN_A_WAIT if self._engine.settings.wait else _LONGEST
        case.delay = min(max(case.delay * _GROWTH, _PER_LIST * len(self._batches)), longest)
        if case.trouble and not self.explained(case.outcome).has_failed_health:
            left = case.trouble.since + pod_reasons.DEADLINE - self._client.server_time()
            case.delay = min(case.delay, left + 1) if left > 0 else case.delay
        case.due = now + case.delay
        self._due = min(self._due, case.due)
