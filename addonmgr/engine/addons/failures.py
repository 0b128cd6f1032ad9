"""`onFailure: rollback`: watches each new revision until it is good, and goes back if it fails first."""

import math
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from addonmgr.core.addon import rollback
from addonmgr.core.addon.failure import OnFailure, PodState, PodTrend, on_failure
from addonmgr.core.addon.lifecycle import Phase
from addonmgr.core.addon.state import ON_FAILURE, Command, SetState, StoredRevision, Verb
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import ROLLED, Manifest, Mode, Ref, within
from addonmgr.core.object.grouping import is_failed_hook
from addonmgr.core.object.outcome import State
from addonmgr.core.object.record import is_applied
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.addons.rollbacks import Declined, old_value, rolled_back, to_run
from addonmgr.engine.addons.rollouts import Rollouts
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.kube.rollout_pods import pods_of

_SETTLE = 5.0
"""A refusal may end with a policy that is being pruned, and a Deployment briefly keeps an old verdict."""
_LOOKS = 10
"""How often the pods are read in `failAfter`, within the bounds below."""
_SHORTEST, _LONGEST = 1.0, 10.0


@dataclass
class _Unproven:
    """A new revision that has yet to be good."""

    serial: int
    policy: OnFailure
    good: StoredRevision
    revisions: tuple[StoredRevision, ...]
    workloads: list[Ref]
    trends: dict[Ref, PodTrend] = field(default_factory=dict)
    suspects: dict[Ref, float] = field(default_factory=dict)
    """The objects that are refused or past their deadline, and since when."""
    command: Command | None = None
    why_not: str | None = None
    """None until the pods have been read."""


