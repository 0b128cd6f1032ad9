"""`addonmgr remove`, step by step. Each step is stored, so a removal that was cut short can be run again."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product

from addonmgr.core.addon.hooks import DELETE
from addonmgr.core.addon.releases import given_up
from addonmgr.core.addon.state import Release, SetState
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import NAMESPACE, Hook, Problem, Ref, Rendering, short_hash
from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.text import some
from addonmgr.engine.addons.hooks import HookRunner
from addonmgr.engine.mailbox import Mailbox
from addonmgr.engine.prune.foundations import Foundations
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import discover
from addonmgr.kube.errors import Fenced, KubeError
from addonmgr.store.revisions import PREFIX
from addonmgr.store.store import Store


@dataclass
class Removal:
    settings: Settings
    client: Client
    converge: Callable[[Settings], Report]
    crds: bool = False
    namespaces: bool = False
    timeout: float = math.inf
    """For the hooks."""
    hooks: list[str] = field(default_factory=list)
    """Those that the plan has found."""
    _charts: list[tuple[Addon, Rendering]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._name, self._threads = self.settings.only, Mailbox()
        self._runs_hooks = bool(self.settings.request and self.settings.request.runs_hooks)
        self._store = Store(self.client, self.settings.me.set_name, self._threads)

    def plan(self) -> Report:
        """What would go. It writes nothing."""
        report = self.converge(replace(self.settings, purpose=Purpose.DIFF, removes=True))
        if report.complete:
            self._load()
            self._charts = list(self._find_charts())
            self.hooks = list(self._hooks_left())
            self._add_foundations(report, preview=True)
        return report

    def _hooks_left(self) -> Iterator[str]:
        for event, (value, chart) in product(DELETE, self._charts):
            release = self._store.state.state.releases.get(chart.release)
            if not release or release.key or event in release.events:
                yield from (f"{ref} ({event})" for ref, _ in self._due(value, chart, event))

    def run(self, planned: Report) -> Report:
        """Only the CRDs and Namespaces that were planned go."""
        if busy := self._await_hooks():
            message = f"its hook {some(busy)} has not finished; run this again later, or with --no-hooks"
            return replace(planned, outcomes=[], problems=[Problem(self._name, 0, message)])
        # The leader stops repairing first, or it would undo the work of a hook.
        assert self.settings.request
        request = replace(self.settings.request, planned_on=planned.before.addon(self._name).target)
        report = self.converge(replace(self.settings, request=request))
        if not report.complete:
            return report
        done = [each for each in report.outcomes if each.action]
        try:
            self._load()
            done += self._run_hooks(DELETE[0])
            report = self.converge(replace(self.settings, request=None, removes=True))
            if paused := [str(each.ref) for each in report.outcomes if each.state is State.PAUSED]:
                raise KubeError(f"{some(paused)} is paused; end that, and run this again")
            if report.complete and not (report.has_errors or report.hold):
                self._load()
                done += self._run_hooks(DELETE[1])
                self._add_foundations(report, preview=False, among=planned)
                self._forget()
        except KubeError as error:
            report.problems.append(Problem(self._name, 0, str(error)))
        # The leader may have been the one to prune them.
        left = {each.ref for each in (*report.outcomes, *done)}
        gone = (each for each in planned.outcomes if each.action and each.ref not in left)
        done += [each._replace(state=State.GONE, before=None) for each in gone]
        acted = {each.ref for each in done}
        return replace(report, outcomes=[*done, *(e for e in report.outcomes if e.ref not in acted)])

    def _await_hooks(self) -> list[str]:
        """One that is at work may need its account and its Secrets. Returns those that still are."""
        deadline, releases = self._threads.now() + self.timeout, self._store.state.state.releases
        for _, chart in self._charts if self._runs_hooks else ():
            if (release := releases.get(chart.release)) and release.key and (refs := given_up(release)):
                runner = HookRunner(
                    self._store,
                    chart.release,
                    release,
                    lambda: self._threads.now() < deadline,
                    lambda _: None,
                    1,
                )
                try:
                    runner.await_earlier()
                except Fenced:
                    return list(map(str, refs))
        return []

    def _load(self) -> None:
        self._store.load(afresh=True, creates=False, has_lease=False)
        self._served = discover(self.client)
        self._catalog = Catalog(self._store.inventory.namespace)
        self._catalog.learn_scopes(self._served.scopes())

    def _find_charts(self) -> Iterator[tuple[Addon, Rendering]]:
        """As they last ran. An earlier revision may have a chart whose objects were kept for its hook."""
        state, revisions = self._store.state.state, self._store.revisions
        addon, seen = state.addon(self._name), set()
        ran = [each for each in reversed(addon.revisions) if each.has_run or not addon.has_run]
        ran.sort(key=lambda each: (each.revision != addon.running, each.is_rejected))
        for stored in ran:
            if stored.render_keys:
                revisions.read(stored.id)
            for chart in value.charts if (value := revisions.loaded.get(stored.id)) else ():
                release = state.releases.get(chart.release)
                is_ours = state.name_now(release.addon) == self._name if release else stored in ran[:1]
                if value and is_ours and chart.release not in seen:
                    seen.add(chart.release)
                    yield value, chart

    def _due(self, value: Addon, chart: Rendering, event: str) -> list[tuple[Ref, Hook]]:
        return [(self._catalog.locate(hook.manifest), hook) for hook in value.hooks_of(chart, event)]

    def _run_hooks(self, event: str) -> list[Outcome]:
        told: list[Outcome] = []
        deadline = self._threads.now() + self.timeout
        for value, chart in self._charts if self._runs_hooks else ():
            release = self._begun(value, chart)
            if release.events[:1] != (event,):
                continue
            runner = HookRunner(
                self._store, chart.release, release, lambda: self._threads.now() < deadline, told.append, 1
            )
            try:
                runner.run(self._due(value, chart, event), may_retry=True)
            except Fenced:
                raise KubeError(f"its {event} hooks have not finished; run this again to go on") from None
            if attempt := runner.release.attempt:
                raise KubeError(
                    f"the {event} hook {attempt.hook} failed: {attempt.failure}; "
                    "run this again, or with --no-hooks to go on without it"
                )
        return [each._replace(addon=self._name) for each in told if each.action]

    def _begun(self, value: Addon, chart: Rendering) -> Release:
        """With no key, the release is that of no revision, so no daemon runs these hooks."""
        events = tuple(event for event in DELETE if value.hooks_of(chart, event))

        def begin(state: SetState) -> SetState:
            if state.addon(self._name).target:
                raise KubeError("its files have come back")
            old = state.releases.get(chart.release, Release(self._name))
            run = short_hash(f"{state.generation}", state.key)[:8]
            new = old._replace(key="", applied="", run=run, events=events, passed=(), attempt=None)
            return state.with_release(chart.release, new._replace(earlier=given_up(old)))

        release = self._store.state.state.releases.get(chart.release)
        if not release or release.key:
            self._store.state.update(begin)
        return self._store.state.state.releases[chart.release]

    def _add_foundations(self, report: Report, *, preview: bool, among: Report | None = None) -> None:
        foundations = Foundations(
            self.settings, self._store, self._served, report.outcomes, self.crds, self.namespaces
        )
        # The plan names a chart's namespace while that is still known. Nothing is left to warn of afterwards.
        refs = [
            ref
            for ref in foundations.find(self._charts)
            if preview or foundations.is_asked_for(ref) or ref in self._store.inventory
        ]
        if self.namespaces and not any(ref.group_kind == NAMESPACE for ref in refs):
            message = "no namespace is on record for it, so --namespace deletes none"
            report.problems.append(Problem(self._name, 0, message, error=False))
        agreed = {each.ref for each in among.outcomes if each.action} if among else refs
        found = {ref: each for ref in refs if (each := foundations.prune(ref, preview or ref not in agreed))}
        found = {
            ref: each for ref, each in found.items() if ref in agreed or each.action is not Action.PRUNED
        }
        report.outcomes = [*(each for each in report.outcomes if each.ref not in found), *found.values()]

    def _forget(self) -> None:
        """What tells that a node's files are old stays."""

        def forget(state: SetState) -> SetState:
            addon, own = state.addon(self._name), {chart.release for _, chart in self._charts}
            if addon.target:
                raise KubeError("its files have come back")
            releases = {
                id_: e for id_, e in state.releases.items() if id_ not in own or e.addon != self._name
            }
            return replace(state.with_addon(self._name, replace(addon, revisions=())), releases=releases)

        store, before = self._store, self._store.state.state.revision_ids
        store.inventory.save()
        store.state.update(forget)
        names = {PREFIX + id_ for id_ in before - store.state.state.revision_ids}
        store.clean_up(
            [n for n in store.documents.listed if n.partition(".")[0] in names], ends_migration=False
        )
