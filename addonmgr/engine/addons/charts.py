"""A chart comes in as its inputs, and goes on as objects: from a stored rendering, or else from helm."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from addonmgr.core.addon.state import SetState
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import CRD, Mode, Policy, Ref, Rendering, SourceFile, release_id
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.client import METADATA_LIST
from addonmgr.kube.discovery import Served, discover
from addonmgr.kube.errors import Refused
from addonmgr.kube.helm_marks import ensure_marks
from addonmgr.kube.resource import SECRETS
from addonmgr.source.interface import Failed
from addonmgr.source.open_rules import Matches
from addonmgr.source.render.renderings import AT_ONCE, pause_after
from addonmgr.store.store import Store

if TYPE_CHECKING:
    # These are slow to import, and many directories have no chart.
    from addonmgr.source.render.chart_file import ChartFile, Rendered

_SLOTS = threading.Semaphore(AT_ONCE)


class ChartJob:
    """For one version of a chart's inputs and settings."""

    def __init__(
        self, file: ChartFile, store: Store, scheduler: Scheduler, before: ChartJob | None, *, preview: bool
    ) -> None:
        """A preview cannot install a chart's CRDs first, so it uses the rendering that lacked them."""
        self.file = file
        self._preview = preview
        self.path = file.chart.origin.file
        self.release = release_id(file.namespace, file.chart.release)
        self.result: Rendered | None = None
        self.soon = Block(BlockKind.PENDING, f"{self.path} is being rendered")
        self.block: Block | None = self.soon
        """Why its objects are not known."""
        self.has_helm_record = False
        self.is_wanted = True
        self.matches: Matches = {
            rule: before.matches.get(rule) if before else None for rule in file.open_rules
        }
        self.work = Background(scheduler, self._run, self._take)
        self._store, self._client, self._now = store, store.client, scheduler.now
        self._next: Callable[[], Rendered] | None = None
        self._retry_at = self._asked_at = 0.0
        self._must_look = False

    @property
    def needs_crds(self) -> bool:
        return bool(self.result and self.result.needs_crds) and not self._preview

    def source(self) -> SourceFile:
        """The result, with the rendering that is to be stored."""
        assert self.result
        file, chart = self.result.file, self.file.chart
        scope = chart.origin.scope
        if self.needs_crds or not self.result.packed or file.unknown or not (file.manifests or scope.mode):
            return file
        rendering = Rendering(
            self.release,
            chart.inputs,
            self.result.packed,
            self.path,
            chart.origin.line,
            Policy(paused=scope.paused, depends_on=scope.dependencies),
            scope.mode is not Mode.ENSURE_EXISTS,
            chart.namespace,
            chart.release,
        )
        return replace(file, rendering=rendering)

    def retry(self, *, at_once: bool) -> None:
        """After a failure that the cluster or the node may have caused."""
        failure = self.result and self.result.failure
        is_due = failure and (at_once or (failure.retry and self._now() >= self._retry_at))
        self._must_look |= bool(is_due) or self.has_helm_record

    def advance(
        self, state: SetState, may_render: Callable[[ChartJob], Block | None], *, marks: bool
    ) -> None:
        """`marks` says that this process may give installed objects Helm's marks."""
        if not self.work.pending:
            self.block = self._choose(state, may_render, marks)
        elif self.work.error:
            self.block = Block(BlockKind.STORE, f"{self.path} cannot be rendered: {self.work.error}")
        self.work.step(self._now())

    def _choose(
        self, state: SetState, may_render: Callable[[ChartJob], Block | None], marks: bool
    ) -> Block | None:
        revisions, result, key = self._store.revisions, self.result, self.file.inputs
        id_ = state.renderings.get(key, "")
        if (stored := id_ and revisions.get(id_)) or (id_ and not revisions.is_lost(id_)):
            text = next(chart.text for chart in stored.charts if chart.key == key) if stored else b""
            if result and result.packed == text and not (self._must_look or self.needs_crds):
                return None
            return self._start(partial(self.file.unpack, text)) if stored else self.soon
        if result and not self.needs_crds and not (result.failure and self._must_look):
            return None
        if block := may_render(self):
            return None if result and result.failure else block
        release = state.releases.get(self.release)
        unmarked = self.unmarked(state) if marks else []
        return self._start(partial(self._render, bool(release and release.applied), unmarked))

    def unmarked(self, state: SetState) -> list[Ref]:
        """Installed objects that may lack Helm's marks, as no stored revision has been applied to them."""
        if not (release := state.releases.get(self.release)) or state.addon(release.addon).wanted:
            return []
        files = {self.path, f"{release.addon}/{self.path.rpartition('/')[2]}"}
        return [ref for ref, record in self._store.inventory.records().items() if record.file in files]

    def _start(self, work: Callable[[], Rendered]) -> Block | None:
        is_only_a_look = self.result and self._must_look and not self.needs_crds
        self._next, self._must_look, self._asked_at = work, False, self._now()
        self.work.ask()
        return None if is_only_a_look else self.soon

    def _run(self) -> Rendered:
        """On a worker thread."""
        from addonmgr.source.render.chart_file import Rendered

        assert self._next
        release = self._store.state.state.releases.get(self.release)
        self.has_helm_record = (not release or release.taken_over) and self._find_helm_record()
        try:
            return self._next()
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as bug:
            # The text is left out, as it may quote a Secret.
            failure = Failed(f"addonmgr has a bug ({type(bug).__name__}) with this chart; please report it")
            return Rendered(self.file.failed(failure), frozenset(self.file.open_rules), failure=failure)

    def _render(self, upgrade: bool, unmarked: Collection[Ref]) -> Rendered:
        from addonmgr.source.render.chart_file import Rendered
        from addonmgr.source.render.helm import Cluster

        client, chart = self._client, self.file.chart
        with _SLOTS:
            if not self.is_wanted:
                return Rendered(self.file, frozenset())
            served = discover(client)
            # Before the rendering, a template's CRD looks like one from crds/. Only `lookup` needs it now.
            refs = [ref for ref in unmarked if ref.group_kind != CRD or self.looks_up]
            ensure_marks(client, served, refs, self._store.documents.set_name, chart.release, chart.namespace)
            version, kubeconfig = client.get("/version")["gitVersion"], client.kubeconfig
            cluster = Cluster(version, _apis(served), kubeconfig.paths, kubeconfig.context or "")
            return self.file.render(
                cluster, upgrade=upgrade or self.has_helm_record, is_first=not self.needs_crds
            )

    @property
    def looks_up(self) -> bool:
        with suppress(Failed):
            return self.file.chart.looks_up
        return False

    def _find_helm_record(self) -> bool:
        chart = self.file.chart
        query = {"labelSelector": f"owner=helm,name={chart.release},status notin (superseded,uninstalled)"}
        with suppress(Refused):
            return any(self._client.items(SECRETS.path(chart.namespace), query, accept=METADATA_LIST))
        return False

    def _take(self, result: Rendered) -> None:
        self.result = self.result if result == self.result else result
        self.matches = {rule: rule in result.matched for rule in self.matches}
        self._retry_at = self._now() + pause_after(self._now() - self._asked_at)


def _apis(served: Served) -> list[str]:
    resources = [each for versions in served.kinds.values() for each in versions.values()]
    return sorted(
        {api for each in resources for api in (each.api_version, f"{each.api_version}/{each.kind}")}
    )


def takeover_notice(file: ChartFile) -> str:
    return (
        f"Helm's own record of release {file.chart.release} is still there, and `helm uninstall` would now "
        "be harmful: it would delete this addon's objects and run its delete hooks; remove only the record "
        f"with `kubectl -n {file.namespace} delete secret -l owner=helm,name={file.chart.release}`"
    )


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
