"""The slow work for one chart: loading its stored rendering, running helm, storing. For a worker thread."""

import secrets
import threading
from collections.abc import Collection
from dataclasses import replace

from addonmgr.core.model import Mode, Ref, SourceFile
from addonmgr.core.release import INSTALL, UPGRADE, Rendering, events_for
from addonmgr.engine.sources.charts import cluster
from addonmgr.engine.sources.charts.store import Store
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import discover
from addonmgr.source.interface import Failed
from addonmgr.source.render import helm
from addonmgr.source.render.chart import ChartFile
from addonmgr.source.renderings import AT_ONCE

_SLOTS = threading.Semaphore(AT_ONCE)


class Renderer:
    def __init__(self, client: Client, store: Store, file: ChartFile) -> None:
        self.store = store
        self.result: SourceFile | None = None
        self.draft = b""
        """What helm printed, until it is stored."""
        self.failure: Failed | None = None
        self.needs_crds = False
        """The draft was made before its CRDs were served, so it is good for applying those and no more."""
        self.has_helm_record = False
        self.is_wanted = True
        self._client = client
        self._file = file
        self._id = ""

    @property
    def rendering(self) -> Rendering | None:
        """The stored one that `result` comes from."""
        return next((each for each in self.store.release.renderings if each.id == self._id), None)

    def load(self) -> None:
        store, version = self.store, None
        # A part can go missing because another process has just replaced the rendering.
        while version != store.version:
            version = store.version
            store.load()
            stored = store.release.find(self._file.inputs)
            if not stored or stored.id == self._id:
                break
            if text := store.text(stored):
                self.result, self._id = self._file.rendered(text), stored.id
                self.draft, self.failure, self.needs_crds = b"", None, False
                break
        may_have_one = store.release.taken_over or not store.release.latest
        self.has_helm_record = may_have_one and cluster.has_helm_record(self._client, self._file.chart)

    def render(self) -> None:
        """Helm installs CRDs before it renders, so a chart that brings new ones is rendered twice."""
        is_first = not self.needs_crds
        with _SLOTS:
            if not self.is_wanted:
                return
            served = discover(self._client)
            told = cluster.describe(self._client, served)
            try:
                text, lacks_kinds = self._template(told, may_lack_kinds=is_first)
            except Failed as failure:
                self.result, self.failure = self._file.failed(failure), failure
                self.draft, self.needs_crds = b"", False
                return
        self.result, self.draft, self.failure = self._file.rendered(text), text, None
        brings_kinds = any(m.defines and not served.preferred(m.defines[0]) for m in self.result.manifests)
        self.needs_crds = is_first and (lacks_kinds or brings_kinds)

    def _template(self, told: helm.Cluster, *, may_lack_kinds: bool) -> tuple[bytes, bool]:
        chart, upgrade = self._file.chart, bool(self.store.release.current) or self.has_helm_record
        try:
            return helm.template(chart, told, upgrade=upgrade), False
        except helm.KindsMissing:
            if not may_lack_kinds:
                raise
        return helm.template(chart, replace(told, kubeconfig=None), upgrade=upgrade), True

    def events(self, *, exists: bool) -> tuple[str, ...]:
        """Those whose hooks the draft needs. `exists` says that the set holds its objects already."""
        assert self.result
        if lost := self.store.release.find(self._file.inputs):
            return lost.events
        hooked = list(filter(self.result.hooks_of, (*INSTALL, *UPGRADE)))
        upgrades = self._file.chart.origin.scope.mode is not Mode.ENSURE_EXISTS
        return events_for(
            self.store.release, hooked, exists=exists or self.has_helm_record, upgrades=upgrades
        )

    def save(self, objects: Collection[Ref], revision: str, node: str, events: tuple[str, ...]) -> None:
        release, file = self.store.release, self._file
        rendering = Rendering(secrets.token_hex(4), file.inputs, 0, tuple(objects), revision, node, events)
        self.store.add(release._replace(taken_over=self.has_helm_record), rendering, self.draft)
        self._id, self.draft = rendering.id, b""

    def promote(self) -> None:
        release = self.store.release
        self.store.replace(release._replace(current=release.next, next=None))

    def drop_next(self) -> None:
        self.store.replace(self.store.release._replace(next=None))
