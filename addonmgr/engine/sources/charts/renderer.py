"""The slow work for one chart: loading its stored rendering, running helm, storing. For a worker thread."""

import gzip
import secrets
import threading
from collections.abc import Collection
from dataclasses import replace

from addonmgr.core.model import Mode, Ref, SourceFile
from addonmgr.core.release import INSTALL, UPGRADE, Rendering, events_for
from addonmgr.engine.sources.charts import cluster
from addonmgr.engine.sources.charts.store import Store
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served, discover
from addonmgr.source.interface import Failed
from addonmgr.source.render import helm
from addonmgr.source.render.chart import ChartFile
from addonmgr.source.renderings import AT_ONCE
from addonmgr.source.scope import Rule

_SLOTS = threading.Semaphore(AT_ONCE)


class Renderer:
    def __init__(self, client: Client, store: Store, file: ChartFile) -> None:
        self.store = store
        self.result: SourceFile | None = None
        self.missed: set[Rule] = set()
        """The rules that it shares with other charts, and that match nothing here."""
        self.failure: Failed | None = None
        self.needs_crds = False
        """The result was made before its CRDs were served, so it is good for applying those and no more."""
        self.has_helm_record = False
        self.is_wanted = True
        self._client = client
        self._file = file
        self._id = ""
        """Empty for a draft, which has not been stored."""
        self._packed = b""

    @property
    def is_lost(self) -> bool:
        """Someone has deleted what was stored. To render afresh would change what the chart generates."""
        return bool(self._id) and not self.store.version

    @property
    def is_draft(self) -> bool:
        return not self._id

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
            if packed := store.read(stored):
                self._take(packed)
                self._id, self.needs_crds = stored.id, False
                break
        may_have_one = store.release.taken_over or not store.release.latest
        self.has_helm_record = may_have_one and cluster.has_helm_record(self._client, self._file.chart)

    def render(self) -> None:
        """Helm installs CRDs before it renders, so a chart that brings new ones is rendered twice."""
        is_first, file = not self.needs_crds, self._file
        with _SLOTS:
            if not self.is_wanted:
                return
            served = discover(self._client)
            told = cluster.describe(self._client, served)
            try:
                text, lacks_kinds = self._template(told, may_lack_kinds=is_first)
            except Failed as failure:
                self._id, self._packed, self.missed = "", b"", set()
                if is_first and file.chart.asks_the_cluster and _brings_kinds(crds := file.crds(), served):
                    self.result, self.failure, self.needs_crds = crds, None, True
                else:
                    self.result, self.failure, self.needs_crds = file.failed(failure), failure, False
                return
        self._id, result = "", self._take(gzip.compress(text, 3))
        self.needs_crds = is_first and (lacks_kinds or _brings_kinds(result, served))

    def _take(self, packed: bytes) -> SourceFile:
        parsed = self._file.parse(gzip.decompress(packed))
        self.result, self._packed, self.failure = parsed.file, packed, None
        self.missed = set(self._file.shared) - parsed.matched
        return parsed.file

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

    def save(self, objects: Collection[Ref], revision: str, node: str, *, exists: bool) -> None:
        release, events = self.store.release, self.events(exists=exists)
        rendering = Rendering(
            secrets.token_hex(4), self._file.inputs, 0, tuple(objects), revision, node, events
        )
        installing = release.needs_install(exists=exists or self.has_helm_record)
        self.store.add(
            release._replace(taken_over=self.has_helm_record, installing=installing), rendering, self._packed
        )
        self._id = rendering.id

    def promote(self) -> None:
        release = self.store.release
        self.store.replace(release._replace(current=release.next, next=None, installing=False))

    def drop_next(self) -> None:
        self.store.replace(self.store.release._replace(next=None))


def _brings_kinds(file: SourceFile, served: Served) -> bool:
    return any(each.defines and not served.preferred(each.defines[0]) for each in file.manifests)
