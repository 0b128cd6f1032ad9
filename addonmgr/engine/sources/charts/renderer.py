"""The slow work for one chart: loading its stored rendering, running helm, storing. For a worker thread."""

import secrets
import threading
from collections.abc import Collection
from contextlib import suppress

from addonmgr.core.model import CRD, Mode, Ref
from addonmgr.core.release import INSTALL, UPGRADE, Rendering, events_for
from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.kube.discovery import Served, discover
from addonmgr.kube.errors import Refused
from addonmgr.kube.helm_marks import ensure_marks
from addonmgr.kube.releases import ReleaseStore
from addonmgr.kube.resource import SECRETS
from addonmgr.source.interface import Failed
from addonmgr.source.render.chart_file import ChartFile, Rendered
from addonmgr.source.render.helm import Chart, Cluster
from addonmgr.source.render.renderings import AT_ONCE

_SLOTS = threading.Semaphore(AT_ONCE)


class Renderer:
    def __init__(self, store: ReleaseStore, file: ChartFile) -> None:
        self.result: Rendered | None = None
        self.has_helm_record = False
        self.is_wanted = True
        self._store = store
        self._file = file
        self._id = ""

    @property
    def is_draft(self) -> bool:
        """The result has not been stored."""
        return not self._id

    @property
    def is_lost(self) -> bool:
        """Someone has deleted what was stored. To render afresh would change what the chart generates."""
        return bool(self._id) and not self._store.version

    @property
    def rendering(self) -> Rendering | None:
        """The stored one that `result` comes from."""
        return next((each for each in self._store.release.renderings if each.id == self._id), None)

    def load(self) -> None:
        store, version = self._store, None
        # A part can go missing because another process has just replaced the rendering.
        while version != store.version:
            version = store.version
            store.load()
            stored = store.release.find(self._file.inputs)
            if not stored or stored.id == self._id:
                break
            if packed := store.read(stored):
                self.result, self._id = self._file.unpack(packed), stored.id
                break
        may_have_one = store.release.taken_over or not store.release.latest
        self.has_helm_record = may_have_one and _has_helm_record(store.client, self._file.chart)

    def render(self, installed: Collection[Ref], set_name: str, *, is_first: bool) -> None:
        client, chart = self._store.client, self._file.chart
        upgrade = bool(self._store.release.current) or self.has_helm_record
        with _SLOTS:
            if self.is_wanted:
                served = discover(client)
                ensure_marks(
                    client, served, _to_mark(chart, installed), set_name, chart.release, chart.namespace
                )
                cluster = _describe(client, served)
                self.result, self._id = self._file.render(cluster, upgrade=upgrade, is_first=is_first), ""

    def events(self, *, exists: bool) -> tuple[str, ...]:
        """Those whose hooks have yet to run. `exists` says that the set holds the chart's objects already."""
        assert self.result
        release = self._store.release
        if stored := release.find(self._file.inputs):
            return stored.events
        hooked = list(filter(self.result.file.hooks_of, (*INSTALL, *UPGRADE)))
        upgrades = self._file.chart.origin.scope.mode is not Mode.ENSURE_EXISTS
        return events_for(release, hooked, exists=exists or self.has_helm_record, upgrades=upgrades)

    def save(self, objects: Collection[Ref], revision: str, node: str, *, exists: bool) -> None:
        assert self.result
        id_, release = secrets.token_hex(4), self._store.release
        rendering = Rendering(
            id_, self._file.inputs, 0, tuple(objects), revision, node, self.events(exists=exists)
        )
        installing = release.needs_install(exists=exists or self.has_helm_record)
        release = release._replace(taken_over=self.has_helm_record, installing=installing)
        self._store.add(release, rendering, self.result.packed)
        self._id = id_


def _to_mark(chart: Chart, installed: Collection[Ref]) -> list[Ref]:
    """Before the rendering, a template's CRD looks like one from crds/. Only `lookup` needs it marked now."""
    with suppress(Failed):
        if chart.looks_up:
            return list(installed)
    return [ref for ref in installed if ref.group_kind != CRD]


def _describe(client: Client, served: Served) -> Cluster:
    resources = [each for versions in served.kinds.values() for each in versions.values()]
    apis = {api for each in resources for api in (each.api_version, f"{each.api_version}/{each.kind}")}
    version, kubeconfig = client.get("/version")["gitVersion"], client.kubeconfig
    return Cluster(version, sorted(apis), kubeconfig.paths, kubeconfig.context or "")


def _has_helm_record(client: Client, chart: Chart) -> bool:
    query = {"labelSelector": f"owner=helm,name={chart.release},status notin (superseded,uninstalled)"}
    with suppress(Refused):
        return any(client.items(SECRETS.path(chart.namespace), query, accept=METADATA_LIST))
    return False