class Failures:
    def __init__(
        self, settings: Settings, scheduler: Scheduler, progress: Progress, rollouts: Rollouts
    ) -> None:
        self._settings, self._scheduler, self._progress, self._rollouts = (
            settings,
            scheduler,
            progress,
            rollouts,
        )
        self._running, self._store, self._outcomes = progress.running, progress.store, progress.outcomes
        self._unproven: dict[str, _Unproven] = {}
        self._workloads: list[Ref] = []
        self._look = Background(scheduler, self._read_pods, self._judge)
        self._seen: object = None
        self._not_before = 0.0

    @property
    def due(self) -> float:
        return self._look.due

    @property
    def is_busy(self) -> bool:
        """A command has yet to see what becomes of a failure."""
        return any(
            case.command or (not case.why_not and (case.suspects or self._failed_hook(name)))
            for name, case in self._unproven.items()
        )

    def step(self, now: float) -> None:
        running = self._running
        if self._seen != (seen := (running.state, running.addons, self._rollouts.active)):
            self._seen, self._unproven = seen, dict(self._find_unproven())
        for name, case in self._unproven.items():
            case.suspects = {ref: case.suspects.get(ref, now) for ref in self._suspects(name)}
            if case.suspects or case.why_not != "" or self._failed_hook(name) or any(self._unwell(name)):
                self._look.ask(self._not_before)
        if self._look.due <= now:
            self._workloads = [ref for name in self._unproven for ref in self._unwell(name)]
        self._look.step(now)

    def _find_unproven(self) -> Iterator[tuple[str, _Unproven]]:
        is_on = self._rollouts.active and not self._settings.preview
        for name, value in self._running.addons.items() if is_on else ():
            addon, old = self._running.state.addon(name), self._unproven.get(name)
            stored, good = addon.stored(addon.wanted), rollback.last_good(addon)
            is_held = addon.rollback or addon.awaits_dry_run or self._running.pause_of(name)
            if not (stored and good) or stored.is_good or is_held:
                continue
            if old and old.serial == addon.serial:
                yield name, replace(old, good=good)
            elif policy := on_failure(value):
                workloads = [self._running.catalog.locate(e) for e in value.objects if e.group_kind in ROLLED]
                yield name, _Unproven(addon.serial, policy, good, addon.revisions, workloads)

    def _suspects(self, name: str) -> Iterator[Ref]:
        outcomes, backoff = self._outcomes, self._progress.queue.backoff
        for ref in outcomes.in_state(State.FAILED):
            if outcomes[ref].addon == name and backoff.is_refused(ref) and not self._is_applied(ref):
                yield ref
        for ref in self._unwell(name):
            if ref.kind == "Deployment" and outcomes[ref].has_failed_health and self._is_upgraded(name, ref):
                yield ref

    def _is_applied(self, ref: Ref) -> bool:
        want, record = self._running.catalog.desired(ref), self._store.inventory.get(ref)
        return not want or is_applied(record, want)

    def _unwell(self, name: str) -> Iterator[Ref]:
        """A pod that crashes is ready for a moment at each start, so its workload stays among them."""
        case = self._unproven[name]
        for ref in case.workloads:
            outcome, trend = self._outcomes.get(ref), case.trends.get(ref, PodTrend())
            if outcome and (outcome.is_unhealthy or trend.failing_since < math.inf):
                yield ref

    def _old(self, case: _Unproven) -> Addon | None:
        with suppress(Declined):
            return old_value(self._store, case.revisions, case.good)
        return None

    def _is_upgraded(self, name: str, ref: Ref) -> bool:
        """Whether the new revision has given this workload another pod template."""
        want, old = self._running.catalog.desired(ref), self._old(self._unproven[name])
        if not (want and old and self._is_applied(ref)):
            return False
        before = (each for each in old.objects if self._running.catalog.locate(each) == ref)
        # A rollback would leave an EnsureExists one as it is.
        return want.manifest.mode is Mode.RECONCILE and all(
            _template(each) != _template(want.manifest) for each in before
        )

    def _failed_hook(self, name: str) -> str:
        if self._rollouts.phases.get(name) is not Phase.HOOK_FAILED:
            return ""
        notes = self._rollouts.hooks.notes.values()
        return next(
            (f"the hook {each.ref} failed" for each in notes if each.addon == name and is_failed_hook(each)),
            "",
        )

    def _read_pods(self) -> dict[Ref, list[PodState] | None]:
        """On a worker thread."""
        return {ref: pods_of(self._store.client, ref) for ref in self._workloads}

    def _judge(self, pods: dict[Ref, list[PodState] | None]) -> None:
        now, waits = self._scheduler.now(), [_LONGEST]
        for name, case in self._unproven.items():
            waits.append(_SHORTEST if case.suspects else case.policy.fail_after / _LOOKS)
            if name not in self._running.addons or not (old := self._old(case)):
                lost = self._store.revisions.is_lost(case.good.id)
                case.why_not = (
                    f"it cannot be rolled back, as revision {case.good.revision} is lost" if lost else None
                )
                continue
            unwell = list(self._unwell(name))
            for ref in filter(pods.__contains__, unwell):
                is_upgraded = self._is_upgraded(name, ref)
                seen = [pod._replace(is_new=pod.is_new and is_upgraded) for pod in pods[ref] or ()]
                case.trends[ref] = case.trends.get(ref, PodTrend()).seeing(seen, now)
            if unread := [ref for ref in unwell if pods.get(ref, []) is None]:
                case.why_not = (
                    f"`onFailure` cannot act, as this user may not read the pods of {unread[0]}; "
                    "grant the rights in deploy/rbac.yaml"
                )
            elif all(ref in pods for ref in unwell):
                self._decide(name, case, old, unwell, now)
        # Reading the pods of a large DaemonSet takes a while.
        self._not_before = now + max(min(waits), _SHORTEST, 5 * (now - self._look.started))

    def _decide(self, name: str, case: _Unproven, old: Addon, unwell: list[Ref], now: float) -> None:
        trends = {ref: case.trends[ref] for ref in unwell}
        if not (evidence := next(filter(None, self._evidence(name, case, trends, now)), "")):
            case.why_not = ""
        elif doubt := next(filter(None, self._doubts(name, case, old, trends)), ""):
            remedy = f"`addonmgr rollback {shlex.quote(name)}` goes back all the same"
            case.why_not = f"{evidence}, but it is not rolled back, as {doubt}; {remedy}"
        else:
            at = self._store.client.server_time()
            case.why_not, case.command = "", case.command or Command(Verb.ROLLBACK, ON_FAILURE, at, evidence)

    def _evidence(self, name: str, case: _Unproven, trends: dict[Ref, PodTrend], now: float) -> Iterator[str]:
        yield self._failed_hook(name)
        for ref, since in sorted(case.suspects.items()):
            if now >= since + _SETTLE and (outcome := self._outcomes.get(ref)):
                is_refused = outcome.state is State.FAILED
                yield f"{ref} was refused ({outcome.message})" if is_refused else f"{ref} passed its deadline"
        for ref, trend in trends.items():
            if trend.has_failed(case.policy.fail_after):
                yield f"new pods of {ref} were in {trend.reason} for {case.policy.fail_after:g}s"

    def _doubts(self, name: str, case: _Unproven, old: Addon, trends: dict[Ref, PodTrend]) -> Iterator[str]:
        running = self._running
        if not case.policy.past_hooks:
            why = "and the old revision may not work after that (`rollbackPastHooks: true` says that it does)"
            if hook := case.good.later_hook:
                yield f"the hook {hook} has run to its end, {why}"
            if crd := rollback.migrated_crd(old, to_run(running, self._store, name, old)):
                yield f"the stored version of CRD {crd} has changed, {why}"
        yield from (
            f"old pods of {ref} are failing too" for ref, each in trends.items() if each.old_pods_fail
        )
        folders = {folder for each in running.addons[name].objects for folder in each.policy.depends_on}
        yield self._progress.obstacle(sorted(e for e in folders if not within(f"{e}/", name)), now=True)

    def entered(self, state: SetState) -> SetState:
        if not self._rollouts.active or self._settings.preview:
            return state
        for name, addon in state.addons.items():
            case = self._unproven.get(name)
            if not self._running.covers(name) or (case and case.serial != addon.serial):
                continue
            if case and case.command and (old := self._old(case)):
                value = to_run(self._running, self._store, name, old)
                state = rolled_back(state, self._running, self._store, value, case.command)
                continue
            why_not = case.why_not if case else ""
            # A command has not watched for long enough to take back what the leader has found.
            is_known = why_not or self._settings.daemon or not case
            if why_not is not None and why_not != addon.why_no_rollback and is_known:
                state = state.with_addon(name, replace(addon, why_no_rollback=why_not))
        return state


def _template(manifest: Manifest) -> object:
    return manifest.body().get("spec", {}).get("template")
