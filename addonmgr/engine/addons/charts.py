"""A chart comes in as its inputs, and goes on as objects: from a stored rendering, or else from helm."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from addonmgr.core.addon.hooks import INSTALL
from addonmgr.core.addon.releases import NOTHING
from addonmgr.core.addon.state import SetState
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Mode, Policy, Ref, Rendering, SourceFile, release_id
from addonmgr.core.object.order import is_foundation
from addonmgr.core.object.record import Record
from addonmgr.engine.addons import takeover
from addonmgr.engine.addons.past import Past, Unread
from addonmgr.engine.addons.render_task import RenderTask
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Renewal, Settings
from addonmgr.kube import helm_release
from addonmgr.source.interface import Failed
from addonmgr.source.open_rules import Matches
from addonmgr.source.render.pool import pause_after
from addonmgr.store.store import Store

if TYPE_CHECKING:
    # These are slow to import, and many directories have no chart.
    from addonmgr.source.render.chart_file import ChartFile, Rendered


class Gate(Protocol):
    def __call__(self, job: ChartJob) -> Block | None:
        """Why it may not be rendered yet."""

    def unserved(self, job: ChartJob) -> set[tuple[str, str]]:
        """The API versions and kinds of its objects that the server has stopped serving."""


class ChartJob:
    """For one version of a chart's inputs and settings."""

    def __init__(
        self, file: ChartFile, settings: Settings, store: Store, scheduler: Scheduler, before: ChartJob | None
    ) -> None:
        self.file = file
        self.path = file.chart.origin.file
        self.release = release_id(file.namespace, file.chart.release)
        self.result: Rendered | None = None
        self.soon = Block(BlockKind.PENDING, f"{self.path} is being rendered")
        self.block: Block | None = self.soon
        """Why its objects are not known."""
        self.has_helm_record = False
        self.found = NOTHING
        self.is_wanted = True
        self.matches: Matches = {
            rule: before.matches.get(rule) if before else None for rule in file.open_rules
        }
        self.work = Background(scheduler, self._run, self._take)
        self._preview = settings.preview
        """A preview cannot install a chart's CRDs first, so it uses the rendering that lacked them."""
        self._renewal = settings.renewal if settings.covers(file.addon) else None
        """Until that has been done."""
        self._store, self._client, self._now = store, store.client, scheduler.now
        self._next: Callable[[], Rendered] | RenderTask | None = None
        self._replaces: Rendering | None = None
        """The stored rendering of these inputs that the result is to take the place of."""
        self._unserved: set[tuple[str, str]] = set()
        """The APIs for whose sake it has been rendered again."""
        self._retry_at = self._asked_at = 0.0
        self._must_look = False

    @property
    def needs_crds(self) -> bool:
        return bool(self.result and self.result.crds) and not self._preview

    def source(self) -> SourceFile:
        """The result, with the rendering that is to be stored."""
        assert self.result
        file, chart, rendering = self.result.file, self.file.chart, self.result.rendering
        scope = chart.origin.scope
        if self.needs_crds and self.result.crds:
            return self.result.crds
        if not rendering or file.unknown or not (file.manifests or scope.mode):
            return file
        rendering = rendering._replace(
            file=self.path,
            line=chart.origin.line,
            policy=Policy(paused=scope.paused, depends_on=scope.dependencies),
            upgrades=scope.mode is not Mode.ENSURE_EXISTS,
            namespace=chart.namespace,
            name=chart.release,
        )
        return replace(file, rendering=rendering)

    def retry(self, *, at_once: bool) -> None:
        """After a failure that the cluster or the node may have caused."""
        failure = self.result and self.result.failure
        is_due = failure and (at_once or (failure.retry and self._now() >= self._retry_at))
        self._must_look |= bool(is_due) or self.has_helm_record
        self._unserved = set() if is_due else self._unserved

    def advance(self, state: SetState, gate: Gate, *, marks: bool) -> None:
        """`marks` says that this process may give installed objects Helm's marks."""
        if not self.work.pending:
            try:
                self.block = self._choose(
                    Past(state, self._store.revisions, self.release, self.file.addon), gate, marks
                )
            except Unread:
                self.block = self.soon
        elif self.work.error:
            self.block = Block(BlockKind.STORE, f"{self.path} cannot be rendered: {self.work.error}")
        self.work.step(self._now())

    def _choose(self, past: Past, gate: Gate, marks: bool) -> Block | None:
        result, unserved = self.result, set()
        stored = past.rendering(self.file.inputs, is_pure=self.file.is_pure)
        if stored and not (result and stored == self._replaces):
            is_it = result and result.rendering and result.rendering.text == stored.text
            if not (result and is_it) or self._must_look or self.needs_crds:
                return self._start(partial(self.file.unpack, stored))
            if not past.state.addon(self.file.addon).rollback:
                unserved = gate.unserved(self)
            if not self._renewal and unserved <= self._unserved:
                return None
        elif result and not self.needs_crds and not (result.failure and self._must_look):
            return None
        if refusal := self._refusal(past.state):
            self._renewal, self._replaces = None, stored
            return self._start(partial(self.file.failed, Failed(refusal)))
        if block := gate(self):
            return None if result and result.failure else block
        task = self._task(past, stored, unserved, self.unmarked(past.state) if marks else [])
        self._unserved |= unserved
        return self._start(task)

    def _refusal(self, state: SetState) -> str:
        scope, name = self.file.chart.origin.scope, self.file.addon
        if self._renewal and state.addon(name).rollback:
            remedy = f"change its files, or run `addonmgr retry {shlex.quote(name)}`, first"
            return f"{self._renewal.value} would end its rollback; {remedy}"
        if self._renewal is Renewal.REGENERATE and scope.mode is Mode.ENSURE_EXISTS:
            return "--regenerate can change no object under EnsureExists; make the addon Reconcile first"
        return ""

    def _task(
        self, past: Past, stored: Rendering | None, unserved: set[tuple[str, str]], unmarked: list[Ref]
    ) -> RenderTask:
        release, newest, number = past.state.releases.get(self.release), past.newest(), 0
        if release and (release.applied or (INSTALL[0] not in ",".join(release.events) and self._exists())):
            number = max(release.number, newest.number if newest else 0, 1)
        # `lookup` would find the old values again.
        must_regenerate = not stored and past.is_regenerating() and self.file.chart.looks_up
        return RenderTask(
            self.file,
            self._store,
            is_wanted=lambda: self.is_wanted,
            is_first=not self.needs_crds,
            is_preview=self._preview,
            last_number=number,
            is_unfinished=number == 1 and not all(each.uid for each in self._records()),
            regenerated=newest.regenerated if newest else 0,
            earlier=past.with_values(),
            has_run=past.has_run,
            own_kinds=past.own_kinds(self.file.chart.release),
            unmarked=unmarked,
            renewal=Renewal.REGENERATE if must_regenerate else self._renewal,
            stored=stored,
            unserved=self._unserved | unserved,
        )

    def _records(self) -> Iterator[Record]:
        records = self._store.inventory.records().items()
        return (each for ref, each in records if each.file == self.path and not is_foundation(ref.group_kind))

    def _exists(self) -> bool:
        return any(each.uid for each in self._records())

    def unmarked(self, state: SetState) -> list[Ref]:
        """Installed objects that may lack Helm's marks, as no stored revision has been applied to them."""
        if not (release := state.releases.get(self.release)) or state.addon(release.addon).wanted:
            return []
        files = {self.path, f"{release.addon}/{self.path.rpartition('/')[2]}"}
        return [ref for ref, record in self._store.inventory.records().items() if record.file in files]

    def _start(self, work: Callable[[], Rendered] | RenderTask) -> Block | None:
        is_only_a_look = self.result and self._must_look and not self.needs_crds
        self._next, self._must_look, self._asked_at = work, False, self._now()
        self.work.ask()
        return None if is_only_a_look else self.soon

    def _run(self) -> Rendered:
        """On a worker thread."""
        task, client, chart = self._next, self._client, self.file.chart
        assert task
        release = self._store.state.state.releases.get(self.release)
        may_be_helms = not release or release.taken_over
        records = helm_release.records(client, chart.namespace, chart.release) if may_be_helms else []
        self.has_helm_record = bool(records)
        self.found = NOTHING if release else takeover.by_helm(client, records, chart.version)
        try:
            result = task.run(records, self.found) if isinstance(task, RenderTask) else task()
            if not release and result.file.hooks:
                self.found = takeover.with_live_objects(self.found, self._store, result.file)
        except Failed as failure:
            return self.file.failed(failure)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as bug:
            # The text is left out, as it may quote a Secret.
            message = f"addonmgr has a bug ({type(bug).__name__}) with this chart; please report it"
            return self.file.failed(Failed(message))
        earlier = task.earlier if isinstance(task, RenderTask) and not release else ()
        if (
            earlier
            and self._exists()
            and takeover.skips_a_migration(self.found, result.file, earlier[0], chart.versions)
        ):
            return result.noting(takeover.SKIPS_A_MIGRATION)
        return result

    def _take(self, result: Rendered) -> None:
        if isinstance(task := self._next, RenderTask):
            is_stored = task.stored and result.rendering and result.rendering.text == task.stored.text
            self._replaces = None if is_stored else task.stored
            self._renewal = self._renewal if result.crds else None
        self.result = self.result if result == self.result else result
        self.matches = {rule: rule in result.matched for rule in self.matches}
        self._retry_at = self._now() + pause_after(self._now() - self._asked_at)


def clash(file: ChartFile, charts: dict[str, ChartFile]) -> str:
    """Two folders with the same inputs are a rename that is under way."""
    release = file.namespace, file.chart.release
    for path, other in sorted(charts.items()):
        if (other.namespace, other.chart.release) == release and other.inputs != file.inputs:
            return (
                f"{path} also has a release {file.chart.release} in namespace {file.namespace}; "
                "remove one, or give it another helm.releaseName"
            )
    return ""
